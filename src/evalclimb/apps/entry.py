"""Finds the files that the user's code starts from, and takes the snapshot that holds them."""

import os
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from evalclimb.apps.claude_code.project import AgentProject
from evalclimb.apps.files import is_hidden, listed_files, read_text
from evalclimb.apps.frozen import FrozenEval, as_it_was, others_of, overlay_of
from evalclimb.apps.isolation.environment import app_environment, find_program, joined, named_path, project_tops
from evalclimb.apps.isolation.file_kinds import is_code, is_installed
from evalclimb.apps.isolation.workspaces.snapshot import Snapshot
from evalclimb.apps.repository.editable import require_editable
from evalclimb.apps.repository.imports import imported_files
from evalclimb.apps.tools import parse_tools
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval


def take_snapshot(eval: Eval) -> Snapshot:
    """Copy the eval's project as it is now. Blocks while it copies."""
    entries, listed = entry_files(eval), listed_files(eval)
    return Snapshot(eval, entries, listed, starts_program(eval), _hidden_of_others(eval, entries, listed))


def starts_program(eval: Eval) -> bool:
    """Whether a trial runs the user's code, or Claude Code, in a process of its own."""
    app = eval.settings.app
    return bool(app.command or app.claude_code or functions(eval))


def _hidden_of_others(eval: Eval, entries: list[Path], listed: list[str]) -> set[Path]:
    """Other evals' answers, and those files of their graders and sources that this eval has no use for."""
    others, app = others_of(eval), eval.settings.app
    found, editable = others.found, [(eval.folder / name).resolve() for name in listed]
    require_editable(eval, (name for name, path in zip(listed, editable, strict=True) if others.holds_answers(path)))
    proposer = (named_path(word, eval.folder) for word in eval.settings.hillclimb.proposer.command or ())
    used = [*eval.hidden, *editable, *(path.resolve() for path in (*entries, *filter(None, proposer)))]
    unused = (found.supporting | found.modules) - {place for path in used for place in (path, *path.parents)}
    code = {path for path in unused if path.suffix == ".py"}
    kept = {(eval.folder / line[1:].lstrip("/")).resolve() for line in app.ignore if line.startswith("!")}
    return {*found.answers, *(unused - code), *private_modules(eval, code)} - kept - set(eval.hidden)


def private_modules(eval: Eval, helpers: Iterable[Path]) -> list[Path]:
    """Those of the grader's modules that the app has no use for, which can be hidden from it.

    A module is the app's if `app.ignore` keeps it, or if an entry point or any other Python file beside it imports it.
    """
    private, app = {path.resolve() for path in helpers if path.stem != "__init__"}, eval.settings.app
    if not private or not starts_program(eval):
        return sorted(private)
    named = (named_path(word, eval.folder) for word in app.command or ())
    modules = (eval.folder / f"{word.replace('.', '/')}.py" for word in app.command or ())
    starts = {path.resolve() for path in (*named, *modules) if path and path.suffix == ".py" and os.path.isfile(path)}  # noqa: PTH113
    starts |= {path.resolve() for path in ([] if app.command or app.claude_code else entry_files(eval))}
    starts |= {(eval.folder / line[1:].lstrip("/")).resolve() for line in app.ignore if line.startswith("!")} & private
    starts |= {path for folder in {path.parent for path in private} for path in folder.glob("*.py")} - private
    used, roots = starts - set(eval.hidden), import_roots(eval)
    return sorted(private - used - {x.resolve() for path in used for x in imported_files(path, [path.parent, *roots])})


def snapshot_of(eval: Eval) -> Snapshot:
    """The snapshot that the run works on. Outside a run, a new one."""
    return eval.snapshot if isinstance(eval, FrozenEval) and eval.snapshot else take_snapshot(eval)


def entry_files(eval: Eval) -> list[Path]:
    """The user's own files that the app's code starts from."""
    app = eval.settings.app
    if app.claude_code:
        return AgentProject(eval).entry_files()
    if app.command:
        return command_files(eval, app.command, "app.command")
    setting = "app.tools" if app.tools else "app.python"
    files = (function_file(eval, x, "app.end_state" if x == app.end_state else setting) for x in functions(eval))
    return list(filter(None, files))


def functions(eval: Eval) -> list[str]:
    """The app's Python function or those of a model app's tools, and the one that reports its end state."""
    app = eval.settings.app
    tools = parse_tools(app.tools, read_text(eval, app.tools, "app.tools")) if app.tools else {}
    return list(filter(None, (app.python, *(tool.behaviour.get("python") for tool in tools.values()), app.end_state)))


def function_file(eval: Eval, target: str, setting: str) -> Path | None:
    """The file of `file.py:function` or `package.module:function`. None for a module that is installed."""
    where, _, function = target.rpartition(":")
    if not where or not all(part.isidentifier() for part in function.split(".")):
        raise BadInput(f"`{setting}` is `{target}`. Name a file and a function, as in `router.py:route`.")
    if where.endswith(".py") or "/" in where:
        path = joined(eval.folder, where)
        if not as_it_was(eval, path).is_file():
            raise BadInput(f"`{setting}` names {where}, which is not a file. Paths start from {eval.folder}.")
    else:
        stem = where.replace(".", "/")
        places = (root / name for root in import_roots(eval) for name in (f"{stem}.py", f"{stem}/__init__.py"))
        path = next((place for place in places if as_it_was(eval, place).is_file()), None)
    return path and _visible(eval, path, setting)


def import_roots(eval: Eval) -> list[Path]:
    """The folders that go first on the path of the app's Python."""
    return [root for top in project_tops(eval) for root in (top, top / "src") if as_it_was(eval, root).is_dir()]


def command_files(eval: Eval, command: list[str], setting: str) -> list[Path]:
    """The user's own files that the command line names. Installed programs are not among them."""
    env = app_environment(eval, dict(os.environ))
    other = overlay_of(eval).source(path := joined(eval.folder, command[0]))
    program = path if other and other.is_file() else Path(find_program(command[0], eval.folder, env, setting))
    on_path = str(program.parent) in env.get("PATH", "").split(os.pathsep)
    found = [] if on_path or is_installed(program) or program.resolve() == Path(sys.executable).resolve() else [program]
    for script in command[1:2]:
        is_file_name = is_code(script) and script[0] != "-" and not set(script) & set(" \n:=*")
        if is_file_name and not named_path(script, eval.folder, partial(as_it_was, eval)):
            raise BadInput(f"`{setting}` names {script}, which is not a file. Paths start from {eval.folder}.")
    named = [path for argument in command[1:] if (path := named_path(argument, eval.folder)) and path.is_file()]
    found += (path for path in named if is_code(path.name) or not is_hidden(eval, path))
    return [_visible(eval, path, setting) for path in found]


def _visible(eval: Eval, path: Path, setting: str) -> Path:
    if is_hidden(eval, path):
        raise BadInput(
            f"`{setting}` names {path.name}, which is hidden from it because it holds the eval's cases or grader. "
            "Keep those in files of their own."
        )
    return path
