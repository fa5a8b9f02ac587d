"""Logs, tickets and other tools' sets as candidates. Each record's format is told from its fields."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from ....core.candidates import Candidate, Skipped
from ....core.draft import SourceSummary
from ....core.errors import BadInput
from ....core.settings.cases import Source
from ....core.text import plural
from ..base import Row, column_key
from ..rows import SUFFIXES, read_rows
from .sets import inspect, linked_tests, promptfoo
from .table import COLUMNS, NoInputColumn, table
from .tickets import github, zendesk
from .traces import langfuse, langsmith, opentelemetry, request_log

__all__ = ["Importer", "NoInputColumn"]

_PATIENCE = 10_000
"""Records that may pass without one case before the file is taken for something else."""
_FORMATS = {
    "request log": request_log,
    "OpenTelemetry": opentelemetry,
    "Langfuse": langfuse,
    "LangSmith": langsmith,
    "GitHub issues": github,
    "Zendesk": zendesk,
    "promptfoo": promptfoo,
    "Inspect": inspect,
}


class Importer:
    """Reads one source, and accounts for every record that gives no candidate."""

    def __init__(self, source: Source, folder: Path, most_rows: int | None = None) -> None:
        self.source, self.folder, self._most_rows = source, folder, most_rows
        self._formats, self._skips = Counter[str](), Counter[tuple[str, str]]()
        self._first: dict[str, str] = {}
        self._fault: BadInput | None = None

    def files(self) -> list[Path]:
        """A folder stands for the readable files in it."""
        path = self.folder / self.source.path
        if not path.is_dir():
            return [path]
        inside = (one for one in path.rglob("*") if not any(part[0] == "." for part in one.relative_to(path).parts))
        return sorted(one for one in inside if one.suffix.lower() in SUFFIXES and one.is_file())

    def has_column(self, name: str) -> bool:
        rows = (row for path in self.files() for row in read_rows(path, [name, *COLUMNS], on_broken=self._broken))
        return any(column_key(name) in map(column_key, row.data) for row in islice(rows, _PATIENCE))

    def __iter__(self) -> Iterator[Candidate]:
        for path in self.files():
            yield from self._read(path, follow=True)
        if not self._formats:
            why = " ".join(self.summary().skipped)
            raise self._fault or BadInput(f"{self.source.path} holds nothing to make a case of. {why}".strip())

    def _read(self, path: Path, follow: bool) -> Iterator[Candidate]:
        columns = [*COLUMNS, *self.source.columns, "__expected"]
        for row in islice(read_rows(path, columns, sheet=self.source.sheet, on_broken=self._broken), self._most_rows):
            for linked in linked_tests(row.data, path.parent) if follow and "tests" in row.data else ():
                if (
                    linked.suffix in SUFFIXES
                    and linked.is_file()
                    and linked.resolve().is_relative_to(path.parent.resolve())
                ):
                    yield from self._read(linked, follow=False)
                else:
                    self._skip(Skipped("to tests that are no data file beside the config", row.place, "link"))
            name, found = self._convert(row, f"{path.name}:{row.line}" + (f"#{row.item}" if row.item else ""))
            for one in found:
                if isinstance(one, Skipped):
                    self._skip(one)
                else:
                    self._formats[name] += 1
                    yield one

    def _convert(self, row: Row, source: str) -> tuple[str, list[Candidate | Skipped]]:
        for name, importer in () if self.source.input else _FORMATS.items():
            if (found := importer(row.data, source)) is not None:
                stated = row.get(self.source.expected) if self.source.expected else row.data.get("expected")
                for one in found if stated is not None else ():
                    if isinstance(one, Candidate):
                        one.expected = stated
                return name, found
        try:
            return "table", [table(row, self.source, source)]
        except NoInputColumn as error:
            if not self._formats and self._skips.total() > _PATIENCE:
                raise
            self._fault = self._fault or error
            return "table", [Skipped("with no input", source)]

    def _broken(self, error: BadInput) -> None:
        self._fault = self._fault or error
        if not self._formats and self._skips.total() > (self._most_rows or _PATIENCE):
            raise self._fault
        self._skip(Skipped("of invalid JSON", str(error).partition(": ")[0].rpartition("/")[2], "line"))

    def _skip(self, skipped: Skipped) -> None:
        self._skips[skipped.noun, skipped.reason] += 1
        self._first.setdefault(skipped.reason, skipped.source)

    def summary(self) -> SourceSummary:
        skips = self._skips.most_common()
        skipped = [f"{plural(count, noun)} {why} (first: {self._first[why]})." for (noun, why), count in skips]
        formats = [name for name, _ in self._formats.most_common()]
        return SourceSummary(path=self.source.path, formats=formats, records=self._formats.total(), skipped=skipped)
