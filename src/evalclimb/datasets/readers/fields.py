"""The fields of a case, as a row gives them."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import PureWindowsPath
from typing import Any, cast, get_args

from evalclimb.core.messages.content import listed
from evalclimb.core.records import Input, Json, Split
from evalclimb.core.settings.cases import Source
from evalclimb.core.text import as_text, shorten
from evalclimb.datasets.readers.base import Row, column_key, format_of
from evalclimb.datasets.readers.documents import is_conversation
from evalclimb.datasets.readers.json_stream import decoded
from evalclimb.datasets.readers.values import NO, YES, structure

_NESTING = (".json", ".jsonl", ".ndjson", ".yaml", ".yml")
"""Formats that can hold a list as a list. In these, text that looks like one is meant as text."""
_YES, _NO = (*YES, "1", "x"), (*NO, "0")


class FieldReader:
    """Turns rows into the fields of cases."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.names = {field: getattr(source, field, None) or field for field in FIELDS}
        self.layouts: dict[tuple[str, ...], list[tuple[str, str]]] = {}

    def fields(self, row: Row) -> Json:
        data = row.data
        if (layout := self.layouts.get(keys := tuple(data))) is None:
            layout = self.layouts[keys] = self._layout(row)
        fields: Json = {}
        for field, key in layout:
            value = data[key]
            if value is not None and (value := PARSERS[field](value, row)) is not None:
                fields[field] = value
        if isinstance(self.source.input, list):
            parts = {name: row.get(name) for name in self.source.input}
            if any(part is not None for part in parts.values()):
                fields["input"] = {name: "" if part is None else part for name, part in parts.items()}
        if "input" not in fields and "attachments" not in fields:
            raise row.error("this case has no input. Fill it in, or delete the row.")
        return fields

    def _layout(self, row: Row) -> list[tuple[str, str]]:
        """Which key holds which field, for all rows with these keys."""
        keys: dict[str, str] = {}
        named = {column_key(name) for name in (*FIELDS, *self.source.columns)}
        for key in row.data:
            if (plain := column_key(key)) in keys and plain in named:
                raise row.error(f"`{keys[plain]}` and `{key}` are the same field. Remove one.")
            keys[plain] = key
        inputs = self.source.input if isinstance(self.source.input, list) else [self.source.input or "input"]
        only_attachments = not self.source.input and "attachments" in keys and keys.keys() <= named
        for name in inputs:
            if column_key(name) not in keys and not only_attachments:
                found = shorten(", ".join(row.data), 300) or "nothing"
                near = get_close_matches(column_key(name), list(keys), n=1) or ["COLUMN"]
                fix = f"Name the right one, as in `cases: {{path: {self.source.path}, input: {near[0]}}}`."
                raise row.error(f"no input: there is no `{name}`. Found: {found}. {fix}")
        for field in ("expected", "split", "must_pass", "attachments"):
            near = get_close_matches(field, list(keys.keys() - named), n=1, cutoff=0.85)
            if near and self.names[field] == field and field not in keys:
                raise row.error(f"`{keys[near[0]]}` is not a field of a case. Did you mean `{field}`?")
        # A column that the user gave one job keeps no other: a `source` that is the input is not also the origin.
        taken = {column_key(name) for name in self.source.columns}
        return [
            (field, keys[column_key(name)])
            for field, name in self.names.items()
            if isinstance(name, str) and column_key(name) in keys
            if getattr(self.source, field, None) or field not in taken
        ]


def has_partial_message(items: list[Any]) -> bool:
    """Whether the list is meant as a conversation, and has an item without a role or without content."""
    said = [cast("Json", turn) for turn in items if isinstance(turn, dict) and "role" in turn]
    return bool(said) and (len(said) < len(items) or any(turn.get("content") is None for turn in said))


def _input(value: Any, row: Row) -> Input | None:
    if isinstance(value, str) and "role" in value and format_of(row.path) not in _NESTING:
        value = turns if is_conversation(turns := structure(value)) else value
    if isinstance(value, str):
        return value if value and not value.isspace() else None
    if isinstance(value, list):
        messages = cast("list[Any]", value)
        if has_partial_message(messages):
            raise row.error("each message of the input needs a `role` and a `content`.")
        return messages or None
    return (cast("Json", value) or None) if isinstance(value, dict) else as_text(value)


def _name(value: Any, row: Row) -> str | None:
    return as_text(value).strip() or None


def parse_tags(value: Any, row: Row | None = None) -> tuple[str, ...]:
    tags = re.split("[,;|]", value) if isinstance(value := structure(value), str) else listed(value)
    return tuple(dict.fromkeys(tag for item in tags if item is not None and (tag := as_text(item).strip())))


def _split(value: Any, row: Row) -> Split | None:
    split = as_text(value).strip().lower()
    if split and split not in get_args(Split):
        fix = "Change it, or rename the column to let evalclimb split the cases."
        raise row.error(f"`split` is `{shorten(split, 40)}`, but must be train, test or sealed. {fix}")
    return cast("Split", split) or None


def _must_pass(value: Any, row: Row) -> bool:
    word = as_text(value).strip().lower()
    if word not in (*_YES, *_NO, ""):
        raise row.error(f"`must_pass` is `{shorten(word, 40)}`, but must be true or false.")
    return word in _YES


def _files(value: Any, row: Row) -> dict[str, str]:
    if isinstance(value, str) and not value.strip():
        return {}
    if not isinstance(value := decoded(value), dict):
        raise row.error('`files` must map paths to their text, as in {"notes.txt": "..."}.')
    files: dict[str, str] = {}
    for name, text in cast("Json", value).items():
        path = PureWindowsPath(name)  # the stricter reading: it knows drives, and both kinds of slash
        if path.anchor or not path.parts or ".." in path.parts or "\0" in name:
            raise row.error(f"the file `{name}` is not inside the workspace. Use a relative path without `..`.")
        if path.as_posix() in files:
            raise row.error(f"the file `{path.as_posix()}` is given twice. Remove one.")
        if text is not None:  # Parquet gives every row the file names of all rows
            files[path.as_posix()] = as_text(text)
    for name in files:
        if clash := next((up for up in PureWindowsPath(name).parents if up.as_posix() in files), None):
            raise row.error(f"`{clash.as_posix()}` is both a file and a folder in `files`. Rename one.")
    return files


def _attachments(value: Any, row: Row) -> tuple[str, ...] | None:
    """A cell's text stays whole here, as only the disk can say whether a comma in it is part of a name."""
    names = [name for name in listed(structure(value)) if name is not None]
    if not all(isinstance(name, str) for name in names):
        raise row.error('`attachments` must be a list of paths, as in ["scans/receipt.png"].')
    return tuple(name.strip() for name in names if name.strip()) or None


PARSERS: dict[str, Callable[[Any, Row], Any]] = {
    "id": _name,
    "input": _input,
    "expected": lambda value, _: value,
    "tags": parse_tags,
    **dict.fromkeys(("source", "why_hard", "group"), _name),
    "split": _split,
    "must_pass": _must_pass,
    "files": _files,
    "attachments": _attachments,
}
FIELDS = tuple(PARSERS)
"""The fields of a case, in the order in which a file of cases has them."""
