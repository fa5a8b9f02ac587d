"""Runs and grades a set of trials in this process, and stores each as it finishes."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evalclimb.apps.conversation.user import FAILED
from evalclimb.core.errors import Outage, Problem, UserOutage
from evalclimb.core.records import Answer, Call, Case
from evalclimb.providers.recorder import Recorder

from ...storage.grades import PartGrade, part_columns
from ...storage.trials import Pool, Stored, calls_row, grade_columns, new_id, total_cost, trial_columns
from .job_loop import OUTAGE, work_through
from .reuse import PartGrading
from .runner import Runner, Slot


class Job(NamedTuple):
    pool: Pool
    case: Case
    repeat: int
    earlier: Stored | None
    answer: Answer | None
    """Set when the trial is stored and only its grade is missing."""
    parts: Mapping[str, PartGrade] = {}
    """The grades that the grader's judges and programs have given that answer, by their fingerprints."""


def pending(runner: Runner, slots: Sequence[Slot]) -> list[Job]:
    """A job for each slot that has no graded trial in the store."""
    held = runner.stored(slots)
    todo = [(slot, one) for slot in slots if not ((one := held.get(slot)) and one.graded)]
    cases = runner.eval.cases
    ungraded = {one.trial: cases[slot.case] for slot, one in todo if one and one.settled}
    answers = {transcript.trial.trial_id: transcript.answer for transcript in runner.transcripts(list(ungraded))}
    parts = runner.stored_parts(ungraded)

    def job(slot: Slot, earlier: Stored | None) -> Job:
        trial_id = earlier.trial.trial_id if earlier else ""
        return Job(slot.pool, cases[slot.case], slot.repeat, earlier, answers.get(trial_id), parts.get(trial_id, {}))

    return [job(*one) for one in todo]


