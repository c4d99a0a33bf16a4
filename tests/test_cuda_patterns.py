"""A sparse array's indices are checked and worked on where they lie, on the GPU."""

from contextlib import contextmanager

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import actkern as act
from tests.gpu_libraries import CuPy, PyTorch, each_library
from tests.harness import normal

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.filterwarnings("ignore:Sparse CS. tensor support is in beta"),
]
library = each_library(CuPy, PyTorch)
every_format = pytest.mark.parametrize("format", ["coo", "csr", "csc"])

# Rows are cut at multiples of 256. Some here are empty, and some end at or beside such an edge.
LENGTHS = [0, 1024, 2049, 0, 0, 3, 1025, 1, 2600, 2048, 1023, 0]
SHAPE = len(LENGTHS), 2600
RANDOM = np.random.default_rng(5)
STORED = np.stack([RANDOM.permutation(SHAPE[1]) < length for length in LENGTHS])
DENSE = np.float32(RANDOM.choice([-3, -2, -1, 1, 2], SHAPE) * STORED)  # so that sums are exact


def parts_of(dense, format):
    A = scipy.sparse.coo_array(dense).asformat(format)
    return [A.data, *(A.coords if format == "coo" else (A.indptr, A.indices))]


def shuffled_with_duplicates(format):
    """Each value is stored as two halves, in no order within its row."""
    A = scipy.sparse.coo_array(DENSE)
    major, minor = np.tile(A.coords[::-1] if format == "csc" else A.coords, 2)
    order = np.random.default_rng(6).permutation(len(major))
    values, major, minor = np.tile(A.data / 2, 2)[order], major[order], minor[order]
    if format == "coo":
        return [values, major, minor]
    order, count = np.argsort(major, kind="stable"), SHAPE[1] if format == "csc" else SHAPE[0]
    pointers = np.searchsorted(major[order], np.arange(count + 1))
    return [values[order], pointers.astype(minor.dtype), minor[order]]


def densified(library, format, A):
    values, first, second = library.get_sparse(A)
    parts = (values, (first, second)) if format == "coo" else (values, second, first)
    return getattr(scipy.sparse, f"{format}_array")(parts, A.shape).toarray()


def assert_one_short_wait(record):
    assert [copy.direction for copy in record.copies] == ["to_host"]
    assert record.copies[0].size <= 64
    assert len(record.synchronizations) == 1


@pytest.mark.one_in(2)
@every_format
@pytest.mark.parametrize("is_tidy", [True, False])
def test_every_kind_of_call_gives_the_dense_values(library, format, is_tidy):
    parts = parts_of(DENSE, format) if is_tidy else shuffled_with_duplicates(format)
    A, put = library.put_sparse(format, *parts, SHAPE), library.put

    def dense(result):
        return densified(library, format, result)

    x, factors = normal((SHAPE[1], 5)).round(), normal((SHAPE[0], 5), seed=1).round()
    by_row, by_column, dy = factors[:, :1].copy(), x[:, 0].copy(), normal(SHAPE).round()
    assert_array_equal(dense(act.relu(A)), np.maximum(DENSE, 0))
    assert_array_equal(dense(act.relu(A, target="cpu")), np.maximum(DENSE, 0))
    assert_array_equal(dense(act.square_bwd(put(dy), A)), 2 * dy * DENSE)
    assert_array_equal(dense(act.square_bwd(act.abs(A), A)), 2 * abs(DENSE) * DENSE)
    untidy = library.put_sparse("coo", *shuffled_with_duplicates("coo"), SHAPE)
    for dY, dense_dY in [(untidy, DENSE), (act.triu(untidy, 900), np.triu(DENSE, 900))]:
        assert_array_equal(dense(act.square_bwd(dY, A)), 2 * dense_dY * DENSE)
    for k in (-20, 0, 1500):
        assert_array_equal(dense(act.tril(A, k)), np.tril(DENSE, k))
        assert library.get(act.trace(A, k)) == np.trace(DENSE, k)
    shares = special.softmax(np.where(STORED, DENSE, -1e9), 1) * STORED
    for target in ("cuda", "cpu"):
        with act.target(target):
            assert_array_equal(dense(act.linear(A, alpha=put(by_row))), DENSE * by_row)
            assert_array_equal(dense(act.linear(A, alpha=put(by_column))), DENSE * by_column)
            assert_allclose(dense(act.sparse.softmax(A)), shares, 2e-6)
            for operand in (x, by_column):
                product = library.get(act.sparse.matmul(A, put(operand)))
                assert_array_equal(product, DENSE @ operand)
            sampled = act.sparse.masked_matmul(put(factors), put(x.T.copy()), A)
            assert_array_equal(dense(sampled), factors @ x.T * STORED)
    for kept, given in zip(library.get_sparse(A), parts, strict=True):
        assert_array_equal(kept, given)


