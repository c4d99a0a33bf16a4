"""Makes a formula's call in the arrays' own library, and adds it to the script."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays.kinds import is_scalar
from ..arrays.tensors import is_tensor, needs_grad
from ..containers.bound import Arguments, Options
from . import host_steps, library_steps, trees
from .history import Call, may_move
from .libraries import has_own_rules
from .library_steps import Conduct, conduct_of, is_constant, module_of, name_of
from .routes import CANNOT_TAKE
from .script import Check, Kind, Step
from .substitutes import original
from .surroundings import cannot_change, is_array
from .symbols import Symbol
from .values import Value, is_data

if TYPE_CHECKING:
    from .recorder import Recorder


class LibraryCall:
    def __init__(
        self, recorder: Recorder, function: Any, arguments: Arguments, keywords: Options
    ) -> None:
        self.recorder, self.function, self.given = recorder, function, (arguments, keywords)
        self.runner = function  # or what makes the call in its library's place
        self.name, self.line = name_of(function), recorder.line()
        # As a replay is to make it, with a stand-in for each value that changes.
        self.arguments, self.keywords = trees.mapped(self._kept, self.given)
        self.leaves = trees.leaves((self.arguments, self.keywords))
        self.symbols = [leaf for leaf in self.leaves if type(leaf) is Symbol]

    def make(self) -> Any:
        """Gives the result, with stand-ins for its data."""
        recorder, function = self.recorder, self.function
        if not recorder.is_open:
            return self._with(recorder.expose)
        is_of_numbers = all(symbol.value_.sources for symbol in self.symbols)
        if recorder.is_one_tape and is_of_numbers and library_steps.has_no_state(function):
            return self._with(recorder.number)
        recorder.admit(Kind.VIEW, self.name)
        recorder.realise(self.symbols)
        if function is operator.setitem and self._moves() and self._replaces_array():
            return None
        arguments, keywords = _with_reals(self.given, self._real)
        conduct = conduct_of(function, arguments, keywords)
        arrays = [leaf for leaf in trees.leaves((arguments, keywords)) if _is_array(leaf)]
        arrays += [x.value_.real for x in self.symbols if type(x.value_.real) is list]
        self._prepare(conduct, arrays)
        read = (
            trees.mapped(self._as_read, (self.arguments, self.keywords)) if self._moves() else None
        )
        try:
            result = self._result(conduct, arrays, arguments, keywords)
        except BaseException:
            recorder.script.give_up(f"{self.name} raises an error at line {self.line}")
            recorder.script.is_empty = False
            raise
        wrapped = self._recorded(conduct, arrays, result)
        if conduct.is_view and len(self.symbols) == 1 and is_tensor(self.symbols[0].value_.real):
            for view in trees.leaves(wrapped):
                if type(view) is Symbol and view is not self.symbols[0]:
                    view.value_.whole = self.symbols[0].value_
        if read and not any(wrapped is symbol for symbol in self.symbols):
            self._note_history(read, wrapped, result)
        return wrapped

    def _moves(self) -> bool:
        """Tells if it is given a value that comes of a gradient's variable."""
        return any(self.recorder.workspace.moves(symbol.value_) for symbol in self.symbols)

    def _replaces_array(self) -> bool:
        """Makes an assignment to a copy if it can, so that the backward pass finds the original."""
        recorder, (array, index, new) = self.recorder, self.arguments
        if type(array) is not Symbol or not is_array(array.value_.real):
            return False
        if not recorder.can_replace(array):
            return False
        array.value_ = recorder.library(library_steps.assigned, (array, new), index).value_
        return True

    def _as_read(self, leaf: Any) -> Any:
        return self.recorder.value(leaf) if type(leaf) is Symbol or _is_array(leaf) else leaf

    def _note_history(self, read: Any, wrapped: Any, result: Any) -> None:
        (arguments, keywords), made = read, trees.leaves(result)
        values = [y.value_ if type(y) is Symbol else None for y in trees.leaves(wrapped)]
        if any(may_move(y) for value, y in zip(values, made, strict=True) if value is None):
            self.recorder.keep_in_sight(self.symbols, self.name)
        for history in self.recorder.workspace.histories:
            history.note_call(Call(self.function, arguments, keywords, values, self.line), made)

    def _result(
        self, conduct: Conduct, arrays: list[Any], arguments: Arguments, keywords: Options
    ) -> Any:
        """If the arrays' library cannot make the call, it is made with NumPy's meaning."""
        recorder, function, workspace = self.recorder, self.function, self.recorder.workspace
        foreign = [*filter(host_steps.is_foreign, arrays)]
        if not (foreign and host_steps.is_numpys(function) and conduct.is_repeatable):
            return self._called(arguments, keywords)
        has_tensors = any(map(is_tensor, foreign))
        is_ambiguous = has_tensors and host_steps.is_ambiguous(function)
        is_of_numpy = module_of(function).startswith(("numpy", "scipy"))
        is_for_host = workspace.as_numpy and (is_ambiguous or is_of_numpy)
        error: Exception | None = None
        if not (is_for_host or any(map(host_steps.has_no_library, foreign))):
            try:
                result = self._called(arguments, keywords)
            except (*CANNOT_TAKE, ValueError) as refusal:
                if recorder.subject.surroundings.catches and not is_of_numpy:
                    raise
                error = refusal
            else:
                workspace.has_ambiguous_step |= is_ambiguous
                return result
        must_turn = has_tensors and not workspace.as_numpy
        if must_turn and workspace.has_followed_pytorch():
            recorder.start_again_if_able()
        if any(map(needs_grad, foreign)):
            if error and not is_of_numpy:
                raise error
            recorder.refuse(f"autograd cannot follow NumPy's {self.name}; use PyTorch's own")
        if error and not host_steps.are_together(foreign):
            raise error
        if must_turn:
            recorder.turn_to_numpy()
        workspace.finish_writes()  # what is only a view to NumPy may be a copy here
        self.runner = on_host = host_steps.OnHost(function, conduct)
        result = self._called(arguments, keywords)
        if on_host.has_copied_view:
            recorder.copied_views += [*foreign, *trees.leaves(result)]
        return result

    def _called(self, arguments: Arguments, keywords: Options) -> Any:
        self.recorder.is_open = False
        try:
            return self.runner(*arguments, **keywords)
        finally:
            self.recorder.is_open = True

    def _with(self, real_of: Callable[[Symbol], Any]) -> Any:
        arguments, keywords = _with_reals(self.given, real_of)
        return self.function(*arguments, **keywords)

    def _kept(self, leaf: Any) -> Any:
        if type(leaf) is not Symbol:
            return original(leaf)
        if leaf.recorder_ is not self.recorder:
            return leaf.recorder_.expose(leaf)
        is_integer = leaf.value_.sources and type(leaf.value_.real) is int  # it may decide a shape
        return self.recorder.number(leaf) if is_integer else leaf

    def _real(self, symbol: Symbol) -> Any:
        if symbol.recorder_ is self.recorder:
            return symbol.value_.real
        return symbol.recorder_.expose(symbol)

    def _prepare(self, conduct: Conduct, arrays: list[Any]) -> None:
        """Finishes the work that must come first."""
        recorder, script = self.recorder, self.recorder.script
        is_free = conduct.is_view or self.name == "setitem" or not self.symbols
        recorder.admit(Kind.VIEW if is_free else Kind.LIBRARY, self.name)
        if conduct.writes and self.function is not print:
            recorder.keep_in_sight(
                self.symbols, "this write" if conduct.is_repeatable else self.name
            )
        if conduct.reads:
            recorder.workspace.finish_writes()
        if conduct.may_write:
            recorder.workspace.finish_readers(arrays)
        if conduct.writes and (conduct.is_repeatable or self.name.endswith("_")):
            written = self.keywords.get("out") if "out" in self.keywords else self.arguments[:1]
            symbols = [x for x in trees.leaves(written) if type(x) is Symbol]
            recorder.check_writable([symbol.value_.real for symbol in symbols])
            recorder.workspace.keep_saved([symbol.value_ for symbol in symbols])
        if not conduct.is_repeatable:
            script.give_up(f"it calls {self.name} at line {self.line}")
            script.has_acted = True
        elif not all(type(leaf) is Symbol or _is_fixed(leaf) for leaf in self.leaves):
            script.give_up(f"it passes {self.name} an object that may change, at line {self.line}")

    def _recorded(self, conduct: Conduct, arrays: list[Any], result: Any) -> Any:
        recorder, script, made = self.recorder, self.recorder.script, trees.leaves(result)
        if not all(_is_fixed(y) or is_data(y) for y in made):
            reason = f"{self.name} gives an object that may change, at line {self.line}"
            recorder.keep_in_sight(self.symbols, self.name)
            recorder.lose_sight_of(arrays, reason)
        elif not (self.symbols or any(map(_is_array, made))) and is_constant(self.function):
            return result
        if any(map(has_own_rules, [*made, *arrays])):
            script.give_up(f"{self.name} works on a container, at line {self.line}")
        given = {id(x.value_.real): x for x in self.symbols if not is_scalar(x.value_.real)}
        # A function that gives back a later argument has most likely taken that for its `out`.
        is_out = id(result) in given and any(result is array for array in arrays[1:])
        has_written = conduct.writes or (conduct.may_write and is_out)
        has_written &= self.function is not print
        if has_written:
            recorder.keep_in_sight(self.symbols, "this write")
        if has_written and self.name not in library_steps.WRITERS:  # it may have changed a shape
            recorder.views.clear()
            for symbol in self.symbols:
                symbol.value_.form = None
        is_to_first = self.name in library_steps.WRITERS and _is_array(self.given[0][0], self._real)
        written = arrays[:1] if is_to_first else arrays
        step = self._step(conduct, result)
        recorder.workspace.add(step, written if has_written else ())
        return given[id(result)] if id(result) in given else recorder.wrapped(result, step.results)

    def _step(self, conduct: Conduct, result: Any) -> Step:
        function, operands = _flattened(self.runner, self.arguments, self.keywords)
        values = (x.value_ if type(x) is Symbol else Value(x) for x in operands)
        is_fixed = conduct.has_fixed_shape and all(map(_decides_no_shape, self.symbols))
        return Step(
            Kind.VIEW if conduct.is_view else Kind.LIBRARY,
            self.name,
            self.line,
            function,
            self.recorder.workspace.slots(values),
            tuple([self.recorder.script.new_slot() for _ in trees.leaves(result)]),
            is_tree=trees.items_of(result) is not None,
            check=None if is_fixed else Check(trees.description, trees.description(result)),
        )


