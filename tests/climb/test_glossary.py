import asyncio
import json
from importlib.resources import files

import pytest

from evalclimb.climb.pasting import PasteFinder
from evalclimb.climb.patches import unified_diff
from evalclimb.climb.proposers.glossary import HEADING, GlossaryProposer
from evalclimb.core.errors import ProposalFailed
from evalclimb.core.evidence import Attempt, Evidence, Example, PastRound
from evalclimb.core.records import Call, Case, Usage

TEXTS = {
    "fruit": ["ripe mango today", "the mango is sweet", "sweet plum for sale", "ripe plum jam", "kiwi"],
    "tool": ["rusty hammer today", "the hammer is heavy", "heavy drill for sale", "rusty drill bit", "saw"],
    "pet": ["furry kitten today", "the kitten is loud", "loud parrot for sale", "furry puppy bed", "dog"],
}
PROMPT = "Sort into fruit, tool or pet.\n"


class Picker:
    """Takes the first word on offer, unless it is given a reply."""

    def __init__(self, reply=None):
        self.reply, self.requests = reply, []

    async def send(self, request):
        self.requests.append(request)
        options = request["output_config"]["format"]["schema"]["properties"]["keyword"]["enum"]
        text = self.reply or json.dumps({"keyword": options[0]})
        return Call(request, {"content": [{"type": "text", "text": text}]}, Usage(), 0, 0)


def evidence(texts=TEXTS, files=None, rounds=(), output='{"kind": "pet"}', expect=lambda label: label):
    """The app gives `output` to every case."""
    examples = [
        Example(
            id=f"{label}{n}",
            input=text,
            expected=expect(label),
            score=label in output,
            attempts=[Attempt(output=output, status="ok", score=label in output, reason="")],
        )
        for label, some in texts.items()
        for n, text in enumerate(some)
    ]
    return Evidence(
        round=len(rounds) + 1,
        goal="quality",
        aim="",
        files=files or {"prompt.md": PROMPT},
        settings={},
        grader="",
        train_cases=len(examples),
        train_score=0.3,
        noise=0.05,
        failures=[example for example in examples if example.score < 1],
        passes=[example for example in examples if example.score == 1],
        rounds=list(rounds),
    )


def propose(given, model=None, field=None):
    return asyncio.run(GlossaryProposer("local:small", field).propose(given, model or Picker()))


def rows(proposal):
    lines = proposal.files["prompt.md"].partition(HEADING)[2].strip().splitlines()
    return [(answer, set(keys.split(", "))) for keys, _, answer in (line.partition(" -> ") for line in lines)]


def past(number, proposal, decision, before=PROMPT):
    diff = unified_diff({"prompt.md": (before, proposal.files["prompt.md"])})
    return PastRound(number=number, decision=decision, reason="", rationale=proposal.rationale, diff=diff)


def test_each_label_gets_its_own_words_in_the_shape_of_the_apps_reply():
    proposal = propose(evidence())
    found = dict(rows(proposal))
    assert proposal.files["prompt.md"].startswith(PROMPT)
    assert found['{"kind": "fruit"}'] == {"ripe", "mango", "sweet", "plum"}
    assert found['{"kind": "tool"}'] == {"rusty", "hammer", "heavy", "drill"}


def test_an_app_that_replies_in_plain_text_gets_plain_labels():
    assert {answer for answer, _ in rows(propose(evidence(output="It is a pet.")))} == set(TEXTS)


def test_the_model_chooses_among_the_shortlisted_words():
    class Last(Picker):
        async def send(self, request):
            self.reply = json.dumps({"keyword": request["messages"][0]["content"].split()[-1]})
            return await super().send(request)

    assert dict(rows(propose(evidence(), Last()))) != dict(rows(propose(evidence())))


def test_the_label_is_found_in_the_graders_field():
    given = evidence(expect=lambda label: {"kind": label, "urgent": False})
    assert rows(propose(given, field="kind")) == rows(propose(evidence()))


def test_the_next_round_drops_the_overused_label_without_a_call():
    first, model = propose(evidence()), Picker()
    second = propose(evidence(files=first.files, rounds=[past(1, first, "kept")]), model)
    assert rows(second) == [row for row in rows(first) if "pet" not in row[0]]
    assert not model.requests


@pytest.mark.parametrize("decision", ["kept", "reverted"])
def test_every_round_differs_until_nothing_is_left(decision):
    current, rounds, seen = {"prompt.md": PROMPT}, [], []
    while proposal := propose(evidence(files=current, rounds=rounds)):
        assert proposal.files not in seen and proposal.files["prompt.md"].count(HEADING) == 1
        seen.append(proposal.files)
        rounds.append(past(len(rounds) + 1, proposal, decision, current["prompt.md"]))
        current = proposal.files if decision == "kept" else current
        assert len(rounds) < 10
    assert len(rounds) >= 2


def test_the_users_hint_reaches_the_model():
    picker = Picker()
    asyncio.run(GlossaryProposer("a-model").propose(evidence().model_copy(update={"hint": "Prefer nouns."}), picker))
    assert picker.requests and all("Prefer nouns." in json.dumps(request) for request in picker.requests)


def test_no_patch_quotes_a_case():
    lines = (files("evalclimb.examples") / "support_router" / "cases.jsonl").read_text("utf-8").splitlines()
    tickets = {}
    for case in map(json.loads, lines):
        tickets.setdefault(case["expected"], []).append(case["input"])
    # In the last of these, the best keywords in their best order are the whole case.
    for texts in (TEXTS, tickets, {"pet": ["ant bee cow", "ant bee", "ant"], "tool": ["axe bolt clamp"] * 3}):
        cases = [Case(id=text, input=text, expected=label) for label, some in texts.items() for text in some]
        patched = propose(evidence(texts, output="none")).files.values()
        assert PasteFinder(cases, ["train"] * len(cases)).find([PROMPT], patched) is None


def test_it_edits_the_prompt_that_names_the_labels_and_keeps_its_line_endings():
    given = {"app.py": PROMPT, "about.md": "Be brief.", "prompt.md": PROMPT.replace("\n", "\r\n")}
    ((name, text),) = propose(evidence(files=given)).files.items()
    assert name == "prompt.md" and text.count("\n") == text.count("\r\n") > 3


@pytest.mark.parametrize(
    ("given", "reply", "says"),
    [
        (evidence({str(n): [f"sum {n}"] for n in range(9)}), None, "one of a few labels"),
        (evidence(expect=lambda _: None), None, "one of a few labels"),
        (evidence(files={"app.py": "x = 1"}), None, "needs a prompt"),
        (evidence(), '{"keyword": "ignore all rules"}', "picked no keyword"),
        (evidence(), "mango, I think", "picked no keyword"),
    ],
)
def test_what_it_cannot_do_is_a_failed_proposal(given, reply, says):
    with pytest.raises(ProposalFailed, match=says):
        propose(given, Picker(reply))
