"""An app that lets `.env` win over its variables is captured, and its calls go where the file sends them."""

import json
import sys

import pytest

from evalclimb.apps.isolation.proxy.dotenv_files import redirect_dotenv
from evalclimb.apps.isolation.proxy.project import Project
from support.apps import make_eval
from support.capture.endpoints import FOUNDRY_KEY, OPENAI_KEY
from support.capture.trials import trials

APP = """
import json, os, urllib.request
from dotenv import load_dotenv

load_dotenv(override=os.environ.get("OVERRIDE") != "no")

def run(maker):
    env = os.environ
    if maker == "openai":
        url, model = env["OPENAI_BASE_URL"] + "/chat/completions", "gpt-4o-mini"
        headers = {"authorization": "Bearer " + env["OPENAI_API_KEY"]}
    else:
        url, model = env["ANTHROPIC_BASE_URL"] + "/v1/messages", "claude-sonnet-5"
        headers = {"x-api-key": env["ANTHROPIC_API_KEY"], "authorization": "Bearer " + env["ANTHROPIC_AUTH_TOKEN"]}
    body = json.dumps({"model": model, "max_tokens": 50, "messages": [{"role": "user", "content": "oak"}]}).encode()
    urllib.request.urlopen(urllib.request.Request(url, body, headers | {"content-type": "application/json"}))
    return env["OTHER"]

if __name__ == "__main__":
    print(run(input()))
"""
PYTHON, COMMAND = {"python": "app.py:run"}, {"command": [sys.executable, "app.py"]}


def priced(folder, app, dotenv, maker, times=1):
    """The models that the trials called, each at a known cost."""
    ran = trials(make_eval(folder, app, {"app.py": APP, ".env": f"{dotenv}\nOTHER=kept\n"}), [maker] * times)
    for answer, model in ran:
        assert (answer.output, answer.error, dict(answer.files)) == ("kept", None, {})
        assert [bool(call.cost_usd) for call in model.calls] == [True]
    assert (folder / ".env").read_text().startswith(dotenv)
    return [model.calls[0].request["model"] for _, model in ran]


@pytest.mark.parametrize(
    ("app", "path"),
    [(PYTHON, "mine"), (COMMAND, "mine"), (PYTHON | {"env": {"OVERRIDE": "no"}}, "v1")],
)
def test_a_call_goes_to_the_address_that_the_app_chose(tmp_path, endpoints, app, path):
    dotenv = f'export OPENAI_BASE_URL = "{endpoints.url}/openai/mine"  # ours\nOPENAI_API_KEY={OPENAI_KEY}'
    assert priced(tmp_path, app, dotenv, "openai", 2) == ["openai:gpt-4o-mini"] * 2
    assert [seen.url for seen in endpoints.seen] == [f"/openai/{path}/chat/completions"] * 2


@pytest.mark.slow
def test_the_claude_address_that_is_ours_too_is_captured(tmp_path, provider):
    assert priced(tmp_path, PYTHON, f"ANTHROPIC_BASE_URL={provider.url}/", "claude") == ["claude-sonnet-5"]


def test_a_file_above_the_project_is_captured_and_is_not_written(tmp_path, endpoints):
    (tmp_path / ".env").write_text(text := f"OPENAI_BASE_URL={endpoints.url}/openai/mine\nOTHER=kept\n")
    (folder := tmp_path / "project").mkdir()
    ((answer, model),) = trials(make_eval(folder, PYTHON, {"app.py": APP}), ["openai"])
    assert answer.output == "kept" and [bool(call.cost_usd) for call in model.calls] == [True]
    assert (endpoints.seen[0].url, (tmp_path / ".env").read_text()) == ("/openai/mine/chat/completions", text)


def test_another_claude_address_gets_its_own_key_alone_and_the_override(tmp_path, endpoints, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-of-evalclimb")
    dotenv = f"ANTHROPIC_BASE_URL={endpoints.url}/foundry/gateway\nANTHROPIC_API_KEY={FOUNDRY_KEY}"
    app = PYTHON | {"override": {"model": "claude-haiku-4-5"}}
    assert priced(tmp_path, app, dotenv, "claude") == ["claude-haiku-4-5"]
    (seen,) = endpoints.seen
    assert (seen.url, json.loads(seen.body)["model"]) == ("/foundry/gateway/v1/messages", "claude-haiku-4-5")
    assert "sk-ant" not in str(seen.headers)


@pytest.mark.parametrize(
    "project",
    [
        Project({"OPENAI_BASE_URL": {"http://localhost/the-users"}}),
        Project({"OPENAI_BASE_URL": {"http://localhost/v1"}}, direct={"openai"}),
    ],
)
def test_a_patchs_address_and_a_direct_one_are_left_alone(project):
    text = "OPENAI_BASE_URL=http://localhost/v1\n"
    assert redirect_dotenv(project, text, {"OPENAI_API_KEY": OPENAI_KEY}, "proxy") == ({}, text)
