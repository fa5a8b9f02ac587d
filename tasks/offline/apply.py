"""Writing a climb's result into the user's files, and taking it back. An edit of the user's is never overwritten."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel
from ruamel.yaml.comments import CommentedMap

from evalclimb.apps.repository.editable import require_editable
from evalclimb.climb.patches import changed_files, changed_settings
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.files import replacing
from evalclimb.core.records import Json, Variant
from evalclimb.core.results import ClimbResult, Verdict
from evalclimb.datasets.readers.base import text_of
from evalclimb.loading import EvalSource, eval_of, load_eval, locate, settings_of
from evalclimb.settings_file import edit_settings, read_settings, settings_text

from ...storage.notes import Changes
from ...storage.runs import Run, command, find_run, list_runs, load_variant
from ...storage.store import Store
from .browse import open_store, require_result


def file_changes(baseline: Variant, final: Variant) -> Changes:
    return {name: (baseline.files.get(name), final.files.get(name)) for name in changed_files(baseline, final)}


def changes_of(eval: Eval, baseline: Variant, final: Variant) -> Changes:
    """The changes to the editable files, and those to the API settings as an edit of the eval's file."""
    changes = file_changes(baseline, final)
    if settings := changed_settings(baseline, final):
        if not eval.has_file:
            wanted = ", ".join(f"{name}={value!r}" for name, value in settings.items())
            raise BadInput(f"The patch changes the app's API settings, which are in your code. Set {wanted} there.")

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
        changes[eval.path.name] = (text_of(eval.path), edit_settings(settings_text(eval.path), change))
    return changes


def _add(section: Any, name: str, value: object) -> None:
    """Add a key, but never as the last: the blank lines and comments before the next section hang on that one."""
    if isinstance(section, CommentedMap):
        section.insert(int(len(section) > 1), name, value)  # pyright: ignore[reportUnknownMemberType]
    else:
        section[name] = value


def _differs(path: Path, text: str | None) -> bool:
    if text is None or not path.is_file():
        return path.is_file() != (text is not None)
    try:
        return path.read_bytes() != text.encode() and text_of(path) != text
    except BadInput:  # It is no longer text.
        return True


def _write(path: Path, content: bytes | None) -> None:
    if content is None:
        path.unlink(missing_ok=True)
    else:
        with replacing(path.resolve()) as file:
            file.write(content)


def _write_all(folder: Path, texts: dict[str, str | None]) -> None:
    """Write all of the files or none: if one cannot be written, those before it get their old bytes back."""
    with ExitStack() as written:
        for name, text in texts.items():
            path = folder / name
            try:
                old = path.read_bytes() if path.is_file() else None
                _write(path, None if text is None else text.encode())
            except OSError as error:
                raise BadInput(f"{path} cannot be written ({error.strerror}), so no file was changed.") from error
            written.callback(_write, path, old)
        written.pop_all()


def why_not_applied(verdict: Verdict) -> str | None:
    """Why the user's files stay at the baseline. None when the final version did better on the held-out cases."""
    if verdict.merge:
        return None
    if failed := [check.name for check in verdict.guardrails if check.status == "fail"]:
        return f"a guardrail failed ({', '.join(failed)})"
    held = {name: one.gain.mean for name, one in verdict.by_name.items() if one.role == "held"}
    if fallen := [name for name, gain in held.items() if gain < -(verdict.margin or 0)]:
        return f"a held metric fell by more than the margin ({', '.join(fallen)})"
    return None if verdict.gain.mean > 0 else "it did no better than the baseline on the held-out cases"


def apply_changes(store: Store, eval: Eval, baseline: Variant, changes: Changes, run_id: str) -> list[str]:
    """Make all of the changes or none. Returns the files whose edits by the user stood in the way."""
    require_editable(eval, changes.keys() - {eval.path.name})
    edited = [name for name, (before, _) in changes.items() if _differs(eval.folder / name, before)]
    if eval.path.name in changes and read_settings(eval.path).app.api != baseline.api:
        edited.append(eval.path.name)
    if not edited:
        applied, order = store.notes.applied(run_id), store.notes.applied_order()
        applied.write(changes)
        order.write([*(one for one in order.read() if one != run_id), run_id])
        try:
            _write_all(eval.folder, {name: after for name, (_, after) in changes.items()})
        except BadInput:
            applied.write(None)
            raise
    return edited


class Applied(BaseModel, frozen=True):
    run_id: str
    applied: list[str]
    """The files that were changed. It is empty when they held the patch already."""
    verdict: Literal["merge", "do-not-merge"]
    summary: str


