"""Time a training step of a Llama of 1.2 billion random weights, in bfloat16, on 4 x 2,048 tokens.

Without a GPU it is a dry run, of a tiny model on the CPU.
"""

import argparse
import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile
from transformers import LlamaConfig, LlamaForCausalLM

from actkern import nn

WAYS = ("stock", "patched", "compiled")
PRODUCTS = ("gemm", "nvjet", "flash", "cudnn", "fmha")  # in the names of kernels, with attention
FULL = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192}
FULL |= {"num_hidden_layers": 16, "num_attention_heads": 32, "num_key_value_heads": 8}
TINY = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 48}
TINY |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
HAS_GPU = torch.cuda.is_available()


def model_and_tokens(way: str) -> tuple[Any, torch.Tensor]:
    sizes = FULL if HAS_GPU else TINY
    config = LlamaConfig(**sizes, tie_word_embeddings=True, use_cache=False)
    torch.manual_seed(0)
    with torch.device("cuda" if HAS_GPU else "cpu"):
        model = LlamaForCausalLM._from_config(config, dtype=torch.bfloat16)
        tokens = torch.randint(config.vocab_size, (4, 2048 if HAS_GPU else 8))
    if way == "patched":
        print(nn.patch(model))
    if way == "compiled":
        for layer in model.model.layers:
            layer.compile()
        model.loss_function = torch.compile(model.loss_function)
    return model, tokens


def timed(step: Callable[[], Any], count: int) -> tuple[float, float]:
    """Gives the milliseconds until the host has queued a step, and until it is done."""
    start = perf_counter()
    for _ in range(count):
        step()
    queued = perf_counter()
    if HAS_GPU:
        torch.cuda.synchronize()
    return 1e3 * (queued - start) / count, 1e3 * (perf_counter() - start) / count


def kernels(step: Callable[[], Any], count: int) -> dict[str, Any]:
    """Profiles the GPU for one step, and prints the `count` kernels that take the longest."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        timed(step, 1)
    times, launches = Counter[str](), Counter[str]()
    for event in profiler.events():
        times[event.name] += event.device_time / 1e3
        launches[event.name] += 1
    for name, time in times.most_common(count):
        print(f"  {time:6.2f} ms {launches[name]:4} × {name.replace('at::native::', '')[:130]}")
    products = [time for name, time in times.items() if any(w in name.lower() for w in PRODUCTS)]
    return {"busy ms": times.total(), "products and attention ms": sum(products)}


def measure(way: str, steps: int, top: int) -> dict[str, float]:
    model, tokens = model_and_tokens(way)

    def step() -> torch.Tensor:
        model.zero_grad()
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        return loss.detach()

    figures = {"first step s": timed(step, 1)[1] / 1e3}
    timed(step, 1)
    figures["host ms"] = timed(step, 1)[0]
    if HAS_GPU:
        torch.cuda.reset_peak_memory_stats()
    figures["ms"] = timed(step, steps)[1]
    if HAS_GPU:
        figures["peak GB"] = torch.cuda.max_memory_allocated() / 1e9
        figures |= kernels(step, top if way != "stock" else 0)
    figures["loss"] = float(step())
    norms = [parameter.grad.norm(dtype=torch.float32) for parameter in model.parameters()]
    figures["gradient's norm"] = float(torch.stack(norms).norm())
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS[:2])
    parser.add_argument("--steps", type=int, default=8, help="that are timed")
    parser.add_argument("--top", type=int, default=28, help="kernels to list")
    parser.add_argument("--json", type=Path, help="a file for the figures")
    options = parser.parse_args()
    results = {}
    for way in options.ways:
        results[way] = measure(way, options.steps, options.top)
        print(f"{way}:", "; ".join(f"{name} {x:.5g}" for name, x in results[way].items()))
        if options.json:
            options.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
