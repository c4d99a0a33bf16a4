"""Calls as people type them, each with the same thing in NumPy, SciPy or PyTorch.

A call names its arrays as `Names` does. ``t`` before a name is the same memory as a tensor, and
``fresh()`` is a Python float that has just been computed.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from scipy import special

import actkern as act

TINY, SMALL, BATCH, LAYER, WIDE = (100,), (32, 10), (64, 256), (128, 3072), (1024, 3072)
IMAGES, SCORES, STACK, TALL = (8, 64, 28, 28), (12, 128, 128), (20_000, 4, 4), (100_000, 3)
TABLE = (1000, 500)


class Everyday(NamedTuple):
    shape: tuple[int, ...]
    ours: str
    peers: tuple[str, ...]

    @property
    def label(self) -> str:
        name = self.ours.partition("act.")[2].partition("(")[0].rstrip(")")
        return f"{name} as {self.ours} on {'x'.join(map(str, self.shape))}".replace(",", ";")

    def compiled(self, source: str) -> Callable[[], Any]:
        code, names = compile(f"lambda: {source}", source, "eval"), _names(self.shape)
        used = code.co_consts[0].co_names
        return eval(code, {name: names[name] for name in used if names.has(name)})


class Names(dict[str, Any]):
    """Each is made when a call first uses it."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(act=act, np=np, special=special)
        random, rates = np.random.default_rng(0), cycle(range(1000))

        def normal(*shape: int) -> np.ndarray:
            return random.standard_normal(shape, np.float32) * np.float32(2)

        self.makers: dict[str, Callable[[], Any]] = {
            "x": lambda: normal(*shape),
            "dy": lambda: normal(*shape),
            "up": lambda: normal(*shape),
            "x64": lambda: self["x"].astype(float),
            "x16": lambda: self["x"].astype(np.float16),
            "counts": lambda: random.integers(-9, 99, shape),
            "positive": lambda: abs(self["x"]) + np.float32(0.01),
            "mask": lambda: self["up"] > 0,
            "keys": lambda: np.arange(shape[-1]) < 0.8 * shape[-1],
            "p": lambda: special.softmax(self["x"], -1),
            "log_p": lambda: special.log_softmax(self["x"], -1),
            "y": lambda: np.tanh(self["x"]),
            "columns": lambda: abs(normal(shape[-1])),
            "rows": lambda: abs(normal(shape[0], 1)),
            "channels": lambda: abs(normal(shape[1], 1, 1)),
            "future": lambda: np.triu(np.full(shape[-2:], -np.inf, np.float32), 1),
            "series": lambda: self["pd"].Series(self["x"].ravel()),
            "frame": lambda: self["pd"].DataFrame(self["x"]),
            "dframe": lambda: self["pd"].DataFrame(self["dy"]),
            "fresh": lambda: lambda: 0.3 + next(rates) * 1e-12,
            "pd": lambda: import_module("pandas"),
            "torch": lambda: import_module("torch"),
            "F": lambda: self["torch"].nn.functional,
            "aten": lambda: self["torch"].ops.aten,
        }

    def has(self, name: str) -> bool:
        return name in self or name in self.makers or name.removeprefix("t") in self.makers

    def __missing__(self, name: str) -> Any:
        make = self.makers.get(name)
        return self.setdefault(name, make() if make else self["torch"].from_numpy(self[name[1:]]))


_names = cache(Names)

