"""Any function gives, decorated, what it gives undecorated: its results, writes and errors."""

import copy
import functools
import math
import pickle
import tracemalloc
from collections import namedtuple
from dataclasses import dataclass
from textwrap import indent
from types import SimpleNamespace

import numpy as np
import pytest

import actkern as act
from actkern.fusion import choosing, trees
from actkern.targets.cpu import compiler
from tests.harness import normal
from tests.optional import da

Pair = namedtuple("Pair", "low high")
TABLE = np.linspace(0, 1, 6)


@dataclass
class Box:
    content: object


class Judge:
    def is_array(self, value):
        return type(value) is np.ndarray

    def doubled_in_place(self, value):
        np.asarray(value)[...] *= 2


def doubled(x):
    return x * 2


JUDGE, SCALES = Judge(), {"up": [1, 2.5]}
JUDGE.doubler = doubled
LINES = [
    # Questions about values
    "if x[0, 0] > 0: x = x + y",
    "while x.sum() < 50: x = abs(x) * 2",
    "x = x * float(y.max()) + int(y[0])",
    "x = max(x.mean(), 0) * math.exp(y[1])",
    "x = x[: (y > 0).sum()] * 2",
    "x = x * len(y[y > 0])",
    "assert np.all(np.isfinite(x)); x = x * (3 in [k, 2])",
    "x = f'{y.sum():.3f} {k}'",
    "if np.any(x < -0.5): raise ValueError('too low')",
    # And about types
    "x = isinstance(x * 2, np.ndarray), isinstance(k, float), isinstance(x.sum(), np.floating)",
    "x = type(x + 1) is np.ndarray, type(k) is float, isinstance(k, Iterable)",
    "x = np.isscalar(x.sum()), np.isscalar(k), np.isscalar(x * 2)",
    "x = hasattr(k, 'shape'), hasattr(x * k, '__len__'), getattr(k, 'ndim', 7), callable(np.exp)",
    "x = np.asarray(x) is x, x is y, (x * 1).__class__.__name__",
    "x = [f is doubled or f == np.asarray for f in (doubled, np.asarray, JUDGE.doubler)]",
    "x = x * SCALES['up'][1] + len(SCALES)",
    "match x * 2:\n    case np.ndarray(): x = x + 1",
    "try: x = x + np.ones(5)\nexcept ValueError: x = -x",
    "try: x = np.linalg.inv(x[:2, :2] * (y[0] > 0))\nexcept np.linalg.LinAlgError: x = y",
    "try: x = k.sum()\nexcept AttributeError: x = x * k",
    "try: x = x / (1 / (k - 0.5))\nexcept ZeroDivisionError: x = x * 0",
    "with suppress(TypeError): x = math.exp(x)",
    "x = x * JUDGE.is_array(x * 2)",
    # Library steps
    "x = np.tanh(x @ x.T + 1) @ np.sort(x * k, axis=0)",
    "x = np.interp(y * y, TABLE, TABLE**2) + special.gammaln(y * y + 1)",
    "x = abs(np.exp(1j * x) + y) * 2",
    "x = scipy.linalg.solve(x @ x.T + np.eye(4), x * 2) + np.add.reduce(x)",
    "x = np.piecewise(x, [x < 0, x >= 0], [lambda t: t * k, lambda t: t + y.sum()])",
    "x = functools.reduce(operator.add, [x, y, np.float32(x)]) + pd.Series(y).shift().values",
    "x = act.tril(x * 2) + act.relu([y[0], y[1]]).sum()",
    "with np.errstate(all='ignore'): x = np.cumprod(x * 1e300, axis=1) > 0",
    "x = x[np.argsort(y)[:2] % 4] * 2, np.unique(np.round(x)) + 1, divmod(x, k)",
    # Views
    "a, b, c, d = x; x = a * b[::-1] + c[0] - x.T[1:3].sum()",
    "z = x * 2; w = z[None]; z += 1; w *= 3; x = z, w",
    "z = np.exp(x); w = z.reshape(3, 8); w[0] = y.sum(); x = z + 1",
    "z = x.ravel(); z += k; x = x * 2",
    "z = x.astype(float, copy=False); z -= 1",
    "z = x + y; alias = z; z *= 2; total = z.sum(); kept = total; total += 1; x = alias, kept",
    # Writes
    "before = x * 2; x -= y; x = before + x",
    "x *= 0.9; x += y * k; y -= x.mean(0); return",
    "x[1:] = x[:-1] * 2; x[:, 1:] += x[:, :-1]",
    "x[0] = y * 2; x[1] = x[0] + 1; y[:] = x[1] * x[2]",
    "x[0], x[1] = x[1] * 1, x[0] * 1",
    "x[:2] = np.sqrt(abs(y)); x[1:3] = -y * 1; x[3, 2] = x.sum()",
    "z = y + 1; np.copyto(y, x[0]); x = z * y",
    "z = x + 1; x.sort(); np.cumsum(z, 1, None, z); x = z - x",
    "z = x * 2; np.add.at(x, [0, 0], 1); np.exp(y, out=y); x = z + x + y",
    "z = x * 2; JUDGE.doubled_in_place(x); x = z + x",
    "z = np.zeros(6); w = z + y; z[1:] = y[1:] * 2; z += 1; x = w, z",
    "x += 1; x = x[0] if x.sum() > 24 else x[1]",
    "x += 1; x = x[7]",
    "n = (x * 3).astype(int); n += 0.5",
    "n = np.zeros((4, 6), int); n[1:] = x[1:] * 3; x = n",
    # Masks
    "x[x < 0] = 0; y[y > 0] *= k",
    "m = x > 0; z = np.empty_like(x); z[m] = np.log(x[m]); z[~m] = x[~m] * k; x = z",
    "m = x > 0; s = x[m]; x += 1; m &= x > 2; x = s * 2, s.mean(), x[m].sum(), x[m]",
    "m = x[:, 0] > 0; x[m, 1] = x[m, 2] - x[m, 3]; x[m] += y",
    "x[x > 0] = np.arange((x > 0).sum()); x[x > 1] = y[y > 9].sum()",
    "np.tanh(x, out=x, where=y > 0) if k < 0 else np.negative(x, out=x, where=y > 0)",
    # Results
    "x = np.stack([x * 2, x, x > 0], -1), np.concatenate([x + 1, y[None] * k, x[:0]])",
    "x = {'a': [x * 2, None], 'b': Pair(y.min(), 3), 'c': 'text'}",
    "x = Box(x * 2).content + 1, Box(y + 1)",
    "z = x * 2; x = z, z, copy.copy(z), k, y",
]


