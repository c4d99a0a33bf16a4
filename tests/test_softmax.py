"""softmax, log_softmax and their gradients on NumPy arrays."""

import pickle
import tracemalloc
from math import inf, nan

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import special

import actkern as act
from reference.inputs import FLOAT_TYPES, HALF_TYPES
from reference.softmax import assert_backward, assert_forward
from tests.harness import assert_same_bits, assert_same_sums, normal, run_python

FORWARD, BACKWARD = ("softmax", "log_softmax"), ("softmax_bwd", "log_softmax_bwd")
MASKED = {"softmax": 0, "log_softmax": -inf}
# Around each vector width, each group of vectors and each change of layout.
LENGTHS = (1, 2, 3, 7, 8, 9, 14, 15, 16, 17, 31, 33, 63, 64, 65, 100, 129, 512, 513, 2100)
forward, backward = (pytest.mark.parametrize("name", names) for names in (FORWARD, BACKWARD))
every_op = pytest.mark.parametrize("name", FORWARD + BACKWARD)
wide_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])
# Rows for each way of laying out the lanes.
layouts = pytest.mark.parametrize("shape", [(70, 6), (7, 37), (5, 600)])


def operands(name, shape, dtype=np.float32, axis=-1):
    x = normal(shape, np.float64)
    if name in FORWARD:
        return (x.astype(dtype),)
    y = getattr(special, name.removesuffix("_bwd"))(x, axis=axis)
    return normal(shape, dtype, seed=1), y.astype(dtype)


def check(name, *arrays, **settings):
    got = getattr(act, name)(*arrays, **settings)
    (assert_forward if name in FORWARD else assert_backward)(name, got, *arrays, **settings)
    return got


def random_mask(shape):
    return normal(shape, seed=2) > -0.5


@pytest.mark.one_in(2)
@every_op
@wide_types
def test_bounds_at_every_length(name, dtype):
    for length in LENGTHS:
        for rows in (3, 67) if length < 20 else (6,):
            assert check(name, *operands(name, (rows, length), dtype)).dtype == dtype


@pytest.mark.one_in(2)
@every_op
@pytest.mark.parametrize("dtype", HALF_TYPES)
def test_a_16_bit_result_is_the_float32_one_rounded(name, dtype, target):
    for length in (5, 77, 600):
        arrays = operands(name, (3, length), dtype)
        single = getattr(act, name)(*(array.astype(np.float32) for array in arrays))
        half = check(name, *arrays)
        if target == "cpu":  # a GPU's approximate instructions may tip a rounding, within the bound
            assert_same_bits(half, single.astype(dtype))


@every_op
@pytest.mark.cpu_only
def test_the_error_does_not_grow_with_the_row(name):
    check(name, *operands(name, (1, 600_001)))
    if name in FORWARD:  # equal terms round the same way every time
        x = np.full(600_001, -0.1, np.float32)
        x[5] = 0
        check(name, x)
        check(name, x[:400_000].reshape(-1, 20), axis=0)


@pytest.mark.cpu_only
def test_a_row_of_more_terms_than_float32_can_count():
    x = np.full(2**26, -0.37, np.float32)
    exact = 1 / (1 + (x.size - 1) * np.exp(float(x[0])))
    x[0] = 0
    assert abs(act.softmax(x, out=x)[0] - exact) <= 8 * np.spacing(np.float32(exact))


@forward
@wide_types
@pytest.mark.parametrize("scale", [1, 0.125, 0.3, -1, -1.702, 10, 0, -0.0, 1e-30])
def test_scales_tails_and_offsets(name, dtype, scale):
    reach = -np.log(np.finfo(dtype).smallest_subnormal) / abs(scale or 1)
    random = np.random.default_rng(0)
    for length in (5, 150):
        tails = random.uniform(-1.2 * reach, 0, (20, length))
        tails[:, 0] = 0
        for x in (tails, -tails, 1e4 + normal(tails.shape), 1e-20 * normal(tails.shape)):
            check(name, x.astype(dtype), scale=scale)


