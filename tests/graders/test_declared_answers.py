"""The answer that an output declares is found once, and then compared strictly."""

import json
import random
from fractions import Fraction

import pytest

from evalclimb.core.errors import BadInput, GraderFailed
from evalclimb.core.records import Answer
from support.grading import cases_of, grade, grade_of, grader_for

LETTERS = list("ABCDEFGHIJ")
BRACKETED = [f"({letter})" for letter in LETTERS]
QUEUES = ["billing", "shipping", "account"]
VERDICTS = ["correct", "incorrect"]


@pytest.mark.parametrize(
    ("labels", "output", "label"),
    [
        (BRACKETED, "(A) is out of order. So the answer is (B).", "(B)"),
        (BRACKETED, "(A) is out of order. So (B) is right.", "(B)"),
        (BRACKETED, "The answer is B", "(B)"),
        (BRACKETED, "(A) has 2 3 and (B) has 3 2. So the answer is neither.", None),
        (LETTERS, "Both A and B fail.\nANSWER: \\boxed{C}", "C"),
        (LETTERS, "Both A and B fail.\nANSWER: C) Lisbon", "C"),
        (LETTERS, "Answer: A\nWait, that ignores friction.\nFinal answer: D", "D"),
        (LETTERS, "The answer is (C). Option (A) is too small, and (B) too large.", "C"),
        (LETTERS, "The answer is (C) B cells", "C"),
        (LETTERS, "The answer is (D) both A and B", "D"),
        (LETTERS, "Answer: (b)", "B"),
        (LETTERS, "The correct option is **E**, unlike F.", "E"),
        (LETTERS, "A good choice would be C.", "C"),
        (LETTERS, "I think it is H.", "H"),
        (LETTERS, "Answer: I", "I"),
        (LETTERS, "B. Paris is not in Spain, as A says.", "B"),
        (LETTERS, "I don't know.", None),
        (LETTERS, "Answer: I’m not sure", None),
        (LETTERS, "A tricky one.", None),
        (LETTERS, "Answer: A or B", None),
        (LETTERS, "Answer: A, C", None),
        (LETTERS, "The answer is (A) Paris or (B) Rome.", None),
        (LETTERS, "\\boxed{A} or \\boxed{B}", None),
        (LETTERS, "The answer is not C.", None),
        (LETTERS, "Option B is wrong.", None),
        (LETTERS, "C looks likely.\nAnswer: none of them", None),
        (VERDICTS, "That is not entirely correct.", None),
        (VERDICTS, "I wouldn’t say that this is correct.", None),
        (VERDICTS, "It is only partially correct.", None),
        (VERDICTS, "It is not wrong, so it is correct.", "correct"),
        (LETTERS, "A is too low, B too high. #### C", "C"),
        (["yes", "no"], "So the answer (yes or no) is: No", "no"),
        (["True", "False"], "A = not False and True" + " = not False and True" * 40, None),
        (["yes", "no"], "In one sense the answer is yes. So the answer is: it depends.", None),
        (["yes", "no"], "The answer is yes. The answer is based on the second page.", "yes"),
        (["yes", "no"], "I have no idea.", None),
        (["yes", "no"], "Yes, there is no doubt.", "yes"),
        (["yes", "no"], "No it isn't.", "no"),
        (LETTERS, "I DON'T KNOW", None),
        (LETTERS, "Answer: N/A", None),
        (LETTERS, "B is irrelevant. Answer - C", "C"),
        (["yes", "no"], "No. The answer is in the second paragraph.", "no"),
        (QUEUES, "Category: billing\nAnswer: We will refund you.", "billing"),
        (QUEUES, "Billing - they paid twice for shipping.", "billing"),
        (QUEUES, "This is billing. Their account was charged twice.", "billing"),
        (QUEUES, "This is billing because the shipping fee came twice.", "billing"),
        (QUEUES, "This is billing. Or maybe shipping.", None),
        (QUEUES, 'Unlike {"label": "shipping"}.\nAnswer: billing', "billing"),
        (QUEUES, "Neither billing nor shipping.", None),
        (QUEUES, "The parcel did not come, so this is shipping.", "shipping"),
        (QUEUES, "billing\n\nThe charge on their account is wrong.", "billing"),
        (QUEUES, "Category: billing\nSecondary category: shipping", None),
        (QUEUES, "<think>Answer: shipping</think>billing", "billing"),
        (QUEUES, 'I filled in {name}. {"queue": "billing"}', "billing"),
    ],
)
def test_the_label_that_an_output_declares(labels, output, label):
    for expected in labels:
        found = grade_of("label", expected, output, labels)
        assert (found.score, found.extracted, found.answered) == (expected == label, label, label is not None)


