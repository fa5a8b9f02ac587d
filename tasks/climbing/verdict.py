"""The verdict of a climb: final against baseline on fresh trials, at the level that earlier tries have left."""

import numpy as np

from evalclimb.climb.history import Opened
from evalclimb.climb.state import ClimbState
from evalclimb.core.errors import Unfinished
from evalclimb.core.records import Case, Split
from evalclimb.core.results import Verdict
from evalclimb.stats.noise import REVISED, revised
from evalclimb.stats.tries import Try

from ...storage.notes import Use
from ...storage.sharing.uses import enter_use, load_uses
from ..health import noise_check
from ..runtime.orchestration.step import step
from ..runtime.run import Ref
from .climb import Climb, climb_by_id
from .tries import next_try, noting_reads, on_these_cases


@step("verdict")
def give_verdict(run_id: str, final: Ref[ClimbState]) -> Ref[Verdict]:
    """The try is counted before any case is opened, so that stopping a verdict that looks bad does not take it back."""
    climb = climb_by_id(run_id)
    _require_a_proposal(climb)
    climb.run.context.clean_up(climb.run.context.cancel_started)  # Proposals that no round is left for.
    climb.keep_back()
    search, climb.source.label = climb.search_at(final.get()), "verdict"
    for event in climb.history.events[final.get().played :]:
        if isinstance(event, Opened):  # The budget ran out before the climb came to it, and still its cases are open.
            search.move(climb.move(event))
    if standing := standing_verdict(climb):
        _record(climb)
        return climb.run.ref(standing)
    verdict = search.verdict(_record(climb))
    if verdict.merge:
        _record(climb, merge=True)
    return climb.run.ref(noting_reads(climb.run.store, verdict, _judged(climb)))


def standing_verdict(climb: Climb) -> Verdict | None:
    """The verdict of the climb that this one continues, if it has come to the same variant under the same eval."""
    if not climb.history.earlier:
        return None
    ending = climb.history.earlier.ending
    if (ending.margin, set(ending.hold)) != (climb.rules.margin, set(climb.rules.hold)):
        return None
    earlier, record = climb.history.earlier.result, climb.run.record
    then = earlier.final_variant, earlier.provenance.cases, earlier.provenance.grader
    return earlier.details if then == (climb.search.best, record.cases, record.grader) else None


def with_noise(climb: Climb, state: ClimbState) -> ClimbState:
    """The state with the noise estimate for its best variant and its sealed cases."""
    noise = climb.search_at(state).noise(coming_try(climb))
    if noise.detectable_gain != state.noise.detectable_gain or REVISED in state.noise.advice:
        noise = revised(noise)
    checks = tuple(noise_check(noise) if check.name == "noise" else check for check in state.checks)
    return state.changed(noise=noise, checks=checks)


def _require_a_proposal(climb: Climb) -> None:
    """A climb whose proposer never worked has no verdict to give. Resumed, it asks the proposer again."""
    if failed := climb.history.failures_only:
        del climb.history.events[climb.history.events.index(failed[0]) :]
        climb.record()
        raise Unfinished(
            f"Every call of the proposer failed ({len(failed)} in all), so nothing was tried. Check "
            "`hillclimb.proposer`, then run the same command again; finished trials are kept.",
            failed[-1].failure or "",
        )


def coming_try(climb: Climb) -> Try:
    """Which try this climb's verdict will be, unless another climb gets there first."""
    return _try_after(climb, [use for use in load_uses(climb.run.store) if use.run_id != climb.run.id])


def _try_after(climb: Climb, others: list[Use]) -> Try:
    run, uses = climb.run, on_these_cases(climb.run.store, others, _judged(climb))
    return next_try(run.store, uses, run.subject.baseline.id, climb.search.design.joined, run.record.branch)


def count_uses(climb: Climb) -> dict[Split, int]:
    """Over every climb on these cases: the patches that the test cases gated, and the verdicts on the sealed ones."""
    uses = on_these_cases(climb.run.store, load_uses(climb.run.store), _judged(climb))
    return {"test": sum({use.run_id: use.gated for use in uses}.values()), "sealed": sum(use.opened for use in uses)}


def _judged(climb: Climb) -> list[Case]:
    return [climb.run.eval.cases[int(number)] for number in climb.search.design.judged]


def _record(climb: Climb, merge: bool = False) -> Try:
    """Enter this verdict in the store."""
    run, search, design = climb.run, climb.search, climb.search.design
    baseline = run.subject.baseline.id
    tested = search.best != baseline and not standing_verdict(climb)
    use = Use(
        run_id=run.id,
        cases=run.record.cases,
        baseline=baseline,
        final=search.best,
        gated=search.gated,
        candidates=search.candidates,
        tested=tested,
        opened=tested and bool(np.isin(design.judged, design.sealed).any()),
        merge=merge,
        branch=run.record.branch,
    )
    return enter_use(run.store, use, lambda others: _try_after(climb, others))
