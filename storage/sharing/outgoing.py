"""Uploading the finished runs, facts and splits that a remote lacks."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cache
from hashlib import file_digest
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evalclimb.core.notices import say

from ..attachments import REFERENCE, copy_name
from ..housekeeping import without_outputs
from ..parts import read_part
from ..runs import Run, list_runs, load_cases, load_splits, more_exposed
from ..schema import ROW_IDS, SCHEMAS, PooledTable, Table, source
from ..store import Store
from .entries import (
    FINGERPRINT,
    Entry,
    Origin,
    Rows,
    Seen,
    SharedRun,
    blob_key,
    entry_name,
    file_key,
    is_run_file,
    transcript_key,
)
from .facts import Fact
from .remote import MANY, Remote, in_parallel

_Pools = dict[tuple[PooledTable, str], list[Path]]
"""The parts that hold a run's rows, by table and pool."""


def push(store: Store, remote: Remote, origin: Origin, seen: Seen, number: int, scratch: Path) -> list[str] | None:
    """Add one entry for each run, from this `number` on. Returns the runs' ids, or None if the remote lacked nothing.

    Other evals in the folder keep their runs and cases to themselves, since they may have no remote, or another.
    """
    facts = [fact for fact in store.facts.read() if fact.id not in seen.facts]  # First, so that their runs are listed.
    runs = {run.run_id: run for run in list_runs(store)}
    new = [r for r in runs.values() if r.status == "finished" and r.eval == origin.file and r.run_id not in seen.runs]
    closing = {run.run_id for run in new if _is_open(store, run)}  # Its gate is written after its result.
    new = [run for run in new if run.run_id not in closing]
    facts = [fact._replace(eval=runs[fact.run_id].eval) if fact.run_id in runs else fact for fact in facts]
    facts = [fact for fact in facts if fact.eval in ("", origin.file) and fact.run_id not in closing]
    splits = more_exposed(load_splits(store), seen.splits)
    known = [one for one in seen.origins if one.file == origin.file]
    moved = known and all(map(origin.differs, known))  # New clones must find the eval under its new name.
    if not (new or facts or splits or moved):
        return None
    if len(new) > MANY:
        say(f"Sending {len(new):,} runs to the remote.")
    with store.parts.reading():
        packer = _Packer(store, remote, scratch, new)
        for place, run in enumerate(new or [None]):
            # The split goes before any run that showed a case, and the facts after every run that they name.
            entry = packer.entry(origin, run, facts if place >= len(new) - 1 else [])
            content = entry.model_copy(update={"splits": {} if place else splits}).model_dump_json().encode()
            remote.put(f"log/{entry_name(number + place, content)}", content)
    return [run.run_id for run in new]


def _is_open(store: Store, run: Run) -> bool:
    with store.lock_run(run.run_id) as free:
        return not free


