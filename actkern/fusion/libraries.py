"""Tells if a fused call on another library's arrays gives just what that library would.

Each rule errs towards no, since the answer no only costs the speed: the function runs undecorated.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from .. import dtypes
from ..arrays.kinds import is_container, is_instance, is_on_gpu, is_scalar, is_sparse
from ..arrays.tensors import is_tensor
from ..calls.jobs import BOOL
from ..containers.lazy import is_dask
from .formula import Formula, Version
from .replay import Sample
from .tape import Operation

ARITHMETIC = {"add", "subtract", "multiply", "divide", "negative", "absolute"}
CONVERSIONS = {"numpy.asarray", "numpy.asanyarray", "numpy.array"}


def has_own_rules(value: Any) -> bool:
    """CuPy follows NumPy, and `fusion.tensors` knows the rules of an ordinary tensor."""
    if is_tensor(value):
        override = type(value).__torch_function__
        return type(value).__name__ != "Tensor" and hasattr(override, "__func__")
    is_cupys = is_on_gpu(value) and not is_instance(value, "jax", "Array")
    return is_sparse(value) or (is_container(value) and not is_cupys)


@lru_cache(maxsize=256)
def agreement_of(version: Version) -> "Agreement":
    return Agreement(version.formula)


class Agreement:
    """Answers for one version of a formula, given the arguments that the version takes."""

    def __init__(self, formula: Formula) -> None:
        self._formula, self._tape = formula, formula.tape
        self._operations = [op for op in self._tape.operations if op.function != "result"]
        self._names = {operation.name for operation in self._operations}
        self._operators = {op.name for op in self._operations if op.is_operator}
        self.is_of_operators = all(op.is_operator for op in self._operations)
        self._types: dict[tuple[Any, ...], set[np.dtype]] = {}
        count = len(self._tape.arguments)
        self._sources = [  # of each result, in the order in which they are written
            [slot for slot in self._tape.used([result]) if 0 <= slot < count]
            for result in self._tape.results
        ]

    def rule_for(self, arguments: Sequence[Any]) -> Callable[[Sequence[Any]], bool]:
        """Gives the test for any arguments of these classes. One that is never read is None."""
        places = [i for i, value in enumerate(arguments) if has_own_rules(value)]
        containers = [arguments[i] for i in places]
        if not containers:
            return _always
        if any(map(is_sparse, containers)):
            is_alike = self._formula.is_elementwise and self.misread(arguments) is None
            return _always if is_alike else _never
        if {*places} - {slot for sources in self._sources for slot in sources}:
            return _never
        if all(map(is_dask, containers)):
            are_lazy = all({*sources} & {*places} for sources in self._sources)
            if not are_lazy or self.misread(arguments):
                return _never
            return lambda arguments: all(_is_dask_of_arrays(arguments[i]) for i in places)
        kind = type(containers[0])
        rule = RULES.get((kind.__module__.partition(".")[0], kind.__name__))
        if rule is None or any(type(container) is not kind for container in containers):
            return _never
        if not self._is_of_ufuncs:
            return lambda arguments: is_on_gpu(arguments[places[0]])  # as a JAX array may be
        return lambda arguments: rule(self, arguments, places)

    def misread(self, arguments: Sequence[Any]) -> Operation | None:
        """Finds an operation whose very values would be wrong: a product of matrices, or one that
        takes an array out of its container."""
        arrays = {i for i, value in enumerate(arguments) if not is_scalar(value)}
        contained = {i for i in arrays if has_own_rules(arguments[i])}
        matrices = {i for i in contained if _is_matrix(arguments[i])}
        for slot, operation in self._tape.by_slot():
            operands = operation.slots
            is_product = operation.name == "multiply" and arrays.issuperset(operands)
            of_matrix = operation.is_operator and matrices.intersection(operands)
            if of_matrix and (is_product or operation.name == "power"):
                return operation
            is_conversion = operation.spelling and operation.spelling.name in CONVERSIONS
            if is_conversion and contained.intersection(operands):
                return operation
            for group in (arrays, contained, matrices):
                if group.intersection(operands):
                    group.add(slot)
        return None

    def _of_pandas(self, arguments: Sequence[Any], places: list[int]) -> bool:
        first, *others = (arguments[i] for i in places)
        for other in others:
            if not all(a is b or a.equals(b) for a, b in zip(first.axes, other.axes, strict=True)):
                return False
        types = {}
        for i in places:
            # By blocks, since `DataFrame.dtypes` takes longer than a small call does.
            dtype, *more = {block.dtype for block in arguments[i]._mgr.blocks} or {None}
            if more or not isinstance(dtype, np.dtype):
                return False
            types[i] = dtype
        return "floor_divide" not in self._names and self._has_one_float(arguments, types)

    def _of_xarray(self, arguments: Sequence[Any], places: list[int]) -> bool:
        first, *others = arrays = [arguments[i] for i in places]
        if not all(type(x.data) is np.ndarray or _is_dask_of_arrays(x.data) for x in arrays):
            return False
        coordinates: dict[Any, Any] = {}
        for array in arrays if others else ():
            for name, variable in array.coords.variables.items():
                known = coordinates.setdefault(name, variable)
                if known is not variable and not known.equals(variable):
                    return False
        if any(other.attrs for other in others):
            return False
        if all(other.dims == first.dims for other in others) and not (others and first.attrs):
            return True
        return self._is_in_order(places) and self._has_only(arguments, places)

    def _of_polars(self, arguments: Sequence[Any], places: list[int]) -> bool:
        """Its NaN equals itself, so no comparison is fused. A result has its first array's name."""
        floats = {"Float32": dtypes.FLOAT32, "Float64": dtypes.FLOAT64}
        types: Any = {i: floats.get(str(arguments[i].dtype)) for i in places}
        if any(dtype is None for dtype in types.values()) or not self._operators <= ARITHMETIC:
            return False
        is_alike = self._is_in_order(places) and self._has_only(arguments, places)
        return is_alike and self._has_one_float(arguments, types, or_bool=False)

    def _of_masked(self, arguments: Sequence[Any], places: list[int]) -> bool:
        """It masks what lies outside a function's domain, and its operators widen float32."""
        domains = np.ma.core.ufunc_domain  # type: ignore[attr-defined]
        if "power" in self._names or any(domains.get(getattr(np, n, None)) for n in self._names):
            return False
        types = {i: arguments[i].dtype for i in places}
        if self._operators and any(dtype != dtypes.FLOAT64 for dtype in types.values()):
            return False
        return all(arguments[i].ndim for i in places) and self._has_one_float(arguments, types)

    def _of_jax(self, arguments: Sequence[Any], places: list[int]) -> bool:
        """NumPy's own functions give NumPy's arrays."""
        if is_on_gpu(arguments[places[0]]):  # which NumPy's functions cannot take
            return True
        ufuncs = [op for op in self._operations if type(op.function) is np.ufunc]
        if not all(op.is_operator and op.name in ARITHMETIC for op in ufuncs):
            return False
        types = {i: arguments[i].dtype for i in places}
        return self._has_only(arguments, places) and self._has_one_float(arguments, types, False)

    @cached_property
    def _is_of_ufuncs(self) -> bool:
        """Are all its operations NumPy's ufuncs or actkern's activations?"""
        return all(
            type(op.function) is np.ufunc
            or (type(op.function) is not str and op.function.rules.definition is not None)
            for op in self._operations
        )

    def _is_in_order(self, places: list[int]) -> bool:
        """Does each result meet the containers in the order in which they are passed?"""
        orders = ([slot for slot in sources if slot in places] for sources in self._sources)
        return all(order == sorted(order) for order in orders)

    @staticmethod
    def _has_only(arguments: Sequence[Any], places: list[int]) -> bool:
        return all(i in places or is_scalar(value) for i, value in enumerate(arguments))

    def _has_one_float(
        self, arguments: Sequence[Any], types: dict[int, np.dtype], or_bool: bool = True
    ) -> bool:
        """Is every value float32, or every value float64? Then no rule of promotion matters."""
        key = tuple([types[i] if i in types else _kind_of(x) for i, x in enumerate(arguments)])
        if key not in self._types:
            samples = [
                Sample(types[i], (1,)) if i in types else _without_size(value)
                for i, value in enumerate(arguments)
            ]
            self._types[key] = self._types_of_values(samples)
        found = self._types[key] - {BOOL} if or_bool else self._types[key]
        return found in ({dtypes.FLOAT32}, {dtypes.FLOAT64})

    def _types_of_values(self, samples: Sequence[Sample]) -> set[np.dtype]:
        """Gives none at all if a bool is negated, which pandas takes for `not`."""
        try:
            replay = self._formula.replayed(samples)
        except (TypeError, ValueError, OverflowError):
            return set()
        negated = (op.slots[0] for op in self._operations if op.name == "negative")
        if any(replay.value(slot).dtype == BOOL for slot in negated):
            return set()
        values = map(replay.value, self._tape.used(self._tape.results))
        return {value.dtype for value in values if not value.is_weak}


