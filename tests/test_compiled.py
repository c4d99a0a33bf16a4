"""Compiled calls agree with eager ones."""

from types import SimpleNamespace

import numpy as np
import pytest

import actkern as act
from tests.optional import torch
from tests.test_autograd import focal_loss, leaves

compiling = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.cpu_only
@compiling
@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile(dynamic):
    def block(x, w, labels):
        h = act.layer_norm(act.gelu(x * 2), w).T
        return act.cross_entropy(h, labels, axis=0) + focal_loss(act.softmax(h), h)[0]

    compiled = torch.compile(block, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    for rows in (3, 5)[: 1 + dynamic]:
        inputs, labels = leaves((rows, 4), 4), torch.arange(rows) % 4
        results = [f(*inputs, labels) for f in (compiled, block)]
        torch.testing.assert_close(*([y, *torch.autograd.grad(y, inputs)] for y in results))


@pytest.mark.cpu_only
@compiling
def test_a_compiled_formula_is_never_stale_and_arrays_stay_arrays():
    config = SimpleNamespace(k=2.0)
    scaled, (x,) = act.fuse(lambda x: x * config.k), leaves(4)
    compiled = torch.compile(lambda x: scaled(x).sum(), fullgraph=True, backend="aot_eager")
    for config.k in (2.0, 3.0):
        assert torch.autograd.grad(compiled(x), x)[0].tolist() == [config.k] * 4
    assert type(torch.compile(lambda x: act.relu(x), backend="eager")(np.ones(2))) is np.ndarray


@pytest.mark.cpu_only
@compiling
def test_opcheck():
    from actkern.containers import compiled

    seen = []
    torch.compile(
        lambda x, w: act.prelu(x, w), backend=lambda graph, _: seen.append(graph) or graph
    )(*(inputs := leaves((3, 4), 4)))
    assert seen
    torch.library.opcheck(compiled.forward, (inputs, [*compiled._gives_tuple][-1]))
