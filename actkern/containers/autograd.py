"""Lets PyTorch's autograd follow a call. It is imported when a tensor first requires grad."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from operator import attrgetter, itemgetter
from typing import Any

import torch

from ..arrays.kinds import is_scalar
from ..arrays.tensors import check_followable, check_no_out, needs_grad
from ..calls.plans import Settings
from ..targets.job import Plan, Values


class Route:
    """What autograd does with the calls that have one plan, and want the same gradients.

    Its pickers rearrange tuples, which is all that is left to do in each call.
    """

    def __init__(
        self, op: Any, values: Values, settings: Settings, wanted: tuple[int, ...]
    ) -> None:
        passes, results = op.passes(values, settings, wanted), op.rules.results
        self.forward, self.backward = passes.forward.planned(values, settings), passes.backward
        self.last_backward = passes.last_backward
        self.has_several = results > 1
        self.gives_statistics = passes.forward.rules.results > results

        tensors = [i for i in passes.saved if i >= len(values) or torch.is_tensor(values[i])]
        others = [i for i in passes.saved if i not in tensors]
        self.pick_tensors, self.pick_others = _picker(tensors), _picker(others)
        # Autograd notices if a saved tensor is changed, but not a list or another library's array.
        self.copies_others = not all(is_scalar(values[i]) for i in others)
        # This takes the dys, the tensors and the others, and orders them for `backward`.
        places = [results + [*tensors, *others].index(position) for position in passes.saved]
        self.arrange = _picker([*range(results), *places])
        # This takes None and then the gradients, and gives one for each input of `Actkern`.
        numbers = {position: number for number, position in enumerate(wanted, 1)}
        self.spread = _picker([0, *(numbers.get(i, 0) for i in range(len(values)))])


def _picker(positions: Sequence[int]) -> Callable[[Values], Values]:
    """Gives what makes a tuple of the items at these positions, however few they are."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


class Actkern(torch.autograd.Function):
    """Its inputs are a `Route` and the call's values."""

    @staticmethod
    def forward(context: Any, route: Route, *values: Any) -> Any:
        y = route.forward(values)
        at_hand = values + (y if type(y) is tuple else (y,))
        context.save_for_backward(*route.pick_tensors(at_hand))
        others = route.pick_others(at_hand)
        context.state = route, deepcopy(others) if route.copies_others else others
        if route.has_several:
            context.set_materialize_grads(False)  # a result that is not used has no dy
        return y[0] if route.gives_statistics else y

    @staticmethod
    def backward(context: Any, *dys: Any) -> Any:
        refuse_second_derivatives()
        route, others = context.state
        if route.has_several and all(dy is None for dy in dys):
            return (None,) * len(context.needs_input_grad)
        backward = (
            route.last_backward if route.last_backward and not _is_retained() else route.backward
        )
        slopes = backward(route.arrange(dys + context.saved_tensors + others))
        return route.spread((None, *slopes) if type(slopes) is tuple else (None, slopes))


def refuse_second_derivatives() -> None:
    """A backward pass is recorded only if it is to be differentiated in turn."""
    if torch.is_grad_enabled():
        raise RuntimeError("actkern has no second derivatives; do not pass create_graph=True")


_is_retained = torch._C._autograd._get_current_graph_task_keep_graph
# Beyond this, `Function.apply` only serves torch.func, and takes as long as a small kernel.
_apply: Callable[..., Any] = super(torch.autograd.Function, Actkern).apply


def following(op: Any, settings: Settings, with_sparse: Plan) -> Plan:
    """Plans the calls that have one fingerprint, and in which some tensor requires grad."""
    name, routes = op.__name__, dict[tuple[Any, ...], Route]()
    is_transformed = torch._C._are_functorch_transforms_active
    describe = attrgetter("requires_grad", "layout")
    pick_tensors: Any = None

    def plan(values: Values) -> Any:
        nonlocal pick_tensors
        if pick_tensors is None:
            check_no_out(name, values[-1])
            pick_tensors = _picker([i for i, value in enumerate(values) if torch.is_tensor(value)])
        tensors = pick_tensors(values)
        key = tuple(map(describe, tensors))
        route = routes.get(key)
        if route is None:
            if any(tensor.layout is not torch.strided for tensor in tensors):
                return with_sparse(values)
            wanted = tuple(i for i, value in enumerate(values) if needs_grad(value))
            route = routes[key] = Route(op, values, settings, wanted)
        if not is_transformed():
            return _apply(route, *values)
        for tensor in tensors:
            check_followable(name, tensor)
        return Actkern.apply(route, *values)

    return plan
