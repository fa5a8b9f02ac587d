"""Follows the import statements of the user's Python files."""

import ast
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

ReadFrom = Callable[[Path], Path]
"""Gives the place to read one of the user's files from, such as a snapshot's copy of it."""


def modules_beside(files: Iterable[Path]) -> list[Path]:
    """The modules that the Python scripts among these files import from their own folders."""
    scripts = [path for path in files if path.suffix == ".py" and path.is_file()]
    return [x for script in scripts for x in imported_files(script, [script.parent]) if x.parent == script.parent]


def imported_files(script: Path, roots: Iterable[Path], source: ReadFrom = Path) -> list[Path]:
    """The user's own modules that a script's import statements name, even those that have yet to run."""
    found, roots = [script], list(roots)
    for file in found:
        try:
            nodes = list(ast.walk(ast.parse(source(file).read_bytes())))
        except (SyntaxError, ValueError, OSError):
            continue  # Loading it will say what is wrong.
        for node in nodes:
            if isinstance(node, ast.Import):
                starts, names = roots, [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                starts = file.parents[node.level - 1 : node.level] if node.level else roots
                names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
            else:
                continue
            modules = {module for start in starts for name in names for module in _modules(start, name, source)}
            found += sorted(modules.difference(found))
    return found[1:]


def _modules(start: Path, dotted: str, source: ReadFrom) -> Iterator[Path]:
    for part in dotted.split("."):
        start /= part
        yield from (path for path in (start / "__init__.py", start.with_suffix(".py")) if source(path).is_file())