def _saved_climb(store: Store, eval_file: str, name: str | None) -> ClimbResult:
    runs = [r for r in list_runs(store, eval_file) if r.result]
    runs = [find_run(store, eval_file, name, ["hillclimb"])] if name else runs
    climbs = (ClimbResult.model_validate_json(require_result(r)) for r in reversed(runs) if r.kind == "hillclimb")
    saved, fetched = (climb for climb in climbs if climb.patch), {*store.notes.fetched_runs().read()}
    if found := next(saved, None):
        if found.run_id in fetched and (own := next((one for one in saved if one.run_id not in fetched), None)):
            raise BadInput(
                f"The last patch is that of run {found.run_id}, from another machine. This machine's last is that of "
                f"{own.run_id}. Name the one to apply, as in {command('apply', eval_file, own.run_id)}."
            )
        return found
    which = f"Run {runs[0].run_id} has no" if name else "No climb has saved a"
    raise BadInput(f"{which} patch to apply. {command('runs', eval_file)} lists the runs.")


def _without_cases(source: EvalSource) -> Eval:
    """Enough of the eval to tell which files a patch may touch."""
    return load_eval(source) if isinstance(source, Eval) else eval_of(locate(source), settings_of(source), ())


def _is_on_disk(eval: Eval, variant: Variant, versions: list[Variant]) -> bool:
    """Whether the files and settings in which the versions differ are this one's."""
    names = {name for other in versions for name in changed_files(variant, other)}
    same_settings = all(other.api == variant.api for other in versions) or eval.settings.app.api == variant.api
    return same_settings and not any(_differs(eval.folder / name, variant.files.get(name)) for name in names)


def apply(eval_path: EvalSource, run: str | None = None) -> Applied:
    """Write a climb's saved patch into the user's files, whatever its verdict. By default, the last one saved."""
    eval = _without_cases(eval_path)
    store, _ = open_store(eval)
    climb = _saved_climb(store, eval.path.name, run)
    baseline, final = (load_variant(store, one) for one in (climb.provenance.variant, climb.final_variant))
    require_editable(eval, changed_files(baseline, final))  # The climb may have come from a remote.
    if climb.continues:  # The files may hold the patch of the climb that it continued.
        versions = [load_variant(store, one) for one in climb.versions]
        baseline = next((one for one in versions if _is_on_disk(eval, one, versions)), baseline)
    changes = changes_of(eval, baseline, final)
    if not any(_differs(eval.folder / file, after) for file, (_, after) in changes.items()):
        changes = {}
    elif edited := apply_changes(store, eval, baseline, changes, climb.run_id):
        raise BadInput(
            f"{', '.join(edited)} changed after run {climb.run_id} began, so no file was touched. Make the change by "
            f"hand, or with `git apply --unsafe-paths` in the eval's folder: it is in {store.patch_path(climb.run_id)}."
        )
    return Applied(run_id=climb.run_id, applied=list(changes), verdict=climb.verdict, summary=climb.details.summary)


def _edited_since(folder: Path, changes: Changes) -> list[str]:
    """The files that have neither their text from before the patch nor their text from after it."""
    return [name for name, texts in changes.items() if all(_differs(folder / name, text) for text in texts)]


def _restore(source: EvalSource, store: Store, run: Run, changes: Changes) -> list[str]:
    if outside := [name for name in changes if not (store.folder / name).resolve().is_relative_to(store.folder)]:
        require_editable(_without_cases(source), outside)  # Only these need the settings, which may be broken.
    if edited := _edited_since(store.folder, changes):
        raise BadInput(
            f"{edited[0]} was edited after run {run.run_id} changed it, so nothing was undone. Take the change out by "
            f"hand: it is in {store.patch_path(run.run_id)}."
        )
    _write_all(store.folder, {name: before for name, (before, _) in changes.items()})
    store.notes.applied(run.run_id).write(None)
    return list(changes)


def undo(eval_path: EvalSource) -> list[str]:
    """Take back the patch that was applied last, and return the files' names. Each call goes one patch back."""
    store, name = open_store(eval_path, sync=False)
    order = {run_id: number for number, run_id in enumerate(store.notes.applied_order().read())}
    for run in sorted(list_runs(store, name, "hillclimb"), key=lambda run: order.get(run.run_id, -1))[::-1]:
        if changes := store.notes.applied(run.run_id).read():
            return _restore(eval_path, store, run, changes)
    return []


def restore_interrupted(eval_path: EvalSource) -> None:
    """A climb that died while writing its result gets its baseline back, so that the same command resumes it."""
    store, name = open_store(eval_path, sync=False)
    for run in list_runs(store, name, "hillclimb")[-1:]:
        with store.lock_run(run.run_id) as dead:
            changes = store.notes.applied(run.run_id).read() if dead and run.status == "unfinished" else None
            if changes and not _edited_since(store.folder, changes):
                _restore(eval_path, store, run, changes)
