"""Class weights and linear_cross_entropy, against PyTorch on whole logits in float64."""

import tracemalloc

import numpy as np
import pytest
from ml_dtypes import bfloat16

import actkern as act
from actkern.ops import blocks
from tests.gpu_libraries import PyTorch
from tests.harness import assert_same_bits, normal
from tests.optional import torch
from tests.torch_calls import compare, compiling, tensor

CLASSES = 11
WEIGHT = np.linspace(0, 2, CLASSES)
CASES = [
    ("classes", {}),
    ("classes", {"weight": WEIGHT}),
    ("classes", {"weight": WEIGHT, "label_smoothing": 0.2, "ignore_index": 3}),
    ("classes", {"weight": WEIGHT, "reduction": "none"}),
    ("classes", {"reduction": "sum"}),
    ("probabilities", {"weight": WEIGHT, "label_smoothing": 0.1}),
]


@pytest.fixture
def small_blocks(monkeypatch):
    for name in ("ROWS_ON_CPU", "ROWS_ON_GPU", "LOGITS_ON_CPU", "LOGITS_ON_GPU"):
        monkeypatch.setattr(blocks, name, 8)


def layer(kind="classes", ignored=-100, rows=(3, 7), dtype=np.float64):
    """Gives x, the matrix, the labels and the bias."""
    labels = np.random.default_rng(0).integers(CLASSES, size=rows)
    labels.flat[::5] = ignored
    if kind == "probabilities":
        labels = np.random.default_rng(0).dirichlet(np.ones(CLASSES), rows)
    x, matrix, bias = normal((*rows, 5)), normal((CLASSES, 5), seed=1) / 4, normal(CLASSES, seed=2)
    return x.astype(dtype), matrix.astype(dtype), labels, bias.astype(dtype)


def as_tensors(options):
    return {k: torch.tensor(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}


def by_torch(dy, x, matrix, labels, bias, **options):
    """Gives the loss, and the gradients for x, the matrix, the bias and the logits."""
    leaves = [torch.tensor(np.float64(array), requires_grad=True) for array in (x, matrix, bias)]
    logits, target = torch.nn.functional.linear(*leaves), torch.tensor(labels)
    target = target.movedim(-1, 1) if target.is_floating_point() else target
    loss = torch.nn.functional.cross_entropy(logits.movedim(-1, 1), target, **as_tensors(options))
    slopes = torch.autograd.grad(loss, [*leaves, logits], torch.tensor(np.float64(dy)))
    return [result.detach().numpy() for result in (loss, *slopes)]


def case(kind, options):
    operands = layer(kind, options.get("ignore_index", -100))
    dy = normal((3, 7) if options.get("reduction") == "none" else (), np.float64, 3)
    return dy, operands, by_torch(dy, *operands, **options)


def assert_close(results, expected, tolerance=1e-12):
    for got, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("kind", "options"), CASES)
def test_class_weights(kind, options):
    dy, (x, matrix, labels, bias), (loss, *_, dlogits) = case(kind, options)
    logits = x @ matrix.T + bias
    slopes = act.cross_entropy_bwd(dy, logits, labels, **options)
    assert_close([act.cross_entropy(logits, labels, **options), slopes], [loss, dlogits])
    leaf = torch.tensor(logits, requires_grad=True)
    act.cross_entropy(leaf, torch.tensor(labels), **as_tensors(options)).backward(torch.tensor(dy))
    assert_close([leaf.grad], [dlogits])


