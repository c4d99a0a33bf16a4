"""Machine code on disk, under a name that holds a digest of everything that it depends on.

Numba's own cache looks at one source file, so it would serve stale code after a primitive changed.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

import llvmlite
import numba
import numpy as np
from numba.misc.appdirs import user_cache_dir

from ..lanes import processor


def _sources(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry.path)
        elif entry.name.endswith((".py", ".pyc")) and entry.is_file():  # not an editor's dead link
            yield entry.path


def _stamps(paths: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """Gives none where the files cannot be found, as in a frozen program."""
    with suppress(OSError):
        found = {path: os.stat(path) for path in paths}
        return {path: (s.st_ino, s.st_size, s.st_mtime_ns) for path, s in found.items()}
    return {}


# Taken at import: a file edited later is no longer the code that this process compiles.
_ARCHIVE = getattr(__spec__.loader, "archive", None)  # if the package is in a zip file
_STAMPS = _stamps([_ARCHIVE] if _ARCHIVE else _sources(str(Path(__file__).parents[1])))


def _is_as_imported() -> bool:
    return bool(_STAMPS) and _stamps(_STAMPS) == _STAMPS


@cache
def _digest() -> str:
    """Where the sources cannot be read, it is one that nothing else has."""
    with suppress(OSError):
        return sha256(b"\0".join(Path(path).read_bytes() for path in _STAMPS)).hexdigest()
    return uuid4().hex


def directory() -> Path:
    return Path(os.environ.get("ACTKERN_CACHE_DIR") or user_cache_dir("actkern", appauthor=False))


def cached(identity: str, build: Callable[[], bytes]) -> bytes:
    """Gives what `build` returns, or returned before. A cache that fails only costs time."""
    sources = _digest()
    if not _is_as_imported():  # a module that was imported late may be an edited one
        return build()
    versions = sys.version, np.__version__, numba.__version__, llvmlite.__version__
    key = sha256(repr((sources, versions, processor.description(), identity)).encode())
    path = directory() / sources[:16] / key.hexdigest()

    def checksum(code: bytes) -> bytes:
        return sha256(key.digest() + code).digest()

    with suppress(OSError):
        stored = path.read_bytes()
        if stored[: key.digest_size] == checksum(stored[key.digest_size :]):
            return stored[key.digest_size :]
    code = build()
    if not _is_as_imported():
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
