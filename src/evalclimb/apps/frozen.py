"""An eval together with the snapshot of its project that one run works on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from evalclimb.apps.isolation.workspaces.snapshot import Snapshot
from evalclimb.apps.repository.other_evals import OtherEvals
from evalclimb.apps.repository.overlay import Overlay
from evalclimb.core.eval import Eval


@dataclass(frozen=True, repr=False)
class FrozenEval(Eval):
    texts: Mapping[str, str] = field(repr=False)
    """The baseline variant's files."""
    listed: tuple[str, ...] | None
    """The files that `hillclimb.editable` names. None only while `freeze` is finding them."""
    snapshot: Snapshot | None
    """None when the run starts none of the user's programs."""
    others: OtherEvals
    overlay: Overlay
    """Empty unless the app is that of another commit."""


def others_of(eval: Eval) -> OtherEvals:
    """The other evals that the run found. Outside a run, a new search."""
    return eval.others if isinstance(eval, FrozenEval) else OtherEvals.of(eval)


def overlay_of(eval: Eval) -> Overlay:
    return eval.overlay if isinstance(eval, FrozenEval) else Overlay({})


def as_it_was(eval: Eval, path: Path) -> Path:
    """Where to read one of the user's files, so as to get it as it was when the run began."""
    if other := overlay_of(eval).source(path):
        return other
    return eval.snapshot.source(path) if isinstance(eval, FrozenEval) and eval.snapshot else path
