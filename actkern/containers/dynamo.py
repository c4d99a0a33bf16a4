"""The ways into `actkern.graphs`: from Dynamo, which is the tracer of `torch.compile`, and from
`torch.export`. They import it only once PyTorch traces a call.
"""

import sys
from functools import partial
from typing import Any

from ..arrays.tensors import is_fake, watcher
from ..calls.entry import CALLABLES
from ..calls.plans import Settings
from ..targets.job import Plan, Values
from .bound import Arguments, Options


def name_by(op: Any, token: str) -> None:
    """Makes `token` stand for the op while Dynamo traces."""
    op.token, CALLABLES[token] = token, op
    op.func._torchdynamo_inline = lambda *arguments, **keywords: under_dynamo(
        token, arguments, keywords
    )


def under_dynamo(token: str, arguments: Any, keywords: Any) -> Any:
    from ..graphs import tracing  # here, since it imports PyTorch

    return tracing.traced(token, arguments, keywords)


def bound_under_dynamo(formula: Any, instance: Any, owner: Any = None) -> Any:
    """Binds a formula that is a method by a `partial`, since Dynamo cannot make a method."""
    is_method = instance is not None and formula.takes_self
    return partial(formula, instance) if is_method else formula


def is_exporting() -> bool:
    """Tells whether PyTorch is tracing without Dynamo, on fake tensors, as `torch.export` does."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(watcher()()) and torch.compiler.is_compiling()


def formula_plan(entry: Any, values: Values, settings: Settings, eager: Plan) -> Plan:
    """Wraps the `eager` plan of a formula, if its tensors are those of an export."""
    if not any(map(is_fake, values)):
        return eager
    from ..graphs import public_op, stored  # here, since it registers the custom ops

    def plan(values: Values) -> Any:
        call = stored.Call(entry, *entry.spelled_out(values, settings))
        results = public_op.record_formula(entry.fused, call) if is_exporting() else None
        return eager(values) if results is None else results

    return plan


def exported(op: Any, arguments: Arguments, out: Any, options: Options) -> Any:
    """Adds a call to the graph that is being exported."""
    from ..graphs import public_op, stored  # here, since it registers the custom ops

    return public_op.record(stored.Call(op, arguments, out, options))
