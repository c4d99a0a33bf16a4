"""A tensor's pattern is checked and prepared once, and never outlives a change to its indices."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import actkern as act
from actkern.sparse import records
from tests.gpu_libraries import PyTorch, each_library
from tests.harness import normal
from tests.test_cuda_patterns import DENSE, SHAPE, densified, parts_of

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse CS. tensor support is in beta")
library = each_library(PyTorch)
every_format = pytest.mark.parametrize("format", ["coo", "csr", "csc"])
X, DY = normal((SHAPE[1], 4)).round(), normal((SHAPE[0], 4), seed=1).round()


def graph(library, format):
    return library.put_sparse(format, *parts_of(DENSE, format), SHAPE)


def minor_of(A):
    if A.is_sparse:
        return A._indices()[1]
    return A.col_indices() if A.layout == torch.sparse_csr else A.row_indices()


def product(library, A):
    return library.get(act.sparse.matmul(A, library.put(X)))


@every_format
@pytest.mark.cuda
@pytest.mark.emulated
def test_a_second_activation_and_all_that_follows_a_result_wait_for_nothing(gpu, library, format):
    A, x, y = graph(library, format), library.put(DY), library.put(X)
    weights = act.sparse.masked_matmul(x, library.put(X.T.copy()), A)
    with gpu.recording() as record:
        positive = act.relu(A)
        result = act.sparse.matmul(act.square_bwd(weights, act.abs(weights)), y)
        act.sparse.softmax(weights)
    assert not record.synchronizations
    assert not record.copies
    assert_array_equal(densified(library, format, positive), np.maximum(DENSE, 0))
    expected = DY @ X.T * (DENSE != 0)
    assert_array_equal(library.get(result), 2 * expected * abs(expected) @ X)


@every_format
@pytest.mark.cuda
def test_a_training_loop_sorts_once(library, format, monkeypatch):
    A, sorts, argsort = graph(library, format), [], torch.Tensor.argsort
    monkeypatch.setattr(
        torch.Tensor, "argsort", lambda *a, **k: sorts.append(1) or argsort(*a, **k)
    )
    for _ in range(3):
        x = library.put(X).requires_grad_()
        (dx,) = torch.autograd.grad(act.sparse.matmul(act.abs(A), x), x, library.put(DY))
        assert_array_equal(library.get(dx), abs(DENSE).T @ DY)
    assert len(sorts) == 1


@every_format
@pytest.mark.cuda
@pytest.mark.parametrize("is_inference", [False, True])
def test_a_change_through_the_tensor_is_noticed(library, format, is_inference):
    with torch.inference_mode(is_inference):
        source = graph(library, format)
        for A in (act.abs(source), source):
            product(library, A)
            minor_of(A)[1] = minor_of(A)[0]
            dense = densified(library, format, A)
            assert_array_equal(densified(library, format, act.square(A)), dense**2)
            assert_array_equal(product(library, A), dense @ X)
            minor_of(A)[1] = 2**30
            with pytest.raises(ValueError, match="malformed"):
                act.relu(A)


@pytest.mark.cuda
@pytest.mark.parametrize("format", ["coo", "csr"])
def test_a_change_through_the_tensor_it_was_built_from_is_noticed(library, format):
    pairs, values = (
        library.put(np.array([[0, 1, 2], [0, 1, 2]])),
        library.put(np.float32([1, 2, 3])),
    )
    columns = pairs[1] if format == "coo" else library.put(np.arange(3))
    if format == "coo":
        A = torch.sparse_coo_tensor(pairs, values, (3, 3), check_invariants=False)
    else:
        pointers = library.put(np.arange(4))
        A = torch.sparse_csr_tensor(pointers, columns, values, (3, 3), check_invariants=False)
    x = library.put(np.float32([1, 10, 100]))
    assert_array_equal(library.get(act.sparse.matmul(A, x)), [1, 20, 300])
    columns[0] = 2
    assert_array_equal(library.get(act.sparse.matmul(act.square(A), x)), [100, 40, 900])
    columns[1] = 0
    assert_array_equal(library.get(act.sparse.matmul(A, x)), [100, 2, 300])


@pytest.mark.cuda
def test_a_new_tensor_over_changed_indices_is_checked_anew(library):
    A = graph(library, "coo")
    product(library, A)
    indices, values = A._indices(), A._values()
    indices[1, 1] = indices[1, 0]
    B = torch.sparse_coo_tensor(indices, values, SHAPE, check_invariants=False)
    del A, indices, values
    assert_array_equal(product(library, B), densified(library, "coo", B) @ X)


@pytest.mark.cuda
def test_a_change_that_pytorch_hides_reads_nothing_out_of_bounds(library):
    A = act.abs(graph(library, "csr"))
    A.col_indices().data[:] = 2**30
    assert_array_equal(product(library, A), abs(DENSE) @ X)


@pytest.mark.cuda
@pytest.mark.parametrize("wrong", [-5, 2**40])
def test_a_product_of_csr_stays_within_bounds_whatever_its_indices_become(library, wrong):
    A = graph(library, "csr")
    product(library, A)
    A.col_indices().data[1024:3073] = wrong  # the third row
    A.crow_indices().data[-2:] = wrong
    assert_array_equal(product(library, A)[:2], DENSE[:2] @ X)


@pytest.mark.cuda
def test_the_transpose_and_another_stream_give_the_same_values(library):
    A = act.abs(graph(library, "csr"))
    assert_array_equal(library.get(act.sparse.matmul(A.t(), library.put(DY))), abs(DENSE).T @ DY)
    with library.side_stream():
        assert_array_equal(product(library, A), abs(DENSE) @ X)
    with torch.inference_mode():
        assert_array_equal(product(library, act.square(A)), DENSE**2 @ X)


@every_format
@pytest.mark.cuda
def test_a_record_goes_with_its_tensor(library, format):
    gc.collect()
    before, A = len(records._records), graph(library, format)
    product(library, act.relu(A))
    storage = weakref.ref(minor_of(A).untyped_storage())
    assert len(records._records) == before + 1
    del A
    assert storage() is None
    assert len(records._records) == before


@every_format
@pytest.mark.parametrize("is_inference", [False, True])
def test_on_the_cpu_a_repeated_activation_follows_each_change(format, is_inference):
    dense = torch.tensor([[1.0, -2, 3], [4, 0, -5], [6, 7, 0]])
    A = dense.to_sparse(layout=getattr(torch, f"sparse_{format}"))
    with torch.inference_mode(is_inference):
        for _ in range(2):
            result = act.square(A)
            assert torch.equal(result.to_dense(), dense**2)
            assert minor_of(result).data_ptr() != minor_of(A).data_ptr()
    with pytest.raises(ValueError, match="its value at 0"):
        act.exp(A)
    minor_of(A)[1] = minor_of(A)[0]
    values = (A._values() if A.is_sparse else A.values()).numpy()
    summed = np.array([values[0] + values[1], *values[2:]])
    result = act.square(A)
    assert_array_equal(result._values() if A.is_sparse else result.values(), summed**2)


@pytest.mark.cuda
@pytest.mark.emulated
def test_a_graph_never_captures_a_call_that_trusts_a_record(gpu, library):
    with library.side_stream() as stream:
        A, x = act.abs(graph(library, "csr")), library.put(X)
        for call in (lambda: act.relu(A), lambda: act.sparse.matmul(A, x)):
            with gpu.capturing(stream), pytest.raises(RuntimeError, match="cannot capture"):
                call()
