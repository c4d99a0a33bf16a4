"""A JAX array on a GPU gives a JAX array. A stand-in plays JAX's part."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from scipy import special

import actkern as act
from tests.gpu_emulation import stand_ins
from tests.gpu_libraries import CuPy
from tests.harness import assert_same_bits, normal

pytestmark = [pytest.mark.cuda, pytest.mark.emulated]
X = normal((5, 8))
CALLS = {
    "an activation": (act.square, X * X),
    "in Fortran's order": (lambda x: act.square(x, order="F"), X * X),
    "a row op": (act.softmax, special.softmax(X, 1)),
    "a number": (act.trace, np.trace(X)),
    "the second of two": (lambda x: act.glu_bwd(x, x, x)[1], X * special.expit(X)),
    "with a list": (lambda x: act.where([True, False] * 4, x, 0), X * ([1, 0] * 4)),
    "on the CPU": (lambda x: act.square(x, target="cpu"), X * X),
    "a formula": (act.fuse(lambda x: act.relu(x) * 2), 2 * X.clip(0)),
}


@pytest.fixture
def jax(gpu, monkeypatch):
    return stand_ins.install_jax(gpu, monkeypatch)


@pytest.mark.parametrize("name", CALLS)
def test_the_result_is_a_jax_array(jax, name):
    call, expected = CALLS[name]
    y = call(jax.device_put(X))
    assert type(y) is jax.Array and y.dtype == np.float32
    np.testing.assert_allclose(np.asarray(y), expected, 1e-5)


@pytest.mark.parametrize("rows", [0, 5])
def test_the_result_is_on_the_same_gpu(jax, rows):
    second = jax.local_devices()[1]
    y = act.square(jax.device_put(X[:rows], second))
    assert y.device is second
    assert_same_bits(np.asarray(y), np.square(X[:rows]))


def test_a_result_in_bfloat16(jax):
    y = act.relu(jax.device_put(X), dtype=bfloat16)
    assert_same_bits(np.asarray(y), X.clip(0).astype(bfloat16))


def test_it_cannot_be_written_to(jax):
    x = jax.device_put(X)
    with pytest.raises(ValueError, match="read-only"):
        act.square(x, out=x)
    assert_same_bits(np.asarray(x), X)


def test_beside_another_librarys_array_the_call_waits_for_its_kernel(gpu, jax, monkeypatch):
    cupy = CuPy(gpu, monkeypatch)
    with gpu.recording() as record:
        y = act.exp_bwd_use_dst(cupy.put(X), jax.device_put(X))
    assert record[-1] in record.synchronizations
    assert_same_bits(cupy.get(y), X * X)
