"""Turns a PTX kernel into steps: each is the address of a C function, and then its operands.

Instructions that differ only in their registers and numbers share a function, so most kernels need
no C compiler at all.
"""

import numpy as np

from . import native
from .effects import Effects
from .operands import Operands
from .ptx import Function, Instruction, UnsupportedPTX

RETURN = Instruction(0, "ret", None, "ret", [], [])


def translate(
    kernel: Function, addresses: dict[str, int], counted: list[list[int]]
) -> tuple[np.ndarray, int]:
    """The steps, and the number of registers that they use. `counted` are stretches of lines."""
    starts = {lines[0]: stretch for stretch, lines in enumerate(counted)}
    slots: dict[str, int] = {}
    labels, bodies, words = {}, {}, []
    for step in (*kernel.body, RETURN):
        if isinstance(step, str):
            labels[step] = len(words)
            continue
        if step.line in starts:
            bodies[len(words)] = "enter(words[0]); return take_step(words + 1);"
            words += [0, starts.pop(step.line)]
        operands = Operands(kernel, addresses, slots)
        statement = _statement(step, operands)
        bodies[len(words)] = f"{statement} return take_step(words + {len(operands.words)});"
        words += [0, *operands.words]
    for place, address in zip(bodies, native.step_functions([*bodies.values()]), strict=True):
        words[place] = address
    steps = np.empty(len(words), np.uint64)
    start = steps.ctypes.data
    steps[:] = [start + 8 * labels[word] if isinstance(word, str) else word for word in words]
    return steps, len(slots)


def _statement(step: Instruction, operands: Operands) -> str:
    try:
        code = Effects(step, operands).translate()
    except UnsupportedPTX as error:
        raise UnsupportedPTX(f"line {step.line}: cannot emulate {error}: {step.text}") from None
    return f"if ({operands.read(step.guard, 'pred')}) {{{code}}}" if step.guard else code