def _is_array(value: Any, real_of: Callable[[Symbol], Any] | None = None) -> bool:
    if real_of and type(value) is Symbol:
        value = real_of(value)
    return is_data(value) and not is_scalar(value)


def _is_fixed(value: Any) -> bool:
    return value is ... or isinstance(value, complex | range | ModuleType) or cannot_change(value)


def _decides_no_shape(symbol: Symbol) -> bool:
    real = symbol.value_.real
    return isinstance(real, float | np.floating) or getattr(real, "ndim", 0) > 0


def _with_reals(tree: Any, real_of: Callable[[Symbol], Any]) -> Any:
    """A list with no stand-in is passed on itself, since the call may change it."""
    if type(tree) is Symbol:
        return real_of(tree)
    items = trees.items_of(tree)
    if items is None:
        return original(tree)
    if type(tree) is list and Symbol not in map(type, trees.leaves(tree)):
        return tree
    return trees.rebuilt(tree, [_with_reals(item, real_of) for item in items])


def _flattened(function: Any, arguments: Arguments, keywords: Options) -> tuple[Any, Sequence[Any]]:
    """Gives a function that makes the same call, and takes each stand-in by position."""
    nested = [x for x in arguments if type(x) is not Symbol]
    if Symbol not in map(type, trees.leaves((nested, keywords))):
        return partial(function, **keywords) if keywords else function, arguments
    blank = trees.mapped(lambda _: None, (arguments, keywords))

    def call(*operands: Any) -> Any:
        own_arguments, own_keywords = trees.filled(blank, *operands)
        return function(*own_arguments, **own_keywords)

    return call, trees.leaves((arguments, keywords))
