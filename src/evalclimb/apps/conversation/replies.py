"""Takes an app's reply apart: the text that its user would see, and what the app reports for the graders."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from evalclimb.apps.isolation.proxy.session import ProxySession
from evalclimb.apps.isolation.scripts.worker import to_plain
from evalclimb.apps.metered import with_calls
from evalclimb.core.json_values import as_list, as_object, find_json, structured
from evalclimb.core.messages.thinking import without_thinking
from evalclimb.core.messages.transcript import message_of
from evalclimb.core.records import Answer, Json
from evalclimb.core.text import as_text, clean
from evalclimb.datasets.readers.values import tool_call_of

STATE_FILE = "reported-state.json"
"""The name under which graders get the state that the app reported, among the files at the end."""
_TEXT_KEYS = ("reply", "answer", "response", "content", "text", "output", "message", "choices", "messages")
_PRIVATE_KEYS = ("tool_calls", "state", "thinking", "reasoning", "reasoning_content")


def visible_text(output: str) -> str:
    """The reply without thinking, tool calls and state, also when it is JSON, a message or a list of messages."""
    text = without_thinking(output).strip()
    return without_thinking(_visible(structured(text), text)).strip()


def _visible(value: Any, whole: str) -> str:
    """`whole` is the value as text."""
    if isinstance(value, dict):
        fields = cast("Json", value)
        if key := next((key for key in _TEXT_KEYS if isinstance(fields.get(key), str | list | dict)), None):
            return _visible(fields[key], as_text(fields[key]))
        hidden = (*_PRIVATE_KEYS, *(key for key in _TEXT_KEYS if fields.get(key) is None))
        shown = {key: part for key, part in fields.items() if key not in hidden}
        return "" if "role" in fields or not shown else whole if shown == fields else as_text(shown)
    items = [as_object(item) or {} for item in as_list(value)] if isinstance(value, list) else []
    if items and ("role" in items[-1] or "message" in items[-1]):
        return _visible(items[-1], "") if items[-1].get("role", "assistant") == "assistant" else ""
    return message_of({"content": items}).said if items and all("type" in item for item in items) else whole


def state_file(state: object) -> dict[str, str]:
    return {STATE_FILE: clean(json.dumps(state, ensure_ascii=False, indent=1, skipkeys=True, default=_plain))}


def _plain(value: object) -> Any:
    try:
        return dict(cast("Mapping[Any, Any]", value)) if isinstance(value, Mapping) else to_plain(value)
    except (TypeError, ValueError):  # Such as a connection.
        return f"({type(cast('object', value)).__name__})"


def with_report(answer: Answer, reply: str) -> Answer:
    """The answer with the `tool_calls` and the `state` that a reply in JSON has."""
    fields = as_object(reply) or {}
    calls = tuple(filter(None, map(tool_call_of, as_list(fields.get("tool_calls")))))
    state = state_file(fields["state"]) if "state" in fields else {}
    return replace(answer, tool_calls=answer.tool_calls or calls, files={**answer.files, **state})


def turn_of_code(answer: Answer, session: ProxySession, since: int) -> Answer:
    """One turn of the user's code, whose calls to a model are those of the session from number `since` on.

    Only the code may report. If the model's own text could, a patch to a prompt could claim calls that nobody made.
    """
    reply = as_object(answer.output)
    from_model = reply is not None and any(as_object(find_json(one.text)) == reply for one in session.calls[since:])
    return with_calls(answer if from_model else with_report(answer, answer.output), session, since)
