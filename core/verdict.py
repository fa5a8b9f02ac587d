"""Final against baseline, on fresh trials of the held-out cases."""

import math
from dataclasses import dataclass, field

import numpy as np

from .course import Course
from .guardrails import PRICES, broken, lost_check, must_pass_check, price_checks, unscored_check
from .lab import Floats, Lab
from .ledger import Ledger, Tally
from .race import Win
from .results import Check, Estimate, Noise, Verdict
from .stats import estimate, mean_variance, paired
from .text import plural

NARROW = 1.5
"""A patch that passed the gate by fewer standard errors than this may owe its place to the test cases' luck."""
FEWEST_TO_PROVE = 5
"""With fewer held-out cases, chance alone makes all of them rise more than one time in twenty."""
SETTLED = 1.3
"""Another repeat is run while the answer is within this many standard moves of changing."""


@dataclass
class History:
    """What the verdict must know of the search."""

    wobble: float = 0.0
    """The variance of one trial."""
    pull: float = 0.0
    wins: list[Win] = field(default_factory=list[Win])
    near_misses: int = 0
    """Reverted patches that the test cases could have let through. The more tries, the likelier a lucky win."""


def decide(course: Course, lab: Lab, baseline: str, final: str, history: History, noise: Noise) -> Verdict:
    rules, ledger = course.rules, Ledger(lab, course.size, fresh=True)
    old, new = ledger[baseline], ledger[final]
    bar = 0.0 if rules.goal == "quality" else -rules.margin
    repeats = 0
    while True:
        repeats += 1
        ledger.fill([baseline, final], course.held_out, repeats)
        raw = paired(old.mean, new.mean, course.clusters)
        removed, doubt = _selection(course, history, new.mean - old.mean)
        gain = _lowered(raw, removed, doubt, floor=-1.0)
        if _settled(gain, raw.mean - raw.low, bar, 2 * history.wobble * (1 / repeats - 1 / rules.repeats)):
            break
    before = estimate(old.mean, course.clusters)
    after = _lowered(estimate(new.mean, course.clusters), removed, doubt, floor=0.0)
    guardrails = [
        *price_checks(rules.goal, old, new, course.clusters),
        lost_check(old, new, course.clusters),
        unscored_check(old, new),
        *_must_pass(course, ledger, baseline, final),
        *_too_few(course),
    ]
    merge, summary = _advice(course, gain, old, new, guardrails)
    if rules.goal != "quality":
        guardrails.insert(0, _quality_check(gain, rules.margin))
    lost = " A trial that the app did not finish counts as 0." if old.any_lost or new.any_lost else ""
    return Verdict(
        merge=merge,
        summary=summary,
        method=_method(course, gain, repeats, removed, noise) + lost,
        gain=gain,
        baseline=before,
        final=after,
        cost_ratio=PRICES["cost"].ratio(old, new, course.clusters),
        latency_ratio=PRICES["latency"].ratio(old, new, course.clusters),
        guardrails=guardrails,
    )


def unchanged(course: Course, first_scores: Floats) -> Verdict:
    """No patch was kept, so there is nothing to run."""
    score = estimate(first_scores, course.clusters)
    return Verdict(
        merge=False,
        summary="Do not merge: no patch was kept, so the app is unchanged.",
        method=f"No fresh trial was needed and no sealed case was opened. The score is the baseline's first trial of "
        f"{plural(score.cases, 'train and test case')}.",
        gain=paired(first_scores, first_scores, course.clusters),
        baseline=score,
        final=score,
    )


def _selection(course: Course, history: History, change: Floats) -> tuple[float, float]:
    """How much to take off the gain for the test cases' part in choosing it, and how much off its lower end."""
    seen = ~np.isnan(change)
    if not seen.any():
        return 0.0, 0.0
    doubt = max(float((change * _discounts(course, history))[seen].mean()), 0.0)
    # Part of a noisy app's luck was in its trials, and fresh ones have shed it. The lower end assumes that none was.
    removed = doubt / (1 + 2 * history.pull)
    # After many tries the correction is large, and so is its own error. The lower end allows for that.
    errors = min(0.03 * max(history.near_misses - 6, 0), 0.5)
    if any(win.saving for win in history.wins):
        # The loose gate passes a variant at the margin half of the time, which doubles the share of very lucky ones.
        errors += 0.7 * len(course.test) / len(course.held_out)
    return removed, doubt + errors * math.sqrt(mean_variance(change[seen], course.clusters[seen])[0])


