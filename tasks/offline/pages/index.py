"""Keeps the index of runs fresh. Every run does that, so it reads only the runs that have changed."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from evalclimb.core.files import write_whole
from evalclimb.core.notices import notice
from evalclimb.core.text import iso
from evalclimb.stats.comparison import Comparison

from ....reports.formats import dollars
from ....reports.html.index import write_index
from ....reports.views.index import IndexRow, comparison_standing, read_row, run_standing
from ....storage.runs import Run, named_runs, run_stamps
from ....storage.store import Store, now

_ROW_FILE = "index-row.json"
"""A comparison is no run, so its folder keeps its row."""
_ROWS_VERSION = 2
"""Raise this when `IndexRow` or its wording changes, so that every row is made again."""


def write_index_page(store: Store) -> None:
    """Runs that end together take turns, so the last one lists them all. A failure never costs a run its result."""
    try:
        with store.lock("index"):
            rows = sorted([*_run_rows(store), *_comparison_rows(store)], reverse=True)
            pages = {name: store.trend_page(name) for name in sorted({row.eval for row in rows})}
            trends = {name: page.name for name, page in pages.items() if page.exists()}
            write_index(store.index_page, store.folder.resolve().name, rows, trends, store.has_report)
    except OSError as error:
        notice(f"Warning: the index of runs was not written. {error}")


def _run_rows(store: Store) -> list[IndexRow]:
    stamps, known = run_stamps(store), dict[str, tuple[str, IndexRow]]()
    with suppress(OSError, ValueError, TypeError):  # Without a cache that can be read, every run is read.
        version, cached = json.loads(store.index_cache.read_bytes())
        if version == _ROWS_VERSION:
            known = {name: (stamp, read_row(row)) for name, (stamp, row) in cached.items() if stamps.get(name) == stamp}
    if new := [name for name in stamps if name not in known]:
        known |= {run.run_id: (stamps[run.run_id], _row(run)) for run in named_runs(store, new) if run.run_id in stamps}
        write_whole(store.index_cache, json.dumps([_ROWS_VERSION, known]))
    return [row for _, row in known.values()]


def _row(run: Run) -> IndexRow:
    standing, report = run_standing(run.status == "finished", run.headline, run.result)
    cost = dollars(run.cost_usd) if run.status == "finished" or run.cost_usd else ""
    return IndexRow(iso(run.started), run.run_id, report or "", run.eval, run.kind, *_checkout(run), cost, standing)


def _checkout(run: Run) -> tuple[str, str]:
    return (run.commit or "")[:8], ", ".join(filter(None, [run.branch, "dirty" * bool(run.dirty)]))


def note_comparison(folder: Path, b: Run, result: Comparison) -> None:
    """Leave a comparison's row in its folder."""
    standing = comparison_standing(result.run_a, result.run_b, result.b, result.gain)
    row = IndexRow(iso(now()), folder.name, folder.name, b.eval, "compare", *_checkout(b), "", standing)
    write_whole(folder / _ROW_FILE, json.dumps(row))


def _comparison_rows(store: Store) -> Iterator[IndexRow]:
    for folder in store.comparison_folders():
        with suppress(OSError, ValueError, TypeError):  # It is still being written, or has just been deleted.
            yield read_row(json.loads((folder / _ROW_FILE).read_bytes()))
