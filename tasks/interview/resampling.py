"""The pipeline's sampling: when an eval's sources change, their new inputs are offered for review."""

from pathlib import Path

from pydantic import BaseModel

from evalclimb.core.building import Sampling
from evalclimb.core.errors import BadData, BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.files import write_whole
from evalclimb.core.git.ignored import is_forced, is_tracked
from evalclimb.core.settings.cases import SampleSettings
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.core.text import as_text, plural
from evalclimb.datasets.candidates import Candidate
from evalclimb.datasets.cases import read_cases
from evalclimb.datasets.draft import Draft, carried_over, identity, unwrapped
from evalclimb.datasets.label_set import labels_among
from evalclimb.datasets.progress import SamplingProgress
from evalclimb.datasets.readers.base import text_of
from evalclimb.datasets.sources import sources_stamp
from evalclimb.graders import build_grader
from evalclimb.loading import EvalSource, eval_of, locate, settings_of
from evalclimb.settings_file import read_settings

from ...storage.store import Store
from ..runtime.console import Question, current_console
from ..runtime.orchestration.step import step
from .case_review import CaseReview
from .eval_files import as_cases, json_lines
from .progress import Interview
from .retention import keep_out_of_git, why_private
from .reviewing.converse import converse
from .sourcing import read_sample


class Sampled(BaseModel, frozen=True):
    stamp: str
    """A fingerprint of the sources as they were read. It is empty when there are none to read."""


def note_sample(interview: Interview) -> None:
    """Tell `pipeline` what `build-eval` has already shown."""
    progress = interview.progress
    seen = SamplingProgress(stamp=progress.stamp, decided=[identity(one) for one in progress.offered.candidates])
    interview.store.notes.sampling(interview.path.stem).write(seen)


@step("sampling", cached_by=["path", "stamp"], retries=False)
def sample_sources(path: Path, stamp: str) -> Sampled:
    """Sample the eval's sources, and keep in the store those inputs that are new to it."""
    if stamp and (settings := read_settings(path)).cases.sample:
        _Resampling(path, settings, settings.cases.sample).draw(stamp)
    return Sampled(stamp=stamp)


def sample_again(source: EvalSource, review: str | None, yes: bool) -> tuple[Sampled, Sampling | None, bool]:
    """Sample and offer what is new. Returns the task's result, what was found, and whether nothing had changed."""
    path, settings = locate(source), settings_of(source)
    sample, target, store = settings.cases.sample, path.parent / settings.cases.path, Store(path.parent)
    if sample and isinstance(source, Eval) and not source.has_file:
        raise BadInput("`cases.sample` adds cases to a file, so it needs an eval.yaml. Remove it, or use one.")
    gone = [one.path for one in sample.sources if not (path.parent / one.path).exists()] if sample else []
    if not sample or (gone and target.exists()):
        summary = f"{', '.join(gone)} is not here, so the cases stay as they are."
        return sample_sources.recall(store, bool, path, "")[0], sample and _told(0, 0, None, summary), False
    resampling, stamp = _Resampling(path, settings, sample), sources_stamp(sample, path.parent)
    unchanged = resampling.progress().stamp == stamp
    sampled, _ = sample_sources.recall(store, lambda _: unchanged, path, stamp)
    sampling = resampling.offer(review, yes, asks=review is not None or not unchanged)
    return sampled, sampling, unchanged and not sampling.added


def _told(new: int, added: int, page: Path | None, summary: str) -> Sampling:
    current_console().say(f"Sampling: {summary}")
    return Sampling(new=new, added=added, review=page and str(page), summary=summary)


