"""A snapshot is the user's project as it was when a run began, so that no change reaches only some trials."""

import json
import os
import re
import shutil
import stat
import time
import weakref
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from hashlib import blake2b
from itertools import count
from pathlib import Path

from pathspec import GitIgnoreSpec

from evalclimb.apps.isolation.environment import (
    app_environment,
    find_program,
    git_root,
    is_shared,
    named_path,
    project_root,
    search_paths,
    snapshot_root,
)
from evalclimb.apps.isolation.file_kinds import CACHES, CODE, LOG, MAX_TEXT, is_code, is_dependencies
from evalclimb.apps.isolation.sandbox import answer_paths, git_folders, outermost, supervised
from evalclimb.apps.isolation.scratch import disk_full, new_folder, remove, scratch_root
from evalclimb.apps.isolation.workspaces.layout import Layout, Survey
from evalclimb.apps.repository.other_evals import merged
from evalclimb.core.errors import Unfinished
from evalclimb.core.eval import Eval
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.git.ignored import tracked_files
from evalclimb.core.records import Json

MOST_FETCHED_BYTES, MOST_FETCHED_ENTRIES = 4 * 2**30, 50_000
"""Linked data is copied when a program looks at it, up to so many bytes a run and so many entries a folder."""
_MANIFEST = re.compile(
    r"(.*/)?(\.env[^/]*|[^/]*[.-]lock(\.\w+)?|requirements[^/]*|(package|tsconfig)\.json|pyproject\.toml|go\.(mod|sum))"
)
_Stamp = tuple[int, int] | None


