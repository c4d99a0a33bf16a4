"""What a release pickled still opens. Each file in `stored/` was written by that release."""

import pickle
from operator import attrgetter
from pathlib import Path

import numpy as np
from scipy import special

import actkern as act
from tests.harness import normal, run_python

PATH = Path(__file__).parent / "stored" / "0.1.0.pickle"


def test_the_functions_of_the_first_release():
    functions, *_ = pickle.loads(PATH.read_bytes())
    assert len(functions) > 90
    for name, function in functions.items():
        assert function is attrgetter(name)(act)
    assert run_python(f"import pickle; print(len(pickle.load(open({str(PATH)!r}, 'rb'))))") == "3"


def test_the_formulas_of_the_first_release():
    _, inner, outer = pickle.loads(pickle.dumps(pickle.loads(PATH.read_bytes())))
    x, y = normal(20), normal(20, seed=1)
    np.testing.assert_allclose(
        inner(np.int16([3])), np.float32([2 * np.tanh(1) + 0.5]), 1e-6, strict=True
    )
    steps = np.float32(x > 0) - (y > 1) + np.where(x < y, 2, y) + np.e
    gelu = x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))
    rest = gelu * y + special.expit(x) + np.minimum(x, 1) + y.clip(0, 6) + x**2
    expected = (2 * np.tanh(x / 3) + y) * steps + rest
    np.testing.assert_allclose(outer(x, y), expected, 1e-5, 1e-5, strict=True)
