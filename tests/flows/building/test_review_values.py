"""What the user types in a review is what is saved: through its commands and the files."""

import json
import random

import pytest

from evalclimb.core.errors import BadInput
from evalclimb.core.settings.cases import Source
from evalclimb.datasets.candidates import Candidate
from evalclimb.datasets.cases import read_cases
from evalclimb.datasets.draft import Draft, ProductionShare, carried_over
from evalclimb.datasets.label_set import NewLabel, label_set
from evalclimb.datasets.progress import InterviewProgress
from evalclimb.datasets.revising import holds_private, revise
from evalclimb.tasks.interview.eval_files import json_lines
from support.values import exactly, values


def draft_of(*expected):
    return Draft(candidates=[Candidate(f"input {n}", expected=value) for n, value in enumerate(expected)])


def saved(draft, folder):
    """The expected answers after an interrupted interview, and then the cases file."""
    resumed = InterviewProgress.model_validate(
        json.loads(json.dumps(InterviewProgress(draft=draft).model_dump(mode="json")))
    ).draft
    (folder / "cases.jsonl").write_bytes(json_lines(resumed.rows).encode())
    return [exactly(case.expected) for case in read_cases(Source(path="cases.jsonl"), folder)]


def test_any_value_replaces_any_other_unchanged(tmp_path):
    new = values(400)
    old = draft_of(*random.Random(1).sample(new, len(new)))
    line = "; ".join(f"expect {n} := {json.dumps(value, ensure_ascii=n % 2)}" for n, value in enumerate(new, 1))
    revised = carried_over(old, revise(old, line)[0], old)
    assert saved(revised, tmp_path) == list(map(exactly, new))


@pytest.mark.parametrize(
    ("old", "typed", "new"),
    [
        ("x", '"  a; b "', "  a; b "),
        ("x", r'"C:\new \"x\" \\"', 'C:\\new "x" \\'),
        ("x", """'it'"'"'s'""", "it's"),
        ("x", r"""it's  \frac{1}{2}, isn't it "now" """, r'''it's  \frac{1}{2}, isn't it "now"'''),
        ("x", '"a" "b"', "a b"),
        ("x", '"two\n  lines"', "two\n  lines"),
        ("x", "42", "42"),
        ("x", "[EMAIL_1]", "[EMAIL_1]"),
        ("x", '{"any_of": ["a; b", 1]}', {"any_of": ["a; b", 1]}),
        ({"a": 1}, """'{"a": 2}'""", {"a": 2}),
        ({"any_of": ["a"]}, "billing", "billing"),
        (41, "42", 42),
        (41, '"42"', "42"),
        (41, "007", "007"),
        (True, "false", False),
        (1, ":= true", True),
    ],
)
def test_what_is_typed_by_hand(old, typed, new):
    revised, approved = revise(draft_of(old), f"expect 1 {typed}; approve")
    assert approved and exactly(revised.kept[0].expected) == exactly(new) and revised.differs_from(draft_of(old))


@pytest.mark.parametrize(
    "line",
    [
        *('expect 1 {"a": 2', """expect 1 '{"a": 2'""", "expect 1 := billing", "expect 1 := NaN", "expect 1 := 1e999"),
        *('expect 1 := "\\ud800"', "expect 1 :=", 'expect 1 "open', "edit 1 := 5", 'edit 1 " "', "add a b c"),
    ],
)
def test_a_value_that_cannot_be_kept_is_refused(line):
    with pytest.raises(BadInput):
        revise(draft_of({"a": 1}), line)


def test_accept_does_not_bring_back_an_answer_that_was_cleared():
    draft = Draft(candidates=[Candidate("a", suggested="wrong"), Candidate("b", suggested="right")])
    assert [one.expected for one in revise(draft, "expect 1 := null\naccept")[0].kept] == [None, "right"]


def test_adding_an_input_that_is_there_keeps_the_answer_given():
    assert revise(draft_of("old"), 'drop 1; add "input 0" := 5')[0].kept == draft_of(5).kept


def test_an_edit_stays_with_its_case_when_inputs_differ_only_in_placeholders():
    old = Draft(candidates=[Candidate(f"I am [EMAIL_{n}]", expected=str(n)) for n in (1, 2)])
    assert [one.expected for one in carried_over(old, revise(old, "expect 2 z")[0], old).kept] == ["1", "z"]


QUEUES = draft_of(*["billing", "shipping"] * 4, "returns")


@pytest.mark.parametrize("only_typos", [False, True])
@pytest.mark.parametrize(
    "line", ["expect 1 biling", "expect 1 Billing", 'add "new" shiping', 'expect 1 {"any_of": ["billing", "retruns"]}']
)
def test_a_typo_does_not_become_a_label(line, only_typos):
    with pytest.raises(NewLabel) as refused:
        revise(QUEUES, line, only_typos)
    assert "Did you mean" in refused.value.detail and "billing" not in str(refused.value)


def test_a_new_label_takes_a_command_of_its_own_except_in_a_flag():
    with pytest.raises(NewLabel):
        revise(QUEUES, "expect 1 legal")
    assert revise(QUEUES, "label legal; expect 1 legal")[0].kept[0].expected == "legal"
    assert "legal" in label_set(revise(QUEUES, "expect 1 legal", only_typos=True)[0])
    with pytest.raises(BadInput, match="capitals"):
        revise(QUEUES, "label Billing")


def test_a_label_outlasts_its_last_case_and_a_new_sample():
    revised = carried_over(QUEUES, revise(QUEUES, "expect 9 billing; label legal")[0], QUEUES)
    assert label_set(revised) == ["billing", "legal", "returns", "shipping"]


def test_labels_include_those_that_the_sample_missed_and_numbers_and_prose_are_none():
    shares = [ProductionShare(facet="answer", value=name, production=0.3) for name in ("a", "b", "c")]
    assert label_set(draft_of("a", "b").model_copy(update={"production": shares})) == ["a", "b", "c"]
    for answers in (["12", "$7"] * 5, [1, 2] * 5, ["a reply of more than six words in all"] * 9, list("abcdefghi")):
        assert label_set(draft_of(*answers)) == []


@pytest.mark.parametrize(
    "given", ['[{"role": "user"}]', '[{"role": "user", "content": " "}]', '{"scenario": ""}', "[]", "{}"]
)
def test_an_input_that_no_app_could_get_is_refused(given):
    with pytest.raises(BadInput):
        revise(draft_of("x"), f"edit 1 := {given}")


def test_tags_are_set_and_cleared():
    tagged = revise(draft_of("x", "y"), 'tag 1-2 "angry, long"; tag 2 ""')[0]
    assert [one.tags for one in tagged.kept] == [("angry", "long"), ()]


def test_a_private_value_that_is_typed_is_flagged_and_can_be_replaced():
    draft = Draft(candidates=[Candidate("I am [EMAIL_1]")], redacted={"EMAIL": 1})
    typed = revise(draft, 'add "write to jo@gmail.com"')[0]
    assert [holds_private(typed, one) for one in typed.kept] == [False, True]
    redacted = revise(typed, "redact 2")[0]
    assert redacted.kept[1].input == "write to [EMAIL_2]" and redacted.redacted == {"EMAIL": 2}
    assert "jo@gmail.com" not in redacted.model_dump_json() and not holds_private(redacted, redacted.kept[1])
