"""Which metric a climb raises and which it holds: their names, and whether the cases can prove a hold."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evalclimb.climb.search.design import Design, Rules
from evalclimb.climb.search.wording import named
from evalclimb.core.errors import BadInput
from evalclimb.core.records import Trial
from evalclimb.core.results import Check, Verdict
from evalclimb.core.settings.climb import ClimbSettings
from evalclimb.core.text import plural
from evalclimb.graders.base import BaseGrader
from evalclimb.graders.known_metrics import about_names
from evalclimb.stats.arrays import Floats
from evalclimb.stats.bounds import p_value
from evalclimb.stats.health import case_means
from evalclimb.stats.looks import plan_looks
from evalclimb.stats.metrics import metric_names
from evalclimb.stats.noise import POWER, rerun_variance, usual_breaks
from evalclimb.stats.tries import FIRST_TRY, Try, candidates

HOLD_CHECK = "cases for a hold"


def _metric(name: str | None, grader: BaseGrader) -> str | None:
    """`score` stands for the score, which is None from here on, unless the grader has a metric of that name."""
    return None if name == "score" and name not in grader.metric_names else name


def target_of(settings: ClimbSettings, grader: BaseGrader) -> str | None:
    return _metric(settings.metric, grader)


def with_targets(rules: Rules, settings: ClimbSettings, grader: BaseGrader) -> Rules:
    """The rules with the settings' target and holds. Refuses a name that the grader is known not to give."""
    target, hold = target_of(settings, grader), tuple(dict.fromkeys(_metric(name, grader) for name in settings.hold))
    if target in hold:
        raise BadInput(
            f"`hillclimb.hold` has {named(target)}, which is what the climb goes by. Take it out of `hold`, or name "
            "another under `hillclimb.metric`."
        )
    rules = replace(rules, metric=target, hold=hold)
    if not grader.open_metrics:
        _require_among(rules, grader.metric_names, "the grader gives no such metric")
    return rules


def lacks_metrics(rules: Rules, trials: Sequence[Trial]) -> bool:
    return bool({rules.metric, *rules.hold} - {None, *metric_names(trials)})


def require_metrics(rules: Rules, trials: Sequence[Trial]) -> None:
    """Refuse a name that none of the first trials has. One with no grade, or a bare 0, says nothing of the names."""
    graded, known = [trial for trial in trials if trial.score is not None], metric_names(trials)
    unknown = {rules.metric, *rules.hold} - {None, *known}
    if any(trial.counted_for(name) is None for name in unknown for trial in graded):
        _require_among(rules, known, f"none of {plural(len(graded), 'graded trial')} has such a metric")


def _require_among(rules: Rules, known: Sequence[str], problem: str) -> None:
    for key, name in ("metric", rules.metric), *(("hold", name) for name in rules.hold):
        if name is not None and name not in known:
            raise BadInput(f"`hillclimb.{key}` names `{name}`, but {problem}. {about_names(name, known)}")


def too_few_to_hold(design: Design, attempt: Try = FIRST_TRY, chosen: bool = True) -> Check | None:
    """A warning, from the split alone, when not even a metric that is the same on every case could be proved to hold.

    `chosen` is whether a search is still to choose the variant.
    """
    rules, clusters = design.rules, design.judged_clusters
    if not (rules.hold and clusters):
        return None
    level = attempt.level(candidates(["kept"] if chosen else []) if design.joined else None)
    least, needed = _reach(design, clusters, level, repeats=1, flips=0.0)
    if least <= rules.margin:
        return None
    message = (
        f"With {plural(clusters, 'independent held-out case')}, the verdict cannot prove that "
        f"{' and '.join(map(named, rules.hold))} held within the margin of {100 * rules.margin:g} points, even if no "
        f"case changes. Unless a held metric rises, it will be unproved and the verdict will not be merge. "
        f"{_remedy(least, needed)}"
    )
    return Check(name=HOLD_CHECK, status="warn", message=message)


def power_to_hold(design: Design, attempt: Try, name: str | None, first: Floats) -> Check:
    """Whether the verdict can be expected to prove this hold. `first` is the baseline's trials, as cases by repeats.

    As in the noise check, a patch is taken to flip cases both ways, in proportion to the variance of their scores.
    """
    rules, means, rerun = design.rules, case_means(first), rerun_variance(first)
    repeats, means = 1 if rerun == 0 else rules.repeats, means[~np.isnan(means)]
    between = max(float(means.var()) - (rerun or 0), 0.0) if len(means) else 0.0
    flips = min(2 * usual_breaks(0, between) + 2 * (rerun or 0) / repeats, 1.0)
    clusters = round(design.judged_clusters * min(len(means) / len(design.searched), 1))
    level = attempt.level(candidates(["kept"]) if design.joined else None)
    least, needed = _reach(design, clusters, level, repeats, flips)
    can = (
        f"If a patch leaves {named(name)} level but flips its cases both ways, as a new prompt does, "
        f"{plural(clusters, 'independent held-out case')} prove that it held"
    )
    within = f"within the margin of {100 * rules.margin:g} points"
    if least <= rules.margin:
        return Check(name=HOLD_CHECK, status="pass", message=f"{can} {within} at least four times in five.")
    message = f"{can} {within} less than four times in five. {_remedy(least, needed)}"
    if _reach(design, clusters, level, repeats=1, flips=0.0)[0] <= rules.margin:
        message += " If none of its cases changes, they are enough as they are."
    return Check(name=HOLD_CHECK, status="warn", message=message)


def after_verdict(checks: Sequence[Check], verdict: Verdict) -> list[Check]:
    """The checks without the forecasts about holds, once the verdict has proved every hold."""
    holds = {one.hold for one in (*verdict.metrics.values(), verdict.score) if one and one.hold}
    return [check for check in checks if check.name != HOLD_CHECK or holds != {"held"}]


def _reach(design: Design, clusters: int, level: float, repeats: int, flips: float) -> tuple[float, int]:
    """The least margin that so many clusters prove with 80% power, and how many it takes to prove the user's.

    The metric is level, and the share `flips` of the clusters changes, up or down.
    """
    from scipy.special import ndtri

    size = len(design.judged) / max(design.judged_clusters, 1)

    def proves(margin: float, count: int) -> bool:
        fall = min(float(ndtri(POWER)) * math.sqrt(flips / max(count, 1)), flips)
        shares = np.array([(flips - fall) / 2, (flips + fall) / 2, 1 - flips])
        changes = max(size, 1) * (np.array([1.0, -1.0, 0.0]) + margin)
        own_level = level * plan_looks(count, repeats)[-1].share
        return p_value(changes, -design.largest * (1 - margin), count * shares) <= own_level

    least = bisect_left(range(1000), True, key=lambda thousandths: proves(thousandths / 1000, clusters)) / 1000
    return least, bisect_left(range(10**9), True, key=lambda count: proves(design.rules.margin, count))


def _remedy(least: float, needed: int) -> str:
    wider = f", or a `hillclimb.margin` of {least:g}" * (least < 1)
    return f"That takes about {needed:,} held-out cases{wider}."
