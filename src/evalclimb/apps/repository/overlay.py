"""The files in which another commit differs from the working tree."""

import os
import stat
import weakref
from collections.abc import Mapping
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

from evalclimb.apps.isolation.scratch import new_folder, remove

_MOST_LINKS = 40


class Content(NamedTuple):
    data: bytes
    """A file's bytes, or a link's target."""
    mode: int


class Overlay:
    def __init__(self, files: Mapping[Path, Content | None]) -> None:
        """Each file goes by its path in the working tree. None stands for one that the commit lacks."""
        self.files = files
        self.links = {path: os.fsdecode(x.data) for path, x in files.items() if x and stat.S_ISLNK(x.mode)}
        """The target of each of those files that is a link in the commit."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A shard on another machine writes its own copies."""
        return Overlay, (self.files,)

    def source(self, path: Path) -> Path | None:
        """Where to read this path as the commit has it, which may be nowhere. None if the working tree has the same."""
        if not self.files:
            return None
        real = self.resolve(path)
        copy = Path(f"{self._folder}{real}")
        if not self.files.keys().isdisjoint((real, *real.parents)) or (os.path.isdir(copy) and not os.path.isdir(real)):  # noqa: PTH112
            return copy
        return real if str(real) != os.path.realpath(path) else None

    def resolve(self, path: Path) -> Path:
        """The real path, by the links that the commit has."""
        todo, here, followed = list(path.absolute().parts[::-1]), Path("/"), 0
        while todo:
            step = here.parent if (part := todo.pop()) == ".." else here / part
            on_disk = self.files.keys().isdisjoint((step, *step.parents)) and os.path.islink(step)  # noqa: PTH114
            target = step.readlink() if on_disk else self.links.get(step)
            if target and (followed := followed + 1) <= _MOST_LINKS:
                todo += Path(target).parts[::-1]
            else:
                here = step
        return here

    @cached_property
    def paths(self) -> list[Path]:
        """The paths of `files`, and those that its links to folders lead to, by their names through the link."""
        found = list(self.files)
        for link in self.links:
            target = self.resolve(link)
            below = [*target.rglob("*"), *(path for path in self.files if target in path.parents)]
            found += sorted(link / path.relative_to(target) for path in below)
        return found

    def copies(self) -> dict[Path, Path | None]:
        """Where each file is, or None for one that the commit lacks. Links are left out."""
        return {path: x and Path(f"{self._folder}{path}") for path, x in self.files.items() if path not in self.links}

    def digests(self, folder: Path) -> dict[str, str | None]:
        """A digest of each file, by its name from this folder."""
        return {
            os.path.relpath(path, folder): content and f"{blake2b(content.data).hexdigest()} {content.mode & 0o170100}"
            for path, content in self.files.items()
        }

    @cached_property
    def _folder(self) -> Path:
        folder = new_folder()
        weakref.finalize(self, remove, folder)
        for path, content in self.files.items():
            if content and path not in self.links:
                (copy := Path(f"{folder}{path}")).parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content.data)
                copy.chmod(content.mode)
        return folder
