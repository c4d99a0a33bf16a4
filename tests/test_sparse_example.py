"""The graph example has the right value and gradients, and learns."""

import re

import numpy as np
import pytest

pytest.importorskip("networkx")

from examples import sparse_graph as example
from tests.harness import normal
from tests.optional import torch


def test_the_layer_agrees_with_dense_attention():
    graph, _ = example.load_club()
    *learned, dy = (normal((34, 4), np.float64, seed=seed) for seed in range(4))
    tensors = [torch.tensor(each, requires_grad=True) for each in learned]
    mask = torch.from_numpy(graph.toarray() != 0)
    expected = torch.nn.functional.scaled_dot_product_attention(*tensors, mask)
    slopes = torch.autograd.grad(expected, tensors, torch.from_numpy(dy))
    y, backward = example.attend(graph, *learned)
    np.testing.assert_allclose([y, *backward(dy)], [expected.detach(), *slopes], atol=1e-12)


@pytest.mark.cpu_only
def test_it_learns(capsys):
    example.main()
    printed = capsys.readouterr().out
    losses = [float(loss) for loss in re.findall(r"loss (\S+),", printed)]
    assert losses[-1] < losses[0] / 5
    assert int(re.findall(r"(\d+)% of the others", printed)[-1]) > 85
