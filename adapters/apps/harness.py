"""Which files and variables can change the answers of an app that is code.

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
from .mentions import LOG, MANIFEST, Mentions
from .project import Layout, is_code, off_limits

_CONFIG = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".j2", ".jinja", ".md")
_TEXT = (*_CONFIG, ".txt", ".csv", ".tsv", ".jsonl", ".xml", ".html", ".prompt")
_INCIDENTAL = re.compile(
    r".*(KEY|TOKEN|SECRET|PASSWORD|LOG|DEBUG|DELAY|SLEEP|PROXY|PATH|TERM).*|ANTHROPIC_BASE_URL|CI|USER|LANG|SHLVL|_"
)
"""Variables that differ between shells, or that steer how the app runs and not what it says."""
_UNNAMED = ("__init__", "index", "mod", "src", "lib")
_MOST_OUTSIDE = 50_000


class Harness:
    def __init__(self, eval: Eval, layout: Layout, entries: Sequence[Path], editable: Collection[str]) -> None:
        self.digests: dict[str, str] = {}
        """By path relative to the eval's folder, package or variable."""
        self.outputs: list[str] = []
        """Files that the code names, taken to be its logs."""
        self._eval, self._editable = eval, editable
        self._absolute: set[Path] = set()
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
        self.digests |= _installed(eval, layout) | _variables(eval, self.mentions)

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
            self._take_absolute()

    def _take_absolute(self) -> None:
        """Code and text anywhere else on the machine, named by its whole path."""
        eval = self._eval
        given = {name: os.path.expandvars(value) for name, value in eval.settings.app.env.items()}
        for path in set(self.mentions.inputs({**os.environ, **given})) - self._absolute:
            self._absolute.add(path)
            elsewhere = inside(eval, path) is None and not is_hidden(eval, path)
            if elsewhere and (is_code(path.name) or path.name.endswith(_TEXT)):
                self._take(path, code=is_code(path.name))

    def _names_outside(self, path: Path, folders: set[Path]) -> bool:
        has, folder = self.mentions.has, path.parent
        near = folder in folders or folder in self._eval.folder.parents
        if not (near or folder.name in _UNNAMED or has(folder.name)):
            return False
        if is_code(path.name):
            return has(path.stem) or path.stem in _UNNAMED or path.suffix in (".go", ".java", ".kt", ".cs")
        return has(path.name) or (bool(MANIFEST.fullmatch(path.name)) if near else has(path.suffix))

    def _take_unless_output(self, name: str, path: Path, read: bool) -> None:
        """What a trial writes by a relative path stays in its workspace, so a file here that it names so is input."""
        if name in self._editable or LOG.search(name):
            return
        reachable = inside(self._eval, path) is None or self.mentions.names_absolute(self._eval.folder, path)
        if reachable and self.mentions.writes(path):
            self.outputs.append(name)
        else:
            self._take(path, code=False, read=read)

    def _take(self, path: Path, code: bool, read: bool = True) -> None:
        name = inside(self._eval, path) or Path(os.path.relpath(path, self._eval.folder)).as_posix()
        status = path.stat()
        if not read or status.st_size > MAX_TEXT:
            self.digests[name] = f"{status.st_size} {status.st_mtime_ns}"
            self.mentions.reads_anything |= code and read
            return
        data = path.read_bytes()
        if name not in self._editable:
            self.digests[name] = blake2b(data, digest_size=8).hexdigest()
        if b"\0" in data:
            self.mentions.reads_anything |= code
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


def _variables(eval: Eval, mentions: Mentions) -> dict[str, str]:
    """The environment variables that the code names, such as one that picks its model."""
    given = {name: os.path.expandvars(value) for name, value in eval.settings.app.env.items()}
    named = {name: value for name, value in os.environ.items() if mentions.has(name) and not value.startswith("/")}
    return {f"${name}": value for name, value in (named | given).items() if not _INCIDENTAL.fullmatch(name)}
