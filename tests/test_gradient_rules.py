"""What is not chosen or not used contributes 0, and no gradient is rounded on its way."""

from math import inf, nan

import numpy as np
import pytest

import actkern as act
from actkern.dispatch import REGISTRY
from tests.harness import normal
from tests.optional import torch


def slope(formula, *arguments, argnums=0):
    return act.value_and_grad(formula, argnums)(*map(np.array, arguments))[1]


def assert_close(found, expected, tolerance=1e-12):
    np.testing.assert_allclose(found, expected, tolerance, tolerance)


@pytest.mark.parametrize(
    "floor",
    [
        lambda r: np.maximum(r, 0.5),
        lambda r: -np.minimum(-0.5, -r),
        lambda r: np.fmax(0.5, r),
        lambda r: np.clip(r, 0.5, 9),
        lambda r: act.clip(r, 0.5),
        lambda r: act.hardtanh(r, 0.5, 9),
        lambda r: act.relu(r - 0.5),
        lambda r: np.where(r > 0.5, r, 0),
        lambda r: r.max(),
        lambda r: -(-r).min(),
    ],
)
def test_an_infinite_slope_that_is_not_chosen(floor):
    assert_close(slope(lambda x: np.sum(floor(np.sqrt(x))), [0.0, 4]), [0, 0.25])


def test_a_row_op_chooses_by_its_mask_and_its_labels():
    x, kept = [[0.0, 1, np.e]], np.array([False, True, True])
    found = slope(lambda x, kept: act.logsumexp(np.log(x), where=kept), x, kept)
    assert_close(found, kept[None] / (1 + np.e))
    found = slope(lambda x, y: act.cross_entropy(np.sqrt(x), y), [[-1.0, 0], [1, 1]], [-100, 0])
    assert_close(found, [[0, 0], [-0.25, 0.25]])


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "softmax"])
def test_a_row_that_is_not_chosen_spoils_no_sum(name):
    def loss(x, weight, keeps):
        y = act.softmax(x, scale=weight.sum()) if name == "softmax" else REGISTRY[name](x, weight)
        return np.where(keeps, y * y * y, 0).sum()

    good, weight = normal((2, 3), float), normal(3, float, 1)
    x = np.vstack([good, [nan, inf, 0]])
    dx, dweight = slope(loss, x, weight, [[True], [True], [False]], argnums=(0, 1))
    leaves = [torch.tensor(array, requires_grad=True) for array in (good, weight)]
    if name == "softmax":
        y = (leaves[0] * leaves[1].sum()).softmax(1)
    else:
        eps = 1e-5 if name == "layer_norm" else 1e-6
        y = getattr(torch.nn.functional, name)(leaves[0], (3,), leaves[1], eps=eps)
    want_dx, want_dweight = torch.autograd.grad((y**3).sum(), leaves)
    assert_close(dx, np.vstack([want_dx, [0, 0, 0]]))
    assert_close(dweight, want_dweight)


def test_a_nan_that_is_chosen_gives_nan():
    for formula in (lambda x: x.max(), lambda x: x.min()):
        assert_close(slope(formula, [4, nan, 7]), [0, nan, 0])
    both = slope(lambda a, b: np.maximum(a, b).sum(), [nan, 1], [1, nan], argnums=(0, 1))
    assert_close(both, [[nan, 0], [0, nan]])
    assert_close(slope(lambda x: np.clip(x, 0, 1).sum(), [nan, 0.5]), [nan, 1])
    assert_close(slope(lambda x: np.fmax(x, 1).sum(), [nan, 2]), [0, 1])
    assert_close(slope(lambda x: np.where(x[None] > 9, x.max(), 0).sum(), [nan, 2]), [0, 0])


def test_the_slopes_that_pytorch_takes_for_0():
    assert_close(slope(lambda x: x.std(1).sum(), [[2.0, 2], [1, 3]]), [[0, 0], [-0.5, 0.5]])
    x = np.array([[inf, 1, -inf, -3e300], [0, 0, 0, 0]])
    leaf = torch.tensor(x, requires_grad=True)
    (expected,) = torch.autograd.grad(leaf.logsumexp(1).sum(), leaf)
    assert_close(act.logsumexp_bwd(1, x, 1), expected)
    assert_close(slope(lambda x: act.logsumexp(x), x), np.where(x == inf, nan, 0))


def test_a_result_that_is_not_used():
    x = torch.tensor([-1.0, 0, 9], requires_grad=True)
    _, tripled, _ = act.fuse(lambda x: (np.log(x), 3 * x, x > 0))(x)
    tripled.sum().backward()
    assert x.grad.tolist() == [3, 3, 3]


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_a_weight_and_a_bias_keep_their_types(name):
    x, dy = np.tile(np.float16([1, -1]), (5000, 1)), np.full((5000, 2), 100, np.float16)
    dx, *sums = getattr(act, f"{name}_bwd")(dy, x, np.ones(2, np.float32), eps=0)
    assert dx.dtype == np.float16
    for found, expected in zip(sums, np.float32([[5e5, -5e5], [5e5, 5e5]]), strict=False):
        np.testing.assert_array_equal(found, expected, strict=True)
    vectors = [
        torch.ones(2, dtype=kind, requires_grad=True) for kind in (torch.float, torch.double)
    ]
    vectors = vectors[: len(sums)]
    for norm in (REGISTRY[name], act.fuse(lambda x, w, b=None: _normed(name, x, w, b))):
        y = norm(torch.from_numpy(x), *vectors)
        found = torch.autograd.grad(y, vectors, torch.from_numpy(dy))
        for gradient, vector, expected in zip(found, vectors, sums, strict=True):
            torch.testing.assert_close(
                gradient, torch.tensor(expected).to(vector), rtol=1e-4, atol=0
            )


