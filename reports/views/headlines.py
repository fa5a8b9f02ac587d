"""The sentences and figures that the page and the Markdown summary both state."""

import re

from evalclimb.core.results import BaselineResult, Check, ClimbResult, Estimate, Finding, Noise, Round, VerdictResult
from evalclimb.core.text import plural
from evalclimb.stats.alarms.regression import NIGHTLY_CHECK
from evalclimb.stats.tries import ALPHA

from ..formats import count, interval, percent, points, ratio, spread, words
from .charts import Figure, figure
from .trials import UNSCORED

Judged = ClimbResult | VerdictResult
"""A result that has a verdict."""

CAUSES = {
    "app": "The app's fault",
    "ambiguous_case": "Ambiguous case",
    "grader_error": "Grader error",
    "harness_error": "Harness error",
    "variance": "Variance",
}
_GAIN = "Gain in points"
_SECOND_FIGURE = re.compile(r"can reliably prove a gain of about \d+ points or more, and may miss a smaller real one")
"""The verdicts in a store of format 1 state an estimate of their own."""


def baseline_sentence(result: BaselineResult) -> str:
    score = result.score
    if not score.cases:
        return "There is no score: no trial could be graded."
    stated = f"{percent(score.mean)} on {plural(score.cases, 'case')} (95% interval {interval(score)})"
    stated += " in this partial run" * result.partial
    finished = result.finished_score
    beside = (
        f" Trials that it lost count as 0; those that it finished score {percent(finished.mean)}." if finished else ""
    )
    if failed := sum(check.status == "fail" for check in health_checks(result)):
        return f"Do not rely on this score of {stated}: {plural(failed, 'health check')} failed.{beside}"
    return f"The app scores {stated}.{beside}"


def health_checks(result: BaselineResult | Judged) -> list[Check]:
    """The checks that say whether the score can be trusted. A night's regression is no fault of its score."""
    return [check for check in result.checks if check.name != NIGHTLY_CHECK]


def trial_counts(result: BaselineResult) -> str:
    """What became of the trials that did not simply finish."""
    names = {"refused": "refused", **{status: name.lower() for status, name in UNSCORED.items()}}
    odd = [f"{names[status]}: {count(n)}" for status, n in result.trials.items() if n and status != "ok"]
    return ", ".join(odd) or "all finished"


def verdict_scores(result: Judged) -> list[tuple[str, Estimate]]:
    """The baseline's and the final score. Like every figure that heads a report, they come from the verdict alone."""
    scores = list(zip(side_names(result), (result.details.baseline, result.details.final), strict=True))
    return [(name, score) for name, score in scores[: 1 + has_patch(result)] if score.cases]


def verdict_changes(result: Judged) -> list[Figure]:
    """Final against baseline, with the goal's own figure first."""
    verdict = result.details
    rows = {
        "quality": (_GAIN, verdict.gain, points),
        "cost": ("Cost ratio", verdict.cost_ratio, ratio),
        "latency": ("Latency ratio", verdict.latency_ratio, ratio),
    }
    ordered = [rows.pop(result.goal), *rows.values()] if has_patch(result) else []
    return [figure(name, one, show) for name, one, show in ordered if one and one.cases]


def verdict_stats(result: Judged) -> list[tuple[str, str, str]]:
    """The name, value and note of each of `verdict_changes`. On a later try, the gain has a wider interval."""
    of_gain = f"{100 * (1 - ALPHA - (result.details.level or ALPHA)):.4g}%"
    return [
        (one.name, one.value, f"{of_gain if one.name == _GAIN else '95%'} interval {one.interval}")
        for one in verdict_changes(result)
    ]


def verdict_scope(result: Judged) -> str:
    cases = "Held-out cases" if isinstance(result, VerdictResult) or has_patch(result) else "Train and test cases"
    return f"{cases}, by the metric {result.details.metric}" if result.details.metric else cases


def compared(result: Judged) -> tuple[str, str]:
    """The ids of the verdict's two variants, the old one first."""
    if isinstance(result, VerdictResult):
        return result.against.variant, result.provenance.variant
    return result.provenance.variant, result.final_variant


def side_names(result: BaselineResult | Judged) -> tuple[str, str]:
    return ("Git ref", "Working tree") if isinstance(result, VerdictResult) else ("Baseline", "Final")


def side_facts(result: VerdictResult) -> list[tuple[str, str]]:
    old, new = result.against, result.provenance
    at_ref = ", ".join(filter(None, [f"{old.ref} at {old.commit[:8]}", old.setup]))
    return list(zip(side_names(result), (at_ref, new.setup), strict=True))


def has_patch(result: Judged) -> bool:
    return len(set(compared(result))) > 1


def findings(result: ClimbResult) -> list[Finding]:
    return [*result.audit, *(finding for one in result.rounds for finding in one.findings)]


def method(result: Judged) -> str:
    """How the verdict was reached. `Noise.detectable_gain` is the one figure for the gain that can be proved."""
    return _SECOND_FIGURE.sub("can miss a small real gain", result.details.method)


def detectable_gain(noise: Noise) -> str:
    """The figure that `Noise.advice` gives too. The search for it ends at 1, which stands for no gain at all."""
    return spread(noise.detectable_gain) if noise.detectable_gain < 1 else "none"


def noise_facts(noise: Noise | None) -> list[tuple[str, str]]:
    if noise is None:
        return []
    rerun = "not measured: it takes two repeats or more" if noise.run_to_run is None else _error(noise.run_to_run)
    return [
        ("Run to run", rerun),
        ("Case to case", _error(noise.case_to_case)),
        ("Smallest detectable gain", detectable_gain(noise)),
        ("Gain worth acting on", spread(noise.min_gain)),
    ]


def detectable_stat(noise: Noise) -> tuple[str, str, str]:
    why = "smaller gains hide in the noise" if noise.detectable_gain < 1 else "too few cases to count on proving any"
    return "Detectable gain", words(detectable_gain(noise)), why


def noise_advice(result: BaselineResult | ClimbResult) -> str:
    """The noise check's advice, or nothing when a health check has already given it."""
    advice = result.noise.advice if result.noise else ""
    return "" if any(advice in check.message for check in result.checks) else advice


def _error(size: float) -> str:
    return f"{spread(size)} (standard error)"


def gain_facts(round_: Round) -> list[tuple[str, str]]:
    return [
        (name, f"{points(gain.mean)} points ({interval(gain, points)}), estimated from {plural(gain.cases, 'case')}")
        for name, gain in (("Train", round_.train_gain), ("Test", round_.test_gain))
        if gain
    ]


def split_facts(result: Judged) -> list[tuple[str, str]]:
    facts = [("Split", ", ".join(f"{count(size)} {split}" for split, size in result.split.items()))]
    if isinstance(result, VerdictResult):
        return facts
    facts.append(("Test cases", f"used {plural(result.uses.get('test', 0), 'time')} to gate a patch, over all climbs"))
    if result.split.get("sealed"):
        facts.append(("Sealed cases", f"opened for {plural(result.uses.get('sealed', 0), 'verdict')} in all"))
    return facts
