"""A formula's reductions, `select` and `isclose`, against NumPy and PyTorch."""

import pickle
import random
from math import inf, nan

import numpy as np
import pytest
from scipy import special

import actkern as act
from actkern.fusion.functions import FUNCTIONS
from actkern.fusion.replay import RULES, Sample, given
from tests.optional import da, torch
from tests.test_fuse_random import COUNT, EXTENTS, SEEDS, defined, laid_out

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.normal(size=(4, 5, 19)), RNG.uniform(1, 2, (4, 5, 19))
HOLED = np.where(RNG.random(X.shape) < 0.3, nan, X)
HOLED[1, 2], HOLED[2, 0, :3], HOLED[3, 3, 1:] = nan, (-inf, nan, 1), nan


def fused(results, *arguments):
    """Gives the results of an expression in x, w and v, and NumPy's."""
    formula = eval(f"lambda {', '.join('xwv'[: len(arguments)])}: ({results},)")
    return act.fuse(formula, strict=True)(*arguments), formula(*arguments)


def assert_agree(found, expected):
    for y, want in zip(found, expected, strict=True):
        tolerance = {"f2": 4e-3, "f4": 2e-5, "f8": 1e-12}.get(want.dtype.str[1:], 0)
        np.testing.assert_allclose(np.asarray(y), want, tolerance, tolerance, strict=True)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("dtype", "axis"), [("f4", -1), ("f8", (0, 2)), ("f2", None), ("i2", 1), ("?", (1, 2))]
)
def test_nan_reductions(dtype, axis):
    x = (HOLED if dtype[0] == "f" else 3 * X).astype(dtype)
    calls = [f"np.nan{name}(x, {axis})" for name in ("sum", "mean", "max", "min", "std")]
    assert_agree(*fused(", ".join([*calls, f"np.nanvar(x, {axis}, ddof=1, keepdims=True)"]), x))


@pytest.mark.parametrize(("dtype", "axis"), [("f4", None), ("u1", (0, -1)), ("f8", 2)])
def test_truths_and_masks(dtype, axis):
    x = (HOLED if dtype[0] == "f" else X > 1).astype(dtype)
    results = (
        f"x.any({axis}), np.all(x, {axis}), (x > 9).any({axis}), x.all({axis}, where=x > 0), "
        f"np.any(x, {axis}, where=w), x.sum({axis}, where=x > 0), np.mean(x, {axis}, where=x > 0), "
        f"np.nanmean(x, {axis}, where=w)"
    )
    assert_agree(*fused(results, x, X[0, :, :1] > 0))


def test_reductions_of_no_elements():
    results = "x.any(0), x.all(0), np.nansum(x, 0), np.nanmean(x, 0), np.linalg.norm(x, axis=0)"
    assert_agree(*fused(results, np.zeros((0, 3))))


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("dtype", "weight"), [("f4", "f4"), ("i1", "f4"), ("f4", "i4")])
def test_average(dtype, weight):
    results = (
        "np.average(x, 1), np.average(x, weights=w), np.average(x, -1, w, keepdims=True), "
        "np.average(x, (0, 2), v)"
    )
    weights = (5 * WEIGHTS).astype(weight)
    assert_agree(*fused(results, (9 * X).astype(dtype), weights, weights[:, 0]))


NORMS = ("", ", axis=1", ", 'fro', (0, 2), True", *(f", {p}, -1" for p in (1, 3, "np.inf")))


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_norms(dtype):
    calls = (f"np.linalg.norm(x{rest})" for rest in (*NORMS, ", 0, 0", ", -np.inf, 0"))
    assert_agree(*fused(", ".join(calls), (2 * X).astype(dtype)))


def test_a_norm_has_no_slope_at_zero():
    def norms(x):
        return sum(np.linalg.norm(x, order, axis=1) for order in (2, 1, 3, inf))

    x = np.array([[0.0, 0, 0], [3, 0, -4]])
    leaf = torch.tensor(x, requires_grad=True)
    sum(torch.linalg.norm(leaf, order, dim=1) for order in (2, 1, 3, inf)).sum().backward()
    np.testing.assert_allclose(act.bwd(norms)(1.0, x), leaf.grad.numpy(), 1e-14)


def test_gradients_pass_over_what_is_left_out():
    def loss(x, w):
        spread = np.nanstd(x, 2).sum() + np.nanmax(x, (0, 1)).sum() - np.nanmin(x)
        masked = np.sum(np.sqrt(x), where=x > 0) + np.nanmean(x, 0).sum() + np.nansum(x)
        return spread + masked + np.average(w * w, 1, w).sum()

    x = np.where(np.arange(X.size).reshape(X.shape) % 7 == 0, nan, X)
    leaves = [torch.tensor(array, requires_grad=True) for array in (x, WEIGHTS)]
    t, w = leaves
    spread = sum(row[~row.isnan()].std(correction=0) for row in t.flatten(0, 1))
    spread = spread + t.nan_to_num(-inf).amax((0, 1)).sum() - t.nan_to_num(inf).amin()
    masked = t[t > 0].sqrt().sum() + t.nanmean(0).sum() + t.nansum()
    expected = torch.autograd.grad(spread + masked + ((w**3).sum(1) / w.sum(1)).sum(), leaves)
    found = act.value_and_grad(loss, (0, 1))(x, WEIGHTS)[1]
    assert_agree(found, [slope.numpy() for slope in expected])


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_select(dtype):
    results = (
        "np.select([x > 1, x > 0, w], [x, 2 * x, 7]), np.select((x < 0,), (0.5,), default=x), "
        "np.select([w, x > 0], [1, 2]), np.select([w], [x > 0], True)"
    )
    assert_agree(*fused(results, (2 * X).astype(dtype), X[0, :, :1] > 0))


