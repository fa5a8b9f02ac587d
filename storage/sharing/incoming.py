"""Taking a remote's entries into the store. Each step can be repeated, so a kill at any point does no harm."""

import json
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
from pydantic import ValidationError

from evalclimb.core.files import replacing
from evalclimb.core.notices import say

from ..parts import read_part
from ..runs import add_splits, more_exposed
from ..schema import FORMAT, SCHEMAS, Table
from ..store import Store
from .entries import ENTRY, Entry, Seen, SharedRun, blob_key, file_key, transcript_key
from .remote import MANY, Damaged, Remote, in_parallel

PRUNED = "pruned"
"""The topic of the facts that list runs whose transcripts were deleted from the remote."""


class Pulled(NamedTuple):
    runs: list[str]
    problems: dict[str, str]
    """Why each entry that was left out could not be used. The next sync tries it again."""


def read_entries(remote: Remote, names: list[str], scratch: Path) -> dict[str, Entry | Damaged]:
    def read(name: str) -> Entry | Damaged:
        try:
            remote.download(f"log/{name}", ENTRY.sub(r"\g<digest>", name), scratch / name)
            data = json.loads((scratch / name).read_bytes())
            if data["format"] > FORMAT:
                return Damaged("a newer release wrote it, so upgrade evalclimb")
            return Entry.model_validate(data)
        except Damaged as damage:
            return damage
        except (ValidationError, ValueError, LookupError, TypeError, RecursionError):
            return Damaged("it is not an entry that evalclimb writes")

    return dict(zip(names, in_parallel(read, names), strict=True))


def pull(store: Store, remote: Remote, read: Mapping[str, Entry | Damaged], seen: Seen, scratch: Path) -> Pulled:
    """Apply the entries, and add them to `seen`. What has been downloaded stays in `scratch` for a later try."""
    problems = {name: str(entry) for name, entry in read.items() if isinstance(entry, Damaged)}
    entries = {name: entry for name, entry in read.items() if isinstance(entry, Entry)}
    # An entry's splits hold whatever becomes of its run.
    for entry in entries.values():
        seen.splits |= more_exposed(entry.splits, seen.splits)
    add_splits(store, seen.splits)

    facts = [fact for entry in entries.values() for fact in entry.facts]
    pruned = pruned_runs([*store.facts.values(PRUNED), *(fact.value for fact in facts if fact.topic == PRUNED)])
    finished = {run_id for (run_id,) in store.rows("SELECT run_id FROM {runs} WHERE status = 'finished'")}
    lacking = {name: _lacking(store, entry, finished, pruned) for name, entry in entries.items()}
    if (count := sum(bool(entry.run) for entry in lacking.values())) > MANY:
        say(f"Fetching {count:,} runs from the remote.")
    damage = _download(remote, (key for entry in lacking.values() for key in _keys(entry)), scratch)
    if coming := {entry.run.run_id for entry in lacking.values() if entry.run}:
        fetched = store.notes.fetched_runs()
        fetched.write(sorted(coming.union(fetched.read())))
    added: list[str] = []
    for name, entry in lacking.items():
        try:
            if missing := next((damage[key] for key in _keys(entry) if key in damage), None):
                raise missing
            _apply(store, entry, scratch)
        except Damaged as error:
            problems[name] = str(error)
            del entries[name]
        else:
            added += [entry.run.run_id] if entry.run and entry.run.run_id not in added else []
    for rows in (rows for entry in lacking.values() if entry.run for rows in entry.run.rows):
        store.parts.compact(rows.table, rows.pool)
    store.parts.compact("splits", "all")

    for name, entry in entries.items():
        seen.entries.add(name)
        seen.origins.add(entry.origin)
        seen.runs.update([entry.run.run_id] if entry.run else [])
        for place, fact in enumerate(entry.facts):
            seen.facts[fact.id] = min(seen.facts.get(fact.id, (name, place)), (name, place))
    store.facts.merge((fact for entry in entries.values() for fact in entry.facts), seen.facts)
    return Pulled(added, problems)


def pruned_runs(values: Iterable[list[str]]) -> set[str]:
    return {run_id for value in values for run_id in value}


def _lacking(store: Store, entry: Entry, finished: set[str], pruned: set[str]) -> Entry:
    """The part of an entry that the store lacks and the remote still has."""
    files = {name: digest for name, digest in entry.files.items() if not (store.root / name).exists()}
    run = None if entry.run is None or entry.run.run_id in finished else entry.run
    if run and run.run_id in pruned:
        run = SharedRun(run_id=run.run_id, files=run.files)
    elif run:
        run = run.model_copy(update={"blobs": [one for one in run.blobs if not (store.root / blob_key(one)).exists()]})
    return entry.model_copy(update={"files": files, "run": run})


def _keys(entry: Entry) -> list[str]:
    keys = [file_key(digest) for digest in entry.files.values()]
    if run := entry.run:
        transcripts = [*(rows.digest for rows in run.rows), *filter(None, [run.whole_record])]
        keys += [*map(file_key, run.files.values()), *map(blob_key, run.blobs)]
        keys += [transcript_key(run.run_id, digest) for digest in transcripts]
    return keys


def _download(remote: Remote, keys: Iterable[str], scratch: Path) -> dict[str, Damaged]:
    """Fetch each object to a file that is named by its hash. Returns what is wrong with those that could not be."""
    damage: dict[str, Damaged] = {}

    def fetch(key: str) -> None:
        try:
            if not (scratch / (digest := key.rpartition("/")[2])).exists():
                remote.download(key, digest, scratch / digest)
        except Damaged as error:
            if not key.startswith("blobs/"):  # Pruning may have taken one. Its call then shows the blob's name.
                damage[key] = error

    in_parallel(fetch, dict.fromkeys(keys))
    return damage


def _apply(store: Store, entry: Entry, scratch: Path) -> None:
    """Check every file, and then write them. The run's record goes last, so that a run is seen only when whole."""
    run, files = entry.run, {name: x for name, x in entry.files.items() if not (store.root / name).exists()}
    if run:
        files |= {blob_key(digest): digest for digest in run.blobs if (scratch / digest).exists()} | run.files
        files[run.record] = run.whole_record or files[run.record]
        _check_record(run, _checked("runs", scratch / files[run.record]))
    for name, digest in files.items():
        if (table := name.partition("/")[0]) in SCHEMAS:
            _checked(table, scratch / digest)
    for rows in sorted(run.rows if run else (), key=lambda rows: rows.table != "trials"):  # No grade lacks its trial.
        store.parts.add_new(rows.table, rows.pool, _checked(rows.table, scratch / rows.digest))
    for name in sorted(files, key=lambda name: name.startswith("runs/")):
        with (scratch / files[name]).open("rb") as source, replacing(store.root / name) as copy:
            shutil.copyfileobj(source, copy)


def _checked(table: Table, path: Path) -> pa.Table:
    try:
        return read_part(table, path)
    except (pa.ArrowException, OSError, LookupError):
        raise Damaged(f"{path.name} is not a table of {table}") from None


def _check_record(run: SharedRun, record: pa.Table) -> None:
    try:
        (row,) = record.to_pylist()
        whole = all(row[column] is not None for column in ("kind", "eval", "started", "cases", "variant"))
        fits = whole and (row["run_id"], row["status"]) == (run.run_id, "finished")
        fits = fits and isinstance(json.loads(row["result"] or "{}"), dict)
    except (ValueError, RecursionError):
        fits = False
    if not fits:
        raise Damaged(f"its record is not that of the finished run {run.run_id}")
