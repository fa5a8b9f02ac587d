"""A program gets stand-ins for its keys, unless that would break it. What escapes the proxy is never free."""

import asyncio
import socket
import sys

import pytest

from evalclimb.apps.isolation.proxy.endpoints import redirect
from evalclimb.apps.isolation.proxy.project import Project
from evalclimb.core.records import Answer
from evalclimb.graders import build_grader
from evalclimb.providers.gateway import Gateway
from evalclimb.providers.recorder import Recorder
from support.apps import answers, make_eval
from support.capture.endpoints import AWS_SECRET, FOUNDRY_KEY, OPENAI_KEY
from support.capture.trials import trials
from support.sandboxes import needs_supervisor

APP = """
import json, os, urllib.request

def post(address, key):
    body = json.dumps({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "oak"}]}).encode()
    headers = {"authorization": "Bearer " + key, "content-type": "application/json"}
    urllib.request.urlopen(urllib.request.Request("/".join([address, "chat", "completions"]), body, headers))

def run(address):
    key = os.environ.get("OPENAI_API_KEY") or open(".env").read().split("=")[-1].strip()
    if address != "no call":
        post(os.environ.get(address, address), key)
    return json.dumps(dict(os.environ))[::-1] + " " + key  # Backwards, or a real key would be masked.
"""
PYTHON = {"python": "app.py:run"}


@needs_supervisor
def test_the_app_sees_no_real_key_under_any_name(tmp_path, endpoints, monkeypatch):
    monkeypatch.setenv("LLM_KEY", OPENAI_KEY)
    files = {"app.py": APP + "# Was: openai.OpenAI(base_url='https://api.openai.com'), boto3.client('s3'), import groq"}
    (answer, model), (_, idle) = trials(make_eval(tmp_path, PYTHON, files), ["OPENAI_BASE_URL", "no call"])
    assert answer.error is None and model.calls[0].cost_usd > 0 and not idle.calls
    env = answer.output[::-1]
    assert "LLM_KEY" in env and OPENAI_KEY not in env and FOUNDRY_KEY not in env
    assert AWS_SECRET not in env and len(model.calls) == 1


