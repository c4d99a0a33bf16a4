"""Gradients through views, products, masks and other library steps, against finite differences."""

import functools
import gc
import math
import pickle
import tracemalloc
import weakref
from textwrap import indent
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

import actkern as act
from actkern.fusion import trees
from actkern.fusion.routes import Routes
from tests.optional import torch

TABLE = np.linspace(1, 2, 4)
HOLDER = SimpleNamespace(matrix=np.arange(12.0).reshape(3, 4) / 9)
# Each leaves its result in y. x is a matrix of 3 by 4, v has 4 elements, and k is a float. There is
# no gradient for the matrix c or the integers i.
FOLLOWED = [
    # Views
    "y = np.sin(x[1:] - x[:-1]) * x[0] + v[2]",
    "a, b, *rest = v; y = a * np.exp(b * x[::-1, 2]) + rest[1] * k",
    "y = np.tanh(x).T * x.mT + np.moveaxis(x[None] * v, 0, 2).transpose(1, 0, 2)[..., 0]",
    "y = (x * v).reshape(2, -1) * x.T.ravel()[:6] + x.reshape(6, 2, order='F').sum(axis=1)",
    "y = x.T",
    "z = x[None]; x[c[:, 0] > -9] = c * v; y = z * k",
    "z = np.asarray(x[:]); x *= v; y = z @ v; print(y)",
    # Products
    "y = np.tanh(x @ v) @ x + np.dot(v, v) * v.dot(x.T @ c)",
    "z = x.reshape(3, 2, 2); y = z @ z[0] + np.matmul(z[:1], z) + z[1] @ z + (z @ v[:2])[2]",
    "y = v[:2] @ x.reshape(3, 2, 2) + (x @ TABLE)[:, None] + (HOLDER.matrix @ v).sum()",
    # Joins and other rearrangements
    "y = np.stack([x * k, c, x], axis=-1) ** 2 + np.concatenate((v, x[0] ** 2))[:3]",
    "y = np.hstack([x, c * k]) * np.tile(v, 2) + np.roll(v, 1)[0] * np.array([k, v[0], 2]).max()",
    "a, b = np.split(x * v, 2, axis=1); y = a * np.flip(b) + np.tril(x)[:, 1:3]",
    # Integer arrays and masks
    "y = v[i] ** 2 + x[i % 3, i] * np.take(v, i) + x[[0, 0, 2]].sum(axis=0)[i]",
    "y = x[(i % 3 - 2).reshape(2, 3)] ** 2",
    "y = v[np.argsort(v)] * TABLE + x.ravel()[x.argmax()]",
    "y = np.log(x[x > 0]).sum() + (x[c > 0] @ x[c > 0]) + x[c[:, 0] > -9].mean(axis=0)",
    "y = x * v; y[x < 0] = np.exp(x[x < 0]); y[c > 1] = k",
    "y = np.zeros((3, 4)); y[c > 0] = x[c > 0] ** 2; y[:, 0] = v[1:]; y[i % 3, i] = v[i] * i",
    "y = x @ c.T; y += v[:3]; y[y < 0] *= k; y = y @ y",
    "y = special.gammaln(x * x + 1) * special.gammaln(k)",
    # What does not depend on the variables, or only steers
    "y = x * float(np.sort(c, axis=0)[0, 0]) + np.interp(c, TABLE, TABLE)",
    "y = x[0] if v.sum() > 0 else x[1] * int(k + 2); np.cumsum(x); f'{y.sum():.2f}'",
    "y = np.where(np.sort(x) > 0, x, k) * np.cumsum(np.ones_like(x), axis=1)",
    "y = v\nfor row in c: y = np.tanh(y[::-1] * row + k)",
    "z = np.zeros(4); z += c[0]; y = (x * z)[1:]; z += 1; y = y * z",
    "c *= 2; y = (x * c).T",
]
# The last line of each is the one that is named.
REFUSED = [
    "y = x * 2\ny = np.sort(y) + x",
    "y = x * float(v[0])",
    "y = x * math.exp(k)",
    "y = x.T.ravel('K')",
    "y = x * HOLDER.matrix.dot(v).sum()",
    "y = x * sum(v.tolist())",
    "y = abs(np.exp(x) * 1j)",
    "y = np.piecewise(c, [c > 0], [lambda t: t * k, 0])",
    "y = x * 2; row = y[0]\nrow += 1",
    "y = c\nc += x",
    "y = c\nc[0] = v",
    "y = np.zeros(4)\nnp.add.at(y, i, v[i])",
    "y = x @ c.T\nc *= 2",
    "y = x * c\nc *= 2",
    "y = (x * c).T\nnp.copyto(c, 1)",
    "y = x * 2\nnp.cumsum(y, 0, None, y)",
    "y = v[i]\ni[0] = 3 - i[0]",
    "y = x @ c.T\nHOLDER.matrix.dot(np.eye(4), out=c.__array__())",
]