@backward
@pytest.mark.parametrize("scale", [0.125, -1.702, 0])
def test_gradients_with_a_scale(name, scale):
    check(name, *operands(name, (5, 70)), scale=scale)


@forward
@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_nothing_overflows_inside(name, dtype):
    top = float(ml_dtypes.finfo(dtype).max)
    x = np.array([[top, -top, 0], [top, top, top], [-top, -top, -top]], dtype)
    for scale in (1, -1, 0.25, 1000, 4 / top, 0):
        check(name, x, scale=scale)


@wide_types
def test_log_softmax_keeps_the_tiny_value_of_a_dominant_element(dtype):
    gaps = np.linspace(10, -np.log(np.finfo(dtype).smallest_subnormal), 200)
    for length in (2, 70):
        x = (0.37 - gaps[:, None] - abs(normal((200, length)))).astype(dtype)
        x[:, 1] = 0.37
        assert (check("log_softmax", x)[:150, 1] < 0).all()
        check("log_softmax", x, scale=0.7)


@every_op
def test_every_axis(name):
    for axis in range(-3, 3):
        check(name, *operands(name, (5, 19, 70), axis=axis), axis=axis)


@pytest.mark.one_in(2)
@forward
@layouts
def test_masks(name, shape):
    x, mask = normal((2, *shape)), random_mask((2, *shape))
    mask[0, 1] = False
    for where in (mask, mask[1], mask[:, :1], mask[..., :1], False, np.True_, mask[1, 0].tolist()):
        expected = check(name, x, where=np.array(where), scale=-0.5)
        spoilt = np.where(where, x, np.resize(np.float32([nan, inf, -inf, 3e38]), x.shape))
        assert_same_bits(getattr(act, name)(spoilt, where=where, scale=-0.5), expected)
    check(name, x[0], where=mask)
    check(name, x, axis=1, where=mask)


@pytest.mark.one_in(2)
@forward
@pytest.mark.parametrize("shape", [(1, 1), (3, 9, 9), (2, 70, 70), (30, 20), (5, 600), (530, 530)])
@pytest.mark.parametrize("causal", ["upper_left", "lower_right"])
def test_causal_is_the_mask_of_tril(name, shape, causal):
    op, x, mask = getattr(act, name), normal(shape), random_mask(shape[-1])
    below = np.tri(*shape[-2:], (shape[-1] - shape[-2]) * (causal == "lower_right"), bool)
    expected = check(name, x, causal=causal)
    assert_same_sums(op(x, where=below), expected)
    assert_same_bits(op(np.where(below, x, nan), causal=causal), expected)
    assert_same_sums(op(np.asfortranarray(x), causal=causal), expected)
    assert_same_sums(op(x, (-2, -1), causal=causal), op(x, (-2, -1), where=below))
    check(name, x, axis=-2, causal=causal)
    if name == "softmax":
        check(name, x, causal=causal, where=mask)
    if shape[-1] == shape[-2]:
        assert_same_bits(op(x, causal=True), expected)


@forward
@layouts
@pytest.mark.parametrize(("poison", "scale"), [(nan, 1), (inf, 1), (-inf, -2), (inf, 0), (nan, 0)])
def test_nan_or_infinity_spoils_just_its_row(name, shape, poison, scale):
    op, x, mask = getattr(act, name), normal(shape), np.arange(shape[1]) != 2
    clean = op(x, scale=scale), op(x, where=mask, scale=scale)
    x[0, 0] = x[1, -1] = x[2, 3] = poison
    x[3] = -inf * np.copysign(1, scale)
    x[3, 1] = poison
    clean[0][:4], clean[1][:4] = nan, np.where(mask, nan, MASKED[name])
    assert_same_bits(op(x, scale=scale), clean[0])
    assert_same_bits(op(x, where=mask, scale=scale), clean[1])


