"""Unchanged apps on the real SDKs. `test_real_sdks.py` runs these in a network namespace that has only loopback."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from evalclimb.core.messages.content import plain
from support.apps import make_eval
from support.capture.endpoints import ARGUMENTS, AWS_SECRET, OPENAI_KEY
from support.capture.trials import trials
from support.evals import COMMAND

SDKS, APPS = Path(os.environ["SDKS"]), Path(__file__).parent / "apps"
OPENAI = ["chat", "chat streamed", "responses", "responses streamed"]
WAYS = {
    "openai_sdk.py": OPENAI,
    "langgraph_agent.py": OPENAI,
    "pydantic_agent.py": OPENAI,
    "vercel_agent.mjs": OPENAI,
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
def test_a_tool_loop_is_captured_at_its_price(tmp_path, endpoints, name, override):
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


def test_an_app_that_also_reads_from_s3_keeps_its_credentials(tmp_path, endpoints):
    ((answer, model),) = trials(eval_of(tmp_path, "boto3_with_s3.py"), ["converse"])
    assert (answer.error, answer.output) == (None, "tree")
    assert [seen.url.split("/")[1] for seen in endpoints.seen] == ["s3", "bedrock"]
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
