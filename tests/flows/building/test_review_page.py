"""The review of cases, done in a browser while the command waits."""

import random
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from evalclimb.datasets.candidates import Candidate
from evalclimb.datasets.draft import Draft
from evalclimb.reports.html.review.values import box
from support.browser import HOSTILE, chromium
from support.interview import LEAVE
from support.reviewing import Waiting, check_looks, row, saved, tab
from support.values import exactly, values

pytestmark = pytest.mark.browser
QUEUES = ["billing", "shipping"] * 4


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def review(tmp_path, browser):
    @contextmanager
    def opened(*cases, **more):
        cases = [
            one if isinstance(one, Candidate) else Candidate(f"input {n}", expected=one)
            for n, one in enumerate(cases, 1)
        ]
        with Waiting(tmp_path, Draft(candidates=cases, **more)) as waiting, tab(browser, waiting.address) as page:
            yield waiting, page

    return opened


def answer(page, number):
    return page.get_by_label(f"Expected answer of case {number}", exact=True)


def approve(page):
    page.get_by_role("button", name="Approve these cases").click()


def notice(page):
    return expect(page.locator("#notice"))


def test_every_value_is_shown_and_saved_exactly(review):
    new = values(8, seed=2)
    old = random.Random(3).sample(new, len(new))
    with review(*old) as (waiting, page):
        shown = page.locator("li textarea").evaluate_all("all => all.map((box) => box.value)")
        assert shown == [box(value)["text"] for value in old]
        for number, value in enumerate(new, 1):
            row(page, number).locator("select.kind").select_option(box(value)["kind"])
            answer(page, number).fill(box(value)["text"])
        saved(page)
        assert [exactly(one.expected) for one in waiting.draft.kept] == list(map(exactly, new))


def test_a_whole_review_by_keyboard(review):
    with review(Candidate("one", suggested="x"), "y", "z") as (waiting, page):
        for key in ("j", "y", "j", "d", "j", "e"):
            page.keyboard.press(key)
        page.keyboard.type(" and more")
        page.get_by_label("Tags of case 3", exact=True).focus()
        page.keyboard.type("angry, long")
        page.keyboard.press("Escape")
        expect(row(page, 3).locator(".input")).to_be_visible()
        page.keyboard.press("n")
        page.keyboard.type("a new one")
        page.keyboard.press("Control+Enter")
        expect(row(page, 4)).to_contain_text("a new one")
        approve(page)
        notice(page).to_contain_text("You approved 3 cases")
        assert waiting.approved and [(one.input, one.expected, one.tags) for one in waiting.draft.kept] == [
            ("one", "x", ()),
            ("input 3 and more", "z", ("angry", "long")),
            ("a new one", None, ()),
        ]


def test_conversations_and_fields_are_edited_in_their_parts(review):
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    with review(Candidate({"scenario": "Cancel it.", "order": 10**20 + 1}), Candidate(turns)) as (waiting, page):
        page.get_by_label("Edit case 1").click()
        page.get_by_label("Input of case 1: scenario", exact=True).fill('Say "no"\nand leave.')
        page.get_by_label("Edit case 2").click()
        row(page, 2).get_by_role("button", name="Add a message").click()
        page.keyboard.type("Bye")
        row(page, 2).get_by_role("button", name="Remove").first.click()
        page.get_by_role("button", name="Add a case").click()
        page.get_by_label("Input of the new case: scenario", exact=True).fill("Return it.")
        page.get_by_label("Input of the new case: order", exact=True).fill("7")
        page.get_by_role("button", name="Add this case").click()
        saved(page)
        assert [one.input for one in waiting.draft.kept] == [
            {"scenario": 'Say "no"\nand leave.', "order": 10**20 + 1},
            [turns[1], {"role": "user", "content": "Bye"}],
            {"scenario": "Return it.", "order": 7},
        ]
        row(page, 1).get_by_role("button", name="Edit as JSON").click()
        page.get_by_label("Input of case 1", exact=True).fill('{"other": [1]}')
        saved(page)
        assert waiting.draft.kept[0].input == {"other": [1]}


