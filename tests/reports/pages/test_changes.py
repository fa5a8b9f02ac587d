"""What the pages say of losses, differences, raced patches and the gain that can be proved."""

import re
import shutil
from dataclasses import replace
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from evalclimb.climb import ladder
from evalclimb.core.git.branches import Head
from evalclimb.core.records import Case, Variant
from evalclimb.core.results import Estimate, Round
from evalclimb.core.settings.app import ApiSettings
from evalclimb.flows import baseline, compare, report, runs
from evalclimb.reports.html.runs import ClimbFiles, write_climb
from evalclimb.reports.views.changes.climb import net_change, tried
from evalclimb.reports.views.changes.differences import RunFacts, differences
from evalclimb.reports.views.changes.losses import losses
from evalclimb.reports.views.sides import Side
from support import sample_runs
from support.browser import HOSTILE, check_page, open_page, settle
from support.evals import write_eval
from support.sample_runs import PROVENANCE, make_result


def text_of(page):
    html = Path(page).read_text()
    return unescape(re.sub(r"<[^>]*>", " ", html[html.index("<main") : html.index("</main>")]))


def lost(scores, metrics=None):
    """`scores` has each case's tags, and the scores of its repeats before and after."""
    cases = [Case(id=f"c{n}", input="in", expected="x", tags=tags) for n, (tags, _, _) in enumerate(scores)]
    before, after = (
        Side("", [make_result(case, one) for case, row in zip(cases, scores, strict=True) for one in row[at]])
        for at in (1, 2)
    )
    return losses(cases, before, after, metrics or {}, lambda _: ("", ""))


def test_a_case_that_flips_in_reruns_is_said_to_and_comes_last():
    found = lost([((), [1, 0], [0, 0]), ((), [1, 1], [0.8, 0.8]), ((), [0, 0], [1, 0]), ((), [None], [0])])
    assert (found.cases, found.better, found.worse) == (3, 1, 2)
    assert [(one.case_id, one.steady) for one in found.worst] == [("c1", True), ("c0", False)]
    assert found.reruns.startswith("1 scored lower in every repeat; 1 also varied")
    assert "a rerun might flip it back" in lost([((), [1], [0])]).reruns


def test_the_same_fall_is_beyond_noise_alone_and_may_be_chance_among_many_tags():
    fall = [(("fell",), [1], [0])] * 8 + [(("fell",), [1], [1])] * 20
    others = [((f"tag {n}",), [1], [n > 0]) for n in range(40)]
    assert [one.standing[0] for one in lost(fall).falls] == ["Beyond noise"]
    among = lost(fall + others)
    assert [(one.name, one.standing[0]) for one in among.falls] == [
        ("fell", "May be chance"),
        ("tag 0", "Within noise"),
    ]
    assert among.leading_fall == "the tag “fell” fell by 28.6 points, which may be chance"


def test_the_worst_cases_show_the_tag_that_fell_and_the_top_counts_further_falls():
    noise = [(("level",), [1], [0]), (("level",), [0], [1])] * 5
    found = lost(noise + [(("first",), [1], [0])] * 12 + [(("second",), [1], [0])] * 10)
    assert [one.case_id for one in found.worst] == ["c10", "c11", "c12", "c13"]
    assert found.leading_fall.startswith("the tag “first”") and found.leading_fall.endswith("1 more fell beyond noise")


def test_chance_alone_seldom_puts_a_tag_beyond_noise():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(40):
        scores = [((f"t{n % 10}",), [a], [b]) for n, (a, b) in enumerate(rng.integers(0, 2, (200, 2)).tolist())]
        alarms += any(one.standing[0] == "Beyond noise" for one in lost(scores).falls)
    assert alarms <= 2


def test_a_metric_that_fell_is_a_loss_though_no_score_did():
    gains = {"tone": Estimate(mean=-0.2, low=-0.3, high=-0.1, cases=50), "facts": sample_runs.estimate(0.1, 0.1, 50)}
    (fall,) = lost([((), [1], [1])], gains).falls
    assert (fall.name, fall.standing[0], fall.link) == ("tone", "Beyond noise", "?show=worse&metric=tone#cases")


def variant(text, harness="code", **api):
    return Variant({"prompt.md": text}, ApiSettings(**api), harness)


