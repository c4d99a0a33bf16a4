"""Autograd through sparse calls gives the gradients of the dense computation."""

import numpy as np
import pytest
import scipy.sparse

import actkern as act
from actkern.sparse import map_values, masked_matmul, matmul, softmax
from tests import gpu_libraries
from tests.harness import normal
from tests.optional import torch

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CS. tensor support|invariant checks)")
ROWS, COLUMNS, WIDTH = 6, 5, 3


@pytest.fixture(params=["coo", "csr", "csc"])
def layout(request):
    return getattr(torch, f"sparse_{request.param}")


def random(*shape, seed=0):
    return torch.from_numpy(normal(shape, np.float64, seed=seed))


def holed(*shape, seed=1):
    """About half of its cells are 0, and all of its second row."""
    dense = random(*shape, seed=seed) * (random(*shape, seed=seed + 50) > -0.2)
    dense[..., 1, :] = 0
    return dense


def dense_softmax(D, scale=1):
    return torch.softmax((scale * D).masked_fill(D == 0, -1e300), -1) * (D != 0)


def assert_agrees(ours, reference, A, *others):
    """Both are called with A, sparse or dense, and the others. Each of those gets a gradient."""
    given = [x.detach().clone().requires_grad_() for x in (A, *others)]
    dense = [x.detach().to_dense().clone().requires_grad_() for x in (A, *others)]
    y, expected = ours(*given), reference(*dense)
    torch.testing.assert_close(y.detach().to_dense(), expected.detach())
    dy = random(*y.shape, seed=9).to(y.dtype) if y.ndim else torch.tensor(3.0)
    slopes = torch.autograd.grad(y, given, dy, materialize_grads=False, allow_unused=True)
    wanted = torch.autograd.grad(expected, dense, dy, allow_unused=True)
    for x, slope, right in zip(given, slopes, wanted, strict=True):
        if right is None:
            assert slope is None
            continue
        assert (slope.layout == torch.strided) == (x.layout == torch.strided)
        if x.layout != torch.strided:
            right = torch.where(x.detach().to_dense() != 0, right, 0)
        torch.testing.assert_close(slope.to_dense(), right)


@act.fuse
def scaled(A, by_row, by_column):
    return act.tanh(A * by_row) * by_column


