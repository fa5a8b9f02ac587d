"""What evalclimb adds to a trial for each kind of app, and how soon an app that waits reaches its concurrency.

    python benchmarks/apps.py [CONCURRENCY [TEXT]]

With TEXT, only the apps whose names hold it are measured.

The model is a function in this process, so no figure here includes a provider. EVALCLIMB_ISOLATION picks the sandbox.
"""

import asyncio
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import psutil
import yaml

from evalclimb.apps import freeze, open_app, read_variant
from evalclimb.apps.isolation.sandbox import isolation
from evalclimb.core.records import AppInput, Call, Json, Usage
from evalclimb.loading import load_eval

CONCURRENCY = int(sys.argv[1]) if sys.argv[1:] else 64
PYTHON = {"python": "app.py:run"}
ECHO = {"app.py": "def run(text): return text"}
SDK = {
    "app.py": """import anthropic
client = anthropic.Anthropic()
def run(text):
    return client.messages.create(model="m", max_tokens=9, messages=[{"role": "user", "content": text}]).content[0].text
"""
}
BIG = (
    ECHO
    | {f"src/p{n // 25}/m{n}.py": "x = 1\n" * 500 for n in range(500)}
    | {f"node_modules/p{n // 20}/{n}.js": "" for n in range(10_000)}
    | {f"data/{n}.txt": "x" for n in range(10_000)}
)
WRITES = {"app.py": "def run(text): return open('out.txt', 'w').write(text)"}
MONOREPO = ECHO | {f"p{n // 100}/src/m{n}.py": "x = 1\n" * 50 for n in range(50_000)}
SUBFOLDER = "evals/router"
ABOVE = {"python": "../../app.py:run"}
OTHER_EVALS = {
    f"evals/e{n}/{name}": text
    for n in range(100)
    for name, text in {"eval.yaml": "cases: c.jsonl\napp: {}\ngrader: exact", "c.jsonl": "", "prompt.md": ""}.items()
}


class Invented:
    def __init__(self, seconds: float = 0) -> None:
        self.seconds, self.in_flight, self.full_at = seconds, 0, None

    async def send(self, request: Json) -> Call:
        if self.seconds:
            self.in_flight += 1
            self.full_at = self.full_at or (time.perf_counter() if self.in_flight == CONCURRENCY else None)
            await asyncio.sleep(self.seconds)
            self.in_flight -= 1
        usage = {"input_tokens": 1, "output_tokens": 1}
        reply = {"content": [{"type": "text", "text": "ok"}], "stop_reason": "end_turn", "usage": usage}
        return Call(request, reply, Usage(), 0.0, 0.0)


def others_cpu() -> float:
    """Of every process that this one has started, running or ended."""
    time.sleep(0.2)
    return sum(sum(process.cpu_times()[:4]) for process in psutil.Process().children(recursive=True))


async def measure(name: str, app: Json, files: dict[str, str], trials: int, model: Invented, home: str = "") -> None:
    """With a `home`, the eval is in that folder of a git repository."""
    if "".join(sys.argv[2:]) not in name:
        return
    with tempfile.TemporaryDirectory() as folder:
        settings = {"cases": "cases.jsonl", "app": app, "grader": {"type": "exact"}}
        given = {"eval.yaml": yaml.safe_dump(settings), "cases.jsonl": '{"input": "a", "expected": "a"}'}
        for file, text in (files | {str(Path(home, name)): text for name, text in given.items()}).items():
            Path(folder, file).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, file).write_text(text)
        for step in (["init"], ["add", "."]) if home else ():
            subprocess.run(["git", *step], cwd=folder, check=True, capture_output=True)
        eval = load_eval(Path(folder, home))
        began, own, eval = time.perf_counter(), time.process_time(), freeze(eval)
        running = open_app(eval, read_variant(eval))
        left = iter(range(trials))

        async def work(todo: Iterable[int]) -> None:
            for _ in todo:
                answer = await running.answer(AppInput("a", {}, "a", 0), model)
                assert answer.status == "ok", answer.error

        await work([0])
        first, waited, others = time.process_time() - own, time.perf_counter() - began, others_cpu()
        began, own = time.perf_counter(), time.process_time()
        await asyncio.gather(*(work(left) for _ in range(CONCURRENCY)))
        spent = (time.perf_counter() - began, time.process_time() - own)
        await running.close()
    wall, own, others = (1000 * seconds / trials for seconds in (*spent, others_cpu() - others))
    full = f", {CONCURRENCY} calls in flight after {model.full_at - began:.1f} s" if model.full_at else ""
    print(f"{name:<34}{first:>8.2f}{waited:>9.2f}{wall:>9.3f}{own:>9.3f}{others:>9.3f}{full}")


async def main() -> None:
    print(
        f"Isolation: {isolation()}. Per trial, in ms: wall time, evalclimb's CPU, the CPU of the app and its sandbox."
    )
    print("Start is evalclimb's CPU for the snapshot and the first trial, and Waited is the wall time for those.")
    print(f"{'App':<34}{'Start, s':>8}{'Waited':>9}{'Wall':>9}{'Own':>9}{'App':>9}")
    await measure("model", {"model": "m", "system_prompt": "p.md"}, {"p.md": "x" * 4000}, 100_000, Invented())
    await measure("python", PYTHON, ECHO, 5000, Invented())
    await measure("python, a big project", PYTHON, BIG, 500, Invented())
    await measure("python, a big project, writing", PYTHON, BIG | WRITES, 100, Invented())
    await measure("python, a small repository", ABOVE, ECHO, 500, Invented(), SUBFOLDER)
    await measure("python, a 50,000-file repository", ABOVE, MONOREPO, 500, Invented(), SUBFOLDER)
    await measure("python, 100 other evals", ABOVE, ECHO | OTHER_EVALS, 500, Invented(), SUBFOLDER)
    await measure("command, 100 other evals", {"command": ["cat"]}, OTHER_EVALS, 20, Invented(), SUBFOLDER)
    await measure("python, not warm", PYTHON | {"warm": False}, ECHO, 100, Invented())
    await measure("command (cat)", {"command": ["cat"]}, {}, 200, Invented())
    await measure("python, SDK call", PYTHON, SDK, 1000, Invented())
    await measure("python, SDK call that takes 2 s", PYTHON, SDK, 256, Invented(2))


if __name__ == "__main__":
    asyncio.run(main())
