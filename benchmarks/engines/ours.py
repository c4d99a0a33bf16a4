"""actkern, through the public call that a user would write."""

from collections.abc import Iterator
from functools import partial

import numba

import actkern as act
from actkern.ops.activations import OPS
from benchmarks.engines.case import Case, Way

TITLE = "actkern"
VERSIONS = {"actkern": act.__version__, "numba": numba.__version__}

act.set_num_threads(1)


def ways(case: Case) -> Iterator[Way]:
    op = OPS[case.name]
    given = {key: value for key, value in case.parameters.items() if value != op.parameters[key]}
    yield Way(case.name, partial(op, *case.operands, out=case.out, **given))
