"""Infinities, NaN, zeros, kinks, and inputs that are known to break activation libraries."""

import warnings
from math import inf, nan

import ml_dtypes
import numpy as np
import pytest

from actkern.ops.activations import OPS
from reference import bound, exact, ulp_error
from reference.inputs import FLOAT_TYPES, apply, label, parameter_sets
from tests.sampling import some

REPEATS = 1031  # Prime, so the array has whole vectors and a remainder at any width.

BACKWARD = [name for name, op in OPS.items() if "dy" in op.operands]
CLIP_SLOPES = ["clip_bwd", "clip_v2_bwd", "clip_v2_bwd_use_dst"]

each_type = pytest.mark.parametrize("dtype", FLOAT_TYPES)
each_op = pytest.mark.parametrize("name", OPS)


def rounded(values, dtype):
    """The values as a result of this type holds them: 16-bit ones pass through float32."""
    with np.errstate(all="ignore"):
        values = np.array(values, np.float64, ndmin=1)
        return values if dtype == np.float64 else values.astype(np.float32).astype(dtype)


def assert_same(got, expected, x, *, signed_zeros, context=""):
    got, expected, x = np.broadcast_arrays(*(a.astype(np.float64) for a in (got, expected, x)))
    same = got == expected
    if signed_zeros:
        same &= np.signbit(got) == np.signbit(expected)
    wrong = ~(same | (np.isnan(got) & np.isnan(expected)))
    assert not wrong.any(), f"{context} at {x[wrong]}: got {got[wrong]}, not {expected[wrong]}"


def evaluate(name, x, dtype=np.float32, dy=1, **parameters):
    """The op's results, which must be silent, and the same alone as across a long array."""
    x, op = rounded(x, dtype), OPS[name]
    # An array of one element gets a kernel of its own, and a pair shares the long array's.
    lonely = x[:, None].repeat(1 if dtype in some(FLOAT_TYPES, name) else 2, axis=1)
    with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
        alone = np.concatenate([apply(op, value, dy, **parameters)[:1] for value in lonely])
        repeated = apply(op, np.tile(x, REPEATS), dy, **parameters)
    assert alone.dtype == repeated.dtype == dtype
    context = f"{name} {parameters} in a long array"
    assert_same(repeated.reshape(REPEATS, -1), alone, x, signed_zeros=True, context=context)
    return alone


def check(name, x, expected, dtype=np.float32, *, signed_zeros=False, dy=1, **parameters):
    got = evaluate(name, x, dtype, dy, **parameters)
    x, expected = rounded(x, dtype), rounded(expected, dtype)
    assert_same(got, expected, x, signed_zeros=signed_zeros, context=f"{name} {parameters} {dy=}")


def largest(dtype):
    return float(ml_dtypes.finfo(dtype).max)


def smallest(dtype):
    return float(ml_dtypes.finfo(dtype).smallest_subnormal)


class TestOverflowInsideTheFormula:
    @pytest.mark.parametrize(
        ("name", "x", "expected", "dtype"),
        [
            ("gelu_erf", [inf, -inf, 3e38], [inf, 0, 3e38], np.float32),
            ("hardswish", [3e38, -inf], [3e38, 0], np.float32),
            ("hardswish", 11648, 11648, np.float16),
        ],
    )
    def test_known_failures(self, name, x, expected, dtype):
        check(name, x, expected, dtype)

    @each_type
    @pytest.mark.parametrize(
        "name", ["relu", "soft_relu", "mish", "gelu_tanh", "gelu_erf", "swish", "hardswish"]
    )
    def test_rectifiers_pass_the_largest_number(self, name, dtype):
        x = [-largest(dtype), largest(dtype)]
        check(name, x, [0, largest(dtype)], dtype)
        check(f"{name}_bwd", x, [0, 1], dtype)


