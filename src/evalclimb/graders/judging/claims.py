"""The names that a rubric's claims have as metrics, and the judge's verdicts as the text of a grade's reason."""

import re
from collections.abc import Sequence
from typing import NamedTuple

CASE_CLAIMS = "case_claims"
"""The metric for the share of a case's own claims that hold. They differ by case, so they share one."""
_WORDS = {False: "Fails", None: "Cannot tell", True: "Holds"}
_SUBJECT = re.compile(r"^\W*(?:(?:the|its) )?(?:answer|reply|response|output|summary|it) ")
_FILLERS = frozenset("a an the of to is are in on for that with and its it does be by as".split())  # noqa: SIM905
_MOST_WORDS, _LONGEST = 4, 40


class Verdict(NamedTuple):
    claim: str
    holds: bool | None
    """None when the judge cannot tell."""
    reason: str


def claim_names(claims: Sequence[str]) -> list[str]:
    """A name for each claim, from its first words: `The reply states the deadline.` is `states_deadline`."""
    names: list[str] = []
    for number, claim in enumerate(claims, 1):
        words = re.findall(r"\w+", _SUBJECT.sub("", re.sub("['’]", "", claim.casefold())))
        name = "_".join([word for word in words if word not in _FILLERS][:_MOST_WORDS])[:_LONGEST] or "claim"
        while name in (*names, "score", CASE_CLAIMS):
            name += f"_{number}"
        names.append(name)
    return names


def as_reason(verdicts: Sequence[Verdict]) -> str:
    """One line a claim, those that fail first."""
    lines = ((word, one) for holds, word in _WORDS.items() for one in verdicts if one.holds is holds)
    return "\n".join(f"{word}: {one.claim} ({one.reason})" for word, one in lines)


def from_reason(claims: Sequence[str], reason: str) -> list[Verdict] | None:
    """Undoes `as_reason`. None unless the text has exactly one verdict on each claim."""
    holds, verdicts = {word: holds for holds, word in _WORDS.items()}, list[Verdict]()
    word = "|".join(holds)
    for claim in claims:
        found = re.findall(rf"^({word}): {re.escape(claim)} \((.*?)\)(?=\n(?:{word}): |\Z)", reason, re.M | re.S)
        if len(found) != 1:
            return None
        verdicts.append(Verdict(claim, holds[found[0][0]], found[0][1]))
    return verdicts
