"""The names used in the ops' signatures."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, ParamSpec, Protocol, SupportsIndex, TypeAlias, TypedDict, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

# A call's data. Any other argument is a setting, for each value of which there is a plan.
Operand: TypeAlias = ArrayLike
Integer: TypeAlias = SupportsIndex

# A result has the class of its input, which may be any library's.
Array: TypeAlias = Any

Approximate: TypeAlias = Literal["none", "tanh"] | bool
Axis: TypeAlias = int | tuple[int, ...] | str | None
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
Causal: TypeAlias = Literal["lower_right", "upper_left"] | bool
DType: TypeAlias = DTypeLike | None
Half: TypeAlias = Literal["first", "second"]
Order: TypeAlias = Literal["K", "A", "C", "F"]
Reduction: TypeAlias = Literal["mean", "sum", "none"]
Shape: TypeAlias = Sequence[int] | int
Target: TypeAlias = Literal["cpu", "cuda"] | None
Unit: TypeAlias = Literal["swiglu", "geglu", "glu"]


class Options(TypedDict, total=False):
    """The keywords of every elementwise op. All but `target` mean what they do for a ufunc."""

    where: Operand
    dtype: DType
    casting: Casting
    order: Order
    target: Target


P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class Elementwise(Protocol[P, R_co]):
    """What a type checker knows of an elementwise op."""

    __name__: str
    ufunc: np.ufunc
    nin: int
    nout: int
    types: list[str]
    at: Callable[..., None]

    def __call__(self, *arguments: P.args, **keywords: P.kwargs) -> R_co: ...
