"""How numbers read in every report. Each function is also a Jinja filter, and shows a missing value as a dash."""

import math
from collections.abc import Callable
from datetime import datetime
from pathlib import PurePath

from evalclimb.core.results import Estimate

MISSING = "–"


def percent(share: float | None, digits: int = 1) -> str:
    """0.724 is `72.4%`."""
    return MISSING if share is None or math.isnan(share) else f"{share * 100:.{digits}f}%"


def points(gain: float | None) -> str:
    """A difference of two scores: 0.071 is `+7.1`."""
    if gain is None or math.isnan(gain):
        return MISSING
    value = round(gain * 100, 1)
    return f"{value:+.1f}".replace("-", "−") if value else "0.0"


def spread(gain: float | None) -> str:
    """A size in points, without a sign: 0.071 is `7.1 points`."""
    return MISSING if gain is None else f"{gain * 100:.1f} points"


def ratio(value: float | None) -> str:
    return MISSING if value is None else f"{value:.2f}×"


def dollars(amount: float | None) -> str:
    """Cents for large sums, and two significant digits for the price of one trial."""
    if amount is None:
        return "unknown"
    digits = 2 if amount <= 0 or amount >= 0.1 else 1 - math.floor(math.log10(amount))
    whole, _, fraction = f"{amount:,.{digits}f}".partition(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    if seconds < 0.00995:
        return f"{round(seconds * 1000, 2):.2g} ms"
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    if seconds < 3599.5:
        return "{} min {} s".format(*divmod(round(seconds), 60))
    return "{} h {} min".format(*divmod(round(seconds / 60), 60))


def count(number: float) -> str:
    return f"{number:,.0f}"


def moment(iso: str) -> str:
    """An ISO 8601 time in UTC, to the minute."""
    time = datetime.fromisoformat(iso)
    return f"{time.day} {time:%b %Y, %H:%M} UTC"


def interval(estimate: Estimate, show: Callable[[float], str] = percent) -> str:
    """`65.1% to 78.9%`. In a template: `gain | interval(points)`."""
    if show is ratio and estimate.high - estimate.low < 0.01:  # Two digits would make the ends look alike.
        return f"{estimate.low:.3f}× to {estimate.high:.3f}×"
    return f"{show(estimate.low)} to {show(estimate.high)}"


def preview(text: str, limit: int = 140) -> str:
    """The start of a text, on one line."""
    line = " ".join(text[: limit * 2].split())
    return line if len(line) <= limit and len(text) <= limit * 2 else line[: limit - 1] + "…"


def in_project(path: str) -> str:
    """A file of the store, by its path from the eval's folder. Reports get shared, and the rest names the user."""
    return "/".join(PurePath(path).parts[-3:])


def words(name: str) -> str:
    """`grader_error` is `Grader error`."""
    return name[:1].upper() + name[1:].replace("_", " ")


FILTERS = (percent, points, spread, ratio, dollars, duration, count, moment, interval, preview, in_project, words)
