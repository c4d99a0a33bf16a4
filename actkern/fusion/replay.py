"""Makes a graph of a tape, for the types and shapes of one call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes
from ..arrays import tensors
from ..calls.jobs import BOOL
from . import elementwise, own_ops, reductions
from .elementwise import astype, cast
from .gradient import gradients
from .graph import Given, Kind, Node, as_node, broadcast, common_shape, interned, reshaped
from .tape import Operation, Tape, at_line


class Sample(NamedTuple):
    """As much of an argument as a graph depends on."""

    dtype: np.dtype
    shape: tuple[int, ...] = ()
    is_weak: bool = False
    integer: int = 0

    @classmethod
    def of(cls, value: Any) -> "Sample":
        if dtypes.is_weak(value):
            number = as_node(value)
            return cls(number.dtype, (), True, value if type(value) is int else 0)
        dtype = tensors.numpy_type("fuse", getattr(value, "dtype", None))
        if not isinstance(dtype, np.dtype):
            value = np.asarray(value)
            dtype = value.dtype
        return cls(dtypes.native(dtype), tuple(getattr(value, "shape", ())))


@dataclass
class Cell:
    """An array, which an operator such as ``+=`` changes under all its names."""

    value: Node
    is_borrowed: bool = False  # it is an argument, or shares its memory with another


class Replay:
    def __init__(self, samples: Sequence[Sample], dtype: Any = None) -> None:
        """A `dtype` is the call's keyword."""
        self._numbers: Sequence[Any] = ()
        self._axis: set[int] = set()  # that is reduced, from either end
        self._cells = [
            Cell(given(i, sample, dtype), is_borrowed=True) for i, sample in enumerate(samples)
        ]
        self._first = len(self._cells)

    def value(self, slot: int) -> Node:
        return self._cell(slot).value

    def catch_up(self, operations: Sequence[Operation], numbers: Sequence[Any]) -> None:
        """A number may be a node already."""
        self._numbers = numbers
        for operation in operations[len(self._cells) - self._first :]:
            self._cells.append(self._take(operation))

    def _cell(self, slot: int) -> Cell:
        return self._cells[slot] if slot >= 0 else Cell(as_node(self._numbers[~slot]))

    def _take(self, operation: Operation) -> Cell:
        function, options = operation.function, dict(operation.options)
        cells: list[Any] = [
            None if slot is None else self._cell(slot) for slot in operation.operands
        ]
        nodes = [cell and cell.value for cell in cells]
        if operation == NOTHING:
            return Cell(as_node(0))
        if function == "update":
            return _update(cells[0], nodes[1], **options)
        if type(function) is np.ufunc:
            return Cell(elementwise.apply(function, *map(_required, nodes), **options))
        if type(function) is str:
            y = RULES[function](_required(nodes[0]), *nodes[1:], **options)
        else:
            y = own_ops.apply(function, nodes[:-1], nodes[-1], **options)
        if "axis" in options and type(function) is str:
            self._note_axis(
                broadcast(nodes[0], y.shape) if y.size > nodes[0].size else nodes[0],
                options["axis"],
            )
        if function == "index" or (function == "asarray" and y.dtype == nodes[0].dtype):
            cells[0].is_borrowed = True
            return Cell(y, is_borrowed=True)
        return Cell(y)

    def _note_axis(self, x: Node, axis: Any) -> None:
        long = [each for each in reductions.axes_of(x, axis) if x.shape[each] != 1]
        if len(long) == 1 < sum(extent != 1 for extent in x.shape):
            self._axis = self._axis or {long[0], long[0] + x.ndim}
            if not self._axis & {long[0], long[0] + x.ndim}:
                raise ValueError("a formula reduces along one axis, and this is a second")


def given(position: int, sample: Sample, dtype: Any = None) -> Node:
    detail = Given(position, sample.integer)
    x = interned(Node(Kind.ARGUMENT, detail, (), *sample[:3]))
    is_converted = dtype is not None and dtypes.is_real(x.dtype)
    return astype(x, dtype) if is_converted and x.dtype != BOOL else x


