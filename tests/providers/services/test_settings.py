"""Default models stay at a provider that the eval names, and `check` refuses what a provider lacks."""

import pytest

from evalclimb import Provider, providers, register_provider
from evalclimb.apps import read_variant
from evalclimb.climb.ladder import weakest_first
from evalclimb.climb.surfaces import planner_of
from evalclimb.core.errors import BadInput
from evalclimb.core.records import Usage
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.loading import load_eval
from evalclimb.providers.prices import Prices
from evalclimb.tasks.offline.check import check
from support.evals import tickets, write_eval

RUBRIC = {"type": "rubric", "claims": ["It is kind."]}
EU = "bedrock:eu.anthropic."


@pytest.fixture(autouse=True)
def forget_loaded_providers(monkeypatch):
    monkeypatch.setattr(providers, "_loaded", {})
    providers.provider_of.cache_clear()
    yield
    providers.provider_of.cache_clear()


@pytest.mark.parametrize(
    ("app", "named_judge", "judge", "proposer"),
    [
        ("claude-sonnet-5", None, "claude-opus-5-5", "claude-opus-5-5"),
        ("claude-sonnet-5", "openai:big", "openai:big", "claude-opus-5-5"),
        (f"{EU}claude-haiku-4-5-20251001-v1:0", None, f"{EU}claude-opus-5-5", f"{EU}claude-opus-5-5"),
        ("vertex:claude-opus-5-5", None, "vertex:claude-sonnet-5-6", "vertex:claude-opus-5-5"),
        ("openai:small", "openai-other:big", "openai-other:big", "openai-other:big"),
        ("openai:small", "claude-sonnet-5", "claude-sonnet-5", "claude-opus-5-5"),
        ("foundry:ours", "foundry:judge", "foundry:judge", "foundry:judge"),
    ],
)
def test_unnamed_roles(app, named_judge, judge, proposer):
    settings = EvalSettings(
        cases="c", app={"model": app}, grader=RUBRIC | ({"model": named_judge} if named_judge else {})
    )
    climb = settings.hillclimb
    assert (settings.grader.model, climb.proposer.model, climb.triage_model) == (judge, proposer, proposer)
    assert not climb.model_fields_set


def test_a_lone_model_proposes_for_itself_and_never_judges_itself(tmp_path):
    app = {"python": "app.py:f", "override": {"model": "openai:small"}}
    assert EvalSettings(cases="c", app=app, grader="exact").hillclimb.proposer.model == "openai:small"
    agent = EvalSettings(cases="c", app=app, grader="exact", hillclimb={"proposer": {"claude_code": {}}})
    assert agent.hillclimb.proposer.called_model == "openai:small"
    with pytest.raises(BadInput, match="`grader` needs a `model`, such as `openai:ID`"):
        check(write_eval(tmp_path, tickets(5), app={"model": "openai:small"}, grader=RUBRIC))
    with pytest.raises(BadInput, match="both the model under test and the judge"):
        check(write_eval(tmp_path, tickets(5), grader=RUBRIC | {"model": f"{EU}claude-sonnet-5"}))


def test_a_climb_for_cost_tries_cheaper_models_in_the_same_region(tmp_path):
    climb = {"goal": "cost", "editable": ["model"]}
    eval = load_eval(write_eval(tmp_path, tickets(5), app={"model": f"{EU}claude-sonnet-5"}, hillclimb=climb))
    cheaper = [f"{EU}claude-sonnet-5-6", f"{EU}claude-haiku-5-5"]
    assert list(planner_of(eval, read_variant(eval)).models) == cheaper == weakest_first(cheaper)[::-1]


@pytest.mark.parametrize(
    ("app", "others", "refusal"),
    [
        ({"model": "vertex:claude-sonnet-5"}, {"batch": True}, "Message Batches"),
        ({"model": "openai:x"}, {"batch": True}, "Message Batches"),
        ({"model": "openai:x", "thinking": 2048}, {}, "has no `thinking: 2048`"),
        ({"model": "openai:x", "params": {"n": 3}}, {}, "`repeats`"),
        ({"model": "openai:x", "params": {"tools": [{"type": "bash_20250124"}]}}, {}, "only Claude has it"),
        ({"model": f"{EU}claude-sonnet-5", "params": {"tools": [{"type": "web_search_20250305"}]}}, {}, "does not run"),
        ({"model": f"{EU}claude-haiku-4-5-20251001-v1:0", "effort": "low"}, {}, "does not accept `effort"),
        ({"model": "vertex:claude-sonnet-5", "params": {"inference_geo": "us"}}, {}, "do not take `inference_geo`"),
        ({"model": "bedrock:us.meta.llama3-3-70b-instruct-v1:0"}, {}, "another maker's model"),
        ({"model": "bedrock:claude-sonnet-5"}, {}, "Bedrock has other ids"),
        ({"model": "vertex:gemini-3-pro"}, {}, "serves Claude"),
        ({"model": "openai:qwen3-32b"}, {"budget_usd": 5}, "price of openai:qwen3-32b is unknown"),
    ],
)
def test_check_refuses(tmp_path, app, others, refusal):
    with pytest.raises(BadInput, match=refusal):
        check(write_eval(tmp_path, tickets(5), app=app, **others))


def test_check_names_a_missing_extra_or_variable(tmp_path, monkeypatch):
    path = write_eval(tmp_path, tickets(5), app={"model": "openai-lab:x"})
    assert any("OPENAI_LAB_BASE_URL is not set" in one.message for one in check(path).checks)
    monkeypatch.setenv("OPENAI_LAB_BASE_URL", "localhost:8000")
    with pytest.raises(BadInput, match="OPENAI_LAB_BASE_URL is not an address"):
        check(path)
    monkeypatch.setattr("evalclimb.providers.services.service.find_spec", lambda name: None)
    with pytest.raises(BadInput, match=r"evalclimb\[openai\]"):
        check(path)


def test_prices_and_reuse_follow_the_address(monkeypatch):
    prices, usage, seen = Prices({}), Usage(1000, 1000), {providers.identity("openai:x")}
    monkeypatch.setenv("OPENAI_BASE_URL", "https://api.groq.com/openai/v1")
    assert prices.cost("openai:llama-3.3-70b-versatile", usage) > 0
    seen.add(providers.identity("openai:x"))
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
    assert prices.cost("openai:gpt-oss-120b", usage) is None and prices.cost("openai:gpt-5", usage) > 0
    assert len({*seen, providers.identity("openai:x")}) == 3


def test_ones_own_provider_keeps_its_prefix():
    register_provider("openai", own := type("Own", (Provider,), {"send": lambda self, request: None}))
    assert providers.provider_of("openai:x") == (own, "x")
