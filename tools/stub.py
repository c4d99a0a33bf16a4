"""Writes ``actkern/__init__.pyi``, where editors and mypy find the ops' signatures."""

import inspect
import re
from pathlib import Path

import actkern
from actkern import annotations
from actkern.declarations import UFUNC_KEYWORDS
from actkern.dispatch import REGISTRY, Op

PATH = Path(actkern.__file__).with_suffix(".pyi")
HEAD = '''"""Written by tools/stub.py."""

from collections.abc import Callable
from typing import Unpack

from . import sparse as sparse
from .annotations import Elementwise, P, R_co, {names}
{others}

__version__: str
__all__ = {public}

def _op(function: Callable[P, R_co]) -> Elementwise[P, R_co]: ...
'''


def declaration(op: Op) -> str:
    signature, is_elementwise = inspect.signature(op), op.rules.definition is not None
    own = [p for p in signature.parameters.values() if not (is_elementwise and p in UFUNC_KEYWORDS)]
    own += [
        inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD, annotation="Unpack[Options]")
    ] * is_elementwise
    text = str(signature.replace(parameters=own))
    for annotation in {signature.return_annotation, *(p.annotation for p in own)}:
        text = text.replace(repr(annotation), annotation)
    summary = (op.__doc__ or "").split("\n\n")[0].replace("\n", " ")
    return "@_op\n" * is_elementwise + f'def {op.__name__}{text}: """{summary}"""'


def stub() -> str:
    ops = "\n".join(declaration(REGISTRY[name]) for name in sorted(REGISTRY))
    names = sorted(name for name in vars(annotations) if re.search(rf"(: |\[|> ){name}\b", ops))
    functions = [getattr(actkern, name) for name in actkern.__all__ if name not in REGISTRY]
    others = sorted(
        f"from {f.__globals__['__name__'].removeprefix('actkern')} import {f.__name__}"
        for f in map(inspect.unwrap, functions)
        if inspect.isfunction(f)
    )
    public = sorted(actkern.__all__)
    return (
        HEAD.format(names=", ".join(names), others="\n".join(others), public=public) + f"\n{ops}\n"
    )


if __name__ == "__main__":
    PATH.write_text(stub())