def _discounts(course: Course, history: History) -> Floats:
    """The share of each test case's fresh difference that is put down to selection.

    Selection inflates a sum by its variance times the chance density of landing right at the gate (Stein's lemma).
    A triangle of unit area over the slack estimates that density. So where a patch scraped through, the cases that
    it won count for less and those that it lost for more; a clear win costs nothing.
    """
    shares = np.zeros(course.size)
    for win in history.wins:
        sums = course.by_cluster(win.change, course.test)
        if width := NARROW * math.sqrt(sums @ sums):
            shares[course.test] += sums[course.clusters[course.test]] * 2 * max(width - win.slack, 0) / width**2
    return shares * (0.65 + 0.33 * math.log1p(history.near_misses))  # Tuned in simulation.


def _lowered(value: Estimate, mean_by: float, low_by: float, floor: float) -> Estimate:
    """The upper end stays where it is, since the correction is itself an estimate."""
    return value.model_copy(update={"mean": max(value.mean - mean_by, floor), "low": max(value.low - low_by, floor)})


def _settled(gain: Estimate, half: float, bar: float, removable: float) -> bool:
    """Whether the remaining repeats, which would take this much variance off each case, are unlikely to matter."""
    if removable <= 0 or not gain.cases:
        return True
    move = math.sqrt(removable / gain.cases)
    narrower = math.sqrt(max(half**2 - (2 * move) ** 2, half**2 / 4))
    lead = gain.low + half - narrower - bar
    return (lead if gain.low > bar else -lead) > SETTLED * move


def _must_pass(course: Course, ledger: Ledger, baseline: str, final: str) -> list[Check]:
    if not course.must_pass.any():
        return []
    old, new = ledger[baseline], ledger[final]
    ledger.fill([baseline, final], np.flatnonzero(course.must_pass & (new.mean < old.mean)), course.rules.repeats)
    return [must_pass_check(int((course.must_pass & broken(old, new)).sum()))]


def _too_few(course: Course) -> list[Check]:
    if (count := len(np.unique(course.clusters[course.held_out]))) >= FEWEST_TO_PROVE:
        return []
    message = f"With {plural(count, 'independent held-out case')}, any change could be luck. Add cases."
    return [Check(name="size", status="fail", message=message)]


def _quality_check(gain: Estimate, margin: float) -> Check:
    message = f"Quality may have changed by {100 * gain.low:+.1f} points at worst; the margin is {100 * margin:g}."
    return Check(name="quality", status="pass" if gain.low > -margin else "fail", message=message)


def _advice(course: Course, gain: Estimate, old: Tally, new: Tally, guardrails: list[Check]) -> tuple[bool, str]:
    goal, margin = course.rules.goal, course.rules.margin
    change = (
        f"{100 * gain.mean:+.1f} points on {plural(gain.cases, 'held-out case')} "
        f"(95% interval {100 * gain.low:+.1f} to {100 * gain.high:+.1f})"
    )
    if failed := next((check for check in guardrails if check.status == "fail"), None):
        return False, f"Do not merge: the score moved by {change}, but {failed.message[0].lower()}{failed.message[1:]}"
    if goal == "quality":
        if gain.low > 0:
            return True, f"Merge: the score rose by {change.removeprefix('+')}."
        return False, f"Do not merge: the change of {change} is {'a loss' if gain.high < 0 else 'within noise'}."
    times = PRICES[goal].ratio(old, new, course.clusters)
    if times is None or not PRICES[goal].saves(old, new, course.clusters):
        return False, f"Do not merge: there is no real saving in {goal}, and the score moved by {change}."
    saving, limit = f"{goal} fell by {1 - times.mean:.0%}", f"a loss of more than {100 * margin:g} points"
    if gain.low > -margin:
        return True, f"Merge: {saving}, and the score's change of {change} rules out {limit}."
    return False, f"Do not merge: {saving}, but the score's change of {change} does not rule out {limit}."


def _method(course: Course, gain: Estimate, repeats: int, removed: float, noise: Noise) -> str:
    test, sealed, held = len(course.test), len(course.sealed), len(course.held_out)
    cases = f"{plural(sealed, 'sealed case')} and " if sealed else ""
    used = f"Both variants ran afresh on {cases}{plural(test, 'test case')}, with {plural(repeats, 'repeat')}."
    correction = (
        f"so {100 * removed:.1f} points were taken off the gain and the final score for those that passed narrowly"
        if removed >= 0.0005
        else "but no narrow pass added to this gain, so nothing was taken off for selection"
    )
    same = np.zeros(course.size)
    tightest = paired(course.only(same, course.held_out), same, course.clusters).high
    # The forecast assumes a patch that breaks little. For 80% power a gain must be 1.43 times the real half-width.
    provable = min(1.0, max(noise.detectable_gain, 1.43 * (gain.mean - gain.low)))
    limits = (
        f"{plural(held, 'case')} can reliably prove a gain of about {100 * provable:.0f} points or more, "
        f"and may miss a smaller real one. Even when no case changes, they cannot rule out a loss of up to "
        f"{100 * tightest:.1f} points."
    )
    return f"{used} The test cases helped to choose the patches, {correction}. {limits}"
