import json
import os

import boto3

bedrock = boto3.client("bedrock-runtime", region_name="eu-west-1")
MODEL = "global.anthropic.claude-haiku-4-5-20251001-v1:0"
SCHEMA = {"type": "object", "properties": {"word": {"type": "string"}}}


def converse_turn(messages, streamed):
    tools = {"tools": [{"toolSpec": {"name": "lookup", "inputSchema": {"json": SCHEMA}}}]}
    ask = {"modelId": MODEL, "system": [{"text": "Classify."}], "messages": messages, "toolConfig": tools}
    if not streamed:
        return bedrock.converse(**ask)["output"]["message"]["content"][0]
    use, text = None, ""
    for event in bedrock.converse_stream(**ask)["stream"]:
        use = use or event.get("contentBlockStart", {}).get("start", {}).get("toolUse")
        delta = event.get("contentBlockDelta", {}).get("delta", {})
        text += delta.get("text") or delta.get("toolUse", {}).get("input", "")
    return {"toolUse": use | {"input": json.loads(text)}} if use else {"text": text}


def converse(streamed):
    messages = [{"role": "user", "content": [{"text": "oak"}]}]
    while "toolUse" in (block := converse_turn(messages, streamed)):
        result = {"toolUseId": block["toolUse"]["toolUseId"], "content": [{"text": "oak is a tree"}]}
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [{"toolResult": result}]}]
    return block["text"]


def invoke_turn(messages, streamed):
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 200, "system": "Classify.", "messages": messages}
    ask = {"modelId": MODEL, "body": json.dumps(body | {"tools": [{"name": "lookup", "input_schema": SCHEMA}]})}
    if not streamed:
        return json.load(bedrock.invoke_model(**ask)["body"])["content"][0]
    events = [json.loads(x["chunk"]["bytes"]) for x in bedrock.invoke_model_with_response_stream(**ask)["body"]]
    block, text = events[1]["content_block"], "".join(x.get("delta", {}).get("text", "") for x in events)
    return block | {"text": text} if text else block


def invoke(streamed):
    messages = [{"role": "user", "content": "oak"}]
    while (block := invoke_turn(messages, streamed))["type"] == "tool_use":
        result = {"type": "tool_result", "tool_use_id": block["id"], "content": "oak is a tree"}
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]
    return block["text"]


def run(way):
    assert "loopback" not in os.environ["AWS_SECRET_ACCESS_KEY"]
    return (invoke if "invoke" in way else converse)("streamed" in way)
