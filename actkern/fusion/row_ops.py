"""A row op on nodes. It is planned as on arrays, and each job of its plan becomes more nodes."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes
from ..calls import rows
from ..calls.row_definition import RowDefinition
from ..calls.row_planning import Variant
from ..definition import Default
from ..targets.job import Axes, Count, Index, Input, Job, Output, Source
from .elementwise import apply, call, cast, where
from .graph import (
    COSTLY,
    Function,
    Kind,
    Node,
    Reduce,
    Shape,
    as_node,
    common_shape,
    extent,
    interned,
    node,
    reshaped,
)
from .inlining import Inlined
from .reductions import count, finished, reduced_shape, summed


class RowResult(NamedTuple):
    """It marks the result of a row op, and holds what the op's gradient starts from."""

    variant: Variant
    settings: tuple[tuple[str, Any], ...]
    nodes: tuple[tuple[str, Node | None], ...]  # the operands and the results
    chooses: bool  # it may leave some elements out

    def terms(self, dy: Node, moving: set[Node], is_guarded: bool) -> Iterable[tuple[Node, Node]]:
        """Gives the moving operands with their gradients. A guarded dy of 0 contributes 0."""
        known: dict[str, Any] = {**dict(self.nodes), "dy": dy}
        wanted = tuple(name for name in self.variant.operands if known[name] in moving)
        backward = self.variant.backward(wanted)
        settings = {k: v for k, v in self.settings if k in backward.definition.settings}
        steps = NodeSteps([known[name] for name in backward.operands], is_guarded)
        return zip(map(known.get, wanted), steps.run(backward, settings), strict=True)  # type: ignore[arg-type]


def results_of(
    definition: RowDefinition, operands: Mapping[str, Node | None], settings: Mapping[str, Any]
) -> list[Node]:
    """Gives the nodes of a call's results. An operand that is not named is absent."""
    if definition.is_associative:
        shape = common_shape(operand for operand in operands.values() if operand is not None)
        axes = rows.row_axes(definition.name, settings.get("axis"), len(shape))
        if len(axes) > 1:  # one at a time, so that no row needs to be copied
            for axis in reversed(axes):
                (y,) = results_of(
                    definition, operands, {**settings, "axis": axis, "keepdims": True}
                )
                operands = {definition.operands[0]: y}
            return [finished(y, axes, settings.get("keepdims", False))]
    variant = Variant.public(definition).saving(has_room_for_elements=True)
    given = [operands.get(name) for name in variant.operands]
    steps = NodeSteps(given)
    results = steps.run(variant, settings)
    nodes = zip((*variant.operands, *variant.results), (*given, *results), strict=True)
    mark = RowResult(variant, tuple(settings.items()), tuple(nodes), steps.chooses)
    return [reshaped(y, y.shape, mark) for y in results[: len(definition.results)]]


class NodeSteps:
    """It stands in for the `Steps` of a plan, with a node in each slot."""

    def __init__(self, operands: Sequence[Node | None], is_guarded: bool = False) -> None:
        self._slots: list[Any] = [*operands, None]
        self._is_guarded, self.chooses = is_guarded, False

    def run(self, variant: Variant, settings: Mapping[str, Any]) -> list[Node]:
        samples = (*map(_sample, variant.operands, self._slots), None)
        return [self._slots[slot] for slot in variant.launch(samples, self, **settings)]

    def constant(self, value: Any) -> int:
        return self._new(as_node(value))

    def size(self, slot: int, dimension: int) -> int:
        return self._new(extent(self._slots[slot].shape[dimension]))

    def check(self, *ignored: Any) -> None:
        """A formula's kernels cannot raise, so they give NaN instead."""

    def launch(self, job: Job) -> tuple[int, ...]:
        sources = dict(zip(job.names.inputs, job.inputs, strict=True))
        arrays = {name: self._placed(x) for name, x in sources.items() if type(x) is Input}
        shape = common_shape(x for x in arrays.values() if x is not None)
        found = {name: arrays.get(name) or _virtual(x, shape) for name, x in sources.items()}
        operands = {name: x for name, x in found.items() if x is not None}
        self.chooses |= any(x.shape and not x.is_float for x in operands.values())
        names = job.names._replace(inputs=tuple(operands))
        types = tuple(x.dtype for x in operands.values())
        inlined = Inlined(repr(job.program), names, types, job.program)
        row = tuple(axis for axis in job.row or () if shape and shape[axis] != 1)

        def result(number: int, output: Output) -> Node:
            axes = tuple(range(-len(shape), 0)) if output.axes is None else output.axes
            is_sum, is_per_element = number >= len(job.outputs), bool({*row} & {*axes})
            dtype = output.rounded_to or output.dtype
            held = (
                dtype if dtypes.compute_type(dtype) == output.dtype or not is_sum else output.dtype
            )
            if row:
                own = shape if is_per_element else reduced_shape(shape, row)
                y = node(
                    Kind.REDUCE,
                    Reduce("program", row, inlined, number),
                    [*operands.values()],
                    held,
                    own,
                )
            else:
                function = Function(f"{inlined}[{number}]", partial(inlined.on_one, number), COSTLY)
                y = call(function, [*operands.values()], held)
            if self._is_guarded:
                y = unless_idle(y, operands["dy"], () if is_sum and is_per_element else row)
            if is_sum:
                y = summed(y, tuple(axis for axis in range(-y.ndim, 0) if axis not in axes))
            return cast(reshaped(y, rows.extents(shape, axes)), dtype)

        return tuple(self._new(result(*pair)) for pair in enumerate((*job.outputs, *job.sums)))

    def _new(self, x: Node) -> int:
        self._slots.append(x)
        return len(self._slots) - 1

    def _placed(self, source: Input) -> Node | None:
        """Lays an input along its axes. It is None if the program would index its memory."""
        x = self._slots[source.position]
        x = cast(x, source.dtype, rounds=x.dtype != source.dtype).as_array()
        if source.axes is None:
            return x
        sizes = {axis: n for axis, n in zip(source.axes, x.shape, strict=True) if n != 1}
        if None in sizes:
            return None
        return reshaped(x, _laid_out(sizes))


def unless_idle(term: Node, dy: Node, row: Axes) -> Node:
    """Gives 0 in place of a gradient's term where dy is 0, all along the `row` if there is one."""
    axes = tuple(axis for axis in row if axis is not None and -axis <= dy.ndim)
    size = summed(apply(np.absolute, dy), axes) if any(dy.shape[a] != 1 for a in axes) else dy
    return where(apply(np.equal, size, 0), 0, term)


def _laid_out(sizes: Mapping[Any, int]) -> Shape:
    return tuple(sizes.get(axis, 1) for axis in range(min(sizes, default=0), 0))


def _virtual(source: Source, shape: Shape) -> Node | None:
    if isinstance(source, Count):
        return count(shape, source.axes)
    if not isinstance(source, Index):
        return None
    if shape[source.axis] == 1:
        return as_node(source.dtype.type(0))
    own = _laid_out({source.axis: shape[source.axis]})
    return interned(Node(Kind.INDEX, None, (), source.dtype, own))


def _sample(name: str, x: Node | None) -> Any:
    """Gives a value that is planned as the node would be."""
    if x is None:
        return True if name == "where" else None
    if not x.is_weak:
        return np.broadcast_to(np.zeros((), x.dtype), x.shape)
    if x.kind is Kind.NUMBER:
        return Default(x.detail.value) if x.detail.is_default else x.detail.value
    return 2.0 if x.is_float else 2
