"""The example, climbed like any other eval."""

from pathlib import Path

from ..tasks.offline.demo import choose_model, remember, set_up, with_one_round
from ..tasks.pipeline import BaselineOnly, PipelineResult
from .pipeline import pipeline


def demo(
    folder: str | Path = "evalclimb-demo", quick: bool = False, model: str | None = None, yes: bool = False
) -> PipelineResult | BaselineOnly:
    """Copy the support-ticket router to `folder` and climb it, by default on a local model. `quick` has one round."""
    path = set_up(folder, choose_model(model))
    result = pipeline(with_one_round(path) if quick else path, yes=yes)
    remember(path, result)
    return result
