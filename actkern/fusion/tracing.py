"""Runs a formula's body on stand-ins, and gives one tape or else the script of what it did."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from traceback import clear_frames, walk_tb
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ..arrays.kinds import is_scalar
from ..arrays.tensors import is_tensor
from ..calls.jobs import as_tuple
from . import bytecode, leftovers, parameters, trees
from .overlap import are_apart, may_overlap, still_apart
from .recorder import MISTAKES, AgainAsNumPy, Questions, Recorder, Subject
from .script import Check, Kind, Script, Segment, Slot, Step
from .substitutes import Globals, original
from .surroundings import cannot_change, is_array, is_ours
from .symbols import NotFused, Symbol
from .tape import Tape, at_line
from .values import Value, ancestry, is_data

# The folder of the package, with a separator after it.
OURS = str(Path(__file__).parents[1] / "_")[:-1]
MODES = ("torch.autograd.grad_mode", "torch.amp.autocast_mode")  # they change what an op means
MOST_SEARCHED = 400  # objects, for the arrays that a body can reach


class Recording(NamedTuple):
    """A `tape` is the whole formula, and has not been run. Otherwise the call has been made."""

    script: Script
    tape: Tape | None
    numbers: list[Any]
    result: Any = None
    # That kernels save. It is infinite unless the library would give the same, but for rounding.
    elements_for_each_step: float = inf
    has_stored_values: bool = False


class StandInsFailed(Exception):
    """The body raised its `__cause__` before it had any effect, perhaps for a stand-in's sake."""


def trace(subject: Subject, values: Sequence[Any] | None, questions: Questions) -> Recording:
    try:
        return _trace(subject, values, questions, as_numpy=False)
    except AgainAsNumPy:
        pass
    return _trace(subject, values, questions, as_numpy=True)


def _trace(
    subject: Subject, values: Sequence[Any] | None, questions: Questions, as_numpy: bool
) -> Recording:
    recorder = Recorder(subject, values, questions)
    recorder.workspace.as_numpy = as_numpy
    try:
        recording = _run(recorder)
    except Exception as error:
        clear_frames(error.__traceback__)  # or their stand-ins would seem to have been stored
        with suppress(*MISTAKES):
            recorder.workspace.finish_writes()
            _replace_stand_ins(recorder)
        if recorder.refusal or recorder.is_one_tape or isinstance(error, NotFused):
            raise _at_its_line(recorder, error) from None
        if not recorder.can_start_again():
            raise
        raise StandInsFailed from error
    else:
        return recording._replace(has_stored_values=_replace_stand_ins(recorder))
    finally:
        recorder.is_open = False


def is_tree(value: Any) -> bool:
    """Tells if it is a dict, or a list or a tuple of more than numbers, with nothing mutable."""
    if type(value) is slice or trees.items_of(value) is None:
        return False
    leaves = trees.leaves(value)
    is_of_numbers = type(value) in (list, tuple) and all(
        is_data(leaf) and is_scalar(leaf) for leaf in leaves
    )
    return not is_of_numbers and all(is_data(leaf) or cannot_change(leaf) for leaf in leaves)


def _run(recorder: Recorder) -> Recording:
    subject, workspace = recorder.subject, recorder.workspace
    given = _arguments(recorder)
    reals = [argument.real for argument in recorder.arguments]
    copies = [*_copies(reals, given)]
    try:
        with _watching_calls(recorder):
            y = subject.body(recorder, given)
    finally:
        recorder.substitute.close()
        _write_back(recorder, copies)
    if recorder.refusal:
        raise recorder.refusal[0]
    results = y if type(y) is tuple and y else (y,)
    if workspace.as_numpy:  # a tape has that meaning only if it holds the cause
        ends = [result.value_ for result in results if type(result) is Symbol]
        recorder.script.is_empty &= recorder.cause_of_turn in ancestry(ends)
    if recorder.is_one_tape or all(_ends_a_tape(recorder, result) for result in results):
        values = [*map(recorder.value, results)]
        recorded = recorder.everything if recorder.is_one_tape else ancestry(values)
        operations, slots, numbers = workspace.tape(recorded, values, recorder.arguments)
        tape = recorder.blank._replace(
            operations=operations, results=slots, gives_tuple=type(y) is tuple
        )
        if recorder.is_one_tape or not recorder.script.runs_again:
            return Recording(recorder.script, tape, numbers)
        workspace.count_work(recorded, values)
        return Recording(recorder.script, tape, numbers, None, _work_for_each_step(recorder))
    return _finished(recorder, y)


