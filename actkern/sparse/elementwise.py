"""An elementwise op on a sparse array's stored values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..annotations import Array
from ..arrays import tensors
from ..arrays.kinds import is_scalar, is_sparse
from ..containers import memory
from ..containers.bound import Arguments, Options
from . import operands, pytorch, zeros
from .entries import check_out, distinct, finish, lined_up, sample, with_twins
from .libraries import check_sparse, is_stored_sparsely, put_together, take_apart
from .pattern import Entries, Need


def map_values(op: Callable[..., Array], A: Array, *operands: Any, **parameters: Any) -> Array:
    """Apply `op` to the stored values alone, duplicates summed, even if ``op(0)`` is not 0.

    Further operands follow the values. Any array, dense or sparse, is read at A's stored cells.

    >>> import actkern as act, scipy.sparse
    >>> map_values(act.exp, scipy.sparse.csr_array([[0.0, 1.0]])).toarray().round(3)
    array([[0.   , 2.718]])
    """
    if not callable(op):
        raise TypeError(f"map_values: op must be an op, such as actkern.exp, not {op!r}")
    check_sparse("map_values", "A", A)
    name, out = getattr(op, "__name__", "map_values"), parameters.pop("out", None)
    given, is_ours = [*operands, *parameters.values()], hasattr(op, "as_op")
    stored = Stored.of(name, A, out, parameters, given)
    if is_ours and any(map(_is_array, given)):
        return stored.finished(op(stored, *operands, **parameters))

    def at_cells(value: Any) -> Any:
        return own(stored.at_cells(value)) if _is_array(value) else value

    def own(values: Any) -> Any:
        """Any other function might change its input, or return it."""
        return values if is_ours else values.clone() if tensors.is_tensor(values) else values.copy()

    values, named = stored.entries.values, {k: at_cells(v) for k, v in parameters.items()}
    if out is None:
        return stored.finished(op(own(values), *map(at_cells, operands), **named))
    if op(values, *map(at_cells, operands), **named, out=values) is not values:
        raise TypeError(f"map_values: {name} must write to its out, and return that")
    return stored.finished(values)


def apply(
    op: Any,
    arguments: Arguments,
    out: Any,
    options: Options,
    influences: zeros.Influences = zeros.operands_themselves,
) -> Any:
    """Forward, the result stands for the dense one. Backward, it lies on the pattern of x."""
    name, definition = op.__name__, op.definition
    if definition.results > 1:
        raise TypeError(f"{name}: it takes dense arrays, not sparse ones")
    if out is None and not definition.is_gradient:
        result = _with_scalars(op, arguments, options, influences)
        if result is not None:
            return result
    places = [i for i, value in enumerate(arguments) if not is_scalar(value)]
    sparse_places = [i for i in places if is_sparse(arguments[i])]
    position = 1 if definition.is_gradient else (sparse_places or [0])[0]
    if position not in sparse_places:
        label = op.rules.arguments[position]
        raise TypeError(f"{name}: beside a sparse array, {label} must be sparse too")
    array, others, proofs = arguments[position], [], []
    if len(places) > 1:
        others = [arguments[i] for i in sparse_places]
        if not definition.is_gradient and "where" not in options:
            proofs = zeros.ask_device(
                op, arguments, array.shape, _settings(name, options), influences
            )
    stored = Stored.of(name, array, out, options, others)
    given = [*arguments]
    for i in places:
        if arguments[i] is stored.array:
            given[i] = stored
        elif not definition.is_gradient:
            given[i] = stored.on_the_same_cells(arguments[i])
    if not definition.is_gradient and all(proof.answer() for proof in proofs):
        at_zero, learned = stored.where_nothing_is_stored(given, places)
        zeros.check(op, at_zero, _settings(name, options), influences, learned)
    return stored.finished(stored.computed(op, tuple(given), options))


def _with_scalars(
    op: Any, arguments: Arguments, options: Options, influences: zeros.Influences
) -> Any:
    """Makes the usual call, on one array and scalars, the short way. Any other gives None."""
    name, (array, *scalars) = op.__name__, arguments
    if "where" in options or tensors.needs_grad(array) or not all(map(is_scalar, scalars)):
        return None
    if known := tensors.is_tensor(array) and pytorch.known_canonical(name, array):
        values = known.values
    else:
        pattern, values, _ = distinct(name, array, take_apart(name, array, Need.COPY))
    zero = zeros.Zero(tensors.numpy_type(name, values.dtype))
    zeros.check(op, (zero, *scalars), options and _settings(name, options), influences, ())
    values = op.apply((values, *scalars), None, options)
    if getattr(values, "requires_grad", False):  # a formula has read a learned tensor from outside
        return None
    return known.with_values(values) if known else put_together(name, array, pattern, values)


@dataclass
class Stored:
    """A sparse array among a call's arguments, with no cell stored twice."""

    name: str
    array: Any
    entries: Entries
    out: Any
    twins: dict[int, Any]  # see `with_twins`

    @classmethod
    def of(cls, name: str, array: Any, out: Any, options: Options, others: list[Any]) -> "Stored":
        if options.get("where", True) is not True:
            raise TypeError(f"{name}: where= is not possible with a sparse array")
        if out is not None:
            check_out(name, out, array)
            if tensors.needs_grad(array):
                tensors.check_no_out(name, out)
        need = Need.COPY if out is None else Need.ORDER
        if not others:
            return cls(name, array, _entries(name, array, need), out, {})
        entries, twins = with_twins(name, array, others, partial(_entries, name, array, need))
        return cls(name, array, entries, out, twins)

    @property
    def dtype(self) -> np.dtype:
        return tensors.numpy_type(self.name, self.entries.values.dtype)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    def __actkern_call__(self, op: Any, values: Any, settings: Any) -> Any:
        arguments, _, options = op.spelled_out(values, settings)
        return self.computed(op, arguments, options)

    def on_the_same_cells(self, argument: Any) -> Any:
        """Takes apart a further sparse operand. Any other is left as it is."""
        if not is_stored_sparsely(argument):
            return argument
        if id(argument) in self.twins:
            other = self.entries._replace(values=self.twins[id(argument)])
            return Stored(self.name, argument, other, None, {})
        other = _entries(self.name, argument, Need.ORDER)
        if not (other.shape == self.entries.shape and other.pattern.equals(self.entries.pattern)):
            raise TypeError(
                f"{self.name}: the sparse arrays must store the same cells, in the same order; "
                "actkern.sparse.map_values reads the others at the first one's"
            )
        return Stored(self.name, argument, other, None, {})

    def where_nothing_is_stored(
        self, arguments: list[Any], places: list[int]
    ) -> tuple[Arguments, list[int]]:
        """Gives the arguments there, on the host, and which of the `places` will get gradients."""
        at_zero, learned = [*arguments], list[int]()
        for i in places:
            value = arguments[i]
            if type(value) is Stored:
                at_zero[i] = zeros.Zero(value.dtype)
                continue
            if tensors.needs_grad(value):
                value = value.detach()
                learned.append(i)
            at_zero[i] = memory.fetched(self.name, self._dense(value))
        return tuple(at_zero), learned

    def computed(self, op: Any, arguments: Arguments, options: Options) -> Any:
        name, (pattern, values, _) = self.name, self.entries
        given, dense = [*arguments], list[int]()
        for i, value in enumerate(arguments):
            if type(value) is Stored:
                given[i] = value.entries.values
            elif not _is_array(value):
                continue
            elif not is_stored_sparsely(value) and self._can_read(op, arguments):
                given[i], dense = self._dense(value), [*dense, i]
            else:
                given[i] = self.at_cells(value)
        out = None if self.out is None else values
        if not dense:
            return op.apply(tuple(given), out, options)
        run = partial(operands.apply, op, pattern, dense, _settings(name, options))
        return memory.lend(name, run, (*given, out), options.get("target"))

    def at_cells(self, value: Any) -> Any:
        if id(value) in self.twins:
            return self.twins[id(value)]
        if not (tensors.needs_grad(value) and tensors.is_tensor(self.array)):
            return sample(self.name, value, self.entries)
        autograd, model = _autograd(), self.array.detach()
        return autograd.follow(self.name, autograd.Sampled, value, model, self.entries)

    def finished(self, values: Any) -> Any:
        if getattr(values, "shape", None) != self.entries.values.shape:
            raise TypeError(f"map_values: {self.name} must give one result for each stored value")
        if tensors.needs_grad(values) and tensors.is_tensor(self.array):
            return _autograd().assembled(self.name, self.array, self.entries, values, self.out)
        return finish(self.name, self.array, self.entries, values, self.out)

    def _dense(self, value: Any) -> Any:
        return lined_up(self.name, value, self.entries) if _is_array(value) else value

    def _can_read(self, op: Any, arguments: Arguments) -> bool:
        """Says if the op's own loop can read the dense operands at each cell."""
        if any(map(_is_followed, arguments)):
            return False  # autograd follows the op itself, on arrays of one shape
        values = self.entries.values
        return operands.can_read(op) and values.ndim == 1 and len(values) > 0


def _autograd() -> Any:
    from . import autograd  # here, since it imports PyTorch

    return autograd


def _entries(name: str, array: Any, need: Need) -> Entries:
    if tensors.needs_grad(array):
        return _autograd().followed_entries(name, array, partial(take_apart, name, need=need))
    return distinct(name, array, take_apart(name, array, need))


def _is_followed(argument: Any) -> bool:
    return tensors.needs_grad(argument.entries.values if type(argument) is Stored else argument)


def _is_array(value: Any) -> bool:
    if is_scalar(value):
        return False
    if isinstance(value, list | tuple) or is_stored_sparsely(value):
        return True
    return not isinstance(value, type) and bool(np.ndim(value))


def _settings(name: str, options: Options) -> Options:
    return {key: tensors.numpy_type(name, value) for key, value in options.items()}
