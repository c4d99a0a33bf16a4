"""Every way that a GPU divides a row or a sum gives NumPy's values, in both orders of threads."""

from contextlib import nullcontext

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import actkern as act
from actkern.calls import plans
from actkern.targets.cuda.rows import sums
from actkern.targets.cuda.runtime import numba_cuda
from tests.harness import assert_same_bits, normal

pytestmark = pytest.mark.cuda

TOLERANCES = {2: 1e-2, 4: 2e-5, 8: 1e-12}


def check(gpu, compute, *expected, launches=None):
    """A real GPU has no record, and its threads go in whatever order they like."""

    def results():
        made = compute()
        return made if isinstance(made, tuple) else (made,)

    with act.target("cuda"):
        with gpu.recording() if gpu else nullcontext() as record:
            forwards = results()
        with gpu.backwards() if gpu else nullcontext():
            backwards = results()
    for got, again, wanted in zip(forwards, backwards, expected, strict=True):
        tolerance = TOLERANCES[got.itemsize]
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        assert got.shape == wanted.shape
        assert_allclose(got.astype(float), wanted, tolerance, tolerance * scale)
        assert_same_bits(again, got)
    if gpu:
        assert not record.clearings
        assert launches in (None, len(record.launches))


def standardised(x, axis=-1):
    wide = x.astype(float)
    rate = 1 / np.sqrt(wide.var(axis, keepdims=True) + 1e-5)
    return (wide - wide.mean(axis, keepdims=True)) * rate, rate


def layer_norm_gradients(dy, x, weight):
    (y, rate), dy = standardised(x), dy.astype(float)
    g = dy * weight.astype(float)
    dx = (g - g.mean(-1, keepdims=True) - y * (g * y).mean(-1, keepdims=True)) * rate
    rows = tuple(range(x.ndim - 1))
    return dx, (dy * y).sum(rows), dy.sum(rows)


@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_a_softmax_of_any_length_is_one_launch(gpu, dtype):
    short = [*range(1, 20), 31, 33, 63, 64, 65, 67, 197, 255, 257, 383, 505, 512, 513]
    for length in [*short, 768, 1001, 1017, 1025, 2047, 32768, 32769, 50257]:
        x = normal((131 if length < 20 else 9 if length < 3000 else 3, length), dtype)
        expected = special.softmax(x.astype(float), 1)
        check(gpu, lambda x=x: act.softmax(x), expected, launches=1)


@pytest.mark.parametrize("length", [10, 300, 1024, 33001])
def test_nothing_beside_a_row_is_read_into_it_or_written(gpu, length):
    cuda, x = numba_cuda(), normal((5, length))
    for offset, out_offset, gap in ((1, 1, 0), (3, 2, 0), (0, 0, 3), (2, 2, 4)):
        size = 5 * (length + gap)

        def rows(flat, offset, size=size, gap=gap):
            return flat[offset : offset + size].reshape(5, length + gap)[:, :length]

        source, expected = np.full((2, size + 8), np.nan, np.float32)
        rows(source, offset)[:] = x
        rows(expected, out_offset)[:] = special.softmax(x, 1)
        given = cuda.to_device(source)
        out = given if offset == out_offset else cuda.to_device(np.full_like(source, np.nan))
        act.softmax(rows(given, offset), out=rows(out, out_offset))
        assert_allclose(out.copy_to_host(), expected, 1e-5)


@pytest.mark.parametrize(
    ("length", "dtype"), [(7, np.float32), (301, bfloat16), (1001, np.float32), (40001, bfloat16)]
)
def test_odd_rows_with_weights(gpu, length, dtype):
    x, (weight, bias) = normal((9, length), dtype), normal((2, length), dtype, seed=1)
    x[4] += 300  # its mean cancels, so it is measured again
    expected = standardised(x)[0] * weight.astype(float) + bias.astype(float)
    check(gpu, lambda: act.layer_norm(x, weight, bias), expected, launches=1)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3, 10), np.float32),
        ((3001, 10), np.float32),
        ((7, 50, 197), bfloat16),
        ((70, 1001), bfloat16),
        ((300, 1024), np.float64),
        ((9, 15000), bfloat16),
        ((9, 20000), np.float32),
    ],
    ids=str,
)
def test_a_gradient_with_column_sums_is_two_launches(gpu, shape, dtype):
    x, dy, weight = normal(shape, dtype), normal(shape, dtype, 1), normal(shape[-1], dtype, 2)
    x[1] += 300
    expected = layer_norm_gradients(dy, x, weight)
    check(gpu, lambda: act.layer_norm_bwd(dy, x, weight), *expected, launches=2)


def test_a_sum_over_very_many_rows_keeps_its_error_small():
    dy, x = np.full((2**17, 8), 0.1, np.float32), normal((2**17, 8))
    dbias = act.layer_norm_bwd(dy, x, x[0], target="cuda")[2]
    assert_allclose(dbias, dy.sum(0, float), 1e-6)


