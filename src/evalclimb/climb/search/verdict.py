"""The verdict: the final variant against the baseline, on fresh trials of held-out cases.

It is a one-sided test on the paired differences, summed by cluster, with Gaffke's bound: of superiority under a quality
goal, and otherwise of non-inferiority together with a saving (an intersection-union test, so each has the whole level).
Each held metric adds a test of non-inferiority, likewise: a variant that breaks any hold must get past that one's test.
`stats/tries.py` spends the significance level over tries and candidates, and `stats/looks.py` over looks.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from evalclimb.climb.search import guardrails, wording
from evalclimb.climb.search.design import Design
from evalclimb.climb.search.gains import (
    bounded_gain,
    by_cluster,
    chance_above,
    hold_status,
    metric_changes,
    uniform_bound,
)
from evalclimb.climb.search.guardrails import RESOURCES
from evalclimb.climb.search.totals import CaseTotals, VariantTotals
from evalclimb.climb.search.trial_source import TrialSource
from evalclimb.core.results import Check, Estimate, MetricChange, Verdict
from evalclimb.core.text import plural
from evalclimb.stats.arrays import Bools, Floats
from evalclimb.stats.bounds import p_value
from evalclimb.stats.intervals import estimate, paired
from evalclimb.stats.looks import FUTILE, Look, plan_looks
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
    held_reruns: Mapping[str | None, float | None] | None = None,
) -> Verdict:
    """Run both variants on more and more of the cases, until it is known whether to merge.

    `gate_results` is what the test cases said of each patch in the search, and `decisive` marks those without which
    one would have been reverted. `rerun` is the variance between reruns of one case, where that has been measured, and
    `held_reruns` the same for each held metric.
    """
    rules, totals = planned.rules, VariantTotals(source, planned.size, fresh=True)
    old, new = totals[baseline], totals[final]
    null = 0.0 if rules.goal == "quality" and not rules.no_worse else -rules.margin
    try_level = attempt.level(candidates(gate_results) if planned.joined else None)
    reruns = {name: (held_reruns or {}).get(name) for name in rules.hold}
    looks = plan_looks(planned.judged_clusters, 1 if {rerun, *reruns.values()} == {0} else rules.repeats)
    waiting = iter(looks)
    while True:
        look = next(waiting)
        design, level = planned.up_to(look.clusters), look.share * try_level
        totals.fill([baseline, final], design.judged, look.repeats)
        levels = level, look.share * ALPHA
        gain = bounded_gain(design, old, new, *levels)
        saves = rules.goal == "quality" or _saves(design, old, new, level)
        held = {name: bounded_gain(design, old.on(name), new.on(name), *levels) for name in rules.hold}
        statuses = {hold_status(one, rules.margin) for one in held.values()}
        passed = gain.low > null and saves
        if look is looks[-1] or gain.high < null or "broken" in statuses or (passed and statuses <= {"held"}):
            break
        # The target's question is settled first, so that a hold which is out of reach does not leave it open too.
        if passed:
            unproved = {name: reruns[name] for name, one in held.items() if one.low <= -rules.margin}
            chance = _chance_to_hold(design, old, new, looks[-1], try_level, unproved)
        else:
            chance = _chance_to_gain(design, old, new, null, looks[-1], try_level, rerun)
        if chance + _chance_to_break(design, old, new, looks[-1], held) < FUTILE:
            break
    bias = _selection_bias(gain, new.mean - old.mean, decisive if design.joined else None)
    gain = gain.model_copy(update={"mean": gain.mean - bias})
    before, after = estimate(old.mean, design.clusters), estimate(new.mean, design.clusters)
    after = after.model_copy(update={"mean": after.mean - bias, "low": max(after.low - bias, 0.0)})
    changes = metric_changes(design, old, new, levels, held | {rules.metric: gain})
    if rules.metric is not None:
        changes[rules.metric] = MetricChange(role="target", baseline=before, final=after, gain=gain)
    holds = [wording.hold_check(name, changes[name], rules.margin) for name in rules.hold]
    checks = [
        *holds,
        *guardrails.resource_checks(rules.goal, old, new, design.clusters),
        guardrails.lost_check(old, new, design.clusters),
        guardrails.unscored_check(old, new),
        *_must_pass(design, totals, baseline, final),
        *_too_few(planned, looks[-1].share * try_level, null),
    ]
    merge, summary = wording.with_holds(design, *wording.advice(design, gain, attempt, old, new, saves, checks), holds)
    if rules.goal != "quality":
        checks.insert(0, _quality_check(gain, rules.margin))
    method = [
        wording.cases_used(design, len(planned.judged), look.repeats, attempt.level() / try_level, bias),
        wording.test_used(design, level, try_level, len(looks), old, new),
        wording.holds_used(design),
        wording.tries_used(attempt),
        wording.limits(design, -uniform_bound(design, 0.0, level)),
    ]
    verdict = Verdict(
        merge=merge,
        summary=summary,
        method=" ".join(filter(None, method)),
        gain=gain,
        baseline=before,
        final=after,
        cost_ratio=RESOURCES["cost"].ratio(old, new, design.clusters),
        latency_ratio=RESOURCES["latency"].ratio(old, new, design.clusters),
        guardrails=checks,
        attempt=attempt.number,
        level=attempt.level(),
    )
    return with_metrics(verdict, design, changes)


def with_metrics(verdict: Verdict, design: Design, changes: Mapping[str | None, MetricChange]) -> Verdict:
    """The verdict with what `metric_changes` gave."""
    rules, metrics = design.rules, {name: change for name, change in changes.items() if name is not None}
    margin = rules.margin if rules.hold else None
    return verdict.model_copy(
        update={"metric": rules.metric, "score": changes.get(None), "metrics": metrics, "margin": margin}
    )


def unchanged(design: Design, first: CaseTotals) -> Verdict:
    """The verdict when no patch was kept, which needs no trial. `first` has the baseline's first trial of each case."""
    first_scores = first.mean
    score = estimate(first_scores, design.clusters)
    verdict = Verdict(
        merge=False,
        summary="Do not merge: no patch was kept, so the app is unchanged.",
        method=f"No fresh trial was needed and no sealed case ran. The score is the baseline's first trial of "
        f"{plural(score.cases, 'train and test case')}.",
        gain=paired(first_scores, first_scores, design.clusters),
        baseline=score,
        final=score,
    )
    return with_metrics(verdict, design, metric_changes(design, first, first))


