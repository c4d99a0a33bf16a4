"""Builds a plan, step by step. A job brings the copies before it and the totals after it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import numpy as np

from .. import dtypes
from ..arrays.device_array import DeviceArray, broadcast, is_array, unrepeated, view
from ..arrays.overlap import is_entangled, is_same
from ..kernels import matrix
from ..lanes.row import Program
from ..targets.cpu import runtime
from ..targets.job import Axes, Index, Input, Job, Output, Plan, Stride, Values, spread_out
from ..targets.steps import (
    Allocate,
    Call,
    Constant,
    Derive,
    Launch,
    Listing,
    Size,
    Step,
    View,
    samples_of,
)
from ..targets.walk import Walk, type_of
from . import running

BOOL = np.dtype(bool)


class Steps:
    """A plan that is being built. A method adds steps, and gives the slots of what they make.

    `values` has a sample for each slot. As for any planner, the plan may depend only on what a
    fingerprint holds of them. If any of the call's values is on a GPU, all the work is done there.
    """

    def __init__(self, values: Values) -> None:
        self.values = [*spread_out(values)]
        self._given = len(self.values)
        self._is_on_gpu = DeviceArray in map(type, self.values)
        self._steps: list[Step] = []
        self._scalars: set[int] = set()

    def constant(self, value: Any) -> int:
        return self._add(Constant(value))

    def size(self, slot: int, dimension: int) -> int:
        """Takes the length of a dimension, as a Python integer."""
        return self._add(Size(slot, dimension % self.values[slot].ndim))

    def check(self, function: Callable[..., Any], *slots: int) -> None:
        """Calls a function that may raise. A 0-d result of a job reaches it as an array."""
        self._add(Call(function, slots))

    def derive(self, function: Callable[..., Any], *slots: int) -> int:
        """Calls a function that has no effect, such as one that takes a view.

        The call's fingerprint must settle the fingerprint of what it gives.
        """
        return self._add(Derive(function, slots))

    def view(self, function: Callable[..., Any], *slots: int) -> int:
        """Derives a view of the first slot's array, for a job. It may raise, for bad layouts."""
        return self._add(View(function, slots))

    def empty_like(
        self, slot: int, dtype: np.dtype, order: str = "K", without: Sequence[int] = ()
    ) -> int:
        """Allocates an array of another's shape, less the dimensions that it is `without`."""
        model = self.values[slot]
        kept = [d for d in range(getattr(model, "ndim", 0)) if d not in without]
        outermost_first = [*range(len(kept))]
        if order == "K" and kept and not model.flags.c_contiguous:
            outermost_first.sort(key=lambda d: -abs(model.strides[kept[d]]))
        shape = tuple(Size(slot, dimension) for dimension in kept)
        return self._add(Allocate(dtype, shape, tuple(outermost_first), self._is_on_gpu))

    def empty_spanning(self, slots: Sequence[int], dtype: np.dtype) -> int:
        """Allocates an array in C order. Each size is the first of those arrays' that is not 1."""
        sizes: dict[int, Size] = {}
        for slot in slots:
            shape = self.values[slot].shape
            for dimension, length in enumerate(shape):
                if length != 1:
                    sizes.setdefault(dimension - len(shape), Size(slot, dimension))
        ndim = max(self.values[slot].ndim for slot in slots)
        spanned = tuple(sizes.get(axis, 1) for axis in range(-ndim, 0))
        return self._add(Allocate(dtype, spanned, tuple(range(ndim)), self._is_on_gpu))

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype) -> int:
        if not self._is_on_gpu:  # NumPy leaves it to the system, which clears only what is touched
            return self.derive(partial(np.zeros, shape, dtype))
        return self._add(Allocate(dtype, shape, tuple(range(len(shape))), True, is_zeroed=True))

    def cast(self, slot: int, dtype: np.dtype, target: str | None = None) -> int:
        """Makes a new array of `dtype`, in the same order."""
        if _kernel_casts(type_of(self.values[slot]), dtype):
            return self.launch(_copying(Input(slot, dtype), Output(dtype), target))[0]
        result = self.empty_like(slot, dtype)
        self.copy(slot, result)
        return result

    def copy(
        self, source: int, out: int, mask: int | None = None, target: str | None = None
    ) -> None:
        """Does what ``np.copyto(out, source, "unsafe", mask)`` does, in either memory."""
        have, want = type_of(self.values[source]), type_of(self.values[out])
        where = None if mask is None else Input(mask, BOOL)
        if _kernel_casts(have, want) or (self._is_on_gpu and not self._is_resident(source)):
            dtype = dtypes.native(want)
            job = _copying(Input(source, dtype), Output(dtype, position=out), target)
            self.launch(replace(job, mask=where))
        elif not self._is_on_gpu:
            self.check(_copy_on_host, source, out, self.constant(True) if mask is None else mask)
        elif want.kind == "c":
            real, imaginary = self.parts(source) if have.kind == "c" else (source, self.constant(0))
            out_real, out_imaginary = self.parts(out)
            self.copy(real, out_real, mask)
            self.copy(imaginary, out_imaginary, mask)
        elif want == BOOL:
            real, imaginary = self.parts(source)
            either = {"cond": real, "x": self.constant(True), "y": imaginary}
            inputs = {name: Input(slot, BOOL) for name, slot in either.items()}
            outputs = {"result": Output(BOOL, position=out)}
            self.launch(Job.named(Program(matrix.select), BOOL, inputs, outputs, mask=where))
        else:
            self.copy(self.parts(source)[0], out, mask)

    def parts(self, slot: int) -> list[int]:
        """Takes views of the real and the imaginary part."""
        return [self.derive(partial(view, rearrange=part), slot) for part in (np.real, np.imag)]

    def launch(self, job: Job) -> list[int]:
        """Runs a job whose positions are slots. Gives those of its outputs and then its sums."""
        job = self._with_reachable_inputs(job)
        walk = self._walk(job)
        if copies := self._copies_needed(walk):
            return self.launch(_reading(job, copies))
        if any(self._is_unreachable(output, walk) for output in job.outputs):
            return self._through_temporaries(job)
        self._start(walk)
        count = len(job.outputs)
        results = walk.results[:] if walk.finishes_sums else walk.results[:count]
        for number, output in enumerate(() if walk.finishes_sums else job.sums):
            partial_sums, errors = walk.results[count + 2 * number :][:2]
            results += self.launch(_adding(output, partial_sums, errors, walk))
        if job.gives_scalars:
            self._scalars.update(slot for slot in results if slot >= len(walk.values))
        return results

    def giving(self, results: int | Sequence[int]) -> Plan:
        """Ends the plan. It gives the value in one slot, or a tuple of those in several."""
        slots = (results,) if isinstance(results, int) else tuple(results)
        gives_tuple, scalars = not isinstance(results, int), frozenset(self._scalars)
        listing = Listing(self._given, tuple(self._steps), slots, gives_tuple, scalars)
        return running.plan_of(listing, self.values)

    def as_scalar(self, slot: int) -> int:
        """Has the plan give a scalar in place of a 0-d array, as NumPy's functions do."""
        self._scalars.add(slot)
        return slot

    def _add(self, step: Step) -> int:
        self._steps.append(step)
        self.values += samples_of(step, self.values)
        return len(self.values) - 1

    def _is_resident(self, slot: int) -> bool:
        return type(self.values[slot]) is DeviceArray

    def _native_type(self, slot: int) -> np.dtype:
        return dtypes.native(type_of(self.values[slot]))

    def _walk(self, job: Job) -> Walk:
        values = (*self.values, ())
        if self._is_on_gpu or job.target == "cuda":
            from ..targets.cuda import launcher  # here, so that the CPU never pays for it

            return launcher.walk(job, values)
        return runtime.walk(job, values)

    def _start(self, walk: Walk) -> None:
        """Allocates the walk's new arrays, and runs its kernel."""
        for new in walk.new:
            shape = tuple(_size_along(axis, walk) for axis in new.axes)
            order = new.outermost_first
            self._add(Allocate(new.dtype, shape, order, self._is_on_gpu, new.is_zeroed))
        if walk.job.target == "cuda" and not self._is_on_gpu:
            visit = running.Visit(walk, _plan_kernel)
            self.check(visit, *visit.slots)
        else:
            self._add(Launch(walk, self._is_on_gpu))

    def _with_reachable_inputs(self, job: Job) -> Job:
        """Narrows each integer that is too long for a kernel, and uploads each host array."""
        replacements: dict[Any, Any] = {}
        for source in (*job.inputs, job.mask):
            if not isinstance(source, Input) or self._is_resident(source.position):
                continue
            slot, value = source.position, self.values[source.position]
            if is_huge(value):  # such a call has no fingerprint, so its plan serves it alone
                slot = self.constant(narrowed(value, source.dtype))
            elif self._is_on_gpu:
                if not _kernel_casts(type_of(value), source.dtype):
                    slot = self.derive(partial(_cast_on_host, dtype=source.dtype), slot)
                if np.size(value) != 1:  # a single number travels with the launch
                    slot = self._upload(slot)
            if slot != source.position:
                replacements |= _moved(job, source, slot)
        return _reading(job, replacements)

    def _upload(self, slot: int) -> int:
        mirror = self.empty_like(slot, self._native_type(slot), "C")
        self.check(lambda array, mirror: mirror.device.fill(mirror, array), slot, mirror)
        return mirror

    def _is_unreachable(self, operand: Input | Output, walk: Walk) -> bool:
        if operand.position is None:
            return False
        is_castable = _kernel_casts(type_of(self.values[operand.position]), operand.dtype)
        return operand.position in walk.scattered or not is_castable

    def _is_overwritten(self, source: Input, job: Job) -> bool:
        array = self.values[source.position]
        is_read_once = source is not job.mask or len(job.outputs) == 1
        for output in job.outputs:
            if output.position is None or not is_array(array):
                continue
            out = self.values[output.position]
            is_in_step = is_read_once and is_same(array, out)
            if is_in_step and _agree(output.axes, source.axes, out.shape):
                continue
            if is_entangled(array, out) or is_same(array, out):
                return True
        return False

    def _copies_needed(self, walk: Walk) -> dict[Any, Any]:
        """Copies each input that the kernel cannot read as it lies. Gives their replacements."""
        job, copies = walk.job, dict[Any, Any]()
        indexed = {source.position for source in job.inputs if isinstance(source, Stride)}
        for source in (*job.inputs, job.mask):
            if source in copies:
                continue
            if isinstance(source, Index) and source in walk.scattered:
                copies[source] = self._written_out(source, source.dtype, walk)
            if not isinstance(source, Input):
                continue
            if not (self._is_unreachable(source, walk) or self._is_overwritten(source, job)):
                continue
            slot, native = source.position, self._native_type(source.position)
            if slot in indexed:
                whole = self.empty_like(slot, native, "C")
                self.copy(slot, whole, target=job.target)
                copies |= _moved(job, source, whole)
            elif not _kernel_casts(type_of(self.values[slot]), source.dtype):
                copies[source] = source._replace(position=self.cast(slot, source.dtype))
            elif slot in walk.scattered:
                stored = source._replace(dtype=native)
                copies[source] = self._written_out(stored, source.dtype, walk)
            else:
                copies[source] = source._replace(position=self._copied_apart(slot, job.target))
        return copies

    def _copied_apart(self, slot: int, target: str | None) -> int:
        """Copies an array, though not the repeats along the axes that it is broadcast along."""
        dtype = self._native_type(slot)
        if all(self.values[slot].strides):
            return self.cast(slot, dtype, target)
        copy = self.cast(self.derive(unrepeated, slot), dtype, target)
        return self.derive(lambda copy, model: broadcast(copy, model.shape), copy, slot)

    def _written_out(self, source: Input | Index, read_as: np.dtype, walk: Walk) -> Input:
        """Writes an input out along the whole of every loop that it has a part in."""
        if isinstance(source, Index):
            own, measured = {source.axis}, set[int]()
        else:
            ndim = self.values[source.position].ndim
            laid = range(-ndim, 0) if source.axes is None else source.axes
            sizes = zip(laid, self.values[source.position].shape, strict=True)
            own = measured = {axis for axis, size in sizes if axis is not None and size != 1}
        axes = tuple(sorted(axis for loop in walk.loops if own.intersection(loop) for axis in loop))
        # These inputs only give sizes.
        models: list[Input] = []
        for axis in sorted((set(axes) - measured) & walk.measured.keys()):
            slot, dimension = walk.measured[axis]
            model = self.values[slot]
            along = tuple(axis if d == dimension else None for d in range(model.ndim))
            models.append(Input(slot, type_of(model), along))
        job = _copying(source, Output(source.dtype, axes), walk.job.target)
        fixed = enumerate(walk.job.shape, -len(walk.job.shape))
        shape = tuple(size if axis in axes else 1 for axis, size in fixed)
        job = replace(job, inputs=(source, *models), shape=shape, order=tuple(walk.order))
        return Input(self.launch(job)[0], read_as, axes)

    def _through_temporaries(self, job: Job) -> list[int]:
        outputs = tuple(output._replace(position=None) for output in job.outputs)
        results = self.launch(replace(job, outputs=outputs, mask=None))
        # A copy, since the mask may be one of the outputs.
        mask = None if job.mask is None else self.cast(job.mask.position, BOOL)
        for number, output in enumerate(job.outputs):
            if output.position is not None:
                self.copy(results[number], output.position, mask, job.target)
                results[number] = output.position
        return results


