"""Time the norms and losses beside PyTorch, `torch.compile`, XLA and ONNX Runtime.

Each takes about 2²⁰ float32 elements, on one thread, and makes a new result in every call. For a
gradient, PyTorch runs only its backward pass, on what the forward one saved.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch._functorch.config
from torch.nn import functional

import actkern as act
from benchmarks.contest import Run, Ways, allocating_xla_ways, fastest, flat
from benchmarks.engines.case import Array
from benchmarks.engines.onnx_runtime import session
from benchmarks.regression.timing import interleaved_times, print_header, print_row

ELEMENTS, LENGTHS = 2**20, (64, 768, 4096)


def _xla_layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    return jax.nn.standardize(x, epsilon=1e-5) * weight + bias


def _xla_rms_norm(x: Any, weight: Any) -> Any:
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6) * weight


def _xla_cross_entropy(x: Any, labels: Any) -> Any:
    return jnp.mean(jax.nn.logsumexp(x, -1) - jnp.take_along_axis(x, labels[:, None], -1)[:, 0])


class Function(NamedTuple):
    operands: tuple[str, ...]
    pytorch: Callable[..., Any]
    xla: Callable[..., Any]
    onnx: str
    lengths: tuple[int, ...] = LENGTHS


FUNCTIONS = {
    "layer_norm": Function(
        ("x", "weight", "bias"),
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        _xla_layer_norm,
        "out = LayerNormalization(x, weight, bias)",
    ),
    "rms_norm": Function(
        ("x", "weight"),
        lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-6),
        _xla_rms_norm,
        "out = RMSNormalization<epsilon=0.000001>(x, weight)",
    ),
    "logsumexp": Function(
        ("x",),
        lambda x: torch.logsumexp(x, -1),
        partial(jax.nn.logsumexp, axis=-1),
        "last = Constant<value_ints=[1]>() out = ReduceLogSumExp<keepdims=0>(x, last)",
        (10, *LENGTHS, 50257),
    ),
    "cross_entropy": Function(
        ("x", "labels"),
        lambda x, labels: functional.cross_entropy(x, labels),
        _xla_cross_entropy,
        "out = SoftmaxCrossEntropyLoss(x, labels)",
        (10, *LENGTHS, 50257),
    ),
}


class Trial(NamedTuple):
    name: str
    operands: dict[str, Array]
    dy: Array | None  # of a gradient

    @classmethod
    def of(cls, name: str, length: int, is_backward: bool) -> "Trial":
        random, rows = np.random.default_rng(0), ELEMENTS // length
        normal = partial(random.standard_normal, dtype=np.float32)
        arrays = {"x": 2 * normal((rows, length)), "weight": normal(length), "bias": normal(length)}
        arrays["labels"] = random.integers(length, size=rows)
        trial = cls(name, {key: arrays[key] for key in FUNCTIONS[name].operands}, None)
        return trial._replace(dy=normal(np.shape(trial.ours()()))) if is_backward else trial

    def ours(self) -> Run:
        operands = [*self.operands.values()]
        if self.dy is None:
            return partial(getattr(act, self.name), *operands, axis=-1)
        return partial(getattr(act, f"{self.name}_bwd"), self.dy, *operands[:2], axis=-1)

    def in_pytorch(self, function: Callable[..., Any], dtype: Any = torch.float32) -> Run:
        tensors = [torch.from_numpy(each) for each in self.operands.values()]
        tensors = [each.to(dtype) if each.is_floating_point() else each for each in tensors]
        if self.dy is None:
            return partial(function, *tensors)
        learned = [each.requires_grad_() for each in tensors if each.is_floating_point()]
        y, dy = function(*tensors), torch.from_numpy(self.dy).to(dtype)
        return partial(torch.autograd.grad, y, learned, dy, retain_graph=True)


def compiled_ways(trial: Trial) -> Ways:
    torch.compiler.reset()
    yield "", trial.in_pytorch(torch.compile(FUNCTIONS[trial.name].pytorch, dynamic=False))


def xla_ways(trial: Trial) -> Ways:
    function, arrays = FUNCTIONS[trial.name].xla, [*trial.operands.values()]
    count = len(trial.operands.keys() - {"labels"})

    def gradient(dy: Any, *given: Any) -> Any:
        return jax.vjp(lambda *own: function(*own, *given[count:]), *given[:count])[1](dy)

    arguments = (function, *arrays) if trial.dy is None else (gradient, trial.dy, *arrays)
    return ((way.label, way.run) for way in allocating_xla_ways(*arguments))


def onnx_ways(trial: Trial) -> Ways:
    if trial.dy is None:
        model = session(FUNCTIONS[trial.name].onnx, trial.operands, np.asarray(trial.ours()()))
        yield "", partial(model.run, None, trial.operands)


ENGINES: dict[str, Callable[[Trial], Iterator[tuple[str, Run]]]] = {
    "actkern": lambda trial: iter([("", trial.ours())]),
    "PyTorch": lambda trial: iter([("", trial.in_pytorch(FUNCTIONS[trial.name].pytorch))]),
    "torch.compile": compiled_ways,
    "XLA": xla_ways,
    "ONNX Runtime": onnx_ways,
}


def measure(trial: Trial, peers: list[str], seconds: float) -> dict[str, float]:
    expected = flat(trial.in_pytorch(FUNCTIONS[trial.name].pytorch, torch.float64)())

    def agrees(results: Any) -> bool:
        pairs = zip(map(np.asarray, flat(results)), map(np.asarray, expected), strict=True)
        return all(np.allclose(got, want, 1e-3, 1e-4 * abs(want).max()) for got, want in pairs)

    ways = {engine: dict(ENGINES[engine](trial)) for engine in ("actkern", *peers)}
    runs = {engine: fastest(engine, each, agrees) for engine, each in ways.items() if each}
    return interleaved_times(runs, seconds=seconds)


def main() -> None:
    peers = [*ENGINES][1:]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*FUNCTIONS], help="with their gradients")
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each row")
    options = parser.parse_args()
    act.set_num_threads(1)
    torch.set_num_threads(1)
    torch._functorch.config.donated_buffer = False  # or a backward pass could run only once

    engines, leads = ["actkern", *options.peers], []
    print_header("µs", "row", *engines, "lead")
    for name in options.names:
        for suffix in ("", "_bwd"):
            for length in FUNCTIONS[name].lengths:
                trial = Trial.of(name, length, is_backward=bool(suffix))
                times = measure(trial, options.peers, options.seconds)
                cells = [f"{1e6 * times[each]:.0f}" if each in times else "" for each in engines]
                ours = times.pop("actkern")
                leads.append(min(times.values()) / ours)
                print_row(name + suffix, str(length), *cells, leads[-1])
    for title, summary in (("geometric mean", geometric_mean), ("least", min)):
        print_row(title, "", *[""] * len(engines), summary(leads))


if __name__ == "__main__":
    main()
