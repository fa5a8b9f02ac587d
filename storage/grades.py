"""Stored grades of single graders, so that each is paid once: those in a list, and those of answers that are no trials.

A trial has one row in `grades` for the eval's whole grader. Its `parts` column holds what each judge or program in that
said, under the key that this one would have alone. A row with no `parts` is its grader's only part.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from evalclimb.core.records import Call, Grade
from evalclimb.core.text import to_json

from .journal import Journal
from .store import Store


class PartGrade(NamedTuple):
    """One judge's or program's grade of a trial."""

    grade: Grade
    grade_id: str
    """The row that paid for it, and has its calls."""
    first_call: int
    end_call: int | None
    usd: float


def _packed(grade: Grade) -> list[Any]:
    return [grade.score, grade.reason, grade.extracted, grade.answered, grade.metrics, grade.reasons, grade.zeroed]


def _unpacked(fields: Sequence[Any]) -> Grade:
    """Older notes end after `answered`."""
    return Grade(*fields[:6], *map(tuple, fields[6:]))


@lru_cache(maxsize=4096)
def read_metrics(text: str | None) -> Mapping[str, float]:
    """A `metrics` column's value. Most trials have one of a few, and share it."""
    return json.loads(text or "{}")


def metrics_column(metrics: Mapping[str, float]) -> str | None:
    return _metrics_text(tuple(metrics.items())) if metrics else None


@lru_cache(maxsize=4096)
def _metrics_text(items: tuple[tuple[str, float], ...]) -> str:
    return to_json(dict(items))


def part_columns(grade_id: str, parts: Mapping[str, PartGrade]) -> dict[str, object]:
    """The columns that say what a grade was made from. `parts` has each part's grade by its key."""
    reused = [one for one in parts.values() if one.grade_id != grade_id]
    return {
        "parts": to_json({key: [_packed(one.grade), *one[1:]] for key, one in parts.items()}),
        "reuses": sorted({one.grade_id for one in reused}) or None,
        "reused_usd": sum(one.usd for one in reused),
    }


_PARTS = """
SELECT trial_id, k.key, parts, grade_id, coalesce(cost_usd, 0),
    score, reason, extracted, coalesce(answered, true), metrics, reasons, zeroed
FROM {grades} SEMI JOIN wanted USING (trial_id, case_key), (SELECT unnest($keys) AS key) k
WHERE if(parts IS NULL, starts_with(reuse_key, k.key) AND score IS NOT NULL, contains(parts, '"' || k.key))
QUALIFY row_number() OVER (PARTITION BY trial_id, k.key ORDER BY created DESC) = 1
"""


def stored_parts(
    store: Store, pool: str, case_keys: Mapping[str, str], keys: Collection[str]
) -> Iterator[tuple[str, str, PartGrade]]:
    """The latest grade of each trial under each key, or start of a key, with the trial's id and that key.

    `case_keys` has each trial's `Case.key` by the trial's id.
    """
    with store.cursor() as db:
        wanted = {"trial_id": list(case_keys), "case_key": list(case_keys.values())}
        db.register("wanted", pa.table(wanted))  # pyright: ignore[reportUnknownMemberType]
        db.execute(_PARTS.format(grades=store.parts.source("grades", pool)), {"keys": list(keys)})
        while rows := db.fetchmany(2048):
            for trial_id, key, parts, grade_id, usd, *grade, metrics, reasons, zeroed in rows:
                if parts is None:
                    own = _unpacked([*grade, read_metrics(metrics), json.loads(reasons or "{}"), zeroed or ()])
                    yield trial_id, key, PartGrade(own, grade_id, 0, None, usd)
                elif found := [one for name, one in json.loads(parts).items() if name.startswith(key)]:
                    yield trial_id, key, PartGrade(_unpacked(found[0][0]), *found[0][1:])


def reused_calls(parts: str, calls: Mapping[str, Sequence[Call]]) -> tuple[Call, ...]:
    """The calls behind a row's reused parts. `calls` has those of the rows that paid for them, by their ids."""
    places = (one[1:4] for one in json.loads(parts).values())
    return tuple(call for grade_id, first, end in places for call in calls.get(grade_id, ())[first:end])


def keep_grade(journal: Journal, grader: str, key: str, grade: Grade) -> None:
    """Store the grade of an answer that is no trial, such as a probe or a labelled output."""
    journal.add("notes", f"marks-{grader}", {"note": to_json([key, *_packed(grade)])})


def load_grades(store: Store, grader: str) -> dict[str, Grade]:
    notes = (json.loads(text) for (text,) in store.rows("SELECT note FROM {notes}", name=f"marks-{grader}"))
    return {key: _unpacked(fields) for key, *fields in notes}
