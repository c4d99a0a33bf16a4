"""The registry of ops, and the choice of how to run a call. It knows no activation."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from math import prod
from typing import TYPE_CHECKING, Any, Generic, ParamSpec

import numpy as np
from numpy import ndarray

from . import checks, containers, dense, shortcuts
from .annotations import Array
from .definition import Definition, Forbid
from .targets.threads import shared_from
from .targets.user_jit import make_jittable
from .targets.vectorized import make_ufunc

P = ParamSpec("P")
MODEST = dense.PAST_CACHE // 8  # elements of any type
OPERANDS = ("dy", "x", "y")


class Dispatcher:
    """Runs one definition on whatever arrays it is given."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self.__name__ = definition.name
        self._shortcuts: dict[tuple[Any, ...], shortcuts.Shortcut] = {}

    def apply(self, arguments: tuple[Any, ...], out: Any, options: Mapping[str, Any]) -> Array:
        """Run on the operands and then the parameters. Every step here shows in a small call."""
        if options:
            return self._apply_checked(arguments, out, options, None)
        key: tuple[Any, ...] = ()
        size, broadcasts = 0, False
        for argument in arguments:
            if type(argument) is ndarray and argument.ndim:
                key += (argument.dtype,)
                if size and argument.size != size:
                    broadcasts = True
                size = size or argument.size
            else:
                key += (id(argument),)
        if shortcut := self._shortcuts.get(key):
            kernel, ufunc, result, pick, rounded, _ = shortcut
            if out is None or (type(out) is ndarray and out.dtype is result and out.flags.forc):
                operands = pick((*arguments, *rounded, out))
                try:
                    if not broadcasts and size < MODEST and size < shared_from(ufunc):
                        return ufunc(*operands)
                    shape = np.broadcast(*operands).shape
                    if out is None or out.shape == shape:
                        return dense.run_exact(kernel, ufunc, operands[:-1], out, prod(shape))
                except (TypeError, ValueError):
                    pass  # the checks below will say what is wrong
        return self._apply_checked(arguments, out, options, key)

    def _apply_checked(
        self, arguments: tuple[Any, ...], out: Any, options: Mapping[str, Any], key: Any
    ) -> Array:
        if out is ...:  # NumPy's way to ask for a 0-d array in place of a scalar
            result = self.apply(arguments, None, options)
            return np.asarray(result) if isinstance(result, np.generic) else result
        checks.check_options(self.definition, options)
        out = checks.single_output(self.definition, out)
        if any(map(containers.is_container, (*arguments, out, options.get("where")))):
            return containers.delegate(self, arguments, out, options)
        if options.get("target") == "cuda":
            raise RuntimeError(f"{self.__name__}: this version of actkern has no CUDA target")
        call = dense.Call(self.definition, arguments, out, options)
        if key and key not in self._shortcuts:
            if len(self._shortcuts) >= shortcuts.MOST:
                self._shortcuts.clear()
            if shortcut := shortcuts.shortcut_for(self.definition, arguments, call):
                self._shortcuts[key] = shortcut
        return call.run()


class Op(partial[Array], Dispatcher, Generic[P]):
    """A public function with its ufunc. As a `partial`, it forwards a call without a frame."""

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Array: ...

    def __new__(cls, function: Callable[P, Array], definition: Definition) -> "Op[P]":
        return super().__new__(cls, function)

    def __init__(self, function: Callable[P, Array], definition: Definition) -> None:
        Dispatcher.__init__(self, definition)
        update_wrapper(self, function)
        self.__module__ = "actkern"
        self.operands, self.parameters = definition.operands, definition.parameters
        make_jittable(self, definition)

    @property
    def ufunc(self) -> np.ufunc:
        """The `numpy.ufunc` from `@vectorize`: float32 and float64, every parameter positional."""
        # Not `cached_property`: in Python 3.11 it holds a lock, which a forked child would inherit.
        known = vars(self)
        return known.get("_ufunc") or known.setdefault("_ufunc", make_ufunc(self.definition))

    def __get__(self, instance: Any, owner: Any = None) -> "Op[P]":
        # Never binds, like a ufunc; and having this makes `help` show the signature.
        return self

    def __reduce__(self) -> str:  # type: ignore[override]
        return self.__name__

    def __repr__(self) -> str:
        return f"<actkern op {self.__name__}>"


OPS: dict[str, Op[...]] = {}


def op(
    formula: Callable[..., Any], *, integers: bool = False, forbid: Forbid | None = None
) -> Callable[[Callable[P, Array]], Op[P]]:
    """Register a public function. Its signature names the operands and the parameters."""

    def register(function: Callable[P, Array]) -> Op[P]:
        declared = inspect.signature(function).parameters
        operands = tuple(name for name in declared if name in OPERANDS)
        others = (*operands, "out", "options")
        parameters = {name: p.default for name, p in declared.items() if name not in others}
        definition = Definition(function.__name__, formula, operands, parameters, integers, forbid)
        OPS[definition.name] = registered = Op(function, definition)
        return registered

    return register