def test_labels_come_from_a_list_and_a_new_one_takes_an_act_of_its_own(review):
    with review(*QUEUES) as (waiting, page):
        answer(page, 1).select_option("shipping")
        answer(page, 2).select_option(label="Another kind of answer…")
        row(page, 2).locator("textarea").fill("biling")
        approve(page)
        expect(row(page, 2)).to_contain_text('Not saved. "biling" is not one of the labels. Did you mean "billing"?')
        row(page, 2).get_by_role("button", name="Discard").click()
        expect(answer(page, 2)).to_have_value("shipping")
        answer(page, 3).select_option(label="New label…")
        row(page, 3).get_by_label("The new label").press_sequentially("legal")
        page.keyboard.press("Enter")
        answer(page, 4).select_option("legal")
        saved(page)
        waiting.type("expect 5 legl")
        assert [one.expected for one in waiting.draft.kept[:5]] == ["shipping", "shipping", "legal", "legal", "billing"]
        assert not waiting.approved and 'Did you mean "legal"?' in waiting.console.told[-1]


def test_what_is_typed_after_choosing_a_new_label_goes_in_its_box(review):
    with review(*QUEUES) as (waiting, page):
        answer(page, 1).select_option(label="New label…")
        page.keyboard.type("sales\n")
        saved(page)
        answer(page, 2).focus()
        page.keyboard.press("End")
        page.keyboard.type('{"any_of": ["billing", "sales"]}')
        page.keyboard.press("Escape")
        saved(page)
        assert [one.expected for one in waiting.draft.kept[:2]] == ["sales", {"any_of": ["billing", "sales"]}]


def test_after_back_each_list_shows_what_is_saved(review):
    with review(*QUEUES) as (waiting, page):
        answer(page, 1).select_option("shipping")
        saved(page)
        page.goto("about:blank")
        waiting.type("expect 1 billing; expect 2 billing")
        page.go_back()
        saved(page)
        shown = page.locator("li select.labels").evaluate_all("all => all.map((list) => list.value)")
        assert shown == [one.expected for one in waiting.draft.kept]


@pytest.mark.parametrize(("others", "typed", "kept"), [(["a"], '["x"]', ["x"]), ([1], "2", 2), (["a"], "[x]", "[x]")])
def test_a_new_answer_is_json_where_it_or_the_others_are(review, others, typed, kept):
    with review(*others) as (waiting, page):
        page.get_by_role("button", name="Add a case").click()
        page.keyboard.type("new")
        page.get_by_label("Expected answer of the new case", exact=True).press_sequentially(typed)
        page.get_by_role("button", name="Add this case").click()
        saved(page)
        assert waiting.draft.kept[-1].expected == kept


def test_text_that_is_being_typed_outlasts_a_reload_back_a_closed_tab_and_approve(review, browser):
    long = "A pasted line.\n" * 20_000
    with review("a", "b", "c", "d", {"e": 1}) as (waiting, page):
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.evaluate("(text) => navigator.clipboard.writeText(text)", long)
        answer(page, 1).select_text()
        page.keyboard.press("Control+v")
        answer(page, 5).fill('{"e": ')
        page.get_by_role("button", name="Add a case").click()
        page.keyboard.type("half a case")
        page.reload()
        expect(row(page, 5)).to_contain_text("This is not valid JSON. Expecting value: line 1, column 7.")
        expect(answer(page, 5)).to_have_value('{"e": ')
        expect(page.get_by_label("Input of the new case", exact=True)).to_have_value("half a case")
        answer(page, 5).fill('{"e": 2}')
        answer(page, 2).fill("before Back")
        page.goto("about:blank")
        page.go_back()
        expect(answer(page, 2)).to_have_value("before Back")

        other = page.context.new_page()
        other.goto(waiting.question.page.as_uri())
        answer(other, 3).fill("before closing")
        other.close(run_before_unload=True)
        expect(answer(page, 3)).to_have_value("before closing")

        approve(page)
        notice(page).to_contain_text("Add the case that you have begun")
        page.get_by_role("button", name="Discard").click()
        answer(page, 4).fill("before Approve")
        approve(page)
        notice(page).to_contain_text("You approved")
        typed = [long, "before Back", "before closing", "before Approve", {"e": 2}]
        assert waiting.approved and [one.expected for one in waiting.draft.kept] == typed


