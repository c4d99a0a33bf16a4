"""A fused function returns what it returns under NumPy, in value, shape and type."""

import math
import pickle
import tracemalloc
from math import inf, nan
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special
from scipy import special
from scipy.special import logsumexp

import actkern as act
from actkern.targets.cpu import compiler
from tests.harness import assert_same_bits, assert_same_sums, normal
from tests.optional import da, pd, torch

X, ROW, COLUMN = normal((37, 21), float), normal(21, float, 1), normal((37, 1), float, 2)


def as_tuple(y):
    return y if type(y) is tuple else (y,)


def check(formula, *arguments, fused=None, **keywords):
    with np.errstate(all="ignore"):
        expected = formula(*arguments, **keywords)
    found = (fused or act.fuse(formula))(*arguments, **keywords)
    assert (type(found) is tuple) == (type(expected) is tuple)
    for y, want in zip(as_tuple(found), as_tuple(expected), strict=True):
        want = np.asarray(want)
        tolerance = 30 * np.finfo(want.dtype).eps if want.dtype.kind == "f" else 0
        np.testing.assert_allclose(np.asarray(y), want, tolerance, tolerance, strict=True)
        assert tolerance or np.array_equal(y, want)


@pytest.mark.parametrize(
    ("formula", "arguments", "expected"),
    [
        (
            lambda a, b: a - b,
            np.int64([[1700000000000000100], [1700000000000000001]]),
            np.int64([99]),
        ),
        (lambda k: k * 1.989e30 * 1e10, [np.int16([3])], np.float64([3 * 1.989e30 * 1e10])),
        (lambda x: np.where(x == -9999, 0, x), [np.float16([-9999])], np.float16([0])),
        (lambda x: act.clip_bwd(1, x, high=0.3), [np.float16([0.3])], np.float16([1])),
        (lambda m, x: ~m | m & (x > 0), [np.array([True, False]), -1.0], np.array([False, True])),
        (lambda x: (x > 0) - (x < 0), [np.float32([-2, 0, 3])], np.float32([-1, 0, 1])),
        (lambda a: sum(tuple(a * k for k in range(3))), [np.int8([2])], np.int8([6])),
        (
            lambda a, b: np.logaddexp(a, b),
            np.float32([[-inf, inf, 0], [-inf, inf, -40]]),
            np.float32([-inf, inf, 4.24835426e-18]),
        ),
    ],
)
def test_formulas_that_other_libraries_get_wrong(formula, arguments, expected):
    np.testing.assert_allclose(act.fuse(formula)(*arguments), expected, 3e-7, strict=True)


def test_the_name_of_an_argument_does_not_make_a_gradient():
    with pytest.raises((TypeError, ValueError)):
        act.fuse(lambda dy, x: dy + x)(1.0, scipy.sparse.csr_array(np.eye(2)))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint32, np.float32])
def test_types_follow_step_by_step(dtype):
    def formula(x, k, t):
        halves = x // 2 + x % 3, x / 2, x**2, x * t, x + k, np.sqrt(x) if x.dtype != bool else x
        tests = x < 1000, x == -1, np.where(x, 1, 2.5), np.clip(x, 1, 300), x.clip(max=k)
        made = np.zeros_like(x), np.ones_like(x, dtype=float), x.astype(np.int16) ^ 5
        return *halves, *tests, *made, np.round(x * 1.37, 1), np.exp(t) * x, t * 2 + 1

    check(formula, np.arange(5).astype(dtype), 2, 0.5)


@pytest.mark.parametrize("axis", [0, -1, None])
def test_reductions(axis):
    def formula(x):
        others = x.max(axis), np.min(x, axis=axis, keepdims=True), (x > 0).sum(axis), x.sum(axis)
        spread = x.var(axis), np.std(x, axis, ddof=1), (x - x.mean(axis, keepdims=True)) * 2
        soft = special.softmax(x, axis), special.log_softmax(x, axis=axis), logsumexp(x, axis)
        return *others, *spread, *soft

    fused = act.fuse(formula)
    for x in X, X.T:
        check(formula, x, fused=fused)


@pytest.mark.parametrize("shape", [(), (1,), (5,), (3, 1), (0, 4), (300, 3), (2, 9000), (9000, 2)])
def test_rows_of_any_length(shape):
    def formula(x):
        return x - x.sum(-1, keepdims=True), x.sum(-1), x.sum(), act.softmax(x)

    x = normal(shape, float)
    check(formula if shape else lambda x: (x.sum(), x.max(), act.softmax(x)), x / (x.size + 1))


