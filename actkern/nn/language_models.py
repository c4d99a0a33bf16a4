"""The replacements for the parts of Transformers' Llama, Mistral and Qwen 2 and 3.

Each is a subclass that goes by the stock class's own name, since Transformers tells models by name.
"""

import inspect
import sys
from functools import cache, wraps
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary
from transformers.activations import SiLUActivation
from transformers.loss.loss_utils import ForCausalLMLoss

import actkern as act

from . import modules
from .logits import Output, unread_logits
from .rebinding import rebound
from .recognition import can_be_bypassed, has_hooks, is_plain_linear, is_written_in, why_not_stock
from .recomputing import Norm, as_autocast_would, norm_linears, swiglu_linear

FAMILIES = ("Llama", "Mistral", "Qwen2", "Qwen3")
OLDEST, NEWEST = (5, 0), (5, 27)  # the versions that are tested, as in the `transformers` extra
SILUS = (SiLUActivation, torch.nn.SiLU, modules.SiLU)
_norms = WeakTensorKeyDictionary()  # for a norm's result: its `Norm`, and its version at the time


class Part:
    """A pickle or a copy of a patched module is patched too."""

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        _, stock = type(self).__bases__
        return blank, (stock,), self.__getstate__()


class StandIn:
    """Takes a module's place as `self` in one call of its own forward, with a few other members."""

    def __init__(self, module: Any, **members: Any) -> None:
        self.stands_for = module
        for name, member in members.items():
            setattr(self, name, member)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stands_for, name)


class RMSNorm(Part):
    def forward(self: Any, hidden_states: Tensor) -> Tensor:
        norm = Norm(hidden_states, self.weight, self.variance_epsilon)
        normed = norm.compute()
        if normed.requires_grad and _is_recording() and not has_hooks(self):
            _norms[normed] = norm, normed._version
        return normed


class MLP(Part):
    def forward(self: Any, x: Tensor) -> Tensor:
        gate_proj, up_proj, down_proj = self.gate_proj, self.up_proj, self.down_proj
        if not can_be_bypassed(self.act_fn, *SILUS):
            return down_proj(self.act_fn(gate_proj(x)) * up_proj(x))
        gate, up = _projections(self, x, gate_proj, up_proj) or (gate_proj(x), up_proj(x))
        if x.ndim > 1 and _is_recording() and _would_keep_its_input(down_proj):
            return swiglu_linear(gate, up, down_proj.weight)
        return down_proj(act.swiglu(gate, up))


class Attention(Part):
    @staticmethod
    def around(stock_forward: Any) -> Any:
        """Gives the family's own forward, with our rotary embedding and our projections."""
        turning = rebound(stock_forward, apply_rotary_pos_emb=apply_rotary_pos_emb)

        @wraps(stock_forward)
        def forward(self: Any, hidden_states: Tensor, *arguments: Any, **keywords: Any) -> Any:
            if qkv := _projections(self, hidden_states, self.q_proj, self.k_proj, self.v_proj):
                q, k, v = qkv
                self = StandIn(self, q_proj=lambda _: q, k_proj=lambda _: k, v_proj=lambda _: v)
            return turning(self, hidden_states, *arguments, **keywords)

        return forward


def _is_recording() -> bool:
    """Tells if autograd keeps tensors for a backward pass. A compiler has its own ways to save."""
    return torch.is_grad_enabled() and not torch.compiler.is_compiling()


def _would_keep_its_input(linear: Any) -> bool:
    return is_plain_linear(linear) and linear.weight.requires_grad


def _projections(module: Any, x: Tensor, *linears: Any) -> list[Tensor] | None:
    """Applies a module's linear layers without keeping x, if x is just what a norm gave."""
    if not _is_recording() or has_hooks(module) or x.ndim < 2:
        return None
    if torch._C._autograd._top_saved_tensors_default_hooks(True) is not None:
        return None  # a checkpoint runs this again, perhaps on a copy of x, and must save the same
    norm, version = _norms.get(x, (None, None))
    if norm is None or version != x._version or not all(map(_would_keep_its_input, linears)):
        return None
    return norm_linears(x, norm, [linear.weight for linear in linears])


