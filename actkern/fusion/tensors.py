"""Rewrites a tape so that it means on tensors what the undecorated function means there.

Operators and methods are then PyTorch's, while NumPy's functions read a tensor as an array. If the
function could not take the tensors at all, the tape keeps NumPy's meaning.
"""

import sys
from collections.abc import Callable, Iterable, Sequence, Set
from enum import Enum, auto
from functools import lru_cache, reduce
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes
from ..arrays.kinds import is_scalar
from ..arrays.tensors import is_tensor, needs_grad, numpy_type, torch_type
from ..calls.jobs import BOOL, is_huge
from ..containers import autocast
from ..jit.numbers import define
from .elementwise import COMPARISONS, cast
from .graph import Node
from .replay import Replay, Sample
from .tape import Operation, Rewrite, Tape

WRAPPED = {"numpy.clip", "numpy.round", "numpy.around"}  # they give a tensor, as a ufunc does
NUMPY_ONLY = {
    *("astype", "copy", "sum", "mean", "max", "min", "amax", "amin", "var", "std", "any", "all"),
}
WITHOUT_GRAD = {*COMPARISONS, "detach", "isnan", "isinf", "isfinite", "any", "all"}
WITHOUT_GRAD |= {"logical_and", "logical_or", "logical_xor", "logical_not"}
NUMPY_KEYWORDS = {"a_min", "a_max", "ddof", "dtype", "out", "where"}


class Held(Enum):
    """Says what holds a value when the function runs undecorated."""

    BY_NUMPY = auto()  # or by Python
    READABLE = auto()  # a tensor that NumPy's functions can read
    FOLLOWED = auto()  # one that they could read if it did not require grad
    UNREADABLE = auto()  # one that is on a GPU, sparse or bfloat16


class Translation(NamedTuple):
    tape: Tape
    numbers: list[Any]
    as_arrays: tuple[int, ...] = ()  # the results that are NumPy's, as that of `np.where` is
    follows_pytorch: bool = False


class Circumstances(NamedTuple):
    """All that a translation depends on, besides the tape."""

    samples: tuple[Sample, ...]
    held: tuple[Held, ...]
    numbers: tuple[tuple[type, Any], ...]  # for each, its type and one that promotes alike
    default_float: np.dtype
    autocast: autocast.Autocast | None
    as_numpy: bool = False  # another part of the function cannot take the tensors


class CannotTakeError(Exception):
    """The undecorated function would raise on these tensors."""


class NotFusedError(Exception):
    """The undecorated function gives something that no kernel does."""


class Describer:
    """Tells all that the translations of some tapes depend on in a call's tensors.

    Every call asks, so `facts` is generated, and reads no more than those tapes need.
    """

    def __init__(self, positions: Sequence[int]) -> None:
        self._positions = positions
        self._is_read_by_numpy = self._obeys_autocast = self._minds_gradients = False
        self.facts: Callable[[Sequence[Any]], tuple[Any, ...]] = lambda values: ()

    def note(self, tape: Tape, values: Sequence[Any]) -> None:
        """Makes `facts` cover one more tape."""
        has_arrays = any(not (is_tensor(values[i]) or is_scalar(values[i])) for i in tape.read())
        self._is_read_by_numpy |= has_arrays or any(map(is_numpys, tape.operations))
        names = {operation.name for operation in tape.operations}
        self._obeys_autocast |= not names.isdisjoint({*autocast.AFFECTED, "power", "sum"})
        self._obeys_autocast |= any(map(_is_pytorchs, tape.operations))
        self._minds_gradients |= may_have_constants(tape, values)
        attributes, facts = ["dtype", "ndim"], ["default_float()"]
        if self._is_read_by_numpy:
            attributes += "is_cpu", "layout"
        if self._is_read_by_numpy or self._minds_gradients:
            attributes.append("requires_grad")
            facts.append("is_grad_on()")
        if self._obeys_autocast:
            facts.append(f"is_autocast_on() and in_force(values[{self._positions[0]}])")
        facts += (f"values[{i}].{name}" for i in self._positions for name in attributes)
        torch = sys.modules["torch"]
        self.facts = define(
            "facts",
            ["values"],
            f"return {', '.join(facts)}",
            default_float=torch.get_default_dtype,
            is_grad_on=torch.is_grad_enabled,
            is_autocast_on=torch._C._is_any_autocast_enabled,
            in_force=autocast.in_force,
        )


def _is_pytorchs(operation: Operation) -> bool:
    return operation.spelling is not None and operation.spelling.name.startswith("torch.")


