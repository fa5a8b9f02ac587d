"""The Python interface: every command, as a Prefect flow or, where no model is called, a plain function."""

from ..tasks.offline.apply import apply, undo
from ..tasks.offline.browse import report, runs, sql
from ..tasks.offline.check import check
from ..tasks.offline.compare import compare
from ..tasks.offline.failures import failures
from ..tasks.offline.housekeeping import tidy
from ..tasks.offline.syncing import sync
from .baseline import baseline
from .build_eval import build_eval
from .demo import demo
from .hillclimb import hillclimb
from .ladder import ladder
from .nightly import nightly
from .pipeline import pipeline
from .regrade import regrade
from .validate_grader import validate_grader
from .verdict import verdict

__all__ = [
    "apply",
    "baseline",
    "build_eval",
    "check",
    "compare",
    "demo",
    "failures",
    "hillclimb",
    "ladder",
    "nightly",
    "pipeline",
    "regrade",
    "report",
    "runs",
    "sql",
    "sync",
    "tidy",
    "undo",
    "validate_grader",
    "verdict",
]
