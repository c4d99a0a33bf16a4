"""Takes a job over arrays from inside compiled code, where sizes are known only when it runs.

This is not `@njit` code because Numba takes seconds to compile its own broadcasting.
"""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from ..kernels import matrix
from ..lanes import Lanes, Mask, maximum, minimum, where
from ..lanes.control import WORD, Words, call, counting, on_stack, when
from ..lanes.jit import STRICT
from ..lanes.row import Program
from ..lanes.shield import shielded
from ..lanes.values import INDEX
from ..targets.cpu.layouts import for_any_row
from ..targets.cpu.rows import define_kernel
from ..targets.job import Count, Index, Input, Job, Output, Stride
from ..targets.kernel import Kernel, Operand
from ..targets.walk import Spacing
from .numbers import define

THROUGH_A_COPY = """if is_entangled(values):
    result = {new}
    walk(values, shape, (result,))
    copy((result,), shape, (values[-1],))
    return values[-1]"""


class View(NamedTuple):
    """An array or a number. A dimension of one element has a stride of 0."""

    address: Lanes
    stored: np.dtype
    shape: list[Lanes]
    strides: list[Lanes]

    def along(self, axes: Any) -> dict[int, tuple[Lanes, Lanes]]:
        """Gives the extent and stride on each of the `axes`, which are by default the last."""
        axes = range(-len(self.shape), 0) if axes is None else axes
        triples = zip(axes, self.shape, self.strides, strict=True)
        return {axis: (extent, stride) for axis, extent, stride in triples if axis is not None}


def on_arrays(name: str, job: Job, kinds: Sequence[Any]) -> Any:
    """Compiles ``run(values)``."""
    arrays = [kind for kind in kinds if isinstance(kind, types.Array)]
    ndim = max((kind.ndim for kind in arrays), default=0)
    rank = max(ndim, 1)
    is_fortran = {kind.layout for kind in arrays if kind.ndim > 1} == {"F"}
    if len(job.row or ()) > 1:
        raise TypeError(f"{name}: in @njit it works along one axis")
    if job.row is None and len(job.outputs) > 1:
        raise TypeError(f"{name}: in @njit it takes scalars only; call it in a loop")

    def new(output: Output, maker: str = "empty") -> str:
        axes = range(-ndim, 0) if output.axes is None else output.axes
        extents = ["1, " if axis is None else f"shape[{axis}], " for axis in axes]
        shape, kind = "".join(extents[:: -1 if is_fortran else 1]), output.dtype.type.__name__
        return f"np.{maker}(({shape}), np.{kind})" + (".T" if is_fortran else "")

    lines, written, results = ["shape = shape_of(values)"], [], []
    for i, output in enumerate(job.outputs):
        if output.position is not None:
            lines += THROUGH_A_COPY.format(new=new(output)).splitlines()
        lines.append(f"r{i} = {new(output) if output.position is None else 'values[-1]'}")
        written.append(f"r{i}")
        results.append(f"r{i}")
    for i, output in enumerate(job.sums):
        lines.append(f"s{i}, e{i} = {new(output, 'zeros')}, {new(output, 'zeros')}")
        written += [f"s{i}", f"e{i}"]
        kind = (output.rounded_to or output.dtype).type.__name__
        results.append(f"(s{i} + e{i}).astype(np.{kind})")
    lines += [f"walk(values, shape, ({', '.join(written)},))", f"return {', '.join(results)}"]
    first = (*job.outputs, *job.sums)[0]
    copying = Job(Program(matrix.copy), first.dtype, (Input(0, first.dtype, first.axes),), (first,))
    helpers = {"walk": _walker(job, rank, is_fortran), "copy": _walker(copying, rank, is_fortran)}
    helpers |= {"shape_of": _shape_finder(name, job, rank), "is_entangled": _is_entangled}
    return njit(**STRICT)(define("run", ["values"], *lines, np=np, **helpers))


def _views(context: Any, builder: Any, kinds: Any, packed: Any) -> list[Any]:
    def view(kind: Any, value: Any) -> View | None:
        kind = types.unliteral(kind)
        if isinstance(kind, types.NoneType):
            return None
        if not isinstance(kind, types.Array):
            data = context.get_value_as_data(builder, kind, value)
            place = cgutils.alloca_once_value(builder, data)
            return View(Lanes.of(builder, builder.ptrtoint(place, WORD)), as_dtype(kind), [], [])
        array = context.make_array(kind)(context, builder, value)
        shape, steps = (_lanes(builder, part, kind.ndim) for part in (array.shape, array.strides))
        strides = [where(extent == 1, 0, step) for extent, step in zip(shape, steps, strict=True)]
        address = Lanes.of(builder, builder.ptrtoint(array.data, WORD))
        return View(address, as_dtype(kind.dtype), shape, strides)

    return [*map(view, kinds, cgutils.unpack_tuple(builder, packed))]


def _lanes(builder: Any, packed: Any, count: int) -> list[Lanes]:
    return [Lanes.of(builder, item) for item in cgutils.unpack_tuple(builder, packed, count)]


def _all_equal(left: Iterable[Lanes], right: Iterable[Lanes], start: Mask) -> Mask:
    return reduce(and_, (a == b for a, b in zip(left, right, strict=True)), start)


