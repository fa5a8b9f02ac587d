"""The ways in which a model that plays the user falls out of its part. Such a message must not reach the app."""

import re
from difflib import SequenceMatcher

_SHORTEST_RECITAL = 15
"""A scenario of fewer words may well be just what a person would say."""
_MOST_OF_IT = 0.85
_OF_PERSON = re.compile(r"i|me|my|mine|myself|we|us|ours?|you|yours?|yourself|am|are|was|were|m|re")
_REFUSAL = re.compile(
    r"\brole[- ]?play|\bas an ai\b|\blanguage model\b|\bi(?: can['’]?t| cannot| won['’]t| will not|(?:['’]m| am) "
    r"(?:unable|not able) to) (?:help(?! but)|assist|comply|pretend|impersonate|act as|"
    r"play (?:this|that|the) (?:role|part))\b",
    re.IGNORECASE,
)


def declines(prose: str) -> bool:
    """Whether a reply that is no JSON is the model's own refusal to play."""
    return bool(_REFUSAL.search(prose))


def recites(message: str, scenario: str) -> bool:
    """Whether a message holds the whole scenario, as it stands or lightly reworded, as into the first person."""
    words = scenario.casefold().split()
    if len(words) < _SHORTEST_RECITAL:
        return False
    return " ".join(words) in " ".join(message.casefold().split()) or _rewords(message, scenario)


def _rewords(message: str, scenario: str) -> bool:
    """Every clause must be there, since a scenario may dictate a long message after a short `Paste this:`."""
    clauses = [_words(clause) for clause in re.split(r'[.!?:;](?=\s)|[\n"“”]', scenario)]
    wanted, said = [word for clause in clauses for word in clause], _words(message)
    enough, present = _MOST_OF_IT * len(wanted), set(said)
    if len(wanted) < _SHORTEST_RECITAL or sum(word in present for word in wanted) < enough:
        return False
    runs = SequenceMatcher(None, wanted, said).get_matching_blocks()
    found = {at for run in runs for at in range(run.a, run.a + run.size)}
    places = iter(range(len(wanted)))
    return len(found) >= enough and all(2 * sum(next(places) in found for _ in one) >= len(one) for one in clauses)


def _words(text: str) -> list[str]:
    """The words that stay the same whoever speaks."""
    return [word for word in re.findall(r"\w+", text.casefold()) if not _OF_PERSON.fullmatch(word)]