class _Packer:
    """Uploads the objects that an entry names. Hold `reading()` for as long as it is used."""

    def __init__(self, store: Store, remote: Remote, scratch: Path, runs: Sequence[Run]) -> None:
        self._store, self._remote, self._scratch = store, remote, scratch
        self._pools = _pools_by_run(store, [run.run_id for run in runs])
        self._notes = store.note_names("")
        self._upload, self._attachments = cache(self._upload_file), cache(self._attachments_of)

    def entry(self, origin: Origin, run: Run | None, facts: list[Fact]) -> Entry:
        named = {word for fact in facts for word in _fingerprints(fact.value)}
        shared = run and self._run(run)
        if run:
            query = "SELECT variant FROM {results} UNION SELECT variant FROM {rounds}"
            named |= {run.cases, run.variant, *(one for (one,) in self._store.rows(query, name=run.run_id) if one)}
            named |= {pool.partition("-")[0] for _, pool in self._pools[run.run_id]}
            named |= _fingerprints(json.loads(run.result or "{}"))
        names = [name for word in sorted(named) for name in self._files_of(word)]
        return Entry(origin=origin, run=shared, files=self._files(names), facts=facts)

    def _files_of(self, fingerprint: str) -> list[str]:
        """The files that a variant or a version of the cases may have."""
        parts = (f"cases/{fingerprint}", f"variants/{fingerprint}", f"notes/{fingerprint}-requests")
        return [*(f"{part}.parquet" for part in parts), *self._attachments(fingerprint)]

    def _attachments_of(self, version: str) -> list[str]:
        if not ((self._store.root / "attachments").exists() and self._store.parts.path("cases", version).exists()):
            return []
        return sorted({copy_name(one) for case in load_cases(self._store, version) for one in case.attachments})

    def _files(self, names: Iterable[str]) -> dict[str, str]:
        found = [name for name in names if (self._store.root / name).is_file()]
        return dict(zip(found, in_parallel(self._upload, (self._store.root / name for name in found)), strict=True))

    def _upload_file(self, path: Path, is_blob: bool = False) -> str:
        digest = _digest(path)
        if not self._remote.has(key := blob_key(digest) if is_blob else file_key(digest)):
            self._remote.put(key, path)
        return digest

    def _upload_transcripts(self, run_id: str, path: Path) -> str:
        self._remote.put(transcript_key(run_id, digest := _digest(path)), path)
        return digest

    def _run(self, run: Run) -> SharedRun:
        run_id, root, blobs = run.run_id, self._store.root, set[str]()
        own = [f"{table}/{run_id}.parquet" for table in ("runs", "results", "rounds")]
        own += [f"patches/{run_id}.patch", f"patches/{run_id}.md"]
        own += [f"notes/{note}.parquet" for note in self._notes if note.startswith(run_id)]
        own, whole_record = [name for name in own if is_run_file(name, run_id)], None
        if (lasting := without_outputs(run)) == run:
            files = self._files(own)
        else:
            whole_record = self._upload_transcripts(run_id, root / own[0])
            path = self._write("runs", [pa.Table.from_pylist([asdict(lasting)], SCHEMAS["runs"])])
            files = self._files(own[1:]) | {own[0]: self._upload_file(path)}
        rows: list[Rows] = []
        for (table, pool), parts in sorted(self._pools[run_id].items()):
            path = self._write(table, self._rows(run_id, table, parts, blobs))
            rows.append(Rows(table=table, pool=pool, digest=self._upload_transcripts(run_id, path)))
        kept = [root / name for name in sorted(blobs) if (root / name).exists()]
        digests = in_parallel(lambda path: self._upload(path, True), kept)
        return SharedRun(run_id=run_id, files=files, rows=rows, blobs=digests, whole_record=whole_record)

    def _rows(self, run_id: str, table: PooledTable, parts: list[Path], blobs: set[str]) -> Iterator[pa.Table]:
        """The rows that the run paid for or reused. The blobs that they name are added to `blobs`."""
        wanted = pc.field("run_id") == run_id
        if (column := ROW_IDS[table]) and (results := self._store.parts.path("results", run_id)).exists():
            wanted |= pc.field(column).isin(read_part("results", results)[column].drop_null())  # pyright: ignore
        if table == "grades":  # A grade that reused a judge's verdict needs the row that has the judge's calls.
            used = source("results", self._store.parts.list("results", run_id))
            with self._store.cursor() as db:
                query = f"SELECT unnest(reuses) FROM {source(table, parts)} g SEMI JOIN {used} r USING (grade_id)"
                paid = [grade_id for (grade_id,) in db.execute(query).fetchall()]
            wanted |= pc.field("grade_id").isin(pa.array(paid, pa.string()))  # pyright: ignore
        for part in parts:
            rows = read_part(table, part).filter(wanted)
            if (self._store.root / "blobs").exists():
                blobs.update(name for calls in rows["calls"] for name in re.findall(REFERENCE, calls.as_py() or ""))
            yield rows

    def _write(self, table: Table, groups: Iterable[pa.Table]) -> Path:
        path = self._scratch / "upload"
        path.parent.mkdir(parents=True, exist_ok=True)
        with pq.ParquetWriter(path, SCHEMAS[table], compression="zstd") as writer:
            for rows in groups:
                writer.write_table(rows, row_group_size=4096)
        return path


def _fingerprints(record: Any) -> set[str]:
    """The values of a JSON object that may name a variant or a version of the cases."""
    values = cast("dict[str, object]", record).values() if isinstance(record, dict) else ()
    return {value for value in values if isinstance(value, str) and re.fullmatch(FINGERPRINT, value)}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def _pools_by_run(store: Store, run_ids: list[str]) -> dict[str, _Pools]:
    found = defaultdict[str, _Pools](lambda: defaultdict(list))
    results = source("results", [part for run_id in run_ids for part in store.parts.list("results", run_id)])
    for table, column in ROW_IDS.items() if run_ids else ():
        if not (parts := store.parts.list(table)):
            continue
        rows = source(table, parts)
        query = f"SELECT DISTINCT run_id, filename FROM {rows} WHERE run_id IN (SELECT unnest($runs))"
        if column:
            query += f" UNION SELECT r.run_id, t.filename FROM {rows} t JOIN {results} r USING ({column})"
        if table == "grades":
            paid = f"SELECT r.run_id, unnest(g.reuses) AS grade_id FROM {rows} g JOIN {results} r USING (grade_id)"
            query += f" UNION SELECT r.run_id, t.filename FROM {rows} t JOIN ({paid}) r USING (grade_id)"
        with store.cursor() as db:
            for run_id, part in sorted(db.execute(query, {"runs": run_ids}).fetchall()):
                found[run_id][table, Path(part).parent.name].append(Path(part))
    return found
