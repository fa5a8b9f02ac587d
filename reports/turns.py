"""Model calls, read back as one conversation."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, cast

from ..core.records import Call, Input, Json
from ..core.text import as_text, plural
from .formats import dollars, duration

Kind = Literal["shared", "user", "reply", "thinking", "tool", "error"]
"""`shared` is text that many trials have in common: a system prompt, the tools or the settings."""

_ASIDES = ("thinking", "error")
_NOT_SETTINGS = frozenset(("messages", "system", "tools", "model", "stream"))


class Turn(NamedTuple):
    kind: Kind
    label: str
    text: str


def conversation(calls: Sequence[Call]) -> list[Turn]:
    """Each request repeats the turns before it, so only what a call adds is listed."""
    turns: list[Turn] = []
    setup: list[Turn] = []
    history: list[Turn] = []
    for call in calls:
        request = call.request
        preamble = _preamble(request)
        sent = message_turns(request.get("messages", ()))
        spoken = [turn for turn in sent if turn.kind not in _ASIDES]
        continues = bool(history) and spoken[: len(history)] == history
        if preamble != setup or not continues:
            turns += preamble
        reply = list(_blocks("assistant", call.response.get("content", ())))
        turns += spoken[len(history) :] if continues else sent
        turns += reply
        if call.error:
            turns.append(Turn("error", "Call failed", call.error))
        setup, history = preamble, spoken + [turn for turn in reply if turn.kind not in _ASIDES]
    return turns


def input_turns(value: Input) -> list[Turn]:
    """A case's input as one turn or, when it is a list of messages, as several."""
    if isinstance(value, list) and all(isinstance(one, dict) and "role" in one for one in value):
        return message_turns(value) or [Turn("user", "Input", "")]
    return [Turn("user", "Input", as_text(value))]


def message_turns(messages: Any) -> list[Turn]:
    """A request from the user's own app is stored even when the API refused it, so it can have any shape."""
    turns: list[Turn] = []
    for one in _several(messages):
        message = cast(Json, one) if isinstance(one, dict) else {"content": one}
        turns += _blocks(str(message.get("role", "user")), message.get("content", ""))
    return turns


def _several(value: Any) -> Sequence[Any]:
    return cast(Sequence[Any], value) if isinstance(value, list | tuple) else [value]


def _preamble(request: Json) -> list[Turn]:
    turns: list[Turn] = []
    if system := request.get("system"):
        turns.append(Turn("shared", "System", _flat(system)))
    if tools := request.get("tools"):
        turns.append(Turn("shared", "Tools", "\n\n".join(map(as_text, _several(tools)))))
    if settings := [f"{name}: {as_text(value)}" for name, value in request.items() if name not in _NOT_SETTINGS]:
        turns.append(Turn("shared", "Settings", ", ".join(settings)))
    return turns


def _flat(content: Any) -> str:
    return content if isinstance(content, str) else "\n\n".join(turn.text for turn in _blocks("user", content))


def _blocks(role: str, content: Any) -> Iterator[Turn]:
    kind, label = ("reply" if role == "assistant" else "user"), role.capitalize()
    for block in _several(content):
        if not isinstance(block, dict):
            yield Turn(kind, label, as_text(block))
            continue
        block = cast(Json, block)
        match block.get("type"):
            case "text":
                yield Turn(kind, label, as_text(block.get("text", "")))
            case "thinking" | "redacted_thinking":
                yield Turn("thinking", "Thinking", as_text(block.get("thinking") or "(not disclosed)"))
            case "tool_use" | "server_tool_use" | "mcp_tool_use":
                yield tool_call(block)
            case "tool_result":
                yield Turn(
                    "tool", "Tool error" if block.get("is_error") else "Tool result", _flat(block.get("content", ""))
                )
            case "image" | "document" if isinstance(source := block.get("source"), dict) and "media_type" in source:
                source = cast(Json, source)
                text = source.get("data") if source.get("type") == "text" else None
                yield Turn(kind, label, as_text(text) if text else f"({block['type']}: {source['media_type']})")
            case _:
                yield Turn(kind, label, as_text(block))


def tool_call(block: Json) -> Turn:
    return Turn("tool", "Tool call", f"{block.get('name')}({as_text(block.get('input'))})")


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
