"""The examples that have no hand-written backward pass give what one written by hand does."""

import re

import numpy as np
import pytest

LogisticRegression = pytest.importorskip("sklearn.linear_model").LogisticRegression

from examples import logistic_regression, train_digits  # noqa: E402

pytestmark = pytest.mark.cpu_only


def test_the_network_learns_the_same_both_ways(capsys):
    rng = np.random.default_rng(0)
    images, labels = rng.random((300, 64), np.float32), rng.integers(0, 10, 300)
    expected = train_digits.train(train_digits.with_numpy, images, labels, epochs=2)
    found = train_digits.train(train_digits.with_actkern, images, labels, epochs=2)
    for weight, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(weight, want, atol=1e-5, strict=True)

    train_digits.main(epochs=5)
    accuracies = re.findall(r"test accuracy (\S+)%", capsys.readouterr().out)
    assert len(accuracies) == 2 and min(map(float, accuracies)) > 85


@pytest.mark.parametrize("way", ["with_numpy", "with_actkern"])
def test_the_regression_is_scikit_learn_s(way):
    x, y = logistic_regression.tumours()
    found = logistic_regression.fit(getattr(logistic_regression, way), x, y).x
    model = LogisticRegression(C=1 / (logistic_regression.PENALTY * len(x)), tol=1e-10).fit(x, y)
    np.testing.assert_allclose(found, [*model.coef_[0], *model.intercept_], atol=2e-3)


def test_the_regression_prints_one_fit_twice(capsys):
    logistic_regression.main(samples=2000)
    first, second = re.findall(r"loss (\S+) on 2,000 samples", capsys.readouterr().out)
    assert first == second
