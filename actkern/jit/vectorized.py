"""The `@vectorize` ufunc. Its own loop takes a few elements, and the SIMD kernel all else."""

import ctypes
from collections.abc import Sequence
from functools import partial, reduce
from operator import and_, or_
from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, float64, from_dtype, vectorize
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from ..definition import Default, Definition
from ..lanes import Lanes, full_like, processor
from ..lanes.control import Variable, Words, call, either, leave, load, when
from ..lanes.control import define as begin
from ..lanes.jit import LaneType, Scalar
from ..lanes.shield import shielded
from ..targets.cpu import compiler, layouts, runtime
from ..targets.cpu.objects import UFUNC_API
from ..targets.cpu.pieces import RUN, Table
from ..targets.kernel import Kernel, Operand
from ..targets.walk import Spacing
from .numbers import define, on_numbers

FEWEST = 4  # elements for the SIMD kernel
REPLACE_LOOP_BY_SIGNATURE = 30
_replace_loop = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, *[ctypes.c_void_p] * 3)(
    UFUNC_API[REPLACE_LOOP_BY_SIGNATURE]
)


@intrinsic
def as_lane(typing: Any, number: Any) -> Any:
    return LaneType(as_dtype(number))(number), lambda context, builder, sig, args: args[0]


@intrinsic
def as_number(typing: Any, lane: Any) -> Any:
    return from_dtype(lane.element)(lane), lambda context, builder, sig, args: args[0]


def make_ufunc(op: Any) -> np.ufunc:
    definition, types = op.definition, [np.dtype(kind) for kind in "fd"]
    if op.nout > 1:
        raise AttributeError(f"{op.__name__} has no ufunc: @vectorize makes none with two results")
    count = len(definition.arguments)
    jobs = [op.rules.job((*[np.empty(2, kind)] * count, True, None), dtype=kind) for kind in types]
    signatures = [kind(*[kind] * count) for kind in (float32, float64)]
    compiled = shielded(lambda: vectorize(signatures)(_on_one_lane(definition, jobs)))
    ufunc = compiled.ufunc
    ufunc.keeps_alive = compiled
    ufunc.__module__ = "actkern.ufuncs"  # so that it pickles
    for dtype in types:
        _speed_up(ufunc, op, dtype)
    return ufunc


def _on_one_lane(op: Definition, jobs: Sequence[Any]) -> Any:
    names = [f"a{i}" for i in range(len(op.arguments))]
    if isinstance(op.formula, Scalar):
        lanes = [f"as_lane({name})" for name in names]
        lanes += [f"full_like(as_lane(a0), {value})" for value in op.fixed.values()]
        known = {"formula": op.formula, "as_lane": as_lane, "as_number": as_number}
        result = f"return as_number(formula({', '.join(lanes)}))"
        function = define("f", names, result, full_like=full_like, **known)
    else:
        function = define("f", names, f"return run(({', '.join(names)},))", run=on_numbers(*jobs))
    function.__name__ = op.name
    return function


def _speed_up(ufunc: np.ufunc, op: Any, dtype: np.dtype) -> None:
    """As for the op, there is a kernel for the defaults, for other scalars, and for arrays."""
    arguments, array = op.definition.arguments, np.empty(2, dtype)
    scalars = [array if argument.is_operand else dtype.type(2) for argument in arguments]
    defaults = [
        argument.default if type(argument.default) is Default else other
        for argument, other in zip(arguments, scalars, strict=True)
    ]
    kinds: list[Any] = [([array] * len(arguments), Spacing.ANY)]
    kinds += [
        (given, step) for given in (scalars, defaults) for step in (Spacing.ANY, Spacing.ADJACENT)
    ]
    variants = [_Variant(op, given, dtype, step) for given, step in kinds]
    numbers, own = (ctypes.c_int * ufunc.nargs)(*[dtype.num] * ufunc.nargs), ctypes.c_void_p()
    _replace_loop(ufunc, None, numbers, ctypes.byref(own))
    runtime.declare_symbols()
    adapter = partial(_define_adapter, variants, own.value, dtype)
    identity = repr((own.value, [variant.address for variant in variants]))
    loaded = compiler.load(identity, adapter, is_portable=False)
    _replace_loop(ufunc, loaded.address, numbers, ctypes.byref(own))


class _Variant:
    def __init__(self, op: Any, given: Sequence[Any], dtype: np.dtype, step: Spacing) -> None:
        job = op.rules.job((*given, True, None), dtype=dtype)
        self.given, self.is_adjacent = given, step is Spacing.ADJACENT
        self.positions = [*(source.position for source in job.inputs), len(given)]
        operands = []
        for source in job.inputs:
            along = step if np.ndim(given[source.position]) else Spacing.NONE
            operands.append(Operand(source.dtype, dtype, along, along))
        kernel = Kernel(job.program, (*operands, Operand(dtype, dtype, step)), 1)
        layout = layouts.for_any_row(job)._replace(stages=not self.is_adjacent)
        code = layouts.load(kernel, layout)
        self.address, self.picoseconds = code.address, runtime.picoseconds(kernel, layout, code)


def _define_adapter(
    variants: Sequence[_Variant], own_loop: Any, dtype: np.dtype, module: ir.Module, name: str
) -> None:
    """Defines NumPy's ``loop(addresses, lengths, strides, data)``."""
    arguments = begin(module, name, 4)
    addresses, lengths, strides = map(Words, arguments[:3])
    length, out, builder = lengths[0], len(variants[0].given), arguments[0].builder
    mode = processor.floating_point_mode(builder)  # with its flags, which would become warnings

    def feeds_back(i: int) -> Any:
        """Is this input an earlier result, as it is in `reduce` and `accumulate`?"""
        gap, step = abs(addresses[out] - addresses[i]), abs(strides[out])
        return (step == 0) | (gap == step)

    with either(reduce(or_, map(feeds_back, range(out)), length < FEWEST)) as (singly, together):
        with singly:
            call(length.like(own_loop), *arguments)
        with together:
            table, work = Table.on_stack(length.like(3), length.like(out + 1)), Variable(length)
            table.words[Table.CUT] = 2
            table.extents[0], table.extents[1], table.extents[2] = 1, 1, length
            for variant in variants:
                with when(reduce(and_, _matches(variant, addresses, strides, dtype), length > 0)):
                    table.words[Table.KERNEL] = variant.address
                    work.set(length * variant.picoseconds // 1000)
                    for number, i in enumerate(variant.positions):
                        entry = table.operand(length.like(number))
                        entry[0], entry[1], entry[2], entry[3] = 0, 0, strides[i], addresses[i]
            call(RUN, table.words.address, work.get(), 1536, 0)
    processor.set_floating_point_mode(mode)
    leave(length)


def _matches(variant: _Variant, addresses: Words, strides: Words, dtype: np.dtype) -> list[Any]:
    tests = [strides[i] == 0 for i, value in enumerate(variant.given) if not np.ndim(value)]
    if variant.is_adjacent:
        arrays = [i for i, value in enumerate(variant.given) if np.ndim(value)]
        tests += [strides[i] == dtype.itemsize for i in (*arrays, len(variant.given))]
    for i, value in enumerate(variant.given):
        if type(value) is Default:
            found: Lanes = load(addresses[i], dtype)
            tests.append(found.bits == found.like(value).bits)
    return tests
