"""A grader's validation, metric by metric."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from evalclimb.core.records import Grade
from evalclimb.core.results import Check
from evalclimb.core.settings.climb import ClimbSettings
from evalclimb.graders.base import BaseGrader, Expense
from evalclimb.graders.validation.checks import Compared, MetricValidation, consistency_check, labels_check
from evalclimb.graders.validation.probes import EXPECTED, Probe

Labelled = Mapping[str | None, Compared]
"""The user's labels beside the grader's grades, by metric. None, for labels of the whole answer, is always there."""
_LAX = 0.3
"""A metric passes this share of the junk answers if it passes one of their three kinds."""


def names_in(grader: BaseGrader, grades: Iterable[Grade | str]) -> list[str]:
    """The grader's metrics, with those that only its grades show."""
    seen = (name for grade in grades if isinstance(grade, Grade) for name in grade.metrics)
    return list(dict.fromkeys([*grader.metric_names, *seen]))


def about(metric: str | None, check: Check) -> Check:
    """The check under a name that says which metric it is for."""
    return check.model_copy(update={"name": f"{check.name} ({metric})"}) if metric else check


def label_checks(labelled: Labelled, orphans: int) -> list[Check]:
    """One check for the labels of whole answers, unless all labels are of metrics, and one for each metric's."""
    checks = [about(name, labels_check(one, 0)) for name, one in labelled.items() if name]
    if (whole := labelled[None]).pairs or whole.unseen or not checks:
        return [labels_check(whole, orphans), *checks]
    return [*checks, *([labels_check(whole, orphans)] if orphans else [])]


def unlabelled_judges(grader: BaseGrader, labelled: Labelled) -> list[Check]:
    """A warning for the judges of a list that no label checks, when other metrics have labels."""
    checked = [grader.grader_of(name) for name in labelled if name]
    judges = [one for one in grader.named_parts if one.expense == Expense.JUDGE and one not in checked]
    if labelled[None].pairs or not (checked and judges):
        return []
    names = ", ".join(f"`{one.metric_names[0]}`" for one in judges)
    message = f"No label is for {names}, so nothing shows that its judge scores as you would."
    return [Check(name="labels", status="warn", message=message)]


def consistency_checks(twice: Mapping[str, Compared]) -> list[Check]:
    """The metrics that changed verdict when graded again. The score's own check can miss those."""
    return [about(name, consistency_check(one)) for name, one in twice.items() if one.differ]


def junk_passed(
    grader: BaseGrader, metric: str, probes: Sequence[Probe], grades: Sequence[Grade | str]
) -> float | None:
    """The share of empty, "I don't know" and off-topic answers that pass on this metric."""
    junk = (one for probe, one in zip(probes, grades, strict=True) if probe.kind != EXPECTED and isinstance(one, Grade))
    passed = [grader.passes_on(metric, own.score) for grade in junk if (own := grade.of_metric(metric))]
    return fmean(passed) if passed else None


def target_checks(
    grader: BaseGrader, climb: ClimbSettings, probes: Sequence[Probe], grades: Sequence[Grade | str]
) -> list[Check]:
    """A metric such as faithfulness rightly passes an empty answer. That matters only when a climb raises it."""
    target = climb.metric or "score"
    share, *held = (junk_passed(grader, name, probes, grades) for name in (target, *climb.hold))
    if target == "score" or not share or share < _LAX or any((one or 0) < _LAX for one in held):
        return []
    message = (
        f'`{target}`, which a climb raises, passes {share:.0%} of empty, "I don\'t know" and off-topic answers. A '
        "climb could gain by saying nothing useful, so put a metric that those fail under `hillclimb.hold`."
    )
    return [Check(name="probes", status="warn", message=message)]


def summary(twice: Compared, labelled: Compared | None, junk: float | None) -> MetricValidation:
    return MetricValidation(
        consistency=twice.agreement,
        agreement=labelled.agreement if labelled else None,
        kappa=labelled.kappa if labelled else None,
        junk_passed=junk,
    )
