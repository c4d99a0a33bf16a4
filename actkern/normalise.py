"""softmax and log_softmax, with their gradients."""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import checks, dense, dtypes
from .annotations import Array, Operand, Target
from .containers.whole_rows import by_whole_rows
from .dispatch import register
from .kernels import normalisation
from .matrix.triangles import row_spans, triangle_mask
from .routing import ALL_LAYOUTS, Routine
from .row_arguments import float_operands, rounded_scale, row_axis
from .targets.device_array import layout, view
from .targets.row import Row, RowKernel
from .targets.row_loop import suits_across


def softmax(
    x: Operand,
    axis: int = -1,
    *,
    where: Operand = True,
    causal: bool = False,
    scale: float = 1,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    target: Target = None,
) -> Array:
    """``e**(scale * x)``, divided by its sum along `axis`.

    Elements outside `where`, and with `causal` those that `tril` would zero, take no part and
    give 0, even when they are the whole row.

    >>> softmax([[1.0, 1.0], [1.0, 1.0]], causal=True)
    array([[1. , 0. ],
           [0.5, 0.5]])
    """
    settings = {"axis": axis, "causal": causal, "scale": scale, "dtype": dtype, "target": target}
    return SOFTMAX(x, where, out=out, **settings)


def log_softmax(
    x: Operand,
    axis: int = -1,
    *,
    where: Operand = True,
    causal: bool = False,
    scale: float = 1,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    target: Target = None,
) -> Array:
    """The logarithm of `softmax`. Masked elements give -inf.

    >>> log_softmax([0.0, -50.0])
    array([-1.92874985e-22, -5.00000000e+01])
    """
    settings = {"axis": axis, "causal": causal, "scale": scale, "dtype": dtype, "target": target}
    return LOG_SOFTMAX(x, where, out=out, **settings)


def softmax_bwd(
    dy: Operand,
    y: Operand,
    axis: int = -1,
    *,
    scale: float = 1,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    target: Target = None,
) -> Array:
    """The gradient of `softmax`, from its output: ``scale * y * (dy - sum(dy * y))``."""
    return SOFTMAX_BWD(dy, y, out=out, axis=axis, scale=scale, dtype=dtype, target=target)


def log_softmax_bwd(
    dy: Operand,
    y: Operand,
    axis: int = -1,
    *,
    scale: float = 1,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    target: Target = None,
) -> Array:
    """The gradient of `log_softmax`, from its output: ``scale * (dy - e**y * sum(dy))``."""
    return LOG_SOFTMAX_BWD(dy, y, out=out, axis=axis, scale=scale, dtype=dtype, target=target)


class RowOp(Routine):
    """Runs a row program along any axis. `masked` is the y of an element that takes no part."""

    def __init__(self, program: Callable[[Row], None], masked: float, forward: bool) -> None:
        foreign = partial(by_whole_rows, self)
        super().__init__(program.__name__, self._run, accepts=dtypes.is_real, foreign=foreign)
        self.program, self.masked, self.forward = program, masked, forward
        self.names = ("x",) if forward else ("dy", "y")

    def __reduce__(self) -> str:
        return self.__name__.upper()

    def on_sparse(self, arguments: Any, out: Any, options: Any) -> Any:
        raise TypeError(
            f"{self.__name__}: it takes dense arrays; for a softmax over each row's stored values, "
            "see actkern.sparse.softmax"
        )

    def _run(
        self,
        home: Any,
        first: Any,
        second: Any,
        out: Any,
        axis: Any,
        scale: Any,
        dtype: Any,
        causal: Any = False,
    ) -> Any:
        name = self.__name__
        given = dict(zip(self.names, (first, second), strict=False))
        arrays, storage = float_operands(name, given, dtype)
        like = [*arrays.values()]
        if self.forward and second is not True:
            arrays["where"] = checks.as_mask(name, second)
        shape = checks.common_shape(name, arrays)
        axis = row_axis(name, axis, shape, causal)
        compute = dtypes.compute_type(storage)
        scale = rounded_scale(name, scale, compute)
        if out is None:
            result = home.empty(shape, storage, like)
        else:
            checks.check_output(name, out, shape, storage, "same_kind")
            if out.shape != shape:
                raise ValueError(
                    f"{name}: out has shape {out.shape}, but the result has shape {shape}"
                )
            # The kernel rounds to any float type, but only once.
            is_writable = out.dtype == storage or (
                storage == compute and dtypes.is_float(out.dtype)
            )
            result = out if is_writable else home.empty(shape, storage)
        if result.size:
            self._launch(home, [*arrays.values()], result, axis, causal, scale)
        if out is None:
            return dense.as_result(result)
        if result is not out:
            home.copy(result, out)
        return out

    def _launch(
        self, home: Any, arrays: list[Any], out: Any, axis: int, causal: bool, scale: np.ndarray
    ) -> None:
        shape = out.shape or (1,)

        def as_rows(array: np.ndarray) -> np.ndarray:
            if array.shape != out.shape:
                array = np.broadcast_to(array, out.shape)
            return array.swapaxes(axis, -1) if array.ndim else array[None]

        inputs, result = [view(array, as_rows) for array in arrays], view(out, as_rows)
        across, span = layout(inputs[0], suits_across), (0, shape[axis])
        if causal and axis == -1 and not across:
            span = row_spans(*shape[-2:], 0, True)
        elif causal:
            inputs.append(as_rows(triangle_mask(*shape[-2:], 0, True)))
        types = tuple([dtypes.native(array.dtype) for array in inputs])
        filler = self.masked if self.forward else None
        kernel = RowKernel(
            self.program, scale.dtype, types, out.dtype, filler=filler, across=across
        )
        home.run_rows(kernel, inputs, span, scale, result)


SOFTMAX = register(RowOp(normalisation.softmax, masked=0, forward=True))
LOG_SOFTMAX = register(RowOp(normalisation.log_softmax, masked=-inf, forward=True))
SOFTMAX_BWD = register(RowOp(normalisation.softmax_bwd, masked=0, forward=False))
LOG_SOFTMAX_BWD = register(RowOp(normalisation.log_softmax_bwd, masked=-inf, forward=False))
SOFTMAX.layouts = SOFTMAX_BWD.layouts = ALL_LAYOUTS  # through `actkern.sparse`
