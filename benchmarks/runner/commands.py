"""Times each command, and the same call from Python, on a running Prefect server.

    python benchmarks/runner/commands.py [NAME ...]

The provider has no latency, so these are evalclimb's own costs.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from pathlib import Path

from bench import EVALCLIMB, Bench, bench

PYTHON_APP = "def route(ticket):\n    return 'billing' if 'invoice' in ticket else 'other'\n"
PROPOSER = [sys.executable, "-c", "import os; open('prompt.md', 'a').write(os.urandom(4).hex())"]
RUBRIC = {"type": "rubric", "model": "claude-haiku-5-5", "claims": ["It names one queue."]}


def tagged(folder: Path) -> Path:
    cases = [json.loads(line) for line in (folder / "cases.jsonl").read_text().splitlines()]
    lines = (json.dumps(case | {"tags": [f"tag{n * k % 500}" for k in (1, 7, 13)]}) for n, case in enumerate(cases))
    (folder / "cases.jsonl").write_text("\n".join(lines))
    return folder


def python_app(folder: Path) -> Path:
    (folder / "app.py").write_text(PYTHON_APP)
    return folder


INPUTS: dict[str, Callable[[Bench], Path]] = {
    "100 cases": lambda on: on.eval(100, hillclimb={"rounds": 3, "proposer": {"command": PROPOSER}}),
    "5,000 cases, 500 tags": lambda on: tagged(
        on.eval(5000, hillclimb={"rounds": 3, "proposer": {"command": PROPOSER}})
    ),
    "500 cases of 30 KB": lambda on: on.eval(500, 5000, hillclimb={"rounds": 3, "proposer": {"command": PROPOSER}}),
    "python app, 2,000": lambda on: python_app(on.eval(2000, app={"python": "app.py:route"})),
    "command app, 500": lambda on: on.eval(500, app={"command": ["cat"]}),
    "judge, 2,000": lambda on: on.eval(2000, grader=RUBRIC),
}
STEPS = ["check", "baseline", "validate-grader", "regrade", "nightly", "compare", "report", "runs", "hillclimb"]


def arguments_for(step: str, folder: Path) -> list[str]:
    runs = sorted(path.stem for path in folder.glob(".evalclimb/results/*"))
    return [str(folder / "eval.yaml"), *([runs[0], runs[-1]] if step == "compare" else [])]


def main() -> None:
    with bench() as on, on.serving():
        os.environ.update(on.env, PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL")
        from evalclimb import flows

        print(f"| Seconds: command / Python | {' | '.join(STEPS)} |\n|{'---|' * (len(STEPS) + 1)}")
        for name in [name for name in INPUTS if not sys.argv[1:] or any(part in name for part in sys.argv[1:])]:
            for_command, for_python, cells = INPUTS[name](on), INPUTS[name](on), list[str]()
            for step in STEPS:
                if step == "hillclimb" and "hillclimb" not in (for_command / "eval.yaml").read_text():
                    cells.append("")
                    continue
                command = on.run([EVALCLIMB, step, *arguments_for(step, for_command)], for_command, ok=(0, 1))
                began = time.perf_counter()
                with (on.scratch / "notices").open("w") as notices, redirect_stderr(notices):
                    getattr(flows, step.replace("-", "_"))(*arguments_for(step, for_python))
                cells.append(f"{command.seconds:.1f} / {time.perf_counter() - began:.1f}")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
        print(f"\n--help: {min(on.run([EVALCLIMB, '--help'], on.scratch).seconds for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
