"""What can go wrong. A `Problem` stops a run; the other errors cost one trial, grade or proposal."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import Literal

Fault = Literal["app", "provider"]


class Problem(Exception):
    """Stops the run. Its message names the cause and the fix, and is all that the user sees."""

    exit_code = 3

    def __init__(self, message: str, detail: str = "", model: str | None = None) -> None:
        super().__init__(message)
        self.model = model
        """Set when only this model is out of reach, so that a climb can go on without it."""
        self.detail = detail
        """Text that may quote a case. The command prints it, and it is kept out of what Prefect records."""


class GateFailed(Problem):
    """The run finished, and missed a bar that the user set."""

    exit_code = 1


class BadInput(Problem):
    """A file, setting, flag or key is wrong."""

    exit_code = 2


class BadData(BadInput):
    """A file of cases, logs or labels cannot be read. The message may quote it, with no cases yet to scrub by."""

    def __init__(self, place: object, message: str) -> None:
        super().__init__(message)
        self.place = str(place)


class Withheld(BadInput):
    """Stands for `BadData` where Prefect can see it. The whole message is in `detail`."""


@contextmanager
def withholding() -> Generator[None]:
    """Turn `BadData` into `Withheld`, so that its message stays out of Prefect."""
    try:
        yield
    except BadData as error:
        advice = "The cause may quote a case, so run the command in a terminal to see it."
        raise Withheld(f"{error.place} cannot be read. {advice}", str(error)) from None


class Unfinished(Problem):
    """The input is fine, but the run could not finish. Running the command again resumes it."""


def from_os(error: OSError) -> Unfinished:
    """The problem to report for a full disk, a missing permission and the like."""
    place = f" ({error.filename})" if error.filename else ""
    return Unfinished(f"{error.strerror or error}{place}. Put that right and run the command again; nothing is lost.")


class Declined(Unfinished):
    """The user was asked whether to go on, and said no."""


class BudgetSpent(Unfinished):
    """The next request might cost more than the budget has left."""


class Outage(Unfinished):
    """The provider is failing, so the trials say nothing about the app."""

    failing = "The provider"


class UserOutage(Outage):
    """It is the simulated user that fails."""

    failing = "The simulated user"


class Stopped(Problem):
    """Someone cancelled the run."""

    exit_code = 130


class CallFailed(Exception):
    """A model call failed for good. It is the app's fault when the provider refused the request as written."""

    def __init__(self, message: str, fault: Fault = "provider", http_status: int = 502) -> None:
        super().__init__(message)
        self.fault: Fault = fault
        self.http_status = http_status


class GraderFailed(Exception):
    """The grader could not say: neither a pass nor a fail."""


class ProposalFailed(Exception):
    """The proposer crashed, or its reply was cut off or cannot be applied."""


class TryAgain(Exception):
    """One try at a model call failed in a way that may pass."""

    def __init__(self, message: str, billed: bool = False, crowded: bool = False, wait: float | None = None) -> None:
        super().__init__(message)
        self.billed = billed
        """The provider may have charged for it."""
        self.crowded = crowded
        """The provider asked for fewer requests."""
        self.wait = wait
