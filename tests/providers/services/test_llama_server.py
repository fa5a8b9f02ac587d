"""A real open model behind llama.cpp's server goes through a baseline, a ladder and a climb."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import suppress

import pytest

from evalclimb.flows import baseline, hillclimb, ladder
from evalclimb.providers.local.files import model_file
from support.evals import write_eval

pytestmark = [
    pytest.mark.real_model,
    pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp's server on the PATH"),
]
MODEL = "openai:smol"
THINGS = {"north": ["invoice", "refund", "charge"], "south": ["parcel", "delivery", "courier"]}
"""The names say nothing, so the first prompt leaves failures to climb on."""
FRAMES = ["Where is my {}?", "The {} is wrong.", "I have a question about a {}.", "Help, no {} yet!", "Cancel the {}."]


@pytest.fixture
def server(monkeypatch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{(port := free.getsockname()[1])}"
    weights = model_file("HuggingFaceTB/SmolLM2-135M-Instruct")
    options = f"--port {port} --alias smol --jinja --ctx-size 4096 --parallel 1 --threads 1 --offline".split()
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    with (tmp_path / "log").open("w") as log:
        process = subprocess.Popen(["llama-server", "--model", weights, *options], stdout=log, stderr=log, env=env)
    try:
        while True:
            assert process.poll() is None, (tmp_path / "log").read_text()
            with suppress(OSError), urllib.request.urlopen(f"{url}/health"):
                break
            time.sleep(0.1)
        monkeypatch.delenv("ANTHROPIC_API_KEY")
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        monkeypatch.setenv("OPENAI_OTHER_BASE_URL", f"{url}/v1")
        yield
    finally:
        process.kill()
        process.wait()


def test_a_baseline_a_ladder_and_a_climb(server, tmp_path):
    cases = [{"input": x.format(thing), "expected": q} for q in THINGS for thing in THINGS[q] for x in FRAMES]
    queue = {"type": "string", "enum": list(THINGS)}
    schema = {"type": "object", "properties": {"queue": queue}, "required": ["queue"], "additionalProperties": False}
    app = {"model": MODEL, "system_prompt": "prompt.md", "max_tokens": 32, "output_schema": schema}
    path = write_eval(
        tmp_path / "eval",
        cases,
        "Route the ticket to the queue north or south. Answer in JSON.\n",
        app=app | {"params": {"temperature": 0}},
        grader={"type": "label", "field": "queue"},
        hillclimb={"proposer": {"glossary": MODEL}, "rounds": 1},
        prices={model: {"input": 1, "output": 1} for model in (MODEL, "openai-other:smol")},
        concurrency=2,
    )
    first = baseline(path)
    assert first.trials["ok"] == len(cases) and first.cost_usd > 0
    steps = ladder(path, [MODEL, "openai-other:smol"], yes=True)
    assert [cell.score.mean for cell in steps.cells] == pytest.approx([first.score.mean] * 2, abs=0.1)
    climb = hillclimb(path, yes=True)
    print(first.score, [cell.score.mean for cell in steps.cells], climb.verdict, climb.gain)
    assert len(climb.rounds) == 1 and climb.cost_usd > 0
