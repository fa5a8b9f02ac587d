"""Where a chart's points and labels go. `charts.html` draws them as inline SVG:

    view = chart(
        "Score against cost",
        [Series("Sonnet", [Point(0.01, 0.8, low=0.72, high=0.86, label="low"), Point(0.03, 0.9, label="high")])],
        x=Axis("Cost per trial", dollars, log=True),
        y=SCORE,
        band=Band("Noise", [(0.01, 0.7, 0.9), (0.03, 0.7, 0.9)]),
    )
    {% import "parts/charts.html" as draw %} {{ draw.chart(view) }}

Positions are percentages of the plot, so a chart fills any width while its text keeps its size.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from evalclimb.core.results import Estimate

from ..formats import MISSING, interval, percent, points

Tone = Literal["blue", "orange", "green", "purple", "red", "grey"]
Align = Literal["start", "middle", "end"]
_TONES: tuple[Tone, ...] = ("blue", "orange", "green", "purple", "red", "grey")


class Point(NamedTuple):
    x: float
    y: float
    low: float | None = None
    high: float | None = None
    label: str = ""
    """Printed beside the point. Keep it short."""
    title: str = ""
    """Shown on hover."""
    detail: str = ""
    """Follows the label, on screens that have room for it."""


class Series(NamedTuple):
    name: str
    """For the legend, which leaves out a series without one."""
    points: Sequence[Point]
    line: bool = True
    dots: Literal["solid", "hollow", "none"] = "solid"
    tone: Tone | None = None
    """By default, the next colour."""


class Band(NamedTuple):
    name: str
    points: Sequence[tuple[float, float, float]]
    """x, low and high. An infinite x reaches the end of the axis."""


class Axis(NamedTuple):
    label: str
    show: Callable[[float], str] = "{:g}".format
    log: bool = False
    """Ignored when a value is zero, as the cost of a local model is."""
    whole: bool = False
    """Ticks fall on whole numbers only, and the axis ends at the data."""
    ticks: Mapping[float, str] | None = None
    """Named positions, such as dates or efforts, in place of round numbers."""
    include: Sequence[float] = ()
    """Values to cover besides the data, such as zero."""
    within: tuple[float, float] = (-math.inf, math.inf)


def _round_figures(show: Callable[[float], str]) -> Callable[[float], str]:
    return lambda value: show(value).replace(".0", "")


SCORE = Axis("Score", _round_figures(percent), within=(0, 1))
WHOLE_SCORE = SCORE._replace(include=(0, 1))
GAIN = Axis("Gain in points", _round_figures(points), within=(-1, 1))


class Scale:
    """Maps an axis's values to 0..100."""

    def __init__(self, axis: Axis, values: Sequence[float], inset: float = 0) -> None:
        values = [value for value in (*values, *axis.include, *(axis.ticks or ())) if math.isfinite(value)] or [0]
        low, high = max(min(values), axis.within[0]), min(max(values), axis.within[1])
        self.log, self.inset = axis.log and low > 0, inset
        if axis.ticks:
            ticks = sorted(axis.ticks)
        else:
            ticks = _log_ticks(low, high) if self.log else _round_ticks(low, high, axis.whole)
            ticks = [t for t in ticks if axis.within[0] <= t <= (high if axis.whole else axis.within[1])]
        self.low, self.high = min([low, *ticks]), max([high, *ticks])
        self.ticks = [(self(tick), axis.ticks[tick] if axis.ticks else axis.show(tick)) for tick in ticks]

    def __call__(self, value: float) -> float:
        value, low, high = min(max(value, self.low), self.high), self.low, self.high
        if low == high:
            return 50
        share = math.log(value / low) / math.log(high / low) if self.log else (value - low) / (high - low)
        return round(self.inset + share * (100 - 2 * self.inset), 2)


