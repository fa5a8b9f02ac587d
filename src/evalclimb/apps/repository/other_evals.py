"""Finds the other evals in a repository, so that their answers are hidden and no patch edits them."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import yaml
from pydantic import TypeAdapter

from evalclimb.apps.isolation.environment import git_root, is_shared, snapshot_root
from evalclimb.apps.isolation.file_kinds import CACHES, ENVIRONMENT_MARKS
from evalclimb.apps.repository.imports import modules_beside
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.files import CORRECTIONS, FOLDER, LABELS_FILE
from evalclimb.core.records import Json
from evalclimb.core.settings.grader import GraderSettings, each_grader
from evalclimb.core.settings.remote import remote_folder

_YAML = (".yaml", ".yml")
_LARGEST = 1 << 20
_KEY = re.compile(r"""(?:^[ \t]*|[{,]\s*)["']?(cases|app|grader)["']?\s*:""", re.MULTILINE)
_WORD = re.compile(r"""[^\s"'\[\]{},:]+""")
_DEEPEST_IN_SHARED = 2
"""The home folder is nobody's project, so it is searched only this deep."""


@dataclass
class _Found:
    answers: set[Path] = field(default_factory=set[Path])
    """Settings, cases, labels, corrections, recordings, stores and their remote folders. Some may not exist yet."""
    supporting: set[Path] = field(default_factory=set[Path])
    """Graders' files and the sources of samples. An app may have a use for one."""
    modules: set[Path] = field(default_factory=set[Path])
    """What the graders import from folders that they share with this eval's app, and so may be the app's."""


class OtherEvals:
    """The search runs on first use. It lists names, and opens only YAML files that are placed as an eval's would be."""

    def __init__(self, own: Path, top: Path) -> None:
        """Stands for the evals below `top`, other than the one whose settings are in the file `own`."""
        self._own, self._top = own.resolve(), top

    @classmethod
    def of(cls, eval: Eval) -> Self:
        """Those in the eval's whole repository, even if its `root` is only a part of that."""
        root = snapshot_root(eval)
        return cls(eval.path, git_root(root) or root)

    @cached_property
    def found(self) -> _Found:
        found = _Found()
        for path in _candidates(self._top, self._own.parent):
            if path.name == FOLDER:
                found.answers.add(path.resolve())
            elif path.resolve() != self._own:
                _add_eval(found, path, self._own)
        # A source that holds the whole eval, such as `..`, is searched for logs and is not made of them.
        for paths in (found.answers, found.supporting):
            paths.difference_update(self._own.parents)
        return found

    def holds_answers(self, path: Path) -> bool:
        return _is_in(path, self.found.answers)

    def owns(self, path: Path) -> bool:
        """Whether the path is part of another eval's cases, grader or store."""
        return _is_in(path, self.found.answers) or _is_in(path, self.found.supporting)


def _is_in(path: Path, places: Collection[Path]) -> bool:
    real = path.resolve()
    return any(one in places for one in (real, *real.parents))


def _candidates(top: Path, home: Path) -> Iterator[Path]:
    """Each store, and each YAML file with `eval` in its path, or beside a store, a file of cases or this eval."""
    todo, start = [str(top)], len(str(top))
    deepest = len(top.parts) - 1 + _DEEPEST_IN_SHARED if is_shared(top) else None
    for folder in todo:
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError:
            continue
        if not entries.keys().isdisjoint(ENVIRONMENT_MARKS) and not home.is_relative_to(folder):
            continue
        if FOLDER in entries:
            yield Path(folder, FOLDER)
        if names := [name for name in entries if name.endswith(_YAML)]:
            likely = FOLDER in entries or folder == str(home) or any("cases" in name for name in entries)
            yield from (Path(folder, x) for x in names if likely or "eval" in f"{folder[start:]}/{x}".lower())
        if deepest is None or folder.count("/") < deepest:
            inner = (entry for entry in entries.values() if entry.is_dir(follow_symlinks=False))
            todo += (entry.path for entry in inner if entry.name not in CACHES and entry.name != "node_modules")


def _add_eval(found: _Found, path: Path, own: Path) -> None:
    """Add the paths of the eval in this file, if it is one. A mistake in it must neither stop us nor expose them."""
    try:
        data = path.read_bytes() if path.is_file() and path.stat().st_size <= _LARGEST else b""
    except OSError:
        return
    text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace")
    if "cases" not in (keys := set(_KEY.findall(text))) or len(keys) < 2:
        return
    folder = path.parent
    try:
        settings = _section(yaml.safe_load(text))
    except (yaml.YAMLError, ValueError, RecursionError):
        found.supporting.update(_resolved(folder, _mentioned(text, folder)))
        settings = {"cases": next(iter(re.findall(r"cases\W*?(?:path\W+?)?([\w./-]+)", text)), None), "app": None}
    if "cases" not in settings or not settings.keys() & {"app", "grader"}:
        return
    cases, recorded = settings["cases"], _section(settings.get("app")).get("recorded")
    found.answers.update(_resolved(folder, (path.name, FOLDER, LABELS_FILE, CORRECTIONS, cases, recorded)))
    if isinstance(remote := settings.get("remote"), str) and remote.isprintable():
        with suppress(RuntimeError, ValueError):  # Such as for the home folder of a user who does not exist.
            found.answers.update(filter(None, [remote_folder(remote, folder)]))
    if isinstance(sources := _section(_section(cases).get("sample")).get("sources"), list):
        found.supporting.update(x for x in _resolved(folder, cast("list[Any]", sources)) if x not in path.parents)
    graders: Any = settings.get("grader")
    for grader in cast("list[Any]", graders) if isinstance(graders, list) else [graders]:
        files = list(_resolved(folder, _grader_files(grader, folder)))
        found.supporting.update(files)
        for module in map(Path.resolve, modules_beside(files)):
            apart = module.is_relative_to(folder) and not own.is_relative_to(folder)
            (found.supporting if apart else found.modules).add(module)


def _grader_files(grader: Any, folder: Path) -> list[Any]:
    with suppress(ValueError, BadInput, OSError):
        read: Any = TypeAdapter(GraderSettings).validate_python(grader)  # pyright: ignore[reportUnknownVariableType]
        return [name for one in each_grader(read) for name in one.file_names(folder)]
    return _mentioned(str(grader), folder)


def _mentioned(text: str, folder: Path) -> list[str]:
    """The files in the folder that settings name. Where they have a mistake, any may be the cases or the grader."""
    inside = (word for word in _WORD.findall(text) if not word.startswith("/") and ".." not in word)
    return [word for word in inside if os.path.isfile(folder / word)]  # noqa: PTH113


def _section(value: Any) -> Json:
    return cast("Json", value) if isinstance(value, dict) else {}


def _resolved(folder: Path, sections: Iterable[Any]) -> Iterator[Path]:
    """The real path of each that is a name, or a section with a `path`."""
    for name in (_section(one).get("path", one) for one in sections):
        if name and isinstance(name, str) and "\0" not in name:
            yield Path(os.path.realpath(folder / name))


def merged(paths: Iterable[Path]) -> list[Path]:
    """The same files in fewer paths, since each is a mount: a folder of evals stands for its entries if all are hidden.

    Any other folder stays, such as one whose only file is a log that the app writes and another eval samples.
    """
    every = set(paths)
    folders = {path.parent for path in every if path.name == FOLDER}
    while folders:
        folders.remove(folder := max(folders, key=lambda path: len(path.parts)))
        with suppress(OSError):
            if (entries := set(folder.iterdir())) and entries <= every:
                every.add(folder)
                folders.add(folder.parent)
    return sorted(path for path in every if every.isdisjoint(path.parents))
