"""Starts and stops a Prefect server of our own, on loopback and behind a secret."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Self

from evalclimb.core.errors import BadInput, Unfinished

from .address import Address, new_secret, private_folder
from .environment import NO_TELEMETRY

START_SECONDS = 180
STOP_SECONDS = 20


class Server:
    """A Prefect server in a child process. Its port is taken at once, so early requests queue until it runs.

    The child reads a pipe from this one and ends when it closes, which it does however this process dies.
    """

    def __init__(self, home: Path, *, standing: bool = False, port: int = 0) -> None:
        try:
            self.listener = socket.create_server(("127.0.0.1", port), backlog=512)
        except (OSError, OverflowError) as error:
            raise BadInput(f"Cannot listen on port {port}: {error}. Choose another with --port.") from None
        self.address = Address(self.listener.getsockname()[1], new_secret())
        self._home = home
        self._standing = standing
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._owner = os.getpid()
        self.log = home / "evalclimb" / ("serve.log" if standing else "temporary.log")
        self.secret_file = home / "evalclimb" / "secret"
        """Where `evalclimb serve` leaves the password for the UI."""

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def ended(self) -> bool:
        """Whether it has stopped, died or failed to start. It cannot be started again."""
        with self._lock:
            return self.listener.fileno() < 0 and not self.running

    def start(self) -> None:
        with self._lock, self.listener:
            if self.listener.fileno() < 0:
                return
            try:
                private_folder(self._home)
                self._process = self._spawn()
            except OSError as error:
                raise BadInput(
                    f"Cannot keep Prefect's files in {self._home}: {error.strerror}. "
                    "Set PREFECT_HOME to a folder that you can write to."
                ) from None

    def _spawn(self) -> subprocess.Popen[bytes]:
        descriptor = self.listener.fileno()
        kind = "standing" if self._standing else "temporary"
        variables = {
            **NO_TELEMETRY,
            **self.address.variables(),
            "PREFECT_HOME": str(self._home),
            "PREFECT_SERVER_API_AUTH_STRING": self.address.secret,
            "PREFECT_SERVER_CSRF_PROTECTION_ENABLED": "false",
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": self.address.url,
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self._home / "evalclimb" / "ui"),
        }
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_LOGGING_")}
        with self.log.open("wb") as log:
            return subprocess.Popen(
                # -P: a `secrets.py` in the user's folder must not stand in for the library's.
                [sys.executable, "-P", "-m", f"{__package__}.process", kind, str(descriptor)],
                env=inherited | variables,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[descriptor],
                start_new_session=True,  # Ctrl-C is for the flow, which needs the server to record how it ended
            )

    def wait(self) -> None:
        """Start the server if need be, and return once it answers."""
        self.start()
        client = HTTPConnection("127.0.0.1", self.address.port, timeout=START_SECONDS)
        with closing(client), suppress(OSError, HTTPException):
            client.request("GET", "/api/health")
            if client.getresponse().status == 200:
                return
        raise Unfinished(
            f"Prefect's server did not start; its log is {self.log}. If its database is damaged or from a newer "
            "Prefect, set PREFECT_HOME to an empty folder. Results are not kept there."
        )

    def stop(self) -> None:
        if os.getpid() != self._owner:  # a forked child runs its parent's exit hooks
            return
        with self._lock:
            self.listener.close()
        if self._process and self._process.stdin:
            self._process.stdin.close()
            try:
                self._process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()
