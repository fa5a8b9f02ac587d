"""Alarms for an eval with named metrics. The score and each metric have a history, and share one significance level."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from evalclimb.stats.alarms.regression import Night, Outcome, Tonight, judge

_MOST_NAMED = 6
_BY_URGENCY: tuple[Outcome, ...] = ("regression", "model_changed", "drift", "unresolved", "recovered")


def shares(metrics: Sequence[str], same_as_score: bool = False) -> dict[str | None, float]:
    """The part of a significance level that the score (None) and each metric get: a weighted Bonferroni correction.

    The score keeps half, as it is the first to show a small fall in every metric. Metrics that are the `same_as_score`
    repeat its test, and so cost nothing.
    """
    if same_as_score or not metrics:
        return dict.fromkeys([None, *metrics], 1.0)
    return {None: 0.5, **dict.fromkeys(metrics, 0.5 / len(metrics))}


def judge_each(tonight: Mapping[str | None, Tonight], history: Sequence[Night]) -> Night:
    """The night's most urgent finding, which holds those of the score (None) and of each metric."""
    found = {name: judge(one, own_history(history, name)) for name, one in tonight.items()}
    if len(found) == 1:
        return found[None]
    if any(night.low for night in found.values()):
        # A gain that came with a fall is no new level, or to take the change back would raise another alarm.
        for name in [name for name, night in found.items() if night.restarts and night.reference]:
            found[name] = judge(replace(tonight[name], may_rise=False), own_history(history, name))
    lead = min(found.values(), key=_urgency)
    others = [night for night in found.values() if night is not lead]
    quiet = lead.outcome in ("first", "accepted")
    summary = " ".join([lead.summary, *([] if quiet else _about(others))])
    metrics = {name: night for name, night in found.items() if name is not None}
    return lead.model_copy(update={"summary": summary, "score": found[None], "metrics": metrics})


def own_history(history: Sequence[Night], metric: str | None) -> list[Night]:
    """The earlier findings on the score or on one metric. An accepted night without the metric ends its history too."""
    own: list[Night] = []
    for night in history:
        if found := night.of(metric):
            own.append(found)
        elif night.outcome == "accepted":
            own = []
    return own


def _urgency(night: Night) -> tuple[int, bool, float]:
    """Falls and recoveries come first, and of those that are alike the score's, or else the largest. Then the score."""
    urgent = bool(night.low) or night.outcome == "recovered"
    rank = _BY_URGENCY.index(night.outcome) if urgent else len(_BY_URGENCY)
    return rank, night.metric is not None, -(night.drop or 0)


def _about(nights: Sequence[Night]) -> list[str]:
    """A sentence for each kind of finding, with the names that it holds for."""
    groups: dict[str, list[str]] = {}
    for night in sorted(nights, key=_urgency):
        name = f"`{night.metric}`" if night.metric else "the score"
        if night.low:
            kind, name = "Also low:", f"{name} ({100 * (night.drop or 0):.1f} points below)"
        elif night.outcome in ("recovered", "improved"):
            kind = f"{night.outcome.capitalize()}:"
        else:
            kind = "A new history starts for" if night.restarts else "No regression in"
        groups.setdefault(kind, []).append(name)
    return [f"{kind} {_listed(names)}." for kind, names in groups.items()]


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)
