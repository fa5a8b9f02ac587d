"""The server's own process: Prefect's app under uvicorn, on a socket that the parent opened."""

import asyncio
import os
import socket
import sys
import threading

from .address import prefect_home, private_folder


async def _serve(listener: socket.socket, standing: bool, parent_gone: threading.Event) -> None:
    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app

    app = create_app(ephemeral=not standing, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on", timeout_graceful_shutdown=1))
    # Two servers that create or migrate one SQLite database at the same time both fail.
    with FileLock(private_folder(prefect_home()) / "start.lock"):
        serving = asyncio.create_task(server.serve([listener]))
        while not server.started and not serving.done():
            await asyncio.sleep(0.01)
    while not parent_gone.is_set() and not serving.done():
        await asyncio.sleep(0.02)
    server.should_exit = True
    await serving


def main() -> None:
    kind, descriptor = sys.argv[1:]
    parent_gone = threading.Event()

    def watch_parent() -> None:
        os.read(0, 1)
        parent_gone.set()

    threading.Thread(target=watch_parent, daemon=True).start()
    asyncio.run(_serve(socket.socket(fileno=int(descriptor)), kind == "standing", parent_gone))
    os._exit(0)


if __name__ == "__main__":
    main()
