"""The page of `validate-grader`."""

from pathlib import Path

from evalclimb.graders.validation.checks import ValidationResult

from ..views.charts import ranges
from ..views.validation import METRIC_COLUMNS, metric_rows
from .render import write_page

_SECTIONS = {
    "labels": "Where it differs from you",
    "probes": "Probes that it got wrong",
    "consistency": "Where it changed its mind",
    "order": "Where the order changed the verdict",
}
_MOST_PROBES = 30
"""A lax code grader fails hundreds of probes in the same way."""


def write_validation(folder: Path, result: ValidationResult) -> Path:
    order = result.order
    shares = [
        ("Same verdict twice", result.consistency),
        ("Same verdict in both orders", order and order.same),
        ("Agrees with you", result.agreement),
        ("… with your answer shown first", order and order.agreement_first),
        ("… with it shown second", order and order.agreement_second),
    ]
    sections = [
        (name, heading, found[: _MOST_PROBES if name == "probes" else None], len(found))
        for name, heading in _SECTIONS.items()
        if (found := [one for one in result.disagreements if one.check == name])
    ]
    measured = [(name, share) for name, share in shares if share]
    view = ranges(measured) if measured else None
    metrics = METRIC_COLUMNS, metric_rows(result)
    return write_page(
        folder / "index.html", "validation.html", result=result, shares=view, sections=sections, metrics=metrics
    )
