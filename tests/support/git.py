"""git, for tests that need a repository."""

import subprocess
from hashlib import sha256


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    done = subprocess.run(["git", *identity, *map(str, arguments)], cwd=folder, check=True, capture_output=True)
    return done.stdout.decode().strip()


def commit(folder, message="Change"):
    if not (folder / ".git").exists():
        git(folder, "init", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "--allow-empty", "-m", message)
    return git(folder, "rev-parse", "HEAD")


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def state(folder):
    """The content and time of every file of the project and of git's own, without the store."""
    files = (path for path in folder.rglob("*") if path.is_file() and ".evalclimb" not in path.parts)
    return {path: (sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns) for path in files}