@pytest.mark.parametrize(
    ("expected", "output"),
    [
        ("0.75", r"\boxed{\frac34}"),
        ("12500", r"\boxed{12,\!500}"),
        ("42000", "La réponse est 42 000."),
        ("12", "<think>The answer is 10? No.</think> There are 12 cups."),
        ("3000", "Answer: 3 × 10^3"),
        ("0.003", r"\boxed{3 \times 10^{-3}}"),
        ("2.5", "Answer: 2½"),
        ("2.5", r"\boxed{2\frac{1}{2}}"),
        ("-0.5", r"\boxed{-\dfrac{1}{2}}"),
        ("90", r"\boxed{90^\circ}"),
        ("5", r"\boxed{x = 5}"),
        ("5", r"\boxed{5 \text{ cm}^2}"),
        ("5", "It covers 5 m²."),
        ("5000", "Answer: $5k"),
        ("3", "The answer is three."),
        ("18", "Answer: After paying 3 dollars, she has 18 left."),
        ("18", "The answer is 18. I hope this answer is helpful."),
        ("18", "The answer is 18 - that is all."),
        ("18", "She earns $18/day."),
        ("18", "**Final answer:**\n\n$$\n18\n$$"),
        ("18", "- Total: 18"),
        ("18", "The total is 18 (9 x 2)."),
        ("18", "Result: 18\nConfidence: 90%"),
        ("18", 'The tool gave {"result": 9}.\nAnswer: 18'),
        ("-5", "The answer is negative 5."),
        ("1500000", "Answer: $1.5M"),
        ("18", "So \\boxed{18}. We check our answer: 18 / 2 = 9."),
        ("18", "Die Antwort ist 18, bei 9 Eiern."),
        ("18", "9 * 2 => 18"),
        ("18", "答案是18。"),
        ("(2.25)", "-2.25"),
        ("($1,200)", "Answer: -1200"),
        ("(2.25)", "(2.25)"),
        ("1 234,5", "1234.5"),
        ("1.234,50 €", "1234.5"),
        ("1'234.5", "1234.5"),
        ("0,125", "1/8"),
        ("18 dollars", "18"),
        (1e-7, "0.0000001"),
    ],
)
def test_a_right_number_passes(expected, output):
    assert grade_of("number", expected, output).score == 1


@pytest.mark.parametrize(
    "answer",
    [
        *(r"6\sqrt{3}", "6√3", "6 sqrt(3)", r"\sqrt{6}", "6 × 10^3", "6½", r"6\pi", "6π", "6^3", "6**3", "6³", "6x"),
        *("6 + 3i", "6 ± 3", "6:30", "3:06", "(6, 3)", "[3, 6]", "x > 6", r"x \le 6", r"\frac{6}{x}", r"\frac{\pi}{6}"),
        *(
            "6 or 3",
            "6 plus 3",
            "6 squared",
            "between 3 and 6",
            "6 and a half",
            "6 dozen",
            r"6.\overline{3}",
            "6-3",
            "6/3/2020",
            "6.3.1",
            "not 6",
            "less than 6",
            "3 * 6",
            "x^6",
            "6_3",
        ),
    ],
)
@pytest.mark.parametrize("frame", ["Answer: {}", "\\boxed{{{}}}", "It comes to {}.", "{}"])
def test_an_expression_is_none_of_its_numbers(frame, answer):
    assert [grade_of("number", expected, frame.format(answer)).score for expected in "63"] == [0, 0]


