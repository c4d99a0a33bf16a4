"""The values of a formula while it runs, and what can be known of one before it is computed."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes
from ..arrays.kinds import is_container, is_on_gpu, is_sparse
from ..arrays.tensors import is_tensor
from ..containers.autocast import Autocast, in_force
from ..definition import Argument, Role
from . import replay, tensors
from .graph import ordered
from .libraries import has_own_rules
from .replay import Sample
from .tape import Operation, Tape
from .tensors import Held

# NumPy gives a scalar in place of a 0-d array, except from these.
KEEP_ARRAYS = {"where", "select", "asarray", "full_like", "index"}
_serial_numbers = count()


class Form(NamedTuple):
    """A value's type and shape, as a kernel would have them."""

    sample: Sample
    kind: Any  # its class, or None if only its own library can tell
    held: Held = Held.BY_NUMPY
    autocast: Autocast | None = None
    is_impossible: bool = False  # the undecorated function could not compute it from tensors

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sample.shape

    @property
    def is_array(self) -> bool:
        """Tells if it has dimensions, and a kernel can write to it as its library would."""
        return bool(self.shape) and self.kind not in (None, list, tuple, range)


class Value:
    """It is either *real*, or *pending*: an operation on other values, not yet computed."""

    __slots__ = (
        "__weakref__",
        "form",
        "operands",
        "operation",
        "real",
        "serial",
        "slot",
        "sources",
        "whole",
    )

    def __init__(self, real: Any = None, slot: int | None = None) -> None:
        self.real = real
        self.slot = slot  # in the script, or None for a number that the body spelled out
        self.operation: Operation | None = None
        self.operands: tuple[Value | None, ...] = ()
        self.form: Form | None = None  # until it is asked for
        # The positions of the Python numbers that it comes of, if it comes of nothing else.
        self.sources: frozenset[int] = frozenset()
        self.whole: Value | None = None  # the tensor of which it is a view, if it is one
        self.serial = next(_serial_numbers)

    @classmethod
    def pending(cls, operation: Operation, operands: tuple[Value | None, ...]) -> Value:
        value = cls()
        value.operation, value.operands = operation, operands
        return value

    @property
    def is_pending(self) -> bool:
        return self.operation is not None

    def below(self) -> list[Value]:
        return [operand for operand in self.operands if operand is not None]

    def become(self, real: Any, slot: int | None) -> None:
        self.real, self.slot, self.form = real, slot, None
        self.operation, self.operands = None, ()


def ancestry(values: Iterable[Value]) -> list[Value]:
    """Lists them and all that they come of, in the order in which they were made."""
    return sorted(ordered(values, Value.below), key=lambda value: value.serial)


def are_equal(one: Value | None, other: Value | None) -> bool:
    """Tells if both are made in the same way, as ``~mask`` is wherever that is written."""
    pairs = [(one, other)]
    for a, b in pairs:
        if a is b:
            continue
        if a is None or b is None:
            return False
        if a.operation and b.operation:
            if (a.operation.function, a.operation.options) != (
                b.operation.function,
                b.operation.options,
            ):
                return False
            pairs += zip(a.operands, b.operands, strict=True)
        elif a.is_pending or b.is_pending or a.slot != b.slot or repr(a.real) != repr(b.real):
            return False
    return True


def is_data(value: Any) -> bool:
    """Tells if it is an array of some library, or a number."""
    if isinstance(value, np.ndarray | np.generic | int | float):
        return True
    return not isinstance(value, type) and (
        is_container(value) or is_on_gpu(value) or is_sparse(value)
    )


def form_of(value: Value, as_numpy: bool = False) -> Form:
    """Raises a TypeError or a ValueError if no kernel could compute it.

    If it is not known yet, it is found `as_numpy` would have it, or else as tensors would.
    """
    if value.form is None:
        for lower in ordered([value], lambda v: () if v.form else v.below()):
            if lower.form is None:
                lower.form = (
                    _of_pending(lower, as_numpy) if lower.operation else _of_real(lower.real)
                )
    assert value.form is not None
    return value.form


def _of_real(real: Any) -> Form:
    kind = type(real)
    if kind is np.ndarray:
        form = Form(Sample(dtypes.native(real.dtype), real.shape), kind)
    elif is_tensor(real) and not has_own_rules(real) and not is_sparse(real):
        form = Form(Sample.of(real), kind, tensors.held_by(real), in_force(real))
    elif has_own_rules(real):
        form = Form(Sample.of(real), None)
    elif is_data(real) or kind in (list, tuple, range):
        form = Form(Sample.of(real), kind)
    else:
        form = Form(Sample.of(real), None)
    if not dtypes.is_real(form.sample.dtype):
        raise TypeError(f"a kernel cannot read {form.sample.dtype}; it takes {dtypes.ACCEPTED}")
    return form


def _of_pending(value: Value, as_numpy: bool) -> Form:
    assert value.operation is not None
    forms = tuple([operand and operand.form for operand in value.operands])
    is_of_tensors = any(form and form.held is not Held.BY_NUMPY for form in forms)
    default_float = tensors.default_float() if is_of_tensors else None
    return _of_result(value.operation._replace(line=0), forms, default_float, as_numpy)


@lru_cache(maxsize=4096)
def _of_result(
    operation: Operation, forms: tuple[Form | None, ...], default_float: Any, as_numpy: bool
) -> Form:
    """Types a tape of this one operation."""
    present = [form for form in forms if form is not None]
    places = iter(range(len(present)))
    operation = operation._replace(operands=tuple(form and next(places) for form in forms))
    arguments = tuple(Argument(f"x{i}", Role.OPERAND) for i in range(len(present)))
    tape = Tape("formula", "", arguments, (operation,), (len(present),), False)
    samples, numbers = tuple(form.sample for form in present), list[Any]()
    held, kind = Held.BY_NUMPY, _kind_of_result(present)
    autocast = next((form.autocast for form in present if form.autocast), None)
    is_impossible = False
    if default_float is not None:
        holders = tuple(form.held for form in present)
        held = tensors.held_after(operation, holders)
        circumstances = tensors.Circumstances(
            samples, holders, (), default_float, autocast, as_numpy
        )
        translation = tensors.translation_in(tape, circumstances)
        if translation is None:  # such as the values and indices from ``x.max(1)``
            kind = None
        else:
            tape, numbers = translation.tape, translation.numbers
            is_impossible = not translation.follows_pytorch
            if translation.as_arrays:
                held, kind = Held.BY_NUMPY, np.ndarray
            elif kind is not None:
                kind = sys.modules["torch"].Tensor
    typed = replay.Replay(samples)
    typed.catch_up(tape.operations, numbers)
    y = typed.value(tape.results[0])
    if y.is_weak:
        kind = float if y.is_float else bool if y.dtype.kind == "b" else int
    elif kind is np.ndarray and not y.shape:
        copies_array = operation.name == "astype" and present[0].kind is np.ndarray
        kind = kind if operation.name in KEEP_ARRAYS or copies_array else y.dtype.type
    return Form(Sample(y.dtype, y.shape, y.is_weak), kind, held, autocast, is_impossible)


def _kind_of_result(operands: list[Form]) -> Any:
    kinds = [form.kind for form in operands]
    if None in kinds:
        return None
    of_numpy = (np.ndarray, np.generic, int, float, list, tuple, range)
    return next((kind for kind in kinds if not issubclass(kind, of_numpy)), np.ndarray)
