"""The commands for runs that nobody watches: nightly, serve, sync and tidy."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from evalclimb.core.text import plural

from .gates import NO_GATES, Accept, GateOptions, show_gated
from .options import COMMON, Common, EvalPath
from .output import line, show_baseline

if TYPE_CHECKING:
    from evalclimb.core.eval import Eval
    from evalclimb.stats.alarms.regression import NightlyResult


def nightly(
    eval: EvalPath,
    /,
    *,
    accept: Accept = False,
    gates: GateOptions = NO_GATES,
    common: Common = COMMON,
) -> None:
    """Run fresh trials against the history, and alert on a real regression."""
    gates.check_names(eval)
    with common.flows() as flows:
        result = flows.nightly(eval, accept)
    show_gated(eval, result, gates, common, _show_night)


def _show_night(result: "NightlyResult") -> None:
    from evalclimb.stats.alarms.regression import NIGHTLY_CHECK

    line((result.night.summary, "bold red" if result.night.low else "bold green"))
    show_baseline(result.model_copy(update={"checks": [c for c in result.checks if c.name != NIGHTLY_CHECK]}))
    line(f"Trend: {result.trend}")


def serve(
    evals: Annotated[list[Path], Parameter(name="EVAL", help="One eval.yaml or more.")],
    /,
    *,
    port: Annotated[int | None, Parameter(help="On 127.0.0.1; by default 4200. Reports take the next.")] = None,
    common: Common = COMMON,
) -> None:
    """Run the Prefect server, its UI, the reports, the nightly schedule and the triggers, until Ctrl-C."""
    from ..tasks.runtime.server.command import standing_server
    from ..tasks.runtime.server.connect import check_configured_server

    with standing_server(port) as server:
        from ..flows.serving import load_evals, serve
        from ..tasks.announce import serve_reports_of
        from ..tasks.runtime.server.report_server import serving_reports

        loaded = load_evals(evals)
        server.wait() if server else check_configured_server()
        with serving_reports(server, port) as secret_file:
            ui, secret = server.address.url if server else None, os.fspath(secret_file) if secret_file else None
            reports = {one.name: serve_reports_of(one) for one in loaded}

            def started() -> None:
                said = {"ui": ui, "secret_file": secret, "evals": list(reports), "reports": reports}
                common.show(said, lambda _: _show_serving(loaded, reports, ui, secret))
                sys.stdout.flush()

            serve(loaded, started, server)


def _show_serving(evals: "list[Eval]", reports: dict[str, str | None], ui: str | None, secret: str | None) -> None:
    for one in evals:
        night, climbs = one.settings.nightly, "off (`triggered_climb` switches them on)"
        if one.settings.triggered_climb:
            climbs = f"on, with ${one.settings.for_triggered_climb().budget_usd:g} each"
        line((one.name, "bold"), f': nightly at "{night.cron}" {night.timezone}. Triggered climbs are {climbs}.')
        line(f"  Reports: {reports[one.name] or 'not served, since their folder is unreadable or a symbolic link.'}")
    if ui:
        line("Prefect UI: ", (ui, "bold"))
        line(f"Its password, which opens the reports too, is in {secret}")
    else:
        line("Serving on the Prefect server that you configured.")
        line(f"The password for the reports is in {secret}" if secret else "Its password opens the reports too.")
    line("Ctrl-C stops everything.")


def sync(
    eval: EvalPath,
    /,
    *,
    join: Annotated[bool, Parameter(help="Take the remote's history after the eval was renamed or moved.")] = False,
    common: Common = COMMON,
) -> None:
    """Send finished runs to the eval's `remote`, and fetch those of other machines."""
    from ..tasks.offline.syncing import sync

    done = sync(eval, join)
    said = f"In step with {done.remote}: sent {plural(len(done.sent), 'run')}, and received {len(done.received):,}."
    common.show(done, lambda _: line(said))


def tidy(eval: EvalPath, /, *, common: Common = COMMON) -> None:
    """Merge the store's small files. With `keep_transcripts_days` set, also delete older transcripts."""
    from ..tasks.offline.housekeeping import Tidied, tidy

    def for_people(done: Tidied) -> None:
        before = f"{plural(done.files_before, 'file')} and {done.bytes_before / 1e6:,.1f} MB"
        line(f"The store had {before}, and has {plural(done.files, 'file')} and {done.bytes / 1e6:,.1f} MB.")
        if done.postponed:
            line("A run is in progress, so nothing was pruned.")
        elif done.pruned_trials or done.pruned_reports:
            line(f"Pruned {plural(done.pruned_trials, 'transcript')} and {plural(done.pruned_reports, 'report')}.")

    common.show(tidy(eval), for_people)
