"""Finds the answer in a service's reply."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, cast

from evalclimb.core.json_values import parse_json
from evalclimb.core.records import Json
from evalclimb.core.text import as_text, clean, shorten

_EVENT_DATA = re.compile(r"^data: ?(.*?)\r?$", re.MULTILINE)


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    """Names are looked up in any case."""
    text: str

    @property
    def retry_after(self) -> float | None:
        """The seconds that the service asks us to wait, which it may give as a date."""
        value = self.headers.get("retry-after", "").strip()
        if re.fullmatch(r"\d+(\.\d+)?", value):
            return float(value)
        with suppress(ValueError, OverflowError):
            return max(0, parsedate_to_datetime(value).timestamp() - time.time())
        return None


class NoOutput(Exception):
    """The reply has nothing where `output` says. The message may quote it."""


def output_of(reply: Reply, path: str | None) -> str:
    """The text at a path such as `data.choices[0].text`. Of a stream of events, each event's text there, joined."""
    if path is None:
        said = parse_json(reply.text) if "json" in reply.headers.get("content-type", "") else None
        return clean(said) if isinstance(said, str) else reply.text
    if not (found := values_at(reply, path)):
        raise NoOutput(f"The reply has no `{path}`: {shorten(reply.text.strip(), 500) or 'it is empty'}")
    return clean("".join(map(as_text, found)))


def values_at(reply: Reply, path: str) -> list[Any]:
    """The value at a path in the reply's JSON, or that of each event in a stream. Empty if there is none."""
    steps = re.findall(r"[^.\[\]]+", path.removeprefix("$."))
    if reply.headers.get("content-type", "").startswith("text/event-stream"):
        return [x for data in _EVENT_DATA.findall(reply.text) for x in _at(data, steps) if x is not None]
    return _at(reply.text.removeprefix("\ufeff"), steps)


def _at(document: str, steps: list[str]) -> list[Any]:
    """The value that these steps lead to in a JSON text, as a list of one. It is empty if they lead nowhere."""
    try:
        value = json.loads(document)
        for step in steps:
            value = cast("list[Any]", value)[int(step)] if isinstance(value, list) else cast("Json", value)[step]
    except (ValueError, LookupError, TypeError, RecursionError):
        return []
    return [value]
