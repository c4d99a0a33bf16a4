"""The processor to compile for, as Numba has been told of it, and where its code is loaded."""

from functools import cache

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features

from .control import load, on_stack, pointer, store
from .values import INDEX, Lanes, call_named

IS_X86 = llvm.get_process_triple().startswith("x86_64")
DEFAULT_MODE = 0x1F80 if IS_X86 else 0


@cache
def description() -> tuple[str, str, str]:
    """The triple, name and features to compile for. `NUMBA_CPU_NAME` and the like are obeyed."""
    name = llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
    flags = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return llvm.get_process_triple(), name, flags


def _new_target_machine() -> llvm.TargetMachine:
    triple, name, flags = description()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The JIT's large code model spends a register and an instruction on every constant. With the
    # small one LLVM would make COFF objects on Windows, which its own linker cannot place.
    is_small = IS_X86 and "windows" not in triple
    model = {"reloc": "pic", "codemodel": "small"} if is_small else {}
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(name, flags, opt=3, jit=True, **model)


target_machine = cache(_new_target_machine)


@cache
def _engine() -> llvm.ExecutionEngine:
    # Only llvmlite's own memory manager keeps an object's code within reach of its constants.
    empty = llvm.parse_assembly("")
    engine = llvm.create_mcjit_compiler(empty, _new_target_machine(), use_lmm=True)
    engine.close = lambda: None  # helper threads are still in its code when Python exits
    return engine


def link(code: bytes) -> None:
    """Load an object file, whose names must be new."""
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()


def address_of(name: str) -> int:
    return _engine().get_global_value_address(name)


def floating_point_mode(builder: ir.IRBuilder) -> Lanes:
    """The thread's rounding and flush-to-zero settings."""
    if not IS_X86:
        return Lanes.of(builder, call_named(builder, "llvm.aarch64.get.fpcr", cgutils.intp_t))
    place = on_stack(builder, 4)
    call_named(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), pointer(place))
    return load(place, "u4").astype(INDEX)


def set_floating_point_mode(mode: Lanes) -> None:
    if not IS_X86:
        call_named(mode.builder, "llvm.aarch64.set.fpcr", ir.VoidType(), mode.value)
        return
    store(place := on_stack(mode.builder, 4), mode.astype("u4"))
    call_named(mode.builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), pointer(place))


def pause(builder: ir.IRBuilder) -> None:
    """For a loop that waits for another thread."""
    if IS_X86:
        call_named(builder, "llvm.x86.sse2.pause", ir.VoidType())
    else:
        call_named(builder, "llvm.aarch64.hint", ir.VoidType(), cgutils.int32_t(1))
