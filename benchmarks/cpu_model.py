"""Time a model of SmolLM2-135M's sizes, stock and patched in turns: float32, on one thread."""

import argparse
import copy
from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import actkern as act
from actkern import nn

SIZES = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536}
SIZES |= {"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3}


def training(model: Any, tokens: torch.Tensor) -> Callable[[], None]:
    def step() -> None:
        model.zero_grad()
        model(tokens, labels=tokens, use_cache=False).loss.backward()

    return step


def decoding(model: Any, tokens: torch.Tensor) -> Callable[[], None]:
    """Each call takes one more token, after a prompt of 16."""
    with torch.no_grad():
        output = model(tokens[:, :16], use_cache=True)
    cache = {name: value for name, value in output.items() if name != "logits"}

    @torch.no_grad()
    def step() -> None:
        model(tokens[:, :1], **cache)

    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5, help="of training, on 512 tokens")
    parser.add_argument("--tokens", type=int, default=100, help="to decode")
    options = parser.parse_args()
    act.set_num_threads(1)
    torch.set_num_threads(1)
    stock = LlamaForCausalLM(LlamaConfig(**SIZES, tie_word_embeddings=True))
    patched, tokens = copy.deepcopy(stock), torch.randint(SIZES["vocab_size"], (1, 512))
    nn.patch(patched)
    for task, rounds in ((decoding, options.tokens), (training, options.steps)):
        times: dict[Any, list[float]] = {task(model, tokens): [] for model in (stock, patched)}
        for _ in range(rounds):
            for step, seconds in times.items():
                start = perf_counter()
                step()
                seconds.append(perf_counter() - start)
        before, after = (1e3 * median(seconds) for seconds in times.values())
        print(f"{task.__name__}: {before:.1f} ms stock, {after:.1f} patched; {before / after:.3f}")


if __name__ == "__main__":
    main()
