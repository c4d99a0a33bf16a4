"""Values within tuples, lists, dicts and slices, as arguments and results often are."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..arrays.kinds import is_on_gpu
from ..arrays.tensors import is_tensor


def items_of(tree: Any) -> list[Any] | None:
    """Gives what lies directly within it, or None for a leaf."""
    kind = type(tree)
    if kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "n_fields")):
        return [*tree]  # the last is a structure of C's, such as PyTorch's values and indices
    if kind is dict:
        return [*tree.values()]
    if kind is slice:
        return [tree.start, tree.stop, tree.step]
    return [*tree] if issubclass(kind, tuple) and hasattr(kind, "_make") else None


def leaves(tree: Any) -> list[Any]:
    items = items_of(tree)
    return [tree] if items is None else [leaf for item in items for leaf in leaves(item)]


def mapped(convert: Callable[[Any], Any], tree: Any) -> Any:
    """Gives a new tree of the same form, with each leaf converted."""
    items = items_of(tree)
    if items is None:
        return convert(tree)
    return rebuilt(tree, [mapped(convert, item) for item in items])


def rebuilt(tree: Any, items: list[Any]) -> Any:
    """Gives one of the same class and keys, with these directly within it."""
    kind = type(tree)
    if kind is dict:
        return dict(zip(tree, items, strict=True))
    return slice(*items) if kind is slice else getattr(kind, "_make", kind)(items)


def filled(tree: Any, *replacements: Any) -> Any:
    """Gives a tree of the same form, with these for its leaves."""
    remaining = iter(replacements)
    return mapped(lambda _: next(remaining), tree)


def description(value: Any) -> Any:
    """Tells all that recording can have depended on: an array's layout, but none of its values."""
    kind = type(value)
    if kind is np.ndarray:
        return value.dtype, value.shape, value.strides
    if kind is float or kind is int or isinstance(value, np.number | np.bool_):
        return kind
    if is_tensor(value):
        return kind, tensor_description(value)
    items = items_of(value)
    if items is not None:
        return kind, tuple(value) if kind is dict else (), *map(description, items)
    if is_on_gpu(value):
        return kind, value.dtype, value.shape, getattr(value, "strides", None)
    if isinstance(value, bool | str | complex | range | tuple | type | np.dtype | None):
        return kind, repr(value)
    return kind, id(value)


def tensor_description(tensor: Any) -> tuple[Any, ...]:
    """Gives a tensor's `description`, less its class."""
    layout = tensor.layout
    strides = tensor.stride() if layout is sys.modules["torch"].strided else layout
    return tensor.dtype, tensor.shape, strides, tensor.device, tensor.requires_grad
