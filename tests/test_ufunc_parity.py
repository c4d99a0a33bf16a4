"""Arrays and keywords mean what they do for a NumPy ufunc.

The ops here are exact, so NumPy's own square, multiply and clip say what every bit should be.
"""

from math import prod

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from ml_dtypes import bfloat16

import actkern as act
from tests.harness import assert_same_bits, normal
from tests.sampling import examples

FLOATS = ["f2", "f4", "f8"]
PAIRS = [(act.square, np.square), (act.exp_bwd_use_dst, np.multiply)]
multiply = act.exp_bwd_use_dst


@pytest.fixture(params=[1, 3], ids="{} threads".format)
def threads(request, eager_threads):
    act.set_num_threads(request.param)


@st.composite
def layouts(draw, shape, dtypes):
    """A function that makes an array: any strides, order of axes, byte order and alignment."""
    dtype = np.dtype(draw(st.sampled_from(dtypes))).newbyteorder(draw(st.sampled_from("===S")))
    axes = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, -1, 2, -3])) for _ in shape]
    offset, seed = draw(st.sampled_from([0, 0, 1])), draw(st.integers(0, 99))
    padded = [shape[axis] * abs(step) for axis, step in zip(axes, steps, strict=True)]

    def make():
        memory = np.zeros(offset + prod(padded) * dtype.itemsize, np.uint8)
        array = memory[offset:].view(dtype).reshape(padded)
        array[...] = normal(padded, seed=seed).clip(0 if dtype.kind == "b" else -9, 9)
        return array[(*(slice(None, None, step) for step in steps), ...)].transpose(
            np.argsort(axes)
        )

    return make


def memory_of(array):
    return array if array.base is None else array.base


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning:tests")  # NumPy's own
@settings(max_examples=examples(600))
@given(st.data())
def test_any_layout_with_any_keywords(data):
    op, ufunc = data.draw(st.sampled_from(PAIRS))
    shapes = hnp.mutually_broadcastable_shapes(num_shapes=4, min_side=0, max_side=5, max_dims=3)
    shapes, full = data.draw(shapes)
    inputs = [data.draw(layouts(shape, FLOATS))() for shape in shapes[: ufunc.nin]]
    for array in inputs:
        array.flags.writeable = False
    optional = {
        "dtype": st.sampled_from(FLOATS),
        "casting": st.sampled_from(["no", "equiv", "safe", "same_kind", "unsafe"]),
        "order": st.sampled_from("KACF"),
        "where": st.booleans() | layouts(shapes[2], ["?"]).map(lambda make: make()),
    }
    keywords = data.draw(st.fixed_dictionaries({}, optional=optional))
    make_out = data.draw(st.just(lambda: None) | layouts(full, [*FLOATS, "i4", "c16"]))
    ours, theirs = make_out(), make_out()
    try:
        with np.errstate(all="ignore"):
            expected = ufunc(*inputs, out=theirs, **keywords)
    except TypeError:
        with pytest.raises(TypeError, match="cannot cast"):
            op(*inputs, out=ours, **keywords)
        return
    got = op(*inputs, out=ours, **keywords)
    if ours is not None:
        assert got is ours
        assert memory_of(ours).tobytes() == memory_of(theirs).tobytes()
        return
    assert type(got) is type(expected)
    assert_same_bits(got, np.where(keywords.get("where", True), expected, 0))
    assert got.flags.c_contiguous == expected.flags.c_contiguous
    assert got.flags.f_contiguous == expected.flags.f_contiguous


