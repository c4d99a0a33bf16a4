"""An activation of a sparse array, made dense, is the activation of the dense array."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal

import actkern as act
from actkern.ops.activations import OPS
from tests.optional import torch
from tests.sparse_inputs import (
    NATIVE,
    as_tensor,
    assemble,
    assert_kin,
    assert_true_flags,
    parts_of,
    state_of,
    untidy,
)

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")

DENSE = np.array([[0, 1.5, 0, -2], [0, 0, 0, 0], [0.25, 0, -0.5, 3]])
EXACT = {act.relu: lambda x: np.maximum(x, 0), act.square: np.square}
any_rank = hnp.array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=4)


@settings(max_examples=250)
@given(
    untidy() | untidy(any_rank, ["coo"]) | untidy(dtypes=["i1", "u2"]), st.sampled_from([*EXACT])
)
def test_any_structure(case, op):
    A, dense, is_stored = case
    before, result = state_of(A), op(A)
    assert_kin(result, A)
    assert_array_equal(result.toarray(), EXACT[op](dense), strict=True)
    assert result.nnz == is_stored.sum()
    if result.nnz == A.nnz:  # it keeps its order
        assert all(map(np.array_equal, parts_of(result)[:-1], parts_of(A)))
    result.eliminate_zeros()
    assert state_of(A) == before


@given(untidy(writeable=True) | untidy(any_rank, ["coo"], writeable=True))
def test_in_place(case):
    A, dense, is_stored = case
    assert act.relu(A, out=A) is A
    assert_array_equal(A.toarray(), np.maximum(dense, 0), strict=True)
    assert A.nnz == is_stored.sum()
    assert_true_flags(A)


@pytest.mark.parametrize("format", NATIVE)
def test_in_place_keeps_the_arrays_of_a_tidy_matrix(format):
    A = sp.coo_array(DENSE).asformat(format)
    parts = parts_of(A)
    act.square(A, A)
    assert all(a is b for a, b in zip(parts, parts_of(A), strict=True))
    assert_array_equal(A.toarray(), DENSE**2)


def test_a_cell_stored_twice():
    A = sp.csr_array(([3.0, -5.0], [0, 0], [0, 2]), (1, 1))
    assert act.relu(A).data.tolist() == [0]
    assert A.data.tolist() == [3, -5]


@pytest.mark.parametrize("format", NATIVE)
def test_duplicates_are_added_in_the_order_of_a_dense_copy(format):
    random = np.random.default_rng(0)
    A = assemble(format, (5, 5), random.integers(0, 5, (2, 999)), random.normal(size=999))
    assert_array_equal(act.abs(A).toarray(), abs(A.toarray()))


@pytest.mark.parametrize("format", NATIVE)
@pytest.mark.parametrize("per_row", [1, 7, 512, 700])
def test_one_duplicate_is_found_wherever_it_is(format, per_row):
    count = 1400
    for place in (1, 2, 511, 512, 513, 514, 1024, 1025, count - 1):
        major, minor = np.divmod(np.arange(count), per_row)
        major[place], minor[place] = major[place - 1], minor[place - 1]
        coordinates = (2 * major, minor)[:: -1 if format == "csc" else 1]
        A = assemble(format, (2 * count, 2 * count), coordinates, np.ones(count))
        squares = act.square(A).data
        assert squares.tolist() == [1] * (place - 1) + [4] + [1] * (count - place - 1)


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if len(op.operands) == 1])
def test_every_activation_agrees_with_the_dense_one_or_raises(name):
    op, A = OPS[name], sp.csr_array(DENSE)
    parameters = {"exponent": 3} if name == "pow" else {}
    expected = op(DENSE, **parameters)  # the accuracy tests vouch for this
    if expected[0, 0] == 0:
        assert_array_equal(op(A, **parameters).toarray(), expected)
    else:
        with pytest.raises(ValueError, match=rf"^{name}: .* actkern.sparse.map_values\({name}, A"):
            op(A)
    values = act.sparse.map_values(op, A, **parameters).data
    assert_array_equal(values, expected[DENSE != 0])


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda A: act.pow(A, 0), None),
        (lambda A: act.pow(A, -1), None),
        (lambda A: act.pow(A, 2, alpha=np.float32(3)), 3 * DENSE**2),
        (lambda A: act.logistic(A), None),
        (lambda A: act.linear(A, beta=1e-30), None),
        (lambda A: act.linear(A, alpha=np.nan), None),
        (lambda A: act.linear(A, alpha=np.array(2.0)), 2 * DENSE),
        (lambda A: act.clip(A, 0.5), None),
        (lambda A: act.clip(A, -1, 1), DENSE.clip(-1, 1)),
        (lambda A: act.hardsigmoid(A, alpha=1, beta=0), DENSE.clip(0, 1)),
        (lambda A: act.leaky_relu(A, 0.5), np.maximum(DENSE, DENSE / 2)),
        (lambda A: act.eltwise("abs", A, scale=2), 2 * abs(DENSE)),
        (lambda A: act.eltwise("exp", A), None),
        (lambda A: act.eltwise_bwd("square", DENSE, A), 2 * DENSE**2),
        (lambda A: act.abs(A, dtype="f4"), abs(DENSE).astype("f4")),
    ],
)
def test_the_parameters_decide_whether_zero_stays_zero(call, expected):
    if expected is None:
        with pytest.raises(ValueError, match="map_values"):
            call(sp.csr_array(DENSE))
    else:
        assert_array_equal(call(sp.csr_array(DENSE)).toarray(), expected, strict=True)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", ["bsr", "dia", "dok", "lil"])
def test_other_formats(format, kind):
    A = getattr(sp, f"{format}_{kind}")(DENSE)
    A = A.tobsr((1, 2)) if format == "bsr" else A
    for result, expected in [
        (act.square(A), DENSE**2),
        (act.triu(A, 1), np.triu(DENSE, 1)),
        (act.square_bwd(A, A), 2 * DENSE**2),
    ]:
        assert type(result) is type(A)
        assert getattr(result, "blocksize", None) == getattr(A, "blocksize", None)
        assert_array_equal(result.toarray(), expected)
    assert act.trace(A, 1) == np.trace(DENSE, 1)
    assert_array_equal(A.toarray(), DENSE)
    assert act.relu(A, out=A) is A
    assert_array_equal(A.toarray(), DENSE.clip(0))


@pytest.mark.parametrize("format", ["csr", "coo", "dok"])
def test_a_vector(format):
    A = sp.coo_array(DENSE[0]).asformat(format)
    assert_array_equal(act.relu(A).toarray(), DENSE[0].clip(0))
    assert_array_equal(act.square_bwd(DENSE[2], A).toarray(), 2 * DENSE[0] * DENSE[2])


def test_integers_and_bool_become_floats():
    for dtype, result in [("?", "f4"), ("i1", "f4"), ("i8", "f8")]:
        A = sp.csr_array(([1, 1, 1], [0, 0, 1], [0, 3]), dtype=dtype)
        assert_allclose(
            act.tanh(A).toarray(), np.tanh(A.toarray().astype(result)), 1e-6, strict=True
        )


def test_spare_room_and_strided_parts():
    A = sp.csr_array(DENSE)
    A.indices, A.data = (np.append(part, [99] * 3).repeat(2)[::2] for part in (A.indices, A.data))
    assert_array_equal(act.relu(A).toarray(), DENSE.clip(0))
    assert_array_equal(act.tril(A).toarray(), np.tril(DENSE))


@settings(max_examples=200)
@given(st.data(), untidy(dtypes=["f8"]) | untidy(any_rank, ["coo"], ["f8"]))
def test_a_gradient_lies_on_the_pattern(data, case):
    A, x, is_stored = case
    dY, dy, _ = data.draw(untidy(st.just(x.shape), NATIVE if x.ndim == 2 else ["coo"]))
    row = np.arange(x.shape[-1])
    dY, dy = data.draw(st.sampled_from([(dY, dy), (dy, dy), (A, x), (row, row), (3, 3)]))
    before = state_of(A)
    for op, slope in [(act.square_bwd, 2 * x), (act.tanh_bwd_use_dst, 1 - x * x)]:
        result = op(dY, A)
        assert_kin(result, A)
        assert result.nnz == is_stored.sum()
        assert_array_equal(result.toarray(), np.where(is_stored, dy * slope, 0), strict=True)
    assert state_of(A) == before


def test_a_gradient_ignores_cells_that_are_not_stored():
    A, dY = sp.csr_array(abs(DENSE)), np.where(DENSE, 1, np.nan)
    assert_allclose(act.log_bwd(dY, A).data, 1 / A.data)
    assert_array_equal(act.square_bwd(dY, A, out=A).toarray(), 2 * abs(DENSE))


@given(untidy(dtypes=["f8"]))
def test_map_values_touches_only_stored_cells(case):
    A, dense, is_stored = case
    before, result = state_of(A), act.sparse.map_values(act.exp, A)
    assert_kin(result, A)
    assert_allclose(result.toarray(), np.where(is_stored, np.exp(dense), 0), 1e-15)
    assert_kin(act.sparse.map_values(lambda values: values[:], A), A)
    assert state_of(A) == before


def test_map_values_with_operands_and_in_place():
    A, map_values = sp.csc_array(DENSE), act.sparse.map_values
    assert_array_equal(map_values(act.clip, A, 1, high=2).data, A.data.clip(1, 2))
    assert_array_equal(map_values(act.prelu, A, [9, 9, 2, 3]).data, [0.25, 1.5, -1, -6, 3])
    expected = A.data + 1
    assert map_values(act.linear, A, beta=1, out=A) is A
    assert_array_equal(A.data, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@settings(max_examples=40)
@given(untidy(formats=["coo", "csr"]) | untidy(any_rank, ["coo"]))
def test_tensors(dtype, case):
    array, dense, is_stored = case
    A, x = as_tensor(array, dtype), torch.from_numpy(dense).to(dtype)
    before = [part.clone() for part in parts_of(A)]
    for result, expected in [
        (act.relu(A), x.relu()),
        (act.square_bwd(x, A), 2 * x * x),
        (act.square_bwd(A, A), 2 * x * x),
        (act.sparse.map_values(act.linear, A, beta=1), x + torch.from_numpy(is_stored)),
    ]:
        assert (result.layout, parts_of(result)[0].dtype) == (A.layout, before[0].dtype)
        torch.testing.assert_close(result.to_dense(), expected, rtol=0, atol=0)
        for part in parts_of(result):
            part.zero_()
    assert all(map(torch.equal, parts_of(A), before))
    assert act.relu(A, out=A) is A
    assert torch.equal(A.to_dense(), x.relu())


def test_a_tensor_with_dense_axes():
    values = torch.tensor([[1.0, -2], [3, 4], [-5, 1]])
    A = torch.sparse_coo_tensor([[2, 0, 2]], values, (3, 2), check_invariants=True)
    x = A.to_dense()
    assert torch.equal(act.relu(A).to_dense(), x.relu())
    assert torch.equal(act.square_bwd(x, A).to_dense(), 2 * x * x)


@pytest.mark.parametrize("last", [2**31 - 1, 2**40 - 1])
def test_about_as_many_cells_as_an_integer_can_count(last):
    coordinates = np.array([[last, 5, last], [last, last, last]])
    A = assemble("coo", (last + 1,) * 2, coordinates, np.array([1.0, 2, 3]), "i8")
    result = act.square_bwd(A.T, A)
    assert (result.row.tolist(), result.data.tolist()) == ([5, last], [0, 32])
    assert (act.tril(A).data.tolist(), act.trace(A)) == ([1, 3], 4)


@pytest.mark.cpu_only
@pytest.mark.parametrize("format", ["coo", "csr"])
def test_nothing_becomes_dense(format):
    side, random = 10**7, np.random.default_rng(0)
    coordinates = random.integers(0, side, (2, 10**6))
    coordinates[1, :100] = coordinates[0, :100]
    A = sp.coo_array((random.integers(-9, 9, 10**6) / 2, coordinates), (side, side))
    A, tidy = A.asformat(format), A.tocsr()
    tracemalloc.start()
    try:
        results = act.relu(A), act.square_bwd(A.T, A), act.tril(A), act.trace(A)
        assert tracemalloc.get_traced_memory()[1] < 2**29
    finally:
        tracemalloc.stop()
    expected = tidy.maximum(0), 2 * tidy * tidy.T, sp.tril(tidy)
    assert [(a != b).nnz for a, b in zip(results, expected, strict=False)] == [0] * 3
    assert results[-1] == tidy.trace()
