"""Grades stored answers again with a grader that is plain code."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NoReturn

from evalclimb.core.errors import GraderFailed
from evalclimb.core.records import Case, Grade, Json, Transcript, Trial
from evalclimb.graders.base import BaseGrader

from ...storage.store import Store
from ...storage.trials import transcripts


class _NoModel:
    async def send(self, request: Json) -> NoReturn:
        raise AssertionError("a code grader called a model")


def rescore(store: Store, run_id: str, grader: BaseGrader, trials: Mapping[Trial, Case]) -> dict[str, Grade]:
    """The grader's grade for each of a run's trials, by trial id. One that is pruned or cannot be graded has none."""

    async def grade() -> dict[str, Grade]:
        grades: dict[str, Grade] = {}
        for one in transcripts(store, run_id, list(trials)):
            with suppress(GraderFailed):
                if not _pruned(one):
                    grades[one.trial.trial_id] = await grader.grade(trials[one.trial], one.answer, _NoModel())
        return grades

    with ThreadPoolExecutor(1) as thread:  # The caller's thread may have a loop of its own, as in a notebook.
        return thread.submit(asyncio.run, grade()).result()


def _pruned(transcript: Transcript) -> bool:
    """A pruned trial comes back with nothing. An answer that really was empty still has its grade's reason."""
    answer = transcript.answer
    return not (answer.output or answer.tool_calls or answer.files or answer.calls or transcript.reason)
