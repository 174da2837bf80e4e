"""Writing a file whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a path that no file can be written to."""
    final = Path(path).resolve()
    if final.exists() and not (final.is_file() and os.access(final, os.W_OK)):
        raise OSError(f"cannot write {path}: it exists, and is not a file that can be written to")
    if not final.parent.is_dir():
        raise FileNotFoundError(
            f"cannot write {path}: it needs a folder that exists, so make the folder first"
        )


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write to. It takes the place of `path` if the block ends without an error."""
    check_writable(path)
    final = Path(path).resolve()  # write through a link, not over it
    draft = final.with_name(f".{os.urandom(8).hex()}.tmp")
    draft.touch(exist_ok=False)
    try:
        permissions = (final if final.exists() else draft).stat().st_mode
        yield draft
        with open(draft, "r+b") as file:
            os.fsync(file.fileno())
        draft.chmod(permissions)
        draft.replace(final)
    finally:
        draft.unlink(missing_ok=True)
