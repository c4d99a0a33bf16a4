"""Does an op give 0 at every cell that is not stored, whatever its dense operands hold there?"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from math import prod
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ..arrays import tensors
from ..arrays.device_array import DeviceArray, broadcast, view
from ..arrays.kinds import is_on_gpu, is_scalar, is_sparse
from ..calls import jobs
from ..calls.checks import broadcasts_to, shape_of
from ..containers import memory
from ..containers.bound import Apply, Arguments, Options
from ..definition import Default
from ..kernels import indices as formulas
from . import vectors
from .questions import Question, any_difference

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


def ask_device(
    op: Apply, arguments: Arguments, shape: Any, options: Options, influences: Influences
) -> list[Question]:
    """If the dense operands are on a GPU, asks there. Any answer of 0 makes `check` needless."""
    name, questions = op.__name__, list[Question]()
    dense = [value for value in arguments if not (is_scalar(value) or is_sparse(value))]
    if options.get("target") == "cpu" or not dense or not all(map(is_on_gpu, dense)):
        return []
    for value in dense:
        if tensors.needs_grad(value) or not broadcasts_to(tuple(value.shape), tuple(shape)):
            return []

    def ask(values: Arguments) -> tuple[()]:
        questions.extend(_questions(op, values[:-1], options, influences))
        return ()

    at_zero = [Zero(tensors.numpy_type(name, a.dtype)) if is_sparse(a) else a for a in arguments]
    memory.lend(name, ask, (*at_zero, None), options.get("target"))
    return questions


def _questions(
    op: Apply, arguments: Arguments, options: Options, influences: Influences
) -> Iterator[Question]:
    """Tries every cell, or if they are too many, one row or column and that the rest are alike."""

    def strays(arguments: Arguments) -> Any:
        values = op.apply(_filled(arguments), None, options)
        return vectors.total(formulas.nonzeros, {"value": vectors.flat(values)})

    largest = max(prod(shape_of(value)) for value in arguments)
    if 0 in _shape(arguments):
        return
    if prod(_shape(arguments)) <= max(largest, AT_ONCE):
        yield Question(strays(arguments))
        return
    for axis, own, others in _separate_axes(arguments):
        first = _taken(arguments, slice(1), axis)
        if prod(_shape(first)) <= largest:
            lines = map(
                vectors.flat, _influences(arguments, options, influences, axis, own, others)
            )
            bits = [view(line, _as_bits) for line in lines]
            alike = [(line, view(line, itemgetter(slice(1)))) for line in bits]
            yield any_difference(*alike, total=strays(first))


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
    for axis, own, others in _separate_axes(arguments):
        lines = _influences(arguments, options, influences, axis, own, others)
        bits = map(_as_bits, map(np.ravel, lines))
        varied = [vector for vector in bits if (vector != vector[0]).any()]
        arguments = _taken(arguments, _one_of_each(varied) if varied else slice(1), axis)
    if (count := prod(_shape(arguments))) > MOST:
        raise ValueError(
            f"{name}: whether it keeps 0 depends on {count:,} pairs of a row and a column; apply "
            f"each factor to the sparse array in turn, or use actkern.sparse.map_values({name}, A)"
        )
    return arguments


def _separate_axes(arguments: Arguments) -> Iterator[tuple[int, set[int], set[int]]]:
    """Yields each axis whose own arguments vary along no other, with those and with the others'."""
    axes = range(-len(_shape(arguments)), 0)
    owners = {axis: {i for i, a in enumerate(arguments) if _varies(a, axis)} for axis in axes}
    for axis, own in owners.items():
        others = {i for other, theirs in owners.items() if other != axis for i in theirs}
        if own and not own & others:
            yield axis, own, others


def _influences(
    arguments: Arguments, options: Options, influences: Influences, axis: int, *groups: set[int]
) -> Iterable[Any]:
    for other in {*range(-len(_shape(arguments)), 0)} - {axis}:
        arguments = _taken(arguments, slice(1), other)
    return influences(_filled(arguments), options, *groups)


def _as_bits(line: np.ndarray) -> np.ndarray:
    return line.view(f"i{line.itemsize}")


def _one_of_each(lines: list[np.ndarray]) -> np.ndarray:
    """Gives one place for each combination of their values."""
    order = np.lexsort(lines)
    is_new = np.any([line[order[1:]] != line[order[:-1]] for line in lines], axis=0)
    return order[np.append(True, is_new)]


def _shape(arguments: Arguments) -> tuple[int, ...]:
    shapes = [*filter(None, map(shape_of, arguments))]
    return np.broadcast_shapes(*shapes) if shapes else (1,)


def _varies(argument: Any, axis: int) -> bool:
    shape = shape_of(argument)
    return len(shape) >= -axis and shape[axis] > 1


def _taken(arguments: Arguments, places: Any, axis: int) -> Arguments:
    index = ..., places, *[slice(None)] * (-axis - 1)
    return tuple(
        view(value, itemgetter(index)) if _varies(value, axis) else value for value in arguments
    )


def _filled(arguments: Arguments) -> Arguments:
    """A zero has the whole shape, as a formula that works in place on its products expects."""
    shape = _shape(arguments)
    on_gpu = next((value for value in arguments if type(value) is DeviceArray), None)

    def zeros(dtype: np.dtype) -> Any:
        if on_gpu is None:
            return np.zeros(shape, dtype)
        zero = vectors.empty(on_gpu, 1, dtype=dtype)
        jobs.copy(0, zero)
        return broadcast(zero, shape)

    return tuple(zeros(a.dtype) if type(a) is Zero else a for a in arguments)
