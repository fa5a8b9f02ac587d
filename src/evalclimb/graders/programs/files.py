"""Finds and reads the files that belong to a grader."""

import os
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from pathlib import Path

from evalclimb.apps.isolation.file_kinds import CACHES, is_dependencies
from evalclimb.apps.repository.imports import ReadFrom
from evalclimb.core.errors import BadInput

MOST_BYTES = 64 * 2**20


def read_all(paths: Iterable[Path], source: ReadFrom) -> dict[Path, bytes]:
    """The content of every file at or below these paths."""
    contents: dict[Path, bytes] = {}
    room = MOST_BYTES
    try:
        for file in (file for path in paths for file in _below(path, source)):
            if (room := room - source(file).stat().st_size) < 0:
                raise BadInput(f"With {file}, the grader's files are over {MOST_BYTES // 2**20} MB. List fewer.")
            contents[file] = source(file).read_bytes()
    except OSError as error:
        raise BadInput(f"The grader needs {error.filename}, which cannot be read: {error.strerror}.") from None
    return contents


def _below(path: Path, source: ReadFrom) -> Iterator[Path]:
    if not source(path).is_dir():
        yield path
        return
    for child in sorted(path / child.name for child in source(path).iterdir()):
        if child.name not in CACHES and not is_dependencies(child):
            yield from _below(child, source)


def digests(contents: dict[Path, bytes], folder: Path) -> dict[str, str]:
    """A digest of each file, by its name from the eval's folder, so that moving the project changes none."""
    return {os.path.relpath(path, folder): blake2b(data).hexdigest() for path, data in contents.items()}
