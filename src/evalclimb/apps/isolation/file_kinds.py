"""Tells by its name whether a file is code, a database, a log, a cache or an installed package."""

import os
import re
from pathlib import Path

CODE = tuple(
    ".py .pyi .pyx .js .mjs .cjs .jsx .ts .mts .cts .tsx .sh .bash .zsh .rb .go .rs .java .kt .scala .cs .php .pl .pm "  # noqa: SIM905
    ".lua .r .R .jl .swift .c .h .cc .cpp .hpp .ex .exs .clj .dart .awk .ps1".split()
)
DATABASES = (".db", ".sqlite", ".sqlite3", ".duckdb")
LOG_FOLDERS = ("logs", "log", "tmp")
LOG = re.compile(rf"(^|/)({'|'.join(LOG_FOLDERS)}|\.?cache)/|\.(log(\.\d+)?|pid|tmp|swp)$|-(wal|shm|journal)$|~$")
DOTENV = (".env", ".env.local")
CACHES = frozenset(
    {".git", ".hg", ".svn", ".evalclimb", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"}
)
"""Files and folders with these names are never part of an app."""
ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
MAX_TEXT = 4 * 2**20
"""The size in bytes of the largest file that is read as text."""


def is_code(name: str) -> bool:
    return name.endswith(CODE)


def is_dependencies(folder: Path) -> bool:
    """Whether the folder is `node_modules`, a virtual environment or a conda environment."""
    return folder.name == "node_modules" or any(os.path.lexists(folder / x) for x in ENVIRONMENT_MARKS)


def is_installed(path: Path) -> bool:
    """Whether the path is inside a folder of dependencies."""
    return any(map(is_dependencies, path.parents))
