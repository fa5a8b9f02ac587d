"""What got worse between two sides: the cases, tags and metrics that a mean can hide."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np

from evalclimb.core.records import Case, Trial
from evalclimb.core.results import THE_SCORE, Estimate
from evalclimb.core.text import clean, plural
from evalclimb.stats.comparison import compare_metric
from evalclimb.stats.intervals import cluster_numbers, paired
from evalclimb.stats.metrics import metric_names

from ...formats import preview, spread
from ..case_data import case_texts
from ..sides import Side, address

_CASES_SHOWN, _FALLS_SHOWN, _TAGS_TESTED = 4, 4, 500
_ROUNDING = 1e-9
_NOISE, _MAYBE, _CLEAR = range(3)


class Pair(NamedTuple):
    """One case's scored trials on both sides, each from its worst."""

    case: Case
    before: list[Trial]
    after: list[Trial]

    @property
    def means(self) -> tuple[float, float]:
        return fmean(map(_counted, self.before)), fmean(map(_counted, self.after))

    @property
    def change(self) -> float:
        before, after = self.means
        return after - before if abs(after - before) > _ROUNDING else 0.0

    @property
    def steady(self) -> bool:
        """Whether every later trial scored lower than every earlier one."""
        return _counted(self.after[-1]) < _counted(self.before[0])

    @property
    def repeated(self) -> bool:
        return min(len(self.before), len(self.after)) > 1


class WorseCase(NamedTuple):
    case_id: str
    link: str
    input: str
    was: str
    answer: str
    before: float
    after: float
    steady: bool


class Fall(NamedTuple):
    """A tag or a metric whose mean fell."""

    kind: str
    name: str
    link: str
    gain: Estimate
    sureness: int
    """How far it stands out from noise. See `standing`."""

    @property
    def standing(self) -> tuple[str, str]:
        """The words and the tone of its badge."""
        return [("Within noise", "plain"), ("May be chance", "warn"), ("Beyond noise", "bad")][self.sureness]

    @property
    def label(self) -> str:
        return "the score" if self.name == THE_SCORE else f"the {self.kind} “{preview(self.name, 40)}”"


class Losses(NamedTuple):
    cases: int
    """How many cases have a score on both sides."""
    better: int
    worse: int
    worst: list[WorseCase]
    reruns: str
    """What the repeats say about whether the losses are real."""
    falls: list[Fall]
    more_falls: int
    clear_falls: int
    """How many of all the falls are beyond noise."""
    tested: str
    """How many tags and metrics were looked at, in words."""
    better_link: str
    worse_link: str

    @property
    def leading_fall(self) -> str:
        """The fall to name beside the verdict, with what noise says of it. Empty when none fell."""
        for one in self.falls[:1]:
            doubt = [", which is within noise", ", which may be chance", ""][one.sureness]
            more = f", and {self.clear_falls - 1:,} more fell beyond noise" * (self.clear_falls > 1)
            return f"{one.label} fell by {spread(-one.gain.mean)}{doubt}{more}"
        return ""


def _counted(trial: Trial) -> float:
    return trial.counted or 0.0


def pairs(cases: Sequence[Case], before: Sequence[Trial], after: Sequence[Trial]) -> list[Pair]:
    """The cases that have a score on both sides."""
    sides = defaultdict[str, list[Trial]](list), defaultdict[str, list[Trial]](list)
    for by_case, trials in zip(sides, (before, after), strict=True):
        for trial in sorted((one for one in trials if one.counted is not None), key=_counted):
            by_case[trial.case_id].append(trial)
    return [Pair(case, sides[0][case.id], sides[1][case.id]) for case in cases if all(case.id in one for one in sides)]


def metric_gains(cases: Sequence[Case], before: Side, after: Side) -> dict[str, Estimate]:
    """The paired gain of each metric that both sides have."""
    old, new = metric_names(before.trials), metric_names(after.trials)
    both = pairs(cases, before.trials, after.trials) if old and new else []
    own, groups = [[one.before for one in both], [one.after for one in both]], [one.case.group for one in both]
    return {name: compare_metric(own, name, groups).gain for name in new if name in old and both}


