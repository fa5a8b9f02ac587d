"""The files that belong to a grader."""

import ast
import os
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from pathlib import Path

from ...core.errors import BadInput
from ...core.settings.grader import CommandSettings, OneGrader, PairwiseSettings, PythonSettings, SchemaSettings
from ..apps.files import CACHES, MAX_TEXT, is_dependencies
from ..apps.mentions import Mentions
from ..apps.project import is_code

MOST_BYTES = 64 * 2**20


def own_paths(settings: OneGrader, folder: Path) -> list[Path]:
    match settings:
        case SchemaSettings(shape=str(name)) | PairwiseSettings(reference=str(name)):
            names = [name]
        case PythonSettings():
            names = [function_file(settings), *settings.files]
        case CommandSettings():
            words = [word.partition("::")[0] for word in settings.command]
            names = [*(word for word in words if _is_project_path(word, folder)), *settings.files]
            names = [name for name in names if name != settings.output_file]
            names += scripts_in_place(settings, folder)
        case _:
            names = []
    return list(dict.fromkeys(Path(os.path.normpath(folder / name)) for name in names))


def function_file(settings: PythonSettings) -> str:
    name = settings.function.rpartition(":")[0] or settings.function
    return name if name.endswith(".py") else name.replace(".", "/") + ".py"


def scripts_in_place(settings: CommandSettings, folder: Path) -> dict[str, Path]:
    """The words of a command that name a script by its absolute path, or outside the eval's folder. It runs there."""
    paths = {word: Path(os.path.normpath(folder / word)) for word in settings.command if is_code(word)}
    return {
        word: path
        for word, path in paths.items()
        if (Path(word).is_absolute() or folder not in path.parents)
        and os.access(path, os.R_OK)
        and not any(map(is_dependencies, path.parents))
    }


def data_digests(contents: dict[Path, bytes], folder: Path | None) -> dict[str, str]:
    """For the data that the grader's code names and only reads. With no `folder`, only absolute paths lead to any."""
    mentions, code = Mentions(""), [path for path in contents if is_code(path.name)]
    for path in code:
        mentions.add(contents[path])
    folders = [folder, *{path.parent for path in code}] if folder else []
    found: dict[str, str] = {}
    for path in mentions.inputs(os.environ, folders):
        if path not in contents:
            status = path.stat()
            mark = f"{status.st_size} {status.st_mtime_ns}".encode() if status.st_size > MAX_TEXT else path.read_bytes()
            found[os.path.relpath(path, folder) if folder else str(path)] = blake2b(mark).hexdigest()
    return found


def _is_project_path(word: str, folder: Path) -> bool:
    """A word of a command that names a script or tests beside the eval, and not an installed program."""
    path = Path(os.path.normpath(folder / word))
    if Path(word).is_absolute() or folder not in path.parents or not os.path.lexists(path):
        return False
    return not any(is_dependencies(above) for above in (path, *path.parents) if folder in above.parents)


def read_all(paths: Iterable[Path]) -> dict[Path, bytes]:
    """Every file at or below these paths."""
    contents: dict[Path, bytes] = {}
    room = MOST_BYTES
    try:
        for file in (file for path in paths for file in _below(path)):
            if (room := room - file.stat().st_size) < 0:
                raise BadInput(f"With {file}, the grader's files are over {MOST_BYTES // 2**20} MB. List fewer.")
            contents[file] = file.read_bytes()
    except OSError as error:
        raise BadInput(f"The grader needs {error.filename}, which cannot be read: {error.strerror}.") from None
    return contents


def _below(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if child.name not in CACHES and not is_dependencies(child):
            yield from _below(child)


def digests(contents: dict[Path, bytes], folder: Path) -> dict[str, str]:
    """For a fingerprint that survives moving the project."""
    return {os.path.relpath(path, folder): blake2b(data).hexdigest() for path, data in contents.items()}


def imported_files(script: Path, roots: Iterable[Path]) -> list[Path]:
    """The user's own modules that a script imports, directly or through each other."""
    found, roots = [script], list(roots)
    for file in found:
        try:
            nodes = list(ast.walk(ast.parse(file.read_bytes())))
        except (SyntaxError, ValueError):
            continue  # Loading it will say what is wrong.
        for node in nodes:
            if isinstance(node, ast.Import):
                starts, names = roots, [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                starts = file.parents[node.level - 1 : node.level] if node.level else roots
                names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
            else:
                continue
            modules = {module for start in starts for name in names for module in _modules(start, name)}
            found += sorted(modules.difference(found))
    return found[1:]


def _modules(start: Path, dotted: str) -> Iterator[Path]:
    for part in dotted.split("."):
        start /= part
        yield from (path for path in (start / "__init__.py", start.with_suffix(".py")) if path.is_file())
