"""Drives the SIMD loop over arrays from inside compiled code, where NumPy cannot.

This is IR and not `@njit` code because Numba takes seconds to compile its own broadcasting.
"""

from collections.abc import Iterable, Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import extents_may_overlap, get_array_memory_extents

from ..lanes import Lanes, scalar
from ..lanes.jit import STRICT
from .kernel import Kernel, Stream
from .loop import define_loop
from .operand import ADDRESS, INDEX


class View(NamedTuple):
    """An array or a number, with leading axes added and a stride of 0 wherever it broadcasts."""

    data: ir.Value
    shape: list[ir.Value]
    strides: list[ir.Value]


@scalar
def _unchanged(x: Lanes) -> Lanes:
    return x


@cache
def on_arrays(name: str, kernel: Kernel, kinds: tuple[Any, ...], out_kind: Any) -> Any:
    """A compiled ``run(inputs, out)``. Without an `out_kind`, it allocates the result."""
    arrays = [kind for kind in (*kinds, out_kind) if isinstance(kind, types.Array)]
    shape_of = _shape_finder(name, max(kind.ndim for kind in arrays))
    fill, dtype = _walker(kernel), kernel.result.type
    copy = _walker(Kernel(_unchanged, kernel.result, (Stream(kernel.result),), kernel.result))

    def into_out(inputs: Any, out: Any) -> Any:
        shape = shape_of(inputs, out)
        if _is_entangled(inputs, out):
            result = np.empty(shape, dtype)
            fill(inputs, result)
            copy((result,), out)
        else:
            fill(inputs, out)
        return out

    def in_c_order(inputs: Any, out: None) -> Any:
        result = np.empty(shape_of(inputs, out), dtype)
        fill(inputs, result)
        return result

    def in_fortran_order(inputs: Any, out: None) -> Any:
        result = np.empty(shape_of(inputs, out)[::-1], dtype).T
        fill(inputs, result)
        return result

    fortran = {kind.layout for kind in arrays if kind.ndim > 1} == {"F"}
    allocating = in_fortran_order if fortran else in_c_order
    return njit(**STRICT)(allocating if out_kind is None else into_out)


def _views(
    context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[Any], rank: int
) -> list[View]:
    """The inputs of a call ``(inputs, out)``, and then `out` unless it is None."""

    def view(kind: Any, value: ir.Value) -> View:
        if not isinstance(kind, types.Array):
            place = cgutils.alloca_once_value(
                builder, context.get_value_as_data(builder, kind, value)
            )
            return View(builder.bitcast(place, ADDRESS), [INDEX(1)] * rank, [INDEX(0)] * rank)
        array, missing = context.make_array(kind)(context, builder, value), rank - kind.ndim
        shape = [INDEX(1)] * missing + cgutils.unpack_tuple(builder, array.shape, kind.ndim)
        steps = [INDEX(0)] * missing + cgutils.unpack_tuple(builder, array.strides, kind.ndim)
        strides = [
            builder.select(builder.icmp_signed("==", extent, INDEX(1)), INDEX(0), step)
            for extent, step in zip(shape, steps, strict=True)
        ]
        return View(builder.bitcast(array.data, ADDRESS), shape, strides)

    kinds, out_kind = signature.args
    views = list(map(view, kinds, cgutils.unpack_tuple(builder, values[0])))
    return [*views, view(out_kind, values[1])] if isinstance(out_kind, types.Array) else views


def _all_equal(builder: ir.IRBuilder, left: Iterable[Any], right: Iterable[Any]) -> ir.Value:
    tests = (builder.icmp_unsigned("==", a, b) for a, b in zip(left, right, strict=True))
    return reduce(builder.and_, tests, cgutils.true_bit)


