"""One computation, done in several ways by each of several engines, on one thread."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.engines.case import Array, Way
from benchmarks.engines.xla import Formula
from benchmarks.regression.timing import interleaved_times

Run = Callable[[], Any]  # gives the results, in tuples of any depth
Ways = Iterator[tuple[str, Run]]
XLA_OPTIONS: dict[str, dict[str, int | str]] = {
    "default": {},
    "512-bit": {"xla_cpu_prefer_vector_width": 512},
    "512-bit, no YNNPACK": {
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_experimental_ynn_fusion_type": "",
    },
    "all YNNPACK": {
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_ELTWISE,"
        "LIBRARY_FUSION_TYPE_REDUCE"
    },
}


def xla_ways(formula: Formula, operands: Iterable[Array], out: Array) -> Iterator[Way]:
    """``formula`` under each set of compiler options. Donation lets every call reuse one buffer."""
    arguments = [jax.device_put(array, may_alias=True) for array in operands]

    def way(label: str) -> Way:
        jitted = jax.jit(
            lambda _donated, *arrays: formula(*arrays),
            donate_argnums=0,
            keep_unused=True,
            compiler_options=XLA_OPTIONS[label],
        )
        result = jnp.array(out)

        def run() -> None:
            nonlocal result
            result = jitted(result, *arguments).block_until_ready()

        return Way(label, run, read=lambda: np.asarray(result))

    return map(way, XLA_OPTIONS)


def allocating_xla_ways(formula: Formula, *operands: Array) -> Iterator[Way]:
    """As `xla_ways`, but every call makes a new result."""
    arguments = [jax.device_put(array, may_alias=True) for array in operands]
    for label, options in XLA_OPTIONS.items():
        program = jax.jit(formula).lower(*arguments).compile(options)

        def run(program: Formula = program) -> jax.Array:
            return jax.block_until_ready(program(*arguments))

        yield Way(label, run, read=run)


def flat(results: Any) -> list[Any]:
    is_nested = isinstance(results, tuple | list)
    return [leaf for each in results for leaf in flat(each)] if is_nested else [results]


def fastest(engine: str, runs: Mapping[str, Run], agrees: Callable[[Any], bool]) -> Run:
    """Of an engine's ways, whose results must all be right."""
    for label, run in runs.items():
        if not agrees(run()):
            raise AssertionError(f"{engine} ({label}) disagrees with the reference")
    return runs[_quickest(runs)]


def contenders(engines: Mapping[str, Iterable[Way]], expected: Array, out: Array) -> dict[str, Way]:
    """Each engine's fastest way to fill ``out``. Every way must first agree with ``expected``."""
    chosen = {}
    for engine, each in engines.items():
        ways = {way.label: way for way in each}
        for way in ways.values():
            out.fill(np.nan)
            way.run()
            if not np.allclose(way.read() if way.read else out, expected, rtol=1e-4, atol=1e-5):
                raise AssertionError(f"{engine} ({way.label}) disagrees with the reference")
        chosen[engine] = ways[_quickest({label: way.run for label, way in ways.items()})]
    return chosen


def _quickest(runs: Mapping[str, Run]) -> str:
    times = interleaved_times(runs, seconds=0.15) if len(runs) > 1 else dict.fromkeys(runs, 0.0)
    return min(times, key=times.__getitem__)
