"""A language model's logits, as a tensor that is computed when it is first read.

Libraries look through a model's output in each step: DDP clones it and follows its graph, and
Accelerate widens it. So the stand-in is a tensor in autograd's eyes, and a copy computes nothing.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers.modeling_outputs import CausalLMOutputWithPast

COPIES = (torch.ops.aten.clone.default, torch.ops.aten._to_copy.default)


def unread_logits(hidden: Tensor, matrix: Tensor) -> Tensor:
    """Stands for ``hidden @ matrix.T``."""
    return _Product.apply(hidden, matrix)


class Unread(torch.Tensor):
    """Has no memory. Any operation is given the product of its factors in its place."""

    factors: tuple[Tensor, Tensor]
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def of(cls, hidden: Tensor, matrix: Tensor, dtype: torch.dtype) -> "Unread":
        shape = (*hidden.shape[:-1], len(matrix))
        unread = cls._make_wrapper_subclass(cls, shape, dtype=dtype, device=hidden.device)
        unread.factors = hidden.detach(), matrix.detach()
        return unread

    def copy_factors(self) -> None:
        """Keeps the product as it is now, whatever an optimiser does to the matrix next."""
        hidden, matrix = self.factors
        self.factors = hidden.clone(), matrix.clone()

    @cached_property
    def product(self) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):
            return torch.nn.functional.linear(*self.factors).to(self.dtype)

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_copy = op in COPIES and kwargs in ({}, {"dtype": torch.float32})
        if is_copy and "product" not in vars(args[0]):
            hidden, matrix = args[0].factors
            return cls.of(hidden, matrix, kwargs.get("dtype", args[0].dtype))
        args, kwargs = tree_map_only(cls, lambda unread: unread.product, (args, kwargs))
        return op(*args, **kwargs)

    def read(self) -> Tensor:
        """Gives a plain tensor, which autograd follows if it follows this one."""
        with torch.inference_mode(self.is_inference()), torch.enable_grad():
            return torch.ops.aten._unsafe_view(self, self.shape)

    # PyTorch serves these from a tensor's memory, without an operation.
    def tolist(self) -> Any:
        return self.read().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self.read().numpy(force=force)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, hidden: Tensor, matrix: Tensor) -> Tensor:
        context.save_for_backward(hidden, matrix)
        context.set_materialize_grads(False)
        return Unread.of(hidden, matrix, hidden.dtype)

    @staticmethod
    def backward(context: Any, dy: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
        if dy is None:
            return None, None
        hidden, matrix = context.saved_tensors
        wants_hidden, wants_matrix = context.needs_input_grad
        dhidden = dy @ matrix if wants_hidden else None
        dmatrix = dy.flatten(0, -2).T @ hidden.flatten(0, -2) if wants_matrix else None
        return dhidden, dmatrix


@dataclass
class Output(CausalLMOutputWithPast):
    """Whoever asks for the logits by name gets a plain tensor."""

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if isinstance(value, Unread) and name in self:  # it is not, while the fields are set up
            value = self[name] = value.read()
        return value

    def __getitem__(self, key: Any) -> Any:
        value = super().__getitem__(key)
        return self.logits if key == "logits" else value

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())