def defined(lines):
    namespace = {"np": np, "special": special, "math": math, "TABLE": TABLE, "HOLDER": HOLDER}
    exec(f"def formula(x, v, k, c, i):\n{indent(lines, '    ')}\n    return y", namespace)
    return namespace["formula"]


def drawn(seed):
    rng = np.random.default_rng(seed)
    x, c = rng.normal(size=(2, 3, 4))
    return [x, rng.normal(size=4), rng.uniform(0.5, 0.9), c, rng.integers(0, 4, 6)]


def differences(function, variables):
    """The gradient of a scalar function of a tree, by central differences."""
    leaves = [np.array(leaf, float) for leaf in trees.leaves(variables)]

    def moved(leaf, index, step):
        given = [x.copy() for x in leaves]
        given[leaf][index] += step
        return function(trees.filled(variables, *(x[()] for x in given)))

    slopes = [np.zeros(x.shape) for x in leaves]
    for leaf, slope in enumerate(slopes):
        for index in np.ndindex(slope.shape):
            slope[index] = (moved(leaf, index, 1e-6) - moved(leaf, index, -1e-6)) / 2e-6
    return trees.filled(variables, *slopes)


def assert_close(found, expected):
    assert trees.mapped(np.shape, found) == trees.mapped(np.shape, expected)
    for slope, want in zip(trees.leaves(found), trees.leaves(expected), strict=True):
        np.testing.assert_allclose(slope, want, 1e-6, 1e-6)


@pytest.mark.cpu_only
@pytest.mark.parametrize("lines", FOLLOWED)
def test_a_gradient_follows(lines):
    formula = defined(lines)
    for seed in range(3):  # the later calls are replayed
        x, v, k, c, i = drawn(seed)
        dy = np.random.default_rng(seed).normal(size=formula(*drawn(seed)).shape)

        def weighed(variables, c=c, i=i, dy=dy):
            return np.sum(dy * formula(*variables, c.copy(), i))

        expected = differences(weighed, (x, v, k))
        assert_close(act.bwd(formula, (0, 1, 2))(dy, x, v, k, c, i), expected)
        np.testing.assert_array_equal(x, drawn(seed)[0])


@pytest.mark.cpu_only
@pytest.mark.parametrize("lines", REFUSED)
def test_what_it_cannot_follow_is_refused_at_its_line(lines):
    with pytest.raises(TypeError, match=f"line {lines.count(chr(10)) + 2} .*gradient"):
        act.bwd(defined(lines), (0, 1, 2))(1.0, *drawn(0))


def network(layers, x, labels):
    for layer in layers[:-1]:
        x = np.tanh(x @ layer["weight"] + layer["bias"])
    weight, scale = layers[-1]
    return act.cross_entropy(x @ weight * scale, labels)


def test_a_tree_of_weights_gets_a_tree_of_gradients():
    rng = np.random.default_rng(0)
    for _ in range(2):
        first = {"weight": rng.normal(size=(4, 5)), "bias": rng.normal(size=5)}
        layers = [first, (rng.normal(size=(5, 3)), rng.uniform())]
        x, labels = rng.normal(size=(6, 4)), rng.integers(0, 3, 6)
        loss, slopes = act.value_and_grad(network)(layers, x, labels)
        assert loss == pytest.approx(network(layers, x, labels), rel=1e-12)
        assert_close(slopes, differences(functools.partial(network, x=x, labels=labels), layers))
    report = act.explain(act.value_and_grad(network), layers, x, labels)
    assert "gradient of matmul" in report
    assert report.endswith("do not run the body again.")


class Model:
    def __init__(self):
        self.data = np.arange(8.0).reshape(2, 4)

    def loss(self, w, scale=1.0):
        return np.sin(self.data @ w).sum() * scale

    def __call__(self, *parts, **named):
        return self.loss(sum(parts), **named)


@pytest.mark.cpu_only
def test_any_callable():
    model, w = Model(), np.linspace(-1, 1, 4)
    data = model.data
    for function in (
        model.loss,
        model,
        functools.partial(model.loss, scale=3),
        lambda w, xp=np: (xp.stack([w, w**2]) @ data.T).sum(),
        lambda *parts: np.cos(data @ parts[0]).sum(),
    ):
        gradient = act.value_and_grad(function)
        for _ in range(2):
            model.data += 0.25
            assert_close(gradient(w), (function(w), differences(function, w)))
        assert "gradient of matmul" in act.explain(gradient, w)
    gradient = pickle.loads(pickle.dumps(act.bwd(model, 1)))
    assert_close(gradient(1, w, w, scale=2), differences(lambda v: model(w, v, scale=2), w))