def test_class_weights_by_other_routes():
    x, matrix, labels, bias = layer()
    logits, weight = x @ matrix.T + bias, np.repeat(WEIGHT, 2)[::2]
    loss, *_, dlogits = by_torch(1, x, matrix, labels, bias, weight=WEIGHT)
    formula = act.fuse(lambda z, y, w: act.cross_entropy(z * 1, y, weight=w))
    found = formula(logits, labels, weight), act.bwd(formula)(1.0, logits, labels, weight)
    assert_close(found, [loss, dlogits])
    assert_close([act.cross_entropy(logits.T, labels.T, weight=weight, axis=0)], [loss])
    by_one_weight = act.cross_entropy(logits, labels, weight=3, reduction="sum")
    assert_close([by_one_weight], [3 * act.cross_entropy(logits, labels, reduction="sum")])
    lazy = pytest.importorskip("dask.array").from_array(logits, (2, 3, 4))
    assert_close([act.cross_entropy(lazy, labels, weight=weight).compute()], [loss])
    assert_close([act.cross_entropy_bwd(1, lazy, labels, weight=weight).compute()], [dlogits])
    # A class whose weight is masked takes no part, and nor does a row that is labelled with it.
    is_kept, hidden = labels != CLASSES - 1, np.ma.masked_equal(WEIGHT, WEIGHT[-1])
    rest = x[is_kept], matrix[:-1], labels[is_kept], bias[:-1]
    loss, *_ = by_torch(1, *rest, weight=WEIGHT[:-1])
    assert_close([act.cross_entropy(logits, labels, weight=hidden)], [loss])
    assert_close([act.cross_entropy(lazy, labels, weight=hidden).compute()], [loss])


def test_gradient_for_weighted_probabilities():
    logits, labels = (
        tensor(3, CLASSES, dtype="float64"),
        tensor(3, CLASSES, dtype="float64", grad=True),
    )
    assert torch.autograd.gradcheck(lambda p: act.cross_entropy(logits, p, weight=WEIGHT), labels)


def test_means_with_nothing_to_weigh():
    x, matrix, _, _ = layer(rows=(2,))
    for loss in (
        lambda labels: act.cross_entropy(x @ matrix.T, labels, weight=WEIGHT),
        lambda labels: act.linear_cross_entropy(x, matrix, labels, weight=WEIGHT),
    ):
        assert loss([-100, -100]) == 0
        assert np.isnan(loss([0, 0]))  # as in PyTorch, for a class whose weight is 0
    assert act.linear_cross_entropy(x[:0], matrix, np.zeros(0, int)) == 0
    dx, dmatrix, dbias = act.linear_cross_entropy_bwd(1, x[:0], matrix, np.zeros(0, int))
    assert dx.shape == (0, 5) and not dmatrix.any() and not dbias.any()


@pytest.mark.one_in(2)
@pytest.mark.parametrize(("kind", "options"), CASES)
def test_in_blocks(small_blocks, kind, options):
    dy, operands, (*expected, _) = case(kind, options)
    loss = act.linear_cross_entropy(*operands, **options)
    assert_close([loss, *act.linear_cross_entropy_bwd(dy, *operands, **options)], expected)
    x, matrix, labels, bias = map(torch.tensor, operands)
    leaves = [leaf.requires_grad_() for leaf in (x, matrix, bias)]
    loss = act.linear_cross_entropy(x, matrix, labels, bias, **as_tensors(options))
    for is_retained in (True, True, False):  # only the last pass may use up what was saved
        slopes = torch.autograd.grad(loss, leaves, torch.tensor(dy), retain_graph=is_retained)
        assert_close([loss.detach(), *slopes], expected)


def test_types_and_out():
    x, matrix, labels, bias = layer(dtype=np.float32)
    loss = act.linear_cross_entropy(x, matrix, labels, bias)
    assert type(loss) is np.float32
    assert act.linear_cross_entropy(x, matrix, labels, dtype="f8").dtype == np.float64
    out = np.zeros(())
    assert act.linear_cross_entropy(
        x, matrix, labels, bias, out=out
    ) is out and out == pytest.approx(loss)
    slopes = act.linear_cross_entropy_bwd(1, x.astype("f2"), matrix, labels, bias.astype(bfloat16))
    assert [slope.dtype for slope in slopes] == [np.float16, np.float32, bfloat16]
    slopes = act.linear_cross_entropy_bwd(
        1, x.astype("f2"), matrix.astype("f2"), labels, dtype="f4"
    )
    assert {slope.dtype for slope in slopes} == {np.dtype("f4")}
    assert type(act.linear_cross_entropy(x, matrix, labels, 0.5)) is np.float32
    one_row = act.linear_cross_entropy(x[0, 1], matrix, labels[0, 1], bias)
    assert one_row == pytest.approx(act.cross_entropy(matrix @ x[0, 1] + bias, labels[0, 1]))


