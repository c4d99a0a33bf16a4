"""Runs kernels on NumPy arrays. `cuda.device.Device` has the same operations."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from . import threads
from .cpu import row_ufunc, simd_ufunc
from .kernel import Kernel
from .overlap import is_entangled
from .row import RowKernel
from .tiling import tiled

PAST_CACHE = 1 << 25  # bytes: a result this large would only flush the last-level cache
TRUE = np.asarray(True)


def copy(source: np.ndarray, out: np.ndarray) -> None:
    with np.errstate(all="ignore"):
        np.copyto(out, source, "unsafe")


def gather(array: np.ndarray, places: tuple[np.ndarray, ...], starts: np.ndarray | None) -> Any:
    """``array[places]``, or the sums of its runs between `starts`, added in order in its type."""
    taken = (
        array.take(places[0], 0) if len(places) == 1 and array.flags.c_contiguous else array[places]
    )
    if starts is None:
        return taken
    sums = np.zeros((len(starts) - 1, *taken.shape[1:]), taken.dtype)
    with np.errstate(all="ignore"):
        np.add.at(sums, np.repeat(np.arange(len(sums)), np.diff(starts)), taken)
    return sums


def empty(shape: Sequence[int], dtype: np.dtype, like: Sequence[Any] = (), order: Any = "K") -> Any:
    """An array laid out as a ufunc would lay out its result for the inputs `like`."""
    if order in "Kk" and all(array.flags.c_contiguous for array in like):
        return np.empty(shape, dtype)
    access: Any = [["readonly"]] * len(like) + [["writeonly", "allocate"]]
    dtypes: Any = [None] * len(like) + [dtype]
    return np.nditer(
        [*like, None], ["zerosize_ok"], access, dtypes, order, itershape=shape
    ).operands[-1]


def run(
    kernel: Kernel,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    mask: Any = None,
    fresh: bool = True,
) -> None:
    """Write the results where `mask` is true, with any casts. `fresh` outputs are new arrays."""
    if len(outputs) > 1:  # the code below looks for overlap with the last output alone
        inputs = [a.copy() if is_entangled(a, outputs[0]) else a for a in inputs]
    ufunc, arrays = simd_ufunc(kernel), (*inputs, *outputs)
    if mask is None and all(map(is_exact, arrays, kernel.array_types)):
        run_exact(kernel, ufunc, arrays, fresh)
        return

    def cast_and_mask(where: np.ndarray, *pieces: np.ndarray) -> None:
        options: dict[str, Any] = {} if mask is None else {"where": where}
        with np.errstate(all="ignore"):
            ufunc(*pieces, signature=kernel.array_types, casting="unsafe", **options)

    threads.share_arrays(
        ufunc, cast_and_mask, [TRUE if mask is None else mask, *arrays[:-1]], arrays[-1]
    )


def is_exact(array: np.ndarray, dtype: np.dtype) -> bool:
    # C's long and long long compare equal, but a ufunc's loop takes only one of them.
    return array.dtype == dtype and type(array.dtype) is type(dtype)


def run_exact(kernel: Kernel, ufunc: np.ufunc, arrays: Sequence[np.ndarray], fresh: bool) -> None:
    """Run on inputs and outputs of just the kernel's types, in the way that suits their size."""
    *others, out = arrays
    if out.size < threads.FEWEST_ELEMENTS:
        ufunc(*arrays)
        return
    # In a new array, or in place, each line is in the cache before it is written.
    if out.nbytes >= PAST_CACHE and not (fresh or any(np.may_share_memory(a, out) for a in others)):
        ufunc = simd_ufunc(kernel._replace(past_cache=True))
    broadcasts = any(1 < array.size < out.size for array in others)
    threads.share_arrays(ufunc, partial(tiled, ufunc) if broadcasts else ufunc, others, out)


def run_rows(
    kernel: RowKernel, inputs: Sequence[np.ndarray], span: Sequence[Any], scale: float, out: Any
) -> None:
    """Run along the last axis. `span` is each row's start and stop, both within the row."""
    ufunc = row_ufunc(kernel)
    rows = out.shape if kernel.reduces else out.shape[:-1]
    scalars = [*(np.asarray(end, np.intp) for end in span), np.asarray(scale, kernel.compute)]
    are_segments = not kernel.reduces and out.ndim > 1 and not out.strides[-2]  # of one long row
    size = inputs[0].shape[-1] * (1 if are_segments else prod(rows))
    if (
        size < threads.shared_from(ufunc)
        or prod(rows) < 2
        or any(is_entangled(a, out) for a in inputs)
    ):
        _quietly(ufunc, *inputs, *scalars, out)
        return
    axis = int(np.argmax(rows))
    arrays = [np.broadcast_to(array, (*rows, array.shape[-1])) for array in inputs]
    arrays += [*(np.broadcast_to(scalar, rows) for scalar in scalars), out]
    before = (slice(None),) * axis
    threads.share(
        ufunc,
        size,
        rows[axis],
        lambda piece: _quietly(ufunc, *(a[(*before, piece)] for a in arrays)),
    )


@np.errstate(all="ignore")
def _quietly(ufunc: np.ufunc, *arrays: np.ndarray) -> None:
    """A generalised ufunc warns whatever its flags say."""
    ufunc(*arrays)
