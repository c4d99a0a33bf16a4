"""Turn a reference formula into the source of a scalar function, by running it on symbols."""

from collections.abc import Callable
from functools import partial
from typing import Any

WHERE = "{1} if {0} else {2}"
CIRCULAR = ("sin", "cos", "tan", "asin", "acos", "atan")
LIBRARY = (*CIRCULAR, "sinh", "cosh", "asinh", "acosh", "atanh", "erf", "erfc")
INEXACT = frozenset({"exp", "expm1", "log", "log1p", "tanh", "normal_cdf", "pow", *LIBRARY})
"""Two libraries may round these differently. They agree to the bit on everything else."""


def _operator(symbol: str, *, reflected: bool = False) -> Callable[["Symbol", Any], "Symbol"]:
    def method(self: "Symbol", other: Any) -> "Symbol":
        return Symbol(f"{{}} {symbol} {{}}", *((other, self) if reflected else (self, other)))

    return method


class Symbol:
    """A value that depends on the inputs: a template for its source, and the operands in it."""

    __array_ufunc__ = None  # Makes NumPy's scalars defer to the reflected operators.

    def __init__(self, template: str, *operands: Any) -> None:
        self.template, self.operands = template, operands
        symbols = [operand for operand in operands if isinstance(operand, Symbol)]
        self.inexact: bool = template.partition("(")[0] in INEXACT or any(
            symbol.inexact for symbol in symbols
        )
        # Equal expressions have equal keys, so that each is evaluated once.
        self.key: tuple[Any, ...] = (
            template,
            *(
                operand.key if isinstance(operand, Symbol) else repr(operand)
                for operand in operands
            ),
        )

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _operator("=="), _operator("!=")

    def __mul__(self, other: Any) -> "Symbol":
        return self if _is_constant(other) and other == 1 else Symbol("{} * {}", self, other)

    def __and__(self, other: Any) -> Any:
        return (self if other else False) if _is_constant(other) else Symbol("{} & {}", self, other)

    def __or__(self, other: Any) -> Any:
        return (True if other else self) if _is_constant(other) else Symbol("{} | {}", self, other)

    __rmul__, __rand__, __ror__ = __mul__, __and__, __or__

    def __pow__(self, exponent: Any) -> "Symbol":
        squared = _is_constant(exponent) and exponent == 2
        return self * self if squared else Symbol("pow({}, {})", self, exponent)

    def __neg__(self) -> "Symbol":
        return Symbol("-{}", self)

    def __abs__(self) -> "Symbol":
        return Symbol("abs({})", self)

    def __bool__(self) -> bool:
        raise TypeError("a formula must branch with m.where")


def _is_constant(value: Any) -> bool:
    return not isinstance(value, Symbol)


class Tracer:
    """An arithmetic that records what depends on a symbol, and leaves the rest to another."""

    def __init__(self, constants: type) -> None:
        self._constants = constants

    def where(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        if _is_constant(condition):
            chosen = if_true if condition else if_false
            return self._call("where", True, chosen, chosen) if _is_constant(chosen) else chosen
        return Symbol(WHERE, condition, if_true, if_false)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._constants, name)
        return attribute if name == "pi" or not callable(attribute) else partial(self._call, name)

    def _call(self, name: str, *operands: Any) -> Any:
        if all(map(_is_constant, operands)):
            return getattr(self._constants, name)(*operands)
        return Symbol(f"{name}({', '.join(['{}'] * len(operands))})", *operands)


def define(
    result: Any,
    inputs: list[Symbol],
    functions: dict[str, Any],
    number: Callable[[Any], Any],
    *,
    lazy: bool,
) -> Callable[..., Any]:
    """A Python function from ``inputs`` to ``result``.

    ``functions`` implements the arithmetic, and ``number`` converts a constant for it. A ``lazy``
    function evaluates only the branches taken; the other kind can be vectorised.
    """
    namespace = dict(functions)
    known = {symbol.key: f"input{i}" for i, symbol in enumerate(inputs)}
    lines = [f"def traced({', '.join(known.values())}):"]

    def emit(value: Any, known: dict[Any, str], indent: str) -> str:
        if _is_constant(value):
            name = f"constant{len(namespace)}"
            namespace[name] = number(value)
            return name
        if value.key in known:
            return known[value.key]
        if lazy and value.template == WHERE:
            condition = emit(value.operands[0], known, indent)
            name = f"value{len(lines)}"
            for head, branch in zip((f"if {condition}:", "else:"), value.operands[1:], strict=True):
                lines.append(indent + head)
                chosen = emit(branch, dict(known), indent + " ")
                lines.append(f"{indent} {name} = {chosen}")
        else:
            operands = [emit(operand, known, indent) for operand in value.operands]
            name = f"value{len(lines)}"
            lines.append(f"{indent}{name} = {value.template.format(*operands)}")
        known[value.key] = name
        return name

    returned = emit(result, known, " ")
    exec("\n".join([*lines, f" return {returned}"]), namespace)
    return namespace["traced"]
