"""The environment variables that the user's programs get, and how their project and executables are found."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import takewhile
from pathlib import Path

from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.privacy import SHORTEST_QUOTED_KEY, values_of
from evalclimb.core.settings.remote import remote_secrets
from evalclimb.providers import SWAPPED_KEYS, secret_names

_WITHHELD = re.compile(
    r"ANTHROPIC_(ADMIN.*|PROFILE|CUSTOM_HEADERS|IDENTITY.*|FEDERATION.*)|PREFECT_.*"
    r"|EVALCLIMB_.*(KEY|TOKEN|SECRET|AUTH|WEBHOOK).*|GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|.*OBJECT.*)"
    r"|(GH|GITHUB|CI_JOB|ACTIONS_.*)_TOKEN|PWD|OLDPWD|_"
)
_SEARCH_PATHS = ("PYTHONPATH", "NODE_PATH", "RUBYLIB", "PERL5LIB")
_PROJECT_MARKS = ("pyproject.toml", "setup.py", "package.json", "go.mod", "Cargo.toml", "Gemfile", ".git")


def without_secrets(hidden: Iterable[Path]) -> dict[str, str]:
    """Our environment, less whatever points to the answers, and evalclimb's credentials other than `SWAPPED_KEYS`."""
    secrets = secret_names().difference(*SWAPPED_KEYS.values())
    tells = [re.escape(key) for key in values_of(secrets, SHORTEST_QUOTED_KEY)]
    tells += (re.escape(str(path)) + r"(?![\w.-])" for path in hidden)
    telling = re.compile("|".join(tells) or "(?!)")
    withheld = {*secrets, *filter(_WITHHELD.fullmatch, os.environ)}
    return {name: value for name, value in os.environ.items() if not (name in withheld or telling.search(value))}


def with_venv(eval: Eval, env: dict[str, str]) -> dict[str, str]:
    """This environment, as if the project's virtual environment were active."""
    if venv := _project_venv(eval):
        path = f"{venv / 'bin'}{os.pathsep}{env.get('PATH', os.defpath)}"
        # `uv run` would install the workspace's copy of the project into the user's environment.
        return env | {"VIRTUAL_ENV": str(venv), "PATH": path, "UV_NO_SYNC": "1"}
    return env


def app_environment(eval: Eval, inherited: dict[str, str]) -> dict[str, str]:
    """The inherited variables less the remote's keys, with the project's virtual environment and `app.env` added."""
    given, withheld = eval.settings.app.env, remote_secrets(eval.settings.remote)
    inherited = {name: value for name, value in inherited.items() if name not in withheld}
    return with_venv(eval, inherited) | {name: os.path.expandvars(value) for name, value in given.items()}


def search_paths(env: Mapping[str, str]) -> dict[str, list[Path]]:
    """The folders in which this environment has programs look for modules, by variable."""
    return {name: [Path(x).resolve() for x in env[name].split(os.pathsep) if x] for name in env.keys() & _SEARCH_PATHS}


def project_root(folder: Path) -> Path:
    """The nearest folder, from this one up, that looks like a project's top. Else this one."""
    return _nearest_with(_PROJECT_MARKS, folder) or folder


def git_root(folder: Path) -> Path | None:
    """The top of the git repository that holds this folder. A repository of the whole home folder does not count."""
    return _nearest_with([".git"], folder)


def root_of(eval: Eval) -> Path:
    """The folder in which a patch may edit files: `root`, else the top of the git repository, else the eval's own."""
    home, given = eval.folder.resolve(), eval.settings.root
    if given is None:
        return git_root(home) or home
    root = Path(os.path.realpath(home / os.path.expanduser(given.replace("\0", "?"))))  # noqa: PTH111
    if not home.is_relative_to(root) or root == root.parent:
        raise BadInput(
            f"`root` is `{given}`, which leads to {root}. It must be the project's folder, which holds the eval: "
            f"give its path from {home}, such as `../..`."
        )
    return root


def snapshot_root(eval: Eval) -> Path:
    """The folder that a run copies. With no `root` and no repository, the app's code is taken to fill its project."""
    home = eval.folder.resolve()
    return git_root(home) or project_root(home) if eval.settings.root is None else root_of(eval)


def _nearest_with(names: Collection[str], folder: Path) -> Path | None:
    candidates = takewhile(lambda one: not is_shared(one), (folder, *folder.parents))
    return next((one for one in candidates if any(os.path.lexists(one / name) for name in names)), None)


def is_shared(folder: Path) -> bool:
    """Whether the folder holds many unrelated things, as the home folder does, so that it is nobody's project."""
    return str(folder) in ("/", "/tmp", "/private/tmp", tempfile.gettempdir(), os.path.expanduser("~"))  # noqa: PTH111


def project_tops(eval: Eval) -> list[Path]:
    """The folders in which the app's modules and its virtual environment are looked for, the nearest first."""
    stated = [] if eval.settings.root is None else [root_of(eval)]
    return list(dict.fromkeys((eval.folder, project_root(eval.folder), *stated)))


def _project_venv(eval: Eval) -> Path | None:
    folder, root = eval.folder, min(project_tops(eval), key=lambda top: len(top.parts))
    places = (up / name for up in (folder, *folder.parents) if up.is_relative_to(root) for name in (".venv", "venv"))
    return next((place for place in places if (place / "bin" / "python").exists()), None)


def find_python(eval: Eval, setting: str | None = None) -> str:
    """The Python for the user's code. Links are kept: a virtual environment finds its packages by the link's path."""
    if setting:
        return find_program(setting, eval.folder, os.environ, "app.interpreter")
    venv = _project_venv(eval) or os.environ.get("VIRTUAL_ENV")
    return (venv and shutil.which(f"{venv}/bin/python")) or sys.executable


def find_program(name: str, folder: Path, env: Mapping[str, str], setting: str) -> str:
    path = os.path.normpath(folder / os.path.expanduser(name))  # noqa: PTH111
    found = shutil.which(path) if "/" in name else shutil.which(name, path=env.get("PATH")) or shutil.which(path)
    if found:
        return os.path.abspath(found)  # noqa: PTH100
    if os.path.isfile(path):  # noqa: PTH113
        raise BadInput(
            f"`{setting}` names {name}, which is not executable. Put its interpreter first, or `chmod +x` it."
        )
    fix = "Give each argument as an item of the list." if " " in name else "Install it, or give its path."
    raise BadInput(f"`{setting}` names `{name}`, which was not found. {fix}")


def joined(folder: Path, name: str) -> Path:
    """The path of this name from the folder, with each `..` taken out and no link followed."""
    return Path(os.path.normpath(folder / name))


def named_path(argument: str, folder: Path, source: Callable[[Path], Path] = Path) -> Path | None:
    """The file or folder that a command's argument names, alone or after `--option=`. `source` says where to look."""
    value = argument.partition("=")[2] if argument.startswith("-") else argument
    path = joined(folder, value)
    return path if value and os.path.exists(source(path)) else None  # noqa: PTH110 - Path.exists raises on long text


def with_path(argument: str, path: Path) -> str:
    """The argument with this path in place of the one that it names."""
    return f"{argument.partition('=')[0]}={path}" if argument.startswith("-") else str(path)
