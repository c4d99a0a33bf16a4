"""Time each op on a GPU, beside PyTorch, CuPy and a copy of as many bytes.

The arrays are PyTorch's. Calls are queued back to back, so a host that cannot keep the GPU busy
shows as a loss. "bandwidth" is our share of the copy's. Without a GPU it is a dry run on the
emulator, whose figures mean nothing.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pytest
import torch
from torch.nn import functional

import actkern as act
from benchmarks.regression.timing import Call, interleaved_times, print_header, print_row
from tests import gpu_emulation
from tests.gpu_emulation.stand_ins import install_torch

QUEUED, ROW = 10, 1024  # calls, and elements
IS_REAL = gpu_emulation.has_real_driver()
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
    (act.log_softmax, {}, partial(torch.log_softmax, dim=-1), ""),
    (act.layer_norm, {}, partial(functional.layer_norm, normalized_shape=[ROW]), ""),
    (act.rms_norm, {}, partial(functional.rms_norm, normalized_shape=[ROW], eps=1e-6), ""),
    (act.tril, {}, torch.tril, ""),
]


def microseconds(calls: dict[str, Call]) -> dict[str, float]:
    def queued(call: Call) -> None:
        for _ in range(QUEUED):
            call()
        if IS_REAL:
            torch.cuda.synchronize()

    batches = {name: partial(queued, call) for name, call in calls.items()}
    return {
        name: 1e6 * each / QUEUED for name, each in interleaved_times(batches, seconds=0).items()
    }


def with_cupy(formula: str, x: torch.Tensor) -> dict[str, Call]:
    if not formula or x.dtype != torch.float32 or not (IS_REAL and find_spec("cupy")):
        return {}
    import cupy

    kernel = cupy.ElementwiseKernel("float32 x", "float32 y", f"y = {formula}")
    return {"CuPy": partial(kernel, cupy.from_dlpack(x))}


def compare(dtype: torch.dtype, size: int, names: list[str]) -> dict[str, dict[str, float]]:
    title = f"{dtype}, {size:,} elements, µs"
    print_header(title, "actkern", "PyTorch", "CuPy", "bandwidth", "speed-up")
    first, second, sizes, spare = (on_gpu(dtype, size // ROW, ROW) for _ in range(4))
    figures, sizes = {}, sizes.abs_()
    for op, parameters, kernel, formula in CASES:
        if names and op.__name__ not in names:
            continue
        x = sizes if op in (act.log, act.pow) else first
        operands = [second, x][-len(op.operands if op.rules.definition else "x") :]
        calls = {"actkern": partial(op, *operands, **parameters)}
        calls["PyTorch"] = partial(kernel, *operands)
        torch.testing.assert_close(
            *(call()[::997].cpu() for call in calls.values()), rtol=0.02, atol=0.02
        )
        times = microseconds(calls | with_cupy(formula, x) | {"copy": partial(spare.copy_, x)})
        times["bandwidth"] = times["copy"] * (len(operands) + 1) / 2 / times["actkern"]
        cells = (times.get(key, "") for key in (*calls, "CuPy", "bandwidth"))
        print_row(op.__name__, *cells, times["PyTorch"] / times["actkern"])
        figures[op.__name__] = times
    return figures


def on_gpu(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    device = torch.device("cuda", 0)
    return torch.empty(shape, dtype=dtype).to(device).normal_(0, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", help="default: all")
    parser.add_argument("--size", type=int, default=2**28 if IS_REAL else 2 * ROW)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    options = parser.parse_args()
    if not IS_REAL:
        install_torch(gpu_emulation.install(), pytest.MonkeyPatch())
    elif not torch.cuda.is_available():
        parser.error("this needs a PyTorch that was built with CUDA")
    device = torch.cuda.get_device_name() if IS_REAL else "emulator"
    figures: dict[str, Any] = {"device": device, "torch": torch.__version__, "size": options.size}
    print(*figures.values(), sep=", ")

    x = on_gpu(torch.float32, 16)
    figures["small call"] = microseconds({"actkern": lambda: act.tanh(x), "PyTorch": x.tanh})
    print_header("µs", *figures["small call"])
    print_row("tanh of 16 elements", *figures["small call"].values())
    for name in ("float32", "bfloat16", "float16"):
        figures[name] = compare(getattr(torch, name), options.size, options.ops)
        if options.json:
            options.json.write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
