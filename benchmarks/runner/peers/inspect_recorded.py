"""An Inspect task whose model replies with the `output` that cases.jsonl has for each input."""

import json
from pathlib import Path
from typing import Any

from inspect_ai import Task, task
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.model import ChatMessage, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import match

OUTPUTS = {row["input"]: row["output"] for row in map(json.loads, Path("cases.jsonl").read_text().splitlines())}


def reply(messages: list[ChatMessage], *_: Any) -> ModelOutput:
    output = ModelOutput.from_content("recorded", OUTPUTS[messages[-1].text])
    output.usage = ModelUsage()
    return output


@task
def recorded() -> Task:
    return Task(
        dataset=json_dataset("cases.jsonl", FieldSpec(input="input", target="expected")),
        scorer=match(numeric=True),
        model=get_model("mockllm/model", custom_outputs=reply),
    )
