"""Count what calls ask of an H100. It needs no GPU, and times nothing.

launches, clearings: of one call at full size, which is 2^27 elements for most.
threads: the fewest of any kernel that goes through the largest operand.
registers: of each kernel, with any bytes that it spills after a "!".

The rest is counted at 2^25 elements, from a sample of each launch's blocks:

bytes: those that threads ask for, over those that must move.
reads: the bytes read of the largest operand, over its size.
sectors: the 32-byte sectors that each access of a warp touches, over the bytes asked for.
instructions: of sm_90, for each element of the largest operand, or for each term.

An array under a sixteenth of the largest operand, such as a weight, stays in the cache. It counts
as read once at most, and in whole sectors.
"""

import argparse
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from unittest.mock import patch

import torch
from torch import Tensor, bfloat16, float16, float32

import actkern as act
from actkern.calls import plans
from actkern.targets.cuda import compiler
from benchmarks import gpu_cases, sass
from benchmarks.emulated_h100 import EmulatedTensors, emulated_h100
from benchmarks.gpu_cases import TYPE_NAMES, Case, Work, plain, rows_of, trained
from benchmarks.regression.timing import print_header, print_row
from tests import gpu_emulation
from tests.gpu_emulation import GPU, SECTOR, Counts, Record, Traffic

COUNTED, SAMPLED = 2**25, 2**20  # elements
SPARSE_ENTRIES = 2**17
CACHED_SHARE = 1 / 16
LENGTHS = (10, 197, 1000, 1001, 4096, 8192, 16384, 32768, 50257, 131072, 262144)


@dataclass(frozen=True)
class Cost:
    launches: int
    clearings: int
    threads: int
    resources: list[sass.Resources]
    bytes: float
    reads: float
    sectors: float
    elements: int
    issues: list[tuple[str, dict[int, float]]]  # each launch's PTX, and how often its lines ran

    @property
    def instructions(self) -> float:
        return sum(sass.instructions(*launch) for launch in self.issues) / self.elements

    @property
    def spilled_bytes(self) -> int:
        return sum(kernel.spilled_bytes for kernel in self.resources)


def _record(gpu: GPU, work: Work, share: float) -> Record:
    with gpu.counting(share) as record:
        work.call_of(work.ours)()
    return record


def _asked_for(traffic: Traffic, main: Tensor) -> tuple[float, float]:
    """Gives the bytes that threads ask for, and the bytes of the sectors that hold them."""
    read, touched = traffic.bytes_read, SECTOR * traffic.sectors_read
    if traffic.size < CACHED_SHARE * main.nbytes:
        read = touched = min(read, traffic.size)
    return read + traffic.bytes_written, touched + SECTOR * traffic.sectors_written


def _reads_of(main: Tensor, counts: Counts) -> float:
    traffic = counts.traffic.get(main.untyped_storage().data_ptr())
    return traffic.bytes_read / main.nbytes if traffic else 0


def cost_of(gpu: GPU, case: Case, sampled: int = SAMPLED) -> Cost:
    """About `sampled` of its elements are computed."""
    torch.manual_seed(0)
    with gpu.counting(0):
        planned = _record(gpu, case(EmulatedTensors(has_values=False)), 0)
    work = case(EmulatedTensors(COUNTED))
    counted, main = _record(gpu, work, sampled / work.elements), work.main

    traffic = [row for counts in counted.counts for row in counts.traffic.values()]
    asked, touched = map(sum, zip(*(_asked_for(row, main) for row in traffic), strict=True))
    reads = [_reads_of(main, counts) for counts in counted.counts]
    launches = zip(counted.launches, counted.counts, strict=True)

    # If the full size is launched otherwise, the threads are those of the smaller one.
    is_alike = len(planned.launches) == len(counted.launches)
    readers = zip((planned if is_alike else counted).launches, reads, strict=True)
    kernels = dict.fromkeys(launch.ptx for launch in planned.launches + counted.launches)
    return Cost(
        launches=max(len(planned.launches), len(counted.launches)),
        clearings=max(len(planned.clearings), len(counted.clearings)),
        threads=min(launch.threads for launch, read in readers if read >= max(reads) / 8),
        resources=[*map(sass.resources, kernels)],
        bytes=asked / (work.moved * main.nbytes) if work.moved else 0,
        reads=sum(reads),
        sectors=touched / asked,
        elements=work.elements,
        issues=[(launch.ptx, counts.issues) for launch, counts in launches],
    )


def compilations(gpu: GPU, lengths: Iterable[int], dtype: torch.dtype) -> int:
    """Gives how many kernels a softmax of each of these lengths would compile. It compiles none."""
    identities = set()

    class Noted(Exception):
        pass

    def note(identity: str, build: object) -> None:
        identities.add(identity)
        raise Noted

    make = EmulatedTensors(has_values=False)
    with patch.multiple(compiler, cached=note, _compiled={}), gpu.counting(0):
        plans.PLANS.clear()
        for length in lengths:
            with suppress(Noted):
                act.softmax(make.normal(4096, length, dtype=dtype))
    return len(identities)


