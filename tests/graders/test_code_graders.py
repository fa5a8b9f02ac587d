import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from evalclimb.core.errors import BadInput, GraderFailed
from evalclimb.core.records import Answer
from support.grading import cases_of, grade, grade_of, grader_for

LABELS = ["billing", "shipping", "account", "card_arrival", "card", "not_spam", "spam", "reverted_payment?"]


@pytest.mark.parametrize(
    ("grader", "message"),
    [
        ({"type": "lable"}, "Did you mean `label`"),
        ({"type": "llm-rubric"}, "Did you mean `rubric`"),
        ({"type": "label", "lables": []}, "Did you mean `labels`"),
        (["exact", {"type": "regex", "patern": "x"}], "Did you mean `pattern`"),
        ({"pattern": "x"}, "needs a `type`"),
        ([], "empty list"),
        ({"type": "rubric", "scale": 5}, "true or false"),
    ],
)
def test_a_mistake_in_the_settings_gets_one_message_with_the_fix(grader, message):
    with pytest.raises(ValidationError) as raised:
        grader_for(grader, cases_of("a"))
    (error,) = raised.value.errors()
    assert message in error["msg"]


@pytest.mark.parametrize(
    ("grader", "expected", "message"),
    [
        ("exact", None, r"1 case \(c0\).*`expected`"),
        ("label", ["a", "b"], "one label"),
        ({"type": "label", "labels": ["a", "b"]}, "c", r"one of the grader's `labels` \(a, b\)"),
        ("number", "many", "one number"),
        ("contains", " ", "text to look for"),
        ({"type": "regex", "pattern": "(a"}, None, "not a regular expression"),
        ("regex", "[a", "case c0.*not a regular expression"),
        ({"type": "json_schema", "schema": {"type": "thing"}}, None, "not a JSON Schema"),
        ({"type": "json_schema", "schema": {"queue": "string"}}, None, "would accept anything"),
        ({"type": "json_schema", "schema": "gone.json"}, None, "gone.json"),
        ("tool_call", None, "nothing to look for"),
        ("tool_call", {"name": "a", "arguments": {}}, "name, input"),
    ],
)
def test_what_cannot_work_is_refused_when_the_grader_is_built(grader, expected, message):
    with pytest.raises(BadInput, match=message):
        grader_for(grader, cases_of(expected))


@pytest.mark.parametrize(
    ("expected", "output", "score"),
    [
        ("oak", " oak\n", 1),
        ("oak", "Oak", 0),
        ("007", "7", 0),
        ("1.10", "1.1", 0),
        (7, "7", 1),
        ("caf\u00e9", "cafe\u0301", 1),
        ("a\nb", "a\r\nb", 1),
        ({"a": 1, "b": [2]}, '```json\n{"b": [2], "a": 1}\n```', 1),
        ('{"cm":4}', '{"cm": 4}', 1),
        ({"a": 1}, '{"a": true}', 0),
        ("", "", 1),
    ],
)
def test_exact(expected, output, score):
    assert grade_of("exact", expected, output).score == score


def test_a_field_is_graded_against_the_same_field_of_the_expected_object():
    grader = {"type": "exact", "field": "ticket.queue", "ignore_case": True}
    assert (
        grade_of(grader, {"ticket": {"queue": "returns"}}, 'Here: {"ticket": {"queue": "Returns", "n": 1}}').score == 1
    )
    assert grade_of(grader, "returns", "returns").score == 0


