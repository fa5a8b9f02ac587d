from dataclasses import replace

import pytest

from evalclimb.core.records import Case
from evalclimb.reports import formats
from evalclimb.reports.html.render import sentence
from evalclimb.reports.views.breakdown import by_tag, confusion, label_reader
from evalclimb.reports.views.charts import SCORE, Axis, Band, Point, Scale, Series, chart
from evalclimb.reports.views.grid import case_rows, report_frame
from evalclimb.reports.views.progress import diff_lines, round_chart, tradeoff_chart
from support.sample_runs import climb, estimate, make_cases, make_result


def trials(case, scores, **options):
    return [make_result(case, score, repeat=repeat, **options) for repeat, score in enumerate(scores)]


def rows_of(cases, results, *climb):
    return case_rows(report_frame(cases, results, climb or None), len(cases), bool(climb))


def test_an_error_is_neither_a_pass_nor_a_failure():
    a, b, c = cases = make_cases(3)
    rows = rows_of(cases, [*trials(a, [1, None]), *trials(b, [1, 0]), *trials(c, [None])])
    assert rows["case", "score", "flags"].rows() == [(2, None, "e"), (1, 0.5, "fv"), (0, 1, "e")]


def test_scores_that_differ_only_by_rounding_keep_the_order_of_the_cases():
    a, b = cases = make_cases(2)
    assert rows_of(cases, [*trials(a, [0.1, 0.2, 0.3]), *trials(b, [0.3, 0.2, 0.1])])["case"].to_list() == [0, 1]


def test_a_change_compares_verdict_trials_with_each_other_and_skips_cases_that_did_not_run():
    a, b, c = cases = make_cases(3)
    results = [
        *trials(a, [0], variant="old"),
        *trials(a, [1], variant="new"),
        *trials(a, [1], variant="old", fresh=True),
        *trials(a, [0], variant="new", fresh=True),
        *trials(b, [0], variant="old"),
        *trials(c, [0, 1], variant="old"),
        *trials(c, [1], variant="new"),
    ]
    rows = rows_of(cases, results, "old", "new")["case", "change", "others"].rows()
    assert [(cases[n], change, len(others)) for n, change, others in rows] == [(a, -1, 2), (c, 0.5, 0), (b, None, 0)]


@pytest.mark.parametrize(("status", "fault", "change"), [("truncated", "app", -1), ("error", "provider", None)])
def test_a_case_that_the_patch_loses_is_a_loss(status, fault, change):
    (case,) = cases = make_cases(1)
    unscored = replace(make_result(case, None, variant="new"), status=status, fault=fault)
    assert rows_of(cases, [make_result(case, 1, variant="old"), unscored], "old", "new")["change"].item() == change


def test_a_tag_is_scored_by_case_and_not_by_trial():
    a, b, c = cases = [
        Case(id="a", input="1", expected="x", tags=("t", "t")),
        Case(id="b", input="2", expected="x", tags=("t",)),
        Case(id="c", input="3", expected="x", tags=("t", "u")),
    ]
    rows = rows_of(cases, [*trials(a, [1, 1, 1]), *trials(b, [0]), *trials(c, [None])])
    ((table, _),) = by_tag(cases, rows).tables
    assert [(row.name, row.value, row.cases) for row, *_ in table.rows] == [("t", "50.0%", 2)]


def test_tags_past_the_limit_are_counted():
    cases = [Case(id=str(n), input=str(n), expected="x", tags=(f"tag {n}",)) for n in range(510)]
    tags = by_tag(cases, rows_of(cases, [make_result(case, 1) for case in cases]))
    assert ([len(table.rows) for table, _ in tags.tables], tags.left_out) == ([15, 485], 10)


def confusion_of(*rows):
    cases = [Case(id=str(n), input=str(n), expected=expected) for n, (expected, _, _) in enumerate(rows)]
    results = [replace(make_result(case, row[2]), extracted=row[1]) for case, row in zip(cases, rows, strict=True)]
    return confusion(cases, results, report_frame(cases, results))


def test_precision_and_recall():
    rows = [
        ("a", "a", 1),
        ("a", "a", 1),
        ("a", "b", 0),
        ("a", None, 0),
        ("b", "b", 1),
        ("b", None, None),
        ("c", "b", 0),
    ]
    found = confusion_of(*rows)
    assert found.columns == ["a", "b", "c", "(anything else)"]
    assert [[cell[0] for cell in row.cells] for row in found.rows] == [[2, 1, 0, 1], [0, 1, 0, 0], [0, 1, 0, 0]]
    assert [(row.recall, row.precision) for row in found.rows] == [(0.5, 1), (1, 1 / 3), (0, None)]


