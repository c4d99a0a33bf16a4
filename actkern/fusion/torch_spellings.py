"""PyTorch's functions and methods that are fused, each in terms of what a tape can hold.

Each has PyTorch's signature. A call that no kernel computes raises TypeError, and is then left to
PyTorch. `fusion.tensors` adds the casts by which the types become PyTorch's.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import dtypes
from ..arrays.kinds import is_instance
from ..arrays.tensors import is_tensor, needs_grad, numpy_type, torch_type
from ..dispatch import REGISTRY
from .functions import METHODS, as_axis
from .graph import ordered
from .indexing import fused_join
from .library_steps import Method
from .playback import TORCH_UFUNCS
from .symbols import NotFused, Symbol
from .tensors import Held
from .values import Form, Value, form_of

if TYPE_CHECKING:
    from .recorder import Recorder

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
        is_plain = keywords.keys() <= {"min", "max"} and all(map(_is_number, bounds))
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


def attribute(symbol: Symbol, name: str) -> Any:
    """Gives one of `ATTRIBUTES` of a tensor, without computing it."""
    value = symbol.recorder_.value(symbol) if symbol.base_ is not None else symbol.value_
    symbol.recorder_.questions.places = True
    if name == "requires_grad":
        return _requires_grad(value) if value.is_pending else value.real.requires_grad
    devices = [x.real.device for x in ordered([value], Value.below) if is_tensor(x.real)]
    device = next((device for device in devices if device.type != "cpu"), devices[0])
    return device if name == "device" else name == f"is_{device.type}"


def _requires_grad(value: Value) -> bool:
    def sources(x: Value) -> list[Value]:
        is_cut = x.operation is not None and x.operation.function == "detach"
        return [] if is_cut or not dtypes.is_float(form_of(x).sample.dtype) else x.below()

    return any(needs_grad(x.real) for x in ordered([value], sources))


# What the operands must be


def _form(recorder: Recorder, x: Any) -> Form:
    if type(x) is Symbol and x.recorder_ is recorder and x.mask_ is not None:
        recorder.realise([x])
    is_candidate = type(x) is Symbol or is_tensor(x)
    form = form_of(recorder.value(x)) if is_candidate else None
    if form is None or form.held is Held.BY_NUMPY or form.kind is None:
        raise NotFused("it takes an ordinary tensor")
    return form


def _tensor(recorder: Recorder, x: Any) -> Symbol:
    _form(recorder, x)
    return (
        x if type(x) is Symbol and x.recorder_ is recorder else Symbol(recorder, recorder.value(x))
    )


def _floats(recorder: Recorder, x: Any) -> Symbol:
    if not dtypes.is_float(_dtype(recorder, x)):
        raise NotFused("only PyTorch knows what this makes of integers")
    return _tensor(recorder, x)


def _dtype(recorder: Recorder, x: Any) -> np.dtype:
    return _form(recorder, x).sample.dtype


def _is_number(x: Any) -> bool:
    return bool(x.value_.sources) if type(x) is Symbol else isinstance(x, int | float)


def _operand(recorder: Recorder, x: Any) -> Any:
    return x if _is_number(x) else _tensor(recorder, x)


def _alike(recorder: Recorder, *operands: Any) -> list[Symbol]:
    """With one type, no part of a composite is computed in a narrower one than the whole."""
    if len({_dtype(recorder, x) for x in operands}) > 1:
        raise NotFused("the types differ")
    return [_floats(recorder, x) for x in operands]


def _axes(recorder: Recorder, dim: Any) -> Any:
    axes = as_axis(tuple(dim) if isinstance(dim, list | tuple) else dim)
    if axes == () or type(dim) is bool:
        raise NotFused("PyTorch reads this dim in a way of its own")
    return axes


def _spelled(recorder: Recorder, name: str, function: Any, *operands: Any) -> Any:
    """Records an operation that PyTorch's function of this name does with the same operands."""
    return recorder.spelled(
        f"torch.{name}", lambda *_: recorder.record(function, *operands), operands, {}
    )


# Elementwise work


def _ufunc(name: str, recorder: Recorder, x: Any, other: Any = None) -> Any:
    module, _, own_name = TORCH_UFUNCS[name].rpartition(".")
    ufunc = getattr(import_module(module), own_name)
    if (other is not None) != (ufunc.nin == 2):
        raise NotFused(f"{name} takes {ufunc.nin} tensors")
    check = _tensor if name.startswith(("logical_", "maximum", "minimum")) else _floats
    operands = [check(recorder, operand) for operand in (x, other)[: ufunc.nin]]
    return _spelled(recorder, name, ufunc, *operands)


