"""Bedrock's Converse API."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping

from evalclimb.apps.isolation.proxy.dialects.dialect import Dialect, Stage, blocks_of, stated, text_block, usage_from
from evalclimb.core.json_values import as_object, pick
from evalclimb.core.messages.content import encoded
from evalclimb.core.records import Json
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.text import to_json
from evalclimb.providers.prices import objects_in, usage_of

_INFERENCE = {
    "maxTokens": "max_tokens",
    "temperature": "temperature",
    "topP": "top_p",
    "stopSequences": "stop_sequences",
}
_MORE = "additionalModelRequestFields"
_WRITTEN_APART = {"model", "system", "messages", "tools", "tool_choice", *_INFERENCE.values()}
_STOPS = {
    "guardrail_intervened": "refusal",
    "content_filtered": "refusal",
    "malformed_model_output": "end_turn",
    "malformed_tool_use": "end_turn",
}


class Converse(Dialect):
    converses = True

    def request(self, own: Json) -> Json:
        inference: Json = own.get("inferenceConfig") or {}
        more: Json = own.get(_MORE) or {}
        request = {name: more[name] for name in ("thinking", "output_config", "top_k") if name in more}
        request |= {name: inference[theirs] for theirs, name in _INFERENCE.items() if theirs in inference}
        if schema := pick(own, "outputConfig.textFormat.structure.jsonSchema.schema"):
            form = {"format": {"type": "json_schema", "schema": json.loads(schema)}}
            request["output_config"] = request.get("output_config", {}) | form
        specs = [tool["toolSpec"] for tool in objects_in(pick(own, "toolConfig.tools")) if "toolSpec" in tool]
        tools = [
            stated(name=x["name"], description=x.get("description"), input_schema=pick(x, "inputSchema.json"))
            for x in specs
        ]
        choices: Json = pick(own, "toolConfig.toolChoice") or {}
        return request | stated(
            system=_blocks(own.get("system")) or None,
            messages=[{"role": x["role"], "content": _blocks(x["content"])} for x in own.get("messages", ())],
            tools=tools or None,
            tool_choice=next(({"type": kind, **which} for kind, which in choices.items()), None),
        )

    def message(self, reply: Json, headers: Mapping[str, str]) -> Json:
        counts: Json = reply.get("usage") or {}
        cache = counts.get("cacheReadInputTokens", 0), counts.get("cacheWriteInputTokens", 0)
        usage = usage_from(counts.get("inputTokens"), counts.get("outputTokens"), *cache)
        if hourly := sum(x["inputTokens"] for x in objects_in(counts.get("cacheDetails")) if x["ttl"] == "1h"):
            usage["cache_creation"] = {"ephemeral_1h_input_tokens": hourly}
        content, stop = _blocks(pick(reply, "output.message.content")), reply["stopReason"]
        return {"content": content, "stop_reason": _STOPS.get(stop, stop), "usage": usage}

    def gathered(self, events: list[Json]) -> Json:
        reply: Json = {"stopReason": None}
        blocks = defaultdict[int, Json](dict)
        for kind, data in (item for event in events for item in event.items()):
            if kind == "contentBlockStart":
                blocks[data["contentBlockIndex"]] |= data["start"]
            elif kind == "contentBlockDelta":
                _grow(blocks[data["contentBlockIndex"]], data["delta"])
            elif kind in ("messageStop", "metadata"):
                reply |= data
        for block in blocks.values():
            if use := block.get("toolUse"):
                block["toolUse"] = use | {"input": as_object(use.get("input")) or {}}
            if thought := block.get("reasoningContent"):
                block["reasoningContent"] = {"reasoningText": thought} if "text" in thought else thought
        return self.message(reply | {"output": {"message": {"content": list(blocks.values())}}}, {})

    def stage(self, event: Json) -> Stage:
        return "opening" if "messageStart" in event else "ending" if "messageStop" in event else "content"

    def overridden(self, own: Json, api: ApiSettings, before: Json, after: Json) -> Json:
        """Only what changed is written, so guardrails, documents and the like stay as the program gave them."""
        changed = {name for name in (*before, *after) if before.get(name) != after.get(name)}
        if "max_tokens" not in before and not (api.max_tokens or api.thinking or api.effort):
            changed.discard("max_tokens")
        own = _without_cache_points(own) if api.cache is not None else dict(own)
        inference = {theirs: after.get(name) for theirs, name in _INFERENCE.items() if name in changed}
        more = {name: after.get(name) for name in changed - _WRITTEN_APART}
        if more.get("output_config") and pick(own, "outputConfig.textFormat"):
            more["output_config"] = stated(**after["output_config"] | {"format": None})
        for name, fields in ("inferenceConfig", inference), (_MORE, more):
            if fields:
                own[name] = stated(**(as_object(own.get(name)) or {}) | fields)
        if "tool_choice" in changed and "toolConfig" in own:
            choice: Json = after["tool_choice"]
            own["toolConfig"] = own["toolConfig"] | {"toolChoice": {choice["type"]: stated(name=choice.get("name"))}}
        added = [{"text": x["text"]} for x in blocks_of(after.get("system"))[len(before.get("system", ())) :]]
        if (system := [*own.get("system", ()), *added]) and (added or api.cache):
            point = {"cachePoint": stated(type="default", ttl="1h" if api.cache == "1h" else None)}
            own["system"] = [*system, point] if api.cache else system
        if more_turns := after["messages"][len(before["messages"]) :]:
            own["messages"] = [*own["messages"], *(x | {"content": _written(x["content"])} for x in more_turns)]
        return own

    def obstacle(self, own: Json) -> str | None:
        if any("systemTool" in tool for tool in objects_in(pick(own, "toolConfig.tools"))):
            return "a tool that Bedrock runs"
        return next((f"`{name}`" for name in ("guardrailConfig", "promptVariables") if own.get(name)), None)

    def reply(self, message: Json, own: Json) -> Json:
        tokens, stop = usage_of(message), message["stop_reason"]
        usage = {
            "inputTokens": tokens.input_tokens,
            "outputTokens": tokens.output_tokens,
            "cacheReadInputTokens": tokens.cache_read_tokens,
            "cacheWriteInputTokens": tokens.cache_write_tokens,
        }
        return {
            "output": {"message": {"role": "assistant", "content": _written(message["content"])}},
            "stopReason": {"refusal": "content_filtered", "pause_turn": "end_turn"}.get(stop, stop),
            "usage": usage | {"totalTokens": sum(usage.values())},
            "metrics": {"latencyMs": 0},
        }

    def events(self, message: Json, own: Json) -> Iterator[Json]:
        reply = self.reply(message, own)
        yield {"messageStart": {"role": "assistant"}}
        for index, block in enumerate(reply["output"]["message"]["content"]):
            place = {"contentBlockIndex": index}
            if use := block.get("toolUse"):
                yield {"contentBlockStart": place | {"start": {"toolUse": stated(**use | {"input": None})}}}
                block = {"toolUse": {"input": to_json(use["input"])}}
            yield {"contentBlockDelta": place | {"delta": block}}
            yield {"contentBlockStop": place}
        yield {"messageStop": {"stopReason": reply["stopReason"]}}
        yield {"metadata": {"usage": reply["usage"], "metrics": reply["metrics"]}}


def _grow(block: Json, delta: Json) -> None:
    """Add a delta's texts to the block's, at any depth."""
    for name, value in delta.items():
        if isinstance(value, str):
            block[name] = block.get(name, "") + value
        elif objects_in([value]):
            block[name] = dict(block.get(name, {}))
            _grow(block[name], value)


def _blocks(content: object) -> list[Json]:
    blocks: list[Json] = []
    for part in objects_in(content):
        if "cachePoint" not in part:
            blocks.append(_block(part))
        elif blocks:
            blocks[-1]["cache_control"] = stated(type="ephemeral", ttl=pick(part, "cachePoint.ttl"))
    return blocks


def _block(part: Json) -> Json:
    match part:
        case {"text": str(text)} | {"guardContent": {"text": {"text": str(text)}}}:
            return text_block(text)
        case {"json": value}:
            return text_block(to_json(value))
        case {"citationsContent": {"content": cited}}:
            return text_block("".join(one.get("text", "") for one in cited))
        case {"image": {"source": {"bytes": str(data)}}} | {
            "document": {"format": "pdf", "source": {"bytes": str(data)}}
        }:
            return encoded(data).block
        case {"toolUse": use}:
            return {"type": "tool_use", "id": use["toolUseId"], "name": use["name"], "input": use.get("input", {})}
        case {"toolResult": result}:
            block = {"type": "tool_result", "tool_use_id": result["toolUseId"], "content": _blocks(result["content"])}
            return block | stated(is_error=result.get("status") == "error" or None)
        case {"reasoningContent": {"reasoningText": thought}}:
            return {"type": "thinking", "thinking": thought.get("text", ""), "signature": thought.get("signature", "")}
        case {"reasoningContent": thought}:
            return {"type": "redacted_thinking", "data": thought.get("redactedContent", "")}
        case _:
            return {"type": f"bedrock_{next(iter(part), 'block')}", **part}


def _written(content: object) -> list[Json]:
    """A message's text and tool calls as Converse blocks."""
    return [
        {"text": x["text"]}
        if x["type"] == "text"
        else {"toolUse": {"toolUseId": x["id"], "name": x["name"], "input": x["input"]}}
        for x in blocks_of(content)
        if x["type"] in ("text", "tool_use")
    ]


def _without_cache_points(part: Json) -> Json:
    plain = dict(part)
    for name in part.keys() & ("system", "messages", "content", "tools"):
        plain[name] = [_without_cache_points(x) for x in objects_in(part[name]) if "cachePoint" not in x]
    return plain | ({"toolConfig": _without_cache_points(part["toolConfig"])} if "toolConfig" in part else {})
