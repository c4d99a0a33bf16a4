"""Turns one kernel of a PTX module, and the functions that it calls, into C."""

from .effects import SPACES, WAITING, Effects
from .operands import Operands, c_name
from .ptx import Function, Instruction, Module, UnsupportedPTX, Variable

VARIABLE_SPACING = 1 << 20  # as in runtime.h
MAX_THREADS = 1024
MAX_DYNAMIC_SHARED = 48 * 1024


def translate(module: Module, kernel: Function) -> str:
    functions = _reachable(module, kernel)
    waits = any(step.name in WAITING for step in _instructions(kernel))
    mentioned = " ".join(step.text for function in functions for step in _instructions(function))
    owned = [(None, variable) for variable in module.variables if variable.name in mentioned]
    owned += [(None, parameter) for parameter in kernel.parameters]
    owned += [(f.name, v) for f in functions for v in f.variables if v.space != "param"]

    lines, regions = ['#include "runtime.h"'], []
    addresses: dict[str | None, dict[str, int]] = {None: {}} | {f.name: {} for f in functions}
    for index, (owner, variable) in enumerate(owned):
        if variable.size > VARIABLE_SPACING // 2:
            raise UnsupportedPTX(f"a variable as large as {variable.name}")
        # No better aligned than it was declared to be.
        start = (index + 1) * VARIABLE_SPACING + variable.alignment
        addresses[owner][variable.name] = start
        storage = c_name(variable.name) if owner is None else f"variable_{index}"
        lines.append(_storage(variable, storage, waits))
        stride = variable.size if waits and variable.space == "local" else 0
        fields = f"{SPACES.index(variable.space)}, {stride}, {int(variable.is_external)}"
        regions.append(f"{{{start}, {variable.size}, {storage}, {fields}}},")

    lines += [f"{_signature(function)};" for function in functions]
    for function in functions:
        visible = addresses[None] | addresses[function.name]
        lines += _definition(function, visible, waits and function is kernel)
    lines.append(f"static struct variable variables[] = {{{''.join(regions)} {{0}}}};")
    description = f"{c_name(kernel.name)}, variables, {len(regions)}, {int(waits)}"
    lines.append(f"struct kernel kernel = {{{description}}};")
    return "\n".join(lines)


def _instructions(function: Function) -> list[Instruction]:
    return [step for step in function.body if isinstance(step, Instruction)]


def _reachable(module: Module, kernel: Function) -> list[Function]:
    found = [kernel]
    for function in found:
        for step in _instructions(function):
            if step.name == "call":
                callee = next(word for word in step.operands if word[0] != "(")
                if callee not in module.functions or callee == function.name:
                    raise UnsupportedPTX(f"line {step.line}: cannot emulate a call to {callee}")
                if module.functions[callee] not in found:
                    found.append(module.functions[callee])
    return found


def _storage(variable: Variable, name: str, waits: bool) -> str:
    if variable.is_external and variable.space != "shared":
        raise UnsupportedPTX(f"the external variable {variable.name}")
    copies = MAX_THREADS if waits and variable.space == "local" else 1
    size = MAX_DYNAMIC_SHARED if variable.is_external else variable.size * copies
    return f"static u8 {name}[{size}] = {{{','.join(map(str, variable.initial))}}};"


def _signature(function: Function) -> str:
    passed = [] if function.is_kernel else function.results + function.parameters
    pointers = ", ".join(f"u8 *{c_name(variable.name)}" for variable in passed)
    return f"static void {c_name(function.name)}({pointers or 'void'})"


def _definition(function: Function, addresses: dict[str, int], waits: bool) -> list[str]:
    """A kernel that waits returns to the scheduler, so its registers must outlive the call."""
    operands = Operands(function, addresses, "saved->" if waits else "")
    body = [
        f"{c_name(step)}:;" if isinstance(step, str) else _statement(step, operands)
        for step in function.body
    ]
    registers = "".join(f"{kind} {name};" for name, kind in operands.used.items())
    if waits:
        registers = (
            f"static struct {{{registers}}} frames[{MAX_THREADS}];"
            "__auto_type saved = frames + thread->rank;"
            "if (thread->resume) goto *thread->resume;"
        )
    calls = [f"u8 {c_name(v.name)}[{v.size}];" for v in function.variables if v.space == "param"]
    return [_signature(function), "{", *calls, registers, *body, "}"]


def _statement(step: Instruction, operands: Operands) -> str:
    try:
        code = Effects(step, operands).translate()
    except UnsupportedPTX as error:
        raise UnsupportedPTX(f"line {step.line}: cannot emulate {error}: {step.text}") from None
    return f"if ({operands.read(step.guard, 'pred')}) {{{code}}}" if step.guard else f"{{{code}}}"