@pytest.mark.parametrize(
    ("output", "label"),
    [
        ("billing", "billing"),
        ("**Billing.**", "billing"),
        ("This one is about Card Arrival, I think.", "card_arrival"),
        ("not spam", "not_spam"),
        ("reverted payment", "reverted_payment?"),
        ('{"queue":"billing"}', "billing"),
        ('```json\n{"why": "shipping is fine", "bucket": "billing"}\n```', "billing"),
        ('{"result": {"label": "billing"}, "runner_up": "shipping"}', "billing"),
        ("Could be shipping or billing.\nAnswer: billing", "billing"),
        ("**Category:** billing\n\nThe charge on their account is wrong.", "billing"),
        ("It mentions shipping. <label>billing</label>", "billing"),
        ("It is not shipping, it is billing", "billing"),
        ("类别是billing。", "billing"),
        ("billing or shipping", None),
        ("billing, shipping", None),
        ("billing/shipping", None),
        ("billing\nshipping", None),
        ("billing\nshipping, account", None),
        ("Answer: billing\nOr maybe shipping.", None),
        ("Answer: billing or shipping", None),
        ("Either shipping or\nbilling", None),
        ("Could be shipping, or the answer is billing", None),
        ('{"label": ["billing", "shipping"]}', None),
        ('{"label": "billing"}\n{"label": "shipping"}', None),
        ('```json\n{"label": "shipping"}\n```\nor\n```json\n{"label": "billing"}\n```', None),
        ('{"label": "billing"} or maybe shipping', None),
        ('{"label": "unsure", "why": "smells of billing"}', None),
        ("This is not billing", None),
        ("rebilling", None),
        ("", None),
    ],
)
def test_label_finds_the_one_label_that_an_output_commits_to(output, label):
    for expected in {"billing", "shipping", label or "billing"}:
        found = grade_of("label", expected, output, LABELS)
        assert (found.score, found.extracted) == (expected == label, label)


@pytest.mark.parametrize(
    ("labels", "output", "label"),
    [
        (["A", "B"], "It is a close call, but B", "B"),
        (["C", "C++", "C#"], "Written in C++.", "C++"),
        ([1, 10, -1], "I give it -1", "-1"),
        ([1, 5], "1.5", None),
        ([True, False], "True", "true"),
        (["退款", "物流"], "这是退款问题", "退款"),
    ],
)
def test_labels_that_look_alike_are_told_apart(labels, output, label):
    assert grade_of("label", labels[0], output, labels).extracted == label


@pytest.mark.parametrize(
    ("expected", "output", "score"),
    [
        ("8", "48", 0),
        ("-2", "2", 0),
        ("2", "-2", 0),
        ("1700", "Total: ($1,700.00)!", 1),
        (1700, "1.7e3", 1),
        ("-5", "The balance is -$5.", 1),
        ("-5", "−5", 1),
        ("3", "10-3", 0),
        ("0.5", "1/2", 1),
        ("1.5", r"So $\boxed{\frac{3}{2}}$ after 2 steps", 1),
        ("0.25", "25%", 1),
        ("25", "25 percent", 1),
        ("0.5", ".5", 1),
        ("3.5", "3,5", 1),
        ("100000", "1,00,000", 1),
        ("2", "2 million", 0),
        ("18", "The answer is 18, from 9 eggs at 2 each.", 1),
        ("18", "Answer: 9 * 2 = 18", 1),
        ("18", "She makes **$18** from 9 eggs.", 1),
        ("18", "#### 1. Setup\nIt comes to 18", 1),
        ("18", '{"answer": 18, "steps": 3}', 1),
        ("12", "12 m^2 of CO2", 1),
        ("9", "8 or 9", 0),
        ("8", "Answer: 8 or maybe 9", 0),
        ("9", "about 8-9", 0),
        ("9", "The price rose from 8 to 9", 1),
        ("10", "First 16 - 6 = 10.\n#### 10", 1),
        ("Two and two.\n#### 4", "4", 1),
        ("12345678901234567890123456789012", "12345678901234567890123456789013", 0),
        ("3", "3" * 100_000, 0),
        ("0", "I don't know.", 0),
    ],
    ids=lambda value: str(value)[:30],
)
def test_number(expected, output, score):
    assert grade_of("number", expected, output).score == score