@forward
@layouts
@pytest.mark.parametrize("scale", [1, 0, -1])
def test_minus_infinity_is_masked(name, shape, scale):
    mask = random_mask(shape)
    mask[1] = False
    x = np.where(mask, normal(shape), -inf if scale >= 0 else inf)
    assert_array_equal(check(name, x, scale=scale)[~mask], MASKED[name])


@forward
@pytest.mark.parametrize("scale", [nan, inf, -inf, 1e300])
def test_a_scale_that_is_not_finite_gives_nan(name, scale):
    y = getattr(act, name)(np.float32([1, 2, 3]), where=[True, True, False], scale=scale)
    assert_same_bits(y, np.float32([nan, nan, MASKED[name]]))


@forward
@layouts
def test_masked_elements_get_no_gradient_and_give_none(name, shape):
    mask, dy = random_mask(shape), normal(shape, seed=1)
    mask[1] = False
    y = getattr(act, name)(normal(shape), where=mask)
    expected = check(f"{name}_bwd", dy, y)
    assert_array_equal(expected[~mask], 0)
    for poison in (nan, inf):
        assert_same_bits(getattr(act, f"{name}_bwd")(np.where(mask, dy, poison), y), expected)
    y[0, mask[0]] = nan
    expected[0, mask[0]] = nan
    assert_same_bits(getattr(act, f"{name}_bwd")(dy, y), expected)


def rearranged(x):
    """The same values, laid out in other ways."""
    yield np.asfortranarray(x)
    yield np.repeat(x, 2, -1)[:, ::2]
    yield np.repeat(x, 3, 0)[::3]
    yield x[::-1, ::-1].copy()[::-1, ::-1]
    yield x.astype(x.dtype.newbyteorder())
    yield np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


@pytest.mark.one_in(4)
@every_op
@pytest.mark.parametrize("length", [3, 14, 40, 64, 200, 700, 4200])
def test_bits_do_not_depend_on_layout_or_neighbours(name, length):
    op, arrays = getattr(act, name), operands(name, (70, length))
    expected = op(*arrays)
    for others in zip(*map(rearranged, arrays), strict=True):
        assert_same_sums(op(*others), expected)
    for out in rearranged(np.zeros_like(expected)):
        if out.flags.writeable:
            assert op(*arrays, out=out) is out
            assert_same_sums(out.astype(np.float32), expected)
    assert_same_sums(op(*(a.T.copy() for a in arrays), axis=0), expected.T)
    assert_same_sums(op(*(a[69] for a in arrays)), expected[69])
    assert_same_sums(op(*(a[1:4] for a in arrays)), expected[1:4])


@every_op
@layouts
def test_in_place_and_overlapping(name, shape):
    op, arrays = getattr(act, name), operands(name, shape)
    expected, size = op(*arrays), arrays[0].size
    for position in range(len(arrays)):
        for shift in (0, 1, -1, shape[1]):
            memory = np.zeros(3 * size, np.float32)
            source, out = (memory[size + s : 2 * size + s].reshape(shape) for s in (0, shift))
            source[...] = arrays[position]
            op(*arrays[:position], source, *arrays[position + 1 :], out=out)
            assert_same_bits(out, expected)


def test_out_may_be_the_transpose_of_x():
    x = normal((40, 40))
    expected = check("softmax", x, causal=True)
    assert_same_bits(act.softmax(x, causal=True, out=x.T), expected)


@layouts
def test_nothing_beside_out_is_written(shape):
    frame = np.full((shape[0] + 2, shape[1] + 2), 7, np.float32)
    act.softmax(normal(shape), causal="upper_left", out=frame[1:-1, 1:-1])
    assert (frame == 7).sum() == frame.size - shape[0] * shape[1]


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((90_001, 10), {}),
        ((3, 300_000), {}),
        ((3, 601, 601), {"causal": True}),
        ((301, 3001), {"axis": 0}),
        ((7, 2001, 70), {"where": random_mask(70)}),
    ],
)
def test_bits_do_not_depend_on_threads(shape, settings):
    before, x = act.get_num_threads(), normal(shape)
    try:
        act.set_num_threads(1)
        expected = act.softmax(x, **settings)
        act.set_num_threads(3)
        assert_same_bits(act.softmax(x, **settings), expected)
        assert_same_bits(act.softmax(x, **settings, out=x), expected)
    finally:
        act.set_num_threads(before)


