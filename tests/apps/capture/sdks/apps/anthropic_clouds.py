import anthropic

CLOUDS = {
    "bedrock": (anthropic.AnthropicBedrock(aws_region="eu-west-1"), "global.anthropic.claude-haiku-4-5-20251001-v1:0"),
    "vertex": (
        anthropic.AnthropicVertex(region="global", project_id="shop", access_token="loopback-google-token"),
        "claude-haiku-4-5@20251001",
    ),
    "foundry": (anthropic.AnthropicFoundry(), "claude-haiku-4-5"),
}
TOOLS = [{"name": "lookup", "input_schema": {"type": "object", "properties": {"word": {"type": "string"}}}}]


def run(way):
    client, model = CLOUDS[way.split()[0]]
    messages = [{"role": "user", "content": "oak"}]
    while True:
        ask = {"model": model, "max_tokens": 200, "system": "Classify.", "tools": TOOLS, "messages": messages}
        if "streamed" in way:
            with client.messages.stream(**ask) as stream:
                (block,) = stream.get_final_message().content
        else:
            (block,) = client.messages.create(**ask).content
        if block.type == "text":
            return block.text
        result = {"type": "tool_result", "tool_use_id": block.id, "content": "oak is a tree"}
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]
