"""Lets elementwise work on tensors pass through a `cat` of two halves, as a rotation's does.

One kernel computes both halves of the result from both halves of each input, and one computes both
halves of each gradient. So neither the slices nor the `cat` cost autograd anything.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from ..arrays.tensors import is_tensor, needs_grad, torch_type
from ..definition import Argument, Role
from ..targets.job import Plan, Values
from . import replay
from .script import Segment
from .tape import Operation, Tape
from .tensors import Held, constant_results
from .values import Value, ancestry, form_of

Planner = Callable[[Tape, list[Any], Values], Plan]


def next_joined(results: Sequence[Value]) -> Value | None:
    """Finds the first value that the elementwise work on a pending `cat` ends in."""
    values, carried = ancestry(results), set[Value]()
    ends = {*results}
    for value in values:
        if is_join(value):
            carried.add(value)
            ends.update(value.below())
        elif value.is_pending and not is_pointwise(value):
            ends.update(value.below())
        elif not carried.isdisjoint(value.operands):
            carried.add(value)
    return next((value for value in values if value in carried and value in ends), None)


def is_join(value: Value) -> bool:
    return value.operation is not None and value.operation.function == "joined"


def is_pointwise(value: Value) -> bool:
    """Tells if it is made of its operands' elements at the same place along the last axis."""
    assert value.operation is not None
    if form_of(value).held is Held.BY_NUMPY:  # only a tensor is made in halves
        return False
    if value.operation.function == "index":
        return form_of(value).shape[-1:] == form_of(value.below()[0]).shape[-1:]
    return is_join(value) or replay.is_elementwise(value.operation)


@contextmanager
def reading_wholes(result: Value) -> Iterator[None]:
    """Meanwhile, its work reads each view that is half of a tensor by way of that tensor."""
    before = {value: value.operands for value in ancestry([result])}
    width = form_of(result).shape[-1]
    for value, operands in before.items():
        value.operands = tuple([x and _through_whole(x, width) for x in operands])
    try:
        yield
    finally:
        for value, operands in before.items():
            value.operands = operands if value.is_pending else ()


