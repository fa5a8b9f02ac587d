"""A pipeline run in Markdown: the verdict, and a row for each stage."""

from collections.abc import Sequence
from typing import NamedTuple

from .summary import code, document, prose, table


class StageRow(NamedTuple):
    name: str
    found: str
    """What the stage found, or why it did not finish."""
    work: str = ""
    """What it cost, or which run it was taken from."""
    links: Sequence[str] = ()
    """Each is Markdown."""


def pipeline_markdown(name: str, outcome: str, summary: str, stages: Sequence[StageRow], *notes: str) -> str:
    """The notes must already be Markdown."""
    rows = ([f"**{one.name}**", prose(one.found), prose(one.work), " · ".join(one.links)] for one in stages)
    return document(
        f"## Pipeline of {code(name)}: {outcome}",
        prose(summary),
        table(["Stage", "Result", "This run", "Read"], rows),
        *notes,
    )
