"""Time each op on a real GPU, beside PyTorch, CuPy and a copy of as many bytes.

The arrays are PyTorch's, and its events are the clock. Calls are queued back to back, so a host
that cannot keep the GPU busy shows as a loss. "bandwidth" is our share of the copy's.
"""

import argparse
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from statistics import median
from time import perf_counter
from typing import Any

import torch
from torch.nn import functional

import actkern as act

Call = Callable[[], object]
CALLS_PER_ROUND, ROUNDS = 10, 7
aten = torch.ops.aten

# The op, its parameters, PyTorch's kernel, and the formula in C for CuPy.
CASES: list[tuple[Any, dict[str, float], Callable[..., Any], str]] = [
    (act.relu, {}, torch.relu, "x > 0 ? x : 0"),
    (act.exp, {}, torch.exp, "expf(x)"),
    (act.log, {}, torch.log, "logf(x)"),
    (act.logistic, {}, torch.sigmoid, "1 / (1 + expf(-x))"),
    (act.tanh, {}, torch.tanh, "tanhf(x)"),
    (act.elu, {}, functional.elu, "x > 0 ? x : expm1f(x)"),
    (act.soft_relu, {}, functional.softplus, "log1pf(expf(x))"),
    (act.swish, {}, functional.silu, "x / (1 + expf(-x))"),
    (act.mish, {}, functional.mish, "x * tanhf(log1pf(expf(x)))"),
    (act.gelu_erf, {}, functional.gelu, "x * normcdff(x)"),
    (act.gelu_tanh, {}, partial(functional.gelu, approximate="tanh"), ""),
    (act.pow, {"exponent": 1.7}, partial(torch.pow, exponent=1.7), "powf(x, 1.7f)"),
    (act.relu_bwd, {}, partial(aten.threshold_backward, threshold=0), ""),
    (act.swish_bwd, {}, aten.silu_backward, ""),
    (act.mish_bwd, {}, aten.mish_backward, ""),
    (act.gelu_erf_bwd, {}, aten.gelu_backward, ""),
    (act.gelu_tanh_bwd, {}, partial(aten.gelu_backward, approximate="tanh"), ""),
    (act.swiglu, {}, lambda gate, up: functional.silu(gate).mul_(up), ""),
    (act.softmax, {}, partial(torch.softmax, dim=-1), ""),
    (act.tril, {}, torch.tril, ""),
]


def microseconds(calls: dict[str, Call]) -> dict[str, float]:
    """The median of rounds in which the calls take turns."""
    rounds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS + 1):
        for name, call in calls.items():
            start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            call()
            start.record()
            for _ in range(CALLS_PER_ROUND):
                call()
            stop.record()
            stop.synchronize()
            rounds[name].append(start.elapsed_time(stop) * 1e3 / CALLS_PER_ROUND)
    return {name: median(times[1:]) for name, times in rounds.items()}


def with_cupy(formula: str, x: torch.Tensor) -> dict[str, Call]:
    if not formula or x.dtype != torch.float32 or not find_spec("cupy"):
        return {}
    import cupy

    kernel = cupy.ElementwiseKernel("float32 x", "float32 y", f"y = {formula}")
    return {"CuPy": partial(kernel, cupy.from_dlpack(x))}


def compare(dtype: torch.dtype, size: int) -> None:
    print(f"\n{dtype}, {size:,} elements, in microseconds\n")
    print("| op | actkern | PyTorch | CuPy | bandwidth | speed-up |\n|---|" + "--:|" * 5)
    first, second = (2 * torch.randn(size // 1024, 1024, device="cuda").to(dtype) for _ in range(2))
    spare = torch.empty_like(first)
    for op, parameters, kernel, formula in CASES:
        x = first.abs() if op in (act.log, act.pow) else first
        operands = [second, x][-len(getattr(op, "operands", "x")) :]
        calls = {"actkern": partial(op, *operands, **parameters)}
        calls["PyTorch"] = partial(kernel, *operands)
        torch.testing.assert_close(calls["actkern"](), calls["PyTorch"](), rtol=0.02, atol=0.02)
        times = microseconds(calls | with_cupy(formula, x) | {"copy": partial(spare.copy_, x)})
        share = times["copy"] * (len(operands) + 1) / 2 / times["actkern"]
        cells = [f"{times[key]:.0f}" if key in times else "" for key in (*calls, "CuPy")]
        cells += [f"{share:.0%}", f"{times['PyTorch'] / times['actkern']:.2f}"]
        print(f"| {op.__name__} |", " | ".join(cells), "|", flush=True)


def host_time() -> None:
    x, count = torch.ones(16, device="cuda"), 1000
    print("\nThe host's time for one small call:")
    for name, function in (("actkern", act.tanh), ("PyTorch", torch.tanh)):
        function(x)
        began = perf_counter()
        for _ in range(count):
            function(x)
        print(f"- {name}: {(perf_counter() - began) / count * 1e6:.1f} microseconds")
        torch.cuda.synchronize()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2**26, help="a multiple of 1024")
    size = parser.parse_args().size
    if not torch.cuda.is_available():
        parser.error("this needs a GPU, and a PyTorch that was built with CUDA")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, CUDA {torch.version.cuda}")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        compare(dtype, size)
    host_time()


if __name__ == "__main__":
    main()
