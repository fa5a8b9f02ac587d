"""Finding the rows among a JSON or YAML file's top-level values."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast

from ...core.records import Json
from ...core.text import as_text, shorten
from .base import Row, column_key

Located = tuple[int, Any]
"""A line number, and the value that starts there."""

_WRAPPERS = frozenset(
    {"cases", "test_cases", "examples", "samples", "data", "rows", "records", "items", "results"}
    | {"labels", "outputs", "tickets", "issues", "runs", "traces", "logs"}
)


def unwrap(path: Path, values: Iterator[Located]) -> Iterator[Row]:
    head = list(islice(values, 2))
    if len(head) == 1 and isinstance(head[0][1], dict) and (items := _wrapped(cast("Json", head[0][1]))) is not None:
        for number, item in enumerate(items, 1):
            yield _row(Row(path, head[0][0], {}, number), item)
        return
    for line, value in chain(head, values):
        yield Row(path, line, cast("Json", value)) if type(value) is dict else _row(Row(path, line, {}), value)


def _row(row: Row, value: Any) -> Row:
    if not isinstance(value, dict | str):
        raise row.error(f'each record must be an object such as {{"input": ...}}, not {shorten(as_text(value), 60)}.')
    row.data = {"input": value} if isinstance(value, str) else cast("Json", value)
    return row


def _wrapped(document: Json) -> list[Any] | None:
    """The records of `{"cases": [...]}`, or of a data frame that was saved by column."""
    columns = [cast("Json", cells) for cells in document.values() if isinstance(cells, dict)]
    if columns and len(columns) == len(document):
        index = list(columns[0])
        if index and all(map(str.isdigit, index)) and all(list(cells) == index for cells in columns):
            return [{name: cells[number] for name, cells in document.items()} for number in index]
    series = [cast("list[Any]", cells) for cells in document.values() if isinstance(cells, list)]
    keys = {column_key(key): key for key in document}
    if "input" in keys and len(series) == len(document) > 1 and len(set(map(len, series))) == 1:
        return [dict(zip(document, cells, strict=True)) for cells in zip(*series, strict=True)]
    lists = [document[keys[key]] for key in _WRAPPERS & keys.keys() if isinstance(document[keys[key]], list)]
    if len(lists) != 1 or "input" in keys:
        return None
    # A lone record can hold a list under such a name too, as an issue holds its `labels`.
    return lists[0] if len(document) == 1 or not keys.keys() & {"id", "title", "text", "question"} else None