def test_special_values_in_rows():
    x = np.array([[-inf, -inf, -inf], [inf, 0, 1], [nan, inf, 1], [-inf, 1e300, 0], [0, -40, -inf]])
    check(lambda x: (logsumexp(x, 1), special.softmax(x, 1), special.log_softmax(x, 1)), x)
    check(lambda x: (x.max(1), x.min(1), x.sum(1), x.max()), x)
    assert act.fuse(lambda x: logsumexp(x))([0.0, -40.0]) == pytest.approx(math.exp(-40), abs=0)
    with pytest.raises(ValueError, match="zero-size array"):
        act.fuse(lambda x: x.max())(np.ones(0))


def test_our_softmaxes_give_their_own_bits():
    def formula(x, mask, scale):
        masked = act.log_softmax(x * 2, where=mask, scale=scale)
        return masked, act.softmax(x, causal="lower_right") + 1

    arguments = X[:9], ROW > 0, 0.3
    for y, expected in zip(act.fuse(formula)(*arguments), formula(*arguments), strict=True):
        assert_same_sums(y, expected)


def test_new_axes_and_shapes():
    def formula(x, mean):
        z = np.exp(-((x[:, None] - mean[None, ...]) ** 2))
        rows, columns = z.shape
        return z.sum(1) / columns * x, z / (len(x) * z.size * z.ndim * rows), x[..., None] - x

    fused = act.fuse(formula)
    for count in (37, 36, 35):
        check(formula, X[:count, 0], ROW, fused=fused)


def test_costly_work_on_a_small_operand():
    check(lambda a, b: np.sin(a) * np.exp(b) / (a + 9), normal((90, 1), float), normal(70, float))


def test_settings_are_compiled_in():
    def formula(x, axis=-1, bias=None, mode="sum", terms=2, is_halved=False, sigma=2.0):
        with np.errstate(all="ignore"):
            y = sum(np.asarray(x) ** k for k in range(1, terms + 1)) * math.sqrt(sigma)
        y = y if bias is None else y + bias
        return (y.sum(axis) if mode == "sum" else y.max(axis)) / (2 if is_halved else 1)

    fused = act.fuse(formula)
    for keywords in (
        {},
        {"axis": 0},
        {"terms": 3, "mode": "max"},
        {"bias": ROW, "is_halved": True},
    ):
        check(formula, X, fused=fused, **keywords)
    check(formula, X, fused=fused, terms=3, sigma=5.0)


def test_pythons_integers_have_no_limit():
    check(lambda x, n: x * (n * n * n) * 2**-n, ROW, 10**7 // 10**6 * 9)
    check(lambda x, n: x * (n * n), ROW, 10**12)


def test_a_temporary_changes_in_place_under_all_its_names():
    def formula(x):
        y = alias = x.astype(np.float32)
        y += x
        np.exp(y, out=y)
        total = before = x.sum()
        total += 1
        return alias, total, before

    check(formula, ROW)


def test_out_may_be_the_inputs():
    def step(p, m, g):
        m = 0.9 * m + g
        return p - m, m, m.sum(0), g - g.mean()

    p, m, g, total = X.copy(), X * 2, X * 3, np.empty(21)
    expected = step(p, m, g)
    found = act.fuse(step)(p, m, g, out=(p, m, total, g))
    assert all(a is b for a, b in zip(found, (p, m, total, g), strict=True))
    for y, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(y, want, 1e-13)
    a, b = X.copy(), -X
    act.fuse(lambda a, b: (b, a))(a, b, out=(a, b))
    assert_same_bits([a, b], [-X, X])


def test_a_bad_out_is_refused_before_anything_is_written():
    first = np.zeros(21)
    with pytest.raises(ValueError, match=r"out has shape \(3,\)"):
        act.fuse(lambda x: (x * 2, x.sum()))(ROW, out=(first, np.zeros(3)))
    assert not first.any()


def test_a_sum_is_accurate_and_its_bits_depend_on_no_stride_or_thread(request):
    x = normal((3000, 70)) + 1
    fused = act.fuse(lambda x, axis: x.sum(axis))
    alone = {axis: fused(x, axis) for axis in (None, 0, 1)}
    request.getfixturevalue("eager_threads")
    for axis, y in alone.items():
        assert_same_sums(y, fused(np.asfortranarray(x), axis))
        np.testing.assert_allclose(y, x.sum(axis, float), 3e-7)


@pytest.mark.cpu_only
@pytest.mark.parametrize("shape", [(3, 70, 5, 7), (2, 130, 24, 25), (40, 19, 9, 16)])
def test_sums_by_channel_have_the_same_bits_with_the_channels_last(shape, request):
    x = normal(shape) + 1
    last = np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)
    fused = act.fuse(lambda x: (x.sum((0, 2, 3)), (np.tanh(x) * np.exp(-x * x)).sum((0, 2, 3))))
    expected, wide = fused(x), x.astype(float)
    np.testing.assert_allclose(expected, fused.__wrapped__(wide), 1e-6, 1e-5)
    assert_same_sums(np.array(fused(last)), np.array(expected))
    request.getfixturevalue("eager_threads")
    assert_same_sums(np.array(fused(last)), np.array(expected))


