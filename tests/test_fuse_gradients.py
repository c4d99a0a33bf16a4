"""`bwd` and `value_and_grad`, against PyTorch in float64."""

from functools import partial

import numpy as np
import pytest
from scipy import special

import actkern as act
from actkern.kernels import DEFINITIONS
from tests.harness import assert_same_bits, normal
from tests.optional import da, pd, torch

X, ROW = normal((37, 5), float), normal(5, float, 1)


def by_torch(formula, dy, *arguments):
    leaves = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in arguments]
    y = formula(*leaves)
    return torch.autograd.grad(y, leaves, torch.tensor(dy, dtype=torch.float64).expand(y.shape))


def assert_close(found, expected):
    for y, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(np.asarray(y), np.asarray(want), 1e-11, 1e-13, strict=True)


def mixture_loss(x, mean, log_sd, log_weight):
    z = (x[:, None] - mean) / np.exp(log_sd)
    return -special.logsumexp(log_weight - log_sd - 0.5 * z**2, axis=1).mean()


@pytest.mark.parametrize("count", [1, 7, 5000])
def test_a_mixture(count):
    def twin(x, mean, log_sd, log_weight):
        z = (x[:, None] - mean) / log_sd.exp()
        return -(log_weight - log_sd - 0.5 * z**2).logsumexp(1).mean()

    arguments = normal(count, float), ROW, ROW[::-1] / 4, ROW**2
    loss, slopes = act.value_and_grad(mixture_loss, argnums=(0, 1, 2, 3))(*arguments)
    assert_close([loss, *slopes], [mixture_loss(*arguments), *by_torch(twin, 1, *arguments)])


@pytest.mark.cpu_only
def test_a_gradient_on_dask_arrays():
    fit, arguments = act.value_and_grad(mixture_loss, 1), (ROW, ROW / 4, ROW**2)
    assert_close(da.compute(*fit(da.from_array(X[:, 0], 12), *arguments)), fit(X[:, 0], *arguments))


@pytest.mark.parametrize(
    ("formula", "twin"),
    [
        (lambda x, w: x.std(0) * w, lambda x, w: x.std(0, correction=0) * w),
        (lambda x, w: (x * w).max(1) + (x + w).min(), lambda x, w: (x * w).amax(1) + (x + w).min()),
        (lambda x, w: act.softmax(x * w, 0), lambda x, w: (x * w).softmax(0)),
        (lambda x, w: act.log_softmax(x, scale=w.sum()), lambda x, w: (x * w.sum()).log_softmax(1)),
        (lambda x, w: special.softmax(x, 1) / w, lambda x, w: x.softmax(1) / w),
        (lambda x, w: act.swiglu(x, w), lambda x, w: torch.nn.functional.silu(x) * w),
        (lambda x, w: abs(x) ** w + x**3, lambda x, w: abs(x) ** w + x**3),
    ],
)
def test_rules(formula, twin):
    dy = normal(formula(X, ROW).shape, float, 3)
    assert_close(act.bwd(formula, (0, 1))(dy, X, ROW), by_torch(twin, dy, X, ROW))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "name", [name for name, op in DEFINITIONS.items() if op.parameter_gradients and not op.is_alias]
)
def test_every_parameter_against_differences(name):
    op, count = getattr(act, name), len(DEFINITIONS[name].parameters)
    x, values = abs(X[:, 0]) if name == "pow" else X[:, 0], np.array([0.3, 0.7])[:count]
    slopes = act.bwd(op, tuple(range(1, count + 1)))(1, x, *values)
    for slope, step in zip(slopes, 1e-6 * np.eye(count), strict=True):
        up, down = (
            op(x, **dict(zip(op.parameters, values + h, strict=True))) for h in (step, -step)
        )
        assert slope == pytest.approx((up - down).sum() / 2e-6, 1e-6)


def test_a_branch_that_is_not_taken_contributes_nothing():
    slope = act.bwd(lambda x: np.where(x > 0, np.sqrt(x), 3 * x))(1, np.float32([-4, 0, 4]))
    assert_same_bits(slope, np.float32([3, 3, 0.25]))
    loss = act.value_and_grad(lambda w, x: np.where(x > 0, w * np.log(x), 0).sum())
    assert loss(2.0, np.array([-1, 0, np.e])) == (2, 1)


