import json
import shutil
import sys
from pathlib import Path

import pytest

from evalclimb import Eval, Proposal
from evalclimb.core.errors import BadInput, GateFailed
from evalclimb.flows import pipeline, undo
from evalclimb.graders import Function
from support.evals import MODEL, PROMPT, TOPICS, cli_json, router, tickets, write_eval
from support.provider import user_of

FIX = "parcel -> shipping\ncrash -> bugs\nrefund -> returns\n"
PROPOSER = f"import pathlib; p = pathlib.Path('prompt.md'); p.write_text({PROMPT + FIX!r})"
CLIMB = {"proposer": {"command": [sys.executable, "-c", PROPOSER]}, "rounds": 1}


@pytest.mark.slow
def test_a_second_run_redoes_only_what_changed(tmp_path, provider):
    provider.behave = router
    path = write_eval(tmp_path, tickets(60), hillclimb=CLIMB)
    first = pipeline(path, yes=True)
    assert (first.verdict, first.applied, first.cached) == ("merge", ["prompt.md"], [])
    assert first.baseline.score.mean == pytest.approx(0.4) and first.cost_usd > first.baseline.cost_usd

    paid = len(provider.requests)
    second = pipeline(path, yes=True)
    assert second.cached == ["validation", "baseline", "hillclimb"]
    assert (second.gain, second.baseline, second.applied) == (first.gain, first.baseline, [])
    assert undo(path) == ["prompt.md"]
    assert pipeline(path, apply=False, yes=True).applied == []
    assert pipeline(path, yes=True).applied == ["prompt.md"] and (tmp_path / "prompt.md").read_text() == PROMPT + FIX
    assert len(provider.requests) == paid + 3  # Each run checks the served model once.

    (tmp_path / "prompt.md").write_text(PROMPT + FIX + "invoice -> other\n")
    edited = pipeline(path, apply=False, yes=True)
    assert edited.cached == ["validation"] and edited.baseline.score.mean == pytest.approx(0.8)


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["cache", "baseline's report"])
def test_stages_that_are_lost_after_a_patch_never_mix_with_those_from_before_it(tmp_path, provider, lost):
    provider.behave = router
    path = write_eval(tmp_path, tickets(60), hillclimb=CLIMB)
    first = pipeline(path, yes=True)
    shutil.rmtree(tmp_path / ".evalclimb" / "cache" if lost == "cache" else Path(first.baseline.report).parent)
    patched = pipeline(path, yes=True)
    assert (patched.baseline.score.mean, patched.verdict) == (1, "do-not-merge")
    undo(path)
    undone = pipeline(path, apply=False, yes=True)
    assert (undone.baseline.score.mean, undone.final_variant) == (pytest.approx(0.4), first.final_variant)


@pytest.mark.slow
def test_a_batched_baseline_is_cached_too(tmp_path, provider):
    provider.behave = router
    path = write_eval(tmp_path, tickets(60), hillclimb=CLIMB, batch=True)
    first, second = pipeline(path, yes=True), pipeline(path, yes=True)
    assert (first.verdict, second.cached) == ("merge", ["validation", "baseline", "hillclimb"])


def test_a_failed_validation_is_tried_again_once_the_app_is_mended(tmp_path):
    def answering(text):
        grader = Function(lambda output: output == "yes", version="1")
        return Eval(cases=tickets(5), app=lambda _: text, grader=grader, folder=tmp_path, repeats=1)

    with pytest.raises(GateFailed):
        pipeline(answering("no"))
    assert pipeline(answering("yes")).score.mean == 1


@pytest.mark.slow
def test_a_cached_climb_that_changed_settings_in_code_is_returned(tmp_path, provider):
    provider.behave = lambda request: TOPICS[user_of(request).split()[2]] if request["max_tokens"] == 99 else "other"
    eval = Eval(
        cases=tickets(60),
        app={"model": MODEL, "max_tokens": 64},
        grader="exact",
        proposer=lambda evidence: Proposal(settings={"max_tokens": 99}),
        hillclimb={"editable": ["max_tokens"], "rounds": 1},
        folder=tmp_path,
        repeats=1,
    )
    first, second = pipeline(eval, yes=True), pipeline(eval, yes=True)
    assert (first.verdict, second.verdict, second.applied) == ("merge", "merge", []) and "hillclimb" in second.cached
    assert any("max_tokens=99" in note for note in second.provenance.notes)


def log(folder, records):
    rows = [{"ts": 1, "prompt": one["input"], "response": one["expected"]} for one in records]
    (folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.slow
def test_new_traffic_joins_the_cases_only_on_approval(tmp_path, provider):
    provider.behave = router
    every = tickets(14)
    path = write_eval(tmp_path, every[:10], hillclimb={"editable": []})
    path.write_text(path.read_text().replace("cases.jsonl", "{path: cases.jsonl, sample: {sources: [log.jsonl]}}"))
    log(tmp_path, every[:10])
    first = cli_json("pipeline", path)
    assert (first["sampling"]["new"], first["verdict"], first["score"]["cases"]) == (0, None, 10)
    assert "Nothing is editable" in first["stopped"]

    log(tmp_path, every)
    waiting = pipeline(path, yes=True)
    assert (waiting.sampling.new, waiting.sampling.added, waiting.cached) == (4, 0, ["validation", "baseline"])
    with pytest.raises(BadInput, match="accept; approve"):
        pipeline(path, review="approve")
    grown = pipeline(path, review="drop 1; accept; approve")
    assert (grown.sampling.added, grown.score.cases, len(provider.requests)) == (3, 13, 15)

    log(tmp_path, every[::-1])
    assert pipeline(path).sampling.new == 0
    assert pipeline(path).cached == ["sampling", "validation", "baseline"]


@pytest.mark.slow
def test_a_grader_that_passes_anything_stops_the_chain(tmp_path, provider):
    path = write_eval(tmp_path, tickets(10), grader={"type": "regex", "pattern": "."}, hillclimb=CLIMB)
    with pytest.raises(GateFailed, match="failed validation"):
        pipeline(path, yes=True)
    assert (tmp_path / "prompt.md").read_text() == PROMPT
