"""The Python interface: every command, as a Prefect flow or, where no model is called, a plain function."""

from ..adapters.server import configure

configure()  # Prefect reads its settings as it is imported.

from ..tasks.apply import undo
from ..tasks.browse import report, runs, sql
from ..tasks.check import check
from ..tasks.housekeeping import tidy
from .baseline import baseline
from .demo import demo
from .hillclimb import hillclimb
from .nightly import nightly

__all__ = ["baseline", "check", "demo", "hillclimb", "nightly", "report", "runs", "sql", "tidy", "undo"]