def _unary(ufunc: np.ufunc, recorder: Recorder, x: Any) -> Any:
    return recorder.operator(ufunc, _tensor(recorder, x))


def _binary(ufunc: np.ufunc, recorder: Recorder, x: Any, other: Any) -> Any:
    if _is_number(x) and _is_number(other):
        raise NotFused("there is no tensor")
    return recorder.operator(ufunc, _operand(recorder, x), _operand(recorder, other))


def _scaled(ufunc: np.ufunc, recorder: Recorder, x: Any, other: Any, *, alpha: Any = None) -> Any:
    if alpha is not None:
        x, other = _alike(recorder, x, other)
        other = other * _operand(recorder, alpha)
    return _binary(ufunc, recorder, x, other)


def _added(ufunc: np.ufunc, recorder: Recorder, x: Any, a: Any, b: Any, *, value: Any = 1) -> Any:
    x, a, b = _alike(recorder, x, a, b)
    return x + recorder.operator(ufunc, a * _operand(recorder, value), b)


def _lerp(recorder: Recorder, start: Any, end: Any, weight: Any) -> Any:
    """It is exact at both ends, as PyTorch's is."""
    start, end, *_ = _alike(recorder, start, end, *([] if _is_number(weight) else [weight]))
    if _is_number(weight):
        weight = _full_like(recorder, start, weight)
    step = end - start
    return _where(recorder, abs(weight) < 0.5, start + weight * step, end - step * (1 - weight))


def _rsqrt(recorder: Recorder, x: Any) -> Any:
    return _ufunc("reciprocal", recorder, _ufunc("sqrt", recorder, x))


def _sign(recorder: Recorder, x: Any) -> Any:
    signs = _spelled(recorder, "sign", np.sign, _floats(recorder, x))
    return _where(recorder, _ufunc("isnan", recorder, x), 0, signs)


def _where(recorder: Recorder, condition: Any, x: Any, other: Any) -> Any:
    if _dtype(recorder, condition).kind != "b":
        raise NotFused("the condition must be bool")
    branches = _operand(recorder, x), _operand(recorder, other)
    return _spelled(recorder, "where", "where", _tensor(recorder, condition), *branches)


def _masked_fill(recorder: Recorder, x: Any, mask: Any, value: Any) -> Any:
    if not _is_number(value):
        raise NotFused("it takes a number here")
    return _where(recorder, mask, value, _floats(recorder, x))


def _clamp(recorder: Recorder, x: Any, min: Any = None, max: Any = None) -> Any:
    """At a bound, the whole slope is x's."""
    if min is None and max is None:
        raise NotFused("there is no bound")
    y = _floats(recorder, x)
    for is_beyond, bound in ((operator.lt, min), (operator.gt, max)):
        if bound is not None:
            limit = _operand(recorder, bound)
            is_chosen = is_beyond(y, limit)
            if type(limit) is Symbol or limit != limit:
                is_chosen = is_chosen | (limit != limit)
            y = _where(recorder, is_chosen, limit, y)
    return y


def _activation(name: str, recorder: Recorder, x: Any) -> Any:
    return REGISTRY[name](_floats(recorder, x))


def _gelu(recorder: Recorder, x: Any, *, approximate: str = "none") -> Any:
    if approximate not in ("none", "tanh"):
        raise NotFused("there is no such approximation")
    return REGISTRY["gelu"](_floats(recorder, x), approximate=approximate)


def _with_alpha(name: str, recorder: Recorder, x: Any, alpha: Any) -> Any:
    return REGISTRY[name](_floats(recorder, x), alpha=float(alpha))


def _hardtanh(recorder: Recorder, x: Any, min_val: Any = -1.0, max_val: Any = 1.0) -> Any:
    if float(min_val) > float(max_val):
        raise NotFused("the bounds are out of order")
    return REGISTRY["hardtanh"](_floats(recorder, x), float(min_val), float(max_val))


def _softplus(recorder: Recorder, x: Any, beta: Any = 1, threshold: Any = 20) -> Any:
    scaled = _floats(recorder, x) * beta
    return _where(recorder, scaled > threshold, x, REGISTRY["softplus"](scaled) / beta)


# Types, copies and views


