"""The table of a grader's validation by metric, for the terminal and the page."""

from evalclimb.core.results import Estimate
from evalclimb.graders.validation.checks import ValidationResult

from ..formats import interval, percent

METRIC_COLUMNS = ("Metric", "Labels", "Agrees with you", "Kappa", "Same twice", "Passes junk")


def metric_rows(result: ValidationResult) -> list[tuple[str, ...]]:
    return [
        (
            name,
            f"{one.agreement.cases if one.agreement else 0:,}",
            f"{percent(one.agreement.mean, 0)} ({interval(one.agreement)})" if one.agreement else "",
            _kappa(one.kappa),
            percent(one.consistency.mean, 0) if one.consistency else "",
            "" if one.junk_passed is None else percent(one.junk_passed, 0),
        )
        for name, one in result.metrics.items()
    ]


def _kappa(kappa: Estimate | None) -> str:
    return f"{kappa.mean:.2f} ({kappa.low:.2f} to {kappa.high:.2f})" if kappa else ""
