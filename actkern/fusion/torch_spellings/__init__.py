"""PyTorch's functions and methods that are fused, each in terms of what a tape can hold.

Each has PyTorch's signature. A call that no kernel computes raises TypeError, and is then left to
PyTorch. `fusion.tensors` adds the casts by which the types become PyTorch's.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import dtypes
from ...arrays.kinds import is_instance
from ...arrays.tensors import is_tensor
from ..library_steps import Method
from ..playback import TORCH_UFUNCS
from ..symbols import NotFused, Symbol
from ..tensors import Held
from ..values import form_of
from . import copies, elementwise, reductions
from .operands import as_floats, as_stand_in, as_tensor, is_number, tensor_type

if TYPE_CHECKING:
    from ..recorder import Recorder


HOMES = ("torch", "torch.nn.functional", "torch.special", "torch.linalg")
KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}  # PyTorch takes these for its own
PYTORCHS_KEYWORDS = {"dim", "keepdim", "unbiased"}
Handler = Callable[..., Any]


def name_of(function: Any) -> str | None:
    """Gives the name in `FUSED` of one of PyTorch's functions. A method's starts with a dot."""
    if type(function) is Method:
        return f".{function.name}"
    name = getattr(function, "__name__", "")
    if getattr(function, "__qualname__", "").startswith(("TensorBase.", "Tensor.")):
        return f".{name}"
    name = name.removeprefix("special_").removeprefix("linalg_")
    name = "logsigmoid" if name == "log_sigmoid" else name
    homes = [home for home in HOMES if getattr(sys.modules.get(home), name, None) is function]
    return name if homes and (name, homes[0]) not in NAMESAKES else None


def handler_for(name: str | None) -> Handler | None:
    if name is None:
        return None
    plain = name.removeprefix(".")
    if plain.endswith("_") and plain[:-1] in IN_PLACE:
        return partial(_in_place, FUSED[plain[:-1]])
    return FUSED.get(name) or FUSED.get(plain)


def call(
    recorder: Recorder, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """Records a call of one of PyTorch's functions or methods, or else has PyTorch make it."""
    recorder.workspace.is_spelled_for_pytorch = True
    handler = handler_for(name_of(function))
    if handler is None or recorder.values is None:
        return recorder.library(function, *arguments, **keywords)
    own = {KEYWORDS.get(key, key): value for key, value in keywords.items()}
    if own.pop("inplace", False):
        handler = partial(_in_place, handler)
    fuse = partial(handler, recorder, *arguments, **own)
    return recorder.either(fuse, function, arguments, keywords)


