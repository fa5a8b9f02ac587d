"""The records of a run: cases, variants, model calls, answers, grades and trials."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from evalclimb.core.errors import Fault
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.settings.app import ApiSettings

Json = dict[str, Any]
Input = str | list[Any] | Json
"""Text, a list of messages, or an object."""
Split = Literal["train", "test", "sealed"]
Status = Literal["ok", "truncated", "refused", "timeout", "error", "grader_error"]
Role = Literal["app", "judge", "proposer", "triage", "synthesis", "simulated_user"]
Ending = Literal["satisfied", "gave_up", "max_turns", "app_refused", "app_failed", "provider_failed", "user_failed"]


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file that comes with a case's input, such as an image or a PDF."""

    name: str
    """The path as the case gives it."""
    path: str
    """Where its bytes are, as an absolute path. During a run, that is the store's copy."""
    digest: str
    """The SHA-256 of its bytes, in hex."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Case:
    """One input for the app, with what the grader needs to score its answer."""

    id: str = ""
    """By default, `load_eval` makes one from the input."""
    input: Input
    expected: Any = None
    tags: tuple[str, ...] = ()
    source: str | None = None
    why_hard: str | None = None
    group: str | None = None
    split: Split | None = None
    must_pass: bool = False
    files: Mapping[str, str] = field(default_factory=dict[str, str])
    """What the trial's workspace starts with: relative path to text."""
    copy: int = 0
    """How many earlier cases have the same input, so that each copy gets trials of its own."""
    attachments: tuple[Attachment, ...] = ()
    _input_key: str = field(default="", init=False, repr=False, compare=False)
    _key: str = field(default="", init=False, repr=False, compare=False)
    """The keys are cached by hand, as `cached_property` needs a dict for each case and triples an eval's size."""

    if TYPE_CHECKING:  # What a user may pass. `load_eval` turns it into the types above.

        def __init__(
            self,
            *,
            input: Any,
            expected: Any = None,
            id: str = "",
            tags: Iterable[str] = (),
            source: str | None = None,
            why_hard: str | None = None,
            group: str | None = None,
            split: Split | None = None,
            must_pass: bool = False,
            files: Mapping[str, str] = ...,
            copy: int = 0,
            attachments: Sequence[Attachment | str | Path] = (),
        ) -> None: ...

    @property
    def input_key(self) -> str:
        """A hash of what a trial depends on. A corrected `expected` keeps its trials, and needs new grades."""
        if not self._input_key:
            attached = ((Path(one.name).name, one.digest) for one in self.attachments)
            object.__setattr__(self, "_input_key", fingerprint(self.input, self.files, self.copy, *attached))
        return self._input_key

    @property
    def key(self) -> str:
        """A hash of what a grade depends on."""
        if not self._key:
            object.__setattr__(self, "_key", fingerprint(self.input_key, self.expected))
        return self._key

    def as_row(self) -> Json:
        """The case as a line of a cases file, without the fields that are not set."""
        optional = {
            name: getattr(self, name) for name in ("tags", "source", "why_hard", "group", "split", "must_pass", "files")
        }
        optional["attachments"] = [one.name for one in self.attachments]
        expected = {} if self.expected is None else {"expected": self.expected}
        return {"id": self.id, "input": self.input, **expected, **{k: v for k, v in optional.items() if v}}


@dataclass(frozen=True)
class Variant:
    """One version of the app."""

    files: Mapping[str, str]
    """The editable files and those that a `model` app reads, by POSIX path relative to the eval's folder."""
    api: ApiSettings
    harness: str
    """A fingerprint of everything else that can change an answer: the app's other settings and its code."""

    @cached_property
    def id(self) -> str:
        return fingerprint(self.files, self.api.model_dump(exclude_defaults=True), self.harness)


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens of one model call."""

    input_tokens: int = 0
    """The input tokens that were neither read from the cache nor written to it."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Call:
    """One request to a model and its reply, both in the shape of the Messages API."""

    request: Json
    response: Json
    """Empty when the call failed."""
    usage: Usage
    cost_usd: float | None
    """None when the price is unknown."""
    seconds: float
    error: str | None = None

    @property
    def text(self) -> str:
        """The reply without its thinking and tool calls."""
        return "".join(block["text"] for block in self.response.get("content", ()) if block["type"] == "text")

    @property
    def status(self) -> Status:
        match self.response.get("stop_reason"):
            case "end_turn" | "stop_sequence" | "tool_use" | "pause_turn":
                return "ok"
            case "max_tokens" | "model_context_window_exceeded":
                return "truncated"
            case "refusal":
                return "refused"
            case _:
                return "error"


def served_by(calls: Sequence[Call]) -> str | None:
    """The model that gave the last reply, as the provider names it."""
    return next((call.response["model"] for call in reversed(calls) if call.response.get("model")), None)


@dataclass(frozen=True, slots=True)
class AppInput:
    """All that an app may know of a case. There is no expected answer here."""

    input: Input
    files: Mapping[str, str]
    case_id: str
    """Only for finding a recorded output. Ids can hint at answers, so the user's app never gets it."""
    repeat: int
    attachments: tuple[Attachment, ...] = ()


