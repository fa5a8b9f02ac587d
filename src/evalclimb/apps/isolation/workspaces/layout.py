"""Sorts a project's files into those that a snapshot copies, and those that it only links to."""

import heapq
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from pathlib import Path

from evalclimb.apps.isolation.environment import is_shared
from evalclimb.apps.isolation.file_kinds import CACHES, DATABASES, LOG_FOLDERS, is_code, is_dependencies
from evalclimb.core.errors import BadInput

_BUILT = ("vendor", "third_party", "target", "site-packages", ".next", ".tox", ".nox", ".gradle", ".yarn")
MOST_FILES = 3000
MOST_BYTES = 256 * 2**20
"""The limits on what is copied. Databases have a limit of their own, since SQLite cannot write through a link."""
_MOST_DATABASE_BYTES = 2 * 2**30
_FEW_FILES = 200
_LARGE = 8 * 2**20
_MOST_ENTRIES = 100_000


@dataclass
class Layout:
    """What a snapshot does with each part of a project. Paths are relative to the project's root."""

    copied: list[str] = field(default_factory=list[str])
    folders: list[str] = field(default_factory=list[str])
    data: list[str] = field(default_factory=list[str])
    """Files and folders that there is no room to copy. They are linked."""
    in_data: list[str] = field(default_factory=list[str])
    """Every file at or below the paths in `data`."""
    packages: list[str] = field(default_factory=list[str])
    """Installed packages, and the user's links to large folders elsewhere. They are linked too."""
    aliases: dict[str, str] = field(default_factory=dict[str, str])
    """The user's links to other parts of the project, and the part that each leads to."""
    gits: list[str] = field(default_factory=list[str])
    """Each `.git` in the project."""


@dataclass
class _Folder:
    name: str
    files: list[str] = field(default_factory=list[str])
    folders: list["_Folder"] = field(default_factory=list["_Folder"])
    packages: list[str] = field(default_factory=list[str])
    aliases: dict[str, str] = field(default_factory=dict[str, str])
    count: int = 1
    """The number of files and folders in it at any depth, plus itself."""
    has_code: bool = False
    needed: bool = False
    """Whether it holds something that must be copied or hidden, so that it cannot be linked as a whole."""

    def every_file(self) -> Iterator[str]:
        yield from self.files
        for folder in self.folders:
            yield from folder.every_file()


