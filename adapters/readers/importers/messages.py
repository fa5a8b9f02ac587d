"""Chat messages in every dialect that logs use, reduced to who said what."""

from dataclasses import dataclass
from typing import Any, cast

from ....core.candidates import Candidate, Skipped
from ....core.fingerprint import fingerprint
from ....core.records import Json
from ....core.text import as_text
from ..cases import parse_tags
from ..json_stream import decoded

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system", "function": "tool"}
_MEDIA = {"image", "image_url", "input_image", "document", "file", "input_file", "input_audio", "blob", "uri"}
_TEXT = {"text", "input_text", "output_text", None}
_TOOL_CALLS = {"tool_use", "tool_call", "function_call"}
INPUT_NAMES = ("input", "question", "query", "prompt", "user_message", "user_input", "message", "text", "request")
OUTPUT_NAMES = ("output", "response", "completion", "reply", "result", "prediction", "predicted", "model_output")


def dig(value: Any, *path: str | int) -> Any:
    """The value at this path, through JSON text on the way, or None."""
    for step in path:
        value = decoded(value) if type(value) is str else value
        if isinstance(value, dict):
            value = cast("dict[str | int, Any]", value).get(step)
        elif isinstance(step, int) and (members := items(value)):
            value = members[step]
        else:
            return None
    return value


def items(value: Any) -> list[Any]:
    return cast("list[Any]", value) if isinstance(value := decoded(value), list) else []


def fields(value: Any) -> Json:
    return cast("Json", value) if isinstance(value := decoded(value), dict) else {}


@dataclass(slots=True)
class Turn:
    role: str
    text: str
    media: bool = False
    calls_tool: bool = False


def turn(message: Any) -> Turn:
    if not isinstance(message, dict):
        pair = items(message) if type(message) is not str else []
        return turn({"role": pair[0], "content": pair[1]}) if len(pair) == 2 else Turn("user", as_text(message))
    data = cast("Json", message)
    role = data.get("role")
    if "kwargs" in data:  # LangChain names the role by its class
        role, data = (
            str(dig(data, "id", -1)).lower().removesuffix("chunk").removesuffix("message"),
            fields(data["kwargs"]),
        )
    role = str(role or data.get("type") or "user").strip().lower()
    role, content = _ROLES.get(role, role), data.get("content", data.get("parts"))
    if not isinstance(content, list):
        return Turn(role, "" if content is None else as_text(content), calls_tool=bool(data.get("tool_calls")))
    blocks = [cast("Json", block) if isinstance(block, dict) else {"text": block} for block in items(content)]
    kinds = [str(block["type"]) if "type" in block else None for block in blocks]
    texts = [b.get("text") or b.get("content") or "" for b, kind in zip(blocks, kinds, strict=True) if kind in _TEXT]
    role = "tool" if "tool_result" in kinds or "tool_call_response" in kinds else role
    calls = bool(data.get("tool_calls")) or not _TOOL_CALLS.isdisjoint(kinds)
    return Turn(role, "\n".join(map(as_text, texts)), not _MEDIA.isdisjoint(kinds), calls)


def message_list(value: Any) -> list[Any]:
    """The messages in a request, or in whatever a tracing tool made of one."""
    if isinstance(value := decoded(value), dict):
        request = cast("Json", value)
        if "instructions" in request or "model" in request:  # the Responses API
            given = request.get("messages") or request.get("input")
            return [given] if isinstance(given, str) and not items(given) else items(given)
        return message_list(request.get("messages") or ([request] if "role" in request else None))
    messages = items(value)
    if len(messages) == 1 and isinstance(dig(messages, 0, 0), dict) and isinstance(messages[0], list):
        return items(messages[0])  # LangChain sends a batch of one
    named = any(isinstance(m, list) or not fields(m).keys().isdisjoint(("role", "type", "kwargs")) for m in messages)
    return messages if named else []


