import json
import re
from dataclasses import replace
from html import unescape

import pytest

from evalclimb.core.records import Answer, Case, Transcript
from evalclimb.reports.html.cases import write_cases
from evalclimb.reports.html.transcripts import PAGE_CHARACTERS
from evalclimb.reports.views.sides import Side
from support.sample_runs import PROMPT, baseline, climb, make_call, make_cases, make_result, make_transcript


def lines_in(folder):
    return [json.loads(line) for line in (folder / "trials.jsonl").read_bytes().splitlines()]


def article(folder, link):
    page, anchor = link.split("#")
    return unescape(re.search(f'<article id="{anchor}".*?</article>', (folder / page).read_text(), re.S)[0])


def one_transcript(folder, case, **fields):
    run = baseline(cases=[case], results=[make_result(case, 0.0, output="x")])
    run.write(folder, [replace(make_transcript(case, run.results[0]), **fields)])
    return article(folder, "transcripts/1.html#t1")


def test_each_trial_has_one_line_that_links_to_its_own_transcript_whatever_the_order(tmp_path):
    run = climb(40)
    index = run.write(tmp_path, reversed(list(run.transcripts()))).read_text()
    lines = lines_in(tmp_path)
    assert sorted(line["trial_id"] for line in lines) == sorted(result.trial_id for result in run.results)
    for line in lines[::7]:
        shown = article(tmp_path, line["transcript"])
        assert f"<h2>{line['case_id']}</h2>" in shown
        assert f"{line['side']} · repeat {line['repeat'] + 1}" in shown
        assert ("verdict trial" in shown) == line["fresh"]
    rows = {found[1]: found[0] for found in re.finditer(r"<tr><td><b>(\S+)</b>.*?</tr>", index, re.S)}
    assert all(f'href="{line["transcript"]}"' in rows[line["case_id"]] for line in lines)


def test_case_ids_never_become_paths(tmp_path):
    cases = [Case(id="../x", input="a", expected="b"), Case(id="/etc/y", input="c", expected="d")]
    baseline(cases=cases, results=[make_result(case, 1.0) for case in cases]).write(tmp_path / "report")
    assert [path.name for path in tmp_path.iterdir()] == ["report"]
    assert not {"x", "y"} & {path.stem for path in tmp_path.rglob("*")}


def test_a_system_prompt_is_printed_once(tmp_path):
    baseline(90).write(tmp_path)
    pages = "".join(page.read_text() for page in (tmp_path / "transcripts").iterdir())
    assert pages.count(PROMPT) == 1
    assert pages.count('href="1.html#s1"') == 270
    assert PROMPT in article(tmp_path, "transcripts/1.html#s1")


def test_long_transcripts_are_whole_and_get_smaller_pages(tmp_path):
    run, long = baseline(3, repeats=1), "word " * (PAGE_CHARACTERS // 5)
    run.write(tmp_path, [replace(one, answer=Answer(long)) for one in run.transcripts()])
    assert long in article(tmp_path, "transcripts/3.html#t1")


def test_an_agents_transcript_shows_each_thing_once_and_in_order(tmp_path):
    ask = [{"role": "user", "content": "where is it"}]
    use = [
        {"type": "thinking", "thinking": "I should look", "signature": "SIGNATURE"},
        {"type": "tool_use", "id": "1", "name": "track", "input": {"order": 7}},
    ]
    found = [{"type": "tool_result", "tool_use_id": "1", "content": [{"type": "text", "text": "in Leeds"}]}]
    later = [*ask, {"role": "assistant", "content": use}, {"role": "user", "content": found}]
    options = {"system": [{"type": "text", "text": "be brief"}], "tools": [{"name": "tracker"}]}
    shown = one_transcript(
        tmp_path,
        Case(id="a", input=ask, expected={"city": "York"}),
        calls=(make_call(ask, use, **options), make_call(later, "It is on its way", **options)),
        judge_calls=(make_call("is it right", "wrong city", system="you judge"),),
        answer=Answer("the output", files={"notes.txt": "left behind"}),
        reason="the reason",
    )
    parts = ["the output", '{"city": "York"}', "the reason", "be brief", "tracker", "max_tokens: 256", "where is it"]
    parts += ["I should look", "<b>track</b>", "order: 7", "in Leeds", "on its way", "left behind", "you judge"]
    parts += ["wrong city", "2 calls · 824 tokens in, 8 out · $0.0022"]
    shown = re.sub(r"<span[^>]*>[^<]*</span></summary>", "", shown)  # A fold's summary repeats how its text starts.
    assert [shown.index(part) for part in parts] == sorted(shown.index(part) for part in parts)
    assert [shown.count(part) for part in parts[6:]] == [1] * len(parts[6:])
    assert "SIGNATURE" not in shown


def test_an_app_that_calls_no_model_still_shows_its_input_and_tool_calls(tmp_path):
    answer = Answer("out", tool_calls=({"name": "look", "input": {}},))
    shown = one_transcript(tmp_path, Case(id="a", input={"q": "why"}), calls=(), answer=answer)
    assert '{"q": "why"}' in shown
    assert "<b>look</b>" in shown and "No result" not in shown
    assert "Expected<" not in shown


def test_an_image_is_named_and_not_printed(tmp_path):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD" * 999}}
    ask = [{"role": "user", "content": [image]}]
    shown = one_transcript(tmp_path, Case(id="a", input=ask))
    assert "(image: image/png)" in shown
    assert "QUJD" not in shown


@pytest.mark.parametrize(
    "messages", [{"text": 1}, ["plain"], 7, [{"role": 1, "content": [7, {"type": "thinking", "thinking": 7}]}]]
)
def test_a_request_that_the_api_refused_is_still_shown(tmp_path, messages):
    call = replace(make_call(messages, "", system=5, tools=True), response={}, error="400: invalid request")
    assert "400: invalid request" in one_transcript(tmp_path, Case(id="a", input="in"), calls=(call,))


def test_values_that_fast_encoders_refuse(tmp_path):
    case = Case(id="a", input="in", expected=2**70)
    run = baseline(cases=[case], results=[make_result(case, 0.0, output="x")])
    run.write(tmp_path, [Transcript(run.results[0], Answer("half \ud83d"), "", (), ())])
    assert [(line["expected"], line["output"]) for line in lines_in(tmp_path)] == [(2**70, "half \ufffd")]


def test_trials_jsonl_has_each_graded_trial_once_and_none_that_is_only_borrowed(tmp_path):
    (case,) = cases = make_cases(1)
    own = make_result(case, 1.0)
    regraded, earlier = replace(own, grade_id="other", score=0.0), replace(own, trial_id="earlier")
    sides = [Side("Earlier", [earlier, own], borrowed=True), Side("A", [own]), Side("B", [regraded])]
    stream = [make_transcript(case, one) for one in (earlier, own, own, regraded, replace(own, trial_id="of no side"))]
    case_list = write_cases(tmp_path, "shop", cases, sides, stream)
    assert [(line["trial_id"], line["score"]) for line in lines_in(tmp_path)] == [(own.trial_id, 1), (own.trial_id, 0)]
    assert "Earlier, A · repeat 1" in article(tmp_path, case_list.link(own))
    assert "Earlier · repeat 1" in article(tmp_path, case_list.link(earlier))
