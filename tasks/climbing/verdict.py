"""The verdict of a climb: final against baseline on fresh trials, at the level that earlier tries have left."""

import numpy as np

from evalclimb.climb.state import ClimbState
from evalclimb.core.errors import Unfinished
from evalclimb.core.records import Split
from evalclimb.core.results import Verdict
from evalclimb.stats.tries import Try

from ...storage.notes import Use
from ...storage.sharing.uses import enter_use, load_uses
from ..runtime.orchestration.step import step
from ..runtime.run import Ref
from .climb import Climb, climb_by_id
from .tries import next_try, on_these_cases


@step("verdict")
def give_verdict(run_id: str, final: Ref[ClimbState]) -> Ref[Verdict]:
    """The try is counted before any case is opened, so that stopping a verdict that looks bad does not take it back."""
    climb = climb_by_id(run_id)
    _require_a_proposal(climb)
    climb.keep_back()
    search, climb.source.label = climb.search_at(final.get()), "verdict"
    verdict = search.verdict(_record(climb))
    if verdict.merge:
        _record(climb, merge=True)
    return climb.run.ref(verdict)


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
    others = [use for use in _uses(climb) if use.run_id != climb.run.id]
    return next_try(climb.run.store, others, climb.run.subject.baseline.id, climb.search.design.joined)


def count_uses(climb: Climb) -> dict[Split, int]:
    """Over every climb on these cases: the patches that the test cases gated, and the verdicts on the sealed ones."""
    uses = _uses(climb)
    return {"test": sum({use.run_id: use.gated for use in uses}.values()), "sealed": sum(use.opened for use in uses)}


def _uses(climb: Climb, uses: list[Use] | None = None) -> list[Use]:
    cases = [climb.run.eval.cases[int(number)] for number in climb.search.design.judged]
    return on_these_cases(climb.run.store, load_uses(climb.run.store) if uses is None else uses, cases)


def _record(climb: Climb, merge: bool = False) -> Try:
    """Enter this verdict in the store."""
    run, search, design = climb.run, climb.search, climb.search.design
    baseline = run.subject.baseline.id
    tested = search.best != baseline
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
    )
    return enter_use(run.store, use, lambda others: next_try(run.store, _uses(climb, others), baseline, design.joined))
