"""The check of a sparse array's indices, at the limits of each index type."""

import numpy as np
import pytest
import scipy.sparse

import actkern as act

COUNT = 700  # more than the check takes in one stretch
CALLS = {"copy": act.relu, "range": lambda A: act.sparse.matmul(A, np.ones(A.shape[1]))}


def one_row(format, columns, width):
    A = scipy.sparse.csr_array(np.ones((1, COUNT))).asformat(format)
    A.resize(1, width)
    if format == "csr":
        A.indptr, A.indices = A.indptr.astype(columns.dtype), columns
    else:
        A.coords = np.zeros_like(columns), columns
    return A


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("format", ["csr", "coo"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_stray_index_is_named_wherever_it_lies(call, format, dtype):
    for stray in (-1, COUNT, np.iinfo(dtype).min, np.iinfo(dtype).max):
        for place in (0, 1, 512, 513, COUNT - 1):
            columns = np.arange(COUNT, dtype=dtype)
            columns[place] = stray
            with pytest.raises(ValueError, match=f"index {stray} is outside an axis of {COUNT}"):
                CALLS[call](one_row(format, columns, COUNT))


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_an_axis_may_be_longer_than_its_index_type_can_count(format):
    columns = np.arange(2**31 - COUNT, 2**31).astype(np.int32)
    result = act.relu(one_row(format, columns, 2**32 + 5))
    np.testing.assert_array_equal(result.indices if format == "csr" else result.col, columns)
    columns[3] = -(2**31)
    with pytest.raises(ValueError, match="outside an axis"):
        act.relu(one_row(format, columns, 2**32 + 5))
