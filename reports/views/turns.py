"""Model calls, read back as one conversation."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, cast

from evalclimb.core.messages.content import listed, plain
from evalclimb.core.messages.scenarios import ENDINGS, app_fields, scenario_of
from evalclimb.core.messages.transcript import exchanges
from evalclimb.core.records import Call, Conversation, Input, Json
from evalclimb.core.text import as_text, plural

from ..formats import dollars, duration

TurnKind = Literal["shared", "user", "reply", "thinking", "tool", "error", "aside"]
"""`shared` is text that many trials have in common: a system prompt, the tools or the settings.

`aside` is what neither side of a conversation said.
"""

_NOT_SETTINGS = frozenset(("messages", "system", "tools", "model", "stream"))


class Turn(NamedTuple):
    kind: TurnKind
    label: str
    text: str


def conversation(calls: Sequence[Call]) -> list[Turn]:
    """Each request repeats the turns before it, so only what a call adds is listed."""
    turns: list[Turn] = []
    settings: dict[int, str] = {}
    for call, number, setup, messages in exchanges(calls):
        request = call.request
        if "system" in setup:
            turns.append(Turn("shared", "System", plain(request["system"])))
        if "tools" in setup:
            turns.append(Turn("shared", "Tools", "\n\n".join(map(as_text, listed(request["tools"])))))
        used = ", ".join(f"{name}: {as_text(value)}" for name, value in request.items() if name not in _NOT_SETTINGS)
        if used != settings.get(number, ""):
            turns.append(Turn("shared", "Settings", used))
        settings[number] = used
        turns += [*_message_turns(messages), *_blocks("assistant", call.response.get("content", ()))]
        if call.error:
            turns.append(Turn("error", "Call failed" if "model" in request else "Cost unknown", call.error))
    return turns


def input_turns(value: Input) -> list[Turn]:
    """A case's input as one turn or, when it is a list of messages, as several."""
    if isinstance(value, list) and all(isinstance(one, dict) and "role" in one for one in value):
        return _message_turns(value) or [Turn("user", "Input", "")]
    if isinstance(scenario := scenario_of(value), str) and not app_fields(value):
        return [Turn("user", "Scenario", plain(scenario))]
    return [Turn("user", "Input", plain(as_text(value)))]


def played_turns(given: Input, held: Conversation) -> list[Turn]:
    """A simulated user's conversation: the scenario, each turn with its tool calls, and how it ended."""
    turns = [Turn("aside", "Scenario", plain(as_text(scenario_of(given))))]
    if fields := app_fields(given):
        turns.append(Turn("aside", "Told to the app", plain(as_text(fields))))
    for place, one in enumerate(held.messages):
        number, text = place // 2 + 1, plain(one["content"])
        turns += map(tool_call, one.get("tool_calls", ()))
        turns.append(
            Turn("user", f"User {number}", text) if one["role"] == "user" else Turn("reply", f"App {number}", text)
        )
    failed = held.ended.endswith("_failed")
    return [*turns, Turn("error" if failed else "aside", "Ended", f"{ENDINGS[held.ended].capitalize()}.")]


def _message_turns(messages: Any) -> list[Turn]:
    """A request from the user's own app is stored even when the API refused it, so it can have any shape."""
    turns: list[Turn] = []
    for one in listed(messages):
        message = cast(Json, one) if isinstance(one, dict) else {"content": one}
        turns += _blocks(str(message.get("role", "user")), message.get("content", ""))
    return turns


def _blocks(role: str, content: Any) -> Iterator[Turn]:
    kind, label = ("reply" if role == "assistant" else "user"), role.capitalize()
    for block in listed(content):
        fields = cast(Json, block) if isinstance(block, dict) else {}
        match fields.get("type"):
            case "thinking" | "redacted_thinking":
                yield Turn("thinking", "Thinking", as_text(fields.get("thinking") or "(not disclosed)"))
            case "tool_use" | "server_tool_use" | "mcp_tool_use":
                yield tool_call(fields)
            case "tool_result":
                yield Turn("tool", "Tool error" if fields.get("is_error") else "Tool result", plain(fields))
            case _:
                yield Turn(kind, label, plain([block]))


def tool_call(block: Json) -> Turn:
    return Turn("tool", "Tool call", plain(f"{block.get('name')}({as_text(block.get('input'))})"))


def usage(calls: Sequence[Call]) -> str:
    """One line on what some calls took."""
    fresh = read = written = output = 0
    cost: float | None = 0
    seconds = 0.0
    for call in calls:
        fresh += call.usage.input_tokens
        read += call.usage.cache_read_tokens
        written += call.usage.cache_write_tokens
        output += call.usage.output_tokens
        seconds += call.seconds
        cost = None if cost is None or call.cost_usd is None else cost + call.cost_usd
    last = calls[-1]
    cached = f" ({read:,} read from the cache, {written:,} written to it)" if read or written else ""
    return (
        f"{last.response.get('model') or last.request.get('model')} · {plural(len(calls), 'call')} · "
        f"{fresh + read + written:,} tokens in{cached}, {output:,} out · "
        f"{'unknown cost' if cost is None else dollars(cost)} · {duration(seconds)} · "
        f"{last.response.get('stop_reason') or 'no reply'}"
    )
