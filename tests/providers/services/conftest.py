import socket

import pytest

from support.services.server import Services
from support.sharing.s3 import _is_up


@pytest.fixture
def services(monkeypatch):
    """Every service on loopback, and no Claude key."""
    assert [name for _, name in socket.if_nameindex() if _is_up(name)] == ["lo"], "Start this with `run_isolated`."
    monkeypatch.setattr("evalclimb.providers.throttle.FIRST_BACKOFF", 0.002)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with Services() as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        yield server
