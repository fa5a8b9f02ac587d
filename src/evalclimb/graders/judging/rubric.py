"""The `rubric` judge: which of a list of checkable claims hold for this answer?"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from evalclimb.core.errors import BadData, GraderFailed
from evalclimb.core.eval import Eval
from evalclimb.core.json_values import as_list, as_object
from evalclimb.core.messages.thinking import without_thinking
from evalclimb.core.messages.transcript import Message, seen_messages, unseen
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, Case, Grade
from evalclimb.core.settings.grader import JudgeSettings, ManyMetrics, Texts
from evalclimb.core.settings.metrics import MetricName
from evalclimb.core.text import as_text, shorten
from evalclimb.graders.answers.expected import assertions_in, claims_in
from evalclimb.graders.base import BaseGrader, Expense, require
from evalclimb.graders.judging.claims import CASE_CLAIMS, Verdict, as_reason, claim_names, from_reason
from evalclimb.graders.judging.judge import TRANSCRIPT, ask, system_prompt, unreadable
from evalclimb.graders.judging.material import Material
from evalclimb.graders.judging.unseen import CannotTell
from evalclimb.providers.structured import chosen, strict_object

INSTRUCTIONS = """\
You check one answer from an app against numbered claims.

You get the input that the app received and the answer that it gave. Where they exist, you also get the tools that it \
called, the files before and after it ran, and `expected`: the owners' notes on a right answer, which the app did not \
see. An answer may be right in other words than those notes.

Take each claim on its own. In `reason`, say in a sentence or two what in the answer settles it. Then set `holds`. \
A claim that the answer does something holds only if it really does: saying that it did, or nearly doing it, is not \
enough. Length, confidence and polish earn nothing unless a claim asks for them."""
_READING = f"""\
{TRANSCRIPT} That the app was told to do something does not show that it did. Its own replies are no source for \
its facts. The claims mean what they say in plain words."""
_WHOLE = (
    "The transcript is whole: a document that is not in it was never retrieved, and a tool call that is not in it was "
    "never made. Where a claim is about what is true in the world, use your own knowledge too."
)
_PARTIAL = (
    "You have not been shown everything that the app had before it. If a claim turns on material that is missing "
    "above, such as the documents that the app retrieved or a tool's result, do not guess, and do not take the "
    'answer\'s word or `expected` for what that material said: set `evidence` to "missing". For every claim '
    'that the material above and your own knowledge can settle, however close the call, set it to "enough".'
)

NO_SCALES = (
    "A rubric cannot be a scale: judges do not agree with people, or with themselves, on what a 3 or a 4 is. "
    "List `claims` that are either true or false, such as `The reply states the refund deadline.`"
)
_SCALE = re.compile(
    r"\b(?:rate|rating|score|grade|rank)\b[^.\n]{0,60}?\b(?:[01] ?(?:-|–|to) ?|out of )(?:[3-7]|10|100)\b"
    r"|\bscale (?:of|from) [01]\b|\b[01] ?(?:-|–|to) ?(?:[3-7]|10) scale\b|\blikert\b|\([01] ?(?:-|–|to) ?(?:5|10)\)",
    re.IGNORECASE,
)
_ABOUT_THE_ANSWER = re.compile(
    r"\W*(?:the |its )?(?:answer|reply|response|output|summary|it) (?:\w+s|does|must|never)\b", re.IGNORECASE
)
_VERDICT = strict_object(reason={"type": "string"}, holds={"type": "boolean"})
_EVIDENCE = {"type": "string", "enum": ["enough", "missing"]}
_VERDICT_ON_A_PART = strict_object(reason={"type": "string"}, evidence=_EVIDENCE, holds={"type": "boolean"})
MOST_FILE_TEXT = 400_000


def is_scale(claim: str) -> bool:
    """`Rate it from 1 to 5` is a scale. `The reply gives a rating from 1 to 5` is a claim."""
    return bool(_SCALE.search(claim)) and not _ABOUT_THE_ANSWER.match(claim)


def _notes(case: Case) -> Any:
    """The case's `expected` without its claims and assertions."""
    fields = as_object(case.expected)
    checks = {"claims", "assert"} if assertions_in(case.expected) else {"claims"}
    if fields is None or checks.isdisjoint(fields):
        return case.expected
    return {key: value for key, value in fields.items() if key not in checks} or None


