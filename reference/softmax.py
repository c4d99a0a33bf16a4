"""softmax and its gradients in long double, with the bounds that a result must keep."""

import ml_dtypes
import numpy as np
import pytest

WIDE = np.longdouble


def widened(x):
    return np.asarray(x).astype(np.float64).astype(WIDE)


def spacing(value, dtype):
    info = ml_dtypes.finfo(dtype)
    size = np.clip(np.nan_to_num(abs(value)), float(info.smallest_normal), float(info.max))
    return np.ldexp(WIDE(float(info.eps)), np.frexp(size)[1] - 1)


def _rounded_scale(scale, dtype):
    if dtype == np.float64 and np.finfo(WIDE).eps > 1e-18:
        pytest.skip("long double is no more exact than float64 here")
    return WIDE(np.float64(scale) if dtype == np.float64 else np.float32(scale))


def _gaps(x, axis, where, scale):
    """``scale * x`` less its maximum. The difference comes first, because it is nearly exact."""
    x = np.where(where, widened(x) * np.copysign(1, scale), -np.inf)
    peak = x.max(axis, keepdims=True)
    return np.where(x == -np.inf, x, (x - peak) * abs(scale))


def assert_forward(name, got, x, axis=-1, where=True, causal=False, scale=1):
    """For rows that hold no NaN and no +inf."""
    got = np.asarray(got)
    if causal:
        queries, keys = got.shape[-2:]
        where = where & np.tri(queries, keys, (keys - queries) * (causal == "lower_right"), bool)
    with np.errstate(all="ignore"):
        gaps = _gaps(x, axis, where, _rounded_scale(scale, got.dtype))
        weights = np.exp(gaps)
        others = weights.copy()
        np.put_along_axis(others, gaps.argmax(axis, keepdims=True), 0, axis)
        rest = np.ascontiguousarray(others.swapaxes(axis, -1)).sum(-1, keepdims=True)
        rest = rest.swapaxes(axis, -1)
        expected = weights / (1 + rest) if name == "softmax" else gaps - np.log1p(rest)
        # A logarithm needs no allowance for the gap, and rounding to 16 bits hides any.
        bound = 8 + 2 * abs(gaps) * (name == "softmax") if got.itemsize > 2 else 0.52
        error = abs(widened(got) - expected) / spacing(expected, got.dtype)
        overflows = np.isinf(expected.astype(np.float64).astype(got.dtype))
        passes = np.where(np.isinf(gaps) | overflows, False, error <= bound)
        passes |= np.where(overflows, widened(got) == -np.inf, widened(got) == expected)
    assert got.shape == expected.shape
    assert passes.all(), f"{got[~passes][:3]}, not {expected[~passes][:3]}: {error[~passes][:3]}"


def assert_backward(name, got, dy, y, axis=-1, scale=1):
    got = np.asarray(got)
    dy, y = np.broadcast_arrays(widened(dy), widened(y))

    def total(terms):
        return terms.sum(axis, keepdims=True)

    if name == "softmax_bwd":
        expected, size = y * (dy - total(dy * y)), y * (abs(dy) + total(abs(dy) * y))
    else:
        dy = np.where(y == -np.inf, 0, dy)
        expected, size = dy - np.exp(y) * total(dy), abs(dy) + np.exp(y) * total(abs(dy))
    factor, info = _rounded_scale(scale, got.dtype), ml_dtypes.finfo(got.dtype)
    allowed = 8 * float(info.eps) * abs(factor) * size + float(info.smallest_subnormal)
    passes = abs(widened(got) - factor * expected) <= allowed
    assert got.shape == expected.shape
    assert passes.all(), f"{got[~passes][:3]}, not {(factor * expected)[~passes][:3]}"