def _chance_to_gain(
    design: Design, old: CaseTotals, new: CaseTotals, null: float, last: Look, level: float, rerun: float | None
) -> float:
    """The chance that the remaining trials will prove what was asked of the target."""
    chance = chance_above(design, new.mean - old.mean, null, last, level, rerun)
    if design.rules.goal != "quality":
        times = RESOURCES[design.rules.goal].ratio(old, new, design.clusters)
        chance *= not (times and times.low > 1)
    if design.rules.settle_loss:
        chance += chance_above(design, old.mean - new.mean, 0.0, last, ALPHA, rerun)
    return chance


def _chance_to_hold(
    design: Design,
    old: CaseTotals,
    new: CaseTotals,
    last: Look,
    level: float,
    reruns: Mapping[str | None, float | None],
) -> float:
    """The most that the chance can be that the remaining trials will prove all of these holds."""
    return min(
        chance_above(design, new.on(name).mean - old.on(name).mean, -design.rules.margin, last, level, rerun)
        for name, rerun in reruns.items()
    )


def _chance_to_break(
    design: Design, old: CaseTotals, new: CaseTotals, last: Look, held: Mapping[str | None, Estimate]
) -> float:
    """The chance that a hold which looks broken will prove to be, if losses are to be settled."""
    fallen = [name for name, gain in held.items() if design.rules.settle_loss and gain.mean < -design.rules.margin]
    return sum(chance_above(design, old.on(name).mean - new.on(name).mean, 0.0, last, ALPHA, None) for name in fallen)


def _saves(design: Design, old: CaseTotals, new: CaseTotals, level: float) -> bool:
    """Whether the saving is large enough to count, and proved. No trial is taken to be dearer than the dearest seen."""
    resource = RESOURCES[design.rules.goal]
    if not resource.saves(old, new, design.clusters):
        return False
    before, after = resource.of(old), resource.of(new)
    dearest = float(np.nanmax([before, after]))
    return p_value(by_cluster(design, before - after)[0], -dearest * design.largest) <= level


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
    lower = guardrails.fell(guardrails.guarded(design.rules, old, new), cases)
    totals.fill([baseline, final], cases[lower], design.rules.repeats)
    return [guardrails.must_pass_check(int((design.must_pass & guardrails.worsened(design.rules, old, new)).sum()))]


def _too_few(design: Design, level: float, null: float) -> list[Check]:
    """A warning when not even a perfect result could be proved, and a failure when no try ever could."""
    if uniform_bound(design, 1.0, level) > null:
        return []
    count = plural(design.judged_clusters, "independent held-out case")
    status = "warn" if uniform_bound(design, 1.0, ALPHA) > null else "fail"
    return [Check(name="size", status=status, message=f"With {count}, any change could be luck. Add cases.")]


def _quality_check(gain: Estimate, margin: float) -> Check:
    """It fails when a loss beyond the margin was measured, and warns when one is only not ruled out."""
    message = f"Quality may have changed by {100 * gain.low:+.1f} points at worst; the margin is {100 * margin:g}."
    status = "pass" if gain.low > -margin else "warn" if gain.mean > -margin else "fail"
    return Check(name="quality", status=status, message=message)