def _shows_calls(transcript: Sequence[Message], answer: Answer) -> bool:
    """In a conversation, the app's code may report tool calls that no model made."""
    shown = sum(str(block.get("type")).endswith("tool_use") for one in transcript for block in one.content)
    return not answer.conversation or shown >= len(answer.tool_calls)


def _material(case: Case, answer: Answer, transcript: Sequence[Message], judge: str) -> Material:
    changed = {path: text for path, text in answer.files.items() if case.files.get(path) != text}
    if sum(map(len, (*case.files.values(), *changed.values()))) > MOST_FILE_TEXT:
        raise GraderFailed(f"The trial's files are over {MOST_FILE_TEXT:,} characters, too much for a judge to read.")
    material, output = Material(), without_thinking(answer.output)
    if answer.conversation:
        material.add_conversation(case, judge, answer.conversation)
    else:
        material.add_input(case, judge, transcript)
    material.add_transcript(transcript, output.strip())
    if (notes := _notes(case)) is not None:
        material.add("expected", as_text(notes))
    if answer.tool_calls and not (transcript and _shows_calls(transcript, answer)):
        material.add("tool-calls", "\n".join(map(as_text, answer.tool_calls)))
    for when, files in (("before", case.files), ("after", changed)):
        for number, (path, text) in enumerate(sorted(files.items()), 1):
            material.add(f"file-{when}-{number}", f"{path}\n\n{text}")
    if case.files or answer.files:
        material.add("all-files-at-the-end", "\n".join(sorted(answer.files)))
    material.add("answer", output)
    return material


def _share(verdicts: Sequence[Verdict]) -> float:
    """The share that hold, of the claims on which the judge could tell."""
    told = [one.holds for one in verdicts if one.holds is not None]
    return sum(told) / len(told) if told else 1.0


class Rubric(JudgeSettings, ManyMetrics):
    type: Literal["rubric"] = "rubric"
    claims: Texts | dict[MetricName, Annotated[str, Field(min_length=1)]] = []
    """A list, or each claim under the name of its metric."""
    require_all: bool = False
    """Score 0 unless every claim holds. Otherwise the score is the share that hold."""

    @model_validator(mode="before")
    @classmethod
    def _no_scale(cls, data: Any) -> Any:
        if (as_object(data) or {}).keys() & {"scale", "min_score", "max_score", "range"}:
            raise ValueError(NO_SCALES)
        return data

    @model_validator(mode="after")
    def _names_and_weights(self) -> Self:
        for name in self.claims if isinstance(self.claims, dict) else ():
            if " " in name or name == CASE_CLAIMS:
                raise ValueError(
                    f"`{name}` cannot name a claim. Use one word such as `grounded`, or if this is the start of a "
                    "claim with a colon in it, put the claim in quotes."
                )
        if self.weights and self.require_all:
            raise ValueError("`weights` have no effect where `require_all` scores 1 or 0. Remove one of the two.")
        return self


