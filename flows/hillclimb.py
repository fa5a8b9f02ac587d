"""Improve the app one patch at a time, and say whether to merge."""

from evalclimb.core.eval import Eval
from evalclimb.core.results import ClimbResult
from evalclimb.loading import EvalSource, load_eval

from ..tasks.climbing.conclude import report_climb
from ..tasks.climbing.continuing import open_climb
from ..tasks.climbing.evidence import with_hint
from ..tasks.climbing.opening import open_cases
from ..tasks.climbing.rounds import play_round
from ..tasks.climbing.start import estimate_verdict_noise, measure_start, require_consent, split_cases
from ..tasks.climbing.triage import triage
from ..tasks.climbing.verdict import give_verdict
from ..tasks.offline.apply import restore_interrupted
from ..tasks.runtime.orchestration.flow import redacted_flow
from ..tasks.runtime.orchestration.reporter import deployed


@redacted_flow
def hillclimb(
    eval_path: EvalSource,
    apply: bool = True,
    yes: bool = False,
    approve_fixes: bool = False,
    allow_unsandboxed: bool = False,
    hint: str | None = None,
    continued: bool = False,
) -> ClimbResult:
    """The climb and its verdict. With `apply` off, the user's files are left alone and only the patch is saved.

    `hint` is for the proposer, and takes the place of `hillclimb.hint`. With `continued`, it adds rounds to the
    last climb, and gives one verdict against that climb's baseline.
    """
    if not deployed():  # A schedule, an event or the Run button never touches the working tree.
        restore_interrupted(eval_path)
    eval = with_hint(load_eval(eval_path), hint)
    return climb_steps(eval, apply and not deployed(), yes, approve_fixes, allow_unsandboxed, continued=continued)


def climb_steps(
    eval: Eval,
    apply: bool,
    yes: bool,
    approve_fixes: bool,
    allow_unsandboxed: bool,
    after: object = None,
    continued: bool = False,
) -> ClimbResult:
    require_consent(eval, allow_unsandboxed)
    with open_climb(eval, continued) as run:
        splits = split_cases.after(after)(run.id, yes)
        start = measure_start.after(splits)(run.id)
        state = estimate_verdict_noise(run.id, start, yes)
        while not state.get().stopped:
            match state.get().next:
                case "round":
                    state = play_round(run.id, state)
                case "triage":
                    state = triage(run.id, state, approve_fixes, yes)
                case "opening":
                    state = open_cases(run.id, state)
        verdict = give_verdict(run.id, state)
        return report_climb(run.id, state, verdict, apply).get()
