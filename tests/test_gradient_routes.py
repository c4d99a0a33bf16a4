"""An op has one gradient rule: a direct call, a formula, autograd and `torch.compile` agree."""

from math import inf, nan

import numpy as np
import pytest

import actkern as act
from actkern.dispatch import REGISTRY
from tests.harness import normal
from tests.optional import torch

EXTREMES = np.float32([-inf, -3e38, -100, -6, -1, -1e-40, -0.0, 0, 1e-30, 0.5, 1, 6, 89, inf, nan])
SLOPES = np.float32([1, -2.5, 0, 3e38, 1e-40])
ROWS = np.float32(
    [
        [0.5, -1, 2, 0],
        [3, 0.1, -0.2, -40],
        [60, 0, 0.1, -inf],
        [3e38, -3e38, 1e38, 0],
        [70001, 70002, 70006, 70000],
        [1e-30, -2e-30, 0, 3e-30],
        [7, 7, 7, 7],
    ]
)
HUGE_DY = np.float32([3e38, -3e38, 3e38, 1])
PARAMETERS = {"prelu": {"alpha": 0.25}, "pow": {"exponent": 1.5}, "clip": {"low": -1, "high": 6}}
PARAMETERS["clip_v2"] = PARAMETERS["clip"]
LABELS = np.array([0, 3, 0, 1, -100, 2, 1])
MASK = np.array([True, True, False, True])
# The operands beside x, and the keywords, for the row ops that need any.
ROW_CALLS = {
    "softmax": ((), {"scale": 0.5}),
    "layer_norm": ((np.float32([1, -2, 0.5, 1]),), {}),
    "rms_norm": ((), {"eps": 0.0}),
    "logsumexp": ((), {"axis": 1, "where": MASK}),
    "cross_entropy": ((LABELS,), {"reduction": "none"}),
}
WITH_GRADIENTS = [
    name
    for name, op in REGISTRY.items()
    if getattr(op.rules.definition or op.rules.row_definition, "gradient", None)
]
# The routes part above the targets, so a few elementwise ops will do.
ON_A_GPU_TOO = ["relu", "gelu", "swiglu", "log_softmax", *ROW_CALLS]


def direct(name, dy, x, others, keywords):
    """The public gradient for x."""
    if name.endswith("softmax"):
        x = getattr(act, name)(x, **keywords)
    found = getattr(act, f"{name}_bwd")(dy, x, *others, **keywords)
    return found[0] if type(found) is tuple else found


def case(name):
    op = REGISTRY[name]
    if op.rules.row_definition:
        others, keywords = ROW_CALLS.get(name, ((), {}))
        x = np.concatenate([ROWS, ROWS])
        others = [np.tile(a, 2) if a is LABELS else a for a in others]
        dy = normal(op(x, *others, **keywords).shape)
        dy[len(ROWS) :] = HUGE_DY if dy.ndim == 2 else 3e38
        return dy, x, others, keywords
    x, dy = (a.ravel() for a in np.meshgrid(EXTREMES, SLOPES))
    return dy, x, [normal(x.shape)] * (len(op.operands) - 1), PARAMETERS.get(name, {})


def as_tensor(value):
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def through_autograd(function, dy, x, others, keywords):
    leaf = torch.tensor(x, requires_grad=True)
    y = function(leaf, *map(as_tensor, others), **{k: as_tensor(v) for k, v in keywords.items()})
    return y.detach().numpy(), torch.autograd.grad(y, leaf, torch.from_numpy(dy))[0].numpy()


def assert_agree(found, expected, route):
    """Only a sum's last bits may differ, where a formula lays its rows out otherwise."""
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), route
    scale = np.nan_to_num(abs(expected), posinf=0).max(-1, keepdims=True) if found.ndim == 2 else 0
    with np.errstate(all="ignore"):
        is_near = abs(found - expected) <= 1e-6 * np.maximum(abs(expected), scale)
    is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    assert (is_same | is_near).all(), (route, found[~is_same], expected[~is_same])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "target"),
    [(name, "cpu") for name in WITH_GRADIENTS]
    + [pytest.param(name, "cuda", marks=pytest.mark.cuda) for name in ON_A_GPU_TOO],
    indirect=["target"],
)
def test_every_route_gives_the_same(name, target):
    op, (dy, x, others, keywords) = REGISTRY[name], case(name)
    y, dx = op(x, *others, **keywords), direct(name, dy, x, others, keywords)
    arrays = {key: value for key, value in keywords.items() if isinstance(value, np.ndarray)}
    settings = {key: value for key, value in keywords.items() if key not in arrays}

    def formula(x, other=None, where=None):
        masks = {} if where is None else {"where": where}
        return op(x, *([] if other is None else [other]), **masks, **settings)

    torch._dynamo.reset()
    compiled = torch.compile(lambda *a, **k: op(*a, **k), backend="aot_eager", fullgraph=True)
    fused = act.fuse(formula)
    found = {
        "formula": (fused(x, *others, **arrays), act.bwd(fused)(dy, x, *others, **arrays)),
        "act.bwd": (y, act.bwd(op)(dy, x, *others, **keywords)),
        "autograd": through_autograd(op, dy, x, others, keywords),
        "a formula under autograd": through_autograd(fused, dy, x, others, arrays),
    }
    if target == "cpu":
        found["torch.compile"] = through_autograd(compiled, dy, x, others, keywords)
    for route, (value, gradient) in found.items():
        assert_agree(value, y, route)
        assert_agree(gradient, dx, route)
