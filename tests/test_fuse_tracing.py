"""A fused formula is never stale, and what cannot be fused is an error that names the line."""

import math
from contextlib import suppress
from functools import partial
from textwrap import dedent
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from scipy import special

import actkern as act
from actkern.fusion import fused
from tests.harness import run_python

LIBRARIES = {"act": act, "np": np, "math": math, "special": special, "suppress": suppress}
TOOLS = {"partial": partial, "SimpleNamespace": SimpleNamespace, "ModuleType": ModuleType}


def module(source):
    namespace = {"__name__": "formulas", **LIBRARIES, **TOOLS}
    exec(compile(dedent(source), "formulas.py", "exec"), namespace)
    return namespace


@pytest.mark.parametrize(
    ("before", "body", "change"),
    [
        ("k = 2", "x * k", "k = 3"),
        ("k = [2]", "x * k[0]", "k[0] = 3"),
        ("k = ({'a': 2},)", "x * k[0]['a']", "k[0]['a'] = 3"),
        ("k = np.array(2.0)", "x * k", "k[...] = 3"),
        ("k = SimpleNamespace(a=2)", "x * k.a", "k.a = 3"),
        ("k = ModuleType('k'); k.a = 2", "x * k.a", "k.a = 3"),
        ("k = SimpleNamespace(a=2)", "x * (lambda c: c.a)(k)", "k.a = 3"),
        ("k = 2", "(lambda: x * k)()", "k = 3"),
        ("k = False", "x * (3 if k else 2)", "k = True"),
        ("k = None", "x * (2 if k is None else k.a)", "k = SimpleNamespace(a=3)"),
        ("k = 2; g = lambda x: x * k", "g(x)", "k = 3"),
        ("g = lambda x: x * 2", "g(x)", "g = lambda x: x * 3"),
        ("g = lambda x: x * 2", "g(x)", "g.__code__ = (lambda x: x * 3).__code__"),
        ("g = lambda x, k=2: x * k", "g(x)", "g.__defaults__ = (3,)"),
        ("g = lambda x, *, k=2: x * k", "g(x)", "g.__kwdefaults__['k'] = 3"),
        ("g = lambda x, k=[2]: x * k[0]", "g(x)", "g.__defaults__[0][0] = 3"),
        ("k = 2; g = partial(lambda x: x * k)", "g(x)", "k = 3"),
        ("k = 2; g = act.fuse(lambda x: x * k)", "g(x)", "k = 3"),
        ("c = type('C', (), {'k': 2, 'g': lambda c, x: x * c.k})()", "c.g(x)", "c.k = 3"),
        ("k = 2", "x * globals()['k']", "k = 3"),
        ("", "x * abs(2)", "abs = lambda k: 3"),
    ],
)
def test_a_change_to_anything_that_it_reads_takes_effect(before, body, change):
    namespace = module(f"{before}\nf = act.fuse(lambda x: {body})")
    assert [namespace["f"](1.0) for _ in range(2)] == [2, 2]
    exec(change, namespace)
    assert namespace["f"](1.0) == 3


def test_a_closed_over_value_is_told_from_an_equal_one():
    inverse = act.fuse(lambda x: x / zero)
    zero = 0.0
    assert inverse(1.0) == math.inf
    zero = -0.0
    assert inverse(1.0) == -math.inf


def test_new_code_and_new_defaults_take_effect():
    def formula(x, k=2):
        return x * k

    op = act.fuse(formula)
    assert op(5.0) == 10
    formula.__defaults__ = (3,)
    assert op(5.0) == 15
    formula.__code__ = (lambda x, k: x + k).__code__
    assert op(5.0) == 8


def test_it_is_traced_once_while_nothing_changes(monkeypatch):
    traced, trace = [], fused.trace
    monkeypatch.setattr(fused, "trace", lambda f, *rest: traced.append(f) or trace(f, *rest))
    namespace = module("""
        config = SimpleNamespace(terms=(1, 2))
        def helper(x): return x * np.sqrt(np.float32(4)) * math.cos(0)
        f = act.fuse(lambda x: act.where(x > 0, helper(x), sum(config.terms)))
    """)
    assert [namespace["f"](x) for x in (2.0, -1.0, 4.0)] == [4, 3, 8]
    assert len(traced) == 1


@pytest.mark.cpu_only
def test_the_cache_on_disk_is_never_stale(tmp_path):
    code = """
        from actkern.targets.cpu import compiler
        act.relu(1.0)
        compiled, generate = [], compiler._generate
        compiler._generate = lambda *arguments: compiled.append(1) or generate(*arguments)
        @act.fuse
        def formula(x): return x * {}
        print(formula(1.0), len(compiled))
    """
    outputs = [run_python(code.format(k), ACTKERN_CACHE_DIR=tmp_path) for k in (2, 3, 2)]
    assert outputs == ["2.0 1", "3.0 1", "2.0 0"]


