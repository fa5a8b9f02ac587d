import re
from dataclasses import replace
from xml.etree.ElementTree import fromstring

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from evalclimb.core.records import Case
from evalclimb.core.results import Check
from evalclimb.reports.junit import junit
from evalclimb.reports.summary import baseline_markdown, climb_markdown, prose, round_markdown
from support.sample_runs import baseline, climb, make_cases, make_result, with_text

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [
    *(
        "`",
        "```",
        "\n",
        "\r",
        "\n\n",
        " ",
        "    ",
        "|",
        "\\",
        "*",
        "_",
        "~~~",
        "# ",
        "- ",
        "1. ",
        "> ",
        "---",
        "(",
        ")",
    ),
    *("@team", "#12", "<img src=x>", "<!--", "[a](b)", "![a](b)", "[a]: b", "https://a.example", "www.a.example"),
    *("&#64;team", "a@b.example", "word", "\ud83d"),
]
CLIMB, BASELINE = climb(14).result, baseline(6).result


def shape(markdown):
    """The document's blocks, with a failure for anything in it that is live."""
    blocks = PARSER.parse(markdown)
    for token in (child for block in blocks for child in block.children or ()):
        assert token.type in ("text", "code_inline", "strong_open", "strong_close")
        assert token.type == "code_inline" or not re.search(r"@|#\d|://|www\.", token.content)
    return [block.type for block in blocks]


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join).filter(str.strip))
def test_no_text_changes_the_shape_of_a_summary_or_becomes_live(text):
    for write, result in ((climb_markdown, CLIMB), (baseline_markdown, BASELINE)):
        assert shape(write(with_text(result, text))) == shape(write(with_text(result, "word")))


def test_plain_sentences_stay_plain():
    text = "Raise `max_tokens`, or set min_gain (now 5.0%); it cost $1.20."
    assert prose(text) == text


def test_a_climbs_summary_has_the_verdict_and_the_kept_diffs_and_no_case_text():
    run = climb()
    markdown = climb_markdown(run.result)
    assert markdown.startswith(f"## Merge: `support-router`\n\n{run.result.details.summary}\n")
    assert [token.info for token in PARSER.parse(markdown) if token.type == "fence"].count("diff") == 2
    assert not any(case.input in markdown for case in run.cases)


def test_a_round_keeps_its_diff_byte_for_byte():
    diff = "@@ -1 +1 @@\n-```\n+````\n ```\n"
    tokens = PARSER.parse(round_markdown(CLIMB.rounds[0].model_copy(update={"diff": diff})))
    assert [token.content for token in tokens if token.info == "diff"] == [diff]


def test_a_long_climb_fits_a_pull_request():
    huge = with_text(CLIMB, "a long line\n" * 9_000)
    result = CLIMB.model_copy(update={"rounds": huge.rounds * 20, "audit": huge.audit * 200})
    assert len(climb_markdown(result)) < 65_536


def test_junit_tells_failures_from_errors():
    a, b, c, _ = cases = make_cases(4)
    results = [make_result(a, 1), make_result(b, 1), make_result(b, 0, repeat=1), make_result(c, None)]
    gates = [Check(name="min-score", status="fail", message="Too low."), Check(name="x", status="warn", message="Hm.")]
    root = fromstring(junit("router", cases, results, gates))
    assert root.attrib == {"name": "router", "tests": "6", "failures": "2", "errors": "1", "skipped": "1"}
    outcomes = [[child.tag for child in test] for test in root.iter("testcase")]
    assert outcomes == [["failure"], ["system-out"], [], ["failure"], ["error"], ["skipped"]]


@pytest.mark.parametrize(
    ("text", "shown"),
    [(']]></a> & "q" 😀', ']]></a> & "q" 😀'), ("\x00\x1b[0m\ud83d\uffff", r"\x00\x1b[0m\ud83d\uffff")],
    ids=["markup", "control characters"],
)
def test_junit_is_valid_whatever_the_text(text, shown):
    case = Case(id=text, input="in", expected="out")
    root = fromstring(junit(text, [case], [replace(make_result(case, None), error=text)], []).encode())
    assert root.get("name") == root.find(".//testcase").get("name") == shown
    assert root.find(".//error").text.endswith(shown)


def test_a_held_metrics_change_stands_beside_its_round():
    fell = CLIMB.rounds[0].model_copy(update={"held": {"calm": CLIMB.gain.model_copy(update={"mean": -0.541})}})
    text = climb_markdown(CLIMB.model_copy(update={"rounds": [fell]}))
    assert "| Held: `calm` | Reason |" in text and "| −54.1 |" in text
    assert "−54.1 points from the baseline" in round_markdown(fell)
