"""Whole commands for a team with no Claude key. `test_isolated.py` runs this file."""

import json

import pytest
import yaml

from evalclimb.cli.main import main
from evalclimb.core.errors import BadInput
from evalclimb.flows import build_eval, hillclimb, ladder, pipeline
from evalclimb.tasks.interview.progress import Answers
from evalclimb.tasks.offline.check import check
from support.evals import router, tickets, write_eval
from support.provider import Error
from support.services.obliging import obliging
from support.services.server import AWS_SECRET, KEYS, MODELS


def routing(request):
    is_app = "tools" not in request and "format" not in request.get("output_config", {})
    return router(request) if is_app else obliging(request)


def app(model):
    return {"model": model, "system_prompt": "prompt.md", "max_tokens": 64}


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_climb_on_bedrock_stays_on_bedrock(services, tmp_path):
    services.behave, services.enforces_schemas = routing, False
    result = hillclimb(
        write_eval(tmp_path, tickets(150), app=app(MODELS["bedrock"]), hillclimb={"rounds": 1}), yes=True
    )
    assert result.verdict == "merge" and result.cost_usd > 0
    assert {request["model"] for request in services.requests} == {
        "us.anthropic.claude-sonnet-5",
        "us.anthropic.claude-opus-5-5",
    }
    assert AWS_SECRET.encode() not in stored(tmp_path)


def test_a_ladder_crosses_providers(services, tmp_path):
    services.behave = routing
    models = [MODELS["openai"], MODELS["vertex"], MODELS["foundry"], MODELS["mantle"]]
    result = ladder(write_eval(tmp_path, tickets(10), app=app(MODELS["openai"])), models, ["low"], yes=True)
    assert [(cell.model, cell.score.mean) for cell in result.cells] == [(x, pytest.approx(0.4)) for x in models]
    assert {chat["reasoning_effort"] for chat in services.chats} == {"low"}


def test_build_eval_writes_cases_and_claims_where_it_is_told(services, tmp_path):
    services.behave = obliging
    (tmp_path / "prompt.md").write_text("Answer the customer kindly.")
    (tmp_path / "log.jsonl").write_text("".join(json.dumps({"input": x["input"]}) + "\n" for x in tickets(12)))
    flags = {"app": "prompt.md", "model": "openai:gpt-5", "judge": "openai-other:gpt-4o", "synthesize": 2}
    build_eval(tmp_path, Answers(source=[str(tmp_path / "log.jsonl")], grader="rubric", **flags), yes=True)
    settings = yaml.safe_load((tmp_path / "eval.yaml").read_text())
    assert (settings["grader"]["model"], settings["grader"]["claims"]) == ("openai-other:gpt-4o", ["parcel"])
    assert {seen.url.split("/")[1] for seen in services.seen} == {"openai", "other"}


def test_build_eval_takes_a_model_that_has_no_price(services, tmp_path):
    services.behave = obliging
    (tmp_path / "prompt.md").write_text("Route the ticket.")
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(x) + "\n" for x in tickets(4)))
    flags = {"app": "prompt.md", "model": "openai:qwen3-32b", "baseline": "no"}
    flags["source"] = [str(tmp_path / "log.jsonl")]
    with pytest.raises(BadInput, match="without --budget"):
        build_eval(tmp_path, Answers(budget=5, **flags), yes=True)
    build_eval(tmp_path, Answers(**flags), yes=True, restart=True)
    assert "No limit holds openai:qwen3-32b" in check(tmp_path / "eval.yaml").estimate


def test_a_pipeline_names_the_proposers_setting_before_it_spends(services, tmp_path):
    app = {"command": ["touch", str(tmp_path / "ran")]}
    path = write_eval(tmp_path / "eval", tickets(40), app=app, hillclimb={"editable": ["prompt.md"]})
    with pytest.raises(BadInput, match=r"set `hillclimb\.proposer\.model`, as in"):
        pipeline(path, yes=True)
    assert not (tmp_path / "ran").exists()
    assert any("`hillclimb.proposer.model`" in one.message for one in check(path).checks)


def every_role(tmp_path):
    climb = {"proposer": {"model": MODELS["vertex"]}, "triage": MODELS["foundry"], "models": [MODELS["bedrock"]]}
    grader = {"type": "rubric", "claims": ["It is kind."], "model": "openai-other:gpt-4o"}
    return write_eval(tmp_path, tickets(40), app=app(MODELS["openai"]), grader=grader, hillclimb=climb)


def test_check_live_calls_each_role_once_and_quotes_no_case(services, tmp_path):
    services.behave = obliging
    check(path := every_role(tmp_path))
    assert not services.seen
    result = check(path, live=True)
    live = {one.name: one.status for one in result.checks if one.name.startswith("live")}
    assert live == {f"live {role}": "pass" for role in ("app", "judge", "proposer", "triage", "hillclimb.models")}
    assert len(services.requests) == 5 and 0 < result.cost_usd < 0.01
    assert tickets(1)[0]["input"] not in str(services.seen) and "Route the ticket" not in str(services.seen)


def test_check_live_goes_on_past_a_failure_and_exits_with_2(services, tmp_path, monkeypatch, capsys):
    services.behave = lambda request: Error(400, "x does not support tools") if "tools" in request else "Yes, I am."
    monkeypatch.setenv("OPENAI_API_KEY", "a-wrong-secret")
    monkeypatch.setattr("sys.argv", ["evalclimb", "check", str(every_role(tmp_path)), "--live", "--json"])
    with pytest.raises(SystemExit) as exit:
        main()
    shown = capsys.readouterr()
    live = [one["status"] for one in json.loads(shown.out)["checks"] if one["name"].startswith("live")]
    assert exit.value.code == 2 and live == ["fail", "fail", "warn", "fail", "pass"]
    assert "a-wrong-secret" not in shown.out + shown.err and KEYS["other"] not in shown.out + shown.err
