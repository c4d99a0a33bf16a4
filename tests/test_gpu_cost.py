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


# The kernels. Each case is a compilation, so they are sampled.


def assert_is_lean(counted, launches, sectors=1.25):
    assert counted.launches <= launches and counted.clearings == 0
    assert counted.threads >= 65536
    assert counted.sectors <= sectors
    assert counted.spilled_bytes == 0


@pytest.mark.one_in(5)
@pytest.mark.parametrize("name", ["softmax", "rms_norm", "layer_norm"])
@pytest.mark.parametrize("rows", ["f32 10", "bf16 197", "f32 1001", "f16 4096", "bf16 32768"])
def test_a_row_that_fits_the_registers_is_read_once(cost, name, rows):
    counted = cost(f"{name} {rows}")
    # Neighbouring rows of 197 both touch the sector that lies between them.
    assert_is_lean(counted, launches=1, sectors=1.26 if rows == "bf16 197" else 1.25)
    assert counted.bytes <= 1.1


@pytest.mark.one_in(3)
@pytest.mark.parametrize("name", ["softmax", "rms_norm", "layer_norm"])
@pytest.mark.parametrize("rows", ["bf16 50257", "f32 131072"])
def test_a_longer_row_is_read_twice(cost, name, rows):
    counted = cost(f"{name} {rows}")
    assert_is_lean(counted, launches=1)
    assert counted.reads <= 2.02


@pytest.mark.one_in(3)
@pytest.mark.parametrize("name", ["softmax_bwd", "rms_norm_bwd", "layer_norm_bwd"])
@pytest.mark.parametrize("rows", ["f32 10", "bf16 4096", "bf16 8192"])
def test_a_gradient_keeps_its_column_sums_in_registers(cost, name, rows):
    counted = cost(f"{name} {rows}")
    assert_is_lean(counted, launches=3 if rows == "f32 10" else 2)  # very many copies are folded
    assert counted.bytes <= (1.1 if name == "softmax_bwd" else 1.3)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("rows", ["bf16 50257", "bf16 131072"])
def test_the_loss_reads_its_logits_once_each_way(cost, rows):
    counted = cost(f"cross_entropy train {rows}")
    assert_is_lean(counted, launches=4)
    assert counted.reads <= 2.04


@pytest.mark.one_in(3)
@pytest.mark.parametrize(
    "name",
    [
        "gelu unaligned bf16",
        "where transposed f32",
        "tril bf16 197",
        "triu bf16 197",
        "softmax channels f32 21",
        "softmax columns f32 4096",
    ],
)
def test_an_awkward_layout_moves_whole_sectors(cost, name):
    counted = cost(name)
    assert_is_lean(counted, launches=1)
    if name.startswith("tri"):
        assert counted.reads <= 0.6  # half is dropped


@pytest.mark.one_in(4)
@pytest.mark.parametrize("name", ["tanh", "gelu_tanh", "gelu_erf"])
@pytest.mark.parametrize(("suffix", "inputs"), [("", 1), ("_bwd", 2)])
@pytest.mark.parametrize("dtype", ["bf16", "f16"])
def test_a_16_bit_activation_takes_few_instructions(cost, name, suffix, inputs, dtype):
    counted = cost(f"{name}{suffix} {dtype}")
    assert_is_lean(counted, launches=1)
    assert counted.instructions / inputs <= 24


@pytest.mark.parametrize(
    ("name", "most"), [("cross_entropy bf16 32768", 24), ("kernel density f32", 18)]
)
def test_a_sum_of_exponentials_takes_few_instructions(cost, name, most):
    assert cost(name).instructions <= most


def test_softmaxes_of_many_lengths_share_a_few_kernels(h100):
    assert 0 < gpu_cost.compilations(h100, range(1, 2049), torch.float32) <= 16