class TestLostTails:
    @pytest.mark.parametrize(
        ("name", "x", "expected", "dtype"),
        [
            ("gelu_tanh", -6, -8.439646701e-11, np.float32),
            ("gelu_erf", -10, -7.619853024e-23, np.float32),
            ("logistic_bwd", 20, 2.061153614e-9, np.float32),
            ("tanh_bwd", 10, 8.244614456e-9, np.float32),
            ("soft_relu", 20.5, 20.500000001250153, np.float64),
            ("exp", -100, 3.720075976e-44, np.float32),
        ],
    )
    def test_known_failures(self, name, x, expected, dtype):
        tolerance = bound(name) * float(np.spacing(dtype(abs(expected))))
        assert abs(float(evaluate(name, x, dtype)[0]) - expected) <= tolerance


@each_type
class TestInfinities:
    @pytest.mark.parametrize(
        ("name", "values", "slopes"),
        [
            ("relu", [0, inf], [0, 1]),
            ("linear", [-inf, inf], [1, 1]),
            ("soft_relu", [0, inf], [0, 1]),
            ("logistic", [0, 1], [0, 0]),
            ("tanh", [-1, 1], [0, 0]),
            ("elu", [-1, inf], [0, 1]),
            ("square", [inf, inf], [-inf, inf]),
            ("abs", [inf, inf], [-1, 1]),
            ("exp", [0, inf], [0, inf]),
            ("mish", [0, inf], [0, 1]),
            ("gelu_tanh", [0, inf], [0, 1]),
            ("gelu_erf", [0, inf], [0, 1]),
            ("swish", [0, inf], [0, 1]),
            ("clip", [-inf, inf], [1, 1]),
            ("clip_v2", [-inf, inf], [1, 1]),
            ("hardsigmoid", [0, 1], [0, 0]),
            ("hardswish", [0, inf], [0, 1]),
        ],
    )
    def test_limits_with_default_parameters(self, name, values, slopes, dtype):
        check(name, [-inf, inf], values, dtype)
        check(f"{name}_bwd", [-inf, inf], slopes, dtype)

    @each_op
    def test_limits_are_exact_with_any_parameters(self, name, dtype):
        x = rounded([-inf, inf], dtype)
        for parameters in parameter_sets(name):
            check(name, x, exact(name, x, **parameters), dtype, **parameters)


