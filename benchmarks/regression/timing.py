"""Timing that stays fair on a busy machine, and the tables that show it.

Every benchmark uses them. They are in this folder because asv imports nothing outside it.
"""

from collections import deque
from collections.abc import Callable, Mapping
from time import perf_counter

Call = Callable[[], object]

_MIN_ROUNDS = 5


def interleaved_times(
    calls: Mapping[str, Call],
    *,
    seconds: float = 0.5,
    batch: float = 5e-4,
    reset: Call | None = None,
) -> dict[str, float]:
    """Return the seconds that one call of each callable takes, spending about ``seconds`` in all.

    The callables take turns in rotating order, so a slow spell hits them all alike. Interference
    only ever adds time, so the result is the lower quartile of the rounds.

    A turn lasts ``batch`` seconds: long against the clock's cost, short against a time slice.
    ``reset`` runs before every call, off the clock. Use it when a call overwrites its input.
    """

    def sample(call: Call, repeats: int) -> float:
        # One untimed call, so that the caches hold this callable's data and not its neighbour's.
        if reset:
            reset()
        call()
        if reset:
            reset()
        start = perf_counter()
        for _ in range(repeats):
            call()
        return (perf_counter() - start) / repeats

    warm_up = {name: min(sample(call, 1), sample(call, 1)) for name, call in calls.items()}
    repeats = {name: 1 if reset else 1 + int(batch / warm_up[name]) for name in calls}

    samples: dict[str, list[float]] = {name: [] for name in calls}
    order, rounds, deadline = deque(calls), 0, perf_counter() + seconds
    while rounds < _MIN_ROUNDS or perf_counter() < deadline:
        for name in order:
            samples[name].append(sample(calls[name], repeats[name]))
        order.rotate()
        rounds += 1
    return {name: sorted(times)[rounds // 4] for name, times in samples.items()}


def print_header(*titles: str) -> None:
    """Begin a Markdown table."""
    print()
    print_row(*titles)
    print_row("---", *["---:"] * (len(titles) - 1))


def print_row(*cells: str | float) -> None:
    shown = (cell if isinstance(cell, str) else f"{cell:,.2f}" for cell in cells)
    print("|", " | ".join(shown), "|", flush=True)
