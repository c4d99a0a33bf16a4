"""Sparse arrays as they come in practice: unsorted, with duplicates, zeros and stale flags."""

import pickle

import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st

from tests.optional import torch

NATIVE = ("coo", "csr", "csc")
shapes = st.tuples(st.integers(0, 7), st.integers(0, 7))


def assemble(format, shape, coordinates, values, index_type="i4", kind="array"):
    """The entries as they are given, which SciPy's conversions would sort and sum."""
    array = getattr(sp, f"{format}_{kind}")(shape, dtype=values.dtype)
    if format == "coo":
        array.coords, array.data = tuple(axis.astype(index_type) for axis in coordinates), values
        return array
    step = -1 if format == "csc" else 1
    major, minor = coordinates[::step]
    order = np.argsort(major, kind="stable")
    array.indptr = np.searchsorted(major[order], range(shape[::step][0] + 1)).astype(index_type)
    array.indices, array.data = minor[order].astype(index_type), values[order]
    return array


def parts_of(array):
    if not sp.issparse(array):
        if array.is_sparse:
            return [array._indices(), array._values()]
        return [array.crow_indices(), array.col_indices(), array.values()]
    return [*(array.coords if array.format == "coo" else (array.indptr, array.indices)), array.data]


@st.composite
def untidy(draw, shape=shapes, formats=NATIVE, dtypes=("f4", "f8"), writeable=False):
    """A SciPy array, its dense form, and the cells that it stores. Sums of its values are exact."""
    shape, random = draw(shape), np.random.default_rng(draw(st.integers(0, 999)))
    size = int(np.prod(shape))
    cells = random.integers(0, size or 1, draw(st.integers(0, 2 * size)))
    cells = draw(st.sampled_from([np.asarray, np.sort, np.unique]))(cells)
    coordinates = np.unravel_index(cells, shape) if size else (cells,) * len(shape)
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    values = random.integers(-6, 7, len(cells))
    values = (values / 4 if dtype.kind in "fc" else values * 20).astype(dtype)
    dense, is_stored = np.zeros(shape, dtype), np.zeros(shape, bool)
    np.add.at(dense, coordinates, values)
    is_stored[coordinates] = True

    format, index_type = draw(st.sampled_from(formats)), draw(st.sampled_from(["i4", "i8"]))
    kind = draw(st.sampled_from(["array", "matrix"] if len(shape) == 2 else ["array"]))
    array = assemble(format, shape, coordinates, values, index_type, kind)
    array.has_canonical_format = draw(st.booleans())  # whether or not it has
    for part in parts_of(array):
        part.flags.writeable = writeable or draw(st.booleans())
    return array, dense, is_stored


def as_tensor(array, dtype):
    """A COO or CSR array with the same entries, in the same order."""
    *indices, values = (torch.tensor(part) for part in parts_of(array))
    if array.format == "coo":
        make, indices = torch.sparse_coo_tensor, [torch.stack(indices).long()]
    else:
        make = torch.sparse_csr_tensor
    return make(*indices, values.to(dtype), array.shape, check_invariants=False)


def state_of(array):
    """Everything about it, flags included."""
    return pickle.dumps(vars(array))


def assert_kin(result, array):
    """The same class, format and index type, no memory in common, and flags that are true."""
    assert (type(result), result.shape) == (type(array), array.shape)
    ours, theirs = parts_of(result), parts_of(array)
    assert [part.dtype for part in ours[:-1]] == [part.dtype for part in theirs[:-1]]
    assert not any(np.shares_memory(a, b) for a in ours for b in theirs)
    assert all(part.flags.writeable for part in ours)
    assert_true_flags(result)


def assert_true_flags(result):
    if result.has_canonical_format:
        step = -1 if result.format == "csc" else 1
        cells = [*zip(*result.tocoo().coords[::step], strict=True)]
        assert cells == sorted(set(cells))
