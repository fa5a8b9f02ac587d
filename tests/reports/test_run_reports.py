import json
import re
import subprocess
import sys
from html import unescape

import pytest

from evalclimb.core.records import Case
from evalclimb.core.results import Check, Estimate
from support.sample_runs import baseline, climb, make_cases, make_result


def text_of(html):
    return unescape(re.sub(r"<[^>]*>", " ", html[html.index("<main") :]))


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def lines_in(folder):
    return [json.loads(line) for line in (folder / "trials.jsonl").read_bytes().splitlines()]


def test_writing_again_leaves_nothing_stale_and_keeps_other_files(tmp_path):
    climb(60).write(tmp_path)
    assert {"calls/1.html", "transcripts/2.html"} <= files_in(tmp_path)
    (tmp_path / "summary.md").write_text("mine")
    (tmp_path / "transcripts").rename(tmp_path / ".writing-killed")
    climb(60).write(tmp_path)
    baseline(3).write(tmp_path)
    left = files_in(tmp_path)
    baseline(3).write(tmp_path / "anew")
    assert left == {*files_in(tmp_path / "anew"), "summary.md"}
    assert len(lines_in(tmp_path)) == 9


def test_a_failed_write_leaves_the_old_report_whole(tmp_path):
    baseline(3).write(tmp_path)
    before = {name: (tmp_path / name).read_bytes() for name in files_in(tmp_path)}
    run = baseline(100)

    def broken():
        yield from run.transcripts()
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        run.write(tmp_path, broken())
    assert {name: (tmp_path / name).read_bytes() for name in files_in(tmp_path)} == before


def test_half_a_surrogate_pair_in_an_id_a_tag_or_a_label_is_no_obstacle(tmp_path):
    cases = [Case(id=f"{n}\ud83d", input="in", expected=f"k{n % 2}\ud83d", tags=("t\ud83d",)) for n in range(4)]
    html = baseline(cases=cases, results=[make_result(case, 1.0) for case in cases]).write(tmp_path).read_text()
    assert {"t\ufffd", "k0\ufffd", "k1\ufffd"} <= set(text_of(html).split())


def test_a_climb_is_headed_by_its_verdict_and_follows_the_order_of_reading(tmp_path):
    run = climb()
    html = run.write(tmp_path).read_text()
    head = text_of(html[: html.index('id="health"')])
    assert run.result.details.summary in head
    assert f"{run.result.details.final.mean:.1%}" in head
    assert not {"87.0%", "85.0%"} & set(head.split()), "a search score heads the report"
    sections = re.findall(r'<section id="(\w+)"', html)
    assert sections == [
        "losses",
        "diff",
        "verdict",
        "health",
        "rounds",
        "tags",
        "labels",
        "cases",
        "transcripts",
        "provenance",
    ]
    for wanted in ("hard-codes a phrase", "Accept either queue.", "not metered", "used 7 times", "for 2 verdicts"):
        assert wanted in text_of(html)


@pytest.mark.parametrize("goal", ["quality", "cost", "latency"])
def test_only_cost_and_latency_goals_chart_the_adopted_path(tmp_path, goal):
    html = climb(20, goal).write(tmp_path).read_text()
    assert (f"against {goal} along the adopted path" in html) == (goal != "quality")


def test_a_climb_that_kept_nothing_shows_no_final_version(tmp_path):
    run = climb(20, merge=False)
    variant = run.result.provenance.variant
    run.result = run.result.model_copy(update={"final_variant": variant, "rounds": [], "patch": None})
    run.results = [result for result in run.results if result.variant == variant and not result.fresh]
    text = text_of(run.write(tmp_path).read_text())
    assert "Do not merge" in text
    assert "Final" not in text
    assert "Held-out" not in text


def test_a_failed_check_or_no_score_is_in_the_headline(tmp_path):
    run = baseline(6)
    run.result = run.result.model_copy(update={"checks": [Check(name="grader", status="fail", message="Unsteady.")]})
    assert "<h1>Do not rely on this score" in run.write(tmp_path).read_text()
    run = baseline(cases=make_cases(2), results=[])
    run.result = run.result.model_copy(update={"score": Estimate(mean=0, low=0, high=1, cases=0)})
    assert "<h1>There is no score" in run.write(tmp_path).read_text()


def test_polars_is_not_loaded_until_a_report_is_written():
    modules = ("cli.main", "tasks.offline.check", "tasks.offline.browse", "tasks.offline.render", "reports.junit")
    code = "".join(f"import evalclimb.{name}; " for name in modules) + "import sys; print('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
