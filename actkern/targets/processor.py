"""What Numba has been told about this processor."""

import re
from functools import cache

import llvmlite.binding as llvm
from numba.core import config
from numba.core.codegen import get_host_cpu_features


@cache
def description() -> tuple[str, str, str]:
    """The triple, name and features to compile for. `NUMBA_CPU_NAME` and the like are obeyed."""
    name = llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return llvm.get_process_triple(), name, features


def target_machine() -> llvm.TargetMachine:
    triple, name, features = description()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # Numba's large code model would spend a register and an instruction on every constant.
    model = {"reloc": "pic", "codemodel": "small"} if triple.startswith("x86_64") else {}
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(name, features, opt=3, jit=True, **model)


@cache
def _probe() -> str:
    """A name such as "haswell" implies features that only LLVM knows, so see what it emits."""
    module = llvm.parse_assembly("""
        define void @probe(ptr %narrow, ptr %wide) {
          %half = load <16 x half>, ptr %narrow
          %single = fpext <16 x half> %half to <16 x float>
          %other = load <16 x i32>, ptr %wide
          %bits = bitcast <16 x float> %single to <16 x i32>
          %sum = add <16 x i32> %bits, %other
          store <16 x i32> %sum, ptr %wide
          ret void
        }""")
    return str(target_machine().emit_assembly(module))


def vector_bits() -> int:
    return 512 if "zmm" in _probe() else 256 if "ymm" in _probe() else 128


def converts_float16() -> bool:
    """Without an instruction for it, LLVM calls a library function that a JIT does not have."""
    return not re.search("extendhfsf|h2f", _probe())
