"""Tells Dynamo, the tracer of `torch.compile`, what to follow in place of a call."""

from typing import Any

from ..calls.entry import CALLABLES


def name_by(op: Any, token: str) -> None:
    """Makes `token` stand for the op while Dynamo traces."""
    op.token, CALLABLES[token] = token, op
    op.func._torchdynamo_inline = lambda *arguments, **keywords: under_dynamo(
        token, arguments, keywords
    )


def under_dynamo(token: str, arguments: Any, keywords: Any) -> Any:
    from . import compiled  # here, since it imports PyTorch

    return compiled.traced(token, arguments, keywords)
