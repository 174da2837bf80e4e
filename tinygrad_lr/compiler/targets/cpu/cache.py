"""Machine code on disk, so that a later process need not compile it again.

The cache only ever saves time: an entry that cannot be read, checked or written is a miss.
"""

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

MAX_BYTES, MAX_ENTRIES = 64 << 20, 1000  # the entries that were used longest ago make room
DIGEST = hashlib.sha256().digest_size


def folder() -> Path:
    """Where the entries are."""
    chosen = os.environ.get("TINYGRAD_LR_CACHE")
    return Path(chosen or platformdirs.user_cache_path("tinygrad_lr", appauthor=False)) / "jit"


def read(key: str) -> bytes | None:
    """The code that was written under `key`, if it is still whole."""
    try:
        path = folder() / f"{key}.code"
        entry = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    code = entry[DIGEST:]
    return code if entry[:DIGEST] == _digest(key, code) else None


def write(key: str, code: bytes) -> None:
    """Keep `code`. A reader that meets it half written sees a wrong digest."""
    with contextlib.suppress(OSError):
        folder().mkdir(0o700, parents=True, exist_ok=True)
        (folder() / f"{key}.code").write_bytes(_digest(key, code) + code)
        _trim()


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _trim() -> None:
    entries = {path: path.stat() for path in folder().glob("*.code")}
    total = 0
    for count, path in enumerate(sorted(entries, key=lambda path: -entries[path].st_mtime), 1):
        total += entries[path].st_size
        if total > MAX_BYTES or count > MAX_ENTRIES:
            path.unlink(missing_ok=True)
