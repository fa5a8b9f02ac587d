"""A proposer that a very small model can drive, for evals whose answers are labels.

Such a model cannot write a patch, but it can pick a word from a list. So the code decides which labels need help and
shortlists words from their train cases, the model picks keywords, and those become a glossary in the prompt.
"""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Awaitable, Iterator, Sequence
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from evalclimb.climb.pasting import COMMON_WORDS, strings, words
from evalclimb.core.errors import ProposalFailed
from evalclimb.core.evidence import Evidence, Example, Proposal
from evalclimb.core.json_values import as_object, find_json, pick
from evalclimb.core.protocols import Model
from evalclimb.core.records import Json
from evalclimb.core.settings.app import ApiSettings
from evalclimb.core.text import as_text, plural, shorten
from evalclimb.graders.answers.mentions import Labels
from evalclimb.providers.structured import json_request, strict_object

HEADING = "Keywords, and the answer that they point to:"
_BLOCK = re.compile(rf"^{re.escape(HEADING)}\n((?:.+ -> .+(?:\n|\Z))*)", re.MULTILINE)
_CHANGED_ROW = re.compile(r"^[+-](.+ -> .+?)\r?$", re.MULTILINE)
_PROSE = ("", ".md", ".txt", ".prompt")
_FILLER = COMMON_WORDS | frozenset(
    """after again also always aren because before being didn doesn don each every got haven hello here into isn just
    last more next now off one only out over should since some still than these those too two very wasn won
    yet""".split()  # noqa: SIM905
)
_KEYWORDS_PER_ROW = 5
_CASES_SHOWN = 7
_MOST_LABELS_PER_ROUND = 30
_MOST_MISSED = 3


class _Plan(NamedTuple):
    """One way to change the glossary."""

    rationale: str
    keep: list[str]
    """Rows that stay."""
    add: list[str]
    """Labels that get a new row."""
    from_failures: bool = False


class GlossaryProposer:
    def __init__(self, model: str, field: str | None = None) -> None:
        """`field` is the grader's, for cases that expect an object."""
        self.model, self.field = model, field

    async def propose(self, evidence: Evidence, model: Model) -> Proposal | None:
        if not evidence.failures:
            return None
        train = _Train(evidence, self.field)
        name = _prompt_file(evidence.files, train.labels)
        text = evidence.files[name].replace("\r\n", "\n")
        rows = found[1].splitlines() if (found := _BLOCK.search(text)) else []
        last_kept = max((past.number for past in evidence.rounds if past.decision == "kept"), default=0)
        recent = [past for past in evidence.rounds if past.number >= last_kept]
        tried, changes = {past.rationale for past in recent}, [set(_CHANGED_ROW.findall(past.diff)) for past in recent]
        for plan in _plans(train, rows):
            if plan.rationale in tried:
                continue
            used = {word for row in plan.keep for word in words(row)}
            picks = [self._keywords(model, train, label, used, plan.from_failures) for label in plan.add]
            picked = zip(plan.add, await _together(picks), strict=True)
            new = plan.keep + [f"{', '.join(keys)} -> {train.answer(label)}" for label, keys in picked if keys]
            if (change := set(new) ^ set(rows)) and change not in changes:
                newline = "\r\n" if "\r\n" in evidence.files[name] else "\n"
                return Proposal(files={name: _with_rows(text, new).replace("\n", newline)}, rationale=plan.rationale)
        return None

    async def _keywords(self, model: Model, train: "_Train", label: str, used: set[str], failed: bool) -> list[str]:
        """One call for each word, since a small model that is asked for several repeats its first."""
        cases = [case for case in train.cases[label] if case.score < 1 or not failed]
        shortlist = [word for word in train.telling_words(label, cases) if word not in used][: 2 * _KEYWORDS_PER_ROW]
        shown = "\n".join(f"- {shorten(' '.join(_text(case).split()), 300)}" for case in cases[:_CASES_SHOWN])
        chosen: list[str] = []
        for _ in range(_KEYWORDS_PER_ROW):
            # Two keywords never stand in the order that they have in a case, so no row can quote one.
            options = [w for w in shortlist if w not in chosen and not (chosen and (chosen[-1], w) in train.pairs)]
            if not options:
                break
            call = await model.send(_keyword_request(self.model, label, shown, options, train.hint))
            match find_json(call.text):
                case {"keyword": str(word)} if word.lower() in (spelled := {one.lower(): one for one in options}):
                    chosen.append(spelled[word.lower()])
                case _:
                    raise ProposalFailed(f"{self.model} picked no keyword from the list: {shorten(call.text, 200)}")
        return chosen


def _keyword_request(model: str, label: str, cases: str, options: list[str], hint: str | None) -> Json:
    question = (
        f'These messages all have the label "{label}":\n{cases}\n\n'
        f"Which one of these words best shows that a new message has that label too? {', '.join(options)}"
    )
    schema = strict_object(keyword={"type": "string", "enum": options})
    api = ApiSettings(model=model, max_tokens=2000)  # Room for a model that thinks first.
    advice = f" The app's owner says: {hint}" if hint else ""
    return json_request(api, f"You pick keywords for a glossary of labels. Reply in JSON.{advice}", question, schema)


