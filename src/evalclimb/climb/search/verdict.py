"""The verdict: the final variant against the baseline, on fresh trials of held-out cases.

It is a one-sided test on the paired differences, summed by cluster, with Gaffke's bound: of superiority under a quality
goal, and otherwise of non-inferiority together with a saving (an intersection-union test, so each has the whole level).
`stats/tries.py` spends the significance level over tries and candidates, and `stats/looks.py` over looks.
"""

from collections.abc import Sequence

import numpy as np

from evalclimb.climb.search import guardrails, wording
from evalclimb.climb.search.design import Design
from evalclimb.climb.search.guardrails import RESOURCES
from evalclimb.climb.search.totals import CaseTotals, VariantTotals
from evalclimb.climb.search.trial_source import TrialSource
from evalclimb.core.results import Check, Estimate, Verdict
from evalclimb.core.text import plural
from evalclimb.stats.arrays import Bools, Floats
from evalclimb.stats.bounds import lower_bound, p_value
from evalclimb.stats.intervals import estimate, paired
from evalclimb.stats.looks import FUTILE, Look, chance_to_pass, plan_looks
from evalclimb.stats.tries import ALPHA, FIRST_TRY, GateResult, Try, candidates


def decide(
    planned: Design,
    source: TrialSource,
    baseline: str,
    final: str,
    attempt: Try = FIRST_TRY,
    gate_results: Sequence[GateResult] = (),
    decisive: Bools | None = None,
    rerun: float | None = None,
) -> Verdict:
    """Run both variants on more and more of the cases, until it is known whether to merge.

    `gate_results` is what the test cases said of each patch in the search, and `decisive` marks those without which
    one would have been reverted. `rerun` is the variance between reruns of one case, where that has been measured.
    """
    rules, totals = planned.rules, VariantTotals(source, planned.size, fresh=True)
    old, new = totals[baseline], totals[final]
    null = 0.0 if rules.goal == "quality" and not rules.no_worse else -rules.margin
    try_level = attempt.level(candidates(gate_results) if planned.joined else None)
    looks = plan_looks(planned.judged_clusters, 1 if rerun == 0 else rules.repeats)
    waiting = iter(looks)
    while True:
        look = next(waiting)
        design, level = planned.up_to(look.clusters), look.share * try_level
        totals.fill([baseline, final], design.judged, look.repeats)
        gain = _gain(design, old, new, level, look.share * ALPHA)
        saves = rules.goal == "quality" or _saves(design, old, new, level)
        if look is looks[-1] or gain.high < null or (gain.low > null and saves):
            break
        if _is_futile(design, old, new, null, looks[-1], try_level, rerun):
            break
    bias = _selection_bias(gain, new.mean - old.mean, decisive if design.joined else None)
    gain = gain.model_copy(update={"mean": gain.mean - bias})
    before, after = estimate(old.mean, design.clusters), estimate(new.mean, design.clusters)
    after = after.model_copy(update={"mean": after.mean - bias, "low": max(after.low - bias, 0.0)})
    checks = [
        *guardrails.resource_checks(rules.goal, old, new, design.clusters),
        guardrails.lost_check(old, new, design.clusters),
        guardrails.unscored_check(old, new),
        *_must_pass(design, totals, baseline, final),
        *_too_few(planned, looks[-1].share * try_level, null),
    ]
    merge, summary = wording.advice(design, gain, attempt, old, new, saves, checks)
    if rules.goal != "quality":
        checks.insert(0, _quality_check(gain, rules.margin))
    method = [
        wording.cases_used(design, len(planned.judged), look.repeats, attempt.level() / try_level, bias),
        wording.test_used(design, level, try_level, len(looks), old, new),
        wording.tries_used(attempt),
        wording.limits(design, -_uniform_bound(design, 0.0, level)),
    ]
    return Verdict(
        merge=merge,
        summary=summary,
        method=" ".join(method),
        gain=gain,
        baseline=before,
        final=after,
        cost_ratio=RESOURCES["cost"].ratio(old, new, design.clusters),
        latency_ratio=RESOURCES["latency"].ratio(old, new, design.clusters),
        guardrails=checks,
        attempt=attempt.number,
        level=attempt.level(),
    )


def unchanged(design: Design, first_scores: Floats) -> Verdict:
    """The verdict when no patch was kept, which needs no trial."""
    score = estimate(first_scores, design.clusters)
    return Verdict(
        merge=False,
        summary="Do not merge: no patch was kept, so the app is unchanged.",
        method=f"No fresh trial was needed and no sealed case ran. The score is the baseline's first trial of "
        f"{plural(score.cases, 'train and test case')}.",
        gain=paired(first_scores, first_scores, design.clusters),
        baseline=score,
        final=score,
    )


