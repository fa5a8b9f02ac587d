"""The `.evalclimb` folder: the record of what has been paid for."""

import json
import threading
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb

from evalclimb.core.errors import BadInput
from evalclimb.core.files import FOLDER, write_whole
from evalclimb.core.text import to_json

from .parts import Parts, inside
from .schema import FORMAT, SCHEMAS, Table, source
from .sharing.facts import FactLog

if TYPE_CHECKING:
    import polars as pl

    from .notes import Notes

T = TypeVar("T")


def now() -> datetime:
    """The store's times are UTC, with no zone attached."""
    return datetime.now(UTC).replace(tzinfo=None)


def has_store(folder: Path) -> bool:
    return (folder / FOLDER).is_dir()


def is_in_store(path: Path) -> bool:
    return FOLDER in path.parts


def _connect() -> duckdb.DuckDBPyConnection:
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    lean = {"enable_external_file_cache": False, "temp_directory": ""}  # The system caches the parts already.
    lean |= {"allocator_flush_threshold": "4MB", "allocator_bulk_deallocation_flush_threshold": "4MB"}
    return duckdb.connect(config={**offline, **lean, "python_enable_replacements": False})


def _rereading(read: Callable[[], T]) -> T:
    """Read again after an error that a file gives when another process replaces it just as DuckDB opens it."""
    for _ in range(2):
        try:
            return read()
        except duckdb.Error as error:
            if type(error) not in (duckdb.Error, duckdb.IOException, duckdb.InvalidInputException):
                raise
    return read()


