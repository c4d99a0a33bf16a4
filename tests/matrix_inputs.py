"""Arrays of every type that the matrix ops take, laid out in every way."""

import numpy as np
from hypothesis import strategies as st
from ml_dtypes import bfloat16

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [*map(np.dtype, ("f2", bfloat16, "f4", "f8"))]
TYPES = [np.dtype(bool), *INTEGERS, *FLOATS, np.dtype("c8"), np.dtype("c16")]
HUGE = [2**31, -(2**31), 2**63 - 1, -(2**63), 2**64, 10**30, -(10**30)]

seeds = st.integers(0, 999)


def any_bits(shape, dtype, seed=0):
    """NaNs with payloads, infinities and subnormals come with them."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    size = int(np.prod(shape)) * dtype.itemsize
    return (
        random.integers(0, 2 if dtype.kind == "b" else 256, size, "u1").view(dtype).reshape(shape)
    )


def small_numbers(shape, dtype, seed=0):
    """Integers so small that double precision adds any number of them exactly."""
    real, imaginary = np.random.default_rng(seed).integers(-100, 100, (2, *shape))
    values = real + 1j * imaginary if np.dtype(dtype).kind == "c" else real
    return np.asarray(values > 0 if np.dtype(dtype).kind == "b" else values).astype(dtype)


@st.composite
def stored(draw, values, writeable=False):
    """A copy of `values`: plain, or with any strides, order of axes, byte order and alignment."""
    if draw(st.booleans()):
        array = values.copy(draw(st.sampled_from("CCF")))
    else:
        is_swapped = values.dtype != bfloat16 and draw(st.booleans())
        dtype = values.dtype.newbyteorder() if is_swapped else values.dtype
        order = draw(st.permutations(range(values.ndim)))
        steps = [draw(st.sampled_from([1, 1, -1, 2])) for _ in order]
        room = [values.shape[axis] * abs(steps[axis]) for axis in order]
        offset = draw(st.sampled_from([0, 0, 1]))
        memory = bytearray(offset + int(np.prod(room)) * dtype.itemsize)
        array = np.ndarray(room, dtype, memory, offset).transpose(np.argsort(order))
        array = array[(*(slice(None, None, step) for step in steps), ...)]
        array[...] = values
    array.flags.writeable = writeable or draw(st.booleans())
    return array


def assert_identical(got, expected):
    """The same type, but for byte order, the same shape, and every bit the same."""
    got, expected = (np.asarray(array) for array in (got, expected))
    got, expected = (a if a.dtype.isnative else a.astype(a.dtype.name) for a in (got, expected))
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.tobytes() == expected.tobytes(), f"\n{got}\nis not\n{expected}"
