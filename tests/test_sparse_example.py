"""The graph example has the right value and gradients, and learns."""

import re

import numpy as np
import pytest

pytest.importorskip("networkx")
pytest.importorskip("torch")

from examples import sparse_graph as example
from tests.harness import normal
from tests.optional import torch


def test_the_layer_agrees_with_dense_attention():
    graph, _ = example.load_club()
    *learned, dy = (normal((34, 4), np.float64, seed=seed) for seed in range(4))
    tensors = [torch.tensor(matrix, requires_grad=True) for matrix in learned]
    mask = graph.to_dense() != 0
    expected = torch.nn.functional.scaled_dot_product_attention(*tensors, mask)
    slopes = torch.autograd.grad(expected, tensors, torch.from_numpy(dy))
    y = example.attend(graph, *tensors)
    got = y, *torch.autograd.grad(y, tensors, torch.from_numpy(dy))
    torch.testing.assert_close(got, (expected, *slopes), atol=1e-12, rtol=0)


@pytest.mark.cpu_only
def test_it_learns(capsys):
    example.main()
    printed = capsys.readouterr().out
    losses = [float(loss) for loss in re.findall(r"loss (\S+),", printed)]
    assert losses[-1] < losses[0] / 5
    assert int(re.findall(r"(\d+)% of the others", printed)[-1]) > 85
