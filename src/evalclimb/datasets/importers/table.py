"""Any other table or list of records, by the names of its columns."""

import re
from typing import Any

from evalclimb.core.errors import BadInput
from evalclimb.core.settings.cases import Source
from evalclimb.core.text import as_text, shorten
from evalclimb.datasets.candidates import Candidate, Origin, Skipped
from evalclimb.datasets.importers.calls import logged_calls
from evalclimb.datasets.importers.formats import OWN_FIELDS, take_fields
from evalclimb.datasets.importers.messages import (
    INPUT_NAMES,
    LOGGED,
    OUTCOMES,
    OUTPUT_NAMES,
    app_failed,
    from_request,
    is_plain,
    reply,
    with_metadata,
)
from evalclimb.datasets.importers.sets import option_columns, options_in, options_of, with_options
from evalclimb.datasets.importers.tickets import ticket_text
from evalclimb.datasets.importers.turns import message_list
from evalclimb.datasets.readers.base import Row, column_key
from evalclimb.datasets.readers.fields import PARSERS
from evalclimb.datasets.readers.json_stream import decoded
from evalclimb.datasets.readers.values import items, structure

_INPUTS = (*INPUT_NAMES, "instruction", "utterance", "problem", "user", "content", "ticket", "body", "description")
_VAGUE = ("message", "request", "user", "content", "ticket", "body", "description")
"""Records of every sort have these, so they are the input only beside an answer, or with little else."""
_CONTEXT = ("instruction", "context", "passage")
"""Columns without which the question means something else."""
_EXPECTED = (
    *("expected", "expected_output", "expected_answer", "expected_response", "target", "ideal", "gold", "ground_truth"),
    *("reference", "reference_answer", "correct_answer", "correct_option", "answer_key", "answerkey"),
)
_EITHER = ("answer", "label", "category", "intent", "queue", "class")
"""A person's answer in a sheet, and the model's in a log."""
_NOTED = ("summary", "choices", "options", "assistant", "role", "tag", "topic", "system", "system_prompt", *OUTCOMES)
COLUMNS = (*_INPUTS, *_EXPECTED, *_EITHER, *OUTPUT_NAMES, "subject", "title")


class NoInputColumn(BadInput):
    def __init__(self, row: Row, wanted: str | None) -> None:
        self.columns = list(row.data)
        problem = f"there is no `{wanted}`" if wanted else "no column is plainly the input"
        found = shorten(", ".join(self.columns), 300)
        fix = "Name one with --input-column."
        if any(len(name) > 60 or re.search(r"[?？。]|^\d+$", name) for name in self.columns):
            fix = "If that is a case, put a row of names above it, such as `input` and `expected`. Otherwise: " + fix
        super().__init__(f"{row.where}: {problem}. Found: {found}. {fix}")


def table(row: Row, settings: Source) -> Candidate | Skipped:
    data = {column_key(name): value for name, value in row.data.items()}

    def column(stated: str | None, usual: tuple[str, ...]) -> str:
        return column_key(stated) if stated else next((name for name in usual if name in data), "")

    given, origin = _input(row, data, settings)
    output, either = column(None, (*OUTPUT_NAMES, "assistant")), column(None, _EITHER)
    output = "" if output == column(settings.expected, ()) else output
    logged = not LOGGED.isdisjoint(data)
    expected = column(settings.expected, _EXPECTED) or (either if (output and either != "answer") or not logged else "")
    listed = {} if logged else option_columns(data)
    expected = expected or ("correct" if listed and "correct" in data else "")
    answer = data.get(output or (either if either != expected else ""))
    if origin == "written" and (
        logged or output or not (expected or data.keys() & {"input", "scenario", "attachments"})
    ):
        origin = "traffic"
    elif origin == "written" and data.keys().isdisjoint(("input", "scenario", "answer", "attachments", *_EXPECTED)):
        origin = "ticket"  # Text beside a category is mostly an export of what customers wrote.
    if origin == "traffic" and message_list(structure(given)):
        found = from_request(structure(given), answer)
    elif given is not None and (given := PARSERS["input"](given, row)) is not None:
        asks = not (settings.input or "expected" in data or logged or output)
        options = options_of(data.get("choices") or items(structure(data.get("options")))) if asks else {}
        if listed and not options and not isinstance(settings.input, list):
            options = options_in(row, data.get(expected))
        found = Candidate(with_options(given, options), origin, suggested=reply(answer))
        found.called = tuple(logged_calls(answer))
        right = as_text(data.get(expected))
        if options and right.isdecimal() and right not in (*options, *map(as_text, options.values() if listed else ())):
            found = Skipped("whose answer is a number, which may count its choices from 0 or from 1")
    else:
        found = Skipped("with no input")
    session = data.get(column(None, ("conversation_id", "session_id", "thread_id")))
    found = with_metadata(found, data.get(column(settings.tags, ("tags", "tag", "topic"))), session, data.get("model"))
    found.source = row.source
    if isinstance(found, Candidate):
        found.expected, found.failed = data.get(expected), app_failed(data)
        found.system = found.system or reply(data.get("system") or data.get("system_prompt"))
        take_fields(found, row, settings, OWN_FIELDS if origin == "written" else ("why_hard",))
    return found


