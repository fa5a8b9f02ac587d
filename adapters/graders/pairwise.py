"""The `pairwise` judge: is this answer better than a frozen reference, when the judge cannot tell which is which?"""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Self

from ...core.fingerprint import fingerprint
from ...core.graders.base import BaseGrader, Expense, as_object, require
from ...core.protocols import Model
from ...core.records import Answer, Case, Mark
from ...core.settings.grader import PairwiseSettings
from ...core.text import as_text
from .judge import ask, blocks, record, unreadable, with_context

INSTRUCTIONS = """\
You compare two answers, A and B, to the same input.

They are in random order, so their position tells you nothing. Length, confidence and polish earn nothing by \
themselves. In `reason`, say in a few sentences what decides between them. Then set `better` to "A" or "B", or to \
"tie" when neither is clearly better by this standard:

"""
_VERDICT = record(reason={"type": "string"}, better={"type": "string", "enum": ["A", "B", "tie"]})


class Pairwise(BaseGrader):
    """A win scores 1, a tie 0.5 and a loss 0."""

    expense = Expense.JUDGE

    def __init__(
        self, settings: PairwiseSettings, cases: Sequence[Case], references: Mapping[str, str] | None, seed: int
    ) -> None:
        self._settings, self._references, self._seed, self._swapped = settings, references, seed, False
        needs = (
            f"a row with its id in {settings.reference}"
            if settings.reference
            else "a reference answer as its `expected`, unless the grader has a `reference` file"
        )
        require(cases, lambda case: self.reference(case) is not None, "pairwise", needs)
        self._system = with_context(INSTRUCTIONS + settings.criteria, settings)
        description = (
            f"A judge ({settings.model}) compares the answer with a fixed reference answer, blind and in random "
            f"order. A win scores 1, a tie 0.5 and a loss 0. The question: {settings.criteria}"
        )
        super().__init__(settings, description, self._system, references, seed)

    def reference(self, case: Case) -> str | None:
        if self._references is not None:
            return self._references.get(case.id)
        value = (as_object(case.expected) or {}).get("reference", case.expected)
        return None if value is None else as_text(value)

    def side(self, case: Case, answer: Answer) -> str:
        """Where the judge sees this answer: a coin toss that comes out the same on every run."""
        heads = int(fingerprint(self._seed, case.input_key, answer.output), 16) % 2 == 0
        return "A" if heads != self._swapped else "B"

    def swapped(self) -> Self:
        """The same judge, shown every pair the other way round."""
        other = copy(self)
        other._swapped = not self._swapped
        other.fingerprint = fingerprint(self.fingerprint, "swapped")
        return other

    async def grade(self, case: Case, answer: Answer, model: Model) -> Mark:
        reference = self.reference(case) or ""
        if answer.output.strip() == reference.strip():
            return Mark(0.5, "The answer is the same as the reference.", "tie")
        side = self.side(case, answer)
        first, second = (answer.output, reference) if side == "A" else (reference, answer.output)
        prompt = blocks({"input": as_text(case.input), "answer-A": first, "answer-B": second})
        reply = await ask(model, self._settings, self._system, prompt, _VERDICT)
        if reply.get("better") not in ("A", "B", "tie"):
            raise unreadable(as_text(reply))
        score = 0.5 if reply["better"] == "tie" else float(reply["better"] == side)
        outcome = self.verdict(score)
        reason = as_text(reply.get("reason", ""))
        return Mark(score, f"A {outcome} for this answer, which the judge saw as {side}. {reason}", outcome)

    def passes(self, score: float) -> bool:
        return score >= 0.5

    def verdict(self, score: float) -> str:
        return "win" if score > 0.5 else "loss" if score < 0.5 else "tie"

    def wants_nothing(self, case: Case) -> bool:
        return not (self.reference(case) or "").strip()
