"""A workspace is the folder that a program runs in. It serves one trial at a time, and is restored after each."""

import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from evalclimb.apps.isolation.environment import joined
from evalclimb.apps.isolation.file_kinds import CACHES, DOTENV, MAX_TEXT
from evalclimb.apps.isolation.scratch import new_folder, remove
from evalclimb.core.records import Attachment
from evalclimb.core.text import clean

_TEMP = ".tmp"
_MOST_FILES = 2000
_MOST_TEXT = 16 * 2**20
_LARGE = 256 * 2**10
_MANY = 200
"""Under supervision, a large file is a hard link to the snapshot's until it is written. So is each of many files."""
_Stamp = tuple[int | str, ...]


@dataclass(frozen=True)
class Blueprint:
    """What a workspace starts with. Paths are relative to its top, which is one level above the project."""

    home: str
    """The folder that programs start in. For an app, it is the copy of the eval's folder."""
    files: Mapping[str, Path] = field(default_factory=dict[str, Path])
    links: Mapping[str, Path] = field(default_factory=dict[str, Path])
    folders: Collection[str] = ()
    supervised: bool = False
    """Whether its programs run under `FileRules`, which notes each write and first copies a file that is shared."""
    fetched: Path | None = None
    """The folder with the copies of linked files that `FileRules` may put in place of their links."""
    unshared: Collection[Path] = ()
    """Of the sources in `files`, those that are always copied."""

    @classmethod
    def around(cls, folder: Path, names: Iterable[str]) -> "Blueprint":
        """An empty workspace with room above its home for these names from `folder`, which may start with `..`."""
        up = max((name.split("/").count("..") for name in names), default=0)
        return cls("/".join(["patch", *folder.parts[len(folder.parts) - up :]]))


