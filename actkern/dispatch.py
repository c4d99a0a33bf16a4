"""The registry of ops, and the choice of how to run a call. It knows no activation."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from . import checks, containers, dense, dtypes, shortcuts
from .annotations import Array
from .containers import tensors
from .definition import Definition
from .routing import ALL_LAYOUTS, DENSE, Arguments, Route, Settings
from .sparse import elementwise as sparse
from .targets import host
from .targets.choice import check_target, default_target
from .targets.user_jit import make_jittable
from .targets.vectorized import make_ufunc

P = ParamSpec("P")
R = TypeVar("R", bound=Route)
OPERANDS = ("dy", "x", "y", "gate", "up")

REGISTRY: dict[str, Route] = {}
# The activations and their gradients: no alias, and nothing that takes two inputs forward.
OPS: dict[str, "Op[...]"] = {}


class Dispatcher(Route):
    """Runs one definition on whatever arrays it is given."""

    def __init__(self, definition: Definition) -> None:
        has_one_input = len(definition.operands) == 1 + definition.is_gradient
        Route.__init__(self, definition.name, ALL_LAYOUTS if has_one_input else DENSE)
        self.definition = definition
        self._shortcuts: dict[tuple[Any, ...], shortcuts.Shortcut] = {}
        self._latest: shortcuts.Shortcut = shortcuts.no_shortcut

    def apply(self, arguments: Arguments, out: Any, options: Settings) -> Array:
        """Run on the operands and then the parameters. Every step here shows in a small call."""
        if options or default_target.get():
            return self._apply_checked(arguments, out, options)
        if (y := self._latest(arguments, out)) is not None:
            return y
        if shortcut := self._shortcuts.get(shortcuts.key_of(arguments)):
            self._latest = shortcut
            if (y := shortcut(arguments, out)) is not None:
                return y
        return self._apply_checked(arguments, out, options)

    def _apply_checked(self, arguments: Arguments, out: Any, options: Settings) -> Array:
        if out is ...:  # NumPy's way to ask for a 0-d array in place of a scalar
            result = self.apply(arguments, None, options)
            return np.asarray(result) if isinstance(result, np.generic) else result
        checks.check_options(self.definition, options)
        return Route.apply(self, arguments, checks.unwrapped_output(self.definition, out), options)

    def on_arrays(self, home: Any, arguments: Arguments, out: Any, options: Settings) -> Any:
        call = dense.Call(self.definition, arguments, out, options)
        if (
            home is host
            and not options
            and (key := shortcuts.key_of(arguments)) not in self._shortcuts
        ):
            if len(self._shortcuts) >= shortcuts.MOST:
                self._shortcuts.clear()
            if shortcut := shortcuts.shortcut_for(self.definition, arguments, call):
                self._shortcuts[key] = shortcut
        return call.run(home)

    def on_containers(self, arguments: Arguments, out: Any, options: Settings) -> Any:
        if tensors.among(arguments, out, options):
            return tensors.apply(self, arguments, out, options)
        if self.definition.outputs == 1:
            return containers.delegate(self, arguments, out, options)
        return containers.delegate_each(self, self.definition.outputs, arguments, out, options)

    def on_sparse(self, arguments: Arguments, out: Any, options: Settings) -> Any:
        return sparse.apply(self, self.definition, arguments, out, options)


class Approximated(Dispatcher):
    def __init__(self, exact: "Op[...]") -> None:
        super().__init__(exact.definition.approximated())
        self.exact = exact

    def __reduce__(self) -> tuple[Any, ...]:
        return Op.form, (self.exact, True)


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
        self._approximated = definition.approximation and Approximated(self)
        make_jittable(self, definition)

    def form(self, approximate: Any) -> Dispatcher:
        return self._approximated if self.definition.asks_for_approximation(approximate) else self

    @property
    def ufunc(self) -> np.ufunc:
        """The `numpy.ufunc` from `@vectorize`: float32 and float64, every parameter positional."""
        # Not `cached_property`: in Python 3.11 it holds a lock, which a forked child would inherit.
        known = vars(self)
        return known.get("_ufunc") or known.setdefault("_ufunc", make_ufunc(self.definition))

    def __get__(self, instance: Any, owner: Any = None) -> "Op[P]":
        # Never binds, like a ufunc; and having this makes `help` show the signature.
        return self

    def __reduce__(self) -> Any:
        return self.__name__

    def __repr__(self) -> str:
        return f"<actkern op {self.__name__}>"


class Decorator(Protocol):
    def __call__(self, function: Callable[P, Array], /) -> Op[P]: ...


def register(route: R) -> R:
    REGISTRY[route.__name__] = route
    return route


def op(formula: Callable[..., Any], **rules: Any) -> Decorator:
    """Register a public function. Its signature names the operands and the parameters.

    The `rules` are the optional fields of `Definition`.
    """

    def decorate(function: Callable[P, Array]) -> Op[P]:
        operands, parameters = _declared(function)
        definition = Definition(
            function.__name__, formula, operands, parameters, parameters, **rules
        )
        registered = register(Op(function, definition))
        if registered.layouts is ALL_LAYOUTS:
            OPS[definition.name] = registered
        return registered

    return decorate


def alias(original: Op[...], approximation: Op[...] | None = None, **fixed: float) -> Decorator:
    """Register another name for an op, with other defaults. It runs the same machine code."""

    def decorate(function: Callable[P, Array]) -> Op[P]:
        definition = replace(
            original.definition,
            name=function.__name__,
            parameters=_declared(function)[1] | fixed,
            fixed=tuple(fixed),
            approximation=approximation and approximation.definition.formula,
        )
        return register(Op(function, definition))

    return decorate


def _declared(function: Callable[..., Any]) -> tuple[tuple[str, ...], dict[str, Any]]:
    declared = inspect.signature(function).parameters
    operands = tuple(name for name in declared if name in OPERANDS)
    others = (*operands, "out", "approximate", "options")
    return operands, {name: p.default for name, p in declared.items() if name not in others}


def supports(name: str, dtype: DTypeLike, layout: str = "dense", target: str = "cpu") -> bool:
    """Is the function `name` implemented for this input? No GPU need be present to ask.

    `layout` is ``"dense"``, ``"coo"``, ``"csr"`` or ``"csc"``.

    >>> supports("tril", np.complex64, "csr"), supports("relu", np.complex64)
    (True, False)
    """
    check_target("supports", target)
    if layout not in ALL_LAYOUTS:
        raise ValueError(
            f"supports: layout={layout!r} is not one of {', '.join(map(repr, ALL_LAYOUTS))}"
        )
    route = REGISTRY.get(getattr(name, "__name__", name))
    return route is not None and layout in route.layouts and route.accepts(dtypes.named(dtype))
