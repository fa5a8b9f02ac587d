"""What may become a case: an input from a log, a ticket, a set of cases or a model, before anyone has approved it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from evalclimb.core.messages.content import listed
from evalclimb.core.records import Input, Json, Split
from evalclimb.core.text import as_text, plural
from evalclimb.datasets.readers.fields import FIELDS

_MAY_BE_EMPTY = ("input", "expected")

Origin = Literal["traffic", "ticket", "written", "synthetic"]


@dataclass(slots=True)
class Candidate:
    input: Input
    origin: Origin = "written"
    expected: Any = None
    suggested: Any = None
    """What a model answered. It becomes `expected` only when the user says so."""
    tags: tuple[str, ...] = ()
    source: str | None = None
    why_hard: str | None = None
    group: str | None = None
    id: str | None = None
    split: Split | None = None
    must_pass: bool = False
    files: Mapping[str, str] = field(default_factory=dict[str, str])
    attachments: tuple[str, ...] = ()
    """Paths from the eval's folder. Their files are not redacted."""
    failed: bool | None = None
    """Whether the source says that the app got it wrong. It feeds warnings, and never the choice of cases."""
    system: str | None = None
    model: str | None = None
    follow_up: bool = False
    """A later request of the same turn, such as one that returns a tool's result. It is no new traffic."""
    kind: str | None = None
    """Set when it is sampled, so that a change to its text does not move it in the mix."""
    dropped: bool = False
    declined: bool = False
    """The user said that it has no expected answer, so the suggested one is not taken."""
    exact: bool = False
    """Its source says how it is graded, so the proposed grader must hold the output to all of `expected`."""
    called: tuple[Json, ...] = ()
    """The tool calls that the log shows in answer to it, each with `name` and `input`."""

    @property
    def has_logged_answer(self) -> bool:
        return self.suggested is not None or bool(self.called)

    @property
    def text(self) -> str:
        """What the user said."""
        if isinstance(self.input, list):
            return "\n".join(
                as_text(block.get("text", block)) for block in self._users_blocks() if "source" not in block
            )
        return "\n".join(map(as_text, self.input.values())) if isinstance(self.input, dict) else self.input

    @property
    def answer(self) -> Any:
        """The expected answer, or else the suggested one, unless the user has turned that down."""
        return self.suggested if self.expected is None and not self.declined else self.expected

    @property
    def media(self) -> list[Json]:
        """The images and documents that are blocks of its messages."""
        return [block for block in self._users_blocks() if "source" in block] if isinstance(self.input, list) else []

    def case_fields(self) -> Json:
        """The fields of a case that it has a value for. An expected answer may be empty, zero or false."""
        values = {name: getattr(self, name) for name in FIELDS}
        return {name: value for name, value in values.items() if value or (name in _MAY_BE_EMPTY and value is not None)}

    def _users_blocks(self) -> Iterator[Json]:
        for turn in self.input:
            message = cast("Json", turn) if isinstance(turn, dict) else {"content": turn}
            if message.get("role", "user") == "user":
                for block in listed(message.get("content", message)):
                    yield cast("Json", block) if isinstance(block, dict) else {"text": block}


def unify_assertions(candidates: Sequence[Candidate]) -> None:
    """Where some list their own checks, makes a check of each plain answer, so that one grader can take them all."""

    def has(one: Candidate, key: str) -> bool:
        return isinstance(one.expected, dict) and key in cast("Json", one.expected)  # pyright: ignore[reportUnknownMemberType]

    if any(has(one, "assert") or (one.exact and has(one, "claims")) for one in candidates):
        for one in candidates:
            if one.expected is not None and not has(one, "assert") and not has(one, "claims"):
                one.expected = {"assert": [{"type": "exact", "expected": one.expected}]}


@dataclass(slots=True)
class Skipped:
    """A record, or a part of one, that gave no candidate. These are counted and shown."""

    reason: str
    noun: str = "record"
    source: str | None = None


Imported = list[Candidate | Skipped] | None
"""What an importer makes of a record. None means that the record is not in its format."""

NOT_A_CALL = "of a step other than a model call"
NO_CONTENT = "without message content, which is logged only when that is switched on"


class LeftOut:
    """The records, and parts of records, that gave no case, counted by reason."""

    def __init__(self) -> None:
        self._counts = Counter[tuple[str, str]]()
        self._first: dict[tuple[str, str], str | None] = {}

    def add(self, skipped: Skipped) -> None:
        self._counts[key := (skipped.noun, skipped.reason)] += 1
        self._first.setdefault(key, skipped.source)

    def total(self) -> int:
        return self._counts.total()

    def sentences(self) -> list[str]:
        counts = self._counts.most_common()
        return [f"{plural(count, noun)} {why} (first: {self._first[noun, why]})." for (noun, why), count in counts]