class Survey:
    """Works out a project's `layout`. It reads every file's name, but only the sizes of those that may be copied."""

    def __init__(
        self,
        root: Path,
        needed: Collection[Path],
        hidden: Collection[Path],
        skips: Callable[[str], bool],
        skips_files: bool,
    ) -> None:
        """`needed` paths are always copied. `skips` takes an absolute path, which ends in `/` for a folder.

        Without `skips_files` it is asked only about folders and links, which saves much time in a large project.
        """
        self.layout = Layout()
        self._root, self._skips, self._skips_files = root, skips, skips_files
        self._hidden = tuple(f"{path}/" for path in hidden)
        self._needed = {os.path.relpath(path, root) for path in needed}
        self._near = tuple(f"{name if (root / name).is_dir() else Path(name).parent}/" for name in self._needed)
        self._limit_files(self._walk(""))
        self._limit_bytes()
        if sum(map(len, (self.layout.copied, self.layout.data, self.layout.folders))) > _MOST_ENTRIES:
            raise BadInput(
                f"{root} has over {_MOST_ENTRIES:,} files beside the app's own, which is too many for a workspace. "
                "Move them to a folder, or list them under `app.ignore`."
            )

    def _walk(self, name: str) -> _Folder:
        folder, prefix = _Folder(name, needed=name in self._needed), f"{name}/" if name else ""
        try:
            with os.scandir(f"{self._root}/{name}") as listing:
                entries = sorted(listing, key=attrgetter("name"))
        except PermissionError:
            entries = []
        for entry in entries:
            if not self._skips_files and entry.is_file(follow_symlinks=False) and entry.name not in CACHES:
                folder.files.append(prefix + entry.name)
                continue
            inner, is_folder = prefix + entry.name, os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112
            if entry.name == ".git":
                self.layout.gits.append(inner)
            if entry.name in CACHES or self._skips(f"{self._root}/{inner}" + "/" * is_folder):
                folder.needed |= entry.name in (".git", ".evalclimb")
            elif entry.is_symlink() and self._place_link(folder, inner, is_folder):
                continue
            elif not is_folder:
                folder.files += [inner] if entry.is_file() else []
            elif is_dependencies(Path(entry.path)):
                folder.packages.append(inner)
                folder.aliases |= self._own_packages(Path(entry.path))
            else:
                folder.folders.append(self._walk(inner))
        folder.count += len(folder.files) + sum(inner.count for inner in folder.folders)
        folder.has_code = any(map(is_code, folder.files)) or any(inner.has_code for inner in folder.folders)
        folder.needed |= any(map(self._is_needed, folder.files)) or any(inner.needed for inner in folder.folders)
        return folder

    def _own_packages(self, packages: Path) -> Iterator[tuple[str, str]]:
        """The packages that are links to the project's own folders, as in npm's workspaces, and where each leads."""
        for link in filter(Path.is_symlink, (*packages.glob("*"), *packages.glob("@*/*"))):
            target = Path(os.path.realpath(link))
            if target.is_relative_to(self._root) and packages.name not in target.relative_to(self._root).parts:
                yield os.path.relpath(link, self._root), os.path.relpath(target, self._root)

    def _is_needed(self, name: str) -> bool:
        return name in self._needed or name.endswith(DATABASES)

    def _place_link(self, folder: _Folder, name: str, is_folder: bool) -> bool:
        """Record one of the user's links. Returns False if its target, a file or small folder, is to be copied."""
        link = self._root / name
        target = Path(os.path.realpath(link))
        if target.is_relative_to(self._root):
            folder.aliases[name] = target.relative_to(self._root).as_posix()
        elif f"{target}/".startswith(self._hidden):
            folder.needed = True
        elif is_folder and not (link.parent.resolve() == link.parent and _is_small(target) and not self._spans(target)):
            folder.packages.append(name)
        else:
            return False
        return True

    def _spans(self, folder: Path) -> bool:
        """Whether the folder is a shared one, or holds the project or its answers."""
        return is_shared(folder) or any(path.startswith(f"{folder}/") for path in (*self._hidden, f"{self._root}/"))

    def _limit_files(self, top: _Folder) -> None:
        """Copy folders while there is room: first those near the app's own files, and of those the smallest first."""
        layout, room = self.layout, MOST_FILES
        waiting: list[tuple[bool, bool, int, str, _Folder]] = [(False, False, 0, "", top)]
        while waiting:
            folder = heapq.heappop(waiting)[-1]
            base, whole = folder.name.rpartition("/")[2], folder is not top and not folder.needed
            own = 1 + len(folder.files)
            if whole and folder.count > _FEW_FILES and base in LOG_FOLDERS and not folder.has_code:
                layout.folders.append(folder.name)
                continue
            is_built = base in _BUILT and folder.count > _FEW_FILES
            if whole and (is_built or (own + len(folder.folders) if folder.has_code else folder.count) > room):
                layout.data.append(folder.name)
                layout.in_data += folder.every_file()
                continue
            crowded = own > max(room, _FEW_FILES)
            for name in folder.files:
                if crowded and not (is_code(name) or self._is_needed(name)):
                    self._link(name)
                else:
                    layout.copied.append(name)
                    room -= 1
            room -= 1
            layout.folders += [folder.name] if folder.name else []
            layout.packages += folder.packages
            layout.aliases |= folder.aliases
            for inner in folder.folders:
                far = not f"{inner.name}/".startswith(self._near)
                heapq.heappush(waiting, (not inner.needed, far, inner.count, inner.name, inner))

    def _limit_bytes(self) -> None:
        """Link the largest files until the rest fit in `MOST_BYTES`. Large logs and answers are left out."""
        paths = {name: f"{self._root}/{name}" for name in self.layout.copied}
        sizes = {name: os.stat(path).st_size for name, path in paths.items() if os.access(path, os.R_OK)}  # noqa: PTH116
        room, self.layout.copied = {False: MOST_BYTES, True: _MOST_DATABASE_BYTES}, []
        for name, size in sorted(sizes.items(), key=lambda pair: pair[1]):
            if size > _LARGE and (name.endswith(".log") or f"{paths[name]}/".startswith(self._hidden)):
                continue
            is_database = name.removesuffix("-wal").endswith(DATABASES)
            room[is_database] -= size
            if room[is_database] >= 0 or name in self._needed:
                self.layout.copied.append(name)
            else:
                self._link(name)

    def _link(self, name: str) -> None:
        self.layout.data.append(name)
        self.layout.in_data.append(name)


def _is_small(folder: Path) -> bool:
    names = (name for _, folders, files in os.walk(folder) for name in (*folders, *files))
    return len(list(islice(names, MOST_FILES // 3 + 1))) <= MOST_FILES // 3