A_BY = (ROWS, 1), (COLUMNS,)
CASES = {
    "matmul": (matmul, lambda D, X: D @ X, (COLUMNS, WIDTH)),
    "vector": (matmul, lambda D, x: D @ x, (COLUMNS,)),
    "masked_matmul": (
        lambda A, X, Y: masked_matmul(X, Y, A),
        lambda D, X, Y: X @ Y * (D != 0),
        (ROWS, WIDTH),
        (WIDTH, COLUMNS),
    ),
    "softmax": (lambda A: softmax(A, scale=0.5), lambda D: dense_softmax(D, 0.5)),
    "learned scale": (
        lambda A, scale: softmax(act.linear(A, alpha=scale)),
        dense_softmax,
        (),
    ),
    "relu": (act.relu, lambda D: D.relu()),
    "gelu": (act.gelu, lambda D: torch.nn.functional.gelu(D)),
    "by name": (lambda A: act.eltwise("tanh", A, scale=2), lambda D: 2 * D.tanh()),
    "one slope": (act.prelu, lambda D, a: torch.where(D > 0, D, a * D), ()),
    "slope by column": (act.prelu, lambda D, a: torch.where(D > 0, D, a * D), (COLUMNS,)),
    "formula": (scaled, lambda D, r, c: (D * r).tanh() * c, *A_BY),
    "whole operand": (scaled, lambda D, r, c: (D * r).tanh() * c, (ROWS, COLUMNS), (1,)),
    "one tensor twice": (lambda A: scaled(A, A, 2), lambda D: (D * D).tanh() * 2),
    "two sparse operands": (lambda A: scaled(A, act.sin(A), 2), lambda D: (D * D.sin()).tanh() * 2),
    "map_values": (lambda A: map_values(act.exp, A), lambda D: D.exp() * (D != 0)),
    "map_values of a formula": (
        lambda A, r, c: map_values(scaled, A, r, by_column=c),
        lambda D, r, c: (D * r).tanh() * c,
        *A_BY,
    ),
    "map_values of a closure": (
        lambda A, r, w: map_values(lambda a, r: (a + r) * w, A, r),
        lambda D, r, w: (D + r) * w * (D != 0),
        (ROWS, 1),
        (),
    ),
    "tril": (lambda A: act.tril(A, -1), lambda D: D.tril(-1)),
    "triu": (act.triu, lambda D: D.triu()),
    "trace": (lambda A: act.trace(A, 1), lambda D: D.diagonal(1).sum()),
    "two layers": (
        lambda A, X, W: matmul(A, act.tanh(W @ matmul(A, X))),
        lambda D, X, W: D @ (W @ (D @ X)).tanh(),
        (COLUMNS, WIDTH),
        (COLUMNS, ROWS),
    ),
    "scores": (
        lambda A, X, Y: scaled(masked_matmul(X, Y, A), A, 1),
        lambda D, X, Y: (X @ Y * D).tanh(),
        (ROWS, WIDTH),
        (WIDTH, COLUMNS),
    ),
    "attention": (
        lambda A, Q, K: matmul(softmax(scaled(masked_matmul(Q, K.T, A), A, 1)), K),
        lambda D, Q, K: dense_softmax((Q @ K.T * D).tanh()) @ K,
        (ROWS, WIDTH),
        (COLUMNS, WIDTH),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_gradients_are_those_of_the_dense_computation(case, layout):
    ours, reference, *shapes = CASES[case]
    others = [
        random(*shape, seed=seed) if shape else torch.tensor(0.3, dtype=torch.float64)
        for seed, shape in enumerate(shapes, 2)
    ]
    assert_agrees(ours, reference, holed(ROWS, COLUMNS).to_sparse(layout=layout), *others)


@pytest.mark.cpu_only
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("count", [0, 25])
def test_duplicates_and_no_entries(case, count):
    ours, reference, *shapes = CASES[case]
    cells = np.random.default_rng(0).integers(0, COLUMNS, (2, count))
    A = torch.sparse_coo_tensor(cells, random(count), (ROWS, COLUMNS))
    others = [random(1, *shape, seed=seed)[0] for seed, shape in enumerate(shapes, 2)]
    assert_agrees(ours, reference, A, *others)


@pytest.mark.cpu_only
@pytest.mark.parametrize("kind", ["three axes", "dense axis", "batch of csr", "batch of csc"])
def test_further_axes(kind):
    dense = random(2, ROWS, COLUMNS) * (holed(ROWS, COLUMNS) != 0)
    if kind == "dense axis":
        A = (random(2, ROWS, COLUMNS) * (holed(2, ROWS) != 0)[..., None]).to_sparse(2)
    else:
        A = dense.to_sparse(layout=getattr(torch, f"sparse_{kind[-3:]}", torch.sparse_coo))
    ours, reference, *_ = CASES["formula"]
    assert_agrees(ours, reference, A, random(2, 1, COLUMNS, seed=2), random(ROWS, 1, seed=3))


@pytest.mark.cpu_only
def test_map_values_follows_an_operand_with_other_cells(layout):
    A, B = (holed(ROWS, COLUMNS, seed=seed).to_sparse(layout=layout) for seed in (1, 2))
    assert_agrees(lambda A, B: map_values(torch.add, A, B), lambda D, E: (D + E) * (D != 0), A, B)


@pytest.mark.cpu_only
@pytest.mark.parametrize("case", ["softmax", "gelu", "masked_matmul"])
def test_a_gradient_may_arrive_on_any_pattern(case, layout):
    ours, reference, *shapes = CASES[case]
    D, dY = holed(ROWS, COLUMNS), holed(ROWS, COLUMNS, seed=7)
    given = [
        x.requires_grad_() for x in (D.to_sparse(layout=layout), *(random(*s) for s in shapes))
    ]
    (slope,) = torch.autograd.grad(ours(*given), given[-1], dY.to_sparse())
    dense = [D.requires_grad_(), *given[1:]]
    (expected,) = torch.autograd.grad(reference(*dense), dense[-1], dY)
    torch.testing.assert_close(slope.to_dense(), expected if shapes else expected * (D != 0))


@pytest.mark.cpu_only
def test_it_passes_pytorchs_own_check_by_differences():
    def layer(A, X):
        return matmul(softmax(act.tril(A)), X)

    given = holed(ROWS, COLUMNS).to_sparse(), random(COLUMNS, WIDTH)
    assert torch.autograd.gradcheck(layer, [x.requires_grad_() for x in given], masked=True)


@pytest.mark.cpu_only
def test_a_leaf_gathers_its_gradients_over_uses_and_passes(layout):
    D, X = holed(ROWS, ROWS), random(ROWS, WIDTH)
    A = D.to_sparse(layout=layout).requires_grad_()
    turned = (lambda A: A) if layout == torch.sparse_csc else torch.t
    D.requires_grad_()
    for _ in range(2):
        matmul(turned(A), matmul(act.tanh(A), X)).sum().backward()
        (turned(D) @ (D.tanh() @ X)).sum().backward()
    torch.testing.assert_close(A.grad.to_dense(), D.grad * (D != 0))


@pytest.mark.cpu_only
def test_edge_weights_are_learned_on_a_graph_too_large_to_be_dense():
    side, weights = 10**6, torch.tensor([1.0, -2.0, 3.0], dtype=torch.float64, requires_grad=True)
    graph = torch.sparse_coo_tensor([[0, 0, side - 1], [1, 7, 7]], torch.ones(3), (side, side))
    by_row = torch.full((side, 1), 2.0, dtype=torch.float64, requires_grad=True)
    for A in (graph.coalesce(), graph.to_sparse_csr()):
        weighted = scaled(map_values(lambda _: weights, A), by_row, 1)
        y = matmul(weighted, torch.arange(side, dtype=torch.float64)).sum()
        d_weights, d_by_row = torch.autograd.grad(y, (weights, by_row))
        slopes = torch.tensor([1, 7, 7]) / (2 * weights.detach()).cosh() ** 2
        torch.testing.assert_close(d_weights, 2 * slopes)
        torch.testing.assert_close(d_by_row.sum(), slopes @ weights.detach())


@pytest.mark.cpu_only
def test_other_libraries_may_give_the_operands_that_are_not_learned():
    D, X = holed(ROWS, COLUMNS), random(COLUMNS, WIDTH).requires_grad_()
    A, plain = scipy.sparse.csr_array(D.numpy()), X.detach().numpy().copy()
    y = matmul(A, X).sum()
    A.data[:] = 0
    torch.testing.assert_close(torch.autograd.grad(y, X), torch.autograd.grad((D @ X).sum(), X))
    assert_agrees(lambda A: matmul(A, plain), lambda D: D @ X.detach(), D.to_sparse_csr())


@pytest.mark.cpu_only
def test_each_gradient_has_its_operands_type_under_autocast_too(layout):
    D = holed(ROWS, COLUMNS).float().requires_grad_()
    A = D.detach().to_sparse(layout=layout).requires_grad_()
    X = random(COLUMNS, WIDTH).bfloat16().requires_grad_()
    with torch.autocast("cpu"):
        slopes = torch.autograd.grad(matmul(act.tanh(A), X).sum(), (A, X))
    dD, dX = torch.autograd.grad((D.tanh() @ X.float()).sum(), (D, X))
    torch.testing.assert_close([slope.to_dense() for slope in slopes], [dD * (D != 0), dX])


@pytest.mark.cpu_only
def test_a_long_sum_of_16_bit_terms_is_rounded_once():
    A = torch.full((4096, 1), -1, dtype=torch.bfloat16).to_sparse()
    slope = torch.ones(1, dtype=torch.bfloat16, requires_grad=True)
    act.prelu(A, slope).values().sum().backward()
    assert slope.grad == -4096


@pytest.mark.cpu_only
def test_a_later_change_is_an_error_or_has_no_effect(layout):
    D = holed(ROWS, COLUMNS)
    A, dY = D.to_sparse(layout=layout).requires_grad_(), torch.ones_like(D)
    rectified, weights, sums = act.relu(A), softmax(A), matmul(A, random(COLUMNS))
    with torch.no_grad():
        for changed in (A, rectified, weights):
            act.square(changed, out=changed)
        indices = {torch.sparse_coo: "_indices", torch.sparse_csr: "col_indices"}
        for changed in (A, rectified):
            getattr(changed, indices.get(layout, "row_indices"))().fill_(10**9)
    torch.testing.assert_close(torch.autograd.grad(rectified, A, dY)[0].to_dense(), dY * (D > 0))
    for y in (weights, sums):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            torch.autograd.grad(y, A, torch.ones(y.shape))


library = gpu_libraries.each_library(gpu_libraries.PyTorch)


@pytest.mark.cuda
@pytest.mark.cpu_only
@pytest.mark.parametrize("format", ["coo", "csr"])
@pytest.mark.parametrize("case", ["matmul", "softmax", "gelu", "tril", "formula", "scores"])
def test_on_a_gpu_the_gradients_stay_there(library, case, format):
    ours, reference, *shapes = CASES[case]
    dense = [holed(ROWS, COLUMNS), *(random(*shape) for shape in shapes)]
    csr = scipy.sparse.csr_array(dense[0].numpy())
    rows = csr.indptr if format == "csr" else csr.tocoo().row
    A = library.put_sparse(format, csr.data, rows, csr.indices, csr.shape)
    given = [x.requires_grad_() for x in (A, *(library.put(x.numpy()) for x in dense[1:]))]
    y = ours(*given)
    dy = random(*y.shape, seed=9)
    dA, *others = torch.autograd.grad(y, given, library.put(dy.numpy()))
    dense = [x.requires_grad_() for x in dense]
    dD, *expected = torch.autograd.grad(reference(*dense), dense, dy)
    values, rows, columns = library.get_sparse(dA)
    parts = (values, columns, rows) if format == "csr" else (values, (rows, columns))
    got = getattr(scipy.sparse, f"{format}_array")(parts, csr.shape).toarray()
    np.testing.assert_allclose(got, dD * (dense[0] != 0), atol=1e-12)
    for slope, right in zip(others, expected, strict=True):
        np.testing.assert_allclose(library.get(slope), right, atol=1e-12)


@pytest.mark.cuda
@pytest.mark.cpu_only
def test_on_a_gpu_prelu_bwd_gives_the_slopes_that_autograd_would(library):
    D = holed(ROWS, COLUMNS).numpy()
    csr = scipy.sparse.csr_array(D)
    A = library.put_sparse("csr", csr.data, csr.indptr, csr.indices, csr.shape)
    _, d_slopes = act.prelu_bwd(2.0, A, library.put(np.ones(COLUMNS)))
    np.testing.assert_allclose(library.get(d_slopes), 2 * np.minimum(D, 0).sum(0))


@act.fuse
def shifted(A, bias):
    return A + bias


def learned(*shape):
    return torch.zeros(shape, dtype=torch.float64, requires_grad=True)


def as_scipy(A):
    return scipy.sparse.csr_array(A.detach().to_dense().numpy())


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (act.exp, ValueError, "its value at 0 is 1"),
        (lambda A: shifted(A, learned(COLUMNS)), ValueError, "bias requires grad, and a change"),
        (lambda A: act.linear(A, beta=learned()), ValueError, "beta requires grad, and a change"),
        (lambda A: act.relu(A, out=A), TypeError, "out must be None"),
        (lambda A: act.tril(A, out=A), TypeError, "out must be None"),
        (lambda A: act.trace(A, out=torch.zeros(())), TypeError, "out must be None"),
        (lambda A: map_values(torch.exp, A, out=A), TypeError, "out must be None"),
        (lambda A: matmul(A, random(COLUMNS), random(ROWS)), TypeError, "out must be None"),
        (lambda A: act.relu_bwd(1.0, A), TypeError, "requires grad"),
        (lambda A: act.prelu_bwd(1.0, A, 0.5), TypeError, "requires grad"),
        (lambda A: act.sparse.softmax_bwd(1.0, A), TypeError, "requires grad"),
        (lambda A: softmax(A, scale=learned()), TypeError, "requires grad"),
        (lambda A: softmax(A.detach(), scale=learned()), TypeError, "requires grad"),
        (lambda A: act.prelu(as_scipy(A), learned()), TypeError, "requires grad"),
        (lambda A: act.prelu(as_scipy(A), learned(COLUMNS)), TypeError, "requires grad"),
        (
            lambda A: masked_matmul(learned(ROWS, 1), learned(1, COLUMNS), as_scipy(A)),
            TypeError,
            "requires grad",
        ),
        (
            lambda A: torch.func.grad(lambda x: matmul(A, x).sum())(random(COLUMNS)),
            TypeError,
            "torch.func cannot follow",
        ),
    ],
)
def test_what_cannot_be_followed_is_an_error(call, error, message):
    with pytest.raises(error, match=message):
        call(holed(ROWS, COLUMNS).to_sparse().requires_grad_())


@pytest.mark.cpu_only
@pytest.mark.parametrize("case", ["matmul", "masked_matmul", "softmax", "relu", "trace"])
def test_there_are_no_second_derivatives(case):
    ours, _, *shapes = CASES[case]
    given = [holed(ROWS, COLUMNS).to_sparse().requires_grad_(), *(learned(*s) for s in shapes)]
    y = ours(*given)
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.grad(y, given[-1], torch.ones(y.shape), create_graph=True)