@pytest.mark.emulated
def test_the_pieces_of_a_row_agree_on_what_is_special(gpu, library):
    x = np.float64(DENSE)
    # In a later piece: a dominant element, a NaN, and all that is above -inf.
    x[2, np.flatnonzero(STORED[2])[-1]], x[8, 2000], x[9, :2500] = 60, np.nan, -np.inf
    x, dy = np.where(STORED, x, -np.inf), normal(SHAPE)
    _, pointers, columns = parts_of(DENSE, "csr")
    A = library.put_sparse("csr", np.float32(x[STORED]), pointers, columns, SHAPE)
    with np.errstate(invalid="ignore"):
        y = special.softmax(x, 1)
    pairs = dy[2, :, None] - np.float64(dy[2])
    dx = y * (dy - (y * dy).sum(1, keepdims=True))
    dx[2] = y[2] * (pairs @ y[2])  # which keeps the dominant element's tiny gradient

    def both():
        Y = act.sparse.softmax(A)
        dX = act.sparse.softmax_bwd(library.put(dy), Y)
        return [library.get_sparse(result)[0] for result in (Y, dX)]

    found = both()
    assert_allclose(found[0], y[STORED], 2e-5)
    assert_allclose(found[1], dx[STORED], 1e-4, 1e-8)
    assert_allclose(found[1][pointers[3] - 1], dx[STORED][pointers[3] - 1], 1e-4)
    with gpu.backwards():
        assert_array_equal(both(), found)


@every_format
@pytest.mark.emulated
def test_a_canonical_array_costs_the_host_one_wait(gpu, library, format):
    x, factors, dy = map(library.put, map(normal, [(SHAPE[1], 5), (SHAPE[0], 5), SHAPE]))
    y = library.put(normal((5, SHAPE[1])))
    calls = [
        lambda: act.tanh(A),
        lambda: act.tanh_bwd(dy, A),
        lambda: act.sparse.map_values(act.exp, A),
        lambda: act.sparse.softmax(A),
        lambda: act.sparse.matmul(A, x),
        lambda: act.sparse.masked_matmul(factors, y, A),
        lambda: act.tril(A),
        lambda: act.trace(A),
        lambda: act.tanh_bwd(B, A),
        lambda: act.sparse.softmax_bwd(B, A),
        lambda: act.sparse.map_values(act.swiglu, A, B),
        lambda: act.swiglu(A, B),
        lambda: act.linear(A, alpha=dy),
    ]
    for call in calls:
        A, B = (library.put_sparse(format, *parts_of(DENSE, format), SHAPE) for _ in range(2))
        with gpu.recording() as record:
            call()
        assert_one_short_wait(record)


@every_format
def test_no_fault_in_the_indices_gets_past(library, format):
    values, first, second = parts_of(DENSE, format)
    major, minor = SHAPE[::-1] if format == "csc" else SHAPE
    faults = [(2, 0, -1), (2, -1, minor), (2, 5000, 2**31 - 1), (1, 0, -1), (1, -1, 2**31 - 1)]
    if format == "coo":
        faults += [(1, 77, major)]
    else:
        faults += [(1, 0, 1), (1, 6, first[5] - 1), (1, 3, 2**30), (1, 3, -(2**30))]
    for part, place, wrong in faults:
        parts = [values, first.copy(), second.copy()]
        parts[part][place] = wrong
        if isinstance(library, CuPy):  # its constructor would object
            A = library.put_sparse(format, values, first, second, SHAPE)
            names = ("row", "col") if format == "coo" else ("indptr", "indices")
            setattr(A, names[part - 1], library.put(parts[part]))
        else:
            A = library.put_sparse(format, *parts, SHAPE)
        with pytest.raises(ValueError, match="malformed"):
            act.relu(A)


def test_one_duplicate_is_found_wherever_it_is(library):
    values, pointers, columns = parts_of(DENSE, "csr")
    for place in (1, 1023, 1025, 3074, len(columns) - 1):
        repeated = columns.copy()
        repeated[place] = repeated[place - 1]
        A = library.put_sparse("csr", values, pointers, repeated, SHAPE)
        summed = scipy.sparse.csr_array((values, repeated, pointers), SHAPE).toarray()
        assert_array_equal(densified(library, "csr", act.square(A)), summed**2)