def test_two_spellings_of_a_label_are_one_label():
    found = confusion_of(*[("Bill", "Bill", 1), ("bill", "Bill", 1), ("ship", "Bill", 0)] * 2)
    assert [(row.label, row.trials) for row in found.rows] == [("Bill", 4), ("ship", 2)]


@pytest.mark.parametrize(
    "rows",
    [
        [(str(n), str(n), 1) for n in range(9)],
        [("a", None, 1), ("b", None, 0)] * 3,
        [(10, "10.1", 1), (20, "20", 1)] * 3,
        [({"a": 1}, "a", 1), ({"a": 2}, "a", 0)] * 3,
    ],
    ids=["all different", "nothing extracted", "a tolerance", "objects"],
)
def test_other_evals_get_no_matrix(rows):
    assert confusion_of(*rows) is None


def test_many_labels_are_listed_worst_first():
    found = confusion_of(*[(f"k{n}", f"k{n}", 1) for n in range(77)] * 2, ("k9", "k3", 0))
    assert (found.columns, found.rows[0].label, found.rows[0].mistakes[0][:2]) == ([], "k9", ("k3", 1))


def test_scales():
    linear = Scale(SCORE, [0.62, 1.07])
    assert [text for _, text in linear.ticks] == ["60%", "70%", "80%", "90%", "100%"]
    assert (linear(0.6), linear(0.8), linear(1.07)) == (0, 50, 100)
    assert Scale(Axis("", log=True), [0.001, 0.1])(0.01) == 50
    assert Scale(Axis("", log=True), [0, 1])(0.5) == 50
    assert [text for _, text in Scale(Axis("", whole=True), [0, 2]).ticks] == ["0", "1", "2"]


@pytest.mark.parametrize("value", [0, 1, 0.5, 1e-9])
@pytest.mark.parametrize("axis", [Axis("x"), Axis("x", log=True), Axis("x", whole=True), Axis("x", ticks={0: "a"})])
def test_one_point_stays_inside_the_plot(value, axis):
    view = chart("t", [Series("s", [Point(value, value)])], x=axis, y=SCORE, band=Band("b", []))
    (dot,) = view.traces[0].dots
    assert 0 <= dot.x <= 100
    assert 0 <= dot.y <= 100


def test_labels_do_not_cover_each_other():
    view = chart("t", [Series("s", [Point(1, 0.5, label=name) for name in "abc"], line=False)], x=Axis("x"), y=SCORE)
    assert [(dot.label, dot.below) for dot in view.traces[0].dots] == [("a", False), ("b", True), ("", False)]


def test_only_kept_rounds_move_the_lines():
    result = climb(20, "cost").result
    named = {trace.series.name: trace.series.points for trace in round_chart(result).traces}
    assert [point[:2] for point in named["Test"]] == [(0, 0.70), (1, 0.77), (4, 0.85)]
    tried, adopted = (trace.series.points for trace in tradeoff_chart(result).traces)
    assert [point[:2] for point in adopted] == [(0.046, 0.72), (0.019, 0.80), (0.010, 0.87)]
    assert (adopted[1].detail, len(tried)) == ("claude-opus-5-5, low effort", 2)


def test_a_removed_line_that_looks_like_a_header():
    tones = [tone for tone, _ in diff_lines("--- a/x\n+++ b/x\n@@ -1 +1 @@\n--- rule\n+++ more\n same\n")]
    assert tones == ["muted", "muted", "muted", "bad", "good", ""]


def test_formats():
    assert [formats.points(gain) for gain in (0.071, -0.02, -0.0001, None)] == ["+7.1", "−2.0", "0.0", "–"]
    sums = [formats.dollars(amount) for amount in (0, 0.000123, 0.01, 0.046, 1234.5, None)]
    assert sums == ["$0.00", "$0.00012", "$0.01", "$0.046", "$1,234.50", "unknown"]
    assert [formats.duration(s) for s in (0.84, 59.99, 252, 3599.9)] == [
        "840 ms",
        "1 min 0 s",
        "4 min 12 s",
        "1 h 0 min",
    ]
    assert formats.interval(estimate(0.5, 0.001, 9), formats.ratio) == "0.499× to 0.501×"
    assert sentence("Raise `<a>` & <b>") == "Raise <code>&lt;a&gt;</code> &amp; &lt;b&gt;"


def test_the_results_of_sums_are_no_labels_but_numbered_classes_are():
    def cases(answers):
        return [Case(id=str(n), input=str(n), expected=answer) for n, answer in enumerate(answers)]

    assert label_reader(cases([*range(100, 140), *[2, 5, 10] * 20])) is None
    assert label_reader(cases([*range(40)] * 3))("7") == "7"
