"""JSON laid out for reading. Only the space between its tokens changes, so a number or an escape stays as written."""

import re
from typing import Any, cast

import orjson

from evalclimb.core.messages.content import plain
from evalclimb.core.records import Json
from evalclimb.core.text import as_text

_ONE_LINE = 60
_SIMPLE = r'"(?:[^"\\]|\\.)*+"'
_TOKEN = re.compile(rf'{_SIMPLE}|\{{\s*\}}|\[(?:{_SIMPLE}|[^\[\]{{}}"\n]){{0,40}}+\]|[\[\]{{}},:]|[^\s\[\]{{}},:"]+')
"""A string, an empty object, a short list with nothing nested, a sign, or a number or word."""


def indented(text: str) -> str:
    """A long line of JSON on several lines. Any other text comes back as the same object."""
    if len(text) <= _ONE_LINE or text[0] not in "[{" or "\n" in text.rstrip():
        return text
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return text
    parts: list[str] = []
    depth = 0
    for token in _TOKEN.findall(text):
        if token in ("}", "]"):
            depth -= 1
            parts.append(f"\n{'  ' * depth}{token}")
        elif token in ("{", "[", ","):
            depth += token != ","
            parts.append(f"{token}\n{'  ' * depth}")
        else:
            parts.append(": " if token == ":" else token)
    return "".join(parts)


def fields_text(value: Any) -> str:
    """An object with one field on a line, as for a tool's input. Text of several lines, such as code, keeps them."""
    if not isinstance(value, dict):
        return "" if value is None else indented(plain(as_text(value)))
    return "\n".join(f"{name}:{_field(part)}" for name, part in cast(Json, value).items())


def _field(value: Any) -> str:
    if not isinstance(value, str):
        return f" {indented(plain(as_text(value)))}"
    text = plain(value)
    return "\n  " + text.replace("\n", "\n  ") if "\n" in text else f' "{text}"'
