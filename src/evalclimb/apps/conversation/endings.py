"""The health check on how a run's conversations ended."""

from collections import Counter
from collections.abc import Sequence

from evalclimb.core.messages.scenarios import ENDINGS
from evalclimb.core.records import Trial
from evalclimb.core.results import Check
from evalclimb.core.text import plural

_MOST_CUT_SHORT = 0.1


def endings_check(trials: Sequence[Trial]) -> list[Check]:
    """The `conversations` check. There is none for a run without conversations."""
    counts = Counter(trial.ended for trial in trials if trial.ended)
    if not counts:
        return []
    ways = "; ".join(f"in {counts[ended]:,} {clause}" for ended, clause in ENDINGS.items() if counts[ended])
    advice: list[str] = []
    if counts["max_turns"] > _MOST_CUT_SHORT * counts.total():
        advice.append("Those with no turns left were graded as they stood: read some, or allow more turns.")
    if counts["user_failed"]:
        advice.append("The simulated user's failures are left out of the score: see their errors, and its settings.")
    message = " ".join([f"Of {plural(counts.total(), 'conversation')}, {ways}.", *advice])
    return [Check(name="conversations", status="warn" if advice else "pass", message=message)]
