"""What is known of a function that is not fused, and so runs in the arrays' own library.

Knowing nothing is always safe. It only means that the formula's body runs again in every call.
"""

import operator
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from ..arrays.overlap import overlaps_itself
from ..arrays.tensors import is_tensor, needs_grad

WITHOUT_STATE = {"actkern", "numpy", "scipy", "torch", "cupy", "cupyx"}
LIBRARIES = {*WITHOUT_STATE, "dask", "jax", "pandas", "polars", "xarray"}
# A function whose name or module has one of these in it draws numbers, or reaches outside.
WITH_STATE = (
    *("rand", "seed", "drop", "normal_", "uniform", "bernoulli", "multinomial", "poisson", "rrelu"),
    *("gumbel", "rvs", "bootstrap", "permutation", "monte_carlo", "backward", "grad_", "hook"),
    *(
        "save",
        "load",
        "file",
        "dump",
        "txt",
        "memmap",
        ".io",
        "print",
        "seterr",
        "geterr",
        "set_",
        "iter",
    ),
    *("autograd", "cuda", "testing", "distributed", "resize", "setflags"),
)
# These give a view or a fact about the layout, and read no element.
VIEWS = {
    *("T", "mT", "transpose", "t", "permute", "permute_dims", "matrix_transpose", "swapaxes"),
    *("moveaxis", "movedim", "rollaxis", "expand_dims", "squeeze", "unsqueeze", "broadcast_to"),
    *("broadcast_arrays", "expand", "expand_as", "view", "view_as", "narrow", "unflatten"),
    *("chunk", "split", "array_split", "hsplit", "vsplit", "unbind", "unstack", "diagonal"),
    *("empty", "empty_like", "result_type", "strides", "stride", "itemsize", "nbytes", "device"),
}
# These are views where the strides allow, and else copies.
RESHAPES = {"reshape", "ravel", "flatten", "atleast_1d", "atleast_2d", "atleast_3d", "flip"}
RESHAPES |= {"real", "imag", "contiguous", "ascontiguousarray"}
# These write to their first argument.
WRITERS = {"setitem", "copyto", "put", "place", "putmask", "put_along_axis", "fill_diagonal"}
WRITERS |= {"at", "fill", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow"}
WRITERS |= {"iand", "ior", "ixor", "ilshift", "irshift", "imatmul"}
WRITING_METHODS = {"sort", "partition", "byteswap"}
# Their results' shapes follow from those of their arrays, and a third argument is their `out`.
OF_FIXED_SHAPE = {
    *("dot", "matmul", "outer", "inner", "stack", "concatenate", "cat", "copy", "clone", "roll"),
    *("zeros", "ones", "zeros_like", "ones_like", "array", "asarray", "sum", "mean", "max", "min"),
    *("tril", "triu", "take", "linear", "mm", "bmm", "cumsum", "argmax", "argmin", "astype"),
}


class Method(NamedTuple):
    """Calls the method of this name on its first argument."""

    name: str

    def __call__(self, owner: Any, /, *arguments: Any, **keywords: Any) -> Any:
        return getattr(owner, self.name)(*arguments, **keywords)


class Attribute(NamedTuple):
    name: str

    def __call__(self, owner: Any) -> Any:
        return getattr(owner, self.name)


class Conduct(NamedTuple):
    """What a call does, as far as its function and keywords tell."""

    is_repeatable: bool = False  # it has no state, so a replay may call it in the body's place
    is_view: bool = False  # `act.explain` counts it as no work
    reads: bool = True
    may_write: bool = True  # to any of its arguments
    writes: bool = True  # that is what it is for
    has_fixed_shape: bool = False  # its result's shape depends on no array's values


UNKNOWN = Conduct()
VIEW = Conduct(True, True, reads=False, may_write=False, writes=False, has_fixed_shape=True)
FIXED = Conduct(True, may_write=False, writes=False, has_fixed_shape=True)
WRITE = Conduct(True, has_fixed_shape=True)
PLAIN = Conduct(True, writes=False)


def name_of(function: Any) -> str:
    if type(function) in (Method, Attribute):
        return function.name
    return getattr(function, "__name__", type(function).__name__)


def module_of(function: Any) -> str:
    """Gives the module that a function or a class is from, or that of a method's owner."""
    owner = getattr(function, "__self__", None)
    if isinstance(function, np.ufunc) or isinstance(owner, np.ufunc):
        return "numpy"
    module = getattr(function, "__module__", None)
    if not isinstance(module, str):
        module = getattr(function, "__objclass__", type(owner)).__module__
    return module


def is_of_library(module: str) -> bool:
    return module.partition(".")[0] in LIBRARIES


def has_no_state(function: Any) -> bool:
    name, module = name_of(function), module_of(function)
    if type(function) in (Method, Attribute):
        module = "numpy"
    if module == "_operator" or function in (abs, divmod, len, list, round):
        return True
    is_known = module.partition(".")[0] in WITHOUT_STATE
    return is_known and not any(word in f"{module}.{name}" for word in WITH_STATE)


def is_constant(function: Any) -> bool:
    """Tells if it always gives the same for the same numbers. PyTorch's may read its settings."""
    return has_no_state(function) and not module_of(function).startswith(("torch", "cupy"))


def announces(function: Any) -> bool:
    """Tells if it is one of NumPy's that hands a stand-in the call."""
    return type(function) is type(np.sum)


def can_take_kernel_writes(array: Any) -> bool:
    """Otherwise its library has an error to raise, or an order to keep."""
    if isinstance(array, np.ndarray):
        return array.flags.writeable and not overlaps_itself(array)
    return not is_tensor(array) or not (needs_grad(array) or 0 in array.stride())


def copied(array: Any) -> Any:
    return array.clone() if is_tensor(array) else copy(array)


def assigned(arrays: Sequence[Any], index: Any) -> Any:
    """Gives a copy of the first array, with the second at the index."""
    array = copied(arrays[0])
    array[index] = arrays[1]
    return array


def conduct_of(function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Conduct:
    """The `arguments` are real."""
    name = name_of(function)
    is_method = type(function) is Method
    if not has_no_state(function) or (is_method and type(arguments[0]) is list):
        return UNKNOWN
    is_in_place = name.endswith("_") and not name.startswith("_") and not hasattr(operator, name)
    if name in WRITERS or is_in_place or (is_method and name in WRITING_METHODS):
        return WRITE if name != "sort" or isinstance(arguments[0], np.ndarray) else PLAIN
    for keyword, value in keywords.items():
        is_written = keyword in ("out", "output", "inplace") or keyword.startswith("overwrite")
        if is_written and value is not None and value is not False:
            return (
                WRITE if isinstance(function, np.ufunc) else WRITE._replace(has_fixed_shape=False)
            )
    if name == "nan_to_num" and (len(arguments) > 1 or not keywords.get("copy", True)):
        return WRITE
    if name == "getitem":
        return _of_index(arguments[1])
    if name in VIEWS:
        return VIEW
    if name in RESHAPES:
        return VIEW._replace(reads=True)
    is_operator = module_of(function) == "_operator"
    if is_operator or isinstance(function, np.ufunc):
        return FIXED
    return FIXED if name in OF_FIXED_SHAPE and len(arguments) <= 2 else PLAIN


def is_basic(index: Any) -> bool:
    """Tells if an index gives a view, or else one element."""
    parts = index if type(index) is tuple else (index,)
    return all(
        part is None or part is ... or type(part) in (slice, int) or isinstance(part, np.integer)
        for part in parts
    )


def _of_index(index: Any) -> Conduct:
    if is_basic(index):
        parts = index if type(index) is tuple else (index,)
        is_element = all(
            part is not None and part is not ... and type(part) is not slice for part in parts
        )
        return VIEW._replace(reads=is_element)
    parts = index if type(index) is tuple else (index,)
    may_be_mask = any("bool" in str(getattr(part, "dtype", "")) for part in parts)
    return FIXED._replace(has_fixed_shape=not may_be_mask)