@each_type
class TestC99:
    @pytest.mark.parametrize(
        ("name", "x", "expected"),
        [
            ("log", [0.0, -0.0, 1, -1, inf, -inf], [-inf, -inf, 0.0, nan, inf, nan]),
            ("log_bwd", [0.0, -0.0, inf, -inf], [inf, -inf, 0.0, -0.0]),
            ("sqrt", [0.0, -0.0, -1, inf, -inf], [0.0, -0.0, nan, inf, nan]),
            ("sqrt_bwd", [0.0, -0.0, -1, inf, -inf], [inf, -inf, nan, 0.0, nan]),
            ("sqrt_bwd_use_dst", [0.0, -0.0, inf], [inf, -inf, 0.0]),
            ("tanh", [0.0, -0.0, inf, -inf], [0.0, -0.0, 1, -1]),
            ("abs", [0.0, -0.0, inf, -inf], [0.0, 0.0, inf, inf]),
            ("round", [0.0, -0.0, -0.25, inf, -inf], [0.0, -0.0, -0.0, inf, -inf]),
        ],
    )
    def test_zeros_infinities_and_domain_errors(self, name, x, expected, dtype):
        check(name, x, expected, dtype, signed_zeros=True)

    @pytest.mark.parametrize("exponent", [0.5, np.array([0.5])], ids=["scalar", "array"])
    def test_pow_of_a_half_is_not_sqrt(self, exponent, dtype):
        check("pow", [-inf, -0.0], [inf, 0.0], dtype, signed_zeros=True, exponent=exponent)

    @pytest.mark.parametrize("name", ["pow", "pow_bwd"])
    @pytest.mark.parametrize("form", ["scalar", "array"])
    def test_pow_table(self, name, form, dtype):
        bases = np.array([0, smallest(dtype), 0.5, 1, 2, largest(dtype), inf, nan])
        powers = np.array([0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 2**23 + 1, 2**24 + 2, 2**40, inf, nan])
        x, p = np.meshgrid(rounded([*bases, *-bases], dtype), [*powers, *-powers])
        if form == "array":
            got = apply(OPS[name], x, exponent=p)
        else:
            got = np.array([evaluate(name, x[0], dtype, exponent=float(row[0])) for row in p])

        wide = x.astype(np.float64)
        with np.errstate(all="ignore"):
            # float_power is C's pow; np.power has shortcuts that break the table.
            slope = np.where(p == 0, 0, p * np.float_power(wide, p - 1))
            expected = rounded(np.float_power(wide, p) if name == "pow" else slope, dtype)
        got_wide, expected_wide = got.astype(np.float64), expected.astype(np.float64)

        tabulated = np.isin(wide, [0, inf, -inf]) | np.isnan(wide) | ~np.isfinite(p) | (p == 0)
        if name == "pow":
            tabulated |= wide == 1
        sign_is_free = np.isnan(expected_wide) | ((p == 0) & (name == "pow_bwd"))
        wrong = ulp_error(name, x, got, exponent=p) > bound(name)
        wrong |= tabulated & (got_wide != expected_wide) & ~np.isnan(expected_wide)
        wrong |= ~sign_is_free & (np.signbit(got_wide) != np.signbit(expected_wide))
        rows = np.stack([wide, p, got_wide, expected_wide], axis=-1)[wrong]
        assert not wrong.any(), f"x, exponent, got, expected:\n{rows}"

    def test_pow_with_exponent_zero_has_a_slope_of_zero_times_dy(self, dtype):
        x = [-inf, -2, 0, 2, inf, nan]
        check("pow_bwd", x, 0, dtype, exponent=0)
        check("pow_bwd", x, nan, dtype, dy=inf, exponent=0)


@each_type
class TestNaN:
    @pytest.mark.parametrize("name", [name for name in OPS if name != "linear_bwd"])
    def test_nan_input_gives_nan(self, name, dtype):
        ignores_x = {"pow": [0], "pow_bwd": [0, 1]}.get(name, [])
        for parameters in parameter_sets(name):
            if parameters.get("exponent") not in ignores_x:
                for dy in (1, 0, inf) if name in BACKWARD else (1,):
                    check(name, [nan, -nan], nan, dtype, dy=dy, **parameters)

    def test_linear_slope_ignores_x(self, dtype):
        check("linear_bwd", [nan, inf], 6, dtype, dy=2, alpha=3)

    @pytest.mark.parametrize("name", BACKWARD)
    def test_nan_dy_gives_nan_on_a_slope(self, name, dtype):
        check(name, 0.5, nan, dtype, dy=nan, **parameter_sets(name)[0])

    @pytest.mark.parametrize("dy", [inf, -inf, nan])
    @pytest.mark.parametrize(
        ("name", "x", "parameters"),
        [
            ("relu_bwd", [-inf, -1, -0.0, 0], {}),
            ("relu_bwd", [-inf, -1, -0.0, 0], {"alpha": 0.0}),
            ("relu_bwd", [-inf, -1, -0.0, 0], {"alpha": np.zeros(1)}),
            ("relu_bwd_use_dst", [-0.0, 0], {}),
            ("clip_bwd", [-inf, -1, 0, 2, inf], {"low": 0, "high": 1}),
            ("clip_v2_bwd", [-inf, -1, 0, 1, 2, inf], {"low": 0, "high": 1}),
            ("clip_v2_bwd_use_dst", [0, 1], {"low": 0, "high": 1}),
            ("hardsigmoid_bwd", [-inf, -4, -3, 3, 4, inf], {}),
            ("hardsigmoid_bwd", [-inf, -4, 4, inf], {"alpha": 0.25}),
            ("hardswish_bwd", [-inf, -4, -3], {}),
            ("hardswish_bwd", [-inf, -4], {"alpha": 0.25}),
        ],
    )
    def test_flat_piece_gives_zero_whatever_dy_holds(self, name, x, parameters, dy, dtype):
        check(name, x, 0, dtype, dy=dy, **parameters)

    @pytest.mark.parametrize(
        ("name", "x", "parameters"),
        [
            ("abs_bwd", 0, {}),
            ("square_bwd", 0, {}),
            ("logistic_bwd", -inf, {}),
            ("gelu_erf_bwd", -inf, {}),
            ("tanh_bwd_use_dst", 1, {}),
            ("elu_bwd", -1, {"alpha": 0}),
            ("linear_bwd", 1, {"alpha": 0}),
        ],
    )
    def test_any_other_zero_slope_is_ordinary_arithmetic(self, name, x, parameters, dtype):
        check(name, x, 0, dtype, dy=2, **parameters)
        check(name, x, nan, dtype, dy=inf, **parameters)

    @pytest.mark.parametrize(
        ("name", "parameter"), [(name, key) for name, op in OPS.items() for key in op.parameters]
    )
    def test_nan_parameter_gives_nan_wherever_it_is_used(self, name, parameter, dtype):
        x = rounded([-inf, -5, -0.5, 0, 0.5, 1, 5, inf], dtype)
        parameters = parameter_sets(name)[0] | {parameter: nan}
        check(name, x, exact(name, x, **parameters), dtype, **parameters)

    @pytest.mark.parametrize("name", ["clip", "clip_v2", *CLIP_SLOPES])
    def test_nan_clip_bound_beats_the_other_bound(self, name, dtype):
        check(name, [-inf, -1, 0, 1, inf], nan, dtype, low=nan, high=0)
        check(name, [-inf, -1, 0, 1, inf], nan, dtype, low=0, high=nan)