def _plan_kernel(job: Job, values: Values) -> Plan:
    """Plans a job's kernel alone. It gives the outputs and the sums."""
    steps = Steps(values)
    walk = steps._walk(job)
    steps._start(walk)
    return steps.giving(walk.results)


def _size_along(axis: int | None, walk: Walk) -> Size | int:
    if axis is None:
        return 1
    return Size(*walk.measured[axis]) if axis in walk.measured else walk.shape.get(axis, 1)


def _reading(job: Job, replacements: Mapping[Any, Any]) -> Job:
    """Gives the job with these inputs in place of its own."""
    inputs = tuple(replacements.get(source, source) for source in job.inputs)
    return replace(job, inputs=inputs, mask=replacements.get(job.mask, job.mask))


def _moved(job: Job, source: Input, slot: int) -> dict[Any, Any]:
    """Gives the replacements that read an input from another slot, with that array's strides."""
    strides = [stride for stride in job.inputs if isinstance(stride, Stride)]
    if not any(stride.position == source.position for stride in strides):
        return {source: source._replace(position=slot)}
    readers = [reader for reader in (*job.inputs, job.mask) if isinstance(reader, Input | Stride)]
    return {r: r._replace(position=slot) for r in readers if r.position == source.position}


def _copying(source: Input | Index, output: Output, target: str | None) -> Job:
    program = Program(matrix.copy)
    return Job(program, output.dtype, (source,), (output,), target, gives_scalars=False)


