"""An op dressed as a ufunc, for another library to call on its chunks."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ..arrays.kinds import is_scalar

Arguments = tuple[Any, ...]
Options = Mapping[str, Any]  # the keywords that were given, `where` among them


class Apply(Protocol):
    """An op, as far as containers need to know one."""

    __name__: str

    def apply(self, arguments: Arguments, out: Any, options: Options) -> Any: ...


class BoundOp:
    """Takes just the arrays of a call; its scalars and options are bound in. It pickles."""

    nout = 1
    signature = None
    types = ()

    def __init__(self, op: Apply, arguments: Sequence[Any], options: Options) -> None:
        self.op = op
        # A prefix, or pandas would answer "pow" and "abs" with its own operators.
        self.__name__ = f"actkern_{op.__name__}"
        self.scalars = {i: value for i, value in enumerate(arguments) if is_scalar(value)}
        self.options = {name: value for name, value in options.items() if name != "where"}
        self.count = len(arguments)
        # A mask travels as one more input, so that it is aligned and chunked like the others.
        self.masked = options.get("where", True) is not True
        self.nin = self.count - len(self.scalars) + self.masked

    def inputs(self, arguments: Sequence[Any], options: Options) -> list[Any]:
        arrays = [value for value in arguments if not is_scalar(value)]
        arrays += [options["where"]] if self.masked else []
        return [np.asarray(a) if isinstance(a, list | tuple) else a for a in arrays]

    def arguments(self, inputs: Sequence[Any]) -> Arguments:
        rest = iter(inputs)
        return tuple(
            self.scalars[i] if i in self.scalars else next(rest) for i in range(self.count)
        )

    def result_type(self, dtypes: Sequence[np.dtype]) -> np.dtype:
        """Empty arrays have the same types, and no values that a parameter could forbid."""
        return self(*(np.empty(0, dtype) for dtype in dtypes)).dtype

    def __call__(self, *arrays: Any, out: Any = None, **options: Any) -> Any:
        if self.masked:
            options["where"] = arrays[-1]
        return self.op.apply(self.arguments(arrays), out, self.options | options)

    def __repr__(self) -> str:
        return self.__name__
