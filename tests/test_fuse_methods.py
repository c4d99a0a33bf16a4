"""A method that only reads its object is replayed, and still sees each change to that."""

import copy
import math

import numpy as np
import pytest

import actkern as act
from tests.harness import normal


def is_replayed(method, *arguments):
    return "runs again" not in act.explain(method.__func__, method.__self__, *arguments)


class Layer:
    shift = 0.25

    def __init__(self):
        self.weight, self._eps, self.axes, self.width = normal(6, float), 1e-3, (-1,), 6
        self.kind, self.bias, self.mean = "rms", None, np.zeros(6)

    @act.fuse
    def forward(self, x):
        if self.kind == "rms":
            x = x / np.sqrt((x * x).mean(self.axes, keepdims=True) + self._eps)
        y = x * (self.weight * 2) / math.sqrt(self.width) + self.shift
        self.mean[...] = 0.9 * self.mean + 0.1 * y.mean(0)
        return y if self.bias is None else y + self.bias


def test_each_change_to_an_attribute_is_seen():
    changes = [
        {},
        {"_eps": 0.5},
        {"weight": normal(6, np.float32, seed=2)},
        {"axes": (0, 1)},
        {"width": 7},
        {"bias": np.ones(6)},
        {"shift": 3},
        {"kind": "none"},
        {"weight": [1.0, 2.0, 3.0]},
    ]
    layer, x = Layer(), normal((5, 6), float)
    for change in changes:
        vars(layer).update(change)
        for _ in range(2):
            layer.weight[0] += 1
            plain = copy.deepcopy(layer)
            np.testing.assert_allclose(layer.forward(x), Layer.forward.__wrapped__(plain, x), 1e-12)
            np.testing.assert_allclose(layer.mean, plain.mean, 1e-12)
    assert is_replayed(Layer().forward, x)


def test_the_body_runs_once_for_many_objects_and_numbers(monkeypatch):
    class Step:
        @act.fuse
        def __call__(self, p, g):
            return p - self.rate * g

    body, runs = Step.__call__.body, []
    monkeypatch.setattr(Step.__call__, "body", lambda *given: runs.append(1) or body(*given))
    p, g = normal((2, 9), float)
    for rate in (0.1, 0.2, 0.3):
        step, out = Step(), np.empty(9)
        step.rate = rate
        assert step(p, g, out=out) is out
        np.testing.assert_allclose(out, p - rate * g, 1e-12)
    assert len(runs) == 1


def test_attributes_may_have_the_names_of_an_arrays_or_a_tuples():
    class Reshaper:
        shape, ndim, count, index, size = (3, 2), 2, 3, 1, 2**70

        @act.fuse
        def __call__(self, x):
            y = np.tanh(x).reshape(self.shape) ** self.ndim
            for _ in range(self.count):
                y = y + y[self.index]
            return y / self.size

    reshaper, x = Reshaper(), normal(6, float)
    for reshaper.count, reshaper.index in [(3, 1), (3, 1), (2, 1), (2, 0)]:
        np.testing.assert_allclose(reshaper(x), Reshaper.__call__.__wrapped__(reshaper, x), 1e-12)


def test_what_runs_code_or_could_change_the_object_keeps_its_effects():
    class Counter:
        def __init__(self):
            self.count = 0

        @property
        def next(self):
            self.count += 1
            return self.count

        def advance(self):
            self.count += 1

        @act.fuse
        def by_property(self, x):
            return x * self.next + self.next

        @act.fuse
        def by_argument(self, x, other):
            other.advance()
            return x * self.count

        @act.fuse
        def by_alias(self, x):
            alias = self
            alias.advance()
            return x * self.count

        @act.fuse
        def unless_missing(self, x, has_more):
            return x * (self.more if has_more else self.count)

    counter, x = Counter(), np.ones(2)
    for first in (0, 4):
        assert counter.by_property(x)[0] == 2 * first + 3
        assert counter.by_argument(x, counter)[0] == first + 3
        assert counter.by_alias(x)[0] == counter.unless_missing(x, False)[0] == first + 4
    with pytest.raises(AttributeError, match="more"):
        counter.unless_missing(x, True)


def test_a_module_trains_as_it_does_undecorated():
    torch = pytest.importorskip("torch")

    class Norm(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.eps = torch.nn.Parameter(torch.ones(6)), 1e-6

        def forward(self, x):
            y = self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps))
            return y if self.training else 2 * y

    class FusedNorm(Norm):
        forward = act.fuse(Norm.forward)

    x, modules = torch.from_numpy(normal((5, 6))), (FusedNorm(), Norm())
    for step in range(4):
        results = []
        for module in modules:
            module.train(step != 2)
            y = module(x)
            (slope,) = torch.autograd.grad(y.sin().sum(), module.weight)
            module.weight.data = module.weight.data - 0.1 * slope
            results.append((y, slope))
        torch.testing.assert_close(*results)
    assert is_replayed(modules[0].forward, x)
    exported = torch.export.export(modules[0], (x,), strict=False).module()
    torch.testing.assert_close(exported(x), modules[1](x))


@pytest.mark.parametrize(
    ("dtype", "gate", "recordings"),
    [("float32", "torch", 1), ("float16", "torch", 3), ("float32", "numpy", 3)],
)
def test_a_small_call_that_cannot_be_replayed_is_left_to_pytorch_if_that_is_the_same(
    monkeypatch, dtype, gate, recordings
):
    """In float16 PyTorch would overflow, and NumPy's `tanh` cannot take a tensor with grad."""
    torch = pytest.importorskip("torch")
    tanh, scales = {"torch": torch.tanh, "numpy": np.tanh}[gate], iter([1, 2, 3])
    fused = act.fuse(lambda x: tanh(x * x / x) * next(scales))
    body, runs = fused.body, []
    monkeypatch.setattr(fused, "body", lambda *given: runs.append(1) or body(*given))
    x = torch.tensor([0.5, -300], dtype=getattr(torch, dtype), requires_grad=True)
    for scale in (1, 2, 3):
        y = fused(x)
        assert y.requires_grad
        np.testing.assert_allclose(y.detach(), np.tanh([0.5, -300]) * scale, 1e-3)
    assert len(runs) == recordings