def function_of(line):
    namespace = dict(globals())
    exec(f"def f(x, y, k):\n{indent(line, '    ')}\n    return x", namespace)
    return namespace["f"]


def outcome(function, arguments):
    """Gives its result or its error, and its arguments as it leaves them."""
    arguments = copy.deepcopy(arguments)
    try:
        return function(*arguments), arguments
    except Exception as error:
        return (type(error), str(error)), arguments


def assert_alike(got, expected):
    assert trees.mapped(type, got) == trees.mapped(type, expected)
    for mine, theirs in zip(trees.leaves(got), trees.leaves(expected), strict=True):
        if isinstance(theirs, Box):
            assert_alike(mine.content, theirs.content)
        elif isinstance(theirs, np.ndarray | np.floating) and theirs.dtype.kind in "fc":
            np.testing.assert_allclose(mine, theirs, 1e-6, 1e-12, strict=True)
        else:
            np.testing.assert_array_equal(mine, theirs, strict=True)


def assert_agrees(function, draws):
    fused = act.fuse(function)
    for arguments in draws:
        assert_alike(outcome(fused, arguments), outcome(function, arguments))


pytestmark = pytest.mark.usefixtures("always_recorded")


def draws():
    for seed, k in enumerate((1.5, 0.5, -2.0, 3.0, 1.5, 0.25)):
        yield normal((4, 6), float, seed), normal(6, float, 10 + seed), k
    x = normal((4, 6), float)
    yield np.asfortranarray(x), x[0].copy(), 1.5


