"""Lets PyTorch's autograd follow a call. It is imported when a tensor first requires grad."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import torch

from ..calls.jobs import as_tuple
from .bound import Arguments, Options


class Call(NamedTuple):
    """An op's call less its tensors, whose `places` are among its arguments and then `where`."""

    op: Any
    values: Arguments
    options: Options
    places: tuple[int, ...]

    @classmethod
    def of(cls, op: Any, arguments: Arguments, options: Options) -> tuple["Call", list[Any]]:
        values = (*arguments, options.get("where", True))
        places = tuple([i for i, each in enumerate(values) if isinstance(each, torch.Tensor)])
        others = tuple([None if i in places else _frozen(each) for i, each in enumerate(values)])
        settings = {name: each for name, each in options.items() if name != "where"}
        return cls(op, others, settings, places), [values[i] for i in places]

    def filled(self, tensors: Sequence[Any]) -> tuple[Arguments, Options]:
        values = [*self.values]
        for place, tensor in zip(self.places, tensors, strict=True):
            values[place] = tensor
        mask = values.pop()
        return tuple(values), self.options if mask is True else {**self.options, "where": mask}

    def forward(self, tensors: Sequence[Any]) -> Any:
        arguments, options = self.filled(tensors)
        return self.op.apply(arguments, None, options)

    def backward(self, dys: Any, tensors: Any, ys: Any, wanted: Sequence[int]) -> list[Any]:
        """For the tensors with these numbers. A gradient may still have a broadcast shape."""
        places = tuple([self.places[i] for i in wanted])
        return self.op.backward(dys, ys, places, *self.filled(tensors))


def _frozen(value: Any) -> Any:
    """Autograd notices when a saved tensor changes, but not a list or another library's array."""
    return deepcopy(value) if type(value) is list or hasattr(value, "__deepcopy__") else value


def save(
    context: Any, call: Any, tensors: Sequence[Any], results: Any, keeps_results: bool
) -> None:
    context.call, context.count = call, len(tensors)
    context.save_for_backward(*tensors, *(results if keeps_results else ()))


def gradients(context: Any, dys: Sequence[Any], needs: Sequence[bool]) -> list[Any]:
    if torch.is_grad_enabled():
        raise RuntimeError("actkern has no second derivatives; do not pass create_graph=True")
    saved, wanted = context.saved_tensors, [i for i, need in enumerate(needs) if need]
    slopes = iter(
        context.call.backward(dys, saved[: context.count], saved[context.count :], wanted)
    )
    return [next(slopes) if need else None for need in needs]


class Actkern(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: Call, *tensors: Any) -> Any:
        y = call.forward(tensors)
        save(context, call, tensors, as_tuple(y), call.op.is_differentiated_from_result)
        return y

    @staticmethod
    def backward(context: Any, *dys: Any) -> Any:
        return None, *gradients(context, dys, context.needs_input_grad[1:])


def followed(op: Any, arguments: Arguments, out: Any, options: Options) -> Any:
    if out is not None:
        raise TypeError(f"{op.__name__}: with a tensor that requires grad, out must be None")
    op.check_differentiable(options)
    call, tensors = Call.of(op, arguments, options)
    return Actkern.apply(call, *tensors)