def unread(row: Row, settings: Source, origin: Origin) -> list[Skipped]:
    """The columns of a sheet that mean nothing here. A log has many such, and none that anyone would miss."""
    read = {*COLUMNS, *_CONTEXT, *OWN_FIELDS, *_NOTED, *map(column_key, settings.columns)}
    if listed := option_columns(map(column_key, row.data)):
        read |= {*listed.values(), "correct"}
    if not any(column_key(name) in _INPUTS for name in row.data):
        read.add("scenario")
    read -= set() if origin == "written" or settings.attachments else {"attachments"}
    names = [name for name in row.data if column_key(name) not in read]
    logged = any(column_key(name) in LOGGED for name in row.data)
    return [] if logged else [Skipped("not read", "column", f"`{name}`") for name in names]


def _input(row: Row, data: dict[str, Any], settings: Source) -> tuple[Any, Origin]:
    for name in [settings.input] if isinstance(settings.input, str) else settings.input or []:
        if column_key(name) not in data:
            raise NoInputColumn(row, name)
    if isinstance(settings.input, list):
        return {name: "" if (cell := data[column_key(name)]) is None else cell for name in settings.input}, "written"
    if settings.input:
        return data[column_key(settings.input)], "written"
    title = next((name for name in ("subject", "title", "summary") if name in data), None)
    body = next((name for name in ("body", "description", "text", "message") if name in data), None)
    if title and body and "input" not in data:
        return ticket_text(data[title], data[body]), "ticket"
    name = next((name for name in _INPUTS if name in data and _is_input(name, data)), None)
    if name is None and "scenario" in data:
        return {"scenario": data["scenario"]} if data["scenario"] else None, "written"
    if name is None:
        raise NoInputColumn(row, None)
    if "expected" in data and name == "input":
        return data[name], "written"
    parts = {key: data[key] for key in dict.fromkeys((*_CONTEXT, name)) if data.get(key) and is_plain(data[key])}
    if not data[name]:
        return parts.get("instruction", data[name]), "written"
    return parts if len(parts) > 1 and name in parts else data[name], "written"


def _is_input(name: str, data: dict[str, Any]) -> bool:
    """Whether a column with a likely name holds what the app was asked, and not an id or a whole record."""
    value, answered = data[name], not data.keys().isdisjoint((*_EXPECTED, *_EITHER, *OUTPUT_NAMES, "assistant"))
    if name == "input":
        return is_plain(value) or not data.keys().isdisjoint(_EXPECTED) or data.keys() <= {"input", *OWN_FIELDS}
    if data.get("role", "user") != "user" and name in _VAGUE:
        return False
    if message_list(value):
        return True
    if isinstance(value, dict | list) or isinstance(decoded(value), dict):
        return False
    if name == "user":
        return "assistant" in data
    return name not in _VAGUE or answered or data.keys() <= {name, "role", *OWN_FIELDS}
