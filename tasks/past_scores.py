"""Earlier runs' scores on today's cases, made comparable with today's run. Nothing here calls a model."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from statistics import fmean
from typing import NamedTuple

import numpy as np

from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.records import Case, Transcript, Trial
from evalclimb.core.settings.grader import ProgramSettings, each_grader
from evalclimb.graders.base import RULES, Expense
from evalclimb.stats.alarms.regression import Grading
from evalclimb.stats.arrays import Floats
from evalclimb.stats.health import groups_of
from evalclimb.stats.intervals import cluster_numbers

from ..storage.notes import Note
from ..storage.runs import Run, case_keys, load_results
from ..storage.trials import transcripts
from .offline.rescoring import rescore
from .runtime.run import OpenRun

FIRST_RULES = 1
"""The release with these rules had no accepted level, and stored every timeout as the app's, whoever hung."""


class Scores(NamedTuple):
    """One run's figures for each of today's cases, with NaN where it has none."""

    same: Floats
    """The mean score, for a case that has not been edited since, or whose answers could be graded again."""
    edited: Floats
    """The mean score that any other case had before it was edited."""
    finished: Floats
    """The share of trials that the app did not lose, which no grader can change."""


def grading_rules(run: Run) -> int:
    """The version of the built-in graders' rules that scored a run."""
    return json.loads(run.result)["provenance"].get("grading_rules", FIRST_RULES) if run.result else RULES


