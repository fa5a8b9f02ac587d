"""The CPU for each extra trial of a baseline with five metrics, against that with one.

    python benchmarks/runner/many_metrics.py [CASES [TRIES]]

A `model` app answers with the same five fields each time, so only the grader differs. Each figure is the least of
several tries, taken in turns, of the flow in this process less the same on 100 cases.
"""

import json
import os
import sys
import time
from contextlib import redirect_stderr
from pathlib import Path

from bench import Bench, bench
from provider import FIELDS, as_fields

GRADERS: dict[str, object] = {
    "One metric: `label` on one field": [{"name": "queue", "type": "label", "field": FIELDS[0]}],
    "Five: a `label` grader for each field": [{"name": name, "type": "label", "field": name} for name in FIELDS],
    "Five: the `fields` grader": {"type": "fields"},
}
SMALL = 100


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
        result = baseline(folder)
    spent = time.process_time() - began
    if not all(0.8 < one.mean < 1 for one in result.metrics.values()):
        sys.exit(f"The app should get nine in ten right, and got {result.metrics}.")
    return spent


def main(cases: int = 10_000, tries: int = 5) -> None:
    with bench() as on, on.serving():
        os.environ.update(on.env, PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL")
        cpu(on, SMALL, "fields")  # The imports.
        runs = {(name, size): list[float]() for size in (SMALL, cases) for name in GRADERS}
        for _ in range(tries):
            for (name, size), seconds in runs.items():
                seconds.append(cpu(on, size, GRADERS[name]))
    each = {name: (min(runs[name, cases]) - min(runs[name, SMALL])) / (cases - SMALL) for name in GRADERS}
    print(f"| Grader | CPU for each extra trial | Against one metric | CPU for {SMALL} trials |\n|---|---|---|---|")
    for name, seconds in each.items():
        more = seconds / next(iter(each.values())) - 1
        print(f"| {name} | {1000 * seconds:.2f} ms | {more:+.0%} | {min(runs[name, SMALL]):.2f} s |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
