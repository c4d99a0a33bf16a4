"""The mixture example reaches one fit both ways, and it is the one that scikit-learn finds."""

import re
import runpy

import numpy as np
import pytest

from tests.harness import ROOT

GaussianMixture = pytest.importorskip("sklearn.mixture").GaussianMixture


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(ROOT / "examples" / "fit_mixture.py"))


@pytest.mark.parametrize("way", ["with_numpy", "with_actkern"])
def test_the_fit_is_that_of_expectation_maximisation(example, way):
    x = example["petal_lengths"]()
    guess = example["first_guess"](x)
    found = example["fit"](example[way], x, guess)
    options = {"tol": 1e-12, "max_iter": 10**4, "reg_covar": 0, "random_state": 0}
    model = GaussianMixture(3, means_init=guess[0, :, None], **options).fit(x[:, None])

    assert found.loss == pytest.approx(-model.score(x[:, None]), abs=1e-7)
    expected = model.means_.ravel(), np.sqrt(model.covariances_.ravel()), model.weights_
    np.testing.assert_allclose([found.mean, found.sd, found.weight], expected, atol=2e-3)


def test_it_prints_one_fit_twice(example, capsys):
    example["main"](points=2000)
    printed = capsys.readouterr().out
    first, second = re.findall(r"loss (\S+) on 2,000 points", printed)
    components = re.findall(r"\S+% at .* cm", printed)
    assert first == second and len(components) == 6 and components[:3] == components[3:]
