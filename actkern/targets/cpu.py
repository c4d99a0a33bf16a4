"""Compiles a kernel's SIMD loop for this processor, on first use."""

import os
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock

from . import processor
from .cache import cached
from .kernel import Kernel
from .loop import define_loop
from .numpy_api import wrap_loop
from .row import RowKernel
from .row_loop import core_signature, define_row_loop

Code = TypeVar("Code", str, bytes)
ENTRY = "loop"

# A child forked in the middle of another thread's compilation would wait for this lock for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def optimised_module(kernel: Kernel | RowKernel) -> llvm.ModuleRef:
    source = ir.Module()
    if isinstance(kernel, RowKernel):
        define_row_loop(source, ENTRY, kernel)
        formula = ""
    else:
        formula = define_loop(source, ENTRY, kernel)[1].get_llvm_str()
    machine = processor.target_machine()
    module = llvm.parse_assembly(str(source))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.link_in(llvm.parse_assembly(formula))
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name != ENTRY and not symbol.is_declaration:
            symbol.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


@global_compiler_lock
def generate(
    kernel: Kernel | RowKernel, emit: Callable[[llvm.TargetMachine, llvm.ModuleRef], Code]
) -> Code:
    module = optimised_module(kernel)
    # With a polynomial's constants hoisted into registers, the scheduler runs short of them and
    # stops interleaving the chains: gelu_erf loses a fifth. LLVM has no switch but this global one.
    llvm.set_option("actkern", "-disable-machine-licm=true")
    try:
        return emit(processor.target_machine(), module)
    finally:
        llvm.set_option("actkern", "-disable-machine-licm=false")


def assembly(kernel: Kernel | RowKernel) -> str:
    return str(generate(kernel, llvm.TargetMachine.emit_assembly))


@global_compiler_lock
def load(kernel: Kernel | RowKernel) -> tuple[int, llvm.ExecutionEngine]:
    """The address of the kernel's loop, and what owns that memory."""
    code = cached(kernel.identity, lambda: generate(kernel, llvm.TargetMachine.emit_object))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), processor.target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address(ENTRY), engine


@cache
def simd_ufunc(kernel: Kernel) -> np.ufunc:
    """The kernel's loop as a ufunc. Its operands must have exactly the kernel's types."""
    address, engine = load(kernel)
    return wrap_loop(address, engine, kernel.array_types, kernel.outputs)


@cache
def row_ufunc(kernel: RowKernel) -> np.ufunc:
    index = np.dtype(np.intp)
    dtypes = (*kernel.inputs, index, index, kernel.compute, kernel.result)
    address, engine = load(kernel)
    return wrap_loop(address, engine, dtypes, 1, core_signature(kernel))