class Shard:
    def __init__(self, runner: Runner, slots: Sequence[Slot]) -> None:
        self._runner, self._context = runner, runner.context
        # Trials that failed before go last, so that a few bad cases do not look like an outage.
        self._queue = sorted(pending(runner, slots), key=lambda job: job.earlier is not None)[::-1]
        self._keys = {pool: runner.usable(pool) for pool in {job.pool for job in self._queue}}
        self._part_keys = self._context.reuse.part_keys(runner.grader)
        self._failures = 0
        self._ungraded: int | None = 0
        """How many answers the grader has failed on. None once it has graded one."""
        self._request_changes: dict[str, set[str]] = {}

    def run(self, label: str, at_once: int) -> None:
        if not self._queue:
            return
        runner, variants = self._runner, {pool.variant for pool in self._keys}
        models = {runner.variant(job.pool.variant).api.model for job in self._queue if not job.answer}
        runner.prepare(*models, runner.eval.settings.user_model if models else None)
        if not (job := self._queue[0]).answer and (model := runner.variant(job.pool.variant).api.model):
            at_once = min(at_once, self._context.gateway.concurrency(model))
        self._context.outlook.begin(len(self._queue))
        warm, runner.warm = variants <= runner.warm, runner.warm | variants
        self._work(label, at_once, warm)

    def _work(self, label: str, at_once: int, warm: bool) -> None:
        work_through(self._context, label, self._queue, self._finish, at_once, warm)

    async def _finish(self, job: Job) -> None:
        if job.answer and job.earlier:
            trial_id, answer, earlier = job.earlier.trial.trial_id, job.answer, job.earlier.trial
            failed_grade = earlier.grade_id if earlier.score is None else None
        else:
            trial_id, answer, failed_grade = *await self._trial(job), None
        failure = answer.error if answer.fault == "provider" else None
        calls = () if job.answer else answer.calls
        if answer.status in ("ok", "refused"):
            judged = await self._grade(job, trial_id, answer, failed_grade)
            calls, failure = (*calls, *judged), judged[-1].error if judged else None
        if not failure:
            user = [answer.conversation.user_usd] if answer.conversation and not job.answer else []
            self._context.outlook.finished(total_cost([*user, *(call.cost_usd for call in calls)]), bool(job.answer))
        self._failures = self._failures + (job.earlier is None) if failure else 0
        if self._failures >= OUTAGE and self._queue:
            what = "at the provider. Check that it is up and that its address (for Claude, ANTHROPIC_BASE_URL) is right"
            if of_user := (failure or "").startswith(FAILED):
                what = "because of the simulated user. Check `simulated_user`, and that its provider is up"
            raise (UserOutage if of_user else Outage)(
                f"{self._failures} trials in a row failed {what}, then run the same command again; "
                "finished trials are kept.",
                f"The last error: {failure}",
            )

    async def _trial(self, job: Job) -> tuple[str, Answer]:
        recorder, trial_id = self._recorder(job), new_id()
        try:
            answer = await self._runner.ask_app(job.pool.variant, job.case, job.repeat, recorder, trial_id)
        except (Problem, asyncio.CancelledError):
            self._abandon(job, recorder)
            raise
        if recorder.notes:
            self._keep_request_changes(job.pool.variant, recorder.notes)
        replaces = job.earlier and job.earlier.trial.trial_id
        columns = trial_columns(job.pool, job.case, answer, recorder.calls)
        own = {"trial_id": trial_id, "replaces": replaces, "repeat": job.repeat, "seconds": self._seconds(recorder)}
        own["reuse_key"] = self._keys[job.pool].trial_key
        row = calls_row(self._runner.run_id, recorder.calls, **columns, **own)
        self._context.journal.add("trials", job.pool.name, row)
        return trial_id, answer

    def _keep_request_changes(self, variant: str, changes: set[str]) -> None:
        if not changes <= (stored := self._request_changes.setdefault(variant, set())):
            note = self._context.store.notes.request_changes(variant)
            stored.update(changes, note.read())
            note.write(sorted(stored))

    def _recorder(self, job: Job) -> Recorder:
        return Recorder(self._context.gateway)

    def _seconds(self, recorder: Recorder) -> float:
        return recorder.seconds

    def _abandon(self, job: Job, recorder: Recorder) -> None:
        """Store the calls of a trial that was stopped, since they were paid for."""
        self._context.keep_calls(self._runner.run_id, "app", f"{job.case.id} (stopped)", recorder)

    async def _grade(self, job: Job, trial_id: str, answer: Answer, replaces: str | None) -> list[Call]:
        """Grade a trial and store the grade. Returns the grader's own calls."""
        runner, recorder, grade_id = self._runner, Recorder(self._context.gateway), new_id()
        paid = PartGrading(job.parts, grade_id)
        try:
            grade = await runner.grade(job.case, answer, recorder, paid=paid)
        except (Problem, asyncio.CancelledError):
            self._context.keep_calls(runner.run_id, "judge", f"{job.case.id} (stopped)", recorder)
            raise
        own: dict[str, object] = {"grade_id": grade_id, "replaces": replaces, "trial_id": trial_id}
        own |= {"grader": runner.grader.fingerprint, "reuse_key": self._keys[job.pool].grade_key}
        if paid.used and (job.parts or runner.grader.fingerprint not in paid.used):
            own |= part_columns(grade_id, {self._part_keys[part]: one for part, one in paid.used.items()})
        row = calls_row(runner.run_id, recorder.calls, **grade_columns(job.case, grade), **own)
        self._context.journal.add("grades", job.pool.name, row)
        if not isinstance(grade, str):
            self._ungraded = None
        elif self._ungraded is not None and replaces is None:
            self._ungraded += 1
            if self._ungraded >= OUTAGE and self._queue:
                raise Outage(
                    f"The grader failed on each of the first {self._ungraded} answers. Mend it, or check its judge, "
                    "then run the same command again; finished trials are kept.",
                    f"The last error: {grade}",
                )
        return recorder.calls
