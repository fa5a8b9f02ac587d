"""Writing a Messages API request as one for Chat Completions."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any, cast

from evalclimb.core.errors import CallFailed
from evalclimb.core.json_values import pick
from evalclimb.core.messages.content import listed, plain
from evalclimb.core.messages.thinking import THINKING_BLOCKS
from evalclimb.core.records import Json
from evalclimb.core.text import to_json
from evalclimb.providers.openai.replies import REASONING_FIELDS

_REWRITTEN = ("system", "messages", "tools", "tool_choice", "output_config", "thinking", "stop_sequences", "stream")
_HINTS = ("cache_control", "metadata", "context_management")
"""Fields that the answer does not depend on, and that are left out."""
CLAUDE_ONLY = ("container", "mcp_servers", "inference_geo", "speed")
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


def to_chat(request: Json) -> Json:
    """The same request for Chat Completions. Fields that the Messages API lacks, such as `seed`, pass unchanged."""
    try:
        return _chat(request)
    except (LookupError, TypeError, AttributeError):  # A program may send anything.
        raise CallFailed("The request is not valid in the Messages API.", "app", 400) from None


def _chat(request: Json) -> Json:
    chat = {name: value for name, value in request.items() if name not in _REWRITTEN and name not in _HINTS}
    if name := next((name for name in CLAUDE_ONLY if name in chat), None):
        raise _lacks(f"`{name}`")
    system = [{"role": "system", "content": _content(request["system"])}] if request.get("system") else []
    chat["messages"] = [*system, *(one for message in _folded(request["messages"]) for one in _messages(message))]
    if tools := request.get("tools"):
        chat["tools"] = [_tool(tool) for tool in tools]
        chat |= _tool_choice(request.get("tool_choice") or {})
    if (schema := pick(request, "output_config.format.schema")) is not None:
        format = {"name": "reply", "schema": schema, "strict": _is_strict(schema)}
        chat["response_format"] = {"type": "json_schema", "json_schema": format}
    if effort := "none" if pick(request, "thinking.type") == "disabled" else pick(request, "output_config.effort"):
        chat["reasoning_effort"] = effort
    if stops := request.get("stop_sequences"):
        chat["stop"] = stops
    return chat


def _folded(messages: list[Json]) -> list[Json]:
    """Many chat templates take a system message only at the start, so a later one joins the user's turn beside it."""
    if all(message["role"] != "system" for message in messages):
        return messages
    folded: list[Json] = []
    for is_reply, turn in groupby(messages, lambda message: message["role"] == "assistant"):
        if is_reply:
            folded += turn
        else:
            parts = (part for message in turn for part in listed(message["content"]))
            blocks = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
            folded.append({"role": "user", "content": blocks})
    return folded


def _messages(message: Json) -> Iterator[Json]:
    role, content = message["role"], message["content"]
    if isinstance(content, str):
        yield {"role": role, "content": content}
    elif role == "assistant":
        yield _assistant(content)
    else:
        rest: list[Json] = []
        for block in content:
            if block["type"] != "tool_result":
                rest.append(block)
                continue
            # A tool's message holds only text, so its images follow in the user's.
            result = block.get("content") or ""
            rest += [part for part in listed(result) if _is_file(part)]
            text = f"Error: {plain(result)}" if block.get("is_error") else plain(result)
            yield {"role": "tool", "tool_call_id": block["tool_use_id"], "content": text}
        if rest:
            yield {"role": role, "content": _content(rest)}


def _assistant(blocks: list[Json]) -> Json:
    said = [block for block in blocks if block["type"] not in ("tool_use", *THINKING_BLOCKS)]
    message: Json = {"role": "assistant", "content": _content(said)}
    for block in blocks:
        if block["type"] == "tool_use":
            function = {"name": block["name"], "arguments": to_json(block["input"])}
            kept = {"extra_content": block["extra_content"]} if "extra_content" in block else {}
            message.setdefault("tool_calls", []).append({"id": block["id"], "type": "function", "function": function})
            message["tool_calls"][-1] |= kept
        elif block.get("signature") in REASONING_FIELDS:  # Some models refuse a tool's result without it.
            message[block["signature"]] = block["thinking"]
    return message


def _content(content: str | list[Json]) -> str | list[Json]:
    """One text where there is no file, since some servers take nothing else."""
    if isinstance(content, str):
        return content
    parts = [_file(block) if _is_file(block) else {"type": "text", "text": _text(block)} for block in content]
    return parts if any(map(_is_file, content)) else "\n\n".join(part["text"] for part in parts)


def _text(block: Json) -> str:
    return block["text"] if block["type"] == "text" else plain(block)


def _is_file(block: Any) -> bool:
    return pick(block, "type") in ("image", "document") and pick(block, "source.type") not in ("text", "content")


def _file(block: Json) -> Json:
    source, is_image = block["source"], block["type"] == "image"
    if source["type"] == "base64":
        url = f"data:{source['media_type']};base64,{source['data']}"
    elif source["type"] == "url" and is_image:
        url = source["url"]
    else:
        raise _lacks(f"a file that is given by its {source['type'] if source['type'] == 'url' else 'id'}")
    if is_image:
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": block.get("title") or "document.pdf", "file_data": url}}


def _tool(tool: Json) -> Json:
    if tool.get("type", "custom") != "custom":
        raise _lacks(f"a tool of the type `{tool['type']}`")
    schema = tool.get("input_schema", {"type": "object", "properties": {}})
    function = {"name": tool["name"], "description": tool.get("description", ""), "parameters": schema}
    strict = {"strict": True} if tool.get("strict") and _is_strict(schema) else {}
    return {"type": "function", "function": function | strict}


def _tool_choice(choice: Json) -> Json:
    fields: Json = {"parallel_tool_calls": False} if choice.get("disable_parallel_tool_use") else {}
    if choice.get("type") == "tool":
        return fields | {"tool_choice": {"type": "function", "function": {"name": choice["name"]}}}
    return fields | {"tool_choice": _CHOICES[choice["type"]]} if choice.get("type") in _CHOICES else fields


def _is_strict(schema: Any) -> bool:
    """Whether OpenAI can enforce it: every object is closed, and requires all of its properties."""
    if isinstance(schema, list):
        return all(map(_is_strict, cast("list[Any]", schema)))
    if not isinstance(schema, dict):
        return True
    part = cast("Json", schema)
    named = part.get("properties", {})
    closed = part.get("additionalProperties") is False and set(part.get("required", ())) == set(named)
    if ("object" in listed(part.get("type")) and not closed) or "oneOf" in part or "allOf" in part:
        return False
    inner = [*named.values(), *part.get("$defs", {}).values(), part.get("items"), part.get("anyOf")]
    return _is_strict(inner)


def _lacks(what: str) -> CallFailed:
    return CallFailed(f"Chat Completions has no way to send {what}.", "provider", 400)