class Snapshot:
    """A copy of the project and of the app's code elsewhere. Each file is at its own absolute path below one folder."""

    def __init__(
        self, eval: Eval, entries: Collection[Path], editable: Iterable[str], runs_code: bool, others: Collection[Path]
    ) -> None:
        """`entries` are the files that the app's code starts from. `runs_code` says whether the app has any code.

        `others` are the paths to hide for other evals' sake. They have no part in what is copied or fingerprinted.
        """
        app, self.home = eval.settings.app, eval.folder.resolve()
        self.root = snapshot_root(eval)
        self.folder = new_folder()
        weakref.finalize(self, remove, self.folder)
        (self.folder / "written").mkdir()
        self._reports, self._reports_read = self.folder / "reports", 0
        self._reports.touch()
        self._began = self._reports.stat().st_ctime_ns
        self._ignored = GitIgnoreSpec.from_lines(app.ignore) if app.ignore else None
        self._ignored_above = GitIgnoreSpec.from_lines(line for line in app.ignore if line.startswith("../"))
        answers = answer_paths(eval)
        self._never_copied = {f"{path}/" for path in {*answers, scratch_root()} - set(eval.hidden)}
        self._eval_paths = tuple(f"{path}/" for path in eval.hidden)
        self.editable = [(self.home / name).resolve() for name in editable]
        self.patch_times = count(self._began // 10**9 + 1)
        """Modification times for patched files, each later than the one before and than the project's own."""
        self.loads_sdk = False
        """Whether the app has been seen to import the Anthropic SDK."""

        # Decide what to copy, what to link and what to hide.
        env, proposer = app_environment(eval, dict(os.environ)), eval.settings.hillclimb.proposer.command or ()
        self.programs = {name: find_program(name, eval.folder, env, "app.command") for name in (app.command or ())[:1]}
        scripts = [path.resolve() for word in proposer if (path := named_path(word, self.home)) and is_code(path.name)]
        searched = [path for paths in search_paths(env).values() for path in paths]
        self._roots = _folders_to_copy(
            [*searched, *(project_root(path.resolve().parent) for path in entries)], self.root
        )
        named = [*entries, *self.editable, *eval.hidden, *scripts]
        # An eval that sits in the home folder, with only a grader or proposer to freeze, has no use for the rest of it.
        sparse = is_shared(self.root) and not runs_code
        on_the_way = {f"{folder}/" for path in named for folder in path.parents}

        def skips(path: str) -> bool:
            afar = sparse and path.endswith("/") and path not in on_the_way and not path.startswith(self._eval_paths)
            return afar or self._ignores(path)

        layouts = {
            root: Survey(root, [self.home, *named], answers, skips, bool(app.ignore)).layout for root in self._roots
        }
        self.layout = layouts[self.root]
        gits = (path.resolve() for name in self.layout.gits for path in git_folders(self.root / name))
        self.others_files, self.others = sorted(others), merged(others)
        """What is hidden of other evals: one by one, and in as few paths as can be."""
        self.hidden = (*answers, *gits, *self.others)
        """The paths that the app and the proposer must not read."""
        self.data = [(root / name).resolve() for root, layout in layouts.items() for name in layout.data]
        """The files and folders that are linked and not copied, apart from installed packages."""
        targets = [(self.root / name).resolve() for name in self.layout.packages]
        self._packages = list(filter(is_dependencies, targets))
        self.data += [x for x in targets if not (x in self._packages or is_shared(x) or self.root.is_relative_to(x))]

        # Copy, and take the fingerprints that say whether stored trials can be reused.
        copied = self._copy(layouts, [path for path in named if is_code(path.name)])
        self._link_uncopied(eval.hidden)
        linked = {f"{root}/{name}" for root, layout in layouts.items() for name in layout.in_data}
        every = linked.union(copied)
        code = {path for path in every if _is_code_or_manifest(path)}
        in_git = git_root(self.root) or os.path.lexists(self.root / ".git")
        tracked = tracked_files(self.root) & every if in_git else set[str]()
        self.sources = code | {path for path in tracked - code if not self._is_log(path)}
        """The files that are surely the project's and no program's output: code, manifests and what git tracks."""
        digests = {path: copied.get(path) or str(_stamp(path)) for path in self.sources}
        self._every_digest = digests
        apart = {*map(str, self.editable), *map(str, set(scripts) - set(entries))}
        apart_or_hidden, inside, prefix = (
            apart.union(map(str, answers)),
            tuple(f"{x}/" for x in answers),
            f"{self.root}/",
        )
        self.digests = {
            path.removeprefix(prefix): digests[path]
            for path in (code if app.version else self.sources) - apart_or_hidden
            if not path.startswith(inside)
        }
        """A digest of each file of the app's code. Without `app.version`, also of every other file that git tracks."""

        # With no supervisor to report what a program reads, `check` looks at every file instead.
        watched = () if supervised() else self.sources | apart | {path for path in linked if not self._is_log(path)}
        edited_by_us = {str(path) for path in (*eval.hidden, *others) if not is_code(path.name)}
        self._stamps = {path: _stamp(path) for path in watched if path not in edited_by_us}
        self._next_look = 0.0
        self._changed: str | None = None

    def of_the_app(self, tracked: Iterable[str], code_only: bool) -> list[str]:
        """Those of a commit's files, by absolute path, that count as the app's. They need not be on disk."""
        roots, hidden = (tuple(f"{path}/" for path in paths) for paths in (self._roots, self.hidden))
        own = (path for path in tracked if path.startswith(roots) and not f"{path}/".startswith(hidden))
        return [path for path in own if (not code_only or _is_code_or_manifest(path)) and not self._ignores(path)]

    def _copy(self, layouts: Mapping[Path, Layout], scripts: Iterable[Path]) -> dict[str, str]:
        """Returns a digest of each file that it copied."""
        digests: dict[str, str] = {}
        copied = {f"{root}/{name}" for root, layout in layouts.items() for name in layout.copied}
        folders = [root / name for root, layout in layouts.items() for name in ("", *layout.folders)]
        for path in filter(os.path.isfile, scripts):
            folders.append(path.parent)
            copied.add(str(path))
        for folder in folders:
            self.copy_of(folder).mkdir(parents=True, exist_ok=True)
        for path in sorted(copied):
            try:
                digests[path] = _copy_file(path, f"{self.folder}/copy{path}", self._began)
            except FileNotFoundError:
                if is_code(path):
                    raise
                # It was an editor's temporary file, or the like.
                self.layout.copied = [name for name in self.layout.copied if f"{self.root}/{name}" != path]
        return digests

    def _link_uncopied(self, paths: Iterable[Path]) -> None:
        """A grader's folder is read whole, so its copy gets a link for each entry that was not copied."""
        for folder, folders, files in (level for path in paths for level in os.walk(self.copy_of(path))):
            original = Path(folder.removeprefix(f"{self.folder}/copy"))
            for entry in original.iterdir():
                if entry.name not in (*folders, *files):
                    Path(folder, entry.name).symlink_to(entry)

    def hide(self, modules: Iterable[Path]) -> None:
        """Also hide these modules, which only a Python grader was seen to load. Call it before the app first runs."""
        self.hidden = tuple(dict.fromkeys((*self.hidden, *modules)))

    def copy_of(self, path: Path) -> Path:
        return Path(f"{self.folder}/copy{path}")

    def source(self, path: Path) -> Path:
        """Where to read this file or folder as it was: the copy, if there is one."""
        return copy if os.path.lexists(copy := self.copy_of(path)) else path

    @cached_property
    def state(self) -> str:
        """A fingerprint that is equal for two snapshots of an unchanged project."""
        return fingerprint(self._every_digest)

    @cached_property
    def rules(self) -> Json:
        """The snapshot's part of the settings of `FileRules`."""
        return {
            "began": self._began,
            **{name: str(self.folder / name) for name in ("copy", "written", "reports", "fetched")},
            "most_fetched": (MOST_FETCHED_BYTES, MOST_FETCHED_ENTRIES),
            "root": str(self.root),
            "scratch": str(scratch_root()),
            "watched": list(map(str, self._roots)),
            "data": list(map(str, self.data)),
            "packages": list(map(str, self._packages)),
            "code": CODE,
        }

    def check(self, now: bool = False) -> None:
        """Raises `Unfinished` once a program has met a change that the copy could not hide from it.

        Without a supervisor there is no telling what a program reads, so any change to the project counts. Looking
        takes at most a twentieth of the time, unless it must be done `now`.
        """
        if not self._changed and self._reports.stat().st_size > self._reports_read:
            with self._reports.open("rb") as reports:
                reports.seek(self._reports_read)
                lines = [line for line in reports if line.endswith(b"\n")]
            self._reports_read += sum(map(len, lines))
            for kind, path in map(json.loads, lines):
                if kind == "full":
                    raise disk_full()
                self._changed = self._changed or (path if self._matters(kind, path) else None)
        if not self._changed and self._stamps and (now or time.monotonic() >= self._next_look):
            began = time.monotonic()
            self._changed = next((path for path, stamp in self._stamps.items() if _stamp(path) != stamp), None)
            self._next_look = time.monotonic() + 20 * (time.monotonic() - began)
        if self._changed:
            raise Unfinished(
                f"{self._changed} changed during the run, and the run cannot be kept from seeing that, so its trials "
                "would not all be of one version. Run the command again, and leave the file alone until it ends. "
                "If it has no effect on answers or grades, list it under `app.ignore`."
            )

    def _ignores(self, path: str) -> bool:
        """Whether it is left out of the snapshot, as when `app.ignore` names it. A folder's path ends in `/`."""
        if path in self._never_copied:
            return True
        if not self._ignored or f"{path}/".startswith(self._eval_paths):
            return False
        if path.startswith(home := f"{self.home}/"):
            return self._ignored.match_file(path.removeprefix(home))
        above = os.path.relpath(path, self.home) + "/" * path.endswith("/")
        return not home.startswith(path) and self._ignored_above.match_file(above)

    def _matters(self, kind: str, path: str) -> bool:
        """Whether a change that a supervisor reported must stop the run."""
        if self._ignores(path) or self._is_log(path) or not CACHES.isdisjoint(path.split("/")):
            return False
        if kind != "changed" and os.path.lexists(path):  # git takes a file away before it writes the new one.
            return False
        # Python lists the eval's folder to find modules, and the user may well clear old reports out of it.
        return kind != "unlisted" or path in self.sources or Path(path).parent != self.home

    def _is_log(self, path: str) -> bool:
        inside = path.startswith(f"{self.root}/")
        return not is_code(path) and bool(LOG.search(path.removeprefix(f"{self.root}/") if inside else Path(path).name))


def _copy_file(path: str, copy: str, latest: int) -> str:
    """Copy a file with its mode and time, and return a digest. That of a large file is its size and time.

    No copy is newer than `latest`, since `FileRules` tells shared files by that.
    """
    with open(path, "rb", buffering=0) as source:  # noqa: PTH123 - it runs for thousands of files
        status = os.fstat(source.fileno())
        data = source.readall() if status.st_size <= MAX_TEXT else None
    if data is None:
        shutil.copyfile(path, copy)
    with open(copy, "ab") as target:  # noqa: PTH123
        target.write(data or b"")
        target.flush()
        os.fchmod(target.fileno(), stat.S_IMODE(status.st_mode))
        os.utime(target.fileno(), ns=(status.st_atime_ns, min(status.st_mtime_ns, latest)))
    return str(_stamp(copy)) if data is None else blake2b(data, digest_size=8).hexdigest()


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)  # noqa: PTH116 - it runs for every file of a big project
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _folders_to_copy(folders: Iterable[Path], root: Path) -> list[Path]:
    """The project, and those other folders that are neither in it, around it, nor installed packages."""
    found = {root}
    for folder in folders:
        installed = any(is_dependencies(x) or x.name.endswith("-packages") for x in (folder, *folder.parents))
        if folder.is_dir() and not (installed or is_shared(folder) or root.is_relative_to(folder)):
            found.add(folder)
    return outermost(frozenset(found))


def _is_code_or_manifest(path: str) -> bool:
    return path.endswith(CODE) or bool(_MANIFEST.fullmatch(path))
