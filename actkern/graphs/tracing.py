"""What Dynamo follows in place of a call. It is written in the Python that Dynamo can trace."""

import weakref
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

import numpy as np
import torch
from torch import Tensor
from torch._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo.types import FrameAction, FrameExecStrategy

from ..calls.entry import CALLABLES
from ..dispatch import Op
from ..fusion.fused import Fused
from . import watches
from .formulas import Samples
from .public_op import record
from .stored import Call

CONSTANTS = (int, float, complex, str, type(None), torch.dtype)
_described: dict[str, Any] = {}  # the arguments of a formula that is being traced, by ticket


def traced(token: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Traces a call of the function that has the `token`, or else breaks the graph."""
    _leave_alone(token)
    trace = _traced_formula if _is_formula(token) else _traced_op
    results = trace(token, arguments, keywords)
    if results is not None:
        return results
    torch._dynamo.graph_break()  # after which Python makes the call itself
    return CALLABLES[token](*arguments, **keywords)


def _traced_op(token: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    keywords = _with_named_type(keywords)
    if not _fit_a_graph(arguments, keywords, (np.ndarray,)):
        return None
    arguments = [_as_tensor(value) for value in arguments]
    keywords = {name: _as_tensor(value) for name, value in keywords.items()}
    return _op_in_graph(token, *arguments, **keywords)


def _traced_formula(token: str, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
    owner = None
    if arguments and isinstance(arguments[0], torch.nn.Module):
        owner, arguments = id(arguments[0]), [None, *arguments[1:]]
    if not _fit_a_graph(arguments, keywords, ()):
        return None
    # Only a function in the graph sees fake tensors, and only a constant one can answer Dynamo.
    ticket = _new_ticket()
    _describe(ticket, token, *arguments, **keywords)
    name, as_arrays = _watch(ticket, token, owner)
    if name is None:
        return None
    numbers = None
    if not _is_exporting():
        numbers = [*getattr(watches, name)]
    results = _formula_in_graph(name, token, numbers, *arguments, **keywords)
    if _is_exporting() or keywords.get("out") is not None:
        return results
    if isinstance(results, tuple):
        return tuple([y.numpy() if i in as_arrays else y for i, y in enumerate(results)])
    return results.numpy() if as_arrays else results


def _fit_a_graph(
    arguments: Sequence[Any], keywords: dict[str, Any], arrays: tuple[type, ...]
) -> bool:
    """They must be dense tensors, at least one, or constants, or of the types in `arrays`."""
    values = [*arguments, *[value for name, value in keywords.items() if name != "out"]]
    values += _leaves([keywords.get("out")])
    tensors = [value for value in values if isinstance(value, Tensor)]
    others = _leaves([value for value in values if not isinstance(value, (Tensor, *arrays))])
    is_dense = all(tensor.layout == torch.strided for tensor in tensors)
    return len(tensors) > 0 and is_dense and all(isinstance(leaf, CONSTANTS) for leaf in others)


def _with_named_type(keywords: dict[str, Any]) -> dict[str, Any]:
    if isinstance(keywords.get("dtype"), (type, np.dtype)):
        return {**keywords, "dtype": _name_of_type(keywords["dtype"])}
    return keywords


def _leaves(values: Sequence[Any]) -> list[Any]:
    leaves = []
    for value in values:
        leaves += _leaves(value) if isinstance(value, (list, tuple)) else [value]
    return leaves


def _as_tensor(value: Any) -> Any:
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


@torch.compiler.assume_constant_result
def _name_of_type(dtype: Any) -> str:
    """A graph cannot hold one of NumPy's types, but an op takes its name as well."""
    return np.dtype(dtype).name


@torch.compiler.assume_constant_result
def _leave_alone(token: str) -> None:
    """Keeps Dynamo from compiling the frames of the call that follows a graph break."""
    subject = CALLABLES[token]
    entry = getattr(subject, "func", type(subject).__call__)
    set_code_exec_strategy(entry.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))


@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    """Asked outside Dynamo, which in PyTorch 2.11 always answers True."""
    return torch.compiler.is_exporting()


@torch.compiler.assume_constant_result
def _is_formula(token: str) -> bool:
    return isinstance(CALLABLES[token], Fused)


@torch.compiler.assume_constant_result
def _new_ticket() -> str:
    ticket = uuid4().hex
    _described[ticket] = None
    return ticket


@torch.compiler.allow_in_graph
def _describe(ticket: str, token: str, /, *arguments: Any, **keywords: Any) -> None:
    """Leaves the arguments for `_watch`. When the graph runs, it does nothing."""
    if ticket in _described:
        call = _bound(CALLABLES[token].as_op(), arguments, keywords)
        _described[ticket] = Samples.of(call.arguments)


@torch.compiler.assume_constant_result
def _watch(ticket: str, token: str, owner: int | None) -> tuple[str | None, tuple[int, ...]]:
    """Gives the name of the call's watch, if it can have one, and its results that are arrays."""
    samples = _described.pop(ticket)
    if owner is not None:  # it is the id of a method's `self`
        module = watches.traced_object(owner)
        if module is None:
            return None, ()
        samples = samples._replace(arguments=(weakref.ref(module), *samples.arguments[1:]))
    name = watches.start(CALLABLES[token], samples)
    return name, () if name is None else watches.WATCHES[name].settled.as_arrays


@torch.compiler.allow_in_graph
def _formula_in_graph(
    name: str, token: str, numbers: Any, /, *arguments: Any, **keywords: Any
) -> Any:
    given = _bound(CALLABLES[token].as_op(), arguments, keywords)
    return record(watches.WATCHES[name].settled.call(given, numbers))


@torch.compiler.allow_in_graph
def _op_in_graph(token: str, /, *arguments: Any, **keywords: Any) -> Any:
    return record(_bound(CALLABLES[token], arguments, keywords))


def _bound(op: Op, arguments: Sequence[Any], keywords: dict[str, Any]) -> Call:
    given = op.__signature__.bind(*arguments, **keywords).arguments
    declared = op.__signature__.parameters
    values = tuple(given.pop(name, declared[name].default) for name in op.rules.arguments)
    return Call(op, values, given.pop("out", None), given)