def raced_again():
    """A climb, and its variants: the baseline, two patches that raced, the second on top of the first, and a stray."""
    base, first = variant("a\nb\nc\n", model="big"), variant("A\nb\nc\n", model="small")
    overtaken, again, stray = variant("a\nb\nC\n", model="big"), variant("A\nb\nC\n", model="small"), variant("z\n")
    variants = {one.id: one for one in (base, first, overtaken, again, stray)}
    rounds = [Round(number=n, decision="kept", reason="", variant=one.id) for n, one in ((1, first), (2, again))]
    made = {
        "rounds": rounds,
        "final_variant": again.id,
        "provenance": PROVENANCE.model_copy(update={"variant": base.id}),
    }
    return sample_runs.climb(10).result.model_copy(update=made), variants


def test_a_patch_that_was_raced_again_is_named_by_its_round_and_the_net_change_has_the_model():
    result, variants = raced_again()
    _, _, overtaken, _, stray = variants.values()
    found = tried(result, [make_result(Case(input="in"), 1, variant=name) for name in variants], variants)
    assert (found.names[overtaken.id], found.names[stray.id]) == ("Round 2, earlier race", "Undecided patch 1")
    net = net_change(result, variants)
    assert [line for tone, line in net.diff if tone == "good"] == ["+A", "+C"]
    assert net.settings == [("model", "big", "small")]


@pytest.mark.browser
def test_a_round_leads_to_the_trials_of_its_earlier_race(tmp_path):
    (result, variants), cases = raced_again(), sample_runs.make_cases(5)
    trials = [make_result(case, n % 2, variant=name) for n, name in enumerate(variants) for case in cases[: n + 1]]
    with open_page(write_climb(tmp_path, result, cases, {}, trials, [], files=ClimbFiles(variants))) as page:
        expect(page.locator("#rounds").get_by_role("link", name="Undecided patch 1")).to_be_visible()
        page.locator("#round-2").get_by_role("link", name="Round 2, earlier race").click()
        settle(page)
        expect(page.locator("#cases option:checked", has_text="Round 2, earlier race")).to_have_count(1)


@pytest.mark.browser
def test_a_long_prompt_does_not_push_its_change_out_of_sight(tmp_path):
    old, new = (variant(("Some words. " * 200 + "\n") * 3 + end) for end in ("", "The new rule.\n"))
    made = {"final_variant": new.id, "provenance": PROVENANCE.model_copy(update={"variant": old.id})}
    result, files = sample_runs.climb(10).result.model_copy(update=made), ClimbFiles({old.id: old, new.id: new})
    cases = sample_runs.make_cases(2)
    trials = [make_result(case, 1, variant=one.id, fresh=True) for case in cases for one in (old, new)]
    with open_page(write_climb(tmp_path, result, cases, {}, trials, [], files=files), "#diff") as page:
        expect(page.locator("#diff")).to_contain_text("1 line added, 0 removed")
        expect(page.locator("#diff .diff .good")).to_be_in_viewport(ratio=1)


@pytest.mark.browser
def test_a_climbs_tags_and_labels_list_the_cases_that_they_count(tmp_path):
    cases = [Case(id=f"c{n}", input=str(n), expected="ab"[n % 2], tags=("all",)) for n in range(12)]
    run = sample_runs.climb(10)
    run.cases, run.splits = cases, {}

    def trial(case, answer, **more):
        made = make_result(case, float(answer == case.expected), fresh=case in cases[:8], **more)
        return replace(made, extracted=answer)

    run.results = [trial(case, "a") for case in cases]
    run.results += [trial(case, case.expected, variant="variant-4") for case in cases]
    with open_page(run.write(tmp_path)) as page:
        page.get_by_text("The same for the baseline").click()
        page.locator("#labels details td.red a").click()
        expect(page.locator("#case-rows .case-id")).to_have_text(["c1", "c3", "c5", "c7"])
        page.locator("#tags").get_by_role("link", name="all").click()
        expect(page.locator("#case-rows .case-id")).to_have_count(8)


