"""Sorts train failures by cause, before round one and whenever the climb stalls."""

from functools import partial
from typing import Any

from evalclimb.apps import edits_code
from evalclimb.climb.history import Triaged
from evalclimb.climb.proposers.briefing import api_for
from evalclimb.climb.proposers.triage import Diagnosis, diagnose, keeping_images, triage_requests
from evalclimb.climb.state import ClimbState
from evalclimb.core.errors import BudgetSpent, CallFailed, ProposalFailed
from evalclimb.core.evidence import Example
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.records import Json

from ...storage.runs import list_runs
from ..runtime.orchestration.step import step
from ..runtime.run import OpenRun, Ref, run_by_id
from .climb import OUT_OF_BUDGET, Climb, climb_by_id
from .evidence import gather_evidence
from .fixes import Fixes
from .rounds import report_rounds
from .start import start_again


def _label(state: ClimbState) -> str:
    return "audit" if state.before_round_one else f"round {len(state.rounds) + 1}"


def _name(parameters: dict[str, Any]) -> str:
    return f"{_label(parameters['before'].get())}: triage"


@step(_name, retries=False)
def triage(run_id: str, before: Ref[ClimbState], approve_fixes: bool, yes: bool) -> Ref[ClimbState]:
    """Find whose fault each train failure is. If a fix to the eval is approved, the climb goes back to its start."""
    climb, state = climb_by_id(run_id), before.get()
    run = climb.run
    if not isinstance(event := climb.recorded(state), Triaged):
        try:
            found = _diagnose(climb, before)
        except BudgetSpent:
            return climb.hand_on(state.changed(stopped=OUT_OF_BUDGET))
        if approve_fixes and state.before_round_one:  # These come first, and as the user read them in the report.
            left = _left_open(run)
            found = left | {name: diagnosis for name, diagnosis in found.items() if name not in left}
        fixes = Fixes(run, approve_fixes, yes, declined=climb.history.open_fixes)
        findings = [fixes.offer(diagnosis) for diagnosis in found.values()]
        event = Triaged(incumbent=state.best, findings=findings, audit=state.before_round_one, open=fixes.open)
        if event.fixed:
            climb.await_proposals(asked_ahead=True)
            run.rewrite(fixes.make())
            run.tell("The eval is fixed. Grading every variant again.")
        climb.record(event)
        if event.fixed:
            return start_again(run_id)
    after = state.after_triage(event, edits_code(run.eval), bool(climb.settings.triage_model))
    after = climb.setting_aside(after).changed(played=state.played + 1)
    report_rounds(climb, after, len(state.rounds))
    return climb.hand_on(after)


def _diagnose(climb: Climb, before: Ref[ClimbState]) -> dict[str, Diagnosis]:
    state = before.get()
    run, settings, evidence = climb.run, climb.settings, gather_evidence(climb, state, for_triage=True)
    found = {example.id: _by_rule(example) for example in evidence.failures}
    if settings.triage_model:
        grader = run.eval.settings.model_dump(mode="json", exclude_defaults=True)["grader"]
        climb.keep_back(state.best)
        for request in triage_requests(api_for(settings.proposer, settings.triage_model), evidence, grader):
            diagnoses = sort_failures.after(before)(run.id, run.ref(request, fingerprint(request)), _label(state))
            found |= {diagnosis.case_id: diagnosis for diagnosis in diagnoses if diagnosis.case_id in found}
    return {example.id: keeping_images(found[example.id], example) for example in evidence.failures}


def _left_open(run: OpenRun) -> dict[str, Diagnosis]:
    """The fixes that the last climb proposed in vain, unless the cases or the grader have changed since."""
    finished = [one for one in list_runs(run.store, run.record.eval, "hillclimb") if one.status == "finished"]
    same = [one for one in finished[-1:] if (one.cases, one.grader) == (run.record.cases, run.record.grader)]
    return {fix.case_id: fix for one in same for fix in run.store.notes.history(one.run_id).read().open_fixes}


@step("{label}: read failures", cached_by=["run_id", "request"])
def sort_failures(run_id: str, request: Ref[Json], label: str) -> list[Diagnosis]:
    """Ask whose fault each failure is: the app's, the case's, the grader's, the harness's, or chance."""
    run = run_by_id(run_id)
    try:
        return run.executor.consult("triage", label, partial(diagnose, request.get()))
    except (ProposalFailed, CallFailed) as error:
        run.console.say(f"The triage model gave no findings, so failures are sorted by rule. {error}")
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
