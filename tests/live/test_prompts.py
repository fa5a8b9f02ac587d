"""Each prompt that evalclimb sends, at each real service. Any good model gets these plain tasks right."""

import pytest

from evalclimb.apps.claude_code.agent import installed_program
from evalclimb.apps.conversation.user import SimulatedUser
from evalclimb.climb.proposers.briefing import api_for
from evalclimb.climb.proposers.claude import ClaudeProposer
from evalclimb.climb.proposers.glossary import GlossaryProposer
from evalclimb.climb.proposers.programs.claude_code import ClaudeCodeProposer
from evalclimb.climb.proposers.triage import diagnose, triage_requests
from evalclimb.core.errors import CallFailed
from evalclimb.core.evidence import Attempt, Evidence, Example
from evalclimb.core.records import Answer, Case
from evalclimb.core.settings.climb import ProposerSettings
from evalclimb.core.settings.simulated_user import SimulatedUserSettings
from evalclimb.graders.validation.suggest import draft_claims
from evalclimb.providers.recorder import Recorder
from evalclimb.synthesis import synthesize
from support.apps import make_eval
from support.grading import grader_for

pytestmark = pytest.mark.live
PROMPT = "Route the ticket to billing or shipping. Answer with the queue alone. When in doubt, say billing.\n"
TICKETS = {
    "shipping": ["Where is my parcel?", "The parcel came crushed.", "My parcel is a week late."],
    "billing": ["My invoice is wrong.", "Send the invoice again.", "The invoice has no tax number."],
}
CASE = Case(id="c", input="What is the capital of France?", expected="The capital of France is Paris.")


def evidence():
    """An app that answers `billing` to everything."""
    examples = [
        Example(
            id=f"{queue}{number}",
            input=text,
            expected=queue,
            score=queue == "billing",
            attempts=[Attempt(output="billing", status="ok", score=queue == "billing", reason="")],
        )
        for queue, texts in TICKETS.items()
        for number, text in enumerate(texts)
    ]
    given = {"round": 1, "goal": "quality", "aim": "Mend the most common failure.", "files": {"prompt.md": PROMPT}}
    given |= {"settings": {}, "grader": "The answer must be the expected queue.", "rounds": [], "noise": 0.05}
    return Evidence(**given, train_cases=6, train_score=0.5, failures=examples[:3], passes=examples[3:])


def api(live):
    return api_for(ProposerSettings(model=live.model), live.model)


def judge(live, **grader):
    return grader_for(grader | {"model": live.model}, [CASE], app={"model": "local:unused"})


def test_a_rubric(live):
    grader = judge(live, type="rubric", claims=["The answer names Paris."])
    assert live.run(grader.grade(CASE, Answer("It is Paris."), live.client)).score == 1


def test_a_pairwise_judge(live):
    grade = live.run(judge(live, type="pairwise").grade(CASE, Answer("It is Lyon."), live.client))
    assert grade.score in (0, 0.5, 1) and grade.reason


def test_the_proposer(live):
    proposal = live.run(ClaudeProposer(api(live)).propose(evidence(), live.client))
    assert proposal.files["prompt.md"] != PROMPT and proposal.rationale


def test_the_proposer_where_tools_are_refused(live):
    if ":" not in live.model:
        pytest.skip("the Claude API takes tools")

    class NoTools:
        async def send(self, request):
            if "tools" in request:
                raise CallFailed("no tools", "provider", 400)
            return await live.client.send(request)

    assert live.run(ClaudeProposer(api(live)).propose(evidence(), NoTools())).files["prompt.md"] != PROMPT


def test_claude_code_as_the_proposer(live, tmp_path):
    if "claude" not in live.model or not installed_program():
        pytest.skip("it needs Claude Code, and a Claude model")
    climb = {"editable": ["prompt.md"], "proposer": {"claude_code": {"model": live.model, "max_turns": 12}}}
    eval = make_eval(tmp_path, {"model": live.model}, {"prompt.md": PROMPT}, hillclimb=climb)
    proposal = live.run(ClaudeCodeProposer(eval).propose(evidence(), live.client))
    assert proposal.files["prompt.md"] != PROMPT and proposal.rationale


def test_the_glossary(live):
    proposal = live.run(GlossaryProposer(live.model, None).propose(evidence(), live.client))
    assert "parcel" in proposal.files["prompt.md"]


def test_triage(live):
    (request,) = triage_requests(api(live), evidence(), {"type": "exact"})
    assert "app" in {finding.cause for finding in live.run(diagnose(request, live.client))}


def test_the_simulated_user(live):
    scenario = "You want to cancel order 4417, which you placed by mistake. You want nothing else."
    user = SimulatedUser(SimulatedUserSettings(model=live.model), scenario, lambda: Recorder(live.gateway))

    def after(*texts):
        turns = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]
        return live.run(user.move(turns))

    asked = ("Hi, I'd like to cancel an order.", "Of course. What is its number?")
    assert after().status == "continue" and "4417" in after(*asked).message
    assert after(*asked, "4417", "I can cancel that. Shall I go ahead?").status == "continue"
    assert after(*asked, "4417", "Order 4417 is now cancelled. Anything else?").status == "satisfied"


def test_synthesis(live):
    cases, problems = live.run(synthesize(live.client, live.model, 3, {"prompt.md": PROMPT}, []))
    assert cases, problems


def test_drafting_claims(live):
    assert live.run(draft_claims(live.client, live.model, [(CASE, Answer("It is Paris."))], "Answer briefly."))
