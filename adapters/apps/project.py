"""Sorting the eval's folder into what a workspace copies and what it only links to."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from ...core.errors import BadInput
from ...core.records import Eval
from ..sandbox import answer_paths, git_folders
from ..scratch import scratch_root
from .files import CACHES, is_dependencies
from .mentions import LOG_FOLDERS

CODE = frozenset(
    [
        ".py",
        ".pyi",
        ".pyx",
        ".js",
        ".mjs",
        ".cjs",
        ".jsx",
        ".ts",
        ".mts",
        ".cts",
        ".tsx",
        ".sh",
        ".bash",
        ".zsh",
        ".rb",
        ".go",
        ".rs",
        ".java",
        ".kt",
        ".scala",
        ".cs",
        ".php",
        ".pl",
        ".pm",
        ".lua",
        ".r",
        ".jl",
        ".swift",
        ".c",
        ".h",
        ".cc",
        ".cpp",
        ".hpp",
        ".ex",
        ".exs",
        ".clj",
        ".dart",
        ".awk",
        ".ps1",
    ]
)
DATABASES = (".db", ".sqlite", ".sqlite3", ".duckdb")
_BUILT = ("vendor", "third_party", "target", "site-packages", ".next", ".tox", ".nox", ".gradle", ".yarn")
_BULKY_FILES = 200
_BULKY_BYTES = 8 * 2**20
_MOST_FILES = 20_000
_MOST_BYTES = 2**30


@dataclass
class Layout:
    """Paths are relative to the eval's folder."""

    sizes: dict[str, int] = field(default_factory=dict[str, int])
    """Every file of the app, but for installed packages."""
    copied: list[str] = field(default_factory=list[str])
    folders: list[str] = field(default_factory=list[str])
    data: list[str] = field(default_factory=list[str])
    """Files and folders that are too big to copy. They are linked, and read-only where that can be enforced."""
    packages: list[str] = field(default_factory=list[str])
    """Installed packages and the user's own links to folders, which are linked."""
    gits: list[str] = field(default_factory=list[str])
    whole: bool = True
    """It holds neither code, a database nor anything hidden, so one link could stand for it."""


def is_code(name: str) -> bool:
    return name[name.rfind(".") :].lower() in CODE


def off_limits(eval: Eval) -> set[str]:
    return {str(path) for path in (*answer_paths(eval), scratch_root())}


def survey(eval: Eval) -> Layout:
    ignored = GitIgnoreSpec.from_lines(eval.settings.app.ignore) if eval.settings.app.ignore else None
    layout = _survey(str(eval.folder.resolve()), "", off_limits(eval), ignored)
    if len(layout.copied) > _MOST_FILES or sum(layout.sizes[name] for name in layout.copied) > _MOST_BYTES:
        raise BadInput(
            f"{eval.folder} holds over {_MOST_FILES:,} files or 1 GB of code and databases, which is too much to copy "
            "for each trial. List what the app does not need under `app.ignore`."
        )
    return layout


def nested_gits(eval: Eval, layout: Layout | None = None) -> list[Path]:
    """The git histories inside the eval's folder."""
    layout = layout or _survey(str(eval.folder.resolve()), "", off_limits(eval), None)
    return [path.resolve() for name in layout.gits for path in git_folders(eval.folder / name)]


def _survey(folder: str, prefix: str, hidden: set[str], ignored: GitIgnoreSpec | None) -> Layout:
    layout, own = Layout(), dict[str, int]()
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        name = prefix + entry.name
        if entry.name == ".git":
            layout.gits.append(name)
        if entry.name in (".git", ".evalclimb") or _is_hidden(entry, hidden):
            layout.whole = False
        elif entry.name in CACHES or (ignored and ignored.match_file(name + "/" * entry.is_dir())):
            continue
        elif not entry.is_dir():
            if entry.is_file() and os.access(entry.path, os.R_OK):
                own[name] = entry.stat().st_size
        elif entry.is_symlink() or is_dependencies(Path(entry.path)):
            layout.packages.append(name)
        elif os.access(entry.path, os.R_OK | os.X_OK):
            _add_folder(layout, name, _survey(entry.path, name + "/", hidden, ignored))
    crowded = len(own) > 5 * _BULKY_FILES
    for name, size in own.items():
        precious = is_code(name) or name.endswith(DATABASES)
        layout.whole &= not precious
        if precious or not (crowded or size > _BULKY_BYTES):
            layout.copied.append(name)
        elif not name.endswith(".log"):
            layout.data.append(name)
    layout.sizes |= own
    return layout


def _is_hidden(entry: os.DirEntry[str], hidden: set[str]) -> bool:
    if not entry.is_symlink():
        return entry.path in hidden
    target = Path(os.path.realpath(entry.path))
    return any(target.is_relative_to(path) for path in hidden)


def _add_folder(layout: Layout, name: str, inner: Layout) -> None:
    base = name.rpartition("/")[2]
    bulky = len(inner.sizes) > _BULKY_FILES or sum(inner.sizes.values()) > _BULKY_BYTES
    layout.gits += inner.gits
    layout.sizes |= inner.sizes
    if bulky and inner.whole and base in LOG_FOLDERS:
        layout.folders.append(name)
    elif bulky and (inner.whole or base in _BUILT):
        layout.data.append(name)
    else:
        layout.folders += [name, *inner.folders]
        layout.copied += inner.copied
        layout.data += inner.data
        layout.packages += inner.packages
        layout.whole &= inner.whole