@pytest.mark.parametrize("shape", [(50,), (4, 5, 6), (10**9, 3)])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_coo_of_any_rank_and_size(gpu, monkeypatch, shape, is_sorted):
    library, random = PyTorch(gpu, monkeypatch), np.random.default_rng(7)
    cells = np.stack([random.integers(max(size - 6, 0), size, 40) for size in shape], 1)
    cells, values = np.unique(cells, axis=0) if is_sorted else cells, normal(40)
    values = values[: len(cells)]
    indices = library.put(cells).T  # as `nonzero` gives them
    A = library.torch.sparse_coo_tensor(indices, library.put(values), shape, check_invariants=False)
    found, *coordinates = library.get_sparse(act.sparse.softmax(A))

    distinct, owners = np.unique(cells, axis=0, return_inverse=True)
    weights = np.exp(np.bincount(owners.ravel(), values))
    share_a_row = (distinct[:, None, :-1] == distinct[:, :-1]).all(-1)
    assert_array_equal(np.stack(coordinates, 1), distinct)
    assert_allclose(found, weights / (share_a_row @ weights), 1e-5)


@every_format
def test_a_single_entry(library, format):
    dense, x = np.float32([[0, 0, 0], [0, 2, 0]]), np.float32([1, 2, 3])
    A = library.put_sparse(format, *parts_of(dense, format), dense.shape)
    assert_array_equal(densified(library, format, act.tril(A)), dense)
    assert_array_equal(densified(library, format, act.sparse.softmax(A)), dense / 2)
    assert_array_equal(densified(library, format, act.square_bwd(library.put(x), A)), 2 * x * dense)
    assert_array_equal(library.get(act.sparse.matmul(A, library.put(x))), dense @ x)


@contextmanager
def no_indices_travel(gpu):
    """Only the emulator can tell."""
    if gpu is None:
        yield
        return
    with gpu.recording() as record:
        yield
    assert all(copy.direction == "to_host" and copy.size <= 64 for copy in record.copies)


@act.fuse
def scaled(A, by_row, by_column):
    return np.multiply(np.log1p(np.multiply(A, by_row)), by_column)  # CuPy's * is a product


def test_factors_by_row_and_column_are_seen_to_keep_zero_where_they_lie(gpu, library):
    shape, cells = (600, 700), np.int32([0, 5, 599])
    A = library.put_sparse("coo", np.float32([1, 2, 3]), cells, cells, shape)
    by_row, by_column = abs(normal((600, 1))), normal(700)
    factors = [*map(library.put, (by_row, by_column))]
    with no_indices_travel(gpu):
        found = scaled(A, *factors)
    expected = np.log1p([1, 2, 3] * by_row[cells, 0]) * by_column[cells]
    assert_allclose(library.get_sparse(found)[0], expected, 1e-6)
    by_row[7] = -1  # its zeros have the other sign, so the host must look
    mixed = scaled(A, library.put(by_row), factors[1])
    assert_allclose(library.get_sparse(mixed)[0], expected, 1e-6)
    for factor in (by_row, by_column):
        factor[333] = np.inf
        with pytest.raises(ValueError, match="its value at 0 is nan"):
            scaled(A, *map(library.put, (by_row, by_column)))
        with pytest.raises(ValueError, match="its value at 0 is nan"):
            act.linear(A, alpha=library.put(factor))
        factor[333] = 1


@every_format
def test_a_second_operand_is_checked_unless_it_has_the_same_indices(library, format):
    values, first, second = parts_of(DENSE, format)
    A, B = (library.put_sparse(format, values, first, second, SHAPE) for _ in range(2))
    assert_array_equal(densified(library, format, act.square_bwd(B, A)), 2 * DENSE**2)
    if isinstance(library, PyTorch):
        B = library.put_sparse(format, values, first, second - 2, SHAPE)
    else:
        setattr(B, "col" if format == "coo" else "indices", library.put(second - 2))
    with pytest.raises(ValueError, match="malformed"):
        act.square_bwd(B, A)


