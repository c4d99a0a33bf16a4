"""Fit three Gaussians to the lengths of irises' petals, twice: with NumPy, then with actkern.

NumPy needs the gradient worked out by hand. actkern needs the loss alone, and one decorator.
"""

import argparse
import math
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special
from sklearn.datasets import load_iris
from threadpoolctl import threadpool_limits

import actkern as act

COMPONENTS = 3
JITTER = 0.1  # cm, the step that the petals were measured in
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)

Floats = NDArray[np.float64]
# Of the points and the parameters: the loss, and its gradient for each parameter.
Objective = Callable[[Floats, Floats, Floats, Floats], tuple[float, tuple[Floats, ...]]]


@act.fuse
def mixture_loss(x: Floats, mean: Floats, log_sd: Floats, log_weight: Floats) -> float:
    z = (x[:, None] - mean) / np.exp(log_sd)
    return HALF_LOG_2PI - special.logsumexp(log_weight - log_sd - 0.5 * z**2, axis=1).mean()


with_actkern = act.value_and_grad(mixture_loss, argnums=(1, 2, 3))


def with_numpy(
    x: Floats, mean: Floats, log_sd: Floats, log_weight: Floats
) -> tuple[float, tuple[Floats, ...]]:
    # A row for each component makes NumPy's inner loops long, and one exponential serves twice.
    sd = np.exp(log_sd)
    z = (x - mean[:, None]) / sd[:, None]
    score = (log_weight - log_sd)[:, None] - 0.5 * z**2
    top = score.max(axis=0)
    density = np.exp(score - top)
    total = density.sum(axis=0)
    loss = HALF_LOG_2PI - (top + np.log(total)).mean()

    share = density / total
    pull, d_log_weight = share * z, -share.mean(axis=1)
    return loss, (-pull.mean(axis=1) / sd, -(pull * z).mean(axis=1) - d_log_weight, d_log_weight)


class Fit(NamedTuple):
    mean: Floats
    sd: Floats
    weight: Floats
    loss: float
    evaluations: int


def petal_lengths(points: int | None = None) -> Floats:
    """The 150 that were measured, or so many drawn from them with jitter."""
    lengths = load_iris().data[:, 2].copy()
    random = np.random.default_rng(0)
    return random.normal(random.choice(lengths, points), JITTER) if points else lengths


def first_guess(x: Floats) -> Floats:
    """Each component takes an equal slice of the sorted points."""
    slices = np.array_split(np.sort(x), COMPONENTS)
    return np.array([(each.mean(), np.log(each.std()), 0) for each in slices]).T


def fit(objective: Objective, x: Floats, guess: Floats) -> Fit:
    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        mean, log_sd, logits = parameters.reshape(guess.shape)
        log_weight = special.log_softmax(logits)  # so that the weights add up to 1
        loss, (d_mean, d_log_sd, d_log_weight) = objective(x, mean, log_sd, log_weight)
        d_logits = d_log_weight - np.exp(log_weight) * d_log_weight.sum()
        return loss, np.concatenate([d_mean, d_log_sd, d_logits])

    found = optimize.minimize(loss_and_gradient, guess.ravel(), jac=True, method="BFGS")
    mean, log_sd, logits = found.x.reshape(guess.shape)
    return Fit(mean, np.exp(log_sd), special.softmax(logits), found.fun, found.nfev)


def main(points: int | None = None) -> None:
    x = petal_lengths(points)
    guess = first_guess(x)

    start = perf_counter()
    with_actkern(x, *guess.copy())
    print(f"actkern compiled its kernel, or loaded it, in {perf_counter() - start:.2f} s")

    seconds = {}
    for name, objective in (("NumPy", with_numpy), ("actkern", with_actkern)):
        start = perf_counter()
        found = fit(objective, x, guess)
        seconds[name] = perf_counter() - start
        print(
            f"{name:<8} loss {found.loss:.6f} on {len(x):,} points, "
            f"after {found.evaluations} evaluations in {seconds[name]:.3f} s"
        )
        for mean, sd, weight in zip(found.mean, found.sd, found.weight, strict=True):
            print(f"{weight:14.1%} at {mean:.3f} ± {sd:.3f} cm")
    print(f"actkern fitted {seconds['NumPy'] / seconds['actkern']:.1f} times as fast")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, help="resample to so many, such as 1000000")
    act.set_num_threads(1)
    with threadpool_limits(1):
        main(parser.parse_args().points)
