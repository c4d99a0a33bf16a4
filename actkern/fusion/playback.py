"""Makes a Python function of a tape, which does again what the formula did, as it was written."""

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from inspect import Parameter, Signature
from pkgutil import resolve_name
from typing import Any

import numpy as np

from ..arrays.tensors import is_tensor, numpy_type, torch_type
from ..definition import Argument
from ..jit.numbers import define
from .functions import FUNCTIONS, METHODS, UNANNOUNCED
from .tape import Operand, Operation, Spelling, Tape

OPERATORS = {
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "power": "pow",
    "floor_divide": "floordiv",
    "remainder": "mod",
    "negative": "neg",
    "positive": "pos",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "invert": "invert",
    "left_shift": "lshift",
    "right_shift": "rshift",
    "absolute": "abs",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "equal": "eq",
    "not_equal": "ne",
}
_named = cache(resolve_name)
# What a mask or an assignment is recorded as.
UNSPELLED: dict[str, Callable[..., Any]] = {
    "where": np.where,
    "full_like": np.full_like,
    "astype": np.copy,
}
# For each of PyTorch's functions that computes what a ufunc does, that ufunc.
TORCH_UFUNCS = {
    name: f"numpy.{name}"
    for name in (
        *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "reciprocal"),
        *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "atan2"),
        *("asinh", "acosh", "atanh", "floor", "ceil", "trunc", "hypot", "logaddexp"),
        *("maximum", "minimum", "isnan", "isinf", "isfinite"),
        *("logical_and", "logical_or", "logical_xor", "logical_not"),
    )
} | {"round": "numpy.rint"}
TORCH_OTHERS = ("sign", "where", "full_like", "amax", "amin", "logsumexp", "softmax")
# Stored data may name no other function.
SPELLINGS = {
    *UNANNOUNCED,
    *(f"torch.{name}" for name in (*TORCH_UFUNCS, *TORCH_OTHERS, "linalg.vector_norm")),
    *(f"{function.__module__}.{function.__name__}" for function in FUNCTIONS),
}


def function_of(tape: Tape, numbers: Sequence[Any]) -> Any:
    """It has the formula's name and signature."""
    names = "".join(f"{argument.name}, " for argument in tape.arguments)
    function = with_arguments(
        tape.arguments, f"return play_(({names}))", play_=lambda given: play(tape, numbers, given)
    )
    line = min((operation.line for operation in tape.operations), default=1)
    function.__code__ = function.__code__.replace(co_filename=tape.path, co_firstlineno=line)
    function.__name__ = function.__qualname__ = tape.name
    return function


def with_arguments(arguments: Sequence[Argument], body: str, **names: Any) -> Any:
    """Defines a function of one line, which can read the `names`."""
    kinds = {False: Parameter.POSITIONAL_OR_KEYWORD, True: Parameter.KEYWORD_ONLY}
    bare = Signature([Parameter(own.name, kinds[own.is_keyword]) for own in arguments])
    function = define("formula", [str(bare)[1:-1]], body, **names)
    optional = [own for own in arguments if own.default is not Parameter.empty]
    function.__defaults__ = tuple(own.default for own in optional if not own.is_keyword)
    function.__kwdefaults__ = {own.name: own.default for own in optional if own.is_keyword}
    return function


def play(tape: Tape, numbers: Sequence[Any], arguments: Sequence[Any]) -> Any:
    """The `arguments` may be any library's arrays, or stand-ins."""
    values: dict[int | None, Any] = {None: None}
    values |= dict(enumerate(arguments))
    values |= {~i: number for i, number in enumerate(numbers)}
    operations = dict(tape.by_slot())
    for slot, operation in operations.items():
        operands = [values[operand] for operand in operation.operands]
        if operation.function == "update":
            source = operations[operation.slots[1]]
            array, given = operands[0], [values[x] for x in source.operands]
            if ("is_new", True) in operation.options:
                if is_tensor(array):
                    values[slot] = array.clone().copy_(operands[1])
                    continue
                array = array.copy()
                given[0] = array if source.is_operator else given[0]
            values[slot] = _in_place(source, array, given)
        else:
            values[slot] = performed(operation, *operands)
    results = tuple(values[slot] for slot in tape.results)
    return results if tape.gives_tuple else results[0]


def function_for(operation: Operation) -> Callable[..., Any]:
    """Gives what does that operation on its operands, as directly as can be."""
    if operation.is_operator:
        return getattr(operator, f"__{OPERATORS[operation.name]}__")
    if type(operation.function) is np.ufunc and not operation.spelling:
        return operation.function
    return partial(performed, operation)


def performed(operation: Operation, *operands: Any) -> Any:
    """Does one operation as it was written."""
    function, options = operation.function, dict(operation.options)
    if operation.is_operator:
        return function_for(operation)(*operands)
    if operation.spelling:
        return _as_spelled(operation.spelling, operands)
    if type(function) is np.ufunc:
        return function(*operands)
    if type(function) is not str:
        *arguments, mask = operands
        position = options.pop("result")
        if len(options.get("axis") or ()) == 1:  # a tape has tuples, which a loss does not take
            (options["axis"],) = options["axis"]
        y = function.apply(
            tuple(arguments), None, options | ({} if mask is None else {"where": mask})
        )
        return y[position] if type(y) is tuple else y
    if function == "detach":
        return operands[0].detach()
    if function == "index":
        parts = {"+": None, "*": ..., ":": slice(None)}
        return operands[0][tuple(parts[part] for part in options["parts"])]
    for operand in operands:
        if hasattr(type(operand), "recorder_"):  # it is a stand-in
            return operand.recorder_.record(function, *operands, **options)
    if function == "result":
        return operands[0]
    if function in UNSPELLED and not is_tensor(operands[0]):
        return UNSPELLED[function](*operands)
    raise TypeError(f"{function} can only be fused")


def _in_place(source: Operation, x: Any, operands: list[Any]) -> Any:
    if source.is_operator:
        return getattr(operator, f"__i{OPERATORS[source.name]}__")(*operands)
    return source.function(*operands, out=x)


def _as_spelled(spelling: Spelling, operands: Sequence[Any]) -> Any:
    def filled(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(filled, value))
        return operands[value.position] if type(value) is Operand else value

    name, arguments = spelling.name, [*map(filled, spelling.arguments)]
    function: Callable[..., Any]
    recorders = [x.recorder_ for x in operands if hasattr(type(x), "recorder_")]
    if name in UNANNOUNCED and recorders:
        function = recorders[0].substitute(_named(name), is_called=True)
    elif name == "torch.Tensor.to":  # a stored type is NumPy's
        function = arguments.pop(0).to
        arguments = [torch_type(numpy_type("fuse", dtype)) for dtype in arguments]
    elif name in SPELLINGS:
        function = _named(name)
    elif name.removeprefix(".") in METHODS:
        function = getattr(arguments.pop(0), name.removeprefix("."))
    else:
        raise ValueError(f"a formula cannot hold {name}")
    return function(*arguments, **{key: filled(value) for key, value in spelling.keywords})
