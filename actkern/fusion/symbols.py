"""Stand-ins for a formula's arguments. Each operation on them writes a line of its source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, NoReturn

import numpy as np

from .. import dtypes
from ..calls.jobs import _narrowed, is_huge
from ..calls.promotion import absent_bound
from ..containers.bound import BoundOp
from ..containers.protocols import OneResult
from ..definition import Definition
from ..kernels.powers import pow

HEADER = "from math import inf, nan\nfrom actkern.lanes import full_like, scalar, where"
# What NumPy calls when one of its scalars stands to the left of an operator.
OPERATORS = {
    np.add: "+",
    np.subtract: "-",
    np.multiply: "*",
    np.divide: "/",
    np.power: "**",
    np.bitwise_and: "&",
    np.bitwise_or: "|",
    np.less: "<",
    np.less_equal: "<=",
    np.greater: ">",
    np.greater_equal: ">=",
    np.equal: "==",
    np.not_equal: "!=",
}


class Unsupported(TypeError):
    pass


class Tape:
    """The source of a `scalar` function, as it is being written."""

    def __init__(self, count: int, on_step: Callable[[], None]) -> None:
        self.on_step = on_step
        self.arguments = [Symbol(self, f"a{i}") for i in range(count)]
        self.lines: dict[str, Symbol] = {}
        self.needs = {HEADER: None}

    def emit(self, expression: str, is_mask: bool = False) -> "Symbol":
        self.on_step()
        return self.lines.setdefault(expression, Symbol(self, f"v{len(self.lines)}", is_mask))

    def number(self, value: Any) -> str:
        if isinstance(value, Symbol):
            if value.tape is not self:
                raise Unsupported("a value was kept from another call")
            return self.emit(f"where({value.name}, 1, 0)").name if value.is_mask else value.name
        if isinstance(value, int | float | np.generic | np.ndarray):
            if np.ndim(value):
                raise Unsupported("an array must be passed as an argument")
            if isinstance(value, int | float) or dtypes.is_real(np.asarray(value).dtype):
                return self.emit(f"full_like(a0, {float(_real(value))})").name
        raise Unsupported(f"a value must be one real number, not {type(value).__name__}")

    def mask(self, value: Any) -> str:
        if isinstance(value, Symbol) and value.is_mask and value.tape is self:
            return value.name
        return self.emit(f"{self.number(value)} != 0", is_mask=True).name

    def binary(self, sign: str, left: Any, right: Any) -> "Symbol":
        if sign == "**":
            return self.call(pow.definition, (left, right, 1))
        if _are_truths(left, right):
            if sign == "+":  # NumPy's answer is an OR, and Python's a count
                raise Unsupported("+ of two comparisons is ambiguous; use |, or multiply one by 1")
            if sign in ("&", "|", "*"):
                either = sign.replace("*", "&")
                return self.emit(f"{self.mask(left)} {either} {self.mask(right)}", is_mask=True)
        elif sign in ("&", "|"):
            raise Unsupported(f"{sign} takes comparisons, in parentheses")
        return self.emit(f"{self.number(left)} {sign} {self.number(right)}", sign not in "+-*/")

    def call(self, op: Definition, arguments: Sequence[Any], index: str = "") -> "Symbol":
        values = {
            each.name: absent_bound(each.role, dtypes.FLOAT64)
            if value is None and each.is_bound
            else value
            for each, value in zip(op.arguments, arguments, strict=True)
        } | dict(op.fixed)
        scale = values.pop("scale") if op.saturates_bytes else None
        formula = op.formula.keywords["formula"] if op.saturates_bytes else op.formula
        name, module = formula.__name__, formula.__module__
        self.needs.setdefault(getattr(formula, "source", f"from {module} import {name}"))
        y = self.emit(f"{name}({', '.join(map(self.number, values.values()))}){index}")
        if op.forbid:
            forbidden = op.forbid.relation(values[op.forbid.parameter], 0)
            if isinstance(forbidden, Symbol):  # a kernel cannot raise
                y = self.emit(f"where({forbidden.name}, nan, {y.name})")
            elif forbidden:
                raise ValueError(f"{op.name}: {op.forbid.parameter} {op.forbid.reason}")
        return y if scale is None else y * scale

    def source(self, result: Any) -> str:
        """It ends with the function, whose name is a digest of all that it does."""
        last = self.number(result)
        body = [f"{symbol.name} = {expression}" for expression, symbol in self.lines.items()]
        arguments = ", ".join(argument.name for argument in self.arguments)
        text = "\n    ".join([f"({arguments}):", *body, f"return {last}"])
        name = f"fused_{sha256(repr((text, *self.needs)).encode()).hexdigest()[:32]}"
        return "\n".join([*self.needs, "@scalar", f"def {name}{text}", f"formula = {name}"])


def _real(value: Any) -> Any:
    return _narrowed(value, dtypes.FLOAT64) if is_huge(value) else value


def _are_truths(*values: Any) -> bool:
    return all(getattr(value, "is_mask", isinstance(value, bool | np.bool_)) for value in values)


def _operator(sign: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return lambda a, b: a.tape.binary(sign, a, b), lambda b, a: b.tape.binary(sign, a, b)


def _refusal(what: str) -> Any:
    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise Unsupported(what)

    return refuse


@dataclass(eq=False, repr=False)
class Symbol:
    tape: Tape
    name: str
    is_mask: bool = False

    __add__, __radd__ = _operator("+")
    __sub__, __rsub__ = _operator("-")
    __mul__, __rmul__ = _operator("*")
    __truediv__, __rtruediv__ = _operator("/")
    __pow__, __rpow__ = _operator("**")
    __and__, __rand__ = _operator("&")
    __or__, __ror__ = _operator("|")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (
        _operator(sign)[0] for sign in ("<", "<=", ">", ">=", "==", "!=")
    )

    __bool__ = _refusal(
        "a value cannot decide an if, and, or, min or max; use act.where or act.clip"
    )
    __float__ = __int__ = __index__ = _refusal("a value cannot become a Python number; use an op")
    __round__ = __floor__ = __ceil__ = __trunc__ = _refusal(
        "Python cannot round a value; use act.round"
    )
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __matmul__ = __xor__ = _refusal(
        "the operators are +, -, *, / and **, and &, | and ~ on comparisons"
    )
    __str__ = __format__ = _refusal("a value cannot become text")
    __getitem__ = __iter__ = __len__ = _refusal("a value stands for one element, and has no parts")
    __array__ = __array_function__ = _refusal(
        "only the elementwise ops and act.where can be called"
    )

    def __repr__(self) -> str:
        return "<a value of the formula>"

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a value stands for one element, and has no .{name}")

    def __pos__(self) -> "Symbol":
        return self

    def __neg__(self) -> "Symbol":
        return self.tape.emit(f"-{self.tape.number(self)}")

    def __abs__(self) -> "Symbol":
        return self.tape.emit(f"abs({self.tape.number(self)})")

    def __invert__(self) -> "Symbol":
        if not self.is_mask:
            raise Unsupported("~ takes a comparison, in parentheses")
        return self.tape.emit(f"~{self.name}", is_mask=True)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> "Symbol":
        tape = self.tape
        if not isinstance(ufunc, BoundOp):
            if ufunc in OPERATORS and method == "__call__" and not keywords:
                return tape.binary(OPERATORS[ufunc], *inputs)
            raise Unsupported(f"np.{ufunc.__name__} cannot be fused; use actkern's ops")
        op: Any = ufunc.op
        if keywords or ufunc.masked or ufunc.options.keys() - {"target", "approximate"}:
            raise Unsupported(f"{op.__name__} takes only its operands and parameters here")
        arguments = ufunc.arguments(inputs)
        if op.__name__ == "where":
            condition, *branches = arguments
            return tape.emit(
                f"where({tape.mask(condition)}, {', '.join(map(tape.number, branches))})"
            )
        if isinstance(op, OneResult):
            whole: Any = op.op
            return tape.call(
                whole.definition.form(ufunc.options.get("approximate", False)),
                arguments,
                f"[{op.position}]",
            )
        return tape.call(op.definition.form(ufunc.options.get("approximate", False)), arguments)