def losses(
    cases: Sequence[Case],
    before: Side,
    after: Side,
    metrics: Mapping[str, Estimate],
    gist: Callable[[Trial], tuple[str, str]],
    **filters: str,
) -> Losses | None:
    """None when no case has a score on both sides.

    `metrics` has each metric's gain as the page states it elsewhere. `filters` go into every link to the cases.
    """
    if not (both := pairs(cases, before.trials, after.trials)):
        return None

    def link(**more: str) -> str:
        return address(**filters, **more)

    def answer(trial: Trial) -> str:
        return preview(trial.extracted or gist(trial)[0] or trial.error or "", 60)

    tags = _by_tag(both)
    falls = [*_tag_falls(tags, link), *_metric_falls(metrics, link)]
    falls.sort(key=lambda one: (-one.sureness, one.gain.mean * math.sqrt(one.gain.cases), one.name))
    fallen = [one.name for one in falls[:_FALLS_SHOWN] if one.kind == "tag"]

    def worst_first(one: Pair) -> tuple[bool, float, list[bool]]:
        """Of cases that lost as much, those that show why a tag fell come first."""
        return not one.steady, one.change, [tag not in one.case.tags for tag in fallen]

    changed = [one for one in both if one.change]
    worse = sorted((one for one in changed if one.change < 0), key=worst_first)
    worst = [
        WorseCase(
            one.case.id,
            link(show="worse", case=one.case.id),
            preview(case_texts(one.case)[0], 120),
            answer(one.before[-1]),
            answer(one.after[0]),
            *one.means,
            one.steady,
        )
        for one in worse[:_CASES_SHOWN]
    ]
    tested = [plural(len(found), noun) for found, noun in ((tags, "tag"), (metrics, "metric")) if found]
    return Losses(
        cases=len(both),
        better=len(changed) - len(worse),
        worse=len(worse),
        worst=worst,
        reruns=_reruns(worse),
        falls=falls[:_FALLS_SHOWN],
        clear_falls=sum(one.sureness == _CLEAR for one in falls),
        more_falls=len(falls[_FALLS_SHOWN:]),
        tested=" and ".join(tested),
        better_link=link(show="better"),
        worse_link=link(show="worse"),
    )


def _reruns(worse: Sequence[Pair]) -> str:
    unsteady = sum(not one.steady for one in worse)
    once = sum(one.steady and not one.repeated for one in worse)
    if once == len(worse):
        return "Each ran only once on one side or both, so a rerun might flip it back." * bool(worse)
    counts = {
        "scored lower in every repeat": len(worse) - unsteady - once,
        "also varied between repeats of one version, so that may be chance": unsteady,
        "ran only once on a side": once,
    }
    every = "It" if len(worse) == 1 else "All"
    return "; ".join(f"{every if n == len(worse) else f'{n:,}'} {what}" for what, n in counts.items() if n) + "."


def _by_tag(both: Sequence[Pair]) -> dict[str, list[Pair]]:
    found = defaultdict[str, list[Pair]](list)
    for one in both:
        for tag in dict.fromkeys(one.case.tags):
            found[clean(tag)].append(one)
    return found


def _tag_falls(tags: Mapping[str, list[Pair]], link: Callable[..., str]) -> list[Fall]:
    """A fall is beyond noise when its interval says so, and a sign test with Bonferroni's correction does too."""
    from scipy.special import bdtr

    lost = {tag: total for tag, members in tags.items() if (total := sum(one.change for one in members)) < -_ROUNDING}
    falls: list[Fall] = []
    for tag in sorted(lost, key=lost.__getitem__)[:_TAGS_TESTED]:
        before, after = np.array([one.means for one in tags[tag]]).T
        clusters = cluster_numbers([one.case.group for one in tags[tag]], len(before))
        gain, sums = paired(before, after, clusters), np.bincount(clusters, after - before)
        p_value = float(bdtr(int((sums > _ROUNDING).sum()), int((np.abs(sums) > _ROUNDING).sum()), 0.5))
        sureness = _NOISE if gain.high >= 0 else _CLEAR if p_value * len(tags) < 0.025 else _MAYBE
        falls.append(Fall("tag", tag, link(show="worse", tag=tag), gain, sureness))
    return falls


def _metric_falls(metrics: Mapping[str, Estimate], link: Callable[..., str]) -> list[Fall]:
    """A fall is beyond noise when its interval stays under zero, widened by Bonferroni's correction."""
    widening = NormalDist().inv_cdf(0.025 / (len(metrics) or 1)) / NormalDist().inv_cdf(0.025)
    return [
        Fall(
            "metric",
            name,
            link(show="worse") if name == THE_SCORE else link(show="worse", metric=name),
            gain,
            _NOISE if gain.high >= 0 else _CLEAR if gain.mean + widening * (gain.high - gain.mean) < 0 else _MAYBE,
        )
        for name, gain in metrics.items()
        if gain.cases and gain.mean < -_ROUNDING
    ]
