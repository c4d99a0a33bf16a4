"""An error of a matrix op names the op and the argument, and comes before any write."""

import numpy as np
import pytest
from numpy.exceptions import AxisError
from numpy.lib.stride_tricks import as_strided

import actkern as act

X = np.ones((3, 3), np.float32)
STACK = np.ones((3, 3, 3), np.float32)
RAGGED = [[1], [1, 2]]


@pytest.mark.parametrize(
    ("op", "arguments", "error", "message"),
    [
        (act.tril, (1.0,), TypeError, "x is a scalar; it takes a vector"),
        (act.tril, (X, 1.0), TypeError, "k must be an integer"),
        (act.triu, (X, [1]), TypeError, "k must be an integer"),
        (act.tril_triu, (X, None), TypeError, "k must be an integer"),
        (act.triu, (X.astype(object),), TypeError, "x has type object; it takes bool"),
        (act.tril, (X.astype("U1"),), TypeError, "x has type .U1; it takes bool"),
        (act.tril, (RAGGED,), ValueError, "x must be a rectangular array"),
        (act.where, (RAGGED, 1, 2), ValueError, "cond must be a rectangular array"),
        (act.where, (X, None, 2), TypeError, "x has type object"),
        (act.where, (X > 0, X, X.astype("m8[s]")), TypeError, "y has type timedelta"),
        (act.where, (X > 0, X, X[:2]), ValueError, r"these shapes must .* y \(2, 3\)"),
        (act.trace, (X[0],), ValueError, "the shape is .* at least two dimensions"),
        (act.trace, (STACK, 0.5), TypeError, "offset must be an integer"),
        (act.trace, (STACK, 0, 1, -2), ValueError, "axis1 and axis2 cannot be the same"),
        (act.trace, (STACK, 0, 0, 3), AxisError, "axis2"),
        (act.trace, (STACK, 0, 10**30), AxisError, "axis1"),
        (act.trace, (STACK, 0, 0, 1, "real"), TypeError, "dtype=real is not possible; it takes"),
        (act.trace, (STACK, 0, 0, 1, object), TypeError, "dtype=object is not possible"),
        (act.trace, (STACK.astype(object),), TypeError, "x has type object"),
        (act.trace_bwd, (X, (3, 3)), ValueError, r"dy has shape \(3, 3\); it must broadcast"),
        (act.trace_bwd, (1, (3, -3)), ValueError, "shape is .* no negative extent"),
        (act.trace_bwd, (1, (3, 3.0)), TypeError, "each extent of shape must be an integer"),
        (act.trace_bwd, (1, 3), ValueError, "the shape is .* at least two dimensions"),
        (act.where_bwd, (X, X, (2,), ()), ValueError, r"these shapes must .* x_shape \(2,\)"),
        (act.where_bwd, (X, X[0], (3,), ()), ValueError, "dy has shape .* it must broadcast"),
        (act.where_bwd, (X, X, (3,), (-1,)), ValueError, "y_shape is .* no negative extent"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_argument(op, arguments, error, message):
    with pytest.raises(error, match=f"^{op.__name__}: {message}"):
        op(*arguments)


CALLS = {
    act.tril: (X,),
    act.triu: (X,),
    act.where: (X > 0, X, X),
    act.trace: (STACK[..., None] * X[0],),
}


@pytest.mark.parametrize("op", CALLS)
@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.broadcast_to(np.float32(7), (3, 3)), ValueError, "out is read-only"),
        (np.full((3, 2), 7.0), ValueError, r"out has shape \(3, 2\)"),
        (as_strided(np.full(5, 7.0), (3, 3), (8, 8)), ValueError, "out overlaps itself"),
        ([7], TypeError, "out must be an array"),
    ],
    ids=["read-only", "shape", "overlap", "list"],
)
def test_a_bad_out(op, out, error, message):
    with pytest.raises(error, match=f"^{op.__name__}: {message}"):
        op(*CALLS[op], out=out)
    assert np.all(np.equal(out, 7))


@pytest.mark.parametrize("op", [act.tril, act.where])
def test_a_selection_is_not_cast_to_another_kind(op):
    with pytest.raises(TypeError, match=r"out's int32; pass an out of type float32$"):
        op(*CALLS[op], out=np.zeros((3, 3), "i4"))


@pytest.mark.parametrize("op", CALLS)
def test_an_unknown_target(op):
    with pytest.raises(ValueError, match=f"^{op.__name__}: target='gpu' is not one of"):
        op(*CALLS[op], target="gpu")
