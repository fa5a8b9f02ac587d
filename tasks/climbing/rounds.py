"""The rounds of a climb: get patches, check them, race them, and keep at most one."""

from collections import Counter
from typing import Any, NamedTuple

from evalclimb.climb import patches
from evalclimb.climb.history import Proposed
from evalclimb.climb.moves import Tried
from evalclimb.climb.rebasing import rebased
from evalclimb.climb.search.search import Judgement
from evalclimb.climb.state import ClimbState, Raced
from evalclimb.core.errors import BudgetSpent, Problem
from evalclimb.core.records import Variant
from evalclimb.core.results import THE_SCORE, Round
from evalclimb.core.text import shorten

from ...storage.runs import save_rounds
from ..announce import announce_round
from ..runtime.orchestration.step import step
from ..runtime.run import Ref
from .climb import OUT_OF_BUDGET, Climb, climb_by_id
from .proposals import ask_ahead, next_batch
from .verdict import with_noise
from .vetting import flags_of, vet


class _Patch(NamedTuple):
    """A proposal as a change to the best variant."""

    position: int
    """Its place in the history."""
    event: Proposed
    variant: Variant | None = None
    diff: str = ""


def _name(parameters: dict[str, Any]) -> str:
    return f"round {len(parameters['before'].get().rounds) + 1}"


@step(_name)
def play_round(run_id: str, before: Ref[ClimbState]) -> Ref[ClimbState]:
    """Race the waiting patches, or new ones. Proposals are saved first, so a retry does not pay for them again."""
    climb, state = climb_by_id(run_id), before.get()
    climb.keep_back(state.best)
    after = state
    try:
        if not state.waiting:
            after = _with_proposals(climb, state)
            ask_ahead(climb, after)
        after, entered = _vetted(climb, after)
        after = _raced(climb, after, entered) if entered else after
    except BudgetSpent:  # This ends the rounds, not the climb: what the verdict needs was kept back.
        after = after.changed(stopped=OUT_OF_BUDGET)
    report_rounds(climb, after, len(state.rounds))
    return climb.hand_on(after)


def _with_proposals(climb: Climb, state: ClimbState) -> ClimbState:
    if batch := climb.history.batch_at(state.played) or next_batch(climb, state):
        return state.after_proposals(batch, can_triage=bool(climb.settings.triage_model))
    return state.changed(no_more_proposals="No train failure is left that is the app's fault.") if state.move else state


def _vetted(climb: Climb, state: ClimbState) -> tuple[ClimbState, dict[str, _Patch]]:
    """Reject the waiting patches that are not worth a trial. The others come by their variants' ids."""
    executor, entered = climb.run.executor, dict[str, _Patch]()
    best = executor.variant(state.best)
    for position in state.waiting:
        event = climb.history.proposal_at(position)
        patch = _Patch(position, event)
        try:
            if not event.proposal:
                raise patches.Rejected(event.failure)
            parent = executor.variant(event.parent)
            variant = patches.patched(parent, event.proposal)
            patch = patch._replace(variant=variant, diff=patches.round_diff(parent, variant))
            if (variant := rebased(parent, variant, best)).id == best.id != parent.id:
                raise patches.Rejected("A patch that was kept meanwhile makes the same change.")
            patch = patch._replace(variant=variant, diff=patches.round_diff(best, variant))
            if variant.id in entered:
                raise patches.Rejected("It is the same as another patch that was proposed with it.")
            vet(climb, state, event, variant)
            entered[variant.id] = patch
        except patches.Rejected as why:
            state = _after(climb, state, patch, {"decision": "rejected", "reason": str(why)})
    return state, entered


def _raced(climb: Climb, state: ClimbState, entered: dict[str, _Patch]) -> ClimbState:
    """The state after one race. Patches that were still in it when another was kept go on waiting."""
    executor, race = climb.run.executor, Raced(tuple(entered))
    best = executor.variant(state.best)
    try:
        judgements = climb.race(state, race)
    except Problem as problem:
        moved = [one for name, one in entered.items() if executor.variant(name).api.model == problem.model]
        if not (problem.model and moved) or problem.model == best.api.model:
            raise
        return _after(climb, state, moved[0], {"decision": "rejected", "reason": str(problem)})
    executor.close_apps(keep=[climb.search.best])
    state = state.after_step(race)
    for judged in judgements:
        patch, variant = entered[judged.variant], executor.variant(judged.variant)
        fields = {name: getattr(judged, name) for name in ("variant", "train_gain", "test_gain", "level", "trials")}
        fields |= {
            "decision": "kept" if judged.kept else "reverted",
            "reason": judged.reason + ("" if judged.kept else _new_error(climb, best.id, variant.id)),
            "setup": variant.api.setup,
            "held": {name or THE_SCORE: gain for name, gain in judged.held.items()},
            "flags": flags_of(climb, patch.event, best, variant),
        }
        state = _after(climb, state, patch, fields, judged)
    return state if state.best == best.id else with_noise(climb, climb.setting_aside(state))


def _after(
    climb: Climb, state: ClimbState, patch: _Patch, fields: dict[str, Any], judged: Judgement | None = None
) -> ClimbState:
    """The state with a patch's round, which has these fields."""
    event, variant, cases = patch.event, patch.variant, climb.run.eval.cases
    rationale = event.proposal.rationale if event.proposal else ""
    round = Round(number=len(state.rounds) + 1, rationale=rationale, diff=patch.diff, **fields)
    saved = variant is not None and climb.settings.goal != "quality" and _is_cheaper(climb, variant.id, state.best)
    tried = Tried(event.phase, variant and variant.api, round.decision == "kept", saved)
    fixed, broke = (
        [cases[n].id for n in numbers] for numbers in ((judged.fixed, judged.broke) if judged else ((), ()))
    )
    return state.after_round(patch.position, round, tried, fixed, broke)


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


def report_rounds(climb: Climb, state: ClimbState, known: int) -> None:
    """Store the state's rounds, and tell the user and Prefect of those after the `known` ones."""
    run = climb.run
    if len(state.rounds) > known:
        save_rounds(run.store, run.id, state.rounds)
    for round in state.rounds[known:]:
        announce_round(run, round)
        if climb.history.regrades(state.played - 1):
            run.console.say(f"Round {round.number}, graded again: {round.decision}. {round.public_reason}")
            continue
        # A rejected patch may quote a held-out case, and these lines can end up in a server's log.
        tried = shorten(patches.squeezed(round.rationale), 300) if round.variant else ""
        details = "".join(f"\n  {line}" for line in (tried, *(f"Flagged: {flag}" for flag in round.flags)) if line)
        run.console.say(f"Round {round.number}: {round.decision}. {round.public_reason}{details}")
