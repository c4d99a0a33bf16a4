"""Train one small GELU network twice on handwritten digits: with NumPy/SciPy, then with actkern."""

import math
from collections.abc import Callable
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
# An activation returns its value, and a function that takes a gradient back through it.
Backward = Callable[[Floats], Floats]
Activation = Callable[[Floats], tuple[Floats, Backward]]
# From the logits and the labels, the gradient of the mean cross-entropy times the learning rate.
LossStep = Callable[[Floats, Labels], Floats]


def scipy_gelu(x: Floats) -> tuple[Floats, Backward]:
    # The normal CDF is the expensive part, so the backward pass reuses it. erf is faster than ndtr.
    cdf = 0.5 + 0.5 * special.erf(x * math.sqrt(0.5))

    def backward(dy: Floats) -> Floats:
        slope = np.square(x)
        slope *= -0.5
        np.exp(slope, out=slope)
        slope *= x
        slope *= 1 / math.sqrt(2 * math.pi)
        slope += cdf
        dy *= slope
        return dy

    return x * cdf, backward


def actkern_gelu(x: Floats) -> tuple[Floats, Backward]:
    return act.gelu_erf(x), lambda dy: act.gelu_erf_bwd(dy, x, out=dy)


def scipy_loss_step(logits: Floats, labels: Labels) -> Floats:
    step = special.softmax(logits, axis=1)
    step[np.arange(len(labels)), labels] -= 1
    step *= LEARNING_RATE / len(labels)
    return step


def actkern_loss_step(logits: Floats, labels: Labels) -> Floats:
    return act.cross_entropy_bwd(LEARNING_RATE, logits, labels)


ENGINES = {
    "NumPy/SciPy": (scipy_gelu, scipy_loss_step),
    "actkern": (actkern_gelu, actkern_loss_step),
}


def train(
    gelu: Activation, loss_step: LossStep, images: Floats, labels: Labels
) -> Callable[[Floats], Labels]:
    """Fit a network with one hidden layer by stochastic gradient descent; return its classifier."""
    random = np.random.default_rng(0)
    w1 = random.standard_normal((64, HIDDEN), np.float32) * math.sqrt(2 / 64)
    w2 = random.standard_normal((HIDDEN, 10), np.float32) * math.sqrt(1 / HIDDEN)
    b1, b2 = np.zeros(HIDDEN, np.float32), np.zeros(10, np.float32)

    for _ in range(EPOCHS):
        for batch in np.array_split(random.permutation(len(images)), len(images) // BATCH):
            x = images[batch]
            hidden, gelu_backward = gelu(x @ w1 + b1)
            d_logits = loss_step(hidden @ w2 + b2, labels[batch])
            d_hidden = gelu_backward(d_logits @ w2.T)
            w2 -= hidden.T @ d_logits
            b2 -= d_logits.sum(axis=0)
            w1 -= x.T @ d_hidden
            b1 -= d_hidden.sum(axis=0)

    return lambda x: (gelu(x @ w1 + b1)[0] @ w2 + b2).argmax(axis=1)


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    images, test_images, labels, test_labels = train_test_split(
        pixels.astype(np.float32) / 16, digits, random_state=0
    )

    start = perf_counter()
    hidden, backward = actkern_gelu(np.ones((BATCH, HIDDEN), np.float32))
    backward(hidden)
    actkern_loss_step(np.ones((BATCH, 10), np.float32), labels[:BATCH])
    print(f"actkern compiled its kernels, or loaded them, in {perf_counter() - start:.2f} s")

    seconds = {}
    for name, engine in ENGINES.items():
        start = perf_counter()
        classify = train(*engine, images, labels)
        seconds[name] = perf_counter() - start
        accuracy = np.mean(classify(test_images) == test_labels)
        print(f"{name:<12} test accuracy {accuracy:.1%}, trained in {seconds[name]:.2f} s")
    print(f"actkern trained {seconds['NumPy/SciPy'] / seconds['actkern']:.1f} times as fast")


if __name__ == "__main__":
    act.set_num_threads(1)
    with threadpool_limits(1):
        main()