def _by_cluster(design: Design, values: Floats) -> tuple[Floats, Floats]:
    """The sum and the number of the known values in each cluster of the verdict's cases."""
    cases = design.judged[~np.isnan(values[design.judged])]
    sizes = design.by_cluster(np.ones(design.size), cases)
    return design.by_cluster(values, cases)[sizes > 0], sizes[sizes > 0]


def _gain(design: Design, old: CaseTotals, new: CaseTotals, low_level: float, high_level: float) -> Estimate:
    """The mean gain and its interval. Only the lower end can say merge, so only it pays for tries and selection."""

    def least(before: CaseTotals, after: CaseTotals, level: float) -> float:
        # A grader may fail on just the bad answers, so a missing score is imputed at its worst (Manski's bounds).
        asked = np.where(before.count + after.count > 0, before.asked, np.nan)
        change = (after.total - before.total - (before.asked - before.count)) / asked
        return lower_bound(*_by_cluster(design, change), design.largest, level)

    change = new.mean - old.mean
    change = change[~np.isnan(change)]
    mean = float(change.mean()) if len(change) else 0.0
    low, high = least(old, new, low_level), -least(new, old, high_level)
    return Estimate(mean=mean, low=min(low, mean), high=max(high, mean), cases=len(change))


def _is_futile(
    design: Design, old: CaseTotals, new: CaseTotals, null: float, last: Look, level: float, rerun: float | None
) -> bool:
    """Whether the remaining trials have next to no chance of proving what was asked."""
    sums, sizes = _by_cluster(design, new.mean - old.mean)
    from_reruns = rerun and 2 * rerun * float(sizes.sum()) / max(len(sizes), 1)
    chance = chance_to_pass(sums - null * sizes, design.largest, last, level, from_reruns)
    if design.rules.goal != "quality":
        times = RESOURCES[design.rules.goal].ratio(old, new, design.clusters)
        chance *= not (times and times.low > 1)
    if design.rules.settle_loss:
        chance += chance_to_pass(-sums, design.largest, last, ALPHA, from_reruns)
    return chance < FUTILE


def _saves(design: Design, old: CaseTotals, new: CaseTotals, level: float) -> bool:
    """Whether the saving is large enough to count, and proved. No trial is taken to be dearer than the dearest seen."""
    resource = RESOURCES[design.rules.goal]
    if not resource.saves(old, new, design.clusters):
        return False
    before, after = resource.of(old), resource.of(new)
    dearest = float(np.nanmax([before, after]))
    return p_value(_by_cluster(design, before - after)[0], -dearest * design.largest) <= level


def _selection_bias(gain: Estimate, change: Floats, decisive: Bools | None) -> float:
    """How much of the gain came from test cases without which a patch would have been reverted.

    Counting them as unchanged takes out most of what selection adds. It moves no interval and no decision.
    """
    if decisive is None or not gain.cases:
        return 0.0
    return min(max(float(np.nansum(change[decisive])) / gain.cases, 0.0), gain.mean - gain.low)


def _must_pass(design: Design, totals: VariantTotals, baseline: str, final: str) -> list[Check]:
    if not design.must_pass.any():
        return []
    cases = np.setdiff1d(np.flatnonzero(design.must_pass), design.train)
    old, new = totals[baseline], totals[final]
    totals.fill([baseline, final], cases)
    totals.fill([baseline, final], cases[new.mean[cases] < old.mean[cases]], design.rules.repeats)
    return [guardrails.must_pass_check(int((design.must_pass & guardrails.worsened(old, new)).sum()))]


def _uniform_bound(design: Design, change: float, level: float) -> float:
    """The interval's lower end if every case changed by exactly this much."""
    return lower_bound(*_by_cluster(design, np.full(design.size, change)), design.largest, level)


def _too_few(design: Design, level: float, null: float) -> list[Check]:
    """A warning when not even a perfect result could be proved, and a failure when no try ever could."""
    if _uniform_bound(design, 1.0, level) > null:
        return []
    count = plural(design.judged_clusters, "independent held-out case")
    status = "warn" if _uniform_bound(design, 1.0, ALPHA) > null else "fail"
    return [Check(name="size", status=status, message=f"With {count}, any change could be luck. Add cases.")]


def _quality_check(gain: Estimate, margin: float) -> Check:
    """It fails when a loss beyond the margin was measured, and warns when one is only not ruled out."""
    message = f"Quality may have changed by {100 * gain.low:+.1f} points at worst; the margin is {100 * margin:g}."
    status = "pass" if gain.low > -margin else "warn" if gain.mean > -margin else "fail"
    return Check(name="quality", status=status, message=message)
