"""One kernel of each kind, against NumPy and SciPy: the first check of a new kind of machine."""

import numba
import numpy as np
import pytest
import scipy.sparse
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import actkern as act
from actkern.ops.activations import OPS
from reference import bound, ulp_error
from reference.inputs import apply, parameter_sets, samples
from tests.harness import assert_same_bits, normal

ACTIVATIONS = [
    *((name, np.float32) for name in ("exp", "log", "tanh", "gelu_erf", "gelu_tanh_bwd", "pow")),
    *((name, np.float32) for name in ("sin", "asinh", "round", "hardswish_bwd", "sqrt_bwd")),
    *((name, np.float64) for name in ("mish", "log1p", "tan", "erfc")),
    ("swish", np.float16),
    ("elu_bwd", bfloat16),
]


def close(got, expected):
    assert_allclose(got, expected, 2e-5, 2e-5)


@pytest.mark.parametrize(("name", "dtype"), ACTIVATIONS)
def test_an_activation_keeps_its_bound(name, dtype):
    parameters = parameter_sets(name)[0]
    special_values = np.array([0, -0.0, np.inf, -np.inf, np.nan], dtype)
    x = np.concatenate([samples(name, dtype, 300, **parameters), special_values])
    errors = ulp_error(name, x, apply(OPS[name], x, **parameters), **parameters)
    assert errors.max() <= bound(name)


@pytest.mark.parametrize("shape", [(1000,), (70, 3), (20, 5), (3, 50)], ids=str)
def test_strides_masks_and_broadcasts(shape):
    x, slope = normal(shape), normal(shape[-1], seed=1)
    expected = np.where(x > 0, x, slope * x)
    assert_array_equal(act.prelu(x, slope), expected)
    views = x[..., ::-2], slope[::-2]
    assert_array_equal(act.prelu(*views, where=views[0] < 1), (expected * (x < 1))[..., ::-2])


def test_integers_and_selection():
    x = np.arange(-200, 200, dtype=np.int16).reshape(20, 20)
    assert_array_equal(act.clip(x, -3, 99), x.clip(-3, 99), strict=True)
    assert_array_equal(act.tril(x * 1j, 2), np.tril(x * 1j, 2))
    assert_array_equal(act.where(x % 3 == 0, x, 0.5), np.where(x % 3 == 0, x, 0.5))
    assert act.trace(x, 1) == np.trace(x, 1)


@pytest.mark.parametrize(
    ("shape", "axis"), [((40, 10), 1), ((40, 100), 1), ((2, 5000), 1), ((30, 40), 0)], ids=str
)
def test_softmax_in_each_layout(shape, axis):
    x = normal(shape)
    close(act.softmax(x, axis), special.softmax(x, axis))


def test_causal_attention_and_its_gradient():
    x, dy = normal((2, 33, 33)), normal((2, 33, 33), seed=1)
    y = special.softmax(np.where(np.tri(33), x / 2, -np.inf), -1)
    close(act.softmax(x, causal=True, scale=0.5), y)
    close(act.softmax_bwd(dy, y), y * (dy - (dy * y).sum(-1, keepdims=True)))


def test_a_norm_and_a_loss():
    x, dy, labels = normal((40, 70)), normal((40, 70), seed=1), np.arange(40)
    y = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    close(act.layer_norm(x), y)
    close(act.layer_norm_bwd(dy, x)[1:], [(dy * y).sum(0), dy.sum(0)])
    close(act.cross_entropy(x, labels), -special.log_softmax(x, 1).diagonal().mean())


def test_a_formula_and_its_gradient():
    x, w = normal((50, 4), np.float64), normal(4, np.float64)
    value, slope = act.value_and_grad(lambda w, x: np.mean(np.logaddexp(0, w * x)))(w, x)
    close(value, np.logaddexp(0, w * x).mean())
    close(slope, (x * special.expit(w * x)).sum(0) / x.size)


def test_sparse_work():
    dense, x, factor = np.maximum(normal((30, 30)), 0), normal((30, 21)), normal((30, 1))
    A = scipy.sparse.csr_array(dense)
    close(act.linear(A, alpha=factor).toarray(), dense * factor)
    close(act.sparse.softmax(A).toarray(), special.softmax(np.where(dense, dense, -np.inf), 1))
    close(act.sparse.matmul(A, x), dense @ x)
    close(act.sparse.matmul(A.T, x), dense.T @ x)
    close(act.sparse.masked_matmul(x, x.T, A).toarray() / 10, x @ x.T * (dense != 0) / 10)


@pytest.mark.cpu_only
def test_every_route_and_thread_gives_the_same_bits(eager_threads):
    x = normal(100_000)
    close(y := act.tanh(x), np.tanh(x))
    assert_same_bits(act.tanh.ufunc(x), y)
    assert_same_bits(numba.njit(lambda x: act.tanh(x))(x), y)
    assert_same_bits(np.float32([*map(act.tanh.ufunc, x[:9])]), y[:9])
