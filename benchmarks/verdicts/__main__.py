"""python -m benchmarks.verdicts: prints the tables of docs/verdict-benchmark.md."""

import argparse
from pathlib import Path

from . import edits, holds, tables
from .runs import Runner

PARTS = tables.PARTS | edits.PARTS | holds.PARTS

parser = argparse.ArgumentParser(prog="python -m benchmarks.verdicts", description=__doc__)
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
parser.add_argument("--scale", type=float, default=1.0, help="run this share of the climbs")
parser.add_argument("--peers", type=Path, help="a folder in which to keep the peers' climbs between runs")
arguments = parser.parse_args()
if unknown := set(arguments.parts) - set(PARTS):
    parser.error(f"there is no part {unknown.pop()}")
runner = Runner(arguments.scale, arguments.peers)
for part in arguments.parts or PARTS:
    print(f"\n## {part}\n")
    for number, row in enumerate(PARTS[part](runner)):
        print("|", " | ".join(map(str, row)), "|", flush=True)
        if number == 0:
            print("|---" * len(row) + "|")
