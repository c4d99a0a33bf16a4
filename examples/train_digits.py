"""Train one small GELU network twice on handwritten digits: with NumPy/SciPy, then with actkern.

NumPy needs the backward pass written by hand. actkern needs the loss alone.
"""

import math
from collections.abc import Callable
from functools import partial
from time import perf_counter

import numpy as np
from numpy.typing import NDArray
from scipy import special
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import actkern as act

HIDDEN, EPOCHS, BATCH, LEARNING_RATE = 256, 100, 128, 0.3

Floats = NDArray[np.float32]
Labels = NDArray[np.int64]
Weights = tuple[Floats, Floats, Floats, Floats]
# From the weights, the images and their labels: the gradient of the loss, times the learning rate.
Steps = Callable[[Weights, Floats, Labels], Weights]


def logits(weights: Weights, x: Floats) -> Floats:
    w1, b1, w2, b2 = weights
    return act.gelu_erf(x @ w1 + b1) @ w2 + b2


@act.fuse
def loss(weights: Weights, x: Floats, labels: Labels) -> float:
    return act.cross_entropy(logits(weights, x), labels)


with_actkern = partial(act.bwd(loss), LEARNING_RATE)


def with_numpy(weights: Weights, x: Floats, labels: Labels) -> Weights:
    w1, b1, w2, b2 = weights
    z = x @ w1 + b1
    # The normal CDF is the expensive part, so the backward pass reuses it. erf is faster than ndtr.
    cdf = 0.5 + 0.5 * special.erf(z * math.sqrt(0.5))
    hidden = z * cdf

    d_logits = special.softmax(hidden @ w2 + b2, axis=1)
    d_logits[np.arange(len(labels)), labels] -= 1
    d_logits *= LEARNING_RATE / len(labels)
    slope = np.square(z)
    slope *= -0.5
    np.exp(slope, out=slope)
    slope *= z
    slope *= 1 / math.sqrt(2 * math.pi)
    slope += cdf
    d_z = d_logits @ w2.T
    d_z *= slope
    return x.T @ d_z, d_z.sum(axis=0), hidden.T @ d_logits, d_logits.sum(axis=0)


def train(steps: Steps, images: Floats, labels: Labels, epochs: int = EPOCHS) -> Weights:
    """Fits a network with one hidden layer by stochastic gradient descent."""
    random = np.random.default_rng(0)
    w1 = random.standard_normal((64, HIDDEN), np.float32) * math.sqrt(2 / 64)
    w2 = random.standard_normal((HIDDEN, 10), np.float32) * math.sqrt(1 / HIDDEN)
    weights = w1, np.zeros(HIDDEN, np.float32), w2, np.zeros(10, np.float32)

    for _ in range(epochs):
        for batch in np.array_split(random.permutation(len(images)), len(images) // BATCH):
            changes = steps(weights, images[batch], labels[batch])
            for weight, change in zip(weights, changes, strict=True):
                weight -= change
    return weights


def main(epochs: int = EPOCHS) -> None:
    pixels, digits = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(
        pixels.astype(np.float32) / 16, digits, random_state=0
    )

    start = perf_counter()
    train(with_actkern, images, labels, epochs=1)
    print(f"actkern compiled its kernels, or loaded them, in {perf_counter() - start:.2f} s")

    seconds = {}
    for name, steps in (("NumPy/SciPy", with_numpy), ("actkern", with_actkern)):
        start = perf_counter()
        weights = train(steps, images, labels, epochs)
        seconds[name] = perf_counter() - start
        accuracy = np.mean(logits(weights, test_images).argmax(axis=1) == test_labels)
        print(f"{name:<12} test accuracy {accuracy:.1%}, trained in {seconds[name]:.2f} s")
    print(f"actkern trained {seconds['NumPy/SciPy'] / seconds['actkern']:.1f} times as fast")


if __name__ == "__main__":
    act.set_num_threads(1)
    with threadpool_limits(1):
        main()
