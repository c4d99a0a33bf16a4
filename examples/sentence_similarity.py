"""Rank sentences against a query with all-MiniLM-L6-v2, run in NumPy with and without actkern.

The first run downloads the model, 91 MB, from Hugging Face. It needs the `model` extra.
"""

import argparse
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file
from scipy import special
from threadpoolctl import threadpool_limits
from tokenizers import Tokenizer

import actkern as act

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FILES = ("config.json", "model.safetensors", "tokenizer.json")
QUERY = "How can I make my Python program run faster?"
SENTENCES = (
    "Profile the code first, then compile the loops where most of the time goes.",
    "The reticulated python is the longest snake in the world, and it swims well.",
    "Whole-array operations in NumPy are much quicker than a loop in the interpreter.",
    "Run intervals twice a week and your time over five kilometres will fall.",
    "Let the dough rise overnight in the fridge, and bake it in a very hot oven.",
    "A cache avoids computing the same result twice.",
    "The night train to Vienna leaves from platform nine, a little after eight.",
)
ROUNDS = 15

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]


class Engine(NamedTuple):
    """The steps in which the engines differ. Each may overwrite its first argument."""

    bias_gelu: Callable[[Floats, Floats], Floats]
    softmax: Callable[[Floats, Mask, float], Floats]
    layer_norm: Callable[[Floats, Floats, Floats, float], Floats]


def scipy_bias_gelu(x: Floats, bias: Floats) -> Floats:
    x += bias
    cdf = x * math.sqrt(0.5)
    special.erf(cdf, out=cdf)
    cdf += 1
    x *= 0.5
    x *= cdf
    return x


def scipy_softmax(scores: Floats, is_token: Mask, scale: float) -> Floats:
    scores *= scale
    scores += np.where(is_token, np.float32(0), -np.inf)
    return special.softmax(scores, axis=-1)


def numpy_layer_norm(x: Floats, weight: Floats, bias: Floats, eps: float) -> Floats:
    x -= x.mean(axis=1, keepdims=True)
    x /= np.sqrt(np.vecdot(x, x) / x.shape[1] + eps)[:, None]
    x *= weight
    x += bias
    return x


@act.fuse
def bias_gelu(x: Floats, bias: Floats) -> Floats:
    return act.gelu(x + bias)


ENGINES = {
    "NumPy/SciPy": Engine(scipy_bias_gelu, scipy_softmax, numpy_layer_norm),
    "actkern": Engine(
        lambda x, bias: bias_gelu(x, bias, out=x),
        lambda scores, is_token, scale: act.softmax(
            scores, where=is_token, scale=scale, out=scores
        ),
        lambda x, weight, bias, eps: act.layer_norm(x, weight, bias, eps=eps, out=x),
    ),
}


@dataclass(frozen=True)
class Encoder:
    """A BERT encoder. Between layers the tokens of all the sentences are the rows of one matrix."""

    config: Mapping[str, Any]
    weights: Mapping[str, Floats]
    engine: Engine

    def embed(self, tokens: NDArray[np.int64], is_token: Mask) -> Floats:
        """A unit vector for each sentence: the mean of its tokens' last states."""
        x = self.weights["embeddings.word_embeddings.weight"][tokens]
        x += self.weights["embeddings.position_embeddings.weight"][: tokens.shape[1]]
        x += self.weights["embeddings.token_type_embeddings.weight"][0]
        x = self._normalise("embeddings", x.reshape(tokens.size, -1))
        for number in range(self.config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            x += self._attend(f"{layer}.attention", x, is_token)
            x = self._normalise(f"{layer}.attention.output", x)
            x += self._feed_forward(layer, x)
            x = self._normalise(f"{layer}.output", x)
        sums = x.reshape(*tokens.shape, -1).sum(axis=1, where=is_token[..., None])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def _attend(self, name: str, x: Floats, is_token: Mask) -> Floats:
        by_head = (*is_token.shape, self.config["num_attention_heads"], -1)
        query, key, value = (
            self._project(f"{name}.self.{part}", x).reshape(by_head).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        scale = query.shape[-1] ** -0.5
        attention = self.engine.softmax(query @ key.mT, is_token[:, None, None], scale)
        mixed = (attention @ value).swapaxes(1, 2).reshape(x.shape)
        return self._project(f"{name}.output.dense", mixed)

    def _feed_forward(self, name: str, x: Floats) -> Floats:
        wide = x @ self.weights[f"{name}.intermediate.dense.weight"].T
        wide = self.engine.bias_gelu(wide, self.weights[f"{name}.intermediate.dense.bias"])
        return self._project(f"{name}.output.dense", wide)

    def _project(self, name: str, x: Floats) -> Floats:
        y = x @ self.weights[f"{name}.weight"].T
        y += self.weights[f"{name}.bias"]
        return y

    def _normalise(self, name: str, x: Floats) -> Floats:
        weight, bias = (self.weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return self.engine.layer_norm(x, weight, bias, self.config["layer_norm_eps"])


def download() -> Path:
    from huggingface_hub import hf_hub_download  # not needed for a model that is already on disk

    paths = [Path(hf_hub_download(MODEL, name)) for name in FILES]
    return paths[0].parent


def tokenise(path: Path, texts: list[str]) -> tuple[NDArray[np.int64], Mask]:
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.enable_padding()  # to the longest text
    encoded = tokenizer.encode_batch(texts)
    return np.array([e.ids for e in encoded]), np.array([e.attention_mask for e in encoded], bool)


def compare(folder: Path, query: str, sentences: list[str]) -> None:
    config_path, weights_path, tokenizer_path = (folder / name for name in FILES)
    config, weights = json.loads(config_path.read_text()), load_file(weights_path)
    tokens, is_token = tokenise(tokenizer_path, [query, *sentences])
    encoders = {name: Encoder(config, weights, engine) for name, engine in ENGINES.items()}

    # This first pass also compiles actkern's kernels, or loads them.
    theirs, ours = (encoder.embed(tokens, is_token) for encoder in encoders.values())
    print(query)
    for similarity, sentence in sorted(zip(ours[1:] @ ours[0], sentences, strict=True))[::-1]:
        print(f"{similarity:7.3f}  {sentence}")

    times: dict[str, list[float]] = {name: [] for name in encoders}
    for _ in range(ROUNDS):
        for name, encoder in encoders.items():
            start = perf_counter()
            encoder.embed(tokens, is_token)
            times[name].append(perf_counter() - start)
    print(f"\nThe whole model, on {len(tokens)} texts of up to {tokens.shape[1]} tokens:")
    for name in encoders:
        print(f"{name:<12} {1e3 * median(times[name]):.1f} ms")
    gain = median(times["NumPy/SciPy"]) / median(times["actkern"])
    print(f"actkern is {gain:.2f} times as fast; both use the same matrix products")
    print(f"largest difference between the embeddings: {abs(ours - theirs).max():.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default=QUERY)
    parser.add_argument("sentences", nargs="*", default=[*SENTENCES])
    parser.add_argument("--model", type=Path, help=f"a folder that holds {', '.join(FILES)}")
    options = parser.parse_args()
    act.set_num_threads(1)
    with threadpool_limits(1):
        compare(options.model or download(), options.query, options.sentences)


if __name__ == "__main__":
    main()
