"""What a release pickled still opens. Each file in `stored/` was written by that release."""

import io
import json
import pickle
from operator import attrgetter
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import actkern as act
from actkern.dispatch import REGISTRY
from actkern.fusion.stored import from_data, to_data
from tests.harness import normal, run_python

FOLDER = Path(__file__).parent / "stored"
PATH = FOLDER / "0.1.0.pickle"
SECOND = (FOLDER / "0.2.0.pickle").read_bytes()  # each formula with arguments, and what it gave


def modules_named_by(pickled):
    modules = set()

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    Noting(io.BytesIO(pickled)).load()
    return modules


def assert_alike(found, expected):
    assert type(found) is type(expected)
    if type(found) is tuple:
        for y, want in zip(found, expected, strict=True):
            assert_alike(y, want)
    else:
        np.testing.assert_allclose(found, expected, 2e-6, 1e-6, strict=True)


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


def test_the_functions_of_the_second_release():
    functions, _ = pickle.loads(SECOND)
    assert len(functions) > 130
    for name, function in functions.items():
        assert function is attrgetter(name)(act)


def test_each_formula_of_the_second_release_gives_what_it_gave():
    formulas = pickle.loads(SECOND)[1]
    assert len(formulas) > 10
    for formula, arguments, expected in formulas.values():
        assert_alike(formula(*arguments), expected)
        assert_alike(pickle.loads(pickle.dumps(formula))(*arguments), expected)


def test_a_fresh_process_opens_a_formula_before_it_has_made_one():
    formula = act.fuse(lambda x: x * 3)
    formula(normal(2))
    code = f"""
        import pickle
        _, calls = pickle.load(open({str(FOLDER / "0.2.0.pickle")!r}, "rb"))
        print(len(calls))
    """
    assert run_python(code) == str(len(pickle.loads(SECOND)[1]))
    assert run_python(f"import pickle; print(pickle.loads({pickle.dumps(formula)})(2.0))") == "6.0"


def test_a_pickle_names_no_private_module():
    _, calls = pickle.loads(SECOND)
    formulas = [formula for name, (formula, *_) in calls.items() if "half" not in name]
    fresh = act.fuse(lambda x: act.eltwise("relu", x) * np.float32(2) + x.sum(dtype=float))
    derived = act.bwd(fresh), act.value_and_grad(fresh), act.bwd(act.softmax)
    stored = pickle.dumps([*REGISTRY.values(), act.sparse.matmul, *formulas, fresh, *derived])
    assert modules_named_by(stored) == {"actkern", "actkern.sparse"}


def test_the_data_is_strict_json():
    for op in REGISTRY.values():
        assert from_data(json.loads(json.dumps(to_data(op)))) is op

    def formula(x, low=-np.inf):
        signs = np.copysign(1, -np.nan) + 1 / (x * -0.0)
        return signs, np.clip(x, low, 10**30) * np.float16(0.1), act.relu(x.astype("i2")).var()

    version, x = act.fuse(formula).current(), np.float32([-1, 2])
    text = json.dumps(to_data(version), allow_nan=False)
    with np.errstate(all="ignore"):
        expected = formula(x)
    assert_alike(from_data(json.loads(text))(x)[:2], expected[:2])
    assert from_data(json.loads(text))(x)[2] == expected[2]


def test_data_from_a_later_release_is_refused():
    with pytest.raises(ValueError, match="needs a later actkern"):
        from_data({"format": 99, "op": "relu"})
    with pytest.raises(ValueError, match="no function"):
        from_data({"format": 1, "numpy": "save"})
