import json

from openai import OpenAI

client = OpenAI()
LOOKUP = {"name": "lookup", "parameters": {"type": "object", "properties": {"word": {"type": "string"}}}}


def chat(word, streamed):
    messages = [{"role": "system", "content": "Classify."}, {"role": "user", "content": word}]
    while True:
        ask = {"model": "gpt-4o-mini", "messages": messages, "tools": [{"type": "function", "function": LOOKUP}]}
        if streamed:
            with client.chat.completions.stream(**ask) as stream:
                message = stream.get_final_completion().choices[0].message
        else:
            message = client.chat.completions.create(**ask).choices[0].message
        if not message.tool_calls:
            return message.content
        (call,) = message.tool_calls
        found = f"{json.loads(call.function.arguments)['word']} is a tree"
        messages += [message.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": found}]


def respond(word, streamed):
    ask = {"model": "gpt-4o-mini", "instructions": "Classify.", "tools": [{"type": "function", **LOOKUP}]}
    turn = {"input": word}
    while True:
        if streamed:
            with client.responses.stream(**ask, **turn) as stream:
                response = stream.get_final_response()
        else:
            response = client.responses.create(**ask, **turn)
        if response.output_text:
            return response.output_text
        result = {"type": "function_call_output", "call_id": response.output[0].call_id, "output": "oak is a tree"}
        turn = {"input": [result], "previous_response_id": response.id}


def run(way):
    return (respond if "responses" in way else chat)("oak", "streamed" in way)
