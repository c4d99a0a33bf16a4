"""Finds the shapes, types and strides of a traced call's results, by planning a miniature of it."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count
from math import inf
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ..arrays.device_array import DeviceArray, dense_strides
from ..arrays.tensors import numpy_type, torch_type
from ..calls.jobs import as_tuple
from ..dispatch import Op
from ..targets.steps import listing_of
from . import sizes
from .stored import Call

# No result's shape or type depends on a number's value, and every parameter allows these.
SOME_FLOAT, SOME_INTEGER = 0.5, 2
APART = 2**44  # bytes between the made-up addresses of two arrays


class Layout(NamedTuple):
    """Describes a dense tensor."""

    shape: Sequence[Any]
    order: Sequence[int]  # its dimensions, outermost first
    dtype: torch.dtype
    device: str

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        order = _order(tensor.shape, tensor.stride())
        return cls(tuple(tensor.shape), order, tensor.dtype, str(tensor.device))

    def empty(self) -> Tensor:
        dense = torch.empty_permuted(self.shape, self.order, dtype=self.dtype, device=self.device)
        if self.device == "cpu" and 0 in map(sizes.hint, self.shape):
            return dense.as_strided(self.shape, [0] * len(self.shape))  # as NumPy makes them
        return dense

    def imposed_on(self, tensor: Tensor) -> Tensor:
        """Compiled code reads a result by the layout that it was promised, so it must have that."""
        if tensor.shape != self.shape or tensor.dtype != self.dtype:
            raise RuntimeError(
                f"the graph expects {self.dtype} of shape {self.shape}, but the result is "
                f"{tensor.dtype} of shape {tuple(tensor.shape)}; compile or export it again"
            )
        if not tensor.numel() or tensor.stride() == dense_strides(self.shape, 1, self.order):
            return tensor
        return self.empty().copy_(tensor)


def pack(layouts: Sequence[Layout]) -> tuple[list[Any], str]:
    """Gives the layouts as two arguments of a custom op: all their sizes, and the rest as text."""
    rest = [(layout.order, str(layout.dtype), layout.device) for layout in layouts]
    return [size for layout in layouts for size in layout.shape], json.dumps(rest)


def unpack(all_sizes: Sequence[Any], text: str) -> list[Layout]:
    layouts, start = [], 0
    for order, dtype, device in _parsed(text):
        layouts.append(Layout(tuple(all_sizes[start : start + len(order)]), order, dtype, device))
        start += len(order)
    return layouts


@lru_cache(maxsize=1024)
def _parsed(text: str) -> list[tuple[list[int], torch.dtype, str]]:
    return [
        (order, getattr(torch, dtype.removeprefix("torch.")), device)
        for order, dtype, device in json.loads(text)
    ]


def of_results(call: Call, op: Op) -> list[Layout]:
    """Gives the layouts of what `op` would make of the call's values and settings."""
    every_size: list[Any] = []

    def note(size: Any) -> int:
        every_size.append(size)
        return 1

    _miniature(call, note)
    devices = [x.device for x in tree_leaves(call[1:]) if isinstance(x, Tensor) and not x.is_cpu]
    device = str(devices[0]) if devices else "cpu"
    for guess in sizes.candidates(every_size):
        with suppress(ValueError):  # the op needs more of the sizes to be equal
            results = _foreseen(op, _miniature(call, guess.shrink))
            guess.require_equal()
            return [_restored(result, guess, device) for result in results]
    # The call is wrong, and its error should name the real sizes.
    _foreseen(op, _miniature(call, lambda size: sizes.hint(size) or 0))
    raise ValueError(f"{op.__name__}: the shapes of its arguments do not fit together")


def some_number(tensor: Tensor) -> Any:
    """Stands in for the value of a `Number` while it is being traced."""
    return SOME_FLOAT if tensor.is_floating_point() else SOME_INTEGER


def _foreseen(op: Op, call: Call) -> list[Any]:
    """Gives samples of the results. Only a plan that is not a list of steps must be run."""
    values, settings = call.gathered()
    listing = listing_of(op.planned(values, settings))
    if listing is None:
        values, settings = call.mapped(_of_ones).gathered()
        return [*map(np.asarray, as_tuple(op.run(values, (*settings[:-1], "cpu"))))]
    samples = listing.foresee(values)
    return [samples[slot] for slot in listing.results]


def _of_ones(name: str, value: Any) -> Any:
    """Gives memory to an array that has none."""
    if type(value) is tuple:
        return tuple(_of_ones(name, item) for item in value)
    if type(value) is not DeviceArray:
        return value
    fill = np.zeros if name == "labels" else np.ones  # there may be no class 1
    return np.ndarray(value.shape, value.dtype, fill(value.size, value.dtype), 0, value.strides)


def _miniature(call: Call, shrink: Callable[[Any], int]) -> Call:
    """Gives the call on arrays with no memory, whose sizes have been through `shrink`."""
    addresses = count(APART, APART)
    declared = call.op.__signature__.parameters

    def shrunk(name: str, shape: Sequence[Any]) -> list[int]:
        axis = call.options.get("axis", -1) if name in call.op.rules.paired else None
        return [
            _shrunk_pairs(size, shrink) if axis in (i, i - len(shape)) else shrink(size)
            for i, size in enumerate(shape)
        ]

    def convert(name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            dtype = numpy_type(call.op.__name__, value.dtype)
            return _array(next(addresses), shrunk(name, value.shape), value.stride(), dtype)
        if name == "out" and type(value) is tuple:
            return tuple(convert(name, item) for item in value)
        is_sequence = isinstance(value, list | tuple)
        if name in declared and declared[name].annotation == "Shape":
            return tuple(map(shrink, value)) if is_sequence else shrink(value)
        if is_sequence and name in (*call.op.rules.arguments, "where"):
            array = np.asarray(_without_symbols(value))
            return _array(next(addresses), shrunk(name, array.shape), array.strides, array.dtype)
        return _without_symbols(value)

    small = call.mapped(convert)
    return small._replace(options={**small.options, "target": None})


def _shrunk_pairs(size: Any, shrink: Callable[[Any], int]) -> int:
    """An odd size stays odd, for the op to refuse."""
    if (sizes.hint(size) or 0) % 2:
        return sizes.hint(size)
    torch._check(size % 2 == 0)
    return 2 * shrink(size // 2)


def _without_symbols(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_without_symbols, value))
    return SOME_INTEGER if isinstance(value, torch.SymInt) else value


def _array(address: int, shape: Sequence[int], strides: Sequence[Any], dtype: np.dtype) -> Any:
    """Makes an array with no memory, whose strides compare as these do."""
    is_repeated = [sizes.hint(stride) == 0 for stride in strides]
    dense = dense_strides(shape, dtype.itemsize, _order(shape, strides))
    steps = [0 if repeats else step for step, repeats in zip(dense, is_repeated, strict=True)]
    return DeviceArray(None, None, address, shape, steps, dtype)


def _order(shape: Sequence[Any], strides: Sequence[Any]) -> list[int]:
    """Sorts the dimensions, outermost first. One of size 1 has the stride of the one outside it."""

    def depth(dimension: int) -> tuple[float, bool]:
        stride = sizes.hint(strides[dimension])
        return -inf if stride is None else -stride, sizes.hint(shape[dimension]) in (0, 1)

    return sorted(range(len(shape)), key=depth)


def _restored(result: Any, guess: sizes.Sizes, device: str) -> Layout:
    shape = tuple(map(guess.restore, result.shape))
    return Layout(shape, _order(result.shape, result.strides), torch_type(result.dtype), device)
