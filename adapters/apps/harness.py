"""Which files on disk can change the answers of an app that is code.

All code in the eval's folder counts. Any other file counts when the code could be reading it, so that a saved report
or the app's own log does not make stored trials look stale. In doubt a file counts: that only costs a rerun.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from hashlib import blake2b
from itertools import islice
from pathlib import Path

from ...core.records import Eval
from ..environment import is_shared, named_path, project_root, project_venv
from .entry import inside
from .files import CACHES, MAX_TEXT, is_dependencies, is_hidden
from .project import LOG_FOLDERS, Layout, is_code, off_limits

_MANIFEST = re.compile(
    r"\.env.*|.*[.-]lock(\.\w+)?|requirements.*|package\.json|tsconfig.*|pyproject\.toml|go\.(mod|sum)"
)
_CONFIG = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".j2", ".jinja", ".md")
_LOG = re.compile(rf"(^|/)({'|'.join(LOG_FOLDERS)}|\.?cache)/|\.(log(\.\d+)?|pid|tmp|swp)$|-(wal|shm|journal)$|~$")
_TALLY = re.compile(
    r"(^|[/_.-])(logs?|calls|counts?|counter|seen|traces?|history|cache|pids?)(\.(txt|jsonl?|db|sqlite))?$"
)
_WRITES = re.compile(
    rb"""["'][aw][b+]*["']|write_(text|bytes)|(write|append)File|WriteStream|>>|FileHandler|O_APPEND"""
)
_LISTS_FILES = frozenset(b"glob rglob iglob listdir scandir iterdir walk readdir readdirSync ReadDir WalkDir".split())
_UNNAMED = ("__init__", "index", "mod", "src", "lib")
_MOST_OUTSIDE = 50_000


def _separators(keep: bytes) -> bytes:
    return bytes(c if c > 127 or bytes([c]).isalnum() or c in keep else 32 for c in range(256))


_NAMES, _WORDS = _separators(b"_.-"), _separators(b"_")


class Mentions:
    """What the app's code and configuration say."""

    def __init__(self, given: str) -> None:
        """`given` is the command line and the environment, whose paths any of the code may write to."""
        self._given = os.fsencode(given)
        self._tokens: set[bytes] = set()
        self._writers: list[bytes] = []
        self.looks_up = False
        self.opaque = False
        """The app is a compiled program, which may read anything."""
        self.add(self._given)

    def add(self, text: bytes, code: bool = True) -> None:
        names = set(text.translate(_NAMES).split())
        self._tokens |= names
        if code:
            self._tokens.update(b" ".join(names).translate(_WORDS).split())
            self.looks_up |= any(sign in text for sign in (b"../", b'".."', b"'..'", b".parent.parent", b".parents["))
            if _WRITES.search(text):
                self._writers.append(text)

    def has(self, name: str) -> bool:
        return self._tokens.issuperset(os.fsencode(name).translate(_NAMES).split())

    def may_read(self, name: str) -> bool:
        *folders, base = name.split("/")
        stem, suffix = os.path.splitext(base)  # noqa: PTH122
        return (
            self.opaque
            or bool(_MANIFEST.fullmatch(base))
            or any(map(self.has, filter(None, (base, suffix, *folders))))
            or (suffix == ".json" and self.has("require") and self.has(stem))
            or not _LISTS_FILES.isdisjoint(self._tokens)
        )

    def is_output(self, name: str, path: Path) -> bool:
        """A trial's own files stay in its workspace, so what it writes here it names by an absolute path."""
        if _LOG.search(name):
            return True
        if not self._writers or path.suffix in (".md", ".yaml", ".yml", ".toml"):
            return False
        return bool(_TALLY.search(name)) or any(os.fsencode(path) in text for text in (*self._writers, self._given))


