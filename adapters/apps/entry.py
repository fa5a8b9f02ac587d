"""Where the user's code starts, and how to name that inside a workspace."""

import os
import sys
from collections.abc import Collection
from pathlib import Path

from ...core.errors import BadInput
from ...core.records import Eval
from ..environment import find_program, named_path, project_root, project_venv, with_path
from .files import is_dependencies, is_hidden
from .project import is_code


def with_venv(eval: Eval, env: dict[str, str]) -> dict[str, str]:
    """As if the project's virtual environment were active."""
    if venv := project_venv(eval.folder):
        return env | {"VIRTUAL_ENV": str(venv), "PATH": f"{venv / 'bin'}{os.pathsep}{env.get('PATH', os.defpath)}"}
    return env


def own_environment(eval: Eval, inherited: dict[str, str]) -> dict[str, str]:
    given = eval.settings.app.env
    return with_venv(eval, inherited) | {name: os.path.expandvars(value) for name, value in given.items()}


def entry_files(eval: Eval) -> list[Path]:
    app = eval.settings.app
    if app.command:
        return command_files(eval, app.command, "app.command")
    return list(filter(None, [function_file(eval, app.python or "", "app.python")]))


def function_file(eval: Eval, target: str, setting: str) -> Path | None:
    """The file of `file.py:function` or `package.module:function`. None for a module that is installed."""
    where, _, function = target.rpartition(":")
    if not where or not all(part.isidentifier() for part in function.split(".")):
        raise BadInput(f"`{setting}` is `{target}`. Name a file and a function, as in `router.py:route`.")
    if where.endswith(".py") or "/" in where:
        path = Path(os.path.normpath(eval.folder / where))
        if not path.is_file():
            raise BadInput(f"`{setting}` names {where}, which is not a file. Paths start from {eval.folder}.")
    else:
        stem = where.replace(".", "/")
        places = (root / name for root in import_roots(eval) for name in (f"{stem}.py", f"{stem}/__init__.py"))
        path = next(filter(Path.is_file, places), None)
    return path and _visible(eval, path, setting)


def import_roots(eval: Eval) -> list[Path]:
    tops = dict.fromkeys((eval.folder, project_root(eval.folder)))
    return [root for top in tops for root in (top, top / "src") if root.is_dir()]


def command_files(eval: Eval, command: list[str], setting: str) -> list[Path]:
    """The user's own files that the command line names. Installed programs are not among them."""
    env = own_environment(eval, dict(os.environ))
    program = Path(find_program(command[0], eval.folder, env, setting))
    installed = str(program.parent) in env.get("PATH", "").split(os.pathsep) or _in_packages(program)
    found = [] if installed or program.samefile(sys.executable) else [program]
    for script in command[1:2]:
        if (
            is_code(script)
            and not set(script) & set(" \n:=*")
            and script[0] != "-"
            and not named_path(script, eval.folder)
        ):
            raise BadInput(f"`{setting}` names {script}, which is not a file. Paths start from {eval.folder}.")
    named = [path for argument in command[1:] if (path := named_path(argument, eval.folder)) and path.is_file()]
    found += (path for path in named if is_code(path.name) or not is_hidden(eval, path))
    return [_visible(eval, path, setting) for path in found]


def command_in(eval: Eval, command: list[str], copy: Path, edited: Collection[str], env: dict[str, str]) -> list[str]:
    """The command line, with the app's code and editable files named in the copy, and all else where it is."""
    program = find_program(command[0], eval.folder, env, "app.command")
    argv: list[str] = []
    for number, argument in enumerate([program, *command[1:]]):
        if path := named_path(argument, eval.folder):
            name = inside(eval, path)
            if name is None:
                argument = with_path(argument, path)
            elif (number == 0 or is_code(name) or name in edited) and not _in_packages(path):
                relative = number > 0 and argument.endswith(name) and str(path) not in argument
                argument = argument if relative else with_path(argument, copy / name)
        argv.append(argument)
    return argv


def inside(eval: Eval, path: Path) -> str | None:
    """Its name within the eval's folder, if it is there."""
    real = path.parent.resolve() / path.name
    for candidate, folder in ((path, eval.folder), (real, eval.folder.resolve())):
        if candidate.is_relative_to(folder):
            return candidate.relative_to(folder).as_posix()
    return None


def _in_packages(path: Path) -> bool:
    return any(map(is_dependencies, path.parents))


def _visible(eval: Eval, path: Path, setting: str) -> Path:
    if is_hidden(eval, path):
        raise BadInput(
            f"`{setting}` names {path.name}, which is hidden from it because it holds the eval's cases or grader. "
            "Keep those in files of their own."
        )
    return path
