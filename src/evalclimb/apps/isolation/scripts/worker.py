"""Calls the user's Python app, tools or grader, one request at a time, under the user's own Python.

Requests and replies are lines of JSON on the standard streams, which are moved aside so that the user's code can print.
The first request has `load` (the functions, by name), `roots` (import folders) and perhaps:

- `project`: the folder of the user's files, if not the current one, and `original`: the folder that it is a copy of.
- `offered`: the arguments that a grader may take. The reply then has those that it takes (`wanted`), and the files
  that were imported (`modules`) and read (`opened`) while it loaded.

Each later request has `function`, `input` and `role`, and its reply has `output` or `error`.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys
import time
from contextlib import suppress
from importlib.machinery import FileFinder
from pathlib import Path
from types import AsyncGeneratorType, CoroutineType, GeneratorType, ModuleType
from typing import Any

_loops: list[Any] = []


class CaseFields(dict[str, Any]):
    """What a grader gets as `case`. Both `case.expected` and `case["expected"]` work."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"a case has `input` and `expected`, but no `{name}`")
        return self[name]


class UnusableFunction(Exception):
    """Says in full why a function cannot be used."""


def point_imports_at_copy(original: str, copy: str, roots: list[str]) -> None:
    """Rewrite `sys.path`, or a project that is installed in editable mode would be imported from unpatched files."""
    here, installed = str(Path(__file__).parent), (sys.prefix + "/", sys.base_prefix + "/")
    for number, entry in enumerate(sys.path):
        if (entry + "/").startswith(original + "/") and not entry.startswith(installed):
            sys.path[number] = copy + entry[len(original) :]
    sys.path[:] = [*roots, *(entry for entry in sys.path if entry != here)]


def mark_import_listings() -> None:
    """Make Python end a folder's path in `/./.` when it lists it to find modules, so that `FileRules` can tell."""
    fill: Any = getattr(FileFinder, "_fill_cache", None)

    def marked(finder: FileFinder) -> None:
        path, finder.path = finder.path, f"{finder.path or '.'}/./."
        try:
            fill(finder)
        finally:
            finder.path = path

    setattr(FileFinder, "_fill_cache", marked)  # noqa: B010


def load(target: str) -> Any:
    where, _, name = target.rpartition(":")
    found = import_file(Path(where)) if "/" in where else importlib.import_module(where)
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        raise UnusableFunction(f"it has no function named `{name}`")
    return found


def wanted_arguments(function: Any, offered: list[str]) -> list[str]:
    """Those of the offered arguments that a grader takes."""
    import inspect

    names: list[str] = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            names += offered
        elif parameter.name in offered:
            names.append(parameter.name)
        elif parameter.default is parameter.empty:
            raise UnusableFunction(f"it takes `{parameter.name}`. Name its parameters from: {', '.join(offered)}")
    return names


def note_opened() -> list[str]:
    """A list that fills with the files that this process opens only to read."""
    opened: list[str] = []

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            opened.append(str(Path(os.fsdecode(arguments[0])).absolute()))

    sys.addaudithook(hear)
    return opened


def import_file(path: Path) -> Any:
    parts, root = [] if path.stem == "__init__" else [path.stem], path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        parts, root = [root.name, *parts], root.parent
    sys.path.insert(0, str(root))
    if root != path.parent:
        sys.path.append(str(path.parent))
        return importlib.import_module(".".join(parts))
    known = sys.modules.get(path.stem)
    if known and getattr(known, "__file__", None) == str(path):
        return known
    name = f"_app_{path.stem}" if known else path.stem
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def call(function: Any, given: Any, role: str) -> Any:
    if role == "grader" and "case" in given:
        given["case"] = CaseFields(given["case"])
    is_object = isinstance(given, dict)
    by_name = role != "app" or (is_object and needs_several(function))
    value: Any = function(**given) if by_name else function(as_annotated(function, given) if is_object else given)
    if isinstance(value, (CoroutineType, AsyncGeneratorType)):
        if not _loops:  # One loop for good, since clients made at import time bind to the first.
            import asyncio

            _loops.append(asyncio.new_event_loop())
            asyncio.set_event_loop(_loops[0])
        value = _loops[0].run_until_complete(settle(value))
    return value