def apply_rotary_pos_emb(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Transformers holds each angle twice, and has the heads along axis 1."""
    half = cos.shape[-1] // 2
    cos, sin = cos[:, None, :, :half], sin[:, None, :, :half]
    return act.rotary(q, cos, sin), act.rotary(k, cos, sin)


class ForCausalLM(Part):
    @staticmethod
    def around(stock_forward: Any) -> Any:
        """Gives the family's own forward, with our loss. Its arguments differ between versions."""
        place = [*inspect.signature(stock_forward).parameters].index("labels") - 1

        @wraps(stock_forward)
        def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
            labels = arguments[place] if len(arguments) > place else keywords.get("labels")
            if labels is None or self.loss_function is not ForCausalLMLoss:
                return stock_forward(self, *arguments, **keywords)
            scorer = Scorer(self, factors=None)
            output = stock_forward(scorer, *arguments, **keywords)
            if scorer.factors is None or isinstance(output, tuple):
                return output
            return Output(**output)

        return forward


class Scorer(StandIn):
    """Stands for a language model that has been given labels."""

    factors: tuple[Tensor, Tensor] | None  # of the logits, if they have not been computed

    def lm_head(self, hidden: Tensor) -> Tensor:
        head = self.stands_for.lm_head
        if torch.compiler.is_compiling() or not is_plain_linear(head):
            return head(hidden)
        hidden, matrix = as_autocast_would(hidden), as_autocast_would(head.weight)
        self.factors = hidden.flatten(0, -2), matrix
        return unread_logits(hidden, matrix)

    def loss_function(
        self,
        logits: Tensor,
        labels: Tensor,
        num_items_in_batch: Any = None,
        ignore_index: int = -100,
        shift_labels: Tensor | None = None,
        **_: Any,
    ) -> Tensor:
        """Computes `ForCausalLMLoss`, in which each token predicts the next."""
        if shift_labels is None:
            shift_labels = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
        classes = shift_labels.reshape(-1).to(logits.device)
        options: dict[str, Any] = {
            "ignore_index": ignore_index,
            "reduction": "mean" if num_items_in_batch is None else "sum",
            "dtype": torch.promote_types(logits.dtype, torch.float32),
        }
        if self.factors is None:
            loss = act.cross_entropy(logits.flatten(0, -2), classes, **options).float()
        else:
            loss = act.linear_cross_entropy(*self.factors, classes, **options).float()
            logits.copy_factors()  # only now, since the loss's blocks have been freed
        if torch.is_tensor(num_items_in_batch):
            num_items_in_batch = num_items_in_batch.to(loss.device)
        # Even by 1: only a kernel of PyTorch's gives autograd's thread the context that cuBLAS
        # expects, and so one must come first in the backward pass.
        return loss / (1 if num_items_in_batch is None else num_items_in_batch)


PARTS = (RMSNorm, MLP, Attention, ForCausalLM)


def replacements() -> dict[Any, Any]:
    """Gives our class for each stock one, in the families that have been imported."""
    classes: dict[Any, Any] = {}
    for family in FAMILIES:
        source = sys.modules.get(f"transformers.models.{family.lower()}.modeling_{family.lower()}")
        if source is not None:
            stocks = [getattr(source, family + part.__name__) for part in PARTS]
            classes |= {stock: _replacement(stock) for stock in stocks}
    return classes


@cache
def _replacement(stock: Any) -> Any:
    (part,) = [part for part in PARTS if stock.__name__.endswith(part.__name__)]
    members = {"__module__": stock.__module__, "__doc__": stock.__doc__}
    if part is Attention or part is ForCausalLM:
        members["forward"] = part.around(stock.forward)
    return type(stock.__name__, (part, stock), members)


def blank(stock: Any) -> Any:
    """Starts a patched module that is being unpickled. Pickles hold this function's name."""
    return object.__new__(_replacement(stock))


def why_not(model: torch.nn.Module, name: str) -> str | None:
    """Gives the reason to leave a model's part that is exactly of a stock class, if any."""
    version = tuple(int(number) for number in transformers.__version__.split(".")[:2])
    if not OLDEST <= version <= NEWEST:
        return f"actkern is not tested with Transformers {transformers.__version__}"
    module = model.get_submodule(name)
    kind, source = type(module).__name__, sys.modules[type(module).__module__]
    if kind.endswith("MLP") and type(module.act_fn) not in SILUS:
        return "its activation is not SiLU"
    if kind.endswith("ForCausalLM") and module.loss_function is not ForCausalLMLoss:
        return "its loss has been replaced"
    if kind.endswith("Attention"):
        functions = source.apply_rotary_pos_emb, source.rotate_half
        stock = getattr(source, kind.replace("Attention", "RotaryEmbedding"))
        body = model.get_submodule(".".join(name.split(".")[:-3]))  # above layers.N.self_attn
        is_stock = why_not_stock(getattr(body, "rotary_emb", None), stock) is None
        if not is_stock or not all(is_written_in(f, source.__name__) for f in functions):
            return "its rotary embedding is not the stock one"
    return None