def reply(value: Any) -> str | None:
    """The text of a finished answer. A call to a tool, an error and a cut-off answer are none."""
    if value is None or not isinstance(inner := decoded(value), dict | list):
        return None if value in (None, "") else as_text(value)
    if isinstance(inner, list):
        messages = [one for one in items(inner) if "role" in fields(one) or "kwargs" in fields(one)]
        if messages:
            return reply(messages[-1])
        return reply({"role": "assistant", "content": inner}) if dig(inner, 0, "type") else as_text(value)
    data = cast("Json", inner)
    if data.get("error") or (data.get("stop_reason") or data.get("finish_reason")) in ("max_tokens", "length"):
        return None
    if (
        "role" in data
        or "kwargs" in data
        or "stop_reason" in data
        or dig(data, "content", 0, "type")
        or data.get("type") == "ai"
    ):
        said = turn({"role": "assistant"} | data)
        return None if said.calls_tool or said.role != "assistant" else said.text or None
    for path in (("choices", 0), ("generations", 0, 0), ("message",), ("body",), ("messages", -1)):
        if isinstance(nested := decoded(dig(data, *path)), dict):
            return reply(nested)
    if data.get("object") == "response" or isinstance(data.get("output"), list):
        return reply(data.get("output"))
    if "generation_info" in data or (len(data) == 1 and data.keys() & {"text", "content", "answer", *OUTPUT_NAMES}):
        return reply(data.get("text", next(iter(data.values()))))
    return as_text(value)


def exchange(request: Any, response: Any, source: str) -> Candidate | Skipped:
    """One logged request as a candidate. Its history is kept as text, up to the last thing that the user said."""
    turns = [turn(message) for message in message_list(request)]
    if not turns:
        return _plain(request, response, source)
    asked = [at for at, one in enumerate(turns) if one.role == "user" and (one.text.strip() or one.media)]
    if not asked:
        return Skipped("with no user message", source)
    history = [one for one in turns[asked[0] : asked[-1] + 1] if one.role in ("user", "assistant")]
    if any(one.media for one in history):
        return Skipped("with an image or a file, which cannot be redacted", source)
    later = turns[asked[-1] + 1 :]
    answer = reply(response)
    if response is None and later and later[-1].role == "assistant" and not later[-1].calls_tool:
        answer = later[-1].text or None
    stated = dig(request, "system") or dig(request, "instructions")
    system = [turn({"content": stated}).text] if stated else [one.text for one in turns if one.role == "system"]
    messages = [{"role": one.role, "content": one.text} for one in history if one.text.strip()]
    model = dig(request, "model")
    return Candidate(
        input=history[0].text if len(messages) == 1 else messages,
        origin="traffic",
        suggested=answer,
        source=source,
        system="\n\n".join(system) or None,
        model=model if isinstance(model, str) else None,
        follow_up=response is not None and bool(later) and later[-1].role in ("tool", "function_call_output"),
    )


def _plain(request: Any, response: Any, source: str) -> Candidate | Skipped:
    """What a traced function was called with."""
    given = decoded(request)
    if (data := fields(given)).keys() == {"args", "kwargs"}:
        arguments = items(data["args"])
        given = arguments[0] if len(arguments) == 1 and not data["kwargs"] else data["kwargs"] or data
    if len(data := fields(given)) == 1 and data.keys() & INPUT_NAMES:
        (given,) = data.values()
    if message_list(given):
        return exchange(given, response, source)
    if given in (None, {}, []) or not as_text(given).strip():
        return Skipped("with no input", source)
    given = cast("Any", given) if isinstance(given, dict | list) else as_text(given)
    return Candidate(given, "traffic", suggested=reply(response), source=source)


def described(
    found: Candidate | Skipped, tags: Any = None, session: Any = None, model: Any = None
) -> Candidate | Skipped:
    if isinstance(found, Candidate):
        found.tags = parse_tags(tags) if tags else ()
        found.model = found.model or (model if isinstance(model, str) else None)
        # Hashed, as a session's name may be a user's.
        found.group = f"session-{fingerprint(session)[:8]}" if session else None
    return found


def outcome(data: Json) -> bool | None:
    """Whether a record says that the app failed."""
    for name in ("passed", "correct", "success", "is_correct", "score", "feedback", "rating", "thumbs", "verdict"):
        if (value := data.get(name)) is not None:
            word = as_text(value).strip().lower().removesuffix(".0")
            if word in ("false", "0", "-1", "no", "fail", "failed", "bad", "down", "thumbs_down", "negative", "wrong"):
                return True
            if word in ("true", "yes", "pass", "good", "up", "thumbs_up", "positive") or (
                word == "1" and name != "rating"
            ):
                return False
    return None
