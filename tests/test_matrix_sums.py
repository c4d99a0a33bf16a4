"""trace, and the gradients of trace and where."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from ml_dtypes import bfloat16

import actkern as act
from tests.matrix_inputs import (
    FLOATS,
    HUGE,
    TYPES,
    any_bits,
    assert_identical,
    seeds,
    small_numbers,
    stored,
)

every_type = pytest.mark.parametrize("dtype", TYPES, ids=str)


def in_double(sum_of, x):
    """NumPy's sum, but in double precision and rounded once."""
    if x.dtype.kind in "biu":
        return sum_of(x)
    return np.asarray(sum_of(x.astype("c16" if x.dtype.kind == "c" else "f8"))).astype(x.dtype)


@st.composite
def diagonals(draw):
    """A shape, and the offset and axes of a diagonal in it."""
    shape = draw(hnp.array_shapes(min_dims=2, max_dims=4, min_side=0, max_side=6))
    axes = draw(st.permutations(range(len(shape))))[:2]
    axes = [axis - len(shape) * draw(st.booleans()) for axis in axes]
    return shape, (draw(st.integers(-2, 2) | st.integers(-7, 7)), *axes)


@pytest.mark.one_in(3)
@every_type
@settings(max_examples=30)
@given(st.data(), diagonals(), seeds)
def test_trace_in_any_layout(dtype, data, diagonal, seed):
    shape, place = diagonal
    values = (any_bits if dtype.kind in "iu" else small_numbers)(shape, dtype, seed)
    x, expected = data.draw(stored(values)), in_double(lambda a: np.trace(a, *place), values)
    result = act.trace(x, *place)
    assert_identical(result, expected)
    assert isinstance(result, np.ndarray if len(shape) > 2 else np.generic)
    out = data.draw(stored(np.ones_like(np.asarray(expected)), writeable=True))
    assert act.trace(x, *place, out=out) is out
    assert_identical(out, expected)


@every_type
@pytest.mark.parametrize("shape", [(37, 5, 5), (2, 128, 128), (2, 129, 140), (300, 300)])
def test_short_and_long_diagonals(dtype, shape):
    x = small_numbers(shape, dtype)
    assert_identical(act.trace(x, 0, -2, -1), in_double(lambda a: np.trace(a, 0, -2, -1), x))


def test_narrow_types_neither_wrap_nor_stall():
    assert_identical(act.trace(np.full((2, 2), 200, np.uint8)), np.uint64(400))
    assert_identical(act.trace(np.eye(300, dtype=bfloat16)), bfloat16(300))
    assert_identical(act.trace(np.diag(np.float16([6e4, 6e4, -6e4]))), np.float16(6e4))


@pytest.mark.parametrize("length", [3, 100, 200])
@pytest.mark.parametrize(
    ("dtype", "bits", "tiny"), [("f2", 11, 2.0**-24), (bfloat16, 8, 2.0**-40), ("f4", 24, 2.0**-50)]
)
def test_it_rounds_once(dtype, bits, tiny, length):
    # Just above a tie, which a rounding on the way would turn into a tie and so round down.
    terms = np.pad([4, 4 * 2.0**-bits, tiny * 4], (0, length - 3)).astype(dtype)
    assert float(act.trace(np.diag(terms))) == 4 + 8 * 2.0**-bits


@pytest.mark.parametrize("length", [100, 1500])
def test_float64_error_stays_small(length):
    terms = np.random.default_rng(0).uniform(0, 1, length)
    exact = sum(map(Fraction, terms))
    assert abs(act.trace(np.broadcast_to(terms, (length, length))) / float(exact) - 1) < 1e-15


@pytest.mark.parametrize("length", [2, 200])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_special_values(dtype, length):
    x = np.full((3, length, length), np.nan, dtype)
    x[:, range(length), range(length)] = 1
    x[1:, 0, 0], x[2, 1, 1] = np.inf, -np.inf
    with np.errstate(all="raise"):
        result = act.trace(x, 0, 1, 2)
    np.testing.assert_array_equal(result.astype(float), [length, np.inf, np.nan])


