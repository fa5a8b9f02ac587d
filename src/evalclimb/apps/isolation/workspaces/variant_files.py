"""Lays a variant's files over the snapshot. That gives the blueprint of its workspaces, and how to start it there."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from evalclimb.apps.files import listed_files, on_disk
from evalclimb.apps.frozen import overlay_of
from evalclimb.apps.isolation.environment import (
    app_environment,
    find_program,
    find_python,
    is_shared,
    joined,
    named_path,
    search_paths,
    with_path,
    without_secrets,
)
from evalclimb.apps.isolation.file_kinds import is_code, is_installed
from evalclimb.apps.isolation.processes import ForkServer, Launch
from evalclimb.apps.isolation.sandbox import Sandbox, supervised
from evalclimb.apps.isolation.scratch import new_folder, remove
from evalclimb.apps.isolation.workspaces.snapshot import Snapshot
from evalclimb.apps.isolation.workspaces.workspace import Blueprint, Workspace
from evalclimb.core.eval import Eval
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.records import Variant

_FOUND_ABOVE = ("node_modules", "package.json", ".env")
"""Programs look for these in every folder above their own."""
_MOST_NEIGHBOURS = 200
_INSTALL_RECORDS = ("lib/python*/site-packages/*.pth", "lib/python*/site-packages/_*editable*.py")


class VariantFiles:
    def __init__(self, eval: Eval, variant: Variant, snapshot: Snapshot) -> None:
        self._snapshot, self._top = snapshot, snapshot.root.name or "app"
        root, layout = snapshot.root, snapshot.layout
        self._folder, self._hidden = new_folder(), tuple(f"{path}/" for path in snapshot.hidden)
        given = {joined(snapshot.home, name): name for name in variant.files}
        changed = {path for path, name in given.items() if on_disk(eval, name) != variant.files[name]}
        mtime = next(snapshot.patch_times)
        edited = {x: self._write(x, variant.files[name], mtime if x in changed else None) for x, name in given.items()}
        removed = [snapshot.home / name for name in listed_files(eval) if name not in variant.files]
        patched = {path: edited[path] for path in changed}
        self.is_baseline = not patched and not removed
        overlay = overlay_of(eval)
        overlaid, relinked = overlay.copies(), [link for link in overlay.links if link.is_relative_to(root)]
        self._substitutes = overlaid | {path.resolve(): patched.get(path) for path in (*patched, *removed)}
        self._protected = [*snapshot.editable, *snapshot.data, *(path for path in eval.hidden if path.is_dir())]
        self._edited = {self.name_of(path) for path in edited if path.is_relative_to(root)}

        absent = (*removed, *(path for path, copy in overlaid.items() if not copy))
        gone = {self.name_of(path) for path in absent if path.is_relative_to(root)}
        files = {f"{self._top}/{name}": snapshot.copy_of(root / name) for name in self._visible(layout.copied)}
        for link in relinked:
            files.pop(self.name_of(link), None)
        # An editable file that is a link of the user's is patched under both of its names.
        written = (*edited.items(), *self._substitutes.items())
        files |= {self.name_of(path): copy for path, copy in written if copy and path.is_relative_to(root)}
        links = {f"{self._top}/{name}": root / name for name in self._visible((*layout.data, *layout.packages))}
        links = _around(links | self._neighbours(), snapshot.others)
        self._links = list(links.values())
        for name, target in layout.aliases.items():
            if self._visible([target]):
                links[f"{self._top}/{name}"] = Path(os.path.relpath(root / target, (root / name).parent))
        for link in relinked:
            inside = (real := overlay.resolve(link)).is_relative_to(root)
            links[self.name_of(link)] = Path(os.path.relpath(real, link.parent)) if inside else real
            self._links += [] if inside else [real]
        no_folder = tuple(f"{self.name_of(link)}/" for link in relinked)
        folders = (f"{self._top}/{name}" for name in self._visible(layout.folders))
        self.blueprint = Blueprint(
            self.name_of(snapshot.home),
            {name: path for name, path in files.items() if name not in gone},
            {name: path for name, path in links.items() if name not in files and name not in gone},
            [name for name in folders if name not in files and not f"{name}/".startswith(no_folder)],
            supervised(),
            snapshot.folder / "fetched",
            {*edited.values(), *filter(None, overlaid.values())},
        )
        self.python = find_python(eval, eval.settings.app.interpreter)
        self._installs = _editable_installs(self.python, root)
        self.env = app_environment(eval, without_secrets((*eval.hidden, *snapshot.hidden)))
        self._programs = (
            snapshot.programs
            | {  # Another commit may start another program.
                name: str(path)
                if (path := joined(snapshot.home, name)) in overlaid
                else find_program(name, eval.folder, self.env, "app.command")
                for name in (eval.settings.app.command or ())[:1]
                if name not in snapshot.programs
            }
        )
        self._search_paths = search_paths(self.env)
        self.env |= {name: os.pathsep.join(map(str, paths)) for name, paths in self._search_paths.items()}

    def launch(self, argv: Sequence[str], workspace: Workspace, fork_of: ForkServer | None = None) -> Launch:
        """How to start a program of this variant in this workspace."""
        snapshot, env = self._snapshot, self.env | workspace.environment
        for name, paths in self._search_paths.items():
            env[name] = os.pathsep.join(str(self.relocate(path, workspace)) for path in paths)
        substitutes = self._substitutes | {path: self._pointed_at(workspace, path) for path in self._installs}
        project = workspace.top / self._top if snapshot.data else None
        sandbox = Sandbox(snapshot.hidden, workspace.top, self._protected, substitutes, self._links, project)
        return Launch(argv, workspace.home, env, sandbox, snapshot.rules, fork_of)

    def relocate(self, path: Path, workspace: Workspace) -> Path:
        """Where one of the user's paths is in the workspace. A path outside the project stays as it is."""
        for candidate in (path, path.parent.resolve() / path.name):
            if candidate.is_relative_to(self._snapshot.root):
                return workspace.top / self.name_of(candidate)
        return path

    def command(self, command: Sequence[str], workspace: Workspace) -> list[str]:
        """The command line, with the app's code and editable files named in the workspace, and all else where it is."""
        snapshot, argv = self._snapshot, list[str]()
        for number, argument in enumerate([self._programs[command[0]], *command[1:]]):
            value = argument.partition("=")[2] if argument.startswith("-") else argument
            path = joined(snapshot.home, value)
            place = self.relocate(path, workspace)
            if place == path:
                argument = with_path(argument, path) if named_path(argument, snapshot.home) else argument
            elif value.startswith("/") and os.path.exists(place) and not is_installed(path):  # noqa: PTH110
                ours = number == 0 or is_code(path.name) or place.relative_to(workspace.top).as_posix() in self._edited
                argument = with_path(argument, place) if ours else argument
            argv.append(argument)
        return argv

    def close(self) -> None:
        remove(self._folder)

    def name_of(self, path: Path) -> str:
        """The name of one of the project's paths, relative to the top of a workspace."""
        return (self._top / path.relative_to(self._snapshot.root)).as_posix()

    def _visible(self, names: Sequence[str]) -> list[str]:
        root = self._snapshot.root
        return [name for name in names if not f"{root}/{name}/".startswith(self._hidden)]

    def _write(self, original: Path, text: str, mtime: int | None) -> Path:
        """Write one of the variant's files. A patched one gets a new time, since `make` and `.pyc` files go by that."""
        path = self._folder / fingerprint(str(original))
        path.write_bytes(text.encode())
        with suppress(OSError):  # The file may be new.
            shutil.copystat(self._snapshot.source(original), path)
        if mtime:
            os.utime(path, (mtime, mtime))
        return path

    def _pointed_at(self, workspace: Workspace, install: Path) -> Path:
        """A copy of this record of an editable install that names the workspace, and not the user's files."""
        path = self._folder / fingerprint([str(install), str(workspace.top)])
        if not path.exists():
            root, copy = map(os.fsencode, (self._snapshot.root, workspace.top / self._top))
            path.write_bytes(_mention_of(root).sub(lambda _: copy, self._installs[install]))
        return path

    def _neighbours(self) -> dict[str, Path]:
        """The files and folders beside or above the project that the app may expect. A crowded parent is skipped."""
        root, found = self._snapshot.root, dict[str, Path]()
        with suppress(OSError):
            beside = list(islice(root.parent.iterdir(), _MOST_NEIGHBOURS + 1))
            if len(beside) <= _MOST_NEIGHBOURS and (root.parent == Path.home() or not is_shared(root.parent)):
                found = {path.name: path for path in beside if path.name[0] != "."}
        for name in _FOUND_ABOVE:
            if above := next((up / name for up in root.parents if os.access(up / name, os.R_OK)), None):
                found[name] = above
        shown = {name: x for name, x in found.items() if not f"{os.path.realpath(x)}/".startswith(self._hidden)}
        return {name: path for name, path in shown.items() if name != self._top}


def _around(links: dict[str, Path], hidden: Sequence[Path]) -> dict[str, Path]:
    """The links, with each folder that holds a hidden path replaced by its other entries."""
    closed, kept = set(hidden), dict[str, Path]()
    above = {folder for path in hidden for folder in path.parents}
    todo = list(links.items())
    for name, target in todo:
        if target in above and os.access(target, os.R_OK):
            todo += ((f"{name}/{entry.name}", entry) for entry in target.iterdir())
        elif target not in closed:
            kept[name] = target
    return kept


def _mention_of(folder: bytes) -> re.Pattern[bytes]:
    """Matches the folder's path where a whole path starts with it."""
    return re.compile(rb"(?<![^\s'\"])" + re.escape(folder) + rb"(?=[/'\"]|$)", re.MULTILINE)


def _editable_installs(python: str, root: Path) -> dict[Path, bytes]:
    """The files that make this Python import from the project, as after `pip install -e`, with their text."""
    found: dict[Path, bytes] = {}
    for path in (x for name in _INSTALL_RECORDS for x in Path(python).parents[1].glob(name)):
        with suppress(OSError):
            if _mention_of(os.fsencode(root)).search(text := path.read_bytes()):
                found[path.resolve()] = text
    return found
