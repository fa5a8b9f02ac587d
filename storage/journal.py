"""Buffers rows and writes them twice a second, so that a kill loses at most the last moment's work."""

import threading
from collections import defaultdict
from contextlib import suppress

from evalclimb.core.privacy import values_of, without_keys
from evalclimb.core.settings.remote import SECRETS
from evalclimb.providers import secret_values

from .attachments import without_blobs
from .parts import Row
from .schema import Table
from .store import Store

_INTERVAL = 0.5


class Journal:
    def __init__(self, store: Store) -> None:
        self._parts = store.parts
        self._keys = [*secret_values(), *values_of(name for names in SECRETS.values() for name in names)]
        self._pending: defaultdict[tuple[Table, str], list[Row]] = defaultdict(list)
        self._adding, self._writing = threading.Lock(), threading.Lock()
        self._closed = threading.Event()
        self.touched: set[tuple[Table, str]] = set()
        self.failure: OSError | None = None
        """Set while the disk refuses rows. They are kept for the next try, and no more should be paid for."""
        threading.Thread(target=self._tick, name="evalclimb-journal", daemon=True).start()

    def add(self, table: Table, pool: str, row: Row) -> None:
        if self._keys:
            row = {name: without_keys(x, self._keys) if isinstance(x, str) else x for name, x in row.items()}
        with self._adding:
            self._pending[table, pool].append(row)

    def flush(self) -> None:
        with self._writing:
            with self._adding:
                held = {place: rows[:] for place, rows in self._pending.items() if rows}
            # Trials go first, so that no grade is ever stored without its trial.
            for place in sorted(held, key=lambda place: place[0] != "trials"):
                self._parts.append(*place, list(map(self._slim, held[place])))
                self.touched.add(place)
                with self._adding:
                    del self._pending[place][: len(held[place])]
            self.failure = None

    def _slim(self, row: Row) -> Row:
        calls = row.get("calls")
        return {**row, "calls": without_blobs(self._parts.root, calls)} if isinstance(calls, str) else row

    def close(self) -> None:
        """Write the last rows, and merge the small parts of each pool that got some."""
        self._closed.set()
        self.flush()
        with suppress(OSError):  # Merging needs room, and can wait for the next run.
            for table, pool in self.touched:
                self._parts.compact(table, pool)

    def _tick(self) -> None:
        while not self._closed.wait(_INTERVAL):
            try:
                self.flush()
            except OSError as error:
                self.failure = error
