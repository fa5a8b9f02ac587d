"""The first message to the model that proposes: enough for an easy round, and pointers to the rest."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from evalclimb.climb.proposers.briefing import failure_table, metrics_note, spread, tagged, user_blocks, within
from evalclimb.core.evidence import Evidence, Example, PastRound
from evalclimb.core.records import Json
from evalclimb.core.results import THE_SCORE
from evalclimb.core.text import plural, shorten

_FAILURE_CHARS, _PASS_CHARS, _FIELD_CHARS, _MOST_PASSES = 14_000, 3000, 1200, 10
_REFERENCE_CHARS, _READ_ONLY_CHARS, _EDITABLE_CHARS = 200_000, 20_000, 60_000
"""Files beyond these sizes in all are named, to be read with a tool. References are cached, so they get more room."""
_DIFFS, _DIFF_CHARS, _IDS, _MOST_NAMED = 3, 1500, 12, 50


def opening_brief(evidence: Evidence, can_look: bool) -> list[Json]:
    """What changes least comes first, so that it is read from the cache, and the question comes last."""

    def files(tag: str, texts: Mapping[str, str], room: int) -> Iterator[str]:
        return _files(tag, texts, room if can_look else sum(map(len, texts.values())))

    lasting = [
        *files("reference_file", evidence.references, _REFERENCE_CHARS),
        *files("read_only_file", evidence.context, _READ_ONLY_CHARS),
        *(tagged("protected_passage", passage) for passage in evidence.protected),
        tagged("grader", evidence.grader),
    ]
    shared = [
        *files("editable_file", evidence.files, _EDITABLE_CHARS),
        tagged("settings", json.dumps(evidence.settings), editable=", ".join(evidence.editable_settings) or "none"),
        *metrics_note(evidence),
        tagged("failure_counts", failure_table(evidence.failures) or "No train case fails."),
        *(_past_round(past, past in evidence.rounds[-_DIFFS:]) for past in evidence.rounds),
        _contents(evidence) if can_look else "You have no tools in this round. Reply with the JSON object.",
    ]
    return user_blocks(lasting, shared, [*_examples(evidence), *_question(evidence)], share=bool(evidence.focus))


def _files(tag: str, texts: Mapping[str, str], room: int) -> Iterator[str]:
    left_out: list[str] = []
    for name, text in texts.items():
        if len(text) <= room:
            room -= len(text)
            yield tagged(tag, text, path=name)
        else:
            left_out.append(f"{name} ({len(text):,} characters)")
    if left_out:
        more = [f"and {len(left_out) - _MOST_NAMED} more"] * (len(left_out) > _MOST_NAMED)
        yield tagged("not_shown", "\n".join(left_out[:_MOST_NAMED] + more), kind=tag)


def _past_round(past: PastRound, recent: bool) -> str:
    lines = [f"Tried: {past.rationale}", f"Outcome: {past.reason}"]
    for verb, ids in (("fixed", past.fixed), ("broke", past.broke)):
        if ids:
            lines.append(
                f"It {verb} {plural(len(ids), 'train case')}: {', '.join(ids[:_IDS])}{', ...' * (len(ids) > _IDS)}"
            )
    if recent and past.decision != "kept":
        lines.append(shorten(past.diff, _DIFF_CHARS))
    return tagged("past_round", "\n".join(lines), number=past.number, decision=past.decision)


def _contents(evidence: Evidence) -> str:
    """How many files each of the library's folders has."""
    depths = ((path.split("/"), 2 if path.startswith("train/") else 1) for path in evidence.library)
    counts = Counter("/".join(parts[:depth]) for parts, depth in depths)
    return tagged("library", "\n".join(f"{folder}/: {plural(count, 'file')}" for folder, count in counts.items()))


def _examples(evidence: Evidence) -> Iterator[str]:
    focus = set(evidence.focus)
    own = [example for example in evidence.failures if example.id in focus or not focus]
    others = [example for example in evidence.failures if focus and example.id not in focus]
    failures = [*spread(own), *spread(others)]
    # The passes most at risk are those whose right answer is the one that failures give wrongly.
    wrong = {attempt.extracted or attempt.output.strip() for example in own for attempt in example.attempts[:1]}
    at_risk = sorted(spread(evidence.passes), key=lambda example: str(example.expected) not in wrong)

    def section(tag: str, examples: Sequence[Example], characters: int, of: int) -> str:
        lines = within(examples, characters, _FIELD_CHARS)
        evidence.library.shown.update(example.id for example in examples[: len(lines)])
        return tagged(tag, "\n".join(lines), shown=len(lines), of=of)

    yield section("failures", failures, _FAILURE_CHARS, len(failures))
    yield section("passes", at_risk[:_MOST_PASSES], _PASS_CHARS, len(evidence.passes))
    if focus:
        yield tagged("focus", shorten(", ".join(evidence.focus), 2000))


def _question(evidence: Evidence) -> Iterator[str]:
    if evidence.hint:
        yield tagged("hint", evidence.hint)
    cases = plural(evidence.train_cases, "train case")
    named = {name: level for name, level in evidence.metrics.items() if name != THE_SCORE}
    target = "".join(f" on `{name}`" for name, level in named.items() if level.role == "target")
    score = f"The app scores {evidence.train_score:.0%}{target} {'over' if target else 'on'} {cases}."
    if held := [f"`{name}`" for name, level in evidence.metrics.items() if level.role == "held"]:
        score += f" It must hold its level on {' and '.join(held)}."
    bar = (
        "This round's change is kept if it saves something and quality holds; it need not mend any failure."
        if evidence.audit
        else "A change is kept only if it also mends unseen cases, so it should remove a cause that will recur."
    )
    yield f"This is round {evidence.round}. {score} {bar}"
    yield evidence.aim
