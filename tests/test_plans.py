"""A plan never changes a result or hides an error, whichever call it was made for."""

import gc
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from scipy import special

import actkern as act
from actkern.calls import plans
from tests.harness import assert_same_bits, normal

affine = act.fuse(lambda x, y, k=2.0: x * k + y)


def rectified(x, k):
    return np.where(x > 0, x, x * np.asarray(k, x.dtype))


# Each takes x, a second array y, a number k, an axis and keywords. The second gives it with NumPy.
CALLS = {
    "relu": (lambda x, y, k, a, **o: act.relu(x, alpha=k, **o), lambda x, y, k, a: rectified(x, k)),
    "soft_relu": (
        lambda x, y, k, a, **o: act.soft_relu(x, alpha=k, **o),
        lambda x, y, k, a: np.logaddexp(0, k * x) / k,
    ),
    "clip": (lambda x, y, k, a, **o: act.clip(x, y, k, **o), lambda x, y, k, a: x.clip(y, k)),
    "product": (lambda x, y, k, a, **o: act.exp_bwd_use_dst(y, x, **o), lambda x, y, k, a: x * y),
    "fused": (lambda x, y, k, a, **o: affine(x, y, k, **o), lambda x, y, k, a: x * k + y),
    "softmax": (
        lambda x, y, k, a, **o: act.softmax(x, a, scale=k, **o),
        lambda x, y, k, a: special.softmax(k * x, a),
    ),
    "causal": (
        lambda x, y, k, a, **o: act.softmax(x, causal=True, **o),
        lambda x, y, k, a: special.softmax(np.where(np.tri(x.shape[-1]), x, -np.inf), -1),
    ),
    "softmax_bwd": (
        lambda x, y, k, a, **o: act.softmax_bwd(y, x, a, **o),
        None,
    ),
    "tril": (lambda x, y, k, a, **o: act.tril(x, k, **o), lambda x, y, k, a: np.tril(x, k)),
    "where": (
        lambda x, y, k, a, **o: act.where(y > 0, x, k, **o),
        lambda x, y, k, a: np.where(y > 0, x, k),
    ),
    "trace": (lambda x, y, k, a, **o: act.trace(x, k, **o), lambda x, y, k, a: np.trace(x, k)),
    "where_bwd": (lambda x, y, k, a, **o: act.where_bwd(x, y > 0, (20, 20), (20,))[1], None),
    "prelu_bwd": (lambda x, y, k, a, **o: act.prelu_bwd(x, x, y)[1], None),
}
LAYOUTS = {
    "C": lambda a: a,
    "F": np.asfortranarray,
    "reversed": lambda a: a[::-1].copy()[::-1],
    "gaps": lambda a: a.repeat(2, -1)[..., ::2],
    "padded": lambda a: np.pad(a, [(0, 0), (0, 3)])[:, :-3],
    "repeated": lambda a: np.broadcast_to(a[:1], a.shape),
    "swapped": lambda a: a.astype(a.dtype.newbyteorder()),
}
OUTS = {
    "none": lambda x: None,
    "new": lambda x: np.ones(x.shape, x.dtype),
    "double": lambda x: np.ones(x.shape),
    "integer": lambda x: np.ones(x.shape, int),
    "x": lambda x: x,
    "a view of x": lambda x: x[...],
    "x flipped": lambda x: x[::-1],
    "x transposed": lambda x: x.T,
    "longer": lambda x: np.ones((len(x) + 1, x.shape[1]), x.dtype),
    "read-only": lambda x: np.broadcast_to(np.ones(x.shape, x.dtype), x.shape),
    "overlapping": lambda x: as_strided(np.ones(x.size, x.dtype), x.shape, (x.itemsize,) * 2),
}
CHOICES = {
    "rows": [20, 21, 1, 0, 3, 31, 64],
    "columns": [20, 21, 1, 0, 3, 16, 17, 600],
    "y rows": [None, 1, 20, 21],
    "y columns": [None, 1, 20, 21],
    "type": ["f4", "f8", "i2", "c8"],
    "y type": ["f4", "f8"],
    "layout": [*LAYOUTS],
    "y layout": ["C", "F", "repeated"],
    "k": [2, 3, 0, 1, -1, True, 0.5, 1.0, 0.0, -0.0, 1e-60, np.float32(3), 40_000, 2**70, None],
    "axis": [-1, 0, 1, None, (0, 1), 2, 1.0, (0, 1.0)],
    "out": [*OUTS],
}


def outcome(name, choice):
    """The result and the memory of x, or the error."""
    shape = choice["rows"], choice["columns"]
    x = LAYOUTS[choice["layout"]](normal(shape).astype(choice["type"]))
    extents = zip((choice["y rows"], choice["y columns"]), shape, strict=True)
    y = LAYOUTS[choice["y layout"]](normal([a or b for a, b in extents], choice["y type"], seed=1))
    ours, numpys = CALLS[name]
    arguments, original = (x, y, choice["k"], choice["axis"]), x.copy()
    try:
        result = np.array(ours(*arguments, out=OUTS[choice["out"]](x)))
    except (TypeError, ValueError, OverflowError) as error:
        assert np.array_equal(x, original)
        return repr(error)
    is_ordinary = choice["k"] in (2, 3, -1, 0.5) and choice["out"] != "integer" and result.size
    if numpys and is_ordinary and x.dtype.kind == "f":
        expected = numpys(original, *arguments[1:])
        np.testing.assert_allclose(result, np.broadcast_to(expected, result.shape), 1e-4, 1e-5)
    return result, np.array(x)


@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=50)
@given(st.data())
def test_a_call_after_one_that_differs_in_one_way(name, data):
    first = {key: options[0] for key, options in CHOICES.items()}
    for key in data.draw(st.lists(st.sampled_from([*CHOICES]), max_size=3)):
        first[key] = data.draw(st.sampled_from(CHOICES[key]))
    key = data.draw(st.sampled_from([*CHOICES]))
    for option in CHOICES[key]:
        second = first | {key: option}
        plans.PLANS.clear()
        alone = outcome(name, second)
        plans.PLANS.clear()
        outcome(name, first)
        primed = outcome(name, second)
        if isinstance(alone, str) or isinstance(primed, str):
            assert primed == alone
        else:
            for got, expected in zip(primed, alone, strict=True):
                assert_same_bits(got, expected)


def test_new_scalars_and_sizes_need_few_plans():
    plans.PLANS.clear()
    for n in range(100, 1100):
        assert_same_bits(act.linear(np.ones(n), alpha=n / 4), np.full(n, n / 4))
        assert act.softmax(np.zeros((2, n)), scale=1 / n)[0, 0] == 1 / n
    assert len(plans.PLANS) <= 10


def test_the_cache_is_bounded_and_holds_no_array(monkeypatch):
    monkeypatch.setattr(plans, "MOST", 20)
    plans.PLANS.clear()
    for n in range(1, 60):
        x = np.ones((n % 15 + 1, n // 15 + 1))
        alive = weakref.ref(x)
        act.soft_relu(x, x, alpha=x), act.trace(x), act.tril(x), act.softmax(x), affine(x, x)
        act.where_bwd(x, True, x.shape, ()), act.trace_bwd(x, (2, 2, *x.shape)), act.where(x, x, 0)
        act.eltwise("relu", x), act.prelu_bwd(x, x, x), act.relu(x[::-1], x)
        del x
        assert len(plans.PLANS) <= 20
    gc.collect()
    assert alive() is None
