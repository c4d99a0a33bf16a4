"""Exact results, and a computed result's distance from them in units in the last place."""

from functools import reduce
from math import inf
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from reference.arithmetic import Float64, Multiprecision, mp
from reference.formulas import FORMULAS

ROOT_RADIUS = 0.6
ROOT_EPSILONS = 2
AFFINE_ULP = 2
CLIP_BOUNDS = ("low", "high")


def exact(name: str, x: ArrayLike, **parameters: Any) -> NDArray[np.float64]:
    """The op's value at x, or its slope, in float64: exact enough for float32 and narrower."""
    x = np.asarray(x)
    formula = FORMULAS[name]
    with np.errstate(all="ignore"):
        arguments = rounded_parameters(name, x.dtype, parameters)
        result = formula(Float64, _widened(x), **arguments)
    return np.array(np.broadcast_arrays(result, x)[0], np.float64)


def ulp_error(
    name: str, x: ArrayLike, got: ArrayLike, *, dy: ArrayLike = 1, **parameters: Any
) -> NDArray[np.float64]:
    """Each element's error, in ULP of ``got``'s type; it passes if at most ``bound(name)``.

    A ULP is the spacing of that type at the exact result, subnormals included. A wrong NaN is an
    infinite error, and so is an infinity unless the exact result rounds to it. The signs of zeros
    are not compared, and ``dy`` must be finite. Two allowances are folded in:

    - Near a slope's root, the unit is at least ``2 * eps / bound``. The error is then within the
      bound exactly when the ULP bound or the absolute one of two epsilons holds.
    - Where ``alpha * x + beta`` may be off by 2 ULP of its larger term, the error is the distance
      from the range of results that such a shift gives.

    Both use the compute type's precision, so they give a 16-bit result no more than float32.
    """
    x, got = np.asarray(x), np.asarray(got)
    formula = FORMULAS[name]
    with np.errstate(all="ignore"):
        arguments = rounded_parameters(name, got.dtype, parameters)
        for key, operand in {"x": x, "got": got, "dy": dy}.items():
            arguments[key] = _widened(operand)
        errors = np.array(_error(Float64, formula, got.dtype, **arguments), np.float64)
    if x.dtype == np.float64:
        _refine(errors, formula, got.dtype, arguments)
    return errors


def compute_type(dtype):
    return np.float64 if dtype == np.float64 else np.float32


def rounded_parameters(name, dtype, parameters):
    """A formula's float64 arguments for a result of this type, with defaults filled in."""
    activation = FORMULAS[name].activation
    compute = compute_type(dtype)
    given = {key: value for key, value in parameters.items() if value is not None}
    rounded = {
        key: np.asarray(value).astype(dtype if key in CLIP_BOUNDS else compute).astype(np.float64)
        for key, value in (activation.defaults | given).items()
    }
    if activation.hard:
        default = (rounded["alpha"] == compute(1 / 6)) & (rounded["beta"] == 0.5)
        rounded["alpha"] = np.where(default, 1.0, rounded["alpha"])
        rounded["beta"] = np.where(default, 3.0, rounded["beta"])
        rounded["divisor"] = np.where(default, 6.0, 1.0)
    return rounded


def _widened(x):
    # The product quiets signalling NaNs, for which C's pow(x, 0) is not 1.
    return np.asarray(x).astype(np.float64) * 1.0


def _refine(errors, formula, dtype, arguments):
    """Measure again in mpmath. At poles and non-finite inputs, float64's C99 answer stands."""
    columns = {key: np.broadcast_to(value, errors.shape) for key, value in arguments.items()}
    finite = np.ones(errors.shape, bool)
    for key in columns.keys() - {"got", *CLIP_BOUNDS}:
        finite &= np.isfinite(columns[key])
    for index in map(tuple, np.argwhere(finite)):
        point = {key: mp.mpf(float(column[index])) for key, column in columns.items()}
        try:
            errors[index] = float(_error(Multiprecision, formula, dtype, **point))
        except ZeroDivisionError:
            continue


def _error(m, formula, dtype, x, got, dy, **parameters):
    info, compute = ml_dtypes.finfo(dtype), ml_dtypes.finfo(compute_type(dtype))
    least = most = expected = dy * formula(m, x, **parameters)
    unit = _spacing(m, expected, info)

    if formula.root is not None:
        near = abs(parameters.get("alpha", 1) * x - formula.root) <= ROOT_RADIUS
        floor = abs(dy) * ROOT_EPSILONS * float(compute.eps) / formula.bound
        unit = m.where(near, m.maximum(unit, floor), unit)

    if formula.activation.affine:
        alpha, beta = parameters["alpha"], parameters["beta"]
        larger = m.where(abs(alpha * x) > abs(beta), alpha * x, beta)
        inexact = parameters.get("divisor", 1) == 1
        shift = m.where(inexact, AFFINE_ULP * _spacing(m, larger, compute), 0)
        shifted = [dy * formula(m, x, **parameters | {"beta": beta + s}) for s in (-shift, shift)]
        least, most = reduce(m.minimum, shifted, expected), reduce(m.maximum, shifted, expected)

    error = m.maximum(m.maximum(least - got, got - most), 0) / unit
    excess = m.where(got > 0, most, -least) - float(info.max)
    overflows = excess >= 2.0 ** (info.maxexp - 2) * float(info.eps)  # Half of the last ULP.
    error = m.where(abs(got) == inf, m.where(overflows, 0, inf), error)
    error = m.where(m.isnan(expected) | m.isnan(got), inf, error)
    return m.where(m.isnan(expected) & m.isnan(got), 0, error)


def _spacing(m, value, info):
    """One ULP at this value; past either end of the normal range, the ULP at that end."""
    binade = m.maximum(m.binade(value), 2.0**info.minexp)
    return m.minimum(binade, 2.0 ** (info.maxexp - 1)) * float(info.eps)