def _arguments(recorder: Recorder) -> list[Any]:
    subject, given = recorder.subject, list[Any]()
    for position, value in enumerate(recorder.values or [None] * len(subject.arguments)):
        twins = [given[i] for i in range(position) if _is_twin(recorder, i, position)]
        if twins:
            given.append(twins[0])
        elif recorder.is_one_tape or trees.items_of(value) is None:
            given.append(recorder.argument(position))
        elif is_tree(value) and subject.is_pure:
            given.append(_opened(recorder, position))
        elif all(map(is_scalar, trees.leaves(value))) and type(value) in (list, tuple):
            given.append(recorder.argument(position))
        else:
            given.append(value)
    if not subject.is_pure and subject.surroundings.may_change_arrays:
        reached = _arrays_within([*subject.surroundings.objects(), *given])
        outside = recorder.workspace.outside.values()
        recorder.exposed += [a for a in reached if any(may_overlap(a, x) for x in outside)]
    return given


def _is_twin(recorder: Recorder, earlier: int, position: int) -> bool:
    """One array that is passed twice has one stand-in, if the body might ask."""
    value = recorder.arguments[position].real
    is_asked = recorder.subject.surroundings.compares_identities and is_array(value)
    return is_asked and recorder.arguments[earlier].real is value


def _opened(recorder: Recorder, position: int) -> Any:
    """Gives a copy of a tree, with stand-ins for its leaves."""
    tree, script = recorder.arguments[position].real, recorder.script
    slots = {script.new_slot(): leaf for leaf in trees.leaves(tree)}
    script.add(Step(Kind.VIEW, "unpack", 0, _itself, (position,), (*slots,), is_tree=True))
    recorder.workspace.outside |= {slot: leaf for slot, leaf in slots.items() if is_array(leaf)}
    return recorder.wrapped(tree, [*slots])


def _itself(value: Any) -> Any:
    return value


class Copy(NamedTuple):
    """A tuple, a list or a dict of the caller's, at any depth of an argument."""

    real: Any
    given: Any  # what the body has in its place
    before: list[Any]  # the `_contents` of that, when the body began


def _contents(tree: Any) -> list[Any]:
    keys = [*tree] if type(tree) is dict else []
    return keys + (trees.items_of(tree) or [])


def _copies(reals: Sequence[Any], given: Sequence[Any]) -> Iterator[Copy]:
    for real, copy in zip(reals, given, strict=True):
        items = trees.items_of(copy)
        if items is not None and copy is not real:
            yield Copy(real, copy, _contents(copy))
            yield from _copies(trees.items_of(real) or [], items)


def _write_back(recorder: Recorder, copies: Sequence[Copy]) -> None:
    """If the body has changed the copy of a list or a dict, the caller's is changed too."""
    reals = {id(copy.given): copy.real for copy in copies}

    def for_caller(item: Any) -> Any:
        if type(item) is Symbol:
            return recorder.expose(item)
        items = trees.items_of(item)
        if items is None or id(item) in reals:
            return reals.get(id(item), item)
        return trees.rebuilt(item, [*map(for_caller, items)])

    for real, given, before in copies:
        if [*map(id, _contents(given))] == [*map(id, before)]:
            continue
        recorder.script.give_up("it changes a list or a dict that it is given")
        recorder.script.has_acted = True
        changed = trees.rebuilt(given, [*map(for_caller, trees.items_of(given) or [])])
        real.clear()
        real.update(changed) if type(real) is dict else real.extend(changed)


