"""What a report costs to write, and how fast Chromium opens, filters and searches it. The runs are invented.

.venv/bin/python benchmarks/report.py [TRIALS ...]
"""

import random
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

TESTS = Path(__file__).parent.parent / "tests"
sys.path.insert(0, str(TESTS))

from evalclimb.core.records import Answer, Transcript  # noqa: E402
from support import sample_runs  # noqa: E402
from support.browser import open_page  # noqa: E402

# The records are imported first, as they are in any process that has a run to report.
COLD = """
import sys, time, pathlib, evalclimb.core.results, evalclimb.stats.intervals
evalclimb.stats.intervals.t_quantile(9)
start = time.process_time()
import evalclimb.reports.html.runs
spent = time.process_time() - start
from support import sample_runs
run = getattr(sample_runs, sys.argv[2])(20)
start = time.process_time()
run.write(pathlib.Path(sys.argv[1]))
print(spent + time.process_time() - start)
"""
SHOWN = """async () => {
    while (document.querySelector("[aria-busy=true]")) await new Promise((done) => setTimeout(done, 5));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() / 1000;
}"""
RARE = "zeppelin"
"""The last word of the last trial's answer, and of no other."""


def cold_start(folder: Path, kind: str) -> float:
    command = [sys.executable, "-c", COLD, str(folder), kind]
    return min(float(subprocess.check_output(command, cwd=TESTS)) for _ in range(5))


def transcripts(run: sample_runs.Run, long: bool) -> Iterator[Transcript]:
    """Answers are one word or, if `long`, 1 to 2 KB of prose that is not all ASCII."""
    rng = random.Random(0)
    prose = " ".join(rng.choices([*" ".join(sample_runs.TICKETS.values()).split(), "it’s", "<b>"], k=20_000))
    for one in run.transcripts():
        start = rng.randrange(50_000)
        output = f"{one.answer.output}: {prose[start : start + rng.randint(1000, 2000)]}" if long else one.answer.output
        output += f" {RARE}" * (one.trial is run.results[-1])
        call = sample_runs.make_call(one.calls[0].request["messages"], output)
        yield replace(one, answer=Answer(output), calls=(call,))


def write(folder: Path, run: sample_runs.Run, long: bool) -> float:
    """CPU seconds, less those that inventing the transcripts takes."""
    start = time.process_time()
    for _ in transcripts(run, long):
        pass
    middle = time.process_time()
    run.write(folder, transcripts(run, long))
    return time.process_time() - middle - (middle - start)


def browse(index: Path, cases: int) -> list[float]:
    """Wall seconds until the page is painted: on opening it, filtering, two searches, and opening a case."""
    with open_page(index) as page:
        waits = [page.evaluate(SHOWN)]

        def timed(script: str) -> None:
            start = page.evaluate(f"() => {{ const now = performance.now() / 1000; {script}; return now; }}")
            waits.append(page.evaluate(SHOWN) - start)

        timed("document.querySelector('#case-shows a:nth-child(2)').click()")
        assert f"of {cases:,} cases" in page.inner_text("#case-count")
        page.click("#case-clear")
        page.evaluate(SHOWN)
        for words in (RARE, f"order {RARE}"):  # The first search loads the texts.
            timed(f"caseAddress.set({{ q: '{words}' }})")
            assert page.inner_text("#case-count") == f"1 of {cases:,} cases"
        timed("document.querySelector('.case-id').click()")
        assert RARE in page.inner_text("#case-body")
    return waits


def main(sizes: list[int]) -> None:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for kind in ("baseline", "climb"):
            print(f"Import and write a small {kind} report: {cold_start(folder, kind):.2f} s of CPU")
        sample_runs.baseline(20).write(folder)
        print("trials  repeats  answers  CPU ms/trial  peak MB  disk MB     open   filter   search    again     read")
        for trials, long, repeats in product(sizes, (False, True), (4, 1)):
            with TemporaryDirectory() as inner:
                seconds = write(Path(inner, "report"), sample_runs.baseline(trials // repeats, repeats), long)
                moved = Path(inner, "report").rename(Path(inner, "moved"))
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                disk = sum(path.stat().st_size for path in moved.rglob("*")) / 1e6
                waits = "".join(f"{wait:9.2f}" for wait in browse(moved / "index.html", trials // repeats))
            costs = f"{seconds / trials * 1000:13.3f} {peak:8.0f} {disk:8.0f}"
            print(f"{trials:6} {repeats:8} {'long' if long else 'short':>8} {costs}{waits}")


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [10_000, 100_000])
