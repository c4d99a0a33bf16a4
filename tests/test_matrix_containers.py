"""The matrix ops on other libraries' arrays, and on several threads."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import actkern as act
from tests.matrix_inputs import any_bits, assert_identical, small_numbers
from tests.optional import da, dask, pd, sparse, torch, xr

X = small_numbers((7, 9), "f4")
CALLS = {
    "tril": lambda library, x: library.tril(x, 1),
    "triu": lambda library, x: library.triu(x, -2),
    "where": lambda library, x: library.where(x > 0, x, 0.5),
    "trace": lambda library, x: library.trace(x, 1),
}
LABELLED = {
    "DataFrame": pd.DataFrame,
    "DataArray": xr.DataArray,
    "masked": lambda x: np.ma.masked_greater(x, 20),
}


@pytest.mark.parametrize("kind", LABELLED)
@pytest.mark.parametrize("name", CALLS)
def test_a_labelled_array_gets_what_numpy_gives_it(name, kind):
    got, expected = (CALLS[name](library, LABELLED[kind](X)) for library in (act, np))
    if (name, kind) == ("trace", "masked"):
        expected = expected.astype(X.dtype)  # np.ma makes any trace float64, even a complex one
    is_labelled = name == "where" and kind != "masked"
    assert type(got) is (LABELLED[kind] if is_labelled else type(expected))
    assert_identical(got, expected)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.bfloat16, torch.complex64])
def test_a_tensor_gives_a_tensor(name, dtype):
    x = torch.from_numpy(X).to(dtype).T
    cond = torch.from_numpy(X.T > 0)
    if name == "where":
        got, expected = act.where(cond, x, x[0]), torch.where(cond, x, x[0])
    elif name == "trace":
        got, expected = act.trace(x, 1), x.diagonal(1).sum()
    else:
        got, expected = (CALLS[name](library, x) for library in (act, torch))
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def test_tensors_as_out_and_in_gradients():
    x = torch.tensor(X)
    assert act.tril(x, out=x) is x
    assert_identical(x, np.tril(X))
    assert act.trace(x, dtype=torch.float64).dtype == torch.float64
    dx, dy = act.where_bwd(x, x > 0, x.shape, ())
    assert torch.equal(dx, x.clamp(min=0)) and torch.equal(dy, x.clamp(max=0).sum())
    assert torch.equal(act.trace_bwd(torch.tensor(2.0), (2, 3)), 2 * torch.eye(2, 3))


LAZY_CALLS = {
    **{name: lambda x, call=call: call(act, x) for name, call in CALLS.items()},
    "tril of a vector": lambda x: act.tril(x[0]),
    "triu of a stack": lambda x: act.triu(np.stack([x, x]), 2),
    "tril, huge k": lambda x: act.tril(x, 10**30),
    "where, plain branches": lambda x: act.where(x, X, 1j),
    "trace, huge offset": lambda x: act.trace(x, -(10**30)),
    "trace of a stack": lambda x: act.trace(np.stack([x, x]), -1, -1, 1, "f8"),
    "where_bwd for x": lambda x: act.where_bwd(x, X > 0, (9,), (7, 1))[0],
    "where_bwd for y": lambda x: act.where_bwd(x, X > 0, (), (7, 9))[1],
    "trace_bwd": lambda x: act.trace_bwd(x, (7, 4, 9, 3), 1, -1, 1),
}


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["?", "i1", bfloat16, "f4"])
@pytest.mark.parametrize("name", LAZY_CALLS)
def test_a_dask_array_stays_lazy(name, dtype):
    def refuse(*_, **__):
        raise AssertionError("it was computed")

    x = X.astype(dtype)
    with dask.config.set(scheduler=refuse):
        lazy = LAZY_CALLS[name](da.from_array(x, (3, 4)))
    expected = LAZY_CALLS[name](x)  # the other modules compare this with NumPy
    assert (type(lazy), lazy.dtype, lazy.shape) == (da.Array, expected.dtype, expected.shape)
    assert_identical(lazy.compute(scheduler="synchronous"), expected)


@pytest.mark.cpu_only
@pytest.mark.parametrize("op", [act.tril, act.trace])
def test_a_dask_array_is_checked_at_once(op):
    with pytest.raises(TypeError, match=r"x has type .U1"):
        op(da.from_array(X.astype("U1")))
    with pytest.raises(TypeError, match="out is not possible"):
        op(da.from_array(X), out=X.copy())


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["tril", "where", "trace"])
def test_pydata_sparse_stays_sparse(name):
    got = CALLS[name](act, sparse.COO(X))
    assert isinstance(got, sparse.COO)
    assert_identical(got.todense(), CALLS[name](np, X))


@pytest.mark.cpu_only
@pytest.mark.parametrize("shape", [(701, 333), (7, 101, 130), (30_001, 3, 3), (40_001, 3)])
def test_threads_change_nothing(shape, eager_threads):
    x, cond, terms = any_bits(shape, "f4"), any_bits(shape, bool), small_numbers(shape, "f4")
    before = act.get_num_threads()
    act.set_num_threads(3)
    try:
        for part in (x, x.mT, x[..., 1:], x[..., ::2]):
            assert_identical(act.tril(part, 1), np.tril(part, 1))
        assert_identical(act.where(cond, x, x[0]), np.where(cond, x, x[0]))
        assert_identical(act.where(cond, x, terms), np.where(cond, x, terms))
        assert_identical(act.trace(terms, 0, -2, -1), np.trace(terms, 0, -2, -1))
        dx, _ = act.where_bwd(terms, cond, shape[-1:], ())
        assert_identical(dx, (terms * cond).reshape(-1, shape[-1]).sum(0, "f8").astype("f4"))
        expected = np.triu(x)
        assert_identical(act.triu(x, out=x), expected)
    finally:
        act.set_num_threads(before)


@pytest.mark.cpu_only
@pytest.mark.parametrize("k", [100, 50, -100])
def test_pydata_sparse_with_narrow_coordinates(k):
    A = sparse.COO(np.uint8([[200, 250], [250, 150]]), np.float32([1, 2]), (255, 255))
    for ours, numpys in ((act.triu, np.triu), (act.tril, np.tril), (act.trace, np.trace)):
        assert_identical(ours(A, k).todense(), numpys(A.todense(), k))
