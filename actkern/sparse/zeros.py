"""Does an op give 0 at every cell that is not stored, whatever its dense operands hold there?"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..calls.checks import shape_of
from ..containers.bound import Apply, Arguments, Options
from ..definition import Default

# It takes a call, and which arguments vary along one axis and which along the others. It gives the
# vectors through which alone that axis bears on the result.
Influences = Callable[[Arguments, Options, Collection[int], Collection[int]], Iterable[np.ndarray]]
AT_ONCE = 2**18  # cells
MOST = 2**30


class Zero(NamedTuple):
    """A sparse argument, where it stores nothing."""

    dtype: np.dtype


UNCHANGING = {Zero, Default, type(None)}


def operands_themselves(arguments: Arguments, _: Options, own: Collection[int], __: Any) -> Any:
    return [arguments[i] for i in own]


def check(
    op: Any, arguments: Arguments, options: Options, influences: Influences, learned: Sequence[int]
) -> None:
    """The `arguments` are on the host. Those at the `learned` positions will get gradients."""
    is_activation = influences is operands_themselves  # a formula may read numbers from outside
    if is_activation and not options and {*map(type, arguments)} <= UNCHANGING:
        _check_defaults(op, arguments)
    else:
        _check(op, arguments, options, influences, learned)


@lru_cache(1024)
def _check_defaults(op: Any, arguments: Arguments) -> None:
    _check(op, arguments, {}, operands_themselves, ())


def _check(
    op: Apply,
    arguments: Arguments,
    options: Options,
    influences: Influences,
    learned: Sequence[int],
) -> None:
    name, options = op.__name__, {**options, "target": "cpu"}
    for part in _blocks(name, arguments, options, influences):
        values = op.apply(_filled(part), None, options)
        if np.count_nonzero(values):
            raise ValueError(
                f"{name}: its value at 0 is {values[values != 0][0]}, so the result would be "
                f"dense; actkern.sparse.map_values({name}, A) applies it to the stored values alone"
            )
        if learned:
            from .autograd import check_flat  # here, since it imports PyTorch

            check_flat(op, _filled(part), options, learned)


def _blocks(name: str, arguments: Arguments, options: Options, influences: Influences) -> Any:
    if (cells := prod(_shape(arguments))) <= AT_ONCE:
        return [arguments]
    if cells > max(prod(shape_of(value)) for value in arguments):
        arguments = _representatives(name, arguments, options, influences)
    shape = _shape(arguments)
    step = max(AT_ONCE // prod(shape[1:]), 1)
    return (_taken(arguments, slice(i, i + step), -len(shape)) for i in range(0, shape[0], step))


def _representatives(
    name: str, arguments: Arguments, options: Options, influences: Influences
) -> Arguments:
    """Of the rows, and of the columns, that bear on the result alike, one stands for all."""
    axes = range(-len(_shape(arguments)), 0)
    owners = {axis: {i for i, a in enumerate(arguments) if _varies(a, axis)} for axis in axes}
    for axis, own in owners.items():
        others = {i for other, theirs in owners.items() if other != axis for i in theirs}
        if not own or own & others:
            continue
        line = arguments
        for other in {*axes} - {axis}:
            line = _taken(line, slice(1), other)
        vectors = map(np.ravel, influences(_filled(line), options, own, others))
        bits = (vector.view(f"u{vector.itemsize}") for vector in vectors)
        varied = [vector for vector in bits if (vector != vector[0]).any()]
        arguments = _taken(arguments, _one_of_each(varied) if varied else slice(1), axis)
    if (count := prod(_shape(arguments))) > MOST:
        raise ValueError(
            f"{name}: whether it keeps 0 depends on {count:,} pairs of a row and a column; apply "
            f"each factor to the sparse array in turn, or use actkern.sparse.map_values({name}, A)"
        )
    return arguments


def _one_of_each(vectors: list[np.ndarray]) -> np.ndarray:
    """Gives one place for each combination of their values."""
    order = np.lexsort(vectors)
    is_new = np.any([vector[order[1:]] != vector[order[:-1]] for vector in vectors], axis=0)
    return order[np.append(True, is_new)]


def _shape(arguments: Arguments) -> tuple[int, ...]:
    shapes = [*filter(None, map(shape_of, arguments))]
    return np.broadcast_shapes(*shapes) if shapes else (1,)


def _varies(argument: Any, axis: int) -> bool:
    shape = shape_of(argument)
    return len(shape) >= -axis and shape[axis] > 1


def _taken(arguments: Arguments, places: Any, axis: int) -> Arguments:
    index = ..., places, *[slice(None)] * (-axis - 1)
    return tuple(value[index] if _varies(value, axis) else value for value in arguments)


def _filled(arguments: Arguments) -> Arguments:
    """A zero has the whole shape, as a formula that works in place on its products expects."""
    shape = _shape(arguments)
    return tuple(np.zeros(shape, a.dtype) if type(a) is Zero else a for a in arguments)