@pytest.mark.cpu_only
def test_the_logits_are_never_whole():
    x, matrix, labels = normal((2048, 4)), normal((8192, 4)), np.arange(2048)
    act.linear_cross_entropy_bwd(1, x, matrix, labels)  # it compiles
    tracemalloc.start()
    try:
        act.linear_cross_entropy_bwd(1, x, matrix, labels)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2048 * 8192 * 4 / 6


@pytest.mark.cpu_only
@pytest.mark.parametrize(("wanted", "products"), [((0, 1), 3), ((0,), 2), ((), 1)])
def test_only_the_products_and_buffers_that_are_needed(wanted, products):
    x, matrix, labels, _ = map(torch.tensor, layer())
    operands = [x.requires_grad_(), matrix.requires_grad_(1 in wanted)]
    profile = torch.profiler.profile(record_shapes=True, acc_events=True)
    with profile, torch.set_grad_enabled(bool(wanted)):
        loss = act.linear_cross_entropy(*operands, labels)
        if wanted:
            loss.backward()
    events = profile.events()
    assert sum(event.name in ("aten::mm", "aten::addmm") for event in events) == products
    made = [event.concrete_inputs[1] for event in events if event.name == "aten::new_empty"]
    assert made.count([*matrix.shape]) == (1 in wanted)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def place(request, monkeypatch):
    """Gives what makes a tensor of an array, on each device in turn."""
    pytest.importorskip("torch")
    if request.param == "cuda":
        return PyTorch(request.getfixturevalue("gpu"), monkeypatch).put
    return act.containers.torch.from_numpy


def slopes_of(place, operands, dy, **options):
    x, matrix, labels, bias = map(place, operands)
    leaves = [leaf.requires_grad_() for leaf in (x, matrix, bias)]
    loss = act.linear_cross_entropy(x, matrix, labels, bias, dtype=torch.float32, **options)
    slopes = torch.autograd.grad(loss, leaves, place(np.array(dy, "f4")))
    assert [(s.dtype, s.device) for s in slopes] == [(leaf.dtype, leaf.device) for leaf in leaves]
    return [result.detach().cpu().double().numpy() for result in (loss, *slopes)]


@pytest.mark.cpu_only
def test_a_16_bit_gradient_loses_nothing_to_the_blocks(small_blocks, place):
    """The first block's term is so large that bfloat16 would round away each later one."""
    x, labels = np.ones((8 * 33, 8), bfloat16), np.zeros(8 * 33, int)
    x[:8] = 512
    operands = x, np.zeros((2, 8), bfloat16), labels, np.zeros(2, bfloat16)
    _, _, dmatrix, _ = slopes_of(place, operands, 1, reduction="sum")
    assert_same_bits(dmatrix[:, 0], np.array([-4.0, 4.0]) * (512 + 32))


@pytest.mark.cpu_only
@pytest.mark.parametrize(("dtype", "dy", "size"), [(bfloat16, 3, 1), ("f2", 2**30, 2**-24)])
def test_16_bits(small_blocks, place, dtype, dy, size):
    """In float16, only a loss scale brings gradients of this size into range."""
    operands, weight = layer(dtype=dtype), WEIGHT * size
    found = slopes_of(place, operands, dy, weight=place(weight), reduction="sum")
    expected = by_torch(dy, *operands, weight=weight, reduction="sum")
    for got, wanted in zip(found, expected, strict=False):
        assert np.linalg.norm(got - wanted) < 0.02 * np.linalg.norm(wanted)


@pytest.mark.cuda
@pytest.mark.emulated
@pytest.mark.cpu_only
def test_the_host_never_waits(small_blocks, gpu, monkeypatch):
    x, matrix, labels, bias = map(PyTorch(gpu, monkeypatch).put, layer(dtype=bfloat16))
    x, matrix, dy = x.requires_grad_(), matrix.requires_grad_(), bias[0]
    with gpu.recording() as record:
        act.linear_cross_entropy(x, matrix, labels, bias).backward(dy)
        act.linear_cross_entropy_bwd(1, x.detach(), matrix.detach(), labels)
    assert record.launches and not (record.copies or record.synchronizations)
    with pytest.raises(ValueError, match="the arrays are on GPU 0 and the CPU"):
        act.linear_cross_entropy(x, matrix, labels.cpu())


