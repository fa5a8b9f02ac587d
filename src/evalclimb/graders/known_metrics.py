"""Refuses the name of a metric that the grader does not give."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from evalclimb.core.errors import BadInput
from evalclimb.graders.base import BaseGrader

_MOST_LISTED = 20


def require_known(grader: BaseGrader, names: Iterable[str] | None, place: str) -> None:
    """`place` is the option or setting that has the names. The user's own code may give any, so it passes."""
    for name in () if grader.open_metrics else names or ():
        if name not in grader.metric_names:
            advice = about_names(name, grader.metric_names)
            raise BadInput(f"{place} names `{name}`, but the grader gives no such metric. {advice}")


def about_names(name: str, known: Sequence[str]) -> str:
    """Advice for a name that is not among the known ones."""
    if not known:
        return "There are no metrics. To get some, give each grader in a list a `name`."
    listed = ", ".join(f"`{one}`" for one in known[:_MOST_LISTED]) + ", and more" * (len(known) > _MOST_LISTED)
    near = "".join(f"Did you mean `{one}`? " for one in get_close_matches(name, known, n=1))
    return f"{near}The metrics are {listed}."
