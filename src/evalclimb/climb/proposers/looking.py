"""The tools with which a model lists, searches and reads the library. They never touch the disk."""

import re
from difflib import get_close_matches
from itertools import islice

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from evalclimb.core.evidence import Library
from evalclimb.core.records import Json
from evalclimb.core.settings.base import explain
from evalclimb.core.text import plural
from evalclimb.providers.structured import strict_object

MOST_RESULT_CHARS = 20_000
_LISTED, _FILES_FOUND, _HITS_IN_A_FILE, _AROUND = 60, 30, 2, 100


class ToolError(Exception):
    """A call that the model got wrong. The message is for the model."""


class _ListFiles(BaseModel):
    """List the library's files under a folder, each with a line on what it holds. For a train case that line has the
    start of its input, the expected answer and what the app gave, so this is the quick way to skim many cases."""

    folder: str = Field("", description="Such as `train/failing` or `app`. Empty for all.")
    offset: NonNegativeInt = Field(0, description="How many files to pass over. 0 at first.")

    def run(self, library: Library) -> str:
        paths = _under(library, self.folder)
        listed = paths[self.offset : self.offset + _LISTED]
        for path in listed:
            library.note_shown(path)
        end = self.offset + len(listed)
        more = [f"{len(paths) - end} more: go on at offset {end}."] * (end < len(paths))
        lines = (f"{path}  {library.entries[path].summary}" for path in listed)
        return "\n".join([f"{plural(len(paths), 'file')}.", *lines, *more])


class _Search(BaseModel):
    """Find the files under a folder that hold any of some texts, in upper or lower case. Gives how many files match,
    and excerpts with their offsets for `read_file`. Search `train/passing` to see what a new rule would also catch."""

    texts: list[str] = Field(description="Plain words or phrases, not patterns.")
    folder: str = Field("", description="A folder or one file. Empty for all.")

    def run(self, library: Library) -> str:
        if not (wanted := [r"\s+".join(map(re.escape, text.split())) for text in self.texts if text.strip()]):
            raise ToolError("Give at least one text to search for.")
        pattern, paths = re.compile("|".join(wanted), re.IGNORECASE), _under(library, self.folder)
        each, lines, found = max(_HITS_IN_A_FILE, _FILES_FOUND // len(paths)), list[str](), 0
        for path, text in library.scan(paths):
            if not pattern.search(text):
                continue
            found += 1
            if found <= _FILES_FOUND:
                library.note_shown(path)
                for hit in islice(pattern.finditer(text), each):
                    start = max(hit.start() - _AROUND, 0)
                    lines.append(f"{path} at {start}: {' '.join(text[start : hit.start() + 2 * _AROUND].split())}")
        rest = [f"{found - _FILES_FOUND} more files match. Narrow the search to see them."] * (found > _FILES_FOUND)
        return "\n".join([f"{found} of {plural(len(paths), 'file')} match.", *lines, *rest])


class _ReadFile(BaseModel):
    """Read one of the library's files. A train case's file has its whole input, the expected answer, and each attempt
    with its grade and transcript, tool calls and their results included. A long file comes in parts."""

    path: str = Field(description="The file's path, or just the id of a train case.")
    offset: NonNegativeInt = Field(0, description="The character to start at. 0 at first.")

    def run(self, library: Library) -> str:
        text, end = library[_resolved(library, self.path)], self.offset + MOST_RESULT_CHARS
        more = f"\n[{len(text) - end:,} more characters: go on at offset {end}.]" * (end < len(text))
        return text[self.offset : end] + more or f"[The file has {plural(len(text), 'character')}.]"


_TOOLS = {"list_files": _ListFiles, "search": _Search, "read_file": _ReadFile}


def strict_tool(name: str, description: str, schema: Json) -> Json:
    return {"name": name, "description": " ".join(description.split()), "input_schema": schema, "strict": True}


def _schema(tool: type[BaseModel]) -> Json:
    """The arguments without defaults and bounds, which a strict schema may not have."""
    fields: dict[str, Json] = tool.model_json_schema()["properties"]
    kept = ("type", "items", "description")
    return strict_object(**{name: {key: own[key] for key in kept if key in own} for name, own in fields.items()})


LOOKING_TOOLS = [strict_tool(name, tool.__doc__ or "", _schema(tool)) for name, tool in _TOOLS.items()]


def look(library: Library, tool: str, arguments: object) -> str:
    """The result of one tool call. Raises `ToolError`."""
    if tool not in _TOOLS:
        raise ToolError(f"There is no tool `{tool}`. Use {', '.join(_TOOLS)} or propose.")
    try:
        return _TOOLS[tool].model_validate(arguments).run(library)
    except ValidationError as error:
        raise ToolError(explain(error)) from None


def _under(library: Library, folder: str) -> list[str]:
    folder = folder.removeprefix(".").strip("/")
    if paths := [path for path in library if not folder or f"{path}/".startswith(f"{folder}/")]:
        return paths
    tops = ", ".join(dict.fromkeys(path.partition("/")[0] for path in library)) or "none"
    raise ToolError(f"The library has no files under `{folder}`. Its folders: {tops}.")


def _resolved(library: Library, name: str) -> str:
    """The path of a file that is named by its path, its case's id, or the name that the first message gave it."""
    if name in library:
        return name
    for path, entry in library.entries.items():
        if entry.name == name:
            return path
    near = get_close_matches(name, library, 3)
    raise ToolError(f"The library has no file `{name}`. " + (f"Nearest: {', '.join(near)}." if near else "List them."))