@each_type
class TestAlphaZero:
    @pytest.mark.parametrize(
        "parameters", [{}, {"alpha": 0.0}, {"alpha": np.zeros(1)}], ids=["none", "scalar", "array"]
    )
    def test_relu_of_a_negative_is_positive_zero(self, parameters, dtype):
        check("relu", [-smallest(dtype), -1, -inf], 0.0, dtype, signed_zeros=True, **parameters)

    @pytest.mark.parametrize(
        ("name", "expected", "parameters"),
        [
            ("linear", 0.25, {"beta": 0.25}),
            ("swish", [-inf, inf], {}),
            ("swish_bwd", 0.5, {}),
            ("elu", [0, inf], {}),
            ("hardsigmoid", 0.5, {}),
            ("hardswish", [-inf, inf], {}),
            ("hardswish", 0, {"beta": 0}),
            ("hardswish_bwd", 0.5, {}),
            ("pow", 0, {"exponent": 3}),
            ("pow_bwd", 0, {"exponent": 3}),
        ],
    )
    def test_alpha_times_infinity_is_zero(self, name, expected, parameters, dtype):
        check(name, [-inf, inf], expected, dtype, alpha=0, **parameters)

    def test_pow_is_zero_at_a_pole(self, dtype):
        check("pow", [0.0, -0.0], 0, dtype, exponent=-1, alpha=0)

    @pytest.mark.parametrize("name", ["soft_relu", "soft_relu_bwd"])
    def test_soft_relu_refuses_it(self, name, dtype):
        with pytest.raises(ValueError, match="alpha"):
            evaluate(name, 1, dtype, alpha=0)


