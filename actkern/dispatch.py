"""The registry, and the one class of public function. It knows no activation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from inspect import Signature
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np

from . import dtypes
from .annotations import Array, DType
from .arrays import tensors
from .calls import checks, jobs, plans
from .calls.entry import Keywords, entry
from .calls.row_definition import RowDefinition
from .containers.bound import Arguments, Options
from .containers.dynamo import name_by
from .containers.routing import plan_detour
from .definition import Definition
from .jit import overloads
from .jit.ufunc_like import UfuncLike
from .targets.choice import check_target, default_target, require
from .targets.job import Job, Plan, Values

Handler = Callable[["Op", Arguments, Any, Options], Any]  # takes the arguments, `out` and options
LAYOUTS = ("dense", "coo", "csr", "csc")
REGISTRY: dict[str, "Op"] = {}


class Passes(NamedTuple):
    """How autograd follows a call."""

    forward: "Op"  # takes the call's values and settings; gives its results, then any statistics
    saved: tuple[int, ...]  # positions among the values, followed by all that `forward` gives
    backward: Plan  # takes a dy for each result and then what was saved; gives the gradients
    last_backward: Plan | None = None  # the same, but it may overwrite the statistics


@dataclass(frozen=True)
class Rules:
    """How an op takes each kind of array."""

    arguments: tuple[str, ...]  # the data, less `where` and `out`; the rest are settings
    dense: Callable[..., Job | Plan]  # plans, from the values and each setting by name
    containers: Handler | None = None  # NotImplemented asks for them as plain arrays
    sparse: Handler | None = None
    accepts: Callable[[np.dtype], bool] = dtypes.is_real
    integers: tuple[str, ...] = ()  # the arguments that are never arrays
    takes_sparse: bool = True  # otherwise `sparse` only says why not
    results: int = 1
    paired: tuple[str, ...] = ()  # the arrays whose `axis`, or else their last, holds pairs
    in_own_library: bool = False  # `dense` takes tensors and GPU arrays too, just as they are
    definition: Definition | None = None  # of an elementwise op
    row_definition: RowDefinition | None = None  # of an op along rows
    passes: Callable[..., Passes] | None = None  # as `Op.passes`, unless it has no gradient
    job: Callable[..., Job] | None = None  # as `dense`, for a user's compiled code
    inlines: Callable[..., Any] | None = None  # a formula, within another that is being traced
    expands: Callable[..., tuple["Op", Arguments, Options]] | None = None  # to the op that it means


class Op(partial, UfuncLike):
    """A public function. As a `partial`, it forwards a call to its `entry` without a frame."""

    token: str  # its name if it is in the registry

    def __new__(cls, name: str, doc: str | None, signature: Signature, rules: Rules) -> "Op":
        return super().__new__(cls, entry(name, signature, rules.arguments))

    def __init__(self, name: str, doc: str | None, signature: Signature, rules: Rules) -> None:
        self.__name__ = self.__qualname__ = name
        self.__doc__, self.__module__, self.__signature__ = doc, "actkern", signature
        self.rules, self.func.__globals__["op_"] = rules, self
        self._has_mask, self._settings = Keywords.of(signature, rules.arguments)
        self._recipe: Any = name
        name_by(self, uuid4().hex)

    def as_op(self) -> "Op":
        return self

    def apply(self, arguments: Arguments, out: Any, options: Options) -> Array:
        """Makes the call, with its arguments in their order."""
        return self.run(*self.gathered(arguments, out, options))

    def gathered(
        self, arguments: Arguments, out: Any, options: Options
    ) -> tuple[Values, plans.Settings]:
        """Gives what `run` would take."""
        values = (*arguments, *[options.get("where", True)] * self._has_mask, out)
        settings = [options.get(name, default) for name, default in self._settings.items()]
        return values, (*settings, options.get("target") or default_target.get())

    def spelled_out(self, values: Values, settings: plans.Settings) -> tuple[Any, Any, Options]:
        """Gives what `apply` would take."""
        defaults = self._settings | {"target": None}
        given = zip(defaults.items(), settings, strict=True)
        options = {name: value for (name, default), value in given if value is not default}
        if self._has_mask and values[-2] is not True:
            options["where"] = values[-2]
        return values[: len(self.rules.arguments)], values[-1], options

    def named_settings(self, settings: plans.Settings) -> dict[str, Any]:
        """Gives them as a planner takes them."""
        pairs = zip((*self._settings, "target"), settings, strict=True)
        return {key: tensors.numpy_type(self.__name__, value) for key, value in pairs}

    def run(self, values: Values, settings: plans.Settings) -> Array:
        return self.planned(values, settings)(values)

    def runner(self, settings: plans.Settings) -> Plan:
        return plans.runner(type(self)._plan, self, settings)

    def planned(self, values: Values, settings: plans.Settings) -> Plan:
        return plans.planned(type(self)._plan, self, values, settings)

    def passes(self, values: Values, settings: plans.Settings, wanted: tuple[int, ...]) -> Passes:
        """Plans the gradients for the values at the `wanted` positions."""
        if self.rules.passes is None:
            raise TypeError(
                f"{self.__name__}: the tensor requires grad, but this has no gradient; detach it"
            )
        return self.rules.passes(self, values, settings, wanted)

    def refuse(self, unknown: Mapping[str, Any]) -> None:
        operands, keyword = getattr(self, "operands", ()), next(iter(unknown))
        known = ", ".join(name for name in self.__signature__.parameters if name not in operands)
        raise TypeError(f"{self.__name__}: there is no keyword {keyword!r}; it takes {known}")

    def _plan(self, values: Values, *settings: Any) -> Plan:
        name, target = self.__name__, settings[-1]
        if target is not None:
            check_target(name, target)
        if detour := plan_detour(self, values, settings):
            return detour
        return self.plan_dense(values, settings)

    def plan_dense(self, values: Values, settings: plans.Settings) -> Plan:
        """Plans a call that needs no detour."""
        require(self.__name__, settings[-1])
        plan = self.rules.dense(values, **self.named_settings(settings))
        return jobs.plan(plan, values) if isinstance(plan, Job) else plan

    @property
    def _numba_type_(self) -> Any:
        known = vars(self)
        return self.rules.job and (
            known.get("_type") or known.setdefault("_type", overloads.typed(self))
        )

    def __get__(self, instance: Any, owner: Any = None) -> "Op":
        # Never binds, like a ufunc; and having this makes `help` show the signature.
        return self

    def __reduce__(self) -> Any:
        return self._recipe

    def pickled_as(self, make: Callable[..., "Op"], *arguments: Any) -> "Op":
        """Says how to remake an op that is not in the registry."""
        self._recipe = make, arguments
        return self

    def __repr__(self) -> str:
        return f"<actkern op {self.__name__}>"


def register(op: Op) -> Op:
    REGISTRY[op.__name__] = op
    name_by(op, op.__name__)
    return op


def supports(name: str, dtype: DType, layout: str = "dense", target: str = "cpu") -> bool:
    """Is the function `name` implemented for this input? No GPU need be present to ask.

    `layout` is ``"dense"``, ``"coo"``, ``"csr"`` or ``"csc"``.

    >>> supports("tril", np.complex64, "csr"), supports("relu", np.complex64)
    (True, False)
    """
    check_target("supports", target)
    checks.check_choice("supports", "layout", layout, LAYOUTS)
    if (op := REGISTRY.get(getattr(name, "__name__", name))) is None:
        return False
    takes_layout = layout == "dense" or (op.rules.sparse is not None and op.rules.takes_sparse)
    return takes_layout and op.rules.accepts(dtypes.named(dtype))
