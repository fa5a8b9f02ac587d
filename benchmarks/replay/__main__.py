"""Replays climbs on a real matrix of scores, with evalclimb's search and with GEPA.

MATRIX.npz holds `scores`, variants by cases, and `binary`, which says that a score is the chance that a trial passes.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from ..verdicts.runs import FIRST_SEED
from .matrix import SCENARIOS, read_matrix
from .measure import Setup, measure


def in_words(row: dict[str, Any]) -> str:
    lines = [
        "{cases} cases, {climbs} climbs: {calls:,.0f} calls and {seconds:.0f} simulated seconds for a true gain of "
        "{true_gain:.1f} ± {true_gain_error:.1f} points.",
        "It says merge in {merges:.0%}, wrongly in {wrong_merges:.1%}, and overstates by {overstated_by:+.1f} points.",
    ]
    if "calls_over_gepa" in row:
        lines += [
            "GEPA takes {gepa_calls:,.0f} calls for {gepa_true_gain:.1f}. Our calls over GEPA's: {calls_over_gepa:.2f} "
            "(90% interval {calls_over_gepa_interval[0]:.2f} to {calls_over_gepa_interval[1]:.2f}).",
            "Counting only the patches that a climb applies, we gain {applied_true_gain:.1f}, and the ratio is "
            "{applied_calls_over_gepa:.2f}.",
            "With parallel proposals GEPA takes {parallel_gepa_seconds:.0f} s for {parallel_gepa_true_gain:.1f}.",
        ]
    if row.get("noise_promise") is not None:
        lines.append("The noise check's promise held in {noise_promise:.0%} of {noise_promise_verdicts} verdicts.")
    return "\n  ".join(lines).format(**row)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    parser.add_argument("matrix", type=Path, metavar="MATRIX.npz")
    parser.add_argument("--json", action="store_true", help="print a list with one object for each size")
    parser.add_argument("--cases", type=int, nargs="+", default=[44, 150, 500], help="the sizes of the evals")
    parser.add_argument("--climbs", type=int, default=400, help="of each side, at each size")
    parser.add_argument("--rounds", type=int, help="our most rounds, in place of the default")
    parser.add_argument("--scenario", choices=SCENARIOS, default="near", help=f"{SCENARIOS}")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    given = parser.parse_args()
    try:
        read_matrix(given.matrix)
    except (OSError, ValueError, TypeError, BadZipFile) as error:
        parser.error(f"{given.matrix} is no matrix of scores: {error}")
    if min(given.climbs, *given.cases) < 2:
        parser.error("--climbs and --cases must be 2 or more")
    seeds, rows = range(given.first_seed, given.first_seed + given.climbs), list[dict[str, Any]]()
    with ProcessPoolExecutor() as pool:
        for size in given.cases:
            rows.append(measure(Setup(given.matrix, size, given.scenario, given.rounds), seeds, pool))
            if not given.json:
                print(in_words(rows[-1]), flush=True)
    if given.json:
        print(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
