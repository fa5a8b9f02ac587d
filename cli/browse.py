"""The commands that call no model."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from evalclimb.core.errors import BadInput

from .options import COMMON, Common, EvalPath
from .output import line, show_checks, table


def check(
    eval: EvalPath,
    /,
    *,
    cases: Annotated[bool, Parameter(help="Print the parsed cases as JSON Lines.")] = False,
    live: Annotated[bool, Parameter(help="Make one tiny call for each role, and say what works.")] = False,
    common: Common = COMMON,
) -> None:
    """Validate and audit an eval, and print its size. No model is called without --live."""
    if cases:
        from json import dumps

        from evalclimb.loading import load_eval

        rows = [case.as_row() for case in load_eval(eval).cases]
        return common.show(rows, lambda rows: sys.stdout.writelines(f"{dumps(row)}\n" for row in rows))
    from ..tasks.offline.check import CheckResult, check
    from ..tasks.runtime.forecast import in_words

    def for_people(result: CheckResult) -> None:
        line((result.name, "bold"), f": {result.size}. {result.estimate}")
        line(f"Grader: {result.grader}")
        show_checks(result.checks)
        if live:
            usd = result.cost_usd
            line(f"The live calls cost {'an unknown amount' if usd is None else in_words(usd) if usd else 'nothing'}.")

    common.show(result := check(eval, live), for_people)
    if failed := [one.name for one in result.checks if one.status == "fail" and one.name.startswith("live ")]:
        raise BadInput(f"These calls do not work: {', '.join(dict.fromkeys(failed))}. Their checks name the causes.")
    return None


def apply(
    eval: EvalPath,
    run: Annotated[
        str | None, Parameter(help="A climb's id, part of it, or a git ref. By default, the last one.")
    ] = None,
    /,
    *,
    common: Common = COMMON,
) -> None:
    """Write a climb's saved patch into your files."""
    from ..tasks.offline.apply import Applied, apply

    def for_people(done: Applied) -> None:
        if done.applied:
            line(f"Changed {', '.join(done.applied)}. `evalclimb undo` takes the change back.")
        else:
            line("Your files hold this patch already.")
        line(f"The verdict of run {done.run_id}: {done.summary}")

    common.show(apply(eval, run), for_people)


def undo(eval: EvalPath, /, *, common: Common = COMMON) -> None:
    """Take back the patch that was applied last."""
    from ..tasks.offline.apply import undo

    names = undo(eval)
    said = f"Restored {', '.join(names)}." if names else "No climb has a change left to undo."
    common.show({"restored": names}, lambda _: line(said))


def runs(eval: EvalPath, /, *, common: Common = COMMON) -> None:
    """List an eval's runs, newest first."""
    from ..reports.formats import dollars
    from ..tasks.offline.browse import runs

    found = runs(eval)
    columns = {
        "run": [run["run_id"] for run in found],
        "kind": [run["kind"] for run in found],
        "commit": [run["commit"] and run["commit"][:8] + " (dirty)" * run["dirty"] for run in found],
        "branch": [run["branch"] for run in found],
        "cost": [dollars(run["cost_usd"]) for run in found],
        "result": [run["headline"] or run["status"] for run in found],
    }
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    rows = zip(*shown.values(), strict=True)
    common.show(found, lambda _: table(list(shown), rows) if found else line("No runs yet."))


def report(
    eval: EvalPath,
    run: Annotated[
        str | None, Parameter(help="A run's id, part of it, or a git ref. By default, the last run.")
    ] = None,
    /,
    *,
    open: Annotated[bool, Parameter(help="Open the page in your browser.")] = False,
    common: Common = COMMON,
) -> None:
    """Write a run's report again from the store, and the index of runs."""
    from ..tasks.offline.browse import report

    path = report(eval, run)
    common.show({"report": path}, lambda _: line(f"Report: {path}\nAll runs: {path.parents[1] / 'index.html'}"))
    if open:
        _open_in_browser(path)


def _open_in_browser(page: Path) -> None:
    """Another process asks for it, so that nothing that a browser prints lands in the output of --json."""
    from subprocess import DEVNULL, Popen, TimeoutExpired

    ask = "import sys, webbrowser; sys.exit(not webbrowser.open(sys.argv[1]))"
    command = [sys.executable, "-I", "-c", ask, page.resolve().as_uri()]
    opener = Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
    with suppress(TimeoutExpired):  # Some browsers are waited for until they are closed.
        if opener.wait(5):
            print("No browser could be started. Open the file yourself, or name one in BROWSER.", file=sys.stderr)


def sql(
    eval: EvalPath,
    query: Annotated[str, Parameter(help="DuckDB SQL over trials, grades, calls, cases, variants, rounds, runs.")],
    /,
    *,
    common: Common = COMMON,
) -> None:
    """Query the stored trials and transcripts."""
    from ..tasks.offline.browse import sql

    frame = sql(eval, query)
    common.show(frame.to_dicts(), lambda _: table(frame.columns, frame.iter_rows()))
