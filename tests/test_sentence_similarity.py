"""The sentence example, on a tiny model with random weights."""

import json

import numpy as np
import pytest

pytest.importorskip("tokenizers")

import torch
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.nn import functional

from examples import sentence_similarity as example
from tests.harness import normal

WORDS, WIDTH, WIDE = ["pad", "red", "green", "blue", "fish"], 8, 20
CONFIG = {"num_hidden_layers": 2, "num_attention_heads": 2, "layer_norm_eps": 1e-12}
PROJECTIONS = {
    **{f"attention.self.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")},
    "attention.output.dense": (WIDTH, WIDTH),
    "intermediate.dense": (WIDE, WIDTH),
    "output.dense": (WIDTH, WIDE),
    "attention.output.LayerNorm": (WIDTH,),
    "output.LayerNorm": (WIDTH,),
}


@pytest.fixture(scope="module")
def weights():
    shapes = {
        f"embeddings.{kind}_embeddings": (5, WIDTH) for kind in ("word", "position", "token_type")
    }
    shapes["embeddings.LayerNorm"] = (WIDTH,)
    shapes |= {f"encoder.layer.{i}.{k}": shape for i in (0, 1) for k, shape in PROJECTIONS.items()}
    arrays = {}
    for name, shape in shapes.items():
        arrays[f"{name}.weight"] = normal(shape, seed=len(arrays)) / 4
        arrays[f"{name}.bias"] = normal(shape[0], seed=len(arrays)) / 40
    return arrays


def by_pytorch(weights, tokens):
    """One sentence with no padding, in float64."""
    tensors = {name: torch.from_numpy(array).double() for name, array in weights.items()}

    def linear(name, x):
        return functional.linear(x, tensors[f"{name}.weight"], tensors[f"{name}.bias"])

    def norm(name, x):
        affine = (tensors[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return functional.layer_norm(x, [WIDTH], *affine, eps=1e-12)

    rows = {"word": tokens, "position": [*range(len(tokens))], "token_type": 0}
    x = norm(
        "embeddings", sum(tensors[f"embeddings.{k}_embeddings.weight"][i] for k, i in rows.items())
    )
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        parts = (linear(f"{layer}.attention.self.{p}", x) for p in ("query", "key", "value"))
        heads = (part.view(len(x), 2, -1).transpose(0, 1) for part in parts)
        mixed = functional.scaled_dot_product_attention(*heads).transpose(0, 1).flatten(1)
        x = norm(f"{layer}.attention.output", x + linear(f"{layer}.attention.output.dense", mixed))
        wide = functional.gelu(linear(f"{layer}.intermediate.dense", x))
        x = norm(f"{layer}.output", x + linear(f"{layer}.output.dense", wide))
    return functional.normalize(x.mean(0), dim=0).numpy()


@pytest.mark.parametrize("engine", example.ENGINES)
def test_the_encoder_agrees_with_pytorch_and_ignores_padding(weights, engine):
    tokens = np.array([[1, 4, 2, 4], [3, 4, 0, 0]])
    got = example.Encoder(CONFIG, weights, example.ENGINES[engine]).embed(tokens, tokens != 0)
    expected = [by_pytorch(weights, row[row != 0].tolist()) for row in tokens]
    np.testing.assert_allclose(got, np.float32(expected), atol=1e-5, strict=True)


def test_it_ranks_the_query_itself_first(weights, tmp_path, capsys):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    save_file(weights, tmp_path / "model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "pad"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    example.compare(tmp_path, "red fish", ["green blue fish", "red fish", "blue"])
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split() == ["1.000", "red", "fish"]
    assert float(lines[-1].split()[-1]) < 1e-5
