"""The work that every engine is given, and the form in which it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from actkern.ops.activations import OPS

Array = NDArray[Any]

SIZE = 262_144
TRANSCENDENTAL = (
    "exp", "log", "logistic", "tanh", "elu", "soft_relu", "swish", "mish", "gelu_tanh", "gelu_erf",
    "pow",
)  # fmt: skip
_PAGE_BYTES = 4096
ELEMENTARY = (
    "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "erf",
    "erfc", "logit",
)  # fmt: skip
_INTO_DOMAIN: dict[str, Callable[[Array], Array]] = {
    **dict.fromkeys(("log", "log1p", "sqrt", "pow"), np.abs),
    **dict.fromkeys(("asin", "acos", "atanh"), lambda x: 0.95 * np.sin(x)),
    "acosh": lambda x: np.abs(x) + 1.05,
    "logit": lambda x: 0.5 + 0.47 * np.sin(x),
}
_SET_PARAMETERS = {"exponent": 1.7, "low": -1.0, "high": 1.0}


@dataclass(frozen=True)
class Case:
    """One op with its buffers, which all engines share so that they meet the same caches."""

    name: str
    operands: tuple[Array, ...]
    parameters: dict[str, float]
    out: Array

    @property
    def activation(self) -> str:
        return activation_of(self.name)

    @property
    def is_backward(self) -> bool:
        return len(self.operands) == 2

    @property
    def is_from_output(self) -> bool:
        return self.name.endswith("_use_dst")

    @property
    def dtype(self) -> str:
        return str(self.out.dtype.name)


@dataclass(frozen=True)
class Way:
    """One way to compute a case. ``run`` writes to the case's ``out``, unless ``read`` is given."""

    label: str
    run: Callable[[], object]
    read: Callable[[], Array] | None = None


def activation_of(name: str) -> str:
    """Return the forward op that the op ``name`` belongs to."""
    return name.partition("_bwd")[0]


def page_aligned(values: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """Copy ``values`` to the start of a page, so that no timing depends on the allocator's luck."""
    source = np.asarray(values, dtype)
    memory = np.empty(source.nbytes + _PAGE_BYTES, np.uint8)
    start = -memory.ctypes.data % _PAGE_BYTES
    copy = memory[start : start + source.nbytes].view(source.dtype).reshape(source.shape)
    copy[...] = source
    return copy


def make_case(
    name: str, dtype: DTypeLike = np.float32, size: int = SIZE, spread: float = 2
) -> Case:
    """Draw x from N(0, spread²) and dy from ±1, which can be divided out again without rounding."""
    op, activation = OPS[name], activation_of(name)
    parameters = {key: _SET_PARAMETERS.get(key, default) for key, default in op.parameters.items()}
    random = np.random.default_rng(0)
    x = _INTO_DOMAIN.get(activation, np.asarray)(random.normal(0, spread, size)).astype(dtype)
    values = {"x": x, "dy": random.choice([-1.0, 1.0], size)}
    if "y" in op.operands:
        values["y"] = OPS[activation](x, **parameters)
    operands = tuple(page_aligned(values[operand], dtype) for operand in op.operands)
    return Case(name, operands, parameters, out=page_aligned(x))
