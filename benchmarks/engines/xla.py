"""XLA through ``jax.jit``, which fuses each formula into one loop."""

import math
import os
from collections.abc import Callable, Iterator
from functools import partial
from importlib import metadata

import jax
import jax.numpy as jnp
import numpy as np
from jax import nn
from jax.scipy import special

from benchmarks.engines.case import ELEMENTARY, Case, Way

TITLE = "XLA"
VERSIONS = {name: metadata.version(name) for name in ("jax", "jaxlib")}

os.environ["PJRT_NPROC"] = "1"  # Sizes the thread pool, which starts with the first computation.
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_cpu_enable_async_dispatch", False)
jax.config.update("jax_enable_x64", True)

Formula = Callable[..., jax.Array]

# XLA keeps to 256-bit vectors unless it is asked, and hands few fusions to its YNNPACK kernels.
_COMPILER_OPTIONS: dict[str, dict[str, int | str]] = {
    "default": {},
    "512-bit": {"xla_cpu_prefer_vector_width": 512},
    "YNNPACK": {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_ELTWISE"},
}
if "xla_cpu_max_isa" in os.environ.get("XLA_FLAGS", ""):
    del _COMPILER_OPTIONS["YNNPACK"]  # It ignores the cap.


def _normal_cdf(x: jax.Array) -> jax.Array:
    return 0.5 + 0.5 * jax.lax.erf(x * math.sqrt(0.5))


def _gelu_tanh_slope(x: jax.Array) -> jax.Array:
    scale = math.sqrt(2 / math.pi)
    t = jnp.tanh(scale * x * (1 + 0.044715 * x * x))
    return 0.5 * (1 + t) * (1 + x * (1 - t) * scale * (1 + 3 * 0.044715 * x * x))


def _mish_slope(x: jax.Array) -> jax.Array:
    t = jnp.tanh(nn.softplus(x))
    return t + x * nn.sigmoid(x) * (1 - t * t)


_LIBRARY: dict[str, Formula] = {
    "relu": nn.relu,
    "soft_relu": nn.softplus,
    "logistic": nn.sigmoid,
    "tanh": jnp.tanh,
    "elu": nn.elu,
    "selu": nn.selu,
    "celu": nn.celu,
    "softsign": nn.soft_sign,
    "expm1": jnp.expm1,
    "log1p": jnp.log1p,
    "square": jnp.square,
    "sqrt": jnp.sqrt,
    "exp": jnp.exp,
    "log": jnp.log,
    "mish": nn.mish,
    "gelu_tanh": partial(nn.gelu, approximate=True),
    "gelu_erf": partial(nn.gelu, approximate=False),
    "swish": nn.silu,
    "round": jnp.round,
    **{name: getattr(jnp, name, None) or getattr(special, name) for name in ELEMENTARY},
}

# Values, and slopes under the names of the backward forms. These often beat the library's
# functions and their automatic gradients, which guard against more.
_FORMULAS: dict[str, Formula] = {
    "linear": lambda x, alpha, beta: alpha * x + beta,
    "soft_relu": lambda x, **_: jnp.log1p(jnp.exp(x)),
    "elu": lambda x, **_: jnp.where(x > 0, x, jnp.exp(x) - 1),
    "abs": jnp.abs,
    "gelu_erf": lambda x: x * _normal_cdf(x),
    "clip": lambda x, low, high: jnp.clip(x, low, high),
    "clip_v2": lambda x, low, high: jnp.clip(x, low, high),
    "pow": lambda x, exponent, **_: x**exponent,
    "hardsigmoid": lambda x, **_: nn.hard_sigmoid(x),
    "hardswish": lambda x, **_: nn.hard_swish(x),
    "linear_bwd": lambda x, alpha, beta: jnp.full_like(x, alpha),
    "soft_relu_bwd": lambda x, **_: nn.sigmoid(x),
    "elu_bwd": lambda x, **_: jnp.where(x > 0, 1, jnp.exp(x)),
    "abs_bwd": jnp.sign,
    "mish_bwd": _mish_slope,
    "gelu_tanh_bwd": _gelu_tanh_slope,
    "gelu_erf_bwd": lambda x: _normal_cdf(x) + x * jnp.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),
    "swish_bwd": lambda x, **_: nn.sigmoid(x) * (1 + x * (1 - nn.sigmoid(x))),
    "clip_bwd": lambda x, low, high: (low < x) & (x <= high),
    "clip_v2_bwd": lambda x, low, high: (low < x) & (x < high),
    "pow_bwd": lambda x, exponent, **_: exponent * x ** (exponent - 1),
    "hardsigmoid_bwd": lambda x, **_: jnp.where(jnp.abs(x) < 3, 1 / 6, 0),
    "hardswish_bwd": lambda x, **_: jnp.where(jnp.abs(x) < 3, x / 3 + 0.5, x > 0),
    "relu_bwd_use_dst": lambda y, **_: y > 0,
    "logistic_bwd_use_dst": lambda y: y * (1 - y),
    "tanh_bwd_use_dst": lambda y: (1 - y) * (1 + y),
    "elu_bwd_use_dst": lambda y, **_: jnp.where(y > 0, 1, y + 1),
    "sqrt_bwd_use_dst": lambda y: 0.5 / y,
    "exp_bwd_use_dst": lambda y: y,
    "clip_v2_bwd_use_dst": lambda y, low, high: (low < y) & (y < high),
}


def _candidates(case: Case) -> Iterator[tuple[str, Formula]]:
    if case.activation in _LIBRARY and not case.is_from_output:
        function = _LIBRARY[case.activation]
        if case.is_backward:
            yield "vjp", lambda dy, x: jax.vjp(function, x)[1](dy)[0]
        else:
            yield "library", function
    if case.name in _FORMULAS:
        formula = partial(_FORMULAS[case.name], **case.parameters)
        yield "formula", (lambda dy, x: dy * formula(x)) if case.is_backward else formula


def _compile(case: Case, label: str, formula: Formula, options: dict[str, int | str]) -> Way:
    # XLA reads the shared inputs where they lie, but writes only to memory of its own. Donating
    # the last result makes every call reuse that one buffer.
    jitted = jax.jit(
        lambda _donated, *operands: formula(*operands),
        donate_argnums=0,
        keep_unused=True,
        compiler_options=options,
    )
    operands = [jax.device_put(array, may_alias=True) for array in case.operands]
    out = jnp.array(case.out)

    def run() -> None:
        nonlocal out
        out = jitted(out, *operands).block_until_ready()

    return Way(label, run, read=lambda: np.array(out))


def ways(case: Case) -> Iterator[Way]:
    for label, formula in _candidates(case):
        for flavour, options in _COMPILER_OPTIONS.items():
            yield _compile(case, f"{label}, {flavour}", formula, options)
