from dataclasses import replace

import pytest

from evalclimb.core.records import Answer, Case
from evalclimb.reports.views.sides import address
from support.browser import HOSTILE, check_page, open_page
from support.sample_runs import baseline, climb, make_call, with_text

pytestmark = pytest.mark.browser
ROWS = ".plain-cases tbody tr"
TEXT = f"{HOSTILE} {'w' * 70}"


def hostile(run):
    """Every text in the run is hostile, and too long to fit a phone without breaking."""
    run.result = with_text(run.result, TEXT)
    ids = {case.id: case.id if case.id == "ticket-005" else f"{TEXT}{case.id}" for case in run.cases}
    labels = {case.expected: f"{case.expected} {TEXT}" for case in run.cases}
    run.cases = [
        Case(id=ids[case.id], input=TEXT, expected=labels[case.expected], tags=(TEXT,), why_hard=TEXT)
        for case in run.cases
    ]
    run.splits = {ids[name]: split for name, split in run.splits.items()}
    run.results = [replace(one, case_id=ids[one.case_id], extracted=labels.get(one.extracted)) for one in run.results]
    call = make_call(TEXT, [{"type": "thinking", "thinking": TEXT}, {"type": "tool_use", "name": TEXT}], TEXT * 3)
    run.calls = [("proposer", TEXT, call)]
    answer = Answer(TEXT, error=TEXT, files={TEXT: TEXT})
    return [replace(one, answer=answer, reason=TEXT, calls=(call,), judge_calls=(call,)) for one in run.transcripts()]


@pytest.mark.parametrize("make", [lambda: baseline(60, 1), lambda: climb(60, "cost")], ids=["baseline", "climb"])
def test_a_report_full_of_hostile_text(tmp_path, make):
    run = make()
    check_page(run.write(tmp_path, hostile(run)), shows=[TEXT])


def test_an_open_case_full_of_hostile_text(tmp_path):
    run = climb(8)
    index = run.write(tmp_path, hostile(run))
    check_page(index, shows=[TEXT], address=address(case=run.cases[1].id, tag=TEXT, q=TEXT))


@pytest.mark.parametrize("page", ["transcripts/1.html", "calls/1.html"])
def test_transcripts_full_of_hostile_text(tmp_path, page):
    run = climb(3)
    run.write(tmp_path, hostile(run))
    check_page(tmp_path / page, shows=[TEXT], root=tmp_path)


def test_every_case_answer_and_transcript_is_reached_without_javascript(tmp_path):
    with open_page(baseline(230, 1).write(tmp_path), java_script_enabled=False) as page:
        assert page.locator("#case-search").is_hidden()
        assert "and the answer names" in page.locator(ROWS).nth(1).inner_text()
        listed = page.locator(f"{ROWS}:visible b").all_inner_texts()
        page.click("a[href='cases/1.html']")
        page.wait_for_url("**/cases/1.html")
        listed += page.locator(f"{ROWS}:visible b").all_inner_texts()
        assert sorted(listed) == [f"ticket-{n:03}" for n in range(230)]
        page.locator(f"{ROWS} a").last.click()
        assert page.inner_text("article:target h2") == listed[-1]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ('<a href="gone.html">a</a>', "is broken"),
        ('<p style="color: #999">a</p>', "contrast"),
        ('<p style="width: 600px">a</p>', "sideways"),
        ("<input>", "no name"),
        ("<script>1</script>", "became markup"),
        ('<img alt="" src="blocked.png">', "made a request"),
    ],
)
def test_the_page_check_can_fail(tmp_path, fault, message):
    index = baseline(2, 1).write(tmp_path)
    index.write_text(index.read_text().replace("</main>", f"{fault}</main>"))
    with pytest.raises(AssertionError, match=message):
        check_page(index)