def test_differences_cover_the_grader_the_cases_and_unstored_code_and_hold_no_secret(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "a-long-secret-value-123")
    cases = [Case(id=str(n), input=str(n), expected="x") for n in range(4)]
    a = RunFacts("a", "baseline", PROVENANCE, Head("1" * 40), variant("one\n"), cases[:3], [], True)
    b = a._replace(
        provenance=PROVENANCE.model_copy(update={"grader": "other"}),
        head=Head("2" * 40),
        variant=variant("a-long-secret-value-123\n", "edited"),
        cases=[cases[1], replace(cases[2], expected="y"), cases[3]],
    )
    found = differences(a, b)
    assert found.names == ["prompt.md", "grader", "cases", "commit", "other code or settings"]
    assert found.rows[1].b == "3 (1 new input, 1 dropped input, 1 edited answer)" and not found.graded_alike
    assert "git diff 11111111 22222222" in found.notes[0] and "secret-value" not in repr(found)
    assert differences(a, a).names == []


def test_a_comparison_under_todays_grader_shows_todays_reasons(tmp_path, provider):
    provider.behave = lambda request: "blue"
    first = baseline(write_eval(tmp_path, [{"input": "sky", "expected": "stale-answer"}]))
    path = write_eval(tmp_path, [{"input": "sky", "expected": "fresh-answer"}])
    folder = Path(compare(path, first.run_id, baseline(path, fresh=True).run_id).report).parent
    assert "stale-answer" in Path(first.report).with_name("trials.jsonl").read_text()
    lines = (folder / "trials.jsonl").read_text().splitlines()
    assert len(lines) == 2 and all(line.count("fresh-answer") == 2 and "stale-answer" not in line for line in lines)


def test_a_fall_in_one_model_is_named_though_the_average_rises():
    def setup(model, effort, score):
        trials = [make_result(case, float(n < score)) for n, case in enumerate(cases)]
        return ladder.measure(ApiSettings(model=model, effort=effort), cases, trials)

    cases = sample_runs.make_cases(100)
    scored = [setup("small", "low", 10), setup("small", "high", 90), setup("big", "low", 95), setup("big", "high", 75)]
    check = ladder.efforts_check(scored, None)
    assert check.status == "warn" and "But it falls from big, low effort to big, high effort (-20.0" in check.message
    scored[1] = setup("small", "high", 10)
    check = ladder.efforts_check(scored, None)
    assert check.status == "fail" and "It falls most from big, low effort to big, high effort" in check.message


def provable_gains(page):
    found = re.findall(r"(?:prove a gain of|etectable gain)\s+(?:about )?([\d.]+) points", text_of(page))
    return set(found)


def old_climb(tmp_path, number):
    """The eval in a store of an earlier format, and the id of its climb, whose saved patch is gone."""
    shutil.unpack_archive(Path(__file__).parents[2] / "storage" / f"format-{number}.tar.gz", tmp_path)
    project = next(tmp_path.rglob("eval.yaml"))
    shutil.rmtree(project.parent / ".evalclimb" / "patches", ignore_errors=True)
    climb = next(run for run in runs(project) if run["kind"] == "hillclimb" and run["status"] == "finished")
    return project, climb["run_id"]


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_climb_of_any_store_gives_one_provable_gain_and_has_its_patch(tmp_path, number):
    project, run_id = old_climb(tmp_path, number)
    page = report(project, run_id)
    assert len(provable_gains(page)) == 1
    assert "+parcel -> shipping" in page.with_name("climb.patch").read_text()
    assert f'href="{run_id}/index.html"' in (page.parents[1] / "index.html").read_text()


@pytest.mark.browser
@pytest.mark.parametrize("number", [1, 2, 3])
def test_the_climb_of_any_store_works_when_moved(tmp_path, number):
    page = report(*old_climb(tmp_path, number))
    check_page(page, shows=["+parcel -> shipping", "climb.patch"])


def test_an_eval_that_can_prove_nothing_is_given_no_figure(tmp_path):
    run = sample_runs.baseline(4)
    noise = run.result.noise.model_copy(update={"detectable_gain": 1.0})
    run.result = run.result.model_copy(update={"noise": noise})
    assert provable_gains(run.write(tmp_path)) == set()


@pytest.mark.browser
def test_the_losses_keep_text_as_text(tmp_path):
    cases = [Case(id=f"{HOSTILE} {n}", input=HOSTILE, expected="x", tags=(HOSTILE,)) for n in range(9)]
    run = sample_runs.climb(10)
    run.cases, run.splits = cases, {}
    run.results = [make_result(case, 1.0, fresh=True) for case in cases]
    run.results += [make_result(case, 0.0, variant="variant-4", fresh=True, output=HOSTILE) for case in cases]
    check_page(run.write(tmp_path), shows=["9 cases got worse", HOSTILE])
