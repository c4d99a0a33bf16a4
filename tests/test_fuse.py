"""A fused formula is an op like the built-in ones."""

import inspect
import pickle
import re
import tracemalloc
from math import inf, nan

import numpy as np
import pytest
import scipy.sparse
from numba import njit
from scipy import special

import actkern as act
from reference.inputs import FLOAT_TYPES
from tests.cluster import local_client
from tests.harness import assert_same_bits, normal
from tests.optional import da, pd, torch, xr
from tools.machine_code import assembly

X, BIAS = normal((20, 30)), normal(30, seed=1)
SPECIAL = np.float32([-inf, -3, -1, -0.0, 0, 0.1, 1, 2.5, inf, nan])


@act.fuse
def bias_gelu(x, bias):
    """Half the GELU of a sum."""
    return act.gelu_erf(x + bias) * 0.5


@act.fuse
def affine(x, bias):
    return x * 0.1 + bias


def unfused(formula, *arrays):
    with np.errstate(all="ignore"):
        return np.asarray(formula(*arrays))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_every_float_type(dtype):
    x, bias = X.astype(dtype), BIAS.astype(dtype)
    total = np.add(x, bias, dtype=np.result_type(dtype, np.float32))
    y = bias_gelu(x, bias)
    assert_same_bits(y, (act.gelu_erf(total) * 0.5).astype(dtype))
    exact = total * special.ndtr(total.astype(float)) / 2
    tolerance = {2: 2**-8, 4: 1e-6, 8: 1e-13}[y.itemsize]
    np.testing.assert_allclose(y.astype(float), exact, rtol=tolerance, atol=1e-7 * (y.itemsize < 4))


@pytest.mark.parametrize("number", [0.1, 2**24 + 1, 10**400, True])
def test_a_python_literal_never_widens(number):
    single = np.float32(inf if number > 1e300 else number)
    assert_same_bits(
        act.fuse(lambda x: number * x - number)(X), unfused(lambda: single * X - single)
    )


def test_a_literal_is_exact_in_float64():
    x = X.astype(float)
    assert_same_bits(affine(x, 3), x * 0.1 + 3)


def test_operands_promote_as_in_numpy():
    assert affine(X, BIAS.astype(float)).dtype == np.float64
    assert affine(X.astype(np.float16), 2.0).dtype == np.float16
    assert_same_bits(affine(np.int16([10]), True), np.float64([2]))
    assert_same_bits(act.fuse(lambda x: x * np.sqrt(2))(X), X * np.sqrt(2))
    assert affine(10, 1) == 2


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: (1 - x) / y + 2 / (x - 3) * -y - abs(+x),
        lambda x, y: (x < y) * 1 + (x <= y) * 2 + (x > y) * 4 + (x >= y) * 8 + (x == y) * 16,
        lambda x, y: (x != y) & ~(x > 0) | (y == 0.1) * (x > -2) | np.True_ & (np.float32(2) < y),
        lambda x, y: act.where(x > y, x, -inf) - act.where(y, nan, 1) * act.where(True, 2, x),
        lambda x, y: np.float32(2) * x - sum(y * k for k in range(3)),
        lambda x, y: y,
    ],
)
def test_operators_are_those_of_numpy(formula):
    x, y = np.meshgrid(SPECIAL, SPECIAL)
    assert_same_bits(act.fuse(formula)(x, y), unfused(formula, x, y))


def test_powers():
    x = abs(X)
    y = act.fuse(lambda x: x**2 + 2**x + x**x)(x)
    np.testing.assert_allclose(y, x**2 + 2**x + x**x, rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: act.elu(x, alpha=y) + act.relu(x) * act.leaky_relu(y, 0.2),
        lambda x, y: act.clip(x, high=y) - act.relu6(y) + act.hardswish(x) * int(act.square(3)),
        lambda x, y: act.gelu(x, approximate="tanh") + act.tanh_bwd(y, x) + act.log_sigmoid(y),
        lambda x, y: act.glu(x, y) + act.glu_bwd(2, x, y)[0] - act.glu_bwd(y, x, y)[1],
        lambda x, y: act.eltwise("relu", x, 0.5, scale=3) + act.eltwise_bwd("exp_dst", x, y),
        lambda x, y: affine(affine(x, 1), y) + bias_gelu(bias=y, x=x),
    ],
)
def test_ops_inside_give_their_own_bits(formula):
    x, y = np.meshgrid(*[np.concatenate([SPECIAL, BIAS])] * 2)
    assert_same_bits(act.fuse(formula)(x, y), unfused(formula, x, y))


def test_a_forbidden_parameter_that_only_the_kernel_sees_gives_nan():
    y = act.fuse(lambda x, a: act.relu_bwd_use_dst(1, x, alpha=a))(-1.0, [0.5, -0.5])
    assert_same_bits(y, [0.5, nan])


def test_a_default_has_no_effect_on_types():
    @act.fuse
    def line(x, slope=0.5, *, shift, unused=nan):
        return x * slope + shift

    assert_same_bits(line(X, shift=BIAS.astype(float)), X * 0.5 + BIAS.astype(float))
    assert_same_bits(line(X, np.float64(0.1), shift=1), X * np.float64(0.1) + 1)
    thousand = np.int64(1000)
    assert_same_bits(act.fuse(lambda x, k=thousand: x * k)(np.int16([100])), [100_000])
    with pytest.raises(TypeError, match=r"line\(\) missing .* 'shift'"):
        line(X)