def _adding(output: Output, partial_sums: int, errors: int, walk: Walk) -> Job:
    """Makes the job that adds up what each piece of a walk has left of one sum."""
    wide = dtypes.wide_type(output.dtype)
    ndim = len(walk.axes if output.axes is None else output.axes)
    inputs = Input(partial_sums, output.dtype), Input(errors, output.dtype)
    result = Output(output.rounded_to or output.dtype, tuple(range(-ndim, 0)))
    program, target = Program(matrix.total, dtype=wide), walk.job.target
    return Job(program, wide, inputs, (result,), target, row=(-ndim - 1,), gives_scalars=False)


def _agree(first: Axes | None, second: Axes | None, shape: tuple[int, ...]) -> bool:
    """Do they lay an array's dimensions along the same axes?"""
    laid = (range(-len(shape), 0) if axes is None else axes for axes in (first, second))
    return all(i == j or extent == 1 for i, j, extent in zip(*laid, shape, strict=True))


def _kernel_casts(have: np.dtype, want: np.dtype) -> bool:
    if have == want and have.isnative:
        return dtypes.is_number(have)
    return dtypes.is_real(have) and dtypes.is_real(want)


def _copy_on_host(source: Any, out: np.ndarray, mask: Any) -> None:
    with np.errstate(all="ignore"):
        np.copyto(out, source, "unsafe", mask)


def _cast_on_host(value: Any, dtype: np.dtype) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(value).astype(dtype)


def is_huge(value: Any) -> bool:
    return type(value) is int and not -(2**63) <= value < 2**63


def narrowed(value: int, dtype: np.dtype) -> Any:
    """Gives the nearest number of this type to a huge integer."""
    if dtype.kind in "iu":
        return dtype.type(min(max(value, np.iinfo(dtype).min), np.iinfo(dtype).max))
    if value.bit_length() < 1024:
        return float(value)
    return inf if value > 0 else -inf
