"""The rows of the index of runs."""

import json
from typing import NamedTuple

from evalclimb.core.records import Json
from evalclimb.core.results import Estimate
from evalclimb.stats.alarms.regression import NIGHTLY_CHECK

from ..formats import interval, percent, points, words

_GOOD_NIGHTS = ("steady", "improved", "recovered")


class Standing(NamedTuple):
    """How a run or a comparison came out, in texts that can be kept as JSON."""

    outcome: str = ""
    tone: str = "plain"
    score: str = ""
    interval: str = ""
    detail: str = ""


class IndexRow(NamedTuple):
    started: str
    """ISO 8601, UTC."""
    name: str
    """The id of the run, or the name of a comparison's folder."""
    report: str
    """The folder of its report. A run that chains others has that of the one whose result it holds."""
    eval: str
    kind: str
    commit: str
    branch: str
    cost: str
    standing: Standing


def night_tone(outcome: str, low: bool) -> str:
    return "bad" if low else "good" if outcome in _GOOD_NIGHTS else "plain"


def run_standing(finished: bool, headline: str, result: str | None) -> tuple[Standing, str | None]:
    """A run's standing, and the run whose report shows it. Any release's result will do, as only JSON is read."""
    if not result:
        return Standing(detail=words(headline)) if finished else Standing(words(headline or "unfinished"), "warn"), None
    stored: Json = json.loads(result)
    return _standing(stored, headline), stored.get("run_id")


def _standing(result: Json, headline: str) -> Standing:
    if details := result.get("details"):
        gain, outcome = Estimate(**details["gain"]), "Merge" if details["merge"] else "Do not merge"
        changed = gain.cases and result.get("final_variant") != result["provenance"]["variant"]
        detail = f"{points(gain.mean)} points ({interval(gain, points)})" if changed else "The app is unchanged"
        detail += f" in {details['metric']}" if changed and details.get("metric") else ""
        detail += f" against {result['against']['ref']}" if "against" in result else ""
        return Standing(outcome, "good" if details["merge"] else "plain", *_score(details["final"]), detail)
    checks: list[Json] = result.get("checks", [])
    failed = [one["name"] for one in checks if one["status"] == "fail" and one["name"] != NIGHTLY_CHECK]
    health = ("Check failed", "bad") if failed else ("Checks pass", "plain")
    warned = [one["name"] for one in checks if one["status"] == "warn"]
    health = ("Warnings", "warn") if warned and not failed else health
    if "score" not in result:
        return Standing(*health, detail=words(headline))
    detail = f"Failed: {', '.join(failed)}" if failed else words(", ".join(warned))
    if (night := result.get("night")) and (night["low"] or not failed):
        where = f" in {night['metric']}" if night.get("metric") else ""
        detail = "" if night["drop"] is None else f"{points(-night['drop'])} points{where}"
        health = words(night["outcome"]), night_tone(night["outcome"], bool(night["low"]))
    return Standing(*health, *_score(result["score"]), detail)


def _score(stored: Json) -> tuple[str, str]:
    score = Estimate(**stored)
    return (percent(score.mean), interval(score)) if score.cases else ("", "")


def comparison_standing(run_a: str, run_b: str, b: Estimate, gain: Estimate) -> Standing:
    outcome = ("Better", "good") if gain.low > 0 else ("Worse", "bad") if gain.high < 0 else ("Within noise", "plain")
    detail = f"{points(gain.mean)} points ({interval(gain, points)}) from {run_a} to {run_b}"
    return Standing(*outcome, percent(b.mean), interval(b), detail)


def read_row(stored: list[object]) -> IndexRow:
    """A row from its JSON."""
    *texts, standing = stored
    assert isinstance(standing, list)
    return IndexRow._make([*texts, Standing._make(standing)])  # pyright: ignore[reportUnknownArgumentType]