def _shape_finder(name: str, job: Job, rank: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
        def require(holds: Mask, message: str) -> None:
            with when(~holds, likely=False):
                context.call_conv.return_user_exc(builder, ValueError, (f"{name}: {message}",))

        views = _views(context, builder, signature.args[0], arguments[0])
        operands = [
            (operand, views[operand.position].along(operand.axes))
            for operand in (*job.inputs, *job.outputs)
            if isinstance(operand, Input | Output) and operand.position is not None
        ]
        shape = [Lanes.constant(builder, 1)] * rank
        for _, dimensions in operands:
            for axis, (extent, _) in dimensions.items():
                shape[axis] = where(shape[axis] == 1, extent, shape[axis])
        for operand, dimensions in operands:
            for axis, (extent, _) in dimensions.items():
                is_whole = extent == shape[axis]
                if isinstance(operand, Output):
                    require(is_whole, "out must have the shape that the inputs broadcast to")
                else:
                    require(is_whole | (extent == 1), "the shapes must broadcast together")
        return context.make_tuple(builder, signature.return_type, [size.value for size in shape])

    return intrinsic(lambda typing, values: (types.UniTuple(types.intp, rank)(values), emit))


@intrinsic
def _is_entangled(typing: Any, values: Any) -> Any:
    """Could writing the last value change another before it is read?"""

    def bounds(view: View) -> tuple[Lanes, Lanes]:
        reaches = [(n - 1) * stride for n, stride in zip(view.shape, view.strides, strict=True)]
        low = sum((minimum(reach, 0) for reach in reaches), view.address)
        high = sum((maximum(reach, 0) for reach in reaches), view.address)
        return low, high + view.stored.itemsize

    def emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
        *inputs, out = filter(None, _views(context, builder, values, arguments[0]))
        (start, end), risks = bounds(out), []
        for view in inputs:
            low, high = bounds(view)
            risks.append((low < end) & (start < high))
            if view.stored == out.stored and len(view.shape) == len(out.shape):
                risks[-1] &= ~_all_equal(view.strides, out.strides, view.address == out.address)
        return reduce(or_, risks).value

    return types.boolean(values), emit


def _walker(job: Job, rank: int, is_fortran: bool) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> None:
        values = _views(context, builder, signature.args[0], arguments[0])
        written = _views(context, builder, signature.args[2], arguments[2])
        shape, operands, places = _lanes(builder, arguments[1], rank), [], []
        zero, axes = shape[0].like(0), [*range(-rank, 0)][:: -1 if is_fortran else 1]
        row = job.row[0] if job.row else axes[-1]
        outputs = [*job.outputs, *(total for total in job.sums for _ in range(2))]
        views = [*[None] * len(job.inputs), *written]
        for source, view in zip((*job.inputs, *outputs), views, strict=True):
            if isinstance(source, Input | Output):
                view = view or values[source.position or 0]
                strides = {axis: stride for axis, (_, stride) in view.along(source.axes).items()}
                operand, address = Operand(source.dtype, view.stored, Spacing.ANY), view.address
            else:
                strides = {source.axis: zero + 1} if isinstance(source, Index) else {}
                dtype = getattr(source, "dtype", INDEX)
                operand = Operand(dtype, dtype, Spacing.ANY, is_virtual=True)
                address = _virtual(source, values, shape)
            is_constant = not strides if job.row is None else row not in strides
            along = Spacing.NONE if is_constant else Spacing.ANY
            across = Spacing.ANY if strides else Spacing.NONE
            operands.append(operand._replace(along=along, across=across))
            places.append((address, {axis: strides.get(axis, zero) for axis in axes}))
        kernel = Kernel(
            job.program, tuple(operands), len(job.outputs), len(job.sums), names=job.names
        )
        name = builder.module.get_unique_name("kernel")
        shielded(lambda: define_kernel(kernel, for_any_row(job), builder.module, name))
        builder.module.globals[name].linkage = "internal"

        length, steps = shape[row], [strides[row] for _, strides in places]
        extents = {axis: shape[axis] for axis in axes if axis != row}
        for axis in reversed(extents) if job.row is None else ():
            # An axis that carries on where the run ends joins it. A run of one can go on any way.
            outer = [strides[axis] for _, strides in places]
            steps = [where(length == 1, a, b) for a, b in zip(outer, steps, strict=True)]
            joins = _all_equal([step * length for step in steps], outer, zero == 0)
            length = where(joins, length * extents[axis], length)
            extents[axis] = where(joins, 1, extents[axis])
        frame = Words(on_stack(builder, 8 * (2 + 3 * len(places))))
        frame[0], frame[1] = 1, length
        with ExitStack() as loops:
            indices = {
                axis: loops.enter_context(counting(0, extent)) for axis, extent in extents.items()
            }
            for i, ((address, strides), step) in enumerate(zip(places, steps, strict=True)):
                start = sum((index * strides[axis] for axis, index in indices.items()), address)
                frame[3 * i + 2], frame[3 * i + 3], frame[3 * i + 4] = start, 0, step
            with when(call(name, frame.address) != 0, likely=False):
                context.call_conv.return_user_exc(builder, MemoryError, ())

    return intrinsic(
        lambda typing, values, shape, written: (types.void(values, shape, written), emit)
    )


def _virtual(operand: Index | Count | Stride, values: Sequence[View], shape: list[Lanes]) -> Lanes:
    if isinstance(operand, Stride):
        return values[operand.position].strides[operand.dimension]
    if isinstance(operand, Count):
        return reduce(Lanes.__mul__, (shape[axis] for axis in operand.axes), shape[0].like(1))
    return shape[0].like(0)