class Store:
    """An eval's store. Its `root`, `parts` and raw notes are for the `storage` package alone."""

    def __init__(self, folder: Path) -> None:
        """Open the store beside an `eval.yaml`, and create it if there is none."""
        self.folder, self.root = folder, folder / FOLDER
        self.parts = Parts(self.root)
        self.facts = FactLog(self.read_note, self.write_note, self.lock, self.note_names)
        self.sync_with: Callable[[], None] | None = None
        """Syncs with the eval's remote, once `connect` has found that it has one."""
        self.missed_sync = ""
        """Why a sync has failed since the store was opened, if one has."""
        self._db, self._guard = _connect(), threading.Lock()
        # Joins run as written, so that transcripts are streamed, in one order, and never held in memory.
        self._db.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
        self.create()
        if (found := (self.root / "format").read_text().strip()) not in map(str, range(1, FORMAT + 1)):
            raise BadInput(f"{self.root} has store format {found}, and this version reads {FORMAT}. Upgrade evalclimb.")

    def create(self) -> None:
        """Make the folder, private and ignored by git, unless it is a store already."""
        if not (self.root / "format").exists():
            self.root.mkdir(exist_ok=True)
            with suppress(PermissionError):  # Someone else made the folder, as for a mounted volume.
                self.root.chmod(0o700)
            write_whole(self.root / ".gitignore", "*\n")
            write_whole(self.root / "format", f"{FORMAT}\n")

    def upgrade(self) -> None:
        """Call this before adding to the store, so that an older release refuses rows that it would misread."""
        if (self.root / "format").read_text().strip() != str(FORMAT):
            write_whole(self.root / "format", f"{FORMAT}\n")

    @property
    def has_remote(self) -> bool:
        return self.sync_with is not None

    @property
    def has_synced(self) -> bool:
        return bool(self.note_names("remote-"))

    def share(self) -> None:
        """Give the remote what it lacks, and take what is new there. A failure is said, and is never raised."""
        if self.sync_with:
            self.sync_with()

    @contextmanager
    def cursor(self) -> Generator[duckdb.DuckDBPyConnection]:
        with self._guard:
            cursor = self._db.cursor()
        try:
            with self.parts.reading(), cursor:
                yield cursor
        except (duckdb.IOException, duckdb.InvalidInputException) as error:
            raise BadInput(f"The store has a damaged file: {error}. Restore it, or move it out of the store.") from None

    def rows(self, query: str, params: object = (), name: str | list[str] | None = None) -> list[tuple[Any, ...]]:
        """Run a query in which `{trials}` stands for that table, or only for its parts or pools with these names."""
        names = name if isinstance(name, list) else [name]
        with self.cursor() as db:
            tables: list[Table] = [table for table in SCHEMAS if f"{{{table}}}" in query]
            sql = query.format_map(
                {table: source(table, [p for one in names for p in self.parts.list(table, one)]) for table in tables}
            )
            return _rereading(lambda: db.execute(sql, params).fetchall())

    def query_views(self, eval_file: str, sql: str) -> "pl.DataFrame":
        """Run the user's own query over the documented views. It may only read, so a slip cannot harm the store."""
        with self.parts.reading(), _connect() as db:
            for table in SCHEMAS:
                db.execute(f"CREATE VIEW stored_{table} AS FROM {self.parts.source(table)}")
            db.execute("SET VARIABLE eval = ?", [eval_file])
            db.execute(Path(__file__).with_name("views.sql").read_text())
            try:
                if [statement.type for statement in db.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
                    raise BadInput("Give one query that only reads, such as `SELECT * FROM trials`.")
                return _rereading(lambda: db.sql(sql).pl())
            except duckdb.Error as error:
                views = (
                    "trials, attempts, grades, calls, results, metrics, cases, case_versions, variants, rounds, runs"
                )
                raise BadInput(f"The query failed. {error}\nThe views are: {views}.") from None

    def read_note(self, name: str) -> Any:
        """The JSON value that was saved under this name, or None. Outside `storage`, use the typed `notes`."""
        return next((json.loads(text) for (text,) in self.rows("SELECT note FROM {notes}", name=name)), None)

    def write_note(self, name: str, value: object) -> None:
        self.parts.put("notes", name, [{"note": to_json(value)}])

    def note_names(self, prefix: str) -> list[str]:
        return sorted(path.stem for path in (self.root / "notes").glob(f"{prefix}*.parquet"))

    @cached_property
    def notes(self) -> "Notes":
        from .notes import Notes  # Its types are slow to import, and `runs` and `sql` need none.

        return Notes(self.read_note, self.write_note, self.lock, self.facts)

    def lock(self, name: str, wait: bool = True) -> AbstractContextManager[bool]:
        """A lock that one process holds at a time. Yields whether it was taken."""
        return self.parts.lock(name, wait)

    def lock_run(self, run_id: str) -> AbstractContextManager[bool]:
        """The lock that a process holds while it works on a run. It is not waited for."""
        return self.lock(f"run-{run_id}", wait=False)

    def was_emptied(self, run_id: str) -> bool:
        """Whether the store has been deleted since this run began, as by `git clean -x`."""
        return not (self.root / "locks" / f"run-{run_id}").exists()

    def has_trials(self, pool: str) -> bool:
        return bool(self.parts.list("trials", pool))

    @property
    def reports_folder(self) -> Path:
        return self.root / "reports"

    @property
    def index_page(self) -> Path:
        return self.reports_folder / "index.html"

    @property
    def index_cache(self) -> Path:
        """What the index last made of each run, so that it reads only the runs that have changed."""
        return self.root / "cache" / "index.json"

    def report_folder(self, run_id: str) -> Path:
        return inside(self.reports_folder, run_id)

    def has_report(self, run_id: str) -> bool:
        """Whether the report is on disk. A run that was pruned, or came from a remote, has none until `report`."""
        return Path(f"{self.root}/reports/{run_id}/index.html").exists()

    def comparison_folder(self, run_a: str, run_b: str) -> Path:
        return self.report_folder(f"{run_b}-against-{run_a}")

    def comparison_folders(self, run_id: str = "") -> list[Path]:
        """The folders of all comparisons, or of those that this run is part of."""
        found = self.reports_folder.glob("*-against-*/")
        return sorted(path for path in found if not run_id or run_id in path.name.split("-against-"))

    def trend_page(self, eval_file: str) -> Path:
        return self.reports_folder / f"{Path(eval_file).stem}-trend.html"

    def review_folder(self, eval_file: str) -> Path:
        return self.root / "build" / Path(eval_file).stem

    def patch_path(self, run_id: str) -> Path:
        return inside(self.root / "patches", f"{run_id}.patch")

    def step_cache(self, key: str) -> Path:
        """The folder for Prefect's cached results. It is in the store, so a cache hit cannot outlive the store."""
        folder = self.root / "cache"
        try:
            json.loads((folder / key).read_bytes())
        except (FileNotFoundError, ValueError):
            (folder / key).unlink(missing_ok=True)  # Prefect writes in place, so a kill can leave half a file.
        return folder