def plan(segment: Segment, values: Values, planned: Planner) -> Plan:
    """It serves calls with these shapes, in which the same tensors require grad."""
    tape, count = segment.tape, len(segment.tape.arguments)
    result, dtype = segment.joined.shape, torch_type(segment.joined.dtype)
    width = result[-1]
    are_wide = [sample.shape[-1:] == (width,) for sample in segment.samples]
    doubled = _doubled(tape, are_wide)
    wanted = [i for i in range(count) if needs_grad(values[i])]
    plans: dict[bool, Plan] = {}

    def halves(array: Any, is_wide: bool = True) -> list[Any]:
        return [array[..., : width // 2], array[..., width // 2 :]] if is_wide else [array]

    def launch(arrays: Sequence[Any], outs: Sequence[Any], dy: Any = None) -> None:
        """With `dy`, it computes the gradients."""
        given = [half for pair in zip(arrays, are_wide, strict=True) for half in halves(*pair)]
        call = (*given, *([] if dy is None else halves(dy)), True, tuple(outs))
        if (dy is None) not in plans:
            own = doubled if dy is None else _gradient(doubled, _places(are_wide, wanted))
            plans[dy is None] = planned(own, segment.numbers, call)
        plans[dy is None](call)

    def forward(arrays: Sequence[Any]) -> Any:
        tensors = sorted(filter(is_tensor, arrays), key=lambda x: (x.is_cpu, x.shape != result))
        y = _empty(tensors[0], result, dtype)
        launch(arrays, halves(y))
        return y

    def backward(arrays: Sequence[Any], dy: Any) -> list[Any]:
        slopes = {i: _empty(arrays[i], arrays[i].shape, arrays[i].dtype) for i in wanted}
        launch(arrays, [half for i in wanted for half in halves(slopes[i], are_wide[i])], dy)
        return [*map(slopes.get, range(count))]

    if wanted and not constant_results(tape, {*wanted}):
        return lambda values: _function().apply(forward, backward, *values[:count])
    return lambda values: forward([x.detach() if needs_grad(x) else x for x in values[:count]])


def _through_whole(view: Value, width: int) -> Value:
    whole = view.whole
    if whole is None or not is_tensor(view.real) or whole.real.shape[-1:] != (width,):
        return view
    part, tensor = view.real, whole.real
    is_alike = (part.dtype, part.stride()) == (tensor.dtype, tensor.stride())
    is_followed = (part.grad_fn is not None) == tensor.requires_grad == part.requires_grad
    if not (is_alike and is_followed and part.shape == (*tensor.shape[:-1], width // 2)):
        return view
    starts = [tensor.data_ptr() + i * tensor.stride(-1) * tensor.itemsize for i in (0, width // 2)]
    if part.data_ptr() not in starts:
        return view
    options = (("member", starts.index(part.data_ptr())),)
    half = Value.pending(Operation("half", (), options, 0), (whole,))
    half.form, half.serial = form_of(view), view.serial
    return half


def _places(are_wide: Sequence[bool], positions: Sequence[int]) -> list[int]:
    """Gives the slots on the doubled tape of these arguments."""
    owners = [i for i, is_wide in enumerate(are_wide) for _ in range(2 if is_wide else 1)]
    return [slot for slot, owner in enumerate(owners) if owner in positions]


def _arguments(count: int) -> tuple[Argument, ...]:
    return tuple([Argument(f"value{i}", Role.OPERAND) for i in range(count)])


def _doubled(tape: Tape, are_wide: Sequence[bool]) -> Tape:
    """Gives a tape that takes each wide argument, and gives the result, as two halves."""
    count = len(are_wide) + are_wide.count(True)
    places = (_places(are_wide, [i]) for i in range(len(are_wide)))
    copies: dict[Any, Any] = {i: (slots[0], slots[-1]) for i, slots in enumerate(places)}
    operations: dict[Operation, int] = {}
    for slot, operation in tape.by_slot():
        pairs = [copies.get(operand, (operand, operand)) for operand in operation.operands]
        if operation.function == "half":
            copies[slot] = (pairs[0][dict(operation.options)["member"]],) * 2
        elif operation.function == "joined":
            copies[slot] = pairs[0][0], pairs[1][0]
        else:
            twins = (operation._replace(operands=x) for x in zip(*pairs, strict=True))
            copies[slot] = [operations.setdefault(x, count + len(operations)) for x in twins]
    results = tuple(copies[tape.results[0]])
    return Tape(tape.name, tape.path, _arguments(count), (*operations,), results, True)


def _gradient(tape: Tape, wanted: Sequence[int]) -> Tape:
    """It takes the tape's arguments and then a dy for each result."""
    count, seeds = len(tape.arguments), len(tape.results)
    variables = {slot: count + seeds + i for i, slot in enumerate(wanted)}

    def moved(slot: Any) -> Any:
        is_operation = slot is not None and slot >= count
        return slot + seeds + len(wanted) if is_operation else variables.get(slot, slot)

    operations = [Operation("variable", (slot,), (("mark", slot),), 0) for slot in wanted]
    operations += [x._replace(operands=tuple(map(moved, x.operands))) for x in tape.operations]
    first = count + seeds + len(operations)
    operands = (*map(moved, tape.results), *range(count, count + seeds), *variables.values())
    for i in range(len(wanted)):
        operations.append(Operation("gradient", operands, (("results", seeds), ("index", i)), 0))
    results = tuple(range(first, first + len(wanted)))
    return Tape(tape.name, tape.path, _arguments(count + seeds), (*operations,), results, True)


def _empty(model: Any, shape: Sequence[int], dtype: Any) -> Any:
    """It has the model's order if it has its shape, as the result of PyTorch's operator would."""
    if model.shape == shape:
        return sys.modules["torch"].empty_like(model, dtype=dtype)
    return model.new_empty(shape, dtype=dtype)


@cache
def _function() -> Any:
    import torch

    from ..containers.autograd import refuse_second_derivatives

    class ActkernHalves(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, forward: Any, backward: Any, *arrays: Any) -> Any:
            context.save_for_backward(*filter(is_tensor, arrays))
            context.state = backward, [None if is_tensor(x) else x for x in arrays]
            return forward(arrays)

        @staticmethod
        def backward(context: Any, *dys: Any) -> Any:
            refuse_second_derivatives()
            (backward, numbers), saved = context.state, iter(context.saved_tensors)
            return None, None, *backward([next(saved) if x is None else x for x in numbers], *dys)

    return ActkernHalves
