"""softmax over each row's stored values."""

from math import inf, nan

import numpy as np
import pytest
import scipy.sparse as sp

import actkern as act
from reference.softmax import assert_backward, assert_forward
from tests.harness import assert_same_bits, normal
from tests.optional import torch

# Neighbouring rows are computed together, so their lengths differ widely.
LENGTHS = np.array([0, 1, 700, 2, 17, 0, 0, 64, 65, 3, 130, 16, 5, 0, 9])
STORED = np.random.default_rng(0).permuted(np.arange(700) < LENGTHS[:, None], axis=1)
X = np.where(STORED, normal(STORED.shape), 0)
DY = normal(STORED.shape, seed=1)

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .*beta state")


@pytest.mark.parametrize(
    "kind", [sp.csr_array, sp.csc_array, sp.coo_array, sp.csr_matrix, sp.lil_array]
)
@pytest.mark.parametrize(("dtype", "scale"), [(np.float32, 1), (np.float64, -0.3)])
def test_values_and_gradients(kind, dtype, scale):
    A = kind(X.astype(dtype))
    Y = act.sparse.softmax(A, scale=scale)
    assert (type(Y), Y.dtype, Y.nnz) == (kind, dtype, A.nnz)
    assert_forward("softmax", Y.toarray(), X, where=STORED, scale=scale)
    assert_same_bits(A.toarray(), X.astype(dtype))
    other_pattern = np.where(DY > 0, DY, 0)
    for dY, dense in [
        (DY, DY),
        (kind(DY * STORED), DY),
        (sp.coo_array(other_pattern), other_pattern),
    ]:
        dA = act.sparse.softmax_bwd(dY, Y, scale=scale)
        assert (type(dA), dA.dtype) == (kind, dtype)
        assert_backward("softmax_bwd", dA.toarray(), dense, Y.toarray(), scale=scale)


def test_dy_may_be_a_scalar_or_a_row():
    Y = sp.csr_array(abs(X))
    for dY in (2.0, DY[0]):
        assert_backward("softmax_bwd", act.sparse.softmax_bwd(dY, Y).toarray(), dY, abs(X))


def test_duplicates_are_summed_and_a_stored_zero_takes_part():
    values, columns = np.float32([3, 0, -3, 5]), [2, 0, 2, 1]
    for A in (
        sp.csr_array((values, columns, [0, 3, 4]), (2, 3)),
        sp.coo_array((values, ([0, 0, 0, 1], columns)), (2, 3)),
    ):
        A.has_canonical_format = True
        assert act.sparse.softmax(A).toarray().tolist() == [[0.5, 0, 0.5], [0, 1, 0]]
        assert A.data.tolist() == [3, 0, -3, 5]


def test_a_bad_value_spoils_just_its_row():
    A = sp.csr_array(np.float32([[nan, 1, 0], [1, 0, 1], [0, inf, 1], [-inf, 0, 2], [0, -inf, 0]]))
    expected = np.float32([nan, nan, 0.5, 0.5, nan, nan, 0, 1, 0])
    assert_same_bits(act.sparse.softmax(A).data, expected)


def test_the_result_shares_no_memory():
    A = sp.csr_array(X)
    Y = act.sparse.softmax(A)
    for part in ("data", "indices", "indptr"):
        assert not np.shares_memory(getattr(A, part), getattr(Y, part))


@pytest.mark.parametrize("shape", [(10500,), (3, 5, 700), (3, 5, 7, 100)])
def test_the_last_axis_of_any_rank(shape):
    Y = act.sparse.softmax(sp.coo_array(X.reshape(shape)))
    assert_forward("softmax", Y.toarray(), X.reshape(shape), where=STORED.reshape(shape))


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array, sp.coo_array])
@pytest.mark.parametrize("shape", [(3, 4), (0, 4), (3, 0)])
def test_nothing_stored(kind, shape):
    Y = act.sparse.softmax(kind(shape, dtype=np.int8))
    assert (Y.shape, Y.nnz, Y.dtype) == (shape, 0, np.float32)


def test_nothing_becomes_dense():
    cells = [0, 10**9, 10**9], [5, 0, 10**9]
    Y = act.sparse.softmax(sp.coo_array((np.float32([7, 2, 2]), cells)))
    assert Y.data.tolist() == [1, 0.5, 0.5]


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors(layout, dtype):
    x = torch.from_numpy(X).to(dtype)
    Y = act.sparse.softmax(x.to_sparse(layout=layout))
    expected = torch.sparse.softmax(x.double().to_sparse(), 1).to_dense().to(dtype)
    assert Y.layout == layout
    torch.testing.assert_close(Y.to_dense(), expected)


@pytest.mark.cpu_only
def test_bits_do_not_depend_on_threads():
    A, before = sp.csr_array(np.tile(X, (800, 1))), act.get_num_threads()
    try:
        act.set_num_threads(3)
        shared = act.sparse.softmax(A)
    finally:
        act.set_num_threads(before)
    assert_same_bits(shared.data, np.tile(act.sparse.softmax(sp.csr_array(X)).data, 800))


def test_errors():
    A = sp.csr_array(X)
    with pytest.raises(TypeError, match=r"^sparse\.softmax: A must be a sparse array, not ndarray"):
        act.sparse.softmax(X)
    with pytest.raises(TypeError, match=r"^softmax: .*see actkern\.sparse\.softmax"):
        act.softmax(A)
    with pytest.raises(TypeError, match=r"^sparse\.softmax: A has type complex64"):
        act.sparse.softmax(A.astype(np.complex64))
    with pytest.raises(TypeError, match=r"^sparse\.softmax: scale must be a scalar"):
        act.sparse.softmax(A, scale=[1, 2])
    with pytest.raises(ValueError, match=r"^sparse\.softmax_bwd: shape \(700, 15\) must broadcast"):
        act.sparse.softmax_bwd(DY.T, A)
    with pytest.raises(TypeError, match="every axis must be sparse"):
        act.sparse.softmax(torch.ones(2, 2).to_sparse(1))
    A.indptr[3] = 10**6
    with pytest.raises(ValueError, match="malformed"):
        act.sparse.softmax(A)


def test_unaligned_values_from_a_record_array():
    records = np.zeros(100_000, [("flag", "u1"), ("value", "f4")])
    A = sp.csr_array((50_000, 2), dtype="f4")
    A.data, A.indices, A.indptr = records["value"], np.arange(100_000) % 2, np.arange(0, 100_001, 2)
    assert (act.sparse.softmax(A).data == 0.5).all()
