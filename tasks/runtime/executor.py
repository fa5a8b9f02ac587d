"""The executor: requests go in, and graded trials come out, from the store or by running what it lacks."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from evalclimb.apps import check_snapshot
from evalclimb.core.errors import Outage, Unfinished
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.records import Answer, Case, Grade, Trial
from evalclimb.graders.base import BaseGrader
from evalclimb.graders.validation.agreement import answer_key
from evalclimb.providers.recorder import Recorder

from ...storage.grades import PartGrade, keep_grade, load_grades
from ...storage.trials import Pool
from .context import RunContext
from .job_loop import OUTAGE, work_through
from .live_check import check_stored
from .reuse import PartGrading
from .runner import Runner, Slot, Subject
from .shard import Shard


class GradeRequest(NamedTuple):
    """A request to grade an answer that is no trial, such as a probe, a labelled output or a second opinion."""

    grader: BaseGrader
    case: Case
    answer: Answer
    take: int = 0
    """Different takes never share a stored grade."""

    def key(self, grader: str) -> str:
        """Its key under the fingerprint of its grader, or of one part of that."""
        return fingerprint(grader, self.case.key, self.case.id, answer_key(self.answer), self.take)


class Executor(Runner):
    def __init__(self, context: RunContext, run_id: str, subject: Subject) -> None:
        super().__init__(context, run_id, subject)
        self.used: dict[Slot, Trial] = {}
        """Every trial that the run has used."""

    def pool(self, variant_id: str, fresh: bool = False) -> Pool:
        """The variant's trials that all runs share or, if `fresh`, this run's own."""
        return Pool(variant_id, self.run_id if fresh else None)

    def every_slot(self, pool: Pool) -> list[Slot]:
        numbers = self.subject.part or range(len(self.eval.cases))
        return [Slot(pool, n, r) for r in range(self.eval.settings.repeats) for n in numbers]

    def trials(self, slots: Sequence[Slot], label: str) -> list[Trial]:
        """One trial for each slot. Within a run, asking again gives the same trial, even a failed one."""
        context, store = self.context, self.context.store
        if missing := [slot for slot in dict.fromkeys(slots) if slot not in self.used]:
            pools = sorted({slot.pool for slot in missing}, key=lambda pool: pool.name)
            with ExitStack() as locks:
                for pool in pools:
                    if not locks.enter_context(store.lock(pool.name, wait=False)):
                        context.console.say("Another run is working on the same trials. Waiting, to use its results.")
                        locks.enter_context(store.lock(pool.name))
                for pool in pools:
                    check_stored(self, pool, missing)
                context.afford(lambda: self._run(missing, label))
                check_snapshot(self.eval)
                found = self.stored(missing)
            if len(found) < len(missing) or store.was_emptied(self.run_id):
                store.create()  # The rows that were written since are in a bare folder.
                gone = f"Trials of this run are gone from the store in {store.folder}, as after `git clean -x`."
                raise Unfinished(f"{gone} Run the command again.")
            self.use((slot, found[slot].trial) for slot in missing)
        return [self.used[slot] for slot in slots]

    def use(self, trials: Iterable[tuple[Slot, Trial]]) -> None:
        """Make stored trials this run's. A lost one counts 0 only on the metrics that its case could have had."""
        for slot, trial in trials:
            if trial.lost and self.grader.metric_names:
                own = self.grader.metrics_for(self.eval.cases[slot.case])
                trial = replace(trial, not_for=tuple(name for name in self.grader.metric_names if name not in own))
            self.used[slot] = trial

    def _run(self, slots: Sequence[Slot], label: str) -> None:
        settings = self.eval.settings
        if self.subject.batched:
            from .batched import BatchedShard

            BatchedShard(self, slots).run(label, settings.concurrency)
        elif settings.dask:
            from .cluster import run_on_cluster

            run_on_cluster(self, settings.dask, slots, label)
        else:
            Shard(self, slots).run(label, settings.concurrency)

    def grades(self, requests: Sequence[GradeRequest], label: str) -> list[Grade | str]:
        """A grade, or the grader's error, for each request. What judges and programs say is stored."""
        return self.context.afford(lambda: self._grade_missing(requests, label))

    def _grade_missing(self, requests: Sequence[GradeRequest], label: str) -> list[Grade | str]:
        context, keys = self.context, [request.key(request.grader.fingerprint) for request in requests]
        graders = {one.grader.fingerprint: one.grader for one in requests}
        part_keys = {name: context.reuse.part_keys(grader) for name, grader in graders.items()}
        stored: dict[str, Grade] = {}
        for name in (by_part := {name for own in part_keys.values() for name in own.values()}):
            stored |= load_grades(context.store, name)
        grades: dict[str, Grade | str] = {}
        # Older stores have a list's grade as a whole.
        for name in {context.reuse.grade_key(self.eval, one) for one in graders if part_keys[one]} - by_part:
            grades |= load_grades(context.store, name)
        todo = {key: request for key, request in zip(keys, requests, strict=True) if key not in grades}
        failures = 0

        async def grade_one(key: str) -> None:
            nonlocal failures
            request, recorder = todo[key], Recorder(context.gateway)
            stored_under = part_keys[request.grader.fingerprint]
            own = {part: request.key(part) for part in stored_under}
            known = {part: PartGrade(stored[name], "stored", 0, 0, 0) for part, name in own.items() if name in stored}
            paid = PartGrading(known)
            try:
                grade = grades[key] = await self.grade(request.case, request.answer, recorder, request.grader, paid)
            finally:
                context.keep_calls(self.run_id, "judge", f"{request.case.id} ({label})", recorder)
                for part, one in paid.used.items():
                    if not one.grade_id:
                        keep_grade(context.journal, stored_under[part], own[part], one.grade)
            if recorder.calls or not known:
                failures = failures + 1 if recorder.calls and recorder.calls[-1].error else 0
            if failures >= min(OUTAGE, max(len(todo), 2)):
                raise Outage(
                    f"{failures} calls to the judge failed in a row. Check the grader's settings and that the "
                    "provider is up, then run the same command again; finished grades are kept.",
                    f"The last error: {grade}",
                )

        if any(one.key(part) not in stored for one in todo.values() for part in part_keys[one.grader.fingerprint]):
            self.prepare()
        if todo:
            work_through(context, label, list(todo), grade_one, self.eval.settings.concurrency)
        return [grades[key] for key in keys]
