"""The two sparse products are the dense ones, whatever the structure and the layout."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import actkern as act
from actkern.sparse import masked_matmul, matmul
from tests.harness import assert_same_bits, normal
from tests.optional import sparse, torch
from tests.sparse_inputs import NATIVE, assemble, assert_kin, state_of, untidy

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS. tensor support is in beta")

LAYOUTS = [np.asarray, np.asfortranarray, lambda x: x[::-1], lambda x: x.repeat(2, -1)[..., ::2]]
DENSE = np.array([[0, 1.5, 0, -2], [0, 0, 0, 0], [0.25, 0, -0.5, 3]])


def small_integers(shape, dtype, seed=0):
    """Whose products and sums are exact."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def skewed(format, count=20_000, shape=(50, 12_000)):
    """Two rows hold most of the entries."""
    random = np.random.default_rng(0)
    rows = np.where(np.arange(count) % 8, random.choice([3, 49], count), np.arange(count) % 47)
    cells = rows, random.integers(0, shape[1], count)
    return assemble(format, shape, cells, small_integers(count, "f4"))


@settings(max_examples=60)
@given(untidy(), st.sampled_from([(), (0,), (1,), (5,), (16,)]), st.sampled_from(LAYOUTS))
def test_matmul_of_any_structure(case, width, layout):
    A, dense, _ = case
    before, x = state_of(A), layout(small_integers((A.shape[1], *width), A.dtype))
    assert_array_equal(matmul(A, x), dense @ x, strict=True)
    assert state_of(A) == before


@settings(max_examples=60)
@given(untidy(dtypes=["f4", "?"]), st.sampled_from([0, 1, 5, 16]), st.sampled_from(LAYOUTS))
def test_masked_matmul_of_any_structure(case, width, layout):
    mask, _, is_stored = case
    x, y = (small_integers((n, width), "f4", seed=n) for n in mask.shape)
    result = masked_matmul(layout(x), layout(y).T, mask)
    assert_kin(result, mask)
    assert result.nnz == is_stored.sum()
    assert_array_equal(result.toarray(), layout(x) @ layout(y).T * is_stored, strict=True)


@pytest.mark.one_in(3)
@pytest.mark.parametrize("format", NATIVE)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("width", [2, 7, 9, 31, 64, 100, 128, 203, 300])
def test_every_width(format, dtype, width):
    A = sp.coo_array(small_integers((9, 11), dtype)).asformat(format)
    x, y = small_integers((11, width), dtype), small_integers((9, width), dtype, seed=1)
    fenced = np.full((9, width + 2), np.nan, dtype)
    matmul(A, x, fenced[:, 1:-1])
    assert_array_equal(fenced, np.pad(A.toarray() @ x, [(0, 0), (1, 1)], constant_values=np.nan))
    assert_array_equal(masked_matmul(y, x.T, A).toarray(), y @ x.T * (A.toarray() != 0))


@pytest.mark.parametrize("format", NATIVE)
@pytest.mark.parametrize("width", [(), (3,)])
def test_very_long_rows(format, width):
    A, x = skewed(format), small_integers((12_000, *width), "f4")
    assert_array_equal(matmul(A, x), A.toarray() @ x)


@pytest.mark.cpu_only
@pytest.mark.parametrize("format", NATIVE)
def test_the_bits_do_not_depend_on_the_threads(format, eager_threads):
    A, x, y = skewed(format, 70_000), normal((12_000, 64)), normal((50, 64))
    results = []
    for count in (1, 2, 4):
        act.set_num_threads(count)
        results.append([matmul(A, x), matmul(A.T, y), masked_matmul(y, x.T, A).data])
    for alone, *shared in zip(*results, strict=True):
        for each in shared:
            assert_same_bits(each, alone)
    assert_allclose(results[0][0], A.astype(float) @ x, atol=0.1)


@pytest.mark.parametrize("format", NATIVE)
@pytest.mark.parametrize("width", [(), (3,)])
def test_only_stored_cells_meet_an_infinity(format, width):
    A, x = sp.coo_array(DENSE).asformat(format), np.ones((4, *width))
    x[3] = np.inf
    assert_array_equal(matmul(A, x).reshape(3, -1)[:, 0], [-np.inf, 0, np.inf])


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_out_may_be_x_or_of_another_type(format):
    A, x = sp.coo_array(DENSE.T @ DENSE).asformat(format), small_integers((4, 3), "f8")
    expected = A.toarray() @ x
    assert_array_equal(matmul(A, x, np.empty((3, 4), "f4").T), expected)
    assert matmul(A, x, x) is x
    assert_array_equal(x, expected)


