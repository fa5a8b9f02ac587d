"""The names and weights of metrics, as settings give them."""

from typing import Annotated

from pydantic import AfterValidator, Field

from evalclimb.core.text import shorten

MOST_METRICS = 100
"""For one grader. More is a sign that the names are data."""
_LONGEST = 80
_SIGNS = "=,`"
"""These part a name from what follows it in an option or a message."""


def name_fault(name: str) -> str | None:
    """Why no metric can have this name, or None if one can."""
    if name == "score":
        return "`score` is the name of the overall score"
    if not name or name != name.strip() or not name.isprintable():
        return f"{shorten(name, _LONGEST)!r} is blank, or has a line break or space around it"
    if len(name) > _LONGEST:
        return f"`{name[:20]}...` is over {_LONGEST} characters"
    return next((f"{name!r} has the sign {sign!r}" for sign in _SIGNS if sign in name), None)


def as_name(text: str) -> str:
    """The nearest name that a metric can have, for a text that was not written as one, such as a field's key."""
    name = "".join(one if one.isprintable() and one not in _SIGNS else "_" for one in text)[:_LONGEST].strip()
    return "score_field" if name == "score" else name or "_"


def _checked(name: str) -> str:
    if fault := name_fault(name):
        raise ValueError(f"{fault}. Name the metric with a word or two, such as `correct`.")
    if "." in name:
        raise ValueError(f"`{name}` has a dot, which parts a grader's name from its own metrics. Use `_` instead.")
    return name


MetricName = Annotated[str, AfterValidator(_checked)]
Weight = Annotated[float, Field(ge=0, le=1_000_000)]
"""A metric with the weight 0 is measured, and has no part in the score."""
