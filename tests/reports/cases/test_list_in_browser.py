"""The list of cases as a reader uses it, in one browser for the whole file."""

import shutil
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from evalclimb.core.records import Answer, Case, Transcript
from evalclimb.reports.html.cases import write_cases
from evalclimb.reports.html.render import environment
from evalclimb.reports.views.sides import Side, address
from support.browser import PHONE, chromium, settle, watched
from support.calls import assistant, call, result, use, user
from support.sample_runs import baseline, climb, make_call, make_result

pytestmark = pytest.mark.browser
FILLER = "The parcel left the depot on time. " * 60
LABELS = ("billing", "returns")
PAGE = """{% extends "layouts/base.html" %}
{% set title, kind, scripts, styles = "Nights", "Nights", case_list.scripts, case_list.styles %}
{% block main %}<section id="cases">{% include "parts/cases.html" %}</section>{% endblock %}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser):
    with ExitStack() as stack:
        yield lambda index, where="", **options: stack.enter_context(watched(browser, index, where, **options))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """300 cases with two repeats. Every third fails, c7 has an error, and c10 fails only its second repeat."""
    cases = [
        Case(id=f"c{n}", input=f"Tom's <order> & {n}!", expected=LABELS[n % 2], tags=("odd" if n % 2 else "even",))
        for n in range(300)
    ]
    cases[20] = replace(cases[20], input=f"{FILLER} kumquat")
    transcripts = []
    for n, case in enumerate(cases):
        for repeat in range(2):
            score = None if n == 7 else float(n % 3 > 0 and (n, repeat) != (10, 1))
            trial = make_result(case, score, repeat=repeat, output="other" if n == 9 else None)
            if score is not None:
                trial = replace(trial, metrics={"correct": score, "polite": float(n % 50 > 0)})
            output = f"Reply {repeat} to c{n}. {FILLER}{'Zeppelin' * ((n, repeat) == (250, 1))} {FILLER}"
            reason = f"Wrong queue, says rule-{n}." * (score == 0)
            transcripts.append(Transcript(trial, Answer(output), reason, (make_call(case.input, output),), ()))
    folder = tmp_path_factory.mktemp("report")
    baseline(cases=cases, results=[one.trial for one in transcripts]).write(folder / "first", transcripts)
    return shutil.move(folder / "first", folder / "moved #1 é") / "index.html"


def ids(page):
    settle(page)
    return page.locator("#case-rows .case-id").all_inner_texts()


def query(page):
    return dict(parse_qsl(urlsplit(page.url).query, keep_blank_values=True))


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settle(page)


def test_a_row_has_the_answer_the_reason_and_the_failing_metrics(visit, report):
    page = visit(report)
    assert ids(page)[:3] == ["c7", "c0", "c3"]
    rows = page.locator("#case-rows li")
    assert "No answer within 120 s." in rows.nth(0).inner_text()
    for text in ("Tom's <order> & 0!", "Expected: billing", "returnsReply 0 to c0.", "says rule-0.", "0%"):
        assert text in rows.nth(1).text_content()
    assert rows.nth(1).locator(".pill.bad").all_inner_texts() == ["✗ correct", "✗ polite"]
    shows = ["All 300", "Failing 101", "Passing 198", "With an error 1", "Repeats disagree 1"]
    assert page.locator("#case-shows a").all_inner_texts() == shows


def test_the_keyboard_steps_through_every_failure_and_returns_to_its_place(visit, report):
    page = visit(report, address(show="failing"))
    expect(page.locator("#case-tools .keys")).to_be_visible()
    press(page, "j")
    expect(page.locator("#case-title")).to_have_text("c0")
    assert f"Reply 0 to c0. {FILLER} {FILLER}" in page.text_content("#case-body")
    assert page.locator("#case-rows li").first.is_visible() and page.locator("#case-pane .keys").is_visible()
    press(page, "k", "ArrowDown", "j", "ArrowUp")
    expect(page.locator("#case-title")).to_have_text("c3")
    for _ in range(59):  # Faster than the list draws, and past its first rows.
        page.keyboard.press("j")
    expect(page.locator("#case-place")).to_have_text("61 of 101")
    expect(page.locator("#case-rows li[aria-current=true]")).to_be_in_viewport()
    press(page, "Escape")
    expect(page.locator("#case-pane")).to_be_hidden()
    expect(page.locator("#case-rows a:focus")).to_have_text("c180")
    expect(page.locator("#case-rows a:focus")).to_be_in_viewport()
    press(page, "j")
    expect(page.locator("#case-title")).to_have_text("c183")


def test_a_case_opens_at_its_failing_repeat_and_the_arrows_step_through_the_others(visit, report):
    page = visit(report, address(case="c10"))
    for key, repeat, word in ((None, 1, "Fail"), ("ArrowRight", 0, "Pass"), ("ArrowLeft", 1, "Fail")):
        press(page, *filter(None, [key]))
        expect(page.locator("#case-body .answer")).to_contain_text(f"Reply {repeat} to c10.")
        assert page.inner_text("#case-body header .badge") == word
    page.locator("#case-body .square").first.click()
    page.reload()
    expect(page.locator("#case-body .answer")).to_contain_text("Reply 0 to c10.")


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("zeppelin", ["c250"]),
        ("KUMQUAT", ["c20"]),
        ("rule-297", ["c297"]),
        ("TOM'S <order> 299!", ["c299"]),
        ("c11 odd returns", ["c111", "c117", "c11", "c113", "c115", "c119"]),
        ('"to c12."', ["c12"]),
        ("within 120", ["c7"]),
        (".*", []),
        ("span", []),
    ],
)
def test_the_search_covers_whole_texts_of_cases_that_are_not_on_show(visit, report, words, found):
    page = visit(report)
    press(page, "/")
    page.keyboard.insert_text(words)
    assert ids(page) == found


def test_a_word_deep_in_an_answer_shows_in_its_row_and_in_its_transcript(visit, report):
    page = visit(report)
    press(page, "/")
    page.keyboard.type("zeppelin jk")  # While typing, j and k are letters.
    press(page, "Backspace", "Backspace")
    expect(page.locator("#case-rows mark")).to_have_text("Zeppelin")
    press(page, "Enter")
    expect(page.locator("#case-body mark")).to_be_in_viewport()
    assert "Reply 1 to c250." in page.inner_text("#case-body")


def test_reload_back_forward_and_a_pasted_link_keep_the_filters_and_the_open_case(visit, report):
    page = visit(report)
    page.click("#case-shows >> text=Failing")
    page.select_option("#case-tag-menu", "odd")
    page.locator("#case-search").press_sequentially("rule-2")
    matches = ids(page)
    assert matches[:3] == ["c21", "c27", "c201"]
    page.locator("#case-rows .input").first.click()
    settle(page)
    press(page, "j")
    assert query(page) == {"show": "failing", "tag": "odd", "q": "rule-2", "case": "c27"}
    page.reload()
    for shown in (page, visit(report, f"?{urlsplit(page.url).query}#cases")):
        expect(shown.locator("#case-title")).to_have_text("c27")
        assert (ids(shown), shown.input_value("#case-search")) == (matches, "rule-2")
    page.go_back()
    expect(page.locator("#case-pane")).to_be_hidden()
    assert ids(page) == matches
    page.go_back()
    expect(page.locator("#case-count")).to_have_text("50 of 300 cases")
    assert page.input_value("#case-search") == ""
    page.go_forward()
    page.go_forward()
    expect(page.locator("#case-title")).to_be_visible()
    assert ids(page) == matches


def test_a_link_to_a_case_far_down_the_list_shows_it_in_its_place(visit, report):
    page = visit(report, address(case="c299"))
    expect(page.locator("#case-rows li[aria-current=true] .case-id")).to_be_in_viewport()
    assert page.inner_text("#case-place") == "300 of 300"
    press(page, "Escape")
    page.click("#case-earlier")
    assert len(ids(page)) == 250
    page.locator("#case-rows .pill", has_text="even").first.click()
    settle(page)
    assert query(page) == {"tag": "even"}, "a filter brought back the case that was closed"


def test_a_filter_that_leaves_out_the_open_case_moves_to_its_first_match(visit, report):
    page = visit(report, address(case="c0"))
    page.click("#case-shows >> text=Repeats disagree")
    expect(page.locator("#case-title")).to_have_text("c10")


def test_tags_metrics_and_cells_of_the_matrix_are_filters(visit, report):
    page = visit(report)
    page.evaluate("window.stayed = true")
    page.click("#tags a >> text=odd")
    expect(page.locator("#case-count")).to_have_text("150 of 300 cases")
    expect(page.locator("#case-search")).to_be_in_viewport()
    page.click("#case-clear")
    page.locator("#case-rows .pill", has_text="polite").first.click()
    assert ids(page) == [f"c{n}" for n in range(0, 300, 50)]
    returns = page.locator(".matrix tr", has=page.locator("th[scope=row]", has_text="returns"))
    returns.locator(".n a").last.click()
    assert (ids(page), query(page)) == (["c9"], {"expected": "returns", "answered": "(anything else)"})
    assert returns.locator(".n a").first.inner_text() == "98"
    returns.locator(".n a").first.click()
    assert ids(page) == [f"c{n}" for n in range(3, 300, 6) if n != 9]
    page.click("text=Answered: billing")
    expect(page.locator("#case-count")).to_have_text("150 of 300 cases")
    assert page.evaluate("window.stayed")


def test_an_address_that_names_nothing_says_so_and_can_be_cleared(visit, report):
    page = visit(report, address(case="gone", tag="nowhere", show="constructor", side="x", repeat=9))
    assert "no case “gone”" in page.inner_text("#case-fault")
    assert page.locator("#case-none").is_visible()
    page.click("#case-clear")
    assert len(ids(page)) == 50


def test_a_page_without_its_folder_says_what_is_missing(browser, report, tmp_path):
    page = browser.new_page()
    page.goto(shutil.copy(report, tmp_path / "index.html").as_uri())
    expect(page.locator("#case-fault")).to_contain_text("cases/list.js could not be read")
    page.close()


def test_the_list_works_over_http(browser, report):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=report.parent)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        page = browser.new_page()
        try:
            page.goto(f"http://127.0.0.1:{server.server_port}/{address(q='zeppelin', case='c250')}")
            expect(page.locator("#case-body mark")).to_have_text("Zeppelin")
            expect(page.locator("#case-body .square").first).to_have_text("✓")
        finally:
            page.close()
            server.shutdown()


def test_a_climb_sets_the_final_version_or_any_round_beside_the_baseline(visit, tmp_path):
    run = climb(merge=False)
    page = visit(run.write(tmp_path), address(show="worse"))
    assert all(text.startswith("−") for text in page.locator("#case-rows .figure").all_inner_texts())
    press(page, "j")
    assert page.locator(".column > header b").all_inner_texts() == ["Baseline", "Final"]
    assert page.locator(".column > header .badge").all_inner_texts() == ["Pass", "Fail"]
    page.click("#case-clear")
    page.select_option("#case-side-menu", "Round 2")
    expect(page.locator(".column > header b")).to_have_text(["Baseline", "Round 2"])
    press(page, "Escape", "Escape")
    page.click("#case-shows >> text=Passing")
    assert set(ids(page)) == {one.case_id for one in run.results if one.variant == "variant-2" and one.score == 1}


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """Three nights of one variant. The first has lost its transcripts, and the others share the trial of `same`."""
    folder = tmp_path_factory.mktemp("nights")
    agent, same = cases = [Case(id="agent", input="Refund order 7."), Case(id="same", input="Hello")]

    def night(name, score, words, tool):
        uses = [use("a", "find", order=7), use("b", tool, order=7), use("c", "notify")]
        results = [result("b", f"{tool} is refused") | {"is_error": True}, result("a", '{"total": 12}')]
        asked = [user(agent.input)]
        thinking = {"type": "thinking", "thinking": f"Let me think. {FILLER}"}
        calls = (call(asked, [thinking, *uses]), call([*asked, assistant(uses), user(results)], words))
        calls = tuple(replace(one, request=one.request | {"system": f"{FILLER} The end."}) for one in calls)
        trial = replace(make_result(agent, score, output=words), trial_id=name)
        return Transcript(trial, Answer(words), f"The reason of {name}.", calls, ())

    shared = Transcript(make_result(same, 1.0, output="Hi"), Answer("Hi"), "", (), ())
    first = night("first", 1.0, "An old answer", "refund")
    old = night("old", 1.0, "We refund the order in full today", "refund")
    new = night("new", 0.0, "We credit the order in part today", "credit")
    sides = [Side("Night", [first.trial]), *(Side("Night", [one.trial, shared.trial]) for one in (old, new))]
    case_list = write_cases(folder, "shop", cases, sides, [new, shared, old, shared], pair=(1, 2))
    page = environment().from_string(PAGE).render(case_list=case_list)
    (folder / "index.html").write_text(page, encoding="utf-8")
    return folder / "index.html"


def test_two_answers_stand_side_by_side_with_their_differences_marked(visit, nights):
    page = visit(nights, address(case="agent"))
    left, right = page.locator(".column").all()
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    assert [one.locator(".answer mark").all_inner_texts() for one in (left, right)] == [
        ["refund", "full"],
        ["credit", "part"],
    ]
    assert "The reason of old." in left.inner_text() and "The reason of new." in right.inner_text()
    assert page.locator(".tool:has(mark.differs) summary b").all_inner_texts() == ["refund", "credit"]
    page.set_viewport_size(PHONE)
    assert right.bounding_box()["y"] >= left.bounding_box()["y"] + left.bounding_box()["height"]
    page.click("#case-next")
    expect(page.locator("#case-note")).to_have_text("The two answers are the same.")


def test_any_two_sides_can_be_chosen(visit, nights):
    page = visit(nights, address(case="agent"))
    page.select_option("#case-against-menu", "Night")
    expect(page.locator(".column").first).to_contain_text("An old answerThe transcript is no longer stored.")
    page.select_option("#case-side-menu", "Night")
    expect(page.locator(".column > header b")).to_have_text(["Night (3)", "Night"])
    page.select_option("#case-against-menu", "")
    page.reload()
    expect(page.locator(".column > header b")).to_have_text(["Night"])


def test_tool_calls_show_their_results_and_long_texts_are_folded(visit, nights):
    page = visit(nights, address(case="agent", against=""))
    find, credit, notify = (" ".join(text.split()) for text in page.locator(".tool").all_inner_texts())
    assert find == 'find order: 7 Result {"total": 12}'
    assert credit == "creditError order: 7 Result credit is refused"
    assert notify == "notifyNo result"
    for fold, text in ((".shared", "The end."), (".thinking", "Let me think.")):
        expect(page.locator(f"details{fold} > div")).to_be_hidden()
        page.click(f"details{fold} > summary")
        assert text in page.inner_text(f"details{fold} > div")
