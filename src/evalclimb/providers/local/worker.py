"""The process that runs a local model: jobs come in as JSON lines, and each reply goes out as soon as it is done."""

import json
import os
import re
import select
import sys
import time
from collections import deque
from dataclasses import dataclass, field
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

Json = dict[str, Any]
CONTEXT = 8192
"""The most tokens of prompt and reply together."""
_BLOCK = 32
"""Tokens in a block of OpenVINO's key-value cache on the CPU."""
_TIMED_TOKENS = 96
_CONTROL = re.compile(r"(?<=<)(?=[|\w]+>)")
_SPECIAL = re.compile(r"[\\^$.|?*+()\[\]{}]")
"""What OpenVINO's regular expressions need escaped. They refuse some of the escapes that `re.escape` writes."""
_PLACEHOLDER = "\ufdd0"
"""A Unicode noncharacter, which stands for a message's text while the chat template is filled in."""


@dataclass
class Running:
    """A job whose reply is being computed."""

    job: Json
    handle: Any
    input_tokens: int
    opening: str
    """The start of the reply that the schema leaves no choice about. It was read as part of the prompt."""
    tokens: list[int] = field(default_factory=list[int])


class Decoder:
    """Computes the replies to many jobs together, a token at a time."""

    def __init__(self, path: Path, batch: int) -> None:
        # OpenVINO reports every import to Intel unless this package cannot be imported.
        sys.modules["openvino_telemetry"] = None  # pyright: ignore[reportArgumentType]
        self.genai: Any = import_module("openvino_genai")
        self.tensor: Any = import_module("openvino").Tensor
        self.path, self.batch = path, batch
        self.pipeline = self._compile()
        self.tokenizer = self.pipeline.get_tokenizer()
        self.refusals: dict[str, str | None] = {"": None}
        """For each grammar that has been tried, why OpenVINO refused it."""
        self.numbers = count()
        self.cached: deque[Json] = deque(maxlen=4)
        """The system prompts that were read last."""
        self.waiting: dict[str, Json] = {}
        self.running: dict[str, Running] = {}

    def _compile(self) -> Any:
        scheduler = self.genai.SchedulerConfig()
        scheduler.enable_prefix_caching = True
        scheduler.num_kv_blocks = CONTEXT // _BLOCK + self.batch
        # The default precisions differ from one processor to the next.
        properties = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f16", "ENABLE_CPU_PINNING": False}
        return self.genai.ContinuousBatchingPipeline(self.path, scheduler, "CPU", properties)

    def seconds_per_token(self) -> float:
        """Time the reading of a prompt, and of another as long, since OpenVINO prepares itself on first use."""
        seconds: list[float] = []
        for token in 10, 11:
            began, prompt = time.perf_counter(), self.tensor(np.full((1, _TIMED_TOKENS), token, np.int64))
            self.pipeline.generate([prompt], [self.genai.GenerationConfig(max_new_tokens=1)])
            seconds.append(time.perf_counter() - began)
        return min(seconds) / _TIMED_TOKENS

    def accept(self, job: Json) -> None:
        if not job.get("cancel"):
            self.waiting[job["id"]] = job
        elif not self.waiting.pop(job["id"], None) and (running := self.running.pop(job["id"], None)):
            running.handle.cancel()

    def step(self) -> list[Json]:
        """Start what there is room for, compute one batch of tokens, and return the replies that are done."""
        done = self._admit()
        try:
            if self.pipeline.has_non_finished_requests():
                self.pipeline.step()
        except RuntimeError as error:
            if not (grammar := self._untried_grammar()):
                raise
            # OpenVINO finds a schema that it cannot follow only now, and is unusable afterwards.
            self.refusals[grammar] = f"cannot follow the output schema: {_cause(error)}."
            self.waiting = {key: running.job for key, running in self.running.items()} | self.waiting
            self.running.clear()
            del self.pipeline
            self.pipeline = self._compile()
        for key, running in list(self.running.items()):
            if reply := self._collect(running):
                done.append({"id": key, **reply})
                del self.running[key]
            if running.tokens:
                self.refusals[running.job["grammar"]] = None
                if running.job["messages"][0] not in self.cached:
                    self.cached.append(running.job["messages"][0])
        return done

    def _untried_grammar(self) -> str | None:
        """The grammar in use that has yet to give a token. There is one at most, so that a failure is its own."""
        return next((r.job["grammar"] for r in self.running.values() if r.job["grammar"] not in self.refusals), None)

    def _admit(self) -> list[Json]:
        # A prompt finds a prefix in the cache only if it was there when the prompt was added. So the first job with
        # a system prompt goes ahead alone, and the others follow once it has been read.
        reading = [running.job["messages"][0] for running in self.running.values()]
        # Prompts that find the same partly filled block write over each other in OpenVINO, and get wrong answers. That
        # block is where an earlier job ended, and can be found until its next user has a second token. So of the jobs
        # that start alike, one goes that far at a time.
        unread = [_opener(running.job) for running in self.running.values() if len(running.tokens) < 2]
        refused: list[Json] = []
        for key, job in list(self.waiting.items()):
            first = job["messages"][0]
            if len(self.running) >= self.batch:
                break
            if (first in reading and first not in self.cached) or _opener(job) in unread:
                continue
            if job["grammar"] not in self.refusals and self._untried_grammar():
                continue
            del self.waiting[key]
            try:
                self.running[key] = self._start(job)
                reading.append(first)
                unread.append(_opener(job))
            except ValueError as error:
                refused.append({"id": key, "error": str(error)})
        return refused

    def _start(self, job: Json) -> Running:
        messages: list[Json] = job["messages"]
        config = self.genai.GenerationConfig()
        config.set_eos_token_id(self.tokenizer.get_eos_token_id())
        if refusal := self.refusals.get(job["grammar"]):
            raise ValueError(refusal)
        if job["endings"]:
            pattern = "|".join(_SPECIAL.sub(r"\\\g<0>", ending) for ending in job["endings"])
            config.structured_output_config = self.genai.StructuredOutputConfig(regex=f"({pattern})")
        elif job["grammar"]:
            shape = self.genai.StructuredOutputConfig()
            shape.structural_tags_config = job["grammar"]
            config.structured_output_config = shape
        opening: str = job["opening"]
        prefill = messages[-1]["content"] if messages[-1]["role"] == "assistant" and len(messages) > 1 else None
        ids = self._prompt(messages if prefill is None else messages[:-1], (prefill or "") + opening)
        config.max_new_tokens = min(job["max_tokens"], CONTEXT - len(ids))
        try:
            handle = self.pipeline.add_request(next(self.numbers), self.tensor(np.array([ids], np.int64)), config)
        except RuntimeError as error:
            raise ValueError(f"cannot follow the request: {_cause(error)}.") from None
        return Running(job, handle, len(ids), opening)

    def _prompt(self, messages: list[Json], opening: str) -> list[int]:
        """The chat's tokens. A message that spells a control token, such as `<|im_end|>`, stays text."""
        too_long = ValueError(f"reads at most {CONTEXT:,} tokens, and the prompt has more. Shorten it.")
        if sum(len(message["content"]) for message in messages) > 32 * CONTEXT:
            raise too_long
        marked = [{"role": message["role"], "content": _PLACEHOLDER} for message in messages]
        frame: list[str] = self.tokenizer.apply_chat_template(marked, True).split(_PLACEHOLDER)
        texts = [*(message["content"] for message in messages), opening]
        pieces = [""]
        for before, text in zip(frame, texts, strict=True):
            # Cutting after `<` leaves no control token whole in any piece.
            head, *rest = _CONTROL.split(text)
            pieces[-1:] = [pieces[-1] + before + head, *rest]
        ids = [token for piece in pieces for token in self._encode(piece)]
        if len(ids) >= CONTEXT:
            raise too_long
        return ids

    def _encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).input_ids.data[0].tolist()

    def _forced_tokens(self, running: Running) -> list[int]:
        """The rest of a reply, once the schema leaves only one way to end it and there is room for that."""
        begun = self.tokenizer.decode(running.tokens)
        match [ending for ending in running.job["endings"] if ending.startswith(begun)]:
            case [ending] if not _CONTROL.search(ending):
                rest = [*self._encode(ending[len(begun) :]), self.tokenizer.get_eos_token_id()]
                room = min(running.job["max_tokens"], CONTEXT - running.input_tokens)
                return rest if len(running.tokens) + len(rest) <= room else []
            case _:
                return []

    def _collect(self, running: Running) -> Json | None:
        status = running.handle.get_status().name
        while running.handle.can_read():
            for output in running.handle.read().values():
                running.tokens += output.generated_ids
        if status == "RUNNING" and running.job["endings"] and running.tokens and (rest := self._forced_tokens(running)):
            running.handle.cancel()
            running.tokens, status = running.tokens + rest, "FINISHED"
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


def _opener(job: Json) -> list[Json]:
    """The job's messages up to the user's first."""
    return job["messages"][: 2 if job["messages"][0]["role"] == "system" else 1]


def _cause(error: RuntimeError) -> str:
    """An error's last line, without the place in OpenVINO's source."""
    return re.sub(r"^.*\.\w+:\d+: ", "", str(error).strip().splitlines()[-1]).rstrip(".")


def main() -> None:
    # OpenVINO prints to standard output, which carries the replies.
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    decoder = Decoder(Path(sys.argv[1]), int(sys.argv[2]))
    print(decoder.seconds_per_token(), file=out, flush=True)
    unread = b""
    while True:
        while select.select([0], [], [], 0 if decoder.waiting or decoder.running else None)[0]:
            if not (more := os.read(0, 1 << 20)):
                return  # The parent is gone, and nobody waits for the work in hand.
            *lines, unread = (unread + more).split(b"\n")
            for line in lines:
                decoder.accept(json.loads(line))
        for reply in decoder.step():
            print(json.dumps(reply), file=out, flush=True)


if __name__ == "__main__":
    main()
