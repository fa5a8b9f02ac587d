"""evalclimb beside the bare SDK, promptfoo, pydantic-evals and Inspect, on one routing eval in one run.

    python benchmarks/runner/against_peers.py PEERS_FOLDER
    python benchmarks/runner/against_peers.py PEERS_FOLDER --quick

The peers are installed into that folder from their packages. promptfoo needs Node 22 on the PATH.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

from bench import EVALCLIMB, PROMPT, Bench, Measured, bench

SCRIPTS = Path(__file__).with_name("peers")
PYTHON_PEERS = ["inspect-ai==0.3.299", "pydantic-evals==2.85.0", "anthropic[aiohttp]==2.25.0"]
PROMPTFOO = "promptfoo@0.126.0"
ROUNDS = 5
QUIET = dict.fromkeys(
    (f"PROMPTFOO_DISABLE_{name}" for name in ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION")), "1"
)


def install(peers: Path) -> dict[str, list[str]]:
    python, promptfoo = peers / "python" / "bin" / "python", peers / "node_modules" / ".bin" / "promptfoo"
    if not (peers / "python" / "bin" / "inspect").exists():
        subprocess.run([sys.executable, "-m", "venv", peers / "python"], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PYTHON_PEERS], check=True)
    if not promptfoo.exists():
        subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--prefix", peers, PROMPTFOO], check=True)
    return {
        "evalclimb": [EVALCLIMB, "baseline", "eval.yaml"],
        "bare SDK": [str(python), str(SCRIPTS / "bare_sdk.py")],
        "promptfoo": [str(promptfoo), "eval", "-j", "64", "--no-cache", "--no-table", "--no-progress-bar"],
        "pydantic-evals": [str(python), str(SCRIPTS / "with_pydantic_evals.py"), "agent"],
        "pydantic-evals on the bare SDK": [str(python), str(SCRIPTS / "with_pydantic_evals.py"), "sdk"],
        "Inspect": [str(python), str(SCRIPTS / "with_inspect.py")],
    }


def write_promptfoo_config(folder: Path, url: str) -> None:
    cases = [json.loads(line) for line in (folder / "cases.jsonl").read_text().splitlines()]
    tests = [{"vars": {"ticket": c["input"]}, "assert": [{"type": "equals", "value": c["expected"]}]} for c in cases]
    turns = [{"role": "system", "content": PROMPT}, {"role": "user", "content": "{{ticket}}"}]
    provider = {"id": "anthropic:messages:claude-sonnet-5", "config": {"apiBaseUrl": url, "max_tokens": 64}}
    config = {"prompts": [json.dumps(turns)], "providers": [provider], "tests": tests}
    (folder / "promptfooconfig.json").write_text(json.dumps(config))


def measure(on: Bench, command: list[str], trials: int, cases: int | None = None) -> Measured:
    folder = on.eval(cases or trials)
    write_promptfoo_config(folder, on.url)
    on.load()
    env = QUIET | {"PROMPTFOO_CONFIG_DIR": str(on.scratch / "promptfoo"), "XDG_DATA_HOME": str(on.scratch / "data")}
    measured = on.run(command, folder, env, ok=(0, 100))  # promptfoo exits with 100 when a case fails.
    if (served := len(on.load()["spans"])) != trials:
        sys.exit(f"{command[-1]} made {served} calls for {trials} trials.")
    shutil.rmtree(folder)
    return measured


def quick_looks(on: Bench, commands: dict[str, list[str]]) -> None:
    """The tools take turns, so that a busy moment is not held against one. Each run has a new folder and store."""
    ours, theirs = commands["evalclimb"], commands["promptfoo"]
    rows = {
        "5 of 100 cases": (5, [*ours, "--limit", "5"], [*theirs, "--filter-first-n", "5"]),
        "100 cases, as a partial run": (100, [*ours, "--limit", "100"], theirs),
        "100 cases, as a flow": (100, ours, theirs),
    }
    print("| Median seconds (CPU) | evalclimb | promptfoo |\n|---|---|---|")
    for name, (trials, *pair) in rows.items():
        _, *rounds = ([measure(on, command, trials, 100) for command in pair] for _ in range(1 + ROUNDS))
        medians = ([*map(median, zip(*tool, strict=True))] for tool in zip(*rounds, strict=True))
        print(f"| {name} | {' | '.join(f'{seconds:.2f} ({cpu:.2f})' for seconds, cpu, _ in medians)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peers", type=Path)
    parser.add_argument("--trials", type=int, default=10_000)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--only", nargs="+", help="Names of the tools to run.")
    choice.add_argument("--quick", action="store_true", help="Only the table of quick looks, beside promptfoo.")
    arguments = parser.parse_args()
    many, commands = arguments.trials, install(arguments.peers.resolve())
    with bench() as on:
        if not arguments.only:
            quick_looks(on, commands)
        if arguments.quick:
            return
        print(f"\n| Tool | CPU per extra trial | 100 trials | {many:,} trials | Peak memory |\n|---|---|---|---|---|")
        for name in arguments.only or commands:
            measure(on, commands[name], 10)  # Each tool makes its database and caches once.
            few = sorted(measure(on, commands[name], 100) for _ in range(3))[1]
            large = measure(on, commands[name], many)
            each = 1000 * (large.cpu - few.cpu) / (many - 100)
            print(
                f"| {name} | {each:.2f} ms | {few.seconds:.1f} s | {large.seconds:.1f} s | {large.megabytes:.0f} MB |",
                flush=True,
            )
        with on.serving():
            few = sorted(measure(on, commands["evalclimb"], 100) for _ in range(5))[2]
        print(f"\nevalclimb, 100 trials on a running Prefect server: {few.seconds:.1f} s")


if __name__ == "__main__":
    main()
