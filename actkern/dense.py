"""Runs an op on NumPy arrays."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from . import checks
from .definition import Definition
from .selection import as_numbers, select
from .targets import threads
from .targets.cpu import simd_ufunc
from .targets.kernel import Kernel
from .targets.tiling import tiled

PAST_CACHE = 1 << 25  # bytes: a result this large would only flush the last-level cache


class Call:
    """A call that has passed every check, with its kernel chosen."""

    def __init__(
        self, op: Definition, arguments: Sequence[Any], out: Any, options: Mapping[str, Any]
    ) -> None:
        casting = options.get("casting", "same_kind")
        values = {n: as_numbers(op, n, v) for n, v in zip(op.arguments, arguments, strict=True)}
        self.kernel, self.inputs = select(op, [*values.values()], options.get("dtype"), casting)
        self.out, self.order, self.mask = out, options.get("order") or "K", None
        if options.get("where", True) is not True:
            self.mask = values["where"] = checks.as_mask(op.name, options["where"])
        self.shape = checks.common_shape(op.name, values)
        if out is not None:
            checks.check_output(op.name, out, self.shape, self.kernel.result, casting)
            self.shape = out.shape

    def run(self) -> Any:
        kernel, inputs, out, size = self.kernel, self.inputs, self.out, prod(self.shape)
        wanted = (*(argument.dtype for argument in kernel.inputs), kernel.result)
        pairs = zip((*inputs, out), wanted, strict=True)
        ufunc = simd_ufunc(kernel)
        if self.mask is None and all(a is None or is_exact(a, dtype) for a, dtype in pairs):
            return run_exact(kernel, ufunc, inputs, out, size, self.order)

        arrays = [*inputs, np.asarray(True) if self.mask is None else self.mask]
        if out is None:
            out = allocate(arrays, kernel.result, self.order)
            if self.mask is not None:
                out.fill(0)

        def cast_and_mask(*pieces: np.ndarray) -> None:
            where = True if self.mask is None else pieces[-2]
            with np.errstate(all="ignore"):
                ufunc(*pieces[:-2], pieces[-1], where=where, signature=wanted, casting="unsafe")

        threads.share_arrays(ufunc, cast_and_mask, arrays, out)
        return out if out.ndim or out is self.out else out[()]


def is_exact(array: np.ndarray, dtype: np.dtype) -> bool:
    # C's long and long long compare equal, but a ufunc's loop takes only one of them.
    return array.dtype == dtype and type(array.dtype) is type(dtype)


def run_exact(
    kernel: Kernel,
    ufunc: np.ufunc,
    inputs: Sequence[np.ndarray],
    out: Any,
    size: int,
    order: Any = "K",
) -> Any:
    """Run on arrays that have just the kernel's types, choosing among the ways that suit `size`."""
    if size < threads.FEWEST_ELEMENTS:
        return ufunc(*inputs, out, order=order)
    if out is None:
        out = allocate(inputs, kernel.result, order)
    elif out.nbytes >= PAST_CACHE and not any(np.may_share_memory(a, out) for a in inputs):
        # Not for a new array or in place: there, each line is in the cache before it is written.
        ufunc = simd_ufunc(kernel._replace(past_cache=True))
    broadcasts = any(1 < array.size < size for array in inputs)
    threads.share_arrays(ufunc, partial(tiled, ufunc) if broadcasts else ufunc, inputs, out)
    return out


def allocate(inputs: Sequence[np.ndarray], dtype: np.dtype, order: Any) -> np.ndarray:
    """An empty result, laid out as a ufunc would lay it out."""
    access: Any = [["readonly"]] * len(inputs) + [["writeonly", "allocate"]]
    dtypes: Any = [None] * len(inputs) + [dtype]
    return np.nditer([*inputs, None], ["zerosize_ok"], access, dtypes, order).operands[-1]
