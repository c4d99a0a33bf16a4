"""The aliases, the gated units and softmax beside PyTorch and its autograd, in float64."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse

import actkern as act
from tests.harness import normal
from tests.optional import torch

X, UP, DY = (normal((4, 6, 40), np.float64, seed) for seed in range(3))
MASK = (normal(40, seed=3) > -1) | (np.arange(40) == 0)
tanh_gelu = partial(torch.nn.functional.gelu, approximate="tanh")


def assert_agrees(function, inputs, value, gradients):
    leaves = [torch.tensor(array, requires_grad=True) for array in inputs]
    output = function(*leaves)
    expected = output.detach(), *torch.autograd.grad(output, leaves, torch.from_numpy(DY))
    for ours, theirs in zip((value, *gradients), expected, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-12, atol=1e-13, strict=True)


@pytest.mark.parametrize(
    ("name", "keywords", "function"),
    [
        ("sigmoid", {}, torch.sigmoid),
        ("silu", {}, torch.nn.functional.silu),
        ("softplus", {}, torch.nn.functional.softplus),
        ("softplus", {"alpha": 2}, partial(torch.nn.functional.softplus, beta=2)),
        ("gelu", {}, torch.nn.functional.gelu),
        ("gelu", {"approximate": "tanh"}, tanh_gelu),
        ("leaky_relu", {}, torch.nn.functional.leaky_relu),
        ("relu6", {}, torch.nn.functional.relu6),
        ("hardtanh", {}, torch.nn.functional.hardtanh),
        ("log_sigmoid", {}, torch.nn.functional.logsigmoid),
        ("selu", {}, torch.nn.functional.selu),
        ("celu", {}, torch.nn.functional.celu),
        ("celu", {"alpha": 0.5}, partial(torch.nn.functional.celu, alpha=0.5)),
        ("softsign", {}, torch.nn.functional.softsign),
        ("expm1", {}, torch.expm1),
        ("log1p", {}, torch.log1p),
    ],
)
def test_activations(name, keywords, function):
    x = X.copy()
    x[0, 0, :4] = -1, 0, 1, 6  # the kinks
    x = np.expm1(x) if name == "log1p" else x
    gradient = getattr(act, f"{name}_bwd")(DY, x, **keywords)
    assert_agrees(function, [x], getattr(act, name)(x, **keywords), [gradient])


def test_prelu():
    alpha = normal((6, 1), np.float64)
    ours = act.prelu(X, alpha), act.prelu_bwd(DY, X, alpha)
    assert_agrees(lambda x, alpha: torch.nn.functional.prelu(x, alpha[:, 0]), [X, alpha], *ours)


@pytest.mark.parametrize(
    ("name", "keywords", "activation"),
    [
        ("glu", {}, torch.sigmoid),
        ("swiglu", {}, torch.nn.functional.silu),
        ("geglu", {}, torch.nn.functional.gelu),
        ("geglu", {"approximate": "tanh"}, tanh_gelu),
    ],
)
def test_gated_units(name, keywords, activation):
    value = getattr(act, name)(X, UP, **keywords)
    gradients = getattr(act, f"{name}_bwd")(DY, X, UP, **keywords)
    assert_agrees(lambda gate, up: activation(gate) * up, [X, UP], value, gradients)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(
    ("axis", "scale", "masks"),
    [(-1, 1, {}), (1, -0.7, {}), (-1, 0.125, {"where": MASK}), (-1, 2, {"causal": "upper_left"})],
)
def test_softmax(name, axis, scale, masks):
    admitted = np.tri(6, 40, dtype=bool) if "causal" in masks else masks.get("where", True)
    hidden = ~torch.tensor(admitted)

    def function(x):
        y = getattr(torch, name)((x * scale).masked_fill(hidden, -np.inf), axis)
        return y.masked_fill(hidden, 0 if name == "softmax" else -np.inf)

    y = getattr(act, name)(X, axis, scale=scale, **masks)
    assert_agrees(function, [X], y, [getattr(act, f"{name}_bwd")(DY, y, axis, scale=scale)])


def test_sparse_softmax():
    x = X * MASK
    Y = act.sparse.softmax(scipy.sparse.coo_array(x))
    ours = Y.toarray(), [act.sparse.softmax_bwd(DY, Y).toarray()]
    assert_agrees(lambda x: torch.sparse.softmax(x.to_sparse(), 2).to_dense(), [x], *ours)