@dataclass(frozen=True, slots=True)
class Conversation:
    """What a simulated user and the app said to each other in one trial."""

    messages: tuple[Json, ...]
    """Each has `role` and the text that was seen as `content`. The app's may have that turn's `tool_calls`."""
    ended: Ending
    user_usd: float | None = field(default=0.0, compare=False)
    """The cost of the simulated user's calls. None when it is not known."""
    user_model: str | None = field(default=None, compare=False)
    """The model that answered them, as the provider names it."""


@dataclass(frozen=True, slots=True)
class Answer:
    """What the app did. It is stored whole, so that it can be graded again without the app."""

    output: str
    status: Status = "ok"
    error: str | None = None
    fault: Fault | None = None
    """Who is to blame for a trial that did not finish. The app's own faults score 0."""
    tool_calls: tuple[Json, ...] = ()
    """Each has `name` and `input`, in the order of calling."""
    files: Mapping[str, str] = field(default_factory=dict[str, str])
    """The text files in the workspace when the trial ended."""
    calls: tuple[Call, ...] = field(default=(), compare=False, repr=False)
    """The app's calls to a model, in order. The runner adds them before grading."""
    is_json: bool | None = field(default=None, compare=False)
    """Whether `output` is the JSON of a value that was no text. Only a function app's trials say."""
    conversation: Conversation | None = None
    """Set when a simulated user played the case. `output` is then the app's last reply."""


@dataclass(frozen=True, slots=True)
class Grade:
    """A grader's score for one answer, with its reason."""

    score: float
    """From 0 to 1."""
    reason: str = ""
    extracted: str | None = None
    """The part of the output that was graded, such as the label or the number."""
    answered: bool = True
    """False when the grader could not find an answer in the output, which is not the same as a wrong one."""
    metrics: Mapping[str, float] = field(default_factory=dict[str, float], hash=False)
    """Named scores, each from 0 to 1. A metric that does not apply to the case is left out."""
    reasons: Mapping[str, str] = field(default_factory=dict[str, str], hash=False)
    """The reason for each metric that has one."""
    zeroed: tuple[str, ...] = field(default=(), compare=False)
    """Metrics that are left out count 0 if their names start with one of these. A program that gives a bare 0 does
    not say which metrics it would have had, and an app must not gain on them by failing outright."""

    def of_metric(self, metric: str) -> "Grade | None":
        """One metric as a grade of its own. None where it does not apply."""
        score = _value_of(metric, self.metrics, self.zeroed)
        return None if score is None else Grade(score, self.reasons.get(metric, "" if score else self.reason))


def _value_of(metric: str, metrics: Mapping[str, float], zeroed: tuple[str, ...]) -> float | None:
    return metrics.get(metric, 0.0 if metric.startswith(zeroed) else None)


@dataclass(frozen=True, slots=True)
class Trial:
    """A graded trial as a run used it, without its transcript."""

    trial_id: str
    grade_id: str | None
    case_id: str
    variant: str
    repeat: int
    fresh: bool
    """Whether no other run may reuse it, as with `--fresh`, in a nightly and in a verdict."""
    status: Status
    fault: Fault | None
    score: float | None
    """The grade. None unless the status is `ok` or `refused`; see `counted`."""
    extracted: str | None
    cost_usd: float | None
    """The cost of the app's own calls. None when it is not known."""
    seconds: float
    input_tokens: int
    """All input tokens, cached or not."""
    output_tokens: int
    served_model: str | None
    error: str | None
    judge_usd: float = 0.0
    answered: bool = True
    """False when the grader could not find an answer in the output."""
    ended: Ending | None = None
    """How its conversation with a simulated user ended, if it had one."""
    user_usd: float | None = None
    """The cost of that user's calls."""
    metrics: Mapping[str, float] = field(default_factory=dict[str, float], hash=False)
    """The grade's named scores, in the order of the grader. Empty where `score` is None; see `counted_for`."""
    zeroed: tuple[str, ...] = ()
    """As in `Grade`."""
    not_for: tuple[str, ...] = ()
    """The metrics that are known not to apply to its case. Only a lost trial says, since it has no grade to show it."""

    @property
    def lost(self) -> bool:
        """Whether the app itself failed to finish the trial: it crashed, hung or was cut off."""
        return self.status in ("truncated", "timeout", "error") and self.fault != "provider"

    @property
    def counted(self) -> float | None:
        """What the trial counts for in every score, gate and verdict.

        That is its grade, or 0 when the app lost it, so that no app gains by failing on its hard cases. It is None
        when the provider or the grader failed, which says nothing about the app.
        """
        return 0.0 if self.lost else self.score

    def counted_for(self, metric: str | None) -> float | None:
        """`counted` for one metric, or for the score with None. It is None too where the metric does not apply."""
        if metric is None or self.lost:
            return None if metric in self.not_for else self.counted
        return _value_of(metric, self.metrics, self.zeroed)

    def with_grade(self, grade: "Grade | Trial | None") -> "Trial":
        """The trial with the score and the metrics of another grade, or with none."""
        if grade is None:
            return replace(self, score=None, metrics={}, zeroed=())
        return replace(self, score=grade.score, metrics=grade.metrics, zeroed=grade.zeroed)


@dataclass(frozen=True, slots=True)
class Transcript:
    """Everything that is stored about one graded trial."""

    trial: Trial
    answer: Answer
    reason: str
    """The grader's reason for its grade."""
    calls: tuple[Call, ...]
    judge_calls: tuple[Call, ...]
    reasons: Mapping[str, str] = field(default_factory=dict[str, str], hash=False)
    """The grader's reason for each metric that has one."""
