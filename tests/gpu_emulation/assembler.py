"""Spares NVIDIA's assembler most kernels: it is half of a compilation, and no cubin is run."""

import re
import struct
from functools import wraps

from actkern.targets.cuda import compiler

FORMS = re.compile(r"^\s*(?:@\S+\s+)?([a-z][\w.:]*)[\s;]", re.M)  # names with their modifiers


def assemble_only_new_instructions() -> None:
    """From now on, PTX gets a real cubin only if it has a form of instruction that none has had."""
    from cuda.core import ObjectCode
    from numba.cuda.cudadrv.driver import _Linker

    complete, cached, accepted = _Linker.complete, compiler.cached, set()

    @wraps(complete)
    def complete_if_new(linker):
        if linker.lto:  # a user's own kernel, which comes as IR
            return complete(linker)
        (source,) = linker._object_codes
        forms = {(linker.arch, form) for form in FORMS.findall(source.code.decode())}
        if forms <= accepted:
            linker.linker, linker._complete, linker._info_log = True, True, ""  # for `info_log`
            return ObjectCode.from_cubin(_empty_cubin(source.code))
        cubin = complete(linker)
        accepted.update(forms)
        return cubin

    _Linker.complete = complete_if_new
    # A real GPU that shares the cache directory must never be served an empty cubin.
    compiler.cached = lambda identity, build: cached(f"unassembled {identity}", build)


def _empty_cubin(ptx: bytes) -> bytes:
    """An ELF header whose empty tables lie past the PTX, which tells it from the others."""
    return struct.pack("<32s2Q16x", b"\x7fELF", 64 + len(ptx), 0) + ptx
