"""Prefect's private API is used in one file, and is still where that file expects it."""

import ast
import inspect
import os
import re
from pathlib import Path

import prefect
import pytest
from prefect.settings import get_current_settings

from evalclimb.tasks.runtime.server import private

ROOT = Path(__file__).parents[2]
PRIVATE_FILE = ROOT / "tasks/runtime/server/private.py"
PRIVATE_IMPORT = re.compile(
    r"prefect\w*\.(server|engine|\w+_engine|utilities\.engine|events\.worker|logging\.(handlers|configuration)"
    r"|context\.(refresh_global_settings_context|GLOBAL_SETTINGS_CONTEXT))\b|prefect[\w.]*\._"
)
PYTHONS_OWN = {"_exit", "_replace", "_asdict", "__name__", "__qualname__", "__module__", "__doc__", "__init__"}
PYTHONS_OWN |= {"__call__", "__cause__", "__context__", "__suppress_context__", "__annotations__", "__signature__"}


def private_uses(source):
    """Private imports of Prefect and, in a file that imports Prefect, underscore names of any other object."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imported += [f"{n.module}.{alias.name}" for n in nodes if isinstance(n, ast.ImportFrom) for alias in n.names]
    if not any(name.startswith("prefect") for name in imported):
        return []
    touched = [n.attr for n in nodes if isinstance(n, ast.Attribute) and ast.unparse(n.value) not in ("self", "cls")]
    touched += [n.arg for n in nodes if isinstance(n, ast.keyword) and n.arg and not n.arg.endswith("__")]
    underscored = [name for name in touched if name.startswith("_") and name not in PYTHONS_OWN]
    return [*filter(PRIVATE_IMPORT.match, imported), *underscored]


def test_only_one_file_uses_it():
    tops = ("src", "cli", "flows", "tasks", "storage", "reports")
    found = {path: private_uses(path.read_text()) for top in tops for path in (ROOT / top).rglob("*.py")}
    assert found.pop(PRIVATE_FILE)
    assert {path: uses for path, uses in found.items() if uses} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import prefect.server.database",
        "from prefect import server",
        "from prefect._internal.analytics import emit",
        "def later():\n    from prefect.events.worker import EventsWorker",
        "from prefect.context import TaskRunContext\nTaskRunContext.__var__.set(None)",
        "from prefect.blocks.core import Block\nBlock.load('a', _sync=True)",
    ],
)
def test_a_private_use_would_be_noticed(source):
    assert private_uses(source)


def test_the_senders_can_be_ended():
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        assert next(iter(inspect.signature(worker.drain_all).parameters)) == "timeout"
        before = worker.instance()
        private.end_senders(60)
        assert worker.instance() is not before


def test_the_ui_keeps_its_login_where_we_look():
    scripts = (Path(prefect.__file__).parent / "server").glob("ui*/assets/*.js")
    assert any(private.UI_LOGIN_KEY.encode() in script.read_bytes() for script in scripts)


def test_settings_can_be_read_again():
    try:
        os.environ["PREFECT_FLOWS_DEFAULT_RETRIES"] = "7"
        private.reload_settings()
        assert get_current_settings().flows.default_retries == 7
    finally:
        del os.environ["PREFECT_FLOWS_DEFAULT_RETRIES"]
        private.reload_settings()


def test_the_server_has_the_parts_that_we_call():
    """That they work together is shown by every test that runs a flow, and by those in test_server.py."""
    from prefect.server.api.server import create_app
    from prefect.server.database import PrefectDBInterface, provide_database_interface
    from prefect.server.database.configurations import AioSqliteConfiguration
    from prefect.server.database.dependencies import set_database_config
    from prefect.server.utilities.messaging import memory

    def parameters(function):
        return list(inspect.signature(function).parameters)

    assert "ephemeral" in parameters(create_app)
    assert parameters(AioSqliteConfiguration.begin_transaction) == ["self", "session", "with_for_update"]
    assert "connection_url" in parameters(AioSqliteConfiguration) and len(parameters(set_database_config)) == 1
    assert not parameters(provide_database_interface) and inspect.iscoroutinefunction(PrefectDBInterface.create_db)
    assert private.unread_events() == 0
    assert {"published", "consumed"} <= set(re.findall(r'update_metric\([\w.]+, "(\w+)"', inspect.getsource(memory)))