def is_pytorchs_call(
    symbol: Symbol, name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> bool:
    """Tells if a method that NumPy's arrays have too is called in a way that only a tensor's is."""
    has_own_words = not PYTORCHS_KEYWORDS.isdisjoint(keywords) or any(
        type(x) in (bool, list) or is_instance(x, "torch", "dtype") for x in arguments
    )
    if name == "clip" and is_tensors(symbol):  # only its slope at a bound differs
        bounds = [x for x in (*arguments, *keywords.values()) if x is not None]
        is_plain = keywords.keys() <= {"min", "max"} and all(map(is_number, bounds))
        return is_plain and dtypes.is_float(form_of(symbol.value_).sample.dtype)
    has_own_type = is_instance(keywords.get("dtype"), "torch", "dtype")
    is_pairwise = name in ("max", "min") and any(
        is_tensor(x) or (type(x) is Symbol and is_tensors(x)) for x in arguments
    )
    return (has_own_words or has_own_type or is_pairwise) and is_tensors(symbol)


def is_tensors(symbol: Symbol) -> bool:
    """Tells if it stands for an ordinary tensor."""
    if symbol.recorder_.values is None or not symbol.recorder_.is_open:
        return False
    try:
        form = form_of(symbol.value_)
    except (TypeError, ValueError, OverflowError):
        return False
    return form.held is not Held.BY_NUMPY and form.kind is not None


def _in_place(
    handler: Handler, recorder: Recorder, x: Any, /, *others: Any, **keywords: Any
) -> Any:
    if recorder.is_one_tape:
        raise NotFused("a method that works in place needs more than one kernel")
    new = handler(recorder, as_stand_in(recorder, x), *others, **keywords).value_
    return recorder.update(x, new)


ATTRIBUTES = {"device", "is_cpu", "is_cuda", "requires_grad"}
NAMESAKES = {("norm", "torch.linalg")}  # they mean something else than what `FUSED` has
TYPES = {"float": "float32", "double": "float64", "half": "float16", "bfloat16": "bfloat16"}
TYPES |= {"int": "int32", "long": "int64", "bool": "bool"}
BINARY = {
    **dict.fromkeys(("mul", "multiply"), np.multiply),
    **dict.fromkeys(("div", "divide", "true_divide"), np.divide),
    "pow": np.power,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
ACTIVATIONS = (
    "hardsigmoid",
    "hardswish",
    "relu",
    "relu6",
    "sigmoid",
    "silu",
    "mish",
    "selu",
    "softsign",
    "erf",
    "erfc",
)
# These have a twin that works in place.
IN_PLACE: dict[str, Handler] = {
    **{name: partial(elementwise.as_ufunc, name) for name in TORCH_UFUNCS},
    **{name: partial(elementwise.binary, ufunc) for name, ufunc in BINARY.items()},
    **{name: partial(elementwise.activation, name) for name in ACTIVATIONS},
    "add": partial(elementwise.with_scaled, np.add),
    "sub": partial(elementwise.with_scaled, np.subtract),
    "addcmul": partial(elementwise.with_added, np.multiply),
    "addcdiv": partial(elementwise.with_added, np.divide),
    "neg": partial(elementwise.unary, np.negative),
    "abs": partial(elementwise.unary, np.absolute),
    "square": lambda recorder, x: as_floats(recorder, x) ** 2,
    "rsqrt": elementwise.rsqrt,
    "sign": elementwise.sign,
    "lerp": elementwise.lerp,
    "masked_fill": elementwise.masked_fill,
    "clamp": elementwise.clamp,
    "clip": elementwise.clamp,
    "clamp_min": lambda recorder, x, min: elementwise.clamp(recorder, x, min),
    "clamp_max": lambda recorder, x, max: elementwise.clamp(recorder, x, None, max),
}
FUSED: dict[str, Handler] = IN_PLACE | {
    **{f".{name}": partial(copies.as_type, dtype=dtype) for name, dtype in TYPES.items()},
    **{name: partial(reductions.sum_or_mean, name) for name in ("sum", "mean")},
    **{name: partial(reductions.spread, name) for name in ("var", "std")},
    **{name: partial(reductions.extreme, name) for name in ("max", "min")},
    **{name: partial(reductions.reduction, name) for name in ("any", "all")},
    "amax": partial(reductions.along, "amax", "max"),
    "amin": partial(reductions.along, "amin", "min"),
    "logsumexp": partial(reductions.along, "logsumexp", "logsumexp"),
    "softmax": reductions.softmax,
    "log_softmax": reductions.log_softmax,
    "vector_norm": reductions.vector_norm,
    "norm": reductions.norm,
    "normalize": reductions.normalize,
    "layer_norm": reductions.layer_norm,
    "rms_norm": reductions.rms_norm,
    "gelu": elementwise.gelu,
    "expit": partial(elementwise.activation, "sigmoid"),
    "logsigmoid": partial(elementwise.activation, "log_sigmoid"),
    "leaky_relu": lambda r, x, negative_slope=0.01: elementwise.with_alpha(
        "leaky_relu", r, x, negative_slope
    ),
    "elu": lambda recorder, x, alpha=1.0: elementwise.with_alpha("elu", recorder, x, alpha),
    "celu": lambda recorder, x, alpha=1.0: elementwise.with_alpha("celu", recorder, x, alpha),
    "hardtanh": elementwise.hardtanh,
    "softplus": elementwise.softplus,
    "cross_entropy": reductions.cross_entropy,
    "nansum": partial(reductions.without_nan, "sum"),
    "nanmean": partial(reductions.without_nan, "mean"),
    "where": elementwise.where,
    ".where": lambda recorder, x, condition, other: elementwise.where(
        recorder, condition, x, other
    ),
    "full_like": copies.full_like,
    "zeros_like": partial(copies.full_like, fill_value=0),
    "ones_like": partial(copies.full_like, fill_value=1),
    "clone": lambda recorder, x: copies.copy_as(recorder, x, tensor_type(recorder, x)),
    "detach": lambda recorder, x: recorder.record("detach", as_stand_in(recorder, x)),
    "unsqueeze": copies.unsqueeze,
    "cat": partial(copies.join, np.concatenate),
    "concat": partial(copies.join, np.concatenate),
    "stack": partial(copies.join, np.stack),
    ".to": copies.to,
    ".type_as": lambda recorder, x, other: copies.to(recorder, x, as_tensor(recorder, other)),
    ".dim": lambda recorder, x: as_tensor(recorder, x).ndim,
    "numel": lambda recorder, x: +as_tensor(recorder, x).size,
    "is_floating_point": lambda recorder, x: dtypes.is_float(tensor_type(recorder, x)),
}
