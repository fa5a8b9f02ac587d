"""Grades stored answers again for free: with plain code, and with what judges and programs have already said."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NoReturn

from evalclimb.core.errors import GraderFailed
from evalclimb.core.records import Case, Grade, Json, Transcript, Trial
from evalclimb.graders.base import BaseGrader, Expense

from ...storage.store import Store
from ...storage.trials import paid_parts, transcripts
from ..runtime.reuse import grade_prefix, paid_parts_of


class _NoModel:
    async def send(self, request: Json) -> NoReturn:
        raise AssertionError("a code grader called a model")


def rescore(store: Store, run_id: str, grader: BaseGrader, trials: Mapping[Trial, Case]) -> dict[str, Grade]:
    """The grader's grade for each of a run's trials, by trial id.

    One has none if it is pruned, cannot be graded, or needs a judge's or a program's grade that is not stored.
    """
    keys = [grade_prefix(part.fingerprint) for part in paid_parts_of(grader)]
    paid = paid_parts(store, run_id, trials, keys) if keys else {}

    async def grade_part(one: Transcript, part: BaseGrader) -> Grade:
        if part.expense == Expense.CODE:
            return await part.grade(trials[one.trial], one.answer, _NoModel())
        stored = paid.get(one.trial.trial_id, {}).get(grade_prefix(part.fingerprint))
        if not (grade := stored and part.restored(trials[one.trial], stored.grade)):
            raise GraderFailed("Its grade is not stored.")
        return grade

    async def grade() -> dict[str, Grade]:
        grades: dict[str, Grade] = {}
        for one in transcripts(store, run_id, list(trials)):
            with suppress(GraderFailed):
                if not _pruned(one):
                    grades[one.trial.trial_id] = await grader.compose(trials[one.trial], partial(grade_part, one))
        return grades

    with ThreadPoolExecutor(1) as thread:  # The caller's thread may have a loop of its own, as in a notebook.
        return thread.submit(asyncio.run, grade()).result()


def _pruned(transcript: Transcript) -> bool:
    """A pruned trial comes back with nothing. An answer that really was empty still has its grade's reason."""
    answer = transcript.answer
    return not (answer.output or answer.tool_calls or answer.files or answer.calls or transcript.reason)
