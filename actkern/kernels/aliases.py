"""The names that other libraries use. Each runs the machine code of the op that it stands for."""

from inspect import Parameter

from .clipped import clip_v2
from .declaring import alias
from .gelu import gelu_erf, gelu_tanh
from .rectifiers import relu, soft_relu
from .self_gated import swish
from .sigmoids import logistic

alias("sigmoid", logistic, "`logistic`: ``1 / (1 + e**-x)``.")
alias("silu", swish, "`swish`: ``x * logistic(alpha * x)``.")
alias("softplus", soft_relu, "`soft_relu`: ``ln(1 + e**(alpha * x)) / alpha``.")
alias(
    "log_sigmoid",
    soft_relu,
    "`soft_relu` with ``alpha=-1``: ``ln(logistic(x))``.",
    fixed={"alpha": -1},
)
alias(
    "gelu",
    gelu_erf,
    '`gelu_erf`, or `gelu_tanh` if `approximate` is ``"tanh"`` or True.',
    approximation=gelu_tanh,
)
alias(
    "leaky_relu",
    relu,
    "`relu` with a small slope below zero: ``x`` if ``x > 0``, else ``alpha * x``.",
    defaults={"alpha": 0.01},
)
alias(
    "prelu",
    relu,
    "`relu` with a learned slope below zero: ``x`` if ``x > 0``, else ``alpha * x``.",
    defaults={"alpha": Parameter.empty},
    declares_gradient=False,  # `prelu_bwd` gives the slope's gradient too
)
alias(
    "relu6",
    clip_v2,
    "`clip_v2` between 0 and 6: ``min(max(x, 0), 6)``.",
    fixed={"low": 0, "high": 6},
)
alias(
    "hardtanh",
    clip_v2,
    "`clip_v2` between -1 and 1 by default: ``min(max(x, low), high)``.",
    defaults={"low": -1, "high": 1},
)
