"""PyTorch's sparse tensors. A batch of compressed matrices has its pointers joined into one run."""

import sys
from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import numpy as np

from ..arrays import tensors
from ..containers.torch import view_of
from . import records
from .device_pattern import DevicePattern, checked_on_device, unchecked
from .pattern import Entries, Need, Pattern, checked, malformed
from .records import Findings

FORMATS = {f"torch.sparse_{format}": format for format in ("coo", "csr", "csc")}


def take_apart(name: str, tensor: Any, need: Need) -> Entries:
    format, parts, values = _opened(name, tensor)
    shape = tuple(tensor.shape)
    if dense_axes := tensor.dense_dim():
        shape = shape[:-dense_axes]
    is_batch = format != "coo" and len(shape) > 2
    can_stay = values.is_cuda and shape and not is_batch
    if found := can_stay and _on_device(name, tensor, format, shape, parts, len(values), need):
        return Entries(found, values)

    entries = _on_host(name, format, shape, parts, values, need)
    if need is Need.COPY and entries.values is values and entries.pattern.is_canonical:
        records.remember(tensor, parts, Findings(True, None, is_sealed=False))
    return entries


def with_new_values(name: str, tensor: Any, compute: Callable[[Any], Any]) -> Any:
    """Gives a copy with ``compute(values)``, or None unless the indices are known to be canonical.

    They are copied as they now are. Nothing is indexed with them, so the record need not be sealed:
    any change that PyTorch allows keeps them canonical.
    """
    format, parts, values = _opened(name, tensor)
    findings, is_unchanged = records.recall(tensor, parts)
    if not (findings and is_unchanged and findings.is_canonical):
        return None
    if format == "coo" and not (findings.is_sealed or tensor.is_coalesced()):
        return None
    values = compute(values)
    if values.requires_grad:  # a formula has read a learned tensor from outside
        return None
    return _assembled(tensor, [part.clone() for part in parts], values, findings)


def _opened(name: str, tensor: Any) -> tuple[str, list[Any], Any]:
    """Gives the format, and views of the indices and of the values."""
    tensors.check_readable(name, tensor)
    format = _format_of(tensor.layout)
    if format is None:
        raise TypeError(f"{name}: it takes COO, CSR and CSC tensors, not {tensor.layout}")
    values = tensor._values() if format == "coo" else tensor.values()
    return format, _indices(tensor, format), values


@cache
def _format_of(layout: Any) -> str | None:
    return FORMATS.get(str(layout))


def _on_device(
    name: str,
    tensor: Any,
    format: str,
    shape: tuple[int, ...],
    parts: list[Any],
    count: int,
    need: Need,
) -> Pattern | None:
    """Gives the pattern of an earlier call, and all that it has derived, if it still holds."""
    findings, is_unchanged = records.recall(tensor, parts)
    pattern: Any = findings and findings.pattern
    if pattern and {pattern.format, format} == {"csr", "csc"}:
        pattern = pattern.transposed()
    if findings and findings.is_sealed and is_unchanged and pattern.shape == shape:
        pattern.indices[0].device.refuse_capture()  # the graph might outlive our copy
        return pattern

    is_sealed = records.has_sole_access(tensor, parts)
    vectors = parts[0].unbind() if format == "coo" else parts
    given = unchecked(name, format, shape, vectors, count)
    if given is None:
        return None
    is_guarded = need is Need.GUARDED and format == "csr"
    if is_guarded and is_unchanged and all(part.is_contiguous() for part in parts):
        return given
    if not (pattern and pattern.equals(given)):
        pattern = checked_on_device(given, Need.COPY)
        if pattern is None:
            return None
        pattern = pattern.kept()
        records.remember(tensor, parts, Findings(pattern.is_canonical, pattern, is_sealed))
    elif findings:
        records.remember(tensor, parts, findings._replace(is_sealed=is_sealed))
    return pattern


def _on_host(
    name: str, format: str, shape: tuple[int, ...], parts: list[Any], values: Any, need: Need
) -> Entries:
    is_borrowed = True
    if not values.is_cpu:
        parts = [part.cpu() for part in parts]
    indices = tuple([view_of(name, part) for part in parts])
    if format == "coo":
        indices = tuple([indices[0][axis] for axis in range(len(shape))])
        if not shape:  # it is taken for a vector of one cell
            shape, indices = (1,), (np.zeros(len(values), np.int64),)
    elif len(shape) > 2:
        indices, is_borrowed = _joined(name, *indices), values.is_contiguous()
        values = values.flatten(0, len(shape) - 2)
    count = values.shape[0]
    pattern = checked(name, format, shape, indices, count, need)
    return Entries(
        pattern, values if pattern.count == count else values[: pattern.count], is_borrowed
    )


def put_together(name: str, model: Any, pattern: Pattern, values: Any) -> Any:
    if isinstance(pattern, DevicePattern):
        findings = Findings(pattern.is_canonical, pattern if pattern.is_kept else None, True)
        return _assembled(model, pattern.natives(), values, findings)
    if pattern.format == "coo":
        indices = [np.array(pattern.indices)[: model.sparse_dim()]]
    else:
        pointers, minor = pattern.owned().indices
        if batch := pattern.shape[:-2]:
            shapes = (tuple(part.shape) for part in _indices(model, pattern.format))
            pointers, minor = _parted(name, pointers, minor, *shapes)
            values = values.reshape(*batch, minor.shape[-1], *values.shape[1:])
        indices = [pointers, minor]
    parts = [_as_tensor(part, model) for part in indices]
    return _assembled(model, parts, values, Findings(pattern.is_canonical, None, is_sealed=False))


def _assembled(model: Any, parts: list[Any], values: Any, findings: Findings) -> Any:
    """Makes a tensor that takes over the `parts`. On a GPU it shares the pattern that was kept."""
    torch, settings = sys.modules["torch"], {"device": model.device, "check_invariants": False}
    if model.is_sparse:
        settings["is_coalesced"] = findings.is_canonical
        result = torch.sparse_coo_tensor(*parts, values, model.shape, **settings)
    else:
        settings["layout"] = model.layout
        result = torch.sparse_compressed_tensor(*parts, values, model.shape, **settings)
    if findings.pattern:
        records.remember(result, _indices(result, _format_of(model.layout)), findings)
    return result


def _indices(tensor: Any, format: str | None) -> list[Any]:
    if format == "coo":
        return [tensor._indices()]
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
