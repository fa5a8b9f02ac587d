"""A program gets stand-ins for its keys, unless that would break it. What escapes the proxy is never free."""

import pytest

from evalclimb.apps.isolation.proxy.endpoints import redirect
from evalclimb.apps.isolation.proxy.project import Project, _read_signs
from support.apps import make_eval
from support.capture.endpoints import AWS_SECRET, FOUNDRY_KEY, OPENAI_KEY
from support.capture.trials import trials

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


def test_the_app_sees_no_real_key_under_any_name(tmp_path, endpoints, monkeypatch):
    monkeypatch.setenv("LLM_KEY", OPENAI_KEY)
    (answer, model), (_, idle) = trials(make_eval(tmp_path, PYTHON, {"app.py": APP}), ["OPENAI_BASE_URL", "no call"])
    assert answer.error is None and model.calls[0].cost_usd > 0 and not idle.calls
    env = answer.output[::-1]
    assert "LLM_KEY" in env and OPENAI_KEY not in env and FOUNDRY_KEY not in env
    assert AWS_SECRET in env  # Nothing says that it is there for a model.


def test_the_address_and_key_in_a_dotenv_file_are_kept(tmp_path, endpoints, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL")
    files = {"app.py": APP, ".env": f"OPENAI_BASE_URL={endpoints.url}/openai/mine\nOPENAI_API_KEY={OPENAI_KEY}\n"}
    ((answer, model),) = trials(make_eval(tmp_path, PYTHON, files), ["OPENAI_BASE_URL"])
    assert (answer.error, endpoints.seen[0].url, len(model.calls)) == (None, "/openai/mine/chat/completions", 1)


@pytest.mark.parametrize(("app", "refusals"), [(PYTHON, 1), (PYTHON | {"direct": ["openai"]}, 0)])
def test_an_app_with_an_address_of_its_own_still_works_at_an_unknown_cost(tmp_path, endpoints, app, refusals):
    for answer, model in trials(make_eval(tmp_path, app, {"app.py": APP}), [f"{endpoints.url}/openai/v1"] * 2):
        assert answer.error is None and [call.cost_usd for call in model.calls][-1:] == [None]
        assert answer.output.endswith(" [key]")
    assert len(endpoints.seen) == 2 + refusals


def redirected(code, **env):
    _read_signs(project := Project(), code.lower().encode())
    endpoints, variables = redirect(project, env, "proxy", "token")
    return endpoints, env | variables


@pytest.mark.parametrize(
    ("code", "captured", "real_key"),
    [
        ("client = OpenAI()", True, False),
        ('OpenAI(base_url=os.getenv("OPENAI_BASE_URL", "https://api.openai.com/v1"))', True, False),
        ('OpenAI(base_url=os.getenv("OPENAI_BASE_URL", "https://gateway.example/v1"))', False, True),
        ('os.environ.setdefault("OPENAI_BASE_URL", "http://gateway.example")', False, True),
        ("createOpenAI({ baseURL: settings.gateway })", True, True),
        ('requests.post("https://api.openai.com/v1/embeddings")', True, True),
        ("import openai\nclient.realtime.connect(model=m)", False, True),
    ],
)
def test_a_stand_in_is_given_only_where_it_will_come_back(code, captured, real_key):
    _, env = redirected(code, OPENAI_API_KEY=OPENAI_KEY)
    assert ("OPENAI_BASE_URL" in env, env["OPENAI_API_KEY"] == OPENAI_KEY) == (captured, real_key)


@pytest.mark.parametrize(
    ("more", "real"),
    [
        ("", False),
        ('boto3.client(service_name="bedrock-runtime")', False),
        ('boto3.resource("dynamodb")', True),
        ("aws.client(name)", True),
        ('pandas.read_csv("s3://b/k")', True),
        ('"@aws-sdk/client-bedrock-runtime"', True),
    ],
)
def test_aws_credentials_stay_with_code_that_may_use_other_services(more, real):
    _, env = redirected(f'boto3.client("bedrock-runtime")\n{more}', AWS_SECRET_ACCESS_KEY=AWS_SECRET)
    assert (env["AWS_SECRET_ACCESS_KEY"] == AWS_SECRET) == real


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
    endpoint = redirected("", ANTHROPIC_FOUNDRY_RESOURCE="shop", AWS_REGION="us-east-1")[0][variable]
    assert endpoint.origin_in(endpoint.region_for(sign, sign)) == origin
