"""tril, triu and trace of a sparse matrix are those of the dense one."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import actkern as act
from tests.matrix_inputs import HUGE
from tests.optional import torch
from tests.sparse_inputs import as_tensor, assert_kin, state_of, untidy

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")

matrices = untidy(dtypes=["?", "i1", "f4", "c8", "c16"])
diagonals = st.integers(-3, 3) | st.integers(-8, 8) | st.sampled_from(HUGE)


def near(k):
    return min(max(k, -99), 99)


@settings(max_examples=250)
@given(matrices, diagonals, st.sampled_from(["tril", "triu"]))
def test_a_triangle(case, k, name):
    A, dense, _ = case
    op, expected = getattr(act, name), getattr(np, name)(dense, near(k))
    before, result = state_of(A), op(A, k)
    assert_kin(result, A)
    assert_array_equal(result.toarray(), expected, strict=True)
    assert state_of(A) == before
    assert op(A, k, out=A) is A
    assert_array_equal(A.toarray(), expected, strict=True)


@settings(max_examples=150)
@given(matrices, diagonals, st.sampled_from([(0, 1), (1, 0), (-1, -2), (-2, 1)]))
def test_trace(case, offset, axes):
    A, dense, _ = case
    before = state_of(A)
    assert_array_equal(
        act.trace(A, offset, *axes), np.trace(dense, near(offset), *axes), strict=True
    )
    assert state_of(A) == before


def test_trace_with_dtype_and_out():
    A, out = sp.csr_array(([0.75, 0.75, 2.5], [0, 0, 1], [0, 2, 3])), np.zeros(())
    assert_array_equal(act.trace(A, dtype="i2"), np.int16(3), strict=True)
    assert act.trace(A, out=out) is out and out == 4


def test_a_triangle_keeps_duplicates_and_zeros():
    A = sp.coo_array(([1.0, np.nan, 0, 2], ([1, 0, 0, 1], [0, 1, 0, 0])))
    assert act.tril(A).data.tolist() == [1, 0, 2]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@settings(max_examples=40)
@given(untidy(formats=["coo", "csr"]), st.integers(-3, 3))
def test_tensors(dtype, case, k):
    A, x = as_tensor(case[0], dtype), torch.from_numpy(case[1]).to(dtype)
    result = act.tril(A, k)
    assert result.layout == A.layout
    torch.testing.assert_close(result.to_dense(), x.tril(k), rtol=0, atol=0)
    torch.testing.assert_close(act.trace(A, k), x.diagonal(k).sum(), rtol=0, atol=0)
    assert act.triu(A, k, out=A) is A
    assert torch.equal(A.to_dense(), x.triu(k))