@pytest.mark.cpu_only
def test_no_temporary_has_the_size_of_the_input():
    x = normal((4, 1024, 1024))
    out, mask, double = np.empty_like(x), random_mask(1024), x.astype(float)
    calls = [
        lambda: act.softmax(x, out=out),
        lambda: act.softmax(out, out=out, causal=True),
        lambda: act.softmax(x, 1, out=out, causal=True),
        lambda: act.softmax(x[..., ::-1], out=out.swapaxes(1, 2), where=mask),
        lambda: act.softmax(x, out=double),
        lambda: act.softmax(double, out=out, dtype=np.float32),
        lambda: act.softmax_bwd(x[0, 0], out, out=out),
    ]
    for call in calls:
        call()
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < x.nbytes / 32


def test_types():
    x = np.arange(6).reshape(2, 3)
    for given, expected in [(bool, np.float32), (np.uint8, np.float32), (np.int64, np.float64)]:
        assert check("softmax", x.astype(given)).dtype == expected
    assert check("softmax", x.tolist()).dtype == np.float64
    half, brain = (x.astype(dtype) / 8 for dtype in HALF_TYPES)
    assert check("softmax_bwd", half, brain.astype(HALF_TYPES[1])).dtype == np.float32
    assert check("softmax_bwd", 2.0, half).dtype == np.float16
    assert check("softmax", half, scale=np.float64(0.1)).dtype == np.float16


@pytest.mark.parametrize(("given", "wanted"), [("f8", "f4"), ("f4", "f2"), ("f2", "f4")])
def test_dtype_casts_the_input_and_out_casts_the_result(given, wanted):
    x = normal((3, 20), given)
    assert_same_bits(act.softmax(x, dtype=wanted), act.softmax(x.astype(wanted)))
    assert_same_bits(act.softmax(x, out=np.empty(x.shape, wanted)), act.softmax(x).astype(wanted))


@every_op
@pytest.mark.parametrize("shape", [(0,), (0, 5), (5, 0), (2, 0, 3)])
def test_empty_arrays(name, shape):
    empty = np.empty(shape, np.float32)
    assert_same_bits(getattr(act, name)(*[empty] * (1 + (name in BACKWARD))), empty)


def test_a_scalar_is_a_row_of_one():
    assert type(act.softmax(np.float32(3))) is np.float32
    assert (act.softmax(3.0), act.log_softmax(3.0), act.softmax_bwd(2.0, 1.0)) == (1, 0, 0)
    assert act.softmax(np.float32(3), where=False, out=np.ones((), np.float32)) == 0


def test_no_floating_point_warning():
    with np.errstate(all="raise"):
        y = act.softmax(np.float32([[inf, 0], [-inf, -inf], [0, -100]]), out=np.empty((3, 2), "f2"))
    assert_same_bits(y, np.float16([[nan, nan], [0, 0], [1, 0]]))


