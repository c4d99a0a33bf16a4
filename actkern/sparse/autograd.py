"""Lets PyTorch's autograd follow sparse calls. It is imported when a tensor first requires grad.

The gradient for a sparse tensor lies on its stored cells, and the one that arrives
for a sparse result may be dense, or sparse on any pattern.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from math import prod
from typing import Any

import numpy as np
import torch

from ..annotations import Target
from ..arrays.tensors import check_followable, check_no_out, check_readable, is_tensor, needs_grad
from ..containers.autograd import refuse_second_derivatives
from ..containers.bound import Arguments, Options
from ..containers.torch import from_numpy
from . import products, rows
from .entries import as_dense, distinct, finish, sample
from .libraries import take_apart
from .pattern import Entries, Need


def follow(name: str, function: Any, *operands: Any, out: Any = None) -> Any:
    """Applies a subclass of `SparseFunction`."""
    check_no_out(name, out)
    for tensor in filter(is_tensor, operands):
        check_followable(name, tensor)
    return function.apply(name, *operands)


class SparseFunction(torch.autograd.Function):
    """A subclass has `compute`, which takes a name and then the operands, and `pull_back`."""

    @classmethod
    def forward(cls, context: Any, *operands: Any) -> Any:
        context.set_materialize_grads(False)
        return cls.compute(context, *operands)

    @classmethod
    def backward(cls, context: Any, gradient: Any) -> Any:
        refuse_second_derivatives()
        if gradient is None:
            return (None,) * len(context.needs_input_grad)
        return cls.pull_back(context, gradient)


class Matmul(SparseFunction):
    @staticmethod
    def compute(context: Any, name: str, A: Any, X: Any, target: Target) -> Any:
        Y = products.matmul(A, X, target=target)
        _save(context, A, as_dense(name, "X", X) if context.needs_input_grad[1] else None)
        context.target, context.takes_coo = target, _takes_coo(A)
        return Y

    @staticmethod
    def pull_back(context: Any, dY: Any) -> Any:
        (A, X), (_, wants_dA, wants_dX, _) = _saved(context), context.needs_input_grad
        dA, dX, dY, target = None, None, dY.to_dense(), context.target
        if wants_dA:
            left, right = (dY, X.T) if dY.ndim == 2 else (dY[:, None], X[None])
            dA = _as_gradient(context, products.masked_matmul(left, right, A, target=target))
        if wants_dX:
            dX = products.product(A, dY, None, target, is_transposed=True)
        return None, dA, dX, None


class MaskedMatmul(SparseFunction):
    """The values of the mask have no effect, and so no gradient."""

    @staticmethod
    def compute(context: Any, name: str, X: Any, Y: Any, mask: Any, target: Target) -> Any:
        Z = products.masked_matmul(X, Y, mask, target=target)
        _, wants_dX, wants_dY, *_ = context.needs_input_grad
        X, Y = as_dense(name, "X", X), as_dense(name, "Y", Y)
        _save(context, X if wants_dY else None, Y if wants_dX else None, mask)
        context.state = name, target
        return Z

    @staticmethod
    def pull_back(context: Any, dZ: Any) -> Any:
        (X, Y, mask), (name, target) = _saved(context), context.state
        dZ = _at_cells_of(name, mask, dZ)
        dX = None if Y is None else products.matmul(dZ, Y.T, target=target)
        dY = None if X is None else products.product(dZ, X, None, target, is_transposed=True).T
        return None, dX, dY, None, None


class Softmax(SparseFunction):
    @staticmethod
    def compute(context: Any, name: str, A: Any, scale: Any, target: Target) -> Any:
        Y = rows.softmax(A, scale=scale, target=target)
        _save(context, Y, scale)
        context.target, context.takes_coo = target, _takes_coo(A)
        return Y

    @staticmethod
    def pull_back(context: Any, dY: Any) -> Any:
        Y, scale = _saved(context)
        dA = rows.softmax_bwd(dY, Y, scale=scale, target=context.target)
        return None, _as_gradient(context, dA), None, None


def _save(context: Any, *operands: Any) -> None:
    """Autograd notices if a saved tensor is changed. Another library's array must be copied."""
    context.save_for_backward(*[value if is_tensor(value) else None for value in operands])
    context.others = [None if is_tensor(value) else deepcopy(value) for value in operands]


def _saved(context: Any) -> list[Any]:
    pairs = zip(context.saved_tensors, context.others, strict=True)
    return [other if tensor is None else tensor for tensor, other in pairs]


def softmax(name: str, A: Any, scale: Any, target: Target) -> Any:
    if is_tensor(scale):
        check_readable(name, scale)  # it gets no gradient, so it may not ask for one
    return follow(name, Softmax, A, scale, target)


def followed_entries(name: str, array: Any, take: Callable[[Any], Entries]) -> Entries:
    """Gives the distinct entries that `take` finds in a tensor, with values that are followed."""
    check_followable(name, array)
    model = array.detach()
    entries = distinct(name, model, take(model))
    return entries._replace(values=follow(name, StoredValues, array, entries))


def assembled(name: str, model: Any, entries: Entries, values: Any, out: Any = None) -> Any:
    """Does what `finish` does."""
    return follow(name, Assembled, values, model.detach(), entries, out=out)


