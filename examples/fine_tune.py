"""Fine-tune SmolLM2 on Python's own reference manual, stock and then after `nn.patch`.

The first run downloads the model, 270 MB, from Hugging Face. It needs the `transformers` extra.
Each way has a process of its own, so that its peak memory can be told.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from pydoc_data.topics import topics
from time import perf_counter
from typing import NamedTuple

import psutil
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from actkern import nn

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Outcome(NamedTuple):
    losses: list[float]
    seconds: float  # for a step's two passes
    peak_bytes: int  # beyond the weights, their gradients and the optimiser's state


def memory(device: str) -> tuple[int, int]:
    """Gives the bytes that are in use, and the most that have been."""
    if device == "cuda":
        return torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return psutil.Process().memory_info().rss, peak


def fine_tune(name: str, batches: torch.Tensor, is_patched: bool) -> Outcome:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device).train()
    if is_patched:
        print(nn.patch(model))
    optimiser = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)

    def step(tokens: torch.Tensor) -> tuple[float, float]:
        start = perf_counter()
        loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        value, seconds = loss.item(), perf_counter() - start
        optimiser.step()
        optimiser.zero_grad(set_to_none=False)
        return value, seconds

    batches = batches.to(device)
    step(batches[0, :, :8])  # this allocates all that lasts
    lasting, _ = memory(device)
    losses, times = zip(*map(step, batches), strict=True)
    return Outcome([*losses], statistics.median(times), memory(device)[1] - lasting)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=512, help="in each step")
    options = parser.parse_args()
    count = options.steps * options.tokens
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer("\n".join(topics.values()), truncation=True, max_length=count).input_ids
    if len(tokens) < count:
        parser.error(f"the text has only {len(tokens)} tokens")
    batches = torch.tensor(tokens).view(options.steps, 1, options.tokens)

    outcomes = {}
    for way in ("stock", "patched"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            running = pool.submit(fine_tune, options.model, batches, way == "patched")
            outcomes[way] = running.result()
    for way, (losses, seconds, peak_bytes) in outcomes.items():
        listed = " ".join(f"{loss:.4f}" for loss in losses)
        print(f"{way:8} {seconds:.2f} s a step, peak {peak_bytes / 1e6:,.0f} MB, losses {listed}")
    stock, patched = outcomes.values()
    speed, share = stock.seconds / patched.seconds, patched.peak_bytes / stock.peak_bytes
    print(f"patched: {speed:.2f} times as fast, with {share:.2f} of the memory")


if __name__ == "__main__":
    main()
