"""Opens what earlier releases pickled. All that the package keeps for their sake is here.

They named private functions and classes, which pickle looks up by module and name. Each is put
back here. `tests/stored` has what each release wrote.
"""

import sys
from collections.abc import Sequence
from functools import reduce
from inspect import Signature
from math import inf, nan
from operator import mul
from types import ModuleType
from typing import Any

import numpy as np

from .definition import Argument, Default, Role
from .dispatch import REGISTRY, Op


def _formula_of_0_1(name: str, own: Signature, source: str) -> Op:
    """0.1.0 stored source code, which computed everything in one float type."""
    from .fusion import fuse
    from .fusion.playback import with_arguments

    declared = [*own.parameters.values()]
    is_operand = [p.default is p.empty and p.kind is not p.KEYWORD_ONLY for p in declared]

    def evaluate(*arguments: Any) -> Any:
        operands = (x for x, holds in zip(arguments[1:], is_operand[1:], strict=True) if holds)
        model = REGISTRY["linear"](reduce(mul, operands, arguments[0]))

        def typed(x: Any) -> Any:
            return np.where(True, model.recorder_.record("yielded", x, model), model)

        names: dict[str, Any] = {"inf": inf, "nan": nan, "scalar": lambda function: function}
        names["full_like"] = lambda _, number: typed(number)
        names["where"] = lambda mask, x, y: np.where(mask, typed(x), y)
        lines = source.splitlines()
        for line in lines:
            if line.startswith("from actkern.kernels"):
                names[line.split()[-1]] = _kernel_of_0_1(line.split()[-1])
        exec("\n".join(line for line in lines if not line.startswith("from ")), names)
        return names["formula"](*map(typed, arguments))

    arguments = [
        Argument(p.name, Role.OPERAND, p.default, p.kind is p.KEYWORD_ONLY) for p in declared
    ]
    call = f"return evaluate_({', '.join(own.parameters)})"
    formula = with_arguments(arguments, call, evaluate_=evaluate)
    formula.__name__ = name
    return fuse(formula).current()


def _kernel_of_0_1(private: str) -> Any:
    """It took an op's parameters by position."""
    name = private[1:].replace("geglu_tanh", "geglu")
    op, options = REGISTRY[name], {"approximate": "tanh"} if "geglu_tanh" in private else {}
    return lambda *arguments: op.apply(arguments, None, options)


def _formula_of_0_2(tape: Any, numbers: Sequence[Any]) -> Op:
    """In 0.2.0 a value that came of parameters alone took the precision of the floats it met."""
    from .fusion.formula import version_of
    from .fusion.tape import Operation, Rewrite

    parameters = {i for i, argument in enumerate(tape.arguments) if not argument.is_operand}
    weak = {~i for i, number in enumerate(numbers) if not isinstance(number, np.generic)}
    rewrite = Rewrite(tape)
    for slot, operation in tape.by_slot():
        operands, line = rewrite.operands(operation), operation.line
        promoted = _promoted_in_0_2(operation)
        firm = [operands[i] for i in promoted if operation.operands[i] not in parameters | weak]
        for i in promoted:
            if firm and operation.operands[i] in parameters:
                operands[i] = rewrite.add(Operation("yielded", (operands[i], *firm), (), line))
        sources = {*operation.slots}
        is_cast = operation.function in ("astype", "asarray") and operation.options[0][1]
        keeps_kind = not is_cast and operation.function not in ("full_like", "result")
        if operation.function == "parameter":  # of a formula within this one
            operation = operation._replace(function="astype", options=(("dtype", None),))
            parameters.add(slot)
        elif keeps_kind and sources & parameters and sources <= parameters | weak:
            parameters.add(slot)
        rewrite.move(slot, rewrite.add(operation._replace(operands=tuple(operands))))
    return version_of(rewrite.finished(), numbers)


def _promoted_in_0_2(operation: Any) -> list[int]:
    """Gives the positions of the operands that decided the type together."""
    function, positions = operation.function, range(len(operation.operands))
    if operation.name == "where":
        promoted = [1, 2]
    elif type(function) is np.ufunc or function == "clip":
        promoted = [*positions]
    elif type(function) is not str and function.rules.definition:
        promoted = [i for i, own in enumerate(function.definition.arguments) if own.is_operand]
    else:
        promoted = []
    return [i for i in promoted if operation.operands[i] is not None]


def _scaled_of_0_2(name: str) -> Op:
    from .fusion import from_data

    return from_data({"format": 1, "op": "eltwise", "alg": name})


def _restore(home: str, **names: Any) -> None:
    vars(sys.modules.setdefault(f"actkern.{home}", ModuleType(home))).update(names)


def restore_formulas() -> None:
    """`fusion` calls this once it is imported, as it is by any pickle that names its modules."""
    from .fusion.tape import Operation, Tape

    _restore("fusion.snapshot", snapshot=_formula_of_0_1)
    _restore("fusion.formula", formula_op=_formula_of_0_2)
    _restore("fusion.tape", Tape=Tape, Step=Operation)


# 0.1.0 named a public function by the module that then defined it.
HOMES_OF_0_1 = (
    *("by_name", "learned_slope", "normalise", "targets.threads"),
    *("matrix", "matrix.diagonals", "matrix.select", "matrix.triangles"),
)
for _home in HOMES_OF_0_1:
    sys.modules[f"actkern.{_home}"] = sys.modules["actkern"]
_restore("definition", Argument=Argument, Role=Role, Default=Default)
_restore("ops.by_name", _scaled=_scaled_of_0_2)
