"""The process that runs a local model: jobs come in as JSON lines, and each reply goes out as soon as it is done."""

import json
import os
import queue
import re
import sys
import threading
from dataclasses import dataclass, field
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any, TextIO

import numpy as np

Json = dict[str, Any]
CONTEXT = 8192
"""The most tokens of prompt and reply together."""
_BLOCK = 32
"""Tokens in a block of OpenVINO's key-value cache on the CPU."""
_MARK = "\ufdd0"
"""A Unicode noncharacter, which stands for a message's text while the chat template is filled in."""


@dataclass
class Running:
    job: Json
    handle: Any
    input_tokens: int
    opening: str
    """The start of the reply that the schema leaves no choice about. It was read as part of the prompt."""
    tokens: list[int] = field(default_factory=list[int])


class Engine:
    def __init__(self, path: Path, batch: int) -> None:
        # OpenVINO reports every import to Intel unless this package cannot be imported.
        sys.modules["openvino_telemetry"] = None  # pyright: ignore[reportArgumentType]
        self.genai: Any = import_module("openvino_genai")
        self.tensor: Any = import_module("openvino").Tensor
        scheduler = self.genai.SchedulerConfig()
        scheduler.enable_prefix_caching = True
        scheduler.num_kv_blocks = CONTEXT // _BLOCK + batch
        properties = {"ENABLE_CPU_PINNING": False, **json.loads(os.environ.get("XPROPS", "{}"))}
        self.pipeline = self.genai.ContinuousBatchingPipeline(path, scheduler, "CPU", properties)
        self.tokenizer = self.pipeline.get_tokenizer()
        self.control = re.compile(r"(?<=<)(?=[|\w]+>)")
        self.batch = batch
        self.numbers = count()
        self.waiting: dict[str, Json] = {}
        self.running: dict[str, Running] = {}

    def accept(self, job: Json) -> None:
        if not job.get("cancel"):
            self.waiting[job["id"]] = job
        elif not self.waiting.pop(job["id"], None) and (running := self.running.pop(job["id"], None)):
            running.handle.cancel()

    def step(self) -> list[Json]:
        """Start what there is room for, compute one batch of tokens, and return the replies that are done."""
        done = self._admit()
        if self.pipeline.has_non_finished_requests():
            self.pipeline.step()
        for key, running in list(self.running.items()):
            if reply := self._collect(running):
                done.append({"id": key, **reply})
                del self.running[key]
        return done

    def _admit(self) -> list[Json]:
        # A prompt finds a prefix in the cache only if it was there when the prompt was added. So the first job with
        # a system prompt goes ahead alone, and the others follow once it has been read.
        started = [(running.job["messages"][0], bool(running.tokens)) for running in self.running.values()]
        cached = [first for first, read in started if read]
        reading = [first for first, _ in started]
        refused: list[Json] = []
        for key, job in list(self.waiting.items()):
            first = job["messages"][0]
            if len(self.running) >= self.batch:
                break
            if first in reading and first not in cached:
                continue
            del self.waiting[key]
            try:
                self.running[key] = self._start(job)
                reading.append(first)
            except ValueError as error:
                refused.append({"id": key, "error": str(error)})
        return refused

    def _start(self, job: Json) -> Running:
        messages: list[Json] = job["messages"]
        config = self.genai.GenerationConfig()
        config.set_eos_token_id(self.tokenizer.get_eos_token_id())
        opening = ""
        if choices := finite_choices(job["schema"]):
            opening, endings = choices
            pattern = "|".join(re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", ending) for ending in endings)
            config.structured_output_config = self.genai.StructuredOutputConfig(regex=f"({pattern})")
        elif job["schema"] is not None:
            config.structured_output_config = self.genai.StructuredOutputConfig(json_schema=json.dumps(job["schema"]))
        prefill = messages[-1]["content"] if messages[-1]["role"] == "assistant" and len(messages) > 1 else None
        ids = self._prompt(messages if prefill is None else messages[:-1], (prefill or "") + opening)
        config.max_new_tokens = min(job["max_tokens"], CONTEXT - len(ids))
        try:
            handle = self.pipeline.add_request(next(self.numbers), self.tensor(np.array([ids], np.int64)), config)
        except RuntimeError as error:
            raise ValueError(f"cannot follow the request: {str(error).strip().splitlines()[-1]}") from None
        return Running(job, handle, len(ids), opening)

    def _prompt(self, messages: list[Json], opening: str) -> list[int]:
        """The chat's tokens. A message that spells a control token, such as `<|im_end|>`, stays text."""
        too_long = ValueError(f"reads at most {CONTEXT:,} tokens, and the prompt has more. Shorten it.")
        if sum(len(message["content"]) for message in messages) > 32 * CONTEXT:
            raise too_long
        marked = [{"role": message["role"], "content": _MARK} for message in messages]
        frame: list[str] = self.tokenizer.apply_chat_template(marked, True).split(_MARK)
        texts = [*(message["content"] for message in messages), opening]
        pieces = [""]
        for before, text in zip(frame, texts, strict=True):
            # Cutting after `<` leaves no control token whole in any piece.
            head, *rest = self.control.split(text)
            pieces[-1:] = [pieces[-1] + before + head, *rest]
        ids: list[int] = []
        for piece in pieces:
            ids += self.tokenizer.encode(piece, add_special_tokens=False).input_ids.data[0].tolist()
        if len(ids) >= CONTEXT:
            raise too_long
        return ids

    def _collect(self, running: Running) -> Json | None:
        status = running.handle.get_status().name
        while running.handle.can_read():
            for output in running.handle.read().values():
                running.tokens += output.generated_ids
        stops: list[str] = running.job["stops"]
        if status == "RUNNING" and not (stops and running.tokens):
            return None
        if status == "IGNORED":
            return {"error": "has no room for so long a prompt and reply. Shorten them."}
        text = running.opening + self.tokenizer.decode(running.tokens)
        stop = min((stop for stop in stops if stop in text), key=text.index, default=None)
        if stop:
            running.handle.cancel()
            text, reason = text[: text.index(stop)], "stop_sequence"
        elif status == "RUNNING":
            return None
        elif running.tokens[-1:] == [self.tokenizer.get_eos_token_id()]:
            reason = "end_turn"
        else:
            asked = len(running.tokens) >= running.job["max_tokens"]
            reason = "max_tokens" if asked else "model_context_window_exceeded"
        usage = {"input_tokens": running.input_tokens, "output_tokens": len(running.tokens)}
        return {"text": text, "stop_reason": reason, "stop_sequence": stop, **usage}


def finite_choices(schema: Any) -> tuple[str, list[str]] | None:
    """For an object with one required field that is one of some strings: the fixed opening, and each way to end.

    Routers have this schema. Reading its opening as part of the prompt saves most of the steps of a reply.
    """
    match schema:
        case {"type": "object", "properties": dict(fields), "required": [str(name)]} if list(fields) == [name]:  # pyright: ignore
            options: Any = fields[name].get("enum") if isinstance(fields[name], dict) else None  # pyright: ignore
            if options and all(isinstance(option, str) and option.isascii() for option in options):
                return f'{{{json.dumps(name)}: "', [f"{json.dumps(option)[1:]}}}" for option in options]
        case _:
            pass
    return None


def _listen(jobs: "queue.Queue[Json]") -> None:
    try:
        for line in sys.stdin.buffer:
            jobs.put(json.loads(line))
    finally:
        os._exit(0)  # The parent is gone, and nobody waits for the work in hand.


def _say(out: TextIO, line: Json) -> None:
    print(json.dumps(line), file=out, flush=True)


def main() -> None:
    # OpenVINO prints to standard output, which carries the replies.
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    jobs: queue.Queue[Json] = queue.Queue()
    threading.Thread(target=_listen, args=(jobs,), daemon=True).start()
    engine = Engine(Path(sys.argv[1]), int(sys.argv[2]))
    _say(out, {"ready": True})
    while True:
        if not engine.waiting and not engine.running:
            engine.accept(jobs.get())
        while not jobs.empty():
            engine.accept(jobs.get())
        for reply in engine.step():
            _say(out, reply)


if __name__ == "__main__":
    main()
