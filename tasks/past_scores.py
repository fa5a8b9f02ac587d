"""Earlier runs' scores on today's cases, made comparable with today's run. Nothing here calls a model."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from evalclimb.apps.conversation.cases import user_of
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.messages.scenarios import scenario_of
from evalclimb.core.records import Json, Transcript, Trial
from evalclimb.core.settings.grader import ProgramSettings, each_grader
from evalclimb.graders.base import RULES, Expense
from evalclimb.stats.alarms.metrics import shares
from evalclimb.stats.alarms.regression import Grading
from evalclimb.stats.arrays import Floats
from evalclimb.stats.health import groups_of
from evalclimb.stats.intervals import cluster_numbers
from evalclimb.stats.metrics import metric_names

from ..storage.notes import Note
from ..storage.runs import CaseKeys, Run, case_keys, load_results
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
    """Gives any run's scores and metrics as today's grader would have, wherever that can be worked out for free."""

    def __init__(self, current: OpenRun, runs: Sequence[Run], repeats: int | None = None) -> None:
        """The current run's own results must be stored. With `repeats`, a run's later repeats are left out."""
        self._current, self._store, self._repeats = current.record, current.store, repeats
        self._runs = {run.run_id: run for run in runs}
        self._cases, self._grader = current.eval.cases, current.executor.grader
        self._programs = all(isinstance(one, ProgramSettings) for one in each_grader(current.eval.settings.grader))
        self._user = user_of(current.eval)
        self._by_input = {case.input_key: case for case in self._cases}
        self.clusters = cluster_numbers(groups_of(self._cases), len(self._cases))
        self.keys = cache(partial(case_keys, self._store))
        self._of, self.grading, self._result = cache(self._scores), cache(self._grading), cache(self._read_result)

        trials = list(current.executor.used.values())
        given = metric_names(trials)
        watched = current.eval.settings.nightly.watched([*self._grader.metric_names, *given])
        self.metrics = [name for name in watched if name in given]
        """The watched metrics that today's run has data for."""
        self.absent = [name for name in watched if name not in given]
        same = all(trial.counted_for(name) == trial.counted for trial in trials for name in self.metrics)
        self.shares = shares(self.metrics, same and len(self.metrics) == 1)

    def of(self, run_id: str, metric: str | None = None) -> Scores:
        return self._of(run_id)[metric]

    def metric_cases(self, run_id: str, metric: str) -> int | None:
        """On how many cases a finished run had a metric, if its own grader gave it."""
        return self._result(run_id).get("metrics", {}).get(metric, {}).get("cases")

    def other_user(self, run_id: str) -> bool:
        """Whether another simulated user, or none, played scenarios that a finished run shares with today's."""
        if self._result(run_id).get("provenance", {}).get("simulated_user") == self._user:
            return False
        shared = self._places(self.keys(self._runs[run_id].cases)).values()
        return any(scenario_of(self._cases[number].input) is not None for number in shared)

    def _read_result(self, run_id: str) -> Json:
        return json.loads(self._runs[run_id].result or "{}")

    def _grading(self, run_id: str, metric: str | None = None) -> Grading:
        run = self._runs[run_id]
        if self._graded_alike(run, metric):
            return "same"
        if self._free_to_grade(run):
            saved = self._rescored(run).read()
            grades = self._new_grades(run, self._trials(run)) if saved is None else saved
            again = any(name.partition(" ")[2] == metric for name in grades) if metric else grades
        else:
            again = [one for one in self._regrades.get(run_id, ()) if self.same_grader(one, metric)]
        return "same" if again else "old_rules" if self.same_grader(run, metric) else "other_grader"

    def _free_to_grade(self, run: Run) -> bool:
        """Whether today's grades need only code, or that and what the run's own judges and programs have said."""
        paid = {part.fingerprint for part in self._grader.parts if part.expense > Expense.CODE}
        edited = run.grader != self._current.grader and run.run_id not in self._regrades
        return not paid or (edited and grading_rules(run) == RULES and paid <= set(self._metric_graders(run).values()))

    def _metric_graders(self, run: Run) -> dict[str, str]:
        return self._result(run.run_id).get("provenance", {}).get("metric_graders", {})

    def same_grader(self, run: Run, metric: str | None) -> bool:
        """A metric goes by its own part of the grader, so that an edit of another part leaves its history whole."""
        if metric is None or run.run_id == self._current.run_id:
            return run.grader == self._current.grader
        return self._metric_graders(run).get(metric) == self._grader.metric_fingerprint(metric)

    def _graded_alike(self, run: Run, metric: str | None = None) -> bool:
        """Whether the run was graded as today's is. The built-in rules have no part in the user's own programs."""
        return self.same_grader(run, metric) and (self._programs or grading_rules(run) == RULES)

    def _scores(self, run_id: str) -> dict[str | None, Scores]:
        """The score and every metric at once, so that a run's trials are read once and not kept."""
        run, keys = self._runs[run_id], self.keys(self._runs[run_id].cases)
        stored = self._trials(run)
        new, place = self._new_grades(run, stored), self._places(keys)
        trials = [
            trial
            for trial in self._blame_timeouts(run, stored)
            if trial.case_id in place and trial.counted is not None
            if self._repeats is None or trial.repeat < self._repeats
        ]
        rows, size = np.array([place[trial.case_id] for trial in trials], np.intp), len(self._cases)

        def means(values: Iterable[float | None]) -> Floats:
            """Each case's mean, given a value or None for each trial."""
            column = np.array(list(values), np.float64)
            with np.errstate(invalid="ignore"):
                return np.bincount(rows, np.nan_to_num(column), size) / np.bincount(rows, ~np.isnan(column), size)

        pairs = [(keys[trial.case_id], self._cases[place[trial.case_id]]) for trial in trials]
        names = [_grade_name(trial, case.key) for trial, (_, case) in zip(trials, pairs, strict=True)]
        same_input = means(then.input_key == case.input_key for then, case in pairs) == 1
        unedited = means(then.key == case.key for then, case in pairs) == 1
        regraded = same_input & (means(t.lost or name in new for t, name in zip(trials, names, strict=True)) == 1)
        finished = np.where(same_input, means(not trial.lost for trial in trials), np.nan)

        def figures(metric: str | None) -> Scores:
            then = means(trial.counted_for(metric) for trial in trials)
            as_stored = unedited & (self._graded_alike(run, metric) or self.grading(run_id, metric) == "old_rules")
            same = np.where(as_stored, then, np.nan)
            if (needed := regraded & ~as_stored).any():
                again = (
                    t.counted_for(metric) if t.lost else new.get(_of_metric(name, metric))
                    for t, name in zip(trials, names, strict=True)
                )
                same = np.where(needed, means(again), same)
            return Scores(same, np.where(as_stored | regraded, np.nan, then), finished)

        return {metric: figures(metric) for metric in (None, *self.metrics)}

    def _places(self, keys: Mapping[str, CaseKeys]) -> dict[str, int]:
        """Where a run's cases are among today's, by their ids then. One whose input was edited is found by its id."""
        ids = {then.input_key: case_id for case_id, then in keys.items()}
        gone = {case_id for case_id, then in keys.items() if then.input_key not in self._by_input}
        return {
            ids.get(case.input_key, case.id): number
            for number, case in enumerate(self._cases)
            if case.input_key in ids or case.id in gone
        }

    def _trials(self, run: Run) -> list[Trial]:
        return load_results(self._store, run.run_id)

    def _new_grades(self, run: Run, trials: Sequence[Trial]) -> Mapping[str, float]:
        """Today's scores and metrics for the run's trials that were graded in another way, as `_values` names them."""
        grader, keys, alike = self._grader, self.keys(run.cases), self._graded_alike(run)
        if not self._free_to_grade(run):
            return dict(
                value
                for regrade in self._regrades.get(run.run_id, ())
                for trial in self._trials(regrade)
                for value in _values(
                    _grade_name(trial, self.keys(regrade.cases)[trial.case_id].key), trial, self.metrics
                )
            )
        wanted = {
            trial: case
            for trial in trials
            if trial.score is not None and (case := self._by_input.get(keys[trial.case_id].input_key))
            if not alike or case.key != keys[trial.case_id].key
        }
        # They are saved, so that pruning the answers later takes nothing from the history.
        saved: dict[str, float] = (self._rescored(run).read() if wanted else None) or {}
        if wanted := {trial: case for trial, case in wanted.items() if _grade_name(trial, case.key) not in saved}:
            grades = rescore(self._store, run.run_id, grader, wanted)
            for trial in (trial for trial in wanted if trial.trial_id in grades):
                graded = trial.with_grade(grades[trial.trial_id])
                saved.update(_values(_grade_name(trial, wanted[trial].key), graded, self.metrics))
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
                found[self._result(run.run_id)["regraded_run"]].append(run)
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


def _of_metric(grade_name: str, metric: str | None) -> str:
    return f"{grade_name} {metric}" if metric else grade_name


def _values(grade_name: str, trial: Trial, watched: Sequence[str]) -> list[tuple[str, float]]:
    """A trial's score under its grade's name, and each metric under that name, a space and its own."""
    metrics = () if trial.score is None else (None, *trial.metrics, *watched)
    return [(_of_metric(grade_name, one), value) for one in metrics if (value := trial.counted_for(one)) is not None]