def _as_type(recorder: Recorder, x: Any, dtype: Any) -> Any:
    """As in PyTorch, it gives the tensor itself if that has the type."""
    wanted = _dtype(recorder, x) if dtype is None else dtypes.named(numpy_type("fuse", dtype))
    return _view_of(recorder, x) if wanted == _dtype(recorder, x) else _copy(recorder, x, wanted)


def _copy(recorder: Recorder, x: Any, dtype: np.dtype) -> Any:
    tensor = _tensor(recorder, x)

    def record(*_: Any, **__: Any) -> Any:
        return recorder.record("astype", tensor, dtype=dtype)

    return recorder.spelled("torch.Tensor.to", record, (tensor, torch_type(dtype)), {"copy": True})


def _to(recorder: Recorder, x: Any, *targets: Any, dtype: Any = None, device: Any = None) -> Any:
    torch = sys.modules["torch"]
    for target in targets:
        if type(target) is Symbol or is_tensor(target):
            model = _tensor(recorder, target)
            dtype, device = _dtype(recorder, model), attribute(model, "device")
        elif isinstance(target, torch.dtype | np.dtype):
            dtype = target
        elif isinstance(target, torch.device | str):
            device = target
        else:
            raise NotFused("only a type is fused")
    if device is not None and torch.device(device) != attribute(_tensor(recorder, x), "device"):
        raise NotFused("a kernel cannot move a tensor")
    return _as_type(recorder, x, dtype)


def _full_like(recorder: Recorder, x: Any, fill_value: Any, *, dtype: Any = None) -> Any:
    if not _is_number(fill_value):
        raise NotFused("it takes a number here")
    model = recorder.record("detach", _floats(recorder, _as_type(recorder, x, dtype)))
    return _spelled(recorder, "full_like", "full_like", model, fill_value)


def _unsqueeze(recorder: Recorder, x: Any, dim: Any) -> Any:
    dim = operator.index(dim)
    parts = ":" * dim + "+*" if dim >= 0 else "*+" + ":" * (-1 - dim)
    return recorder.record("index", _view_of(recorder, x), parts=parts)


def _view_of(recorder: Recorder, x: Any) -> Symbol:
    if type(x) is not Symbol or x.recorder_ is not recorder:
        raise NotFused("only a stand-in's views are followed")
    return _tensor(recorder, x)


def _in_place(
    handler: Handler, recorder: Recorder, x: Any, /, *others: Any, **keywords: Any
) -> Any:
    if recorder.is_one_tape:
        raise NotFused("a method that works in place needs more than one kernel")
    new = handler(recorder, _view_of(recorder, x), *others, **keywords).value_
    return recorder.update(x, new)


def _join(function: Any, recorder: Recorder, tensors: Any, dim: Any = 0) -> Any:
    parts = [_view_of(recorder, x) for x in tensors]
    if len({(_dtype(recorder, x), attribute(x, "device")) for x in parts}) != 1:
        raise NotFused("the types differ")
    if function is np.concatenate and _are_halves(recorder, parts, dim):
        recorder.workspace.has_joins = True
        return recorder.record("joined", *parts)
    if any(_requires_grad(x.value_) for x in parts):
        raise NotFused("autograd must see the join")
    return fused_join(recorder, function, parts, dim, device_=attribute(parts[0], "device"))


def _are_halves(recorder: Recorder, parts: Sequence[Symbol], dim: Any) -> bool:
    """Tells if there are two of one shape, to be joined along their last axis."""
    if recorder.is_one_tape or recorder.workspace.histories or len(parts) != 2:
        return False
    first, second = (_form(recorder, x).shape for x in parts)
    return first == second and bool(first) and 0 not in first and dim in (-1, len(first) - 1)


# Reductions


def _reduction(
    name: str, recorder: Recorder, x: Any, dim: Any = None, keepdim: bool = False, **others: Any
) -> Any:
    """It is recorded in NumPy's words, which PyTorch takes too."""
    axes = _axes(recorder, dim)
    keywords = {"axis": axes, "keepdims": keepdim} if axes or keepdim else {}
    operand = _tensor(recorder, x)
    return recorder.spelled(f".{name}", METHODS[name], (operand,), keywords | others)


