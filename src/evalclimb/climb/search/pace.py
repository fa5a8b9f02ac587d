"""How many proposals a climb asks for at once, when it calls for triage, and when patches have stopped paying."""

from dataclasses import dataclass

FRUITLESS = 10
"""The rounds end when so many patches since the last kept one have fixed nothing in train, or nothing in test."""
FIRST_STALL = 3


def default_rounds(searched: int) -> int:
    """Most patches are dropped after a few trials, so rounds are cheap. More cases can tell more patches apart."""
    return min(searched, 38 + searched // 20, 49)


@dataclass
class Pace:
    """Counts of the patches that were raced."""

    width: int
    """The most proposals that are asked for at once. So many patches count as one towards a stall."""
    rounds: int | None = None
    """The user's limit. A short climb stalls by half of it, so that rounds are left to use what triage finds."""
    patches: int = 0
    _widened: bool = False
    _fruitless: int = 0
    _since_triage: int = 0
    _patience: int = FIRST_STALL

    def kept(self) -> None:
        self.patches += 1
        self._fruitless = self._since_triage = 0

    def reverted(self, fixed_nothing: bool) -> None:
        self.patches += 1
        self._since_triage += 1
        self._fruitless += fixed_nothing
        self._widened = True

    def triaged(self) -> None:
        if self.stalled:
            self._patience *= 2  # The same failures would mostly get the same findings.
        self._since_triage = 0

    def renew(self) -> None:
        """Give the proposer a fresh start, since it has new failures to read."""
        self._fruitless = 0

    @property
    def at_once(self) -> int:
        """The first good patch often gives most of the gain, so a climb asks for one at a time until a revert."""
        return self.width if self._widened else 1

    @property
    def stalled(self) -> bool:
        as_one = min(self.width, max(self.rounds // (2 * FIRST_STALL), 1)) if self.rounds else self.width
        return self._since_triage >= self._patience * as_one

    @property
    def stopped_paying(self) -> str | None:
        if self._fruitless < FRUITLESS:
            return None
        return (
            f"Patches have stopped paying: {self._fruitless} since the last gain fixed no train case or no test case."
        )