@pytest.mark.cuda
@pytest.mark.cpu_only
def test_cupy(small_blocks, gpu):
    if gpu:
        pytest.skip("the emulator's CuPy has no products")
    cupy = pytest.importorskip("cupy")
    dy, operands, (*expected, _) = case("classes", {"weight": WEIGHT})
    operands, weight = [*map(cupy.asarray, operands)], cupy.asarray(WEIGHT)
    loss = act.linear_cross_entropy(*operands, weight=weight)
    slopes = act.linear_cross_entropy_bwd(dy, *operands, weight=weight)
    assert_close([result.get() for result in (loss, *slopes)], expected)


@compiling
@pytest.mark.cpu_only
@pytest.mark.parametrize("narrow", ["bfloat16", "float16"])
def test_autocast(narrow):
    x, matrix, labels, bias = map(torch.tensor, layer(rows=(20,), dtype=np.float32))
    leaves, narrow = [leaf.requires_grad_() for leaf in (x, matrix, bias)], getattr(torch, narrow)
    rounded = [leaf.to(narrow).float() for leaf in leaves]
    expected = torch.nn.functional.cross_entropy(torch.nn.functional.linear(*rounded), labels)
    with torch.autocast("cpu", narrow):
        loss = act.linear_cross_entropy(x, matrix, labels, bias)
        compare(lambda *operands: act.linear_cross_entropy(*operands), [x, matrix, labels, bias])
    torch.testing.assert_close(loss, expected)
    slopes = [torch.autograd.grad(result * 1024, leaves) for result in (loss, expected)]
    torch.testing.assert_close(*slopes, rtol=0.01, atol=0.01)


@compiling
@pytest.mark.cpu_only
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_compiled_with_changing_sizes(reduction):
    def loss(x, matrix, labels, bias):
        return act.linear_cross_entropy(x, matrix, labels, bias, reduction=reduction) * 2

    calls = [[*map(torch.tensor, layer(rows=(2, count)))] for count in (7, 9, 30)]
    for x, matrix, _, _ in calls:
        x.requires_grad_(), matrix.requires_grad_()
    assert compare(loss, *calls, dynamic=True) == 1
    x, matrix, labels, bias = calls[0]
    compare(loss, [x, matrix[:1].detach(), labels * 0, bias[:1]])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"matrix": np.ones((5, CLASSES))}, ValueError, r"need \(..., features\) and \(classes"),
        ({"matrix": np.ones((0, 5))}, ValueError, "with no classes"),
        ({"labels": np.zeros(21, int)}, ValueError, r"integer labels need \(3, 7\)"),
        ({"labels": np.full((3, 7), CLASSES)}, ValueError, "a label is 11, but there are 11"),
        ({"bias": np.ones(5)}, ValueError, r"bias has shape \(5,\), but there are 11 classes"),
        ({"weight": np.ones(5)}, ValueError, r"weight has shape \(5,\)"),
        ({"x": np.ones((3, 7, 5), complex)}, TypeError, "x has type complex128"),
        ({"bias": np.ma.ones(CLASSES)}, TypeError, "bias is a MaskedArray; pass a plain array"),
        ({"axis": 1}, ValueError, "axis must be the last"),
        ({"reduction": "max"}, ValueError, "reduction='max' is not one of"),
        ({"logits_dtype": int}, TypeError, "is not possible"),
        ({"out": np.zeros(3)}, ValueError, r"out has shape \(3,\)"),
    ],
)
def test_errors(changes, error, message):
    given = dict(zip(("x", "matrix", "labels", "bias"), layer(), strict=True))
    with pytest.raises(error, match=f"^linear_cross_entropy: .*{message}"):
        act.linear_cross_entropy(**given | changes)


def test_errors_of_weights():
    with pytest.raises(ValueError, match=r"weight has shape \(3,\), but along the axis logits has"):
        act.cross_entropy(np.ones((3, 2)), [0, 0, 0], weight=np.ones(3))
    x, weight = tensor(3, 3), tensor(3, grad=True)
    with pytest.raises(TypeError, match="cross_entropy has no gradient for weight"):
        act.cross_entropy(x, [0, 0, 0], weight=weight)
    with pytest.raises(TypeError, match="linear_cross_entropy has no gradient for weight"):
        act.linear_cross_entropy(x, x, [0, 0, 0], weight=weight)
