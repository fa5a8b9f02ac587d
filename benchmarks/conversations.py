"""CPU time that a conversation costs beyond the work of its app and its models: python benchmarks/conversations.py"""

import asyncio
import json
import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from evalclimb import Case, Eval, load_eval
from evalclimb.apps import freeze, open_app, read_variant
from evalclimb.apps.conversation.dialogue import Dialogue
from evalclimb.apps.conversation.user import SimulatedUser
from evalclimb.core.records import AppInput, Call, Json, Usage
from evalclimb.providers.recorder import Recorder

SHORT, LONG = 1, 21
TEXT = "I would like to know where my order is, and whether it can still be changed. " * 2
APPS: dict[str, Any] = {
    "`model`": {"model": "claude-sonnet-5"},
    "A function in Python": lambda messages: TEXT,
    "`python`": {"python": "app.py:chat"},
    "`command` (`wc`)": {"command": ["wc", "-c"]},
}


async def reply(request: Json, *_: object) -> Call:
    text = json.dumps({"status": "continue", "message": TEXT}) if "output_config" in request else TEXT
    return Call(request, {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}, Usage(), 0, 0)


def new_recorder() -> Recorder:
    return Recorder(None, reply)


def cpu_seconds() -> float:
    """Of this process and all that it has started."""
    total = time.process_time() + os.times().children_user + os.times().children_system
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


async def milliseconds(folder: Path, app: object, turns: int) -> float:
    """For one trial, after a first that starts what the app needs."""
    cases = [Case(input={"scenario": "You want to change an order."})]
    given = Eval(cases=cases, app=app, grader="exact", simulated_user={"max_turns": turns}, folder=folder)
    eval = freeze(load_eval(given))
    trials = 6 if eval.settings.app.command else 60
    opened, began = open_app(eval, read_variant(eval)), 0.0
    for number in range(trials + 1):
        began = cpu_seconds() if number == 1 else began
        model, user = new_recorder(), SimulatedUser(eval.settings.simulated_user, "A scenario.", new_recorder)
        answer = await opened.converse(AppInput({}, {}, "", 0), model, Dialogue(user, model.waiting))
        assert answer.status == "ok" and len(user.calls) == turns, answer.error
    spent = cpu_seconds() - began
    await opened.close()
    return 1000 * spent / trials


async def main() -> None:
    print("| App | A conversation of one turn | Each further turn |\n|---|---|---|")
    for name, app in APPS.items():
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "app.py").write_text(f"def chat(messages):\n    return {TEXT!r}\n")
            short, long = [await milliseconds(Path(folder), app, turns) for turns in (SHORT, LONG)]
        print(f"| {name} | {short:.2g} ms | {(long - short) / (LONG - SHORT):.2g} ms |")


if __name__ == "__main__":
    asyncio.run(main())
