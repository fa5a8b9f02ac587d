"""What the runner benchmarks share: the provider's process, a routing eval, and a measured command."""

import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from provider import QUEUES

EVALCLIMB = str(Path(sys.executable).with_name("evalclimb"))
PROMPT = f"You route support tickets. Reply with one queue and nothing else: {', '.join(QUEUES.values())}."


class Measured(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float


class Bench:
    def __init__(self, scratch: Path, url: str) -> None:
        self.scratch, self.url = scratch, url
        theirs = ("ANTHROPIC_", "PREFECT_", "OPENAI_", "AWS_")
        clean = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
        own = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "loopback", "PREFECT_HOME": str(scratch / "prefect")}
        self.env = clean | own | {"DO_NOT_TRACK": "1"}

    def load(self, **load: float) -> dict[str, Any]:
        """Set the provider's load, and get its record of the requests since the last time."""
        with urllib.request.urlopen(f"{self.url}/reset", json.dumps(load).encode()) as response:
            return json.load(response)

    def eval(self, cases: int, words: int = 25, **settings: object) -> Path:
        """A new folder with an eval in it. The provider gets one case in ten wrong."""
        folder, rng = Path(tempfile.mkdtemp(dir=self.scratch)), random.Random(cases)
        vocabulary = ["".join(rng.choices("bdgklmtz", k=3)) + rng.choice(["a", "en", "ing"]) for _ in range(2000)]
        with (folder / "cases.jsonl").open("w") as file:
            for number in range(cases):
                word, queue = rng.choice(list(QUEUES.items()))
                text = " ".join([*rng.choices(vocabulary, k=words), word if number % 10 else "help"])
                print(json.dumps({"id": f"t{number}", "input": text, "expected": queue}), file=file)
        (folder / "prompt.md").write_text(PROMPT)
        app = {"model": "claude-sonnet-5", "system_prompt": "prompt.md", "max_tokens": 64}
        defaults = {"cases": "cases.jsonl", "app": app, "grader": {"type": "exact"}, "repeats": 1, "budget_usd": 1000}
        (folder / "eval.yaml").write_text(json.dumps(defaults | settings))
        return folder

    def run(
        self, command: Sequence[str], folder: Path, env: Mapping[str, str] = {}, ok: Sequence[int] = (0,)
    ) -> Measured:
        """CPU and memory are those of the command and of the children that it waits for."""
        with (self.scratch / "output").open("w+") as output:
            began = time.perf_counter()
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen(command, cwd=folder, env={**self.env, **env}, **streams)
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
            if process.returncode not in ok:
                output.seek(0)
                sys.exit(f"{' '.join(command)} failed:\n{output.read()[-3000:]}")
        return Measured(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Commands attach to a running Prefect server meanwhile."""
        from evalclimb.tasks.runtime.server.launch import Server

        server, env = Server(Path(self.env["PREFECT_HOME"]), standing=True), self.env
        try:
            server.wait()
            self.env = env | server.address.variables()
            yield
        finally:
            self.env = env
            server.stop()


@contextmanager
def bench() -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        port.listen(4096)
        script = str(Path(__file__).with_name("provider.py"))
        provider = subprocess.Popen([sys.executable, script, str(port.fileno())], pass_fds=[port.fileno()])
        try:
            yield Bench(Path(scratch), f"http://127.0.0.1:{port.getsockname()[1]}")
        finally:
            provider.kill()
            provider.wait()
