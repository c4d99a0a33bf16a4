"""Turns LLVM IR into machine code in this process, by way of the cache."""

from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import NamedTuple, TypeVar

import llvmlite.binding as llvm
from llvmlite import ir

from ...lanes import processor
from ...lanes.shield import shielded
from ..cache import cached

Code = TypeVar("Code", str, bytes)
Define = Callable[[ir.Module, str], object]  # adds a function of this name, and any that it calls


class Loaded(NamedTuple):
    address: int
    size: int  # in bytes


_loaded: dict[str, Loaded] = {}


def load(identity: str, define: Define, is_portable: bool = True) -> Loaded:
    """Code that holds this process's addresses is not portable, and stays off the disk."""

    def link() -> Loaded:
        if identity not in _loaded:  # another thread may have been first
            name = "actkern_" + sha256(identity.encode()).hexdigest()[:32]
            build = partial(_generate, define, name, llvm.TargetMachine.emit_object)
            code = cached(identity, build) if is_portable else build()
            processor.link(code)
            _loaded[identity] = Loaded(processor.address_of(name), len(code))
        return _loaded[identity]

    return _loaded.get(identity) or shielded(link)


def assembly(define: Define) -> str:
    return shielded(lambda: _generate(define, "kernel", llvm.TargetMachine.emit_assembly))


def _generate(
    define: Define, name: str, emit: Callable[[llvm.TargetMachine, llvm.ModuleRef], Code]
) -> Code:
    machine, source = processor.target_machine(), ir.Module()
    source.triple, source.data_layout = machine.triple, str(machine.target_data)
    define(source, name)
    for function in source.functions:
        if function.blocks and function.name != name:
            function.linkage = "internal"
    # The loader does not count the table of the C functions that are called when it reserves room.
    room = ir.GlobalVariable(source, ir.ArrayType(ir.IntType(64), 256), f"{name}_room")
    room.initializer = room.value_type(None)
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    with llvm.parse_assembly(str(source)) as module:
        module.verify()
        with llvm.create_pass_builder(machine, tuning) as passes:
            passes.getModulePassManager().run(module, passes)
        # With a polynomial's constants hoisted into registers, the scheduler runs short of them and
        # stops interleaving the chains: gelu_erf loses a fifth. LLVM's only switch is global.
        llvm.set_option("actkern", "-disable-machine-licm=true")
        try:
            return emit(machine, module)
        finally:
            llvm.set_option("actkern", "-disable-machine-licm=false")
