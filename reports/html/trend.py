"""The trend page of an eval's nightly runs."""

from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from evalclimb.core.text import iso
from evalclimb.stats.alarms.regression import NightlyResult

from ..formats import dollars, duration, moment, percent, points, words
from ..views.charts import SCORE, Axis, Chart, Point, Series, chart
from .render import write_page

_SHOWN_NIGHTS = 180
_DAY = 86_400


class NightRow(NamedTuple):
    started: str
    outcome: str
    tone: str
    result: NightlyResult | None
    """None for an outage."""
    change: str = ""


def write_trend(path: Path, history: Sequence[NightlyResult | datetime], reports: Collection[str]) -> Path:
    """`history` is oldest first, with a time for each outage. `reports` holds the runs whose report is not pruned."""
    nights = [one for one in history if isinstance(one, NightlyResult)][-_SHOWN_NIGHTS:]
    rows = [_row(one) for one in reversed(history[-_SHOWN_NIGHTS:])]
    draft = write_page(
        path.with_name(f".{path.name}"),
        "trend.html",
        name=nights[-1].provenance.eval if nights else "",
        last=nights[-1] if nights else None,
        rows=rows,
        reports=reports,
        score=_score_chart(nights),
        cost=_line(nights, Axis("Cost per 1,000 trials", dollars, include=[0]), _cost_per_thousand),
        latency=_line(nights, Axis("Time per trial", duration, include=[0]), lambda one: one.seconds_per_trial),
    )
    return draft.replace(path)


def _row(one: NightlyResult | datetime) -> NightRow:
    if isinstance(one, datetime):
        return NightRow(iso(one), "outage", "warn", None)
    night = one.night
    tone = "bad" if night.low else "good" if night.outcome in ("steady", "improved", "recovered") else "plain"
    return NightRow(one.provenance.started, night.outcome, tone, one, "" if night.drop is None else points(-night.drop))


def _cost_per_thousand(one: NightlyResult) -> float | None:
    return one.cost_per_trial and 1000 * one.cost_per_trial


def _day(one: NightlyResult) -> float:
    return datetime.fromisoformat(one.provenance.started).timestamp() / _DAY


def _dates(nights: Sequence[NightlyResult]) -> Axis:
    first, last = _day(nights[0]), _day(nights[-1])
    steps = min(len(nights) - 1, 4)
    places = [_day(nights[round((len(nights) - 1) * n / max(steps, 1))]) for n in range(steps + 1)]
    form = "%d %b" if last - first >= max(steps, 1) - 0.5 else "%H:%M"
    return Axis("Night (UTC)", ticks={at: f"{datetime.fromtimestamp(at * _DAY, UTC):{form}}" for at in places})


def _score_chart(nights: Sequence[NightlyResult]) -> Chart | None:
    if not (scored := [one for one in nights if one.score.cases]):
        return None

    def point(one: NightlyResult) -> Point:
        marked = one.night.alarm or one.night.outcome in ("model_changed", "edited", "accepted")
        title = f"{moment(one.provenance.started)}: {percent(one.score.mean)}. {one.night.summary}"
        return Point(_day(one), one.score.mean, label=words(one.night.outcome) if marked else "", title=title)

    series = [
        Series("", [point(one) for one in scored], dots="none", tone="blue"),
        Series("No alarm", [point(one) for one in scored if not one.night.low], line=False, tone="blue"),
        Series("Low", [point(one) for one in scored if one.night.low], line=False, tone="red"),
    ]
    # Left to its own range, the chart would draw a change of one point as a cliff.
    room = SCORE._replace(include=[scored[0].score.low, scored[0].score.high])
    return chart("Score by night", series, x=_dates(scored), y=room)


def _line(nights: Sequence[NightlyResult], y: Axis, value: Callable[[NightlyResult], float | None]) -> Chart | None:
    places = [
        Point(_day(one), height, title=f"{moment(one.provenance.started)}: {y.show(height)}")
        for one in nights
        if (height := value(one))
    ]
    return chart(f"{y.label} by night", [Series("", places)], x=_dates(nights), y=y) if places else None
