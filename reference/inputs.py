"""The parameters and inputs on which an op is most likely to be wrong."""

from math import inf
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from reference.error import exact, rounded_parameters
from reference.formulas import FORMULAS

HALF_TYPES = (np.float16, ml_dtypes.bfloat16)
FLOAT_TYPES = (*HALF_TYPES, np.float32, np.float64)

ALPHAS = (0.01, 1.702, 10, -1, 0)
EXPONENTS = (1.7, -2, -0.5, 1 / 3, 0.5, 2, 3, 0, 1, -1, -3.99, 4.99, 41, -250.5)
SCALED_POWERS = ((1.7, 0.01), (-2, 1.702), (3, 10), (1 / 3, -1), (41, 0.01), (-0.5, 0))
LINES = ((0.01, 0.5), (1.702, -0.3), (10, 2), (-1, 0.25), (0, 0.25), (0.2, 0.5), (1 / 6, 0.25))
BOUNDS = ((0, 6), (-0.1, 0.3), (None, 1.7), (-1.7, None), (2, -1), (-inf, inf), (-1e30, 1e-30))


def apply(op: Any, x: NDArray[Any], dy: Any = 1, **parameters: Any) -> NDArray[Any]:
    """Call a forward op on x, or a backward op on dy and x."""
    operands = (x,) if len(op.operands) == 1 else (np.full(x.shape, dy, x.dtype), x)
    return np.asarray(op(*operands, **parameters))


def parameter_sets(name: str) -> list[dict[str, Any]]:
    """The legal parameters to try, starting with the defaults."""
    defaults = FORMULAS[name].activation.defaults
    if name in ("pow", "pow_bwd"):
        plain = [{"exponent": exponent} for exponent in EXPONENTS]
        return plain + [{"exponent": exponent, "alpha": alpha} for exponent, alpha in SCALED_POWERS]
    if "low" in defaults:
        return [{}] + [{"low": low, "high": high} for low, high in BOUNDS]
    if "beta" in defaults:
        return [{}] + [{"alpha": alpha, "beta": beta} for alpha, beta in LINES]
    if "alpha" in defaults:
        return [{}] + [{"alpha": alpha} for alpha in ALPHAS if _is_legal_alpha(name, alpha)]
    return [{}]


def _is_legal_alpha(name, alpha):
    if name.startswith(("soft_relu", "celu")):
        return alpha != 0
    return alpha >= 0 or not name.endswith("_use_dst")


def label(name: str, parameters: dict[str, Any]) -> str:
    given = [f"{key}={value:g}" for key, value in parameters.items() if value is not None]
    return f"{name}({','.join(given)})" if given else name


def samples(name: str, dtype: DTypeLike, count: int, **parameters: Any) -> NDArray[Any]:
    """About ``count`` seeded float32 or float64 inputs: the whole range, its middle, its tails."""
    random = np.random.default_rng(0)
    share = count // 8
    size = np.dtype(dtype).itemsize
    signs = random.choice([-1, 1], share)
    inputs = [
        np.frombuffer(random.bytes(share * size), dtype),
        signs * 2 ** random.uniform(-60, 10, share),
        random.normal(0, 2, share),
        random.normal(0, 2, share) / (parameters.get("alpha") or 1),
        random.uniform(-40, 40, share) / (parameters.get("alpha") or 1),
        1 + signs * 2 ** random.uniform(-20, 0, share),
    ]
    edges = _edges(name, dtype, parameters)
    with np.errstate(all="ignore"):
        if edges.size:
            offsets = signs * 2 ** random.uniform(-7, -2, share)
            inputs.append(random.choice(edges, share) * (1 + offsets))
        if edges.size > 1:
            ranks = _rank(edges)
            gaps = random.integers(edges.size - 1, size=share)
            inputs.append(_unrank(random.integers(ranks[gaps], ranks[gaps + 1]), dtype))
        return np.concatenate([part.astype(dtype) for part in inputs])


def landmarks(
    name: str, dtype: DTypeLike, reach: int, most: int | None = None, **parameters: Any
) -> NDArray[Any]:
    """Each kink, root and end of a range, with ``reach`` neighbours on either side.

    A periodic function has thousands of roots, of which ``most`` takes an even sample.
    """
    info = ml_dtypes.finfo(dtype)
    symmetric = np.array([0, info.tiny, 0.5, 1, 1.5, 2.5, 3, 1 / info.eps, info.max])
    points = [*symmetric, *-symmetric]
    with np.errstate(all="ignore"):
        given = rounded_parameters(name, np.dtype(dtype), parameters)
        points += [given[key] for key in ("low", "high") if key in given]
        if "divisor" in given:
            points += [(v - given["beta"]) / given["alpha"] for v in (0, given["divisor"])]
        edges = _edges(name, dtype, parameters)
        step = 1 + edges.size // most if most else 1
        centres = np.concatenate([np.array(points, dtype), edges[::step]])
    ranks = _rank(centres[np.isfinite(centres)])[:, None] + np.arange(-reach, reach + 1)
    infinity = _rank(np.array([inf], dtype))
    neighbours = _unrank(np.unique(ranks.clip(-infinity, infinity)), dtype)
    return np.concatenate([neighbours, np.array([-0.0, np.nan], dtype)])


def _edges(name, dtype, parameters):
    """The inputs at which the result changes sign, vanishes, turns subnormal or overflows."""
    info = ml_dtypes.finfo(dtype)

    def regime(ranks):
        result = exact(name, _unrank(ranks, dtype), **parameters)
        thresholds = (info.smallest_subnormal, info.tiny, info.max)
        level = sum((np.abs(result) >= threshold).astype(int) for threshold in thresholds)
        return np.where(np.isnan(result), 4, np.where(result < 0, -level, level))

    largest = int(_rank(np.array([info.max]))[0])
    grid = np.arange(-(2**13), 2**13 + 1) * (largest >> 13)
    changes = np.flatnonzero(np.diff(regime(grid)))
    # Bisect from both ends, because one step of the grid can hold two edges.
    inside = np.concatenate([grid[changes], grid[changes + 1]])
    outside = np.concatenate([grid[changes + 1], grid[changes]])
    start = regime(inside)
    while np.any(np.abs(outside - inside) > 1):
        middle = inside + (outside - inside) // 2
        same = regime(middle) == start
        inside, outside = np.where(same, middle, inside), np.where(same, outside, middle)
    return _unrank(np.unique(np.minimum(inside, outside)), dtype)


def _rank(x):
    """Number the floats in order, so that neighbours differ by one."""
    magnitude = np.abs(x).view(f"i{x.itemsize}").astype(np.int64)
    return np.where(x < 0, -magnitude, magnitude)


def _unrank(ranks, dtype):
    magnitude = np.abs(ranks).astype(f"i{np.dtype(dtype).itemsize}").view(dtype)
    return np.where(ranks < 0, -magnitude, magnitude)
