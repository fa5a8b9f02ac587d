"""Writing a climb's result into the user's files, and taking it back. An edit of the user's is never overwritten."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml.comments import CommentedMap

from ..adapters.settings_file import edit_settings, read_settings
from ..core.errors import BadInput
from ..core.patches import changed_files, changed_settings
from ..core.records import Eval, Json, Variant
from ..storage.files import locked, write_whole
from ..storage.runs import Run, list_runs
from ..storage.store import Store
from .browse import open_store

if TYPE_CHECKING:
    from .session import Session

Changes = dict[str, tuple[str | None, str | None]]
"""Each file's text before and after. None is no file."""


def changes_of(eval: Eval, baseline: Variant, final: Variant) -> Changes:
    changes: Changes = {
        name: (baseline.files.get(name), final.files.get(name)) for name in changed_files(baseline, final)
    }
    if settings := changed_settings(baseline, final):

        def change(data: Json) -> None:
            if not eval.settings.app.model and "override" not in data["app"]:
                _add(data["app"], "override", {})
            section = data["app"] if eval.settings.app.model else data["app"]["override"]
            for name, value in settings.items():
                if value is None:
                    section.pop(name, None)
                elif name in section:
                    section[name] = value
                else:
                    _add(section, name, value)

        read_settings(eval.path)  # The user may be in the middle of an edit.
        text = eval.path.read_bytes().decode()
        changes[eval.path.name] = (text, edit_settings(text, change))
    return changes


def _add(section: Any, name: str, value: object) -> None:
    """Never last: the blank lines and comments that lead to the next section hang on the last key."""
    if isinstance(section, CommentedMap):
        section.insert(int(len(section) > 1), name, value)  # pyright: ignore[reportUnknownMemberType]
    else:
        section[name] = value


def _differs(path: Path, text: str | None) -> bool:
    return (path.read_bytes() if path.is_file() else None) != (None if text is None else text.encode())


def _write(path: Path, text: str | None) -> None:
    if text is None:
        path.unlink(missing_ok=True)
    else:
        write_whole(path.resolve(), text)


def apply_changes(session: "Session", changes: Changes, run_id: str | None = None) -> list[str]:
    """All of the changes or none. Returns the files whose edits by the user stood in the way."""
    eval = session.eval
    edited = [name for name, (before, _) in changes.items() if _differs(eval.folder / name, before)]
    if eval.path.name in changes and read_settings(eval.path).app.api != session.baseline.api:
        edited.append(eval.path.name)
    if not edited:
        session.store.save_note(f"{run_id or session.run_id}-applied", changes)
        for name, (_, after) in changes.items():
            _write(eval.folder / name, after)
    return edited


def _restore(store: Store, run: Run, changes: Changes) -> list[str]:
    folder = store.root.parent
    for name, texts in changes.items():
        if all(_differs(folder / name, text) for text in texts):
            raise BadInput(
                f"{name} was edited after run {run.run_id} changed it, so nothing was undone. Take the change out by "
                f"hand: it is in {store.patch_path(run.run_id)}."
            )
    for name, (before, _) in changes.items():
        _write(folder / name, before)
    store.save_note(f"{run.run_id}-applied", None)
    return list(changes)


def undo(eval_path: str | Path) -> list[str]:
    """Restore the files that the last climb changed, and return their names. Each call goes one climb back."""
    store, name = open_store(eval_path)
    for run in reversed(list_runs(store, name, "hillclimb")):
        if changes := store.note(f"{run.run_id}-applied"):
            return _restore(store, run, changes)
    return []


def restore_interrupted(eval_path: str | Path) -> None:
    """A climb that died while writing its result gets its baseline back, so that the same command resumes it."""
    store, name = open_store(eval_path)
    for run in list_runs(store, name, "hillclimb")[-1:]:
        with locked(store.run_lock(run.run_id), wait=False) as dead:
            if not dead or run.status == "finished":
                return
            changes: Changes = store.note(f"{run.run_id}-applied") or {}
            untouched = all(any(not _differs(store.root.parent / n, t) for t in texts) for n, texts in changes.items())
            if changes and untouched:
                _restore(store, run, changes)