class TestKinks:
    def test_round_near_ties_and_past_the_integers(self):
        x = [0.5, 2.5, -0.5, 0.49999997, 8388609, 1e30]
        check("round", x, [0.0, 2, -0.0, 0.0, 8388609, 1e30], signed_zeros=True)

    @each_type
    def test_round_ties_to_even(self, dtype):
        check("round", [-2.5, -1.5, 0.5, 1.5, 2.5, 3.5], [-2, -2, 0, 2, 2, 4], dtype)

    @each_type
    @pytest.mark.parametrize(
        "parameters",
        [{}, {"alpha": 1 / 6, "beta": 0.5}, {"alpha": np.array([1 / 6]), "beta": np.array([0.5])}],
        ids=["none", "scalar", "array"],
    )
    def test_hard_functions_bend_at_exactly_three(self, parameters, dtype):
        inside = 3 - 2 * float(ml_dtypes.finfo(dtype).eps)
        check("hardsigmoid", [-3, 3], [0, 1], dtype, **parameters)
        check("hardswish", [-3, 3], [0, 3], dtype, **parameters)
        check("hardsigmoid_bwd", [-3, 3], 0, dtype, **parameters)
        check("hardswish_bwd", [-3, 3], [0, 1], dtype, **parameters)
        x = rounded([-inside, inside], dtype)
        for name in ("hardsigmoid", "hardswish", "hardsigmoid_bwd", "hardswish_bwd"):
            assert ulp_error(name, x, evaluate(name, x, dtype, **parameters)).max() <= bound(name)

    @each_type
    @pytest.mark.parametrize("name", ["relu_bwd", "relu_bwd_use_dst", "elu_bwd", "elu_bwd_use_dst"])
    def test_zero_takes_the_left_slope(self, name, dtype):
        check(name, [-0.0, 0.0, smallest(dtype)], [0.25, 0.25, 1], dtype, alpha=0.25)

    @each_type
    def test_the_clips_differ_only_at_the_upper_bound(self, dtype):
        # 0.1 and 0.3 are inexact, so x meets a bound only if that is rounded to x's type too.
        bounds = {"low": 0.1, "high": 0.3}
        check("clip_bwd", [0.1, 0.2, 0.3], [0, 1, 1], dtype, **bounds)
        check("clip_v2_bwd", [0.1, 0.2, 0.3], [0, 1, 0], dtype, **bounds)
        check("clip_v2_bwd_use_dst", [0.1, 0.2, 0.3], [0, 1, 0], dtype, **bounds)

    @each_type
    @pytest.mark.parametrize(
        ("low", "high", "expected"), [(2, -1, -1), (inf, None, inf), (inf, 1, 1), (0, -inf, -inf)]
    )
    def test_crossed_clip_bounds_give_the_upper_one(self, low, high, expected, dtype):
        for name in ("clip", "clip_v2"):
            check(name, [-inf, -5, 0, 5, inf], expected, dtype, low=low, high=high)
        for name in CLIP_SLOPES:
            check(name, [-5, 0, 5], 0, dtype, low=low, high=high)

    @pytest.mark.parametrize("name", ["relu_bwd_use_dst", "elu_bwd_use_dst"])
    def test_output_cannot_tell_the_branch_when_alpha_is_negative(self, name):
        with pytest.raises(ValueError, match="alpha"):
            OPS[name](1, 2, alpha=-2)


class TestPositionAndProcessState:
    def test_copies_of_one_input_give_one_value(self):
        assert np.unique(OPS["logistic"](np.full(33, -7.75, np.float32))).size == 1

    @pytest.mark.filterwarnings("error")
    def test_relu_of_nans_is_silent(self):
        assert np.isnan(OPS["relu"](np.full(64, nan, np.float32))).all()

    @each_type
    @each_op
    def test_awkward_neighbours_change_nothing_and_raise_nothing(self, name, dtype):
        sizes = np.array([0, smallest(dtype), 0.3, 1, 7.75, 13.5, 100, 720, largest(dtype), inf])
        x = rounded([*sizes, *-sizes, nan], dtype)
        for parameters in parameter_sets(name)[:2]:
            errors = ulp_error(name, x, evaluate(name, x, dtype, **parameters), **parameters)
            wrong = errors > bound(name)
            assert not wrong.any(), f"{label(name, parameters)} at {x[wrong]}: {errors[wrong]} ULP"
