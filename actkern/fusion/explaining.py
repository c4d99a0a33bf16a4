"""`explain`: what a call of a formula does, in words."""

import copy
import linecache
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from ..arrays.tensors import is_tensor
from . import trees
from .arguments import is_setting
from .derivatives import call_of
from .formula import version_of
from .replay import Sample
from .script import Kind, Segment, Step
from .stages import schedule
from .surroundings import is_array
from .tape import Tape


def explain(f: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> str:
    """Describes what ``fuse(f)(*arguments)`` does: each kernel and library step, with its lines.

    It makes the call, on copies of the arrays.

    >>> print(explain(lambda x: np.sort(x * x + 1), np.ones(3)))  # doctest: +ELLIPSIS
    <lambda>: 1 kernel and 1 library step...
    """
    arguments, keywords = trees.mapped(_copied, (arguments, keywords))
    fused, given = call_of(f, arguments, keywords)
    recording, values = fused.recording(given, keywords)
    script, path = recording.script, fused.formula.__code__.co_filename
    steps = script.steps
    if recording.tape is not None:
        samples = tuple(Sample.of(0 if is_setting(x) else x) for x in values)
        segment = Segment(recording.tape, recording.numbers, samples, False)
        steps = [Step(Kind.KERNEL, "kernel", 0, f, (), segment=segment)]
    shown = [step for step in steps if step.kind is not Kind.VIEW]
    kernels = sum(_kernels(step.segment) for step in shown if step.segment)
    counts = {kind: sum(step.kind is kind for step in shown) for kind in Kind}
    counted = [_counted(kernels, "kernel"), _counted(counts[Kind.LIBRARY], "library step")]
    if counts[Kind.QUESTION]:
        counted = [", ".join(counted), _counted(counts[Kind.QUESTION], "question")]
    lines = [f"{fused.__name__}: {' and '.join(counted)}"]
    for heading, times, numbers in _merged(map(_described, shown)):
        lines.append(heading if times == 1 else f"{heading}, {times} times")
        lines += [f"  {n:>4}  {linecache.getline(path, n).strip()}".rstrip() for n in numbers]
    if script.runs_again:
        lines.append(f"The body runs again in each call, since {script.runs_again}.")
    else:
        lines.append("Later calls like this one do not run the body again.")
    return "\n".join(lines)


def _copied(value: Any) -> Any:
    if is_tensor(value):
        return value.detach().clone().requires_grad_(value.requires_grad)
    return copy.copy(value) if is_array(value) and hasattr(value, "copy") else value


def _kernels(segment: Segment) -> int:
    if segment.joined:
        return 1
    return len(schedule(version_of(segment.tape, segment.numbers).formula.graph(segment.samples)))


def _described(step: Step) -> tuple[str, Sequence[int]]:
    if step.segment is None:
        return f"{step.kind.value}: {step.name.strip('_')}", [step.line]
    count = _kernels(step.segment)
    heading = "kernel" if count == 1 else f"{count} kernels"
    return f"{heading}, in place" if step.segment.has_out else heading, _lines(step.segment.tape)


def _lines(tape: Tape) -> list[int]:
    operations = dict(tape.by_slot())
    return sorted({operations[slot].line for slot in tape.used(tape.results) if slot in operations})


def _merged(steps: Iterable[tuple[str, Sequence[int]]]) -> Iterator[tuple[str, int, Sequence[int]]]:
    """Lists a loop's steps once, with how often each is done."""
    times: dict[tuple[str, tuple[int, ...]], int] = {}
    for heading, lines in steps:
        key = heading, tuple(line for line in lines if line)
        times[key] = times.get(key, 0) + 1
    return ((heading, count, lines) for (heading, lines), count in times.items())


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count or 'no'} {noun}s"
