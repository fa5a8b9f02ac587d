"""The `pairwise` judge: is this answer better than a frozen reference, when the judge cannot tell which is which?"""

from copy import copy
from pathlib import Path
from typing import Literal, Self

from evalclimb.core.eval import Eval
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.json_values import as_object
from evalclimb.core.messages.thinking import without_thinking
from evalclimb.core.messages.transcript import background, seen_messages, unseen
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, Case, Grade
from evalclimb.core.settings.grader import JudgeSettings
from evalclimb.core.text import as_text
from evalclimb.graders.base import ComparisonJudge, Expense, require
from evalclimb.graders.judging.judge import TRANSCRIPT, ask, system_prompt, unreadable
from evalclimb.graders.judging.material import Material
from evalclimb.graders.judging.unseen import CannotTell
from evalclimb.graders.validation.labels import read_references
from evalclimb.providers.structured import chosen, strict_object

INSTRUCTIONS = """\
You compare two answers, A and B, to the same input.

They are in random order, so their position tells you nothing. Length, confidence and polish earn nothing by \
themselves. In `reason`, say in a few sentences what decides between them. Then set `better` to "A" or "B", or to \
"tie" when neither is clearly better by this standard:

"""
_READING = f"""\
{TRANSCRIPT}

The transcript comes from one run of the app and stops short of its answer. Use the facts in it to check both answers \
alike. An answer may have been written under other prompts and with other documents, so it earns nothing by following \
these prompts or echoing their style, and a statement is not wrong just because the transcript lacks it, unless the \
standard says so. Do not try to work out which answer came from this run."""
_CANNOT_TELL = "cannot_tell"
_PARTIAL = (
    "You have not been shown everything that the app had before it. If the standard itself asks about material that is "
    f'missing above, such as the documents that the app retrieved, do not guess: set `better` to "{_CANNOT_TELL}". '
    "Otherwise decide from the material above and your own knowledge, however close the call."
)
_QUESTION = "Which answer is better by the standard, A or B?"


class Pairwise(JudgeSettings):
    type: Literal["pairwise"] = "pairwise"
    criteria: str = "Which answer serves the person who sent the input better? Being correct matters most."
    reference: str | None = None
    """A file of frozen outputs, with `id` and `output`. By default, each case's `expected`."""

    def file_names(self, folder: Path) -> list[str]:
        return [self.reference] if self.reference else []


class PairwiseGrader(ComparisonJudge):
    """A win scores 1, a tie 0.5 and a loss 0."""

    expense = Expense.JUDGE

    def __init__(self, settings: Pairwise, eval: Eval) -> None:
        self._settings, self._seed, self._swapped = settings, eval.settings.seed, False
        self._references: dict[str, str] | None = None
        needs = "a reference answer as its `expected`, unless the grader has a `reference` file"
        if settings.reference:
            self._references = read_references(eval.folder / settings.reference)
            needs = f"a row with its id in {settings.reference}"
        require(eval.cases, lambda case: self.reference(case) is not None, "pairwise", needs)
        self._system = system_prompt(INSTRUCTIONS + settings.criteria, settings)
        description = (
            f"A judge ({settings.model}) compares the answer with a fixed reference answer, blind and in random "
            f"order. A win scores 1, a tie 0.5 and a loss 0. The question: {settings.criteria}"
        )
        super().__init__(settings, description, self._system, self._references, self._seed)

    def reference(self, case: Case) -> str | None:
        if self._references is not None:
            return self._references.get(case.id)
        value = (as_object(case.expected) or {}).get("reference", case.expected)
        return None if value is None else as_text(value)

    def position(self, case: Case, answer: Answer) -> str:
        """The position is a coin toss that comes out the same on every run."""
        heads = int(fingerprint(self._seed, case.input_key, answer.output), 16) % 2 == 0
        return "A" if heads != self._swapped else "B"

    def swapped(self) -> Self:
        other = copy(self)
        other._swapped = not self._swapped
        other.fingerprint = fingerprint(self.fingerprint, "swapped")
        return other

    async def grade(self, case: Case, answer: Answer, model: Model) -> Grade:
        output, reference = without_thinking(answer.output), without_thinking(self.reference(case) or "")
        if output.strip() == reference.strip():
            return Grade(0.5, "The answer is the same as the reference.", "tie")
        position, transcript, material = self.position(case, answer), seen_messages(answer), Material()
        shown = background(case, transcript, answer)
        if answer.conversation:
            material.add_conversation(case, self._settings.model, answer.conversation, to_compare=True)
        else:
            material.add_input(case, self._settings.model, shown)
        material.add_transcript(shown)
        for name, text in zip("AB", (output, reference) if position == "A" else (reference, output), strict=True):
            material.add(f"answer-{name}", text)
        gap = material.missing or unseen(transcript, answer)
        choices = ["A", "B", "tie", *[_CANNOT_TELL] * bool(gap)]
        schema = strict_object(reason={"type": "string"}, better={"type": "string", "enum": choices})
        prompt = material.content(f"{_PARTIAL} {_QUESTION}" if gap else _QUESTION)
        system = f"{self._system}\n\n{_READING}" if shown else self._system
        reply = await ask(model, self._settings, system, prompt, schema)
        if (better := chosen(reply.get("better"))) not in map(chosen, choices):
            raise unreadable(as_text(reply))
        if better == _CANNOT_TELL:
            raise CannotTell("which answer meets the `criteria` better", gap)
        score = 0.5 if better == "tie" else float(better == position.lower())
        outcome = self.verdict(score)
        reason = as_text(reply.get("reason", ""))
        return Grade(score, f"A {outcome} for this answer, which the judge saw as {position}. {reason}", outcome)

    def passes(self, score: float) -> bool:
        return score >= 0.5

    def verdict(self, score: float) -> str:
        return "win" if score > 0.5 else "loss" if score < 0.5 else "tie"

    def wants_nothing(self, case: Case) -> bool:
        return not (self.reference(case) or "").strip()
