"""The runner under latency, under a rate limit and at size: python benchmarks/runner/under_load.py [NAME ...]"""

import sys
from collections.abc import Callable

from bench import EVALCLIMB, Bench, bench

BASELINE = [EVALCLIMB, "baseline", "eval.yaml"]


def served(on: Bench, trials: int, concurrency: int, **load: float) -> tuple[list[list[float]], int]:
    on.load(**load)
    on.run(BASELINE, on.eval(trials, concurrency=concurrency))
    record = on.load()
    if len(record["spans"]) != trials:
        sys.exit(f"{len(record['spans'])} of {trials} trials were served.")
    return sorted(record["spans"]), record["refused"]


def latency(on: Bench) -> str:
    spans, _ = served(on, 20_000, 500, latency=1)
    rate = len(spans) / (max(end for _, end in spans) - spans[0][0])
    return f"1 s of latency, 500 at a time, 20,000 trials: {rate:.0f} a second from first request to last reply"


def uneven(on: Bench) -> str:
    spans, _ = served(on, 10_000, 500, latency=1, uneven=True)
    first, last = spans[500][0], spans[-1][0]
    busy = sum(max(0, min(end, last) - max(start, first)) for start, end in spans) / (500 * (last - first))
    return f"Log-normal latency of about 1 s, 500 at a time: slots are busy {busy:.1%} of the time while trials wait"


def rate_limit(on: Bench) -> str:
    said: list[str] = []
    for per_second, seconds, concurrency in ((100, 0.2, 64), (20, 1.0, 64), (200, 0.05, 500)):
        spans, refused = served(on, 40 * per_second, concurrency, latency=seconds, per_second=per_second)
        used = len(spans) / (per_second * (spans[-1][0] - spans[0][0] + 1))
        said.append(f"{per_second} a second, {seconds} s, ceiling {concurrency}: {used:.0%} used, {refused} refusals")
    return "Under a rate limit, with no trial lost. " + "; ".join(said)


def size(on: Bench) -> str:
    runs = {n: on.run(BASELINE, on.eval(n)) for n in (10_000, 50_000, 100_000)}
    return "; ".join(f"{n:,} cases: {run.seconds:.1f} s, {run.megabytes:.0f} MB" for n, run in runs.items())


BENCHMARKS: dict[str, Callable[[Bench], str]] = {f.__name__: f for f in (latency, uneven, rate_limit, size)}

if __name__ == "__main__":
    with bench() as on:
        for name in sys.argv[1:] or BENCHMARKS:
            print(BENCHMARKS[name](on), flush=True)
