"""An op's two passes, for a call whose tensors are numbered as a graph numbers them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ..arrays.tensors import check_no_out
from ..calls.jobs import as_tuple
from ..calls.plans import Settings
from ..dispatch import Passes
from . import stored
from .stored import Inputs, Slot


class Differentiated:
    """Holds a stored call, of whose tensors the `wanted` ones require grad."""

    def __init__(self, text: str, wanted: tuple[int, ...]) -> None:
        self._call = call = stored.decode(text)
        check_no_out(call.op.__name__, call.out)
        self._values, settings = call.gathered()
        self._wanted = tuple(self._values.index(Slot("tensor", number)) for number in wanted)
        # Which op the forward pass is, and what it saves, never depend on a number's value.
        passes = call.op.passes(self._values, settings, self._wanted)
        self.forward, self._saved = passes.forward, passes.saved
        self._latest = settings, passes

    def saved(self, tensors: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """Gives the tensors and then the outputs, with None for each that is not needed."""
        at_hand = (*self._values, *outputs)
        unsaved = [value for i, value in enumerate(self._values) if i not in self._saved]
        first = len(self._values)
        return [
            *[None if Slot("tensor", i) in unsaved else x for i, x in enumerate(tensors)],
            *[at_hand[i] if i in self._saved else None for i in range(first, len(at_hand))],
        ]

    def backward(self, dys: Sequence[Any], inputs: Inputs, outputs: Sequence[Any]) -> Sequence[Any]:
        """Takes what `saved` gave. A gradient may still have a broadcast shape or a wider type."""
        values, settings = self._call.filled(inputs).gathered()
        at_hand = (*values, *outputs)
        saved = [at_hand[position] for position in self._saved]
        return as_tuple(self._passes(settings).backward((*dys, *saved)))

    def _passes(self, settings: Settings) -> Passes:
        latest, passes = self._latest
        if settings != latest:
            passes = self._call.op.passes(self._values, settings, self._wanted)
            self._latest = settings, passes
        return passes


differentiated = lru_cache(maxsize=1024)(Differentiated)