def test_number_options():
    assert grade_of({"type": "number", "after": "A:"}, "18", "9 * 2 = 18").score == 0
    assert grade_of({"type": "number", "after": "A:"}, "18", "A: 18\nfrom 9").extracted == "18"
    assert grade_of({"type": "number", "tolerance": 0.1}, "0.3", "0.4").score == 1
    assert grade_of({"type": "number", "relative_tolerance": 0.01}, "200", "203").score == 0


@pytest.mark.parametrize(
    ("grader", "expected", "output", "score"),
    [
        ("contains", "Paris", "It is PARIS.", 1),
        ("contains", ["30 days", "receipt"], "Within 30\ndays.", 0),
        ("contains", ["30 days", "receipt"], "Within 30\ndays, with receipts.", 1),
        ("contains", "8", "48, or 8.5", 0),
        ({"type": "contains", "text": "sorry", "never": "refund"}, None, "Sorry, no refunds", 0),
        ({"type": "contains", "never": "refund"}, "sorry", "Go away", 0),
        ({"type": "contains", "never": "refund"}, "sorry", "Sorry", 1),
        ({"type": "regex", "pattern": r"^ORD-\d+$"}, None, "ORD-12\n", 1),
        ("regex", r"^\d+$", "12a", 0),
    ],
)
def test_contains_and_regex(grader, expected, output, score):
    assert grade_of(grader, expected, output).score == score


def test_json_schema_says_where_an_output_goes_wrong():
    shape = {"type": "object", "required": ["n"], "properties": {"n": {"type": "number"}}}
    grader = {"type": "json_schema", "schema": shape}
    assert grade_of(grader, None, '```json\n{"n": 1}\n```').score == 1
    assert "$.n" in grade_of(grader, None, '{"n": "1"}').reason
    for output in ('{"n": NaN}', 'Sure: {"n": 1}', "", "[" * 100_000):
        assert grade_of(grader, None, output).score == 0


def test_a_schema_that_refers_outside_itself_is_refused():
    with pytest.raises(BadInput, match=r"other\.json"):
        grader_for({"type": "json_schema", "schema": {"items": {"$ref": "other.json"}}}, cases_of(None))
    inside = {"$defs": {"n": {"type": "number"}}, "items": {"$ref": "#/$defs/n"}}
    assert grade_of({"type": "json_schema", "schema": inside}, None, '["x"]').score == 0


PDF, SHEETS = ({"name": "skill", "input": {"name": name}} for name in ("pdf", "sheets"))
SEARCH = {"name": "search", "input": {"q": "oak", "n": 3}}
READ = {"name": "read", "input": {}}


@pytest.mark.parametrize(
    ("expected", "calls", "score", "fired"),
    [
        ("pdf", [READ, PDF], 1, "pdf"),
        ("pdf", [SHEETS], 0, "sheets"),
        ("pdf", [PDF, SHEETS], 0, "pdf, sheets"),
        ("pdf", [], 0, "none"),
        (PDF, [PDF], 1, "pdf"),
        ({"skill": "pdf"}, [PDF], 1, "pdf"),
        (["pdf", "search"], [SEARCH, PDF], 1, "pdf, search"),
        ({"name": "search", "input": {"q": "oak"}}, [SEARCH], 1, "search"),
        ({"tool": "search", "input": {"q": "elm"}}, [SEARCH], 0, "search"),
        ({"tool": "search", "name": "Ann"}, [SEARCH], 1, "search"),
        ("none", [], 1, "none"),
        ("none", [READ], 0, "read"),
        ([], [PDF], 0, "pdf"),
        (None, [PDF], 0, "pdf"),
        ("none", [{"name": "skill", "input": {"name": "slides"}}], 0, "slides"),
    ],
)
def test_tool_call(expected, calls, score, fired):
    found = grade_of("tool_call", expected, Answer("I used pdf", tool_calls=tuple(calls)), ["pdf", "sheets", "search"])
    assert (found.score, found.extracted) == (score, fired)


