"""Takes SciPy's, CuPy's and PyTorch's sparse arrays apart, and puts results together in kind."""

import sys
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from ..arrays import tensors
from ..containers.torch import to_numpy
from ..dtypes import is_16_bit_float
from .pattern import Pattern, checked

NATIVE = ("coo", "csr", "csc")


class Entries(NamedTuple):
    pattern: Pattern
    values: Any  # a dense array of the same library, in the same memory
    is_borrowed: bool = True  # `values` are the caller's own


def take_apart(name: str, array: Any, for_result: bool = False) -> Entries:
    """`for_result` is a hint that a new array will be made on this pattern."""
    if tensors.is_tensor(array):
        return _from_torch(name, array, for_result)
    if array.format not in NATIVE:
        return take_apart(name, _as_csr(name, array))._replace(is_borrowed=False)
    if array.format != "coo":
        indices = array.indptr, array.indices
    else:
        indices = array.coords if hasattr(array, "coords") else (array.row, array.col)
    if array.data.ndim != 1:
        raise ValueError(f"{name}: the sparse array is malformed: its values must be a vector")
    on_host = tuple(part if isinstance(part, np.ndarray) else part.get() for part in indices)
    pattern = checked(name, array.format, array.shape, on_host, len(array.data), for_result)
    return Entries(pattern, array.data[: len(pattern.indices[-1])])


def put_together(name: str, model: Any, pattern: Pattern, values: Any) -> Any:
    """An array of the class and format of `model`, which takes over `pattern` and `values`."""
    if tensors.is_tensor(model):
        return _to_torch(model, pattern, values)
    values = to_numpy(name, values)
    if is_16_bit_float(values.dtype) and values.dtype != model.dtype:
        raise TypeError(
            f"{name}: dtype={values.dtype} is not possible with a {type(model).__name__}; "
            "it takes float32 and float64"
        )
    if model.format not in NATIVE:
        csr = put_together(name, type(model)(model.shape).tocsr(), pattern, values)
        return csr.tobsr(model.blocksize) if model.format == "bsr" else csr.asformat(model.format)
    # The constructors would check the indices again, and narrow their type.
    result, indices = object.__new__(type(model)), pattern.indices
    vars(result).update(vars(model))
    if not isinstance(model.data, np.ndarray):
        with model.data.device:
            indices = tuple(map(sys.modules["cupy"].asarray, indices))
    if model.format != "coo":
        result.indptr, result.indices = indices
        for stale in ("_has_sorted_indices", "_has_canonical_format"):
            vars(result).pop(stale, None)
    elif hasattr(model, "coords"):
        result.coords = indices
    else:
        result.row, result.col = indices
    result.data, result.has_canonical_format = values, pattern.is_canonical
    return result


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


def _from_torch(name: str, tensor: Any, for_result: bool) -> Entries:
    tensors.check_readable(name, tensor)
    format = str(tensor.layout).rpartition("_")[2]
    if format == "coo":
        indices, values = tuple(to_numpy(name, tensor._indices().cpu())), tensor._values()
    elif format in NATIVE and tensor.ndim - tensor.dense_dim() == 2:
        getters = {"csr": ("crow_indices", "col_indices"), "csc": ("ccol_indices", "row_indices")}
        indices = tuple(
            to_numpy(name, getattr(tensor, getter)().cpu()) for getter in getters[format]
        )
        values = tensor.values()
    else:
        indices = ()
    if not indices:
        raise TypeError(
            f"{name}: it takes COO tensors, and CSR and CSC ones with no batch axes, "
            f"not {tensor.layout} of shape {tuple(tensor.shape)}"
        )
    shape = tuple(tensor.shape[: tensor.sparse_dim()])
    pattern = checked(name, format, shape, indices, len(values), for_result)
    return Entries(pattern, values[: len(pattern.indices[-1])])


def _to_torch(model: Any, pattern: Pattern, values: Any) -> Any:
    torch = sys.modules["torch"]
    if pattern.format == "coo":
        indices = torch.from_numpy(np.stack(pattern.indices)).to(model.device)
        return torch.sparse_coo_tensor(
            indices,
            values,
            model.shape,
            device=model.device,
            check_invariants=False,
            is_coalesced=pattern.is_canonical,
        )
    pointers, minor = (torch.from_numpy(part).to(model.device) for part in pattern.indices)
    return torch.sparse_compressed_tensor(
        pointers,
        minor,
        values,
        model.shape,
        layout=model.layout,
        device=model.device,
        check_invariants=False,
    )
