"""A climb's rounds as charts and diffs. These are search scores, which selection inflates."""

from collections.abc import Callable
from typing import NamedTuple

from ..core.results import ClimbResult, Level
from .charts import SCORE, Axis, Band, Chart, Point, Series, Tone, chart, steps
from .formats import dollars, duration, percent


class Stop(NamedTuple):
    """A version that the climb adopted."""

    round: int
    name: str
    setup: str
    level: Level


def adopted_path(result: ClimbResult) -> list[Stop]:
    kept = [
        Stop(one.number, f"Round {one.number}", one.setup, one.level)
        for one in result.rounds
        if one.decision == "kept" and one.level
    ]
    return [Stop(0, "Baseline", result.provenance.setup, result.start), *kept]


def round_chart(result: ClimbResult) -> Chart | None:
    """The incumbent's train and test scores, over the band that noise alone could explain."""
    if not result.rounds:
        return None
    last = max(one.number for one in result.rounds)
    path = [(stop.round, stop.level) for stop in adopted_path(result)]
    dropped = [(one.number, one.level) for one in result.rounds if one.decision != "kept" and one.level]
    series: list[Series] = []
    sides: tuple[tuple[str, Tone], ...] = (("train", "orange"), ("test", "blue"))
    for side, tone in sides:
        if kept := _points(path, side):
            series += [
                Series("", steps(kept, last), dots="none", tone=tone),
                Series("", _points(dropped, side), line=False, dots="hollow", tone=tone),
                Series(side.capitalize(), kept, line=False, tone=tone),
            ]
    start, reach = result.start, result.noise.detectable_gain
    middle = start.train if start.test is None else start.test
    band = Band("Within noise of the baseline", [(at, middle - reach, middle + reach) for at in (0, last)])
    return chart("Train and test score by round", series, x=Axis("Round", whole=True), y=SCORE, band=band)


def _points(levels: list[tuple[int, Level]], side: str) -> list[Point]:
    scores = [(number, level.train if side == "train" else level.test) for number, level in levels]
    return [Point(n, score, title=f"Round {n}, {side}: {percent(score)}") for n, score in scores if score is not None]


def tradeoff_chart(result: ClimbResult) -> Chart | None:
    """For a cost or latency goal: train score against that goal along the adopted path."""
    if result.goal == "quality":
        return None
    cost = result.goal == "cost"
    show: Callable[[float], str] = dollars if cost else duration

    def point(level: Level, label: str, title: str) -> list[Point]:
        x = level.cost_usd if cost else level.seconds
        hover = f"{title}: {percent(level.train)} at {show(x or 0)}"
        return [] if x is None else [Point(x, level.train, label=label, title=hover)]

    path = [p for stop in adopted_path(result) for p in point(stop.level, stop.name, f"{stop.name}, {stop.setup}")]
    others = [one for one in result.rounds if one.decision != "kept"]
    tried = [p for one in others if one.level for p in point(one.level, "", f"Round {one.number}, {one.setup}")]
    if not path:
        return None
    return chart(
        f"Train score against {result.goal} along the adopted path",
        [
            Series("Tried and dropped", tried, line=False, dots="hollow", tone="grey"),
            Series("Adopted", path, tone="blue"),
        ],
        x=Axis(f"{result.goal.capitalize()} per trial", show, include=[0]),
        y=SCORE._replace(label="Train score"),
    )


def diff_lines(diff: str) -> list[tuple[str, str]]:
    """Each line with its tone. A removed `-- x` looks like a file header, so headers are known by what follows."""
    lines = diff.removesuffix("\n").split("\n")
    tones = [{"+": "good", "-": "bad", "@": "muted"}.get(line[:1], "") for line in lines]
    for n in range(len(lines) - 2):
        if lines[n].startswith("--- ") and lines[n + 1].startswith("+++ ") and lines[n + 2].startswith("@@"):
            tones[n] = tones[n + 1] = "muted"
    return list(zip(tones, lines, strict=True))
