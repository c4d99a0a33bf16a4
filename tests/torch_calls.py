"""A call on tensors for every op in the registry, and a comparison of compiled with eager calls."""

from inspect import Parameter

import numpy as np
import pytest

from actkern.dispatch import REGISTRY
from tests.optional import torch

# PyTorch's compiler and its exporter use deprecated parts of PyTorch itself.
compiling = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
SETTINGS = {"alg": "elu", "lower": True, "k": 1}


def tensor(*shape, dtype="float32", seed=0, grad=False):
    values = np.random.default_rng(seed).uniform(0.1, 0.9, shape)
    return torch.tensor(values).to(getattr(torch, dtype)).requires_grad_(grad)


def call_of(name):
    """Gives a function of two matrices of one shape, which passes all that the op requires."""
    op = REGISTRY[name]
    required = [k for k, p in op.__signature__.parameters.items() if p.default is Parameter.empty]
    has_scalar_dy = name.endswith(("trace_bwd", "logsumexp_bwd", "cross_entropy_bwd"))

    def argument(parameter, x, y):
        if parameter in SETTINGS:
            return SETTINGS[parameter]
        if parameter.endswith("shape"):
            return x.shape[1:] if parameter == "y_shape" else x.shape
        if parameter == "cond":
            return x > y
        if name.startswith(("rotary", "gated")):
            return _of_pairs(name, parameter, x, y)
        if parameter == "labels":
            return y.argmax(0)[y.argmax(-1)] if "linear" in name else y.argmax(-1)
        if parameter in ("alpha", "weight"):
            return y[0]
        if parameter == "dy":
            return y[0, 0] if has_scalar_dy else y
        return y if parameter in ("up", "y", "exponent", "matrix") else x

    given = required + [key for key in ("weight",) if key in op.rules.arguments and "norm" in name]
    return lambda x, y: op(**{parameter: argument(parameter, x, y) for parameter in given})


def _of_pairs(name, parameter, x, y):
    if parameter in ("cos", "sin"):
        return (x if parameter == "cos" else y).detach()
    return y if (name, parameter) == ("gated_bwd", "dy") else torch.cat([x, y], -1)


def assert_identical(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0, equal_nan=True, check_stride=True)


def gradients(results, inputs):
    """Of a weighted sum of the results that require grad."""
    results = torch.utils._pytree.tree_leaves(results)
    followed = [y for y in results if y.requires_grad]
    leaves = [x for x in inputs if torch.is_tensor(x) and x.requires_grad]
    if not followed:
        return ()
    dys = [torch.empty_like(y).copy_(tensor(*y.shape, seed=i)) for i, y in enumerate(followed)]
    return torch.autograd.grad(followed, leaves, dys, allow_unused=True, materialize_grads=True)


def compare(function, *calls, backend="aot_eager", fullgraph=True, **options):
    """Makes each call compiled and eagerly, in both passes. Gives the number of compilations."""
    from torch._dynamo.testing import CompileCounterWithBackend

    torch._dynamo.reset()
    counter = CompileCounterWithBackend(backend)
    compiled = torch.compile(function, backend=counter, fullgraph=fullgraph, **options)
    for inputs in calls:
        got, expected = compiled(*inputs), function(*inputs)
        assert_identical(got, expected)
        slopes = gradients(got, inputs), gradients(expected, inputs)
        torch.testing.assert_close(*slopes, equal_nan=True)
    return counter.frame_count
