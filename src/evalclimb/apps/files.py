"""Finding and reading the files that a variant is made of."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from glob import has_magic
from pathlib import Path

from pathspec import GitIgnoreSpec

from evalclimb.apps.frozen import FrozenEval, others_of, overlay_of
from evalclimb.apps.isolation.environment import git_root, joined, root_of
from evalclimb.apps.isolation.file_kinds import CACHES, MAX_TEXT, is_dependencies
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.settings.app import ApiSettings


def name_in(eval: Eval, path: str | Path) -> str:
    """The key of a file in `Variant.files`."""
    return Path(os.path.relpath(eval.folder / path, eval.folder)).as_posix()


def is_hidden(eval: Eval, path: Path) -> bool:
    """Whether the path may hold answers, so that the app must not be given it."""
    real = path.resolve()
    return ".git" in real.parts or any(real.is_relative_to(hidden.resolve()) for hidden in eval.hidden)


def read_text(eval: Eval, name: str, setting: str) -> str:
    """A file's exact text, line endings included, so that a patch applies to the file as it is."""
    if isinstance(eval, FrozenEval) and (text := eval.texts.get(name_in(eval, name))) is not None:
        return text
    path = overlay_of(eval).source(eval.folder / name) or eval.folder / name
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a long name, such as a pasted prompt
        fix = "Put the text in a file and name that file." if " " in name else f"Paths start from {eval.folder}."
        raise BadInput(f"`{setting}` names `{name[:80]}`, which is not a file. {fix}")
    if is_hidden(eval, eval.folder / name):
        raise BadInput(f"`{setting}` names {name}, which holds the eval's answers. Name one of the app's files.")
    if path.stat().st_size > MAX_TEXT:
        raise BadInput(f"`{setting}` names {name}, which is over {MAX_TEXT // 2**20} MB. Name a smaller file.")
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
    if "\0" in text:
        raise BadInput(f"`{setting}` names {name}, which is not UTF-8 text. Save it as UTF-8.")
    return text


def expand(eval: Eval, entries: list[str], setting: str, editable: bool = False) -> list[str]:
    """The files that these files, folders and globs name. Folders and globs pass over what is not the app's text.

    That includes other evals' answers and, for files that are to be `editable`, their graders.
    """
    names: list[str] = []
    others, overlay = others_of(eval), overlay_of(eval)
    is_anothers = others.owns if editable else others.holds_answers
    for entry in entries:
        path = eval.folder / entry
        source = overlay.source(path) or path
        if os.path.isfile(source) or not (has_magic(entry) or os.path.isdir(source)):  # noqa: PTH112, PTH113
            read_text(eval, entry, setting)
            names.append(name_in(eval, entry))
            continue
        pattern = name_in(eval, entry) + ("/*" if entry.endswith("**") else "")
        matches = [path] if path.is_dir() else [x for x in sorted(eval.folder.glob(pattern)) if _is_own(eval, x, entry)]
        below = [name_in(eval, file) for match in matches for file in _below(match)]
        overlaid = select(eval, [entry], {name_in(eval, file): "" for file in overlay.paths})
        below += (name for name in overlaid if _is_own(eval, eval.folder / name, entry))
        found = [name for name in below if not is_anothers(eval.folder / name) and on_disk(eval, name) is not None]
        if not found:
            raise BadInput(f"`{setting}` names `{entry}`, which matches no text file of the app in {eval.folder}.")
        names += found
    return list(dict.fromkeys(names))


def editable_files(eval: Eval) -> list[str]:
    """The files that a climb may change, by their keys in `Variant.files`."""
    entries, prompt = eval.settings.hillclimb.editable, eval.settings.app.system_prompt
    if entries and isinstance(eval, FrozenEval) and eval.listed is not None:
        return list(eval.listed)
    if entries is None:
        names = expand(eval, [prompt] if prompt else [], "app.system_prompt")
    else:
        names = expand(eval, [x for x in entries if x not in ApiSettings.model_fields], "hillclimb.editable", True)
    require_in_root(eval, names)
    return names


def require_in_root(eval: Eval, names: Iterable[str]) -> None:
    """Refuse a file that is outside `root`, by its name or by a link."""
    root, home = root_of(eval), eval.folder.resolve()
    for name in names:
        for path in (x for x in (joined(home, name), (home / name).resolve()) if not x.is_relative_to(root)):
            both = Path(os.path.commonpath([root, path]))
            fix = f"Add `root: {os.path.relpath(both, home)}` to the settings" if both != both.parent else "Move it in"
            why = "`root`" if eval.settings.root else "the git repository" if git_root(home) else "the eval's folder"
            raise BadInput(
                f"{name} is outside {why}, {root}, so a climb cannot edit it. {fix}, or list other files in "
                "`hillclimb.editable`."
            )


def listed_files(eval: Eval) -> list[str]:
    """The editable files, when the user has listed them. The default is a file that the app reads anyway."""
    return editable_files(eval) if eval.settings.hillclimb.editable else []


def on_disk(eval: Eval, name: str) -> str | None:
    """The text of one of the app's files as the run found it, or None if it cannot be one."""
    try:
        return read_text(eval, name, "")
    except BadInput:
        return None


def select(eval: Eval, entries: list[str], files: Mapping[str, str]) -> dict[str, str]:
    """Like `expand`, but among a variant's files, which may be new. In the order of the entries."""
    chosen: dict[str, str] = {}
    for entry in entries:
        whole = name_in(eval, entry)
        for name in sorted(files):
            if (pair := from_start_of(eval, whole, name)) and (name == whole or _spec(pair[0]).match_file(pair[1])):
                chosen[name] = files[name]
    return chosen


@cache
def _spec(pattern: str) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(["*" if pattern == "." else "/" + pattern])


def from_start_of(eval: Eval, pattern: str, name: str) -> tuple[str, str] | None:
    """The pattern and the name, both from the folder that the pattern's `..` lead to. None for a name outside it."""
    parts = pattern.split("/")
    up = parts.count("..")
    inner = os.path.relpath(eval.folder / name, joined(eval.folder, "../" * up))
    return None if inner.startswith("../") else ("/".join(parts[up:]) or ".", inner)


def _is_own(eval: Eval, path: Path, entry: str) -> bool:
    """Whether a glob's match counts. A wildcard matches no leading dot, and leads into no installed packages."""
    parts, spelt = Path(name_in(eval, path)).parts, (*Path(entry).parts, "..")
    return not any(
        part not in spelt and (part[0] == "." or part in CACHES or is_dependencies(eval.folder.joinpath(*parts[:end])))
        for end, part in enumerate(parts, 1)
    )


def _below(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for child in sorted(path.iterdir()):
        if child.name[0] == "." or child.name in CACHES:
            continue
        if not (child.is_dir() and (child.is_symlink() or is_dependencies(child))):
            yield from _below(child)
