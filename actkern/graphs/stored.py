"""A call as a graph holds it: tensors, symbolic integers, and versioned JSON for all the rest.

Exported programs hold this text, so every later release must read it.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import dtypes
from ..arrays.tensors import numpy_type
from ..calls.plans import Settings
from ..containers.bound import Arguments, Options
from ..dispatch import Op
from ..fusion.stored import from_data, to_data
from ..targets.job import Values

VERSION = 1


class Inputs(NamedTuple):
    """Holds what may change between two runs of a graph."""

    tensors: Any
    integers: Any


@dataclass(frozen=True)
class Slot:
    """Stands for one of the `Inputs`."""

    kind: str  # "tensor", "integer", or the kind of a `Number`
    index: int


class Number(NamedTuple):
    """A number that travels as a tensor on the CPU, so that it may change."""

    tensor: Tensor
    kind: str  # "number" for one of Python's, and "numpy_number" for one of NumPy's


class Call(NamedTuple):
    """Holds what `Op.apply` takes."""

    op: Op
    arguments: Arguments
    out: Any
    options: Options

    def mapped(self, convert: Callable[[str, Any], Any]) -> "Call":
        """Gives the call with ``convert(name, value)`` in place of each value."""
        pairs = zip(self.op.rules.arguments, self.arguments, strict=True)
        arguments = tuple([convert(name, value) for name, value in pairs])
        options = {name: convert(name, value) for name, value in self.options.items()}
        return Call(self.op, arguments, convert("out", self.out), options)

    def filled(self, inputs: Inputs, read: Callable[[Tensor], Any] = Tensor.item) -> "Call":
        """Gives the call with its inputs in their slots. `read` gives the value of a `Number`."""

        def fill(name: str, value: Any) -> Any:
            if type(value) in (tuple, list):
                return type(value)([fill(name, item) for item in value])
            if type(value) is not Slot:
                return value
            if value.kind == "integer":
                return inputs.integers[value.index]
            tensor = inputs.tensors[value.index]
            if value.kind == "numpy_number":
                return numpy_type(name, tensor.dtype).type(read(tensor))
            return read(tensor) if value.kind == "number" else tensor

        return self.mapped(fill)

    def with_new_out(self) -> "Call":
        """A graph's op may not write to its inputs, so it writes to new tensors like `out`."""
        make = torch.clone if "where" in self.options else torch.empty_like
        if type(self.out) is tuple:
            return self._replace(out=tuple(map(make, self.out)))
        return self if self.out is None else self._replace(out=make(self.out))

    def gathered(self) -> tuple[Values, Settings]:
        return self.op.gathered(self.arguments, self.out, self.options)


def encode(call: Call) -> tuple[Inputs, str]:
    """Takes a call apart. Its tensors may be fake, and its numbers symbolic."""
    inputs, declared = Inputs([], []), call.op.__signature__.parameters

    def write(name: str, value: Any) -> Any:
        is_setting = name not in call.op.rules.arguments
        return _write(value, inputs, may_vary=not (is_setting and name.startswith("axis")))

    arguments = zip(call.op.rules.arguments, call.arguments, strict=True)
    data = {
        "version": VERSION,
        "function": to_data(call.op),
        "arguments": {
            name: write(name, value)
            for name, value in arguments
            if value is not declared[name].default
        },
        "options": {name: write(name, value) for name, value in call.options.items()},
        "out": write("out", call.out),
    }
    return inputs, json.dumps(data)


def with_option(text: str, name: str, value: Any) -> str:
    """Gives the text of the same call with one more constant option."""
    data = json.loads(text)
    data["options"][name] = _write(value, Inputs([], []), may_vary=False)
    return json.dumps(data)


@lru_cache(maxsize=1024)
def decode(text: str) -> Call:
    """Gives the call with a `Slot` for each input."""
    data = json.loads(text)
    if data["version"] > VERSION:
        raise ValueError("a later release of actkern exported this program; upgrade to run it")
    op = from_data(data["function"])
    given, declared = data["arguments"], op.__signature__.parameters
    arguments = tuple(
        _read(given[name]) if name in given else declared[name].default
        for name in op.rules.arguments
    )
    options = {name: _read(value) for name, value in data["options"].items()}
    return Call(op, arguments, _read(data["out"]), options)


def _write(value: Any, inputs: Inputs, may_vary: bool) -> Any:
    """What JSON has no form for becomes ``{kind: content}``."""
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(value.copy())
    if isinstance(value, Tensor):
        inputs.tensors.append(value)
        return {"tensor": len(inputs.tensors) - 1}
    if isinstance(value, torch.SymFloat):
        # A product, since `torch.scalar_tensor` would have each new number compiled in.
        value = Number(torch.ones((), dtype=torch.float64, device="cpu") * value, "number")
    if isinstance(value, Number):
        inputs.tensors.append(value.tensor)
        return {value.kind: len(inputs.tensors) - 1}
    if isinstance(value, torch.SymInt):
        if not may_vary:
            return int(value)
        inputs.integers.append(value)
        return {"integer": len(inputs.integers) - 1}
    if isinstance(value, torch.SymBool):
        return bool(value)
    if isinstance(value, list | tuple):
        items = [_write(item, inputs, may_vary) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, np.generic):
        return {"scalar": [value.dtype.name, _write(value.item(), inputs, may_vary)]}
    if isinstance(value, float):
        return {"float": repr(float(value))}  # JSON has no NaN or infinity
    if isinstance(value, complex):
        return {"complex": repr(value)}
    if isinstance(value, torch.dtype | np.dtype | type):
        return np.dtype(numpy_type("dtype", value)).name
    if value is None or isinstance(value, int | str):
        return value
    raise TypeError(f"a graph of PyTorch's cannot hold a {type(value).__name__}; pass a tensor")


def _read(data: Any) -> Any:
    if isinstance(data, list):
        return [*map(_read, data)]
    if not isinstance(data, dict):
        return data
    ((kind, content),) = data.items()
    if kind == "tuple":
        return tuple(_read(content))
    if kind == "scalar":
        return dtypes.named(content[0]).type(_read(content[1]))
    if kind == "float":
        return float(content)
    if kind == "complex":
        return complex(content)
    return Slot(kind, content)