def _total(
    name: str,
    recorder: Recorder,
    x: Any,
    dim: Any = None,
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Any:
    if dtype is not None and (_form(recorder, x).autocast or not dtype.is_floating_point):
        raise NotFused("the sum would be widened")
    x = _as_type(recorder, x, dtype)
    return _reduction(name, recorder, _floats(recorder, x) if name == "mean" else x, dim, keepdim)


def _without_nan(
    name: str, recorder: Recorder, x: Any, dim: Any = None, keepdim: bool = False
) -> Any:
    is_nan = _ufunc("isnan", recorder, x)
    total = _reduction("sum", recorder, _where(recorder, is_nan, 0, x), dim, keepdim)
    return total if name == "sum" else total / _reduction("sum", recorder, ~is_nan, dim, keepdim)


def _spread(
    name: str,
    recorder: Recorder,
    x: Any,
    dim: Any = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Any = None,
) -> Any:
    if correction is None:
        correction = 0 if unbiased is False else 1
    elif unbiased is not None:
        raise NotFused("unbiased and correction cannot both be given")
    return _reduction(name, recorder, _floats(recorder, x), dim, keepdim, correction=correction)


def _extreme(name: str, recorder: Recorder, x: Any, other: Any = None) -> Any:
    """With a dim it gives indices too, which are PyTorch's to find."""
    if other is None:
        return _reduction(name, recorder, x)
    return _ufunc(f"{name}imum", recorder, x, other)


def _along(
    name: str, rule: str, recorder: Recorder, x: Any, dim: Any = None, keepdim: bool = False
) -> Any:
    tensor, axes = _floats(recorder, x), _axes(recorder, dim)

    def record(*_: Any) -> Any:
        return recorder.record(rule, tensor, axis=axes, keepdims=bool(keepdim))

    return recorder.spelled(f"torch.{name}", record, (tensor, axes or (), keepdim), {})


def _softmax(
    recorder: Recorder, x: Any, dim: Any, *, dtype: Any = None, _stacklevel: int = 0
) -> Any:
    if dtype is not None and dtype.itemsize == 2 and _form(recorder, x).autocast:
        raise NotFused("the result would be widened")
    tensor, axis = _floats(recorder, _as_type(recorder, x, dtype)), operator.index(dim)

    def record(*_: Any) -> Any:
        return recorder.record("softmax", tensor, axis=(axis,))

    return recorder.spelled("torch.softmax", record, (tensor, axis), {})


def _log_softmax(
    recorder: Recorder, x: Any, dim: Any, *, dtype: Any = None, _stacklevel: int = 0
) -> Any:
    if dtype is not None and dtype.itemsize == 2 and _form(recorder, x).autocast:
        raise NotFused("the result would be widened")
    tensor, axis = _floats(recorder, _as_type(recorder, x, dtype)), operator.index(dim)
    shifted = tensor - recorder.record(
        "detach", _along("amax", "max", recorder, tensor, axis, True)
    )
    whole = _reduction("sum", recorder, _ufunc("exp", recorder, shifted), axis, True)
    return shifted - _ufunc("log", recorder, whole)


def _vector_norm(
    recorder: Recorder, x: Any, ord: Any = 2, dim: Any = None, keepdim: bool = False
) -> Any:
    tensor, axes, order = _floats(recorder, x), _axes(recorder, dim), float(ord)
    if order not in (1, 2, inf) or (order != 2 and len(axes or ()) != 1):
        raise NotFused("this norm cannot be fused")
    if _form(recorder, x).autocast:
        raise NotFused("autocast may widen it")

    def record(*_: Any) -> Any:
        own_order = None if order == 2 else order
        return recorder.record("norm", tensor, axis=axes, keepdims=bool(keepdim), order=own_order)

    return recorder.spelled("torch.linalg.vector_norm", record, (tensor, order, axes, keepdim), {})


def _norm(recorder: Recorder, x: Any, p: Any = 2, dim: Any = None, keepdim: bool = False) -> Any:
    return _vector_norm(recorder, x, 2 if p == "fro" else p, dim, keepdim)


def _normalize(
    recorder: Recorder, x: Any, p: Any = 2, dim: Any = 1, eps: Any = 1e-12, out: None = None
) -> Any:
    if out is not None:
        raise NotFused("it takes no out= here")
    return _floats(recorder, x) / _clamp(recorder, _vector_norm(recorder, x, p, dim, True), eps)


def _normalised(
    name: str, recorder: Recorder, x: Any, shape: Any, factors: Sequence[Any], eps: Any
) -> Any:
    x, *given = _alike(recorder, x, *(factor for factor in factors if factor is not None))
    shape = tuple(shape)
    if len(shape) != 1 or any(y.shape != shape for y in given) or x.shape[-1:] != shape:
        raise NotFused("only a norm along the last axis is fused")
    return REGISTRY[name](x, *factors, eps=eps)


def _cross_entropy(
    recorder: Recorder, x: Any, target: Any, weight: Any = None, **settings: Any
) -> Any:
    deprecated = settings.pop("size_average", None), settings.pop("reduce", None)
    logits, *_ = _alike(recorder, x, *([] if weight is None else [weight]))
    if deprecated != (None, None) or logits.ndim != 2 or _dtype(recorder, target) != np.int64:
        raise NotFused("only rows of logits with their classes are fused")
    settings = {"reduction": "mean"} | settings
    return REGISTRY["cross_entropy"](logits, _tensor(recorder, target), weight=weight, **settings)


def _layer_norm(
    recorder: Recorder,
    x: Any,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: Any = 1e-5,
) -> Any:
    return _normalised("layer_norm", recorder, x, normalized_shape, (weight, bias), eps)


def _rms_norm(
    recorder: Recorder, x: Any, normalized_shape: Any, weight: Any = None, eps: Any = None
) -> Any:
    if eps is None:
        eps = float(np.finfo(dtypes.compute_type(_dtype(recorder, _floats(recorder, x)))).eps)
    return _normalised("rms_norm", recorder, x, normalized_shape, (weight,), eps)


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
    **{name: partial(_ufunc, name) for name in TORCH_UFUNCS},
    **{name: partial(_binary, ufunc) for name, ufunc in BINARY.items()},
    **{name: partial(_activation, name) for name in ACTIVATIONS},
    "add": partial(_scaled, np.add),
    "sub": partial(_scaled, np.subtract),
    "addcmul": partial(_added, np.multiply),
    "addcdiv": partial(_added, np.divide),
    "neg": partial(_unary, np.negative),
    "abs": partial(_unary, np.absolute),
    "square": lambda recorder, x: _floats(recorder, x) ** 2,
    "rsqrt": _rsqrt,
    "sign": _sign,
    "lerp": _lerp,
    "masked_fill": _masked_fill,
    "clamp": _clamp,
    "clip": _clamp,
    "clamp_min": lambda recorder, x, min: _clamp(recorder, x, min),
    "clamp_max": lambda recorder, x, max: _clamp(recorder, x, None, max),
}
FUSED: dict[str, Handler] = IN_PLACE | {
    **{f".{name}": partial(_as_type, dtype=dtype) for name, dtype in TYPES.items()},
    **{name: partial(_total, name) for name in ("sum", "mean")},
    **{name: partial(_spread, name) for name in ("var", "std")},
    **{name: partial(_extreme, name) for name in ("max", "min")},
    **{name: partial(_reduction, name) for name in ("any", "all")},
    "amax": partial(_along, "amax", "max"),
    "amin": partial(_along, "amin", "min"),
    "logsumexp": partial(_along, "logsumexp", "logsumexp"),
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "vector_norm": _vector_norm,
    "norm": _norm,
    "normalize": _normalize,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "gelu": _gelu,
    "expit": partial(_activation, "sigmoid"),
    "logsigmoid": partial(_activation, "log_sigmoid"),
    "leaky_relu": lambda r, x, negative_slope=0.01: _with_alpha("leaky_relu", r, x, negative_slope),
    "elu": lambda recorder, x, alpha=1.0: _with_alpha("elu", recorder, x, alpha),
    "celu": lambda recorder, x, alpha=1.0: _with_alpha("celu", recorder, x, alpha),
    "hardtanh": _hardtanh,
    "softplus": _softplus,
    "cross_entropy": _cross_entropy,
    "nansum": partial(_without_nan, "sum"),
    "nanmean": partial(_without_nan, "mean"),
    "where": _where,
    ".where": lambda recorder, x, condition, other: _where(recorder, condition, x, other),
    "full_like": _full_like,
    "zeros_like": partial(_full_like, fill_value=0),
    "ones_like": partial(_full_like, fill_value=1),
    "clone": lambda recorder, x: _copy(recorder, x, _dtype(recorder, x)),
    "detach": lambda recorder, x: recorder.record("detach", _view_of(recorder, x)),
    "unsqueeze": _unsqueeze,
    "cat": partial(_join, np.concatenate),
    "concat": partial(_join, np.concatenate),
    "stack": partial(_join, np.stack),
    ".to": _to,
    ".type_as": lambda recorder, x, other: _to(recorder, x, _tensor(recorder, other)),
    ".dim": lambda recorder, x: _tensor(recorder, x).ndim,
    "numel": lambda recorder, x: +_tensor(recorder, x).size,
    "is_floating_point": lambda recorder, x: dtypes.is_float(_dtype(recorder, x)),
}