def test_a_factorial_is_told_from_an_exclamation():
    assert [grade_of("number", "5", output).score for output in ("\\boxed{5!}", "The answer is 5!")] == [0, 1]


@pytest.mark.parametrize(
    "expected",
    ["7:00", "(0, 4)", r"8\sqrt{3}", "2024-01-05", "3 or 4", "1, 2", "x > 5", "2x", "5!", "(3)", "2.25-", [1]],
)
def test_an_expected_that_is_not_one_number_is_refused(expected):
    with pytest.raises(BadInput, match=r"one number.*`math`.*`exact`"):
        grader_for("number", cases_of(expected))


@pytest.mark.parametrize("unclear", ["1,250", "1.250"])
def test_a_number_that_could_be_either_is_refused_beside_a_decimal_comma(unclear):
    grader_for("number", cases_of("2.5", unclear))
    with pytest.raises(BadInput, match=r"c1.*decimal comma"):
        grader_for("number", cases_of("2,5", unclear))


FRAMES = [
    "{}",
    "Answer: {}",
    "**Answer:** {}",
    "**Answer: {}**",
    "So the answer is {}.",
    "Final answer:\n{}",
    "Thus $\\boxed{{{}}}$.",
    "<answer>{}</answer>",
]


def declaring(rng, answer, decoy):
    """An output that declares one answer, among working and thinking that put forward another."""
    frame = rng.choice([*FRAMES, None])
    said = frame.format(answer) if frame else json.dumps({"why": f"not {decoy}", "answer": answer})
    working = rng.choice(["", f"First I tried {decoy}.\n", f"The answer is {decoy}? Let me check.\n\n"])
    thinking = rng.choice(["", f"<think>Answer: {decoy}</think>\n"])
    afterword = rng.choice(["", f"\n\nA common slip gives {decoy}."])
    return thinking + (said if frame == "{}" else working + said + afterword)


def spelt(rng, value):
    sign, size = rng.choice("-−") * (value < 0), abs(value)
    grouped = f"{float(size):,.2f}"
    whole, part = divmod(size, 1)
    return sign + rng.choice(
        [
            f"{float(size)}",
            f"{float(size):.10e}",
            f"{float(size) / 1000:.5f} \\times 10^{{3}}",
            f"{size.numerator}/{size.denominator}",
            f"\\frac{{{size.numerator}}}{{{size.denominator}}}",
            f"{whole}{dict(zip((0, 0.25, 0.5, 0.75), ('', '¼', '½', '¾'), strict=True))[part]}",
            f"\\${grouped}",
            f"{grouped} dollars",
            grouped.replace(",", rng.choice([" ", "\u202f", "'", "{,}", ",\\!", "\\,"])),
            grouped.replace(",", " ").replace(".", ","),
        ]
    )


@pytest.mark.slow
def test_any_spelling_of_a_number_passes_for_that_number_alone():
    rng = random.Random(0)
    for _ in range(1500):
        value = Fraction(rng.choice([-1, 1]) * rng.randint(1, 10 ** rng.randint(1, 7)), 4)
        decoy = int(value) + 7
        cases = cases_of(float(value), spelt(rng, value), decoy, float(-value), float(value * 10))
        grader, output = grader_for("number", cases), declaring(rng, spelt(rng, value), decoy)
        assert [grader.grade_sync(case, Answer(output)).score for case in cases] == [1, 1, 0, 0, 0], (cases[1], output)


@pytest.mark.parametrize("labels", [LETTERS, BRACKETED, QUEUES, ["True", "False"]])
def test_any_spelling_of_a_label_passes_for_that_label_alone(labels):
    rng, cases = random.Random(0), cases_of(*labels)
    grader = grader_for("label", cases)
    for _ in range(400):
        label, decoy = rng.sample(labels, 2)
        form = rng.choice(["{}", "({})", "**{}**", '"{}"', "[{}]", "\\text{{{}}}", "{}) the one that fits"])
        output = declaring(rng, form.format(label.strip("()")), decoy)
        assert [case.expected for case in cases if grader.grade_sync(case, Answer(output)).score] == [label], output


