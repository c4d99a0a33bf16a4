"""With `out`, a call needs no memory that grows with its arrays."""

import tracemalloc

import numpy as np
import pytest

import actkern as act

SIZE = 2**22
LIMIT = 2**21  # bytes: half of the smallest full-size temporary, a mask


def ones(shape=SIZE, dtype=np.float32):
    return np.ones(shape, dtype)


CALLS = {
    "contiguous": lambda: (act.square, [ones(), ones()], {}),
    "in place": lambda: (act.square, [ones()] * 2, {}),
    "in place, two views": lambda: (act.square, [x := ones(), x[:]], {}),
    "strided": lambda: (act.square, [ones(2 * SIZE)[::2], ones()[::-1]], {}),
    "transposed": lambda: (act.square, [ones((2048, 2048)).T, ones((2048, 2048))], {}),
    "broadcast row": lambda: (act.square_bwd, [ones(64), *ones((2, SIZE // 64, 64))], {}),
    "broadcast column": lambda: (
        act.square_bwd,
        [ones((SIZE // 2, 1)), *ones((2, SIZE // 2, 2))],
        {},
    ),
    "masked": lambda: (act.square, [ones(), ones()], {"where": np.arange(SIZE) % 64 > 0}),
    "masked in place": lambda: (act.square, [ones()] * 2, {"where": np.arange(SIZE) % 64 > 0}),
    "cast input": lambda: (act.square, [ones(dtype=">i2"), ones()], {"dtype": np.float32}),
    "cast output": lambda: (act.square, [ones(), ones(dtype=float)], {}),
    "cast in place": lambda: (act.square, [ones()] * 2, {"dtype": float}),
    "float16": lambda: (act.square, [*ones((2, SIZE), np.float16)], {}),
    "cast and checked parameter": lambda: (
        act.soft_relu,
        [ones(), ones()],
        {"alpha": ones(dtype=float)},
    ),
    "wider integer bound": lambda: (
        act.clip,
        [x := ones(dtype="u1"), ones(dtype="i2"), None, x],
        {},
    ),
}


@pytest.fixture(autouse=True)
def two_threads():
    before = act.get_num_threads()
    act.set_num_threads(2)
    yield
    act.set_num_threads(before)


@pytest.mark.parametrize("case", CALLS)
def test_no_full_size_temporary(case):
    op, arguments, keywords = CALLS[case]()
    op(*arguments, **keywords)
    tracemalloc.start()
    try:
        op(*arguments, **keywords)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < LIMIT


@pytest.mark.huge
@pytest.mark.parametrize("count", [1, 2])
def test_more_than_2_to_the_32_elements(count):
    """Needs 4.3 GB."""
    act.set_num_threads(count)
    x = np.full(2**32 + 1001, -3, np.int8)
    x[2**32 + 5] = -7
    act.abs(x, x)
    assert (x.min(), x.argmax(), x[2**32 + 5]) == (3, 2**32 + 5, 7)
    act.square(np.int8(5), x)
    assert x.min() == x.max() == 25
    act.square(x[::-1], x[::-1], where=np.True_)
    assert x.min() == x.max() == np.square(np.int8([25]))[0]