def test_select_gives_no_slope_to_a_choice_that_was_not_taken():
    backward = act.bwd(lambda x: np.select([x > 1, x > 0], [np.sqrt(x), 3 * x], np.log(-x)))
    np.testing.assert_array_equal(backward(1.0, np.array([4.0, 0.5, -2])), [0.25, 3, -0.5])


@pytest.mark.cpu_only
def test_a_pickle_holds_them():
    def formula(x):
        chosen = np.select([x > 1, np.isclose(x, 0, atol=0.5)], [x, 2 * x], -1)
        return np.linalg.norm(chosen, inf, axis=1), np.nanmean(x, (0, 1), where=x > 0)

    assert_agree(pickle.loads(pickle.dumps(act.fuse(formula)))(X), formula(X))


@pytest.mark.parametrize("dtype", ["f2", "f4", "i4"])
def test_isclose(dtype):
    near = np.linspace(0, 2, 400)
    x = np.concatenate([50 * (1 + 0.01 * near), [inf, inf, nan, -inf, 0, 1e-8]]).astype(dtype)
    w = np.concatenate([50 + 0 * near, [inf, -inf, nan, 1, 1e-8, 0]]).astype(dtype)
    results = "np.isclose(x, w), np.isclose(x, w, 0.01, equal_nan=True), np.isclose(x, 50, 0, 0.3)"
    assert_agree(*fused(results, x, w))


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("norm", [(3, 3)], {"order": 2.0}),
        ("norm", [(3, 3)], {"order": "nuc"}),
        ("norm", [(3, 3, 3)], {"order": None, "axis": (0, 1, 2)}),
        ("average", [(3, 3), (3,)], {}),
        ("average", [(2, 3, 3), (3, 3)], {"axis": (2, 1)}),
        ("sum", [(3,), (3,)], {}),
        ("nanmax", [(0, 3)], {}),
        ("select", [(3,), (3,), ()], {}),
    ],
)
@pytest.mark.cpu_only
def test_a_rule_declines_what_it_would_not_compute_as_numpy_does(name, shapes, options):
    operands = [given(i, Sample(np.dtype("f4"), shape)) for i, shape in enumerate(shapes)]
    with pytest.raises((TypeError, ValueError)):
        RULES[name](*operands, **options)


@pytest.mark.cpu_only
def test_a_handler_declines_a_second_result():
    with pytest.raises(TypeError, match="returned"):
        FUNCTIONS[np.average](None, X, returned=True)


@pytest.mark.cpu_only
def test_on_dask():
    def formula(x, w):
        z = (w - w.mean((0, 2), keepdims=True)) / w.std(1, keepdims=True)
        return z, np.nanmax(x, (0, 1)), np.nanvar(x, 2), (x > 2).any(0), np.average(z, 0, w)

    found = act.fuse(formula)(da.from_array(HOLED, chunks=3), da.from_array(WEIGHTS, chunks=4))
    assert_agree([y.compute() for y in found], formula(HOLED, WEIGHTS))


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["f4", "u1"])
def test_on_tensors(dtype):
    found, expected = fused("x.any(), x.all(1), x.sum((0, 2))", torch.tensor((X > 0).astype(dtype)))
    assert_agree(found, [y.numpy() for y in expected])


ALONG = (
    "{0} - xp.mean({0}, axis={2}, keepdims=True)",
    "{0} / xp.sqrt(1 + xp.var({1}, axis={2}, correction=0, keepdims=True))",
    "{1} + xp.amax({0}, axis={2}, keepdims=True)",
    "xp.tanh(xp.sum({0} * {1}, axis={2}, keepdims=True) / 99)",
    "{1} - special.logsumexp({0}, {2}, keepdims=True)",
    "xp.sin({0}) * {1}",
)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("seed", SEEDS[: COUNT // 2])
def test_random_axes(seed):
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    frame = [draw.choice(EXTENTS) for _ in range(draw.randint(2, 4))]
    while np.prod(frame) > 20_000:
        frame[np.argmax(frame)] //= 4
    shapes = frame, [n if draw.random() < 0.5 else 1 for n in frame]
    arguments = [laid_out(draw, rng.normal(size=shape)) for shape in shapes]
    choices = [tuple(draw.sample(range(len(frame)), draw.randint(1, len(frame)))) for _ in "ab"]
    names, lines = ["b", "a"], ["def formula(a, b):"]
    for i in range(draw.randint(2, 4)):
        line = draw.choice(ALONG).format(names[-1], draw.choice(names), draw.choice(choices))
        lines.append(f"v{i} = {line}")
        names.append(f"v{i}")
    source = "\n    ".join([*lines, f"return {names[-1]}"])
    formula = defined(source, {}, np, special)
    leaves = [torch.tensor(x.copy(), requires_grad=True) for x in arguments]
    y = defined(source.replace("keepdims", "keepdim"), {}, torch, torch.special)(*leaves)
    dy = rng.normal(size=y.shape)
    slopes = torch.autograd.grad(y, leaves, torch.tensor(dy), materialize_grads=True)
    found = act.fuse(formula)(*arguments), *act.bwd(formula, (0, 1))(dy, *arguments)
    for value, want in zip(found, (y.detach(), *slopes), strict=True):
        np.testing.assert_allclose(value, want.numpy(), 1e-8, 1e-9, err_msg=source, strict=True)
