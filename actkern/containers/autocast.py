"""Under `torch.autocast`, gives an op's result the type that PyTorch's own function has there.

The type is passed as ``dtype=``, so a 16-bit input is read as it is and never copied.
"""

import sys
from functools import cache
from typing import Any, NamedTuple

from ..arrays.tensors import is_tensor
from ..calls.plans import Settings
from ..targets.job import Plan, Values
from .bound import Arguments, Options

# The ops whose results are float32, by device. PyTorch's lists are in ATen/autocast_mode.h. It
# computes `square` by `pow`, `trace` by `sum` and `cross_entropy` by `nll_loss`, which are listed.
IN_FLOAT32 = {
    "cpu": {"cross_entropy", "trace"},
    "cuda": {
        *("acos", "asin", "cosh", "sinh", "tan", "exp", "expm1", "log", "log1p", "pow", "square"),
        *("softplus", "soft_relu", "softmax", "log_softmax", "logsumexp"),
        *("layer_norm", "rms_norm", "cross_entropy", "trace"),
    },
}
IN_16_BITS = {"prelu"}  # on every device
AFFECTED = IN_16_BITS.union(*IN_FLOAT32.values())


class Autocast(NamedTuple):
    """The autocast that is in force on one kind of device."""

    device: str
    narrow: str  # the name of its 16-bit type

    def result_type(self, op: str, usual: str) -> str | None:
        """Names the type that takes the place of an op's `usual` one, or gives None if it stays."""
        if op == "rms_norm" and not _lists_rms_norm():
            return None
        if op in IN_FLOAT32.get(self.device, ()) and usual in ("float16", "bfloat16"):
            return "float32"
        if op in IN_16_BITS and usual in ("float16", "bfloat16", "float32"):
            return self.narrow
        return None


def in_force(value: Any) -> Autocast | None:
    """Gives None unless `value` is a tensor, and autocast is on for its device."""
    if not is_tensor(value):
        return None
    torch, device = sys.modules["torch"], value.device.type
    if device not in IN_FLOAT32 or not torch.is_autocast_enabled(device):
        return None
    return Autocast(device, _name(torch.get_autocast_dtype(device)))


def chosen_type(op: Any, arguments: Arguments, out: Any, options: Options) -> Any:
    """Gives the ``dtype=`` that autocast asks of a call, or None."""
    if not _may_affect(op, arguments, out, options):
        return None
    autocast = in_force(arguments[0])
    if autocast is None:
        return None
    if op.token == "cross_entropy" and _name(getattr(arguments[1], "dtype", "")) == "float64":
        return None  # probabilities widen the loss, and autocast never narrows float64
    chosen = autocast.result_type(op.token, _name(arguments[0].dtype))
    return None if chosen is None else getattr(sys.modules["torch"], chosen)


def obeying(op: Any, values: Values, settings: Settings, usual: Plan) -> Plan:
    """Wraps the `usual` plan of a call that autocast could affect. Other calls pay nothing."""
    if not _may_affect(op, *op.spelled_out(values, settings)):
        return usual
    is_on_anywhere = sys.modules["torch"]._C._is_any_autocast_enabled

    def plan(values: Values) -> Any:
        if not is_on_anywhere():
            return usual(values)
        arguments, out, options = op.spelled_out(values, settings)
        dtype = chosen_type(op, arguments, out, options)
        if dtype is None:
            return usual(values)
        return op.apply(arguments, out, {**options, "dtype": dtype})

    return plan


def _may_affect(op: Any, arguments: Arguments, out: Any, options: Options) -> bool:
    """As in PyTorch, a type that the caller chose, by `out` or `dtype`, stands."""
    is_chosen = out is not None or options.get("dtype") is not None
    return op.token in AFFECTED and is_tensor(arguments[0]) and not is_chosen


@cache
def _lists_rms_norm() -> bool:
    """PyTorch 2.13 has it in the list, and 2.11 does not."""
    has_kernel = sys.modules["torch"]._C._dispatch_has_kernel_for_dispatch_key
    return has_kernel("aten::rms_norm", "AutocastCUDA")


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