@settings(max_examples=300)
@given(st.data())
def test_any_overlap_is_as_if_the_inputs_were_copied(data):
    length = data.draw(st.sampled_from([3, 47, 100, 400, 2500, 70_000]))
    memory = normal(2 * length + 60, data.draw(st.sampled_from(FLOATS)))
    view = st.tuples(st.integers(0, 60), st.sampled_from([1, 1, 1, 2, -1]))
    places = [np.s_[a : a + length * abs(b)] for a, b in (data.draw(view) for _ in range(3))]
    steps = [data.draw(st.sampled_from([1, 1, 1, -1])) for _ in places]

    def views(array):
        spans = [array[place] for place in places]
        return [span[:: span.size // length * s] for span, s in zip(spans, steps, strict=True)]

    where = data.draw(st.sampled_from([True, True, normal(length) > 0]))
    expected = memory.copy()
    np.multiply(*views(memory)[:2], out=views(expected)[2], where=where)
    multiply(*views(memory), **{} if where is True else {"where": where})
    assert_same_bits(memory, expected)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("side", [4, 600])
@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a.ravel()[:-1], a.ravel()[:-1], a.ravel()[1:]),
        lambda a: (a.ravel()[1:], a.ravel()[1:], a.ravel()[:-1]),
        lambda a: (a, a, a),
        lambda a: (a.T, a, a),
        lambda a: (a[::-1], a, a),
        lambda a: (a[1], a, a),
        lambda a: (a[:, 1:2], a, a),
        lambda a: (a[1, 1, ...], a, a),
        lambda a: (a[:, ::2], a[:, ::2], a[:, 1::2]),
        lambda a: (a.view("f2")[:, 1 : len(a) + 1].view("i2"), a, a),
    ],
)
def test_overlap_in_small_and_large_arrays(side, views):
    for _ in range(2):
        memory, expected = normal((side, side)), normal((side, side))
        np.multiply(*views(memory)[:2], out=views(expected)[2])
        multiply(*views(memory))
        assert_same_bits(memory, expected)


@pytest.mark.parametrize("size", [9, 100_000])
def test_a_parameter_may_be_an_element_of_out(size):
    x = -np.abs(normal(size))
    expected = x * x[0]
    assert_same_bits(act.relu(x, x, alpha=x[0, ...]), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int8])
@pytest.mark.parametrize("step", [1, 2])
def test_every_length_round_a_group_a_buffer_and_an_aligned_start(dtype, step):
    x = normal(4600, dtype)[::step]
    cases = [(length, 1) for length in [*range(200), *range(376, 440), *range(760, 776)]]
    cases += [(length, length % 17) for length in range(2040, 2250)]
    cases += [(2048, start) for start in range(65)]
    for length, start in cases:
        place = np.s_[start : start + length * step : step]
        memory = np.full(4700, 77, dtype)
        expected = memory.copy()
        expected[place] = np.square(x[:length])
        act.square(x[:length], memory[place])
        assert memory.tobytes() == expected.tobytes(), (length, start)
        memory[place] = x[:length]
        act.square(memory[place], memory[place])
        assert memory.tobytes() == expected.tobytes(), (length, start)


@pytest.mark.parametrize(
    "operands",
    [
        (2.0, 3.0),
        (2, [1.5, 2.5]),
        ([[1.0], [2.0]], (3, 4)),
        ([], 1.0),
        (np.float32(2), 3.0),
        (np.array(2, "f4"), np.array(3, "f4")),
        (np.ones(2, "f4"), [1, 2]),
        (np.ones(2, "f4"), range(2)),
        (np.ones((0, 3), "f4"), np.ones(3, "f4")),
        (memoryview(np.ones(2, "f4")), 2),
    ],
)
def test_lists_scalars_and_empty_arrays(operands):
    for out in (None, None, ...):
        got, expected = multiply(*operands, out=out), np.multiply(*operands, out=out)
        assert type(got) is type(expected)
        assert_same_bits(got, expected)


