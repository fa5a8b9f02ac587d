"""What a report takes from other runs: the night that it is held against, and the climbs that it continues."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from evalclimb.core.git.branches import Head
from evalclimb.core.records import Case, Transcript, Trial, Variant
from evalclimb.core.results import ClimbResult, Provenance, RunResult
from evalclimb.stats.alarms.regression import NightlyResult
from evalclimb.stats.health import served_models

from ....reports.html.runs import EarlierNight
from ....reports.views.changes.differences import RunFacts, differences
from ....reports.views.changes.flips import earlier_run
from ....storage.runs import Run, case_keys, load_cases, load_results, load_variants, named_runs
from ....storage.store import Store
from ....storage.trials import still_stored, transcripts


class Borrowed(NamedTuple):
    """Some trials of another run, under the ids that their cases have in the report."""

    run_id: str
    trials: list[Trial]

    def transcripts(self, store: Store) -> Iterator[Transcript]:
        """Those that were pruned are left out, so that none passes for an empty answer."""
        return transcripts(store, self.run_id, still_stored(store, self.run_id, self.trials))


def _finished(store: Store, run_id: str | None) -> Run | None:
    return next((run for run in named_runs(store, [run_id]) if run.result), None) if run_id else None


def _on_cases(store: Store, run: Run, cases: Iterable[Case]) -> list[Trial]:
    """The run's trials of these cases' inputs."""
    ids, then = {case.input_key: case.id for case in cases}, case_keys(store, run.cases)
    now = {case_id: ids[keys.input_key] for case_id, keys in then.items() if keys.input_key in ids}
    return [
        trial if now[trial.case_id] == trial.case_id else replace(trial, case_id=now[trial.case_id])
        for trial in load_results(store, run.run_id)
        if trial.case_id in now
    ]


def run_facts(
    store: Store, run: Run, made: Provenance, variant: str, cases: Sequence[Case], trials: Sequence[Trial]
) -> RunFacts:
    found: Variant | None = load_variants(store, [variant]).get(variant)
    head = Head(run.commit, run.branch, run.dirty)
    return RunFacts(run.run_id, run.kind, made, head, found, cases, served_models(trials), store.has_report(run.run_id))


def earlier_night(
    store: Store, result: NightlyResult, cases: Sequence[Case], trials: Sequence[Trial]
) -> EarlierNight | None:
    """None on a night that was held against no other, and when the store lacks that run."""
    if not (run := _finished(store, earlier_run(result))) or not (own := named_runs(store, [result.run_id])):
        return None
    made, theirs = RunResult.model_validate_json(run.result or "").provenance, _on_cases(store, run, cases)
    then = run_facts(store, run, made, run.variant, load_cases(store, run.cases), theirs)
    now = run_facts(store, own[0], result.provenance, own[0].variant, cases, trials)
    kept = still_stored(store, run.run_id, theirs)
    return EarlierNight(
        then, differences(then, now), theirs, transcripts(store, run.run_id, kept), len(kept) < len(theirs)
    )


def earlier_climbs(store: Store, result: ClimbResult, cases: Sequence[Case], trials: Sequence[Trial]) -> list[Borrowed]:
    """The trials of the rounds that a continued climb began with, and of a verdict that it left standing."""
    found: list[Borrowed] = []
    shown, judged, climb = {trial.variant for trial in trials}, any(trial.fresh for trial in trials), result
    while run := _finished(store, climb.continues):
        climb = ClimbResult.model_validate_json(run.result or "")
        stands = not judged and climb.details == result.details
        taken = [one for one in _on_cases(store, run, cases) if (stands if one.fresh else one.variant not in shown)]
        found.append(Borrowed(run.run_id, taken))
        shown, judged = shown | {trial.variant for trial in taken}, judged or any(trial.fresh for trial in taken)
    return found
