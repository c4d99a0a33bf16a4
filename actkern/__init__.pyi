"""Written by tools/stub.py."""

from collections.abc import Callable
from typing import Unpack

from . import sparse as sparse
from .annotations import Elementwise, P, R_co, Approximate, Array, Axis, Causal, DType, Half, Integer, Operand, Options, Reduction, Shape, Target, Unit
from .dispatch import supports
from .fusion.derivatives import bwd
from .fusion.derivatives import value_and_grad
from .fusion.explaining import explain
from .fusion.fused import fuse
from .targets.choice import target
from .targets.cpu.threads import get_num_threads
from .targets.cpu.threads import set_num_threads

__version__: str
__all__ = ['abs', 'abs_bwd', 'acos', 'acos_bwd', 'acosh', 'acosh_bwd', 'asin', 'asin_bwd', 'asinh', 'asinh_bwd', 'atan', 'atan_bwd', 'atanh', 'atanh_bwd', 'bwd', 'celu', 'celu_bwd', 'clip', 'clip_bwd', 'clip_v2', 'clip_v2_bwd', 'clip_v2_bwd_use_dst', 'cos', 'cos_bwd', 'cosh', 'cosh_bwd', 'cross_entropy', 'cross_entropy_bwd', 'eltwise', 'eltwise_bwd', 'elu', 'elu_bwd', 'elu_bwd_use_dst', 'erf', 'erf_bwd', 'erfc', 'erfc_bwd', 'exp', 'exp_bwd', 'exp_bwd_use_dst', 'explain', 'expm1', 'expm1_bwd', 'fuse', 'gated', 'gated_bwd', 'geglu', 'geglu_bwd', 'gelu', 'gelu_bwd', 'gelu_erf', 'gelu_erf_bwd', 'gelu_tanh', 'gelu_tanh_bwd', 'get_num_threads', 'glu', 'glu_bwd', 'hardsigmoid', 'hardsigmoid_bwd', 'hardswish', 'hardswish_bwd', 'hardtanh', 'hardtanh_bwd', 'layer_norm', 'layer_norm_bwd', 'leaky_relu', 'leaky_relu_bwd', 'linear', 'linear_bwd', 'linear_cross_entropy', 'linear_cross_entropy_bwd', 'log', 'log1p', 'log1p_bwd', 'log_bwd', 'log_sigmoid', 'log_sigmoid_bwd', 'log_softmax', 'log_softmax_bwd', 'logistic', 'logistic_bwd', 'logistic_bwd_use_dst', 'logit', 'logit_bwd', 'logsumexp', 'logsumexp_bwd', 'mish', 'mish_bwd', 'pow', 'pow_bwd', 'prelu', 'prelu_bwd', 'relu', 'relu6', 'relu6_bwd', 'relu_bwd', 'relu_bwd_use_dst', 'rms_norm', 'rms_norm_bwd', 'rotary', 'rotary_bwd', 'round', 'selu', 'selu_bwd', 'set_num_threads', 'sigmoid', 'sigmoid_bwd', 'silu', 'silu_bwd', 'sin', 'sin_bwd', 'sinh', 'sinh_bwd', 'soft_relu', 'soft_relu_bwd', 'softmax', 'softmax_bwd', 'softplus', 'softplus_bwd', 'softsign', 'softsign_bwd', 'sparse', 'sqrt', 'sqrt_bwd', 'sqrt_bwd_use_dst', 'square', 'square_bwd', 'supports', 'swiglu', 'swiglu_bwd', 'swish', 'swish_bwd', 'tan', 'tan_bwd', 'tanh', 'tanh_bwd', 'tanh_bwd_use_dst', 'target', 'trace', 'trace_bwd', 'tril', 'tril_triu', 'triu', 'value_and_grad', 'where', 'where_bwd']

def _op(function: Callable[P, R_co]) -> Elementwise[P, R_co]: ...

