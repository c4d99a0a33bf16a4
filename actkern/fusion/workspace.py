"""Holds back a formula's work until a real array is needed, and then runs it as one segment.

A write is held back too, so that several can share a kernel. Two rules keep the order of events:
a write comes after all pending work that reads its memory, and before any later read of that.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from math import prod
from operator import attrgetter
from typing import Any

import numpy as np

from .. import dtypes
from ..arrays.kinds import is_on_gpu
from ..arrays.tensors import is_tensor, needs_grad
from ..calls.jobs import as_tuple
from ..definition import Argument, Role
from . import halves, host_steps, tensors, trees
from .graph import ordered
from .history import History
from .library_steps import FIXED, Conduct
from .overlap import may_overlap
from .playback import function_for
from .script import Check, Kind, Script, Segment, Step
from .tape import Operation, Tape
from .tensors import Held
from .values import Value, ancestry, form_of

GPU_PACE = 100  # about how many elements a GPU moves while a core of the host moves one


class Workspace:
    def __init__(
        self,
        blank: Tape,
        plan: Callable[[Segment, Sequence[Any]], Any],
        in_use: Callable[[], Iterable[Value]],
    ) -> None:
        """`in_use` gives the values that the body can still reach."""
        self.script = Script(len(blank.arguments))
        self.outside: dict[int, Any] = {}  # by slot, the arrays that the caller can reach
        self.written: set[int] = set()  # of those slots
        self.known_numbers: set[int] = set()  # the positions of the arguments that are compiled in
        self.saved_elements = 0  # of the temporaries that kernels have done without
        self.histories: list[History] = []  # of the gradients whose bodies are running
        self.is_as_numpy = True  # NumPy would give what the kernels do, but for rounding
        self.is_as_pytorch = True  # the same for PyTorch
        self.is_spelled_for_pytorch = False  # the body has called a function of PyTorch's own
        self.as_numpy = False  # the function cannot take its tensors, so it has NumPy's meaning
        self.trusted: dict[Value, int] = {}  # with PyTorch's count of the changes to each
        self.has_joins = False  # a `cat` has been held back
        self.has_ambiguous_step = False  # PyTorch has done what NumPy does otherwise
        self._on_tensors: set[tuple[Tape, tensors.Circumstances]] = set()  # the kernels so far
        self._blank, self._plan, self._in_use = blank, plan, in_use
        self._writes: dict[Value, Value] = {}  # for a real array, what it is to hold
        self._followed: list[Value] = []  # autograd's node for each kernel that it follows
        self._errors = np.geterr()

    @property
    def has_writes(self) -> bool:
        return bool(self._writes)

    def pending(self, operation: Operation, operands: tuple[Value | None, ...]) -> Value:
        """Makes a value, of which each gradient that is being taken must know."""
        value = Value.pending(operation, operands)
        for history in self.histories:
            history.note_operation(value)
        return value

    def moves(self, value: Value) -> bool:
        """Tells if it comes of the variable of a gradient."""
        return any(value in history.moving for history in self.histories)

    def trust(self, tensor: Value) -> None:
        """Notes that pending work reads a tensor that only `finish_trusted` guards."""
        if tensor in self.trusted and self.trusted[tensor] != tensor.real._version:
            self.finish_readers([tensor.real])  # which raises, if any has missed the change
        self.trusted[tensor] = tensor.real._version

    def finish_trusted(self) -> None:
        """Computes that work, since code that might write to those tensors is about to run."""
        self.finish_readers([tensor.real for tensor in self.trusted])
        self.keep_saved([*self.trusted])
        self.trusted.clear()

    def held_back(self) -> list[Value]:
        return [*self._writes.values()]

    def has_followed_pytorch(self) -> bool:
        """Tells if any work so far would have come out otherwise with NumPy's meaning."""
        return self.has_ambiguous_step or any(tensors.is_ambiguous(*x) for x in self._on_tensors)

    def current(self, value: Value) -> Value:
        """Gives what reading a value now would find."""
        if value in self._writes:
            return self._writes[value]
        if self._writes and not value.is_pending and self._meets_write(value.real):
            self.finish_writes()
        return value

    def write(self, array: Value, contents: Value) -> None:
        """Notes that a real array is to hold a pending value of its own type and shape."""
        if array not in self._writes and self._writes:
            is_alike = next(iter(self._writes)).real.shape == array.real.shape
            if not is_alike or self._meets_write(array.real):
                self.finish_writes()
        self._writes[array] = contents

    def finish_writes(self) -> None:
        writes, self._writes = self._writes, {}
        if writes:
            self.finish_readers([array.real for array in writes], except_through=writes.values())
            self.keep_saved([*writes])
            self._launch([*writes.values()], [*writes])

    def keep_saved(self, arrays: Sequence[Value]) -> None:
        """Has autograd copy what our backward passes need of tensors that are about to change.

        Those passes read a kernel's inputs, where PyTorch's own might have read something else.
        """
        for array in arrays if self._followed else ():
            readers = [y for y in self._followed if tensors.saved_of(array.real, y.real)]
            if readers:
                tensors.copy_saved(array.real, *[y.real for y in readers])
                slots = self.slots([array, *readers])
                self.add(Step(Kind.LIBRARY, "copy for autograd", 0, tensors.copy_saved, slots))

    def finish_readers(self, arrays: Sequence[Any], except_through: Collection[Value] = ()) -> None:
        """Computes the pending values that read this memory, which is about to change."""
        waiting, readers = [value for value in self._in_use() if value.is_pending], set[Value]()
        spared = {*except_through}
        for value in ordered(waiting, lambda v: () if v in spared else v.below()):
            if value.is_pending:
                is_reader = value not in spared and not readers.isdisjoint(value.operands)
            else:
                is_reader = any(may_overlap(value.real, array) for array in arrays)
            if is_reader:
                readers.add(value)
        self.compute([value for value in waiting if value in readers])

    def backlog(self) -> list[Value]:
        waiting = (value for value in self._in_use() if value.is_pending)
        return ordered([*waiting, *self._writes.values()], Value.below)

    def finish_all(self) -> None:
        self.finish_writes()
        self.compute([*self._in_use()])

    def compute(self, wanted: Sequence[Value]) -> None:
        """Makes them real. So become those on the way that the body holds, or may want again."""
        needed = ordered(wanted, lambda v: v.below() if self._is_for_library(v) else ())
        pending = [value for value in needed if value.is_pending]
        results = [value for value in pending if not self._is_for_library(value)]
        if results:
            in_use = {*self._in_use(), *results}
            on_the_way = (value for value in ancestry(results) if value.is_pending)
            self._launch([v for v in on_the_way if v in in_use and not self._is_for_library(v)])
        for value in pending:
            if value.is_pending:
                self.perform(value)

    def perform(self, value: Value, conduct: Conduct = FIXED) -> None:
        """Has the library do an operation, as it was written. Its operands must be real."""
        operation, operands = value.operation, [v or Value() for v in value.operands]
        assert operation is not None
        reals, function = [operand.real for operand in operands], function_for(operation)
        is_unreadable = is_on_gpu(reals[0]) or (self.as_numpy and is_tensor(reals[0]))
        if is_unreadable and operation.name == "asarray":
            function = function_for(operation._replace(function="result", spelling=None))
        elif host_steps.has_no_library(reals[0]):
            function = host_steps.OnHost(function, conduct)
        real = function(*reals)
        slot, is_tree = self.script.new_slot(), trees.items_of(real) is not None
        slots = self.slots(operands)
        self.has_ambiguous_step |= is_tree
        kind = Kind.LIBRARY if is_tree and not conduct.is_view else Kind.VIEW
        self.add(Step(kind, operation.name, operation.line, function, slots, (slot,)))
        for history in self.histories:
            history.note_performed(value, real)
        value.become(real, slot)

    def add(self, step: Step, written: Sequence[Any] = ()) -> None:
        """Adds a step that has just been done, and which may have `written` to some arrays."""
        for history in self.histories:
            history.note_writes(written, step.line)
        reached = [
            slot
            for slot, outer in self.outside.items()
            if any(may_overlap(outer, array) for array in written)
        ]
        self.written.update(reached)
        errors = np.geterr() if step.segment is None else self._errors
        if errors != self._errors:
            changed: Any = dict(errors.items() - self._errors.items())
            step = step._replace(function=np.errstate(**changed)(step.function))
        self.script.add(step._replace(has_effect=bool(reached)))

    def ask(self, question: Callable[[Any], Any], value: Value, line: int) -> Any:
        answer = question(value.real)
        check = Check(bool, answer) if question is bool else Check(repr, repr(answer))
        self.add(
            Step(Kind.QUESTION, question.__name__, line, question, self.slots([value]), check=check)
        )
        return answer

    def count_work(self, values: Sequence[Value], results: Collection[Value]) -> None:
        for value in values:
            if value.is_pending and value not in results:
                form = form_of(value)
                pace = GPU_PACE if form.held is Held.UNREADABLE else 1
                self.saved_elements += prod(form.shape) // pace
            self.is_as_numpy &= _is_as_numpy(value)
            self.is_as_pytorch &= _is_as_pytorch(value)

    def slots(self, values: Iterable[Value]) -> tuple[int, ...]:
        return tuple([self.script.constant(v.real) if v.slot is None else v.slot for v in values])

    def tape(
        self, values: Sequence[Value], results: Sequence[Value], arguments: Sequence[Value]
    ) -> tuple[tuple[Operation, ...], tuple[int, ...], list[Any]]:
        """Gives the operations, the results' slots and the numbers of a tape of these values."""
        slots: dict[Value | None, Any] = {None: None}
        slots |= {value: i for i, value in enumerate(arguments) if not self._is_number(value)}
        operations, numbers = list[Operation](), list[Any]()
        positions = {value.slot: i for i, value in enumerate(arguments)}

        def slot_of(value: Value | None) -> Any:
            if value not in slots:
                assert value is not None
                if not self._is_number(value):  # it is a gradient's variable
                    return positions[value.slot]
                numbers.append(value.real)
                slots[value] = -len(numbers)
            return slots[value]

        for value in values:
            if value.operation:
                operands = tuple([slot_of(operand) for operand in value.operands])
                slots[value] = len(arguments) + len(operations)
                operations.append(value.operation._replace(operands=operands))
        return tuple(operations), tuple(map(slot_of, results)), numbers

    def _is_number(self, value: Value) -> bool:
        """Tells if a real value goes on a tape as a number, and not as an argument."""
        return value.slot is None or value.slot in self.known_numbers

    def _meets_write(self, array: Any) -> bool:
        return any(may_overlap(array, written.real) for written in self._writes)

    def _is_for_library(self, value: Value) -> bool:
        """A scalar of scalars is not worth a kernel, and no kernel gives PyTorch's pairs."""
        operation = value.operation
        if operation is None or not (operation.spelling or type(operation.function) is not str):
            return False
        form = form_of(value)
        if form.held is not Held.BY_NUMPY:
            return form.kind is None
        if form.shape or form.kind is None or (self.histories and not form.sample.is_weak):
            return False
        if hasattr(form.kind, "__cuda_array_interface__"):
            return False
        return form.kind is np.ndarray or not any(form_of(x).shape for x in value.below())

    def _together(self, leaves: list[Value], outs: Sequence[Value]) -> list[Value]:
        """Moves arrays so that a kernel can take those of a GPU with those that NumPy has made."""
        model = next((x for x in [*outs, *leaves] if is_on_gpu(x.real)), None)
        on_host = [x for x in [*outs, *leaves] if type(x.real) is np.ndarray and x.real.ndim]
        if (
            model is None
            or not on_host
            or any(x.slot in range(self.script.arguments) for x in on_host)
        ):
            return leaves

        def moved(function: Any, *operands: Value) -> Value:
            value = Value(function(*[x.real for x in operands]), self.script.new_slot())
            slots = self.slots(operands), self.slots([value])
            self.add(Step(Kind.LIBRARY, function.__name__, 0, function, *slots))
            return value

        if any(out in on_host for out in outs):
            return [moved(host_steps.download, x) if is_on_gpu(x.real) else x for x in leaves]
        return [moved(host_steps.upload, model, x) if x in on_host else x for x in leaves]

    def _launch(self, results: list[Value], outs: Sequence[Value] = ()) -> None:
        while self.has_joins and (joined := halves.next_joined(results)):
            pending = [value for value in ancestry([joined]) if value.is_pending]
            self.compute([value for value in pending if not halves.is_pointwise(value)])
            with halves.reading_wholes(joined):
                self._run([joined], (), form_of(joined).sample)
            results = results if outs else [value for value in results if value.is_pending]
        if results:
            self._run(results, outs)

    def _run(self, results: list[Value], outs: Sequence[Value], joined: Any = None) -> None:
        values = ancestry(results)
        leaves = [v for v in values if not v.is_pending and not self._is_number(v)]
        operations, result_slots, numbers = self.tape(values, results, leaves)
        if any(x in self.trusted and self.trusted[x] != x.real._version for x in leaves):
            raise RuntimeError(
                f"{self._blank.name}: a tensor was changed by code that cannot be seen"
            )
        leaves = self._together(leaves, outs)
        tape = self._blank._replace(
            arguments=tuple([Argument(f"value{i}", Role.OPERAND) for i in range(len(leaves))]),
            operations=operations,
            results=result_slots,
            gives_tuple=len(results) > 1,
        )
        self.count_work(values, results)
        samples = tuple([form_of(leaf).sample for leaf in leaves])
        segment, written = (
            Segment(tape, numbers, samples, bool(outs), self.as_numpy, joined),
            [out.real for out in outs],
        )
        given = (*[leaf.real for leaf in leaves], True, tuple(written) or None)
        if not (self.as_numpy or joined) and any(map(is_tensor, given)):
            self._on_tensors.add((tape, tensors.circumstances_of(tape, numbers, given)))
        run = self._plan(segment, given)
        made = as_tuple(run(given))
        slots = self.slots(outs) or tuple([self.script.new_slot() for _ in results])
        operands, line = self.slots([*leaves, *outs]), operations[-1].line if operations else 0
        step = Step(
            Kind.KERNEL, "kernel", line, run, operands, () if outs else slots, segment=segment
        )
        self.add(step, written)
        for history in self.histories:
            history.note_computation(results)
        for value, real, slot in zip(results, written or made, slots, strict=True):
            value.become(real, slot)
        followed = next((y for y in results if needs_grad(y.real)), None)
        if followed and not outs:  # a later write would give the result another `grad_fn`
            node, slot = attrgetter("grad_fn"), self.script.new_slot()
            self.add(Step(Kind.VIEW, "grad_fn", line, node, self.slots([followed]), (slot,)))
            self._followed.append(Value(node(followed.real), slot))


def _is_as_pytorch(value: Value) -> bool:
    """PyTorch can overflow in float16 where a kernel does not, and NumPy may refuse a tensor."""
    form, operation = form_of(value), value.operation
    if form.is_impossible or (operation is not None and tensors.is_numpys(operation)):
        return False
    is_own = form.held is not Held.BY_NUMPY or form.sample.is_weak
    return is_own and form.sample.dtype != np.float16


def _is_as_numpy(value: Value) -> bool:
    """A kernel is more precise in 16 bits, and takes some things that make NumPy raise."""
    form, operation = form_of(value), value.operation
    if not issubclass(form.kind or object, np.ndarray | np.generic | int | float):
        return False
    if operation is None or dtypes.is_16_bit_float(form.sample.dtype):
        return not dtypes.is_16_bit_float(form.sample.dtype)
    kinds = {form_of(operand).sample.dtype.kind for operand in value.below()}
    if operation.name in ("subtract", "negative"):
        return kinds != {"b"}
    return not form.sample.is_weak and (operation.name != "power" or "f" in kinds)
