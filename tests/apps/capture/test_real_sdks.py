"""Runs `sdks/checks.py`, whose apps use the packages that `make sdks` installs apart from evalclimb's own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
SDKS = Path(os.environ.get("SDKS", ROOT / ".ci/sdks"))


@pytest.mark.slow
def test_unchanged_apps_on_the_real_sdks(tmp_path):
    assert (SDKS / "node_modules").exists(), "Run `make sdks`."
    env = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin", "HOME": str(tmp_path), "SDKS": str(SDKS)}
    inside = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    checks = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--basetemp",
        tmp_path / "t",
        Path(__file__).parent / "sdks/checks.py",
    ]
    ran = subprocess.run([*inside, *checks], env=env, cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-6000:] + ran.stderr
