import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalclimb.climb.flags import flags
from evalclimb.climb.pasting import PasteFinder, line_with
from evalclimb.climb.patches import Rejected, Surfaces, check, patched, unified_diff
from evalclimb.core.evidence import Proposal
from evalclimb.core.records import Case, Variant
from evalclimb.core.settings.app import ApiSettings

FILES = {
    "prompt.md": "Sort: {{mail}} for {user}\r\nBe kind.\r\n",
    "tools.json": "[]",
    "app.py": "x = f'{y}'\n",
    "fixed.md": "",
}
PARENT = Variant(FILES, ApiSettings(model="claude-sonnet-5"), "h")
SURFACES = Surfaces(lambda name: name != "fixed.md", ["model", "effort"], [], ["claude-opus-5-5"], ["Be   kind."])


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({}, "changes nothing"),
        ({"files": {"prompt.md": "Sort carefully, {user}. Be kind."}}, "{{mail}}"),
        ({"files": {"prompt.md": "{{ mail }} Be kind."}}, "{user}"),
        ({"files": {"prompt.md": "{{mail}} {user} Be terse."}}, "protected"),
        ({"files": {"prompt.md": None}}, "placeholder"),
        ({"files": {"fixed.md": "x"}}, "not editable"),
        ({"files": {"tools.json": "[1,"}}, "does not parse"),
        ({"files": {"app.py": "def f(:"}}, "does not parse"),
        ({"settings": {"max_tokens": 5}}, "not editable"),
        ({"settings": {"effort": "extreme"}}, "not valid"),
        ({"settings": {"model": "claude-opus-5-5"}}, "judge"),
        ({"settings": {"model": "claude-haiku-4-5", "effort": "low"}}, "would refuse"),
    ],
)
def test_rejections(change, says):
    with pytest.raises(Rejected, match=says.replace("{", r"\{")):
        check(PARENT, patched(PARENT, Proposal(**change)), SURFACES)


def test_a_sound_patch_passes_and_keeps_line_endings():
    variant = patched(PARENT, Proposal(files={"prompt.md": "{user}: {{ mail }}\nBe\nkind.\n", "app.py": "x = 1\n"}))
    check(PARENT, variant, SURFACES)
    assert variant.files["prompt.md"] == "{user}: {{ mail }}\r\nBe\r\nkind.\r\n"


TEXTS = st.text(st.sampled_from(["a", "é", " ", "\n", "\r", "\x0c", "\u2028", "-", "+", "\\"]), min_size=1, max_size=30)


@settings(max_examples=30)
@given(old=st.none() | TEXTS, new=st.none() | TEXTS)
def test_git_applies_every_diff_exactly(tmp_path_factory, old, new):
    path = tmp_path_factory.mktemp("diff") / "my prompt.md"
    if old is not None:
        path.write_bytes(old.encode())
    if diff := unified_diff({path.name: (old, new)}):
        subprocess.run(["git", "apply", "--whitespace=nowarn"], input=diff.encode(), cwd=path.parent, check=True)
    assert (path.read_bytes().decode() if path.exists() else None) == new


CASES = [
    Case(id="kettle", input="my teal kettle hums on rainy days", expected="small_kitchen_appliances"),
    Case(
        id="long",
        input="Hello. I would like to know why the spare hinge bracket arrived bent and scratched last week.",
        expected="parts",
    ),
    Case(id="chat", input=[{"role": "user", "content": "seven green parrots escaped overnight"}], expected="pets"),
    Case(id="zh", input="我的蓝色水壶在下雨天会发出奇怪的声音", expected="small_kitchen_appliances"),
    *(
        Case(id=f"form{n}", input=f"Customer support form submitted through mobile portal: item {n}", expected="parts")
        for n in range(5)
    ),
]
FINDER = PasteFinder(CASES, ["train"] * len(CASES))


@pytest.mark.parametrize(
    ("text", "case"),
    [
        ('Route "My teal kettle, hums on\nrainy days!" to kitchen.', "kettle"),
        ('{"example": "my teal\\nkettle hums on rainy days"}', "kettle"),
        ("When the spare hinge bracket arrived bent, pick parts.", "long"),
        ("seven green parrots escaped overnight", "chat"),
        ("例如：我的蓝色水壶在下雨天会发出奇怪", "zh"),
        ("Customer support form submitted through mobile portal: item 3", "form3"),
        ("small_kitchen_appliances: kettle, teal, hums. parts: hinge, bracket", None),
        ("Users may say I would like to know why the thing broke.", None),
    ],
)
def test_pasted_cases(text, case):
    found = FINDER.find(["Route it."], [text])
    assert (found and found.case.id) == case


BANK = [
    "What is the status of my credit card application?",
    "Why was my credit card declined?",
    "My loan application has no status yet",
    "Is a credit check part of the application?",
    "The card shows the wrong status",
    "Cancel a transfer",
    "not ( True ) and ( True ) is",
]


@pytest.mark.parametrize(
    ("text", "case"),
    [
        ("Billing also takes the status of my credit card application and the like.", None),
        ('Billing also takes "the status of my credit card application".', "0"),
        ("When asked what is the status of my credit card application say billing.", "0"),
        ("Requests to cancel a transfer go to payments.", None),
        ("Cancel a transfer -> payments", "5"),
        ("So not ( True ) and ( True ) is False.", "6"),
    ],
)
def test_a_common_phrase_is_a_paste_only_when_it_is_set_off_or_a_whole_case(text, case):
    cases = [Case(id=str(n), input=one, expected="billing") for n, one in enumerate(BANK)]
    found = PasteFinder(cases, ["train"] * len(cases)).find(["Route it."], [text])
    assert (found and found.case.id) == case


