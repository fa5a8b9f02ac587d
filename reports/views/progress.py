"""A climb's rounds as charts and diffs. These are search scores, which selection inflates."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from evalclimb.core.results import ClimbResult, Level

from ..formats import dollars, duration, percent
from .charts import SCORE, Axis, Band, Chart, Point, Series, Tone, chart


class Version(NamedTuple):
    """A version that the climb measured."""

    round: int
    name: str
    setup: str
    level: Level


def _versions(result: ClimbResult, kept: bool) -> list[Version]:
    return [
        Version(one.number, f"Round {one.number}", one.setup, one.level)
        for one in result.rounds
        if one.level and (one.decision == "kept") == kept
    ]


def adopted_path(result: ClimbResult) -> list[Version]:
    return [Version(0, "Baseline", result.provenance.setup, result.start), *_versions(result, kept=True)]


def round_chart(result: ClimbResult) -> Chart | None:
    """The incumbent's train and test scores, over the band that noise alone could explain."""
    if not result.rounds:
        return None
    last = max(one.number for one in result.rounds)
    path, dropped = adopted_path(result), _versions(result, kept=False)
    series: list[Series] = []
    splits: tuple[tuple[str, Tone], ...] = (("train", "orange"), ("test", "blue"))
    for split, tone in splits:
        if kept := _points(path, split):
            # The line holds each score until the next one, and the last one to the end.
            steps = [Point(x, one.y) for one, after in pairwise([*kept, Point(last, 0)]) for x in (one.x, after.x)]
            series += [
                Series("", steps, dots="none", tone=tone),
                Series("", _points(dropped, split), line=False, dots="hollow", tone=tone),
                Series(split.capitalize(), kept, line=False, tone=tone),
            ]
    start = result.start
    band = _noise_band(result, start.train if start.test is None else start.test, last)
    metric = result.details.metric
    title, y = f"Train and test {metric or 'score'} by round", SCORE._replace(label=metric or SCORE.label)
    return chart(title, series, x=Axis("Round", whole=True), y=y, band=band)


def _noise_band(result: ClimbResult, score: float, until: float, since: float = 0) -> Band:
    """The baseline's score, give or take the detectable gain. It keeps the axis from magnifying mere noise."""
    reach = result.noise.detectable_gain
    return Band("Within noise of the baseline", [(at, score - reach, score + reach) for at in (since, until)])


def _points(versions: list[Version], split: str) -> list[Point]:
    scores = [(number, level.train if split == "train" else level.test) for number, _, _, level in versions]
    return [Point(n, score, title=f"Round {n}, {split}: {percent(score)}") for n, score in scores if score is not None]


def tradeoff_chart(result: ClimbResult) -> Chart | None:
    """For a cost or latency goal: train score against that goal along the adopted path."""
    if result.goal == "quality":
        return None
    cost = result.goal == "cost"
    show: Callable[[float], str] = dollars if cost else duration

    def plot(version: Version, label: str = "", detail: str = "") -> Point | None:
        x, score = version.level.cost_usd if cost else version.level.seconds, version.level.train
        if x is None:
            return None
        title = f"{version.name}: {percent(score)}, {show(x)}. {version.setup}"
        return Point(x, score, label=label, title=title, detail=detail)

    versions = adopted_path(result)
    new_setups = [now if now != before else "" for before, now in pairwise(["", *(one.setup for one in versions)])]
    path = [point for one, setup in zip(versions, new_setups, strict=True) if (point := plot(one, one.name, setup))]
    tried = [point for one in _versions(result, kept=False) if (point := plot(one))]
    if not path:
        return None
    wide = max(one.x for one in path) > 5 * min(one.x for one in path) > 0  # Or the cheap ones would overlap.
    label = f"{result.goal.capitalize()} per trial" + ", log scale" * wide
    dropped = Series("Tried and dropped", tried, line=False, dots="hollow", tone="grey")
    return chart(
        f"Train score against {result.goal} along the adopted path",
        [dropped, Series("Adopted", path, tone="blue")],
        x=Axis(label, show, log=wide, include=[] if wide else [0]),
        y=SCORE._replace(label=f"Train {result.details.metric or 'score'}"),
        band=_noise_band(result, result.start.train, math.inf, -math.inf),
    )


def diff_lines(diff: str) -> list[tuple[str, str]]:
    """Each line with its tone. A removed `-- x` looks like a file header, so headers are known by what follows."""
    lines = diff.removesuffix("\n").split("\n")
    tones = [{"+": "good", "-": "bad", "@": "muted"}.get(line[:1], "") for line in lines]
    for n in range(len(lines) - 2):
        if lines[n].startswith("--- ") and lines[n + 1].startswith("+++ ") and lines[n + 2].startswith("@@"):
            tones[n] = tones[n + 1] = "muted"
    return list(zip(tones, lines, strict=True))
