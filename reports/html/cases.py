"""The list of cases that every report shares. A page's writer calls `write_cases`, and its template has:

{% set scripts = case_list.scripts %}
{% set styles = ["run.css"] + case_list.styles %}
<section id="cases"><h2>Cases</h2>{% include "parts/cases.html" %}</section>
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import ClassVar

from evalclimb.core.records import Case, Split, Transcript, Trial

from ..views.case_data import case_texts, list_data
from ..views.grid import PlainRow, plain_rows
from ..views.sides import Side, address, named_apart
from .data_files import write_data
from .render import write_page
from .transcripts import PAGES_A_FILE, Written, write_transcripts

CASE_FILES = ("cases", "transcripts", "trials.jsonl")
"""What `write_cases` puts into a folder."""
FIRST_ROWS = 200
"""How many cases the page itself lists for a browser without JavaScript. The others are on pages of their own."""
_PAGE_ROWS = 1000
_TEXTS_A_FILE = 1000
_SCRIPTS = ("data", "address", "filters", "marks", "rows", "pane", "controls", "list", "input")


@dataclass(frozen=True)
class CaseList:
    """The view data of parts/cases.html."""

    names: list[str]
    """The names of the sides, as an address has them."""
    headings: list[str]
    """The names of the one or two sides that the list opens with."""
    rows: list[PlainRow]
    count: int
    written: Written

    scripts: ClassVar[list[str]] = [f"cases/{name}.js" for name in _SCRIPTS]
    styles: ClassVar[list[str]] = ["transcripts.css", "cases/list.css"]
    address = staticmethod(address)

    @property
    def has_transcripts(self) -> bool:
        return bool(self.written.places)

    def link(self, trial: Trial) -> str:
        """The address of a trial's transcript, from the report's folder. It is empty if there is none."""
        return self.written.link(trial)


def write_cases(
    folder: Path,
    name: str,
    cases: Sequence[Case],
    sides: Sequence[Side],
    transcripts: Iterable[Transcript],
    splits: Mapping[str, Split] | None = None,
    pair: tuple[int | None, int] | None = None,
) -> CaseList:
    """Write `CASE_FILES` for the eval called `name`. The page that includes the list must be the folder's index.html.

    `transcripts` is read once, in any order. `pair` has the positions of the sides that the list opens with: the one
    to compare against, if any, and the one to show. By default those are the first two.
    """
    by_id, splits = {case.id: case for case in cases}, splits or {}
    cases = list(by_id.values())
    sides = named_apart([side._replace(trials=[x for x in side.trials if x.case_id in by_id]) for side in sides])
    against, shown = pair or ((0, 1) if len(sides) > 1 else (None, 0))
    opening = [sides[at] for at in (against, shown) if at is not None]
    folder.mkdir(parents=True, exist_ok=True)

    written = write_transcripts(folder, name, by_id, splits, sides, transcripts)

    data = list_data(cases, sides, splits, written.places)
    data |= {"against": against, "side": shown, "textsAFile": _TEXTS_A_FILE, "pagesAFile": PAGES_A_FILE}
    write_data(folder, "list", data)
    for number, start in enumerate(range(0, len(cases), _TEXTS_A_FILE), 1):
        write_data(folder, f"inputs-{number}", [case_texts(case) for case in cases[start : start + _TEXTS_A_FILE]])

    headings = [side.name for side in opening]
    others = [side for at, side in enumerate(sides) if at not in (against, shown)]
    rows = plain_rows(cases, opening, others, splits, written.link, written.gist)
    first = list(islice(rows, FIRST_ROWS))
    for number, start in enumerate(range(FIRST_ROWS, len(cases), _PAGE_ROWS), 1):
        view = {"name": name, "page": number, "more": start + _PAGE_ROWS < len(cases), "headings": headings}
        write_page(folder / "cases" / f"{number}.html", "cases.html", rows=islice(rows, _PAGE_ROWS), **view)
    return CaseList([side.name for side in sides], headings, first, len(cases), written)
