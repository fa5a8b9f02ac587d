"""A verdict in words: the advice, and the method behind it."""

import numpy as np

from evalclimb.climb.search.design import Design
from evalclimb.climb.search.guardrails import RESOURCES
from evalclimb.climb.search.totals import CaseTotals
from evalclimb.core.results import Check, Estimate, MetricChange
from evalclimb.core.text import plural
from evalclimb.stats.tries import ALPHA, Try


def named(metric: str | None) -> str:
    return "the score" if metric is None else f"`{metric}`"


def hold_check(metric: str | None, change: MetricChange, margin: float) -> Check:
    gain, name, limit = change.gain, f"hold {'score' if metric is None else metric}", f"{100 * margin:g} points"
    moved = f"{100 * gain.mean:+.1f} points ({100 * gain.low:+.1f} to {100 * gain.high:+.1f})"
    lead = f"The hold on {named(metric)} is"
    if change.hold == "held":
        message = f"{lead} proved: its change of {moved} rules out a loss of more than {limit}."
        return Check(name=name, status="pass", message=message)
    if change.hold == "broken":
        return Check(
            name=name, status="fail", message=f"{lead} broken: it moved by {moved}, and the margin is {limit}."
        )
    if gain.mean < -margin:
        message = f"{lead} unproved: its change of {moved} is beyond the margin of {limit}, though that may be chance."
    else:
        message = (
            f"{lead} unproved, not broken: on {plural(gain.cases, 'case')}, its change of {moved} does not rule out a "
            f"loss of more than {limit}. More cases or a wider `margin` could settle it."
        )
    return Check(name=name, status="warn", message=message)


def with_holds(design: Design, merge: bool, summary: str, holds: list[Check]) -> tuple[bool, str]:
    """The advice once the holds are counted in. A broken one is among the failed checks that `advice` has seen."""
    if not (merge and holds):
        return merge, summary
    if unproved := next((check.message for check in holds if check.status != "pass"), None):
        return False, f"Do not merge: {summary.removeprefix('Merge: ').removesuffix('.')}, but t{unproved[1:]}"
    names = " and ".join(map(named, design.rules.hold))
    return True, f"{summary.removesuffix('.')}, and {names} held within {100 * design.rules.margin:g} points."


def holds_used(design: Design) -> str:
    return (
        "Each held metric got the same test, against a loss of more than the margin. A merge needs all of the tests to "
        "pass at one look, so each has the whole level (an intersection-union test)."
    ) * bool(design.rules.hold)


def advice(
    design: Design, gain: Estimate, attempt: Try, old: CaseTotals, new: CaseTotals, saves: bool, checks: list[Check]
) -> tuple[bool, str]:
    goal, margin, score = design.rules.goal, design.rules.margin, named(design.rules.metric)
    its_change = "the score's change" if design.rules.metric is None else f"the change in {score}"
    again = f"try {attempt.number}, " if attempt.number > 1 else ""
    change = (
        f"{100 * gain.mean:+.1f} points on {plural(gain.cases, 'held-out case')} "
        f"({again}{100 * (1 - ALPHA - attempt.level()):.4g}% interval {100 * gain.low:+.1f} to {100 * gain.high:+.1f})"
    )
    if failed := next((check for check in checks if check.status == "fail"), None):
        return False, f"Do not merge: {score} moved by {change}, but {failed.message[0].lower()}{failed.message[1:]}"
    if design.rules.no_worse:
        limit = f"a loss of more than {100 * margin:g} points"
        if gain.low > -margin:
            return True, f"Merge: {its_change} of {change} rules out {limit}."
        return False, f"Do not merge: {its_change} of {change} does not rule out {limit}."
    if goal == "quality":
        if gain.low > 0:
            return True, f"Merge: {score} rose by {change.removeprefix('+')}."
        subject = "the change" if design.rules.metric is None else its_change
        return False, f"Do not merge: {subject} of {change} is {'a loss' if gain.high < 0 else 'within noise'}."
    times = RESOURCES[goal].ratio(old, new, design.clusters)
    if times is None or not saves:
        return False, f"Do not merge: there is no real saving in {goal} to be proved, and {score} moved by {change}."
    saving, limit = f"{goal} fell by {1 - times.mean:.0%}", f"a loss of more than {100 * margin:g} points"
    if gain.low > -margin:
        return True, f"Merge: {saving}, and {its_change} of {change} rules out {limit}."
    return False, f"Do not merge: {saving}, but {its_change} of {change} does not rule out {limit}."


def _percent(level: float) -> str:
    return f"{100 * level:.3g}%"


def cases_used(design: Design, planned: int, repeats: int, divisor: float, bias: float) -> str:
    """`design` has the cases that ran, of the `planned` ones."""
    test = int(np.isin(design.judged, design.test).sum())
    counts = {"sealed case": len(design.judged) - test, "test case": test}
    cases = " and ".join(plural(count, name) for name, count in counts.items() if count) or "no case"
    used = f"Both variants ran afresh on {cases}, with {plural(repeats, 'repeat')}."
    if len(design.judged) < planned:
        used += f" They are a random part of {planned:,}: the answer was known by then, so the rest did not run."
    if left := len(design.sealed) + len(design.test) * design.joined - planned:
        used += f" It leaves out {plural(left, 'case')} whose near-duplicates are pinned to a more exposed split."
    if not design.joined:
        return f"{used} These cases had no part in choosing the patches."
    narrow = f", and {100 * bias:.1f} points were taken off the gain and the final score for narrow passes"
    return (
        f"{used} Too few cases are sealed to decide alone. The test cases helped to choose the patches, so the level "
        f"is divided by {divisor:.3g} for the variants that they could have chosen (a union bound)"
        f"{narrow if bias >= 0.0005 else ''}. Sealed cases would prove more."
    )


def test_used(design: Design, level: float, try_level: float, looks: int, old: CaseTotals, new: CaseTotals) -> str:
    clusters = design.judged_clusters
    units = f"{plural(clusters, 'cluster')} of up to {design.largest:,} cases" if design.largest > 1 else "the cases"
    text = f"The interval's lower end inverts Gaffke's test on the paired differences of {units}, at {_percent(level)}"
    if looks > 1:
        text += f", which is this look's part of {_percent(try_level)}. The verdict could stop at any of {looks} looks"
    text += ". It holds for any distribution of scores."
    if old.any_lost or new.any_lost:
        text += " A trial that the app did not finish counts as 0."
    if missing := int((old.asked - old.graded + new.asked - new.graded).sum()):
        text += f" Each end assumes the worst of the {plural(missing, 'trial')} with no score."
    return text


def tries_used(attempt: Try) -> str:
    own, following = _percent(attempt.level()), _percent(Try(attempt.number + 1).level())
    return (
        f"This is try {attempt.number} on this baseline and these cases: the probability of a wrong merge is at most "
        f"{own}. The next try gets {following}, so that all of them stay under {_percent(2 * ALPHA)}. The count starts "
        "again when a patch that was proved is in the baseline, or when most of the verdict's cases are new."
    )


def limits(design: Design, unseen_loss: float) -> str:
    text = (
        f"{plural(len(design.judged), 'case')} can miss a small real gain. Even when no case changes, they cannot rule "
        f"out a loss of up to {100 * unseen_loss:.1f} points."
    )
    if design.largest > max(len(design.judged) / 10, 1):
        text += " The largest clusters widen the interval: fewer cases from each group or repeated question would help."
    return text
