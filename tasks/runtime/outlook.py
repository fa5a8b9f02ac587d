"""The forecast of a run in progress. It is said after the first trials, and again when it proves off by half."""

import math
from collections.abc import Callable

from evalclimb.core.settings.eval import EvalSettings

from .forecast import Forecast, in_words, over_budget

_FIRST_FEW = 5
_NOTABLE_USD = 0.01


class Outlook:
    """Counts what the run's trials and proposals have cost so far, to tell what all of them will cost."""

    def __init__(self, settings: EvalSettings, say: Callable[[str], None]) -> None:
        self._settings, self._say = settings, say
        self.expect(0, Forecast(None, 0, measured=False))

    def expect(self, trials: int, said: Forecast, proposals: int = 0, proposal_usd: float = 0.0) -> None:
        """Start counting, from the forecast that the user was told."""
        self._trials_left, self._said = trials, said.usd if said.measured else None
        self._proposals_left, self._proposal_guess = proposals, proposal_usd
        self._trials = self._proposals = 0
        self._trials_usd = self._proposals_usd = self._grades_usd = 0.0
        self._app_ran = False
        self._next_look = _FIRST_FEW

    def begin(self, trials: int) -> None:
        """Note that so many trials are about to run, even if the forecast had fewer."""
        self._trials_left = max(self._trials_left, trials)

    def finished(self, usd: float | None, only_graded: bool = False) -> None:
        """Count one graded trial. Once the app has run, a stored answer that is `only_graded` is no further trial."""
        self._trials_left, self._app_ran = max(self._trials_left - 1, 0), self._app_ran or not only_graded
        if only_graded and self._app_ran:
            self._grades_usd += math.nan if usd is None else usd
            return
        self._trials += 1
        self._trials_usd += math.nan if usd is None else usd
        # Short replies come back first, so the early means are low and need looking at again.
        if self._trials >= self._next_look and self._trials_left:
            self._next_look *= 2
            self._look()

    def proposed(self, usd: float | None) -> None:
        """Count one proposal."""
        self._proposals, self._proposals_left = self._proposals + 1, max(self._proposals_left - 1, 0)
        self._proposals_usd += math.nan if usd is None else usd
        if self._trials and self._proposals.bit_count() == 1:
            self._look()

    def _look(self) -> None:
        each = self._proposals_usd / self._proposals if self._proposals else self._proposal_guess
        usd = self._trials_usd * (1 + self._trials_left / self._trials)
        usd += self._grades_usd + self._proposals_usd + each * self._proposals_left
        said = self._said
        if math.isnan(usd) or abs(usd - (said or 0)) < max(_NOTABLE_USD, (said or 0) / 2):
            return
        self._said = usd
        earlier = "" if said is None else f", not {in_words(said)}"
        rounds = " if every round is used" if self._proposals_left else ""
        cost = f"about {in_words(usd)}" if usd >= _NOTABLE_USD else "under $0.01"
        self._say(
            f"Going by its first {self._trials:,} trials, this run will cost {cost}{rounds}{earlier}."
            + over_budget(self._settings, usd)
        )
