"""Opens a formula that 0.1.0 pickled: as source, which computed everything in one float type."""

from functools import reduce
from inspect import Signature
from math import inf, nan
from operator import mul
from typing import Any

import numpy as np

from ..dispatch import REGISTRY, Op
from ..jit.numbers import define
from .fused import fuse


def snapshot(name: str, own: Signature, source: str) -> Op:
    declared = [*own.parameters.values()]
    is_operand = [p.default is p.empty and p.kind is not p.KEYWORD_ONLY for p in declared]

    def evaluate(*arguments: Any) -> Any:
        operands = (x for x, holds in zip(arguments[1:], is_operand[1:], strict=True) if holds)
        model = REGISTRY["linear"](reduce(mul, operands, arguments[0]))

        def typed(x: Any) -> Any:
            return np.where(True, model.recorder.record("yielded", x, model), model)

        names: dict[str, Any] = {"inf": inf, "nan": nan, "scalar": lambda function: function}
        names["full_like"] = lambda _, number: typed(number)
        names["where"] = lambda mask, x, y: np.where(mask, typed(x), y)
        lines = source.splitlines()
        for line in lines:
            if line.startswith("from actkern.kernels"):
                names[line.split()[-1]] = _public(line.split()[-1])
        exec("\n".join(line for line in lines if not line.startswith("from ")), names)
        return names["formula"](*map(typed, arguments))

    bare = Signature([p.replace(default=p.empty) for p in declared])
    call = f"return evaluate_({', '.join(own.parameters)})"
    formula: Any = define("formula", [str(bare)[1:-1]], call, evaluate_=evaluate)
    optional = [p for p in declared if p.default is not p.empty]
    formula.__name__ = name
    formula.__defaults__ = tuple(p.default for p in optional if p.kind is not p.KEYWORD_ONLY)
    formula.__kwdefaults__ = {p.name: p.default for p in optional if p.kind is p.KEYWORD_ONLY}
    return fuse(formula).current()


def _public(private: str) -> Any:
    """It took an op's parameters by position."""
    name = private[1:].replace("geglu_tanh", "geglu")
    op, options = REGISTRY[name], {"approximate": "tanh"} if "geglu_tanh" in private else {}
    return lambda *arguments: op.apply(arguments, None, options)
