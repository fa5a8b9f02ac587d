"""What machines must agree on, as facts that are only ever added. The level and the verdicts are folds of them."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

from evalclimb.core.fingerprint import fingerprint

_NOTE = "facts"


class Fact(NamedTuple):
    id: str
    topic: str
    value: Any
    """Any JSON value."""
    run_id: str = ""
    """The run that it is about, if any."""
    eval: str = ""
    """That run's eval file. It is filled in when the fact is shared."""


def derived(topic: str, value: object, run_id: str = "") -> Fact:
    """A fact that is worked out from an older format's records. Copies of one store give it the same id."""
    return Fact(fingerprint(topic, value), topic, value, run_id)


Rank = tuple[str, int]
"""Where a remote has a fact: the name of the entry, and the fact's place in it."""


@dataclass(frozen=True)
class FactLog:
    """A store's facts: first those that the remote has, in its order, and then those that only this store has."""

    read_note: Callable[[str], Any]
    write_note: Callable[[str, object], None]
    lock: Callable[[str], AbstractContextManager[bool]]
    note_names: Callable[[str], list[str]]

    def read(self) -> list[Fact]:
        saved = self.read_note(_NOTE)
        return self._from_format_2() if saved is None else [Fact(*fields) for fields in saved]

    def values(self, topic: str) -> list[Any]:
        return [fact.value for fact in self.read() if fact.topic == topic]

    def add(self, topic: str, value: object, run_id: str = "") -> None:
        self.merge([Fact(secrets.token_hex(8), topic, value, run_id)])

    def merge(self, facts: Iterable[Fact], ranks: Mapping[str, Rank] | None = None) -> None:
        """Add those of the facts that are new. With `ranks`, by id, put the log in a remote's order."""
        with self.lock(_NOTE):
            union = list({fact.id: fact for fact in (*self.read(), *facts)}.values())
            if ranks:
                union.sort(key=lambda fact: (fact.id not in ranks, ranks.get(fact.id, ("", 0))))
            self.write_note(_NOTE, union)

    def _from_format_2(self) -> list[Fact]:
        """The notes that format 2 rewrote in place, as facts."""
        uses: list[Any] = self.read_note("verdicts") or []
        generations: dict[str, int] = self.read_note("generations") or {}
        levels = {name.removeprefix("level-"): self.read_note(name) for name in self.note_names("level-")}
        return [
            *(derived("use", use, use["run_id"]) for use in uses),
            *(derived("level", {"name": name, "level": level}, level["last"]) for name, level in levels.items()),
            *(derived("stale", [pool, n + 1]) for pool, count in generations.items() for n in range(count)),
        ]
