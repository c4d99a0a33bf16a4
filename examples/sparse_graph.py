"""Train a graph-attention layer on Zachary's karate club, a graph in NetworkX.

The club split in two. Each member's side is predicted from a weighted mean of the votes of that
member's friends, and the layer learns the votes and whom each member listens to. Every second
member trains it, and the others are the test.
"""

from collections.abc import Callable

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array

import actkern as act

WIDTH, EPOCHS, LEARNING_RATE, DECAY = 8, 200, 4.0, 0.002
UNKNOWN = -100  # the label that `cross_entropy` ignores

Matrix = NDArray[np.float64]
Backward = Callable[[Matrix], list[Matrix]]


def attend(graph: csr_array, query: Matrix, key: Matrix, value: Matrix) -> tuple[Matrix, Backward]:
    """Each node's mean of its neighbours' values, and what gives the three gradients."""
    scale = query.shape[1] ** -0.5
    weights = act.sparse.softmax(act.sparse.masked_matmul(query, key.T, graph), scale=scale)

    def backward(dy: Matrix) -> list[Matrix]:
        d_weights = act.sparse.masked_matmul(dy, value.T, graph)
        d_scores = act.sparse.softmax_bwd(d_weights, weights, scale=scale)
        products = (d_scores, key), (d_scores.T, query), (weights.T, dy)
        return [act.sparse.matmul(*pair) for pair in products]

    return act.sparse.matmul(weights, value), backward


def load_club() -> tuple[csr_array, NDArray[np.int64]]:
    """The friendships, with everyone a friend of their own, and each member's side."""
    club = nx.karate_club_graph()
    sides = np.array([side == "Officer" for _, side in club.nodes(data="club")], np.int64)
    return nx.to_scipy_sparse_array(club, weight=None) + eye_array(len(sides)), sides


def main() -> None:
    graph, sides = load_club()
    known, random = np.arange(len(sides)) % 2 == 0, np.random.default_rng(0)
    labels = np.where(known, sides, UNKNOWN)
    learned = [random.normal(0, 0.1, (len(sides), width)) for width in (WIDTH, WIDTH, 2)]
    for epoch in range(EPOCHS + 1):
        logits, backward = attend(graph, *learned)
        if epoch % 50 == 0:
            is_right = logits.argmax(axis=1) == sides
            print(
                f"epoch {epoch:3}: loss {act.cross_entropy(logits, labels):.4f}, "
                f"right for {is_right[known].mean():.0%} of the training members "
                f"and {is_right[~known].mean():.0%} of the others"
            )
        gradients = backward(act.cross_entropy_bwd(1, logits, labels))
        for matrix, gradient in zip(learned, gradients, strict=True):
            matrix -= LEARNING_RATE * (gradient + DECAY * matrix)


if __name__ == "__main__":
    main()
