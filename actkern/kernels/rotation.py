"""Turns a pair of elements through an angle, as a rotary embedding does."""

from ..lanes import Lanes, fma
from .declaring import Activation, Parameter


@Activation
def turned(first: Lanes, second: Lanes, cos: Parameter, sin: Parameter) -> tuple[Lanes, Lanes]:
    return fma(first, cos, -(second * sin)), fma(second, cos, first * sin)


@Activation
def turned_back(first: Lanes, second: Lanes, cos: Parameter, sin: Parameter) -> tuple[Lanes, Lanes]:
    return turned(first, second, cos, -sin)