def test_ties_share_equally():
    x = np.array([[3.0, 3.0], [3.0, 1.0]])
    assert_close([act.value_and_grad(lambda x: x.max())(x)[1]], [np.array([[1, 1], [1, 0]]) / 3])
    assert_close(act.bwd(lambda a, b: np.minimum(a, b), (0, 1))(1, x[1], 1.0), [[0, 0.5], 1.5])


def test_tails_are_kept():
    assert_same_bits(act.bwd(lambda x: act.gelu(x))(1, X * 9), act.gelu_bwd(1, X * 9))
    slope = act.bwd(lambda x: act.softmax(x))(np.array([1.0, 0]), np.array([40.0, 0]))
    np.testing.assert_allclose(slope, [4.248354255e-18, -4.248354255e-18])
    slope = act.bwd(lambda x: act.log_softmax(x))(np.array([-1.0, 0]), np.array([40.0, 0]))
    np.testing.assert_allclose(slope, [-4.248354255e-18, 4.248354255e-18])
    loss, slope = act.value_and_grad(lambda x: special.logsumexp(x))(np.full(2, -np.inf))
    assert loss == -np.inf and not slope.any()


def test_several_results_and_an_unused_argument():
    backward = act.bwd(lambda x, w, unused: (x * w, x.sum(0)), (0, 1, 2))
    dx, dw, zeros = backward((X, ROW), X, ROW, np.float32([1, 2]))
    assert_close([dx, dw, zeros], [X * ROW + ROW, (X * X).sum(0), np.float32([0, 0])])


def test_a_gradient_within_a_formula_and_on_a_table():
    slope = act.bwd(lambda x: x**2)
    assert_same_bits(act.fuse(lambda x: x - slope(0.25, x))(X), X / 2)
    pd.testing.assert_frame_equal(slope(1, pd.DataFrame(X)), pd.DataFrame(2 * X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: act.value_and_grad(lambda x: x * 2)(X), "must be a scalar"),
        (lambda: act.bwd(lambda x: x, 1), "argnums=1"),
        (lambda: act.bwd(lambda x: (x, x))(X, X), "one array for each of 2"),
        (lambda: act.bwd(lambda x: x.sum(0))(X, X), "dy has shape"),
        (lambda: act.bwd(lambda x: act.tanh_bwd(1, x))(1, X), "has no gradient"),
        (lambda: act.bwd(lambda x: __import__("math").exp(x))(1, 2.0), "a Python number"),
    ],
)
def test_errors(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_an_op_takes_its_own_keywords():
    labels, is_seen = np.arange(len(X)) % 5, torch.ones(X.shape, dtype=bool).tril()
    found = act.bwd(act.softmax)(X, X, causal="upper_left", scale=2.0)
    twin = by_torch(lambda x: (2 * x).masked_fill(~is_seen, -np.inf).softmax(1), X, X)
    assert_close([found], twin)
    for axis in (0, (0, 1)):
        twin = by_torch(lambda x, axis=axis: x - x.logsumexp(axis, keepdim=True), X, X)
        assert_close([act.bwd(act.log_softmax)(X, X, axis)], twin)
    loss = partial(torch.nn.functional.cross_entropy, reduction="sum", label_smoothing=0.1)
    found = act.bwd(act.cross_entropy)(1, X, labels, reduction="sum", label_smoothing=0.1)
    assert_close([found], by_torch(lambda x: loss(x, torch.tensor(labels)), 1, X))
    out = np.empty_like(X)
    assert act.bwd(act.gelu)(1, X, approximate="tanh", out=out) is out
    assert_same_bits(out, act.gelu_tanh_bwd(1, X))
    assert_same_bits(act.bwd(act.eltwise)(1, "tanh", X), act.tanh_bwd(1, X))


def test_a_dy_of_none_contributes_nothing():
    backward, x = act.bwd(lambda x: (np.sqrt(x), 2 * x)), np.array([-1.0, 0])
    assert_same_bits([backward((None, 1), x), backward((None, None), x)], [[2.0, 2], [0, 0]])
