"""Does what a formula asks of its stand-ins: later, in a kernel, or else now, in their library."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from types import CodeType, ModuleType
from typing import Any, NamedTuple, NoReturn
from weakref import WeakValueDictionary

import numpy as np

from .. import dtypes
from ..arrays.kinds import is_instance, is_scalar
from ..arrays.tensors import is_tensor, needs_grad
from ..containers.bound import Arguments, Options
from ..definition import Argument
from . import host_steps, library_steps, parameters, replay, trees
from .cuts import Cuts
from .functions import as_axis
from .graph import ordered
from .library_calls import LibraryCall
from .library_steps import FIXED, VIEW
from .overlap import may_overlap
from .playback import performed
from .script import Kind, Segment
from .substitutes import Substitutes
from .surroundings import Surroundings
from .symbols import Living, NotFused, Symbol
from .tape import LONGEST, Operand, Operation, Spelling, Tape
from .tensors import Held
from .values import Form, Value, ancestry, are_equal, form_of, is_data
from .workspace import Workspace

MISTAKES = (TypeError, ValueError, AttributeError, IndexError, OverflowError)


@dataclass
class Questions:
    """What the formula has asked of its arguments. Its record holds only while the answers do."""

    values: set[int] = field(default_factory=set)  # the positions of those that are compiled in
    types: bool = False
    sizes: bool = False
    dtypes: bool = False
    places: bool = False  # a tensor's device, or whether it requires grad
    entered: set[CodeType] = field(default_factory=set)  # the functions that it was seen to call


class Subject(NamedTuple):
    """What is recorded. `body` is called as ``body(recorder, arguments)``."""

    name: str
    code: CodeType  # of the user's function
    arguments: tuple[Argument, ...]
    body: Callable[[Recorder, Sequence[Any]], Any]
    surroundings: Surroundings
    is_pure: bool  # it can reach nothing mutable, except through its stand-ins
    plan: Callable[[Segment, Any], Any] | None = None  # a segment, for some values
    is_one_tape: bool = True  # all else is refused
    is_strict: bool = False


class AgainAsNumPy(BaseException):
    """The body must be run from its start, with NumPy's meaning. It is not the body's to catch."""


class Recorder:
    def __init__(
        self, subject: Subject, values: Sequence[Any] | None, questions: Questions
    ) -> None:
        """With no `values`, the formula can ask nothing of them."""
        self.subject, self.values, self.questions = subject, values, questions
        self.is_one_tape = subject.is_one_tape
        self.is_open = True  # else stand-ins just act as their arrays, as they do in a callback
        self.count = 0  # of operations
        self.line_outside_body = 0  # that a backward pass is working on
        self.extents: dict[int, Any] = {}  # what a shape shows for each size that may change
        self.symbols = Living()
        compared = {*subject.surroundings.compared, *map(id, values or ())}
        self.substitute = Substitutes(self, subject.code, compared)
        # With its line, if that is known. It stands even if the formula has caught it.
        self.refusal: tuple[Exception, int | None] | None = None
        self.exposed: list[Any] = []  # arrays that the body can change without a stand-in
        self.copied_views: list[Any] = []  # with their bases, though they share no memory
        self.cause_of_turn: Value | None = None  # the operation that tensors could not do
        self.everything: list[Value] = []  # for one tape, where ``+=`` changes an earlier value
        self.blank = Tape(subject.name, subject.code.co_filename, subject.arguments, (), (), False)
        self.workspace = Workspace(
            self.blank, subject.plan or _never, partial(_in_use, self.symbols)
        )
        self.workspace.known_numbers = questions.values
        self.script = self.workspace.script
        if not subject.is_pure:
            self.script.give_up(subject.surroundings.unseen or "an argument can change unseen")
        self.arguments = [
            Value(x, i) for i, x in enumerate(values or [None] * len(subject.arguments))
        ]
        self._root = sys._getframe(1)
        self._spelling: tuple[str, Sequence[Any], Options] | None = None
        self._outside: dict[int, Value] = {}  # by the id of an array that is no argument
        # By an array's slot and an index, so that a kernel is given each view once.
        self.views: WeakValueDictionary[tuple[int | None, str], Value] = WeakValueDictionary()
        self._cuts = Cuts(len(self.arguments), self.workspace.backlog)

    # Stand-ins

    def argument(self, position: int) -> Any:
        value = self.arguments[position]
        if self.values is None:
            return Symbol(self, value)
        if position in self.questions.values:
            return value.real
        if dtypes.is_weak(value.real):
            if not self.subject.is_pure:  # then it is run again anyway
                return value.real
            value.sources = frozenset([position])
        elif not is_scalar(value.real):
            self.workspace.outside[position] = value.real
        return Symbol(self, value)

    def outside(self, array: Any) -> Any:
        """Gives a stand-in for an array that the body reads by a name that is watched."""
        if self.is_one_tape:
            self.script.give_up("it reads an array from outside")
            return array
        return Symbol(self, self._adopted(array))

    def wrapped(self, result: Any, slots: Sequence[int]) -> Any:
        """Gives a step's result with stand-ins for its data. There is a slot for each leaf."""

        def stand_in(leaf: Any, slot: int) -> Any:
            if type(leaf) is bool or (dtypes.is_weak(leaf) and self.script.runs_again):
                return leaf
            if is_data(leaf):
                return Symbol(self, Value(leaf, slot))
            return self.substitute(leaf) if isinstance(leaf, ModuleType) else leaf

        return trees.filled(result, *map(stand_in, trees.leaves(result), slots))

    def value(self, operand: Any) -> Value:
        """Gives what an operation would now read."""
        if type(operand) is not Symbol:
            return self._guarded(self._of_plain(operand))
        if operand.recorder_ is not self:  # it is of a formula that has called this one
            return self.value(operand.recorder_.expose(operand))
        if operand.base_ is not None:
            assert operand.value_.operation is not None
            base = self.value(operand.base_)
            if base is not operand.value_.operands[0]:
                operand.value_ = self.workspace.pending(operand.value_.operation, (base,))
        return self._guarded(self.workspace.current(operand.value_))

    def form(self, symbol: Symbol, with_sizes: bool = False) -> Form | None:
        """Gives None if only the real value can tell."""
        if self.values is None:
            self.refuse("it reads a type or a shape, which only a call from Python can tell")
        self.questions.types = True
        self.questions.sizes |= with_sizes
        if self.is_one_tape:
            return form_of(symbol.value_)
        try:
            form = form_of(symbol.value_)
        except MISTAKES:
            return None
        return None if form.kind is None or symbol.mask_ or not self.is_open else form

    def kind_of(self, symbol: Symbol) -> type:
        """Gives the class that the undecorated function would see."""
        if self.values is not None and not symbol.value_.is_pending and not symbol.mask_:
            return type(symbol.value_.real)
        form = form_of(symbol.value_) if symbol.mask_ else self.form(symbol)
        return form.kind if form and form.kind else type(self.real(symbol))

    def dtype_of(self, symbol: Symbol) -> Any:
        """A tensor's is NumPy's, if the code that asks speaks of NumPy and not of PyTorch."""
        form, real = self.form(symbol), symbol.value_.real
        if form is None:
            return self.real(symbol).dtype
        if any(is_instance(real, library, "Series") for library in ("pandas", "polars")):
            return real.dtype
        if type(real) is np.ndarray:
            return real.dtype  # in its own byte order
        names = sys._getframe(2).f_code.co_names
        is_pytorchs = "torch" in names or (
            not self.workspace.as_numpy and _NUMPYS_WORDS.isdisjoint(names)
        )
        if form.held is not Held.BY_NUMPY and is_pytorchs:
            return getattr(sys.modules["torch"], form.sample.dtype.name)
        self.questions.dtypes = True
        return form.sample.dtype

    # Work for a kernel

    def record(self, function: Any, *operands: Any, **options: Any) -> Symbol:
        """Raises `NotFused` if no kernel can do it."""
        if not self.is_open or self._must_raise():
            raise NotFused("a kernel cannot do this")
        if function == "update":
            return self.update(operands[0], self.value(operands[1]), **options)
        line = self.line() or self.subject.code.co_firstlineno
        spelling = self._spelling and _spelling(*self._spelling, operands)
        operation = Operation(function, (), tuple(options.items()), line, spelling)
        if not self.is_one_tape and self._cuts.is_due((line, function)):
            self.workspace.finish_all()
        mask = self._common_mask(operation, operands)
        value = self.pending(operation, [None if x is None else self.value(x) for x in operands])
        symbol = Symbol(self, value, mask)
        if self.is_one_tape:
            return symbol
        if self._is_view(value) and type(operands[0]) is Symbol and mask is None:
            if function == "asarray" and form_of(value).kind is None:
                raise NotFused("only its library knows whether that is a copy")
            if function == "asarray" and form_of(value) == form_of(value.below()[0]):
                return operands[0]
            symbol.base_ = operands[0]
        elif self._is_of_fetched_scalars(value):
            self.workspace.compute([value])
        return symbol

    def pending(self, operation: Operation, operands: Sequence[Value | None]) -> Value:
        self.count += 1
        if self.is_one_tape:
            if self.count > LONGEST:
                self.refuse(f"one kernel has at most {LONGEST} operations", ValueError)
            self.everything.append(Value.pending(operation, tuple(operands)))
            return self.everything[-1]
        try:
            value = self.workspace.pending(operation, tuple(operands))
            form = form_of(value, self.workspace.as_numpy)
        except MISTAKES as error:
            raise NotFused(*error.args) from error
        is_impossible = form.is_impossible or any(map(_is_pair, value.below()))
        if is_impossible and not self.workspace.as_numpy:
            self.turn_to_numpy(value)
        return value

    def derived(self, rule: str, *operands: Value, **options: Any) -> Value:
        """Gives an operation that the body did not spell out."""
        return self.pending(Operation(rule, (), tuple(options.items()), self.line()), operands)

    def spelled(
        self, name: str, record: Callable[..., Any], arguments: Sequence[Any], keywords: Options
    ) -> Any:
        """Records a call of a function or a method, and notes how it was written."""
        self._spelling = name, arguments, keywords
        try:
            return record(self, *arguments, **keywords)
        finally:
            self._spelling = None

    def operator(self, ufunc: np.ufunc, *operands: Any) -> Any:
        values = [x.value_ if type(x) is Symbol else None for x in operands]
        pairs = zip(values, operands, strict=True)
        if not all(value.sources if value else dtypes.is_weak(x) for value, x in pairs):
            return self.record(ufunc, *operands, is_operator=True)
        numbers = [value for value in values if value]
        is_exact = float not in map(type, operands) and all(type(v.real) is int for v in numbers)
        if is_exact or self.subject.surroundings.catches:  # Python's have no limit, and raise
            operation = Operation(ufunc, (), (("is_operator", True),), 0)
            return performed(operation, *(self.number(x) for x in operands))
        y = self.record(ufunc, *operands, is_operator=True)
        y.value_.sources = frozenset().union(*(value.sources for value in numbers))
        return y

    def update(self, array: Any, new: Value, **options: Any) -> Symbol:
        """Records that an array is changed in place, as by ``+=``, and gives its stand-in."""
        if self.is_one_tape:
            if type(array) is Symbol and not array.value_.is_pending and self.values is not None:
                self.admit(
                    Kind.VIEW, "a write to an argument", unless=not form_of(array.value_).shape
                )
            return Symbol(self, self.derived("update", self.value(array), new, **options))
        return self.assign(array, lambda old: self.derived("update", old, new, is_new=True))

    def assign(self, array: Any, contents_for: Callable[[Value], Value]) -> Symbol:
        """Gives an array new contents, which that function makes of the present ones."""
        if type(array) is not Symbol or array.recorder_ is not self:
            raise NotFused("it is no stand-in")
        form = self.form(array) if array.mask_ is None else form_of(array.value_)
        if form is None or not form.is_array:
            raise NotFused("only its library can change it")
        if array.base_ is not None:
            self.real(array, reads=False)
        if array.value_.is_pending or self.can_replace(array):
            array.value_ = contents_for(self.value(array))
            return array
        if not library_steps.can_take_kernel_writes(array.value_.real):
            raise NotFused("only its library can change it")
        self.check_writable([array.value_.real])
        contents = contents_for(self.value(array))
        if form.held is not Held.BY_NUMPY and any(
            map(_needs_grad, ordered([contents], Value.below))
        ):
            raise NotFused("autograd must see this write")
        if self.workspace.moves(contents) or self.workspace.moves(array.value_):
            raise NotFused("no gradient passes through a kernel's write")
        self.workspace.write(array.value_, contents)
        if not self.subject.is_pure:  # it could read that memory without a stand-in
            self.workspace.finish_writes()
        return array

    def can_replace(self, array: Symbol) -> bool:
        """Tells if a gradient's body may be given a new array in place of a write to this one.

        It may if nothing else could see that memory change. A variable acts as a copy.
        """
        workspace, real = self.workspace, array.value_.real
        if not workspace.histories or workspace.has_writes:
            return False
        others = [x.value_ for x in self.symbols.all() if x is not array]
        if workspace.moves(array.value_):
            sources = [x for history in workspace.histories for x in history.sources.values()]
            seen = [
                value.real
                for value in others
                if workspace.moves(value)
                or not (value in sources or value.slot in workspace.outside)
            ]
        else:
            seen = [*(value.real for value in others), *workspace.outside.values(), *self.exposed]
        return not any(may_overlap(real, other) for other in seen if other is not None)

    def call(self, op: Any, arguments: Arguments, out: Any, options: Options) -> Any:
        """Records a call of one of our own functions."""
        if out is not None:
            raise NotFused(f"{op.__name__} takes no out= here")
        settings = {name: value for name, value in options.items() if name != "target"}
        mask = settings.pop("where", None)
        settings = {name: self.number(value) for name, value in settings.items()}
        if "axis" not in op.rules.arguments and (own := op.__signature__.parameters.get("axis")):
            settings["axis"] = as_axis(settings.get("axis", own.default))
        if op.rules.inlines and mask is None and not settings:
            return op.rules.inlines(self, arguments)
        if op.rules.expands:
            op, arguments, settings = op.rules.expands(op, arguments, settings)
        if any(type(value) is Symbol for value in settings.values()):
            raise NotFused(f"a value cannot be a setting of {op.__name__}")
        count = op.rules.results
        results = [self.record(op, *arguments, mask, result=i, **settings) for i in range(count)]
        return tuple(results) if count > 1 else results[0]

    def returned(self, y: Any) -> Any:
        """Records what a formula within this one returns, which is never a Python number."""

        def firm(result: Any) -> Any:
            if type(result) is not Symbol:
                return result
            may_be_number = self.is_one_tape or (self.form(result) or _ARRAY).sample.is_weak
            return self.record("result", result) if may_be_number else result

        return tuple(map(firm, y)) if type(y) is tuple else firm(y)

    # Work for the library

    def either(
        self, fuse: Callable[[], Any], function: Any, arguments: Sequence[Any], keywords: Options
    ) -> Any:
        """Gives ``fuse()`` if a kernel can do the call, and else has the library make it."""
        if self.is_open and self.is_one_tape:
            try:
                return fuse()
            except MISTAKES as error:
                self.refusal = self.refusal or (error, self.line())
                raise
        if self.is_open:
            try:
                return fuse()
            except MISTAKES:
                if self.refusal:
                    raise
        return self.library(function, *arguments, **keywords)

    def library(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """Calls a function on the real arrays, and gives stand-ins for what it returns."""
        return LibraryCall(self, function, arguments, keywords).make()

    def ask(self, question: Callable[[Any], Any], symbol: Symbol) -> Any:
        """Gives the true answer to a question about a value, such as ``bool(x)``."""
        if symbol.value_.sources:
            return question(self.number(symbol))
        if question in (float, complex):
            self.keep_in_sight([symbol], "a Python number, which float() and math make")
        if not self.is_open:
            return question(self.real(symbol))
        self.admit(Kind.QUESTION, f"{question.__name__}() of a value")
        if host_steps.has_no_library(self.real(symbol)) and question is not len:
            question = host_steps.OnHost(question, FIXED)
        return self.workspace.ask(question, symbol.value_, self.line())

    def number(self, operand: Any) -> Any:
        """Gives the number for a stand-in that comes of Python numbers, and compiles those in."""
        if type(operand) is not Symbol or not operand.value_.sources:
            return operand
        self.questions.values |= operand.value_.sources
        numbers: dict[Value, Any] = {}
        for value in ordered([operand.value_], Value.below):
            operands = [numbers[lower] for lower in value.below()]
            numbers[value] = (
                performed(value.operation, *operands) if value.operation else value.real
            )
        return numbers[operand.value_]

    def real(self, symbol: Symbol, reads: bool = True) -> Any:
        """Gives a stand-in's array, for a use that neither changes it nor keeps it."""
        self.admit(Kind.VIEW, "a use of its real array")
        self.realise([symbol])
        if reads:
            self.workspace.finish_writes()
        return symbol.value_.real

    def realise(self, symbols: Sequence[Symbol]) -> None:
        """Gives each of them a real value, though a write to that may still be held back."""

        def below(symbol: Symbol) -> Symbol:
            return symbol if symbol.base_ is None else below(symbol.base_)

        wanted = [value for s in map(below, symbols) for value in (s.value_, s.mask_) if value]
        if any(value.is_pending for value in wanted):
            self.workspace.finish_writes()
            self.workspace.compute(wanted)
        for symbol in symbols:
            if symbol.base_ is not None:
                self.realise([symbol.base_])
                assert symbol.value_.operation is not None
                base = symbol.base_.value_
                symbol.value_ = self.workspace.pending(symbol.value_.operation, (base,))
                self.workspace.perform(symbol.value_, VIEW)
                symbol.base_ = None
            elif symbol.mask_ is not None:
                whole, mask = Symbol(self, symbol.value_), Symbol(self, symbol.mask_)
                symbol.value_, symbol.mask_ = (
                    self.library(operator.getitem, whole, mask).value_,
                    None,
                )

    def expose(self, symbol: Symbol) -> Any:
        """Gives a stand-in's array to code that might keep it, and change it at any time."""
        if symbol.value_.sources:
            return self.number(symbol)
        self.keep_in_sight([symbol], "code that takes real arrays")
        if self.is_open:
            self.admit(Kind.LIBRARY, "a function that takes real arrays")
        real = self.real(symbol)
        self.lose_sight_of([real], f"line {self.line()} passes a value to code that needs it real")
        return real

    def keep_in_sight(self, symbols: Sequence[Symbol], use: str) -> None:
        """Refuses a use that no gradient could follow, if any of them comes of a variable."""
        if self.workspace.histories and any(self.workspace.moves(self._read(x)) for x in symbols):
            self.refuse(f"no gradient passes through {use}")

    def _read(self, symbol: Symbol) -> Value:
        return symbol.value_ if symbol.base_ is None else self._read(symbol.base_)

    def lose_sight_of(self, arrays: Sequence[Any], reason: str) -> None:
        """Notes that from now on the body can reach these arrays without a stand-in."""
        self.script.give_up(reason)
        self.script.is_empty = False
        self.subject = self.subject._replace(is_pure=False)
        self.workspace.finish_readers(arrays)
        self._note_exposed(arrays)

    def _note_exposed(self, arrays: Sequence[Any]) -> None:
        self.exposed += arrays
        for history in (
            self.workspace.histories if self.subject.surroundings.may_change_arrays else ()
        ):
            history.watch(arrays, self.line())

    def turn_to_numpy(self, cause: Value | None = None) -> None:
        """Gives the whole function NumPy's meaning, since it cannot take its tensors."""
        workspace = self.workspace
        if workspace.has_followed_pytorch():
            self.start_again_if_able()
            self.refuse("PyTorch cannot do this, but an earlier line has had PyTorch's meaning")
        workspace.as_numpy, self.cause_of_turn = True, cause
        held = [*workspace.held_back(), *filter(None, [cause])]
        for value in ancestry([*held, *(symbol.value_ for symbol in self.symbols.all())]):
            if value.is_pending:
                value.form = None
                form_of(value, as_numpy=True)

    def can_start_again(self) -> bool:
        """Tells if the body has done nothing yet that a second run would do twice."""
        if not self.subject.is_pure or self.script.has_acted:
            return False
        return not self.subject.surroundings.have_items_changed()

    def start_again_if_able(self) -> None:
        if self.can_start_again():
            raise AgainAsNumPy

    def check_writable(self, arrays: Sequence[Any]) -> None:
        if any(may_overlap(x, array) for x in self.copied_views for array in arrays):
            self.refuse("it writes to an array of which its library could not make a view")

    # Refusals

    def admit(self, kind: Kind, name: str, unless: bool = False) -> None:
        """Refuses a step that this call may not have."""
        if unless:
            return
        if self.is_one_tape:
            self.refuse(f"{name} cannot be fused, and here the formula must be a single kernel")
        if self.subject.is_strict and kind is not Kind.VIEW:
            self.refuse(f"{name} cannot be fused, and the formula is strict")

    def refuse(
        self, reason: str, kind: type[Exception] = TypeError, line: int | None = None
    ) -> NoReturn:
        if self._spelling is not None and not self.is_one_tape:
            raise NotFused(reason)  # the library can still make the call
        self.refusal = self.refusal or (kind(reason), line or self.line())
        raise self.refusal[0]

    def line(self, outermost: bool = False) -> int:
        """Gives the innermost line that is running in the formula's file, or 0 if there is none."""
        frame: Any = sys._getframe(2)
        line, path = 0, self.subject.code.co_filename
        while frame is not None and frame is not self._root:
            if frame.f_code.co_filename == path:
                line = frame.f_lineno
                if not outermost:
                    break
            frame = frame.f_back
        return line or self.line_outside_body

    def _of_plain(self, operand: Any) -> Value:
        if dtypes.is_weak(operand):
            return Value(operand)
        number = operand[()] if type(operand) is np.ndarray and not operand.ndim else operand
        if isinstance(number, np.generic) and dtypes.is_real(number.dtype):
            if number is not operand:
                self.script.give_up("it reads an array that is neither an argument nor a global")
            return Value(number)
        if not is_data(operand) or isinstance(number, np.generic):
            raise NotFused(f"a kernel takes arrays and real numbers, not {type(operand).__name__}")
        if self.is_one_tape:
            self.refuse("an array must be passed as an argument, for the formula to be one kernel")
        self.script.give_up(f"line {self.line()} reads an array that is no argument or global")
        self.script.is_empty = False
        self._note_exposed([operand])
        return self._adopted(operand)

    def _adopted(self, array: Any) -> Value:
        if id(array) not in self._outside:
            value = self._outside[id(array)] = Value(array, self.script.constant(array))
            assert value.slot is not None
            self.workspace.outside[value.slot] = array
            self.script.is_empty = False
        return self._outside[id(array)]

    def _guarded(self, value: Value) -> Value:
        """Copies an array that the body could change unseen, before a kernel has read it."""
        if not (self.exposed and self.subject.surroundings.may_change_arrays):
            return value
        real = value.real
        if value.slot is None or not any(may_overlap(real, array) for array in self.exposed):
            return value
        if self.workspace.moves(value):  # its history watches it
            return value
        self.script.is_empty = False
        is_counted = is_tensor(real) and not real.is_inference()  # PyTorch counts its changes
        if is_counted and not parameters.is_writer_running(sys._getframe(), self._root):
            self.workspace.trust(value)
            return value
        self.workspace.saved_elements -= 2 * prod(np.shape(real))
        return Value(library_steps.copied(real), self.script.new_slot())

    def _must_raise(self) -> bool:
        """Tells if the body is waiting for a floating-point error, which no kernel raises."""
        is_watchful = self.subject.surroundings.catches and not self.is_one_tape
        return is_watchful and "raise" in np.geterr().values()

    def _is_view(self, value: Value) -> bool:
        """Tells if the library would give the same memory, so that a write reaches both."""
        assert value.operation is not None
        if value.operation.function not in ("index", "asarray", "detach"):
            return False
        source = form_of(value.below()[0])
        is_array = source.kind is None or not issubclass(source.kind, _NEVER_VIEWED)
        return is_array and source.sample.dtype == form_of(value).sample.dtype

    def _is_of_fetched_scalars(self, value: Value) -> bool:
        """Such work is done at once, or a loop over elements would make a kernel of them all."""
        operands = value.below()
        are_integers = all(type(x.real) is int for x in operands)  # which a kernel could wrap
        return (
            not any(x.is_pending or not is_scalar(x.real) for x in operands)
            and any((x.slot or 0) >= len(self.arguments) for x in operands)
            and (are_integers or not self.workspace.histories)
        )

    def _common_mask(self, operation: Operation, operands: Sequence[Any]) -> Value | None:
        """Elementwise work on ``x[mask]`` is done on all of x, if every array has that mask."""
        symbols = [x for x in operands if type(x) is Symbol]
        selections = [x for x in symbols if x.mask_ is not None]
        if not selections:
            return None
        mask, shape = selections[0].mask_, form_of(selections[0].value_).shape

        def fits(x: Any) -> bool:
            if type(x) is Symbol and x.mask_ is not None:
                return are_equal(x.mask_, mask) and form_of(x.value_).shape == shape
            return x is None or not form_of(self.value(x)).shape

        if (
            replay.is_elementwise(operation)
            and operation.name != "asarray"
            and all(map(fits, operands))
        ):
            return mask
        self.realise(selections)
        return None


_ARRAY = Form(replay.Sample(dtypes.FLOAT64), np.ndarray)
_NUMPYS_WORDS = {"np", "numpy", "astype", "kind", "type", "name", "char"}
_NEVER_VIEWED = (np.generic, int, float, list, tuple, range)


def _never(segment: Segment, values: Sequence[Any]) -> NoReturn:
    raise AssertionError("a formula that must be one tape has no segments")


def _in_use(symbols: Living) -> Iterator[Value]:
    for symbol in symbols.all():
        if symbol.base_ is None:  # a view is taken again from its base
            yield symbol.value_
        if symbol.mask_ is not None:
            yield symbol.mask_


def _is_pair(value: Value) -> bool:
    """Tells if PyTorch would give values and indices, as for ``x.max(1)``."""
    is_extreme = value.operation is not None and value.operation.name in ("max", "min")
    return is_extreme and form_of(value).kind is None and form_of(value).held is not Held.BY_NUMPY


def _needs_grad(value: Value) -> bool:
    return needs_grad(value.real)


def _spelling(name: str, arguments: Sequence[Any], keywords: Options, operands: Any) -> Spelling:
    identities = [*map(id, operands)]

    def noted(value: Any) -> Any:
        if value is not None and id(value) in identities:
            return Operand(identities.index(id(value)))
        if isinstance(value, tuple | list):
            return tuple(map(noted, value))
        if type(value) is Symbol:  # such as an axis, which has been asked for already
            return value.recorder_.ask(_itself, value)
        is_plain = value is None or isinstance(value, int | str | type | np.dtype)
        return (
            value if is_plain or is_instance(value, "torch", "dtype") else np.asarray(value).item()
        )

    named = tuple([(key, noted(value)) for key, value in keywords.items()])
    return Spelling(name, tuple(map(noted, arguments)), named)


def _itself(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