AFTER = {"after": "the answer is"}


@pytest.mark.parametrize(
    ("grader", "expected", "output", "score", "answered"),
    [
        ({"type": "exact", "field": "state"}, "ok", 'I filled in {name}. {"state": "ok"}', 1, True),
        ({"type": "exact", "field": "state"}, "ok", '{"state": "ok"} Next I set {"x": 1} and {y}.', 1, True),
        ({"type": "exact", "field": "state"}, "ok", 'Like {"state": "..."}, it is\n{"state": "ok"}', 1, True),
        ({"type": "exact", "field": "state"}, "ok", '{"state": "bad"} or {"state": "ok"}', 0, True),
        ({"type": "exact", "field": "state"}, "ok", '{"old": {"state": "ok"}, "state": "b', 0, False),
        ({"type": "exact", "field": "state"}, "ok", '<think>{"state": "ok"}</think>', 0, False),
        ({"type": "exact"} | AFTER, "] ]", "We need ] ] ]. So the answer is ] ].", 1, True),
        ({"type": "exact"} | AFTER, "] ]", "We need ] ]. So the answer is ] ] ].", 0, True),
        ({"type": "exact"} | AFTER, "] ]", "We need ] ].", 0, False),
        ({"type": "exact"} | AFTER, "U.S.", "The answer is: **U.S.**\n\nAnything else?", 1, True),
        ({"type": "exact", "after": "Answer:"}, "oak", "**Answer**: oak", 1, True),
        ({"type": "exact", "after": "Answer:"}, "a\nb", "Answer:\n```\na\nb\n```", 1, True),
        ({"type": "exact", "after": "<city>"}, "Rome", "<city>Rome</city> it is", 1, True),
        ({"type": "exact", "after": "\\boxed{"}, "x^{2}", "So $\\boxed{x^{2}}$.", 1, True),
        ({"type": "number", "after": "A:"}, "4", "A: 4\nSee the data: 5", 1, True),
        ({"type": "number", "field": "n"}, "4", '{"n": "4, from 8 halves"}', 1, True),
        ({"type": "label", "after": "Queue ->"}, "oak", "Answer: elm. Queue -> oak", 1, True),
        ({"type": "contains"} | AFTER, "oak", "Not oak. The answer is elm.", 0, True),
        ({"type": "regex"} | AFTER, "^oak", "Not elm. The answer is oak.", 1, True),
        ({"type": "json_schema", "schema": {"type": "array"}, "field": "a"}, None, 'So {"a": []}', 1, True),
        ({"type": "json_schema", "schema": {"type": "string"}, "field": "a"}, None, '{"a": "oak"}', 1, True),
        ({"type": "json_schema", "schema": {"type": "number"}, "field": "a"}, None, '{"a": "1"}', 0, True),
        ({"type": "json_schema", "schema": {"type": "array"}}, None, "<think>{</think>[]", 1, True),
        ("exact", "oak", "<think>elm?</think>\noak", 1, True),
        ("exact", "oak", "elm", 0, True),
        ("exact", "oak", "It has acorns. So the answer is oak.", 0, False),
        ("contains", "oak", "It is oak. Answer: elm", 1, True),
        ("contains", "oak", "<think>oak?</think>elm", 0, True),
        ("regex", "oak", "<thinking>oak?</thinking>elm", 0, True),
        ("number", "4", "2 + 2 = 4\nAnswer: I cannot tell", 0, False),
        ("number", "4", '{"answer": null, "steps": 4}', 0, False),
        ("number", "4", "5", 0, True),
        (["contains", "number"], "four 4", "I pass.", 0, False),
    ],
)
def test_where_the_answer_is_looked_for(grader, expected, output, score, answered):
    found = grade_of(grader, expected, output)
    assert (found.score, found.answered) == (score, answered)
    assert ("Could not find an answer" in found.reason) != answered


