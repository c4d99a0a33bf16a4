"""An op dressed as a ufunc, for another library to call on its chunks."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np


class Apply(Protocol):
    """An op, as far as containers need to know one."""

    __name__: str

    def apply(self, arguments: tuple[Any, ...], out: Any, options: Mapping[str, Any]) -> Any: ...


class BoundOp:
    """Takes just the arrays of a call; its scalars and options are bound in. It pickles."""

    nout = 1
    signature = None

    def __init__(self, op: Apply, arguments: Sequence[Any], options: Mapping[str, Any]) -> None:
        self.op = op
        # A prefix, or pandas would answer "pow" and "abs" with its own operators.
        self.__name__ = f"actkern_{op.__name__}"
        self.scalars = {i: value for i, value in enumerate(arguments) if is_scalar(value)}
        self.options = {name: value for name, value in options.items() if name != "where"}
        self.count = len(arguments)
        # A mask travels as one more input, so that it is aligned and chunked like the others.
        self.masked = options.get("where", True) is not True
        self.nin = self.count - len(self.scalars) + self.masked

    def inputs(self, arguments: Sequence[Any], options: Mapping[str, Any]) -> list[Any]:
        arrays = [value for value in arguments if not is_scalar(value)]
        arrays += [options["where"]] if self.masked else []
        return [np.asarray(a) if isinstance(a, list | tuple) else a for a in arrays]

    def arguments(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        rest = iter(inputs)
        return tuple(
            self.scalars[i] if i in self.scalars else next(rest) for i in range(self.count)
        )

    def __call__(self, *arrays: Any, out: Any = None, **options: Any) -> Any:
        if self.masked:
            options["where"] = arrays[-1]
        return self.op.apply(self.arguments(arrays), out, self.options | options)

    def __repr__(self) -> str:
        return self.__name__


def is_scalar(value: Any) -> bool:
    return value is None or isinstance(value, int | float | np.generic)
