"""What `build-eval` and `pipeline` are told, and what they return."""

from typing import Literal

from pydantic import BaseModel, Field

YesNo = Literal["yes", "no"]


class Answers(BaseModel, frozen=True, extra="forbid"):
    """The interview's answers, given in advance. A question whose answer is None is asked."""

    source: list[str] | None = None
    input_column: str | None = None
    expected_column: str | None = None
    retention: Literal["commit", "local", "none"] | None = None
    redact: YesNo | None = None
    app: str | None = None
    model: str | None = None
    simulated_user: str | None = None
    tools: str | None = None
    synthesize: int | None = Field(default=None, ge=0, le=500)
    review: str | None = None
    logged_answers: Literal["accept", "ignore"] | None = None
    unanswered: Literal["drop", "judge"] | None = None
    grader: str | None = None
    judge: str | None = None
    claim: list[str] | None = None
    grades: str | None = None
    baseline: YesNo | None = None

    size: int | None = Field(default=None, ge=1, le=10_000)
    budget: float | None = Field(default=None, ge=0)
    name: str | None = Field(default=None, pattern=r"^\w[\w-]{0,60}$")

    @property
    def eval_file(self) -> str:
        return f"{self.name}.eval.yaml" if self.name else "eval.yaml"


class Sampling(BaseModel, frozen=True):
    """What `pipeline` found in the eval's sources."""

    new: int
    """Sampled inputs that the eval lacks, and that were never turned down."""
    added: int
    review: str | None
    """The page that shows them."""
    summary: str
