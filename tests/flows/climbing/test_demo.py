import json
from pathlib import Path

import pytest

from evalclimb.apps import read_variant
from evalclimb.core.default_models import DEMO
from evalclimb.core.errors import BadInput
from evalclimb.flows import demo
from evalclimb.loading import load_eval
from evalclimb.providers.local.files import speed_file
from evalclimb.settings_file import read_settings
from evalclimb.tasks.offline.demo import BUDGET_USD, TICKETS, choose_model, set_up, with_one_round
from evalclimb.tasks.runtime import forecast
from support.evals import cli_json
from support.proposers import append, scripted
from support.provider import system_of, user_of
from support.stories.climbing import EXAMPLES

CLAUDE = "claude-haiku-4-5"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_the_example_is_what_its_readme_says(tmp_path):
    copied, eval = load_eval(set_up(tmp_path, DEMO)), load_eval(EXAMPLES / "support_router")
    assert copied.cases == eval.cases[:TICKETS] and f"first {TICKETS}" in (tmp_path / "README.md").read_text()
    queues = eval.settings.app.output_schema["properties"]["queue"]["enum"]
    assert sorted(case.expected for case in eval.cases) == sorted(queues * 30)
    assert {case.source for case in eval.cases} == {"model-written"}
    assert f"{sum(bool(case.why_hard) for case in eval.cases)} say why" in (tmp_path / "README.md").read_text()


def test_a_set_key_alone_spends_nothing_even_after_a_run_on_claude(tmp_path, monkeypatch):
    monkeypatch.setattr("evalclimb.tasks.offline.demo.require_extra", lambda: None)
    paid = read_settings(set_up(tmp_path, choose_model(CLAUDE)))
    assert (paid.app.model, paid.budget_usd, paid.app.max_tokens) == (CLAUDE, BUDGET_USD, None)
    assert paid.hillclimb.proposer.model.startswith("claude-")
    for given, model in ((None, DEMO), ("local:a/larger-one", "local:a/larger-one")):
        free = read_settings(set_up(tmp_path, choose_model(given)))
        assert free.app.model == free.hillclimb.proposer.glossary == model
        assert not free.hillclimb.proposer.model and not free.hillclimb.triage_model


def test_other_flags_keep_the_users_edits_and_files(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    path = set_up(tmp_path, DEMO)
    path.write_text(path.read_text().replace("rounds: 3", "rounds: 5  # more") + "budget_usd: 1\n")
    (tmp_path / "prompt.md").write_text("My prompt.")
    set_up(tmp_path, CLAUDE)
    assert "rounds: 5  # more" in path.read_text() and read_settings(path).budget_usd == 1
    assert [(tmp_path / name).read_text() for name in ("README.md", "prompt.md")] == ["mine", "My prompt."]


def test_a_model_that_the_user_chose_is_not_replaced(tmp_path):
    path = set_up(tmp_path, DEMO)
    path.write_text(path.read_text().replace(f"model: {DEMO}", f"model: {CLAUDE}"))
    before = contents(tmp_path)
    with pytest.raises(BadInput, match="evalclimb hillclimb"):
        set_up(tmp_path, DEMO)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["eval.yaml", "prompt.md", "cases.jsonl"])
def test_a_folder_with_another_eval_is_refused(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(BadInput, match="not the demo's"):
        set_up(tmp_path, DEMO)
    assert contents(tmp_path) == {name: b"mine"}


def test_the_forecast_goes_by_the_models_measured_speed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    eval = load_eval(set_up(tmp_path, DEMO))
    variant, speed = read_variant(eval), speed_file(DEMO.removeprefix("local:"))

    def said():
        return forecast.describe(eval, variant, forecast.forecast(eval, variant, 240))

    assert "known once the local model has been loaded" in said()
    speed.parent.mkdir(parents=True)
    for seconds_per_token, time in (("0.001", "11 s"), ("0.03", "6 min")):
        speed.write_text(seconds_per_token)
        assert said() == f"Roughly {time} and no cost."


def test_an_empty_model_is_refused():
    with pytest.raises(BadInput, match="a model's id"):
        choose_model(" ")


def test_quick_has_one_round_and_leaves_the_next_demo_its_rounds(tmp_path):
    path = set_up(tmp_path, DEMO)
    assert with_one_round(path).settings.hillclimb.rounds == 1 < load_eval(path).settings.hillclimb.rounds


@pytest.mark.slow
def test_on_claude_a_second_run_starts_from_the_same_prompt_unless_it_was_edited(tmp_path, provider):
    answers = {case.input: case.expected for case in load_eval(set_up(tmp_path, CLAUDE)).cases}
    proposer = scripted(*[append("Read with care.\n")] * 9)

    def behave(request):
        if request["model"] != CLAUDE:
            return proposer(request)
        return json.dumps({"queue": answers[user_of(request)] if "care" in system_of(request) else "none"})

    provider.behave = behave
    first, second = demo(tmp_path, model=CLAUDE), demo(tmp_path, model=CLAUDE)
    assert first.verdict == second.verdict == "merge" and first.start.train == second.start.train < 0.2
    edited = (tmp_path / "prompt.md").read_text() + "Mine.\n"
    (tmp_path / "prompt.md").write_text(edited)
    set_up(tmp_path, CLAUDE)
    assert (tmp_path / "prompt.md").read_text() == edited


@pytest.mark.real_model
def test_the_quick_demo_keeps_a_patch_beside_the_users_own_modules(tmp_path, provider, monkeypatch):
    (tmp_path / "storage").mkdir()
    for name in ("tasks.py", "storage/__init__.py"):
        (tmp_path / name).write_text("raise SystemExit('imported')")
    monkeypatch.chdir(tmp_path)
    result = cli_json("demo", ".", "--quick", timeout=900)
    assert "kept" in [one["decision"] for one in result["rounds"]] and Path(result["patch"]).is_file()
    assert result["gain"]["mean"] > 0.1 and result["applied"] == ["prompt.md"]
    assert (tmp_path / result["report"]).is_file()
    assert result["cost_usd"] == 0 and not provider.requests
