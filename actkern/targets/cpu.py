"""Compiles a kernel's SIMD loop for this processor, on first use."""

import os
from functools import cache

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core.compiler_lock import global_compiler_lock

from . import processor
from .cache import cached
from .kernel import Kernel
from .loop import define_loop
from .numpy_api import wrap_loop

ENTRY = "loop"

# A child forked in the middle of another thread's compilation would wait for this lock for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@global_compiler_lock
def optimised_module(kernel: Kernel) -> llvm.ModuleRef:
    source = ir.Module()
    _, formula = define_loop(source, ENTRY, kernel)
    machine = processor.target_machine()
    module = llvm.parse_assembly(str(source))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.link_in(llvm.parse_assembly(formula.get_llvm_str()))
    for symbol in (*module.functions, *module.global_variables):
        if symbol.name != ENTRY and not symbol.is_declaration:
            symbol.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def assembly(kernel: Kernel) -> str:
    return str(processor.target_machine().emit_assembly(optimised_module(kernel)))


@cache
@global_compiler_lock
def simd_ufunc(kernel: Kernel) -> np.ufunc:
    """The kernel's loop as a ufunc. Its operands must have exactly the kernel's types."""
    machine = processor.target_machine()
    code = cached(kernel.identity, lambda: machine.emit_object(optimised_module(kernel)))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    inputs = [argument.dtype for argument in kernel.inputs]
    return wrap_loop(engine.get_function_address(ENTRY), engine, inputs, kernel.result)
