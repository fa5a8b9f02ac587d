"""The ladder: checks on an eval, from how its scores change over models and efforts."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from evalclimb.core.default_models import plain_name
from evalclimb.core.errors import BadInput
from evalclimb.core.records import Case, Trial
from evalclimb.core.results import Check, Estimate, RunResult
from evalclimb.core.settings.app import ApiSettings, Effort
from evalclimb.core.text import plural
from evalclimb.providers import unknown_provider
from evalclimb.providers.capabilities import efforts, rejection
from evalclimb.providers.provider import EFFORTS
from evalclimb.stats import health, noise
from evalclimb.stats import intervals as stats
from evalclimb.stats.arrays import Floats
from evalclimb.stats.frames import trial_frame

_FAMILIES = ("haiku", "sonnet", "opus", "fable", "mythos")


class Cell(BaseModel, frozen=True):
    """How one setup did. Its tokens, cost and time are means per trial."""

    model: str
    effort: Effort | None
    variant: str
    score: Estimate
    metrics: dict[str, Estimate] = {}
    output_tokens: float
    """Thinking is included."""
    cost_usd: float | None
    seconds: float
    run_to_run: float | None
    """The standard error of the score that comes from rerunning. None with one repeat."""
    unscored: int
    """Trials with no grade. Those that the app lost count as 0 in `score`."""


class SkippedSetup(BaseModel, frozen=True):
    model: str
    effort: Effort | None
    reason: str


class Unsolved(BaseModel, frozen=True):
    """A case that failed every run, with one try by the strongest setup."""

    case_id: str
    input: Any
    expected: Any
    output: str
    reason: str


class Fall(BaseModel, frozen=True):
    """A step up, in the model or in the effort, that scores lower. Its two setups are named as by `setup_of`."""

    before: str
    after: str
    gain: Estimate


class LadderResult(RunResult, frozen=True):
    cells: list[Cell]
    """Weakest first."""
    skipped: list[SkippedSetup]
    checks: list[Check]
    always_failing: list[Unsolved]
    falls: list[Fall] = []
    """The largest first."""

    @property
    def metric_names(self) -> list[str]:
        return list(dict.fromkeys(name for cell in self.cells for name in cell.metrics))

    @property
    def headline(self) -> str:
        scores = [cell.score.mean for cell in self.cells]
        passed = sum(check.status == "pass" for check in self.checks)
        span = f"Scores run from {min(scores):.1%} to {max(scores):.1%} over {plural(len(scores), 'setup')}"
        fell = (
            f"The score falls by {-100 * x.gain.mean:.1f} points from {x.before} to {x.after}. " for x in self.falls
        )
        return f"{next(fell, '')}{span}, and {passed} of {len(self.checks)} checks pass"


class SetupScores(NamedTuple):
    cell: Cell
    means: Floats
    """Each case's mean score."""


def weakest_first(models: Sequence[str]) -> list[str]:
    """Claude models by family and version. With any other model among them, the order given is taken."""
    found = {x: re.fullmatch(rf"claude-({'|'.join(_FAMILIES)})-(\d+)(?:-(\d\d?))?", plain_name(x)) for x in models}
    ranks = {model: (_FAMILIES.index(m[1]), int(m[2]), int(m[3] or 0)) for model, m in found.items() if m}
    return sorted(found, key=ranks.__getitem__) if all(found.values()) else list(found)


def setups(base: ApiSettings, model: str, wanted: Sequence[Effort]) -> list[tuple[ApiSettings, str | None]]:
    """One model's cells, each with the reason why the API would refuse it. A model that takes no effort gets one."""
    if why := unknown_provider(model):
        raise BadInput(why)
    cells: list[tuple[ApiSettings, str | None]] = []
    for effort in sorted(set(wanted), key=EFFORTS.index) if efforts(model) else [None]:
        api = base.model_copy(update={"model": model, "effort": effort})
        if rejection(api) and not rejection(unthinking := api.model_copy(update={"thinking": None})):
            api = unthinking  # The app's way of thinking was chosen for its own model.
        cells.append((api, rejection(api)))
    return cells


def measure(api: ApiSettings, cases: Sequence[Case], trials: Sequence[Trial]) -> SetupScores:
    frame, grid = trial_frame((case.id for case in cases), trials), health.score_grid(cases, trials)
    scored, means, variance = frame.drop_nulls("score"), health.case_means(grid), noise.variance_from_reruns(grid)
    cell = Cell(
        model=api.model or "",
        effort=api.effort,
        variant=trials[0].variant,
        score=stats.estimate(means, health.groups_of(cases)),
        metrics=health.metrics_of(cases, trials),
        output_tokens=fmean(scored["output_tokens"]),
        cost_usd=None if scored["cost_usd"].has_nulls() else fmean(scored["cost_usd"]),
        seconds=fmean(scored["seconds"]),
        run_to_run=variance and math.sqrt(variance),
        unscored=len(frame) - len(frame.filter("graded")),
    )
    return SetupScores(cell, means)


def _gain(pairs: Sequence[tuple[SetupScores, SetupScores]], groups: stats.Groups) -> Estimate:
    """The paired gain, averaged over pairs of setups that differ in one thing."""
    before, after = (health.case_means(np.column_stack([pair[at].means for pair in pairs])) for at in (0, 1))
    return stats.paired(before, after, groups)


def _points(gain: Estimate) -> str:
    return f"{100 * gain.mean:+.1f} points, {100 * gain.low:+.1f} to {100 * gain.high:+.1f}"