@pytest.mark.one_in(2)
@pytest.mark.parametrize("line", LINES)
def test_a_line_means_what_it_did(line):
    assert_agrees(function_of(line), draws())


@pytest.mark.cpu_only
@pytest.mark.parametrize("line", [line for line in LINES if "x[" in line or "x +=" in line])
def test_an_argument_may_be_a_view_of_another(line):
    function = function_of(line)
    fused = act.fuse(function)
    for row in (None, 0, 1, None):

        def aliased(f, x, y, k, row=row):
            return f(x, y if row is None else x[row], k)

        arguments = next(draws())
        assert_alike(
            outcome(aliased, (fused, *arguments))[0], outcome(aliased, (function, *arguments))[0]
        )


def test_any_signature_and_any_callable():
    class Layer:
        def __init__(self):
            self.weight = normal(6, float)

        def __call__(self, x, /, *others, power=2, **scales):
            return sum(others, x * self.weight) ** power * math.prod(scales.values())

        def shifted(self, x):
            y = x * self.weight
            self.weight += 1
            return y + self.weight

    x = normal((4, 6), float)
    for function in Layer(), Layer().__call__, functools.partial(Layer(), x, power=3), np.add:
        assert_agrees(function, [(x, x), (x, x[0]), (x, x, x[1])])
    assert_alike(
        act.fuse(Layer())(x, x, power=1, a=2, out=3.0), Layer()(x, x, power=1, a=2, out=3.0)
    )
    mine, theirs = act.fuse(Layer().shifted), Layer().shifted
    assert_alike([mine(x), mine(x)], [theirs(x), theirs(x)])
    assert_alike(act.fuse(lambda: np.arange(3.0) * 2)(), np.arange(3.0) * 2)
    with pytest.raises(TypeError, match="it takes a function, not a int"):
        act.fuse(3)


def test_trees_of_arrays_are_arguments():
    def network(layers, options, x):
        for weight, bias in layers:
            x = np.tanh(x @ weight + bias) * options["gain"]
        options["last"] = x if options["keeps"] else None
        return x

    def draw(seed):
        layers = [Pair(normal((6, 6), float, seed + i), normal(6, float, i)) for i in range(2)]
        return layers, {"gain": seed / 2, "keeps": seed > 1, "last": None}, normal((4, 6), float)

    assert_agrees(network, map(draw, range(4)))


def test_a_write_by_way_of_self_comes_after_earlier_reads():
    def stepped(state, x):
        before = x * 2
        state.buffer[:] = 0
        return before + x

    for function in stepped, act.fuse(stepped):
        state = SimpleNamespace(buffer=np.ones(5))
        assert function(state, state.buffer).tolist() == [2] * 5


def test_a_table_that_the_body_changes_is_changed_in_every_call():
    state = {"is_done": False}

    @act.fuse
    def formula(x):
        state["is_done"] = True
        return x * 2

    for _ in range(5):
        state["is_done"] = False
        formula(TABLE)
        assert state["is_done"]


def test_a_pure_body_is_not_run_again(monkeypatch):
    def formula(x, rate):
        if rate < 0 or np.any(np.isnan(x)):
            print("bad")
            raise ValueError
        x[1:] -= np.sort(x * TABLE)[1:] * math.sqrt(rate)

    fused, x = act.fuse(formula), normal(6, float)
    fused(x.copy(), 0.5)
    monkeypatch.setattr(choosing.Chooser, "_record", None)
    assert_alike(outcome(fused, (x + 1, 0.5)), outcome(formula, (x + 1, 0.5)))


