"""An elementwise job on single numbers, inlined in the code that Numba is compiling."""

from collections.abc import Callable, Sequence
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from ..lanes import Lanes
from ..lanes.row import Operands, Row
from ..lanes.shield import shielded
from ..lanes.storage import carrier
from ..targets.job import Job


def define(name: str, arguments: Sequence[str], *lines: str, **names: Any) -> Callable[..., Any]:
    """Makes a function from source. Numba needs named arguments where we would write ``*args``."""
    namespace = {"__name__": __name__, "inf": inf, "nan": nan, **names}
    exec("\n    ".join([f"def {name}({', '.join(arguments)}):", *lines]), namespace)
    return namespace[name]


class Number(NamedTuple):
    dtype: np.dtype
    stored: np.dtype
    place: int


class Numbers(Row):
    def __init__(self, job: Job, values: dict[int, Lanes], kinds: Sequence[Any]) -> None:
        inputs: Any = job.inputs
        self.inputs = Operands(
            Number(x.dtype, as_dtype(kinds[x.position]), x.position) for x in inputs
        )
        self.outputs = Operands(Number(y.dtype, y.dtype, ~i) for i, y in enumerate(job.outputs))
        self.values, self.masked, self.builder = values, False, next(iter(values.values())).builder

    def each(self, body: Callable[[], object]) -> None:
        body()

    def _load(self, operand: Number) -> Lanes:
        return self.values[operand.place]

    def _store(self, operand: Number, bits: Lanes) -> None:
        self.values[operand.place] = bits


def on_numbers(*jobs: Job) -> Any:
    """Compiles ``run(values)``, which takes the job whose result has the first value's type."""

    def typed(typing: Any, values: Any) -> Any:
        kinds = [*map(types.unliteral, values)]
        fitting = (job for job in jobs if from_dtype(job.outputs[0].dtype) == kinds[0])
        job = next(fitting, jobs[0])
        results = [from_dtype(output.dtype) for output in job.outputs]
        result = types.Tuple(results) if len(results) > 1 else results[0]

        def emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
            models, lanes = context.data_model_manager, {}
            for i, value in enumerate(cgutils.unpack_tuple(builder, arguments[0])):
                if isinstance(kinds[i], types.Number | types.Boolean):
                    data = models[kinds[i]].as_data(builder, value)
                    lanes[i] = Lanes.of(builder, data, carrier(as_dtype(kinds[i])))
            shielded(lambda: job.program(Numbers(job, lanes, kinds)))
            found = [
                models[kind].from_data(builder, lanes[~i].value) for i, kind in enumerate(results)
            ]
            return context.make_tuple(builder, result, found) if len(found) > 1 else found[0]

        return result(values), emit

    return intrinsic(typed)
