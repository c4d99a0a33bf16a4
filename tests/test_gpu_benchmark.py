"""The cases that a GPU is timed on still run, and still agree with PyTorch."""

import dataclasses

import pytest

torch = pytest.importorskip("torch")

from benchmarks import gpu as benchmark  # noqa: E402
from benchmarks.emulated_h100 import emulated_h100  # noqa: E402
from benchmarks.gpu_cases import DENSE, SMALL, SPARSE  # noqa: E402

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.emulated,
    pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta"),
]
CASES = DENSE | SMALL | SPARSE


@pytest.fixture(autouse=True)
def h100():
    with emulated_h100():
        yield


def test_every_case_can_be_made_and_given_to_pytorch():
    for name, case in CASES.items():
        work = case(benchmark.TENSORS)
        assert all(operand.is_cuda for operand in work.operands), name
        assert all(x.isfinite().all() for x in benchmark.results_of(work, work.theirs)), name


@pytest.mark.one_in(15)
@pytest.mark.parametrize("name", CASES)
def test_a_case_agrees_with_pytorch(name):
    assert benchmark.difference(CASES[name](benchmark.TENSORS)) < 0.01


@pytest.mark.parametrize("factor", [1.1, float("nan")])
def test_a_wrong_result_is_a_failure(factor):
    work = CASES["tanh bf16"](benchmark.TENSORS)
    with pytest.raises(ValueError, match="differ from PyTorch's"):
        benchmark.difference(dataclasses.replace(work, ours=lambda x: factor * x.tanh()))


def test_the_summary_leaves_out_small_calls_and_names_failures():
    leads = {"tanh bf16": 0.5, "mish f32": 8, "small tanh": 0.01}
    cases = {name: {"lead": lead} for name, lead in leads.items()} | {"mse f32": {"error": "no"}}
    assert benchmark.summary(cases) == {
        "dense cases": 2,
        "geometric mean of the leads": pytest.approx(2),
        "least lead": 0.5,
        "slowest case": "tanh bf16",
        "failed": ["mse f32"],
    }