@pytest.mark.cpu_only
def test_a_long_loop_compiles_a_few_kernels_and_holds_a_few_arrays():
    def relaxed(x, steps):
        total = 0
        for step in range(steps):
            x = 0.5 * x + np.roll(x, 1) * (0.5 - 1e-6 * step)
            total = total + x
        return total

    def iterated(x, steps):
        for _ in range(steps):
            x = x * 0.999 + 0.001
        return x

    before, x = len(compiler._loaded), normal(2**16, float)
    assert_agrees(relaxed, [(x[:99], 10_000)])
    assert_agrees(iterated, [(x[:99], 3_000)])
    assert len(compiler._loaded) - before <= 16
    fused = act.fuse(relaxed)
    tracemalloc.start()
    for _ in "recorded", "replayed":
        fused(x, 300)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * x.nbytes


@pytest.mark.cpu_only
def test_dask_stays_lazy_through_views_and_library_steps():
    def formula(x):
        y = np.tanh(x[1:] - x[:-1]) @ x.T
        y[y < 0] = 0
        return np.cumsum(act.gelu(y), axis=0).mean(axis=1)

    x = normal((9, 6), float)
    lazy = act.fuse(formula)(da.from_array(x, 4))
    assert isinstance(lazy, da.Array)
    assert_alike(lazy.compute(), formula(x))


def test_the_keywords_of_an_op_apply_to_the_results():
    fused, x, out = act.fuse(lambda x: x[1:] - x[:-1]), normal(6, float), np.zeros(5)
    for _ in range(2):
        assert fused(x, out=out) is out
        assert_alike(out, np.diff(x))
        assert fused(x, dtype="f4").dtype == "f4"


@act.fuse(strict=True)
def smoothed(u):
    u[1:-1] = (u[:-2] + u[2:]) / 2
    return np.stack([u * 2, -u]).T


def test_a_strict_formula_takes_views_and_writes_and_refuses_the_rest():
    assert_agrees(smoothed.function, [(normal(6, float),)])
    assert pickle.loads(pickle.dumps(smoothed))(np.arange(3.0))[:, 0].tolist() == [0, 2, 4]
    with pytest.raises(TypeError, match=r"line \d+ of .*np.sort.*: sort cannot be fused"):
        act.fuse(lambda x: np.sort(x) + 1, strict=True)(TABLE)
    with pytest.raises(TypeError, match=r"line \d+ of .*: bool\(\) of a value cannot be fused"):
        act.fuse(lambda x: max(x.sum(), 0), strict=True)(TABLE)


def test_a_ufunc_must_be_one_kernel():
    with pytest.raises(TypeError, match=r"line \d+ of .*np.sort cannot be fused"):
        _ = act.fuse(lambda x: np.sort(x)).ufunc


def test_explain_shows_each_step_and_changes_nothing():
    def formula(x):
        x *= x
        return np.sort(x) * Judge().is_array(x)

    x = TABLE.copy()
    lines = act.explain(formula, x).splitlines()
    assert lines[0] == "formula: 2 kernels and 1 library step"
    assert lines[1] == "kernel, in place" and lines[2].endswith("x *= x")
    assert lines[3] == "library step: sort" and "it reads Judge" in lines[-1]
    assert_alike(x, TABLE)


@pytest.mark.parametrize("join", [np.concatenate, np.stack])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 0, 2)], ids=str)
def test_a_join_is_laid_out_as_numpy_lays_it_out(join, axes):
    """The layout decides whether a later reshape is a view, and so what a write to that changes."""

    def formula(x):
        joined = join([x + 1, x * 2])
        joined.reshape(-1)[0] = -7
        return joined

    x = np.arange(24.0).reshape(2, 3, 4).transpose(axes)
    y, expected = act.fuse(formula)(x), formula(x)
    assert y.strides == expected.strides
    np.testing.assert_array_equal(y, expected)
