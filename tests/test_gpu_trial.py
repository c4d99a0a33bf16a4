"""`make gpu` needs few packages, and gets through every step whatever happens in one."""

import json
import sys

import pytest

from tests.harness import run_python
from tools import gpu_trial
from tools.gpu_trial import Step

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="as the CUDA extra's tests")

ABSENT = (
    "asv dask distributed gmpy2 huggingface_hub jax matplotlib networkx pandas polars pyarrow "
    "safetensors sklearn sparse threadpoolctl tokenizers tqdm xarray"
)
WITHOUT_THEM = f"import sys; sys.modules.update(dict.fromkeys({ABSENT.split()}))\n"


def test_it_goes_on_after_a_failure_and_a_hang(tmp_path):
    steps = [
        Step("fails", ("-c", "1 / 0"), 60),
        Step("hangs", ("-c", "import time; time.sleep(600)"), 0.5),
        Step("passes", ("-c", "print(6 * 7)"), 60),
    ]
    assert not gpu_trial.trial(steps, tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    assert [step["outcome"] for step in results.values()] == ["failed", "out of time", "passed"]
    assert results["passes"]["last_lines"] == ["42"]


@pytest.mark.parametrize(
    "also", ["", "sys.modules['torch'] = None\n"], ids=["on a GPU's machine", "on Windows"]
)
def test_the_tests_are_collected_without_the_other_packages(also):
    arguments = ["--collect-only", "-qq", "--assert=plain", "--disable-plugin-autoload"]
    # With that variable, a missing library would take the collection for a running test.
    code = "import os, pytest; del os.environ['PYTEST_CURRENT_TEST']\n"
    code += f"sys.exit(pytest.main({arguments}))"
    assert "tests/test_cuda_arrays.py" in run_python(WITHOUT_THEM + also + code)


@pytest.mark.emulated
def test_the_benchmark_runs_without_them(tmp_path):
    arguments = ["", "tanh bf16", "small tanh", "--json", str(tmp_path / "figures.json")]
    code = f"import torch; from benchmarks import gpu; sys.argv = {arguments}; gpu.main()"
    run_python(WITHOUT_THEM + code)
    figures = json.loads((tmp_path / "figures.json").read_text())
    assert figures["device"] == "emulator" and figures["commit"]
    assert figures["cases"].keys() == {"tanh bf16", "small tanh"}
    assert figures["summary"]["slowest case"] == "tanh bf16"
