"""What this processor can do, and the tuning that follows from that."""

import re
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm
import numpy as np

from .processor import IS_X86, target_machine
from .shield import shielded


class Features(NamedTuple):
    vector_bits: int
    registers: int  # for vectors
    has_avx512: bool  # tables in registers, scaling by 2^n, and masks for lanes of any size
    converts_float16: bool  # without it LLVM calls a library function, which a JIT does not have
    chains: int  # vectors that an elementwise loop interleaves, to hide the polynomials' latency
    row_chains: int  # fewer for a row, which also holds its sums and its row's values

    def width(self, dtype: np.dtype) -> int:
        return self.vector_bits // (8 * min(max(dtype.itemsize, 2), 8))

    def masks(self, dtype: np.dtype) -> bool:
        """Can one instruction load or store the first few lanes of this type?"""
        return dtype.itemsize <= 8 and (
            self.has_avx512 or (self.vector_bits == 256 and dtype.itemsize >= 4)
        )


@cache
def features() -> Features:
    return shielded(_probe)


def _probe() -> Features:
    """A name such as "haswell" implies features that only LLVM knows, so see what it emits."""
    probe = """
        define void @probe(ptr %narrow, ptr %wide) {
          %half = load <16 x half>, ptr %narrow
          %single = fpext <16 x half> %half to <16 x float>
          %other = load <16 x i32>, ptr %wide
          %bits = bitcast <16 x float> %single to <16 x i32>
          %sum = add <16 x i32> %bits, %other
          store <16 x i32> %sum, ptr %wide
          ret void
        }"""
    with llvm.parse_assembly(probe) as module:
        text = target_machine().emit_assembly(module)
    bits = 512 if "zmm" in text else 256 if "ymm" in text else 128
    registers = 16 if IS_X86 and bits < 512 else 32
    return Features(bits, registers, bits == 512, not re.search("extendhfsf|h2f", text), 6, 4)