@_op
def abs(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The absolute value: ``|x|``. Integers keep their type."""
@_op
def abs_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `abs`: ``sign(x)``, which is 0 at 0."""
@_op
def acos(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The inverse cosine, from 0 to pi."""
@_op
def acos_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `acos`: ``-1 / sqrt(1 - x**2)``."""
@_op
def acosh(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """Inverse hyperbolic cosine: ``ln(x + sqrt(x**2 - 1))``."""
@_op
def acosh_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `acosh`: ``1 / sqrt(x**2 - 1)``."""
@_op
def asin(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The inverse sine, from -pi/2 to pi/2."""
@_op
def asin_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `asin`: ``1 / sqrt(1 - x**2)``."""
@_op
def asinh(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """Inverse hyperbolic sine: ``ln(x + sqrt(x**2 + 1))``."""
@_op
def asinh_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `asinh`: ``1 / sqrt(x**2 + 1)``."""
@_op
def atan(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The inverse tangent, from -pi/2 to pi/2."""
@_op
def atan_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `atan`: ``1 / (1 + x**2)``."""
@_op
def atanh(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """Inverse hyperbolic tangent: ``ln((1 + x) / (1 - x)) / 2``."""
@_op
def atanh_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `atanh`: ``1 / (1 - x**2)``."""
@_op
def celu(x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]) -> Array: """ELU with a continuous slope: ``x`` if ``x > 0``, else ``alpha * (e**(x / alpha) - 1)``."""
@_op
def celu_bwd(dy: Operand, x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]) -> Array: """`dy` times the slope of `celu`: 1 if ``x > 0``, else ``e**(x / alpha)``."""
@_op
def clip(x: Operand, low: Operand | None = None, high: Operand | None = None, out: Array | None = None, **options: Unpack[Options]) -> Array: """Limit to a range: ``min(max(x, low), high)``. An absent bound never clips."""
@_op
def clip_bwd(dy: Operand, x: Operand, low: Operand | None = None, high: Operand | None = None, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `clip`: 1 if ``low < x <= high``, else 0."""
@_op
def clip_v2(x: Operand, low: Operand | None = None, high: Operand | None = None, out: Array | None = None, **options: Unpack[Options]) -> Array: """`clip` with a slope of 0 at both bounds: ``min(max(x, low), high)``."""
@_op
def clip_v2_bwd(dy: Operand, x: Operand, low: Operand | None = None, high: Operand | None = None, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `clip_v2`: 1 if ``low < x < high``, else 0."""
@_op
def clip_v2_bwd_use_dst(dy: Operand, y: Operand, low: Operand | None = None, high: Operand | None = None, out: Array | None = None, **options: Unpack[Options]) -> Array: """`clip_v2_bwd` from the output: the slope is 1 if ``low < y < high``, else 0."""
@_op
def cos(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The cosine: ``cos(x)``."""
@_op
def cos_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `cos`: ``-sin(x)``."""
@_op
def cosh(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """Hyperbolic cosine: ``(e**x + e**-x) / 2``."""
@_op
def cosh_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `cosh`: ``sinh(x)``."""
def cross_entropy(logits: Operand, labels: Operand, *, weight: Operand | None = None, axis: Axis = -1, ignore_index: int = -100, label_smoothing: float = 0, reduction: Reduction = 'mean', out: Array | None = None, dtype: DType = None, target: Target = None) -> Array: """The negative log-likelihood of the `labels` under the softmax of the `logits`."""
def cross_entropy_bwd(dy: Operand, logits: Operand, labels: Operand, *, weight: Operand | None = None, axis: Axis = -1, ignore_index: int = -100, label_smoothing: float = 0, reduction: Reduction = 'mean', out: Array | None = None, dtype: DType = None, target: Target = None) -> Array: """The gradient of `cross_entropy` for the logits."""
def eltwise(alg: str, x: Operand, alpha: Operand | None = None, beta: Operand | None = None, scale: Operand = 1, *, out: Array | None = None, target: Target = None) -> Array: """`scale` times the activation named `alg`."""
def eltwise_bwd(alg: str, dy: Operand, x_or_y: Operand, alpha: Operand | None = None, beta: Operand | None = None, *, out: Array | None = None, target: Target = None) -> Array: """`dy` times the slope of `alg`. A name that ends in ``_dst`` takes the forward output."""
@_op
def elu(x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]) -> Array: """Exponential linear unit: ``x`` if ``x > 0``, else ``alpha * (e**x - 1)``."""
@_op
def elu_bwd(dy: Operand, x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]) -> Array: """`dy` times the slope of `elu`: 1 if ``x > 0``, else ``alpha * e**x``."""
@_op
def elu_bwd_use_dst(dy: Operand, y: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]) -> Array: """`elu_bwd` from the output: the slope is 1 if ``y > 0``, else ``y + alpha``."""
@_op
def erf(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The error function: ``2 * Phi(x * sqrt(2)) - 1``."""
@_op
def erf_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `erf`: ``2 / sqrt(pi) * e**-(x**2)``."""
@_op
def erfc(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The complementary error function, with its whole tail: ``1 - erf(x)``."""
@_op
def erfc_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `erfc`: ``-2 / sqrt(pi) * e**-(x**2)``."""
@_op
def exp(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The exponential: ``e**x``."""
@_op
def exp_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `exp`: ``e**x``."""
@_op
def exp_bwd_use_dst(dy: Operand, y: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`exp_bwd` from the output: the slope is `y`."""
@_op
def expm1(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The exponential less one, accurate near 0: ``e**x - 1``."""
@_op
def expm1_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `expm1`: ``e**x``."""
def gated(x: Operand, unit: Unit = 'swiglu', *, axis: int = -1, gate: Half = 'first', approximate: Approximate = 'none', out: Array | None = None, dtype: DType = None, target: Target = None) -> Array: """The gated `unit` of the two halves of x along `axis`. `gate` says which half is the gate."""
def gated_bwd(dy: Operand, x: Operand, unit: Unit = 'swiglu', *, axis: int = -1, gate: Half = 'first', approximate: Approximate = 'none', out: Array | None = None, dtype: DType = None, target: Target = None) -> Array: """The gradient of `gated` for x, with both halves in one array."""
@_op
def geglu(gate: Operand, up: Operand, out: Array | None = None, *, approximate: Approximate = 'none', **options: Unpack[Options]) -> Array: """GELU-gated linear unit: ``gelu(gate, approximate=approximate) * up``."""
@_op
def geglu_bwd(dy: Operand, gate: Operand, up: Operand, out: Array | None = None, *, approximate: Approximate = 'none', **options: Unpack[Options]) -> tuple[Array, Array]: """The gradients of `geglu` for `gate` and for `up`."""
@_op
def gelu(x: Operand, out: Array | None = None, *, approximate: Approximate = 'none', **options: Unpack[Options]) -> Array: """`gelu_erf`, or `gelu_tanh` if `approximate` is ``"tanh"`` or True."""
@_op
def gelu_bwd(dy: Operand, x: Operand, out: Array | None = None, *, approximate: Approximate = 'none', **options: Unpack[Options]) -> Array: """`dy` times the slope of `gelu`."""
@_op
def gelu_erf(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """Gaussian error linear unit: ``x * Phi(x)``, Phi being the normal CDF."""
@_op
def gelu_erf_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `gelu_erf`: ``Phi(x) + x * phi(x)``."""
@_op
def gelu_tanh(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """GELU's tanh form: ``x * logistic(2 * sqrt(2 / pi) * (x + 0.044715 * x**3))``."""
@_op
def gelu_tanh_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `gelu_tanh`."""
@_op
def glu(gate: Operand, up: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """Gated linear unit: ``logistic(gate) * up``."""
@_op
def glu_bwd(dy: Operand, gate: Operand, up: Operand, out: Array | None = None, **options: Unpack[Options]) -> tuple[Array, Array]: """The gradients of `glu` for `gate` and for `up`."""
@_op
def hardsigmoid(x: Operand, out: Array | None = None, *, alpha: Operand = 0.16666666666666666, beta: Operand = 0.5, **options: Unpack[Options]) -> Array: """A straight-line sigmoid: ``v = alpha * x + beta``, clamped to [0, 1]."""
@_op
def hardsigmoid_bwd(dy: Operand, x: Operand, out: Array | None = None, *, alpha: Operand = 0.16666666666666666, beta: Operand = 0.5, **options: Unpack[Options]) -> Array: """`dy` times the slope of `hardsigmoid`: `alpha` if ``0 < v < 1``, else 0."""
@_op
def hardswish(x: Operand, out: Array | None = None, *, alpha: Operand = 0.16666666666666666, beta: Operand = 0.5, **options: Unpack[Options]) -> Array: """A piecewise swish: ``x * hardsigmoid(x)``."""
@_op
def hardswish_bwd(dy: Operand, x: Operand, out: Array | None = None, *, alpha: Operand = 0.16666666666666666, beta: Operand = 0.5, **options: Unpack[Options]) -> Array: """`dy` times the slope of `hardswish`: 0, then ``2 * alpha * x + beta``, then 1."""
@_op
def hardtanh(x: Operand, low: Operand | None = -1, high: Operand | None = 1, out: Array | None = None, **options: Unpack[Options]) -> Array: """`clip_v2` between -1 and 1 by default: ``min(max(x, low), high)``."""
@_op
def hardtanh_bwd(dy: Operand, x: Operand, low: Operand | None = -1, high: Operand | None = 1, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `hardtanh`."""
def layer_norm(x: Operand, weight: Operand | None = None, bias: Operand | None = None, *, axis: Axis = -1, eps: Operand = 1e-05, out: Array | None = None, dtype: DType = None, target: Target = None) -> Array: """``(x - mean) / sqrt(variance + eps) * weight + bias``, along `axis`."""
def layer_norm_bwd(dy: Operand, x: Operand, weight: Operand | None = None, *, axis: Axis = -1, eps: Operand = 1e-05, dtype: DType = None, target: Target = None) -> tuple[Array, Array, Array]: """The gradients of `layer_norm` for x, the weight and the bias."""
@_op
def leaky_relu(x: Operand, alpha: Operand = 0.01, out: Array | None = None, **options: Unpack[Options]) -> Array: """`relu` with a small slope below zero: ``x`` if ``x > 0``, else ``alpha * x``."""
@_op
def leaky_relu_bwd(dy: Operand, x: Operand, alpha: Operand = 0.01, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `leaky_relu`."""
@_op
def linear(x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, beta: Operand = 0.0, **options: Unpack[Options]) -> Array: """A straight line: ``alpha * x + beta``, rounded once."""
@_op
def linear_bwd(dy: Operand, x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, beta: Operand = 0.0, **options: Unpack[Options]) -> Array: """`dy` times the slope of `linear`: `alpha`."""
def linear_cross_entropy(x: Operand, matrix: Operand, labels: Operand, bias: Operand | None = None, *, weight: Operand | None = None, axis: int = -1, ignore_index: int = -100, label_smoothing: float = 0, reduction: Reduction = 'mean', logits_dtype: DType = None, out: Array | None = None, dtype: DType = None, target: Target = None) -> Array: """``cross_entropy(x @ matrix.T + bias, labels)``, without ever holding all the logits."""
def linear_cross_entropy_bwd(dy: Operand, x: Operand, matrix: Operand, labels: Operand, bias: Operand | None = None, *, weight: Operand | None = None, axis: int = -1, ignore_index: int = -100, label_smoothing: float = 0, reduction: Reduction = 'mean', logits_dtype: DType = None, dtype: DType = None, target: Target = None) -> tuple[Array, Array, Array]: """The gradients of `linear_cross_entropy` for x, the matrix and the bias."""
@_op
def log(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The natural logarithm: ``ln(x)``."""
@_op
def log1p(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The logarithm of one more, accurate near 0: ``ln(1 + x)``."""
@_op
def log1p_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `log1p`: ``1 / (1 + x)``."""
@_op
def log_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `log`: ``1 / x``."""
@_op
def log_sigmoid(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`soft_relu` with ``alpha=-1``: ``ln(logistic(x))``."""
@_op
def log_sigmoid_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `log_sigmoid`."""
def log_softmax(x: Operand, axis: Axis = -1, *, where: Operand = True, causal: Causal = False, scale: Operand = 1, out: Array | None = None, dtype: DType = None, target: Target = None) -> Array: """The logarithm of `softmax`. Masked elements give -inf."""
def log_softmax_bwd(dy: Operand, y: Operand, axis: Axis = -1, *, scale: Operand = 1, out: Array | None = None, dtype: DType = None, target: Target = None) -> Array: """The gradient of `log_softmax`, from its output: ``scale * (dy - e**y * sum(dy))``."""
@_op
def logistic(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The logistic sigmoid: ``1 / (1 + e**-x)``."""
@_op
def logistic_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `logistic`: ``logistic(x) * logistic(-x)``."""
@_op
def logistic_bwd_use_dst(dy: Operand, y: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`logistic_bwd` from the output: the slope is ``y * (1 - y)``."""
@_op
def logit(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The inverse of `logistic`: ``ln(x / (1 - x))``."""
@_op
def logit_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `logit`: ``1 / (x * (1 - x))``."""
def logsumexp(x: Operand, axis: Axis = None, *, where: Operand = True, keepdims: bool = False, out: Array | None = None, dtype: DType = None, target: Target = None) -> Array: """``log(sum(e**x))`` along `axis`, over the elements in `where`. It is -inf for none."""
def logsumexp_bwd(dy: Operand, x: Operand, axis: Axis = None, *, where: Operand = True, keepdims: bool = False, out: Array | None = None, dtype: DType = None, target: Target = None) -> Array: """The gradient of `logsumexp`: `dy` times the softmax of x."""
@_op
def mish(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """Mish: ``x * tanh(ln(1 + e**x))``."""
@_op
def mish_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `mish`."""
@_op
def pow(x: Operand, exponent: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]) -> Array: """A power: ``alpha * x**exponent``, with C99's special values."""
@_op
def pow_bwd(dy: Operand, x: Operand, exponent: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]) -> Array: """`dy` times the slope of `pow`: ``alpha * exponent * x**(exponent - 1)``, or 0 for x**0."""
@_op
def prelu(x: Operand, alpha: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`relu` with a learned slope below zero: ``x`` if ``x > 0``, else ``alpha * x``."""
def prelu_bwd(dy: Operand, x: Operand, alpha: Operand, *, target: Target = None) -> tuple[Array, Array]: """The gradients of `prelu` for x and for `alpha`, the second summed to the shape of `alpha`."""
@_op
def relu(x: Operand, out: Array | None = None, *, alpha: Operand = 0.0, **options: Unpack[Options]) -> Array: """Rectified linear unit: ``x`` if ``x > 0``, else ``alpha * x``."""
@_op
def relu6(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`clip_v2` between 0 and 6: ``min(max(x, 0), 6)``."""
@_op
def relu6_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `relu6`."""
@_op
def relu_bwd(dy: Operand, x: Operand, out: Array | None = None, *, alpha: Operand = 0.0, **options: Unpack[Options]) -> Array: """`dy` times the slope of `relu`: 1 if ``x > 0``, else `alpha`."""
@_op
def relu_bwd_use_dst(dy: Operand, y: Operand, out: Array | None = None, *, alpha: Operand = 0.0, **options: Unpack[Options]) -> Array: """`relu_bwd` from the output: the slope is 1 if ``y > 0``, else `alpha`."""
def rms_norm(x: Operand, weight: Operand | None = None, *, axis: Axis = -1, eps: Operand = 1e-06, out: Array | None = None, dtype: DType = None, target: Target = None) -> Array: """``x / sqrt(mean(x**2) + eps) * weight``, along `axis`."""
def rms_norm_bwd(dy: Operand, x: Operand, weight: Operand | None = None, *, axis: Axis = -1, eps: Operand = 1e-06, dtype: DType = None, target: Target = None) -> tuple[Array, Array]: """The gradients of `rms_norm` for x and the weight."""
def rotary(x: Operand, cos: Operand, sin: Operand, *, interleaved: bool = False, out: Array | None = None, dtype: DType = None, target: Target = None) -> Array: """Turns each pair ``(a, b)`` along the last axis to ``(a*cos - b*sin, b*cos + a*sin)``."""
def rotary_bwd(dy: Operand, cos: Operand, sin: Operand, *, interleaved: bool = False, out: Array | None = None, dtype: DType = None, target: Target = None) -> Array: """The gradient of `rotary` for x, which is `dy` turned back."""
@_op
def round(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The nearest integer, ties to even. Integers keep their type."""
@_op
def selu(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """Scaled ELU: ``1.0507 * elu(x, alpha=1.6733)``, the constants in full precision."""
@_op
def selu_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `selu`."""
@_op
def sigmoid(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`logistic`: ``1 / (1 + e**-x)``."""
@_op
def sigmoid_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `sigmoid`."""
@_op
def silu(x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]) -> Array: """`swish`: ``x * logistic(alpha * x)``."""
@_op
def silu_bwd(dy: Operand, x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]) -> Array: """`dy` times the slope of `silu`."""
@_op
def sin(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The sine: ``sin(x)``, accurate however large x is."""
@_op
def sin_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `sin`: ``cos(x)``."""
@_op
def sinh(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """Hyperbolic sine: ``(e**x - e**-x) / 2``."""
@_op
def sinh_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `sinh`: ``cosh(x)``."""
@_op
def soft_relu(x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]) -> Array: """Softplus: ``ln(1 + e**(alpha * x)) / alpha``."""
@_op
def soft_relu_bwd(dy: Operand, x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]) -> Array: """`dy` times the slope of `soft_relu`: ``logistic(alpha * x)``."""
def softmax(x: Operand, axis: Axis = -1, *, where: Operand = True, causal: Causal = False, scale: Operand = 1, out: Array | None = None, dtype: DType = None, target: Target = None) -> Array: """``e**(scale * x)``, divided by its sum along `axis`."""
def softmax_bwd(dy: Operand, y: Operand, axis: Axis = -1, *, scale: Operand = 1, out: Array | None = None, dtype: DType = None, target: Target = None) -> Array: """The gradient of `softmax`, from its output: ``scale * y * (dy - sum(dy * y))``."""
@_op
def softplus(x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]) -> Array: """`soft_relu`: ``ln(1 + e**(alpha * x)) / alpha``."""
@_op
def softplus_bwd(dy: Operand, x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]) -> Array: """`dy` times the slope of `softplus`."""
@_op
def softsign(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """Softsign: ``x / (1 + |x|)``."""
@_op
def softsign_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `softsign`: ``1 / (1 + |x|)**2``."""
@_op
def sqrt(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The square root: ``x**0.5``, correctly rounded."""
@_op
def sqrt_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `sqrt`: ``1 / (2 * sqrt(x))``."""
@_op
def sqrt_bwd_use_dst(dy: Operand, y: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`sqrt_bwd` from the output: the slope is ``1 / (2 * y)``."""
@_op
def square(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The square: ``x * x``. Integers keep their type."""
@_op
def square_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `square`: ``2 * x``."""
@_op
def swiglu(gate: Operand, up: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """Swish-gated linear unit: ``swish(gate) * up``."""
@_op
def swiglu_bwd(dy: Operand, gate: Operand, up: Operand, out: Array | None = None, **options: Unpack[Options]) -> tuple[Array, Array]: """The gradients of `swiglu` for `gate` and for `up`."""
@_op
def swish(x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]) -> Array: """Swish, or SiLU: ``x * logistic(alpha * x)``."""
@_op
def swish_bwd(dy: Operand, x: Operand, out: Array | None = None, *, alpha: Operand = 1.0, **options: Unpack[Options]) -> Array: """`dy` times the slope of `swish`."""
@_op
def tan(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """The tangent: ``sin(x) / cos(x)``."""
@_op
def tan_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `tan`: ``1 / cos(x)**2``."""
@_op
def tanh(x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """Hyperbolic tangent: ``(e**x - e**-x) / (e**x + e**-x)``."""
@_op
def tanh_bwd(dy: Operand, x: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`dy` times the slope of `tanh`: ``1 / cosh(x)**2``."""
@_op
def tanh_bwd_use_dst(dy: Operand, y: Operand, out: Array | None = None, **options: Unpack[Options]) -> Array: """`tanh_bwd` from the output: the slope is ``(1 - y) * (1 + y)``."""
def trace(x: Operand, offset: Integer = 0, axis1: int = 0, axis2: int = 1, dtype: DType = None, out: Array | None = None, *, target: Target = None) -> Array: """The sum along a diagonal. Floats are added in double precision and rounded once."""
def trace_bwd(dy: Operand, shape: Shape, offset: Integer = 0, axis1: int = 0, axis2: int = 1, *, target: Target = None) -> Array: """The gradient of `trace` for an input of this `shape`: `dy` along the diagonal, else 0."""
def tril(x: Operand, k: Integer = 0, *, out: Array | None = None, target: Target = None) -> Array: """The elements of each matrix on and below diagonal `k`, with zeros above it."""
def tril_triu(x: Operand, k: Integer = 0, lower: bool = True, *, out: Array | None = None, target: Target = None) -> Array: """`tril` if `lower`, else `triu`."""
def triu(x: Operand, k: Integer = 0, *, out: Array | None = None, target: Target = None) -> Array: """The elements of each matrix on and above diagonal `k`, with zeros below it."""
def where(cond: Operand, x: Operand, y: Operand, *, out: Array | None = None, target: Target = None) -> Array: """`x` where `cond` is true, else `y`. It copies bits, so what is not chosen leaves no trace."""
def where_bwd(dy: Operand, cond: Operand, x_shape: Shape, y_shape: Shape, *, target: Target = None) -> tuple[Array, Array]: """The gradients of `where` for x and y, each summed over the axes that it was broadcast along."""
