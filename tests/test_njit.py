"""Ops called from a user's own compiled code."""

import numpy as np
import pytest
from numba import float32, njit, prange

import actkern as act
from tests.harness import assert_same_bits, normal, run_python


@njit
def multiply(a, b):
    return act.exp_bwd_use_dst(a, b)


@njit
def multiply_into(a, b, out):
    return act.exp_bwd_use_dst(a, b, out)


def test_defaults_and_keywords_on_scalars_keep_float32():
    @njit
    def calls(x):
        return (
            act.relu(x),
            act.relu(x, alpha=0.25),
            act.linear(x, beta=1),
            act.linear(x, beta=1, alpha=3),
            act.clip(x, None, -3),
            act.clip(x, low=-1),
            act.square_bwd(1, x),
        )

    assert calls(np.float32(-2)) == (0, -0.5, -1, -5, -3, -1, -4)
    assert set(calls.nopython_signatures[0].return_type) == {float32}


def test_a_literal_beside_an_array_does_not_widen():
    x = normal(70)
    assert_same_bits(multiply(0.1, x), 0.1 * x)


def test_mixed_types_promote():
    a, b = np.arange(-30, 40, dtype=np.int32), normal(70)
    assert_same_bits(multiply(a, b), a * b)
    assert_same_bits(multiply(a > 0, b), (a > 0) * b)


def test_integers_keep_their_type_and_bounds_are_clamped():
    calls = njit(lambda x: (act.clip(x, -5, 4550), act.relu(x[1]), act.relu(x[1], alpha=0)))
    clipped, *_ = calls(np.uint8([0, 255]))
    assert_same_bits(clipped, np.uint8([0, 255]))
    assert list(map(str, calls.nopython_signatures[0].return_type))[1:] == ["uint8", "float32"]


def test_an_array_parameter_does_not_widen():
    x, alpha = -np.abs(normal((5, 60))), normal(60, np.float64)
    assert_same_bits(njit(lambda x, a: act.relu(x, alpha=a))(x, alpha), x * np.float32(alpha))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((4, 5, 60), (5, 60)),
        ((4, 5, 60), (5, 1)),
        ((4, 1, 60), (5, 1)),
        ((4, 70, 1), (70, 1)),
        ((70, 1, 1), (1, 1)),
        ((70, 1, 1), (3, 1)),
        ((1, 1, 1), (1, 1)),
        ((4, 0, 3), (1, 3)),
        ((0, 2, 1), (2, 1)),
    ],
)
def test_broadcasting(left, right):
    a, b = normal(left), normal(right, seed=1)
    assert_same_bits(multiply(a, b), a * b)


def test_strides_and_fortran_order():
    a = normal((6, 8, 70))
    for left, right in [(a[::-2, :, ::3], a[:3, ::-1, :24]), (a[:, 1:, 5:6], a[:, :-1, 6:7])]:
        assert_same_bits(multiply(left, right), left * right)
    assert_same_bits(multiply(a.T, a.T), a.T * a.T)
    assert multiply(a.T, a.T).flags.f_contiguous


def test_out_is_returned_and_may_be_wider_in_type_and_shape():
    a, out = normal(70), np.zeros((2, 70))
    assert multiply_into(a, 3, out) is out
    assert_same_bits(out, np.tile(a * 3, (2, 1)).astype(float))


@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a, a, a),
        lambda a: (a[:-1], a[:-1], a[1:]),
        lambda a: (a[1:], a[1:], a[:-1]),
        lambda a: (a[:1], a, a),
        lambda a: (a[::-1], a, a),
    ],
)
def test_overlap_is_as_if_the_inputs_were_copied(views):
    memory, expected = normal(1000), normal(1000)
    np.multiply(*views(memory)[:2], out=views(expected)[2])
    multiply_into(*views(memory))
    assert_same_bits(memory, expected)


def test_wrong_shapes_are_refused_before_any_write():
    a, out = normal(4), np.zeros(4, np.float32)
    with pytest.raises(ValueError, match="exp_bwd_use_dst: the shapes must broadcast"):
        multiply_into(a, a[:3], out)
    with pytest.raises(ValueError, match="exp_bwd_use_dst: out must have the shape"):
        multiply_into(a, a, out[:1])
    assert not out.any()


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: act.relu(x, 0.1), TypeError, "relu: out must be an array.*alpha="),
        (lambda x: act.relu(x[0] * 1j), TypeError, "relu: x has type complex128.*float32"),
        (lambda x: act.relu(x, alpha=None), TypeError, "relu: alpha has type none"),
        (lambda x: act.relu([1.0]), TypeError, "relu: x has type list.*arrays"),
        (lambda x: act.relu(x, where=True), TypeError, "relu: there is no where=.*out, alpha"),
        (lambda x: act.relu(x, x.view(np.int64)), TypeError, "relu: cannot cast.*int64"),
        (lambda x: act.relu(x, np.broadcast_to(x, (2,))), ValueError, "relu: out is read-only"),
        (lambda x: act.soft_relu(x[0], alpha=0), ValueError, "soft_relu: alpha must not be 0"),
        (lambda x: act.relu_bwd_use_dst(x, x, alpha=-x), ValueError, "alpha must not be negative"),
    ],
)
def test_errors_are_plain(function, error, message):
    with pytest.raises(error, match=message) as caught:
        njit(function)(np.ones(2))
    assert "nopython" not in str(caught.value)


def rectify_in_parallel(x, by_row, by_element):
    for i in prange(len(x)):
        act.relu(x[i], by_row[i])
        for j in range(x.shape[1]):
            by_element[i, j] = act.relu(x[i, j])


def test_prange():
    # In a process of its own, because Numba's threads would stay and upset later forks.
    run_python("""
        from tests.test_njit import njit, normal, rectify_in_parallel
        x = normal((50, 70))
        outs = np.empty_like(x), np.empty_like(x)
        njit(parallel=True)(rectify_in_parallel)(x, *outs)
        assert (np.array(outs) == np.maximum(x, 0)).all()
    """)


def test_a_callers_fastmath_does_not_reach_other_callers(tmp_path):
    code = """
        from numba import njit
        x = np.float32([np.nan, -np.inf] * 40)
        njit(fastmath=True)(lambda x: (act.relu(x[0]), act.relu(x)))(x)
        scalars = njit(lambda x: (act.relu(x[0]), act.relu(x[1])))(x)
        for y in (act.relu(x), njit(lambda x: act.relu(x))(x), scalars):
            print(*y[:2])
    """
    assert run_python(code, ACTKERN_CACHE_DIR=tmp_path).splitlines() == ["nan 0.0"] * 3
