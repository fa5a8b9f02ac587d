"""The accepted level: the scores that `--no-regression` holds a run against, and what moves them."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Literal

import numpy as np

from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.git.branches import Checkout, checkout, lacks
from evalclimb.core.results import Check
from evalclimb.core.text import plural
from evalclimb.stats.alarms.level import GATE_ALPHA, Standing, first_known, stand
from evalclimb.stats.alarms.regression import REGRESSION_ALPHA
from evalclimb.stats.arrays import Floats

from ..storage.notes import AcceptedLevel
from ..storage.runs import Run, command, list_runs
from ..storage.sharing.levels import Levels, load_level, load_levels, move_levels
from .offline.gates import GATE, TOO_FEW, TOO_FEW_IN_METRIC, gate_name, no_data
from .offline.render import nightly_result
from .past_scores import FIRST_RULES, PastScores, grading_rules
from .runtime.orchestration.step import step
from .runtime.run import OpenRun, run_by_id

_OLD_RUNS_READ = 30
_DROP_IT = " If it is gone for good, run with --accept, or leave it out of `nightly.metrics`."


def read_checkout(eval: Eval, accept: bool = False) -> Checkout:
    """The state of git before the run takes its snapshot. An `accept` that could do nothing is refused here."""
    here = checkout(eval.folder)
    if accept and here.branch:
        raise BadInput(f"--accept moves the level only on the default branch. {_elsewhere(here)}")
    return here


def _elsewhere(here: Checkout) -> str:
    if here.default:
        return f"That is `{here.default}`, and this run is on `{here.branch}`."
    return (
        "git does not say which branch that is. Check that `git status` works here, and name the branch with "
        "`git remote set-head origin --auto` or `git config init.defaultBranch NAME`."
    )


def doubt_empty_remote(run: OpenRun, here: Checkout) -> None:
    """On a branch, a remote with no level counts as a missed sync: a new clone cannot tell it from a lost one."""
    store, name = run.store, run.record.eval
    if here.branch and store.has_remote and not (store.missed_sync or load_level(store, name)):
        store.missed_sync = (
            "The remote has no accepted level, so it may not be the team's. Check that `remote` is right and is "
            f"mounted. If it is new, run {command('baseline', name)} once on the default branch. {_elsewhere(here)}"
        )


@step("accepted level")
def hold_to_level(run_id: str, here: Checkout, accept: bool) -> None:
    """Compare the finished run with the accepted level, for its gates, and move the level if the run may."""
    run = run_by_id(run_id)
    store, name = run.store, run.record.eval
    store.share()  # Another machine may have moved the level since the run began.
    with store.lock(f"level-{name}"):
        runs = {one.run_id: one for one in list_runs(store, name)}
        past = PastScores(run, list(runs.values()))
        rules = {metric: _LevelGate(run, here, runs, past, metric) for metric in past.shares}
        before = stored = load_levels(store, name)
        if not stored and (old := rules[None].level_from_history()):
            before = Levels({None: old})
        if here.branch and not before:  # Until the default branch has run, a branch is held to its own first run.
            name = f"{name}-{fingerprint(here.branch)}"
            before = stored = load_levels(store, name)
        found = {key: rule.hold(before) if before and not accept else rule.start(accept) for key, rule in rules.items()}
        gates = {metric: gate for metric, (gate, _) in found.items()}
        known = [metric for metric in before if metric and runs[before[metric].last].grader == run.record.grader]
        expected = run.eval.settings.nightly.watched([*past.absent, *([] if accept else known)])
        gates |= {name: no_data(GATE, name, past.metrics, _DROP_IT) for name in expected if name not in past.metrics}
        after: Levels = {metric: level for metric, (_, level) in found.items() if level}
        if before and not accept:
            # A gain that came with a fall is no new level, or to take the change back would fail too.
            after = before if any(gate.status == "fail" for gate in gates.values()) else before | after
        if after != stored:
            move_levels(store, name, before, after, accept)
        store.notes.gate(run_id).write(gates[None])
        if metric_gates := {metric: gate for metric, gate in gates.items() if metric}:
            store.notes.metric_gates(run_id).write(metric_gates)
    doubt_empty_remote(run, here)
    if store.missed_sync:
        store.notes.missed_sync(run_id).write(store.missed_sync)
    risen = [metric for metric in after if metric in before and after[metric].runs[0] != before[metric].runs[0]]
    if risen:
        only = "" if None in risen else " of " + ", ".join(f"`{metric}`" for metric in risen)
        run.tell(f"Run {run_id} is the accepted level{only} now.")


class _LevelGate:
    """Holds one run's score, or one of its metrics, against its level.

    `start` and `hold` return the run's gate, and the level after the run.
    """

    def __init__(
        self, current: OpenRun, here: Checkout, runs: Mapping[str, Run], past: PastScores, metric: str | None
    ) -> None:
        self._current, self._here, self._id = current, here, current.id
        self._eval_file, self._nightly = current.record.eval, current.record.kind == "nightly"
        self._runs, self._past, self._metric = runs, past, metric
        self._now = past.of(self._id, metric).same

    def _gate(self, status: Literal["pass", "warn", "fail"], message: str) -> Check:
        return Check(name=gate_name(GATE, self._metric), status=status, message=message)

    def hold(self, levels: Levels) -> tuple[Check, AcceptedLevel | None]:
        """A metric with no level yet is held against the score's runs, if they have it or can be graded for it."""
        if own := levels.get(self._metric):
            return self._compare(own)
        may_move = self._may_move(shared := levels[None])
        if self._past.grading(shared.runs[0], self._metric) != "other_grader":
            gate, level = self._compare(shared)
            return gate, level if may_move else None
        message = (
            f"Nothing was compared: `{self._metric}` is new. A passing commit on the default branch sets its level."
        )
        return self._gate("warn", message), AcceptedLevel(runs=[self._id], last=self._id) if may_move else None

    def _may_move(self, level: AcceptedLevel) -> bool:
        return not (self._here.branch or self._here.dirty or self._not_the_teams(level))

    def start(self, accept: bool) -> tuple[Check, AcceptedLevel]:
        level = AcceptedLevel(runs=[self._id], last=self._id, accepted=self._id if accept else None)
        if self._here.branch:
            message = (
                "Nothing was compared: there is no accepted level yet, so this branch's later runs are held against "
                f"this one. Run {command('baseline', self._eval_file)} on the default branch, and keep its store. "
            )
            return self._gate("warn", message + _elsewhere(self._here)), level
        if accept:
            return self._gate("pass", "Accepted: later runs are held against this one."), level
        message = "This is the first run, so nothing was compared. It sets the level that later runs are held against."
        if self._current.store.has_remote:
            message += " If the remote should have had a level, check that `remote` is right and is mounted."
        return self._gate("warn", message), level

    def _compare(self, level: AcceptedLevel) -> tuple[Check, AcceptedLevel]:
        metric, past, first, last = self._metric, self._past, level.runs[0], self._runs[level.last]
        accept = f"run {command('baseline', self._eval_file, flag='accept')}"
        accept += " on the default branch" if self._here.default or self._here.branch else ""
        if other := next(filter(past.other_user, level.runs), None):
            message = (
                f"Nothing was compared: the simulated user has changed since run {other} set the level. To start from "
                f"this score, {accept}."
            )
            return self._gate("fail", message), level
        regrade = command("regrade", self._eval_file, first)
        if (grading := past.grading(first, metric)) == "other_grader":
            message = (
                f"Nothing was compared: the grader has changed since run {first} set the level. Grade that run's "
                f"answers again with {regrade}, if they are still stored. Or, to start from this score, {accept}."
            )
            return self._gate("fail", message), level

        usable = (past.of(run, metric) for run in level.runs if past.grading(run, metric) != "other_grader")
        bar = first_known((layer for run in usable for layer in (run.same, run.edited)), len(self._now))
        standing = self._stand(bar, self._now, last.variant != self._current.record.variant)
        compared, before = standing.change.cases, len(past.keys(last.cases))
        if metric:  # It may apply to only some of the cases.
            before = past.metric_cases(last.run_id, metric) or int(np.isfinite(bar).sum())
            # A lost trial counts 0 on all of a program's metrics, also on one that its case turns out not to have.
            then = past.of(last.run_id, metric)
            before -= int(((then.finished < 1) & (then.same == 0) & np.isnan(self._now)).sum())
        if compared < before / 2 or (metric and not compared):
            message = (
                f"Too little was compared: only {compared:,} of the level's {plural(before, 'case')} are still in the "
                f"eval and have a score. To start from this score, {accept}."
            )
            return self._gate("fail", message), level

        gap = f"{-100 * standing.change.size + 0:+.1f} points against run {first} on {plural(compared, 'case')}"
        subject, where = (f"`{metric}`", f" in `{metric}`") if metric else ("The score", "")
        new = int((np.isnan(bar) & ~np.isnan(self._now)).sum())
        doubts = self._doubts(first, last, standing, max(before - compared, 0), new)
        if standing.fell and grading == "old_rules" and not self._lost_more(first):
            message = (
                f"{subject} is {gap}, which may be only because the built-in graders' rules have changed since. "
                f"To find out, run {regrade}, if that run's answers are still stored. To accept the score, {accept}."
            )
            return self._gate("warn" if self._nightly else "fail", message), level
        if standing.fell:
            message = " ".join([f"Regression{where}: {gap}.", *doubts, f"To accept it, {accept}."])
            return self._gate("fail", message), level

        said = [f"{'A proven gain' if standing.rose else 'No regression beyond noise'}: {gap}.", *doubts]
        if self._may_move(level):
            # A level under older rules gives way to the first run that is no lower, so that the doubt ends.
            higher = standing.rose or (grading == "old_rules" and standing.change.size <= 0)
            runs = [self._id, *level.runs] if higher else [*level.runs, self._id] if new else level.runs
            level = level.model_copy(update={"runs": runs, "last": self._id})
        elif standing.rose:
            behind = "" if self._here.branch else self._not_the_teams(level)
            said.append(f"The level rises when a commit on the default branch shows the same.{behind}")
        return self._gate("warn" if doubts else "pass", " ".join(said)), level

    def _not_the_teams(self, level: AcceptedLevel) -> str:
        """Why this checkout of the default branch may not move a shared level. It is empty if it may."""
        store, commit = self._current.store, self._current.record.commit
        if not (store.has_remote and commit):
            return ""
        if lacks(store.folder, f"origin/{self._here.default}", commit):
            return " This one has not been pushed."
        accepted = (run := self._runs.get(level.accepted or "")) and run.commit
        if accepted and lacks(store.folder, commit, accepted):  # It would undo the fall that was accepted there.
            return f" This one does not follow commit {accepted[:8]}, at which the level was accepted."
        return ""

    def _stand(self, bar: Floats, scores: Floats, app_changed: bool = True) -> Standing:
        alpha = REGRESSION_ALPHA if self._nightly else GATE_ALPHA
        min_drop = self._current.eval.settings.nightly.min_drop
        share, is_metric = self._past.shares[self._metric], self._metric is not None
        return stand(bar, scores, self._past.clusters, min_drop, alpha, app_changed, share=share, is_metric=is_metric)

    def _lost_more(self, run_id: str) -> bool:
        return self._stand(self._past.of(run_id).finished, self._past.of(self._id).finished).fell

    def _doubts(self, first: str, last: Run, standing: Standing, gone: int, new: int) -> list[str]:
        """A sentence for each thing that keeps the comparison from being like for like."""
        edited = int(np.isfinite(self._past.of(first, self._metric).edited).sum())
        regraded = not self._past.same_grader(last, self._metric)
        doubts = {
            "The grader has changed, so the level's answers were graded again.": regraded,
            f"Not compared: {plural(gone, 'case')} that the level has and this run removed or could not score.": gone,
            f"Not compared: {plural(new, 'case')} with no level yet.": new,
            f"Held against the score from before an edit: {plural(edited, 'case')}.": edited,
            TOO_FEW_IN_METRIC if self._metric else TOO_FEW: standing.too_few,
        }
        return [text for text, holds in doubts.items() if holds]

    def level_from_history(self) -> AcceptedLevel | None:
        """The level of a store that was written before there were levels.

        Its gate went by the last run that was not found low, and a plain run accepted a clear fall. So that run is
        the level, unless it ends a slide of small steps, which nobody accepted. Then the run before the slide is.
        """
        old = [run for run in self._runs.values() if self._was_a_reference(run)][-_OLD_RUNS_READ:]
        if not old:
            return None
        last = start = old[-1]
        for later, earlier in pairwise(reversed(old)):
            accepted = (result := nightly_result(later)) and result.night.outcome == "accepted"
            if accepted or earlier.grader != later.grader or not self._small_step(earlier, later):
                break
            start = earlier
        runs = [start.run_id, last.run_id] if start != last and self._between(start, last).fell else [last.run_id]
        return AcceptedLevel(runs=runs, last=last.run_id)

    def _was_a_reference(self, run: Run) -> bool:
        if run.kind not in ("baseline", "nightly") or grading_rules(run) > FIRST_RULES:
            return False
        result = nightly_result(run)
        return not ((result and result.night.low) or self._current.store.notes.regressed(run.run_id).read())

    def _between(self, earlier: Run, later: Run) -> Standing:
        return self._stand(self._past.of(earlier.run_id).same, self._past.of(later.run_id).same)

    def _small_step(self, earlier: Run, later: Run) -> bool:
        standing = self._between(earlier, later)
        return bool(standing.change.cases) and not standing.fell and not standing.rose
