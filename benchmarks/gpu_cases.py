"""Everyday work for a GPU. `benchmarks.gpu` times it, and `benchmarks.gpu_cost` counts it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.special
import torch
from torch import Tensor, bfloat16, float32, float64
from torch.nn import functional

import actkern as act

LARGE = 2**27  # elements
TYPE_NAMES = {bfloat16: "bf16", torch.float16: "f16", float32: "f32", float64: "f64"}
Shape = Sequence[int]


@dataclass
class Tensors:
    """Makes a case's operands on a GPU, cut down to about `most` elements."""

    most: int = 2**62

    def shape(self, *full: int) -> tuple[int, ...]:
        """Cuts the axes from the first on, and never the last of several."""
        shape = [*full]
        for axis in range(max(len(shape) - 1, 1)):
            rest = math.prod(shape) // shape[axis]
            shape[axis] = min(shape[axis], max(math.ceil(self.most / rest), 2))
        return tuple(shape)

    def side(self, full: int) -> int:
        """Cuts the side of a square."""
        return min(full, math.isqrt(self.most))

    def normal(self, *shape: int, dtype: torch.dtype = float32) -> Tensor:
        return torch.randn(shape, dtype=dtype, device="cuda")

    def put(self, tensor: Tensor) -> Tensor:
        return tensor.to(torch.device("cuda", 0))


@dataclass
class Work:
    """A function in our words and in PyTorch's. Its last largest operand is the main one."""

    ours: Callable[..., Any]
    theirs: Callable[..., Any] | None
    operands: Sequence[Tensor]
    moved: float  # the bytes that must move, as a multiple of the main operand's
    dy: Tensor | None = None  # if autograd is to go back through it
    constants: int = 0  # the first operands, which never need a gradient
    terms: int | None = None  # if they are more than the main operand's elements
    compiles: bool = True  # `torch.compile` takes no sparse tensor

    @property
    def main(self) -> Tensor:
        return max(reversed(self.operands), key=lambda operand: operand.nbytes)

    @property
    def elements(self) -> int:
        return self.terms or self.main.numel()

    def call_of(self, function: Callable[..., Any]) -> Callable[[], Any]:
        if self.dy is None:
            return partial(function, *self.operands)
        leaves = [operand for operand in self.operands if operand.requires_grad]
        return lambda: torch.autograd.grad(function(*self.operands), leaves, self.dy)


Case = Callable[[Tensors], Work]


def scalar(_: Shape) -> Shape:
    return ()


def trained(case: Case, moved: float, result: Callable[[Shape], Shape] = tuple) -> Case:
    """Both passes through autograd. `result` gives the result's shape from the main operand's."""

    def with_gradients(make: Tensors) -> Work:
        work = case(make)
        for operand in work.operands[work.constants :]:
            operand.requires_grad_(operand.is_floating_point())
        work.dy = make.normal(*result(work.main.shape), dtype=work.main.dtype)
        work.moved += moved
        return work

    return with_gradients


def plain(
    ours: Callable[..., Any],
    theirs: Callable[..., Any] | None,
    shape: Shape,
    dtype: torch.dtype,
    *,
    arrays: int = 1,
    weights: int = 0,
    results: int = 1,
) -> Case:
    """It takes some arrays of that shape, and then some weights as long as their rows."""

    def case(make: Tensors) -> Work:
        operands = [make.normal(*make.shape(*shape), dtype=dtype) for _ in range(arrays)]
        operands += [make.normal(shape[-1], dtype=dtype) for _ in range(weights)]
        return Work(ours, theirs, operands, arrays + results)

    return case


def rows_of(length: int, elements: int = LARGE) -> tuple[int, int]:
    return elements // length, length


# Rows


def their_rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, 1e-6)


def their_layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias)


def their_softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, -1)


softmax = partial(plain, act.softmax, their_softmax)
rms_norm = partial(plain, act.rms_norm, their_rms_norm, weights=1)
layer_norm = partial(plain, act.layer_norm, their_layer_norm, weights=2)