async def _together(work: Sequence[Awaitable[list[str]]]) -> list[list[str]]:
    """After one failure the other calls are cancelled, so that none is paid for in vain."""
    tasks = [asyncio.ensure_future(one) for one in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


class _Train:
    """The train cases by label, failures first, and what the app answered."""

    def __init__(self, evidence: Evidence, field: str | None) -> None:
        examples = [*evidence.failures, *evidence.passes]
        named = [(example, _label(example.expected, field)) for example in examples]
        names = {name for _, name in named if name}
        if not all(name for _, name in named) or len(names) > max(2, 0.6 * len(examples)):
            raise ProposalFailed(
                "A glossary needs an eval in which each case expects one of a few labels. "
                "Set `hillclimb.proposer` to a `model` or a `command`."
            )
        self.labels = Labels(list(names))
        self.cases: dict[str, list[Example]] = {name: [] for name in self.labels.names}
        for example, name in named:
            self.cases[self.labels.whole(name) or name].append(example)
        self.missed = Counter({label: sum(case.score < 1 for case in cases) for label, cases in self.cases.items()})
        wrong = (self.labels.named(example.attempts[0].output) for example in evidence.failures if example.attempts)
        self.wrongly_given = Counter(given[0] for given in wrong if len(given) == 1 and given[0] in self.cases)
        self._words = {example.id: words(_text(example)) for example in examples}
        self._spread = Counter(word for text in self._words.values() for word in set(text))
        self.pairs = {pair for text in self._words.values() for pair in pairwise(text)}
        replies = (as_object(find_json(attempt.output)) or {} for example in examples for attempt in example.attempts)
        fields = Counter(next(iter(reply)) if len(reply) == 1 else None for reply in replies)
        self.hint = evidence.hint
        self._field: str | None = max(fields, key=fields.__getitem__, default=None)

    def answer(self, label: str) -> str:
        """The label in the shape that the app replies in, which a small model copies far more readily."""
        return json.dumps({self._field: label}, ensure_ascii=False) if self._field else label

    def telling_words(self, label: str, cases: list[Example]) -> list[str]:
        """The words that many of these cases have and few cases of other labels do, best first."""
        own = Counter(word for case in self.cases[label] for word in set(self._words[case.id]))
        weight: dict[str, float] = {}
        for case in cases:
            for word in set(text := self._words[case.id]):
                weight[word] = weight.get(word, 0) + 1 + 1 / len(text)  # A word says more in a short case.
        whole_cases = {text[0] for text in self._words.values() if len(text) == 1}
        fit = [
            word
            for word in weight.keys() - _FILLER - whole_cases
            if word.isalpha() and (2 < len(word) < 30 or not word.isascii()) and 2 * own[word] > self._spread[word]
        ]
        return sorted(fit, key=lambda word: (-weight[word] * own[word] / self._spread[word], word))


def _plans(train: _Train, rows: list[str]) -> Iterator[_Plan]:
    """The changes to try from this prompt, the most promising first."""
    worst_first = [label for label, _ in train.missed.most_common()]
    everyone = [] if rows else worst_first[:_MOST_LABELS_PER_ROUND]
    if everyone:
        yield _Plan(f"Explain {plural(len(everyone), 'label')} with keywords from their train cases.", [], everyone)
    # A row draws answers to its label, which is the last thing that an overused label needs.
    for label, count in train.wrongly_given.most_common(1):
        if count > 2 * train.missed[label] and count * len(train.cases) > 2 * train.missed.total():
            yield _Plan(
                f"The app wrongly answers {label} on {plural(count, 'train case')}, so give that label no keywords.",
                [row for row in rows if train.labels.named(row.partition(" -> ")[2]) != [label]],
                [other for other in everyone if other != label],
            )
    missed = [label for label in worst_first if train.missed[label]]
    for start in range(0, len(missed), _MOST_MISSED):
        some = missed[start : start + _MOST_MISSED]
        yield _Plan(f"Add keywords from the train cases that the app misses for {', '.join(some)}.", rows, some, True)


def _prompt_file(files: dict[str, str], labels: Labels) -> str:
    """The editable text that has the glossary already, or else says the most about the labels."""
    prose = sorted(name for name in files if PurePosixPath(name).suffix.lower() in _PROSE)
    if not prose:
        raise ProposalFailed("A glossary needs a prompt to go in. Name a .md or .txt file in `hillclimb.editable`.")
    return max(prose, key=lambda name: (HEADING in files[name], sum(label in files[name] for label in labels.names)))


def _with_rows(text: str, rows: list[str]) -> str:
    block = "".join(f"{line}\n" for line in (HEADING, *rows)) if rows else ""
    if found := _BLOCK.search(text):
        return text[: found.start()] + block + text[found.end() :]
    return text + ("\n" if text.endswith("\n") else "\n\n") + block


def _label(expected: Any, field: str | None) -> str:
    """The label that a case expects, or empty text when it expects something else."""
    whole = as_object(expected) or {}
    value = pick(whole, field) if field and whole else next(iter(whole.values())) if len(whole) == 1 else expected
    label = as_text(value).strip() if isinstance(value, str | int | float) else ""
    return "" if "\n" in label else label


def _text(example: Example) -> str:
    return " ".join(strings(example.input))
