"""The files in which another commit differs from the working tree."""

import os
import weakref
from collections.abc import Mapping
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

from evalclimb.apps.isolation.scratch import new_folder, remove


class Content(NamedTuple):
    data: bytes
    mode: int


class Overlay:
    def __init__(self, files: Mapping[Path, Content | None]) -> None:
        """Each file goes by its path in the working tree. None stands for one that the commit lacks."""
        self.files = files

    def __reduce__(self) -> tuple[Any, ...]:
        """A shard on another machine writes its own copies."""
        return Overlay, (self.files,)

    def source(self, path: Path) -> Path | None:
        """Where to read this path as the commit has it, which may be nowhere. None if the working tree has the same."""
        if not self.files:
            return None
        real = Path(os.path.realpath(path))
        copy = Path(f"{self._folder}{real}")
        return copy if real in self.files or (os.path.isdir(copy) and not os.path.isdir(real)) else None  # noqa: PTH112

    def copies(self) -> dict[Path, Path | None]:
        return {path: content and Path(f"{self._folder}{path}") for path, content in self.files.items()}

    def digests(self, folder: Path) -> dict[str, str | None]:
        """A digest of each file, by its name from this folder."""
        return {
            os.path.relpath(path, folder): content and f"{blake2b(content.data).hexdigest()} {content.mode & 0o100}"
            for path, content in self.files.items()
        }

    @cached_property
    def _folder(self) -> Path:
        folder = new_folder()
        weakref.finalize(self, remove, folder)
        for path, content in self.files.items():
            if content:
                (copy := Path(f"{folder}{path}")).parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content.data)
                copy.chmod(content.mode)
        return folder
