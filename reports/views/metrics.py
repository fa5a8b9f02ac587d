"""The tables of named metrics and of pass^k."""

from collections.abc import Mapping

from evalclimb.core.results import BaselineResult, Estimate

from ..formats import percent, points
from .charts import GAIN, Ranges, ranges

_EVERY_K_UP_TO = 8


def reliability(result: BaselineResult) -> dict[str, Estimate]:
    """pass^k by name. One repeat says nothing of reliability, and of many, the powers of two and the last are shown."""
    last = len(result.pass_k)
    shown = (k for k in range(1, last + 1) if last <= _EVERY_K_UP_TO or k.bit_count() == 1 or k == last)
    return {f"pass^{k}": result.pass_k[k - 1] for k in shown} if last > 1 else {}


def levels(estimates: Mapping[str, Estimate]) -> Ranges | None:
    """Named scores, for `draw.ranges(view, "Metric")`."""
    return ranges(list(estimates.items())) if estimates else None


def changes(
    rows: Mapping[str, tuple[Estimate, Estimate, Estimate]], sides: tuple[str, str]
) -> tuple[Ranges, dict[str, list[str]]] | None:
    """Each metric's score before, its score after and its gain, for `draw.ranges(view, "Metric", "Gain", extra)`."""
    if not rows:
        return None
    extra = {side: [mean(row[at]) for row in rows.values()] for at, side in enumerate(sides)}
    return ranges([(name, gain) for name, (_, _, gain) in rows.items()], GAIN, points, reference=0), extra


def mean(estimate: Estimate) -> str:
    return percent(estimate.mean if estimate.cases else None)