HELPERS = """
def is_number(value): return isinstance(value, float)
def guarded(x):
    try: return math.exp(x)
    except TypeError: return x * 1
listed = [guarded]
"""


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("if x > 0: x = y", "cannot decide an if"),
        ("while x < 5: x += 1", "cannot decide an if"),
        ("x = x if y else 0", "cannot decide an if"),
        ("x = x > 0 and y > 0", "cannot decide an if"),
        ("x = x or y", "cannot decide an if"),
        ("x = not x", "cannot decide an if"),
        ("x = 0 < x < 1", "cannot decide an if"),
        ("x = max(x, 0)", "cannot decide an if"),
        ("x = x in (1, 2)", "cannot decide an if"),
        ("assert x > 0", "cannot decide an if"),
        ("x = {0: 1}.get(x, 2)", "unhashable"),
        ("x = math.exp(x)", "cannot become a Python number"),
        ("x = [1, 2][x]", "cannot become a Python number"),
        ("x = round(x)", "cannot become a Python number"),
        ("x = x @ x", "@ cannot be fused"),
        ("x = x > 0 & y", "bitwise_and does not take int64 and float64"),
        ("x = ~x", "invert does not take float64"),
        ("x -= y", "pass the argument as out="),
        ("x[:] = y", "cannot be assigned to"),
        ("np.exp(x, out=x)", "pass the argument as out="),
        ("z = x * 2; w = z[None]; z += 1", "or a view, cannot be changed"),
        ("z = x > 0; z += 1.5", "does not fit in place of bool"),
        ("x = special.gamma(x)", "gamma cannot be fused"),
        ("x = np.sort(x)", "np.sort cannot be fused"),
        ("x = np.add.reduce(x)", "add.reduce cannot be fused"),
        ("x = np.exp(x, where=x > 0)", "takes no where="),
        ("x = x.sum(1)", "out of bounds"),
        ("x = x.astype(complex)", "complex128 is not possible"),
        ("x = x.astype(np.int8) + 300", "out of bounds for int8"),
        ("x = x.astype(int) ** -1", "negative integer powers"),
        ("a, b, c = x", "cannot be taken apart"),
        ("x = np.float32(x)", ""),
        ("x = act.relu([x, y])", "a function that cannot be fused"),
        ("x = act.tril(x)", "tril cannot be fused"),
        ("x = act.relu(x, out=y)", "takes no out="),
        ("x = act.relu(x, where=y > 0)", "only its operands and parameters"),
        ("x = act.soft_relu(x, alpha=0)", "alpha must not be 0"),
        ("x = act.gelu(x, approximate=x)", "unhashable"),
        ("x = x.T", r"\.T cannot be fused"),
        ("x = x[0]", "indexed only by"),
        ("x = x[1:]", "indexed only by"),
        ("x = x[:, :]", "too many indices"),
        ("x = x + np.ones(3)", "must be passed as an argument"),
        ("x = x + 1j", "one real number, not complex"),
        ("return x, (x, y)", "one real number, not tuple"),
        ("return None", "one real number, not NoneType"),
        ("print(x)", "cannot become text"),
        ("x = f'{x}' == '1.0'", "cannot become text"),
        ("x = 1 if x is y else 0", "'is' cannot compare"),
        ("x = isinstance(x, float)", r"isinstance\(\) would see a stand-in"),
        ("x = type(x) == float", r"type\(\) would see a stand-in"),
        ("x = hasattr(x, 'dtype')", r"hasattr\(\) would see a stand-in"),
        ("x = getattr(x, 'size', 1)", r"getattr\(\) would see a stand-in"),
        ("x = np.isscalar(x)", "in isscalar, at line"),
        ("x = is_number(x)", "in is_number, at line 2: isinstance"),
        ("x = listed[0](x)", "in guarded, at line 5: try"),
        ("with suppress(TypeError): x = math.exp(x)", "cannot become a Python number"),
        ("try: x = math.exp(x)\n    except TypeError: pass", "try cannot be fused"),
        ("match x:\n        case float(): x = y", "match cannot tell"),
    ],
)
def test_anything_else_is_an_error_that_names_the_line(line, reason):
    ending = "" if line.startswith("return") else "\n    return x"
    source = f"{HELPERS}@act.fuse\ndef f(x, y):\n    y = y + 1\n    {line}{ending}"
    number = (source.removesuffix(ending)).count("\n") + 1
    out = np.ones(3)
    with pytest.raises(
        (TypeError, ValueError, OverflowError),
        match=f"^f: line {number} of formulas.py: .*{reason}",
    ):
        module(source)["f"](np.zeros(3), 1.0, out)
    assert (out == 1).all()


def test_the_error_quotes_the_line():
    @act.fuse
    def rectified(x):
        return max(x, 0)

    with pytest.raises(TypeError, match=r"tracing\.py \(return max\(x, 0\)\): a value cannot"):
        rectified(1.0)


def test_a_value_cannot_be_kept_for_another_formula():
    def outer(x):
        return act.fuse(lambda y: y + x)(np.ones(1))

    with pytest.raises(TypeError, match="kept from another call"):
        act.fuse(outer)(np.ones(1))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (np.exp, "fuse: it takes a Python function"),
        (lambda: 1, "at least one argument"),
        (lambda *xs: 1, r"cannot take \*xs"),
    ],
)
def test_a_bad_signature_is_refused_at_once(formula, message):
    with pytest.raises(TypeError, match=message):
        act.fuse(formula)
