"""The calls to watch that are not one built-in formula on dense arrays, all in float32."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
import scipy.sparse

import actkern as act

from .buffers import LARGE, buffer

Call = Callable[[], object]
WIDE, NARROW, TINY = (128, 512), (4096, 10), (4096, 4, 4)


def _dense(*shape: int, role: str = "x") -> np.ndarray:
    return buffer("float32", prod(shape), role).reshape(shape)


def _mask(*shape: int) -> np.ndarray:
    return _dense(*shape, role="mask") > 2


def _sparse(format: str, is_sorted: bool = True) -> Any:
    side = LARGE // 16
    cells = np.random.default_rng(0).choice(side * side, LARGE, replace=False).astype(np.int32)
    coordinates = np.divmod(np.sort(cells) if is_sorted else cells, side)
    return scipy.sparse.coo_array((_dense(LARGE), coordinates), (side, side)).asformat(format)


def _softmax(name: str, shape: tuple[int, ...], **keywords: Any) -> Call:
    op, x = getattr(act, name.removesuffix("_bwd")), _dense(*shape)
    operands = (x, op(x)) if name.endswith("_bwd") else (x,)
    return partial(getattr(act, name), *operands, out=_dense(*shape, role="output"), **keywords)


def _row_op(name: str, shape: tuple[int, int]) -> Call:
    forward, x = getattr(act, name.removesuffix("_bwd")), _dense(*shape)
    second = _dense(shape[1], role="weight") if "norm" in name else np.arange(len(x)) % shape[1]
    operands = (x,) if "logsumexp" in name else (x, second)
    upstream = [forward(*operands, axis=1)] * name.endswith("_bwd")
    return partial(getattr(act, name), *upstream, *operands, axis=1)


def _rotary(name: str, tokens: int) -> Call:
    angles = _dense(tokens, 32, role="angles")
    return partial(getattr(act, name), _dense(tokens, 8, 64).swapaxes(0, 1), angles, angles)


def _linear_loss(name: str) -> Call:
    operands = _dense(128, 16), _dense(512, 16, role="matrix"), np.arange(128)
    return partial(getattr(act, name), *([1.0] if name.endswith("_bwd") else []), *operands)


def _fitted() -> Call:
    def loss(x: Any, mean: Any) -> Any:
        return np.mean(act.logsumexp(-np.square(x[:, None] - mean), axis=1))

    return partial(act.value_and_grad(loss, 1), _dense(LARGE // 4), _dense(4, role="mean"))


def _fused(size: int) -> Call:
    @act.fuse
    def bias_gelu(x: Any, bias: Any) -> Any:
        return act.gelu_erf(x + bias) * 0.5

    operands = _dense(size), _dense(size, role="bias")
    return partial(bias_gelu, *operands, out=_dense(size, role="output"))


# Each is made only when it is wanted, since the other commit may lack it.
ROUTINES: dict[str, Callable[[], Call]] = {
    "tril small": lambda: partial(act.tril, _dense(4, 4)),
    "tril wide": lambda: partial(act.tril, _dense(256, 256)),
    "tril tiny": lambda: partial(act.tril, _dense(*TINY)),
    "tril strided": lambda: partial(act.tril, _dense(128, 1024)[:, ::2]),
    "triu out": lambda: partial(act.triu, _dense(*WIDE), out=_dense(*WIDE, role="output")),
    "tril_triu transposed": lambda: partial(act.tril_triu, _dense(*WIDE).T),
    "where small": lambda: partial(act.where, _mask(16), _dense(16), _dense(16)),
    "where large": lambda: partial(act.where, _mask(*WIDE), _dense(*WIDE), _dense(*WIDE)),
    "where scalar": lambda: partial(act.where, _mask(*WIDE), _dense(*WIDE), 0),
    "where broadcast": lambda: partial(act.where, _mask(512), _dense(*WIDE), _dense(*WIDE)),
    "where_bwd summed": lambda: partial(act.where_bwd, _dense(*WIDE), _mask(*WIDE), WIDE, (512,)),
    "trace tiny": lambda: partial(act.trace, _dense(*TINY), 0, 1, 2),
    "trace stack": lambda: partial(act.trace, _dense(64, 48, 48), 0, 1, 2),
    "trace long": lambda: partial(act.trace, _dense(256, 256)),
    "trace_bwd tiny": lambda: partial(act.trace_bwd, _dense(TINY[0]), TINY, 0, 1, 2),
    "relu csr": lambda: partial(act.relu, _sparse("csr")),
    "relu coo": lambda: partial(act.relu, _sparse("coo")),
    "relu unsorted-coo": lambda: partial(act.relu, _sparse("coo", is_sorted=False)),
    "relu_bwd csr": lambda: partial(act.relu_bwd, _sparse("csr"), _sparse("csr")),
    "relu_bwd csr-dense": lambda: partial(act.relu_bwd, _dense(LARGE // 16), _sparse("csr")),
    "tril csr": lambda: partial(act.tril, _sparse("csr")),
    "tril coo": lambda: partial(act.tril, _sparse("coo")),
    "trace csr": lambda: partial(act.trace, _sparse("csr")),
    "softmax csr": lambda: partial(act.sparse.softmax, _sparse("csr")),
    "softmax causal": partial(_softmax, "softmax", (256, 256), causal=True),
    "softmax masked": lambda: _softmax("softmax", WIDE, where=_mask(512)),
    "softmax columns": partial(_softmax, "softmax", WIDE, axis=0),
    **{
        f"{name} {label}": partial(_softmax, name, shape)
        for name in ("softmax", "log_softmax", "softmax_bwd", "log_softmax_bwd")
        for label, shape in (("wide", WIDE), ("narrow", NARROW))
    },
    **{
        f"{name}{suffix} {label}": partial(_row_op, name + suffix, shape)
        for name in ("layer_norm", "rms_norm", "logsumexp", "cross_entropy")
        for suffix in ("", "_bwd")
        for label, shape in (("wide", WIDE), ("narrow", NARROW))
    },
    "rotary small": partial(_rotary, "rotary", 1),
    "rotary large": partial(_rotary, "rotary", 128),
    "rotary_bwd large": partial(_rotary, "rotary_bwd", 128),
    "gated wide": lambda: partial(act.gated, _dense(*WIDE)),
    "gated_bwd wide": lambda: partial(act.gated_bwd, _dense(128, 256, role="dy"), _dense(*WIDE)),
    "linear_cross_entropy wide": partial(_linear_loss, "linear_cross_entropy"),
    "linear_cross_entropy_bwd wide": partial(_linear_loss, "linear_cross_entropy_bwd"),
    "prelu_bwd summed": lambda: partial(act.prelu_bwd, _dense(*WIDE), _dense(*WIDE), _dense(512)),
    "eltwise scaled": lambda: partial(act.eltwise, "tanh", _dense(LARGE), scale=2),
    "eltwise_bwd large": lambda: partial(act.eltwise_bwd, "tanh", _dense(LARGE), _dense(LARGE)),
    "fuse small": partial(_fused, 16),
    "fuse large": partial(_fused, LARGE),
    "value_and_grad mixture": _fitted,
}
