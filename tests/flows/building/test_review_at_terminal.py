"""Both reviews in a browser, against the real command on a terminal."""

import json

import pytest
import yaml
from playwright.sync_api import expect

from support.browser import chromium
from support.evals import MODEL, PROMPT, router, tickets
from support.interview import lines
from support.provider import reply
from support.reviewing import PATIENCE, AtTerminal, check_looks, row, saved, tab

pytestmark = pytest.mark.browser
BUILD = f"build-eval --source mine.jsonl --redact no --app prompt.md --model {MODEL} --synthesize 0".split()
CLAIM = "The answer names a queue."
TOOL_APP = f"""import anthropic

def route(text):
    asked = [{{"role": "user", "content": text}}]
    anthropic.Anthropic().messages.create(model="{MODEL}", max_tokens=99, messages=asked)
    return ""
"""


@pytest.fixture
def browser(provider):
    """Playwright runs an event loop in this thread, so the provider has to start first."""
    with chromium() as started:
        yield started


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "prompt.md").write_text(PROMPT)
    (tmp_path / "mine.jsonl").write_text("".join(json.dumps(one) + "\n" for one in tickets(16)))
    return tmp_path


def press(page, name):
    page.get_by_role("button", name=name).click()


def test_the_page_carries_the_interview_on_and_ctrl_c_loses_nothing(folder, provider, browser):
    provider.behave = router
    with AtTerminal(*BUILD, cwd=folder) as terminal, tab(browser, terminal.address()) as page:
        press(page, "Drop case 16")
        page.get_by_label("Edit case 1", exact=True).click()
        page.get_by_label("Input of case 1", exact=True).fill("Edited\ninvoice")
        saved(page)
        terminal.interrupt()
        expect(page.locator("#notice")).to_contain_text("The command has ended")
    assert not provider.requests

    with AtTerminal(*BUILD, cwd=folder) as terminal:
        with tab(browser, terminal.address()) as page:
            expect(row(page, 1)).to_contain_text("Edited\ninvoice")
            terminal.type("drop 15\n")
            expect(row(page, 15)).to_contain_text("Dropped")
            terminal.type("half a li")
            terminal.sees("half a li")
            press(page, "Approve these cases")
        terminal.sees("(?s)You approved 14 cases.*Which grader")
        terminal.type("exact\n")
        with tab(browser, terminal.address()) as page:
            expect(row(page, 1)).to_contain_text("Grader: fail")
            row(page, 1).locator("select.labels").select_option("billing")
            expect(row(page, 1)).to_contain_text("Grader: pass")
            row(page, 2).get_by_role("button", name="Fail").click()
            expect(row(page, 2)).to_contain_text("You: fail")
            assert [label["score"] for label in lines(folder / "labels.jsonl")] == ["fail"]
            press(page, "Agree and go on")
            expect(page.locator("#notice")).to_contain_text("8 verdicts")
        terminal.sees("run the baseline")
        terminal.type("no\n")
        assert terminal.process.wait(PATIENCE) == 0
    cases = lines(folder / "cases.jsonl")
    assert len(cases) == 14 and cases[0]["input"] == "Edited\ninvoice"
    assert yaml.safe_load((folder / "eval.yaml").read_text())["grader"] == {"type": "exact"}
    assert len(lines(folder / "labels.jsonl")) == 8 and not list(folder.rglob("open.html"))


def calls_a_tool(request):
    if request["model"] == MODEL:
        call = {"type": "tool_use", "id": "t1", "name": "route_ticket", "input": {"queue": "billing"}}
        return reply([call], "tool_use")
    return json.dumps(
        {f"claim_{n}": {"reason": "", "holds": n == 1} for n in range(1, 2 + ("is kind" in str(request)))}
    )


def test_tool_calls_are_shown_and_the_grader_is_changed_in_the_page(folder, provider, browser):
    provider.behave = calls_a_tool
    (folder / "app.py").write_text(TOOL_APP)
    flags = [*BUILD[:5], "--app", "app.py:route", "--synthesize", "0", "--review", "approve", "--grader", "exact"]
    flags += ["--claim", CLAIM, "--baseline", "no"]
    with AtTerminal(*flags, cwd=folder) as terminal, tab(browser, terminal.address()) as page:
        expect(row(page, 1).locator(".answer")).to_contain_text("route_ticket")
        page.get_by_label("Another grader").fill("nonsense")
        press(page, "Grade with it")
        expect(page.locator("form[data-do=grader]")).to_contain_text("Not saved.")
        page.get_by_label("Another grader").fill("rubric")
        press(page, "Grade with it")
        expect(row(page, 1)).to_contain_text("Grader: pass")
        page.get_by_label("Another claim").fill("The answer is kind.")
        press(page, "Add the claim")
        expect(row(page, 1)).to_contain_text("Grader: fail (50%)")
        verdict, buttons = (row(page, 1).locator(part).bounding_box() for part in (".about", ".actions"))
        assert buttons["x"] == verdict["x"] and buttons["y"] > verdict["y"]
        check_looks(page, shows=["route_ticket"])
        terminal.interrupt()
    with AtTerminal(*flags, cwd=folder) as terminal, tab(browser, terminal.address()) as page:
        press(page, "Remove claim 1")
        expect(page.locator(".claims li")).to_have_count(1)
        press(page, "Skip")
        assert terminal.process.wait(PATIENCE) == 0
    assert yaml.safe_load((folder / "eval.yaml").read_text())["grader"]["claims"] == ["The answer is kind."]
    assert not (folder / "labels.jsonl").exists()
