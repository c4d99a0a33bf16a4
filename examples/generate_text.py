"""Continue a text greedily with DistilGPT2, run in NumPy with and without actkern.

The first run downloads the model, 353 MB, from Hugging Face. It needs the `model` extra.
"""

import argparse
import json
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from threadpoolctl import threadpool_limits
from tokenizers import Tokenizer

import actkern as act

MODEL = "distilbert/distilgpt2"
FILES = ("config.json", "model.safetensors", "tokenizer.json")
PROMPT = "The lighthouse keeper climbed the stairs for the last time, and"
LONG_PROMPT, ROUNDS = 256, 5

Floats = NDArray[np.float32]


class Engine(NamedTuple):
    """The steps in which the two differ. The last two may overwrite their first argument."""

    layer_norm: Callable[[Floats, Floats, Floats], Floats]
    attention: Callable[[Floats, float], Floats]
    bias_gelu: Callable[[Floats, Floats], Floats]


def numpy_layer_norm(x: Floats, weight: Floats, bias: Floats) -> Floats:
    y = x - x.mean(axis=-1, keepdims=True)
    y *= 1 / np.sqrt(np.vecdot(y, y) / y.shape[-1] + 1e-5)[:, None]
    y *= weight
    y += bias
    return y


def numpy_attention(scores: Floats, scale: float) -> Floats:
    queries, keys = scores.shape[-2:]
    scores *= scale
    if queries > 1:
        scores += np.where(np.tri(queries, keys, keys - queries, bool), np.float32(0), -np.inf)
    scores -= scores.max(axis=-1, keepdims=True)
    np.exp(scores, out=scores)
    scores /= scores.sum(axis=-1, keepdims=True)
    return scores


def numpy_bias_gelu(x: Floats, bias: Floats) -> Floats:
    x += bias
    gate = x * x
    gate *= 0.044715 * math.sqrt(2 / math.pi)
    gate += math.sqrt(2 / math.pi)
    gate *= x
    np.tanh(gate, out=gate)
    gate += 1
    x *= 0.5
    x *= gate
    return x


@act.fuse
def bias_gelu(x: Floats, bias: Floats) -> Floats:
    return act.gelu_tanh(x + bias)


ENGINES = {
    "NumPy": Engine(numpy_layer_norm, numpy_attention, numpy_bias_gelu),
    "actkern": Engine(
        act.layer_norm,
        lambda scores, scale: act.softmax(scores, causal="lower_right", scale=scale, out=scores),
        lambda x, bias: bias_gelu(x, bias, out=x),
    ),
}