@pytest.mark.parametrize(
    ("settings", "kind", "message"),
    [
        ({"axis": 2}, np.exceptions.AxisError, "axis 2 is out of bounds"),
        ({"axis": 1.0}, TypeError, "axis must be an integer"),
        ({"axis": (0, -2)}, ValueError, "axis=.* names an axis twice"),
        ({"where": [0.0, -inf, 0.0]}, TypeError, "where has type float64; .* additive mask"),
        ({"causal": True}, ValueError, "causal=True needs as many .*'lower_right'.*'upper_left'"),
        ({"causal": "lower"}, ValueError, "causal='lower' is not one of"),
        ({"where": np.ones(3)}, TypeError, "where has type float64; it takes bool"),
        ({"where": np.ones(4, bool)}, ValueError, r"these shapes .* x \(2, 3\), where \(4,\)"),
        ({"causal": np.ones((2, 3), bool)}, TypeError, "causal must be True or False"),
        ({"x": np.ones(3), "causal": True}, ValueError, "causal takes at least 2 dimensions"),
        ({"x": np.ones((2, 3), complex)}, TypeError, "x has type complex128; it takes"),
        ({"x": np.ones(3)}, ValueError, r"out has shape \(2, 3\)"),
        ({"scale": [1, 2, 3]}, TypeError, "scale must be a scalar"),
        ({"scale": None}, TypeError, "scale has type NoneType"),
        ({"dtype": int}, TypeError, "dtype=int64 is not possible"),
        ({"dtype": "wide"}, TypeError, "dtype=wide is not possible"),
        ({"target": "tpu"}, ValueError, "target='tpu' is not one of"),
        ({"out": np.broadcast_to(0.0, (2, 3))}, ValueError, "out is read-only"),
        ({"out": np.zeros((2, 3), int)}, TypeError, "cannot cast"),
        ({"out": [0, 0]}, TypeError, "out must be an array"),
    ],
)
def test_errors_come_before_anything_is_written(settings, kind, message):
    out = np.full((2, 3), 7.0)
    with pytest.raises(kind, match=f"^log_softmax: {message}"):
        act.log_softmax(**{"x": np.ones((2, 3)), "out": out} | settings)
    assert (out == 7).all()


@every_op
def test_pickles_by_name(name):
    assert pickle.loads(pickle.dumps(getattr(act, name))) is getattr(act, name)


@pytest.mark.cpu_only
def test_avx2_code_keeps_the_bounds():
    if act.lanes.features.features().vector_bits < 512:
        pytest.skip("only a processor with AVX-512 has AVX2 code that the other tests miss")
    if np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("the reference needs a long double")
    code = """
        from tests.harness import assert_same_bits, assert_same_sums, normal
        from reference.softmax import assert_forward
        for name, dtype in (("softmax", np.float32), ("log_softmax", np.float64)):
            for length in (3, 21, 32, 77, 600):
                x, mask = normal((37, length), dtype), normal(length, seed=1) > -1
                y = getattr(act, name)(x, where=mask)
                assert_forward(name, y, x, where=mask)
                assert_same_bits(getattr(act, name)(x.T.copy(), 0, where=mask[:, None]), y.T)
        print(act.lanes.features.features().vector_bits)
    """
    assert run_python(code, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="") == "256"


@pytest.mark.one_in(2)
@pytest.mark.parametrize("axis", [None, (0, 1, 2), (1, 2), (2, 0), (0, 1), (-2,), ()])
@pytest.mark.parametrize("order", "CF")
def test_several_axes_as_one(axis, order):
    x, mask = np.asarray(normal((4, 5, 30)), order=order), random_mask(30)
    for where in (True, mask, mask.astype(np.int64), mask.astype(int).tolist()):
        expected = special.softmax(np.where(where, x.astype(float), -1e9), axis) * where
        np.testing.assert_allclose(y := act.softmax(x, axis, where=where), expected, 1e-5)
    assert_same_sums(act.softmax(x[::-1].copy()[::-1], axis, where=mask, out=x.copy("F")), y)
    dx = expected * (x - (x * expected).sum(axis, keepdims=True))
    np.testing.assert_allclose(act.softmax_bwd(x, y, axis), dx, 1e-4, 1e-6)


def test_a_decoding_step_sees_every_key():
    assert act.softmax(np.zeros((1, 4)), causal="lower_right").tolist() == [[0.25] * 4]


@pytest.mark.parametrize("code", "lqLQ")
def test_long_and_long_long(code):
    x = np.ones((2, 2), code)
    assert (act.softmax(x)[0, 0], act.trace(x), act.where_bwd(x, x, (), ())[0]) == (0.5, 2, 4)
