"""The nodes that stand in for a division, in a stage that would repeat it with one divisor."""

from math import frexp

from ..kernels.universal import reciprocals
from .elementwise import call
from .graph import CHEAP, DIVISION, Function, Kind, Node

SCALE = Function("the scale of a divisor", reciprocals.scale_for)
HIGH = Function("the high part of a reciprocal", reciprocals.high_part, DIVISION)
LOW = Function("the low part of a reciprocal", reciprocals.low_part, DIVISION)
PRODUCT = Function("a product with a reciprocal", reciprocals.quotient, 3 * CHEAP)


def is_division(x: Node) -> bool:
    """One by a literal power of two does not count, since the compiler makes that a product."""
    if x.kind is not Kind.APPLY or x.detail.name != "divide":
        return False
    divisor = x.operands[1]
    return divisor.kind is not Kind.NUMBER or abs(frexp(divisor.detail.value)[0]) != 0.5


def reciprocal_of(divisor: Node) -> list[Node]:
    """Gives the operands that `PRODUCT` takes after the dividend."""
    scale = call(SCALE, [divisor], divisor.held)
    high = call(HIGH, [divisor, scale], divisor.held)
    return [scale, high, call(LOW, [divisor, scale, high], divisor.held)]
