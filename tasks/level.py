"""The accepted level: the scores that `--no-regression` holds a run against, and what moves them."""

from itertools import pairwise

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
from ..storage.sharing.levels import load_level, move_level
from .offline.gates import GATE, TOO_FEW
from .offline.render import nightly_result
from .past_scores import FIRST_RULES, PastScores, grading_rules
from .runtime.orchestration.step import step
from .runtime.run import OpenRun, run_by_id

_OLD_RUNS_READ = 30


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
    """Compare the finished run with the accepted level, for its gate, and move the level if the run may."""
    run = run_by_id(run_id)
    store, name = run.store, run.record.eval
    store.share()  # Another machine may have moved the level since the run began.
    with store.lock(f"level-{name}"):
        rule = _LevelGate(run, here)
        before = (stored := load_level(store, name)) or rule.level_from_history()
        if here.branch and not before:  # Until the default branch has run, a branch is held to its own first run.
            name = f"{name}-{fingerprint(here.branch)}"
            before = stored = load_level(store, name)
        gate, after = rule.compare(before) if before and not accept else rule.start(accept)
        if after != stored:
            move_level(store, name, before, after, accept)
        store.notes.gate(run_id).write(gate)
    doubt_empty_remote(run, here)
    if store.missed_sync:
        store.notes.missed_sync(run_id).write(store.missed_sync)
    if before and after.runs[0] != before.runs[0]:
        run.console.say(f"Run {run_id} is the accepted level now.")


class _LevelGate:
    """Holds one run against the level. `start` and `compare` return the run's gate, and the level after the run."""

    def __init__(self, current: OpenRun, here: Checkout) -> None:
        self._current, self._here, self._id = current, here, current.id
        self._eval_file, self._nightly = current.record.eval, current.record.kind == "nightly"
        self._runs = {run.run_id: run for run in list_runs(current.store, self._eval_file)}
        self._past = PastScores(current, list(self._runs.values()))
        self._now = self._past.of(self._id).same

    def start(self, accept: bool) -> tuple[Check, AcceptedLevel]:
        level = AcceptedLevel(runs=[self._id], last=self._id, accepted=self._id if accept else None)
        if self._here.branch:
            message = (
                "Nothing was compared: there is no accepted level yet, so this branch's later runs are held against "
                f"this one. Run {command('baseline', self._eval_file)} on the default branch, and keep its store. "
            )
            return Check(name=GATE, status="warn", message=message + _elsewhere(self._here)), level
        if accept:
            return Check(name=GATE, status="pass", message="Accepted: later runs are held against this one."), level
        message = "This is the first run, so nothing was compared. It sets the level that later runs are held against."
        if self._current.store.has_remote:
            message += " If the remote should have had a level, check that `remote` is right and is mounted."
        return Check(name=GATE, status="warn", message=message), level

    def compare(self, level: AcceptedLevel) -> tuple[Check, AcceptedLevel]:
        past, first, last = self._past, level.runs[0], self._runs[level.last]
        accept = f"run {command('baseline', self._eval_file, flag='accept')}"
        accept += " on the default branch" if self._here.default or self._here.branch else ""
        regrade = command("regrade", self._eval_file, first)
        if (grading := past.grading(first)) == "other_grader":
            message = (
                f"Nothing was compared: the grader has changed since run {first} set the level. Grade that run's "
                f"answers again with {regrade}, if they are still stored. Or, to start from this score, {accept}."
            )
            return Check(name=GATE, status="fail", message=message), level

        usable = (past.of(run) for run in level.runs if past.grading(run) != "other_grader")
        bar = first_known((layer for run in usable for layer in (run.same, run.edited)), len(self._now))
        standing = self._stand(bar, self._now, last.variant != self._current.record.variant)
        compared, before = standing.change.cases, len(past.keys(last.cases))
        if compared < before / 2:
            message = (
                f"Too little was compared: only {compared:,} of the level's {plural(before, 'case')} are still in the "
                f"eval and have a score. To start from this score, {accept}."
            )
            return Check(name=GATE, status="fail", message=message), level

        gap = f"{-100 * standing.change.size + 0:+.1f} points against run {first} on {plural(compared, 'case')}"
        new = int((np.isnan(bar) & ~np.isnan(self._now)).sum())
        doubts = self._doubts(first, last, standing, max(before - compared, 0), new)
        if standing.fell and grading == "old_rules" and not self._lost_more(first):
            message = (
                f"The score is {gap}, which may be only because the built-in graders' rules have changed since. "
                f"To find out, run {regrade}, if that run's answers are still stored. To accept the score, {accept}."
            )
            return Check(name=GATE, status="warn" if self._nightly else "fail", message=message), level
        if standing.fell:
            message = " ".join([f"Regression: {gap}.", *doubts, f"To accept it, {accept}."])
            return Check(name=GATE, status="fail", message=message), level

        said = [f"{'A proven gain' if standing.rose else 'No regression beyond noise'}: {gap}.", *doubts]
        behind = "" if self._here.branch else self._not_the_teams(level)
        if not (self._here.branch or self._here.dirty or behind):
            # A level under older rules gives way to the first run that is no lower, so that the doubt ends.
            higher = standing.rose or (grading == "old_rules" and standing.change.size <= 0)
            runs = [self._id, *level.runs] if higher else [*level.runs, self._id] if new else level.runs
            level = level.model_copy(update={"runs": runs, "last": self._id})
        elif standing.rose:
            said.append(f"The level rises when a commit on the default branch shows the same.{behind}")
        return Check(name=GATE, status="warn" if doubts else "pass", message=" ".join(said)), level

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
        return stand(bar, scores, self._past.clusters, min_drop, alpha, app_changed)

    def _lost_more(self, run_id: str) -> bool:
        return self._stand(self._past.of(run_id).finished, self._past.of(self._id).finished).fell

    def _doubts(self, first: str, last: Run, standing: Standing, gone: int, new: int) -> list[str]:
        """A sentence for each thing that keeps the comparison from being like for like."""
        edited = int(np.isfinite(self._past.of(first).edited).sum())
        regraded = last.grader != self._current.record.grader
        doubts = {
            "The grader has changed, so the level's answers were graded again.": regraded,
            f"Not compared: {plural(gone, 'case')} that the level has and this run removed or could not score.": gone,
            f"Not compared: {plural(new, 'case')} with no level yet.": new,
            f"Held against the score from before an edit: {plural(edited, 'case')}.": edited,
            TOO_FEW: standing.too_few,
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
