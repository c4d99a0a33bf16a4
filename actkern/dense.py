"""Runs an op on NumPy arrays."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from . import checks
from .definition import Definition
from .selection import as_numbers, select
from .targets import threads
from .targets.cpu import simd_ufunc
from .targets.kernel import Kernel


class Call:
    """A call that has passed every check, with its kernel chosen."""

    def __init__(
        self, op: Definition, arguments: Sequence[Any], out: Any, options: Mapping[str, Any]
    ) -> None:
        casting = options.get("casting", "same_kind")
        values = {n: as_numbers(op, n, v) for n, v in zip(op.arguments, arguments, strict=True)}
        self.kernel: Kernel
        self.kernel, self.inputs = select(op, [*values.values()], options.get("dtype"), casting)
        self.out, self.order, self.mask = out, options.get("order") or "K", None
        if options.get("where", True) is not True:
            self.mask = values["where"] = checks.as_mask(op.name, options["where"])
        self.shape = checks.common_shape(op.name, values)
        if out is not None:
            checks.check_output(op.name, out, self.shape, self.kernel.result, casting)
            self.shape = out.shape

    def run(self) -> Any:
        ufunc, out = simd_ufunc(self.kernel), self.out
        arrays = self.inputs if self.mask is None else [*self.inputs, self.mask]
        shared = threads.worth_sharing(ufunc, prod(self.shape))
        if out is None and (shared or self.mask is not None):
            out = allocate(arrays, self.kernel.result, self.order)
            if self.mask is not None:
                out.fill(0)
        wanted = (*(argument.dtype for argument in self.kernel.inputs), self.kernel.result)
        keywords: dict[str, Any] = {"order": self.order}
        casts = any(a is not None and a.dtype != d for a, d in zip((*self.inputs, out), wanted))
        if casts:
            keywords |= {"signature": wanted, "casting": "unsafe"}
        loop = np.errstate(all="ignore")(ufunc) if casts else ufunc

        def run(*pieces: np.ndarray) -> Any:
            if self.mask is None:
                return loop(*pieces, **keywords)
            return loop(*pieces[:-2], pieces[-1], where=pieces[-2], **keywords)

        if shared:
            threads.share_arrays(ufunc, run, arrays, out)
        else:
            out = run(*arrays, out)
        return out[()] if self.out is None and self.mask is not None and not out.ndim else out


def allocate(inputs: Sequence[np.ndarray], dtype: np.dtype, order: Any) -> np.ndarray:
    """An empty result, laid out as a ufunc would lay it out."""
    access: Any = [["readonly"]] * len(inputs) + [["writeonly", "allocate"]]
    dtypes: Any = [None] * len(inputs) + [dtype]
    return np.nditer([*inputs, None], ["zerosize_ok"], access, dtypes, order).operands[-1]
