"""Aims proposals that are asked for at once at different causes, so that they do not all write the same patch."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from evalclimb.climb.pasting import COMMON_WORDS, words
from evalclimb.climb.proposers.briefing import kind_of
from evalclimb.core.evidence import Evidence, Example
from evalclimb.core.text import plural

_FEWEST_GROUPS = 4
"""Failures are cut into so many groups even for fewer proposals, so that `start` has somewhere to move to."""
_ALIKE = 0.5
"""Two diagnoses that share this much of their wording name one cause."""
_APPROACHES = (
    "Correct or remove the instruction that misleads the app.",
    "Add the knowledge that the app lacks, in full.",
    "Draw the boundary between the options that the app confuses, and say which wins when both apply.",
    "Change how the app goes about the task: its steps, its checks, its use of tools or the form of its answer.",
)


class _Group(NamedTuple):
    shared: str
    """What its failures have in common, or empty text."""
    failures: list[Example]


def aimed(evidence: Evidence, count: int, start: int = 0) -> list[Evidence]:
    """`count` copies of the evidence, each aimed at another group of its failures, the largest groups first.

    `start` is how many aims to pass over, such as the number of proposals since the last kept patch.
    """
    if (count, start) == (1, 0) or evidence.goal != "quality" or evidence.audit or not evidence.failures:
        return [evidence] * count
    groups = _groups(evidence.failures, max(count + min(start, count), _FEWEST_GROUPS))
    return [_aim(evidence, groups, number) for number in range(start, start + count)]


def _aim(evidence: Evidence, groups: Sequence[_Group], number: int) -> Evidence:
    """Once every group has had its turn, each is taken again with another approach."""
    lap, place = divmod(number, len(groups))
    shared, own = groups[place]
    focus = {example.id: example for example in own}
    aim = (
        f"Fix the root cause of the {plural(len(own), 'failure')} in `focus`{shared and f' ({shared})'}, wherever "
        "that cause applies. Other proposals take the other failures."
    )
    if lap:
        aim += f" Others have been aimed here too, so prefer this approach: {_APPROACHES[(lap - 1) % len(_APPROACHES)]}"
    failures = [*own, *(example for example in evidence.failures if example.id not in focus)]
    return evidence.model_copy(update={"aim": aim, "focus": list(focus), "failures": failures})


def _groups(failures: Sequence[Example], wanted: int) -> list[_Group]:
    """Disjoint groups that hold every failure: at least `wanted`, if there are so many failures."""
    groups, rest = list[_Group](), list(failures)
    for name_of in (_diagnosis_namer(), kind_of, _expected, _tag):
        named = defaultdict[str, list[Example]](list)
        for example in rest:
            named[name_of(example)].append(example)
        # One failure is no pattern, and a name that all of them have tells none apart.
        found = {n: own for n, own in named.items() if n not in ("", "other") and 1 < len(own) < len(failures)}
        groups += (_Group(name, own) for name, own in found.items())
        rest = [example for name, own in named.items() if name not in found for example in own]
    groups.sort(key=lambda group: -len(group.failures))
    groups += [_Group("", rest)] * bool(rest)
    while len(groups) < min(wanted, len(failures)):
        # Failures with nothing in common are parted first, since two halves of one cause would get the same patch.
        shared, own = largest = max(groups, key=lambda g: (len(g.failures) > 1, not g.shared, len(g.failures)))
        groups[groups.index(largest)] = _Group(shared, own[::2])
        groups.append(_Group(shared, own[1::2]))
    return groups


def _diagnosis_namer() -> Callable[[Example], str]:
    """A function that gives one name to failures whose diagnoses are worded alike."""
    causes: list[set[str]] = []

    def name_of(example: Example) -> str:
        if not (own := set(words(example.diagnosis or "")) - COMMON_WORDS):
            return ""
        alike = (cause for cause in causes if len(own & cause) > _ALIKE * len(own | cause))
        if (cause := next(alike, None)) is None:
            causes.append(cause := own)
        return f"triage's cause {causes.index(cause) + 1}"

    return name_of


def _expected(example: Example) -> str:
    """The label that the app missed, whatever it gave instead."""
    kind = kind_of(example)
    return kind.rpartition(", got ")[0] if kind.startswith("expected ") else ""


def _tag(example: Example) -> str:
    return f"tagged {example.tags[0]}" if example.tags else ""
