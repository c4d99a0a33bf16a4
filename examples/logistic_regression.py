"""Fit a logistic regression to tumours' measurements with SciPy's L-BFGS, twice.

NumPy needs the gradient worked out by hand. actkern needs the loss alone.
"""

import argparse
from collections.abc import Callable
from time import perf_counter

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special
from sklearn.datasets import load_breast_cancer
from threadpoolctl import threadpool_limits

import actkern as act

PENALTY = 0.01
JITTER = 0.5  # standard deviations

Floats = NDArray[np.float64]
# Of the parameters, the samples and their labels: the loss and its gradient.
Objective = Callable[[Floats, Floats, Floats], tuple[float, Floats]]


@act.fuse
def loss(parameters: Floats, x: Floats, y: Floats) -> float:
    weights, intercept = parameters[:-1], parameters[-1]
    z = x @ weights + intercept
    return np.mean(np.logaddexp(0, z) - y * z) + 0.5 * PENALTY * np.sum(weights**2)


with_actkern = act.value_and_grad(loss)


def with_numpy(parameters: Floats, x: Floats, y: Floats) -> tuple[float, Floats]:
    weights, intercept = parameters[:-1], parameters[-1]
    z = x @ weights + intercept
    value = np.mean(np.logaddexp(0, z) - y * z) + 0.5 * PENALTY * (weights @ weights)
    error = special.expit(z) - y
    return value, np.append(error @ x / len(y) + PENALTY * weights, error.mean())


def tumours(samples: int | None = None) -> tuple[Floats, Floats]:
    """Gives the 569 that were measured, standardised, or so many drawn from them with jitter."""
    x, is_benign = load_breast_cancer(return_X_y=True)
    x, y = (x - x.mean(axis=0)) / x.std(axis=0), is_benign.astype(float)
    if samples is None:
        return x, y
    random = np.random.default_rng(0)
    drawn = random.integers(len(x), size=samples)
    return random.normal(x[drawn], JITTER), y[drawn]


def fit(objective: Objective, x: Floats, y: Floats) -> optimize.OptimizeResult:
    return optimize.minimize(objective, np.zeros(x.shape[1] + 1), (x, y), "L-BFGS-B", jac=True)


def main(samples: int | None = None) -> None:
    x, y = tumours(samples)

    start = perf_counter()
    with_actkern(np.zeros(x.shape[1] + 1), x, y)
    print(f"actkern compiled its kernels, or loaded them, in {perf_counter() - start:.2f} s")

    seconds = {}
    for name, objective in (("NumPy", with_numpy), ("actkern", with_actkern)):
        start = perf_counter()
        found = fit(objective, x, y)
        seconds[name] = perf_counter() - start
        print(
            f"{name:<8} loss {found.fun:.6f} on {len(x):,} samples, "
            f"after {found.nfev} evaluations in {seconds[name]:.3f} s"
        )
    print(f"actkern fitted {seconds['NumPy'] / seconds['actkern']:.1f} times as fast")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, help="resample to so many, such as 100000")
    act.set_num_threads(1)
    with threadpool_limits(1):
        main(parser.parse_args().samples)