@cache
def _shape_finder(name: str, rank: int) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[Any]) -> Any:
        def require(holds: ir.Value, message: str) -> None:
            with builder.if_then(builder.not_(holds), likely=False):
                context.call_conv.return_user_exc(builder, ValueError, (f"{name}: {message}",))

        def wider(a: ir.Value, b: ir.Value) -> ir.Value:
            return builder.select(builder.icmp_signed("==", a, INDEX(1)), b, a)

        views = _views(context, builder, signature, values, rank)
        shape = [reduce(wider, (view.shape[axis] for view in views)) for axis in range(rank)]
        for view in views:
            spread = map(wider, view.shape, shape)
            require(_all_equal(builder, spread, shape), "the shapes must broadcast together")
        if isinstance(out := signature.args[1], types.Array):
            fits = _all_equal(builder, views[-1].shape, shape)
            fits = fits if out.ndim == rank else cgutils.false_bit
            require(fits, "out must have the shape that the inputs broadcast to")
        return context.make_tuple(builder, signature.return_type, shape)

    shape_type = types.Tuple([types.intp] * rank)
    return intrinsic(lambda typing, inputs, out: (shape_type(inputs, out), emit))


@intrinsic
def _is_entangled(typing: Any, inputs: Any, out: Any) -> Any:
    """Could writing `out` change an input before it is read?"""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[Any]) -> Any:
        def extent(kind: Any, value: ir.Value, view: View) -> Any:
            array = context.make_array(kind)(context, builder, value)
            return get_array_memory_extents(
                context, builder, kind, array, view.shape, view.strides, array.data
            )

        rank = max(getattr(kind, "ndim", 0) for kind in (*inputs, out))
        *views, written = _views(context, builder, signature, values, rank)
        entangled, out_extent = cgutils.false_bit, extent(out, values[1], written)
        for kind, value, view in zip(
            inputs, cgutils.unpack_tuple(builder, values[0]), views, strict=True
        ):
            if isinstance(kind, types.Array):
                risk = extents_may_overlap(
                    context, builder, *extent(kind, value, view), *out_extent
                )
                if kind.dtype == out.dtype:
                    in_place = _all_equal(
                        builder, [view.data, *view.strides], [written.data, *written.strides]
                    )
                    risk = builder.and_(risk, builder.not_(in_place))
                entangled = builder.or_(entangled, risk)
        return entangled

    return types.boolean(inputs, out), emit


@cache
def _walker(kernel: Kernel) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[Any]) -> None:
        loop, formula = define_loop(builder.module, builder.module.get_unique_name("loop"), kernel)
        loop.linkage = "internal"
        context.add_linking_libs([formula])

        out = signature.args[1]
        rank = max(1, *(getattr(kind, "ndim", 0) for kind in (*signature.args[0], out)))
        views = _views(context, builder, signature, values, rank)
        inner, *outer = range(rank) if out.layout == "F" else reversed(range(rank))
        length, extents = views[-1].shape[inner], []
        steps = [view.strides[inner] for view in views]
        for axis in outer:
            # A run of one element, as in a column, can go on in any direction.
            single = builder.icmp_signed("==", length, INDEX(1))
            along = [view.strides[axis] for view in views]
            steps = [builder.select(single, a, b) for a, b in zip(along, steps, strict=True)]
            # An axis that carries on where the run ends, in every array, joins the run.
            joins = _all_equal(builder, [builder.mul(step, length) for step in steps], along)
            extent = views[-1].shape[axis]
            length = builder.select(joins, builder.mul(length, extent), length)
            extents.append(builder.select(joins, INDEX(1), extent))

        def table(items: Sequence[ir.Value]) -> ir.Value:
            place = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, items))
            return builder.bitcast(place, items[0].type.as_pointer())

        with cgutils.loop_nest(builder, extents[::-1], INDEX) as indices:

            def start(view: View) -> ir.Value:
                offsets = map(builder.mul, indices, (view.strides[axis] for axis in outer[::-1]))
                return builder.gep(view.data, [reduce(builder.add, offsets, INDEX(0))])

            data = table([start(view) for view in views])
            strides = table(steps)
            builder.call(loop, [ADDRESS(None), data, table([length]), strides, ADDRESS(None)])

    return intrinsic(lambda typing, inputs, out: (types.void(inputs, out), emit))
