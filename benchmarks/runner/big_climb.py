"""The CPU time of one climb on many cases, as a command and from Python.

    python benchmarks/runner/big_climb.py [CASES]

The app and the proposer take no time, so this is evalclimb's own cost, with that of its temporary Prefect server.
The app starts with two of its six rules, and each round adds one.
"""

import json
import random
import sys
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from bench import EVALCLIMB, bench

TOPICS = ["invoice", "parcel", "password", "crash", "discount", "privacy"]
PROMPT = "invoice\nparcel\n"
APP = """
def route(ticket, files=None):
    rules = files["prompt.md"] if files else open("prompt.md").read()
    return next((topic for topic in rules.split() if topic in ticket), "other")
"""
PROPOSER = f"""
def add_rule(prompt):
    return prompt + next((topic + "\\n" for topic in {TOPICS} if topic not in prompt), "")

if __name__ == "__main__":
    patched = add_rule(open("prompt.md").read())
    open("prompt.md", "w").write(patched)
"""
FROM_PYTHON = """
import json
from app import route
from evalclimb import Case, Eval
from evalclimb.flows import hillclimb
from proposer import add_rule

hillclimb(Eval(
    cases=[Case(**json.loads(line)) for line in open("cases.jsonl")],
    app=route,
    grader="exact",
    proposer=lambda evidence: {"prompt.md": add_rule(evidence.files["prompt.md"])},
    repeats=1,
    hillclimb={"editable": ["prompt.md"], "rounds": 3},
))
"""


def tickets(count: int) -> Iterator[tuple[str, str]]:
    """Made-up tickets and their topics. Words follow Zipf's law, lengths vary, and one in 30 rewords another."""
    rng = random.Random(count)
    syllables = [first + second for first in "bdfghklmnprstvw" for second in "aeiou"]
    words = ["".join(rng.choices(syllables, k=1 + min(rank.bit_length() // 4, 3))) for rank in range(30_000)]
    weights = list(accumulate(1 / (rank + 2) for rank in range(len(words))))
    written: list[tuple[str, str]] = []
    for _ in range(count):
        if written and rng.random() < 1 / 30:
            body, topic = rng.choice(written)
        else:
            topic = rng.choice(TOPICS)
            said = [*rng.choices(words, cum_weights=weights, k=3 + round(rng.lognormvariate(2.9, 0.7))), topic]
            said += [f"#{rng.randrange(10**6)}"] * (rng.random() < 0.3)
            rng.shuffle(said)
            body = " ".join(" ".join(said[at : at + 11]).capitalize() + "." for at in range(0, len(said), 11))
            written.append((body := body.replace(topic.capitalize(), topic), topic))
        greeting = rng.choice(["", "", "Hi, ", "Hello team,\n"])
        yield greeting + body + rng.choice(["", "", " Thanks!", f"\nRegards, {rng.choice(words).title()}"]), topic


def write_eval(folder: Path, count: int) -> Path:
    folder.mkdir()
    lines = (json.dumps({"input": text, "expected": topic, "tags": [topic]}) for text, topic in tickets(count))
    proposer = {"command": [sys.executable, str(folder / "proposer.py")]}
    climb = {"editable": ["prompt.md"], "rounds": 3, "proposer": proposer}
    settings = {"cases": "cases.jsonl", "app": {"python": "app.py:route"}, "grader": {"type": "exact"}, "repeats": 1}
    files = {"app.py": APP, "proposer.py": PROPOSER, "climb.py": FROM_PYTHON, "prompt.md": PROMPT}
    files |= {"cases.jsonl": "\n".join(lines), "eval.yaml": json.dumps(settings | {"hillclimb": climb})}
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def main(count: int) -> None:
    ways = {"command": [EVALCLIMB, "hillclimb", "eval.yaml", "--yes"], "Python": [sys.executable, "climb.py"]}
    print("| Through | Trials | Verdict | CPU | Time | Peak memory |\n|---|---|---|---|---|---|")
    with bench() as on:
        for name, command in ways.items():
            folder = write_eval(on.scratch / name, count)
            took = on.run(command, folder)
            print(f"| {name} | {outcome(folder)} | {took.cpu:.0f} s | {took.seconds:.0f} s | {took.megabytes:.0f} MB |")


def outcome(folder: Path) -> str:
    """The climb's trials and verdict, as two cells of the table."""
    import polars as pl

    run, store = pl.read_parquet(folder / ".evalclimb/runs/*"), folder / ".evalclimb"
    trials = pl.scan_parquet(store / "trials/**/*.parquet").select(pl.len()).collect().item()
    return f"{trials:,} | {json.loads(run['result'].item())['verdict']}"


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
