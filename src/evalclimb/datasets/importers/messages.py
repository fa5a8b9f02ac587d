"""A logged request and its response as a candidate, whichever provider or tracing tool wrapped them."""

import re
from typing import Any, cast

from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.records import Json
from evalclimb.core.text import as_text
from evalclimb.datasets.candidates import Candidate, Skipped
from evalclimb.datasets.importers.calls import logged_calls
from evalclimb.datasets.importers.turns import is_message, message_list, turn
from evalclimb.datasets.readers.fields import parse_tags
from evalclimb.datasets.readers.json_stream import decoded
from evalclimb.datasets.readers.values import dig, fields, first, items, structure

INPUT_NAMES = ("input", "question", "query", "prompt", "user_message", "user_input", "message", "text", "request")
LOGGED = {"model", "usage", "latency", "latency_ms", "tokens", "cost", "timestamp", "ts", "time", "request_id"}
"""Columns that mark a record as a log's."""
OUTCOMES = ("passed", "correct", "success", "is_correct", "score", "feedback", "rating", "thumbs", "verdict")
_FAILED = ("false", "0", "-1", "no", "fail", "failed", "bad", "down", "thumbs_down", "negative", "wrong")
_PASSED = ("true", "yes", "pass", "good", "up", "thumbs_up", "positive")
_OBJECT = re.compile(r"[A-Z]\w*\(\w+=|<[\w.]+ object at 0x")
"""How Python prints an object. A function that takes some is inside a framework, and only its question counts."""
_SYSTEMS = ("system", "instructions", "system_instruction", "systemInstruction")
OUTPUT_NAMES = ("output", "response", "completion", "reply", "result", "prediction", "predicted", "model_output")
_STOPS = ("stop_reason", "finish_reason", "stopReason", "finishReason")
_INSIDE = (("choices", 0), ("generations", 0, 0), ("candidates", 0), ("message",), ("body",), ("messages", -1))
_ENVELOPE = {
    "usage",
    "usage_metadata",
    "usageMetadata",
    "choices",
    "candidates",
    "generations",
    "tool_calls",
    "input_tokens",
}
_ANSWER_NAMES = {"text", "content", "answer", *OUTPUT_NAMES}


def from_request(request: Any, response: Any) -> Candidate | Skipped:
    """One logged request as a candidate. Its history is kept up to the last thing that the user said."""
    settings = fields(request)
    if settings.get("previous_response_id"):
        return Skipped("whose earlier turns are kept by the provider, and not in the log")
    logged = message_list(request)
    turns = [turn(message) for message in logged]
    if not turns:
        return _plain(request, response)
    asked = [at for at, one in enumerate(turns) if one.role == "user" and one.has_content]
    if not asked:
        return Skipped("with no user message")
    history = [one for one in turns[asked[0] : asked[-1] + 1] if one.role in ("user", "assistant")]
    if any(one.lost_media for one in history):
        return Skipped("with a file that the log does not hold, or that is no image or PDF")
    later = turns[asked[-1] + 1 :]
    answer = reply(response)
    if response is None and later and later[-1].role == "assistant" and not later[-1].calls_tool:
        answer = later[-1].text or None
    stated = first(settings, *_SYSTEMS) or dig(settings, "config", "system_instruction")
    system = [_words(stated)] if stated else [one.text for one in turns if one.role == "system"]
    messages = [{"role": one.role, "content": one.blocks or one.text} for one in history if one.has_content]
    model = settings.get("model")
    return Candidate(
        input=history[0].text if len(messages) == 1 and not history[0].blocks else messages,
        origin="traffic",
        suggested=answer,
        called=(*logged_calls(logged[asked[-1] + 1 :]), *logged_calls(response)),
        system="\n\n".join(system) or None,
        model=model if isinstance(model, str) else None,
        follow_up=response is not None and bool(later) and later[-1].role == "tool",
    )


def _words(system: Any) -> str:
    return turn(fields(system) if type(system) is dict else {"content": system}).text


def _arguments(request: Any) -> Any:
    """What a traced function was called with, without the names that only wrap it."""
    given = decoded(request)
    if (data := fields(given)).keys() == {"args", "kwargs"}:
        listed = items(data["args"])
        given = listed[0] if len(listed) == 1 and not data["kwargs"] else data if listed else data["kwargs"]
    if "prompt" in (data := fields(given)) and data.keys() <= {"prompt", "system"}:
        return data["prompt"]
    named = [name for name in INPUT_NAMES if name in data]
    if len(named) == 1 and (len(data) == 1 or any(type(one) is str and _OBJECT.match(one) for one in data.values())):
        return data[named[0]]
    return given


