"""Importing has no side effect, even at a terminal, where Prefect's analytics would start."""

import json

import pytest

from support.prefect_server import NOTING_THREADS, python_at_a_terminal

WATCHED_IMPORT = """
import importlib, json, os, pathlib, pkgutil, sys

seen = []

def watch(event, arguments):
    written = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and arguments[0] != os.devnull
    if written or event in ("socket.connect", "socket.getaddrinfo", "subprocess.Popen"):
        seen.append(f"{event} {arguments}")

def sockets():
    return sum(path.is_socket() for path in pathlib.Path("/dev/fd").iterdir())

def modules(package):
    for found in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        if found.name != "evalclimb.examples" and not found.name.endswith((".scripts", "worker", "__main__")):
            yield found.name
            yield from modules(found.name) if found.ispkg else ()

sys.dont_write_bytecode = True
sys.addaudithook(watch)
variables, open_sockets = dict(os.environ), sockets()
for name in modules("evalclimb") if sys.argv[1] == "everything" else sys.argv[1:]:
    importlib.import_module(name)
changed = {name for name, _ in set(os.environ.items()) ^ set(variables.items())}
print(json.dumps({"seen": seen + started, "variables": sorted(changed), "sockets": sockets() - open_sockets}))
"""


def effects_of_importing(what, folder):
    found = json.loads(python_at_a_terminal(NOTING_THREADS + WATCHED_IMPORT, what, folder=folder).stdout)
    return found | {"files": [path.name for path in folder.rglob("*") if path.is_file()]}


@pytest.mark.parametrize("what", ["evalclimb", "evalclimb.flows", "everything"])
@pytest.mark.slow
def test_importing_changes_nothing(tmp_path, what):
    assert effects_of_importing(what, tmp_path) == {"seen": [], "variables": [], "sockets": 0, "files": []}


def test_a_bare_import_of_prefect_would_be_noticed(tmp_path):
    found = effects_of_importing("prefect", tmp_path)
    assert "milestones.json" in found["files"] and "prefect-analytics" in found["seen"]