class PastScores:
    """Gives any run's scores as today's grader would have, wherever that can be worked out for free."""

    def __init__(self, current: OpenRun, runs: Sequence[Run], repeats: int | None = None) -> None:
        """The current run's own results must be stored. With `repeats`, a run's later repeats are left out."""
        self._current, self._store, self._repeats = current.record, current.store, repeats
        self._runs = {run.run_id: run for run in runs}
        self._cases, self._grader = current.eval.cases, current.executor.grader
        self._programs = all(isinstance(one, ProgramSettings) for one in each_grader(current.eval.settings.grader))
        self._by_input = {case.input_key: case for case in self._cases}
        self.clusters = cluster_numbers(groups_of(self._cases), len(self._cases))
        self.keys = cache(partial(case_keys, self._store))
        self.of, self.grading = cache(self._scores), cache(self._grading)

    def _grading(self, run_id: str) -> Grading:
        run = self._runs[run_id]
        if self._graded_alike(run):
            return "same"
        if self._grader.expense == Expense.CODE:
            saved = self._rescored(run).read()
            again = self._new_grades(run, self._trials(run)) if saved is None else saved
        else:
            again = self._regrades.get(run_id)
        return "same" if again else "old_rules" if run.grader == self._current.grader else "other_grader"

    def _graded_alike(self, run: Run) -> bool:
        """Whether the run was graded as today's is. The built-in rules have no part in the user's own programs."""
        return run.grader == self._current.grader and (self._programs or grading_rules(run) == RULES)

    def _scores(self, run_id: str) -> Scores:
        run, keys = self._runs[run_id], self.keys(self._runs[run_id].cases)
        trials = self._trials(run)
        new, by_id = self._new_grades(run, trials), defaultdict[str, list[Trial]](list)
        for trial in self._blame_timeouts(run, trials):
            if self._repeats is None or trial.repeat < self._repeats:
                by_id[trial.case_id].append(trial)
        ids = {then.input_key: case_id for case_id, then in keys.items()}
        gone = {case_id for case_id, then in keys.items() if then.input_key not in self._by_input}
        as_stored = self._graded_alike(run) or self.grading(run_id) == "old_rules"

        def figures(case: Case) -> tuple[float, float, float]:
            if (case_id := ids.get(case.input_key)) is None:
                return np.nan, _score(by_id[case.id] if case.id in gone else ()), np.nan
            trials = [trial for trial in by_id[case_id] if trial.counted is not None]
            finished = fmean(not trial.lost for trial in trials) if trials else np.nan
            if as_stored and keys[case_id].key == case.key:
                return _score(trials), np.nan, finished
            if all(trial.lost or _grade_name(trial, case.key) in new for trial in trials):
                regraded = (replace(trial, score=new.get(_grade_name(trial, case.key))) for trial in trials)
                return _score(regraded), np.nan, finished
            return np.nan, _score(trials), finished

        return Scores(*np.array([figures(case) for case in self._cases]).T)

    def _trials(self, run: Run) -> list[Trial]:
        return load_results(self._store, run.run_id)

    def _new_grades(self, run: Run, trials: Sequence[Trial]) -> Mapping[str, float]:
        """Today's grades for the run's trials that were graded in another way, by `_grade_name`."""
        grader, keys, alike = self._grader, self.keys(run.cases), self._graded_alike(run)
        if grader.expense > Expense.CODE:
            return {
                _grade_name(trial, self.keys(regrade.cases)[trial.case_id].key): trial.score
                for regrade in self._regrades.get(run.run_id, ())
                for trial in self._trials(regrade)
                if trial.score is not None
            }
        wanted = {
            trial: case
            for trial in trials
            if trial.score is not None and (case := self._by_input.get(keys[trial.case_id].input_key))
            if not alike or case.key != keys[trial.case_id].key
        }
        # They are saved, so that pruning the answers later takes nothing from the history.
        saved: dict[str, float] = (self._rescored(run).read() if wanted else None) or {}
        if wanted := {trial: case for trial, case in wanted.items() if _grade_name(trial, case.key) not in saved}:
            scores = rescore(self._store, run.run_id, grader, wanted)
            graded = [trial for trial in wanted if trial.trial_id in scores]
            saved |= {_grade_name(trial, wanted[trial].key): scores[trial.trial_id].score for trial in graded}
            self._rescored(run).write(saved)
        return saved

    def _rescored(self, run: Run) -> Note[dict[str, float] | None]:
        return self._store.notes.rescored(run.run_id, fingerprint(self._current.grader, RULES))

    @cached_property
    def _regrades(self) -> Mapping[str, list[Run]]:
        """The runs in which `evalclimb regrade` paid for today's grades, by the run that they graded again."""
        found = defaultdict[str, list[Run]](list)
        for run in self._runs.values():
            if run.kind == "regrade" and run.result and self._graded_alike(run):
                found[json.loads(run.result)["regraded_run"]].append(run)
        return found

    def _blame_timeouts(self, run: Run, trials: Sequence[Trial]) -> Iterable[Trial]:
        """Decide who hung, in a run that did not record it.

        A timeout spent waiting for a reply was the provider's. Of the others, the app gets as many as it has today,
        the same cases first, and the rest are left out. So old hangs are no regression, and further ones are.
        """
        timeouts = [trial for trial in trials if trial.status == "timeout"]
        if not timeouts or grading_rules(run) > FIRST_RULES:
            return trials
        today, keys = self._trials(self._current), self.keys(run.cases)
        hangs = [trial.case_id for trial in today if trial.status == "timeout" and trial.lost]
        hanging = {self.keys(self._current.cases)[case_id].input_key for case_id in hangs}
        unsure = {one.trial for one in transcripts(self._store, run.run_id, timeouts) if not _left_waiting(one)}
        ranked = [trial for trial in timeouts if trial in unsure]
        ranked.sort(key=lambda trial: keys[trial.case_id].input_key not in hanging)
        left_out = set(timeouts) - set(ranked[: round(len(hangs) * len(trials) / len(today))])
        return (replace(trial, fault="provider") if trial in left_out else trial for trial in trials)


def _left_waiting(timeout: Transcript) -> bool:
    """Whether a trial's last call had no reply, and its earlier calls do not account for the time."""
    calls = timeout.calls
    return bool(calls) and not calls[-1].response and sum(call.seconds for call in calls) < timeout.trial.seconds / 2


def _grade_name(trial: Trial, case_key: str) -> str:
    return f"{trial.trial_id}-{case_key}"


def _score(trials: Iterable[Trial]) -> float:
    counted = [trial.counted for trial in trials if trial.counted is not None]
    return fmean(counted) if counted else np.nan
