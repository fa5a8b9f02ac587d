"""The end of a climb: its patch, the user's files and its result."""

from evalclimb.apps import read_variant
from evalclimb.climb.history import Ending
from evalclimb.climb.patches import unified_diff
from evalclimb.climb.state import ClimbState
from evalclimb.climb.targets import after_verdict
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.files import write_whole
from evalclimb.core.records import Variant
from evalclimb.core.results import Check, ClimbResult, Verdict
from evalclimb.core.text import plural

from ..offline.apply import apply_changes, changes_of, file_changes, why_not_applied
from ..publish import common_fields, publish
from ..runtime.orchestration.step import step
from ..runtime.run import OpenRun, Ref
from .climb import Climb, climb_by_id
from .verdict import count_uses, standing_verdict


@step("climb report", retries=False)
def report_climb(run_id: str, final: Ref[ClimbState], given: Ref[Verdict], apply: bool) -> Ref[ClimbResult]:
    """Save the patch and, if `apply`, leave the user's files at the version that did best on held-out cases."""
    climb, state, verdict = climb_by_id(run_id), final.get(), given.get()
    run, notes, earlier = climb.run, _notes(climb), climb.history.earlier
    climb.history.ending = Ending(
        told=list(state.told),
        tried=list(state.tried),
        gates=climb.search.gates,
        margin=climb.settings.margin,
        hold=list(climb.rules.hold),
        most_held=climb.search.most_held,
    )
    climb.record()
    baseline, best = run.subject.baseline, run.executor.variant(state.best)
    try:
        changes, unreadable = changes_of(run.eval, baseline, best), None
    except BadInput as error:  # Such as on a branch that has no eval.
        changes = file_changes(baseline, best)
        unreadable = f"{run.eval.path.name} cannot be read now, and the patch file lacks the new API settings"
        if not run.eval.has_file:
            notes.append(str(error))
            unreadable = "it needs those settings"
    patch = run.store.patch_path(run_id) if changes or unreadable else None
    applied: list[str] = []
    if patch:
        write_whole(patch, unified_diff(changes))
        why = unreadable or (apply and why_not_applied(verdict))
        if apply and not why:
            applied, why = _write_patch(run, best, earlier.result.versions if earlier else [baseline.id])
        if why:
            notes.append(f"The patch is saved and no file was touched, because {why}. `evalclimb apply` applies it.")
    flagged = [f"Round {r.number}: {flag}" for r in state.rounds if r.decision == "kept" for flag in r.flags]
    result = ClimbResult(
        **common_fields(run, notes),
        verdict="merge" if verdict.merge else "do-not-merge",
        gain=verdict.gain,
        metrics=verdict.metrics,
        details=verdict,
        goal=climb.settings.goal,
        hint=climb.settings.hint,
        start=state.start,
        rounds=list(state.rounds),
        stopped=state.stopped or "",
        final_variant=state.best,
        patch=str(patch) if patch else None,
        applied=applied,
        audit=list(state.audit),
        checks=[
            *after_verdict(state.checks, verdict),
            *(Check(name="flagged patch", status="warn", message=flag) for flag in flagged),
        ],
        noise=state.noise,
        split={split: climb.splits.count(split) for split in ("train", "test", "sealed")},
        uses=count_uses(climb),
        continues=earlier and earlier.result.run_id,
    )
    return publish(run, result)


def _write_patch(run: OpenRun, best: Variant, expected: list[str]) -> tuple[list[str], str | None]:
    """The files that it changed, or what kept it from them. The app on disk must be an `expected` version."""
    eval = run.eval
    try:
        found = read_variant(Eval.of(eval.path, eval.settings, eval.cases, eval.hidden))
    except BadInput:
        found = None
    if not found or found.id not in expected:
        return [], "the app on disk changed during the climb"
    try:
        changes = changes_of(eval, found, best)
        edited = changes and apply_changes(run.store, eval, found, changes, run.id)
    except BadInput as error:
        return [], f"one could not be written ({error.__cause__ or error})"
    return ([], f"you changed {', '.join(edited)} during the climb") if edited else (list(changes), None)


def _notes(climb: Climb) -> list[str]:
    notes: list[str] = []
    if earlier := climb.history.earlier:
        notes.append(f"This continues climb {earlier.result.run_id}. The patch and the verdict are for the whole way.")
    if standing_verdict(climb):
        notes.append("No further patch was kept, so that climb's verdict stands, and no try was used up.")
    if opened := climb.history.openings_in_words():
        notes.append(f"{opened} A round's scores are on the train and test cases of its time.")
    if waiting := climb.history.open_fixes:
        notes.append(
            f"Triage proposes fixes to the eval for {plural(len(waiting), 'case')}, which still count in the score. "
            "Read them in the report; a climb with --approve-fixes makes them."
        )
    if any(event.fixed for event in climb.history.triages):
        notes.append("Fixes to the eval were approved, so every score here is under the fixed cases and grader.")
    return notes