def test_out_may_be_a_tuple_or_wider_than_the_inputs():
    out = np.zeros((2, 3))
    assert act.square([1.0, 2, 3], out=(out,), where=[True, False, True]) is out
    assert out.tolist() == [[1, 0, 9]] * 2


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("shape", "low", "high"),
    [
        ((50_001, 3), (3,), ()),
        ((50_001, 3), (50_001, 1), (1, 3)),
        ((3, 50_001), (3, 1), (50_001,)),
        ((37, 64, 7, 7), (64, 1, 1), (1, 1, 1, 1)),
        ((37, 64, 7, 7), (1, 64, 1, 1), (7,)),
        ((37, 64, 7, 7), (37, 1, 7, 1), (37, 64, 7, 7)),
        ((9, 4, 50, 50), (4, 1, 1), (1, 50, 50)),
        ((200, 1, 600), (600,), (1, 1)),
        ((2,) * 17, (2, 1, 2), (2,)),
        ((400, 1), (1, 400), ()),
    ],
)
def test_large_broadcasts(shape, low, high, order):
    x, low, high = np.asarray(normal(shape), order=order), normal(low, seed=1), normal(high, seed=2)
    expected = np.minimum(np.maximum(x, low), high)
    for _ in range(2):
        assert_same_bits(act.clip(x, low, high), expected)
    for out in (np.empty(expected.shape, "f4"), np.empty((2, *expected.shape), "f4", order)):
        assert_same_bits(act.clip(x, low, high, out), np.broadcast_to(expected, out.shape))
    if x.shape == expected.shape:
        assert_same_bits(act.clip(x, low, high, x), expected)
    assert np.getbufsize() == 8192


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("order", "KCFA")
def test_large_calls_with_casts_masks_and_orders(order):
    dy, y = normal((300, 400), ">f8").T, normal((400, 600), "f2")[::-1, ::2]
    for keywords in ({}, {"where": normal(300) > 0}, {"dtype": "f4"}):
        expected = np.multiply(dy, y, out=None, order=order, **keywords)
        got = multiply(dy, y, order=order, **keywords)
        assert got.strides == expected.strides
        assert_same_bits(got, np.where(keywords.get("where", True), expected, 0))
    x = normal((300, 400)).T
    assert act.square(x, order=order).strides == np.square(x, order=order).strides


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("dtype", [np.float32, bfloat16])
def test_results_beyond_the_cache(dtype):
    itemsize = np.dtype(dtype).itemsize
    x = np.resize(normal(1009, dtype), 2**25 // itemsize + 77)
    expected = np.resize(np.square(x[:1009]), x.size).view(np.uint8)
    for offset in (16, 16 + itemsize, 17):
        memory = np.zeros(x.nbytes + 64, np.uint8)
        act.square(x, memory[offset : offset + x.nbytes].view(dtype))
        assert np.array_equal(memory[offset : offset + x.nbytes], expected)
        assert not memory[:offset].any() and not memory[offset + x.nbytes :].any()


def test_a_repeated_call_sees_every_change_of_its_arguments():
    x, mutable, listed = -np.abs(normal(6)), np.array(2, "f4"), [2.0]
    alphas = [0.5, np.full(6, 3, "f4"), 0.25, np.full(6, 5.0), mutable, listed, 2, True, -1.0]
    for turn in range(3):
        mutable[...] = listed[0] = turn + 2
        for alpha in alphas:
            for operand in (x, x[::-1], x.astype("f8"), x.astype(">f4"), x[None]):
                expected = operand * np.asarray(alpha, operand.dtype)
                assert_same_bits(act.relu(operand, alpha=alpha), expected)
                assert_same_bits(act.relu(operand, np.empty_like(expected), alpha=alpha), expected)


def test_a_new_scalar_at_a_freed_address_is_not_taken_for_the_old():
    x = np.float32([-1])
    assert [act.relu(x, alpha=i / 4)[0] for i in range(1, 700)] == [-i / 4 for i in range(1, 700)]


def test_equal_sizes_may_still_broadcast():
    column, row = normal((300, 1)), normal((1, 300), seed=1)
    multiply(row, row)
    assert_same_bits(multiply(column, row), column * row)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("size", [4, 100_000])
def test_casts_never_warn(size):
    x = np.resize([1e300, np.nan, 1e-300, -1], size)
    with np.errstate(all="raise"):
        assert act.square(x, dtype="f4")[0] == np.inf
        assert act.square(x, np.empty(size, "f2"))[0] == np.inf
        assert act.square(x, np.empty(size, "i4"), casting="unsafe")[3] == 1
        assert act.relu(x.astype("f8", copy=False)[3::4], alpha=1e300, dtype="f4")[0] == -np.inf
