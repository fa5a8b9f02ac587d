"""An invented model that gives every request a reply of the right shape, and the answers that the live tests expect."""

import json
import re

from support.proposers import is_proposal, rewrite
from support.provider import Error, reply, system_of
from support.stories.conversations import is_user, move


def obliging(request):
    last, tools = request["messages"][-1]["content"], {x["name"]: x["input_schema"] for x in request.get("tools", ())}
    asked = json.dumps(last)
    if "no-such" in request["model"]:
        return Error(404, "model: no-such")
    if "Edit" in tools:
        return _as_claude_code(request)
    if is_proposal(request):
        proposal = rewrite("Route the ticket.\nparcel -> shipping\n")
        return _use("propose", json.loads(proposal)) if tools else proposal
    if is_user(request):
        return move(status="satisfied") if "now cancelled" in asked else move("It is 4417.")
    if "tool_result" in asked:
        return f"It is {last[0]['content']}."
    if tools:
        return _use(name := next(iter(tools)), example(tools[name]))
    if schema := request.get("output_config", {}).get("format", {}).get("schema"):
        return json.dumps(example(schema))
    if found := re.search(r"fits this JSON Schema:\n(.*)", system_of(request)):
        return f"Here it is:\n```json\n{json.dumps(example(json.loads(found[1])))}\n```"
    if "Count from" in asked:
        return reply("1 2 3", "max_tokens")
    return "red" if "image" in asked else "pong"


def _as_claude_code(request):
    """Reads the prompt, rewrites it, and says why."""
    turn = sum(message["role"] == "assistant" for message in request["messages"])
    folder = re.search(r"Primary working directory: ([^\\]*)", json.dumps(request))[1]
    path = {"file_path": f"{folder}/prompt.md"}
    if turn == 2:
        return "Parcels had no rule."
    name, arguments = ("Write", path | {"content": "parcel -> shipping\n"}) if turn else ("Read", path)
    return _use(name, arguments, f"toolu_{turn}") | {"id": f"msg_{turn}"}


def _use(name, arguments, id="toolu_1"):
    return reply([{"type": "tool_use", "id": id, "name": name, "input": arguments}], "tool_use")


def example(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if schema["type"] == "object":
        return {name: example(part) for name, part in schema["properties"].items()}
    return [example(schema["items"])] if schema["type"] == "array" else _PLAIN[schema["type"]]


_PLAIN = {"string": "parcel", "boolean": True, "integer": 1, "number": 1}