class RubricGrader(BaseGrader):
    expense = Expense.JUDGE

    def __init__(self, settings: Rubric, eval: Eval) -> None:
        given = list(settings.claims) if isinstance(settings.claims, dict) else []
        if isinstance(settings.claims, dict):  # The judge never sees the names, so they are no part of its grades.
            settings = settings.model_copy(update={"claims": list(settings.claims.values())})
        self._settings, cases = settings, eval.cases
        self._names = claim_names(list(settings.claims)) if given or len(settings.claims) > 1 else []
        self.given_names = dict(zip(self._names, given, strict=False))
        if self._names:
            self.metric_names = (*self._names, *[CASE_CLAIMS] * any(claims_in(case.expected) for case in cases))
        needs = "`expected: {claims: [...]}` with a sentence for each claim, unless the grader has `claims`"
        require(cases, self._gradable, "rubric", needs)
        for claim in {claim for case in cases for claim in self._claims(case)}:
            if is_scale(claim):
                raise BadData("A claim", f"The claim `{shorten(claim, 120)}` asks for a rating. {NO_SCALES}")
        self._system = system_prompt(INSTRUCTIONS, settings)
        scoring = "Every claim must hold" if settings.require_all else "The score is the share of claims that hold"
        labels = [f"`{name}`: " for name in given or self._names] or [""]
        claims = "".join(f"\n- {label}{claim}" for label, claim in zip(labels, settings.claims, strict=False))
        description = f"A judge ({settings.model}) checks claims about the answer, with any that the case adds."
        super().__init__(settings, f"{description} {scoring}.{claims}", self._system)

    def _claims(self, case: Case) -> list[Any]:
        return [*self._settings.claims, *as_list(claims_in(case.expected))]

    def _gradable(self, case: Case) -> bool:
        claims = self._claims(case)
        checked = bool(claims or assertions_in(case.expected))
        return checked and all(isinstance(claim, str) and claim.strip() for claim in claims)

    async def grade(self, case: Case, answer: Answer, model: Model) -> Grade:
        claims = {f"claim_{number}": claim for number, claim in enumerate(self._claims(case), 1)}
        if not claims:  # Its assertions are checked by the grader beside this one.
            return Grade(1, "The case lists no claims.")
        listed = "\n".join(f"{key}: {claim}" for key, claim in claims.items())
        transcript = seen_messages(answer)
        material = _material(case, answer, transcript, self._settings.model)
        # With all in view the judge must decide, or an app could get its hard cases left out of the score.
        gap = material.missing or unseen(transcript, answer)
        prompt = material.content(f"{_PARTIAL if gap else _WHOLE}\n\nCheck these claims about the answer:\n{listed}")
        schema = strict_object(**dict.fromkeys(claims, _VERDICT_ON_A_PART if gap else _VERDICT))
        system = f"{self._system}\n\n{_READING}" if transcript else self._system
        reply = await ask(model, self._settings, system, prompt, schema)
        verdicts = [as_object(reply.get(key)) or {} for key in claims]
        if not all(isinstance(one.get("holds"), bool) for one in verdicts):
            raise unreadable(as_text(reply))
        if gap:
            verdicts = [one | {"holds": None} if chosen(one.get("evidence")) == "missing" else one for one in verdicts]
        found = zip(claims.values(), verdicts, strict=True)
        return self._from_verdicts([Verdict(c, one["holds"], as_text(one.get("reason", ""))) for c, one in found], gap)

    def _from_verdicts(self, verdicts: list[Verdict], gap: str | None) -> Grade:
        share = _share(verdicts)
        score = float(share == 1) if self._settings.require_all else share
        grade = self._with_metrics(Grade(score, as_reason(verdicts)), verdicts)
        unknown = [one.claim for one in verdicts if one.holds is None]
        if unknown and not (self._settings.require_all and share < 1):
            raise CannotTell(f"whether `{shorten(unknown[0], 200)}` holds", gap, grade if share < 1 else None)
        return grade

    def _with_metrics(self, grade: Grade, verdicts: Sequence[Verdict]) -> Grade:
        told = [(name, one) for name, one in zip(self._names, verdicts, strict=False) if one.holds is not None]
        metrics = {name: float(bool(one.holds)) for name, one in told}
        reasons = {name: as_reason([one]) for name, one in told}
        if self._names and (own := [one for one in verdicts[len(self._names) :] if one.holds is not None]):
            metrics[CASE_CLAIMS], reasons[CASE_CLAIMS] = _share(own), as_reason(own)
        return replace(grade, metrics=metrics, reasons=reasons)

    def restored(self, case: Case, grade: Grade) -> Grade | None:
        """A grade from when the claims were no metrics still has each verdict in its reason."""
        if bool(grade.metrics) == bool(self._names):
            return grade
        verdicts = from_reason(self._claims(case), grade.reason)
        return None if verdicts is None else self._with_metrics(grade, verdicts)

    def applies_to(self, case: Case) -> bool:
        return bool(self._claims(case))

    def metrics_for(self, case: Case) -> Sequence[str]:
        return self.metric_names if claims_in(case.expected) else self._names

    def ideal(self, case: Case) -> Answer | None:
        notes = _notes(case)
        return Answer(notes) if isinstance(notes, str) and notes.strip() and not case.files else None

    def wants_nothing(self, case: Case) -> bool:
        return case.expected == ""

    def passes(self, score: float) -> bool:
        return score == 1
