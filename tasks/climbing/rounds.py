"""One round of a climb: get a patch, check it, race it, and keep or revert it."""

from collections import Counter
from typing import Any

from evalclimb.climb import patches
from evalclimb.climb.history import Proposed
from evalclimb.climb.moves import Tried
from evalclimb.climb.proposers import build_proposer, shown_to
from evalclimb.climb.state import ClimbState
from evalclimb.core.errors import BudgetSpent, CallFailed, Problem, ProposalFailed
from evalclimb.core.records import Variant
from evalclimb.core.results import Round
from evalclimb.core.text import shorten

from ...storage.runs import save_rounds
from ..announce import announce_round
from ..runtime.orchestration.step import step
from ..runtime.run import Ref
from .climb import OUT_OF_BUDGET, Climb, climb_by_id
from .evidence import gather_evidence
from .vetting import flags_of, vet


def _name(parameters: dict[str, Any]) -> str:
    return f"round {len(parameters['before'].get().rounds) + 1}"


@step(_name)
def play_round(run_id: str, before: Ref[ClimbState]) -> Ref[ClimbState]:
    """Take the climb from one state to the next. The proposal is saved first, so a retry does not pay for it again."""
    climb, state = climb_by_id(run_id), before.get()
    climb.keep_back(state.best)
    try:
        event = climb.recorded(state) or _propose(climb, state)
        if not isinstance(event, Proposed):
            after = state.changed(no_more_proposals="No train failure is left that is the app's fault.")
        elif event.proposal or event.failure:
            after = _try_patch(climb, state, event).changed(played=state.played + 1)
            report_round(climb, after)
        else:
            after = state.after_no_proposal(event, bool(climb.settings.triage_model)).changed(played=state.played + 1)
    except BudgetSpent:  # This ends the rounds, not the climb: what the verdict needs was kept back.
        after = state.changed(stopped=OUT_OF_BUDGET)
    return climb.hand_on(after)


def _propose(climb: Climb, state: ClimbState) -> Proposed | None:
    """Get the next move's patch, and add it to the history. None when there is no failure to show the proposer."""
    move = state.move
    assert move
    event = Proposed(phase=move.phase, parent=state.best, proposal=move.proposal)
    if not move.proposal:
        evidence, proposer = gather_evidence(climb, state), build_proposer(climb.run.eval)
        if move.phase == "prompt" and not evidence.failures:
            return None
        try:
            label = f"round {evidence.round}"
            event.proposal = climb.run.executor.consult("proposer", label, lambda m: proposer.propose(evidence, m))
        except (ProposalFailed, CallFailed) as error:
            event.failure = f"The proposal failed. {error}"
        event.shown = shown_to(proposer, evidence)
    climb.record(event)
    return event


def _try_patch(climb: Climb, state: ClimbState, event: Proposed) -> ClimbState:
    executor, rationale = climb.run.executor, event.proposal.rationale if event.proposal else ""
    round = Round(number=len(state.rounds) + 1, decision="rejected", reason=event.failure or "", rationale=rationale)
    best, variant = executor.variant(state.best), None
    if event.proposal:
        try:
            # A fix to the eval can change an earlier decision. The patch then has another parent than the best variant.
            variant = patches.patched(executor.variant(event.parent), event.proposal)
            round = round.model_copy(update={"diff": patches.round_diff(best, variant)})
            vet(climb, state, event, variant)
            flagged = {"flags": flags_of(climb, event, best, variant)}
            round = round.model_copy(update=_race(climb, state, best, variant) | flagged)
            state = state.changed(search_steps=(*state.search_steps, variant.id))
        except patches.Rejected as why:
            round = round.model_copy(update={"reason": str(why)})
    saved = variant is not None and _is_cheaper(climb, variant.id, best.id)
    kept = round.decision == "kept"
    state = state.after_round(event, round, Tried(event.phase, variant and variant.api, kept, saved))
    return climb.setting_aside(state) if kept else state


def _race(climb: Climb, state: ClimbState, parent: Variant, variant: Variant) -> dict[str, Any]:
    """Measure the variant against its parent. Returns the fields of the round that follow from it."""
    try:
        judged = climb.race(state, variant.id)
    except Problem as problem:
        if problem.model and problem.model == variant.api.model != parent.api.model:
            raise patches.Rejected(str(problem)) from None
        raise
    climb.run.executor.close_apps(keep=[climb.search.best])
    return {name: getattr(judged, name) for name in ("train_gain", "test_gain", "level", "trials")} | {
        "decision": "kept" if judged.kept else "reverted",
        "reason": judged.reason + ("" if judged.kept else _new_error(climb, parent.id, variant.id)),
        "variant": variant.id,
        "setup": variant.api.setup,
    }


def _new_error(climb: Climb, parent: str, variant: str) -> str:
    """What a patch broke, so that the proposer can mend it. An error may quote its case, hence train alone."""
    before = {trial.error for trial in climb.trials(parent, "train")}
    errors = Counter(one.error for one in climb.trials(variant, "train") if one.lost and one.error not in before)
    usual = [patches.squeezed(error or "") for error, _ in errors.most_common(1)]
    return "".join(f" The usual error: {shorten(error, 500)}" for error in usual)


def _is_cheaper(climb: Climb, variant: str, than: str) -> bool:
    by_time = climb.settings.goal == "latency"
    means = climb.source.mean_by_variant(lambda trial: trial.seconds if by_time else trial.cost_usd or 0)
    return means.get(variant, float("inf")) < means[than]


def report_round(climb: Climb, state: ClimbState) -> None:
    """Store the state's rounds, and tell the user and Prefect of the last one."""
    run, round = climb.run, state.rounds[-1]
    save_rounds(run.store, run.id, state.rounds)
    announce_round(run, round)
    if climb.history.regrades(state.played - 1):
        return run.console.say(f"Round {round.number}, graded again: {round.decision}. {round.public_reason}")
    # A rejected patch may quote a held-out case, and these lines can end up in a server's log.
    tried = shorten(patches.squeezed(round.rationale), 300) if round.variant else ""
    details = "".join(f"\n  {line}" for line in (tried, *(f"Flagged: {flag}" for flag in round.flags)) if line)
    return run.console.say(f"Round {round.number}: {round.decision}. {round.public_reason}{details}")
