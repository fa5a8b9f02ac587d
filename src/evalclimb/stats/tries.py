"""Alpha spending: how the probability of a wrong merge is divided between tries and candidate variants.

Each division is a weighted Bonferroni correction, so it needs no independence.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

ALPHA = 0.025
"""The one-sided significance level of the first try. All later tries together get as much again."""

GateResult = Literal["kept", "flat", "other"]
"""What the test cases said of a patch: it was kept, they stayed flat, or it was reverted for another reason."""
_ONE_IN: dict[GateResult, int] = {"kept": 3, "flat": 3, "other": 24}
"""Each result's share of the level. The last third is divided between the other reasons, of which there are eight."""
_MOST = 1e100
"""More candidates than this make no difference, as nothing can be proved."""


class Try(NamedTuple):
    """One verdict among those on the same baseline and the same cases."""

    number: int = 1
    inherited: float = 1.0
    """How many variants the test cases could have chosen as the baseline, in earlier climbs."""

    def level(self, candidates: float | None = None) -> float:
        """The try's significance level: 2.5%, and then 2.5% / (n * (n - 1)), which adds up to 5%.

        When the verdict uses cases that chose the variant, pass the number of `candidates` to get the level of each.
        """
        whole = ALPHA / max(self.number * (self.number - 1), 1)
        return whole if candidates is None else whole / min(candidates * self.inherited, _MOST)


FIRST_TRY = Try()


def candidates(results: Sequence[GateResult]) -> float:
    """The divisor of a union bound over every variant that a search could have ended with.

    The n-th patch to reach the test cases depends on them only through their results on the patches before it. So it is
    fixed in advance for each list of results, and the shares 1 / (n * (n + 1)) times those of the results add up to 1.
    """
    if "kept" not in results:
        return 1.0
    before = results[: max(n for n, result in enumerate(results) if result == "kept")]
    return float(min((len(before) + 1) * (len(before) + 2) * math.prod(_ONE_IN[result] for result in before), _MOST))
