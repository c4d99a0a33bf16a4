"""logsumexp and cross_entropy, against SciPy and PyTorch in float64."""

from math import inf, nan

import numpy as np
import pytest
from scipy import special

import actkern as act
from tests.harness import assert_same_bits, normal
from tests.optional import torch

EPSILON = np.finfo(np.float32).eps


@pytest.mark.parametrize(
    ("shape", "axis", "keepdims"),
    [((), None, False), ((70, 10), 1, False), ((3, 50, 40), 1, True), ((5, 9000), None, False)],
)
def test_logsumexp(shape, axis, keepdims):
    x, options = normal(shape) * 9, {"axis": axis, "keepdims": keepdims}
    y, want = act.logsumexp(x, **options), special.logsumexp(np.float64(x), **options)
    np.testing.assert_allclose(y, np.float32(want), 4 * EPSILON, strict=True)
    dy = normal(y.shape, seed=1)
    spread = dy if keepdims or axis is None else np.expand_dims(dy, axis)
    want = special.softmax(np.float64(x), axis) * spread
    np.testing.assert_allclose(act.logsumexp_bwd(dy, x, **options), want, 8 * EPSILON, 1e-44)


def test_logsumexp_of_special_rows():
    x = np.float32(
        [[-inf, -inf], [inf, -inf], [inf, nan], [0, -40], [3e38, -3e38], [5e3, 5e3], [nan, 0]]
    )
    want = [-inf, inf, nan, 4.24835426e-18, 3e38, 5e3 + np.log(2), nan]
    np.testing.assert_allclose(act.logsumexp(x, 1), want, 3e-7)
    assert_same_bits(
        act.logsumexp_bwd(1, x, 1)[[0, 4, 5]], np.float32([[0, 0], [1, 0], [0.5, 0.5]])
    )
    assert act.logsumexp(np.ones(0)) == -inf
    masked = {"x": [nan, 2.0], "where": [0, 1]}
    assert act.logsumexp(**masked) == 2 and act.logsumexp_bwd(3, **masked) == pytest.approx([0, 3])


def by_torch(dy, logits, labels, axis, **options):
    x = torch.tensor(np.float64(logits), requires_grad=True)
    target = torch.tensor(labels)
    target = target.double().movedim(axis, 1) if target.is_floating_point() else target.long()
    y = torch.nn.functional.cross_entropy(x.movedim(axis, 1), target, **options)
    return y.detach(), torch.autograd.grad(y, x, torch.tensor(np.float64(dy)))[0]


@pytest.mark.parametrize(
    ("shape", "axis", "kind", "options"),
    [
        ((70, 10), -1, "i8", {}),
        ((3, 9000), -1, "i4", {"label_smoothing": 0.1, "reduction": "sum"}),
        ((2, 7, 40), 1, "u1", {"reduction": "none", "ignore_index": 3}),
        ((4, 9, 33), -1, "f4", {"label_smoothing": 0.25}),
        ((5, 1), -1, "i8", {"reduction": "none"}),
    ],
)
def test_cross_entropy(shape, axis, kind, options):
    x, rng = normal(shape), np.random.default_rng(0)
    labels = rng.integers(0, shape[axis], np.delete(shape, axis)).astype(kind)
    labels.flat[0] = options.get("ignore_index", -100)
    labels = rng.random(shape, np.float32) if kind == "f4" else labels
    y = act.cross_entropy(x, labels, axis=axis, **options)
    dy = normal(y.shape, seed=1)
    found = y, act.cross_entropy_bwd(dy, x, labels, axis=axis, **options)
    for ours, want in zip(found, by_torch(dy, x, labels, axis, **options), strict=True):
        np.testing.assert_allclose(ours, want.float(), 8 * EPSILON, 1e-7, strict=True)


def test_known_values():
    loss = act.cross_entropy(np.float32([2, -inf, 0]), np.float32([0.75, 0, 0.25]))
    smoothed = act.cross_entropy(
        np.float32([[2, 0, -1], [9, 0, 0]]), [0, -100], label_smoothing=0.25
    )
    np.testing.assert_allclose([loss, smoothed], [0.626928011, 0.586512686], 3e-7)
    assert act.cross_entropy(np.float32([[3e38, -3e38], [0, -inf]]), [1, 0]) == np.float32(3e38)


@pytest.mark.parametrize("labels", [[0], np.float32([[1, 0]])])
def test_a_confident_prediction_keeps_its_loss_and_its_gradient(labels):
    x = np.float32([[60.3, 0.1]])
    tiny = np.exp(np.diff(np.float64(x))[0, 0])
    np.testing.assert_allclose(act.cross_entropy(x, labels), tiny, 8 * EPSILON)
    np.testing.assert_allclose(act.cross_entropy_bwd(1, x, labels), [[-tiny, tiny]], 8 * EPSILON)


def test_ignored_rows_leave_no_trace():
    x, out = np.full((2, 3), nan), np.array(9.0)
    assert act.cross_entropy(x, [-100, -100], out=out) is out and out == 0
    assert not act.cross_entropy_bwd(1, x, [-100, -100]).any()
    assert act.cross_entropy(x[:0], np.zeros(0, int)) == act.cross_entropy(x[:0], x[:0]) == 0


@pytest.mark.parametrize("label", [3, -1, 2**40])
def test_a_class_out_of_range(label, target):
    x, out = np.zeros((2, 3)), np.ones((2, 3))
    if target == "cuda":
        assert np.isnan(act.cross_entropy(x, [0, label], reduction="none")).tolist() == [
            False,
            True,
        ]
        assert np.isnan(act.cross_entropy_bwd(1, x, [0, label])[1]).all()
        return
    with pytest.raises(ValueError, match=f"a label is {label}, but there are 3 classes"):
        act.cross_entropy_bwd(1, x, [0, label], out=out)
    assert (out == 1).all()


@pytest.mark.parametrize(
    ("labels", "keywords", "message"),
    [
        ([0, 1, 2], {}, r"integer labels need \(2,\), not \(3,\)"),
        ([0.0, 1.0], {}, r"probabilities need \(2, 3\)"),
        ([True, False], {}, "labels has type bool"),
        ([0, 1], {"reduction": "avg"}, "reduction='avg' is not one of"),
        ([0, 1], {"label_smoothing": 2}, "from 0 to 1"),
    ],
)
def test_errors(labels, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        act.cross_entropy(np.ones((2, 3)), labels, **keywords)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(
    "view", [lambda a: a[:, :-1], lambda a: a.swapaxes(0, 1), lambda a: a[::-1, ::2]]
)
def test_logits_that_are_a_view(view, reduction):
    logits, labels = view(normal((4, 9, 7))), view(np.arange(36).reshape(4, 9) % 7)
    losses = -np.take_along_axis(special.log_softmax(logits, -1), labels[..., None], -1)[..., 0]
    expected = losses.mean() if reduction == "mean" else losses
    np.testing.assert_allclose(
        act.cross_entropy(logits, labels, reduction=reduction), expected, 1e-5
    )
