"""Named metrics: which ones a set of trials has, and those trials as one metric scores them."""

from collections.abc import Iterable
from dataclasses import replace

from evalclimb.core.records import Trial


def metric_names(trials: Iterable[Trial]) -> list[str]:
    """Every metric that any of the trials has, in the order of the grader."""
    names: list[str] = []
    for own in sorted(dict.fromkeys(tuple(trial.metrics) for trial in trials), key=len, reverse=True):
        place = 0
        for name in own:  # A name that only some cases have goes after the one that it follows there.
            if name not in names:
                names.insert(place, name)
            place = names.index(name) + 1
    return names


def on_metric(trials: Iterable[Trial], metric: str | None) -> list[Trial]:
    """The same trials with this metric as their `score`, so that every statistic of scores applies to it.

    A trial to which the metric does not apply is left out, as is one with no grade. None stands for the score.
    """
    scores = ((one, one.counted_for(metric)) for one in trials)
    return [one if one.lost else replace(one, score=score) for one, score in scores if score is not None]
