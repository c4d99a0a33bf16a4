"""Train a graph-attention layer in PyTorch on Zachary's karate club, a graph in NetworkX.

The club split in two. Each member's side is predicted from a weighted mean of the votes of that
member's friends, and the layer learns the votes and whom each member listens to. Every second
member trains it, and the others are the test.
"""

import networkx as nx
import torch

import actkern as act

WIDTH, EPOCHS, LEARNING_RATE, DECAY = 8, 200, 4.0, 0.002
UNKNOWN = -100  # the label that `cross_entropy` ignores


def attend(
    graph: torch.Tensor, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor
) -> torch.Tensor:
    """Gives each node's weighted mean of its neighbours' values."""
    scores = act.sparse.masked_matmul(query, key.T, graph)
    weights = act.sparse.softmax(scores, scale=query.shape[1] ** -0.5)
    return act.sparse.matmul(weights, value)


def load_club() -> tuple[torch.Tensor, torch.Tensor]:
    """Gives the friendships, with everyone a friend of their own, and each member's side."""
    club = nx.karate_club_graph()
    sides = torch.tensor([side == "Officer" for _, side in club.nodes(data="club")]).long()
    friends = torch.from_numpy(nx.to_numpy_array(club, weight=None)) + torch.eye(len(sides))
    return friends.to_sparse(), sides


def main() -> None:
    graph, sides = load_club()
    known = torch.arange(len(sides)) % 2 == 0
    labels = torch.where(known, sides, UNKNOWN)
    torch.manual_seed(0)
    learned = [torch.normal(0, 0.1, (len(sides), width)) for width in (WIDTH, WIDTH, 2)]
    for matrix in learned:
        matrix.requires_grad_()
    optimizer = torch.optim.SGD(learned, LEARNING_RATE, weight_decay=DECAY)
    for epoch in range(EPOCHS + 1):
        logits = attend(graph, *learned)
        loss = act.cross_entropy(logits, labels)
        if epoch % 50 == 0:
            is_right = (logits.argmax(dim=1) == sides).float()
            print(
                f"epoch {epoch:3}: loss {loss.item():.4f}, "
                f"right for {is_right[known].mean():.0%} of the training members "
                f"and {is_right[~known].mean():.0%} of the others"
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    main()
