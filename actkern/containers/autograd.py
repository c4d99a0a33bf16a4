"""Lets PyTorch's autograd follow a call. It is imported when a tensor first requires grad."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch

from ..arrays.kinds import is_scalar
from ..arrays.tensors import check_followable
from ..calls.plans import Settings
from ..targets.job import Plan, Values


class Route:
    """What autograd does with the calls that have one plan, and want the same gradients."""

    def __init__(
        self, op: Any, values: Values, settings: Settings, wanted: tuple[int, ...]
    ) -> None:
        passes = op.passes(values, settings, wanted)
        self.forward, self.backward = passes.forward.runner(settings), passes.backward
        self.results, self.wanted, self.saved = op.rules.results, wanted, passes.saved
        self.gives_statistics = passes.forward.rules.results > self.results
        # These two list places in `saved`. Autograd notices if a saved tensor is changed, but it
        # would not notice a list or another library's array, so those are copied.
        self.tensors: list[int] = []
        self.copied: list[int] = []
        for place, position in enumerate(self.saved):
            if position >= len(values) or isinstance(values[position], torch.Tensor):
                self.tensors.append(place)
            elif not is_scalar(values[position]):
                self.copied.append(place)


class Actkern(torch.autograd.Function):
    """Its inputs are a `Route` and the call's values."""

    @staticmethod
    def forward(context: Any, route: Route, *values: Any) -> Any:
        y = route.forward(values)
        at_hand = values + y if type(y) is tuple else (*values, y)
        saved = [at_hand[position] for position in route.saved]
        context.save_for_backward(*[saved[place] for place in route.tensors])
        for place in route.tensors:
            saved[place] = None
        for place in route.copied:
            saved[place] = deepcopy(saved[place])
        context.state = route, saved
        if route.results > 1:
            context.set_materialize_grads(False)  # a result that is not used has no dy
        return y[0] if route.gives_statistics else y

    @staticmethod
    def backward(context: Any, *dys: Any) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("actkern has no second derivatives; do not pass create_graph=True")
        route, saved = context.state
        gradients = [None] * len(context.needs_input_grad)
        if route.results > 1 and all(dy is None for dy in dys):
            return tuple(gradients)
        saved = saved.copy()
        for place, tensor in zip(route.tensors, context.saved_tensors, strict=True):
            saved[place] = tensor
        slopes = route.backward((*dys, *saved))
        if type(slopes) is tuple:
            for position, slope in zip(route.wanted, slopes, strict=True):
                gradients[1 + position] = slope
        else:
            gradients[1 + route.wanted[0]] = slopes
        return tuple(gradients)


# Beyond this, `Function.apply` only serves torch.func, and takes as long as a small kernel.
_apply: Callable[..., Any] = super(torch.autograd.Function, Actkern).apply


def following(op: Any, settings: Settings, with_sparse: Plan) -> Plan:
    """Plans the calls that have one fingerprint, and in which some tensor requires grad."""
    name, routes = op.__name__, dict[tuple[Any, ...], Route]()
    is_transformed, strided = torch._C._are_functorch_transforms_active, torch.strided
    tensors: list[int] = []

    def plan(values: Values) -> Any:
        if not tensors:
            if values[-1] is not None:
                raise TypeError(f"{name}: with a tensor that requires grad, out must be None")
            tensors[:] = [i for i, value in enumerate(values) if isinstance(value, torch.Tensor)]
        needs = []
        for position in tensors:
            tensor = values[position]
            if tensor.layout is not strided:
                return with_sparse(values)
            needs.append(tensor.requires_grad)
        route = routes.get(tuple(needs))
        if route is None:
            wanted = tuple(position for position in tensors if values[position].requires_grad)
            route = routes[tuple(needs)] = Route(op, values, settings, wanted)
        if not is_transformed():
            return _apply(route, *values)
        for position in tensors:
            check_followable(name, values[position])
        return Actkern.apply(route, *values)

    return plan
