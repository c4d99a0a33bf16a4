"""The norms and their gradients, against NumPy in long double and PyTorch."""

import numpy as np
import pytest
from numba import njit

import actkern as act
from tests.harness import assert_same_bits, assert_same_sums, normal
from tests.optional import torch

EPSILON = np.finfo(np.float32).eps
NORMS = pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])


def exact(name, dy, x, weight, eps, axis=-1):
    """In float64, of float32 inputs: y, dx, dweight, and the magnitudes of the terms of each."""
    dy, x, weight = (
        np.moveaxis(np.float64(a), axis, -1) if np.ndim(a) > 1 else a for a in (dy, x, weight)
    )
    x, is_centred = np.float64(x), name == "layer_norm"

    def mean(a):
        return a.mean(-1, keepdims=True)

    d = x - mean(x) * is_centred
    d -= mean(d) * is_centred
    rate = 1 / np.sqrt(mean(d * d) + np.float32(eps))
    y, g = d * rate, np.float64(dy) * weight
    size = abs(y) + mean(abs(y)) * is_centred
    dx = rate * (g - mean(g) * is_centred - y * mean(g * y))
    dx_size = rate * (abs(g) + mean(abs(g)) + size * mean(abs(g) * size))
    others = tuple(range(x.ndim - 1))
    back = [np.moveaxis(a, -1, axis) for a in (y * weight, dx, size * abs(weight), dx_size)]
    return (*back[:2], (dy * y).sum(others)), (*back[2:], (abs(dy) * size).sum(others))


def check(name, dy, x, weight, eps=1e-5, axis=-1):
    y = getattr(act, name)(x, weight, axis=axis, eps=eps)
    dx, dweight, *dbias = getattr(act, f"{name}_bwd")(dy, x, weight, axis=axis, eps=eps)
    for found, want, size in zip(
        (y, dx, dweight), *exact(name, dy, x, weight, eps, axis), strict=True
    ):
        assert (found.dtype, found.shape) == (np.float32, want.shape)
        assert (abs(found - want) <= 8 * EPSILON * size + 3e-45).all()
    rows = np.moveaxis(np.float64(dy), axis, -1).reshape(-1, len(weight))
    for found in dbias:
        assert (abs(found - rows.sum(0)) <= 8 * EPSILON * abs(rows).sum(0)).all()


@NORMS
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((1,), 0), ((70, 3), 1), ((2, 67, 100), 2), ((3, 9000), -1), ((5, 300, 40), 1), ((0, 4), 1)],
)
def test_any_shape(name, shape, axis):
    x = normal(shape) + np.float32(9) * (normal((*shape[:-1], 1), seed=4) > 2)
    check(name, normal(shape, seed=1), x, normal(shape[axis], seed=2), axis=axis)


@NORMS
@pytest.mark.parametrize("eps", [1e-5, 0])
def test_no_cancellation_overflow_or_underflow(name, eps):
    z = normal(100)
    rows = [
        z + 7e4,
        z * 1e-3 + 1e3,
        z * 3e37,
        z * 1e-30,
        z * 1e19 + 1e22,
        1 + (z > 4) * 2.0**-23,
        z,
    ]
    x = np.float32(rows + [np.full(100, 3.3e30), np.zeros(100)] * (eps > 0))
    check(name, normal(x.shape, seed=1), x, normal(100, seed=2), eps)
    assert_same_bits(getattr(act, name)(x, eps=eps)[6], getattr(act, name)(z, eps=eps))
    check(name, abs(z[None]) * np.float32(2e37), z[None] * 9, np.ones(100, "f4"), eps)


@NORMS
@pytest.mark.parametrize("size", [2e-38, 1e-20, 1e-3, 0.05])
def test_a_tiny_dy_whose_products_underflow(name, size):
    x, dy = normal((40, 50)) * np.float32(size), normal((40, 50), seed=1) * np.float32(3e-39)
    weight = normal(50, seed=2) / 64
    (_, want, _), (_, magnitude, _) = exact(name, dy, x, weight, 1e-12)
    dx = getattr(act, f"{name}_bwd")(dy, x, weight, eps=1e-12)[0]
    assert (abs(dx - want) <= 8 * EPSILON * magnitude + 3e-45).all()


def test_known_values():
    y = act.layer_norm(np.float32([70001, 70002, 70006]))
    np.testing.assert_allclose(y, [-0.925819108, -0.462909554, 1.38872866], 2e-7)
    np.testing.assert_allclose(
        act.rms_norm(np.float32([3e24, -4e24])), [0.848528137, -1.13137085], 2e-7
    )
    np.testing.assert_allclose(act.rms_norm([3e300, -4e300]), [0.848528137, -1.13137085])
    assert not act.rms_norm(np.zeros(5)).any()
    assert np.isnan(act.layer_norm([[1, np.inf], [np.nan, 1]])).all()


def test_types_bias_out_and_several_axes():
    x, weight, bias = normal((3, 4, 5), np.float16), normal((4, 5), float), normal((4, 5), float, 1)
    want = torch.layer_norm(torch.tensor(np.float64(x)), (4, 5), *map(torch.tensor, (weight, bias)))
    assert act.layer_norm(x, weight, bias, axis=(1, 2), out=x) is x
    np.testing.assert_allclose(x, want.half(), 1e-3, strict=True)
    assert act.rms_norm(np.arange(3)).dtype == np.float64


def test_bits_depend_on_no_stride_or_thread(request):
    x, dy = normal((600, 90)), normal((600, 90), seed=1)
    alone = act.layer_norm_bwd(dy, x)
    request.getfixturevalue("eager_threads")
    for a, b in zip(alone, act.layer_norm_bwd(dy, np.asfortranarray(x)), strict=True):
        assert_same_sums(a, b)


@NORMS
def test_in_a_formula(name):
    norm, backward = getattr(act, name), getattr(act, f"{name}_bwd")
    x, dy, weight = normal((30, 50)), normal((30, 50), seed=1), normal(50)

    def formula(x, residual, weight):
        return norm(x + residual, weight)

    assert_same_bits(act.fuse(formula)(x, dy, weight), formula(x, dy, weight))
    found = act.bwd(formula, (0, 2))(dy, x, dy, weight)
    for y, want in zip(found, backward(dy, x + dy, weight), strict=False):
        np.testing.assert_allclose(y, want, 1e-5, 1e-5, strict=True)
    assert_same_bits(act.fuse(formula)(x[:, :1], 1, 2), formula(x[:, :1], 1, 2))


@pytest.mark.cpu_only
def test_in_njit():
    def block(x, weight):
        y = act.softmax(act.layer_norm(x, weight, eps=0.1), causal="lower_right")
        return y, act.rms_norm_bwd(y, x)[1], act.logsumexp(x, axis=0), act.softmax_bwd(x, y)

    x, weight = normal((6, 20)), normal(20)
    for y, want in zip(njit(block)(x, weight), block(x, weight), strict=True):
        np.testing.assert_allclose(y, want, 1e-6, 1e-7, strict=True)
    with pytest.raises(TypeError, match="causal must be 'lower_right' or"):
        njit(lambda x: act.softmax(x, causal=True))(x)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"weight": np.ones(3)}, r"weight has shape \(3,\), but along the axis x has \(4,\)"),
        ({"bias": np.ones((1, 4))}, "bias has shape"),
        ({"eps": [1.0]}, "eps must be a scalar"),
        ({"axis": 2}, "out of bounds"),
        ({"out": np.ones(4)}, "out has shape"),
    ],
)
def test_errors(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        act.layer_norm(np.ones((3, 4)), **keywords)
