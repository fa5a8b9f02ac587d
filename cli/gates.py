"""The options that `baseline`, `nightly` and `verdict` offer to a CI job."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from cyclopts import Parameter

from evalclimb.core.errors import BadInput, GateFailed

from .options import Common
from .output import show_checks

if TYPE_CHECKING:
    from evalclimb.core.results import BaselineResult, VerdictResult

R = TypeVar("R", bound="BaselineResult | VerdictResult")

Accept = Annotated[bool, Parameter(help="Make this score the accepted level, which later runs must hold.")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class GateOptions:
    min_score: Annotated[float | None, Parameter(help="Exit with 1 when the score, from 0 to 1, is lower.")] = None
    min_metric: Annotated[
        list[str] | None, Parameter(help="NAME=X: exit with 1 when that metric is under X; repeat it.")
    ] = None
    no_regression: Annotated[
        bool, Parameter(help="Exit with 1 when the score or a metric is under the accepted level.")
    ] = False
    junit: Annotated[Path | None, Parameter(help="Write JUnit XML to this file.")] = None
    markdown: Annotated[Path | None, Parameter(help="Write a Markdown summary to this file.")] = None

    def __post_init__(self) -> None:
        """Refuse a bad value before anything is spent."""
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise BadInput(f"--min-score runs from 0 to 1, not to {self.min_score:g}. For 80%, write 0.8.")
        self.min_metrics()
        for path in filter(None, (self.junit, self.markdown)):
            if path.is_dir():
                raise BadInput(f"{path} is a folder. Name a file to write.")

    def min_metrics(self) -> dict[str, float]:
        """Each metric's minimum. Of two for one name, the higher counts."""
        bars: dict[str, float] = {}
        for given in self.min_metric or ():
            name, _, number = map(str.strip, given.rpartition("="))
            try:
                bar = float(number)
            except ValueError:
                bar = -1
            if not (name and 0 <= bar <= 1):
                raise BadInput(
                    f"--min-metric takes a name and a number from 0 to 1, such as grounded=0.9, not `{given}`."
                )
            bars[name] = max(bar, bars.get(name, 0))
        return bars

    def check_names(self, eval: Path) -> None:
        if self.min_metric:
            from ..tasks.offline.gates import require_gated_metrics

            require_gated_metrics(eval, self.min_metrics())


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class VerdictGateOptions(GateOptions):
    no_regression: Annotated[bool, Parameter(help="Exit with 1 on a proved loss or a failed guardrail.")] = False
    require_merge: Annotated[bool, Parameter(help="Exit with 1 unless the verdict is merge.")] = False


NO_GATES, NO_VERDICT_GATES = GateOptions(), VerdictGateOptions()


def show_gated(eval: Path, result: R, gates: GateOptions, common: Common, for_people: Callable[[R], None]) -> None:
    """Print the result and write the files that were asked for. Then raise `GateFailed` if a gate has failed."""
    if gates in (NO_GATES, NO_VERDICT_GATES):
        return common.show(result, for_people)
    from ..tasks.offline.gates import apply_gates

    must_merge = isinstance(gates, VerdictGateOptions) and gates.require_merge
    checks = apply_gates(
        eval, result, gates.min_score, gates.no_regression, gates.junit, gates.markdown, must_merge, gates.min_metrics()
    )
    common.show(dict(result) | {"gates": checks}, lambda _: for_people(result))
    if not common.json:
        show_checks(checks)
    if failed := [f"--{check.name} failed. {check.message}" for check in checks if check.status == "fail"]:
        raise GateFailed(" ".join(failed))
    return None
