"""An open model on this machine's CPU, behind the shapes of the Messages API.

OpenVINO holds the interpreter lock while it computes, so the model runs in a process of its own (`worker.py`).
This side passes it one JSON line for each call and hands out the replies as they come.
"""

import asyncio
import contextlib
import json
import subprocess
import sys
import tempfile
import threading
import uuid
import weakref
from concurrent.futures import Future, InvalidStateError
from queue import SimpleQueue
from typing import IO

from evalclimb.core.errors import BadInput, CallFailed, Unfinished
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.records import Json
from evalclimb.core.text import clean
from evalclimb.providers.local.files import model_file, require_extra, speed_file, weights_key
from evalclimb.providers.local.schema import constraint
from evalclimb.providers.local.worker import CONTEXT
from evalclimb.providers.provider import Provider, text_reply

_REMEMBERED = 20_000
"""How many replies a worker keeps."""


class Local(Provider):
    """The provider of `local:` models, with one worker process for each."""

    local = text_only = True
    concurrency = 32

    def __init__(self) -> None:
        self._loading = threading.Lock()
        self._workers: dict[str, _Worker] = {}

    @classmethod
    def require_installed(cls, model: str) -> None:
        require_extra()

    def load(self, model: str) -> None:
        """Download, convert and compile, as far as each is still needed."""
        with self._loading:
            if not self._is_running(model):
                worker = _Worker(f"local:{model}", [str(model_file(model)), str(self.concurrency)])
                weakref.finalize(self, worker.stop)
                self._workers[model] = worker
                with contextlib.suppress(OSError):  # A cache that is read-only still serves its models.
                    speed_file(model).write_text(str(worker.seconds_per_token))

    async def send(self, request: Json) -> Json:
        model, job = request["model"], read_request(request)
        if not self._is_running(model):
            await asyncio.to_thread(self.load, model)
        done = await self._workers[model].run(job)
        if "error" in done:
            raise CallFailed(f"local:{model} {done['error']}", "app", 400)
        reply = text_reply(done["text"], done["input_tokens"], done["output_tokens"], done["stop_reason"])
        return {"model": f"local:{model}", "stop_sequence": done["stop_sequence"], **reply}

    async def close(self) -> None:
        for worker in self._workers.values():
            worker.stop()

    def _is_running(self, model: str) -> bool:
        return model in self._workers and self._workers[model].alive

    @classmethod
    def identity(cls, model: str) -> str | None:
        return weights_key(model)

    @classmethod
    def context_window(cls, model: str) -> int:
        return CONTEXT

    @classmethod
    def seconds_per_token(cls, model: str) -> float | None:
        try:
            return float(speed_file(model).read_text())
        except (OSError, ValueError):
            return None


def read_request(request: Json) -> Json:
    """What the worker needs of a Messages API request. Decoding is greedy, so sampling settings mean nothing."""
    if request.get("tools"):
        raise _refusal("cannot call tools. Remove them, or use a Claude model.")
    try:
        turns = [{"role": turn["role"], "content": _text(turn["content"])} for turn in request["messages"]]
        system = _text(request.get("system") or "")
        output: Json = request.get("output_config") or {}
        schema = output["format"]["schema"] if output.get("format") else None
        stops = [clean(stop) for stop in request.get("stop_sequences") or () if stop]
        max_tokens = int(request["max_tokens"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise _refusal(f"cannot read the request ({type(error).__name__}: {error}).") from None
    if not turns or max_tokens < 1 or any(turn["role"] not in ("system", "user", "assistant") for turn in turns):
        raise _refusal("needs messages with the roles user and assistant, and a max_tokens of 1 or more.")
    messages = [{"role": "system", "content": system}, *turns] if system else turns
    return {"messages": messages, "max_tokens": max_tokens, "stops": stops, **constraint(schema)}


def _text(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return clean(content)
    for block in content:
        if block["type"] != "text":
            raise _refusal(f"reads text only, and the request has a block of type {block['type']}.")
    return clean("\n".join(block["text"] for block in content))


def _refusal(reason: str) -> CallFailed:
    return CallFailed(f"A local model {reason}", "app", 400)


class _Worker:
    """The model's process. It ends when its input closes, so it cannot outlive this one, even after `kill -9`."""

    def __init__(self, name: str, arguments: list[str]) -> None:
        self.alive = True
        self._name = name
        self._waiting: dict[str, Future[Json]] = {}
        self._answered: dict[str, Json] = {}
        self._outbox: SimpleQueue[Json | None] = SimpleQueue()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the process
        # -P keeps the user's folder, with its own `tasks.py` or `gguf.py`, off the module path.
        command = [sys.executable, "-P", "-m", f"{__package__}.worker", *arguments]
        # With a session of its own it does not get the terminal's Ctrl-C, which is this process's to handle.
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, start_new_session=True
        )
        assert self._process.stdin and self._process.stdout
        self._jobs: IO[bytes] = self._process.stdin
        self._replies: IO[bytes] = self._process.stdout
        threading.Thread(target=self._pass_on, name="local-model-jobs", daemon=True).start()
        try:
            ready = self._replies.readline()
        except BaseException:
            self.stop()
            raise
        if not ready:
            self._outbox.put(None)
            raise BadInput(f"{name} did not load: {self._exit_reason()} If its file is damaged, delete {arguments[0]}.")
        self.seconds_per_token = float(ready)
        threading.Thread(target=self._hand_out, name="local-model-replies", daemon=True).start()

    async def run(self, job: Json) -> Json:
        """Decoding is greedy, so a job that has been answered is not computed again."""
        if done := self._answered.get(key := fingerprint(job)):
            return done
        done = await self._compute(job)
        if len(self._answered) < _REMEMBERED and "error" not in done:
            self._answered[key] = done
        return done

    async def _compute(self, job: Json) -> Json:
        key = uuid.uuid4().hex
        future = self._waiting[key] = Future()
        try:
            if not self.alive:
                raise self._stopped()
            self._outbox.put({"id": key, **job})
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            self._outbox.put({"id": key, "cancel": True})
            raise
        finally:
            del self._waiting[key]

    def stop(self) -> None:
        self.alive = False
        self._process.kill()
        self._process.wait()
        self._outbox.put(None)

    def _pass_on(self) -> None:
        """The worker reads only between steps, and a full pipe must not hold up the event loop."""
        with contextlib.suppress(OSError), self._jobs:  # When the process is gone, `_hand_out` tells the callers why.
            while job := self._outbox.get():
                self._jobs.write(json.dumps(job).encode() + b"\n")
                self._jobs.flush()

    def _hand_out(self) -> None:
        with self._replies:
            for line in self._replies:
                if line.endswith(b"\n") and (future := self._waiting.get((done := json.loads(line))["id"])):
                    with contextlib.suppress(InvalidStateError):
                        future.set_result(done)
        self._process.wait()
        self.stop()
        for future in list(self._waiting.values()):
            with contextlib.suppress(InvalidStateError):
                future.set_exception(self._stopped())

    def _stopped(self) -> Unfinished:
        return Unfinished(f"{self._name} stopped: {self._exit_reason()} Run the command again to resume.")

    def _exit_reason(self) -> str:
        if self._process.wait() == -9:
            return "its process was killed, most likely for lack of memory. Free some, or take a smaller model."
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return f"{lines[-1].rstrip('.')}." if lines else f"its process ended with code {self._process.returncode}."
