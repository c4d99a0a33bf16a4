"""Runs unmodified numba-cuda with no GPU, by executing its PTX behind a stand-in driver.

It checks values, bounds and alignment. It cannot see speed, the order of work on different streams,
a fault in the assembler, or a race that neither order of threads brings out.
"""

from .assembler import assemble_only_new_instructions
from .gpu import GPU, Copy, Launch, Record, StreamWait, Synchronization
from .installation import has_real_driver, install
from .kernel import KernelFault
from .memory import POISON, Allocation
from .ptx import UnsupportedPTX

__all__ = [
    "GPU",
    "POISON",
    "Allocation",
    "Copy",
    "KernelFault",
    "Launch",
    "Record",
    "StreamWait",
    "Synchronization",
    "UnsupportedPTX",
    "assemble_only_new_instructions",
    "has_real_driver",
    "install",
]