def test_no_name_of_an_argument_is_special():
    @act.fuse
    def loss(x, target, high=1e5):
        return (x - target) * high / high

    assert_same_bits(loss(np.float16([3]), target=1), np.float16([2]))
    assert_same_bits(loss(np.float16([3]), 1, 2e5), np.float16([2]))


def test_the_keywords_of_a_ufunc():
    expected, x = X * 0.1 + BIAS, X.copy()
    assert affine(x, BIAS, x, where=X > 0) is x
    assert_same_bits(x, np.where(X > 0, expected, X))
    assert_same_bits(affine(X.T[::2], BIAS[::2, None]), expected.T[::2])
    assert_same_bits(affine(X, BIAS, dtype=float), X.astype(float) * 0.1 + BIAS)
    with pytest.raises(ValueError, match="could not be broadcast"):
        affine(X, X[:, 0])


def test_it_keeps_the_name_and_the_docstring():
    assert (bias_gelu.__name__, bias_gelu.__doc__) == ("bias_gelu", "Half the GELU of a sum.")
    assert str(inspect.signature(bias_gelu)) == "(x, bias)"


def test_containers():
    expected = X * 0.1 + BIAS
    pd.testing.assert_frame_equal(affine(pd.DataFrame(X), BIAS), pd.DataFrame(expected))
    labelled = affine(xr.DataArray(X.T, dims=["b", "a"]), xr.DataArray(BIAS, dims="b"))
    xr.testing.assert_identical(labelled, xr.DataArray(expected.T, dims=["b", "a"]))
    hidden = np.ma.masked_less(X, 0)
    assert_same_bits(affine(hidden, BIAS).filled(9), (hidden * 0.1 + BIAS).filled(9))
    assert torch.equal(affine(*map(torch.from_numpy, (X, BIAS))), torch.from_numpy(expected))


def test_sparse_arrays():
    A = scipy.sparse.csr_array(X * (X > 1))
    assert_same_bits(act.fuse(lambda x: x * x + x)(A).data, A.data * A.data + A.data)
    with pytest.raises(ValueError, match="map_values"):
        act.fuse(lambda x: x + 1)(A)


@pytest.mark.cpu_only
def test_ufunc_and_njit():
    @act.fuse
    def scaled(x, *, factor):
        return x * factor

    expected = X * 0.1 + BIAS
    assert_same_bits(affine.ufunc(X, BIAS), expected)
    compiled = njit(lambda x, b: (affine(x, b), scaled(x[0, 0], factor=2)))
    whole, one = compiled(X, BIAS)
    assert_same_bits(whole, expected)
    assert one == 2 * X[0, 0]
    with pytest.raises(TypeError, match="scaled: it needs factor="):
        njit(lambda x: scaled(x))(1.0)


@pytest.mark.cpu_only
def test_the_loop_is_vectorised_and_stays_in_float32():
    code = assembly(bias_gelu.current(), np.float32)
    assert re.search(r"(mul|fmadd\d+)ps", code) and not re.search(r"(add|mul|\d)[ps]d\b", code)


@pytest.mark.cpu_only
def test_threads_and_no_temporaries():
    x, before = normal((1 << 17, 30)), act.get_num_threads()
    out = affine(x, BIAS)
    act.set_num_threads(3)
    tracemalloc.start()
    try:
        affine(x, -BIAS, out)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        act.set_num_threads(before)
    assert_same_bits(out, x * 0.1 - BIAS)
    assert peak < x.nbytes / 8


def test_a_pickle_holds_the_formula_as_it_stood():
    factor = 2
    scaled = act.fuse(lambda x, shift=1: x * factor + shift)
    saved = pickle.dumps(scaled)
    factor = 3
    assert (pickle.loads(saved)(5.0), scaled(5.0)) == (11, 16)


@pytest.mark.cpu_only
def test_dask_workers_need_nothing_but_actkern():
    namespace = {"__name__": "only_here", "act": act, "affine": affine, "factor": 2}
    formula = act.fuse(eval("lambda x, b: act.relu(affine(x, b)) * factor", namespace))
    x = da.from_array(X, 16)
    doubled = formula(x, BIAS)
    namespace["factor"] = 3
    others = formula(x, BIAS), act.softmax(x, causal="upper_left"), act.prelu_bwd(x, x, BIAS)[0]
    with local_client(workers=1) as client:
        doubled, tripled, weights, dx = client.compute([doubled, *others], sync=True)
    rectified = np.maximum(X * 0.1 + BIAS, 0)
    assert_same_bits([doubled, tripled], [rectified * 2, rectified * 3])
    assert_same_bits(weights, act.softmax(X, causal="upper_left"))
    assert_same_bits(dx, np.where(X > 0, X, X * BIAS))


@pytest.mark.parametrize("dtype", [np.float16, "bfloat16", np.float32, np.float64])
@pytest.mark.parametrize("bits", [0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF])
def test_any_nan_in_a_parameter_stays_nan_and_is_silent(dtype, bits):
    filled = act.fuse(lambda x, filler=1.0: act.where(x < 0, filler, x))
    y = filled([-1.0, 2.0], np.uint32(bits).view(np.float32), dtype=dtype)
    assert np.isnan(y[0]) and y[1] == 2
