"""A fused formula is never stale."""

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
        ("k = np.array([2.0])", "x * float(k[0])", "k[0] = 3"),
        ("k = np.array([2.0])", "x * k.sum()", "k = np.array([1.0, 2])"),
        ("k = np.array([2.0]); g = (lambda: k[0],)", "x * g[0]()", "k[0] = 3"),
        ("k = np.array([2.0]); c = SimpleNamespace(g=lambda: k[0])", "x * c.g()", "k[0] = 3"),
        ("k = SimpleNamespace(a=np.array([2.0]))", "x * k.a[0]", "k.a[0] = 3"),
        ("g = lambda k=np.array([2.0]): k[0]", "x * g()", "g.__defaults__[0][0] = 3"),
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
