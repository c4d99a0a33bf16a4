"""Makes a library call on arrays that it cannot take, with NumPy's arrays in their place.

The results are arrays of the first one's library again, on its device.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import dtypes
from ..arrays.kinds import is_instance, is_on_gpu
from ..arrays.tensors import is_tensor, note_written
from ..containers.torch import from_numpy, to_numpy
from . import trees
from .formula import version_of
from .library_steps import Attribute, Conduct, Method, is_basic, module_of, name_of
from .tape import IDENTITY

# On a tensor these mean what they do on an array, if PyTorch takes the call.
NEUTRAL = {"T", "mT", "reshape", "ravel", "squeeze", "swapaxes", "dot", "item", "tolist"}
COPY_IF_NEEDED = {"reshape", "ravel"}


def is_foreign(value: Any) -> bool:
    """Tells if it is a dense array that NumPy's code may be unable to read."""
    if is_tensor(value):
        return str(value.layout) == "torch.strided"
    return is_on_gpu(value)


def has_no_library(value: Any) -> bool:
    """Numba's arrays are only memory."""
    is_known = is_tensor(value) or is_instance(value, "cupy", "ndarray")
    return is_on_gpu(value) and not is_known and not is_instance(value, "jax", "Array")


def is_numpys(function: Any) -> bool:
    """Tells if a call could be made on NumPy's arrays."""
    if type(function) in (Method, Attribute):
        return hasattr(np.ndarray, function.name)
    return not module_of(function).startswith(("torch", "cupy", "actkern"))


def is_ambiguous(function: Any) -> bool:
    """Tells if a tensor has a method or an attribute of NumPy's, but with another meaning."""
    is_member = type(function) in (Method, Attribute)
    return is_member and is_numpys(function) and function.name not in {*NEUTRAL, "device"}


def are_together(arrays: Sequence[Any]) -> bool:
    """Tells if they are all on one device."""
    return len({_owner(x).gpu if is_on_gpu(x) else None for x in arrays}) == 1


def download(array: Any) -> np.ndarray:
    if not is_on_gpu(array):
        return to_numpy("fuse", array)
    fetched: list[np.ndarray] = []

    def fetch(values: Sequence[Any]) -> tuple[()]:
        fetched.append(values[0].device.download(values[0]))
        return ()

    _on_device(fetch, array)
    return fetched[0]


def upload(model: Any, array: np.ndarray) -> Any:
    """Gives the values as an array of the model's library, where that is."""
    if not is_on_gpu(model):
        is_possible = array.flags.writeable and min(array.strides, default=0) >= 0
        return from_numpy(array if is_possible else array.copy())
    return _on_device(lambda _: array, model.detach() if is_tensor(model) else model)


class OnHost:
    def __init__(self, function: Callable[..., Any], conduct: Conduct) -> None:
        self.function, self.conduct = function, conduct
        self.__name__ = name_of(function)
        self.has_copied_view = False  # then a write would reach only one of two arrays

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        foreign = {id(x): x for x in trees.leaves((arguments, keywords)) if is_foreign(x)}
        model = next(iter(foreign.values()))
        is_alone = len(foreign) == 1 and is_on_gpu(model) and model is next(iter(arguments), None)
        if is_alone and self._only_rearranges(model, arguments, keywords):
            ghost = _ghost(model)
            given = trees.mapped(lambda x: ghost if x is model else x, (arguments, keywords))
            result = self.function(*given[0], **given[1])
            if all(_can_view(model, ghost, y) for y in trees.leaves(result)):
                return trees.mapped(lambda y: _view(model, ghost, y), result)
        arrays = {key: download(x) for key, x in foreign.items()}
        originals = {id(arrays[key]): x for key, x in foreign.items()}
        before = {key: x.tobytes() for key, x in arrays.items() if self.conduct.may_write}
        given = trees.mapped(lambda x: arrays.get(id(x), x), (arguments, keywords))
        result = self.function(*given[0], **given[1])
        for key, contents in before.items():
            if arrays[key].tobytes() != contents:
                _store(foreign[key], arrays[key])

        def returned(y: Any) -> Any:
            if id(y) in originals:
                return originals[id(y)]
            if type(y) is not np.ndarray or not dtypes.is_number(y.dtype):
                return y
            is_view = any(np.may_share_memory(y, x) for x in arrays.values())
            moved = upload(model, y)
            is_copy = is_on_gpu(moved) or moved.data_ptr() != y.ctypes.data
            self.has_copied_view |= is_view and is_copy
            return moved

        return trees.mapped(returned, result)

    def _only_rearranges(
        self, array: Any, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> bool:
        """Tells if the call is sure to touch no element, so that it needs only the layout."""
        if name_of(self.function) in COPY_IF_NEEDED:
            is_in_order = not keywords and str not in map(type, arguments)
            return is_in_order and _ghost(array).flags.c_contiguous
        if name_of(self.function) == "getitem" and is_basic(arguments[1]):
            parts = arguments[1] if type(arguments[1]) is tuple else arguments[1:]
            return len(parts) < len(array.shape) or not self.conduct.reads
        return self.conduct.is_view and not self.conduct.reads


def _on_device(run: Callable[[Any], Any], array: Any) -> Any:
    from ..containers.gpu import on_device  # here, so that the CPU never pays for it

    return on_device("fuse", run, (array, None), None)


def _store(array: Any, contents: np.ndarray) -> None:
    if is_on_gpu(array):
        version_of(IDENTITY, ()).apply((upload(array, contents),), array, {})
    else:  # they share their memory
        note_written(array)


def _ghost(array: Any) -> np.ndarray:
    """Gives an ndarray at a GPU array's addresses, whose elements must not be touched."""
    return _owner(array).borrow("fuse", array).ghost


def _owner(array: Any) -> Any:
    from ..targets.cuda.owners import owner_of

    return owner_of(array)


def _can_view(array: Any, ghost: np.ndarray, view: Any) -> bool:
    is_view = type(view) is np.ndarray and np.may_share_memory(view, ghost)
    if not is_view or view.dtype != ghost.dtype:
        return False
    return min(view.strides, default=0) >= 0 if is_tensor(array) else has_no_library(array)


def _view(array: Any, ghost: np.ndarray, view: np.ndarray) -> Any:
    from ..targets.cuda.runtime import numba_cuda

    if is_tensor(array):
        start = array.storage_offset() + (view.ctypes.data - ghost.ctypes.data) // view.itemsize
        return array.as_strided(view.shape, [step // view.itemsize for step in view.strides], start)
    place = {"shape": view.shape, "strides": view.strides, "data": (view.ctypes.data, False)}
    interface = array.__cuda_array_interface__ | place
    return numba_cuda().from_cuda_array_interface(interface, array, sync=False)