class _Resampling:
    """An eval that records its sources. Cases are only ever added to it, and only on approval."""

    def __init__(self, path: Path, settings: EvalSettings, sample: SampleSettings) -> None:
        self.path, self.folder, self.settings, self.sample = path, path.parent, settings, sample
        self.target, store = self.folder / settings.cases.path, Store(self.folder)
        self.cases = read_cases(settings.cases, self.folder) if self.target.exists() else []
        self.note, self.page = store.notes.sampling(path.stem), store.review_folder(path.name) / "review.html"

    def progress(self) -> SamplingProgress:
        """What earlier sampling has offered. An eval with no cases starts afresh, but for changes to waiting ones."""
        seen = self.note.read()
        return seen if self.cases else SamplingProgress(waiting=seen.waiting, revised=seen.revised)

    def draw(self, stamp: str) -> None:
        """If the sources have changed, save those of their inputs that the user has not yet seen."""
        if (seen := self.progress()).stamp == stamp:
            return
        cases, earlier = self.cases, "\n".join(as_text(case.input) for case in self.cases)
        draft = unwrapped(read_sample(self.sample, self.folder, current_console(), earlier), self.sample.unwrap)
        held = (Candidate(c.input, files=c.files, attachments=tuple(one.name for one in c.attachments)) for c in cases)
        known = {*seen.decided, *(case.id for case in cases), *map(identity, held)}
        new = draft.with_candidates([one for one in draft.candidates if known.isdisjoint((identity(one), one.id))])
        revised = seen.revised and carried_over(seen.waiting, seen.revised, new)
        self.note.write(SamplingProgress(stamp=stamp, decided=seen.decided, waiting=new, revised=revised))

    def offer(self, review: str | None, yes: bool, asks: bool) -> Sampling:
        """Have the user review the waiting inputs, if `asks`, and add those that they approve."""
        seen, target = self.note.read(), self.target
        if not (new := len(seen.waiting.kept)):
            return _told(0, 0, None, "The sources hold nothing new.")
        asks = asks or (seen.unfinished and current_console().attended and not yes)
        if not (asks and self._review(seen, review, yes)):
            advice = f"Read {self.page}, and add them with --review approve."
            return _told(new, 0, self.page, f"The sources hold {plural(new, 'new input')}. {advice}")
        added, text = len(seen.draft.kept), text_of(target) if self.cases else ""
        write_whole(target.resolve(), text + "\n" * (text[-1:] not in ("", "\n")) + json_lines(seen.draft.rows))
        decided = [*seen.decided, *map(identity, seen.waiting.candidates)]
        self.note.write(SamplingProgress(stamp=seen.stamp, decided=decided))
        return _told(new, added, self.page, f"Added {plural(added, 'case')} to {target.name}.")

    def _review(self, seen: SamplingProgress, given: str | None, yes: bool) -> bool:
        """Whether to add the cases now. An eval that has cases keeps to them unless the user says otherwise."""
        why, in_git = why_private(self.sample.sources, self.folder), is_tracked(self.target)
        if why and in_git:
            # `--review` was typed before anything could be said, so only `git add -f` shows that this is on purpose.
            if given is not None and not is_forced(self.target):
                on_purpose = ", or list it in .gitignore and leave it in git to commit such text on purpose"
                keep_out_of_git(self.folder, [self.settings.cases.path], why, on_purpose)
            warning = f"{self.target.name} is in git, though {why}. Cases that you approve will be committed with it."
            current_console().tell(warning)

        def save(revised: Draft, approved: bool) -> None:
            if approved:
                self._require_fit(revised)
            self.note.write(seen.model_copy(update={"revised": revised, "unfinished": True}))
            seen.revised = revised

        labels = labels_among([case.expected for case in self.cases])
        draft = seen.draft.model_copy(update={"labels": sorted({*labels, *seen.draft.labels})})
        review = CaseReview(self.page, self.settings.name_at(self.path), draft, save, may_skip=True)
        review.introduce(quietly=yes)
        text = "Add these cases to the eval with `approve`, or `skip` them for now?"
        converse(review, Question(text, "--review approve", "skip" if self.cases else "approve"), given, yes)
        self.note.write(seen.model_copy(update={"unfinished": False}))
        if review.approved and why and not in_git:
            keep_out_of_git(self.folder, [self.settings.cases.path], why)
        return review.approved

    def _require_fit(self, draft: Draft) -> None:
        source = self.settings.cases
        if self.target.suffix != ".jsonl" or source.columns:
            raise BadInput(f"Cases can only be added to a .jsonl file with the usual fields. {source.path} is not one.")
        if self.settings.app.recorded and self.cases:
            raise BadInput("New cases have no recorded output. Give `app` a model or your code, or `skip` them.")
        new = as_cases(draft.rows, self.folder / "the new cases", self.folder)
        if {case.id for case in self.cases} & {case.id for case in new}:
            raise BadInput("The eval already has a case that you added or edited here. `drop` it.")
        try:
            build_grader(eval_of(self.path, self.settings, [*self.cases, *new]))
        except BadInput as error:
            fix = "Check the suggested answers on the page, and then say `accept; approve`." if draft.unreviewed else ""
            raise BadData("A new case", f"The grader cannot grade the new cases. {error} {fix}".strip()) from None
