"""Imports run one way, and each library stays in its layer."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
RANKS = {"cli": 0, "flows": 1, "tasks": 2, "storage": 3, "reports": 3, "adapters": 3, "core": 4}
HOMES = {
    "duckdb": {"storage"},
    "jinja2": {"reports"},
    "anthropic": {"adapters"},
    "subprocess": {"adapters"},
    "cyclopts": {"cli"},
    "prefect": {"flows", "tasks", "adapters"},
}


def imports(path):
    package = path.relative_to(ROOT).parent.parts
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from ((False, alias.name.split(".")[0]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            yield bool(node.level), [*base, *(node.module or node.names[0].name).split(".")][0]


@pytest.mark.parametrize("layer", RANKS)
def test_imports_run_one_way(layer):
    found = {(path.name, *name) for path in (ROOT / layer).rglob("*.py") for name in imports(path)}
    assert found
    upward = {(file, to) for file, own, to in found if own and to != layer and RANKS[to] <= RANKS[layer]}
    astray = {(file, to) for file, own, to in found if not own and layer not in HOMES.get(to, {layer})}
    assert not upward and not astray


@pytest.mark.parametrize(
    "module", ["cli.main", "tasks.browse", "tasks.check", "tasks.compare", "tasks.apply", "tasks.render"]
)
def test_commands_that_run_no_flow_do_not_import_prefect(module):
    code = f"import sys, evalclimb.{module}; print('prefect' in sys.modules, 'anthropic' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False False\n"
