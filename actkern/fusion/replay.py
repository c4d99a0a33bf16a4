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

    value: Node  # in which 16-bit floats are computed in float32
    stepwise: Node  # in which each is rounded, as NumPy does. It is for decisions
    is_borrowed: bool = False  # it is an argument, or shares its memory with another


class Replay:
    def __init__(self, samples: Sequence[Sample], dtype: Any = None) -> None:
        """A `dtype` is the call's keyword."""
        self._numbers: Sequence[Any] = ()
        arguments = (given(i, sample, dtype) for i, sample in enumerate(samples))
        self._cells = [Cell(x, x, is_borrowed=True) for x in arguments]
        self._first = len(self._cells)

    def value(self, slot: int) -> Node:
        return self._cell(slot).value

    def catch_up(self, operations: Sequence[Operation], numbers: Sequence[Any]) -> None:
        """A number may be a node already."""
        self._numbers = numbers
        for operation in operations[len(self._cells) - self._first :]:
            self._cells.append(self._take(operation))

    def _cell(self, slot: int) -> Cell:
        if slot >= 0:
            return self._cells[slot]
        number = as_node(self._numbers[~slot])
        return Cell(number, number)

    def _take(self, operation: Operation) -> Cell:
        function, options = operation.function, dict(operation.options)
        if operation == NOTHING:
            return Cell(as_node(0), as_node(0))
        cells: list[Any] = [None if x is None else self._cell(x) for x in operation.operands]
        if function == "update":
            if options.pop("is_new", False):  # the old value stays as it is
                return _update(Cell(cells[0].value, cells[0].stepwise), cells[1], is_out=True)
            return _update(cells[0], cells[1], **options)
        usual = [cell and cell.value for cell in cells]
        stepwise = [cell and cell.stepwise for cell in cells]
        deciding = _deciding(operation)
        y = _applied(operation, [*stepwise[:deciding], *usual[deciding:]], rounds=deciding > 0)
        cell = Cell(y, y)
        if function == "gradient":
            cell.stepwise = _rounded(y)
        elif function != "variable" and (stepwise != usual or dtypes.is_16_bit_float(y.dtype)):
            cell.stepwise = _rounded(_applied(operation, stepwise, rounds=True))
        if type(function) is str and "axis" in options:
            _check_axis(function, usual[0], options["axis"])
        if function == "index" or (function == "asarray" and y.dtype == usual[0].dtype):
            cells[0].is_borrowed = cell.is_borrowed = True
        return cell


def given(position: int, sample: Sample, dtype: Any = None) -> Node:
    detail = Given(position, sample.integer)
    x = interned(Node(Kind.ARGUMENT, detail, (), *sample[:3]))
    is_converted = dtype is not None and dtypes.is_real(x.dtype)
    return astype(x, dtype) if is_converted and x.dtype != BOOL else x


def whole(tape: Tape, numbers: Sequence[Any], samples: Sequence[Sample], dtype: Any) -> Replay:
    """Replays every operation. An error names its line."""
    replay = Replay(samples, dtype)
    replay.catch_up((), numbers)
    for count, operation in enumerate(tape.operations, 1):
        try:
            replay.catch_up(tape.operations[:count], numbers)
        except (TypeError, ValueError, OverflowError) as error:
            raise at_line(error, tape.name, tape.path, operation.line) from None
    return replay


def _applied(operation: Operation, nodes: Sequence[Any], rounds: bool) -> Node:
    """If it `rounds`, a Python number is first rounded to the 16-bit type that it meets."""
    function, options = operation.function, dict(operation.options)
    if type(function) is np.ufunc:
        keeps_numbers = options.pop("keeps_numbers", False)  # as PyTorch's products do
        operands = map(_required, nodes)
        return elementwise.apply(
            function, *operands, rounds=rounds and not keeps_numbers, **options
        )
    if type(function) is str:
        return RULES[function](_required(nodes[0]), *nodes[1:], **options)
    return own_ops.apply(function, nodes[:-1], nodes[-1], **options)


def _deciding(operation: Operation) -> int:
    """Counts its first operands in which the last bit can change the result altogether."""
    dtype = dict(operation.options).get("dtype")
    is_cast = type(operation.function) is str and dtype is not None and not dtypes.is_float(dtype)
    if is_cast or operation.name in DECISIONS:
        return len(operation.operands)
    return 1 if operation.name == "where" else 0


def _check_axis(name: str, x: Node, axis: Any) -> None:
    """NumPy lets the simplest reductions, and SciPy its own, take a scalar for a vector."""
    if x.ndim or not axis:
        return
    if name not in TAKE_SCALAR_FOR_VECTOR or axis not in ((0,), (-1,)):
        raise np.exceptions.AxisError(axis[0], 0)


def _rounded(x: Node) -> Node:
    return cast(x, x.dtype, rounds=True)