_CALLS: list[tuple[Any, ...]] = [
    (TINY, "act.relu(x)", "np.maximum(x, 0)", "tx.relu()"),
    (TINY, "act.tanh(x64)", "np.tanh(x64)", "tx64.tanh()"),
    (TINY, "act.exp(x, target='cpu')", "np.exp(x)", "tx.exp()"),
    (TINY, "act.sigmoid(x)", "special.expit(x)", "tx.sigmoid()"),
    (TINY, "act.gelu(x)", "x * special.ndtr(x)", "F.gelu(tx)"),
    (TINY, "act.elu(x, alpha=fresh())", "F.elu(tx, fresh())"),
    (TINY, "act.clip(x, -fresh(), fresh())", "x.clip(-fresh(), fresh())", "tx.clamp(-0.3, 0.3)"),
    (TINY, "act.sqrt(positive)", "np.sqrt(positive)", "tpositive.sqrt()"),
    (TINY, "act.softplus(x)", "np.logaddexp(0, x)", "F.softplus(tx)"),
    (TINY, "act.silu(tx)", "F.silu(tx)"),
    (TINY, "act.tanh_bwd_use_dst(dy, y)", "dy * (1 - y * y)", "aten.tanh_backward(tdy, ty)"),
    (TINY, "act.where(mask, x, 0)", "np.where(mask, x, 0)", "torch.where(tmask, tx, 0)"),
    (TINY, "act.softmax(x)", "special.softmax(x)", "tx.softmax(-1)"),
    (SMALL, "act.log_softmax(x)", "special.log_softmax(x, -1)", "tx.log_softmax(-1)"),
    (SMALL, "act.softmax(x, scale=fresh())", "(tx * fresh()).softmax(-1)"),
    (SMALL, "act.softmax_bwd(dy, p)", "aten._softmax_backward_data(tdy, tp, -1, torch.float32)"),
    (SMALL, "act.leaky_relu(x, fresh())", "np.maximum(x, fresh() * x)", "F.leaky_relu(tx, 0.3)"),
    (SMALL, "act.tril(x)", "np.tril(x)", "tx.tril()"),
    (SMALL, "act.trace(x)", "x.trace()", "tx.trace()"),
    (SMALL, "act.swiglu(x, up)", "x * special.expit(x) * up", "F.silu(tx) * tup"),
    (SMALL, "act.log(positive.T)", "np.log(positive.T)", "tpositive.T.log()"),
    (BATCH, "act.relu(x)", "np.maximum(x, 0)", "tx.relu()"),
    (BATCH, "act.gelu(tx)", "F.gelu(tx)"),
    (BATCH, "act.mish(x)", "F.mish(tx)"),
    (BATCH, "act.selu(x)", "F.selu(tx)"),
    (BATCH, "act.celu(x, alpha=fresh())", "F.celu(tx, fresh())"),
    (BATCH, "act.hardswish(x)", "F.hardswish(tx)"),
    (BATCH, "act.hardsigmoid(x)", "F.hardsigmoid(tx)"),
    (BATCH, "act.relu6(x)", "x.clip(0, 6)", "F.relu6(tx)"),
    (BATCH, "act.hardtanh(x)", "x.clip(-1, 1)", "F.hardtanh(tx)"),
    (BATCH, "act.log_sigmoid(x)", "special.log_expit(x)", "F.logsigmoid(tx)"),
    (BATCH, "act.softsign(x)", "x / (1 + abs(x))", "F.softsign(tx)"),
    (BATCH, "act.expm1(x)", "np.expm1(x)", "tx.expm1()"),
    (BATCH, "act.log1p(positive)", "np.log1p(positive)", "tpositive.log1p()"),
    (BATCH, "act.pow(positive, fresh())", "positive ** fresh()", "tpositive ** fresh()"),
    (BATCH, "act.square(x)", "np.square(x)", "tx.square()"),
    (BATCH, "act.round(x)", "np.rint(x)", "tx.round()"),
    (BATCH, "act.abs(counts)", "abs(counts)", "tcounts.abs()"),
    (BATCH, "act.tanh(counts)", "np.tanh(counts)", "tcounts.double().tanh()"),
    (BATCH, "act.linear(x, alpha=fresh(), beta=1)", "fresh() * x + 1", "fresh() * tx + 1"),
    (BATCH, "act.exp(x, dtype=np.float64)", "np.exp(x, dtype=np.float64)", "tx.double().exp()"),
    (BATCH, "act.relu_bwd(mask, x)", "(mask & (x > 0)).astype(np.float32)"),
    (BATCH, "act.sigmoid_bwd(dy, x)", "aten.sigmoid_backward(tdy, tx.sigmoid())"),
    (BATCH, "act.softmax(x, axis=0)", "special.softmax(x, 0)", "tx.softmax(0)"),
    (BATCH, "act.softmax(tx)", "tx.softmax(-1)"),
    (BATCH, "act.eltwise('tanh', x, scale=fresh())", "np.tanh(x) * fresh()", "tx.tanh() * fresh()"),
    (BATCH, "act.eltwise_bwd('elu', dy, x)", "aten.elu_backward(tdy, 1, 1, 1, False, tx)"),
    (BATCH, "act.triu(x, 1)", "np.triu(x, 1)", "tx.triu(1)"),
    (LAYER, "act.gelu(x)", "F.gelu(tx)"),
    (LAYER, "act.gelu(x, approximate='tanh')", "F.gelu(tx, approximate='tanh')"),
    (LAYER, "act.gelu_bwd(dy, x)", "aten.gelu_backward(tdy, tx)"),
    (LAYER, "act.silu(x16)", "F.silu(tx16)"),
    (LAYER, "act.tanh(x[:, ::2])", "np.tanh(x[:, ::2])", "tx[:, ::2].tanh()"),
    (LAYER, "act.relu(x[:, :1000])", "np.maximum(x[:, :1000], 0)", "tx[:, :1000].relu()"),
    (LAYER, "act.exp(x, where=mask)", "np.where(mask, np.exp(x), 0)", "tx.exp() * tmask"),
    (LAYER, "act.glu(*np.split(x, 2, -1)[::-1])", "F.glu(tx)"),
    (LAYER, "act.geglu(x, up)", "F.gelu(tx) * tup"),
    (LAYER, "act.swiglu_bwd(dy, x, up)", "(aten.silu_backward(tdy * tup, tx), tdy * F.silu(tx))"),
    (LAYER, "act.prelu(x, columns)", "F.prelu(tx, tcolumns)"),
    (LAYER, "act.clip(x, -rows, rows)", "x.clip(-rows, rows)", "tx.clamp(-trows, trows)"),
    (LAYER, "act.where(keys, x, -1e9)", "np.where(keys, x, -1e9)", "tx.where(tkeys, -1e9)"),
    (LAYER, "act.where_bwd(dy, mask, dy.shape, ())", "(g := tdy * tmask, (tdy - g).sum())"),
    (
        LAYER,
        "act.log_softmax_bwd(dy, log_p)",
        "aten._log_softmax_backward_data(tdy, tlog_p, -1, torch.float32)",
    ),
    (WIDE, "act.relu(x)", "np.maximum(x, 0)", "tx.relu()"),
    (WIDE, "act.sigmoid(x64)", "special.expit(x64)", "tx64.sigmoid()"),
    (WIDE, "act.silu_bwd(dy, x)", "aten.silu_backward(tdy, tx)"),
    (WIDE, "act.softmax(x)", "special.softmax(x, -1)", "tx.softmax(-1)"),
    (WIDE, "act.where(mask, x, up)", "np.where(mask, x, up)", "torch.where(tmask, tx, tup)"),
    (IMAGES, "act.prelu(x, channels)", "F.prelu(tx, tchannels.ravel())"),
    (
        IMAGES,
        "act.prelu_bwd(dy, x, channels)",
        "((g := aten._prelu_kernel_backward(tdy, tx, tchannels))[0], g[1].sum((0, 2, 3)))",
    ),
    (IMAGES, "act.softmax(x, axis=1)", "special.softmax(x, 1)", "tx.softmax(1)"),
    (IMAGES, "act.silu(x[..., 1:-1, 1:-1])", "F.silu(tx[..., 1:-1, 1:-1])"),
    (SCORES, "act.softmax(x, causal=True, scale=0.125)", "(tx * 0.125 + tfuture).softmax(-1)"),
    (SCORES, "act.softmax(x, where=keys)", "tx.where(tkeys, -np.inf).softmax(-1)"),
    (SCORES, "act.tril(x)", "np.tril(x)", "tx.tril()"),
    (STACK, "act.trace(x, 0, 1, 2)", "np.einsum('bii->b', x)", "torch.einsum('bii->b', tx)"),
    (STACK, "act.tril_triu(x, 1, False)", "np.triu(x, 1)", "tx.triu(1)"),
    (
        STACK,
        "act.trace_bwd(x[:, 0, 0], x.shape, 0, 1, 2)",
        "tx[:, 0, :1].expand(-1, 4).diag_embed()",
    ),
    (TALL, "act.softmax(x)", "special.softmax(x, -1)", "tx.softmax(-1)"),
    (TALL, "act.prelu(x, columns)", "np.where(x > 0, x, columns * x)", "F.prelu(tx, tcolumns)"),
    (TALL, "act.tanh(x[:, 0])", "np.tanh(x[:, 0])", "tx[:, 0].tanh()"),
    (TALL, "act.exp(x[:, :2])", "np.exp(x[:, :2])", "tx[:, :2].exp()"),
    (TALL, "series.apply(act.tanh)", "series.apply(np.tanh)"),
    (TINY, "act.sigmoid(series)", "special.expit(series)"),
    (TABLE, "act.tanh(frame)", "np.tanh(frame)"),
    (TABLE, "act.exp_bwd_use_dst(dframe, frame)", "np.multiply(dframe, frame)"),
]
CALLS = [Everyday(shape, ours, tuple(peers)) for shape, ours, *peers in _CALLS]