def cross_entropy(shape: Shape, dtype: torch.dtype) -> Case:
    def case(make: Tensors) -> Work:
        logits = make.normal(*make.shape(*shape), dtype=dtype)
        labels = make.put(torch.randint(shape[1], logits.shape[:1]))
        moved = 1 + labels.nbytes / logits.nbytes
        return Work(act.cross_entropy, functional.cross_entropy, [logits, labels], moved)

    return case


def linear_cross_entropy(make: Tensors) -> Work:
    """Its time is that of its products, so it is far from the limit that memory sets."""

    def theirs(x: Tensor, matrix: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(x @ matrix.T, labels)

    features = make.side(2048)
    x = make.normal(*make.shape(8192, features), dtype=bfloat16)
    matrix = make.normal(*make.shape(32000, features), dtype=bfloat16).mul_(features**-0.5)
    operands = [x, matrix, make.put(torch.randint(len(matrix), x.shape[:1]))]
    return Work(act.linear_cross_entropy, theirs, operands, 1 + x.nbytes / matrix.nbytes)


def softmax_of_columns(make: Tensors) -> Work:
    x = make.normal(*make.shape(16384, 4096)[::-1])
    return Work(partial(act.softmax, axis=0), lambda x: torch.softmax(x, 0), [x], 2)


def softmax_of_channels(make: Tensors) -> Work:
    batch, height, channels = make.shape(16, 512, 21 * 512)
    x = make.normal(batch, channels // 512, height, 512)
    return Work(partial(act.softmax, axis=1), lambda x: torch.softmax(x, 1), [x], 2)


def causal_softmax(make: Tensors) -> Work:
    side = make.side(2048)
    x = make.normal(make.shape(32, side * side)[0], side, side, dtype=bfloat16)
    future = make.put(torch.ones(side, side, dtype=torch.bool).triu(1))

    def theirs(x: Tensor) -> Tensor:
        return torch.softmax((x * 0.125).masked_fill(future, -math.inf), -1)

    return Work(partial(act.softmax, causal=True, scale=0.125), theirs, [x], 1.5)


# Elementwise ops and matrices


def their_swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def rotary(tokens: int, heads: int, width: int) -> Case:
    """The operands are views, as an attention layer of Transformers has them."""

    def theirs(cos: Tensor, sin: Tensor, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)

    def case(make: Tensors) -> Work:
        batch, length, _ = make.shape(16 if tokens > 1 else 1, tokens, heads * width)
        x = make.normal(batch, length, heads, width, dtype=bfloat16).transpose(1, 2)
        tables = [make.normal(1, 1, length, width, dtype=bfloat16) for _ in range(2)]
        operands = [*(table[..., : width // 2] for table in tables), x]
        return Work(lambda cos, sin, x: act.rotary(x, cos, sin), theirs, operands, 2, constants=2)

    return case


def prelu(make: Tensors) -> Work:
    batch, channels, _ = make.shape(256, 64, 56 * 56)
    operands = [make.normal(batch, channels, 56, 56), make.normal(channels)]
    return Work(lambda x, slope: act.prelu(x, slope[:, None, None]), functional.prelu, operands, 2)


def unaligned_gelu(make: Tensors) -> Work:
    x = make.normal(*make.shape(32768, 4097), dtype=bfloat16)
    return Work(act.gelu, functional.gelu, [x[:, 1:]], 2)


def where_transposed(make: Tensors) -> Work:
    side = make.side(8192)
    x, y = make.normal(side, side), make.normal(side, side)
    return Work(act.where, torch.where, [make.put(x > 0), x, y.T], 3.25)


def where_with_row_mask(make: Tensors) -> Work:
    x = make.normal(*make.shape(64, 32, 256, 256), dtype=bfloat16)
    mask = make.put(torch.rand(len(x), 1, 1, 256) < 0.5)
    return Work(lambda m, x: act.where(m, x, 0), lambda m, x: torch.where(m, x, 0), [mask, x], 2)


def triangle(name: str) -> Case:
    def case(make: Tensors) -> Work:
        x = make.normal(make.shape(4096, 197 * 197)[0], 197, 197, dtype=bfloat16)
        return Work(getattr(act, name), lambda x: getattr(x, name)(), [x], 1.5)

    return case


def trace(make: Tensors) -> Work:
    x = make.normal(make.shape(65536, 32 * 32)[0], 32, 32)
    # Each element of a diagonal brings its whole sector of eight.
    return Work(lambda x: act.trace(x, 0, 1, 2), lambda x: x.diagonal(0, 1, 2).sum(-1), [x], 1 / 4)


# Formulas


def haversine(dtype: torch.dtype) -> Case:
    def distance_in(library: Any) -> Callable[..., Any]:
        def distance(north, east, other_north, other_east):
            north, other_north = library.deg2rad(north), library.deg2rad(other_north)
            east, other_east = library.deg2rad(east), library.deg2rad(other_east)
            along = library.sin((other_north - north) / 2) ** 2
            across = library.sin((other_east - east) / 2) ** 2
            chord = library.sqrt(along + library.cos(north) * library.cos(other_north) * across)
            return 12742.0 * library.arcsin(chord)

        return distance

    def case(make: Tensors) -> Work:
        degrees = [make.normal(*make.shape(2**25), dtype=dtype) for _ in range(4)]
        operands = [x.mul_(35).clamp_(-60, 60) for x in degrees]
        return Work(act.fuse(distance_in(np)), distance_in(torch), operands, 5)

    return case


def standardised(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def standardise(make: Tensors) -> Work:
    return Work(act.fuse(standardised), standardised, [make.normal(*make.shape(2**20, 100))], 3)


def squared_error(x, y):
    return ((x - y) ** 2).mean()


def mixture(make: Tensors) -> Work:
    def loss_in(library: Any, logsumexp: Callable[..., Any]) -> Callable[..., Any]:
        def loss(x, means, log_widths):
            deviations = (x[:, None] - means) / library.exp(log_widths)
            return -logsumexp(-log_widths - 0.5 * deviations**2, 1).mean()

        return loss

    points, components = make.shape(2**23, 16)
    operands = [make.normal(points), make.normal(components), make.normal(components)]
    ours, theirs = act.fuse(loss_in(np, scipy.special.logsumexp)), loss_in(torch, torch.logsumexp)
    return Work(ours, theirs, operands, 1, constants=1, terms=points * components)


def kernel_density(make: Tensors) -> Work:
    def theirs(queries: Tensor, points: Tensor) -> Tensor:
        return torch.exp(-8 * (queries[:, None] - points) ** 2).mean(1)

    ours = act.fuse(lambda q, p: np.exp(-8 * (q[:, None] - p) ** 2).mean(axis=1))
    (count,) = make.shape(32768)
    return Work(ours, theirs, [make.normal(count), make.normal(count)], 0, terms=count**2)


def _dense_cases() -> Iterable[tuple[str, Case]]:
    for name, norm, lengths in [
        ("rms_norm", rms_norm, (128, 768, 4096, 8192, 16384)),
        ("layer_norm", layer_norm, (768, 4096)),
    ]:
        for length in lengths:
            case = norm(rows_of(length), bfloat16)
            yield f"{name} bf16 {length}", case
            yield f"{name} train bf16 {length}", trained(case, 3)
    for dtype, lengths in [(float32, (10, 1000, 50257)), (bfloat16, (64, 197, 4096, 32768, 2**17))]:
        for length in lengths:
            yield f"softmax {TYPE_NAMES[dtype]} {length}", softmax(rows_of(length), dtype)
    for length in (1000, 50257, 128256):
        case = cross_entropy(rows_of(length, 4 * LARGE), bfloat16)
        yield f"cross_entropy train bf16 {length}", trained(case, 2, scalar)
    yield "linear_cross_entropy train bf16", trained(linear_cross_entropy, 3, scalar)

    yield "swish bf16", plain(act.swish, functional.silu, [LARGE], bfloat16)
    yield "tanh bf16", plain(act.tanh, torch.tanh, [LARGE], bfloat16)
    their_gelu_tanh = partial(functional.gelu, approximate="tanh")
    yield "gelu_tanh bf16", plain(act.gelu_tanh, their_gelu_tanh, [LARGE], bfloat16)
    yield "gelu_erf f32", plain(act.gelu_erf, functional.gelu, [LARGE], float32)
    yield "mish f32", plain(act.mish, functional.mish, [LARGE], float32)
    gradients = act.gelu_erf_bwd, torch.ops.aten.gelu_backward
    yield "gelu_erf_bwd bf16", plain(*gradients, [LARGE], bfloat16, arrays=2)
    yield "gelu f64", plain(act.gelu, functional.gelu, [LARGE // 2], float64)
    yield "gelu unaligned bf16", unaligned_gelu

    yield "softmax columns f32 4096", softmax_of_columns
    yield "softmax channels f32 21", softmax_of_channels
    yield "softmax causal bf16 2048", causal_softmax
    log_sums = act.logsumexp, lambda x: torch.logsumexp(x, 0)
    yield "logsumexp all f32", plain(*log_sums, [LARGE], float32, results=0)

    halves = act.gated, lambda x: their_swiglu(*x.chunk(2, -1))
    joined = plain(*halves, (8192, 2 * 14336), bfloat16)
    yield "swiglu halves train bf16", trained(joined, 2, lambda shape: (shape[0], shape[1] // 2))
    swiglu = plain(act.swiglu, their_swiglu, (8192, 14336), bfloat16, arrays=2)
    yield "swiglu train bf16", trained(swiglu, 5)
    biased = act.fuse(lambda x, bias: act.gelu(x + bias)), lambda x, bias: functional.gelu(x + bias)
    yield "bias gelu train bf16", trained(plain(*biased, rows_of(4096), bfloat16, weights=1), 3)
    residual = (
        act.fuse(lambda x, skip, weight: (act.rms_norm(x + skip, weight), x + skip)),
        lambda x, skip, weight: (their_rms_norm(x + skip, weight), x + skip),
    )
    sizes = {"arrays": 2, "weights": 1, "results": 2}
    yield "add rms_norm bf16 4096", plain(*residual, rows_of(4096), bfloat16, **sizes)
    yield "rotary bf16 64", rotary(2048, 32, 64)
    yield "rotary train bf16 128", trained(rotary(2048, 32, 128), 2)
    yield "prelu train f32 NCHW", trained(prelu, 3)

    yield "where transposed f32", where_transposed
    yield "where row mask bf16", where_with_row_mask
    yield "tril bf16 197", triangle("tril")
    yield "trace f32 32", trace

    yield "haversine f32", haversine(float32)
    yield "haversine f64", haversine(float64)
    yield "standardise columns f32", standardise
    errors = act.fuse(squared_error), squared_error
    yield "mse f32", plain(*errors, [LARGE], float32, arrays=2, results=0)
    yield "mixture train f32", trained(mixture, 1, scalar)
    yield "kernel density f32", kernel_density


DENSE = dict(_dense_cases())


def _by_length() -> Iterable[tuple[str, Case]]:
    """These are beside eager PyTorch alone."""

    def uncompiled(case: Case) -> Case:
        return lambda make: replace(case(make), compiles=False)

    for length in (3, 24, 77, 320, 1001, 2560, 5120, 12288, 32000, 50257, 151936, 2**20):
        shape = rows_of(length)
        yield f"rows softmax bf16 {length}", uncompiled(softmax(shape, bfloat16))
        yield f"rows layer_norm bf16 {length}", uncompiled(layer_norm(shape, bfloat16))
        both_passes = trained(layer_norm(shape, bfloat16), 3)
        yield f"rows layer_norm train bf16 {length}", uncompiled(both_passes)
        both_passes = trained(cross_entropy(shape, bfloat16), 2, scalar)
        yield f"rows cross_entropy train bf16 {length}", uncompiled(both_passes)


BY_LENGTH = dict(_by_length())

# These take the host longer than the GPU, but for the one long row.
SMALL = {
    "small tanh": plain(act.tanh, torch.tanh, (1, 4096), bfloat16),
    "small rms_norm": rms_norm((1, 4096), bfloat16),
    "small rotary": rotary(1, 32, 128),
    "small softmax, one row of 128256": softmax((1, 128256), float32),
    "small layer_norm train": trained(layer_norm((512, 768), float32), 3),
    "small gelu train": trained(plain(act.gelu, functional.gelu, (512, 768), float32), 3),
    "small cross_entropy train": trained(cross_entropy((256, 1000), float32), 2, scalar),
}


def sparse(
    ours: Callable[..., Tensor], theirs: Callable[..., Tensor], layout: torch.layout, dense: int = 0
) -> Case:
    """It takes a graph with 16 edges for each node, of skewed degree, and some `dense` features."""

    def case(make: Tensors) -> Work:
        nodes = make.shape(2**24)[0] // 16
        rows, columns = (
            (nodes * torch.rand(16 * nodes) ** 3).long(),
            torch.randint(nodes, [16 * nodes]),
        )
        cells = (rows * nodes + columns).unique()
        rows, columns = cells // nodes, cells % nodes
        pointers = torch.searchsorted(rows, torch.arange(nodes + 1))
        is_coo = layout == torch.sparse_coo
        indices = [
            *map(make.put, [torch.stack([rows, columns])] if is_coo else [pointers, columns])
        ]
        values, settings = make.normal(len(cells)), {"check_invariants": False}
        if is_coo:
            A = torch.sparse_coo_tensor(
                *indices, values, [nodes] * 2, is_coalesced=True, **settings
            )
        else:
            A = torch.sparse_csr_tensor(*indices, values, [nodes] * 2, **settings)

        def on_graph(function: Callable[..., Tensor], _: Tensor, *features: Tensor) -> Tensor:
            result = function(A, *features)
            return result if result.layout == torch.strided else result.values()

        operands = [values, *(make.normal(nodes, 64) for _ in range(dense))]
        # The indices are read, and copied for a sparse result. Each entry gathers a dense row.
        moved = sum(index.nbytes for index in indices) + values.nbytes
        moved = moved + 64 * values.nbytes + operands[1].nbytes if dense else 2 * moved
        main = max(operand.nbytes for operand in operands)
        calls = partial(on_graph, ours), partial(on_graph, theirs)
        return Work(*calls, operands, moved / main, compiles=False)

    return case


SPARSE = {
    "sparse relu coo": sparse(act.relu, torch.relu, torch.sparse_coo),
    "sparse tanh csr": sparse(act.tanh, torch.tanh, torch.sparse_csr),
    "sparse softmax coo": sparse(
        act.sparse.softmax, lambda A: torch.sparse.softmax(A, 1), torch.sparse_coo
    ),
    "sparse matmul 64": sparse(act.sparse.matmul, torch.sparse.mm, torch.sparse_csr, dense=1),
    "sparse masked_matmul 64": sparse(
        lambda A, x, y: act.sparse.masked_matmul(x, y.T, A),
        lambda A, x, y: torch.sparse.sampled_addmm(A, x, y.T, beta=0),
        torch.sparse_csr,
        dense=2,
    ),
}


def chosen(cases: dict[str, Case], phrases: Sequence[str]) -> dict[str, Case]:
    """Gives the cases whose names have all the words of any one phrase, or all for no phrase."""
    return {
        name: case
        for name, case in cases.items()
        if not phrases or any(set(phrase.split()) <= set(name.split()) for phrase in phrases)
    }