class Workspace:
    def __init__(self, blueprint: Blueprint) -> None:
        self.top = new_folder()
        self.home = self.top / blueprint.home
        self.environment = {"TMPDIR": str(self.top / _TEMP)}
        self._prefix = blueprint.home + "/"
        self._files, self._links = blueprint.files, dict(blueprint.links)
        self._folders = {blueprint.home, _TEMP, *blueprint.folders}
        self._stamps: dict[str, _Stamp] = {}
        self._startup_files: set[str] = set()
        self._rewritten: set[str] = set()
        self._attached: dict[str, _Stamp] = {}
        self._supervised, self._written = blueprint.supervised, Path(f"{self.top}.written")
        self._fetched, self._unshared = blueprint.fetched, blueprint.unshared
        for name in sorted(self._folders):
            (self.top / name).mkdir(parents=True, exist_ok=True)
        for name in (*self._links, *self._files):
            if name.rpartition("/")[0] not in self._folders:
                self._make_way(name)
            self._create(name)
        self._stamps = self._scan()
        self._folders |= {name for name, stamp in self._stamps.items() if stamp[0] == stat.S_IFDIR}

    def put(self, files: Mapping[str, str], attachments: Collection[Attachment] = ()) -> None:
        """Add a case's files and attachments."""
        if self._supervised and (files or attachments):
            self._written.touch()
        self._attached = {}
        for attachment in attachments:
            name = attached_at(attachment, self._prefix)
            shutil.copyfile(attachment.path, self._vacate(name))
            self._attached[name] = _stamp(f"{self.top}/{name}")
        for name, text in files.items():
            self._vacate(os.path.normpath(self._prefix + name)).write_bytes(text.encode())

    def rewrite_dotenv(self, rewrite: Callable[[str], str]) -> None:
        """Give each `.env` file what `rewrite` makes of its first text. That counts as no change by the trial."""
        for name, first in self._dotenv.items():
            if _stamp(f"{self.top}/{name}") != self._stamps.get(name):  # The case or the program has put its own.
                continue
            if (text := rewrite(first)) != first or name in self._rewritten:
                self._vacate(name).write_bytes(text.encode())
                self._rewritten.add(name)
                self._restamp(name)

    @cached_property
    def _dotenv(self) -> dict[str, str]:
        sources = self._links | dict(self._files)
        paths = {name: (self.top / name).parent / path for name, path in sources.items() if name.endswith(DOTENV)}
        texts = {name: _read_plain(Path(os.path.realpath(path)), MAX_TEXT) for name, path in paths.items()}
        return {name: text for name, text in texts.items() if text}

    def changes(self) -> list[str]:
        """The names that are new, changed or gone, parents first. `.pyc` files count only if Python code changed."""
        if self._supervised and not self._written.exists():
            return []
        now = self._scan()
        if now == self._stamps:
            return []
        for name in sorted(name for name, stamp in now.items() if stamp[0] == stat.S_IFDIR):
            if name in self._links:
                self._unfold(name)
        for name, stamp in now.items() - self._stamps.items():
            if name in self._links and stamp == _stamp(f"{self._fetched}{self._links[name]}"):
                self._stamps[name] = stamp
        changed = sorted({name for name, _ in now.items() ^ self._stamps.items()})
        if any(name.endswith(".py") for name in changed):
            return sorted({*changed, *(name for name in now if _is_compiled(name))})
        self._stamps |= {name: now[name] for name in changed if name in now and _is_compiled(name)}
        return [name for name in changed if name not in now or not _is_compiled(name)]

    def read(self, changes: Iterable[str], first: Collection[str], everywhere: bool = False) -> dict[str, str]:
        """The text of the changed files in the home folder, or else `everywhere` in the project.

        Links are not followed: the app could point one at the answers.
        """
        found: dict[str, str] = {}
        room = _MOST_TEXT
        untouched = {name for name, stamp in self._attached.items() if stamp == _stamp(f"{self.top}/{name}")}
        within = self._prefix.partition("/")[0] + "/" if everywhere else self._prefix
        names = [self.relative(name) for name in changes if name.startswith(within) and name not in untouched]
        for name in sorted(names, key=lambda name: name not in first)[:_MOST_FILES]:
            if name in first or not {*CACHES, "node_modules", ".venv"} & set(name.split("/")):
                text = _read_plain(joined(self.home, name), min(room, MAX_TEXT))
                if text is not None:
                    found[clean(name)] = text
                    room -= len(text)
        return found

    def relative(self, name: str) -> str:
        """One of the names that `changes` gives, as a path from the home folder."""
        return os.path.relpath(self.top / name, self.home)

    def keep_startup_files(self) -> None:
        """Keep what a warm process made while it loaded, such as its log or its database."""
        self._startup_files = set(self.changes())
        if self._startup_files:
            self._stamps = self._scan()

    def needs_restart(self, changes: Iterable[str]) -> bool:
        """Whether a warm process may still have one of these files loaded or open after it is restored."""
        for name in (name for name in changes if not name.endswith(".log")):
            if name.endswith(".py") or name in self._startup_files or name in self._folders or name in self._links:
                return True
            if name in self._files and _read_plain(self._files[name], MAX_TEXT) is None:  # Such as a database.
                return True
        return False

    def release_startup_files(self) -> None:
        """The warm process is gone, so what it made counts as a change again."""
        self._stamps |= dict.fromkeys(self._startup_files, ())
        self._startup_files = set()

    def restore(self, changes: Iterable[str]) -> None:
        """Undo these changes. A log that the warm process holds open is emptied instead."""
        for name in changes:
            path = self.top / name
            if name in self._startup_files and name.endswith(".log") and path.is_file() and not path.is_symlink():
                os.truncate(path, 0)
            elif name in self._folders and path.is_dir() and not path.is_symlink():
                path.chmod(0o755)
            else:
                with suppress(NotADirectoryError):
                    if path.parent.resolve() == path.parent:
                        remove(path)
                self._create(name)
            self._restamp(name)

    def mark_clean(self) -> None:
        """Call this once it is restored and has no process: `changes` then scans nothing until the next write."""
        self._written.unlink(missing_ok=True)

    def close(self) -> None:
        for path in (self.top, self._written, Path(f"{self.top}.new")):
            remove(path)

    def _vacate(self, name: str) -> Path:
        self._make_way(name)
        remove(self.top / name)
        return self.top / name

    def _create(self, name: str) -> None:
        path = self.top / name
        if name in self._files:
            source = self._files[name]
            shareable = self._supervised and source not in self._unshared
            if shareable and (len(self._files) > _MANY or source.stat().st_size > _LARGE):
                with suppress(OSError):  # Not every file system has hard links.
                    return path.hardlink_to(source)
            shutil.copy2(source, path)  # With the old time, so that any write shows.
        elif name in self._links:
            path.symlink_to(self._links[name])
        elif name in self._folders:
            path.mkdir()
        return None

    def _make_way(self, name: str) -> None:
        """Make the file's folders. A linked folder becomes a folder of links, so that nothing is written through it."""
        parts = name.split("/")
        for folder in ("/".join(parts[:end]) for end in range(1, len(parts))):
            if folder in self._folders:
                continue
            path = self.top / folder
            if folder in self._links and path.is_symlink():
                children = self._unfold(folder)
                path.unlink()
                for made in (folder, *children):
                    self._create(made)
                self._restamp(folder)
            elif folder in self._links and path.is_dir():
                self._unfold(folder)
            elif path.is_symlink() or not path.is_dir():
                remove(path)
                path.mkdir()

    def _unfold(self, folder: str) -> list[str]:
        """Record a linked folder as a folder of links from now on, so that later trials need not make them again."""
        target = (self.top / folder).parent / self._links[folder]
        if not target.is_dir():
            return []
        children = {f"{folder}/{x.name}": x for x in target.iterdir()}
        children = {name: x for name, x in children.items() if name not in self._files and name not in self._links}
        del self._links[folder]
        self._links |= children
        self._folders.add(folder)
        self._stamps |= {name: (stat.S_IFLNK, str(child)) for name, child in children.items()}
        self._restamp(folder)
        return list(children)

    def _restamp(self, name: str) -> None:
        if stamp := _stamp(f"{self.top}/{name}"):
            self._stamps[name] = stamp
        else:
            self._stamps.pop(name, None)

    def _scan(self) -> dict[str, _Stamp]:
        stamps: dict[str, _Stamp] = {}
        todo, top = [""], f"{self.top}/"
        while todo:
            prefix = todo.pop()
            with suppress(OSError), os.scandir(top + prefix) as entries:
                for entry in entries:
                    if stamp := _stamp(entry.path, entry.is_symlink()):
                        stamps[prefix + entry.name] = stamp
                        if stamp[0] == stat.S_IFDIR:
                            todo.append(f"{prefix}{entry.name}/")
        return stamps


