"""Runs the user's grading function in a process of its own, so that it can print, exit, hang or import anything.

Started as a script under the project's Python, which may be an older one, with the function's file and name. It reads
one trial and writes one reply a line, as JSON.
"""

import asyncio
import importlib.util
import inspect
import json
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

_OFFERED = ("output", "expected", "input", "tool_calls", "files", "case")


class _Case(dict[str, Any]):
    """Both `case.expected` and `case["expected"]` work."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"a case has `input` and `expected`, but no `{name}`")
        return self[name]


def _load(file: Path, name: str) -> tuple[Callable[..., Any], list[str]]:
    sys.path[:1] = [str(file.parent), str(Path.cwd())]
    package = file.parent.name if (file.parent / "__init__.py").exists() and file.parent != Path.cwd() else ""
    spec = importlib.util.spec_from_file_location(f"{package}.{file.stem}" if package else "_grader_", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function: Any = getattr(module, name, None)
    if not callable(function):
        raise LookupError(f"it has no function named `{name}`")
    wanted: list[str] = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            wanted += _OFFERED
        elif parameter.name in _OFFERED:
            wanted.append(parameter.name)
        elif parameter.default is parameter.empty:
            raise LookupError(f"`{name}` takes `{parameter.name}`. Name its parameters from: {', '.join(_OFFERED)}")
    return function, wanted


def _describe(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
    own = [frame for frame in frames if frame.filename.startswith(str(Path.cwd()))] or frames
    if not own and isinstance(error, LookupError):
        return str(error)
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own and own[-1].filename[0] != "<" else ""
    return f"{type(error).__name__}: {error}{where}"


def _plain(value: Any) -> Any:
    """For NumPy's numbers and the like."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def main() -> None:
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    try:
        function, wanted = _load(Path(sys.argv[1]), sys.argv[2])
    except (Exception, SystemExit) as error:
        print(json.dumps({"error": _describe(error)}), file=replies)
        return
    with closing(asyncio.new_event_loop()) as loop:
        for line in requests:
            trial = json.loads(line)
            trial["case"] = _Case(input=trial["input"], expected=trial["expected"])
            try:
                value = function(**{name: trial[name] for name in wanted})
                value = loop.run_until_complete(value) if inspect.iscoroutine(value) else value
                reply = json.dumps({"value": value}, default=_plain)
            except (Exception, SystemExit) as error:
                reply = json.dumps({"error": _describe(error)})
            print(reply, file=replies)


if __name__ == "__main__":
    main()