def _arrays_within(objects: list[Any]) -> Iterator[Any]:
    """Looks through attributes and items, the nearest first."""
    for value in objects:
        if type(value) is Symbol or isinstance(value, ModuleType | type | FunctionType):
            continue
        if is_array(value):
            yield value
        elif len(objects) < MOST_SEARCHED:
            objects += gc.get_referents(value)[:MOST_SEARCHED]


def _ends_a_tape(recorder: Recorder, result: Any) -> bool:
    """Tells if all that has been done, with this result, is one formula of the arguments."""
    workspace = recorder.workspace
    if not recorder.script.is_empty or workspace.has_writes or workspace.has_joins:
        return False
    if type(result) is not Symbol or result.recorder_ is not recorder:
        return False
    if result.mask_ is not None or result.base_ is not None:
        return False
    return result.value_.is_pending or not is_array(result.value_.real)


def _finished(recorder: Recorder, y: Any) -> Recording:
    """Computes what is still pending of the results, and ends the script."""
    script, workspace = recorder.script, recorder.workspace
    symbols = [x for x in trees.leaves(y) if type(x) is Symbol and x.recorder_ is recorder]
    recorder.realise(symbols)
    workspace.finish_writes()

    def is_own(leaf: Any) -> bool:
        return type(leaf) is Symbol and leaf.recorder_ is recorder

    for leaf in trees.leaves(y):
        if not (is_own(leaf) or cannot_change(leaf) or isinstance(leaf, complex)):
            script.give_up(f"it returns a {type(leaf).__name__} of its own making")
    script.result = trees.mapped(
        lambda leaf: Slot(*workspace.slots([leaf.value_])) if is_own(leaf) else leaf, y
    )
    if workspace.written:
        _expect_no_aliases(recorder)
    result = trees.mapped(lambda leaf: leaf.value_.real if is_own(leaf) else original(leaf), y)
    if not symbols:
        result = y  # it may be a list that the caller knows
    if script.runs_again:
        script.result = None
    arrays = workspace.outside.values()
    script.is_on_host = workspace.is_as_numpy and not any(map(is_tensor, arrays))
    return Recording(script, None, [], result, _work_for_each_step(recorder))


def _work_for_each_step(recorder: Recorder) -> float:
    workspace = recorder.workspace
    steps = recorder.count + len(recorder.script.steps) + recorder.substitute.count // 2
    is_as_library = workspace.is_as_numpy
    if any(is_tensor(argument.real) for argument in recorder.arguments):
        is_for_pytorch = workspace.is_spelled_for_pytorch and not workspace.as_numpy
        is_as_library = is_for_pytorch and workspace.is_as_pytorch
    return workspace.saved_elements / max(steps, 1) if is_as_library else inf


def _expect_no_aliases(recorder: Recorder) -> None:
    """The order of the steps holds only while the arrays that are written are apart."""
    script, outside = recorder.script, recorder.workspace.outside
    written = [i for i, slot in enumerate(outside) if slot in recorder.workspace.written]
    if not are_apart(written, *outside.values()):
        script.give_up("it writes to arrays that share their memory")
    elif len(outside) > 1:
        ask = still_apart(written, *outside.values())
        step = Step(Kind.VIEW, "apart", 0, ask, (*outside,), check=Check(bool, True))
        script.steps.insert(sum(step.name == "unpack" for step in script.steps), step)


