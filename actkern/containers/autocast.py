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
LINEAR_LOSS = "linear_cross_entropy"  # its product is in 16 bits, and its loss in float32
AFFECTED = {LINEAR_LOSS}.union(IN_16_BITS, *IN_FLOAT32.values())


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


def chosen_types(op: Any, arguments: Arguments, out: Any, options: Options) -> Options:
    """Gives the options that autocast adds to a call, such as ``dtype=``."""
    autocast = in_force(arguments[0]) if _may_affect(op, arguments, out, options) else None
    if autocast is None:
        return {}
    kinds = [_name(getattr(argument, "dtype", "")) for argument in arguments]
    names = {"dtype": autocast.result_type(op.token, kinds[0])}
    # Probabilities widen a loss, and autocast never narrows float64.
    if op.token == "cross_entropy" and kinds[1] == "float64":
        return {}
    if op.token == LINEAR_LOSS and "float64" not in kinds[:-1]:  # the last is the class weight
        names = {"dtype": "float32", "logits_dtype": autocast.narrow}
    return {
        option: getattr(sys.modules["torch"], name)
        for option, name in names.items()
        if name is not None and options.get(option) is None
    }


def obeying(op: Any, values: Values, settings: Settings, usual: Plan) -> Plan:
    """Wraps the `usual` plan of a call that autocast could affect. Other calls pay nothing."""
    if not _may_affect(op, *op.spelled_out(values, settings)):
        return usual
    is_on_anywhere = sys.modules["torch"]._C._is_any_autocast_enabled

    def plan(values: Values) -> Any:
        if not is_on_anywhere():
            return usual(values)
        arguments, out, options = op.spelled_out(values, settings)
        chosen = chosen_types(op, arguments, out, options)
        return op.apply(arguments, out, {**options, **chosen}) if chosen else usual(values)

    return plan


def _may_affect(op: Any, arguments: Arguments, out: Any, options: Options) -> bool:
    """As in PyTorch, a type that the caller chose, by `out` or `dtype`, stands."""
    is_chosen = out is not None or options.get("dtype") is not None
    if op.token == LINEAR_LOSS:  # those say nothing of its product
        is_chosen = options.get("logits_dtype") is not None
    return op.token in AFFECTED and is_tensor(arguments[0]) and not is_chosen


@cache
def _lists_rms_norm() -> bool:
    """PyTorch 2.13 has it in the list, and 2.11 does not."""
    has_kernel = sys.modules["torch"]._C._dispatch_has_kernel_for_dispatch_key
    return has_kernel("aten::rms_norm", "AutocastCUDA")


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")
