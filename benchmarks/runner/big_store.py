"""Commands on a store of a million trials: python benchmarks/runner/big_store.py

One real nightly is run, and its rows are copied under new ids to make a year of them.
"""

import time
from datetime import timedelta
from pathlib import Path

import polars as pl
from bench import EVALCLIMB, Bench, bench

NIGHTS, CASES = 365, 2740
GROUPED = "SELECT run_id, status, count(*), avg(score), sum(cost_usd) FROM trials GROUP BY ALL"
BY_TAG = "SELECT expected, avg(score) FROM results JOIN cases USING (case_id) GROUP BY ALL"


def fill_year(store: Path) -> None:
    (run_id,) = (path.stem for path in (store / "runs").iterdir())
    parts = {path: pl.read_parquet(path) for path in store.rglob("*.parquet") if run_id in str(path)}
    for night in range(1, NIGHTS):
        new_id = f"{run_id}{night:03}"
        for path, frame in parts.items():
            changed = [pl.lit(new_id).alias(name) for name in frame.columns if name == "run_id"]
            changed += [
                (f"{night:03}" + pl.col(name)).alias(name) for name in frame.columns if name in ("trial_id", "grade_id")
            ]
            changed += [
                pl.col(name) - timedelta(days=night) for name in frame.columns if name in ("created", "started")
            ]
            copy = Path(str(path).replace(run_id, new_id))
            copy.parent.mkdir(exist_ok=True)
            frame.with_columns(changed).write_parquet(copy)


def first_request(on: Bench, folder: Path) -> float:
    """Seconds from the start of a baseline to its first request, at best of three."""
    waits: list[float] = []
    for _ in range(3):
        on.load()
        began = time.monotonic()
        on.run([EVALCLIMB, "baseline", "eval.yaml", "--fresh"], folder)
        waits.append(min(on.load()["spans"])[0] - began)
    return min(waits)


if __name__ == "__main__":
    with bench() as on, on.serving():
        folder = on.eval(CASES)
        on.run([EVALCLIMB, "nightly", "eval.yaml"], folder)
        fill_year(folder / ".evalclimb")
        for arguments in (["runs"], ["sql", GROUPED], ["sql", BY_TAG], ["report"], ["nightly"], ["tidy"]):
            took = on.run([EVALCLIMB, arguments[0], "eval.yaml", *arguments[1:]], folder)
            print(f"{took.seconds:5.2f} s  {took.megabytes:4.0f} MB  {' '.join(arguments)}", flush=True)
        full, empty = first_request(on, folder), first_request(on, on.eval(CASES))
        print(f"A baseline's first request leaves after {full:.2f} s, and after {empty:.2f} s on a new store.")
