"""Which function gives each op's gradient, for autograd.

An op that has no rule here, or whose rule lacks a wanted argument, is differentiated as a formula.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ..containers.bound import Arguments, Options
from ..dispatch import REGISTRY, Op
from ..fusion import fuse
from ..fusion.derivatives import pullback
from ..fusion.own_ops import ROUTINES
from ..kernels import DEFINITIONS
from .diagonals import trace_bwd
from .log_sums import logsumexp_bwd
from .losses import cross_entropy_bwd
from .norms import layer_norm_bwd, rms_norm_bwd
from .softmax import log_softmax

Rule = Callable[..., Sequence[Any]]  # of dy, y, the arguments and options; for the first arguments


def _of_softmax(name: str) -> Rule:
    def rule(
        dy: Any, y: Any, x: Any, scale: Any, axis: Any = -1, target: Any = None, **_: Any
    ) -> Any:
        return [REGISTRY[f"{name}_bwd"](dy, y, axis, scale=scale, target=target)]

    return rule


def _of_triangle(name: str) -> Rule:
    return lambda dy, y, x, k, **options: [REGISTRY[name](dy, k=k, **options)]


def _of_activation(gradient: Op) -> Rule:
    return lambda dy, y, *arguments, **options: [gradient.apply((dy, *arguments), None, options)]


def _of_trace(dy: Any, y: Any, x: Any, offset: Any, dtype: Any = None, **options: Any) -> Any:
    return [trace_bwd(dy, tuple(x.shape), offset, **options)]


def _of_layer_norm(
    dy: Any, y: Any, x: Any, weight: Any, bias: Any, eps: Any, **options: Any
) -> Any:
    return layer_norm_bwd(dy, x, weight, eps=eps, **options)


@fuse
def _for_probabilities(dy: Any, logits: Any, share: Any, axis: int) -> Any:
    return -share * dy * log_softmax(logits, axis)


def _for_labels(dy: Any, logits: Any, options: Options) -> Any:
    axis, reduction = options.get("axis", -1), options.get("reduction", "mean")
    rows = max(logits.numel() // logits.shape[axis], 1) if reduction == "mean" else 1
    share = (1.0 - options.get("label_smoothing", 0)) / rows
    return _for_probabilities(dy.unsqueeze(axis) if dy.ndim else dy, logits, share, axis)


# With how many of the op's first arguments it serves.
RULES: dict[str, tuple[Rule, int]] = {
    **{
        name: (_of_activation(REGISTRY[definition.gradient.name]), 1)
        for name, definition in DEFINITIONS.items()
        if definition.gradient and definition.has_one_input and name != "prelu"
    },
    **{name: (_of_softmax(name), 1) for name in ("softmax", "log_softmax")},
    **{name: (_of_triangle(name), 1) for name in ("tril", "triu", "tril_triu")},
    "trace": (_of_trace, 1),
    "layer_norm": (_of_layer_norm, 3),
    "rms_norm": (lambda dy, y, x, w, eps, **options: rms_norm_bwd(dy, x, w, eps=eps, **options), 2),
    "logsumexp": (lambda dy, y, x, **options: [logsumexp_bwd(dy, x, **options)], 1),
    "cross_entropy": (
        lambda dy, y, *given, **options: [cross_entropy_bwd(dy, *given, **options)],
        1,
    ),
}


def backward(
    op: Op, dys: Any, ys: Any, wanted: tuple[int, ...], arguments: Arguments, options: Options
) -> list[Any]:
    rule, count = RULES.get(op.token, (None, 0))
    is_for_labels = op.token == "cross_entropy" and 1 in wanted
    if rule is None or (wanted[-1] >= count and not is_for_labels):
        return [*pullback(op, wanted, options)(tuple(dys), *arguments, options.get("where", True))]
    slopes = [*rule(dys[0], ys[0] if ys else None, *arguments, **options)]
    slopes += [_for_labels(dys[0], arguments[0], options)] if is_for_labels else []
    return [slopes[i] for i in wanted]


def check_differentiable(op: Op, options: Options) -> None:
    name, definition = op.__name__, op.rules.definition
    is_formula = op.token not in REGISTRY or (op.rules.expands and name == "eltwise")
    has_rule = name in RULES or name in ROUTINES or (definition and definition.gradient)
    if not (is_formula or has_rule):
        raise TypeError(f"{name}: the tensor requires grad, but this has no gradient; detach it")
    if "where" in options and name not in ROUTINES:
        raise TypeError(f"{name}: autograd cannot follow where=; use act.where")


Op.backward, Op.check_differentiable = backward, check_differentiable
for _name in ("softmax", "log_softmax"):
    REGISTRY[_name].is_differentiated_from_result = True
