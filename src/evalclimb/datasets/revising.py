"""The changes that a user can make to a draft. The page, the prompt and `--review` all make them here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from evalclimb.core.errors import BadInput
from evalclimb.core.json_values import as_list, as_object
from evalclimb.core.records import Input
from evalclimb.core.text import as_text
from evalclimb.datasets.candidates import Candidate
from evalclimb.datasets.draft import Draft
from evalclimb.datasets.label_set import is_short, label_set, require_known
from evalclimb.datasets.readers.fields import has_partial_message, parse_tags
from evalclimb.datasets.redaction.redact import Redactor, private_values
from evalclimb.datasets.review_commands import Command, Word, commands, numbers, text_of, unknown, value_of

REVIEW_HELP = """\
  approve                  use the cases as they stand
  accept [3 5-9]           take the suggested answers as expected: all of them, or these
  expect 3 "billing"       set an expected answer; after := it is JSON, as in := 42 or := "a\\nb"
  label "refunds"          add a label that no case has yet
  edit 3 "new input"       change an input; `tag 3 "a, b"` sets its tags
  drop 3 5-9, keep 3       leave cases out, or take them back
  add "input" ["answer"]   add a case; `hard 3 "why"` says why one is hard
  redact 3                 replace the private values in text that you gave
Separate several with `;`."""


def _is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def _input_of(words: Sequence[Word], old: Any = None) -> Input:
    value = value_of(words, old)
    parts = list(fields.values()) if (fields := as_object(value)) is not None else as_list(value)
    if not isinstance(value, str | list | dict) or _is_blank(value) or not value or all(map(_is_blank, parts or [0])):
        raise BadInput("An input is text, a list of messages or an object, and cannot be empty.")
    if isinstance(value, list):
        plain = [turn for turn in map(as_object, parts) if turn and turn.keys() == {"role", "content"}]
        if has_partial_message(list(parts)) or any(_is_blank(turn["content"]) for turn in plain):
            raise BadInput("Each message needs a `role` and some `content`.")
    return cast("Input", value)


def holds_private(draft: Draft, one: Candidate) -> bool:
    """Whether a case holds a private value although the draft is redacted. What the user types is kept as typed."""
    found = private_values([one.input, one.expected, one.tags, one.why_hard]) if draft.redacted is not None else []
    return any(all(text != known.now for known in draft.replacements) for text in found)


class Revision:
    """A draft while commands change it. A case that no command touches stays the same object."""

    def __init__(self, draft: Draft, only_typos: bool = False) -> None:
        """With `only_typos`, an answer that resembles none of the labels becomes a label without `label`."""
        self._draft, self._only_typos = draft, only_typos
        self._cases, self._labels = list(draft.candidates), label_set(draft)
        self.approved = False

    @property
    def draft(self) -> Draft:
        return self._draft.model_copy(update={"candidates": self._cases, "labels": self._labels})

    def do(self, command: Command) -> None:
        cases, (verb, *words) = self._cases, command
        match verb.lower(), words:
            case "approve" | "yes" | "y" | "ok", []:
                self.approved = True
            case ("drop" | "keep") as action, [_, *_]:
                self._set(words, dropped=action == "drop")
            case "accept", _:
                named = [] if words == ["all"] else numbers(words, len(cases))
                for at in named or (at for at, one in enumerate(cases) if not one.declined):
                    if cases[at].expected is None:
                        cases[at] = replace(cases[at], expected=cases[at].suggested)
            case "expect", [which, _, *_]:
                for at in numbers([which], len(cases)):
                    self.expect(at, words[1:])
            case "label", [_, *_]:
                self._add_label(text_of(words).strip())
            case "edit", [which, _, *_]:
                for at in numbers([which], len(cases)):
                    cases[at] = replace(cases[at], input=_input_of(words[1:], cases[at].input))
            case "tag", [which, _, *_]:
                self._set([which], tags=parse_tags(value_of(words[1:])))
            case "hard", [which, _, *_]:
                self._set([which], why_hard=text_of(words[1:]) or None)
            case "redact", [_, *_]:
                self._redact(numbers(words, len(cases)))
            case "add", [_] | [_, _]:
                self._add(_input_of(words[:1]), value_of(words[1:]) if words[1:] else None)
            case _:
                raise unknown(command, REVIEW_HELP)

    def expect(self, at: int, words: Sequence[Word]) -> None:
        one = self._cases[at]
        expected = value_of(words, one.suggested if one.expected is None else one.expected)
        require_known(expected, self._labels, self._only_typos)
        self._cases[at] = replace(one, expected=expected, declined=expected is None)

    def _set(self, which: Sequence[Word], **fields: Any) -> None:
        for at in numbers(which, len(self._cases)):
            self._cases[at] = replace(self._cases[at], **fields)

    def _add_label(self, label: str) -> None:
        if not is_short(label):
            raise BadInput("A label is one to six words on one line, with at most 60 characters.")
        if not self._labels:
            raise BadInput("These cases' answers are not a set of labels, so `expect` takes any answer.")
        if any(label != one and label.casefold() == one.casefold() for one in self._labels):
            raise BadInput("A label differs from that one only by its capitals, which a grader does not tell apart.")
        self._labels = list(dict.fromkeys([*self._labels, label]))

    def _add(self, given: Input, expected: Any) -> None:
        """An input that the draft already has is taken back and gets the answer, and is not added twice."""
        require_known(expected, self._labels, self._only_typos)
        cases = self._cases
        if (at := next((at for at, one in enumerate(cases) if one.input == given), len(cases))) == len(cases):
            cases.append(Candidate(given, source="added in review"))
        cases[at] = replace(cases[at], dropped=False, expected=cases[at].expected if expected is None else expected)

    def _redact(self, places: Sequence[int]) -> None:
        draft = self._draft
        if draft.redacted is None:
            raise BadInput("Redaction is off for these cases. Change the text with `edit` or `expect`.")
        redactor = Redactor("\n".join(as_text([one.input, one.expected]) for one in self._cases))
        for at, one in zip(places, redactor.cases([self._cases[at] for at in places]), strict=True):
            self._cases[at] = one
        replacements = redactor.replacements | {one.now: one for one in draft.replacements}
        redactor.counts.update(draft.redacted)
        self._draft = draft.model_copy(
            update={"replacements": list(replacements.values()), "redacted": dict(redactor.counts)}
        )


def revise(draft: Draft, given: str | Sequence[Command], only_typos: bool = False) -> tuple[Draft, bool]:
    """The draft after the user's commands, and whether they approved it. A bad command changes nothing."""
    revision = Revision(draft, only_typos)
    for command in commands(given) if isinstance(given, str) else given:
        revision.do(command)
    if revision.approved and not revision.draft.kept:
        raise BadInput("There is no case to approve. `add` some, `keep` dropped ones, or name a file with --source.")
    return revision.draft, revision.approved
