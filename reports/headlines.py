"""The sentences and figures that the page and the Markdown summary both state."""

from typing import NamedTuple

from ..core.results import BaselineResult, ClimbResult, Estimate, Noise, Round
from ..core.text import plural
from .formats import count, interval, percent, points, ratio, spread
from .transcripts import UNSCORED

CAUSES = {
    "app": "The app's fault",
    "ambiguous_case": "Ambiguous case",
    "grader_error": "Grader error",
    "harness_error": "Harness error",
    "variance": "Variance",
}


class Figure(NamedTuple):
    name: str
    value: str
    interval: str
    cases: int


def baseline_sentence(result: BaselineResult) -> str:
    score = result.score
    if not score.cases:
        return "There is no score: no trial could be graded."
    figure = f"{percent(score.mean)} on {plural(score.cases, 'case')} (95% interval {interval(score)})"
    if failed := sum(check.status == "fail" for check in result.checks):
        return f"Do not rely on this score of {figure}: {plural(failed, 'health check')} failed."
    return f"The app scores {figure}."


def trial_counts(result: BaselineResult) -> str:
    """What became of the trials that did not simply finish."""
    names = {"refused": "refused", **{status: name.lower() for status, name in UNSCORED.items()}}
    odd = [f"{name}: {count(n)}" for status, name in names.items() if (n := result.trials.get(status))]  # pyright: ignore[reportArgumentType]
    return ", ".join(odd) or "all finished"


def verdict_figures(result: ClimbResult) -> list[Figure]:
    """From the held-out verdict alone. The goal's own figure comes right after the scores."""
    verdict = result.details
    rows = [
        ("Baseline", verdict.baseline, percent),
        ("Final", verdict.final, percent),
        ("Gain in points", verdict.gain, points),
        ("Cost against baseline", verdict.cost_ratio, ratio),
        ("Latency against baseline", verdict.latency_ratio, ratio),
    ]
    return [
        Figure(name, show(one.mean), interval(one, show), one.cases) for name, one, show in rows if one and one.cases
    ]


def noise_facts(noise: Noise) -> list[tuple[str, str]]:
    rerun = "not measured: it takes two repeats or more" if noise.run_to_run is None else _error(noise.run_to_run)
    return [
        ("Run to run", rerun),
        ("Case to case", _error(noise.case_to_case)),
        ("Smallest detectable gain", spread(noise.detectable_gain)),
        ("Gain worth acting on", spread(noise.min_gain)),
    ]


def _error(size: float) -> str:
    return f"{spread(size)} (standard error)"


def gain_text(gain: Estimate | None) -> str:
    if gain is None:
        return ""
    return f"{points(gain.mean)} points ({interval(gain, points)}) on {plural(gain.cases, 'case')}"


def gain_facts(round_: Round) -> list[tuple[str, str]]:
    return [
        (name, gain_text(gain)) for name, gain in (("Train", round_.train_gain), ("Test", round_.test_gain)) if gain
    ]


def split_facts(result: ClimbResult) -> list[tuple[str, str]]:
    facts = [
        ("Split", ", ".join(f"{count(size)} {side}" for side, size in result.split.items())),
        ("Test cases", f"used {plural(result.uses.get('test', 0), 'time')} to gate a patch, over all climbs"),
    ]
    if result.split.get("sealed"):
        facts.append(("Sealed cases", f"opened for {plural(result.uses.get('sealed', 0), 'verdict')}, over all climbs"))
    return facts
