"""The functions of a Node or TypeScript module that may be an app, and the command that calls one."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from evalclimb.core.errors import BadInput

TYPESCRIPT = (".ts", ".mts", ".cts")
SUFFIXES = (".js", ".mjs", ".cjs", *TYPESCRIPT)
ROUTE = "POST"
"""The name of a route handler, as in Next.js. It takes a `Request`."""
CALLER = Path(__file__).with_name("call_app.mjs")
"""The script that `build-eval` puts beside an eval, to call a function with each input."""
_COMMENT = re.compile(r"^[ \t]*(//.*|/\*(?s:.*?)\*/)", re.MULTILINE)
_FUNCTION = re.compile(
    r"^(?P<export>export\s+(?P<default>default\s+)?|(?:module\.)?exports\.)?"
    r"(?:(?:async\s+)?function\b\s*\*?\s*(?P<declared>[\w$]*)"
    r"|(?:(?:const|let|var)\s+)?(?P<assigned>[\w$]+)\s*(?::[^=\n]+)?=\s*(?:async\s*)?(?:function\b\s*\*?\s*[\w$]*)?)"
    r"\s*(?:<[^(\n]*>)?(?:\(|(?P<bare>[\w$]+)\s*=>)",
    re.MULTILINE,
)
_EXPORT_LIST = re.compile(r"^(?:export|module\.exports\s*=)\s*\{([^}]*)\}", re.MULTILINE)
_SOLE_EXPORT = re.compile(r"^(?:export\s+default|module\.exports\s*=)\s*([\w$]+)\s*;?\s*$", re.MULTILINE)
_NESTED = re.compile(r"\([^()]*\)|\{[^{}]*\}|\[[^\[\]]*\]|<[^<>]*>")


class Function(NamedTuple):
    name: str
    """What it is exported as."""
    parameter: str
    """The name of its first parameter. Empty for one that is taken apart, as in `({ text })`."""


def exported_functions(code: str) -> list[Function]:
    """Those that can be called with one argument. A capitalised one, such as a component, must be `ROUTE`."""
    code, found = _COMMENT.sub("", code), list[Function]()
    exported = dict.fromkeys(_SOLE_EXPORT.findall(code), "default")
    for item in (item.split() for names in _EXPORT_LIST.findall(code) for item in names.split(",")):
        exported |= {item[0]: item[-1]} if item and ":" not in "".join(item) else {}
    for match in _FUNCTION.finditer(code):
        own = match["declared"] or match["assigned"] or ""
        name = "default" if match["default"] else own if match["export"] else exported.get(own)
        parameters = [match["bare"]] if match["bare"] else _parameters(code[match.end() : match.end() + 2000])
        needed = [one for one in parameters[1:] if not re.search(r"=|\?\s*:|\.\.\.", one)]
        takes_one = parameters and not needed and not parameters[0].startswith("...")
        if name and takes_one and (own == ROUTE or not own[:1].isupper()):
            found.append(Function(name, re.split(r"[^\w$]", parameters[0])[0]))
    return found


def body_field(code: str) -> str:
    """The first field that a route handler takes from the JSON of its request."""
    found = re.search(r"\{\s*([\w$]+)[^{}]*\}[^;\n]*?=\s*\(?(await [\w$]+\.json\(\)|body\b|data\b)", code)
    return found[1] if found else "input"


def reads_stdin(code: str) -> bool:
    return bool(re.search(r"stdin|readFileSync\(0", code))


def _parameters(rest: str) -> list[str]:
    """The parameters at the start of this text, which follows a `(`. Whatever they have in brackets becomes `#`."""
    rest, count = rest.replace("=>", "#"), 1
    while count:
        rest, count = _NESTED.subn("#", rest)
    return [one.strip() for one in rest.partition(")")[0].split(",") if one.strip()]


def runner_for(folder: Path, name: str) -> str:
    """The program that runs this module, named from `folder`. Raises `BadInput` if none is installed."""
    if not shutil.which("node"):
        raise BadInput(f"{name} needs Node.js, which is not on the PATH. Install it.")
    if not name.endswith(TYPESCRIPT):
        return "node"
    places = (up / "node_modules" / ".bin" / "tsx" for up in Path(os.path.normpath(folder / name)).parents)
    if local := next(filter(Path.exists, places), None):
        return os.path.relpath(local, folder)
    if program := next(filter(shutil.which, ("tsx", "bun")), None):
        return program
    asked = subprocess.run(["node", "-e", "process.exit(process.features.typescript ? 0 : 1)"], check=False)
    if asked.returncode:
        raise BadInput(f"This Node.js cannot run {name}. Run `npm install --save-dev tsx`, and then this again.")
    return "node"
