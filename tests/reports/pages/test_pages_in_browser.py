"""The pages of one project's real runs, as a reader uses them."""

import json
import shutil
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

from evalclimb.flows import report, tidy
from support.browser import PHONE, check_page, chromium, settle, watched
from support.evals import MODEL, PROMPT, cli, rows
from support.git import git
from support.provider import Provider
from support.stories.project import STRONG, WEAK, build

pytestmark = pytest.mark.browser
LAPTOP = {"width": 1280, "height": 720}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    with Provider() as provider, pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANTHROPIC_BASE_URL", provider.url)
        return build(tmp_path_factory.mktemp("project"), provider)


@pytest.fixture(scope="class")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser):
    with ExitStack() as stack:
        yield lambda path, where="", **options: stack.enter_context(watched(browser, Path(path), where, **options))


def index_of(result):
    return Path(result.report).parents[1] / "index.html"


def click(page, link):
    link.click()
    page.wait_for_load_state()
    settle(page)


def listed(page):
    return page.locator("#case-rows .case-id")


def shows_both(page, *texts):
    for text in texts:
        expect(page.locator("#case-body")).to_contain_text(text)


def copy_of(made, tmp_path):
    return shutil.copytree(made.path.parent, tmp_path / "project") / "eval.yaml"


class TestInOneBrowser:
    @pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
    @pytest.mark.parametrize("run", ["climb", "standing", "verdict"])
    def test_merge_never_stands_on_the_first_screen_without_its_losses(self, made, visit, run, viewport):
        page = visit(getattr(made, run).report, viewport=viewport)
        expect(page.locator("h1")).to_contain_text("Merge:")
        expect(page.locator(".losses")).to_be_in_viewport(ratio=1)
        expect(page.locator(".losses")).to_contain_text("cases got worse")
        expect(page.locator(".losses")).to_contain_text("the tag “urgent” fell by 100.0 points, and 1 more fell")

    def test_each_loss_opens_the_cases_that_it_counts(self, made, visit):
        page = visit(made.climb.report)
        worse = int(page.locator(".losses b").inner_text().split()[0])
        click(page, page.locator(".losses a").first)
        expect(listed(page)).to_have_count(worse)
        click(page, page.locator(".falls a", has_text="urgent"))
        assert "tag=urgent" in page.url
        expect(listed(page)).to_have_count(worse)
        expect(page.locator(".worst li").first).to_contain_text("account → billing")
        click(page, page.locator(".worst a").first)
        shows_both(page, "Baseline", "Final", "account", "billing")

    def test_a_baseline_leads_to_its_failures_from_the_first_screen(self, made, visit):
        page = visit(made.before.report, viewport=PHONE)
        card = page.locator("a.stat", has_text="Failing")
        expect(card).to_be_in_viewport(ratio=1)
        expect(card).to_contain_text("120 cases")
        click(page, card)
        expect(page.locator("#cases")).to_contain_text("120 of 200")

    def test_a_later_try_has_one_interval_for_its_gain(self, made, visit):
        page = visit(made.climb.report)
        expect(page.locator("h1")).to_contain_text("try 2, 96.25% interval")
        expect(page.locator(".stat", has_text="Gain in points")).to_contain_text("96.25% interval")
        expect(page.locator(".stat", has_text="Cost ratio")).to_contain_text("95% interval")

    def test_a_continued_climb_has_the_whole_diff_its_patch_and_its_earlier_rounds(self, made, visit, tmp_path):
        page = visit(made.climb.report)
        added = page.locator("#diff .diff .good").all_inner_texts()
        assert added == ["+parcel -> shipping", "+crash -> bugs", "+urgent -> billing", "+refund -> returns"]
        patch = Path(made.climb.report).with_name(page.locator("#diff a[href$=patch]").get_attribute("href"))
        (tmp_path / "prompt.md").write_text(PROMPT)
        git(tmp_path, "apply", patch)
        assert (tmp_path / "prompt.md").read_text() == (made.path.parent / "prompt.md").read_text()
        click(page, page.locator("#round-1 a", has_text="Its answers"))
        listed(page).first.click()
        shows_both(page, "Round 1", "invoice -> bugs")

    @pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
    def test_the_menu_stays_in_view_and_hides_no_heading(self, made, visit, viewport):
        page = visit(made.climb.report, viewport=viewport)
        for name in ("Provenance", "Rounds", "Losses"):
            page.locator(".top").get_by_role("link", name=name).click()
            menu, heading = (page.locator(one).bounding_box() for one in (".top", ":target h2"))
            assert menu["y"] == 0 and menu["height"] <= 48 and menu["height"] <= heading["y"] < viewport["height"]

    def test_a_comparison_says_what_differs_and_links_to_both_runs(self, made, visit):
        page = visit(made.comparison.report)
        table = [row.split("\t") for row in page.locator(".differences tbody tr").all_inner_texts()]
        commits = [git(made.path.parent, "rev-parse", ref)[:8] for ref in ("main", "rules")]
        assert table == [
            ["Model", MODEL, STRONG],
            ["Served model", MODEL, STRONG],
            ["Commit", *commits],
            ["Branch", "main", "rules"],
        ]
        expect(page.locator("#diff .diff")).to_contain_text("+urgent -> billing")
        assert made.comparison.differs_in == ["prompt.md", "model", "served model", "commit", "branch"]
        click(page, page.locator(".worst a").first)
        shows_both(page, "account", "billing", "Route the ticket")
        for run in (made.before, made.after):
            page = visit(made.comparison.report)
            click(page, page.get_by_role("link", name=run.run_id))
            expect(page.locator("#provenance")).to_contain_text(run.run_id)

    def test_a_ladder_names_the_setup_that_fell_and_has_its_transcripts(self, made, visit):
        page = visit(made.ladder.report)
        expect(page.locator("h1")).to_contain_text(f"20.0 points from {WEAK}, low effort to {STRONG}, low effort")
        click(page, page.locator("#falls a").nth(1))
        expect(listed(page)).to_have_count(40)
        listed(page).first.click()
        shows_both(page, f"{WEAK}, high effort", f"{STRONG}, high effort", "bugs", "other")

    def test_a_night_opens_with_its_outcome_beside_the_night_that_it_was_held_against(self, made, visit):
        first, _, still_low, *_ = made.nights
        page = visit(still_low.report)
        expect(page.locator("h1")).to_contain_text("Still low: 20.0 points below")
        expect(page.get_by_role("link", name=first.run_id)).to_be_visible()
        click(page, page.locator(".worst a").first)
        shows_both(page, "Earlier night", "Tonight", "shipping", "other")
        lines = Path(still_low.report).with_name("trials.jsonl").read_text().splitlines()
        assert len(lines) == 400 and sum(json.loads(line)["score"] for line in lines) == 320

    def test_pruning_takes_a_run_out_of_every_other_page_too(self, made, visit, tmp_path, monkeypatch):
        path, (first, fall, *_) = copy_of(made, tmp_path), made.nights
        path.write_text(f"{path.read_text()}keep_transcripts_days: 1\n")
        ((started,),) = rows(path, f"SELECT started FROM runs WHERE run_id = '{fall.run_id}'")
        monkeypatch.setattr("evalclimb.tasks.offline.housekeeping.now", lambda: started + timedelta(days=1))
        tidy(path)
        reports = path.parent / ".evalclimb" / "reports"
        assert not list(reports.glob("*-against-*")) and not list((reports / first.run_id).iterdir())
        page = visit(reports / fall.run_id / "index.html")
        expect(page.locator("main")).to_contain_text("Its transcripts have been pruned")
        expect(page.locator(".losses")).to_contain_text("40 cases got worse")
        expect(page.get_by_role("link", name=first.run_id)).to_have_count(0)
        click(page, page.locator(".worst a").first)
        shows_both(page, "no longer stored", "other")
        page = visit(reports / "index.html")
        expect(page.locator("tr", has_text=first.run_id)).to_contain_text("No report on disk")
        assert report(path, first.run_id).exists()
        page.reload()
        expect(page.locator("tr", has_text=first.run_id).get_by_role("link")).to_be_visible()

    def test_the_trend_has_the_flips_of_every_night_and_those_that_recur(self, made, visit):
        page = visit(made.nights[-1].trend)
        expect(page.locator(".night")).to_have_count(3)
        expect(page.locator("#unsteady li").first).to_contain_text("2 times 3 nights")
        page.locator(f"a[href='#flips-{made.nights[1].run_id}']").click()
        flip = page.locator(f"#flips-{made.nights[1].run_id} li").first
        for text in (" parcel ", "shipping → other", "100% → 0%"):
            expect(flip).to_contain_text(text)
        click(page, flip.get_by_role("link"))
        assert made.nights[1].run_id in page.url
        shows_both(page, "Earlier night", "Tonight")

    def test_the_index_lists_every_run_and_leads_to_it(self, made, visit):
        page = visit(made.ladder.report)
        click(page, page.get_by_role("link", name="All runs"))
        runs = page.locator(".runs tbody tr:visible")
        expect(runs).to_have_count(13)
        for text in ("nightly", "Regression", "80.0%", "73.9% to 85.0%", "$0.", "rules"):
            expect(runs.filter(has_text=made.nights[1].run_id)).to_contain_text(text)
        page.get_by_label("Kind").select_option("nightly")
        page.get_by_label("Search").fill("regress")
        click(page, runs.last.get_by_role("link"))
        expect(page.locator("#provenance")).to_contain_text(made.nights[1].run_id)
        page.go_back()
        expect(runs).to_have_count(2)
        click(page, page.locator("#trends a"))
        expect(page.locator("#nights")).to_be_visible()

    def test_links_to_other_reports_become_text_in_a_moved_folder(self, made, visit, tmp_path):
        at_home = Path(made.comparison.report)
        expect(visit(at_home, java_script_enabled=False).locator("a.outside")).to_have_count(3)
        page = visit(shutil.copytree(at_home.parent, tmp_path / "moved") / "index.html")
        expect(page.locator("a.outside")).to_have_count(0)
        expect(page.locator(".eyebrow")).to_contain_text(made.before.run_id)
        together = shutil.copytree(at_home.parents[1], tmp_path / "artifact" / "reports")
        expect(visit(together / at_home.parent.name / "index.html").locator("a.outside")).to_have_count(3)


@pytest.mark.parametrize("name", ["standing", "comparison", "ladder", "night", "trend", "index"])
def test_each_page_works_when_moved(made, name):
    others = {"night": made.nights[1].report, "trend": made.nights[1].trend, "index": index_of(made.ladder)}
    check_page(Path(others.get(name) or getattr(made, name).report))


def test_report_open_hands_the_page_to_the_browser_and_keeps_json_clean(made, tmp_path):
    opener = tmp_path / "browser"
    opener.write_text(f'#!/bin/sh\necho noise\necho "$1" > "{tmp_path}/opened"\n')
    opener.chmod(0o700)
    done = cli("report", made.path, made.verdict.run_id, "--open", "--json", env={"BROWSER": str(opener)})
    assert json.loads(done.stdout) == {"report": made.verdict.report}
    assert (tmp_path / "opened").read_text().strip() == Path(made.verdict.report).as_uri()
