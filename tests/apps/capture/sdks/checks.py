"""Unchanged apps on the real SDKs. `test_real_sdks.py` runs these in a network namespace that has only loopback."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from evalclimb.core.building import Answers
from evalclimb.core.messages.content import plain
from evalclimb.flows import build_eval
from support.apps import make_eval
from support.capture.endpoints import ARGUMENTS, AWS_SECRET, AZURE_KEY, OPENAI_KEY, frame, frames
from support.capture.trials import trials
from support.evals import COMMAND

SDKS, APPS = Path(os.environ["SDKS"]), Path(__file__).parent / "apps"
OPENAI = ["chat", "chat streamed", "responses", "responses streamed"]
WAYS = {
    "openai_sdk.py": OPENAI,
    "langgraph_agent.py": OPENAI,
    "pydantic_agent.py": OPENAI,
    "vercel_agent.mjs": OPENAI,
    "azure_openai.py": OPENAI,
    "bedrock_client.mjs": ["converse", "converse streamed"],
    "boto3_sdk.py": ["converse", "converse streamed", "invoke", "invoke streamed"],
    "anthropic_clouds.py": [f"{cloud}{way}" for cloud in ("bedrock", "vertex", "foundry") for way in ("", " streamed")],
}
# Dollars for 800 fresh, 200 cached and 100 written tokens, from the makers' prices for a million.
MINI, HAIKU = (800 * 0.15 + 200 * 0.075 + 100 * 0.6) / 1e6, (800 * 1 + 200 * 0.1 + 100 * 5) / 1e6


def eval_of(folder, name, cases=None, **app):
    shutil.copy(APPS / name, folder)
    if name.endswith(".py"):
        return make_eval(folder, {"python": f"{name}:run", "interpreter": str(SDKS / "bin/python"), **app}, cases=cases)
    (folder / "node_modules").symlink_to(SDKS / "node_modules")
    return make_eval(folder, {"command": ["node", name], **app})


@pytest.mark.parametrize("override", [{}, {"model": "claude-haiku-4-5"}], ids=["own provider", "moved to Claude"])
@pytest.mark.parametrize("name", WAYS)
def test_a_tool_loop_is_captured_at_its_price(tmp_path, endpoints, monkeypatch, name, override):
    if name == "azure_openai.py":
        monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{endpoints.url}/azure")
        monkeypatch.setenv("AZURE_OPENAI_API_KEY", AZURE_KEY)
        shutil.copy(APPS / "openai_sdk.py", tmp_path)
    price = MINI if WAYS[name] is OPENAI and not override else HAIKU
    for way, (answer, model) in zip(
        WAYS[name], trials(eval_of(tmp_path, name, override=override), WAYS[name]), strict=True
    ):
        assert (way, answer.error, answer.output) == (way, None, "tree")
        assert answer.tool_calls == ({"name": "lookup", "input": ARGUMENTS},)
        assert [call.cost_usd for call in model.calls] == pytest.approx([price, price]), way
        last = model.calls[-1].request
        assert plain(last["system"]) == "Classify."
        asked, used, found = (plain(message["content"]) for message in last["messages"])
        assert (asked, used[:7], found) == ("oak", "lookup(", "oak is a tree")
    assert len(endpoints.seen) == 2 * len(WAYS[name])
    assert all(seen.url.startswith("/v1/messages") == bool(override) for seen in endpoints.seen)
    signed = [seen.headers["authorization"] for seen in endpoints.seen if seen.url.startswith("/bedrock")]
    assert all("/eu-west-1/bedrock/" in signature for signature in signed)


def test_a_long_reply_reaches_a_client_of_http_2_whole(tmp_path, endpoints):
    deltas = [frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "x" * 1000}})] * 300
    ending = frame("contentBlockStop", {"contentBlockIndex": 0}), frame("messageStop", {"stopReason": "end_turn"})
    endpoints.script = [frames(*deltas, *ending)]
    ((answer, _),) = trials(eval_of(tmp_path, "bedrock_client.mjs"), ["converse streamed"])
    assert (answer.error, answer.output) == (None, "x" * 300_000)


def test_build_eval_gives_a_team_with_no_claude_key_a_proposer(tmp_path, endpoints, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    (tmp_path / "app.py").write_text(
        (APPS / "openai_sdk.py").read_text().replace('"Classify."', 'open("prompt.md").read()')
    )
    (tmp_path / "prompt.md").write_text("Classify.")
    (tmp_path / "log.csv").write_text("input,expected\n" + "".join(f"chat {n},tree\n" for n in range(4)))
    build_eval(tmp_path, Answers(source=[str(tmp_path / "log.csv")], app="app.py:run", baseline="no"), yes=True)
    climb = yaml.safe_load((tmp_path / "eval.yaml").read_text())["hillclimb"]
    assert climb == {"editable": ["prompt.md"], "proposer": {"model": "openai:gpt-4o-mini"}}


def test_an_app_that_also_reads_from_s3_keeps_its_credentials(tmp_path, endpoints):
    ((answer, model),) = trials(eval_of(tmp_path, "boto3_with_s3.py"), ["converse"])
    assert (answer.error, answer.output) == (None, "tree")
    assert [seen.url.split("/")[1] for seen in endpoints.seen][-2:] == ["s3", "bedrock"]
    assert model.calls[0].cost_usd > 0


def test_the_command_needs_no_claude_key_and_stores_no_other(tmp_path, endpoints, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    eval_of(tmp_path, "openai_sdk.py", [{"input": way, "expected": "tree"} for way in OPENAI])
    ran = subprocess.run([COMMAND, "baseline", tmp_path / "eval.yaml", "--limit", "4", "--json"], capture_output=True)
    assert ran.returncode == 0, ran.stderr
    result = json.loads(ran.stdout)
    assert result["score"]["mean"] == 1
    assert result["cost_usd"] == pytest.approx(len(endpoints.seen) * MINI)
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()) + ran.stdout + ran.stderr
    assert OPENAI_KEY.encode() not in written and AWS_SECRET.encode() not in written