def _kept(entries: Entries) -> Entries:
    return Entries(entries.pattern.kept(), entries.values.detach(), is_borrowed=False)


def _copy(values: Any) -> Any:
    """A sparse tensor and its values count their changes apart. If they shared memory, a change
    to one could reach, unnoticed, what an op has saved of the other."""
    return values.to_dense().clone().contiguous()


def _takes_coo(array: Any) -> bool:
    """PyTorch can neither add nor keep gradients in CSC, but takes COO for any layout. Only the
    transpose of a CSR tensor keeps CSC, so that the gradients of that tensor are all CSR."""
    if not is_tensor(array) or array.layout != torch.sparse_csc:
        return False
    return type(array.grad_fn).__name__ not in ("TBackward0", "TransposeBackward0")


def _as_gradient(context: Any, gradient: Any) -> Any:
    return gradient.to_sparse_coo() if context.takes_coo else gradient


def _at_cells_of(name: str, array: Any, gradient: Any) -> Any:
    entries = distinct(name, array, take_apart(name, array, Need.COPY))
    return finish(name, array, entries, sample(name, gradient, entries))


class StoredValues(SparseFunction):
    @staticmethod
    def compute(context: Any, name: str, array: Any, entries: Entries) -> Any:
        context.state = name, array.detach(), _kept(entries)
        context.takes_coo = _takes_coo(array)
        return _copy(entries.values)

    @staticmethod
    def pull_back(context: Any, d_values: Any) -> Any:
        name, model, entries = context.state
        return None, _as_gradient(context, finish(name, model, entries, _copy(d_values))), None


class Assembled(SparseFunction):
    @staticmethod
    def compute(context: Any, name: str, values: Any, model: Any, entries: Entries) -> Any:
        entries = _kept(entries)
        context.state = name, entries
        return finish(name, model, entries, _copy(values))

    @staticmethod
    def pull_back(context: Any, d_array: Any) -> Any:
        name, entries = context.state
        return None, _copy(sample(name, d_array, entries)), None, None


class Sampled(SparseFunction):
    """Reads an operand, dense or sparse, at the cells of `model`."""

    @staticmethod
    def compute(context: Any, name: str, operand: Any, model: Any, entries: Entries) -> Any:
        context.state, context.shape = (name, model, _kept(entries)), operand.shape
        context.takes_coo = _takes_coo(operand)
        _save(context, None if operand.layout == torch.strided else operand)
        return _copy(sample(name, operand, entries))

    @staticmethod
    def pull_back(context: Any, d_values: Any) -> Any:
        (operand,), (name, model, entries) = _saved(context), context.state
        terms = finish(name, model, entries, _copy(d_values))
        if operand is None:
            return None, _summed_to(context.shape, terms.to_sparse_coo()), None, None
        gradient = _at_cells_of(name, operand, terms)
        return None, _as_gradient(context, gradient), None, None


def _summed_to(shape: tuple[int, ...], terms: Any) -> Any:
    """Adds up a COO tensor along the axes that `shape` was broadcast along, in double precision."""
    padded, rank = (1,) * (terms.ndim - len(shape)) + tuple(shape), terms.sparse_dim()
    outer, inner, values = padded[:rank], padded[rank:], terms._values()
    places = values.new_zeros(len(values), dtype=torch.int64)
    for index, extent in zip(terms._indices(), outer, strict=True):
        if extent > 1:
            places = places * extent + index
    wide = values.to(torch.promote_types(values.dtype, torch.float64))
    wide = wide.sum_to_size(len(values), *inner)
    totals = wide.new_zeros(prod(outer), *inner).index_put_((places,), wide, accumulate=True)
    return totals.reshape(shape)


class Total(SparseFunction):
    """The sum of a vector, as `add` computes it."""

    @staticmethod
    def compute(context: Any, name: str, terms: Any, add: Callable[[Any], Any]) -> Any:
        context.shape = terms.shape
        return add(terms)

    @staticmethod
    def pull_back(context: Any, d_total: Any) -> Any:
        return None, d_total.expand(context.shape), None


def check_flat(op: Any, arguments: Arguments, options: Options, learned: Sequence[int]) -> None:
    """Where nothing is stored, the result may not change with a `learned` operand, since those
    cells would be missing from its gradient. The `arguments` are plain, and stand for such cells.
    """
    given = [*arguments]
    for position in learned:
        given[position] = from_numpy(np.array(arguments[position])).requires_grad_()
    y = op.apply(tuple(given), None, options)
    if not needs_grad(y):
        return
    uneven = torch.linspace(1, 2, y.numel(), device="cpu")  # so that slopes do not cancel
    inputs = [given[position] for position in learned]
    slopes = torch.autograd.grad(y, inputs, uneven.reshape(y.shape), allow_unused=True)
    for position, slope in zip(learned, slopes, strict=True):
        if slope is not None and (slope.abs() > 0).any():  # a NaN is 0 times an infinite slope
            name, label = op.__name__, op.rules.arguments[position]
            raise ValueError(
                f"{name}: {label} requires grad, and a change in it would make the result dense; "
                f"actkern.sparse.map_values({name}, A) applies it to the stored values alone"
            )