def _plain(request: Any, response: Any) -> Candidate | Skipped:
    if message_list(given := _arguments(request)):
        return from_request(given, response)
    if given in (None, {}, []) or not as_text(given).strip():
        return Skipped("with no input")
    given = cast("Any", given) if isinstance(given, dict | list) else as_text(given)
    return Candidate(given, "traffic", suggested=reply(response), called=tuple(logged_calls(response)))


def reply(value: Any) -> str | None:
    """The text of a finished answer. A call to a tool, an error and a cut-off answer are none."""
    if isinstance(value, str) and value.startswith(("event: ", "data: {")):
        return _streamed(re.findall(r"(?m)^data: (\{.*)", value))
    if value is None or not isinstance(inner := structure(value), dict | list):
        return None if value in (None, "") else as_text(value)
    if not inner:
        return None
    if isinstance(inner, list):
        return _last_reply(items(inner), value)
    data = cast("Json", inner)
    stop = first(data, *_STOPS)
    if data.get("error") or str(stop).lower() in ("max_tokens", "length") or data.get("status") == "incomplete":
        return None
    if is_message(data) or "parts" in data or "stop_reason" in data or dig(data, "content", 0, "type"):
        said = turn({"role": "assistant", "text": first(data, "completion", "generation")} | data)
        return None if said.calls_tool or said.role != "assistant" else said.text or None
    for path in _INSIDE:
        if isinstance(nested := decoded(dig(data, *path)), dict):
            return reply(nested)
    if data.get("object") == "response" or isinstance(data.get("output"), list) or dig(data, "output", "message"):
        return reply(data.get("output"))
    if is_message(data.get("content")):
        return reply(data["content"])
    if stop or "generation_info" in data or (len(data) == 1 and data.keys() & _ANSWER_NAMES):
        return reply(first(data, "text", "content", "answer", *OUTPUT_NAMES))
    # What is left is the app's own JSON, unless it has the fields of a provider's response.
    return as_text(value) if _ENVELOPE.isdisjoint(data) else None


def _last_reply(members: list[Any], value: Any) -> str | None:
    if dig(members, 0, "type") == "message_start" or dig(members, 0, "object") == "chat.completion.chunk":
        return _streamed(members)
    if dig(members, -1, "type") == "function_call" or dig(members, -1, "toolCallId"):
        return None
    if messages := [one for one in members if is_message(one)]:
        return reply(messages[-1])
    return reply({"role": "assistant", "content": members}) if dig(members, 0, "type") else as_text(value)


def _streamed(events: list[Any]) -> str | None:
    """The answer that a stream's events add up to, if the stream ran to its end."""
    if dig(events, -1, "type") == "response.completed":
        return reply(dig(events, -1, "response"))
    parts = [fields(dig(event, "choices", 0) or event) for event in events]
    stops = {as_text(part.get("finish_reason") or dig(part, "delta", "stop_reason")) for part in parts}
    texts = (dig(part, "delta", "text") or dig(part, "delta", "content") for part in parts)
    text = "".join(text for text in texts if isinstance(text, str))
    return text if text and stops & {"stop", "end_turn", "stop_sequence"} else None


def is_plain(value: Any) -> bool:
    """Whether this is text, a conversation or a few named values, as opposed to some program's inner state."""
    if message_list(value) or message_list(value := _arguments(value)):
        return True
    parts = fields(value).values() if isinstance(value, dict) else [value]
    return not any(isinstance(part, dict) or any(map(fields, items(part))) for part in parts)


def with_metadata(
    found: Candidate | Skipped, tags: Any = None, session: Any = None, model: Any = None
) -> Candidate | Skipped:
    if isinstance(found, Candidate):
        found.tags = parse_tags(tags) if tags else ()
        found.model = found.model or (model if isinstance(model, str) else None)
        # Hashed, as a session's name may be a user's.
        found.group = f"session-{fingerprint(session)[:8]}" if session else None
    return found


def app_failed(data: Json) -> bool | None:
    """Whether a record says that the app failed."""
    for name in OUTCOMES:
        if (value := data.get(name)) is not None:
            word = as_text(value).strip().lower().removesuffix(".0")
            if word in _FAILED or word in _PASSED or (word == "1" and name != "rating"):
                return word in _FAILED
    return None