@contextmanager
def _watching_calls(recorder: Recorder) -> Iterator[None]:
    """Sees each function that the body reaches by some way other than a name, such as a method."""
    surroundings = recorder.subject.surroundings

    def on_call(frame: FrameType, event: str, argument: Any) -> None:
        code, namespace = frame.f_code, frame.f_globals
        if code.co_filename.startswith(OURS):
            return
        is_risky = recorder.workspace.trusted and _is_called_by_formula(frame)
        if is_risky and parameters.may_write(frame):
            recorder.workspace.finish_trusted()
        if type(namespace) is Globals:
            return
        module = namespace.get("__name__", "")
        if module in ("weakref", "_weakrefset", "abc") or not _is_called_by_formula(frame):
            return  # Python itself calls those
        recorder.substitute.write_back()
        if module in MODES:
            _change_modes(recorder)
        elif not module.startswith(("numpy", "scipy")):
            recorder.questions.entered.add(code)
            if code not in surroundings.known or surroundings.needs_watching:
                recorder.script.give_up(f"it calls {code.co_qualname}")
        # NumPy's dispatchers only look for the arrays to hand the call to.
        is_dispatching = module.startswith("numpy") and code.co_name.endswith("_dispatcher")
        if bytecode.inspects(code) and not (is_dispatching or module.startswith("torch")):
            _make_real(recorder, frame)

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)


def _change_modes(recorder: Recorder) -> None:
    recorder.admit(Kind.VIEW, "a change to PyTorch's modes")
    if recorder.workspace.histories:
        recorder.refuse("this gradient does not follow PyTorch's modes; use detach(), or autograd")
    recorder.script.give_up("it changes PyTorch's modes")
    recorder.script.is_empty = False
    recorder.realise(recorder.symbols.all())
    recorder.workspace.finish_writes()


def _make_real(recorder: Recorder, frame: FrameType) -> None:
    """A function that asks for types, and has no substitutes, must be given real arrays."""

    def real(leaf: Any) -> Any:
        return leaf.recorder_.expose(leaf) if type(leaf) is Symbol else leaf

    variables = frame.f_locals
    for name, value in [*variables.items()]:
        if Symbol not in map(type, trees.leaves(value)):
            continue
        changed = trees.mapped(real, value)
        if type(value) is list:
            value[:] = changed
        elif type(value) is dict:
            value.update(changed)
        else:
            variables[name] = changed


def _at_its_line(recorder: Recorder, error: Exception) -> Exception:
    """The innermost line in the formula's file is the most likely to be the user's mistake."""
    name, code = recorder.subject.name, recorder.subject.code
    if not isinstance(error, MISTAKES):
        return error
    frames = walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == code.co_filename]
    cause, line = recorder.refusal or (error, None)
    line = line or (lines[-1] if lines else bytecode.last_line(code))
    return at_line(cause, name, code.co_filename, line)


def _replace_stand_ins(recorder: Recorder) -> bool:
    """Any stand-in that outlives the body has been stored, and gives way to its value."""
    if not recorder.symbols.all() or recorder.values is None or recorder.subject.plan is None:
        return False
    _replace_in_heap(recorder)
    if recorder.symbols.all() and gc.get_freeze_count():
        # A search passes over frozen objects. To freeze again would leak the cycles made since.
        gc.unfreeze()
        _replace_in_heap(recorder)
    return True


def _replace_in_heap(recorder: Recorder) -> None:
    stale = recorder.symbols.all()
    if recorder.is_one_tape:
        _compute_within_tape(recorder, [x.value_ for x in stale if x.value_.is_pending])
    recorder.realise(stale)
    leftovers.replace(stale, {id(symbol): symbol.value_.real for symbol in stale})


def _compute_within_tape(recorder: Recorder, values: list[Value]) -> None:
    if not values:
        return
    operations, slots, numbers = recorder.workspace.tape(
        recorder.everything, values, recorder.arguments
    )
    tape = recorder.blank._replace(operations=operations, results=slots, gives_tuple=True)
    given, plan = (*(recorder.values or ()), True, None), recorder.subject.plan
    assert plan is not None
    computed = plan(Segment(tape, numbers, (), False), given)(given)
    for value, real in zip(values, as_tuple(computed), strict=True):
        value.become(real, None)


def _is_called_by_formula(frame: Any) -> bool:
    """Otherwise it is one that we generated, or a library's that we called."""
    while not is_ours(frame.f_globals):
        frame = frame.f_back
    return frame.f_code.co_name == "_call_body"
