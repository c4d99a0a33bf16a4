"""The machine code that every call shares, loaded on first use, and the plans made from it."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from ...lanes.shield import shielded
from ..job import Job, Plan, Values
from ..kernel import Kernel
from ..steps import Listing
from ..walk import Spacing, Walk
from . import compiler, layouts, objects, threads
from .fingerprint import define_fingerprint
from .launcher import Recipe, Writer, define_runner
from .pieces import RUN, define_run
from .rows import Layout


@cache
def declare_symbols() -> None:
    def declare() -> None:
        objects.declare_symbols()
        threads.declare_symbols()
        llvm.add_symbol(RUN, compiler.load(RUN, define_run).address)

    shielded(declare)


@cache
def method(define: compiler.Define) -> Callable[[Any], Callable[..., Any]]:
    """`objects.as_method` of the function that `define` emits."""

    declare_symbols()
    return objects.as_method(compiler.load(define.__name__, define).address)


def fingerprinter() -> Callable[[Values, tuple[Any, ...]], bytes | None]:
    return method(define_fingerprint)(None)


def picoseconds(kernel: Kernel, layout: Layout, code: compiler.Loaded) -> int:
    """For an element, roughly: memory moves 100 bytes a nanosecond, and code's size is its work."""
    moved = sum(
        operand.stored.itemsize for operand in kernel.operands if operand.along is not Spacing.NONE
    )
    return 10 * moved + code.size // (4 * layout.width)


def walk(job: Job, values: Values) -> Walk:
    return Walk(job, values, most_pieces=32)


def plan(listing: Listing, samples: Sequence[Any] = (), shown: Listing | None = None) -> Plan:
    """Gives the machine code that follows a listing. Only a launch needs the slots' `samples`."""
    writer = Writer(samples, _load)
    words = np.array(writer.recipe(listing), np.int64)
    return method(define_runner)(Recipe(words, tuple(writer.objects), shown or listing))


def _load(walk: Walk) -> tuple[int, int]:
    """Gives the address of a walk's kernel, and how long that takes for each element."""
    kernel = Kernel.of(walk)
    layout = layouts.layout_for(walk, kernel)
    code = layouts.load(kernel, layout)
    return code.address, picoseconds(kernel, layout, code) * walk.job.repeats