def _softmax_bwd(shape: tuple[int, int], dtype: torch.dtype) -> Case:
    def case(make: EmulatedTensors) -> Work:
        work = plain(act.softmax_bwd, None, shape, dtype, arrays=2)(make)
        if make.has_values:  # probabilities, or every row would take the path for a dominant one
            work.operands[1].fill_(1 / shape[1])
        return work

    return case


def _row_cases(length: int, dtype: torch.dtype) -> Iterator[tuple[str, Case]]:
    """The gradients have no counterpart here, since they are only counted."""
    shape = rows_of(length)
    yield "softmax", gpu_cases.softmax(shape, dtype)
    yield "softmax_bwd", _softmax_bwd(shape, dtype)
    yield "rms_norm", gpu_cases.rms_norm(shape, dtype)
    yield "rms_norm_bwd", plain(act.rms_norm_bwd, None, shape, dtype, arrays=2, weights=1)
    yield "layer_norm", gpu_cases.layer_norm(shape, dtype)
    yield "layer_norm_bwd", plain(act.layer_norm_bwd, None, shape, dtype, arrays=2, weights=1)
    yield "cross_entropy", gpu_cases.cross_entropy(shape, dtype)
    yield "cross_entropy train", trained(gpu_cases.cross_entropy(shape, dtype), 2, gpu_cases.scalar)


@cache
def cases() -> dict[str, Case]:
    found = {
        f"{name} {TYPE_NAMES[dtype]} {length}": case
        for dtype in (bfloat16, float32)
        for length in LENGTHS
        for name, case in _row_cases(length, dtype)
    }
    found |= {f"{name} f16 4096": case for name, case in _row_cases(4096, float16)}
    for name in ("tanh", "gelu_tanh", "gelu_erf"):
        for dtype in (bfloat16, float16):
            for op, arrays in ((name, 1), (f"{name}_bwd", 2)):
                case = plain(getattr(act, op), None, [gpu_cases.LARGE], dtype, arrays=arrays)
                found[f"{op} {TYPE_NAMES[dtype]}"] = case
    found["triu bf16 197"] = gpu_cases.triangle("triu")
    found["one long row f32"] = gpu_cases.softmax((1, 128256), float32)
    return gpu_cases.DENSE | found


def _print_sparse(gpu: GPU, name: str, case: Case) -> None:
    """Every block runs, since later launches follow the indices that earlier ones write."""
    torch.manual_seed(0)
    work = case(EmulatedTensors(SPARSE_ENTRIES))
    for call in ("first", "again"):
        record = _record(gpu, work, 1)
        traffic = [row for counts in record.counts for row in counts.traffic.values()]
        asked = sum(row.bytes_read + row.bytes_written for row in traffic)
        crossed = sum(copy.size for copy in record.copies if copy.direction != "on_device")
        counts = len(record.launches), len(record.synchronizations), crossed
        print_row(f"{name}, {call}", *map(str, counts), asked / (work.moved * work.main.nbytes))


def _print(name: str, cost: Cost) -> None:
    registers = (
        f"{count}!{spilled}" if spilled else str(count) for count, spilled in cost.resources
    )
    counts = (f"{count:,}" for count in (cost.launches, cost.clearings, cost.threads))
    ratios = cost.bytes or "", cost.reads, cost.sectors
    print_row(name, *counts, *ratios, f"{cost.instructions:.1f}", " ".join(registers))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("phrases", nargs="*", help='such as "softmax bf16", tril or compilations')
    parser.add_argument("--whole", action="store_true", help="run every block, not a sample")
    options = parser.parse_args()
    with emulated_h100() as gpu:
        gpu_emulation.assemble_only_new_instructions()
        titles = "launches", "clearings", "threads", "bytes", "reads", "sectors", "instructions"
        print_header("case", *titles, "registers")
        for name, case in sorted(gpu_cases.chosen(cases(), options.phrases).items(), key=_order):
            _print(name, cost_of(gpu, case, 2**62 if options.whole else SAMPLED))
        if sparse := gpu_cases.chosen(gpu_cases.SPARSE, options.phrases):
            print_header("2^17 entries", "launches", "waits", "bytes to or from the host", "bytes")
            for name, case in sparse.items():
                _print_sparse(gpu, name, case)
        if not options.phrases or "compilations" in options.phrases:
            print_header("softmax of every length to 2,048", "compilations")
            for dtype in (float32, bfloat16):
                print_row(TYPE_NAMES[dtype], str(compilations(gpu, range(1, 2049), dtype)))


def _order(item: tuple[str, Case]) -> list[str]:
    """By name, with numbers in order of size."""
    return [word.zfill(9) if word.isdigit() else word for word in item[0].split()]


if __name__ == "__main__":
    main()
