"""The assembly of an op's kernel, for the sweep to key its results on and for tests to read."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from actkern.targets.cpu import layouts, runtime


def assembly(op: Any, dtype: DTypeLike, **parameters: Any) -> str:
    """For contiguous arrays."""
    arrays = [np.ones(1000, dtype)] * len(op.operands)
    values = (*arrays, *(op.definition.parameters | parameters).values(), True, None)
    return layouts.assembly(runtime.walk(op.rules.job(values), values))