@every_format
def test_an_array_that_stores_nothing(gpu, library, format):
    zeros, full = np.zeros((3, 4), np.float32), np.ones((3, 4), np.float32)
    A, B = (library.put_sparse(format, *parts_of(a, format), a.shape) for a in (zeros, full))
    x, y = library.put(normal((3, 2))), library.put(normal((2, 4)))
    dense, vector = library.put(full), library.put(normal(4))
    with no_indices_travel(gpu):
        results = [act.relu(A), act.tril(A), act.sparse.softmax(A), act.square_bwd(dense, A)]
        results += [act.sparse.masked_matmul(x, y, A), act.square_bwd(A, B), act.square_bwd(B, A)]
        product, trace = act.sparse.matmul(A, vector), act.trace(A)
    for result in results:
        assert_array_equal(densified(library, format, result), zeros)
    assert_array_equal(library.get(product), np.zeros(3))
    assert library.get(trace) == 0


@every_format
@pytest.mark.parametrize("shape", [(SHAPE[1],), (SHAPE[0], 1)])
def test_the_gradient_of_an_array_of_slopes(gpu, library, format, shape):
    A, dy = library.put_sparse(format, *parts_of(DENSE, format), SHAPE), normal(SHAPE).round()
    slopes = normal(shape, seed=2).round()
    operands = library.put(dy), A, library.put(slopes)
    with no_indices_travel(gpu):
        dA, d_slopes = act.prelu_bwd(*operands)
    assert_array_equal(densified(library, format, dA), dy * np.where(DENSE > 0, 1, slopes) * STORED)
    terms = dy * np.minimum(DENSE, 0)
    assert_array_equal(library.get(d_slopes), terms.sum(len(shape) - 1).reshape(shape))


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_a_batch_of_compressed_matrices(gpu, monkeypatch, format, is_sorted):
    library, random = PyTorch(gpu, monkeypatch), np.random.default_rng(8)
    stored = np.stack([random.permutation(20) < 9 for _ in range(6)]).reshape(2, 3, 4, 5)
    dense, dy = np.float32(random.integers(1, 4, stored.shape) * stored), normal((3, 4, 5))
    matrices = [parts_of(matrix, format) for matrix in dense.reshape(6, 4, 5)]
    values, pointers, minor = (
        np.stack(part).reshape(2, 3, -1) for part in zip(*matrices, strict=True)
    )
    if not is_sorted:
        longest = np.diff(pointers[1, 1]).argmax()
        run = slice(*pointers[1, 1, longest : longest + 2])
        for part in (values, minor):
            part[1, 1, run] = part[1, 1, run][::-1]

    def made_dense(result):
        parts = [part.reshape(6, -1) for part in library.get_sparse(result)]
        kind = getattr(scipy.sparse, f"{format}_array")
        found = [kind((v, i, p), (4, 5)).toarray() for v, p, i in zip(*parts, strict=True)]
        return np.reshape(found, dense.shape)

    A, upstream = library.put_sparse(format, values, pointers, minor, dense.shape), library.put(dy)
    with no_indices_travel(gpu):
        squares = [act.square(A), act.square(A), act.square(act.abs(A))]
        gradient, shares = act.square_bwd(upstream, A), act.sparse.softmax(A)
    for result in squares:
        assert_array_equal(made_dense(result), dense**2)
    assert_array_equal(made_dense(gradient), 2 * dense * dy)
    expected = special.softmax(np.where(stored, dense, -1e9), -1) * stored
    assert_allclose(made_dense(shares), expected, 1e-6)
    for place, wrong in [(0, 1), (-1, 8), (2, 10)]:
        faulty = pointers.copy()
        faulty[1, 0, place] = wrong
        with pytest.raises(ValueError, match="malformed"):
            act.relu(library.put_sparse(format, values, faulty, minor, dense.shape))


def in_place(A, factor):
    product = np.multiply(A, factor)
    product *= 2
    return product


@pytest.mark.parametrize("function", [in_place, lambda A, by: np.multiply(A, by) > 0])
@pytest.mark.parametrize("factor", [np.array(3, "f4"), np.int8([1, 2, 3]), np.float16([[1], [2]])])
def test_a_formula_takes_dense_operands_of_any_shape_and_type(gpu, library, function, factor):
    dense = np.float32([[1, 0, -2], [0, 3, 0]])
    A, operand = (
        library.put_sparse("csr", *parts_of(dense, "csr"), dense.shape),
        library.put(factor),
    )
    with no_indices_travel(gpu):
        result = act.fuse(function)(A, operand)
    assert_array_equal(library.get_sparse(result)[0], function(dense, factor)[dense != 0])
