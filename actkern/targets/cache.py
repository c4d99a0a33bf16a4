"""Machine code on disk, under a name that holds a digest of everything that it depends on.

Numba's own cache looks at one source file, so it would serve stale code after a primitive changed.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

import llvmlite
import numba
from numba.misc.appdirs import user_cache_dir

from . import processor

# Read at import: a file edited later is no longer the code that this process compiles.
SOURCES = sha256(
    b"\0".join(
        path.read_bytes()
        for path in sorted(Path(__file__).parents[1].rglob("*.py*"))
        if path.parent.name != "__pycache__" and path.is_file()  # an editor's lock is a dead link
    )
).hexdigest()


def directory() -> Path:
    return Path(os.environ.get("ACTKERN_CACHE_DIR") or user_cache_dir("actkern", appauthor=False))


def cached(identity: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, or returned before. A cache that fails in any way only costs time."""
    tools = numba.__version__, llvmlite.__version__, processor.description()
    key = sha256(repr((SOURCES, tools, identity)).encode())
    path = directory() / SOURCES[:16] / key.hexdigest()

    def checksum(code: bytes) -> bytes:
        return sha256(key.digest() + code).digest()

    with suppress(OSError):
        stored = path.read_bytes()
        if stored[: key.digest_size] == checksum(stored[key.digest_size :]):
            return stored[key.digest_size :]
    code = build()
    draft = path.with_suffix(f".{uuid4().hex}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.write_bytes(checksum(code) + code)
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
    return code
