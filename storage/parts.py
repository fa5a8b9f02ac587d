"""Tables as folders of immutable Parquet parts.

A pool is a subfolder that holds the parts which are looked up together, so a lookup does not slow as the store grows.
"""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from evalclimb.core.errors import BadInput
from evalclimb.core.files import locked, replacing, write_whole

from .schema import ROW_IDS, SCHEMAS, PooledTable, Table, source

if TYPE_CHECKING:
    import pyarrow.compute as pc

Row = Mapping[str, object]

_SMALL = 32 << 20
_ROWS_PER_GROUP = 2048


class Parts:
    def __init__(self, root: Path) -> None:
        self.root = root

    def append(self, table: Table, pool: str, rows: Sequence[Row]) -> None:
        self.put(table, f"{pool}/{_new_name()}", rows)

    def put(self, table: Table, name: str, rows: Iterable[Row]) -> None:
        """Write the one part with this name, in place of any earlier one."""
        schema, waiting = SCHEMAS[table], iter(rows)
        with replacing(self.path(table, name)) as file, pq.ParquetWriter(file, schema, compression="zstd") as writer:
            while group := list(islice(waiting, 2 * _ROWS_PER_GROUP)):
                writer.write_table(pa.Table.from_pylist(group, schema))
        pa.default_memory_pool().release_unused()

    def add_new(self, table: PooledTable, pool: str, rows: pa.Table) -> None:
        """Append those of another store's rows that the pool lacks."""
        import pyarrow.compute as pc

        with self.reading():
            parts, column = self.list(table, pool), ROW_IDS[table]
            if parts and not column:
                return
            for part in parts if column else ():
                rows = rows.filter(~pc.field(column).isin(pq.ParquetFile(part).read([column])[0]))  # pyright: ignore
        if len(rows):
            with replacing(self.path(table, f"{pool}/{_new_name()}")) as file:
                pq.write_table(rows, file, 2 * _ROWS_PER_GROUP, compression="zstd")  # pyright: ignore[reportUnknownMemberType]

    def path(self, table: Table, name: str) -> Path:
        return inside(self.root / table, f"{name}.parquet")

    def pools(self, table: Table) -> list[str]:
        return sorted(path.name for path in (self.root / table).glob("*/"))

    def list(self, table: Table, name: str | None = None) -> list[Path]:
        """The live parts of a table, or only the part or pool with this name. Hold `reading()` while they are used."""
        if name and (part := self.path(table, name)).exists():
            return [part]
        found = set((self.root / table / name).glob("*") if name else (self.root / table).rglob("*"))
        for receipt in [path for path in found if path.suffix == ".merged"]:
            if receipt.with_suffix(".parquet") in found:
                found -= {receipt.with_name(name) for name in receipt.read_text().split()}
        return sorted(path for path in found if path.suffix == ".parquet")

    def source(self, table: Table, name: str | None = None) -> str:
        """SQL that reads the parts that `list` gives."""
        return source(table, self.list(table, name))

    def reading(self) -> AbstractContextManager[bool]:
        """While this is held, no part is removed."""
        return locked(self.root / "locks" / "readers", shared=True)

    def lock(self, name: str, wait: bool = True) -> AbstractContextManager[bool]:
        """Under a pool's name, this lets one process at a time add to it, so that no trial is paid for twice."""
        return locked(self.root / "locks" / name, wait=wait)

    def compact(self, table: Table, pool: str) -> None:
        """Merge a pool's small parts. It gives way to other processes, since merging can always wait."""
        with self.lock(pool, wait=False) as taken:
            small = [path for path in self.list(table, pool) if path.stat().st_size < _SMALL] if taken else []
            if len(small) > 1:
                self._merge(table, pool, small)

    def remove(self, table: Table, pool: str, column: str, values: Sequence[str]) -> None:
        """Delete the rows that have one of these values, and what earlier merges had to leave for readers."""
        import pyarrow.compute as pc

        with self.lock(pool, wait=False) as taken:
            if taken and values and (parts := self.list(table, pool)):
                kept = ~pc.field(column).isin(pa.array(values, pa.string()))  # pyright: ignore[reportUnknownMemberType]
                self._merge(table, pool, parts, kept)
            elif taken:
                self._sweep(self.root / table / pool)

    def _merge(self, table: Table, pool: str, parts: Sequence[Path], kept: "pc.Expression | None" = None) -> None:
        merged = self.path(table, f"{pool}/{_new_name()}")
        # The receipt lists the sources. It hides them from the instant that the merged part exists, even after a kill.
        write_whole(merged.with_suffix(".merged"), "\n".join(part.name for part in parts))
        with replacing(merged) as file, pq.ParquetWriter(file, SCHEMAS[table], compression="zstd") as writer:
            held: list[pa.RecordBatch] = []
            for part in parts:
                rows = read_part(table, part)
                held += (rows if kept is None else rows.filter(kept)).to_batches()
                if sum(map(len, held)) >= _ROWS_PER_GROUP or part is parts[-1]:
                    writer.write_table(pa.Table.from_batches(held, SCHEMAS[table]))
                    held = []
                    pa.default_memory_pool().release_unused()
        self._sweep(merged.parent)

    def _sweep(self, folder: Path) -> None:
        """Delete the parts that have been merged, unless some process is reading."""
        with locked(self.root / "locks" / "readers", wait=False) as alone:
            for receipt in sorted(folder.glob("*.merged")) if alone else ():
                for name in receipt.read_text().split() if receipt.with_suffix(".parquet").exists() else ():
                    receipt.with_name(name).unlink(missing_ok=True)
                receipt.unlink()


def read_part(table: Table, part: Path) -> pa.Table:
    """A part with exactly the table's columns, whichever format wrote it."""
    # Each reading thread would keep buffers of its own.
    rows = pq.ParquetFile(part).read(use_threads=False)  # pyright: ignore[reportUnknownMemberType]
    schema, present = SCHEMAS[table], set(rows.column_names)
    columns = {name: rows[name] if name in present else pa.nulls(len(rows)) for name in schema.names}
    return pa.table(columns).cast(schema)  # pyright: ignore[reportUnknownMemberType, reportArgumentType]


def inside(folder: Path, name: str) -> Path:
    """The path of a name that a stored record gave. That may have come from a remote, so it must stay in the folder."""
    if name.startswith("/") or ".." in name.split("/"):
        raise BadInput(f"A stored record names {name!r}, which is outside the store. It was not written by evalclimb.")
    return folder / name


def _new_name() -> str:
    return f"{time.time_ns()}-{secrets.token_hex(4)}"
