"""The references are right, and their measure of error notices what it should."""

from math import inf, nan

import ml_dtypes
import numpy as np
import pytest

from reference import FORMULAS, bound, exact, ulp_error
from reference.arithmetic import Multiprecision, mp
from reference.error import rounded_parameters
from reference.inputs import FLOAT_TYPES, landmarks, parameter_sets, samples

SMOOTH_POINTS = (-7.3, -2.1, -0.9, -0.04, 0.22, 0.8, 2.6, 5.5)


def in_mpmath(name, dtype, parameters):
    arguments = rounded_parameters(name, np.dtype(dtype), parameters)
    arguments = {key: mp.mpf(float(value)) for key, value in arguments.items()}
    return lambda x: FORMULAS[name](Multiprecision, mp.mpf(x), **arguments)


def error_of(name, x, got, dtype=np.float32, **parameters):
    return float(ulp_error(name, dtype(x), dtype(got), **parameters))


@pytest.mark.parametrize("name", FORMULAS)
def test_float64_and_mpmath_agree(name):
    for parameters in parameter_sets(name):
        x = samples(name, np.float32, 64, **parameters)
        x = x[np.isfinite(x) & (x != 0)]
        precise = in_mpmath(name, np.float32, parameters)
        expected = np.array([float(precise(float(value))) for value in x])
        got = exact(name, x, **parameters)
        # Far outside float32's range only the side matters, and a root costs float64 some digits.
        got, expected = got.clip(-1e50, 1e50), expected.clip(-1e50, 1e50)
        floor = np.where(abs(x) < 200, 1e-16, 1e-60) if FORMULAS[name].root else 1e-60
        agree = np.isclose(got, expected, rtol=1e-11, atol=floor, equal_nan=True)
        assert agree.all(), f"{parameters} at {x[~agree]}: {got[~agree]}, {expected[~agree]}"


@pytest.mark.parametrize("name", [name for name in FORMULAS if "_bwd" in name])
def test_slope_is_the_derivative_of_the_value(name):
    for parameters in parameter_sets(name):
        value = in_mpmath(name.partition("_bwd")[0], np.float64, parameters)
        slope = in_mpmath(name, np.float64, parameters)
        for x in SMOOTH_POINTS:
            if not mp.isnan(value(x)):
                got = slope(value(x) if name.endswith("_use_dst") else x)
                assert mp.almosteq(got, mp.diff(value, x), 1e-25, 1e-30), (parameters, x)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
class TestPlantedErrors:
    def test_in_a_normal_result(self, dtype):
        got = 2.25 + 3 * 2 * float(ml_dtypes.finfo(dtype).eps)
        assert error_of("square", 1.5, got, dtype) == 3

    def test_in_a_subnormal_result(self, dtype):
        step = float(ml_dtypes.finfo(dtype).smallest_subnormal)
        assert error_of("abs", -7 * step, 2 * step, dtype) == 5
        assert error_of("exp", -inf, 2 * step, dtype) == 2

    @pytest.mark.parametrize(
        ("x", "right", "wrong"),
        [(1, 0, nan), (1, 0, inf), (-1, nan, 0), (nan, nan, inf), (0, -inf, inf), (inf, inf, 9)],
    )
    def test_in_nan_and_infinity(self, x, right, wrong, dtype):
        assert error_of("log", x, right, dtype) == 0
        assert error_of("log", x, wrong, dtype) == inf

    def test_at_the_overflow_threshold(self, dtype):
        largest = float(ml_dtypes.finfo(dtype).max)
        assert error_of("abs", largest, inf, dtype) == inf
        assert error_of("square", largest, inf, dtype) == 0
        assert error_of("square", largest, -inf, dtype) == inf
        assert error_of("square", largest, largest, dtype) > 1000


def test_overflow_starts_half_a_ulp_past_the_largest_number():
    assert error_of("relu", -1, -inf, np.float16, alpha=65519) == inf
    assert error_of("relu", -1, -inf, np.float16, alpha=65520) == 0


def test_float64_error_resolves_a_fraction_of_a_ulp():
    assert error_of("log_bwd", 3, 1 / 3, np.float64) == pytest.approx(1 / 3)


@pytest.mark.parametrize(("x", "alpha"), [(-1.278, 1), (-0.1278, 10), (1.278, -1)])
def test_two_epsilons_pass_near_a_root_and_only_there(x, alpha):
    def passes(x, epsilons):
        got = exact("swish_bwd", np.float32(x), alpha=alpha) + epsilons * 2.0**-23
        return error_of("swish_bwd", x, got, alpha=alpha) <= bound("swish_bwd")

    assert passes(x, 1.9)
    assert not passes(x, 2.1)
    assert not passes(1.5 * x, 1.9)


def test_a_line_may_be_off_by_two_ulp_of_its_larger_term():
    assert error_of("linear", 1, 2 * 2.0**-23, beta=-1) == 0
    assert error_of("linear", 1, 3 * 2.0**-23, beta=-1) > bound("linear")


def test_only_other_parameters_may_move_a_hard_kink():
    assert error_of("hardswish_bwd", 2, 1.5, alpha=0.25) <= bound("hardswish_bwd")
    assert error_of("hardswish_bwd", 3, 1.5, alpha=1 / 6) > bound("hardswish_bwd")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_inputs_reach_the_subnormal_tail_and_the_overflow_edge(dtype):
    info = np.finfo(dtype)
    tail = exact("swish", samples("swish", dtype, 2000, alpha=10), alpha=10)
    assert np.sum((tail < -info.smallest_subnormal * 2**20) & (tail > -info.tiny)) > 5
    edge = exact("exp", landmarks("exp", dtype, 1))
    assert np.any((edge > 0.9999 * info.max) & (edge < info.max))