RULES: dict[tuple[str, str], Callable[[Agreement, Sequence[Any], list[int]], bool]] = {
    ("pandas", "Series"): Agreement._of_pandas,
    ("pandas", "DataFrame"): Agreement._of_pandas,
    ("xarray", "DataArray"): Agreement._of_xarray,
    ("polars", "Series"): Agreement._of_polars,
    ("numpy", "MaskedArray"): Agreement._of_masked,
    ("jaxlib", "ArrayImpl"): Agreement._of_jax,
}


def _always(arguments: Sequence[Any]) -> bool:
    return True


def _never(arguments: Sequence[Any]) -> bool:
    return False


def _kind_of(value: Any) -> Any:
    """Gives a dtype, or for a Python number a name, since `float` would equal float64."""
    return (
        type(value).__name__ if value is None or dtypes.is_weak(value) else Sample.of(value).dtype
    )


def _without_size(value: Any) -> Sample:
    sample = Sample.of(0 if value is None else value)
    return sample._replace(shape=(1,) * len(sample.shape), integer=0)


def _is_dask_of_arrays(value: Any) -> bool:
    return is_dask(value) and type(value._meta) is np.ndarray


def _is_matrix(value: Any) -> bool:
    """Does `*` multiply it as a matrix?"""
    modules = ("scipy.sparse", "cupyx.scipy.sparse")
    return isinstance(value, np.matrix) or any(is_instance(value, m, "spmatrix") for m in modules)
