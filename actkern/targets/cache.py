"""Machine code on disk, under a name that holds a digest of everything that it depends on.

Numba's own cache looks at one source file, so it would serve stale code after a primitive changed.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from uuid import uuid4

import llvmlite
import numba
import numpy as np
from numba.misc.appdirs import user_cache_dir

from ..lanes import processor


def _walk(folder: Traversable) -> Iterator[Traversable]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir() and entry.name != "__pycache__":
            yield from _walk(entry)
        elif entry.name.endswith((".py", ".pyc")) and entry.is_file():  # not an editor's dead link
            yield entry


def _sources() -> list[Traversable]:
    with suppress(OSError):
        return [*_walk(files("actkern"))]
    return []


def _digest_of(sources: Iterable[Traversable]) -> str:
    """Where they cannot be read, as in a frozen program, it is one that nothing else has."""
    with suppress(OSError):
        if text := b"\0".join(entry.read_bytes() for entry in sources):
            return sha256(text).hexdigest()
    return uuid4().hex


def _stamps(paths: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """Empty unless all are files on a disk."""
    with suppress(OSError):
        found = {path: os.stat(path) for path in paths}
        return {path: (s.st_ino, s.st_size, s.st_mtime_ns) for path, s in found.items()}
    return {}


# Read at import: a file edited later is no longer the code that this process compiles.
_FILES = _sources()
_STAMPS, SOURCES = _stamps(map(str, _FILES)), _digest_of(_FILES)


def _is_edited() -> bool:
    """Reading every file would add a tenth to a small compilation, so the stamps come first."""
    return not (_STAMPS and _stamps(_STAMPS) == _STAMPS) and _digest_of(_sources()) != SOURCES


def directory() -> Path:
    return Path(os.environ.get("ACTKERN_CACHE_DIR") or user_cache_dir("actkern", appauthor=False))


def cached(identity: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, or returned before. A cache that fails in any way only costs time."""
    versions = sys.version, np.__version__, numba.__version__, llvmlite.__version__
    key = sha256(repr((SOURCES, versions, processor.description(), identity)).encode())
    path = directory() / SOURCES[:16] / key.hexdigest()

    def checksum(code: bytes) -> bytes:
        return sha256(key.digest() + code).digest()

    with suppress(OSError):
        stored = path.read_bytes()
        if stored[: key.digest_size] == checksum(stored[key.digest_size :]):
            return stored[key.digest_size :]
    code = build()
    if _is_edited():  # a module imported since may be the edited one
        return code
    draft = path.with_suffix(f".{uuid4().hex}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(checksum(code) + code)
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
    return code
