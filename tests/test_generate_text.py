"""The text example, on a tiny model with random weights."""

import json

import numpy as np
import pytest

pytest.importorskip("tokenizers")

import torch
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from torch.nn import functional

from examples import generate_text as example
from tests.harness import normal

WORDS, WIDTH = ["one", "red", "green", "blue", "fish"], 8
CONFIG = {"n_layer": 2, "n_head": 2, "n_embd": WIDTH, "n_positions": 300}
LAYER = {
    "ln_1": (WIDTH,),
    "attn.c_attn": (WIDTH, 3 * WIDTH),
    "attn.c_proj": (WIDTH, WIDTH),
    "ln_2": (WIDTH,),
    "mlp.c_fc": (WIDTH, 20),
    "mlp.c_proj": (20, WIDTH),
}
SHAPES = {"wte": (len(WORDS), WIDTH), "wpe": (300, WIDTH), "ln_f": (WIDTH,)}
SHAPES |= {f"h.{i}.{name}": shape for i in (0, 1) for name, shape in LAYER.items()}
WEIGHTS = {
    f"{name}.{part}": normal(shape[-1] if part == "bias" else shape, seed=2 * i + j) / 4
    for i, (name, shape) in enumerate(SHAPES.items())
    for j, part in enumerate(("weight", "bias"))
}


def by_pytorch(tokens):
    """The logits after each token, in float64 and with no cache."""
    tensors = {name: torch.from_numpy(array).double() for name, array in WEIGHTS.items()}

    def linear(name, x):
        return x @ tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    def norm(name, x):
        return functional.layer_norm(x, [WIDTH], tensors[f"{name}.weight"], tensors[f"{name}.bias"])

    x = tensors["wte.weight"][tokens] + tensors["wpe.weight"][: len(tokens)]
    for layer in ("h.0", "h.1"):
        parts = linear(f"{layer}.attn.c_attn", norm(f"{layer}.ln_1", x)).chunk(3, -1)
        heads = (part.view(len(x), 2, -1).transpose(0, 1) for part in parts)
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + linear(f"{layer}.attn.c_proj", mixed.transpose(0, 1).flatten(1))
        wide = linear(f"{layer}.mlp.c_fc", norm(f"{layer}.ln_2", x))
        x = x + linear(f"{layer}.mlp.c_proj", functional.gelu(wide, approximate="tanh"))
    return (norm("ln_f", x) @ tensors["wte.weight"].T).float().numpy()


@pytest.mark.parametrize("engine", example.ENGINES)
def test_reading_in_pieces_agrees_with_pytorch(engine):
    decoder = example.Decoder(CONFIG, WEIGHTS, example.ENGINES[engine])
    got = [decoder.read(piece) for piece in ([1, 4, 2], [4], [3, 0])]
    expected = by_pytorch([1, 4, 2, 4, 3, 0])[[2, 3, 5]]
    np.testing.assert_allclose(got, expected, atol=1e-5, strict=True)


def test_it_prints_the_greedy_text(tmp_path, capsys):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    save_file(WEIGHTS, tmp_path / "model.safetensors")
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "one"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    example.compare(tmp_path, "red fish", 4)
    tokens = [1, 4]
    for _ in range(4):
        tokens.append(by_pytorch(tokens)[-1].argmax())
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].split() == [WORDS[token] for token in tokens]
    assert lines[2] == "NumPy alone gives the same tokens."
