"""Model calls, read back as one conversation in which each tool call has its result. parts/turns.html draws it."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, cast

from evalclimb.core.messages.content import listed, plain
from evalclimb.core.messages.scenarios import ENDINGS, app_fields, scenario_of
from evalclimb.core.messages.thinking import without_thinking
from evalclimb.core.messages.transcript import exchanges
from evalclimb.core.records import Call, Conversation, Input, Json
from evalclimb.core.text import as_text

from .cases.readable import fields_text, indented

TurnKind = Literal["shared", "user", "reply", "thinking", "tool", "error", "aside", "break"]
"""`shared` is text that many trials have in common: a system prompt, the tools or the settings.

`aside` is what neither side of a conversation said, and a `break` starts another conversation of the same trial.
"""

_NOT_SETTINGS = frozenset(("messages", "system", "tools", "model", "stream"))
LONG_SHARED = 200
_LONG_MESSAGE = 3000


class Turn(NamedTuple):
    kind: TurnKind
    label: str
    """Who spoke, or a tool's name."""
    text: str
    style: str = ""
    """A message may be `folded` or `json`. A tool call is `done`, `failed` or `missing`, if that is known."""
    result: str = ""
    link: str = ""
    """Where the whole of a shared text is, when `text` is only its start."""


def message(kind: TurnKind, label: str, text: str) -> Turn:
    """A turn in the style that suits its text. A reply is never folded."""
    shown = indented(text)
    if kind == "thinking" or (kind != "reply" and len(text) > (LONG_SHARED if kind == "shared" else _LONG_MESSAGE)):
        return Turn(kind, label, shown, "folded")
    return Turn(kind, label, shown, "" if shown is text else "json")


def tool_call(block: Json, style: str = "") -> Turn:
    """A call that has a `name` and an `input`, without its result."""
    return Turn("tool", as_text(block.get("name")), fields_text(block.get("input")), style)


class _Chat:
    """Collects turns, and puts each tool result with the call that has its id."""

    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self._waiting: dict[str, list[int]] = {}

    def add_messages(self, messages: Any) -> None:
        """A request from the user's own app is stored even when the API refused it, so it can have any shape."""
        for one in listed(messages):
            fields = cast(Json, one) if isinstance(one, dict) else {"content": one}
            if "tool_call_id" in fields:  # A case's input may be in OpenAI's chat format.
                self._add_result(fields["tool_call_id"], plain(fields.get("content", "")), failed=False)
            elif fields.get("content") is not None:
                self.add_blocks(str(fields.get("role", "user")), fields["content"])
            for call in listed(fields.get("tool_calls") or ()):
                match call:
                    case {"function": {"name": _, "arguments": _}}:
                        named: Json = call["function"]
                        self._add_call({"id": call.get("id"), "name": named["name"], "input": named["arguments"]})
                    case _:
                        self._add_call(cast(Json, call) if isinstance(call, dict) else {"name": call})

    def add_blocks(self, role: str, content: Any) -> None:
        for block in listed(content):
            fields = cast(Json, block) if isinstance(block, dict) else {}
            kind = str(fields.get("type", ""))
            if kind in ("thinking", "redacted_thinking"):
                self.turns.append(message("thinking", "Thinking", as_text(fields.get("thinking") or "(not disclosed)")))
            elif kind.endswith("tool_use"):
                self._add_call(fields)
            elif kind.endswith("tool_result"):
                self._add_result(fields.get("tool_use_id"), plain(fields.get("content", "")), _failed(fields))
            else:
                self._add_text(role, plain(block if isinstance(block, str) else [block]))

    def _add_text(self, role: str, text: str) -> None:
        if role == "assistant":
            may_think = text.lstrip().startswith(("<", "[", "◁")) or any(end in text for end in ("</", "[/", "◁/"))
            said = without_thinking(text) if may_think else text
            if said != text and text.rstrip().endswith(said):
                self.turns.append(message("thinking", "Thinking", text.rstrip().removesuffix(said).strip()))
                text = said
            self.turns.append(message("reply", "Assistant", text))
        elif text.lstrip().startswith("<system-reminder>") and text.rstrip().endswith("</system-reminder>"):
            self.turns.append(message("shared", "Reminder", text))  # Claude Code adds these to the user's messages.
        else:
            self.turns.append(message("shared" if role in ("system", "developer") else "user", role.capitalize(), text))

    def _add_call(self, block: Json) -> None:
        self._waiting.setdefault(as_text(block.get("id")), []).append(len(self.turns))
        self.turns.append(tool_call(block, "missing"))

    def _add_result(self, call_id: Any, text: str, failed: bool) -> None:
        style = "failed" if failed else "done"
        if waiting := self._waiting.get(as_text(call_id)):
            at = waiting.pop(0)
            self.turns[at] = self.turns[at]._replace(style=style, result=indented(text))
        else:
            self.turns.append(Turn("tool", "Result of an unknown call", "", style, indented(text)))

    def give_up_on(self, content: Any) -> None:
        """Some providers reuse ids, so a reply's calls take the place of any with their ids that still wait."""
        for block in listed(content) if self._waiting else ():
            if isinstance(block, dict):
                self._waiting.pop(as_text(cast(Json, block).get("id", "")), None)