def test_types_are_promoted():
    A = sp.csr_array(DENSE * 4)
    for left, right, result in [("f4", "f8", "f8"), ("i8", "f4", "f8"), ("?", "f4", "f4")]:
        x = small_integers((4, 2), right)
        expected = A.astype(left).toarray().astype(result) @ x
        assert_array_equal(matmul(A.astype(left), x), expected, strict=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
def test_16_bit_tensors_are_rounded_once(dtype, layout):
    a, x = (torch.tensor(abs(small_integers(s, "f4")), dtype=dtype) for s in [(3, 2000), (2000, 5)])
    expected = (a.double() @ x.double()).to(dtype)
    assert torch.equal(matmul(a.to_sparse(layout=layout), x), expected)
    result = masked_matmul(a, x, expected.to_sparse(layout=layout))
    assert result.layout == layout and torch.equal(result.to_dense(), expected)


@pytest.mark.parametrize("format", ["coo", "gcxs", "dok"])
def test_pydata_sparse(format):
    A, x = sparse.COO(DENSE).asformat(format), small_integers((4, 4), "f8")
    assert_array_equal(matmul(A, x), DENSE @ x)
    results = masked_matmul(x[:3], x, A), act.sparse.map_values(act.linear, A, beta=x[0])
    for result, expected in zip(results, (x[:3] @ x, DENSE + x[0]), strict=True):
        assert type(result) is type(A)
        assert_array_equal(result.todense(), expected * (DENSE != 0))
    assert_allclose(act.sparse.softmax(A).todense().sum(1), [1, 0, 1])


def test_pydata_sparse_in_place_forgets_its_cached_views():
    A = sparse.COO(DENSE, cache=True)
    assert_array_equal(A.T.todense(), DENSE.T)
    assert_array_equal(act.sparse.map_values(act.square, A, out=A).T.todense(), DENSE.T**2)


@pytest.mark.cpu_only
@pytest.mark.parametrize("format", NATIVE)
def test_a_huge_shape_is_ordinary(format):
    side, random = 10**7, np.random.default_rng(0)
    A = assemble(format, (side, side), random.integers(0, side, (2, 10**6)), np.ones(10**6, "f4"))
    x = small_integers((side, 2), "f4")
    tracemalloc.start()
    try:
        y, z = matmul(A, x), masked_matmul(x, x.T, A).tocoo()
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        tracemalloc.stop()
    assert_array_equal(y, A @ x)
    assert_array_equal(z.data, np.vecdot(x[z.row], x[z.col]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: matmul(DENSE, DENSE.T), TypeError, "A must be a sparse array"),
        (lambda A: matmul(A, A.T), TypeError, "X must be a plain array"),
        (lambda A: matmul(A, np.ma.masked_equal(DENSE.T, 0)), TypeError, "X must be a plain"),
        (lambda A: matmul(A, DENSE), ValueError, "have no product"),
        (lambda A: matmul(A, 2), ValueError, "have no product"),
        (lambda A: matmul(A * 1j, DENSE.T), TypeError, "A has type complex128"),
        (lambda A: matmul(sp.coo_array(DENSE[0]), DENSE.T), ValueError, "must be a matrix"),
        (lambda A: matmul(A, DENSE.T, np.empty((3, 4))), ValueError, "out has shape"),
        (lambda A: matmul(A, DENSE.T, target="gpu"), ValueError, "target='gpu'"),
        (lambda A: matmul(sparse.COO(DENSE) + 1, DENSE.T), ValueError, "fill value must be 0"),
        (lambda A: matmul(A, torch.ones(4).requires_grad_(), A), TypeError, "out must be None"),
        (lambda A: masked_matmul(DENSE, DENSE.T, A), ValueError, "have no product of shape"),
        (lambda A: masked_matmul(DENSE[:, 0], DENSE[0], A), ValueError, "have no product of"),
        (lambda A: masked_matmul(DENSE, np.eye(4), DENSE), TypeError, "mask must be a sparse"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors(call, error, message):
    with pytest.raises(error, match=rf"^sparse.(masked_)?matmul: .*{message}"):
        call(sp.csr_array(DENSE))


@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
def test_a_dense_operand_may_have_one_element(form):
    A, x, y = sp.coo_array([[2.0]]).asformat(form), np.array([[3.0]]), np.array([[5.0]])
    assert act.sparse.matmul(A, x).tolist() == [[6]]
    assert act.sparse.masked_matmul(x, y, A).toarray().tolist() == [[15]]
