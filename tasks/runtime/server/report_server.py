"""Serves the reports from a thread of `evalclimb serve`, with its own Prefect server or the user's."""

import socket
import threading
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import uvicorn

from evalclimb.core.errors import BadInput
from evalclimb.core.files import prefect_home

from .address import USUAL_PORT, new_secret, private_folder, write_private
from .launch import STOP_SECONDS, Server
from .links import linking_to
from .report_site import report_site

_PORTS_TRIED = 20


@contextmanager
def serving_reports(own: Server | None, port: int | None) -> Generator[Path | None]:
    """Serve on the first free port after the UI's, or after `port` if the user has a server of their own.

    Yields the file that has the password. None when it is the one that the user has set for their server.
    """
    from prefect.settings import get_current_settings

    home, login = prefect_home(), get_current_settings().api.auth_string
    with ExitStack() as stack:
        listener = stack.enter_context(_listen_after(own.address.port if own else USUAL_PORT if port is None else port))
        files_port: int = listener.getsockname()[1]
        if own:
            secret, secret_file = own.address.secret, own.secret_file
        elif login and login.get_secret_value():
            secret, secret_file = login.get_secret_value(), None
        else:
            secret, secret_file = new_secret(), private_folder(home) / f"reports-secret-{files_port}"
            write_private(secret_file, secret)
            stack.callback(secret_file.unlink, missing_ok=True)
        config = uvicorn.Config(
            report_site(home, secret), log_config=None, lifespan="off", ws="none", timeout_graceful_shutdown=1
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), name="evalclimb-reports", daemon=True)
        thread.start()
        try:
            with linking_to(home, own.address.port if own else files_port, files_port):
                yield secret_file
        finally:
            server.should_exit = True
            thread.join(STOP_SECONDS)


def _listen_after(port: int) -> socket.socket:
    """The same port at each start, as a rule, so that links last. After 0, any free one."""
    for candidate in range(port + 1, port + 1 + _PORTS_TRIED) if port else [0]:
        with suppress(OSError, OverflowError):
            return socket.create_server(("127.0.0.1", candidate))
    raise BadInput(f"None of the {_PORTS_TRIED} ports after {port} is free for the reports. Choose another --port.")
