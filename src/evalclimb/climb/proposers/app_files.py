"""The code and prose of an app that runs code, beyond its editable files, as far as a proposer may read them."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from evalclimb.apps.entry import entry_files
from evalclimb.apps.files import is_hidden, name_in
from evalclimb.apps.frozen import FrozenEval
from evalclimb.apps.isolation.file_kinds import is_code
from evalclimb.core.eval import Eval
from evalclimb.core.git.ignored import tracked_files
from evalclimb.core.privacy import scrub
from evalclimb.providers import secret_values

MOST_FILES, _MOST_CHARS, _LARGEST = 300, 3_000_000, 200_000
_PROSE = (".md", ".rst", ".txt", ".j2", ".jinja", ".prompt", ".tmpl", ".sql")
"""Data and configuration are left out, since that is where copies of the cases and credentials are kept."""
_PRIVATE = re.compile(r"secret|credential|passw|(?<![a-z])(api)?(keys?|tokens?)\.|\.local\.md", re.IGNORECASE)


def other_files(eval: Eval, quotes_held_out: Callable[[str], bool]) -> tuple[dict[str, str], dict[str, str]]:
    """Text by name, from the run's snapshot, and why each of the other files of such a kind was left out.

    The files nearest to the app's entry point come first.
    """
    snapshot = eval.snapshot if isinstance(eval, FrozenEval) else None
    if not snapshot or not (entries := [path.resolve() for path in entry_files(eval)]):
        return {}, {}
    tracked, keys, room = tracked_files(snapshot.root), secret_values(), _MOST_CHARS

    def may_show(path: Path) -> bool:
        if any(part.startswith(".") and part != ".claude" for part in path.relative_to(snapshot.root).parts):
            return False
        if path in entries:
            return True
        is_text = is_code(path.name) or path.suffix in _PROSE
        # In a repository, a file that git does not track may be a private one.
        return is_text and not _PRIVATE.search(path.name) and (not tracked or str(path) in tracked)

    def distance(path: Path) -> tuple[bool, int, Path]:
        return path not in entries, len(Path(os.path.relpath(path, entries[0].parent)).parts), path

    found: dict[str, str] = {}
    left_out: dict[str, str] = {}
    candidates = sorted(filter(may_show, (snapshot.root / name for name in snapshot.layout.copied)), key=distance)
    for path in candidates[:MOST_FILES]:
        source, real = snapshot.source(path), path.resolve()
        if is_hidden(eval, path) or any(map(real.is_relative_to, snapshot.hidden)) or not source.is_file():
            continue
        name = name_in(eval, path)
        if source.stat().st_size > min(_LARGEST, room):
            left_out[name] = "too large"
        elif "\0" in (text := source.read_text("utf-8", "replace")):
            continue
        elif quotes_held_out(text):
            left_out[name] = "quotes a held-out case"
        else:
            found[name], room = scrub(text, (), os.environ, keys), room - len(text)
    return found, left_out | {name_in(eval, path): "too many files" for path in candidates[MOST_FILES:]}
