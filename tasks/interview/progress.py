"""The state of a `build-eval`: it is saved after every answer, so the same command carries on where it stopped."""

import re
import shlex
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from evalclimb.apps.discovery.project import Project
from evalclimb.apps.isolation.environment import git_root
from evalclimb.core.building import Answers
from evalclimb.core.errors import BadData, BadInput, Problem
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.settings.eval import EvalSettings
from evalclimb.datasets.progress import InterviewProgress

from ...storage.runs import Run
from ...storage.store import Store
from ..runtime.console import Console, Question, Unanswered, current_console
from ..runtime.run import OpenRun, open_record
from .retention import keep_out_of_git

T = TypeVar("T")
LOGGED = "logged"
"""The app that runs nothing: the answers in the logs are graded."""
_NO_FILE_YET = (
    "Until the eval is written, --budget sets the limit. For a model with no price, give --restart without --budget."
)
_UNASKED = ("budget", "size", "model", "input_column", "expected_column", "claim", "simulated_user", "tools")
"""Flags that no question may bring up, so they are saved at once: a sitting can end before it comes to them."""


class Interview:
    """The user's answers so far, and the run in which the app and the grader are tried out."""

    run: OpenRun

    def __init__(self, folder: Path, given: Answers, yes: bool, restart: bool) -> None:
        if not folder.exists() and git_root(folder) and folder.suffix not in (".yaml", ".yml"):
            folder.mkdir(parents=True)
        if not folder.is_dir():
            raise BadInput(f"{folder} is not a folder. Give your app's folder, or a new one in its git repository.")
        self.folder, self.given, self.yes = folder, given, yes
        self.path = folder / given.eval_file
        self.project, self.store = Project(folder), Store(folder)
        self.pages, self._note = self.store.review_folder(self.path.name), self.store.notes.interview(self.path.stem)
        self.progress = InterviewProgress() if restart else self._note.read()
        self.review_page, self.console = self.pages / "review.html", current_console()
        self.interactive = self.console.attended and not yes
        if self.path.exists() and (self.progress.finished or "eval" not in self.progress.files):
            raise BadInput(
                f"{self.path} exists, and build-eval overwrites nothing. Run `evalclimb pipeline {self.path.name}` "
                "to use it, or pass --name NAME to build another eval beside it."
            )
        if self.progress.finished:
            self.progress = InterviewProgress()
        if self.progress.answers:
            self.console.say(
                "Carrying on with your earlier answers. A flag changes one, and --restart forgets them all."
            )

    @property
    def budget(self) -> float:
        amount = float(self.stated("budget") or EvalSettings.model_fields["budget_usd"].default)
        return int(amount) if amount.is_integer() else amount

    @property
    def grades_logs(self) -> bool:
        return self.progress.app.get("recorded") == LOGGED

    @contextmanager
    def open(self) -> Generator[Self]:
        """Open the interview's run, whose budget covers every later step. It has no eval until one is tried out."""
        self.store.upgrade()
        for name in _UNASKED:
            self.stated(name)
        self.save()
        record = Run("build-eval", self.path.name, fingerprint("build-eval", self.path.name), "", "", "")
        settings: dict[str, Any] = {"budget_usd": self.budget} if self.stated("budget") else {}
        with open_record(self.store, record, self.folder.name, EvalSettings.model_construct(**settings)) as self.run:
            self.console = self.run.console
            try:
                yield self
            except Problem as problem:
                if "`budget_usd`" in str(problem) and not self.path.exists():
                    problem.args = (f"{problem} {_NO_FILE_YET}", *problem.args[1:])
                raise

    def has_key(self, model: str = "") -> bool:
        return self.run.context.gateway.has_credentials(model)

    def named_models(self) -> list[str]:
        """The models that the user has named so far, the app's first."""
        answers = (getattr(self.given, name) or self.progress.answers.get(name) for name in ("model", "judge"))
        return list(filter(None, (self.progress.app.get("model"), *answers)))

    def save(self) -> None:
        self._note.write(self.progress)

    @contextmanager
    def changing(self) -> Generator[None]:
        """Save the changes that the block makes to the progress. If it or the saving fails, they are taken back."""
        before = dict(self.progress)
        try:
            yield
            self.save()
        except Exception:
            for name, value in before.items():
                setattr(self.progress, name, value)
            raise

    @contextmanager
    def taking_defaults(self) -> Generator[None]:
        """Ask nothing within the block, since the user is not looking at the terminal."""
        before, self.yes, self.interactive = (self.yes, self.interactive), True, False
        try:
            yield
        finally:
            self.yes, self.interactive = before

    def ask(self, name: str, text: str, default: str, read: Callable[[str], T], choices: tuple[str, ...] = ()) -> T:
        """The answer from its flag, from an earlier sitting or from the user. It is kept once `read` accepts it."""
        stated = self._flag(name)
        question = Question(text, f"--{name.replace('_', '-')}", default, choices)
        known = self.progress.answers.pop(name, None)
        if stated is not None:
            known = stated
        while True:
            answer = (self.console.ask(question, self.yes) if known is None else known).strip()
            try:
                value = read(answer)
            except BadInput as error:
                if isinstance(error, Unanswered):  # The answer is good, and has led to a further question.
                    self.progress.answers[name] = answer
                self.save()
                if stated is not None or not self.interactive:
                    raise
                refuse(self.console, error)
                known = None
                continue
            if known is None and self.yes and name in ("source", "app"):
                self.console.say(f"Taking {question.flag} {answer}.")
            self.progress.answers[name] = answer
            self.save()
            return value

    def choose(self, name: str, text: str, *choices: str) -> str:
        """Ask for one of the choices. The first is the default."""
        return self.ask(name, text, choices[0], str, choices)

    def asks(self, name: str) -> bool:
        """Whether this question is still open, so that what leads up to it is worth saying."""
        return getattr(self.given, name) is None and name not in self.progress.answers

    def stated(self, name: str) -> str | None:
        """The value of a flag that has no question, from this sitting or an earlier one."""
        if (value := self._flag(name)) is not None:
            self.progress.answers[name] = value
        return self.progress.answers.get(name)

    def needs_menu(self, name: str) -> bool:
        """Whether this question is open, or its flag may pick by number from the menu of an earlier sitting."""
        return self.asks(name) or any(map(str.isdecimal, re.findall(r"[^\s,']+", self._flag(name) or "")))

    def _flag(self, name: str) -> str | None:
        value: list[str] | str | float | None = getattr(self.given, name)
        return None if value is None else shlex.join(value) if isinstance(value, list) else str(value)

    def forget(self, *names: str) -> None:
        for name in names:
            self.progress.answers.pop(name, None)
        self.save()

    def keep_local(self, *names: str, why: str = "") -> None:
        """Call this before writing the sources' text to files. `why` is another reason to keep them out of git."""
        retention, private = self.progress.answers.get("retention"), self.progress.private
        if self.given.retention == "commit" or (retention == "commit" and private):  # Neither is a default.
            return
        if why := private or why or "you chose to keep the cases local" * (retention == "local"):
            keep_out_of_git(self.folder, names, why, " or pass --retention commit")

    def free_name(self, role: str, name: str) -> str:
        """The name that our file with this role has, or else one like `name` that none of the user's files has."""
        stem, suffix = Path(name).stem, Path(name).suffix
        stem = f"{self.given.name}-{stem}" if self.given.name else stem
        names = (f"{stem}{f'-{number}' if number > 1 else ''}{suffix}" for number in range(1, 10_000))
        return self.progress.files.get(role) or next(one for one in names if not (self.folder / one).exists())

    def write(self, role: str, name: str, text: str) -> str:
        """Create a file of text from the sources, or find the one that an earlier sitting created. Returns its name."""
        path = self.folder / (name := self.free_name(role, name))
        if path.exists() and path.read_bytes() != text.encode():
            del self.progress.files[role]
            return self.write(role, name, text)
        self.keep_local(name)
        self.progress.files[role] = name
        self.save()
        if not path.exists():
            with path.open("xb") as file:
                file.write(text.encode())
        return name


def refuse(console: Console, error: BadInput) -> None:
    """Say why an answer was not taken. What may quote a case is kept from the Prefect UI."""
    (console.say if isinstance(error, BadData) else console.tell)(str(error))
    if error.detail:
        console.say(error.detail)


def menu(options: Sequence[tuple[str, str]]) -> str:
    width = max((len(name) for name, _ in options), default=0)
    return "\n".join(f"  {n}. {name.ljust(width)}  {note}".rstrip() for n, (name, note) in enumerate(options, 1))


def picked(word: str, options: Sequence[tuple[str, str]]) -> str:
    """The option that a number stands for, or any other word as it is."""
    return options[int(word) - 1][0] if word.isdecimal() and 1 <= int(word) <= len(options) else word
