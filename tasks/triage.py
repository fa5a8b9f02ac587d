"""Sorts train failures by cause, before round one and whenever the climb stalls."""

from functools import partial

from ..adapters.proposers.triage import Diagnosis, diagnose, triage_requests
from ..core.errors import CallFailed, ProposalFailed, Unfinished
from ..core.evidence import Example
from ..core.moves import Move
from ..core.records import Json
from .climb import Climb, Triaged
from .fixes import offer_fix
from .propose import gather_evidence
from .session import Session
from .step import step
from .watcher import watcher


def triage_is_due(climb: Climb, move: Move) -> bool:
    return not climb.history.events or (move.phase == "prompt" and climb.search.stalled)


def triage(climb: Climb, approve_fixes: bool, yes: bool) -> bool:
    """Returns whether a fix was approved, after which nothing that was measured stands."""
    session, settings, audit = climb.session, climb.session.settings.hillclimb, not climb.history.events
    earlier = [event for event in climb.history.events if isinstance(event, Triaged) and not event.audit]
    if any(e.incumbent == climb.best.id and not any(f.approved for f in e.findings) for e in earlier[-1:]):
        climb.acknowledge_stall()  # The same failures would get the same findings.
        return False
    evidence = gather_evidence(climb, with_excused=True)
    found = {example.id: _by_rule(example) for example in evidence.failures}
    if settings.triage_model:
        grader = session.settings.model_dump(mode="json", exclude_defaults=True)["grader"]
        for request in triage_requests(settings.proposer.api(settings.triage_model), evidence, grader):
            with climb.within_budget():
                diagnoses = sort_failures(session, request, "audit" if audit else f"round {evidence.round}")
                found |= {diagnosis.case_id: diagnosis for diagnosis in diagnoses if diagnosis.case_id in found}
        if climb.stopped:
            return False
    findings = [offer_fix(session, diagnosis, approve_fixes, yes) for diagnosis in found.values()]
    if fixed := any(finding.approved for finding in findings):
        session.reload()
    climb.record(Triaged(incumbent=climb.best.id, findings=findings, audit=audit))
    return fixed


@step(lambda _, request, label: f"{label}: triage", key=lambda session, request, label: (request, session.run_id))
def sort_failures(session: Session, request: Json, label: str) -> list[Diagnosis]:
    """Ask whose fault each failure is: the app's, the case's, the grader's, the harness's, or chance."""
    try:
        return session.consult("triage", label, partial(diagnose, request))
    except (ProposalFailed, CallFailed) as error:
        if isinstance(error, CallFailed) and error.fault == "provider":
            raise Unfinished(f"Triage got no reply: {error}. Run the same command again to resume.") from None
        watcher().say(f"The triage model gave no findings, so failures are sorted by rule. {error}")
        return []


def _by_rule(example: Example) -> Diagnosis:
    """What statuses and repeats show with no model to read the case."""
    worst, passes = example.attempts[0], sum(attempt.score == 1 for attempt in example.attempts)
    if all(attempt.status == "grader_error" for attempt in example.attempts):
        return Diagnosis(case_id=example.id, cause="grader_error", reason=f"The grader gave no grade: {worst.reason}")
    if passes > len(example.attempts) / 2:
        cause = "variance" if worst.score is not None else "harness_error"
        return Diagnosis(
            case_id=example.id, cause=cause, reason=f"It passed {passes} of {len(example.attempts)} times."
        )
    return Diagnosis(case_id=example.id, cause="app", reason=worst.reason or "The answer was wrong.")
