"""glu, swiglu and geglu: an activation of the gate times the other input, and both gradients."""

import pickle
from functools import partial
from math import inf, nan

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from numba import njit

import actkern as act
from reference import bound, ulp_error
from reference.inputs import HALF_TYPES, samples
from tests.harness import assert_same_bits, normal
from tests.optional import da, pd, torch

# Each activation, with the unit that it gates and that unit's keywords.
UNITS = {
    "logistic": ("glu", {}),
    "swish": ("swiglu", {}),
    "gelu_erf": ("geglu", {}),
    "gelu_tanh": ("geglu", {"approximate": "tanh"}),
}
DY, GATE, UP = (normal((9, 50), seed=seed) for seed in range(3))


def unit(activation, suffix=""):
    name, keywords = UNITS[activation]
    return partial(getattr(act, name + suffix), **keywords)


@pytest.mark.parametrize("activation", UNITS)
@pytest.mark.parametrize(("dtype", "count"), [(np.float32, 40_000), (np.float64, 240)])
def test_the_bounds_of_the_activation_hold(activation, dtype, count):
    gate = samples(activation, dtype, count)
    d_gate, d_up = unit(activation, "_bwd")(1, gate, 1)
    results = [(activation, unit(activation)(gate, 1)), (activation, d_up)]
    for name, got in (*results, (f"{activation}_bwd", d_gate)):
        assert got.dtype == dtype
        assert ulp_error(name, gate, got).max() <= bound(name)


@pytest.mark.parametrize("activation", UNITS)
def test_the_value_is_the_activation_times_up(activation):
    values = np.float32([-inf, -3e38, -100, -1.3, -0.0, 1e-40, 0.7, 20, 3e38, inf, nan])
    dy, gate, up = np.meshgrid(values, values, values)
    value, slope = getattr(act, activation)(gate), getattr(act, f"{activation}_bwd")(dy, gate)
    with np.errstate(all="ignore"):
        expected = value * up, slope * up, value * dy
    with np.errstate(all="raise"):
        got = unit(activation)(gate, up), *unit(activation, "_bwd")(dy, gate, up)
    assert_same_bits(got, expected)


@pytest.mark.parametrize("dtype", HALF_TYPES)
def test_a_16_bit_result_is_rounded_once(dtype):
    narrow = [array.astype(dtype) for array in (DY, GATE, UP)]
    single = [array.astype(np.float32) for array in narrow]
    assert_same_bits(act.swiglu(*narrow[1:]), act.swiglu(*single[1:]).astype(dtype))
    assert_same_bits(act.swiglu_bwd(*narrow), np.array(act.swiglu_bwd(*single)).astype(dtype))


def test_both_inputs_decide_the_type():
    assert act.glu(GATE, UP.astype(float)).dtype == np.float64
    assert act.glu(GATE.astype(np.float16), UP.astype(ml_dtypes.bfloat16)).dtype == np.float32
    assert_same_bits(act.glu(np.int8([0]), np.int8([3])), np.float32([1.5]))
    assert act.glu_bwd(1, 0, 3) == (0.75, 0.5)


def test_the_halves_of_one_projection():
    both = np.concatenate([GATE, UP], 1)
    assert_same_bits(act.swiglu(*np.split(both, 2, 1)), act.swish(GATE) * UP)
    halves = tuple(np.split(both, 2, 1))
    act.swiglu_bwd(DY, *halves, out=halves)
    assert_same_bits(halves, act.swiglu_bwd(DY, GATE, UP))


def test_gradients_broadcast_and_are_not_summed():
    spread = np.broadcast_arrays(DY[0], GATE, UP[:, :1])
    assert_same_bits(act.glu_bwd(DY[0], GATE, UP[:, :1]), act.glu_bwd(*map(np.copy, spread)))


@pytest.mark.parametrize("size", [5, 450, pytest.param(700_001, marks=pytest.mark.cpu_only)])
@pytest.mark.parametrize("places", [(1, 2), (2, 1), (0, 3), (3, 0)])
@pytest.mark.parametrize("shift", [0, 1])
def test_either_output_may_overlap_any_input(size, places, shift):
    memory = normal((4, size + 1))
    inputs = memory[:3, :size]
    expected = act.glu_bwd(*inputs.copy())
    out = tuple(memory[place, shift : size + shift] for place in places)
    got = act.glu_bwd(*inputs, out=out)
    assert got[0] is out[0] and got[1] is out[1]
    assert_same_bits(got, expected)


def test_where_and_outputs_of_other_types():
    expected, mask = np.array(act.glu_bwd(DY, GATE, UP)), UP > 0
    assert_same_bits(act.glu_bwd(DY, GATE, UP, where=mask), np.where(mask, expected, 0))
    out = np.ones(DY.shape, np.float64), np.ones(DY.shape, np.float16, "F")
    act.glu_bwd(DY, GATE, UP, out=out, where=mask)
    for got, values in zip(out, expected, strict=True):
        assert_same_bits(got, np.where(mask, values, 1).astype(got.dtype))


def test_containers():
    expected = act.glu_bwd(DY, GATE, UP)
    for wrap in (pd.DataFrame, np.ma.MaskedArray, torch.from_numpy):
        got = act.glu_bwd(*map(wrap, (DY, GATE, UP)))
        assert [*map(type, got)] == [type(wrap(DY))] * 2
        assert_same_bits([*map(np.asarray, got)], expected)
        assert type(act.glu(wrap(GATE), UP)) is type(wrap(GATE))


@pytest.mark.cpu_only
def test_lazy_results_differ_and_pickle():
    keywords, gate = {"approximate": True}, da.from_array(GATE, 20)
    lazy = pickle.loads(pickle.dumps(act.geglu_bwd(DY, gate, UP, **keywords)))
    assert_same_bits(da.compute(*lazy, scheduler="sync"), act.geglu_bwd(DY, GATE, UP, **keywords))


@pytest.mark.cpu_only
def test_ufunc_and_njit():
    assert_same_bits(act.glu.ufunc(GATE, UP), act.logistic(GATE) * UP)
    assert njit(lambda gate: act.glu_bwd(1.0, gate, 3.0))(0.0) == (0.75, 0.5)
    assert not hasattr(act.glu_bwd, "ufunc")


def test_errors_come_before_anything_is_written():
    first, second = np.zeros((2, *DY.shape), np.float32)
    for out, kind, message in [
        (first, TypeError, "out must be a tuple of 2 arrays"),
        ((first, None), TypeError, "out must hold an array for each result"),
        ((first, first), ValueError, "the outputs overlap"),
        ((first, second[0]), ValueError, "out has shape"),
        ((first, second.astype(int)), TypeError, "cannot cast"),
        ((first, pd.DataFrame(second)), TypeError, "out is possible only with plain arrays"),
    ]:
        with pytest.raises(kind, match=f"^glu_bwd: {message}"):
            act.glu_bwd(DY, GATE, UP, out=out)
        assert not first.any()
    with pytest.raises(ValueError, match=r"^geglu: approximate='erf' is not one of"):
        act.geglu(GATE, UP, approximate="erf")
    with pytest.raises(TypeError, match=r"^swiglu_bwd: it takes dense arrays"):
        act.swiglu_bwd(DY, scipy.sparse.csr_array(GATE), UP)