def test_the_prompt_and_the_page_work_at_once_and_neither_overwrites_unseen(review):
    with review("a", {"b": 1}) as (waiting, page):
        answer(page, 2).fill("{")
        waiting.type("drop 1; add third; expect 2 := 5")
        expect(row(page, 3)).to_contain_text("third")
        page.get_by_label("Restore case 1").click()
        answer(page, 2).fill('{"b": 2}')
        expect(row(page, 2)).to_contain_text("changed in another tab or at the prompt")
        assert waiting.draft.candidates[1].expected == 5
        page.get_by_role("button", name="Save mine over it").click()
        saved(page)
        waiting.type("approve")
        notice(page).to_contain_text("You approved 3 cases")
        assert waiting.draft.kept[1].expected == {"b": 2} and "reload" not in "".join(waiting.console.told).lower()


def test_a_tab_that_missed_a_change_cannot_approve(review):
    with review("a", "b") as (waiting, page):
        page.route_web_socket("**/news", lambda socket: None)
        page.reload()
        waiting.type("drop 1")
        approve(page)
        notice(page).to_contain_text("changed just now")
        expect(row(page, 1)).to_contain_text("Dropped")
        assert not waiting.approved
        approve(page)
        notice(page).to_contain_text("You approved 1 case")


def test_what_the_disk_refuses_or_an_ended_command_never_got_is_not_shown_as_saved(review):
    with review("a", "b") as (waiting, page):
        waiting.failure = OSError(28, "No space left on device")
        answer(page, 1).fill("new")
        expect(row(page, 1)).to_contain_text("Not saved. No space left on device")
        assert waiting.review.draft.kept[0].expected == "a"
        waiting.failure = None
        page.get_by_role("button", name="Try again").click()
        saved(page)
        page.get_by_label("Edit case 2").click()
        page.get_by_label("Input of case 2", exact=True).fill(" ")
        expect(row(page, 2)).to_contain_text("cannot be empty")
        waiting.type(LEAVE)
        notice(page).to_contain_text("The command has ended")
        expect(page.locator("#status")).to_have_text("1 change is not saved.")
        expect(answer(page, 1)).not_to_be_editable()
        assert waiting.draft.kept[0].expected == "new" and not waiting.approved


def test_many_cases_are_paged_and_found_and_a_reload_keeps_the_place(review):
    with review(*QUEUES * 150) as (waiting, page):
        row(page, 50).focus()
        page.keyboard.press("j")
        expect(row(page, 51)).to_be_focused()
        page.reload()
        expect(page.locator(".pager").first).to_contain_text("51\N{EN DASH}100 of 1,200")
        page.keyboard.press("/")
        page.keyboard.type("#1199")
        page.get_by_label("Drop case 1199").click()
        saved(page)
        page.locator("#find").fill("")
        page.locator("#show").select_option("dropped")
        expect(page.locator("li.case")).to_have_count(1)
        assert waiting.draft.candidates[1198].dropped


def test_text_stays_text_and_a_private_value_is_offered_for_replacing(review):
    hostile = Candidate(f"{HOSTILE} '", expected=HOSTILE, suggested=HOSTILE[::-1], tags=("<b>",), why_hard=HOSTILE)
    with review(hostile, redacted={}) as (waiting, page):
        page.get_by_label("Edit case 1").click()
        page.keyboard.type(" jo@gmail.com")
        expect(row(page, 1)).to_contain_text("holds a private value")
        check_looks(page, shows=[HOSTILE])
        page.get_by_role("button", name="Replace it").click()
        expect(page.get_by_label("Input of case 1", exact=True)).to_have_value(f"{HOSTILE} ' [EMAIL_1]")
        assert "jo@gmail" not in waiting.draft.model_dump_json()
