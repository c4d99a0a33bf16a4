"""How autograd follows a call that has no gradient op of its own: through the call's graph."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import Parameter, Signature
from typing import Any

from ..arrays.tensors import numpy_type
from ..calls.plans import Settings
from ..containers.bound import Options
from ..dispatch import Op, Passes, Rules
from ..targets.job import Plan, Values
from . import own_ops, planning
from .gradient import gradients
from .graph import Node, as_node
from .replay import Sample, given

Graph = Callable[[Sequence[Sample], Any], list[Node]]  # takes the arguments, and any ``dtype=``


def through_graph(
    op: Op, values: Values, settings: Settings, wanted: tuple[int, ...], graph: Graph | None = None
) -> Passes:
    """A formula brings its `graph`. The backward pass computes the forward one again within it."""
    arguments, _, options = op.spelled_out(values, settings)
    if "where" in options:
        raise TypeError(f"{op.__name__}: autograd cannot follow where=; use act.where")
    options = {key: numpy_type(op.__name__, value) for key, value in options.items()}
    count, dys = len(arguments), op.rules.results
    present = [argument is not None for argument in arguments]
    graph = graph or partial(_graph_of_call, op, present, options)

    def plan(values: Values, target: str | None) -> Plan:
        """The values are the arguments, a dy or None for each result, `where` and `out`."""
        samples = [Sample.of(0 if value is None else value) for value in values[:-2]]
        results = graph(samples[:count], options.get("dtype"))
        used = [number for number in range(dys) if values[count + number] is not None]
        slopes = gradients(
            [results[number] for number in used],
            [given(count + number, samples[count + number]) for number in used],
            [given(position, samples[position]) for position in wanted],
        )
        return planning.plan(slopes, values, len(slopes) > 1, order="K", target=target)

    names = tuple(f"value{position}" for position in range(count + dys + 1))
    signature = Signature([Parameter(name, Parameter.POSITIONAL_ONLY) for name in names])
    run = Op(op.__name__, None, signature, Rules(names, plan)).runner(settings[-1:])
    return Passes(op, tuple(range(count)), lambda v: run((*v[dys:], *v[:dys], True, None)))


def _graph_of_call(
    op: Op, present: Sequence[bool], options: Options, samples: Sequence[Sample], dtype: Any
) -> list[Node]:
    nodes: Any = [given(i, sample) if present[i] else None for i, sample in enumerate(samples)]
    if op.rules.expands:
        op, nodes, options = op.rules.expands(op, tuple(nodes), options)
        nodes = [None if value is None else as_node(value) for value in nodes]
    settings = {name: options[name] for name in ("approximate", "dtype") if name in options}
    return [own_ops.apply(op, nodes, None, i, **settings) for i in range(op.rules.results)]