def is_numpys(operation: Operation) -> bool:
    if operation.spelling:
        return not operation.spelling.name.startswith((".", "torch."))
    return type(operation.function) is np.ufunc and not operation.is_operator


def circumstances_of(tape: Tape, numbers: Sequence[Any], values: Sequence[Any]) -> Circumstances:
    arguments, read = values[: len(tape.arguments)], tape.read()
    return Circumstances(
        tuple(_sample(x if i in read else 0) for i, x in enumerate(arguments)),
        tuple(map(held_by, arguments)),
        tuple((type(number), _representative(number)) for number in numbers),
        default_float(),
        next(filter(None, map(autocast.in_force, arguments)), None),
    )


def translated(
    tape: Tape, numbers: Sequence[Any], values: Sequence[Any], as_numpy: bool = False
) -> Translation | None:
    """Gives None if only the undecorated function can give the result."""
    found = translation_in(
        tape, circumstances_of(tape, numbers, values)._replace(as_numpy=as_numpy)
    )
    if found is None:
        return None
    return found._replace(numbers=[*numbers, *found.numbers[len(numbers) :]])


@lru_cache(maxsize=256)
def translation_in(tape: Tape, circumstances: Circumstances) -> Translation | None:
    try:
        try:
            return Translator(tape, circumstances, not circumstances.as_numpy).run()
        except CannotTakeError:
            return Translator(tape, circumstances, follows_pytorch=False).run()
    except (NotFusedError, TypeError, ValueError, OverflowError):
        return None


def is_ambiguous(tape: Tape, circumstances: Circumstances) -> bool:
    """Tells if a tape means one thing to PyTorch, and another to NumPy."""
    own = translation_in(tape, circumstances)
    numpys = translation_in(tape, circumstances._replace(as_numpy=True))
    return own is None or numpys is None or own.tape != numpys.tape


def may_have_constants(tape: Tape, values: Sequence[Any]) -> bool:
    return any(constant_results(tape, {i}) for i in tape.read() if is_tensor(values[i]))


def constant_results(tape: Tape, with_grad: Set[int]) -> list[int]:
    """Lists the results that do not require grad, though the arguments at these positions do."""
    moving = {*with_grad}
    for slot, operation in tape.by_slot():
        dtype = dict(operation.options).get("dtype")
        is_integral = (
            operation.name == "astype" and dtype is not None and not dtypes.is_float(dtype)
        )
        is_cut = is_integral or operation.name in WITHOUT_GRAD
        if not is_cut and moving.intersection(operation.slots):
            moving.add(slot)
    return [i for i, slot in enumerate(tape.results) if moving and slot not in moving]


def saved_of(written: Any, node: Any) -> list[Any]:
    """Lists what a node of autograd's has saved of that tensor's memory."""
    if not is_tensor(written):
        return []
    address = written.untyped_storage().data_ptr()
    saved = getattr(node, "_raw_saved_tensors", ())
    plain = [x for x in saved if x.unpack_hook is None and is_tensor(x.data)]
    return [x for x in plain if x.data.untyped_storage().data_ptr() == address]


def copy_saved(written: Any, *nodes: Any) -> None:
    for node in nodes:
        for saved in saved_of(written, node):
            saved.register_hooks(lambda tensor: tensor.clone(), lambda copy: copy)


def default_float() -> np.dtype:
    return numpy_type("fuse", sys.modules["torch"].get_default_dtype())


def modes() -> tuple[Any, ...]:
    """Gives the settings of PyTorch's that can change what a formula does with any tensor."""
    torch = sys.modules["torch"]
    found = torch.get_default_dtype(), torch.is_grad_enabled()
    if not torch._C._is_any_autocast_enabled():
        return found
    devices = autocast.IN_FLOAT32
    return *found, *[torch.is_autocast_enabled(d) and torch.get_autocast_dtype(d) for d in devices]


def _sample(value: Any) -> Sample:
    """Types depend on the number of dimensions, but on no size."""
    sample = Sample.of(_representative(value) if dtypes.is_weak(value) else value)
    return sample._replace(shape=(1,) * len(sample.shape))


def _representative(number: Any) -> Any:
    if type(number) is not int:
        return type(number)(1)
    if is_huge(number):
        return number
    return 2 ** number.bit_length() - 1 if number >= 0 else -(2 ** (~number).bit_length())


def held_by(value: Any) -> Held:
    if not is_tensor(value):
        return Held.BY_NUMPY
    is_plain = value.is_cpu and value.layout == sys.modules["torch"].strided
    if not is_plain:
        return Held.UNREADABLE
    return Held.FOLLOWED if needs_grad(value) else Held.READABLE