def _failed(result: Json) -> bool:
    """A provider's own tools report an error by the type of their content."""
    content = result.get("content")
    inner = cast(Json, content).get("type") if isinstance(content, dict) else ""
    return bool(result.get("is_error")) or str(inner).endswith("_error")


def conversation(calls: Sequence[Call]) -> list[Turn]:
    """Each request repeats the turns before it, so only what a call adds is listed."""
    chat, current = _Chat(), 1
    settings: dict[int, str] = {}
    for call, number, setup, messages in exchanges(calls):
        request, reply = call.request, call.response.get("content", ())
        if number != current:
            chat.turns.append(Turn("break", f"Conversation {number}{', continued' * (number in settings)}", ""))
            current = number
        if "system" in setup:
            chat.turns.append(message("shared", "System", plain(request["system"])))
        if "tools" in setup:
            chat.turns.append(_tools(request["tools"]))
        used = ", ".join(f"{name}: {as_text(value)}" for name, value in request.items() if name not in _NOT_SETTINGS)
        if used != settings.get(number, ""):
            chat.turns.append(message("shared", "Settings", used))
        settings[number] = used
        chat.add_messages(messages)
        chat.give_up_on(reply)
        chat.add_blocks("assistant", reply)
        if call.error:
            chat.turns.append(Turn("error", "Call failed" if "model" in request else "Cost unknown", call.error))
    return chat.turns


def _tools(tools: Any) -> Turn:
    """The tools' names, which show while the turn is folded, and then each definition."""
    defined = [cast(Json, tool) if isinstance(tool, dict) else {"name": tool} for tool in listed(tools)]
    names = ", ".join(as_text(tool.get("name", tool.get("type"))) for tool in defined)
    return Turn("shared", "Tools", "\n\n".join([names, *map(fields_text, defined)]), "folded")


def input_turns(value: Input) -> list[Turn]:
    """A case's input as one turn or, when it is a list of messages, as several."""
    if isinstance(value, list) and all(isinstance(one, dict) and "role" in one for one in value):
        chat = _Chat()
        chat.add_messages(value)
        return chat.turns or [Turn("user", "Input", "")]
    if isinstance(scenario := scenario_of(value), str) and not app_fields(value):
        return [message("user", "Scenario", plain(scenario))]
    return [message("user", "Input", plain(as_text(value)))]


def with_results(seen: Sequence[Turn]) -> Callable[[Json], Turn]:
    """Makes each tool call a turn, with its result if that is among `seen`. Each of those is used once."""
    unmatched = [turn for turn in seen if turn.kind == "tool"]

    def paired(block: Json) -> Turn:
        call = tool_call(block)
        if found := next((turn for turn in unmatched if (turn.label, turn.text) == (call.label, call.text)), None):
            unmatched.remove(found)
        return found or call

    return paired


def played_turns(given: Input, held: Conversation, seen: Sequence[Turn] = ()) -> list[Turn]:
    """A simulated user's conversation: the scenario, each turn with its tool calls, and how it ended.

    The conversation has no tool results. They come from `seen`, the turns of the app's own calls.
    """
    turns = [message("aside", "Scenario", plain(as_text(scenario_of(given))))]
    if fields := app_fields(given):
        turns.append(message("aside", "Told to the app", plain(as_text(fields))))
    paired = with_results(seen)
    for place, one in enumerate(held.messages):
        turns += map(paired, one.get("tool_calls", ()))
        kind, who = ("user", "User") if one["role"] == "user" else ("reply", "App")
        turns.append(message(kind, f"{who} {place // 2 + 1}", plain(one["content"])))
    failed = held.ended.endswith("_failed")
    return [*turns, Turn("error" if failed else "aside", "Ended", f"{ENDINGS[held.ended].capitalize()}.")]
