"""The end of a climb: final against baseline on fresh trials, and the patch."""

from ..core.patches import unified_diff
from ..core.records import Side
from ..core.results import Check, ClimbResult, Verdict
from ..core.text import plural
from ..storage.files import write_whole
from .apply import apply_changes, changes_of
from .climb import Climb
from .publish import common_fields


def give_verdict(climb: Climb) -> Verdict:
    if budget := climb.session.engine.budget:
        budget.keep_back = 0
    climb.lab.label = "verdict"
    return climb.search.verdict()


def conclude(climb: Climb, verdict: Verdict, apply: bool) -> ClimbResult:
    """Save the patch and, if `apply`, leave the user's files at the best version."""
    session, notes = climb.session, _notes(climb)
    changes = changes_of(session.eval, session.baseline, climb.best)
    patch = session.store.patch_path(session.run_id) if changes else None
    applied: list[str] = []
    if patch:
        write_whole(patch, unified_diff(changes))
        if apply and (edited := apply_changes(session, changes)):
            notes.append(
                f"You changed {', '.join(edited)} during the climb, so no file was touched. The patch is saved."
            )
        elif apply:
            applied = list(changes)
    flagged = [f"Round {r.number}: {flag}" for r in climb.rounds if r.decision == "kept" for flag in r.flags]
    return ClimbResult(
        **common_fields(session, notes),
        verdict="merge" if verdict.merge else "do-not-merge",
        gain=verdict.gain,
        details=verdict,
        goal=session.settings.hillclimb.goal,
        start=climb.start,
        rounds=climb.rounds,
        stopped=climb.stopped or "",
        final_variant=climb.best.id,
        patch=str(patch) if patch else None,
        applied=applied,
        audit=climb.audit,
        checks=[*climb.checks, *(Check(name="flagged patch", status="warn", message=flag) for flag in flagged)],
        noise=climb.noise,
        split={side: climb.sides.count(side) for side in ("train", "test", "sealed")},
        uses=_count_uses(climb),
    )


def _notes(climb: Climb) -> list[str]:
    notes: list[str] = []
    if waiting := climb.history.open_fixes:
        notes.append(
            f"Triage proposes fixes to the eval for {plural(len(waiting), 'case')}, which still count in the score. "
            "Read them in the report; a climb with --approve-fixes makes them."
        )
    if any(event.fixed for event in climb.history.triages):
        notes.append("Fixes to the eval were approved, so every score here is under the fixed cases and grader.")
    return notes


def _count_uses(climb: Climb) -> dict[Side, int]:
    """Over every climb of this eval. Each use wears the held-out cases a little."""
    session, name = climb.session, f"uses-{climb.session.eval.path.stem}"
    sealed = {case.id for case, side in zip(session.cases, climb.sides, strict=True) if side == "sealed"}
    opened = any(result.case_id in sealed for result in session.results.values())
    test = {case.id for case, side in zip(session.cases, climb.sides, strict=True) if side == "test"}
    gated = {r.variant for r in session.results.values() if r.case_id in test} - {session.baseline.id}
    with session.store.parts.filling("uses"):
        uses: dict[str, list[int]] = session.store.note(name) or {}
        uses[session.run_id] = [len(gated), int(opened)]
        session.store.save_note(name, uses)
    return {"test": sum(use[0] for use in uses.values()), "sealed": sum(use[1] for use in uses.values())}
