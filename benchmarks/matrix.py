"""tril, triu, where and trace against NumPy, PyTorch and XLA: float32, one thread, a new result.

Each peer's figure is its fastest way, and every way must first agree with NumPy. "lead" is the
fastest peer's time over actkern's, so above 1 is a win.
"""

import argparse
from collections.abc import Iterable, Iterator
from functools import partial

import jax.numpy as jnp
import numpy as np
import torch

import actkern as act
from benchmarks.contest import allocating_xla_ways, contenders
from benchmarks.engines import pytorch, xla
from benchmarks.engines.case import Array, Way, page_aligned
from benchmarks.regression.timing import Call, interleaved_times, print_header, print_row

Engines = dict[str, Iterable[Way]]
Rows = Iterator[tuple[str, Engines, Call | None]]  # with the copy to compare against, if any

PEERS = ("NumPy", pytorch.TITLE, xla.TITLE)
TRIANGLES = ((1024, 1024), (96, 128, 128), (100_000, 4, 4), (4096, 4096))
TRACES = ((100_000, 4, 4), (1000, 64, 64))
SIDE = 1024

random = np.random.default_rng(0)


def _normal(*shape: int) -> Array:
    return page_aligned(random.standard_normal(shape, np.float32))


def _ways(*calls: Call) -> list[Way]:
    return [Way(str(i), call, read=call) for i, call in enumerate(calls)]


def triangles() -> Rows:
    for shape in TRIANGLES:
        x = _normal(*shape)
        for name in ("tril", "triu"):
            engines = {
                "actkern": _ways(partial(getattr(act, name), x)),
                "NumPy": _ways(partial(getattr(np, name), x)),
                "PyTorch": _ways(partial(getattr(torch, name), torch.from_numpy(x))),
                "XLA": allocating_xla_ways(getattr(jnp, name), x),
            }
            yield f"{name} {'x'.join(map(str, shape))}", engines, x.copy


def selections() -> Rows:
    x, y, cond = _normal(SIDE, SIDE), _normal(SIDE, SIDE), page_aligned(_normal(SIDE, SIDE) > 0)
    cases = {
        "random condition": (cond, x, y),
        "scalar branch": (cond, x, np.zeros((), np.float32)),
        "mask of one row": (cond[0], x, y),
        "mask of one column": (cond[:, :1].copy(), x, y),
    }
    for label, arrays in cases.items():
        engines = {
            "actkern": _ways(partial(act.where, *(a if a.ndim else 0.0 for a in arrays))),
            "NumPy": _ways(partial(np.where, *arrays)),
            "PyTorch": _ways(partial(torch.where, *map(torch.from_numpy, arrays))),
            "XLA": allocating_xla_ways(jnp.where, *arrays),
        }
        yield f"where {SIDE}x{SIDE}, {label}", engines, None


def traces() -> Rows:
    for shape in TRACES:
        x = _normal(*shape)
        tensor = torch.from_numpy(x)
        engines = {
            "actkern": _ways(partial(act.trace, x, 0, 1, 2)),
            "NumPy": _ways(partial(np.trace, x, 0, 1, 2), partial(np.einsum, "bii->b", x)),
            "PyTorch": _ways(
                lambda tensor=tensor: tensor.diagonal(0, 1, 2).sum(-1),
                partial(torch.einsum, "bii->b", tensor),
            ),
            "XLA": allocating_xla_ways(partial(jnp.trace, axis1=1, axis2=2), x),
        }
        yield f"trace {'x'.join(map(str, shape))}", engines, None


def compare(engines: Engines, copy: Call | None, seconds: float) -> list[str]:
    expected = next(iter(engines["NumPy"])).run()
    calls = {name: way.run for name, way in contenders(engines, expected, np.empty(0)).items()}
    ours = calls.pop("actkern")
    # In pairs: the shared cache takes several calls to recover from a third engine's temporaries.
    pairs = [interleaved_times({"ours": ours, "peer": calls[p]}, seconds=seconds) for p in PEERS]
    closest = min(pairs, key=lambda pair: pair["peer"])
    cells = [f"{time * 1e6:,.0f}" for time in (closest["ours"], *(p["peer"] for p in pairs))]
    cells.append(f"{closest['peer'] / closest['ours']:.2f}")
    if copy is None:
        return [*cells, ""]
    pair = interleaved_times({"ours": ours, "copy": copy}, seconds=seconds)
    return [*cells, f"{pair['ours'] / pair['copy']:.2f}"]


def main() -> None:
    groups = {"tril": triangles, "where": selections, "trace": traces}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(groups), help=", ".join(groups))
    parser.add_argument("--seconds", type=float, default=0.3, help="for each pair")
    options = parser.parse_args()
    if unknown := [name for name in options.groups if name not in groups]:
        parser.error(f"unknown group {', '.join(unknown)}; choose from {', '.join(groups)}")

    act.set_num_threads(1)
    print_header("µs", "actkern", *PEERS, "lead", "over a copy")
    for group in options.groups:
        for label, engines, copy in groups[group]():
            print_row(label, *compare(engines, copy, options.seconds))


if __name__ == "__main__":
    main()
