"""The names used in the ops' signatures."""

from typing import Any, Literal, TypeAlias, TypedDict

from numpy.typing import ArrayLike, DTypeLike

Operand: TypeAlias = ArrayLike

# A result has the class of its input, which may be any library's.
Array: TypeAlias = Any

Approximate: TypeAlias = Literal["none", "tanh"] | bool
Target: TypeAlias = Literal["cpu", "cuda"] | None


class Options(TypedDict, total=False):
    """The keywords of every op. All but `target` mean what they do for a NumPy ufunc."""

    where: ArrayLike
    dtype: DTypeLike | None
    casting: Literal["no", "equiv", "safe", "same_kind", "unsafe"]
    order: Literal["K", "A", "C", "F"]
    target: Target
