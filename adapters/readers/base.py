"""What the readers of all formats share: the row, the limits, and opening text."""

import re
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TextIO

from ...core.errors import BadData, BadInput
from ...core.records import Json

MB = 1 << 20
MAX_DEPTH = 64
TOO_DEEP = f"this is nested more than {MAX_DEPTH} levels deep, which is the limit."
MAX_RECORD = 128 * MB
"""One JSON value or one cell, in characters."""
MAX_UNPACKED = 512 * MB
"""What a workbook, a Parquet row group or a YAML file's aliases may expand to."""


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Why hard `, `why-hard` and `WHY_HARD` are one column."""
    return re.sub(r"[\s_-]+", "_", re.sub("[\ufeff\u200b]", "", name).strip().casefold())


@dataclass(slots=True)
class Row:
    """One record of a file. The cells of a table are text, and an empty one is None."""

    path: Path
    line: int
    data: Json
    item: int | None = None
    """Its number, where a line number alone would not find it."""

    @property
    def place(self) -> str:
        unit = "row" if self.path.suffix.lower() in (".xlsx", ".xlsm", ".parquet") else "line"
        return f"{unit} {self.line}" + (f", item {self.item}" if self.item else "")

    @property
    def where(self) -> str:
        return f"{self.path}, {self.place}"

    def get(self, *names: str) -> Any:
        """The first value under any of these names, however the header spells them."""
        for name in names:
            value = self.data.get(name)
            if value is None:
                wanted = column_key(name)
                value = next((cell for key, cell in self.data.items() if column_key(key) == wanted), None)
            if value is not None:
                return value
        return None

    def error(self, message: str) -> BadInput:
        return BadData(self.where, f"{self.where}: {message}")


def bad_line(path: Path, line: int, message: str) -> BadInput:
    return Row(path, line, {}).error(message)


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Generator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline=newline) as file:
            yield file
    except UnicodeDecodeError:
        raise not_utf8(path) from None


def not_utf8(path: Path) -> BadInput:
    with path.open(encoding="utf-8", errors="replace") as file:
        line = next((number for number, text in enumerate(file, 1) if "\ufffd" in text), 1)
    return bad_line(path, line, 'this is not UTF-8 text. Save the file as UTF-8 (in Excel, "CSV UTF-8").')


_HINTS = {
    "```": "Remove the ``` lines around the data.",
    "//": "JSON has no comments: remove this one.",
    "#": "JSON has no comments: remove this one.",
    "/*": "JSON has no comments: remove this one.",
    "'": 'Use double quotes (").',
    "“": 'Use straight double quotes (").',
    "}": "Is there a comma too many before it?",
    "]": "Is there a comma too many before it?",
    "\t": "Indent with spaces, and write a tab in text as \\t.",
    "\0": "Save the file as UTF-8.",
}


def syntax_hint(text: str) -> str:
    """The likely fix, given the text at which a parser stopped."""
    return next((hint for start, hint in _HINTS.items() if text.startswith(start)), "")