def graph(tape: Tape, numbers: Sequence[Any], samples: Sequence[Sample], dtype: Any) -> list[Node]:
    """The results."""
    replay = Replay(samples, dtype)
    for count, operation in enumerate(tape.operations, 1):
        try:
            replay.catch_up(tape.operations[:count], numbers)
        except (TypeError, ValueError, OverflowError) as error:
            raise at_line(error, tape.name, tape.path, operation.line) from None
    replay.catch_up(tape.operations, numbers)
    results = [*map(replay.value, tape.results)]
    return results if dtype is None else [cast(y, dtype) for y in results]


def _required(x: Node | None) -> Node:
    if x is None:
        raise TypeError("a value must be one real number, not NoneType")
    return x


def _update(cell: Cell, y: Node, is_out: bool = False) -> Cell:
    x = cell.value
    if not x.shape and not is_out:  # a scalar is not changed, but replaced
        return Cell(y)
    if cell.is_borrowed:
        raise TypeError(
            "an argument, or a view, cannot be changed in place; "
            "return the new value, and pass the argument as out="
        )
    if common_shape([x, y]) != x.shape:
        raise ValueError(f"a result of shape {y.shape} does not fit in place of {x.shape}")
    if not dtypes.can_cast(y.dtype, x.dtype, "same_kind"):
        raise TypeError(f"a result of type {y.dtype} does not fit in place of {x.dtype}")
    cell.value = broadcast(cast(y, x.dtype), x.shape)
    return cell


def _index(x: Node, parts: str) -> Node:
    """`parts` has + for None and * for an ellipsis."""
    spare = x.ndim - parts.count(":")
    if spare < 0 or parts.count("*") > 1:
        raise ValueError(f"too many indices for {x.ndim} dimensions")
    extents, spelled = iter(x.shape), (parts if "*" in parts else parts + "*")
    shape = (1 if each == "+" else next(extents) for each in spelled.replace("*", ":" * spare))
    return reshaped(x, tuple(shape))


def _as_array(x: Node, dtype: Any) -> Node:
    return x.as_array() if dtype is None else astype(x, dtype)


def _yielded(x: Node, *others: Node) -> Node:
    """Give x the precision of the float arrays beside it. Formulas that old releases stored ask."""
    arrays = [other for other in others if not other.is_weak]
    if x.is_weak or x.dtype == BOOL or not any(array.is_float for array in arrays):
        return x
    return cast(x, elementwise.common_type(arrays))


def _variable(x: Node, mark: int) -> Node:
    """An input of a gradient. It is told from any other use of the same value."""
    y = x if x.is_float else cast(x, dtypes.as_float(x.dtype))
    return reshaped(y, y.shape, mark)


def _gradient(*nodes: Node, results: int, index: int) -> Node:
    """The `nodes` are the results, a dy for each, and the variables."""
    ys, seeds, variables = nodes[:results], nodes[results : 2 * results], nodes[2 * results :]
    for y, dy in zip(ys, seeds, strict=True):
        if common_shape([y, dy]) != y.shape:
            raise ValueError(f"dy has shape {dy.shape}, but the result has shape {y.shape}")
    return gradients(ys, seeds, variables)[index]


def _scalar(y: Node) -> Node:
    if y.shape:
        raise TypeError(f"the result must be a scalar, but its shape is {y.shape}; use act.bwd")
    return y


ELEMENTWISE: dict[str, Callable[..., Node]] = {
    "where": lambda *nodes: elementwise.where(*map(_required, nodes)),
    "clip": elementwise.clip,
    "round": elementwise.around,
    "astype": _as_array,
    "asarray": _as_array,
    "full_like": elementwise.full_like,
    "yielded": _yielded,
    "result": Node.as_array,
    "variable": _variable,
}
NOTHING = Operation("nothing", (), (), 0)
RULES: dict[str, Callable[..., Node]] = ELEMENTWISE | {
    "index": _index,
    "sum": reductions.total,
    "mean": reductions.mean,
    "var": reductions.variance,
    "std": reductions.deviation,
    "max": partial(reductions.extreme, "max"),
    "min": partial(reductions.extreme, "min"),
    "logsumexp": own_ops.scipy_logsumexp,
    "softmax": reductions.scipy_softmax,
    "log_softmax": reductions.scipy_log_softmax,
    "gradient": _gradient,
    "scalar": _scalar,
}


def is_elementwise(operation: Operation) -> bool:
    function = operation.function
    if type(function) is str:
        return function in ELEMENTWISE or function in ("update", "nothing")
    return type(function) is np.ufunc or own_ops.is_elementwise(function)
