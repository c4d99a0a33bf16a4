"""NumPy, CuPy and PyTorch behind one face, for an op that needs their matrix products."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from .. import dtypes
from ..arrays import tensors
from ..arrays.kinds import is_instance, is_on_gpu
from ..calls import checks
from .torch import from_numpy


class NumPy:
    """It serves CuPy too, whose `module` has the same functions."""

    def __init__(self, op: str, module: Any = np, model: Any = None) -> None:
        """New arrays go where the `model` is."""
        self.op, self.module, self.is_on_gpu, self._model = op, module, is_on_gpu(model), model

    def working(self) -> AbstractContextManager[Any]:
        """Gives the context for all work on the arrays. Like a kernel, that warns of nothing."""
        return self._model.device if self.is_on_gpu else np.errstate(all="ignore")

    def adopt(self, name: str, value: Any) -> Any:
        """Gives an operand as one of this library's arrays."""
        if not is_on_gpu(value):
            value = checks.as_rectangular(self.op, name, value)
        checks.check_real(self.op, name, value)
        return self.module.asarray(value)

    def type_of(self, array: Any) -> np.dtype:
        return dtypes.native(array.dtype)

    def factor_type(self, dtype: np.dtype) -> np.dtype:
        """Gives the type in which arrays of `dtype` are multiplied. Their sums are never 16-bit."""
        return dtypes.compute_type(dtype)

    def empty(self, shape: Sequence[int], dtype: np.dtype) -> Any:
        return self.module.empty(shape, dtype)

    def cast(self, array: Any, dtype: np.dtype) -> Any:
        return array.astype(dtype, copy=False)

    def multiply(self, left: Any, right: Any, out: Any, bias: Any = None) -> None:
        """Writes ``left @ right + bias`` to `out`."""
        self.module.matmul(left, right, out=out)
        if bias is not None:
            out += bias

    def accumulate(self, left: Any, right: Any, total: Any) -> None:
        """Adds ``left @ right`` to `total`, in parts so as to need no second array of its size."""
        step = max(2**22 // max(total.shape[1], 1), 1)
        for start in range(0, len(total), step):
            total[start : start + step] += left[start : start + step] @ right

    def sum(self, array: Any, dtype: np.dtype) -> Any:
        """Adds along the first axis."""
        return array.sum(0, dtype=dtype)


class PyTorch(NumPy):
    """Every product is given its ``out=``, so autocast leaves it alone."""

    def working(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def adopt(self, name: str, value: Any) -> Any:
        if not tensors.is_tensor(value):
            value = from_numpy(NumPy(self.op).adopt(name, value).copy())
        value = tensors.resolved(self.op, value)
        checks.check_real(self.op, name, np.empty(0, self.type_of(value)))
        if value.is_cpu and not value.ndim and self.is_on_gpu:  # a copy would make the host wait
            return self.empty((), self.type_of(value)).fill_(value.item())
        return value.to(self._model.device)

    def type_of(self, array: Any) -> np.dtype:
        return tensors.numpy_type(self.op, array.dtype)

    def factor_type(self, dtype: np.dtype) -> np.dtype:
        return dtype if self.is_on_gpu else dtypes.compute_type(dtype)

    def empty(self, shape: Sequence[int], dtype: np.dtype) -> Any:
        return self._model.new_empty(shape, dtype=tensors.torch_type(dtype))

    def cast(self, array: Any, dtype: np.dtype) -> Any:
        if self.type_of(array) == dtype:
            return array
        return self.empty(array.shape, dtype).copy_(array)

    def multiply(self, left: Any, right: Any, out: Any, bias: Any = None) -> None:
        if bias is None:
            self.module.mm(left, right, out=out, **_widening(left, out))
        else:
            self.module.addmm(bias, left, right, out=out)

    def accumulate(self, left: Any, right: Any, total: Any) -> None:
        self.module.addmm(total, left, right, out=total, **_widening(left, total))

    def sum(self, array: Any, dtype: np.dtype) -> Any:
        return array.sum(0, dtype=tensors.torch_type(dtype))


def _widening(factor: Any, out: Any) -> dict[str, Any]:
    return {} if factor.dtype == out.dtype else {"out_dtype": out.dtype}


def library_of(op: str, values: Mapping[str, Any]) -> NumPy:
    """Gives the library of a call's arrays, which must be on one device."""
    arrays = [value for value in values.values() if checks.shape_of(value) or is_on_gpu(value)]
    model = next((array for array in arrays if is_on_gpu(array)), None)
    if model is None:
        tensor = next((value for value in values.values() if tensors.is_tensor(value)), None)
        return NumPy(op) if tensor is None else PyTorch(op, sys.modules["torch"], tensor)
    is_cupys = [is_instance(array, "cupy", "ndarray") for array in arrays if is_on_gpu(array)]
    are_tensors = [tensors.is_tensor(array) for array in arrays if is_on_gpu(array)]
    if not (all(is_cupys) or all(are_tensors)):
        raise TypeError(f"{op}: on a GPU it takes PyTorch's arrays or CuPy's, for their products")
    places = {_place(array) for array in arrays}
    if len(places) > 1:
        listed = " and ".join(sorted(places))
        raise ValueError(f"{op}: the arrays are on {listed}; move them to one device")
    if all(are_tensors):
        return PyTorch(op, sys.modules["torch"], model)
    return NumPy(op, sys.modules["cupy"], model)


def _place(array: Any) -> str:
    if not is_on_gpu(array):
        return "the CPU"
    return f"GPU {array.get_device() if tensors.is_tensor(array) else array.device.id}"
