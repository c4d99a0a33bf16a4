"""What NVIDIA's assembler makes of a kernel's PTX: registers, spills and instructions."""

import re
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from statistics import median_high
from tempfile import TemporaryDirectory
from typing import NamedTuple

from cuda.core import Linker, LinkerOptions, ObjectCode
from cuda.pathfinder import find_nvidia_binary_utility

WARP = 32
# A note of the PTX line that the next instructions come from, a label, or an instruction.
LINE = re.compile(r"//## File .*, line (\d+)|^(\.L_\w+):|^\s+/\*\w+\*/\s+(@\S+ )?([\w.]+)", re.M)


class Resources(NamedTuple):
    registers: int
    spilled_bytes: int


class Instruction(NamedTuple):
    name: str
    line: int  # of the PTX
    is_guarded: bool


def _assemble(ptx: str, **options: bool) -> tuple[bytes, str]:
    """Gives the cubin and the assembler's log."""
    arch = re.search(r"\.target (\w+)", ptx)[1]
    settings = LinkerOptions(arch=arch, verbose=True, **options)
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=settings)
    return bytes(linker.link("cubin").code), linker.get_info_log()


@cache
def resources(ptx: str) -> Resources:
    _, log = _assemble(ptx)
    spills = re.findall(r"(\d+) bytes spill stores", log)
    return Resources(int(re.search(r"Used (\d+) registers", log)[1]), sum(map(int, spills)))


@cache
def stretches(ptx: str) -> list[list[Instruction]]:
    """Gives each run of instructions that no jump enters or leaves in its middle."""
    # If the assembler unrolled a loop, a line of PTX would no longer tell how often its copies run.
    as_written = re.sub(r"\.address_size \d+", r'\g<0> .pragma "nounroll";', ptx)
    with TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(_assemble(as_written, lineinfo=True)[0])
        command = [find_nvidia_binary_utility("nvdisasm"), "--print-code", "--print-line-info-ptx"]
        command.append("--no-dataflow")
        sections = subprocess.check_output([*command, path], text=True).split("\n.text.")
    kernel = next(code for code in sections[1:] if "actkern" in code.partition(":")[0])
    found: list[list[Instruction]] = [[]]
    line = 0
    for new_line, label, guard, name in LINE.findall(kernel):
        line = int(new_line or line)
        if name and name != "NOP":
            found[-1].append(Instruction(name, line, bool(guard)))
        if label or name.startswith(("BRA", "BRX", "EXIT")):
            found.append([])
    return [stretch for stretch in found if stretch]


def issues_of(stretch: list[Instruction], issues: Mapping[int, float]) -> float:
    """Gives how often a warp goes through it, from how often one came to each line of the PTX.

    The assembler moves a few instructions between stretches, and folds short branches into guards,
    so the unguarded ones vote. A call is to the rare path of a division or a root.
    """
    if any(instruction.name.startswith("CALL") for instruction in stretch):
        return 0
    voters = [instruction for instruction in stretch if not instruction.is_guarded] or stretch
    votes = [issues[voter.line] for voter in voters if voter.line in issues]
    return median_high(votes) if votes else 0


def instructions(ptx: str, issues: Mapping[int, float]) -> float:
    """Gives those of a whole launch. A warp's instruction counts for all 32, even the idle."""
    return WARP * sum(len(stretch) * issues_of(stretch, issues) for stretch in stretches(ptx))
