"""The CPU for each extra trial of a baseline with five metrics, against that with one.

    python benchmarks/runner/many_metrics.py [CASES [TRIES]]

A `model` app answers with the same five fields each time, so only the grader differs. Each try is a partial run in this
process, with its store and report, less the same on 30 cases. The graders take turns in short tries, and each is held
against the try beside it, since a shared machine's speed drifts by more than the difference.
"""

import json
import os
import sys
import time
from contextlib import redirect_stderr
from pathlib import Path
from statistics import median, quantiles

from bench import Bench, bench
from provider import FIELDS, as_fields

GRADERS: dict[str, object] = {
    "One metric: `label` on one field": [{"name": "queue", "type": "label", "field": FIELDS[0]}],
    "Five: a `label` grader for each field": [{"name": name, "type": "label", "field": name} for name in FIELDS],
    "Five: the `fields` grader": {"type": "fields"},
}
SMALL = 30


def extraction(on: Bench, cases: int, grader: object) -> Path:
    folder = on.eval(cases, grader=grader)
    rows = (json.loads(line) for line in (folder / "cases.jsonl").read_text().splitlines())
    lines = (json.dumps(row | {"expected": as_fields(row["expected"])}) for row in rows)
    (folder / "cases.jsonl").write_text("\n".join(lines))
    (folder / "prompt.md").write_text(f"Reply in JSON, with: {', '.join(FIELDS)}.")
    return folder


def cpu(on: Bench, cases: int, grader: object) -> float:
    from evalclimb.flows import baseline

    folder = extraction(on, cases, grader)
    began = time.process_time()
    with (on.scratch / "notices").open("w") as notices, redirect_stderr(notices):
        result = baseline(folder, limit=cases)
    spent = time.process_time() - began
    if not all(0.8 < one.mean < 1 for one in result.metrics.values()):
        sys.exit(f"The app should get nine in ten right, and got {result.metrics}.")
    return spent


def main(cases: int = 1000, tries: int = 20) -> None:
    with bench() as on:
        os.environ.update(on.env)
        cpu(on, SMALL, "fields")  # The imports.
        runs = {name: list[float]() for name in GRADERS}
        for _ in range(tries):
            for name, seconds in runs.items():
                seconds.append((cpu(on, cases, GRADERS[name]) - cpu(on, SMALL, GRADERS[name])) / (cases - SMALL))
    print("| Grader | CPU for each extra trial | Against one metric | Middle half of the tries |\n|---|---|---|---|")
    for name, seconds in runs.items():
        low, more, high = quantiles(own / one - 1 for own, one in zip(seconds, next(iter(runs.values())), strict=True))
        print(f"| {name} | {1000 * median(seconds):.2f} ms | {more:+.0%} | {low:+.0%} to {high:+.0%} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
