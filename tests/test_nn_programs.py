"""The fine-tuning example and the models' benchmarks, on tiny models with random weights."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("psutil")

from benchmarks import gpu_model  # noqa: E402
from examples import fine_tune  # noqa: E402


def test_the_example_learns_the_same_both_ways(tmp_path):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**gpu_model.TINY)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    batches = torch.randint(config.vocab_size, (1, 1, 12)).repeat(3, 1, 1)
    stock, patched = (fine_tune.fine_tune(tmp_path, batches, way) for way in (False, True))
    assert patched.losses == pytest.approx(stock.losses, abs=1e-5)
    assert patched.losses[0] > patched.losses[1] > patched.losses[2]


def test_the_gpu_benchmark_has_the_same_model_both_ways(monkeypatch):
    monkeypatch.setattr(gpu_model, "HAS_GPU", False)
    stock, patched = (gpu_model.measure(way, steps=1, top=0) for way in ("stock", "patched"))
    for figure in ("loss", "gradient's norm"):
        assert patched[figure] == pytest.approx(stock[figure], rel=0.02)
