"""One variant of an app that is code, ready to be copied into workspaces and started there."""

import os
import shutil
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.fingerprint import fingerprint
from ...core.records import Eval, Variant
from ..environment import project_root, without_secrets
from ..sandbox import Sandbox, answer_paths
from ..scratch import new_folder, remove
from .entry import inside, own_environment
from .files import is_hidden, listed_files, on_disk
from .harness import Harness
from .mentions import Mentions
from .project import Layout, nested_gits, survey
from .workspace import TEMP, Blueprint, Workspace

_FOUND_ABOVE = ("node_modules", "package.json", ".env")
"""Programs look for these in every folder above their own."""
_SEARCH_PATHS = ("PYTHONPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB")
_MOST_MOUNTS = 32


@dataclass(frozen=True)
class _Snapshot:
    """The app's code as it was when first run, so that an edit in mid-run cannot reach some trials and not others."""

    folder: Path
    layout: Layout
    files: list[str]
    mentions: Mentions


_snapshots: dict[str, _Snapshot] = {}
_lock = threading.Lock()


def _snapshot(eval: Eval, harness: str, entries: Sequence[Path]) -> _Snapshot:
    editable = set(listed_files(eval))
    key = fingerprint(str(eval.path), harness, sorted(editable), sorted(map(str, eval.hidden)))
    with _lock:
        if key not in _snapshots:
            layout, folder = survey(eval), new_folder()
            files = [name for name in layout.copied if name not in editable]
            for name in layout.folders:
                (folder / name).mkdir()
            for name in files:
                shutil.copy2(eval.folder / name, folder / name)
            _snapshots[key] = _Snapshot(folder, layout, files, Harness(eval, layout, entries, editable).mentions)
        return _snapshots[key]


class Build:
    def __init__(self, eval: Eval, variant: Variant, entries: Sequence[Path]) -> None:
        """Blocks while it copies."""
        self.eval = eval
        snapshot = _snapshot(eval, variant.harness, entries)
        layout, self.mentions = snapshot.layout, snapshot.mentions
        self._own = new_folder()
        edited = {name: self._write(name, text) for name, text in variant.files.items() if not name.startswith("../")}
        patched = {name: path for name, path in edited.items() if on_disk(eval, name) != variant.files[name]}
        self.is_baseline = not patched and set(listed_files(eval)) <= set(edited)

        home = eval.folder.name or "app"
        files = {name: snapshot.folder / name for name in snapshot.files} | edited
        links = {name: self._link_target(name) for name in (*layout.data, *layout.packages) if name not in files}
        self.blueprint = Blueprint(
            home,
            {f"{home}/{name}": path for name, path in files.items()},
            self._neighbours() | {f"{home}/{name}": path for name, path in links.items()},
            [f"{home}/{name}" for name in layout.folders],
        )
        self._hidden = (*answer_paths(eval), *nested_gits(eval, layout))
        # Code that names a prompt by its absolute path must get the variant's too.
        covers = {name: eval.folder / name for name in layout.data[:_MOST_MOUNTS]} | patched
        self._covers = {(eval.folder / name).resolve(): source for name, source in covers.items()}
        self.env = own_environment(eval, without_secrets((*eval.hidden, *self._hidden)))
        for name in self.env.keys() & _SEARCH_PATHS:
            self.env[name] = os.pathsep.join(str(Path(x).absolute()) for x in self.env[name].split(os.pathsep) if x)

    def sandbox(self, workspace: Workspace) -> Sandbox:
        return Sandbox(self._hidden, workspace.top, self._covers)

    def environment(self, workspace: Workspace) -> dict[str, str]:
        moved = {
            name: os.pathsep.join(str(self.place(Path(x), workspace)) for x in self.env[name].split(os.pathsep) if x)
            for name in self.env.keys() & _SEARCH_PATHS
        }
        return {**self.env, **moved, "PWD": str(workspace.home), "TMPDIR": str(workspace.top / TEMP)}

    def place(self, path: Path, workspace: Workspace) -> Path:
        """Where the app finds this path of the user's."""
        name = inside(self.eval, path)
        return path if name is None else workspace.home / name

    def close(self) -> None:
        remove(self._own)

    def _write(self, name: str, text: str) -> Path:
        path, original = self._own / name, self.eval.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        if original.is_file():
            shutil.copymode(original, path)
        # Python knows a compiled file by its source's time and size, which two variants must not share.
        moment = 10**9 + int(fingerprint(text), 16) % (5 * 10**8)
        os.utime(path, (moment, moment))
        return path

    def _link_target(self, name: str) -> Path:
        """The user's own link to another part of the app leads to that part's copy."""
        path = self.eval.folder / name
        if path.is_symlink() and inside(self.eval, path.resolve()) is not None:
            return Path(os.path.relpath(path.resolve(), path.parent.resolve()))
        return path

    def _neighbours(self) -> dict[str, Path]:
        """What the app expects beside or above its folder."""
        folder, found = self.eval.folder, dict[str, Path]()
        if self.mentions.looks_up or project_root(folder) != folder:
            beside = folder.parent.iterdir() if os.access(folder.parent, os.R_OK) else ()
            found = {x.name: x for x in beside if self.mentions.has(x.name) or self.mentions.has(x.stem)}
        for name in _FOUND_ABOVE:
            if above := next((up / name for up in folder.parents if os.access(up / name, os.R_OK)), None):
                found[name] = above
        return {name: x for name, x in found.items() if name not in (folder.name, TEMP) and not is_hidden(self.eval, x)}
