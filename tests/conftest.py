"""Tests get no credential and no route to a real provider, and share one Prefect server, started on first use."""

import atexit
import os
import select
import shutil
import socket
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import settings

from evalclimb.tasks.runtime.server.command import set_variables
from evalclimb.tasks.runtime.server.connect import temporary_server
from evalclimb.tasks.runtime.server.environment import NO_TELEMETRY
from support.provider import KEY, Provider

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

_CREDENTIALS = ("ANTHROPIC_", "PREFECT_", "OPENAI_", "AWS_", "AZURE_", "GOOGLE_", "CLOUDSDK_", "CLOUD_ML_")
_nobody = socket.socket()
"""Holds a port on which nothing listens."""


def pytest_configure(config):
    """Before collection, since Prefect reads its settings on import. xdist workers and commands inherit them."""
    if hasattr(config, "workerinput") or config.option.markexpr == "live":
        return
    for name in [name for name in os.environ if name.startswith(_CREDENTIALS)]:
        del os.environ[name]
    home = Path(tempfile.mkdtemp(prefix="evalclimb-tests-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    _nobody.bind(("127.0.0.1", 0))
    dead_end = f"http://127.0.0.1:{_nobody.getsockname()[1]}"
    os.environ.update(ANTHROPIC_API_KEY=KEY, ANTHROPIC_BASE_URL=dead_end, PREFECT_HOME=str(home))
    # A cloud SDK that finds no key must not ask the machine for its role.
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_METADATA_ENDPOINT=dead_end)
    os.environ["GCE_METADATA_HOST"] = os.environ["GCE_METADATA_IP"] = dead_end.removeprefix("http://")
    os.environ["PREFECT_TASKS_DEFAULT_RETRIES"] = "0"  # A test of an outage must not wait through the backoff.
    server = temporary_server()
    set_variables(NO_TELEMETRY | server.address.variables())
    threading.Thread(target=_start_on_first_request, args=(server,), daemon=True).start()


def pytest_collection_modifyitems(config, items):
    """Under `-m live` the credentials are real, and under any other selection a live test must not run."""
    if config.option.markexpr != "live":
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("live")])
        items[:] = [item for item in items if not item.get_closest_marker("live")]


def _start_on_first_request(server):
    with suppress(OSError, ValueError):  # It was started or stopped meanwhile.
        select.select([server.listener], [], [])
        server.start()


@pytest.fixture
def provider(monkeypatch):
    """The loopback Messages API, set as the provider for this process and its children."""
    monkeypatch.setattr("evalclimb.providers.throttle.FIRST_BACKOFF", 0.002)
    with Provider() as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        yield server