def _round_ticks(low: float, high: float, whole: bool) -> list[float]:
    if high - low < 1e-12 and not whole:
        pad = abs(low) * 0.1 or 0.1
        low, high = low - pad if low else 0, high + pad
    rough = max((high - low) / (12 if whole else 5), 1 if whole else 0)
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.999)
    return [round(n * step, 12) for n in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    factors = (1, 2, 5) if high / low <= 30 else (1,)
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    ticks = [float(f"{factor}e{power}") for power in powers for factor in factors]
    return [t for t in ticks if max(t for t in ticks if t <= low) <= t <= min(t for t in ticks if t >= high)]


class Dot(NamedTuple):
    x: float
    y: float
    whisker: tuple[float, float] | None
    label: str
    detail: str
    below: bool
    align: Align
    title: str


class Trace(NamedTuple):
    series: Series
    tone: Tone
    path: str
    dots: list[Dot]


class Chart(NamedTuple):
    title: str
    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    traces: list[Trace]
    band_name: str
    band_path: str


def chart(title: str, series: Sequence[Series], *, x: Axis, y: Axis, band: Band | None = None) -> Chart:
    """Lines and points with intervals, over an optional band. `title` is what a screen reader says."""
    plotted = [point for one in series for point in one.points]
    edges = band.points if band else ()
    across = Scale(x, [point.x for point in plotted] + [edge[0] for edge in edges], inset=3)
    heights = [value for point in plotted for value in (point.y, point.low, point.high) if value is not None]
    up = Scale(y, heights + [value for edge in edges for value in edge[1:]])

    def down(value: float) -> float:
        return round(100 - up(value), 2)

    def path(corners: Sequence[tuple[float, float]]) -> str:
        return " ".join(f"{across(at)},{down(height)}" for at, height in corners)

    labelled: list[Dot] = []

    def dot(one: Series, n: int) -> Dot:
        point = one.points[n]
        at, height = across(point.x), down(point.y)
        whisker = None if point.low is None or point.high is None else (down(point.low), down(point.high))
        hover = point.title or f"{x.ticks.get(point.x, '') if x.ticks else x.show(point.x)}: {y.show(point.y)}"
        joined = one.points[max(n - 1, 0) : n + 2] if one.line else ()
        below, align = _off_the_line(point, joined, at, height)
        return _clear_of(labelled, Dot(at, height, whisker, point.label, point.detail, below, align, hover))

    def trace(one: Series, tone: Tone) -> Trace:
        return Trace(one, tone, path([p[:2] for p in one.points]), [dot(one, n) for n in range(len(one.points))])

    traces = [trace(one, one.tone or _TONES[n % len(_TONES)]) for n, one in enumerate(series) if one.points]
    outline = [(at, high) for at, _, high in edges] + [(at, low) for at, low, _ in reversed(edges)]
    y_ticks = [(round(100 - at, 2), text) for at, text in up.ticks]
    return Chart(title, x.label, y.label, across.ticks, y_ticks, traces, band.name if band else "", path(outline))


def _off_the_line(point: Point, joined: Sequence[Point], at: float, height: float) -> tuple[bool, Align]:
    """Whether a label goes below its point, and which end of it sits at the point."""
    higher = [other.x for other in joined if other.y > point.y]
    below = bool(higher) and len(higher) == len(joined) - 1 and height < 92
    on_slope = bool(higher) and not below
    if at < 12 or (on_slope and higher[0] < point.x and at < 60):
        return below, "start"
    return below, "end" if at > 88 or (on_slope and higher[0] > point.x and at > 40) else "middle"


def _clear_of(labelled: list[Dot], dot: Dot) -> Dot:
    """Flip a label to the other side of its point if another is in its way. If both sides are taken, drop it."""

    def reach(one: Dot) -> float:  # Half its width as a percentage of the plot, on a phone or on a wide screen.
        return max(len(one.label) * 1.3, len(one.label + one.detail) * 0.5)

    def centre(one: Dot) -> float:
        return one.x + {"start": 1, "middle": 0, "end": -1}[one.align] * reach(one)

    def height(one: Dot) -> float:
        return one.y + (7 if one.below else -6)

    for placed in (dot, dot._replace(below=not dot.below)) if dot.label else ():
        near = (one for one in labelled if abs(centre(one) - centre(dot)) < reach(one) + reach(dot))
        if all(abs(height(one) - height(placed)) > 5.5 for one in near):
            labelled.append(placed)
            return placed
    return dot._replace(label="")


class Figure(NamedTuple):
    """An estimate in words."""

    name: str
    value: str
    interval: str
    cases: int


def figure(name: str, estimate: Estimate, show: Callable[[float], str] = percent) -> Figure:
    if not estimate.cases:
        return Figure(name, MISSING, "no data", 0)
    return Figure(name, show(estimate.mean), interval(estimate, show), estimate.cases)


class Ranges(NamedTuple):
    rows: list[tuple[Figure, float, float, float]]
    """Each figure, with the positions of its low end, its mean and its high end."""
    ticks: list[tuple[float, str]]
    reference: float | None


def ranges(
    estimates: Sequence[tuple[str, Estimate]],
    axis: Axis = WHOLE_SCORE,
    show: Callable[[float], str] = percent,
    reference: float | None = None,
) -> Ranges:
    """Named estimates on one scale, for `draw.ranges(view)`. `reference` draws a line, such as at no gain."""
    values = [value for _, one in estimates for value in (one.low, one.high)]
    scale = Scale(axis, values if reference is None else [*values, reference])
    rows = [(figure(name, one, show), scale(one.low), scale(one.mean), scale(one.high)) for name, one in estimates]
    return Ranges(rows, scale.ticks, None if reference is None else scale(reference))