@pytest.mark.parametrize("length", [1, 5, 100])
def test_very_many_copies_of_a_sum_are_folded(gpu, monkeypatch, length):
    monkeypatch.setattr(sums, "MOST_BATCHES", 0)
    monkeypatch.setattr(plans, "PLANS", {})
    x, dy, weight = normal((1237, length)), normal((1237, length), seed=1), normal(length, seed=2)
    _, *expected = layer_norm_gradients(dy, x, weight)
    check(gpu, lambda: act.layer_norm_bwd(dy, x, weight)[1:], *expected, launches=3)


@pytest.mark.parametrize("shape", [(0, 12), (12, 0), (3, 0, 5)], ids=str)
def test_sums_of_nothing_are_zero(shape):
    x = np.ones(shape, np.float32)
    _, dweight, dbias = act.layer_norm_bwd(x, x, np.ones(shape[-1], np.float32), target="cuda")
    assert_array_equal([dweight, dbias], np.zeros((2, shape[-1])))
    assert act.fuse(lambda x: (x * x).sum())(x, target="cuda") == 0


@pytest.mark.parametrize(
    "shape", [(2, 21, 70), (33, 37), (300, 9), (4096, 11), (9000, 19)], ids=str
)
def test_rows_down_columns(gpu, shape):
    x = normal(shape)
    x[..., 1], x[..., 3, 2] = -np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = special.softmax(x.astype(float), -2)
    expected[..., 1] = 0
    check(gpu, lambda: act.softmax(x, axis=-2), expected)


@pytest.mark.parametrize("shape", [(3, 21, 200), (3, 70, 200), (2, 70, 9)], ids=str)
def test_a_loss_down_columns(gpu, shape):
    logits = normal(shape)
    labels = np.random.default_rng(0).integers(shape[1], size=shape[::2])
    chosen = np.take_along_axis(special.log_softmax(logits.astype(float), 1), labels[:, None], 1)
    check(gpu, lambda: act.cross_entropy(logits, labels, axis=1), -chosen.mean())


@pytest.mark.parametrize("keys", [5, 64, 301, 33001])
def test_a_causal_softmax_ignores_what_it_drops(gpu, keys):
    x = normal((2, 9, keys), bfloat16)
    for alignment, ahead in (("upper_left", 0), ("lower_right", keys - 9)):
        is_seen = np.tri(9, keys, ahead, bool)
        weights = np.where(is_seen, np.exp(x.astype(float)), 0)
        expected = weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300)
        spoilt = np.where(is_seen, x, bfloat16(np.nan))
        check(gpu, lambda x=spoilt, how=alignment: act.softmax(x, causal=how), expected)


def test_rows_that_are_split_between_blocks(gpu):
    x = normal((2, 2**18 + 5))
    x[1, 7] = np.inf
    check(gpu, lambda: act.logsumexp(x, axis=1), special.logsumexp(x.astype(float), 1))
    x[1] = x[0] + 300
    dy, weight = normal(x.shape, seed=1), normal(x.shape[1], seed=2)
    check(gpu, lambda: act.layer_norm_bwd(dy, x, weight), *layer_norm_gradients(dy, x, weight))


@pytest.mark.parametrize("shape", [(3, 300, 5), (40, 6, 1031), (2, 3, 9001)], ids=str)
def test_sums_along_different_axes_are_finished_together(gpu, shape):
    dy, cond = normal(shape), normal(shape, seed=1) > 0
    for axes in ((0, 1), (1, 2), (0, (0, 1, 2))):
        halves = np.where(cond, dy, 0), np.where(cond, 0, dy)
        expected = [x.sum(axis, float, keepdims=True) for x, axis in zip(halves, axes, strict=True)]
        shapes = [total.shape for total in expected]
        check(gpu, lambda shapes=shapes: act.where_bwd(dy, cond, *shapes), *expected)


@pytest.mark.parametrize("slopes", [(), (6, 1, 1), (9,), (5, 1, 1, 1), (5, 1, 300, 1)], ids=str)
def test_a_slope_is_summed_to_any_shape(gpu, slopes):
    x, dy, alpha = normal((5, 6, 300, 9)), normal((5, 6, 300, 9), seed=1), np.ones(slopes, "f4")
    terms, full = np.minimum(x, 0) * dy.astype(float), (1,) * (4 - len(slopes)) + slopes
    dalpha = terms.sum(tuple(axis for axis in range(4) if full[axis] == 1)).reshape(slopes)
    check(gpu, lambda: act.prelu_bwd(dy, x, alpha), dy, dalpha, launches=2)


@pytest.mark.parametrize("length", [8, 200, 4104, 40000])
def test_a_row_has_the_same_bits_however_many_there_are(length):
    x, weight = normal((7, length)), normal(length, seed=1)
    with act.target("cuda"):
        assert_same_bits(act.softmax(x[:1]), act.softmax(x)[:1])
        assert_same_bits(act.rms_norm(x[0], weight), act.rms_norm(x, weight)[0])