def _required(x: Node | None) -> Node:
    if x is None:
        raise TypeError("a value must be one real number, not NoneType")
    return x


def _update(cell: Cell, new: Cell, is_out: bool = False) -> Cell:
    x, y = cell.value, new.value
    if not x.shape and not is_out:  # a scalar is not changed, but replaced
        return Cell(y, new.stepwise)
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
    cell.stepwise = broadcast(cast(new.stepwise, x.dtype, rounds=True), x.shape)
    return cell


def _index(x: Node, parts: str) -> Node:
    """`parts` has + for None and * for an ellipsis."""
    spare = x.ndim - parts.count(":")
    if spare < 0 or parts.count("*") > 1:
        raise ValueError(f"too many indices for {x.ndim} dimensions")
    extents, spelled = iter(x.shape), (parts if "*" in parts else parts + "*")
    shape = (1 if part == "+" else next(extents) for part in spelled.replace("*", ":" * spare))
    return reshaped(x, tuple(shape))


def _as_array(x: Node, dtype: Any) -> Node:
    return x.as_array() if dtype is None else astype(x, dtype)


def _yielded(x: Node, *others: Node) -> Node:
    """Give x the precision of the float arrays beside it. Formulas that old releases stored ask."""
    arrays = [other for other in others if not other.is_weak]
    if x.is_weak or x.dtype == BOOL or not any(array.is_float for array in arrays):
        return x
    return cast(x, elementwise.common_type(arrays))


def _half(x: Node, member: int) -> Node:
    """This and `_joined` only give a type. `fusion.halves` takes them off a tape that is run."""
    return reshaped(x, (*x.shape[:-1], x.shape[-1] // 2), ("half", member))


def _joined(first: Node, second: Node) -> Node:
    return reshaped(first, (*first.shape[:-1], 2 * first.shape[-1]), ("joined", second))


def _detached(x: Node) -> Node:
    return reshaped(x, x.shape, reductions.CONSTANT)


def _variable(x: Node, mark: int) -> Node:
    """An input of a gradient. It is told from any other use of the same value."""
    y = x if x.is_float else cast(x, dtypes.as_float(x.dtype))
    return reshaped(y, y.shape, mark)


def _gradient(*nodes: Node, results: int, index: int, is_guarded: bool = False) -> Node:
    """The `nodes` are the results, a dy for each, and the variables."""
    ys, seeds, variables = nodes[:results], nodes[results : 2 * results], nodes[2 * results :]
    for y, dy in zip(ys, seeds, strict=True):
        if common_shape([y, dy]) != y.shape:
            raise ValueError(f"dy has shape {dy.shape}, but the result has shape {y.shape}")
    return gradients(ys, seeds, variables, is_guarded)[index]


def _scalar(y: Node) -> Node:
    if y.shape:
        raise TypeError(f"the result must be a scalar, but its shape is {y.shape}; use act.bwd")
    return y


ELEMENTWISE: dict[str, Callable[..., Node]] = {
    "where": lambda *nodes: elementwise.where(*map(_required, nodes)),
    "select": lambda *nodes: elementwise.select(*map(_required, nodes)),
    "isclose": lambda *nodes, **options: elementwise.isclose(*map(_required, nodes), **options),
    "clip": elementwise.clip,
    "round": elementwise.around,
    "astype": _as_array,
    "asarray": _as_array,
    "full_like": elementwise.full_like,
    "yielded": _yielded,
    "result": Node.as_array,
    "detach": _detached,
    "variable": _variable,
}
DECISIONS = {
    *elementwise.COMPARISONS,
    *("isfinite", "isinf", "isnan", "sign", "signbit"),
    *("logical_and", "logical_or", "logical_xor", "logical_not", "any", "all", "isclose"),
    *("floor", "ceil", "trunc", "rint", "round", "floor_divide", "remainder", "fmod"),
}
TAKE_SCALAR_FOR_VECTOR = {"sum", "max", "min", "any", "all", "logsumexp", "softmax", "log_softmax"}
NOTHING = Operation("nothing", (), (), 0)
RULES: dict[str, Callable[..., Node]] = ELEMENTWISE | {
    "index": _index,
    "half": _half,
    "joined": _joined,
    "sum": reductions.total,
    "mean": reductions.mean,
    "var": reductions.variance,
    "std": reductions.deviation,
    "max": partial(reductions.extreme, "max"),
    "min": partial(reductions.extreme, "min"),
    "any": reductions.any_of,
    "all": reductions.all_of,
    "nansum": reductions.nan_total,
    "nanmean": reductions.nan_mean,
    "nanvar": reductions.nan_variance,
    "nanstd": reductions.nan_deviation,
    "nanmax": partial(reductions.nan_extreme, "max"),
    "nanmin": partial(reductions.nan_extreme, "min"),
    "average": reductions.average,
    "norm": reductions.norm,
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