def test_a_call_with_a_wrong_argument_is_told_by_that_argument():
    same = {"passengers": ["Ann Lee"] * 100}
    wanted = {"name": "book", "input": same | {"bags": 1, "cabin": "economy"}}
    calls = ({"name": "book", "input": {}}, {"name": "book", "input": same | {"bags": "1"}})
    assert grade_of("tool_call", [wanted], Answer("", tool_calls=calls)).reason == (
        'In the call of `book`, `bags` was `"1"`, and should be `1`; `cabin` was missing, and should be `"economy"`.'
    )
    twice = grade_of("tool_call", ["book", "book"], Answer("", tool_calls=calls[:1]))
    assert twice.reason == "Expected another call of `book`. The app called `book`."


def test_only_the_listed_tools_count_against_a_case_that_should_not_fire():
    grader = {"type": "tool_call", "only": "skill"}
    assert grade_of(grader, "none", Answer("", tool_calls=(READ,))).score == 1
    assert grade_of(grader, "none", Answer("", tool_calls=(READ, PDF))).score == 0


def test_combined_graders_must_all_hold():
    graders = [{"type": "json_schema", "schema": {"required": ["why"]}}, "label"]
    assert grade_of(graders, "a", '{"label": "a", "why": ""}', ["b"]).score == 1
    found = grade_of(graders, "a", '{"label": "a"}', ["b"])
    assert (found.score, found.extracted) == (0, "a")
    assert "why" in found.reason


def test_the_fingerprint_changes_only_when_a_grade_could():
    def of(grader, *expected):
        return grader_for(grader, cases_of(*expected)).fingerprint

    for grader in ("exact", "number", "contains", "regex"):
        assert of(grader, "1") == of(grader, "1", "2")
    assert of("label", "a", "b") == of("label", "b", "a", "b") != of("label", "a", "b", "c")
    assert of("exact", "a") != of({"type": "exact", "ignore_case": True}, "a") != of("contains", "a")
    assert of(["exact"], "a") == of("exact", "a")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text(alphabet='019.,-/%eE$*\\{}[]":ab \n#İ٣²', max_size=25))
def test_no_output_crashes_a_code_grader(output):
    cases = cases_of("1", "9")
    grader = grader_for(["exact", "label", "number", "contains", "regex"], cases)
    assert grade(grader, cases[0], output).score in (0, 1)


RUNAWAY = "^(a|a)+$"


@pytest.mark.parametrize(
    "grader",
    [{"type": "regex", "pattern": RUNAWAY}, {"type": "json_schema", "schema": {"type": "string", "pattern": RUNAWAY}}],
)
def test_a_runaway_pattern_costs_one_grade(grader, monkeypatch):
    monkeypatch.setattr("evalclimb.graders.code.regex._PATTERN_SECONDS", 0.05)
    quote = str if grader["type"] == "regex" else '"{}"'.format
    assert [grade_of(grader, None, quote(text)).score for text in ("aa", "ab")] == [1, 0]
    with pytest.raises(GraderFailed, match="took over"):
        grade_of(grader, None, quote("a" * 60 + "!"))


def test_a_refused_expected_is_quoted_in_the_detail_alone():
    with pytest.raises(BadInput, match="with a space after any letters") as refusal:
        grader_for({"type": "number", "field": "total"}, cases_of({"total": "RM1.00"}, {"total": "RM 3.90"}))
    assert refusal.value.detail.endswith(" has `RM1.00`.") and "RM" not in str(refusal.value)


def test_only_weights_that_matter_are_described():
    even, uneven = (grader_for({"type": "fields", "weights": {"a": n}}, cases_of({"a": 1, "b": 2})) for n in (1, 3))
    assert "weight" not in even.description
    assert "except `a` 3" in uneven.description and "weighted share" in uneven.description
