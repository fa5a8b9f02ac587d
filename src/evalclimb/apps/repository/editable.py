"""The limits of every patch: it stays inside `root`, and leaves each eval's cases, grader and store alone."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from evalclimb.apps.files import editable_files, from_start_of, is_hidden, name_in, require_in_root
from evalclimb.apps.frozen import others_of
from evalclimb.apps.isolation.environment import joined, root_of
from evalclimb.apps.isolation.file_kinds import is_installed
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval


def require_editable(eval: Eval, names: Iterable[str]) -> None:
    """Refuse files that no patch may change, wherever their links now lead."""
    others = others_of(eval)
    require_in_root(eval, names := list(names))
    for name in names:
        if is_hidden(eval, path := eval.folder / name) or others.owns(path):
            raise BadInput(
                f"{name} is part of an eval's cases, grader or store, so no patch may edit it. List only the app's "
                "files in `hillclimb.editable`, or give that eval a copy of its own."
            )


def edit_rule(eval: Eval) -> Callable[[str], bool]:
    """Tells whether a patch may write a name. A new file must fall under an editable folder or glob."""
    existing, root, others = set(editable_files(eval)), root_of(eval), others_of(eval)
    require_editable(eval, sorted(existing))
    patterns = [name_in(eval, entry) for entry in eval.settings.hillclimb.editable or ()]
    spelt = {"..", *(part for pattern in patterns for part in pattern.split("/")[:-1] if part != ".")}

    def may_edit(name: str) -> bool:
        if name in existing:
            return True
        if not (name and name.isprintable() and name == name_in(eval, name)):
            return False
        if any(part not in spelt and (part[0] == "." or len(part.encode()) > 200) for part in name.split("/")):
            return False
        path = joined(eval.folder, name)
        if path.exists() or not path.resolve().is_relative_to(root) or is_hidden(eval, path) or others.owns(path):
            return False
        pairs = (from_start_of(eval, pattern, name) for pattern in patterns)
        return not is_installed(path) and any(_matches(*pair) for pair in pairs if pair)

    return may_edit


def _matches(pattern: str, name: str) -> bool:
    if pattern == "." or name.startswith(f"{pattern}/"):
        return True
    if "**" in pattern:
        return fnmatchcase(name, pattern.replace("**/", "*"))
    parts, steps = PurePosixPath(name).parts, pattern.split("/")
    return len(steps) == len(parts) and all(map(fnmatchcase, parts, steps))
