"""Any other table or list of records, by the names of its columns."""

from typing import Any

from ....core.candidates import Candidate, Origin, Skipped
from ....core.errors import BadInput
from ....core.settings.cases import Source
from ....core.text import shorten
from ..base import Row, column_key
from ..cases import PARSERS
from .messages import INPUT_NAMES, OUTPUT_NAMES, described, exchange, message_list, outcome, reply
from .tickets import ticket_text

_INPUTS = (*INPUT_NAMES, "user", "utterance", "content", "ticket", "body", "description")
_EXPECTED = ("expected", "expected_output", "expected_answer", "target", "ideal", "gold", "ground_truth", "reference")
_EITHER = ("answer", "label", "category", "intent", "queue", "class")
"""A person's answer in a sheet, and the model's in a log."""
_LOGGED = {"model", "usage", "latency", "latency_ms", "tokens", "cost", "timestamp", "ts", "time", "request_id"}
COLUMNS = (*_INPUTS, *_EXPECTED, *_EITHER, *OUTPUT_NAMES, "subject", "title")


class NoInputColumn(BadInput):
    def __init__(self, row: Row, wanted: str | None) -> None:
        self.columns = list(row.data)
        problem = f"there is no `{wanted}`" if wanted else "no column is plainly the input"
        found = shorten(", ".join(self.columns), 300)
        super().__init__(f"{row.where}: {problem}. Found: {found}. Name one with --input-column.")


def table(row: Row, settings: Source, source: str) -> Candidate | Skipped:
    data = {column_key(name): value for name, value in row.data.items()}

    def column(stated: str | None, usual: tuple[str, ...]) -> str:
        return column_key(stated) if stated else next((name for name in usual if name in data), "")

    given, origin = _input(row, data, settings)
    output, either = column(None, OUTPUT_NAMES), column(None, _EITHER)
    output = "" if output == column(settings.expected, ()) else output
    logged = not _LOGGED.isdisjoint(data)
    expected = column(settings.expected, _EXPECTED) or (either if (output and either != "answer") or not logged else "")
    answer = data.get(output or (either if either != expected else ""))
    if origin == "written" and (logged or output or not (expected or "input" in data)):
        origin = "traffic"
    elif origin == "written" and data.keys().isdisjoint(("input", "answer", *_EXPECTED)):
        origin = "ticket"  # Text beside a category is mostly an export of what customers wrote.
    if origin == "traffic" and not isinstance(given, dict) and message_list(given):
        found = exchange(given, answer, source)
    elif given is not None and (given := PARSERS["input"](given, row)) is not None:
        found = Candidate(given, origin, suggested=reply(answer), source=source)
    else:
        found = Skipped("with no input", source)
    session = data.get(column(None, ("conversation_id", "session_id", "thread_id")))
    found = described(found, data.get(column(settings.tags, ("tags", "tag", "topic"))), session, data.get("model"))
    if isinstance(found, Candidate):
        found.expected, found.failed = data.get(expected), outcome(data)
        found.system = found.system or reply(data.get("system") or data.get("system_prompt"))
        own = (
            ("id", "source", "why_hard", "group", "split", "must_pass", "files")
            if origin == "written"
            else ("why_hard",)
        )
        for name in {*own, *(name for name in ("id", "group") if getattr(settings, name))}:
            value = data.get(column(getattr(settings, name, None), (name,)))
            if value is not None and (value := PARSERS[name](value, row)) is not None:
                setattr(found, name, value)
    return found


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
    # Beside a `level`, a message is the program's own.
    chatter = data.keys() & {"level", "levelname", "severity"} and not data.keys() & OUTPUT_NAMES
    if name := next((name for name in _INPUTS if name in data and not (chatter and name == "message")), None):
        return data[name], "written"
    raise NoInputColumn(row, None)
