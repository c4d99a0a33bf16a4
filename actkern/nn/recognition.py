"""Tells whether a module still does just what its library wrote."""

import inspect
from typing import Any

import torch

PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)


def why_not_stock(module: torch.nn.Module, stock: Any) -> str | None:
    """Says how an instance of the class `stock` may differ from a new one, if it may."""
    if type(module) is not stock:
        return f"it is a subclass of {stock.__name__}"
    if "forward" in vars(module) or not is_written_in(stock.forward, stock.__module__):
        return "its forward has been replaced"
    for parameter in module.parameters(recurse=False):
        if type(parameter) not in PLAIN_TENSORS:
            return f"it has a {type(parameter).__name__}"
    return None


def is_written_in(function: Any, module: str) -> bool:
    """Asks of the innermost function, since libraries decorate their own."""
    inner = inspect.unwrap(function)
    if inspect.isfunction(inner):  # its own `__module__` may have been copied from another
        return inner.__globals__.get("__name__") == module
    return type(inner).__module__ == module  # as when Transformers makes a module of a function


def has_hooks(module: Any) -> bool:
    """Tells if anything waits for the module's calls. Ask in each call: hooks come and go."""
    return bool(
        "forward" in module.__dict__
        or module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or torch.nn.modules.module._has_any_global_hook()
    )


def can_be_bypassed(module: Any, *classes: Any) -> bool:
    """Tells if a module is exactly of one of these classes, and need not really be called."""
    return type(module) in classes and not has_hooks(module)


def is_plain_linear(module: Any) -> bool:
    """Tells if a product with the module's weight may stand for a call of it."""
    if not can_be_bypassed(module, torch.nn.Linear):
        return False
    return type(module.weight) in PLAIN_TENSORS and module.bias is None
