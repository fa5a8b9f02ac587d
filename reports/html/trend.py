"""The trend page of an eval's nightly runs."""

from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from evalclimb.core.results import Estimate
from evalclimb.core.text import iso
from evalclimb.stats.alarms.regression import Night, NightlyResult

from ..formats import dollars, duration, interval, moment, percent, points, words
from ..views.changes.flips import FlipTexts, Wanted, flip_row, listed, most_often
from ..views.charts import SCORE, Axis, Band, Chart, Point, Series, chart
from ..views.index import night_tone
from ..views.metrics import levels
from ..views.sides import address
from .render import replace_page

_SHOWN_NIGHTS = 366
_DAY = 86_400


class NightRow(NamedTuple):
    started: str
    outcome: str
    tone: str
    result: NightlyResult | None
    """None for an outage."""
    change: str = ""
    broke: int = 0
    """How many of its flipped cases fell."""


def write_trend(
    path: Path,
    history: Sequence[NightlyResult | datetime],
    reports: Collection[str],
    read: Callable[[Sequence[Wanted]], FlipTexts] = lambda _: FlipTexts(),
) -> Path:
    """`history` is oldest first, with a time for each outage. `reports` holds the runs whose report is on disk.

    `read` is asked once for the inputs and answers of the flips that the page lists.
    """
    nights = [one for one in history if isinstance(one, NightlyResult)][-_SHOWN_NIGHTS:]
    by_night, unsteady = listed(nights), most_often(nights)
    texts = read([*(one for flips in by_night.values() for one in flips), *(one.last for one in unsteady)])
    return replace_page(
        path,
        "trend.html",
        name=nights[-1].provenance.eval if nights else "",
        last=nights[-1] if nights else None,
        rows=[_row(one) for one in reversed(history[-_SHOWN_NIGHTS:])],
        left_out=max(len(history) - _SHOWN_NIGHTS, 0),
        reports=reports,
        address=address,
        flips={run_id: [flip_row(one, texts) for one in flips] for run_id, flips in by_night.items()},
        unsteady=[(one, flip_row(one.last, texts)) for one in unsteady],
        score=_score_chart(nights, None),
        metrics=[_score_chart(nights, name) for name in (nights[-1].metrics if nights else ())],
        last_metrics=levels(nights[-1].metrics) if nights else None,
        reliability=_reliability_chart(nights),
        cost=_line(nights, Axis("Cost per 1,000 trials", dollars, include=[0]), _cost_per_thousand),
        latency=_line(nights, Axis("Time per trial", duration, include=[0]), lambda one: one.seconds_per_trial),
    )


def _row(one: NightlyResult | datetime) -> NightRow:
    if isinstance(one, datetime):
        return NightRow(iso(one), "outage", "warn", None)
    night = one.night
    tone, drop = night_tone(night.outcome, bool(night.low)), (night.score or night).drop
    broke = sum(flip.now < flip.before for flip in one.flipped)
    return NightRow(one.provenance.started, night.outcome, tone, one, "" if drop is None else points(-drop), broke)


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


def _score_chart(nights: Sequence[NightlyResult], metric: str | None) -> Chart | None:
    """The score or one metric, marked by its own findings. A metric that alarms do not cover has none."""
    scores = ((one, one.metrics.get(metric) if metric else one.score) for one in nights)
    if not (scored := [(one, score, one.night.of(metric)) for one, score in scores if score and score.cases]):
        return None

    def point(one: NightlyResult, score: Estimate, night: Night | None) -> Point:
        marked = night and (night.alarm or night.outcome in ("model_changed", "edited", "accepted"))
        stated = f"{moment(one.provenance.started)}: {percent(score.mean)} ({interval(score)})."
        label, title = words(night.outcome) if night and marked else "", f"{stated} {night.summary if night else ''}"
        return Point(_day(one), score.mean, label=label, title=title)

    plotted = [(point(one, score, night), bool(night and night.low)) for one, score, night in scored]
    series = [
        Series("", [one for one, _ in plotted], dots="none", tone="blue"),
        Series("No alarm", [one for one, low in plotted if not low], line=False, tone="blue"),
        Series("Low", [one for one, low in plotted if low], line=False, tone="red"),
    ]
    band = Band("95% interval", [(_day(one), score.low, score.high) for one, score, _ in scored])
    y = SCORE._replace(label=metric or "Score")
    return chart(f"{y.label} by night", series, x=_dates([one for one, _, _ in scored]), y=y, band=band)


def _reliability_chart(nights: Sequence[NightlyResult]) -> Chart | None:
    """pass^k for the last night's number of repeats."""
    if not nights or (k := len(nights[-1].pass_k)) < 2:
        return None
    known = [(one, one.pass_k[k - 1]) for one in nights if len(one.pass_k) >= k and one.pass_k[k - 1].cases]
    places = [
        Point(_day(one), at.mean, title=f"{moment(one.provenance.started)}: {percent(at.mean)}") for one, at in known
    ]
    band = Band("95% interval", [(_day(one), at.low, at.high) for one, at in known])
    y = SCORE._replace(label=f"pass^{k}")
    return chart(f"{y.label} by night", [Series("", places)], x=_dates(nights), y=y, band=band) if known else None


def _line(nights: Sequence[NightlyResult], y: Axis, value: Callable[[NightlyResult], float | None]) -> Chart | None:
    places = [
        Point(_day(one), height, title=f"{moment(one.provenance.started)}: {y.show(height)}")
        for one in nights
        if (height := value(one))
    ]
    return chart(f"{y.label} by night", [Series("", places)], x=_dates(nights), y=y) if places else None
