"""An op or a formula as plain data, which JSON can hold and every later release can open.

The names of a tape's rules and of their options are part of the format. To change one, raise
`FORMAT` and add a step to `actkern.migrations`.
"""

from importlib import import_module
from inspect import Parameter
from math import isfinite
from typing import Any

import numpy as np

from .. import dtypes
from ..arrays import tensors
from ..definition import Argument, Default, Role
from ..dispatch import REGISTRY, Op
from ..kernels.universal import UFUNCS
from .formula import Version, version_of
from .tape import Operand, Operation, Spelling, Tape

FORMAT = 1
Data = dict[str, Any]


def to_data(op: Op) -> Data:
    """Describes a public op, or a version of a formula. Anything else is a TypeError."""
    if isinstance(op, Version):
        return {"format": FORMAT, "formula": _write_formula(op.formula.tape, op.formula.numbers)}
    return {"format": FORMAT, **_write_function(op)}


def from_data(data: Data) -> Op:
    """Gives the op that `to_data` described. It runs no code that the data names."""
    if data.get("format") != FORMAT:
        raise ValueError(
            f"this was stored in format {data.get('format')!r}, which needs a later actkern"
        )
    return _read_formula(data["formula"]) if "formula" in data else _read_function(data)


def _write_formula(tape: Tape, numbers: tuple[Any, ...]) -> Data:
    return {
        "name": tape.name,
        "path": tape.path,
        "arguments": [*map(_write_argument, tape.arguments)],
        "numbers": _write(numbers),
        "operations": [*map(_write_operation, tape.operations)],
        "results": [*tape.results],
        "gives_tuple": tape.gives_tuple,
    }


def _read_formula(data: Data) -> Version:
    tape = Tape(
        data["name"],
        data["path"],
        tuple(map(_read_argument, data["arguments"])),
        tuple(map(_read_operation, data["operations"])),
        tuple(data["results"]),
        data["gives_tuple"],
    )
    return version_of(tape, _read(data["numbers"]))


def _write_argument(argument: Argument) -> Data:
    data = {"name": argument.name, "role": argument.role.name, "is_keyword": argument.is_keyword}
    if argument.default is not Parameter.empty:
        data["default"] = _write(argument.default)
    return data


def _read_argument(data: Data) -> Argument:
    default = _read(data["default"]) if "default" in data else Parameter.empty
    return Argument(data["name"], Role[data["role"]], default, data["is_keyword"])


def _write_operation(operation: Operation) -> Data:
    return {
        **_write_function(operation.function),
        "operands": [*operation.operands],
        "options": _write(operation.options),
        "line": operation.line,
        "spelling": _write(operation.spelling),
    }


def _read_operation(data: Data) -> Operation:
    spelling = data["spelling"] and Spelling(*_read(data["spelling"]))
    operands, options = tuple(data["operands"]), _read(data["options"])
    return Operation(_read_function(data), operands, options, data["line"], spelling)


def _write_function(function: Any) -> Data:
    if type(function) is str:
        return {"rule": function}
    name = function.__name__
    if type(function) is np.ufunc:
        return {"numpy" if getattr(np, name, None) is function else "scipy": name}
    if REGISTRY.get(name) is function:
        return {"op": name}
    if name in REGISTRY and function.rules.arguments[-1] == "scale":
        return {"op": "eltwise", "alg": name}
    raise TypeError(f"{name} is neither a public op nor a formula, so it cannot be stored as data")


def _read_function(data: Data) -> Any:
    if "rule" in data:
        return data["rule"]
    for key, module in (("numpy", "numpy"), ("scipy", "scipy.special")):
        if data.get(key) in UFUNCS:
            return getattr(import_module(module), data[key])
    op: Any = REGISTRY.get(data.get("op", ""))
    if op is None:
        raise ValueError(f"this actkern has no function for the stored {data}")
    if "alg" in data:  # eltwise stands for another op, which takes its scale
        return op.rules.expands(op, (0, 1, 1, 1), {"alg": data["alg"]})[0]
    return op


def _write(value: Any) -> Any:
    """Writes a number or a setting. What JSON has no exact form for is a dict with its kind."""
    value = tensors.numpy_type("formula", value)
    if isinstance(value, tuple):
        return [*map(_write, value)]
    if type(value) is Operand:
        return {"operand": value.position}
    if type(value) is Default:
        return {"default": _write(float(value))}
    if isinstance(value, np.dtype | type):
        return {"type": np.dtype(value).name}
    if isinstance(value, np.generic) and dtypes.is_real(value.dtype):
        return {"scalar": _write(value.item()), "type": value.dtype.name}
    if isinstance(value, float):
        return float(value) if isfinite(value) else {"float": _name_of(value)}
    if value is None or type(value) is bool:
        return value
    for kind in (int, str):
        if isinstance(value, kind):
            return kind(value)
    raise TypeError(f"a {type(value).__name__} cannot be stored as data")


def _name_of(special: float) -> str:
    """Keeps the sign of a NaN too, which `copysign` can read."""
    return ("-" if np.signbit(special) else "") + str(abs(special))


def _read(data: Any) -> Any:
    if isinstance(data, list):
        return tuple(map(_read, data))
    if not isinstance(data, dict):
        return data
    if "operand" in data:
        return Operand(data["operand"])
    if "default" in data:
        return Default(_read(data["default"]))
    if "float" in data:
        return float(data["float"])
    dtype = dtypes.named(data["type"])
    return dtype.type(_read(data["scalar"])) if "scalar" in data else dtype
