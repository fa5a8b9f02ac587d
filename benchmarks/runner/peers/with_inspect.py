from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import FieldSpec, json_dataset
from inspect_ai.scorer import exact
from inspect_ai.solver import generate, system_message

task = Task(
    dataset=json_dataset("cases.jsonl", FieldSpec(input="input", target="expected")),
    solver=[system_message(Path("prompt.md").read_text()), generate()],
    scorer=exact(),
)
(log,) = eval(task, model="anthropic/claude-sonnet-5", max_connections=64, max_tokens=64, display="none")
print(log.results.scores[0].metrics["mean"].value)
