"""Chat messages in every dialect that logs use, reduced to who said what."""

import re
from dataclasses import dataclass
from typing import Any, cast

from evalclimb.core.messages.content import encoded
from evalclimb.core.records import Json
from evalclimb.core.text import as_text
from evalclimb.datasets.readers.json_stream import decoded
from evalclimb.datasets.readers.values import dig, fields, first, items

_ROLES = {
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "gpt": "assistant",
    "chatbot": "assistant",
    "developer": "system",
    "function": "tool",
    "function_call_output": "tool",
}
_SIGNS = ("role", "type", "kwargs", "from", "parts")
_TEXT = {"text", "inputtext", "outputtext", "userprompt", "refusal"}
_CALLS = {"tooluse", "toolcall", "functioncall"}
_RESULTS = {"toolresult", "toolcallresponse", "functionresponse", "toolreturn"}
_MEDIA = frozenset(
    {"image", "imageurl", "inputimage", "document", "file", "inputfile", "blob", "uri", "inlinedata", "filedata"}
    | {"inputaudio", "audio", "audiourl", "video", "videourl", "documenturl", "binary", "media"}
)
_KINDS = _TEXT | _CALLS | _RESULTS | _MEDIA
_PLACES = ("source", "image_url", "file", "inline_data", "inlineData", "image", "document", "url", "uri", "file_url")
_PLACES_OF_BYTES = ("data", "file_data", "bytes", "base64", "content")


@dataclass(slots=True)
class LoggedMessage:
    role: str
    text: str
    blocks: list[Json] | None = None
    """Its text, images and documents as blocks of the Messages API, if it has more than text."""
    lost_media: bool = False
    """It has a file that the log does not hold, or that is neither an image nor a PDF."""
    calls_tool: bool = False

    @property
    def has_content(self) -> bool:
        return bool(self.text.strip() or self.blocks or self.lost_media)


def turn(message: Any) -> LoggedMessage:
    if not isinstance(message, str | dict) and len(pair := items(message)) == 2:
        message = {"role": pair[0], "content": pair[1]}
    if not isinstance(message, dict):
        return LoggedMessage("user", as_text(message))
    data = cast("Json", message)
    role = data.get("role")
    if "kwargs" in data:  # LangChain names the role by its class
        role, data = re.sub("(message)?(chunk)?$", "", str(dig(data, "id", -1)).lower()), fields(data["kwargs"])
    elif role is None and isinstance(data.get("data"), dict):
        data = data | data["data"]
    role = str(role or first(data, "type", "from") or "user").strip().lower().removeprefix("messagerole.")
    role = _ROLES.get(role, role)
    if (content := data.get("content")) is None:
        content = first(data, "parts", "contents", "blocks", "value", "text", "message")
    calls = bool(data.get("tool_calls") or data.get("function_call"))
    if isinstance(content, str) and content.startswith("[{") and all(map(_kind, items(content) or [{}])):
        content = items(content)
    if not isinstance(content, list):
        return LoggedMessage(role, "" if content is None else as_text(content), calls_tool=calls)
    return _of_blocks(LoggedMessage(role, "", calls_tool=calls), cast("list[Any]", content))


def _of_blocks(said: LoggedMessage, content: list[Any]) -> LoggedMessage:
    blocks: list[Json] = []
    for part in content:
        block = cast("Json", part) if isinstance(part, dict) else {"text": part}
        if (kind := _kind(block)) in _TEXT and not block.get("thought"):
            if text := first(block, "text", "content", "refusal"):
                blocks.append({"type": "text", "text": as_text(text)})
        elif kind in _MEDIA:
            blocks += [media] if (media := _media(block)) else []
            said.lost_media = said.lost_media or not media
        elif kind in _RESULTS:
            said.role = "tool"
        elif kind in _CALLS:
            said.calls_tool = True
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    said.text, said.blocks = "\n".join(texts), blocks if len(texts) < len(blocks) else None
    return said


def _kind(block: Any) -> str | None:
    """Most dialects give a block a `type`. In those of Gemini and Bedrock, its one filled key says what it is."""
    data = fields(block)
    if (stated := data.get("type")) == "text":
        return "text"
    stated = stated or first(data, "block_type", "part_kind")
    names = [str(stated)] if stated else [key for key, value in data.items() if value is not None]
    return next((kind for name in names if (kind := re.sub("[-_]", "", name).lower()) in _KINDS), None)


def is_call(block: Any) -> bool:
    return _kind(block) in _CALLS


def _media(block: Json) -> Json | None:
    """An image or a document as a block of the Messages API."""
    if dig(block, "source", "type") in ("text", "content"):
        return {key: block[key] for key in ("type", "source", "title", "context") if key in block}
    held: Any = block
    while isinstance(held, dict):
        held = first(cast("Json", held), *_PLACES, *_PLACES_OF_BYTES)
    if not isinstance(held, str):
        return None
    if held.startswith(("https://", "http://")):
        image = "image" in as_text(block).replace(held, "") or re.search(r"(?i)\.(png|jpe?g|gif|webp)\b", held)
        if image or re.search(r"(?i)document|pdf", as_text(block)):
            return {"type": "image" if image else "document", "source": {"type": "url", "url": held}}
        return None
    data = held.partition(";base64,")[2] or held
    if len(data) % 4 or not re.fullmatch(r"[A-Za-z0-9+/]+={0,2}", data):  # Loggers cut long values.
        return None
    media = encoded(data)
    return media.block if media.media_type.startswith(("image/", "application/pdf")) else None


def is_message(value: Any) -> bool:
    data = fields(value)
    return "role" in data or "kwargs" in data or data.get("type") in ("ai", "human")


def message_list(value: Any) -> list[Any]:
    """The messages in a request, or in whatever a tracing tool made of one."""
    if isinstance(value := decoded(value), dict):
        request = cast("Json", value)
        given = first(request, "messages", "contents", "conversations")
        if "instructions" in request or "model" in request:  # The Responses API and Gemini take bare text too.
            given = given or request.get("input")
            if isinstance(given, str) and not message_list(given):
                return [given]
            return items(given) or message_list(given)
        return message_list(given or ([request] if is_message(request) and "args" not in request else None))
    messages = items(value)
    if len(messages) == 1 and isinstance(messages[0], list) and isinstance(dig(messages, 0, 0), dict):
        return items(messages[0])  # LangChain sends a batch of one
    return messages if any(_is_pair(one) or not fields(one).keys().isdisjoint(_SIGNS) for one in messages) else []


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and dig(value, 0) in ("user", "human", "system")
