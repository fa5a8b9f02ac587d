"""Compaction, and pruning by the user's retention setting."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from .attachments import REFERENCE, remove_blobs
from .runs import Run, list_runs, save_run
from .store import Store

_SHOWS_TRANSCRIPTS = ("index.html", "trials.jsonl", "transcripts", "cases", "calls")
_CACHES = ("cache/*", "notes/marks-*/*.parquet", "notes/pipeline-validation-*.parquet")
"""Cached results. They may quote outputs, and whatever is deleted from them is worked out again."""


class Pruned(NamedTuple):
    runs: int
    trials: int
    run_ids: Sequence[str] = ()
    """Every run that is past the limit, whenever it was pruned."""
    blobs: Sequence[str] = ()


def size(store: Store) -> tuple[int, int]:
    """The number of Parquet files, and their total size in bytes."""
    with store.parts.reading():
        sizes = [path.stat().st_size for path in store.root.rglob("*.parquet")]
    return len(sizes), sum(sizes)


def compact(store: Store) -> None:
    for table in ("trials", "grades", "calls"):
        for pool in store.parts.pools(table):
            store.parts.compact(table, pool)


def prune(store: Store, eval_file: str, before: datetime) -> Pruned | None:
    """Delete the transcripts that only this eval's runs from before then have used. Their scores stay in `results`.

    Whole trials go, never just their text, so that a later grader cannot be given an emptied answer.
    Returns None, having done nothing, while any run is in progress: it may be reading them.
    """
    with store.lock("sync"):  # A run that is being received has its transcripts before it has its record.
        runs = list_runs(store)
        return None if any(_in_progress(store, run) for run in runs) else _prune(store, runs, eval_file, before)


def _prune(store: Store, runs: list[Run], eval_file: str, before: datetime) -> Pruned:
    old = [run.run_id for run in runs if run.eval == eval_file and run.started < before]
    expired = _expired(store, old, before)
    for table in ("grades", "trials"):  # Grades go first, so that none is ever left without its trial.
        for pool in store.parts.pools(table):
            store.parts.remove(table, pool, "trial_id", expired.get(pool, []))
    for run_id in store.parts.pools("calls"):
        store.parts.remove("calls", run_id, "run_id", [run_id] if run_id in old else [])
    blobs: list[str] = []
    if (store.root / "blobs").exists():
        query = """
            SELECT DISTINCT unnest(regexp_extract_all(calls, ?))
            FROM (SELECT calls FROM {trials} UNION ALL SELECT calls FROM {grades} UNION ALL SELECT calls FROM {calls})
        """
        blobs = remove_blobs(store, {name for (name,) in store.rows(query, [REFERENCE])})
    reports = sum(_remove_report(store, run_id) for run_id in old)
    for run in runs:
        if run.run_id in old and (lasting := without_outputs(run)) != run:
            save_run(store, lasting)
    for cached in (path for pattern in _CACHES for path in store.root.glob(pattern)):
        if cached.is_file() and cached.stat().st_mtime < before.replace(tzinfo=UTC).timestamp():
            cached.unlink()
    return Pruned(reports, sum(map(len, expired.values())), old, blobs)


def without_outputs(run: Run) -> Run:
    """A grader's validation keeps whole outputs in its result. Its checks and figures stay."""
    if run.result and '"disagreements"' in run.result and (result := json.loads(run.result)).get("disagreements"):
        return replace(run, result=json.dumps(result | {"disagreements": []}))
    return run


def _in_progress(store: Store, run: Run) -> bool:
    if run.status == "finished":
        return False
    with store.lock_run(run.run_id) as free:
        return not free


def _expired(store: Store, old: list[str], before: datetime) -> dict[str, list[str]]:
    """The ids of the trials that only the `old` runs have used, by pool."""
    query = """
        WITH old AS (SELECT unnest($old::VARCHAR[]) AS run_id)
        SELECT CASE WHEN fresh THEN variant || '-' || run_id ELSE variant END, list(trial_id) FROM {trials}
        WHERE created < $before AND (run_id IN (FROM old) OR (
            -- It came from a remote with a run that reused it. The run that paid for it never finished.
            run_id NOT IN (SELECT run_id FROM {runs}) AND trial_id IN (SELECT trial_id FROM {results})
        ))
            AND trial_id NOT IN (SELECT trial_id FROM {results} WHERE run_id NOT IN (FROM old))
        GROUP BY 1
    """
    return dict(store.rows(query, {"old": old, "before": before}))


def _remove_report(store: Store, run_id: str) -> bool:
    """Delete the pages that show transcripts, and say whether there were any. `report` can write the rest again."""
    for comparison in store.comparison_folders(run_id):
        shutil.rmtree(comparison)
    found = [path for name in _SHOWS_TRANSCRIPTS if (path := store.report_folder(run_id) / name).exists()]
    for path in found:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return bool(found)
