"""Takes other libraries' sparse arrays apart, and puts results together in kind."""

import sys
from copy import copy
from typing import Any

import numpy as np

from ..arrays import tensors
from ..arrays.kinds import is_instance, is_on_gpu, is_scipys, is_sparse
from ..containers.torch import to_numpy
from ..dtypes import is_16_bit_float
from . import pytorch
from .device_pattern import DevicePattern, checked_on_device, unchecked
from .pattern import Entries, Need, Pattern, checked, malformed

NATIVE = ("coo", "csr", "csc")


def is_stored_sparsely(value: Any) -> bool:
    """Unlike `is_sparse`, this counts pydata/sparse, which answers an op's call itself."""
    return is_sparse(value) or is_instance(value, "sparse", "SparseArray")


def check_sparse(name: str, label: str, value: Any) -> None:
    if not is_stored_sparsely(value):
        raise TypeError(f"{name}: {label} must be a sparse array, not {type(value).__name__}")


def take_apart(name: str, array: Any, need: Need = Need.ORDER) -> Entries:
    if tensors.is_tensor(array):
        return pytorch.take_apart(name, array, need)
    if not is_sparse(array):
        return _from_pydata(name, array)
    if array.format not in NATIVE:
        return take_apart(name, _as_csr(name, array))._replace(is_borrowed=False)
    indices = _indices(array)
    if getattr(array.data, "ndim", None) != 1:
        malformed(name, "its values must be an array of one axis")
    format, shape, count = array.format, array.shape, len(array.data)
    if not isinstance(array.data, np.ndarray) and all(map(is_on_gpu, indices)):
        given = unchecked(name, format, shape, indices, count)
        if found := given and checked_on_device(given, need):
            return Entries(found, array.data)
        indices = tuple(part.get() for part in indices)
    pattern = checked(name, format, shape, indices, count, need)
    return Entries(pattern, array.data[: pattern.count])


def glance(name: str, array: Any) -> Entries | None:
    """Gives a GPU array's entries before their check, so that a question can share its wait."""
    if tensors.is_tensor(array):
        is_readable = array.is_cuda and is_sparse(array) and not tensors.needs_grad(array)
        return pytorch.glance(name, array) if is_readable else None
    if is_scipys(array) or not is_sparse(array) or array.format not in NATIVE:
        return None
    indices, values = _indices(array), array.data
    if getattr(values, "ndim", None) != 1 or not all(map(is_on_gpu, (*indices, values))):
        return None
    pattern = unchecked(name, array.format, array.shape, indices, len(values))
    return Entries(pattern, values) if pattern else None


def _indices(array: Any) -> Any:
    if array.format != "coo":
        return array.indptr, array.indices
    return array.coords if hasattr(array, "coords") else (array.row, array.col)


def as_matrix(name: str, array: Any, need: Need = Need.ORDER) -> Entries:
    entries = take_apart(name, array, need)
    if array.ndim != 2:
        raise ValueError(f"{name}: a sparse array must be a matrix, not of shape {(*array.shape,)}")
    if entries.values.ndim != 1:
        raise TypeError(f"{name}: both axes of the matrix must be sparse")
    return entries


def put_together(name: str, model: Any, pattern: Pattern, values: Any) -> Any:
    """Makes an array like `model`, which takes over the `values` and has indices of its own."""
    if tensors.is_tensor(model):
        return pytorch.put_together(name, model, pattern, values)
    values, pattern = to_numpy(name, values), pattern.owned()
    if not is_sparse(model):
        return _to_pydata(model, pattern, values)
    if is_16_bit_float(values.dtype) and values.dtype != model.dtype:
        raise TypeError(
            f"{name}: a {type(model).__name__} cannot hold a result of {values.dtype}; "
            "use float32 or float64"
        )
    if model.format not in NATIVE:
        csr = put_together(name, type(model)(model.shape).tocsr(), pattern, values)
        return csr.tobsr(model.blocksize) if model.format == "bsr" else csr.asformat(model.format)
    # The constructors would check the indices again, and narrow their type.
    result, indices = object.__new__(type(model)), pattern.indices
    vars(result).update(vars(model))
    if isinstance(pattern, DevicePattern):
        natives = pattern.natives()
        indices = (natives[0][0], natives[0][1]) if model.format == "coo" else tuple(natives)
    elif not isinstance(model.data, np.ndarray):
        with model.data.device:
            indices = tuple(map(sys.modules["cupy"].asarray, indices))
    if model.format != "coo":
        result.indptr, result.indices = indices
    elif hasattr(model, "coords"):
        result.coords = indices
    else:
        result.row, result.col = indices
    result.data = values
    flag_order(result, pattern)
    return result


def flag_order(array: Any, pattern: Pattern) -> None:
    if hasattr(type(array), "tocsr") and is_sparse(array):
        vars(array).pop("_has_sorted_indices", None)
        array.has_canonical_format = pattern.is_canonical


def overwrite(out: Any, result: Any) -> None:
    if tensors.is_tensor(out):
        if out.is_sparse:
            out.copy_(result)
        else:
            out.resize_as_sparse_(result).copy_(result)
    else:
        vars(out).clear()
        vars(out).update(vars(result))


def _as_csr(name: str, array: Any) -> Any:
    """SciPy's conversions trust the structure that they are given."""
    try:
        if array.format == "bsr":
            copy(array).check_format(full_check=True)
        elif array.format == "dia":
            type(array)((array.data, array.offsets), array.shape)
        elif array.format == "lil":
            lengths = [*map(len, array.rows)]
            if len(lengths) != array.shape[0] or lengths != [*map(len, array.data)]:
                raise ValueError("each row needs a list of indices, and as many values")
        return array.tocsr()
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name}: the sparse array is malformed: {error}") from None


def _from_pydata(name: str, array: Any) -> Entries:
    if array.fill_value != 0:
        raise ValueError(f"{name}: the fill value must be 0, not {array.fill_value}")
    if array.format == "gcxs" and array.ndim == 2:
        format, indices = ("csr", "csc")[array.compressed_axes[0]], (array.indptr, array.indices)
    else:
        format, array = "coo", array.asformat("coo")
        indices = tuple(array.coords) or (np.zeros(array.nnz, np.intp),)
    signed = tuple(a if a.dtype.kind == "i" else a.astype(np.intp) for a in indices)
    pattern = checked(name, format, array.shape or (1,), signed, len(array.data), Need.ORDER)
    return Entries(pattern, array.data, is_borrowed=False)  # so that `out` loses its cached views


def _to_pydata(model: Any, pattern: Pattern, values: np.ndarray) -> Any:
    sparse = sys.modules["sparse"]
    if pattern.format != "coo":
        parts = values, *(part.astype(model.indices.dtype) for part in pattern.indices[::-1])
        return type(model)(parts, shape=model.shape, compressed_axes=model.compressed_axes)
    coords = np.stack(pattern.indices)[: model.ndim]
    coo = sparse.COO(coords, values, model.shape, has_duplicates=False, sorted=pattern.is_canonical)
    axes = {"compressed_axes": model.compressed_axes} if model.format == "gcxs" else {}
    return coo.asformat(model.format, **axes)
