"""Linear layers that compute their input again in the backward pass, and so need not keep it.

The input is a norm's result or a gated unit's, which costs one pass over what is kept anyway.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import actkern as act

from ..containers.autograd import refuse_second_derivatives


class Norm(NamedTuple):
    """A call of `rms_norm`, with the type of result that Transformers' norms have."""

    x: Tensor
    weight: Tensor
    eps: float

    def compute(self) -> Tensor:
        dtype = torch.promote_types(self.x.dtype, self.weight.dtype)
        return act.rms_norm(self.x, self.weight, eps=self.eps, dtype=dtype)


def as_autocast_would(factor: Tensor) -> Tensor:
    """Casts a factor of a product."""
    device = factor.device.type
    if factor.dtype == torch.float64 or not torch.is_autocast_enabled(device):
        return factor
    return factor.to(torch.get_autocast_dtype(device))


def norm_linears(normed: Tensor, norm: Norm, matrices: Sequence[Tensor]) -> list[Tensor]:
    """Gives ``normed @ matrix.T`` for each matrix, where `normed` is the result of `norm`."""
    factors = map(as_autocast_would, (normed.flatten(0, -2), *matrices))
    results = NormLinears.apply(norm, *factors)
    return [y.unflatten(0, normed.shape[:-1]) for y in results]


def swiglu_linear(gate: Tensor, up: Tensor, matrix: Tensor) -> Tensor:
    """Gives ``swiglu(gate, up) @ matrix.T``."""
    y = SwiGLULinear.apply(
        *map(as_autocast_would, (gate.flatten(0, -2), up.flatten(0, -2), matrix))
    )
    return y.unflatten(0, gate.shape[:-1])


class NormLinears(torch.autograd.Function):
    """Its products also add up their shares of the input's gradient, which saves a pass each."""

    @staticmethod
    def forward(context: Any, norm: Norm, normed: Tensor, *matrices: Tensor) -> tuple[Tensor, ...]:
        context.save_for_backward(norm.x, norm.weight, *matrices)
        context.eps = norm.eps
        return tuple(normed @ matrix.T for matrix in matrices)

    @staticmethod
    def backward(context: Any, *dys: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        x, weight, *matrices = context.saved_tensors
        normed = Norm(x, weight, context.eps).compute().flatten(0, -2).to(dys[0].dtype)
        dnormed = dys[0] @ matrices[0]
        for dy, matrix in zip(dys[1:], matrices[1:], strict=True):
            dnormed.addmm_(dy, matrix)
        return None, dnormed, *(dy.T @ normed for dy in dys)


@act.fuse
def _slopes_and_value(dy: Any, gate: Any, up: Any) -> Any:
    return *act.swiglu_bwd(dy, gate, up), act.swiglu(gate, up)


class SwiGLULinear(torch.autograd.Function):
    """The unit's value comes from the same pass as its gradients."""

    @staticmethod
    def forward(context: Any, gate: Tensor, up: Tensor, matrix: Tensor) -> Tensor:
        context.save_for_backward(gate, up, matrix)
        return act.swiglu(gate, up) @ matrix.T

    @staticmethod
    def backward(context: Any, dy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        refuse_second_derivatives()
        gate, up, matrix = context.saved_tensors
        dgate, dup, hidden = _slopes_and_value(dy @ matrix, gate, up)
        return dgate, dup, dy.T @ hidden
