"""Conversion between the type that an array stores and the type that a formula computes in."""

from dataclasses import replace

import numpy as np
from llvmlite import ir

from ..dtypes import FLOAT16, FLOAT32, is_16_bit_float, is_bfloat16
from ..lanes import Lanes, clamp, copysign, rint, where
from ..lanes.values import llvm_type, widen
from . import processor


def carrier(dtype: np.dtype) -> np.dtype:
    """The type to load `dtype` as. Numba has no 16-bit floats, so they travel as their bits."""
    if is_16_bit_float(dtype):
        return np.dtype("u2")
    return np.dtype("u1") if dtype.kind == "b" else dtype


def decode(stored: Lanes, dtype: np.dtype, compute: np.dtype) -> Lanes:
    """An integer that `compute` cannot hold saturates."""
    if is_bfloat16(dtype):
        stored = (stored.astype("u4") << 16).view(FLOAT32)
    elif dtype == FLOAT16:
        # The fence stops LLVM from narrowing the formula to float16, which it then emulates.
        stored = _from_float16(stored).call("arithmetic.fence")
    elif dtype.kind in "iu" and compute.kind in "iu" and not np.can_cast(dtype, compute):
        have, want = np.iinfo(dtype), np.iinfo(compute)
        stored = clamp(stored, max(have.min, want.min), min(have.max, want.max))
    return stored.astype(compute)


def encode(y: Lanes, dtype: np.dtype) -> Lanes:
    """Round to nearest even. A float that becomes an integer saturates, and NaN becomes 0."""
    if is_16_bit_float(dtype):
        y = to_odd_float32(y)
    if is_bfloat16(dtype):
        bits = y.view("u4")
        rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return where(y != y, bits.like(0x7FC0), rounded).astype("u2")
    if dtype == FLOAT16:
        return _to_float16(y)
    if y.dtype.kind == "f" and dtype.kind != "f":
        limits = np.iinfo(dtype)
        y = rint(clamp(where(y != y, 0, y), limits.min, limits.max)).astype("i4")
    return y.astype(dtype)


def decode_pairs(stored: Lanes) -> Lanes:
    """Vectors of bfloat16, each as two of float32: its even elements, and its odd ones.

    That takes no shuffle, and the order is all one to an elementwise formula.
    """
    words = _regrouped(stored, np.dtype("u4"))
    parts = (words << 16).parts + (words & 0xFFFF0000).parts
    return replace(words, parts=parts).view(FLOAT32)


def encode_pairs(y: Lanes) -> Lanes:
    """Undoes `decode_pairs`, and rounds as 16-bit integers: twice as many to an instruction.

    A NaN must have a bit set in the upper half of its mantissa, as any does that arithmetic made.
    """
    bits, half = y.view("u4"), len(y.parts) // 2
    even, odd = replace(bits, parts=bits.parts[:half]), replace(bits, parts=bits.parts[half:])
    kept = _regrouped((even >> 16) | (odd & 0xFFFF0000), np.dtype("i2"))
    lost = _regrouped((even & 0xFFFF) | (odd << 16), np.dtype("i2"))
    rounds_up = ((lost | (kept & 1)) ^ -0x8000) > 0
    return where(rounds_up & ((kept & 0x7FFF) < 0x7F80), kept + 1, kept).view("u2")


def _regrouped(x: Lanes, dtype: np.dtype) -> Lanes:
    width = x.width * x.dtype.itemsize // dtype.itemsize
    cast = x.map(lambda part: x.builder.bitcast(part, llvm_type(dtype, width)))
    return replace(cast, dtype=dtype, width=width)


def to_odd_float32(y: Lanes) -> Lanes:
    """Truncate, and set the last bit if anything was lost. Rounding that again is rounding once."""
    if y.dtype == FLOAT32:
        return y
    nearest = y.astype(FLOAT32)
    back = nearest.astype(y.dtype)
    truncated = where(abs(back) > abs(y), nearest.bits - 1, nearest.bits)
    return where(back != y, truncated | 1, truncated).view(FLOAT32)


def _from_float16(bits: Lanes) -> Lanes:
    if processor.converts_float16():
        builder, half = bits.builder, widen(ir.HalfType(), bits.width)
        single = llvm_type(FLOAT32, bits.width)
        return replace(
            bits.map(lambda part: builder.fpext(builder.bitcast(part, half), single)), dtype=FLOAT32
        )
    wide = bits.astype("u4")
    size = ((wide & 0x7FFF) << 13).view(FLOAT32) * 2.0**112
    size = where(size >= 2.0**16, (size.bits | 0x7F800000).view(FLOAT32), size)
    return copysign(size, (wide << 16).view(FLOAT32))


def _to_float16(y: Lanes) -> Lanes:
    if processor.converts_float16():
        builder, half, bits = y.builder, widen(ir.HalfType(), y.width), carrier(FLOAT16)
        stored = llvm_type(bits, y.width)
        return replace(
            y.map(lambda part: builder.bitcast(builder.fptrunc(part, half), stored)), dtype=bits
        )
    size = clamp(abs(y), 0, 2.0**16)
    # Adding this power of two leaves just the bits that float16 keeps.
    rounder = (clamp(size, 2.0**-14, 2.0**16).bits & 0x7F800000).view(FLOAT32) * 2.0**13
    magnitude = (((size + rounder) - rounder) * 2.0**-112).bits >> 13
    return (where(y != y, magnitude.like(0x7E00), magnitude) | ((y.bits >> 16) & 0x8000)).astype(
        "u2"
    )