class Decoder:
    """GPT-2, with a cache of the keys and values of the tokens that it has read."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Floats], engine: Engine):
        self.engine, self.heads = engine, config["n_head"]
        self.weights = {name.removeprefix("transformer."): w for name, w in weights.items()}
        by_head = self.heads, config["n_positions"], config["n_embd"] // self.heads
        self.cache = np.zeros((config["n_layer"], 2, *by_head), np.float32)
        self.length, self.seconds_in_products = 0, 0.0

    def read(self, tokens: list[int]) -> Floats:
        """The logits of the token that follows these."""
        self.length += len(tokens)
        x = self.weights["wte.weight"][tokens]
        x += self.weights["wpe.weight"][self.length - len(tokens) : self.length]
        for layer in range(len(self.cache)):
            x += self._attend(layer, self._normalise(f"h.{layer}.ln_1", x))
            x += self._feed_forward(f"h.{layer}.mlp", self._normalise(f"h.{layer}.ln_2", x))
        return self._product(self.weights["wte.weight"], self._normalise("ln_f", x[-1:])[0])

    def continuation(self, prompt: list[int]) -> Iterator[int]:
        self.length, tokens = 0, prompt
        while self.length + len(tokens) <= self.cache.shape[-2]:
            yield from (tokens := [int(self.read(tokens).argmax())])

    def _attend(self, layer: int, x: Floats) -> Floats:
        parts = self._project(f"h.{layer}.attn.c_attn", x).reshape(len(x), 3, self.heads, -1)
        parts = parts.transpose(1, 2, 0, 3)
        keys, values = known = self.cache[layer, :, :, : self.length]
        known[:, :, -len(x) :] = parts[1:]
        scores = self.engine.attention(self._product(parts[0], keys.mT), keys.shape[-1] ** -0.5)
        mixed = np.empty_like(x)
        self._product(scores, values, mixed.reshape(len(x), self.heads, -1).swapaxes(0, 1))
        return self._project(f"h.{layer}.attn.c_proj", mixed)

    def _feed_forward(self, name: str, x: Floats) -> Floats:
        wide = self._product(x, self.weights[f"{name}.c_fc.weight"])
        wide = self.engine.bias_gelu(wide, self.weights[f"{name}.c_fc.bias"])
        return self._project(f"{name}.c_proj", wide)

    def _project(self, name: str, x: Floats) -> Floats:
        y = self._product(x, self.weights[f"{name}.weight"])
        y += self.weights[f"{name}.bias"]
        return y

    def _normalise(self, name: str, x: Floats) -> Floats:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.engine.layer_norm(x, weight, bias)

    def _product(self, a: Floats, b: Floats, out: Floats | None = None) -> Floats:
        start = perf_counter()
        out = np.matmul(a, b, out)
        self.seconds_in_products += perf_counter() - start
        return out


def timed(decoder: Decoder, tokens: Iterator[int]) -> tuple[float, float]:
    """The seconds that the next token takes: in all, and outside the matrix products."""
    decoder.seconds_in_products, start = 0.0, perf_counter()
    next(tokens)
    seconds = perf_counter() - start
    return seconds, seconds - decoder.seconds_in_products


def print_times(title: str, samples: dict[str, list[tuple[float, float]]]) -> None:
    theirs, ours = medians = [np.median(each, axis=0) for each in samples.values()]
    print(f"\n{title}:")
    for name, (whole, rest) in zip(samples, medians, strict=True):
        share = f"the matrix products are {1 - rest / whole:.0%}"
        print(f"{name:<8} {1e3 * whole:7.1f} ms; {share}, and the rest {1e3 * rest:.2f} ms")
    print("actkern is {:.2f} times as fast in all, and {:.1f} in the rest".format(*theirs / ours))


def compare(folder: Path, text: str, count: int) -> None:
    config_path, weights_path, tokenizer_path = (folder / name for name in FILES)
    config, weights = json.loads(config_path.read_text()), load_file(weights_path)
    tokenizer = Tokenizer.from_file(str(tokenizer_path))
    prompt = tokenizer.encode(text).ids
    decoders = {name: Decoder(config, weights, engine) for name, engine in ENGINES.items()}

    # This first pass also compiles actkern's kernels, or loads them.
    theirs, ours = (
        [token for _, token in zip(range(count), decoder.continuation(prompt), strict=False)]
        for decoder in decoders.values()
    )
    print(tokenizer.decode(prompt + ours))
    print(f"\nNumPy alone gives {'the same' if ours == theirs else 'other'} tokens.")

    long_prompt = np.resize(prompt + ours, LONG_PROMPT).tolist()
    reading: dict[str, list[tuple[float, float]]] = {name: [] for name in decoders}
    writing: dict[str, list[tuple[float, float]]] = {name: [] for name in decoders}
    for _ in range(ROUNDS):
        for name, decoder in decoders.items():
            tokens = decoder.continuation(long_prompt)
            reading[name].append(timed(decoder, tokens))
            writing[name] += [timed(decoder, tokens) for _ in range(ROUNDS)]
    print_times(f"A prompt of {LONG_PROMPT} tokens", reading)
    print_times("Each further token", writing)


def download() -> Path:
    from huggingface_hub import hf_hub_download  # not needed for a model that is already on disk

    paths = [Path(hf_hub_download(MODEL, name)) for name in FILES]
    return paths[0].parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=24, help="how many to add")
    parser.add_argument("--model", type=Path, help=f"a folder that holds {', '.join(FILES)}")
    options = parser.parse_args()
    act.set_num_threads(1)
    with threadpool_limits(1):
        compare(options.model or download(), options.prompt, options.tokens)


if __name__ == "__main__":
    main()
