"""What calls ask of a GPU stays within the bounds that keep them near a copy's speed."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("numba_cuda")

import actkern as act  # noqa: E402
from benchmarks import gpu_cost  # noqa: E402
from benchmarks.emulated_h100 import EmulatedTensors, emulated_h100  # noqa: E402
from benchmarks.gpu_cases import Work  # noqa: E402
from tests.gpu_emulation import SECTOR  # noqa: E402

pytestmark = [pytest.mark.cuda, pytest.mark.emulated]
SAMPLED = 2**18  # elements


@pytest.fixture
def h100():
    with emulated_h100() as gpu:
        yield gpu


@pytest.fixture
def cost(h100):
    return lambda name: gpu_cost.cost_of(h100, gpu_cost.cases()[name], SAMPLED)


# The counter itself


@pytest.mark.parametrize(("step", "sectors_for_each"), [(1, 1 / 8), (8, 1), (16, 1)])
@pytest.mark.parametrize("share", [1, 0.01])
def test_the_counter_finds_each_byte_and_sector_once(h100, step, sectors_for_each, share):
    count = 2**17
    x = EmulatedTensors().normal(step * count)[::step]
    with h100.counting(share) as record:
        y = act.relu(x)
    (counts,) = record.counts
    assert counts.traffic == {
        x.data_ptr(): (4 * step * count, 4 * count, sectors_for_each * count, 0, 0),
        y.data_ptr(): (4 * count, 0, 0, 4 * count, 4 * count / SECTOR),
    }


def test_a_share_of_nothing_launches_and_computes_nothing(h100):
    x = EmulatedTensors().normal(4096)
    before = x.cpu()
    with h100.counting(0) as record:
        act.relu(x, out=x)
    assert len(record.launches) == 1 and not record.counts
    assert torch.equal(x.cpu(), before)


def test_an_addition_is_counted_as_one_instruction(h100):
    def instructions(additions):
        def formula(x):
            total = x
            for _ in range(additions):
                total = total + x
            return total

        def case(make):
            return Work(act.fuse(formula), None, [make.normal(2**22)], 2)

        return gpu_cost.cost_of(h100, case, SAMPLED).instructions

    assert instructions(12) - instructions(2) == pytest.approx(10, abs=0.5)