def attached_at(attachment: Attachment, home: str = "") -> str:
    """An attachment's name in a workspace. One that is absolute, or would lead outside, keeps only its last part."""
    name = os.path.normpath(os.path.join(home, attachment.name))  # noqa: PTH118
    return home + Path(name).name if name.startswith(("/", "../")) else name


def _read_plain(path: Path, limit: int) -> str | None:
    """The text of an ordinary file that is reached through no link. None for anything else."""
    try:
        status = path.lstat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > limit or path.parent.resolve() != path.parent:
            return None
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:  # noqa: PTH123
            text = file.read(limit).decode()
    except (OSError, UnicodeDecodeError):
        return None
    return None if "\0" in text else text


def _stamp(path: str, is_link: bool = False) -> _Stamp:
    """A value that changes when the entry does. It starts with the entry's kind, and is empty for a missing entry."""
    try:
        status = None if is_link else os.lstat(path)
        if status is None or stat.S_ISLNK(status.st_mode):
            return stat.S_IFLNK, os.readlink(path)  # noqa: PTH115
    except OSError:
        return ()
    if stat.S_ISDIR(status.st_mode):
        return stat.S_IFDIR, status.st_mode, status.st_ino
    written = stat.S_IFREG, status.st_mode, status.st_size, status.st_mtime_ns
    # A database that was opened for writing and only read has become a copy, which can stay.
    if status.st_size > _LARGE:
        return written
    return *written, status.st_ino, status.st_ctime_ns if status.st_nlink == 1 else 0


def _is_compiled(name: str) -> bool:
    return name.endswith("/__pycache__") or (name.endswith(".pyc") and "/__pycache__/" in name)
