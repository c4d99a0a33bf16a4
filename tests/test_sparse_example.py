"""The graph example has the right gradient, and learns."""

import re
import runpy

import numpy as np
import pytest

from tests.harness import ROOT


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(ROOT / "examples" / "sparse_graph.py"))


def test_the_gradient_agrees_with_a_finite_difference(example):
    scores, sides = example["load_club"]()
    known, random = np.arange(len(sides)) % 3 == 0, np.random.default_rng(0)
    scores.data, direction = random.normal(size=scores.nnz), scores.copy()
    direction.data = random.normal(size=scores.nnz)
    (above, _), (below, _), (_, gradient) = (
        example["loss_and_gradient"](scores + step * direction, sides, known)
        for step in (1e-5, -1e-5, 0)
    )
    assert (gradient * direction).sum() == pytest.approx((above - below) / 2e-5, rel=1e-6)


@pytest.mark.cpu_only
def test_it_learns(example, capsys):
    example["main"]()
    printed = capsys.readouterr().out
    losses = [float(loss) for loss in re.findall(r"loss (\S+),", printed)]
    within, across = map(float, re.search(r"(\S+) within a side, (\S+) across", printed).groups())
    assert losses == sorted(losses, reverse=True) and losses[-1] < losses[0] / 5
    assert across < within