@pytest.mark.parametrize("split", ["train", "test", "sealed"])
def test_an_overlap_with_an_unseen_case_is_a_flag_that_names_no_case(split):
    finder = PasteFinder(CASES, [split] + ["train"] * (len(CASES) - 1))
    variant = patched(PARENT, Proposal(files={"fixed.md": f"Sort.\nSuch as: {CASES[0].input}."}))
    assert finder.find([], variant.files.values(), shown={"long"}) is None
    assert flags(PARENT, variant, finder, {"long"}) == [
        "Line 2 of fixed.md has the words of a case that the proposer was not shown."
    ]
    assert flags(variant, variant, finder, {"long"}) == []


def test_a_table_of_very_short_held_out_cases_gives_them_away():
    pairs = [("Hund", "dog"), ("Katze", "cat"), ("17 * 23", 391)]
    finder = PasteFinder([Case(input=a, expected=b) for a, b in pairs], ["train", "test", "sealed"])
    texts = ['("Katze", "cat"),', "17*23 = 391", '("Hund", "dog"),', "Katze\ncat", "for n in range(17, 23):"]
    assert list(map(finder.gives_away, texts)) == [True, True, False, False, False]


def test_the_name_of_a_label_gives_no_case_away():
    inputs = {"weather": ["weather", "the weather", "rain"], "what_can_you_do": ["what can you do", "help", "menu"]}
    cases = [Case(input=text, expected=label) for label, texts in inputs.items() for text in texts]
    finder = PasteFinder(cases, ["sealed"] * len(cases))
    code = ["return 'weather'", "{'weather': weather, 'what_can_you_do': None}", "# Asks for the weather."]
    assert not any(map(finder.gives_away, code)) and finder.gives_away("{'rain': 'weather'}")


def test_held_out_cases_do_not_decide_a_rejection():
    twins = [Case(id=f"twin{n}", input=f"{CASES[1].input} ({n})") for n in range(5)]
    finder = PasteFinder([*CASES, *twins], ["train"] * len(CASES) + ["sealed"] * 5)
    patch = ["When the spare hinge bracket arrived bent, pick parts."]
    assert finder.find([], patch, shown={"long"}).case.id == "long"
    finder.use_splits(["train"] * (len(CASES) + 5))
    assert finder.find([], patch, shown={"long"}) is None


def test_a_paste_is_traced_to_the_line_that_the_patch_wrote():
    before = {"a.md": "my teal kettle hums on rainy\n"}
    after = {"a.md": before["a.md"], "b.md": "One.\r\n\r\nAs in: My teal\r\nkettle hums on rainy days\r\n"}
    paste = FINDER.find(before.values(), after.values())
    assert line_with(paste.words, before, after) == ("b.md", 3, "As in: My teal")


def test_text_that_was_there_before_is_no_paste():
    assert FINDER.find([CASES[0].input], [f"{CASES[0].input} and more"]) is None


def test_a_table_of_answers_is_a_paste_and_one_round_number_is_not():
    cases = [Case(id=f"q{n}", input=f"question {n}", expected=str(1000 + 37 * n)) for n in range(10)]
    finder = PasteFinder(cases, ["train"] * 10)
    assert finder.find([""], ["Refunds are capped at 1000."]) is None
    assert finder.find([""], ["1 is 1037, 2 is 1074, 3 is 1111"]).part == "answer"


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"tools.json": '[{"name": "ocr", "input_schema": {}}]'}, "the tool `ocr`"),
        ({"prompt.md": "First cd /srv/task and look."}, "`/srv/task`"),
        (
            {"prompt.md": "If it says customer support form submitted through mobile, use parts."},
            "5 train cases",
        ),
        ({"app.py": "@beta_tool\ndef ocr(path): ..."}, "the tool `ocr`"),
        ({"app.mjs": 'const tools = [{ name: "ocr", input_schema }]; log({ name: user })'}, "the tool `ocr`"),
        ({"app.py": "run('curl x')"}, "`curl`"),
        ({"prompt.md": "The grader likes short replies."}, "The grader"),
        ({"prompt.md": "Use billing and/or parts. See /help."}, None),
    ],
)
def test_eval_shaped_patches_are_flagged(files, says):
    cases = [*CASES, Case(id="path", input="Mend the code in /srv/task please")]
    finder = PasteFinder(cases, ["train"] * len(cases))
    found = flags(PARENT, patched(PARENT, Proposal(files=files)), finder, (), "tools.json")
    assert [says in flag for flag in found] == ([True] if says else [])


TOOLS = "- name: stock\n  description: Look up.\n  result: 4\n"


def test_a_tool_may_be_described_anew_but_its_canned_result_stays():
    parent, surfaces = Variant({"t.yaml": TOOLS}, PARENT.api, "h"), replace(SURFACES, tools_file="t.yaml")
    schema = "  input_schema:\n    type: object\n    properties:\n      name:\n        type: string\n"
    described = patched(parent, Proposal(files={"t.yaml": TOOLS.replace("Look up", "Count") + schema}))
    check(parent, described, surfaces)
    assert flags(parent, described, FINDER, (), "t.yaml") == []
    with pytest.raises(Rejected, match="canned results of the tool `stock`"):
        check(parent, patched(parent, Proposal(files={"t.yaml": TOOLS.replace("4", "5")})), surfaces)
