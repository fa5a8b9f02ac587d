"""The verdict: the final variant against the baseline, on fresh trials of held-out cases.

It is a one-sided test on the paired differences, summed by cluster, with Gaffke's bound: of superiority under a quality
goal, and otherwise of non-inferiority together with a saving (an intersection-union test, so each has the whole level).
`stats/tries.py` spends the significance level over tries, looks and candidates.
"""

from collections.abc import Sequence

import numpy as np

from evalclimb.climb.search import guardrails
from evalclimb.climb.search.design import Design
from evalclimb.climb.search.guardrails import RESOURCES
from evalclimb.climb.search.totals import CaseTotals, VariantTotals
from evalclimb.climb.search.trial_source import TrialSource
from evalclimb.core.results import Check, Estimate, Verdict
from evalclimb.core.text import plural
from evalclimb.stats.arrays import Bools, Floats
from evalclimb.stats.bounds import lower_bound, p_value
from evalclimb.stats.intervals import estimate, paired
from evalclimb.stats.tries import ALPHA, FIRST_TRY, INTERIM_SHARE, GateResult, Try, candidates


def decide(
    design: Design,
    source: TrialSource,
    baseline: str,
    final: str,
    attempt: Try = FIRST_TRY,
    gate_results: Sequence[GateResult] = (),
    decisive: Bools | None = None,
    deterministic: bool = False,
) -> Verdict:
    """Run both variants and say whether to merge.

    `gate_results` is what the test cases said of each patch in the search, and `decisive` marks those without which
    one would have been reverted. A `deterministic` app gave the same results when it was rerun.
    """
    rules, totals = design.rules, VariantTotals(source, design.size, fresh=True)
    old, new = totals[baseline], totals[final]
    null = 0.0 if rules.goal == "quality" and not rules.no_worse else -rules.margin
    try_level = attempt.level(candidates(gate_results) if design.joined else None)
    interim = rules.repeats > 1 and not deterministic
    looks = [(1, INTERIM_SHARE), (rules.repeats, 1 - INTERIM_SHARE)] if interim else [(1, 1.0)]
    while True:
        repeats, share = looks.pop(0)
        level = share * try_level
        totals.fill([baseline, final], design.judged, repeats)
        gain = _gain(design, old, new, level, share * ALPHA)
        saves = rules.goal == "quality" or _saves(design, old, new, level)
        if not looks or gain.high < null or (gain.low > null and saves):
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
        *_too_few(design, level, null),
    ]
    merge, summary = _advice(design, gain, attempt, old, new, saves, checks)
    if rules.goal != "quality":
        checks.insert(0, _quality_check(gain, rules.margin))
    method = [
        _cases_used(design, repeats, attempt.level() / try_level, bias),
        _test_used(design, level, try_level, old, new),
        _tries_used(attempt),
        _limits(design, level),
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
        method=f"No fresh trial was needed and no sealed case was opened. The score is the baseline's first trial of "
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
    count = plural(len(np.unique(design.clusters[design.judged])), "independent held-out case")
    status = "warn" if _uniform_bound(design, 1.0, ALPHA) > null else "fail"
    return [Check(name="size", status=status, message=f"With {count}, any change could be luck. Add cases.")]


def _quality_check(gain: Estimate, margin: float) -> Check:
    """It fails when a loss beyond the margin was measured, and warns when one is only not ruled out."""
    message = f"Quality may have changed by {100 * gain.low:+.1f} points at worst; the margin is {100 * margin:g}."
    status = "pass" if gain.low > -margin else "warn" if gain.mean > -margin else "fail"
    return Check(name="quality", status=status, message=message)


def _advice(
    design: Design, gain: Estimate, attempt: Try, old: CaseTotals, new: CaseTotals, saves: bool, checks: list[Check]
) -> tuple[bool, str]:
    goal, margin = design.rules.goal, design.rules.margin
    again = f"try {attempt.number}, " if attempt.number > 1 else ""
    change = (
        f"{100 * gain.mean:+.1f} points on {plural(gain.cases, 'held-out case')} "
        f"({again}{100 * (1 - ALPHA - attempt.level()):.4g}% interval {100 * gain.low:+.1f} to {100 * gain.high:+.1f})"
    )
    if failed := next((check for check in checks if check.status == "fail"), None):
        return False, f"Do not merge: the score moved by {change}, but {failed.message[0].lower()}{failed.message[1:]}"
    if design.rules.no_worse:
        limit = f"a loss of more than {100 * margin:g} points"
        if gain.low > -margin:
            return True, f"Merge: the score's change of {change} rules out {limit}."
        return False, f"Do not merge: the score's change of {change} does not rule out {limit}."
    if goal == "quality":
        if gain.low > 0:
            return True, f"Merge: the score rose by {change.removeprefix('+')}."
        return False, f"Do not merge: the change of {change} is {'a loss' if gain.high < 0 else 'within noise'}."
    times = RESOURCES[goal].ratio(old, new, design.clusters)
    if times is None or not saves:
        return False, f"Do not merge: there is no real saving in {goal} to be proved, and the score moved by {change}."
    saving, limit = f"{goal} fell by {1 - times.mean:.0%}", f"a loss of more than {100 * margin:g} points"
    if gain.low > -margin:
        return True, f"Merge: {saving}, and the score's change of {change} rules out {limit}."
    return False, f"Do not merge: {saving}, but the score's change of {change} does not rule out {limit}."


def _percent(level: float) -> str:
    return f"{100 * level:.3g}%"


def _cases_used(design: Design, repeats: int, divisor: float, bias: float) -> str:
    test = int(np.isin(design.judged, design.test).sum())
    counts = {"sealed case": len(design.judged) - test, "test case": test}
    cases = " and ".join(plural(count, name) for name, count in counts.items() if count) or "no case"
    used = f"Both variants ran afresh on {cases}, with {plural(repeats, 'repeat')}."
    if left := len(design.sealed) + len(design.test) * design.joined - len(design.judged):
        used += f" It leaves out {plural(left, 'case')} whose near-duplicates are pinned to a more exposed split."
    if not design.joined:
        return f"{used} These cases had no part in choosing the patches."
    narrow = f", and {100 * bias:.1f} points were taken off the gain and the final score for narrow passes"
    return (
        f"{used} Too few cases are sealed to decide alone. The test cases helped to choose the patches, so the level "
        f"is divided by {divisor:.3g} for the variants that they could have chosen (a union bound)"
        f"{narrow if bias >= 0.0005 else ''}. Sealed cases would prove more."
    )


def _test_used(design: Design, level: float, try_level: float, old: CaseTotals, new: CaseTotals) -> str:
    clusters = len(np.unique(design.clusters[design.judged]))
    units = f"{plural(clusters, 'cluster')} of up to {design.largest:,} cases" if design.largest > 1 else "the cases"
    text = f"The interval's lower end inverts Gaffke's test on the paired differences of {units}, at {_percent(level)}"
    if level < try_level:
        looks = "one look after the first repeat, one after the last"
        text += f", which is this look's part of {_percent(try_level)} ({looks})"
    text += ". It holds for any distribution of scores."
    if old.any_lost or new.any_lost:
        text += " A trial that the app did not finish counts as 0."
    if missing := int((old.asked - old.count + new.asked - new.count).sum()):
        text += f" Each end assumes the worst of the {plural(missing, 'trial')} with no score."
    return text


def _tries_used(attempt: Try) -> str:
    own, following = _percent(attempt.level()), _percent(Try(attempt.number + 1).level())
    return (
        f"This is try {attempt.number} on this baseline and these cases: the probability of a wrong merge is at most "
        f"{own}. The next try gets {following}, so that all of them stay under {_percent(2 * ALPHA)}. The count starts "
        "again when a patch that was proved is in the baseline, or when most of the verdict's cases are new."
    )


def _limits(design: Design, level: float) -> str:
    limits = (
        f"{plural(len(design.judged), 'case')} can miss a small real gain. Even when no case changes, they cannot rule "
        f"out a loss of up to {-100 * _uniform_bound(design, 0.0, level):.1f} points."
    )
    if design.largest > max(len(design.judged) / 10, 1):
        limits += (
            " The largest clusters widen the interval: fewer cases from each group or repeated question would help."
        )
    return limits