class Harness:
    def __init__(self, eval: Eval, layout: Layout, entries: Sequence[Path], editable: Collection[str]) -> None:
        self.digests: dict[str, str] = {}
        """By path relative to the eval's folder."""
        self.outputs: list[str] = []
        """Files that the code names, taken to be its logs."""
        self._eval, self._editable = eval, editable
        app = eval.settings.app
        self.mentions = Mentions("\n".join([app.python or "", *(app.command or ()), *app.env.values()]))
        proposer = {named_path(part, eval.folder) for part in eval.settings.hillclimb.proposer.command or ()}
        copied = set(layout.copied)
        for path in entries:
            if is_code(path.name) or os.access(path, os.X_OK):
                self._take(path, code=True)
        for name in layout.sizes:
            if name in editable or (is_code(name) and eval.folder / name not in proposer):
                self._take(eval.folder / name, code=is_code(name), read=name in copied or name in editable)
        others = {name: eval.folder / name for name in layout.sizes if not is_code(name)}
        outside = [path for path in _outside(eval, layout, entries, self.mentions) if path not in proposer]
        self._follow(others, copied, outside)
        self.digests |= _installed(eval, layout)

    def _follow(self, others: dict[str, Path], copied: set[str], outside: list[Path]) -> None:
        """Take what is named, and then what that names, until nothing new turns up."""
        known = -1
        while known != len(self.digests):
            known = len(self.digests)
            for name in [name for name in others if self.mentions.may_read(name)]:
                self._take_unless_output(name, others.pop(name), name in copied)
            folders = {(self._eval.folder / name).parent.resolve() for name in self.digests if name.startswith("../")}
            named = {path for path in outside if self._names_outside(path, folders)}
            outside = [path for path in outside if path not in named]
            for path in sorted(named):
                if is_code(path.name):
                    self._take(path, code=True)
                else:
                    self._take_unless_output(path.name, path, True)

    def _names_outside(self, path: Path, folders: set[Path]) -> bool:
        has, folder = self.mentions.has, path.parent
        if not (
            folder in folders or folder in self._eval.folder.parents or folder.name in _UNNAMED or has(folder.name)
        ):
            return False
        if not is_code(path.name):
            near = folder in folders or folder in self._eval.folder.parents
            return (
                has(path.name)
                or (near and bool(_MANIFEST.fullmatch(path.name)))
                or (not near and bool(path.suffix) and has(path.suffix))
            )
        return has(path.stem) or path.stem in _UNNAMED or path.suffix in (".go", ".java", ".kt", ".cs")

    def _take_unless_output(self, name: str, path: Path, read: bool) -> None:
        if name in self._editable or not self.mentions.is_output(name, path):
            self._take(path, code=False, read=read)
        elif not _LOG.search(name):
            self.outputs.append(name)

    def _take(self, path: Path, code: bool, read: bool = True) -> None:
        name = inside(self._eval, path) or Path(os.path.relpath(path, self._eval.folder)).as_posix()
        status = path.stat()
        if not read or status.st_size > MAX_TEXT:
            self.digests[name] = f"{status.st_size} {status.st_mtime_ns}"
            self.mentions.opaque |= code and read
            return
        data = path.read_bytes()
        if name not in self._editable:
            self.digests[name] = blake2b(data, digest_size=8).hexdigest()
        if b"\0" in data:
            self.mentions.opaque |= code
        elif code or name.endswith(_CONFIG):
            self.mentions.add(data, code)


def _outside(eval: Eval, layout: Layout, entries: Sequence[Path], mentions: Mentions) -> Iterator[Path]:
    """The files around the eval's folder that may belong to the app."""
    roots = {project_root(eval.folder), *(path.parent for path in entries if inside(eval, path) is None)}
    roots |= {eval.folder.parent} if mentions.looks_up else set[Path]()
    roots |= {
        link for name in layout.packages if (link := eval.folder / name).is_symlink() and not is_dependencies(link)
    }
    hidden = {*map(Path, off_limits(eval)), eval.folder}
    for root in sorted(roots - {eval.folder}):
        if not is_hidden(eval, root):
            yield from islice(_walk(root, hidden, deep=not is_shared(root)), _MOST_OUTSIDE)


def _walk(folder: Path, skipped: set[Path], deep: bool) -> Iterator[Path]:
    for path in sorted(folder.iterdir()) if os.access(folder, os.R_OK | os.X_OK) else ():
        if path in skipped or path.name in CACHES or not os.access(path, os.R_OK):
            continue
        if path.is_file():
            yield path
        elif deep and path.is_dir() and not (path.is_symlink() or path.name[0] == "." or is_dependencies(path)):
            yield from _walk(path, skipped, deep)


def _installed(eval: Eval, layout: Layout) -> dict[str, str]:
    """The versions of the project's packages, without reading the packages."""
    venv = project_venv(eval.folder)
    found = {info.name: "" for info in venv.glob("lib/*/site-packages/*.dist-info")} if venv else {}
    for name in layout.packages:
        if (lock := eval.folder / name / ".package-lock.json").is_file():
            found[name] = blake2b(lock.read_bytes(), digest_size=8).hexdigest()
    return found
