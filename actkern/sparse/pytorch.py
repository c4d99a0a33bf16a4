"""PyTorch's sparse tensors. A batch of compressed matrices has its pointers joined into one run."""

import sys
from math import prod
from typing import Any

import numpy as np

from ..arrays import tensors
from ..containers.torch import view_of
from .device_pattern import DevicePattern, checked_on_device
from .pattern import Entries, Need, Pattern, checked, malformed

FORMATS = {f"torch.sparse_{format}": format for format in ("coo", "csr", "csc")}


def take_apart(name: str, tensor: Any, need: Need) -> Entries:
    tensors.check_readable(name, tensor)
    format = FORMATS.get(str(tensor.layout))
    if format is None:
        raise TypeError(f"{name}: it takes COO, CSR and CSC tensors, not {tensor.layout}")
    if format == "coo":
        parts, values = [tensor._indices()], tensor._values()
    else:
        parts, values = _compressed_indices(tensor, format), tensor.values()
    shape, is_borrowed = tuple(tensor.shape), True
    if dense_axes := tensor.dense_dim():
        shape = shape[:-dense_axes]
    is_batch = format != "coo" and len(shape) > 2
    if values.is_cuda and shape and not is_batch:
        vectors = parts[0].unbind() if format == "coo" else parts
        if found := checked_on_device(name, format, shape, vectors, len(values), need):
            return Entries(found, values)

    if not values.is_cpu:
        parts = [part.cpu() for part in parts]
    indices = tuple([view_of(name, part) for part in parts])
    if format == "coo":
        indices = tuple([indices[0][axis] for axis in range(len(shape))])
        if not shape:  # it is taken for a vector of one cell
            shape, indices = (1,), (np.zeros(len(values), np.int64),)
    elif is_batch:
        indices, is_borrowed = _joined(name, *indices), values.is_contiguous()
        values = values.flatten(0, len(shape) - 2)
    count = values.shape[0]
    pattern = checked(name, format, shape, indices, count, need)
    return Entries(
        pattern, values if pattern.count == count else values[: pattern.count], is_borrowed
    )


def put_together(name: str, model: Any, pattern: Pattern, values: Any) -> Any:
    torch, settings = sys.modules["torch"], {"device": model.device, "check_invariants": False}
    if isinstance(pattern, DevicePattern):
        indices = pattern.natives()
    elif pattern.format == "coo":
        indices = _as_tensor(np.array(pattern.indices)[: model.sparse_dim()], model)
    else:
        pointers, minor = pattern.owned().indices
        if batch := pattern.shape[:-2]:
            shapes = (tuple(part.shape) for part in _compressed_indices(model, pattern.format))
            pointers, minor = _parted(name, pointers, minor, *shapes)
            values = values.reshape(*batch, minor.shape[-1], *values.shape[1:])
        indices = _as_tensor(pointers, model), _as_tensor(minor, model)
    if pattern.format == "coo":
        settings["is_coalesced"] = pattern.is_canonical
        return torch.sparse_coo_tensor(indices, values, model.shape, **settings)
    return torch.sparse_compressed_tensor(
        *indices, values, model.shape, layout=model.layout, **settings
    )


def _compressed_indices(tensor: Any, format: str) -> list[Any]:
    if format == "csr":
        return [tensor.crow_indices(), tensor.col_indices()]
    return [tensor.ccol_indices(), tensor.row_indices()]


def _as_tensor(indices: np.ndarray, model: Any) -> Any:
    tensor = sys.modules["torch"].from_numpy(indices)
    return tensor.to(model.device) if model.is_cuda else tensor


def _joined(name: str, pointers: np.ndarray, minor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count, stored = prod(pointers.shape[:-1]), minor.shape[-1]
    if pointers[..., 0].any() or (pointers[..., -1] != stored).any():
        malformed(name, f"each matrix's pointers must run from 0 to {stored}")
    joined = pointers.reshape(count, pointers.shape[-1])[:, 1:] + stored * np.arange(count)[:, None]
    return np.append(0, joined), minor.reshape(-1)


def _parted(
    name: str, pointers: np.ndarray, minor: np.ndarray, *shapes: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    if len(minor) != prod(shapes[1]):
        malformed(name, "in a batch, no cell may be stored twice")
    count, parted = prod(shapes[0][:-1]), np.zeros(shapes[0], minor.dtype)
    starts = shapes[1][-1] * np.arange(count).reshape(*shapes[0][:-1], 1)
    parted[..., 1:] = pointers[1:].reshape(parted[..., 1:].shape) - starts
    return parted, minor.reshape(shapes[1])
