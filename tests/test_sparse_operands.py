"""A dense operand beside a sparse array gives the dense result, or the call raises."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import actkern as act
from actkern.sparse import map_values
from tests.optional import torch
from tests.sparse_inputs import NATIVE, assert_kin, untidy

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS. tensor support is in beta")

DENSE = np.array([[0, 1.5, 0, -2], [0, 0, 0, 0], [0.25, 0, -0.5, 3]])
ROW, COLUMN = np.array([[2.0], [3], [-1]]), np.array([1.0, 2, 4, 8])


@act.fuse
def scaled(A, r, c):
    return np.multiply(np.clip(np.multiply(A, r), -1, 2), c)  # on a matrix, * is a product


def large(format="csr", side=70_000, per_row=2):
    random = np.random.default_rng(0)
    A = sp.random_array((side, side), density=per_row / side, format="csr", rng=random)
    return A.asformat(format), random.uniform(1, 2, (side, 1)), random.uniform(1, 2, side)


@settings(max_examples=50)
@given(
    st.data(),
    untidy(dtypes=["f8"], writeable=True) | untidy(st.just((2, 3, 4)), ["coo"], ["f8"], True),
)
def test_any_structure_and_any_broadcasting(data, case):
    A, dense, _ = case
    shapes = st.sampled_from([(*dense.shape[:-1], 1), dense.shape[-1:], dense.shape, (1, 1)])
    r, c = (np.arange(np.prod(s))[::-1].reshape(s) - 2.0 for s in (data.draw(shapes) for _ in "rc"))
    expected = scaled.formula(dense, r, c)
    assert_kin(result := scaled(A, r, c), A)
    assert_array_equal(result.toarray(), expected, strict=True)
    assert scaled(A, r, c, out=A) is A
    assert_array_equal(A.toarray(), expected)


@pytest.mark.parametrize("format", NATIVE)
def test_parameters_and_gradients(format):
    A, stored = sp.coo_array(DENSE).asformat(format), DENSE != 0
    below = np.where(DENSE > 0, 0, DENSE)
    for result, expected in [
        (act.leaky_relu(A, ROW), np.where(DENSE > 0, DENSE, ROW * DENSE)),
        (act.clip(A, -COLUMN / 8, [[1], [1], [2]]), DENSE.clip(-COLUMN / 8, [[1], [1], [2]])),
        (act.celu(A, alpha=COLUMN), DENSE - below + COLUMN * np.expm1(below / COLUMN)),
        (act.linear(A, alpha=range(4)), DENSE * range(4)),
        (act.glu(COLUMN, A), DENSE / (1 + np.exp(-COLUMN))),
        (act.fuse(lambda a, b: a * b + a)(A, 2 * A), 2 * DENSE**2 + DENSE),
        (act.relu_bwd(COLUMN, A, alpha=ROW), np.where(DENSE > 0, 1, ROW) * COLUMN * stored),
        (act.bwd(lambda a, r: a * a * r)(COLUMN, A, ROW), 2 * DENSE * ROW * COLUMN),
        (map_values(act.linear, A, alpha=ROW, beta=COLUMN), (ROW * DENSE + COLUMN) * stored),
        (map_values(scaled, A, A.T.tocsr().T, c=ROW), (DENSE**2).clip(-1, 2) * ROW),
        (map_values(np.add, A, ROW), (DENSE + ROW) * stored),
    ]:
        assert_kin(result, A)
        assert_allclose(result.toarray(), expected, 1e-14)
    assert_array_equal(act.prelu_bwd(1, A, ROW)[1], below.sum(1, keepdims=True), strict=True)
    assert_array_equal(act.prelu_bwd(1, A, COLUMN)[1], below.sum(0), strict=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: scaled(A, [[1], [np.inf], [1]], 1), ValueError, "its value at 0 is nan"),
        (lambda A: act.linear(A, beta=COLUMN - 1), ValueError, "its value at 0 is 1.0"),
        (lambda A: act.fuse(lambda dy, x: dy + x)(1.0, A), ValueError, "its value at 0 is 1.0"),
        (lambda A: act.celu(A, alpha=COLUMN - 1), ValueError, "alpha"),
        (lambda A: scaled(A, ROW[:, 0], 1), ValueError, "must broadcast"),
        (lambda A: scaled(A, np.ones((2, 1, 1)), 1), ValueError, "must broadcast"),
        (lambda A: scaled(A, act.tril(A), 1), TypeError, "must store the same cells"),
        (lambda A: scaled(A, np.ma.masked_equal(ROW, 3), 1), TypeError, "a plain array"),
        (lambda A: act.bwd(scaled, 1)(1, A, ROW, 1), TypeError, "for the first argument alone"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(sp.csr_array(DENSE))


@pytest.mark.cpu_only
def test_every_pair_of_a_row_and_a_column_counts():
    def in_steps(A, r, c):
        y = A * r
        y += r > 1.5
        y *= c > 3
        return y

    A, r, c = large()
    hidden = act.fuse(lambda A, r, c: np.where(r == c, 1, A))
    few_r, few_c = r.round(2), c.round(2) + 5
    assert not (hidden(A, few_r, few_c) != A).nnz
    assert not act.fuse(in_steps)(A, r, c).count_nonzero()
    few_c[4321], c[4321] = 1.37, 4
    for call in (lambda: hidden(A, few_r, few_c), lambda: act.fuse(in_steps)(A, r, c)):
        with pytest.raises(ValueError, match=r"its value at 0 is 1\.0"):
            call()
    with pytest.raises(ValueError, match="pairs of a row and a column; apply each factor"):
        hidden(A, r, c)


@pytest.mark.cpu_only
@pytest.mark.parametrize("format", NATIVE)
def test_no_operand_is_copied_for_each_entry(format):
    A, r, c = large(format, 10_000, 50)
    expected = A.tocoo(copy=True)
    expected.data = scaled.formula(expected.data, r[expected.row, 0], c[expected.col])
    scaled(A.copy(), r, c)
    tracemalloc.start()
    try:
        scaled(A, r, c, out=A)
        assert tracemalloc.get_traced_memory()[1] < A.data.nbytes
    finally:
        tracemalloc.stop()
    assert not (expected != A).nnz


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc], ids=str)
def test_a_batch_of_tensors(layout):
    x = torch.tensor(np.stack([DENSE, DENSE[::-1], -DENSE[:, ::-1]]))
    A, factors = x.to_sparse(layout=layout), torch.tensor([1.0, 2, 3])[:, None, None]
    shares = torch.softmax(x.masked_fill(x == 0, -np.inf), -1).nan_to_num()
    for result, expected in [
        (act.relu(A), x.relu()),
        (scaled(A, factors, torch.tensor(ROW)), (x * factors).clip(-1, 2) * torch.tensor(ROW)),
        (act.square_bwd(A, A), 2 * x * x),
        (act.sparse.softmax(A), shares),
    ]:
        assert result.layout == layout
        torch.testing.assert_close(result.to_dense(), expected)
    assert act.relu(A, out=A) is A and torch.equal(A.to_dense(), x.relu())


def test_a_tensor_with_no_sparse_axis():
    for values in ([3.0, -1], [], [[1.0, -2], [3, 1]]):
        values = torch.tensor(values)
        cells = torch.empty(0, len(values), dtype=torch.int64)
        A = torch.sparse_coo_tensor(cells, values, values.shape[1:], check_invariants=True)
        assert torch.equal(act.square(A).to_dense(), values.sum(0) ** 2)
        assert torch.equal(act.square_bwd(A.clone(), A).to_dense(), 2 * values.sum(0) ** 2)
        assert torch.equal(act.square_bwd(torch.ones(A.shape), A).to_dense(), 2 * values.sum(0))


@pytest.mark.parametrize("format", NATIVE)
@pytest.mark.parametrize("step", [1, -1])
def test_in_place_an_operand_may_be_the_values(format, step):
    dense = np.roll(np.diag(np.arange(1.0, 101)), 1, 1)
    A = sp.coo_array(dense).asformat(format)
    expected = dense * A.data[::step]
    assert_array_equal(act.linear(A, A, alpha=A.data[::step]).toarray(), expected)


def test_a_plain_function_cannot_change_or_lose_anything():
    A, B = sp.csr_array(DENSE), sp.csr_array(DENSE)
    assert_kin(result := map_values(lambda a, b: np.add(a, b, out=b), A, B), B)
    assert_array_equal([result.toarray(), B.toarray()], [2 * DENSE, DENSE])
    with pytest.raises(TypeError, match="must write to its out"):
        map_values(lambda values, out: values + 1, A, out=A)


def test_more_rows_than_the_pointers_type_could_count():
    A = sp.csr_array(([5.0], ([200], [0])), (300, 1))
    A.indptr, A.indices = A.indptr.astype("i1"), A.indices.astype("i1")
    assert map_values(np.multiply, A, np.arange(300.0)[:, None]).data.tolist() == [1000]
