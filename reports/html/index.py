"""The index of a store's runs."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..views.index import IndexRow
from .render import replace_page


def write_index(
    path: Path, project: str, rows: Sequence[IndexRow], trends: Mapping[str, str], has_report: Callable[[str], bool]
) -> Path:
    """`rows` is newest first. `trends` has the file name of the trend page of each eval that has one."""
    nights = {row.eval: row for row in reversed(rows) if row.kind == "nightly"}
    return replace_page(
        path,
        "index.html",
        project=project,
        rows=[(*row, bool(row.report) and has_report(row.report)) for row in rows],
        runs=sum(row.kind != "compare" for row in rows),
        evals=sorted({row.eval for row in rows}),
        kinds=sorted({row.kind for row in rows}),
        in_git=any(row.commit for row in rows),
        trends=[(page, nights[name]) for name, page in trends.items() if name in nights],
    )
