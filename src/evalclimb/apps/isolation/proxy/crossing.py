"""Fits a program's request to the model of another provider, which `app.override` has put in the place of its own."""

from evalclimb.apps.isolation.proxy.dialects.dialect import Dialect, blocks_of, text_block
from evalclimb.apps.isolation.proxy.dialects.messages import Messages
from evalclimb.apps.isolation.proxy.session import ProxySession
from evalclimb.core.errors import BadInput
from evalclimb.core.json_values import pick
from evalclimb.core.messages.thinking import THINKING_BLOCKS
from evalclimb.core.records import Call, Json
from evalclimb.core.text import to_json
from evalclimb.providers.capabilities import schema_rejection
from evalclimb.providers.requests import without_thinking_blocks

_PORTABLE = ("text", "image", "document", "tool_use", "tool_result", *THINKING_BLOCKS)


async def send_across(session: ProxySession, dialect: Dialect, own: Json, request: Json, provider: str) -> Call:
    """`request` is the program's `own` in the Messages format, with the overrides."""
    model = request["model"]
    session.note(f"The app's requests to `{provider}:` were converted for {model}. Its code needs the same change.")
    if isinstance(dialect, Messages):
        return await session.send(request, None)
    kinds = (block["type"] for message in request["messages"] for block in blocks_of(message["content"]))
    if obstacle := dialect.obstacle(own) or next((f"`{kind}`" for kind in kinds if kind not in _PORTABLE), None):
        raise BadInput(
            f"The app's request uses {obstacle}, which cannot be converted for {model}. Choose a model that starts "
            f"with `{provider}:`.",
            model=model,
        )
    messages = [_with_thinking(session, message) for message in without_thinking_blocks(request["messages"])]
    request = _asking_for_json(session, own, request | {"messages": messages})
    if request.get("temperature", 0) > 1 and not model.startswith("openai"):
        request["temperature"] = 1
        session.note(f"{model} does not accept a `temperature` over 1, so it ran at 1.")
    call = await session.send(request, None)
    content: list[Json] = call.response["content"]
    thinking = [block for block in content if block["type"] in THINKING_BLOCKS]
    session.thoughts |= {block["id"]: thinking for block in content if block["type"] == "tool_use"}
    return call


def _with_thinking(session: ProxySession, message: Json) -> Json:
    """Claude needs its thinking back with the tool call that it led to."""
    blocks = blocks_of(message["content"])
    thinking = next((session.thoughts[x["id"]] for x in blocks if x.get("id") in session.thoughts), None)
    return message | {"content": [*thinking, *blocks]} if thinking else message


def _asking_for_json(session: ProxySession, own: Json, request: Json) -> Json:
    """Where the model cannot be held to the JSON that the program wants, a line in the system prompt asks for it."""
    schema, model = pick(request, "output_config.format.schema"), request["model"]
    any_object = "json_object" in (pick(own, "response_format.type"), pick(own, "text.format.type"))
    if not (any_object or (schema and schema_rejection(schema, model))):
        return request
    config: Json = {name: value for name, value in request.pop("output_config", {}).items() if name != "format"}
    shape = f" It must match this JSON Schema: {to_json(schema)}" if schema else ""
    line = text_block(f"Reply with one JSON object and nothing else, with no code fence.{shape}")
    session.note(f"{model} cannot be held to the app's JSON format, so a line in the system prompt asked for it.")
    return (
        request | {"system": [*blocks_of(request.get("system")), line]} | ({"output_config": config} if config else {})
    )