def test_what_is_not_used_contributes_nothing():
    x = np.array([0.0, -1, 4])
    np.testing.assert_array_equal(act.bwd(lambda x: np.sqrt(x)[2:])(1, x), [0, 0, 0.25])
    slope = act.bwd(lambda x: np.where(x > 0, special.gammaln(x), 0))(1, x)
    np.testing.assert_array_equal(slope, [0, 0, special.digamma(4)])
    rows, is_kept = np.array([[1, np.nan], [2, 3], [np.nan, 5]]), np.array([False, True, False])
    gradient = act.bwd(lambda w, rows, is_kept: np.where(is_kept, rows @ w, 0))
    np.testing.assert_array_equal(gradient(1, np.ones(2), rows, is_kept), [2, 3])
    np.testing.assert_array_equal(gradient(1, np.ones(2), rows, x >= 0), [np.nan, np.nan])


def test_each_gradient_has_its_variable_s_type():
    single, rows = np.ones(3, np.float32), np.ones((2, 3))
    gradient = act.bwd(lambda a, b, c: b[:, ::-1] @ a + c[0], (0, 1, 2))
    types = [slope.dtype for slope in gradient(1, single, rows, np.arange(2))]
    assert types == [np.float32, np.float64, np.float64]


def test_one_array_as_a_variable_and_as_data():
    x = np.arange(3.0)
    np.testing.assert_array_equal(act.bwd(lambda a, b: a[::-1] @ b**2)(1, x, x), [4, 1, 0])


@pytest.mark.cpu_only
def test_a_variable_is_not_copied():
    gradient, x = act.value_and_grad(lambda x: (x[:9] ** 2).sum()), np.ones(10**6)
    gradient(x)
    tracemalloc.start()
    gradient(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * x.nbytes


def test_a_gradient_within_a_function_that_asks_about_its_value():
    @act.fuse
    def descend(w, rows):
        loss, slope = act.value_and_grad(lambda w: ((rows @ w) ** 2).sum())(w * 2)
        size, growth = act.value_and_grad(lambda w: (w**2).sum())(w)
        if loss > 0 and size > 0:
            w -= 0.1 * slope + growth

    rows = np.arange(6.0).reshape(3, 2)
    for start in (1.0, 2.0):
        w = np.array([start, -3])
        expected = -w - 0.4 * rows.T @ rows @ w
        descend(w, rows)
        np.testing.assert_allclose(w, expected)


def test_there_is_no_second_derivative_through_a_step():
    slope = act.bwd(lambda x: (x[::-1] ** 2).sum())
    with pytest.raises(TypeError, match="gradient of getitem has no gradient"):
        act.bwd(slope, 1)(1, 1, np.ones(3))


def test_no_argument_is_kept():
    gradient = act.value_and_grad(lambda v, c, i: np.tile((c @ v)[i % 3], 2).sum())
    _, v, _, c, i = map(np.array, drawn(0))
    gradient(v, c, i)
    references = [weakref.ref(array) for array in (v, c, i)]
    del v, c, i
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_pytorch_differentiates_the_steps_on_tensors():
    def formula(x, w):
        y = torch.cumsum(x.T[1:] * 2, 0) @ x
        y[0] = w.sort().values
        return (torch.cat([y, x]) * w).sum() + x.max(1)[0].sum()

    for seed in range(2):
        x, w = (torch.tensor(array) for array in drawn(seed)[:2])
        expected = torch.func.grad(formula, (0, 1))(x, w)
        torch.testing.assert_close(act.value_and_grad(formula, (0, 1))(x, w)[1], expected)
    with torch.inference_mode():
        torch.testing.assert_close(act.value_and_grad(formula, (0, 1))(x * 1, w)[1], expected)

    def held_constant(x):
        with torch.no_grad():
            y = x * 2
        return x * y

    torch.testing.assert_close(act.bwd(lambda x: x * float(x.detach()[0]))(1, w), w[0].expand(4))
    for refused in (held_constant, lambda x: x * x[0].item(), lambda x: x.numpy()):
        with pytest.raises(TypeError, match=r"line .*gradient"):
            act.bwd(refused)(1, w)


@pytest.mark.cpu_only
def test_a_long_loop_compiles_few_kernels(monkeypatch):
    def decayed(rate, x, count):
        for _ in range(count):
            x = x * rate + 0.0
        return x.sum()

    tapes, plan = set(), Routes.for_segment

    def noting(routes, segment, values):
        tapes.add(segment.tape)
        return plan(routes, segment, values)

    monkeypatch.setattr(Routes, "for_segment", noting)
    _, slope = act.value_and_grad(decayed)(0.999, np.ones(5), 1500)
    assert slope == pytest.approx(5 * 1500 * 0.999**1499)
    assert len(tapes) <= 8
