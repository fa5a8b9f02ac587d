"""The folders that evalclimb writes to, and the whole-file writes and locks that let processes share them."""

import fcntl
import os
import secrets
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

FOLDER = ".evalclimb"
"""The name of the store, which is beside the eval."""
LABELS_FILE, CORRECTIONS = "labels.jsonl", "corrections.jsonl"
"""The user's own scores, and the approved fixes to cases. Both are beside the eval too."""


def prefect_home() -> Path:
    return Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser().absolute()


@contextmanager
def replacing(path: Path) -> Generator[BinaryIO]:
    """Write beside `path` and rename, so that a reader sees the old file or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Generator[bool]:
    """Yield whether the lock was taken. The system releases it when the process dies."""
    if shared and not os.access(next(place for place in (path, *path.parents) if place.exists()), os.W_OK):
        mode = "r"  # A store that is read-only to us.
        path = path if path.exists() else Path(os.devnull)
    else:
        mode = "a"
        path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode) as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
            taken = True
        except BlockingIOError:
            taken = False
        yield taken
