"""tril, triu and where choose the bits that NumPy chooses."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from ml_dtypes import bfloat16

import actkern as act
from tests.matrix_inputs import HUGE, TYPES, any_bits, assert_identical, seeds, stored
from tests.sampling import examples

every_type = pytest.mark.parametrize("dtype", TYPES, ids=str)
batches = hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3)
sides = st.integers(0, 9) | st.sampled_from([16, 17, 64, 67, 130])
SIDES = {True: (act.tril, np.tril), False: (act.triu, np.triu)}


@pytest.mark.one_in(3)
@every_type
@settings(max_examples=examples(40))
@given(st.data(), batches, sides, sides, st.booleans(), seeds)
def test_a_triangle_in_any_layout(dtype, data, batch, rows, columns, lower, seed):
    values = any_bits((*batch, rows, columns), dtype, seed)
    x, k = data.draw(stored(values)), data.draw(st.integers(-rows - 1, columns + 1))
    op, reference = SIDES[lower]
    expected = reference(values, k)
    result = op(x, k)
    assert_identical(result, expected)
    assert result.dtype.isnative and not np.shares_memory(result, x)
    out = data.draw(stored(any_bits(values.shape, dtype, seed + 1), writeable=True))
    assert act.tril_triu(x, k, lower, out=out) is out
    assert_identical(out, expected)
    assert_identical(x, values)
    out[...] = values
    assert_identical(op(out, k, out=out), expected)


@pytest.mark.parametrize("lower", SIDES)
@pytest.mark.parametrize(
    "shape", [(2, 40, 128), (70, 65), (50, 191), (900, 5), (3, 1, 4100), (2, 9, 300)]
)
def test_the_edge_at_every_byte_of_a_row(shape, lower):
    op, reference = SIDES[lower]
    x = any_bits(shape, "u1") | 1
    for k in range(-shape[-2] - 1, shape[-1] + 2, max(shape) // 8):
        padded = np.full(x.size + 128, 7, "u1")
        out = padded[64:-64].reshape(shape)
        assert_identical(op(x, k, out=out), reference(x, k))
        assert (padded[:64] == 7).all() and (padded[-64:] == 7).all()


@pytest.mark.parametrize("lower", SIDES)
@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8", "c16"])
def test_part_of_a_wide_matrix(dtype, lower):
    op, reference = SIDES[lower]
    x = any_bits((2, 9, 1200), dtype)[..., 3:-60]
    for k in (-4, 500):
        assert_identical(op(x, k), reference(x, k))
        assert_identical(op(x.mT, -k), reference(x.mT, -k))


@pytest.mark.parametrize("k", HUGE)
def test_any_integer_is_a_diagonal(k):
    x = np.ones((3, 3), np.float32)
    assert_identical(act.tril(x, k), x * (k > 0))
    assert_identical(act.triu(x, k), x * (k < 0))


@pytest.mark.parametrize("k", [np.array(1), np.uint64(1), np.int8(-128), np.array(1, "u1"), True])
def test_k_may_be_any_kind_of_integer(k):
    x = any_bits((3, 200), "f4")
    assert_identical(act.triu(x, k), np.triu(x, int(k)))


def test_what_is_masked_leaves_no_trace():
    assert_identical(act.triu(np.full((2, 2), -np.inf), 1), [[0, -np.inf], [0, 0]])
    assert_identical(act.where([True, False], [1.0, np.nan], [np.inf, -0.0]), [1.0, -0.0])


@pytest.mark.parametrize("x", [[1, 2, 3], [], [[1.5, 2], [3, 4]], np.broadcast_to(2, (2, 3, 40))])
def test_vectors_lists_and_broadcast_matrices(x):
    for op, reference in SIDES.values():
        assert_identical(op(x, -1), reference(x, -1))


def test_an_empty_stack_of_huge_matrices():
    assert act.tril(np.empty((0, 10**9, 10**9), "u1")).shape == (0, 10**9, 10**9)


def test_out_may_be_larger_or_of_a_wider_type():
    x = np.arange(12, dtype="i2").reshape(3, 4)
    out = act.tril(x, out=np.ones((2, 3, 4)))
    assert_identical(out, np.stack([np.tril(x)] * 2).astype(float))
    assert_identical(act.where(x > 4, x, 1, out=out)[1], np.where(x > 4, x, 1.0))


@pytest.mark.parametrize("side", [4, 70, 300])
@pytest.mark.parametrize(
    "shifted",
    [lambda a: a[1:], lambda a: a[:-1].mT, lambda a: a[:-1, ::-1], lambda a: a[::-1][1:]],
    ids=["shifted", "transposed", "flipped", "reversed"],
)
def test_overlap_is_as_if_the_inputs_were_copied(side, shifted):
    original = any_bits((3, side, side), "f4")
    cond = any_bits((side, side), bool)
    for ours, theirs in [*SIDES.values(), (act.where, np.where)]:
        memory, before = original.copy(), (cond, np.float32(1)) * (ours is act.where)
        ours(*before, memory[:-1], out=shifted(memory))
        assert_identical(shifted(memory), theirs(*before, original[:-1]))


@pytest.mark.one_in(3)
@every_type
@settings(max_examples=examples(30))
@given(st.data(), seeds)
def test_where_with_any_broadcasting(dtype, data, seed):
    shapes, full = data.draw(
        hnp.mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_side=7, max_dims=3)
        | sides.map(lambda side: ([(3, side)] * 3, (3, side)))
    )
    kinds = bool, dtype, dtype
    values = [any_bits(shapes[i], kinds[i], seed + i) for i in range(3)]
    cond, x, y = (data.draw(stored(each)) for each in values)
    expected, result = np.where(*values), act.where(cond, x, y)
    assert type(result) is np.ndarray
    assert_identical(result, expected)
    out = data.draw(stored(any_bits(full, dtype), writeable=True))
    assert act.where(cond, x, y, out=out) is out
    assert_identical(out, expected)
    out[...] = x
    assert_identical(act.where(cond, out, y, out=out), expected)


def test_where_promotes_as_numpy_does():
    cond, types = np.array([True, False]), [each for each in TYPES if each != bfloat16]
    for x in (np.array([1, 0], each) for each in types):
        for y in [*(np.array([0, 1], each) for each in types), True, 3, 2.5, 1j, np.float32(2)]:
            assert_identical(act.where(cond, x, y), np.where(cond, x, y))
    for x, y in [(1, 2), (1, 2.5), (True, False), (True, 2), (1j, 2), ([1, 2], [0.5])]:
        assert_identical(act.where(cond, x, y), np.where(cond, x, y))


@pytest.mark.parametrize(
    ("other", "dtype"),
    [(2, bfloat16), (0.5, bfloat16), (np.float16(2), "f4"), (np.int16(2), "f4"), (1j, "c8")],
)
def test_bfloat16_is_a_peer_of_float16(other, dtype):
    result = act.where([True, False], np.array([3, 3], bfloat16), other)
    assert_identical(result, np.array([3, other]).astype(dtype))


@pytest.mark.parametrize(
    "cond",
    [
        [0.0, -0.0, np.nan, 1e-320],
        np.array([0, 256, -(2**40), 1]),
        np.array([0, 1j, 1, 0], "c8"),
        np.array([0, 0.5, -0.0, 2], bfloat16),
        np.array([0, 2, 128, 1], "u1").view(bool),
        ["", "a", "", "0"],
        [None, 1, 0, "a"],
        0,
    ],
    ids=str,
)
def test_a_condition_of_any_type(cond):
    x = np.arange(1.0, 5)
    assert_identical(act.where(cond, x, -x), np.where(cond, x, -x))


def test_c_long_long_is_an_integer_like_any_other():
    x = np.arange(8, dtype=np.longlong).reshape(2, 2, 2)
    assert_identical(act.where(x > 2, x, -x), np.where(x > 2, x, -x))
    assert_identical(act.tril(x), np.tril(x))
    assert_identical(act.trace(x), np.trace(x))


@pytest.mark.parametrize(
    ("dtype", "number"),
    [("u1", 256), ("u1", -1), ("i8", 2**63), ("f2", 10**5), ("f8", 10**400), ("c8", 10**39)],
)
def test_a_python_integer_that_does_not_fit(dtype, number):
    with pytest.raises(OverflowError, match=f"where: y=.* does not fit {np.dtype(dtype)}"):
        act.where([True], np.ones(1, dtype), number)


@pytest.mark.parametrize("number", [0, -0.0, 2**24 + 1, 2**60, 0.1, 1e-42, 1e39, -np.inf, np.nan])
def test_a_python_number_is_rounded_to_the_other_branch(number):
    cond, x = np.array([True, False]), np.float32([1, 2])
    with np.errstate(all="ignore"):
        rounded = np.float32(number)
    with np.errstate(all="raise"):
        assert_identical(act.where(cond, x, number), np.where(cond, x, rounded))
        assert_identical(act.where(cond, number, x), np.where(cond, rounded, x))


def test_the_largest_integers_that_fit():
    assert act.where(False, np.ones(1, "u8"), 2**64 - 1)[0] == 2**64 - 1
    assert act.where(False, np.ones(1, "i1"), -128)[0] == -128
    assert act.where(False, np.ones(1, "f4"), 1e300)[0] == np.inf


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [1, 3, 40])
@pytest.mark.parametrize("dtype", ["u1", "f4", "c16"])
def test_where_with_a_condition_for_each_long_row(dtype, rows, order):
    cond, x = np.arange(rows)[:, None] % 3 == 0, any_bits((rows, 301), np.dtype(dtype))
    x = np.asarray(x, order=order)
    for y in (x[::-1], x[-1], 7):
        assert_identical(act.where(cond, x, y), np.where(cond, x, y))
    expected = np.where(~cond, x, 7)
    assert_identical(act.where(~cond, x, 7, out=x), expected)
