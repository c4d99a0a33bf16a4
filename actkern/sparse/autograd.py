"""Lets PyTorch's autograd follow sparse calls. It is imported when a tensor first requires grad.

The gradient for a sparse tensor lies on its stored cells, in its layout. The gradient that arrives
for a sparse result may be dense, or sparse on any pattern, and is read at the result's cells.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch

from ..annotations import Target
from ..arrays.tensors import check_followable, check_readable, is_tensor, needs_grad
from ..containers.autograd import refuse_second_derivatives
from . import products, rows
from .entries import as_dense, distinct, finish, sample
from .libraries import take_apart
from .pattern import Entries, Need


def follow(name: str, function: Any, *operands: Any, out: Any = None) -> Any:
    """Applies one of the classes below."""
    check_no_out(name, out)
    for tensor in filter(is_tensor, operands):
        check_followable(name, tensor)
    return function.apply(name, *operands)


def check_no_out(name: str, out: Any) -> None:
    if out is not None:
        raise TypeError(f"{name}: with a tensor that requires grad, out must be None")


class Matmul(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, name: str, A: Any, X: Any, target: Target) -> Any:
        Y = products.matmul(A, X, target=target)
        _save(context, A, as_dense(name, "X", X) if context.needs_input_grad[1] else None)
        context.target = target
        return Y

    @staticmethod
    def backward(context: Any, dY: Any) -> Any:
        refuse_second_derivatives()
        (A, X), (_, wants_dA, wants_dX, _) = _saved(context), context.needs_input_grad
        dA, dX, dY, target = None, None, dY.to_dense(), context.target
        if wants_dA:
            left, right = (dY, X.T) if dY.ndim == 2 else (dY[:, None], X[None])
            dA = products.masked_matmul(left, right, A, target=target)
        if wants_dX:
            dX = products.matmul(A.t() if is_tensor(A) else A.T, dY, target=target)
        return None, dA, dX, None


class MaskedMatmul(torch.autograd.Function):
    """The values of the mask have no effect, and so no gradient."""

    @staticmethod
    def forward(context: Any, name: str, X: Any, Y: Any, mask: Any, target: Target) -> Any:
        Z = products.masked_matmul(X, Y, mask, target=target)
        _, wants_dX, wants_dY, *_ = context.needs_input_grad
        X, Y = as_dense(name, "X", X), as_dense(name, "Y", Y)
        _save(context, X if wants_dY else None, Y if wants_dX else None, mask)
        context.state = name, target
        return Z

    @staticmethod
    def backward(context: Any, dZ: Any) -> Any:
        refuse_second_derivatives()
        (X, Y, mask), (name, target) = _saved(context), context.state
        entries = distinct(name, mask, take_apart(name, mask, Need.COPY))
        dZ = finish(name, mask, entries, sample(name, dZ, entries))
        dX = None if Y is None else products.matmul(dZ, Y.T, target=target)
        dY = None if X is None else products.matmul(dZ.t(), X, target=target).T
        return None, dX, dY, None, None


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, name: str, A: Any, scale: Any, target: Target) -> Any:
        Y = rows.softmax(A, scale=scale, target=target)
        _save(context, Y, scale)
        context.target = target
        return Y

    @staticmethod
    def backward(context: Any, dY: Any) -> Any:
        refuse_second_derivatives()
        Y, scale = _saved(context)
        return None, rows.softmax_bwd(dY, Y, scale=scale, target=context.target), None, None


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
    """Gives the distinct entries that `take` finds in a sparse tensor, with values that autograd
    follows. Their pattern is a copy that no result will share, so it stays as it was checked."""
    check_followable(name, array)
    model = array.detach()
    entries = distinct(name, model, take(model))
    entries = entries._replace(pattern=replace(entries.pattern.owned(), is_borrowed=True))
    if not needs_grad(array):
        return entries
    return entries._replace(values=follow(name, StoredValues, array, entries))


def assembled(name: str, model: Any, entries: Entries, values: Any) -> Any:
    """Gives the sparse tensor with these values, on the pattern of `followed_entries`."""
    return follow(name, Assembled, values, model.detach(), entries)


# A sparse tensor and its values count their changes apart, so these two copy the values. Otherwise
# a change to one could reach, unnoticed, what an op has saved of the other.
class StoredValues(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, name: str, array: Any, entries: Entries) -> Any:
        context.state = name, array.detach(), entries
        return entries.values.clone()

    @staticmethod
    def backward(context: Any, d_values: Any) -> Any:
        refuse_second_derivatives()
        d_values = d_values.to_dense().clone(memory_format=torch.contiguous_format)
        return None, finish(*context.state, d_values), None


class Assembled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, name: str, values: Any, model: Any, entries: Entries) -> Any:
        context.state = name, entries._replace(values=entries.values.detach())
        return finish(name, model, entries, values.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(context: Any, d_array: Any) -> Any:
        refuse_second_derivatives()
        name, entries = context.state
        return None, sample(name, d_array, entries), None, None