class _Step(NamedTuple):
    """From one model or effort to a higher one."""

    words: str
    gain: Estimate
    falls: list[Fall]
    """Its pairs of setups that clearly fall. When only their average does, the pair that falls most."""


def _step(words: str, pairs: Sequence[tuple[SetupScores, SetupScores]], groups: stats.Groups) -> _Step:
    gain = _gain(pairs, groups)
    each = [Fall(before=setup_of(a.cell), after=setup_of(b.cell), gain=_gain([(a, b)], groups)) for a, b in pairs]
    each.sort(key=lambda one: one.gain.mean)
    return _Step(words, gain, [one for one in each if one.gain.high < 0] or each[: gain.high < 0])


def _rises(name: str, steps: Sequence[_Step]) -> Check:
    """Whether the score rises over these steps, of which the last is from the weakest to the strongest."""
    if not steps:
        return Check(name=name, status="warn", message=f"Not tested: it takes two {name} that both have a score.")
    advice = "Read the transcripts: ambiguous cases or a miscalibrated grader are the usual cause."
    worst = "".join(f"from {one.before} to {one.after} ({_points(one.gain)})" for one in _largest_first(steps)[:1])
    if fallen := " and ".join(f"{step.words} ({_points(step.gain)})" for step in steps if step.gain.high < 0):
        where = "" if worst in fallen else f" It falls most {worst}."
        return Check(name=name, status="fail", message=f"The score falls {fallen}.{where} {advice}")
    words, gain, _ = steps[-1]
    overall = f"The score {'rises' if gain.low > 0 else 'does not clearly rise'} {words} ({_points(gain)})."
    if worst:
        return Check(name=name, status="warn", message=f"{overall} But it falls {worst}. {advice}")
    if gain.low > 0:
        return Check(name=name, status="pass", message=overall)
    return Check(name=name, status="warn", message=f"{overall} The cases may be too few, easy or ambiguous.")


def _steps(names: Sequence[Any]) -> list[tuple[Any, Any]]:
    return [*pairwise(names), *([(names[0], names[-1])] if len(names) > 2 else ())]


def _model_steps(scored: Sequence[SetupScores], groups: stats.Groups) -> list[_Step]:
    steps: list[_Step] = []
    for weak, strong in _steps(list(dict.fromkeys(one.cell.model for one in scored))):
        below, above = ([one for one in scored if one.cell.model == name] for name in (weak, strong))
        alike = [(a, b) for a in below for b in above if a.cell.effort == b.cell.effort]
        steps.append(_step(f"from {weak} to {strong}", alike or [(below[-1], above[-1])], groups))
    return steps


def _effort_steps(scored: Sequence[SetupScores], groups: stats.Groups) -> list[_Step]:
    steps: list[_Step] = []
    for low, high in _steps([effort for effort in EFFORTS if any(one.cell.effort == effort for one in scored)]):
        below, above = ([one for one in scored if one.cell.effort == effort] for effort in (low, high))
        if alike := [(a, b) for a in below for b in above if a.cell.model == b.cell.model]:
            steps.append(_step(f"from {low} to {high} effort", alike, groups))
    return steps


def models_check(scored: Sequence[SetupScores], groups: stats.Groups) -> Check:
    return _rises("models", _model_steps(scored, groups))


def efforts_check(scored: Sequence[SetupScores], groups: stats.Groups) -> Check:
    return _rises("efforts", _effort_steps(scored, groups))


def falls(scored: Sequence[SetupScores], groups: stats.Groups) -> list[Fall]:
    return _largest_first([*_model_steps(scored, groups), *_effort_steps(scored, groups)])


def _largest_first(steps: Sequence[_Step]) -> list[Fall]:
    return sorted((fall for step in steps for fall in step.falls), key=lambda fall: fall.gain.mean)


def headroom_check(scored: Sequence[SetupScores]) -> Check:
    best = max((one.cell for one in scored), key=lambda cell: cell.score.mean)
    check = health.headroom(best.score)
    return check.model_copy(update={"message": f"The best setup is {setup_of(best)}. {check.message}"})


def unsolved_check(unsolved: int, cases: int) -> Check:
    if not unsolved:
        return Check(name="passable", status="pass", message="Every case was passed at least once.")
    message = (
        f"{unsolved:,} of {plural(cases, 'case')} failed every run of every setup. Read them: such a case is often "
        "ambiguous, or its grader asks for something that the input does not."
    )
    return Check(name="passable", status="warn", message=message)


def variance_check(scored: Sequence[SetupScores], min_gain: float) -> Check:
    worst = max((one.cell for one in scored), key=lambda cell: cell.run_to_run or 0)
    if worst.run_to_run is None:
        return Check(name="variance", status="warn", message="Not tested: it takes `repeats` of 2 or more.")
    half_width = 1.96 * worst.run_to_run
    if not half_width:
        return Check(name="variance", status="pass", message="Every case got the same score on every repeat.")
    message = f"Running again moves a score by up to ±{100 * half_width:.1f} points ({setup_of(worst)})"
    if half_width <= min_gain:
        return Check(name="variance", status="pass", message=f"{message}, which is within `min_gain`.")
    advice = "Look for ambiguous cases and run `evalclimb validate-grader`, or add repeats."
    return Check(name="variance", status="warn", message=f"{message}, which is more than `min_gain`. {advice}")


def setup_of(cell: Cell | SkippedSetup) -> str:
    return ApiSettings(model=cell.model, effort=cell.effort).setup
