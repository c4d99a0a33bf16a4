"""CuPy's and PyTorch's sparse arrays, whose values stay on the GPU."""

import numpy as np
import pytest
from scipy import special

import actkern as act
from tests.gpu_libraries import CuPy, PyTorch, each_library
from tests.harness import assert_same_bits, normal

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta"),
    pytest.mark.parametrize("format", ["coo", "csr"]),
]
library = each_library(CuPy, PyTorch)

# Unsorted within rows, with an empty row, and with the cell (0, 2) stored twice.
SHAPE, POINTERS = (4, 5), np.int32([0, 3, 3, 5, 6])
ROWS, COLUMNS = np.int32([0, 0, 0, 2, 2, 3]), np.int32([2, 0, 2, 4, 1, 3])
VALUES = np.float32([3, 2, -5, 4, -1, 7])


def put(library, format, values=VALUES, columns=COLUMNS):
    return library.put_sparse(format, values, ROWS if format == "coo" else POINTERS, columns, SHAPE)


def densified(values, rows, columns):
    dense = np.zeros(SHAPE, values.dtype)
    np.add.at(dense, (rows, columns), values)
    return dense


def get(library, format, A):
    values, first, columns = library.get_sparse(A)
    rows = first if format == "coo" else np.repeat(np.arange(SHAPE[0]), np.diff(first))
    return densified(values, rows, columns)


DENSE = densified(VALUES, ROWS, COLUMNS)
STORED = densified(np.ones(6), ROWS, COLUMNS) > 0


def test_duplicates_are_summed_and_the_input_is_kept(library, format):
    A = put(library, format)
    Y = act.relu(A)
    assert type(Y) is type(A)
    assert_same_bits(get(library, format, Y), np.maximum(DENSE, 0))
    assert_same_bits(library.get_sparse(A)[0], VALUES)


def test_float16_values(gpu, monkeypatch, format):
    library = PyTorch(gpu, monkeypatch)
    Y = act.square(put(library, format, VALUES.astype(np.float16)))
    assert_same_bits(get(library, format, Y), np.square(DENSE, dtype=np.float16))


def test_in_place(library, format):
    columns = np.int32([0, 1, 2, 1, 4, 3])
    A = put(library, format, columns=columns)
    assert act.square(A, out=A) is A
    assert_same_bits(get(library, format, A), densified(VALUES**2, ROWS, columns))


def test_gradients_lie_on_the_pattern(library, format):
    A, dY = put(library, format), normal(SHAPE)
    of_dense = act.square_bwd(library.put(dY), A)
    np.testing.assert_array_equal(get(library, format, of_dense), dY * (2 * DENSE))
    of_sparse = act.square_bwd(act.tril(A), A)
    np.testing.assert_array_equal(get(library, format, of_sparse), np.tril(DENSE) * 2 * DENSE)


def test_triangles_and_trace(library, format):
    A = put(library, format)
    assert_same_bits(get(library, format, act.triu(A, 1)), np.triu(DENSE, 1))
    assert_same_bits(get(library, format, act.tril(A)), np.tril(DENSE))
    assert library.get(act.trace(A, 2)) == np.trace(DENSE, 2)


def test_map_values_and_softmax(library, format):
    A = put(library, format)
    with pytest.raises(ValueError, match="map_values"):
        act.exp(A)
    exponentials = get(library, format, act.sparse.map_values(act.exp, A))
    np.testing.assert_allclose(exponentials, np.exp(DENSE) * STORED, 1e-6)
    shares = special.softmax(np.where(STORED, DENSE, -1e9), 1) * STORED
    np.testing.assert_allclose(get(library, format, act.sparse.softmax(A)), shares, 1e-6)


def test_a_wild_index_is_refused(library, format):
    A = put(library, format)
    if isinstance(library, CuPy):
        setattr(A, "col" if format == "coo" else "indices", library.put(COLUMNS + 99))
    else:
        A = put(library, format, columns=COLUMNS + 99)
    with pytest.raises(ValueError, match="malformed"):
        act.relu(A)


def test_products_and_operands(library, format):
    A, x, r = (
        put(library, format),
        np.float32(normal((5, 4)).round()),
        np.float32([[1], [2], [3], [4]]),
    )
    np.testing.assert_array_equal(library.get(act.sparse.matmul(A, library.put(x))), DENSE @ x)
    sampled = act.sparse.masked_matmul(library.put(x[:4]), library.put(x.T.copy()), A)
    np.testing.assert_array_equal(get(library, format, sampled), x[:4] @ x.T * STORED)
    scaled = act.linear(A, alpha=library.put(r))
    np.testing.assert_array_equal(get(library, format, scaled), DENSE * r)
