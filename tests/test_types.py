"""Which type each call gives."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import actkern as act
from actkern.ops.activations import OPS
from reference.inputs import FLOAT_TYPES, parameter_sets
from tests.harness import assert_same_bits, normal

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
KEEP_INTEGERS = {"abs", "square", "round", "relu", "clip", "clip_v2"}


def extremes(dtype):
    limits = np.iinfo(dtype)
    random = np.random.default_rng(0).integers(limits.min, limits.max, 300, dtype)
    edges = [limits.min, limits.min + 1, 0, 1, 11, limits.max - 1, limits.max]
    return np.concatenate([np.array(edges, dtype), random])


def planned_type(op, dtype):
    """The result's type, without compiling a kernel for every op and type."""
    parameters = op.definition.parameters | parameter_sets(op.__name__)[0]
    arguments = [np.ones(2, dtype)] * len(op.operands) + list(parameters.values())
    return op.rules.job((*arguments, True, None)).outputs[0].dtype


@pytest.mark.parametrize("name", OPS)
def test_floats_keep_their_type_and_integers_become_floats(name):
    for dtype in FLOAT_TYPES:
        assert planned_type(OPS[name], dtype) == dtype
    assert planned_type(OPS[name], bool) == np.float32
    for dtype in INTEGERS:
        expected = dtype if name in KEEP_INTEGERS else np.result_type(dtype, np.float32)
        assert planned_type(OPS[name], dtype) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (np.float16, np.float32, np.float32),
        (np.float32, np.float64, np.float64),
        (np.float16, bfloat16, np.float32),
        (bfloat16, np.float32, np.float32),
        (bfloat16, np.float64, np.float64),
        (bfloat16, np.int8, bfloat16),
        (bfloat16, np.int32, np.float64),
        (np.float16, np.uint8, np.float16),
        (np.float16, np.int16, np.float32),
        (np.float32, np.int32, np.float64),
        (np.int8, np.uint8, np.float32),
        (np.int64, np.uint64, np.float64),
        (bool, np.float16, np.float16),
        (bool, bool, np.float32),
    ],
)
def test_dy_and_x_promote(first, second, expected):
    a, b = np.array([0, 1, 3]).astype(first), np.array([5, 7, 2]).astype(second)
    product = (a.astype(float) * b.astype(float)).astype(expected)
    assert_same_bits(act.exp_bwd_use_dst(a, b), product)
    assert_same_bits(act.exp_bwd_use_dst(b, a), product)


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_python_scalars_are_weak_and_numpy_scalars_are_not(dtype):
    y = normal(9, dtype)
    for weak in (3, 0.1, True):
        assert_same_bits(act.exp_bwd_use_dst(weak, y), dtype(weak) * y)
    for strong in (np.float64(0.1), np.array(0.1)):
        assert_same_bits(act.exp_bwd_use_dst(strong, y), 0.1 * y.astype(float))


@pytest.mark.parametrize("number", [-3, -2.5, 2**63 - 1, 2**63, np.float32(-2), np.int8(-3)])
def test_a_lone_scalar_gives_numpys_scalar(number):
    got = act.abs(number)
    assert isinstance(got, np.generic)
    assert_same_bits(got, np.abs(number))


def test_python_integers_take_the_type_asked_for():
    assert_same_bits(act.abs(3, dtype=np.uint8), np.uint8(3))
    assert_same_bits(act.exp_bwd_use_dst(2, 3), np.float64(6))
    assert_same_bits(act.exp_bwd_use_dst(-(10**400), np.float32(1)), np.float32(-np.inf))
    with pytest.raises(OverflowError, match="abs: x does not fit uint8"):
        act.abs(300, dtype=np.uint8)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("alpha", [0.1, np.float64(0.1), [0.1], np.full(70_000, 0.1)], ids=type)
def test_parameters_are_rounded_to_the_compute_type_and_never_widen(dtype, alpha):
    x = -np.abs(normal(70_000, dtype))
    assert_same_bits(act.relu(x, alpha=alpha), (np.float32(0.1) * x).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_bounds_are_rounded_to_the_result_type(dtype):
    at_the_bound = np.array([0.3], dtype)
    assert float(at_the_bound[0]) > 0.3
    assert act.clip_bwd(1, at_the_bound, None, 0.3) == 1
    assert act.clip_bwd(1, at_the_bound, 0.3, None) == 0


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_give_numpys_results(dtype):
    x = extremes(dtype)
    assert_same_bits(act.abs(x), np.abs(x))
    assert_same_bits(act.square(x), np.square(x))
    assert_same_bits(act.round(x), x)
    assert_same_bits(act.relu(x), np.maximum(x, 0))
    assert_same_bits(act.clip(x, 1, 100), np.clip(x, 1, 100))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int64, np.uint64])
def test_integer_bounds_are_clamped_and_never_wrapped(dtype):
    x, limits = extremes(dtype), np.iinfo(dtype)
    bounds = [(0, 4550), (-(2**70), 2**70), (2**70, 2**71), (-(2**71), -(2**70)), (9, 2)]
    bounds += [(np.int64(-300), np.uint64(2**64 - 1)), (np.int8(-1), np.int16(300))]
    for low, high in bounds:
        exact = [min(max(value, int(low)), int(high)) for value in x.tolist()]
        expected = np.array([min(max(value, limits.min), limits.max) for value in exact], dtype)
        assert_same_bits(act.clip(x, low, high), expected)


def test_integer_bounds_may_be_absent_or_arrays():
    x = np.uint8([0, 100, 255])
    assert_same_bits(act.clip(x, None, 99), np.uint8([0, 99, 99]))
    assert_same_bits(act.clip(x, [-1, 300, 0], [256, 400, -5]), np.uint8([0, 255, 0]))


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_an_alpha_or_a_float_bound_turns_integers_into_floats(dtype):
    x, floats = np.array([-2, 3], dtype), np.result_type(dtype, np.float32)
    for _ in range(2):
        assert_same_bits(act.relu(x), np.array([0, 3], dtype))
        assert_same_bits(act.relu(x, alpha=0), np.array([0, 3], floats))
        assert_same_bits(act.relu(x, alpha=0.0), np.array([0, 3], floats))
        assert_same_bits(act.clip(x, 0, 2.5), np.array([0, 2.5], floats))
        assert_same_bits(act.clip(x, 0, [np.inf]), np.array([0, 3], floats))


def test_bool_becomes_float32():
    assert_same_bits(act.abs(np.array([True, False])), np.float32([1, 0]))


@pytest.mark.parametrize("size", [5, 100_000])
def test_long_and_long_long_mix(size):
    for have, want in ["ll", "qq", "lq", "ql", "ll"]:
        x, out = -np.arange(size, dtype=have), np.zeros(size, want)
        assert np.array_equal(act.abs(x), -x)
        assert np.array_equal(act.abs(x, out), -x)
        assert np.array_equal(act.clip(x, np.full(size, -2, want)), np.maximum(x, -2))


@pytest.mark.parametrize("dtype", ["c8", "c16", "g", "O", "U1", "S1", "T", "m8[s]", "M8[s]", "V4"])
def test_other_types_are_refused(dtype):
    x = np.zeros(2, dtype)
    if dtype == "g" and x.itemsize == 8:
        pytest.skip("long double is double here")
    with pytest.raises(TypeError) as caught:
        act.tanh(x)
    for word in ("tanh: x", str(x.dtype), "float16, bfloat16, float32, float64"):
        assert word in str(caught.value)