@pytest.mark.cpu_only
def test_no_temporary_has_the_size_of_a_broadcast():
    def loss(x, mean):
        return logsumexp(-((x[:, None] - mean) ** 2), axis=1).mean()

    fused, x, mean = act.value_and_grad(loss, 1), normal(200_000), normal(20)
    fused(x, mean)
    tracemalloc.start()
    fused(x, mean)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 8


@pytest.mark.cpu_only
def test_a_number_that_keeps_changing_compiles_once_more():
    @act.fuse
    def step(p, g, descent):
        return p * (1 - descent.lr * 0.0123) - descent.lr * g

    descent, _, X = SimpleNamespace(), act.relu(1.0), np.ones((40_000, len(ROW)))
    before = len(compiler._loaded)
    for count in range(1, 30):
        descent.lr = 1 / (count + 2)
        assert_same_bits(step(ROW, X, descent), ROW * (1 - descent.lr * 0.0123) - descent.lr * X)
    assert len(compiler._loaded) - before == 2


@pytest.mark.cpu_only
def test_a_long_formula_works_though_a_longer_one_is_no_ufunc():
    config = SimpleNamespace(count=600)

    def formula(x):
        for _ in range(config.count):
            x = x + x * 0.001
        return x

    check(formula, 1.5)
    config.count = 1001
    check(formula, ROW)
    with pytest.raises(ValueError, match="at most 2000 operations"):
        _ = act.fuse(formula).ufunc


def standardised(x, weight):
    z = (x - x.mean(0)) / x.std(0) * np.exp(weight)
    return z, z.max(0), (z * z).sum()


@pytest.mark.cpu_only
@pytest.mark.parametrize("chunks", [(36, 10), (37, 21)])
def test_dask_arrays(chunks):
    def formula(x, weight):
        return act.softmax(x * weight, causal="upper_left"), logsumexp(x, axis=1).mean()

    for f in (standardised, formula):
        lazy = act.fuse(f)(da.from_array(X, chunks), ROW)
        assert all(isinstance(each, da.Array) for each in lazy)
        for y, want in zip(da.compute(*pickle.loads(pickle.dumps(lazy))), f(X, ROW), strict=True):
            np.testing.assert_allclose(y, want, 1e-12, 1e-13, strict=True)


def test_tensors_and_tables():
    x, weight = torch.from_numpy(X), torch.from_numpy(ROW).requires_grad_()
    for y, want in zip(act.fuse(standardised)(x, weight), standardised(X, ROW), strict=True):
        torch.testing.assert_close(y, torch.as_tensor(want))  # np.exp could not take the weight
    a, b = act.fuse(lambda x, y: (x + y, y * 2))(pd.DataFrame(X), ROW)
    pd.testing.assert_frame_equal(a, pd.DataFrame(X + ROW))
    assert_same_bits(b, ROW * 2)


@act.fuse
def pooled(x, axis=-1):
    return x.mean(axis)


@pytest.mark.cpu_only
def test_pickles():
    check(standardised, X, ROW, fused=pickle.loads(pickle.dumps(act.fuse(standardised))))
    assert pickle.loads(pickle.dumps(pooled)) is pooled


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_an_integer_of_any_size_is_compared_by_its_value(dtype):
    def formula(a, n):
        return a < 2**63, a <= -(2**63) - 1, a == 2**64, a > -1, a != n, n > a

    limits, fused = np.iinfo(dtype), act.fuse(formula)
    for n in (-1, 2**63):
        check(formula, np.array([limits.min, 0, limits.max], dtype), n, fused=fused)


def test_where_chooses_between_bools():
    check(lambda x: (np.where(x > 0, x < 1, True), act.where(x > 1, False, x < 0)), ROW)


def test_a_scalar_has_the_axes_that_numpy_allows_it():
    check(lambda x: x.sum().max(axis=-1), ROW)
    for formula in (lambda x: x.sum().sum(axis=1), lambda x: x.max().mean(axis=0)):
        with pytest.raises(np.exceptions.AxisError):
            act.fuse(formula)(ROW)


def test_16_bit_values_are_rounded_for_decisions_alone():
    h = np.float16([300, 0.1, 0.7])
    check(lambda h: ((h * 10).astype(int), np.full_like(h, (h * 10).min(), int), h * h < inf), h)
    assert_same_bits(act.fuse(lambda h: np.where(h * h > 0, h * h / h, 0))(h), h)
