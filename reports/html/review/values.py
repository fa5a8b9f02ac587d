"""Inputs and answers, as a review shows them and as its boxes hold them."""

import json
import re
from typing import Any, cast

from evalclimb.core.messages.content import Media, pieces
from evalclimb.core.messages.transcript import is_messages
from evalclimb.core.records import Input, Json
from evalclimb.core.text import as_text, printable


def box(value: Any) -> Json:
    """A value in one box. Its `kind` is `text`, or `json` for any other value and for text that a box would alter."""
    if value is None or (isinstance(value, str) and value and printable(value) == value):
        return {"kind": "text", "text": value or ""}
    text = json.dumps(value, ensure_ascii=False, indent=2 if len(as_text(value)) > 40 else None)
    return {"kind": "json", "text": re.sub("[\x7f-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", text)}


def boxes(given: Input) -> Json:
    """An input in one box and, under `parts`, in one for each of its messages or fields."""
    if isinstance(given, dict):
        return box(given) | {"shape": "fields", "parts": [{"name": name, **box(one)} for name, one in given.items()]}
    turns = cast("list[Json]", given) if is_messages(given) else []
    if turns and all(len(turn) == 2 and isinstance(turn["role"], str) for turn in turns):
        return box(given) | {"shape": "turns", "parts": [{"name": one["role"], **box(one["content"])} for one in turns]}
    return box(given)


def sections(given: Input) -> list[tuple[str, list[str | Media]]]:
    """An input as its roles or its fields, each with the text and the files that it holds."""
    if isinstance(given, dict):
        return [(name, list(pieces(as_text(value)))) for name, value in given.items()]
    if isinstance(given, list) and is_messages(given):
        return [(as_text(turn["role"]), list(pieces(turn["content"]))) for turn in given]
    return [("", list(pieces(as_text(given))))]