def _normed(name, x, weight, bias):
    return act.rms_norm(x, weight) if name == "rms_norm" else act.layer_norm(x, weight, bias)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "logsumexp", "cross_entropy"])
def test_a_wider_dtype_gives_what_a_wider_input_does(name):
    x = normal((6, 40), np.float16)
    others = [np.arange(6)] if name == "cross_entropy" else []
    op, backward = REGISTRY[name], getattr(act, f"{name}_bwd")
    y = op(x, *others, dtype=np.float32)
    np.testing.assert_allclose(y, op(np.float32(x), *others), 1e-6, 1e-6, strict=True)
    found, expected = backward(y, x, *others, dtype="f4"), backward(y, np.float32(x), *others)
    if type(found) is tuple:
        found, expected = found[0], expected[0]
    np.testing.assert_allclose(found, expected, 1e-5, 1e-5, strict=True)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("function", "saved"),
    [
        (act.relu, ["y"]),
        (act.relu6, ["y"]),
        (act.leaky_relu, ["y"]),
        (lambda x: act.leaky_relu(x, -0.5), ["x"]),
        (act.tanh, ["x"]),
        (act.softmax, ["y"]),
        (act.rms_norm, ["x", (3,)]),
        (act.layer_norm, ["x", (3,), (3,)]),
        (lambda x: act.logsumexp(x, 1), ["x", (3,), (3,)]),
    ],
)
def test_what_autograd_saves(function, saved):
    x = torch.tensor(normal((3, 5)), requires_grad=True)
    y = function(x)
    names = {x.data_ptr(): "x", y.data_ptr(): "y"}
    assert [names.get(t.data_ptr(), t.shape) for t in y.grad_fn.saved_tensors] == saved


@pytest.mark.parametrize("axis", [(1, 2), (0, 2), None])
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "layer_norm", "logsumexp"])
@pytest.mark.one_in(2)
def test_several_axes_in_a_formula(name, axis):
    def formula(x, scale):
        return REGISTRY[name](x * scale, axis=axis) ** 2

    def twin(x, scale):
        z, axes = x * scale, axis or (0, 1, 2)
        if name == "layer_norm":
            spread = z.var(axes, correction=0, keepdim=True)
            return ((z - z.mean(axes, keepdim=True)) / (spread + 1e-5).sqrt()) ** 2
        logs = z - z.logsumexp(axes, keepdim=True)
        return {"softmax": logs.exp(), "log_softmax": logs, "logsumexp": z.logsumexp(axes)}[
            name
        ] ** 2

    arguments = normal((3, 4, 5), float), normal((4, 1), float, 1)
    leaves = [torch.tensor(array, requires_grad=True) for array in arguments]
    y = twin(*leaves)
    dy = normal(y.shape, float, 2)
    assert_close(act.fuse(formula)(*arguments), y.detach(), 1e-10)
    expected = torch.autograd.grad(y, leaves, torch.tensor(dy))
    for found, want in zip(act.bwd(formula, (0, 1))(dy, *arguments), expected, strict=True):
        assert_close(found, want, 1e-10)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    "labels", [np.array([[0, 3, -100], [2, 2, 1]]), abs(normal((2, 4, 3), float))]
)
@pytest.mark.one_in(2)
def test_the_loss_in_a_formula(labels, reduction):
    settings = {"reduction": reduction, "label_smoothing": 0.2}

    def formula(x, bias, labels, smoothing=0.2):
        options = {"axis": 1, "reduction": reduction, "label_smoothing": smoothing}
        return act.cross_entropy(x + bias, labels, **options)

    arguments = normal((2, 4, 3), float), normal((4, 1), float, 1), labels
    argnums = (0, 1, 2) if labels.ndim == 3 else (0, 1)
    x, bias, given = tensors = [torch.tensor(a, requires_grad=a.dtype == float) for a in arguments]
    y = torch.nn.functional.cross_entropy(x + bias, given, **settings)
    dy = normal(y.shape, float, 2)
    assert_close(act.fuse(formula)(*arguments), y.detach())
    expected = torch.autograd.grad(y, tensors[: len(argnums)], torch.tensor(dy))
    for found, want in zip(act.bwd(formula, argnums)(dy, *arguments), expected, strict=True):
        assert_close(found, want)


def test_a_gradient_op_in_a_formula():
    x, dy = normal((5, 7)), normal((5, 7), seed=1)

    def formula(dy, x):
        dx, dweight, dbias = act.layer_norm_bwd(2 * dy, x)
        return dx + act.softmax_bwd(dy, act.softmax(x)), dweight - dbias

    for found, expected in zip(act.fuse(formula)(dy, x), formula(dy, x), strict=True):
        assert_close(found, expected, 1e-5)


def test_a_mask_that_is_wider_than_x():
    x, kept = torch.tensor([0.5, -1, 2], requires_grad=True), torch.tensor([[1, 1, 0], [1, 1, 1]])
    results = act.softmax(x, where=kept), x.expand(2, 3).masked_fill(kept == 0, -inf).softmax(1)
    assert_close(*(torch.autograd.grad(y.pow(2).sum(), x)[0] for y in results), 1e-6)
