"""A malformed sparse array, or a call that has no sparse meaning, is refused before any write."""

import numpy as np
import pytest
import scipy.sparse as sp

import actkern as act
from tests.optional import torch
from tests.sparse_inputs import state_of

pytestmark = pytest.mark.filterwarnings("ignore:Sparse ... tensor support is in beta")

DENSE = np.array([[0, 1.0, 0, -2], [0, 0, 0, 0], [4, 0, -5, 3]])
CALLS = {
    "relu": lambda A: act.relu(A, out=A),
    "tanh": act.tanh,
    "relu_bwd": lambda A: act.relu_bwd(DENSE, A),
    "abs_bwd": lambda A: act.abs_bwd(A, sp.csr_array(DENSE)),
    "exp": lambda A: act.sparse.map_values(act.exp, A),
    "tril": act.tril,
    "trace": act.trace,
    "sparse.matmul": lambda A: act.sparse.matmul(A, DENSE.T),
    "sparse.masked_matmul": lambda A: act.sparse.masked_matmul(DENSE, np.eye(4), A),
}


def lists(*rows):
    return np.array([*rows, None], object)[:-1]


@pytest.mark.parametrize(
    ("format", "part", "value"),
    [
        ("csr", "indices", [1, 3, 0, 2, 4]),
        ("csr", "indices", [-1, 3, 0, 2, 3]),
        ("csr", "indices", [1, 2**40, 0, 2, 3]),
        ("csr", "indices", [1, 3, 0]),
        ("csr", "indices", [1.0, 3, 0, 2, 3]),
        ("csr", "indices", [[1, 3, 0, 2, 3]]),
        ("csr", "indptr", [0, 2, 5]),
        ("csr", "indptr", [0, 2, 2, 5, 5]),
        ("csr", "indptr", [1, 2, 2, 5]),
        ("csr", "indptr", [0, 4, 2, 5]),
        ("csr", "indptr", [0, -(2**62), 2, 5]),
        ("csr", "indptr", [0, 2, 2, 2**40]),
        ("csr", "data", [1.0, 2]),
        ("csr", "data", [[1.0]] * 5),
        ("csc", "indices", [2, 0, 3, 0, 2]),
        ("csc", "indptr", [0, 2, 2, 5]),
        ("coo", "coords", ([0, 0, 2, 2, 3], [1, 3, 0, 2, 3])),
        ("coo", "coords", ([0, 0, 2, 2, 2], [1, 3, -1, 2, 3])),
        ("coo", "coords", ([0, 0, 2, 2, 2], [1, 3, 0])),
        ("coo", "coords", ([0, 0, 2, 2, 2],)),
        ("coo", "data", [1.0, 2]),
        ("bsr", "indices", [1, 3, 0, 2, 99]),
        ("bsr", "indptr", [0, 99, 2, 5]),
        ("dia", "offsets", [0]),
        ("lil", "rows", lists([1, 3], [], [0, 2, 9])),
        ("lil", "rows", lists([1, 3], [], [0, 2, 2**70])),
        ("lil", "rows", lists([1, 3], [0], [0, 2, 3])),
        ("lil", "data", lists([1.0, 2])),
    ],
    ids=str,
)
def test_a_malformed_structure(format, part, value):
    A = sp.coo_array(DENSE).asformat(format)
    setattr(A, part, tuple(map(np.array, value)) if part == "coords" else np.array(value))
    before = state_of(A)
    for name, call in CALLS.items():
        with pytest.raises(ValueError, match=f"^{name}: the sparse array is malformed: "):
            call(A)
    assert state_of(A) == before


def test_a_bad_index_on_a_middle_axis():
    A = sp.coo_array(np.ones((2, 2, 2)))
    A.coords[1][3] = 2
    with pytest.raises(ValueError, match="index 2 is outside an axis of 2"):
        act.relu(A)


def test_a_malformed_tensor():
    unchecked = {"size": DENSE.shape, "check_invariants": False}
    for A in (
        torch.sparse_coo_tensor([[0, 3], [0, 1]], [1.0, 2], **unchecked),
        torch.sparse_csr_tensor([0, 1, 1, 9], [0, 1], [1.0, 2], **unchecked),
        torch.sparse_csr_tensor([0, 1, 1, 2], [0, -1], [1.0, 2], **unchecked),
    ):
        for call in CALLS.values():
            with pytest.raises(ValueError, match="malformed"):
                call(A)


def read_only(A):
    A = A.copy()
    A.data.flags.writeable = False
    return A


def in_place(op, A):
    return op(A, out=A)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda A: act.relu(A, out=A.copy()), TypeError, "relu: .* out must be that array itself"),
        (lambda A: act.tril(A, out=DENSE), TypeError, "tril: .* out must be that array itself"),
        (lambda A: act.relu(DENSE, out=A), TypeError, "relu: .* x must be sparse too"),
        (lambda A: act.tril(DENSE, out=A), TypeError, "tril: .* out must be that array itself"),
        (lambda A: act.trace(DENSE, out=A), TypeError, "trace: out must be an array"),
        (lambda A: act.trace(A, out=A), TypeError, "trace: out must be an array"),
        (lambda A: act.relu(A, where=DENSE > 0), TypeError, "relu: where= is not possible"),
        (lambda A: act.relu(A, dtype="f2"), TypeError, "relu: .* cannot hold a result of float16"),
        (lambda A: act.relu(A * 1j), TypeError, "relu: x has type complex128"),
        (lambda A: act.tril(A.astype("G")), TypeError, "tril: .* complex.*; it takes .* complex"),
        (lambda A: act.relu_bwd(A, DENSE), TypeError, "relu_bwd: .* x must be sparse too"),
        (lambda A: act.relu_bwd(A.T, A), ValueError, r"relu_bwd: .* \(4, 3\) and \(3, 4\)"),
        (lambda A: act.relu_bwd(DENSE.T, A), ValueError, r"relu_bwd: .* must broadcast"),
        (lambda A: act.where(A, 1, 2), TypeError, "where: it takes dense arrays"),
        (lambda A: act.swiglu_bwd(A, A, A), TypeError, "swiglu_bwd: "),
        (lambda A: act.tril(sp.coo_array(DENSE[0])), ValueError, "tril: .* must be a matrix"),
        (lambda A: act.trace(sp.coo_array([DENSE])), ValueError, "trace: .* must be a matrix"),
        (lambda A: in_place(act.tanh, A.astype(int)), TypeError, "tanh: cannot cast"),
        (lambda A: in_place(act.relu, read_only(A)), ValueError, "relu: out is read-only"),
        (lambda A: act.sparse.map_values("exp", A), TypeError, "map_values: op must be an op"),
        (lambda A: act.sparse.map_values(act.exp, DENSE), TypeError, "map_values: A must be"),
        (lambda A: act.sparse.map_values(np.sum, A), TypeError, "map_values: sum must give one"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_call_with_no_sparse_meaning(call, error, message):
    A = sp.csr_array(DENSE)
    before = state_of(A)
    with pytest.raises(error, match=f"^{message}"):
        call(A)
    assert state_of(A) == before


def test_tensors_that_it_cannot_take():
    x = torch.tensor(DENSE)
    learned = x.to_sparse().requires_grad_()
    with pytest.raises(TypeError, match=r"^relu: with a tensor that requires grad, out must be"):
        act.relu(learned, out=learned)
    with pytest.raises(TypeError, match=r"^relu: it takes COO, CSR and CSC tensors"):
        act.relu(x.to_sparse_bsr((1, 2)))
