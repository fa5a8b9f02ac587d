"""`check` refuses, in the same words, what a later command would refuse before its first trial."""

import pytest

from evalclimb import Eval
from evalclimb.core.errors import BadInput
from evalclimb.flows import baseline, hillclimb
from evalclimb.flows.serving import load_evals
from evalclimb.tasks.offline.check import check
from support.apps import write_files
from support.evals import tickets
from support.stories.repository import repository

PINNED = [case | {"split": "test"} for case in tickets(4)]
UNPRICED = {"app": {"model": "mine", "system_prompt": "../../prompts/router.md"}}
GRADER = {"type": "command", "command": ["true"], "version": "$NOT_SET_ANYWHERE"}


def serve(path):
    return load_evals([path])


@pytest.mark.parametrize(
    ("command", "settings", "said"),
    [
        (hillclimb, {"commit": False}, "Add `root: ../..`"),
        (hillclimb, {"hillclimb": {"editable": ["../other/grade.py"]}}, "no patch may edit"),
        (hillclimb, {"hillclimb": {"references": ["../../data/other.jsonl"]}}, "another eval's answers"),
        (hillclimb, {"hillclimb": {"proposer": {"command": ["no-such-program"]}}}, "not found"),
        (hillclimb, {"hillclimb": {"proposer": {"model": "mine"}}, "budget_usd": 5}, "price of mine"),
        (hillclimb, {"hillclimb": {"rounds": 1}, "cases": tickets(1)}, "too few"),
        (hillclimb, {"cases": PINNED}, "No case is left"),
        (baseline, {"root": "../other"}, "holds the eval"),
        (baseline, UNPRICED | {"budget_usd": 5}, "price of mine"),
        (baseline, {"grader": GRADER}, "NOT_SET_ANYWHERE"),
        (baseline, {"app": {"python": "../../src/rules.py:route"}}, "does not load"),
        (serve, {"nightly": {"cron": "nightly"}}, "no schedule"),
    ],
)
@pytest.mark.slow
def test_the_refusals_are_the_same(tmp_path, provider, command, settings, said):
    path = repository(tmp_path, **settings)
    with pytest.raises(BadInput, match=said) as early:
        check(path)
    with pytest.raises(BadInput) as late:
        command(path)
    assert (str(early.value), provider.requests) == (str(late.value), [])


def test_it_refuses_what_only_the_machine_or_a_side_file_gets_wrong(tmp_path, monkeypatch):
    with pytest.raises(BadInput, match="price of mine"):
        check(repository(tmp_path / "a", triggered_climb={"budget_usd": 1}, **UNPRICED))
    with pytest.raises(BadInput, match=r"labels\.jsonl"):
        check(repository(tmp_path / "b", {"evals/router/labels.jsonl": "{"}))
    monkeypatch.setattr("evalclimb.preflight.find_spec", lambda name: None)
    with pytest.raises(BadInput, match="needs the extra"):
        check(repository(tmp_path / "c", dask={"address": "tcp://unused"}))
    with pytest.raises(BadInput, match="wrong parameters"):
        app = {"model": "m", "system_prompt": "c/prompts/router.md"}
        check(Eval(cases=tickets(4), app=app, grader="exact", proposer=lambda: None, folder=tmp_path))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "no address")
    with pytest.raises(BadInput, match="ANTHROPIC_BASE_URL"):
        check(repository(tmp_path / "d"))


def test_an_eval_that_only_measures_or_lacks_its_key_gets_a_warning(tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    warned = {one.name: one.message for one in check(repository(tmp_path, cases=tickets(1))).checks}
    assert "too few" in warned["hillclimb"] and "ANTHROPIC_API_KEY" in warned["key"]
    assert not (tmp_path / "evals/router/.evalclimb").exists()


def test_code_that_calls_a_model_as_it_loads_is_neither_refused_nor_paid_for(tmp_path, provider):
    source = """
        import os, urllib.request
        body = b'{"model": "m", "max_tokens": 1, "messages": []}'
        urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body)
        run = str
    """
    path = repository(tmp_path, app={"python": "app:run"})
    write_files(tmp_path, {"src/app.py": source})
    assert any("as it is imported" in one.message for one in check(path).checks) and not provider.requests
