"""Every op keeps its error bound, in every float type and over the whole range."""

import ml_dtypes
import numpy as np
import pytest

from actkern.ops.activations import OPS
from reference import FORMULAS, bound, ulp_error
from reference.inputs import (
    FLOAT_TYPES,
    HALF_TYPES,
    apply,
    label,
    landmarks,
    parameter_sets,
    samples,
)
from tests import sampling
from tools.manual import results

SWEEP_STRIDE = 4099  # Odd, so that the low bits take every value.
CHUNK = 2**13  # Keeps the reference's temporaries in cache.

BACKWARD = [name for name, op in OPS.items() if "dy" in op.operands]

each_case = pytest.mark.parametrize(
    ("name", "parameters"),
    [
        pytest.param(name, parameters, id=label(name, parameters))
        for name in OPS
        for parameters in (parameter_sets(name) if name in FORMULAS else [{}])
    ],
)


def assert_accurate(name, x, parameters, limit=None, dy=None):
    limit = bound(name) if limit is None else limit
    dy = np.ones_like(x) if dy is None else dy
    got = apply(OPS[name], x, dy, **parameters)
    assert got.dtype == x.dtype
    chunks = [slice(start, start + CHUNK) for start in range(0, x.size, CHUNK)]
    errors = np.concatenate([ulp_error(name, x[c], got[c], dy=dy[c], **parameters) for c in chunks])
    worst = errors.argmax()
    if not errors[worst] <= limit:
        pytest.fail(
            f"{label(name, parameters)} is off by {errors[worst]:.4g} ULP (limit {limit:g}) at "
            f"{x.dtype} {float(x[worst])!r}, dy={float(dy[worst])!r}: got {float(got[worst])!r}; "
            f"{np.sum(errors > limit)} of {x.size} inputs fail"
        )


def every_value(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


def test_ops_and_references_match_one_to_one():
    assert set(OPS) == set(FORMULAS)


@each_case
@pytest.mark.parametrize("dtype", HALF_TYPES)
def test_every_16_bit_value(name, parameters, dtype):
    # Rounding to float32 first can add half of its ULP, even to a correctly rounded op.
    first_rounding = 0.5 * float(np.finfo(np.float32).eps) / float(ml_dtypes.finfo(dtype).eps)
    assert_accurate(name, every_value(dtype), parameters, bound(name) + first_rounding)


@each_case
@pytest.mark.parametrize("dtype", HALF_TYPES)
def test_16_bit_result_is_the_float32_result_rounded_once(name, parameters, dtype, target):
    x = every_value(dtype)
    got = apply(OPS[name], x, **parameters)
    with np.errstate(all="ignore"):
        rounded_bounds = {
            key: float(dtype(value))
            for key, value in parameters.items()
            if key in ("low", "high") and value is not None
        }
        wide = apply(OPS[name], x.astype(np.float32), **parameters | rounded_bounds)
        expected = wide.astype(dtype)
        both_nan = np.isnan(got) & np.isnan(expected)
    differs = (got.view(np.uint16) != expected.view(np.uint16)) & ~both_nan
    if target == "cuda" and differs.any():  # its approximate instructions may tip a near tie
        assert_accurate(name, x[differs], parameters, 0.51)
        return
    assert not differs.any(), f"at {x[differs]}: got {got[differs]}, not {expected[differs]}"


def thinning(name, parameters, target):
    """An op's first parameters on the CPU get every sample, and the others one in so many."""
    is_first = (target, parameters) == ("cpu", parameter_sets(name)[0])
    return 1 if sampling.is_exhaustive or is_first else 7


@each_case
def test_float32_sweep_of_bit_patterns(name, parameters, target):
    stride = SWEEP_STRIDE * thinning(name, parameters, target)
    patterns = np.arange(0, 2**32, stride).astype(np.uint32)
    assert_accurate(name, patterns.view(np.float32), parameters)


@each_case
@pytest.mark.parametrize(("dtype", "count"), [(np.float32, 2**18), (np.float64, 2000)])
def test_dense_samples_and_tails(name, parameters, dtype, count, target):
    count //= thinning(name, parameters, target)
    assert_accurate(name, samples(name, dtype, count, **parameters), parameters)


def test_exp_just_below_one(target):
    """Here a float64 reference may round up to 1, where a ULP is twice as large."""
    x = -np.geomspace(1e-30, 1e-9, 500, dtype=np.float32)
    error = (OPS["exp"](x).astype(np.float64) - 1) - np.expm1(x.astype(np.float64))
    assert np.abs(error).max() <= bound("exp") * np.finfo(np.float32).epsneg


@each_case
@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 512), (np.float64, 4)])
def test_neighbours_of_kinks_roots_and_range_ends(name, parameters, dtype, reach):
    most = None if sampling.is_exhaustive else 100
    assert_accurate(name, landmarks(name, dtype, reach, most, **parameters), parameters)


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_worst_inputs_of_the_full_sweep(name, dtype):
    rows = [results.errors(instructions)[name] for instructions in results.INSTRUCTION_SETS]
    x = np.array([float(row[dtype]["worst_input"]) for row in rows], dtype)
    assert_accurate(name, x, parameter_sets(name)[0])


@pytest.mark.parametrize("name", BACKWARD)
@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_backward_is_dy_times_the_slope(name, dtype):
    random = np.random.default_rng(0)
    # The product is up to twice as many ULP off as the slope, and is then rounded.
    limit = 2 * bound(name) + 0.5
    for parameters in parameter_sets(name)[:3]:
        x = random.normal(0, 2, 150).astype(dtype)
        dy = (random.choice([-1, 1], x.size) * 2 ** random.uniform(-8, 8, x.size)).astype(dtype)
        assert_accurate(name, x, parameters, limit, dy)