@pytest.mark.parametrize("offset", HUGE)
def test_any_integer_is_an_offset(offset):
    assert_identical(act.trace(np.ones((3, 3), "f4"), offset), np.float32(0))
    assert_identical(act.trace(np.ones((3, 3, 2)), offset), np.zeros(2))
    assert_identical(act.trace_bwd(1.0, (3, 3), offset), np.zeros((3, 3)))
    assert act.trace(np.ones((3, 3)), np.array(1)) == 2


@pytest.mark.parametrize("have", ["?", "u1", "i8", "f2", "f8"])
@pytest.mark.parametrize("want", ["?", "i1", "u8", "f2", "f4", "c16"])
def test_dtype_casts_each_element_first(have, want):
    x = np.random.default_rng(0).uniform(0, 100, (5, 5, 3)).astype("f4").astype(have)
    is_float = np.dtype(want).kind in "fc"
    expected = in_double(np.trace, x.astype(want)) if is_float else np.trace(x, dtype=want)
    assert_identical(act.trace(x, dtype=want), expected)


@pytest.mark.parametrize(("have", "want"), [("f4", "f8"), ("c8", "c16"), ("f2", "f4")])
def test_a_wider_out_keeps_the_precision(have, want):
    x = np.diag([1, 2.0**-24 if have != "f2" else 2.0**-20]).astype(have)
    assert_identical(act.trace(x, out=np.zeros((), want)), np.trace(x.astype(want)))


@pytest.mark.parametrize(("have", "want"), [("i1", "f4"), ("u1", "i2"), ("?", "u1"), ("f4", "c8")])
def test_out_of_another_kind(have, want):
    x = np.full((3, 3, 2), 100).astype(have)
    assert_identical(act.trace(x, out=np.zeros(2, want)), np.trace(x, out=np.zeros(2, want)))


def test_out_may_be_part_of_the_input():
    x = small_numbers((3, 3, 8), "f4")
    expected = np.trace(x)
    assert_identical(act.trace(x, out=x[2, 2, ::-1]), expected)


@pytest.mark.one_in(2)
@every_type
@settings(max_examples=15)
@given(st.data(), diagonals(), seeds)
def test_trace_bwd_spreads_dy_along_the_diagonal(dtype, data, diagonal, seed):
    shape, (offset, *axes) = diagonal
    expected = np.zeros(shape, dtype)
    matrices = np.moveaxis(expected, axes, (-2, -1))
    dy = any_bits(matrices.shape[:-2][data.draw(st.integers(0, 1)) :], dtype, seed)
    matrices[..., np.eye(*matrices.shape[-2:], offset, bool)] = dy[..., None]
    assert_identical(act.trace_bwd(data.draw(stored(dy)), shape, offset, *axes), expected)


@pytest.mark.one_in(3)
@every_type
@settings(max_examples=15)
@given(st.data(), seeds)
def test_where_bwd_sums_over_the_broadcast_axes(dtype, data, seed):
    shapes = hnp.mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_side=5, max_dims=3)
    (cond_shape, *shapes), full = data.draw(shapes)
    dy, cond = small_numbers(full, dtype, seed), any_bits(cond_shape, bool, seed)
    gradients = act.where_bwd(data.draw(stored(dy)), data.draw(stored(cond)), *shapes)
    for gradient, shape, chosen in zip(gradients, shapes, (cond, ~cond), strict=True):
        terms = np.where(chosen, dy, np.zeros((), dtype))
        added = len(full) - len(shape)
        axes = (*range(added), *(added + i for i, extent in enumerate(shape) if extent == 1))
        if terms.size != np.prod(shape) or (not terms.size and terms.shape != shape):
            terms = in_double(lambda a, axes=axes: a.sum(axes), terms)
        assert_identical(np.asarray(gradient).astype(terms.dtype), np.reshape(terms, shape))
        assert dtype.kind in "biu" or gradient.dtype == dtype


def test_where_bwd_adds_in_double_precision_and_ignores_what_was_not_chosen():
    dy = np.ones((40, 101), np.float16)
    dy[:, 0] = np.nan
    dx, _ = act.where_bwd(dy, np.arange(101) > 0, (), dy.shape)
    assert_identical(dx, np.float16(4000))