@pytest.mark.parametrize("kind", ["exact", "label", "number", "contains"])
@pytest.mark.parametrize("where", [{"after": "A:"}, {"after": "\\boxed{"}, {"field": "a.b"}, {"field": "a"} | AFTER])
def test_the_expected_answer_passes_wherever_it_is_looked_for(kind, where):
    cases = cases_of("12")
    grader = grader_for({"type": kind} | where, cases)
    assert grade(grader, cases[0], grader.ideal(cases[0])).score == 1


@pytest.mark.parametrize(
    ("never", "output", "score"),
    [
        ("can't help", "Sorry, I can’t help.", 0),
        ("can’t help", "Sorry, I can't\u00a0**help**.", 0),
        ("e-mail", "Send an e‑mail", 0),
        ("refund", "No ｒｅｆｕｎｄ", 0),
        ("refund", "No re\u00adfund", 0),
        ("—", "well-known", 1),
        ("’", "can't", 1),
        ("’", "can’t", 0),
    ],
)
def test_typography_does_not_defeat_a_ban(never, output, score):
    assert grade_of({"type": "contains", "never": never}, None, output).score == score


@pytest.mark.parametrize(("grader", "expected"), [("regex", ["a", "b"]), ("contains", {"a": 1}), ("number", {"a": 1})])
def test_an_expected_of_the_wrong_shape_is_refused(grader, expected):
    with pytest.raises(BadInput, match="cannot grade 1 case"):
        grader_for(grader, cases_of(expected))


OAK, ELM = ({"name": "search", "input": {"q": tree}} for tree in ("oak", "elm"))
BILLING = {"name": "Skill", "input": {"skill": "billing"}}


@pytest.mark.parametrize(
    ("expected", "calls", "score"),
    [
        ([OAK, OAK], [OAK], 0),
        ([OAK, OAK], [OAK, OAK], 1),
        (["search", OAK], [OAK], 0),
        (["search", OAK], [OAK, ELM], 1),
        ("billing", [BILLING], 1),
        ("billing", [{"name": "Skill", "input": {"skill": "support:billing"}}], 1),
        ({"name": "skill", "input": {"name": "billing"}}, [BILLING], 1),
        ("refunds", [BILLING], 0),
        ("none", [BILLING], 0),
        ("none", [OAK], 1),
    ],
)
def test_each_expected_call_needs_a_call_of_its_own(expected, calls, score):
    assert (
        grade_of({"type": "tool_call", "only": "skill"}, expected, Answer("", tool_calls=tuple(calls))).score == score
    )


@pytest.mark.parametrize("first", [{}, {"additionalProperties": False}])
def test_a_runaway_pattern_for_keys_costs_one_grade(first, monkeypatch):
    monkeypatch.setattr("evalclimb.graders.code.regex._PATTERN_SECONDS", 0.05)
    grader = {"type": "json_schema", "schema": first | {"patternProperties": {"^(a|a)+$": {"type": "number"}}}}
    outputs = ('{"aa": 1}', '{"aa": "1"}', '{"b": 1}')
    assert [grade_of(grader, None, output).score for output in outputs] == [1, 0, not first]
    with pytest.raises(GraderFailed, match="took over"):
        grade_of(grader, None, json.dumps({"a" * 60 + "!": 1}))


@pytest.mark.parametrize(
    ("grader", "released"),
    [
        ("exact", "5a2cb9294cb45122"),
        ("label", "18938b8d0fb7a829"),
        ("number", "165be04845ad68a5"),
        ("contains", "6461d4f3d27fee0f"),
        ("regex", "ac55c8aa99fb1605"),
        ("tool_call", "639f23610cb60dee"),
        ({"type": "json_schema", "schema": {"type": "object"}}, "5a08a8a0af10dcc0"),
    ],
)
def test_a_new_option_leaves_the_fingerprints_of_the_first_release(grader, released):
    assert grader_for(grader, cases_of("1")).fingerprint == released