def test_the_address_and_key_in_a_dotenv_file_are_kept(tmp_path, endpoints, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL")
    files = {"app.py": APP, ".env": f"OPENAI_BASE_URL={endpoints.url}/openai/mine\nOPENAI_API_KEY={OPENAI_KEY}\n"}
    ((answer, model),) = trials(make_eval(tmp_path, PYTHON, files), ["OPENAI_BASE_URL"])
    assert (answer.error, endpoints.seen[0].url, len(model.calls)) == (None, "/openai/mine/chat/completions", 1)
    assert answer.output.endswith(" [key]")


@pytest.mark.parametrize("app", [PYTHON, PYTHON | {"direct": ["openai"]}])
def test_an_app_with_an_address_of_its_own_still_works_at_an_unknown_cost(tmp_path, endpoints, app):
    for answer, model in trials(make_eval(tmp_path, app, {"app.py": APP}), [f"{endpoints.url}/openai/v1"] * 2):
        assert answer.error is None and [call.cost_usd for call in model.calls][-1:] == [None]
        assert answer.output.endswith(" [key]")


MIXED = """
def mixed(address):
    with open("log.txt", "a") as log:
        log.write("once")
    post(os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"])
    try:
        post(address, os.environ["OPENAI_API_KEY"])
    except OSError:
        return "a fallback"
    return "both"

if __name__ == "__main__":
    print(mixed(input()))
"""


@needs_supervisor
@pytest.mark.parametrize("app", [{"python": "app.py:mixed"}, {"command": [sys.executable, "app.py"]}])
def test_one_call_past_the_proxy_makes_the_cost_unknown_and_gets_the_real_key(tmp_path, endpoints, app):
    for answer, model in trials(make_eval(tmp_path, app, {"app.py": APP + MIXED}), [f"{endpoints.url}/openai/v1"] * 2):
        assert (answer.output, answer.files) == ("both", {"log.txt": "once"})
        assert [call.cost_usd is None for call in model.calls if call.response or call.cost_usd is None] == [
            False,
            True,
        ]
        assert "`app.direct: []`" in "".join(model.notes)


def test_with_no_direct_calls_declared_the_cost_is_known_and_the_key_is_kept(tmp_path, endpoints):
    eval = make_eval(tmp_path, {"python": "app.py:mixed", "direct": []}, {"app.py": APP + MIXED})
    ((answer, model),) = trials(eval, [f"{endpoints.url}/openai/v1"])
    assert answer.output == "a fallback" and all(call.cost_usd for call in model.calls)


@needs_supervisor
def test_a_connection_to_a_database_changes_nothing(tmp_path, endpoints):
    with socket.create_server(("127.0.0.1", 0)) as database:
        code = f"import socket\nkept = socket.create_connection({database.getsockname()})\n{APP}"
        ((answer, model),) = trials(make_eval(tmp_path, PYTHON, {"app.py": code}), ["OPENAI_BASE_URL"])
    assert OPENAI_KEY not in answer.output[::-1] and [bool(call.cost_usd) for call in model.calls] == [True]


def test_code_that_needs_its_key_as_it_loads_gets_it(tmp_path, endpoints):
    code = f"{APP}\npost('{endpoints.url}/openai/v1', os.environ['OPENAI_API_KEY'])"
    ((answer, _),) = trials(make_eval(tmp_path, PYTHON, {"app.py": code}), ["no call"])
    assert answer.error is None


@needs_supervisor
def test_a_grader_with_an_address_of_its_own_gets_its_key(tmp_path, endpoints):
    grade = f"def grade(output):\n    return mixed('{endpoints.url}/openai/v1') == 'both'"
    eval = make_eval(
        tmp_path, {"model": "m"}, {"g.py": APP + MIXED + grade}, grader={"type": "python", "function": "g.py"}
    )

    async def graded():
        return await grader.grade(eval.cases[0], Answer("tree"), Recorder(Gateway(eval.settings, None)))

    grader = build_grader(eval)
    assert asyncio.run(graded()).score == 1


def test_an_app_that_opens_a_websocket_is_given_the_real_address(tmp_path, endpoints):
    code = APP.replace('"content-type"', '"upgrade": "websocket", "content-type"')
    ((answer, model),) = trials(make_eval(tmp_path, PYTHON, {"app.py": code}), ["OPENAI_BASE_URL"])
    assert (answer.error, model.calls[-1].cost_usd) == (None, None) and endpoints.seen


def test_a_function_gets_the_pydantic_model_that_it_asks_for(tmp_path):
    code = "import pydantic\nclass Ticket(pydantic.BaseModel):\n    title: str\ndef run(t: Ticket):\n    return t.title"
    assert answers(make_eval(tmp_path, PYTHON, {"app.py": code}), [{"title": "oak"}])[0].output == "oak"


def redirected(**env):
    endpoints, variables = redirect(Project(), env, "proxy", "token")
    return endpoints, env | variables


@pytest.mark.parametrize(("key", "captured"), [(OPENAI_KEY, True), ("sk-or-v1-another-makers-key", False)])
def test_with_no_address_only_openais_own_key_is_sent_to_openai(key, captured):
    _, env = redirected(OPENAI_API_KEY=key)
    assert ("OPENAI_BASE_URL" in env, env["OPENAI_API_KEY"] != key) == (captured, captured)


@pytest.mark.parametrize(
    ("variable", "sign", "origin"),
    [
        ("anthropic_vertex_base_url", "/locations/global/", "https://aiplatform.googleapis.com"),
        ("anthropic_vertex_base_url", "/locations/eu/", "https://aiplatform.eu.rep.googleapis.com"),
        ("anthropic_vertex_base_url", "/locations/us-east5/", "https://us-east5-aiplatform.googleapis.com"),
        (
            "anthropic_bedrock_base_url",
            "Credential=A/20270101/eu-west-1/",
            "https://bedrock-runtime.eu-west-1.amazonaws.com",
        ),
        ("anthropic_foundry_base_url", "", "https://shop.services.ai.azure.com"),
    ],
)
def test_a_call_would_go_to_the_region_that_the_app_chose(variable, sign, origin):
    endpoint = redirected(ANTHROPIC_FOUNDRY_RESOURCE="shop", AWS_REGION="us-east-1")[0][variable]
    assert endpoint.origin_in(endpoint.region_for(sign, sign)) == origin
