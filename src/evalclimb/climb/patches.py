"""Turning a proposal into a variant, and the checks that reject it before any trial is paid for."""

import ast
import difflib
import json
import re
import tomllib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, cast

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from evalclimb.core.evidence import Proposal
from evalclimb.core.records import Json, Variant
from evalclimb.core.settings.app import ApiSettings
from evalclimb.providers.capabilities import rejection

_PLACEHOLDER = re.compile(r"\{\{\s*([\w.]+)\s*\}\}")
_PROSE_PLACEHOLDER = re.compile(r"\{\{\s*([\w.]+)\s*\}\}|\$?\{([A-Za-z_][\w.]*)\}|%\((\w+)\)s")
_PROSE = ("", ".md", ".txt", ".j2", ".jinja", ".prompt", ".tmpl", ".xml", ".yaml", ".yml")
_LARGEST = 1 << 20


def _yaml(text: str) -> Any:
    return list(YAML(typ="safe", pure=True).load_all(text))  # pyright: ignore[reportUnknownMemberType]


_PARSERS: dict[str, Callable[[str], Any]] = {
    ".json": json.loads, ".py": ast.parse, ".toml": tomllib.loads, ".yaml": _yaml, ".yml": _yaml,
}  # fmt: skip


class Rejected(Exception):
    """Says why, in words that the proposer may read."""


@dataclass(frozen=True)
class Surfaces:
    """What a patch may change, and what it must leave."""

    may_edit: Callable[[str], bool]
    settings: Collection[str]
    models: Collection[str]
    """Empty when any model will do."""
    judges: Collection[str]
    protected: Sequence[str]
    tools_file: str | None = None


def patched(parent: Variant, proposal: Proposal) -> Variant:
    """The variant that a proposal makes of its parent. Files keep their line endings, which proposers tend to lose."""
    files = dict(parent.files)
    for name, text in proposal.files.items():
        if text is None:
            files.pop(name, None)
        else:
            windows = "\r\n" in files.get(name, "") and "\r\n" not in text
            files[name] = text.replace("\n", "\r\n") if windows else text
    try:
        api = ApiSettings.model_validate(parent.api.model_dump() | proposal.settings)
    except ValidationError as error:
        raise Rejected(f"Its settings are not valid: {error.errors()[0]['msg']}.") from None
    return Variant(files, api, parent.harness)


def changed_files(old: Variant, new: Variant) -> list[str]:
    return sorted(name for name in {*old.files, *new.files} if old.files.get(name) != new.files.get(name))


def changed_settings(old: Variant, new: Variant) -> dict[str, Any]:
    before = old.api.model_dump()
    return {name: value for name, value in new.api.model_dump().items() if value != before[name]}


def check(parent: Variant, variant: Variant, surfaces: Surfaces) -> None:
    """Raise `Rejected` if the patch changes what it may not, or leaves a file or the settings unusable."""
    names, settings = changed_files(parent, variant), changed_settings(parent, variant)
    if not names and not settings:
        raise Rejected("It changes nothing.")
    locked = [name for name in names if not surfaces.may_edit(name)]
    locked += [name for name in settings if name not in surfaces.settings]
    if locked:
        raise Rejected(f"It changes {', '.join(locked[:5])}, which is not editable.")
    for name in names:
        _check_file(name, parent.files.get(name), variant.files.get(name, ""), surfaces.protected)
    if surfaces.tools_file in names:
        _check_canned(declared_tools(parent, surfaces.tools_file), declared_tools(variant, surfaces.tools_file))
    if "model" in settings and surfaces.models and variant.api.model not in surfaces.models:
        raise Rejected(f"It picks {variant.api.model}, which is not in `hillclimb.models`.")
    if "model" in settings and (not variant.api.model or variant.api.model in surfaces.judges):
        raise Rejected("The app needs a model, and one that is not its own judge.")
    if why := rejection(variant.api):
        raise Rejected(f"The API would refuse it: {why}")


def _check_file(name: str, old: str | None, new: str, protected: Sequence[str]) -> None:
    suffix = PurePosixPath(name).suffix.lower()
    if len(new) > _LARGEST:
        raise Rejected(f"It makes {name} larger than 1 MB.")
    if dropped := sorted(_placeholders(suffix, old or "") - _placeholders(suffix, new)):
        raise Rejected(f"It drops the placeholder `{dropped[0]}` from {name}.")
    for passage in map(squeezed, protected):
        if passage in squeezed(old or "") and passage not in squeezed(new):
            raise Rejected(f"It changes a protected passage in {name}: {passage[:80]}")
    if new and (error := _syntax_error(suffix, new)) and not (old and _syntax_error(suffix, old)):
        raise Rejected(f"{name} does not parse: {error}")


def declared_tools(variant: Variant, tools_file: str | None) -> dict[str, Json]:
    """The tools file's entries by name, as far as it makes sense. Opening the app is what finds its flaws."""
    text = variant.files.get(tools_file or "", "").removeprefix("\ufeff")
    try:
        document: Any = json.loads(text) if (tools_file or "").lower().endswith(".json") else _yaml(text)[0]
        entries: Any = cast("Json", document)["tools"] if isinstance(document, dict) else document
        return {str(entry["name"]): entry for entry in entries}
    except (ValueError, YAMLError, LookupError, TypeError, RecursionError):
        return {}


def _check_canned(old: dict[str, Json], new: dict[str, Json]) -> None:
    """Canned results stand in for production's systems, which a patch to this file would not change."""
    for name in sorted(old.keys() & new.keys()):
        if any(old[name].get(key) != new[name].get(key) for key in ("result", "results")):
            raise Rejected(f"It changes the canned results of the tool `{name}`, which production would not see.")


def squeezed(text: str) -> str:
    return " ".join(text.split())


def _placeholders(suffix: str, text: str) -> set[str]:
    """In code a single brace is the language's own, and a refactoring may drop it."""
    pattern = _PROSE_PLACEHOLDER if suffix in _PROSE else _PLACEHOLDER
    return {"".join(found[0].split()) for found in pattern.finditer(text)}


def _syntax_error(suffix: str, text: str) -> str | None:
    try:
        _PARSERS.get(suffix, str)(text.removeprefix("\ufeff"))
    except (ValueError, SyntaxError, YAMLError, RecursionError) as error:
        return squeezed(str(error))[:200]
    return None


def unified_diff(changes: Mapping[str, tuple[str | None, str | None]]) -> str:
    """What `git apply` and `patch -p1` take. Each file maps to its text before and after; None is no file."""
    lines: list[str] = []
    for name, (old, new) in changes.items():
        paths = ("/dev/null" if old is None else f"a/{name}", "/dev/null" if new is None else f"b/{name}")
        heads = [path + "\t" * (" " in path) for path in paths]
        before, after = (re.findall(r"[^\n]*\n|[^\n]+", text or "") for text in (old, new))
        for line in difflib.unified_diff(before, after, heads[0], heads[1]):
            lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    return "".join(lines)


def round_diff(old: Variant, new: Variant) -> str:
    changes = {name: (old.files.get(name), new.files.get(name)) for name in changed_files(old, new)}
    if changed_settings(old, new):
        before, after = (v.api.model_dump(exclude_defaults=True).items() for v in (old, new))
        changes["(settings)"] = ("".join(f"{k}: {v}\n" for k, v in before), "".join(f"{k}: {v}\n" for k, v in after))
    return unified_diff(changes)
