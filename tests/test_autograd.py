"""PyTorch's autograd follows our functions."""

from types import SimpleNamespace

import numpy as np
import pytest

import actkern as act
from tests.harness import normal
from tests.optional import torch

MASK, LABELS = np.array([1, 0, 1, 1], bool), np.array([0, 3, -100])


def leaves(*shapes, dtype=float):
    return [torch.tensor(normal(s, dtype, i), requires_grad=True) for i, s in enumerate(shapes)]


@act.fuse
def focal_loss(logits, labels, gamma=2):
    miss = act.logistic(np.where(labels > 0, -logits, logits))
    return np.mean(-(miss**gamma) * np.log1p(-miss)), miss


CALLS = {
    "gelu": lambda x, w, s: act.gelu(x, approximate="tanh"),
    "prelu": lambda x, w, s: act.prelu(x, w),
    "swiglu": lambda x, w, s: act.swiglu(x, w),
    "clip": lambda x, w, s: act.clip(x, high=s),
    "eltwise": lambda x, w, s: act.eltwise("elu", x, w, scale=s),
    "where": lambda x, w, s: act.where(torch.tensor(MASK), x, w),
    "softmax": lambda x, w, s: act.softmax(x, where=MASK, causal="lower_right", scale=0.5),
    "scale": lambda x, w, s: act.log_softmax(x, 0, scale=s),
    "tril": lambda x, w, s: act.tril(x, 1) + act.tril_triu(x, -1, False),
    "trace": lambda x, w, s: act.trace(x, 1),
    "layer_norm": lambda x, w, s: act.layer_norm(x, w, s),
    "rms_norm": lambda x, w, s: act.rms_norm(x, w, eps=0.1),
    "logsumexp": lambda x, w, s: act.logsumexp(x, 1, where=MASK),
    "classes": lambda x, w, s: act.cross_entropy(x, torch.tensor(LABELS), label_smoothing=0.1),
    "probabilities": lambda x, w, s: act.cross_entropy(x * s, x * w, label_smoothing=0.1),
    "formula": lambda x, w, s: focal_loss(x * w, LABELS[:, None]),
}


@pytest.mark.parametrize("name", CALLS)
def test_gradcheck(name):
    assert torch.autograd.gradcheck(CALLS[name], leaves((3, 4), 4, ()), fast_mode=True)


def test_a_gradient_has_the_bits_of_the_gradient_op():
    (x,) = leaves(100, dtype=np.float32)
    act.mish(x).backward(dy := torch.arange(100.0))
    assert torch.equal(x.grad, act.mish_bwd(dy, x.detach()))


@pytest.mark.cpu_only
def test_what_cannot_be_followed_is_an_error():
    (x,) = leaves(4)
    for call, message in [
        (lambda: act.relu(x, out=torch.empty(4)), "out must be None"),
        (lambda: act.relu(x, where=MASK), "cannot follow where="),
        (lambda: act.tanh_bwd(1, x), "has no gradient"),
        (lambda: torch.autograd.grad(act.exp(x).sum(), x, create_graph=True), "second derivatives"),
    ]:
        with pytest.raises((TypeError, RuntimeError), match=message):
            call()


@pytest.mark.cpu_only
def test_the_backward_pass_uses_the_formula_as_it_was():
    config, (x,) = SimpleNamespace(k=2.0), leaves(4)
    scaled = act.fuse(lambda x: x * config.k)
    first = scaled(x)
    config.k = 3.0
    (first + scaled(x)).sum().backward()
    assert x.grad.tolist() == [5] * 4


@pytest.mark.parametrize("kind", [np.array, list])
def test_an_operand_that_is_no_tensor_may_change_before_the_backward_pass(kind):
    logits, labels = torch.zeros(2, 2, requires_grad=True), kind([0, 1])
    loss = act.cross_entropy(logits, labels)
    labels[:] = [1, 0]
    loss.backward()
    assert logits.grad.tolist() == [[-0.25, 0.25], [0.25, -0.25]]


def test_a_formula_with_an_argument_named_axis():
    x = torch.ones(2, 3, requires_grad=True)
    act.fuse(lambda x, axis=-1: (x * x).mean(axis))(x, 0).sum().backward()
    assert torch.equal(x.grad, torch.ones(2, 3))
