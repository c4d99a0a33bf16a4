"""Runs unmodified numba-cuda with no GPU, by executing its PTX behind a stand-in driver.

It checks values, bounds and alignment. It cannot see speed, the order of work on different streams,
a fault in the assembler, or a race that neither order of threads brings out.
"""

from .assembler import assemble_only_new_instructions
from .counting import SECTOR, Counts, Traffic
from .gpu import GPU, Copy, Launch, Record, StreamWait, Synchronization
from .installation import has_real_driver, install
from .kernel import KernelFault
from .memory import POISON, Allocation
from .ptx import UnsupportedPTX

__all__ = [
    "GPU",
    "POISON",
    "SECTOR",
    "Allocation",
    "Copy",
    "Counts",
    "KernelFault",
    "Launch",
    "Record",
    "StreamWait",
    "Synchronization",
    "Traffic",
    "UnsupportedPTX",
    "assemble_only_new_instructions",
    "has_real_driver",
    "install",
]
