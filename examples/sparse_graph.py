"""Learn which friendships carry allegiance in Zachary's karate club, a graph in NetworkX.

The club split in two. Each member's side is predicted by spreading the two leaders' sides along
the edges, whose weights are the softplus of a sparse matrix of scores. Every second member's side
trains those scores, and the other members are the test.
"""

import networkx as nx
import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

import actkern as act

LEADERS = [0, 33]
HOPS, EPOCHS, LEARNING_RATE, SHARPNESS = 8, 200, 5.0, 6.0

Vector = NDArray[np.float64]


def weights_of(scores: csr_array) -> csr_array:
    # softplus(0) is not 0, so `act.softplus(scores)` would refuse to make the graph complete.
    return act.sparse.map_values(act.softplus, scores)


def spread(weights: csr_array, sides: Vector) -> list[Vector]:
    """The opinions after each hop: the weighted mean of one's friends'. Leaders never waver."""
    history = [np.zeros(len(sides))]
    for _ in range(HOPS):
        opinions = weights @ history[-1] / weights.sum(axis=1)
        opinions[LEADERS] = sides[LEADERS]
        history.append(opinions)
    return history


def loss_and_gradient(
    scores: csr_array, sides: Vector, known: NDArray[np.bool_]
) -> tuple[float, csr_array]:
    """The logistic loss of the `known` members, and its gradient on the pattern of `scores`."""
    weights = weights_of(scores)
    *earlier, opinions = spread(weights, sides)
    misfit = -SHARPNESS * sides * opinions
    d_opinions = act.softplus_bwd(-SHARPNESS * sides * known / known.sum(), misfit)

    members, friends = weights.tocoo().coords
    d_weights = weights * 0
    for before in reversed(earlier):
        d_opinions[LEADERS] = 0
        d_sums = d_opinions / weights.sum(axis=1)
        d_weights.data += d_sums[members] * (before[friends] - opinions[members])
        opinions, d_opinions = before, weights.T @ d_sums
    return act.softplus(misfit[known]).mean(), act.softplus_bwd(d_weights, scores)


def load_club() -> tuple[csr_array, Vector]:
    """A score of 1 for each friendship, and each member's side as 1 or -1."""
    graph = nx.karate_club_graph()
    sides = np.array([1.0 if club == "Mr. Hi" else -1.0 for _, club in graph.nodes(data="club")])
    return nx.to_scipy_sparse_array(graph, weight=None, dtype=float), sides


def main() -> None:
    scores, sides = load_club()
    known = np.arange(len(sides)) % 2 == 0
    known[LEADERS] = True
    for epoch in range(EPOCHS + 1):
        loss, gradient = loss_and_gradient(scores, sides, known)
        if epoch % 50 == 0:
            is_right = spread(weights_of(scores), sides)[-1] * sides > 0
            print(
                f"epoch {epoch:3}: loss {loss:.4f}, right for {is_right[known].mean():.0%} "
                f"of the training members and {is_right[~known].mean():.0%} of the others"
            )
        scores.data -= LEARNING_RATE * gradient.data

    weights = weights_of(scores)
    members, friends = weights.tocoo().coords
    crosses = sides[members] != sides[friends]
    within, across = weights.data[~crosses].mean(), weights.data[crosses].mean()
    print(f"mean weight of a friendship: {within:.2f} within a side, {across:.2f} across the split")


if __name__ == "__main__":
    main()