def as_text(value: Any) -> str:
    if isinstance(value, GeneratorType):
        value = "".join(value)  # pyright: ignore[reportUnknownArgumentType]
    if not isinstance(value, (str, int, float, list, tuple, dict, type(None))):
        value = to_plain(value)
    if value is None or isinstance(value, str):
        return "".join(value or "")  # The text of a subclass, such as an enum, without its own `__str__`.
    return json.dumps(value, ensure_ascii=False, default=to_plain)


async def settle(value: Any) -> Any:
    """Await a coroutine, or join the parts of an async generator."""
    return "".join([part async for part in value]) if hasattr(value, "__anext__") else await value


def as_annotated(function: Any, given: Any) -> Any:
    """An object becomes the pydantic model that the function's first parameter is annotated with, if any."""
    import inspect
    import typing

    kind: Any = None
    with suppress(Exception):  # An annotation may name what is imported only for a type checker.
        kind = typing.get_type_hints(function)[next(iter(inspect.signature(function).parameters))]
    return kind.model_validate(given) if hasattr(kind, "model_validate") else given


def needs_several(function: Any) -> bool:
    """Whether the function cannot be called with one argument."""
    import inspect

    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    except ValueError:
        pass
    return False


def to_plain(value: Any) -> Any:
    """The value that stands for an object in JSON."""
    for method in ("model_dump", "tolist", "isoformat", "decode"):
        if hasattr(value, method):
            return getattr(value, method)()
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if hasattr(value, "_value_"):
        return value.value
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=str)  # pyright: ignore[reportUnknownArgumentType, reportUnknownVariableType]
    if type(value).__str__ is object.__str__:
        raise TypeError(f"the function returned a {type(value).__name__}, which is neither text nor JSON")
    return str(value)


def plain_or_shown(value: Any) -> Any:
    """A grader's value that is no JSON is shown as Python would, for the message that refuses it."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def describe(error: BaseException, project: str) -> str:
    """The error's text, with the last line of the user's own code in its traceback."""
    import traceback

    if isinstance(error, UnusableFunction):
        return str(error)
    said = "".join(traceback.format_exception_only(type(error), error)).strip()
    home = os.environ["PWD"] + "/"
    frames = traceback.extract_tb(error.__traceback__)
    frames = [x for x in frames if x.filename.startswith(project + "/") and "/site-packages/" not in x.filename]
    place = f" ({os.path.relpath(frames[-1].filename, home)}, line {frames[-1].lineno})" if frames else ""
    return (said + place).replace(home, "")


def has_children() -> bool:
    """Whether this process has a child. On Linux that includes orphans, which it adopts."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):
        return False
    return True


def adopt_orphans() -> None:
    with suppress(ImportError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER


def return_to(home: Path) -> None:
    """Change to the home folder only if the last call left it, since a supervised `chdir` is slow."""
    with suppress(FileNotFoundError):
        if Path.cwd() == home:
            return
    os.chdir(home)


def main() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    adopt_orphans()
    mark_import_listings()
    functions: dict[str, Any] = {}
    started_children, me, home, project = False, os.getpid(), Path.cwd(), ""
    for line in requests:
        request, began = json.loads(line), time.perf_counter()
        reply: dict[str, Any] = {}
        try:
            if "load" in request:
                project = request.get("project", str(home))
                point_imports_at_copy(request.get("original", project), project, request["roots"])
                opened = note_opened() if "offered" in request else []
                functions = {name: load(target) for name, target in request["load"].items()}
                if "offered" in request:
                    reply["wanted"] = {name: wanted_arguments(x, request["offered"]) for name, x in functions.items()}
                    modules = (x for x in list(sys.modules.values()) if type(x) is ModuleType)
                    reply.update(opened=opened, modules=[str(vars(x).get("__file__")) for x in modules])
                started_children, home = has_children(), Path.cwd()
            else:
                return_to(home)
                role = request["role"]
                value = call(functions[request["function"]], request["input"], role)
                reply["output"] = json.dumps(value, default=plain_or_shown) if role == "grader" else as_text(value)
        except BaseException as error:
            reply["error"] = describe(error, project)
        if os.getpid() != me:  # The user's code forked, and the copy came back here too.
            break
        reply.update(seconds=time.perf_counter() - began, left_children=has_children() and not started_children)
        reply["sdk"] = "anthropic" in sys.modules
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