def held_after(operation: Operation, operands: Iterable[Held]) -> Held:
    held = max(operands, key=attrgetter("value"))
    return Held.READABLE if held is Held.FOLLOWED and operation.name == "detach" else held


class Translator:
    """Copies a tape, with casts wherever PyTorch's types are not NumPy's."""

    def __init__(self, tape: Tape, circumstances: Circumstances, follows_pytorch: bool) -> None:
        self._tape, self._circumstances = tape, circumstances
        self._follows_pytorch = follows_pytorch
        self._rewrite, self._replay = Rewrite(tape), Replay(circumstances.samples)
        self._numbers = [number for _, number in circumstances.numbers]
        self._tensors: dict[int, Held] = {
            slot: held for slot, held in enumerate(circumstances.held) if held is not Held.BY_NUMPY
        }
        self._pairs: set[int] = set()  # of values and indices, as from `x.max(axis)`

    def run(self) -> Translation:
        for slot, original in self._tape.by_slot():
            operation = original._replace(operands=tuple(self._rewrite.operands(original)))
            self._rewrite.move(slot, self._translate(operation))
        tape = self._rewrite.finished()
        if not self._follows_pytorch:
            return Translation(tape, self._numbers)
        if self._pairs.intersection(tape.results):
            raise NotFusedError
        as_arrays = (i for i, slot in enumerate(tape.results) if slot not in self._tensors)
        return Translation(tape, self._numbers, tuple(as_arrays), follows_pytorch=True)

    def _translate(self, operation: Operation) -> int:
        if self._pairs.intersection(operation.slots):
            raise CannotTakeError
        if not any(slot in self._tensors for slot in operation.slots):
            return self._add(operation)
        if type(operation.function) not in (str, np.ufunc):
            return self._add(self._under_autocast(operation, operation.name))
        if _is_pytorchs(operation):
            return self._of_pytorch(operation)
        if not self._follows_pytorch:
            return self._add(operation)
        if operation.is_operator:
            return self._operator(operation)
        if operation.spelling and operation.spelling.name.startswith("."):
            return self._method(operation)
        if is_numpys(operation):
            return self._of_numpy(operation)
        if ("is_out", True) in operation.options:
            raise CannotTakeError
        return self._add(operation)

    def _operator(self, operation: Operation) -> int:
        arrays = [x for x in operation.slots if x not in self._tensors and self._node(x).ndim]
        if arrays:  # PyTorch declines, which leaves it to the array if that is on the right
            if operation.slots[0] in arrays or operation.name in COMPARISONS:
                raise CannotTakeError
            return self._of_numpy(operation)
        has_bool = any(self._node(slot).dtype == BOOL for slot in operation.slots)
        if has_bool and operation.name in ("subtract", "negative"):
            raise CannotTakeError
        if operation.name == "power":
            operation = self._under_autocast(operation, "pow")
        dtype = self._promoted(operation)
        if operation.name == "divide" and not dtypes.is_float(dtype):
            dtype = self._circumstances.default_float
        if operation.name in ("multiply", "divide") and dtypes.is_16_bit_float(dtype):
            operation = operation._replace(options=(*operation.options, ("keeps_numbers", True)))
        return self._add(self._converted(operation, dtype))

    def _method(self, operation: Operation) -> int:
        assert operation.spelling
        name, arguments, keywords = operation.spelling
        names, options = {*dict(keywords)}, dict(operation.options)
        most_by_position = {".clip": 3, ".round": 1}.get(name, 2)
        if name in (".astype", ".copy") or names & NUMPY_KEYWORDS:
            raise CannotTakeError
        if len(arguments) > most_by_position:
            raise CannotTakeError
        if name == ".clip":
            return self._add(self._converted(operation, self._promoted(operation)))
        x = self._node(operation.slots[0])
        if name in (".mean", ".var", ".std") and not x.is_float:
            raise CannotTakeError
        if options.get("axis") == ():  # which to PyTorch means every axis
            raise NotFusedError
        if name in (".any", ".all") and x.dtype == np.uint8:  # PyTorch then gives uint8
            raise NotFusedError
        if name == ".sum" and x.is_float:
            operation = self._under_autocast(operation, "trace")  # which is listed for its sum
        elif name == ".sum" and x.dtype.kind == "u":
            operation = self._converted(operation, np.dtype(np.int64))
        elif name in (".var", ".std") and "correction" not in names:
            self._numbers.append(1)
            operation = operation._replace(operands=(operation.operands[0], -len(self._numbers)))
        slot = self._add(operation)
        if name in (".max", ".min") and options["axis"] is not None:
            self._pairs.add(slot)
        return slot

    def _of_pytorch(self, operation: Operation) -> int:
        assert operation.spelling
        name = operation.spelling.name.removeprefix("torch.")
        operation = self._under_autocast(operation, "exp" if name == "reciprocal" else name)
        if name == "where":
            condition, *others = operation.operands
            branches = operation._replace(operands=tuple(others))
            dtype = self._promoted(branches)
            chosen = (self._cast(slot, dtype, operation.line) for slot in branches.slots)
            return self._add(operation._replace(operands=(condition, *chosen)))
        if type(operation.function) is np.ufunc:
            operation = self._converted(operation, self._promoted(operation))
        return self._add(operation)

    def _of_numpy(self, operation: Operation) -> int:
        """One of NumPy's or SciPy's functions reads the tensors as arrays."""
        name = operation.spelling.name if operation.spelling else ""
        for slot in filter(self._tensors.__contains__, operation.slots):
            if self._tensors[slot] is not Held.READABLE or dtypes.is_bfloat16(
                self._node(slot).dtype
            ):
                raise CannotTakeError
        if name != "numpy.copy" and name.removeprefix("numpy.") in NUMPY_ONLY:
            raise CannotTakeError
        y = self._add(operation)
        if name and not (name in WRAPPED and operation.slots[0] in self._tensors):
            del self._tensors[y]
        elif self._node(y).dtype == BOOL:  # as `Tensor.__array_wrap__` has it
            return self._cast(y, np.dtype(np.uint8), operation.line)
        return y

    def _under_autocast(self, operation: Operation, listed_as: str) -> Operation:
        state, (first, *others) = self._circumstances.autocast, operation.operands
        if state is None or first is None or dict(operation.options).get("dtype") is not None:
            return operation
        if listed_as == "pow" and first not in self._tensors:
            return operation
        name = state.result_type(listed_as, self._node(first).dtype.name)
        if name is None or (listed_as == "trace" and state.device == "cpu"):
            return operation
        first = self._cast(first, dtypes.named(name), operation.line)
        return operation._replace(operands=(first, *others))

    def _promoted(self, operation: Operation) -> np.dtype:
        """Arrays rank above tensors with no dimension, and those above numbers. A lower rank
        counts only with a higher kind, the kinds being bool, integer and float."""
        ranks: list[list[np.dtype]] = [[], [], []]
        for slot in operation.slots:
            x = self._node(slot)
            if slot in self._tensors:
                ranks[0 if x.ndim else 1].append(x.dtype)
            elif x.is_float:
                ranks[2].append(self._circumstances.default_float)
            else:
                ranks[2].append(BOOL if x.dtype == BOOL else np.dtype(np.int64))
        chosen, *lower = (reduce(_promote, rank) for rank in ranks if rank)
        for dtype in lower:
            chosen = dtype if _kind(dtype) > _kind(chosen) else chosen
        return chosen

    def _converted(self, operation: Operation, dtype: np.dtype) -> Operation:
        """Casts the operands. A Python number needs that only if no array's type decides."""
        operands = [*operation.operands]
        for position, slot in enumerate(operands):
            if slot is not None and self._node(slot).is_weak:
                cast(self._node(slot), dtype)  # which raises for an integer that PyTorch would wrap
            elif slot is not None and self._node(slot).dtype != dtype:
                operands[position] = self._cast(slot, dtype, operation.line)
        return operation._replace(operands=tuple(operands))

    def _cast(self, slot: int, dtype: np.dtype, line: int) -> int:
        return self._add(Operation("astype", (slot,), (("dtype", dtype),), line))

    def _add(self, operation: Operation) -> int:
        slot = self._rewrite.add(operation)
        self._replay.catch_up(self._rewrite.operations, self._numbers)
        held = {self._tensors[x] for x in operation.slots if x in self._tensors}
        if held:
            self._tensors[slot] = held_after(operation, held)
        return slot

    def _node(self, slot: int) -> Node:
        self._replay.catch_up(self._rewrite.operations, self._numbers)
        return self._replay.value(slot)


def _promote(a: np.dtype, b: np.dtype) -> np.dtype:
    if a == b:
        return a
    try:
        return numpy_type("fuse", sys.modules["torch"].promote_types(torch_type(a), torch_type(b)))
    except RuntimeError:  # it has no rule for the wide unsigned types
        raise CannotTakeError from None


def _kind(dtype: np.dtype) -> int:
    return 2 if dtypes.is_float(dtype) else 0 if dtype == BOOL else 1
