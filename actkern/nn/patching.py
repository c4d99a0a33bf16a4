"""`patch`: gives the modules of one model the classes that run on actkern's kernels."""

import inspect
import sys
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch

from . import modules
from .recognition import why_not_stock

# Where both libraries are held back by memory alone, PyTorch's calls cost the host less.
FASTER_ON_A_GPU = {"CrossEntropyLoss", "LayerNorm", "LogSoftmax", "PReLU", "RMSNorm", "Softmax"}
FASTER_ON_A_GPU |= {"Softmax2d", "Softmin", "Mish", "Softplus", "Softsign"}
SLOWER_ON_THE_CPU = {"Hardsigmoid", "Hardswish", "Hardtanh", "LeakyReLU", "ReLU", "ReLU6"}


@dataclass(repr=False)
class Report:
    """What `patch` did. Each key is a name that the model's ``named_modules`` gives."""

    swapped: dict[str, str] = field(default_factory=dict)  # the module's class
    left: dict[str, str] = field(default_factory=dict)  # the module's class, and why

    def __repr__(self) -> str:
        lines = [f"swapped {n} {what}" for what, n in Counter(self.swapped.values()).items()]
        lines = lines or ["swapped nothing"]
        lines += [f"left {n} {why}" for why, n in Counter(self.left.values()).items()]
        return "\n".join(lines)


def patch(model: torch.nn.Module) -> Report:
    """Moves a model to actkern's kernels, in place, wherever that is faster.

    Each module stays the same object, with its parameters and hooks, and becomes an instance of a
    subclass. One that is not recognised exactly is left as it is, and the report says why.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"patch: it takes a torch.nn.Module, not a {type(model).__name__}")
    devices = {parameter.device.type for parameter in model.parameters()}
    classes = _replacements()
    report, swaps = Report(), []
    for name, module in model.named_modules():
        stock = next((base for base in inspect.getmro(type(module)) if base in classes), None)
        if stock is None:
            continue
        if isinstance(module, classes[stock]):
            reason: str | None = "it runs on actkern already"
        else:
            reason = why_not_stock(module, stock) or _why_not(model, name, stock, devices)
        if reason is None:
            swaps.append((module, classes[stock]))
            report.swapped[name] = stock.__name__
        else:
            report.left[name] = f"{type(module).__name__}: {reason}"
    for module, replacement in swaps:
        module.__class__ = replacement
    return report


def _replacements() -> dict[Any, Any]:
    """Gives our class for each stock one. Without Transformers imported, no model has its own."""
    if "transformers" not in sys.modules:
        return modules.OURS
    from . import language_models

    return modules.OURS | language_models.replacements()


def _why_not(model: torch.nn.Module, name: str, stock: Any, devices: set[str]) -> str | None:
    """Gives the reason to leave a module that is exactly of a `stock` class, if there is one."""
    if others := devices - {"cpu", "cuda", "meta"}:
        return f"actkern does not run on {min(others)}"
    if stock not in modules.OURS:
        from . import language_models

        return language_models.why_not(model, name)
    if "cuda" in devices:
        is_faster = stock.__name__ in FASTER_ON_A_GPU
    else:
        is_faster = stock.__name__ not in SLOWER_ON_THE_CPU
    return None if is_faster else "PyTorch's is as fast"
