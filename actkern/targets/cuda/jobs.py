"""What an elementwise launch does with each element, from stored inputs to stored outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numba.core import cgutils

from ... import dtypes
from ...lanes import Lanes, LanesType, where
from ..kernel import Kernel
from ..row import Variable
from ..storage import carrier
from .thread import WORD, Thread

INT64 = np.dtype(np.int64)


class Job(Protocol):
    @property
    def array_types(self) -> tuple[np.dtype, ...]:
        """Those of the inputs, and then of the outputs."""

    def emit(self, thread: Thread, inputs: Sequence[Lanes]) -> list[Lanes]: ...


@dataclass(frozen=True)
class Formula:
    kernel: Kernel

    def __repr__(self) -> str:
        return self.kernel.identity

    @property
    def array_types(self) -> tuple[np.dtype, ...]:
        return self.kernel.array_types

    def emit(self, thread: Thread, inputs: Sequence[Lanes]) -> list[Lanes]:
        kernel, context = self.kernel, thread.context
        # numba-cuda compiles the very function that the CPU runs, as a device function.
        function = context.typing_context.resolve_value_type(kernel.formula)
        kinds = (LanesType(kernel.compute),) * (len(kernel.arguments) - kernel.scaled)
        signature = function.get_call_type(context.typing_context, kinds, {})
        compiled = context.get_function(function, signature)
        pairs = zip(inputs, kernel.array_types, strict=False)
        lanes = [thread.decode(x, dtype, kernel.compute) for x, dtype in pairs]
        results = kernel.evaluate(lambda values: compiled(thread.builder, values), lanes)
        return [thread.encode(y, kernel.result) for y in results]


@dataclass(frozen=True)
class Cast:
    """As NumPy casts, between real types."""

    have: np.dtype
    want: np.dtype

    @property
    def array_types(self) -> tuple[np.dtype, ...]:
        return self.have, self.want

    def emit(self, thread: Thread, inputs: Sequence[Lanes]) -> list[Lanes]:
        (x,), have, want = inputs, self.have, self.want
        if dtypes.is_float(have):
            x = thread.decode(x, have, dtypes.compute_type(have))
        if "b" in (have.kind, want.kind):
            x = where(x != 0, 1, 0)
        if dtypes.is_float(want):
            # Through a type that holds the integer, so that a 16-bit result is rounded once.
            is_direct = x.dtype.kind == "f" or want.itemsize > 2
            return [thread.encode(x if is_direct else x.astype(dtypes.as_float(x.dtype)), want)]
        if x.dtype.kind == "f" and want != np.uint64:
            x = x.astype(INT64)
        return [x.astype(carrier(want))]


@dataclass(frozen=True)
class Gather:
    """Adds the elements at ``base + offsets[i]`` for i from first to last, in order and in type."""

    dtype: np.dtype

    @property
    def array_types(self) -> tuple[np.dtype, ...]:
        return (*[INT64] * 4, self.dtype)

    def emit(self, thread: Thread, inputs: Sequence[Lanes]) -> list[Lanes]:
        (first, last, base, offsets), builder, dtype = inputs, thread.builder, self.dtype
        compute = carrier(dtypes.compute_type(dtype))
        total = Variable(first.like(0).astype(carrier(dtype)))
        with cgutils.for_range_slice(builder, first.value, last.value, WORD(1)) as (i, count):
            (offset,) = thread.load((offsets + Lanes.of(builder, i, INT64) * 8).value, INT64)
            (term,) = thread.load((base + offset).value, dtype)
            a, b = (thread.decode(x, dtype, compute) for x in (total.get(), term))
            added = a | b if dtype.kind == "b" else thread.encode(a + b, dtype)
            total.set(where(Lanes.of(builder, count, INT64) == 0, term, added))
        return [total.get()]
