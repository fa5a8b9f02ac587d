"""The cases that flipped, night by night and over all nights."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evalclimb.core.records import Case
from evalclimb.stats.alarms.regression import Flip, NightlyResult

from ...formats import preview
from ..case_data import case_texts

_RECENT_NIGHTS = 14
_ON_A_RECENT_NIGHT, _AFTER_AN_ALARM, _ON_OTHER_NIGHTS = 20, 10, 3
"""How many of a night's flips the trend lists. The night's own report has them all."""
_MOST_OFTEN = 10


class Wanted(NamedTuple):
    """A flip that the page lists."""

    night: NightlyResult
    flip: Flip


class FlipTexts(NamedTuple):
    """What the store holds on the flips that the page lists."""

    cases: Mapping[tuple[str, str], Case] = {}
    """By the fingerprint of the cases, and the case's id."""
    answers: Mapping[tuple[str, str], Sequence[str]] = {}
    """A case's worst and its best answer, by the ids of the run and the case."""


class FlipRow(NamedTuple):
    case_id: str
    input: str
    before: float
    now: float
    was: str
    answer: str


class Unsteady(NamedTuple):
    """A case that has flipped more than once."""

    last: Wanted
    times: int
    nights: int


def earlier_run(night: NightlyResult) -> str | None:
    """The run that a night's answers are shown beside: the latest of those that it was held against."""
    return night.night.reference[-1] if night.night.reference else None


def listed(nights: Sequence[NightlyResult]) -> dict[str, list[Wanted]]:
    """The flips that the page lists for each night, by its run's id."""
    recent = {one.run_id for one in nights[-_RECENT_NIGHTS:]}

    def most(one: NightlyResult) -> int:
        return _ON_A_RECENT_NIGHT if one.run_id in recent else _AFTER_AN_ALARM if one.night.alarm else _ON_OTHER_NIGHTS

    return {one.run_id: [Wanted(one, flip) for flip in one.flipped[: most(one)]] for one in nights}


def most_often(nights: Sequence[NightlyResult]) -> list[Unsteady]:
    """A case that stays broken is flipped on every night of that fall, which counts as one time."""
    times, total, last = Counter[str](), Counter[str](), dict[str, Wanted]()
    standing = set[tuple[str, bool]]()
    for night in nights:
        tonight = {(flip.case_id, flip.now < flip.before) for flip in night.flipped}
        times.update(case_id for case_id, _ in tonight - standing)
        total.update(case_id for case_id, _ in tonight)
        last |= {flip.case_id: Wanted(night, flip) for flip in night.flipped}
        standing = tonight
    ranked = sorted((name for name in times if times[name] > 1), key=lambda name: (-times[name], -total[name], name))
    return [Unsteady(last[name], times[name], total[name]) for name in ranked[:_MOST_OFTEN]]


def flip_row(wanted: Wanted, texts: FlipTexts) -> FlipRow:
    """A case that broke shows its best answer before and its worst now. One that was mended shows the reverse."""
    night, flip = wanted
    case, broke = texts.cases.get((night.provenance.cases, flip.case_id)), flip.now < flip.before
    was = texts.answers.get((earlier_run(night) or "", flip.case_id), ("", ""))[broke]
    answer = texts.answers.get((night.run_id, flip.case_id), ("", ""))[not broke]
    asked = preview(case_texts(case)[0], 100) if case else ""
    return FlipRow(flip.case_id, asked, flip.before, flip.now, preview(was, 40), preview(answer, 40))
