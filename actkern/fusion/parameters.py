"""Tells when a kernel can read a module's tensor later, with no copy, since nothing changes it."""

from functools import lru_cache
from types import CodeType, FrameType

from . import bytecode
from .surroundings import is_ours
from .symbols import Symbol

ONLY_CALL = ("torch.nn.modules.module", "torch.overrides")  # and what they call is seen in turn
WRITING_WORDS = {"out", "inplace", "numpy", "backward", "batch_norm", "embedding"}


def may_write(frame: FrameType) -> bool:
    """Tells if the function's own code could write to a tensor that has no stand-in."""
    module = frame.f_globals.get("__name__", "")
    if module in ONLY_CALL or is_ours(frame.f_globals):
        return False
    if module == "torch.nn.functional":  # with a stand-in, it hands the call to the recorder
        return Symbol not in map(type, frame.f_locals.values())
    return _may_write(frame.f_code)


def is_writer_running(frame: FrameType | None, root: FrameType) -> bool:
    while frame is not None and frame is not root:
        if may_write(frame):
            return True
        frame = frame.f_back
    return False


@lru_cache(maxsize=256)
def _may_write(code: CodeType) -> bool:
    conduct = bytecode.conduct(code)
    keywords = (word for words in code.co_consts if type(words) is tuple for word in words)
    words = {*code.co_names, *(word for word in keywords if type(word) is str)}
    has_writing_method = any(word.endswith("_") and not word.startswith("_") for word in words)
    has_statement = conduct.sets_items or conduct.works_in_place or conduct.writes
    return has_statement or has_writing_method or not WRITING_WORDS.isdisjoint(words)
