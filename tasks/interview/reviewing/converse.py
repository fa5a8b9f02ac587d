"""The wait in a review: commands come from a flag, the prompt and the page until one of them ends it."""

from contextlib import ExitStack
from dataclasses import replace

from evalclimb.core.errors import BadInput
from evalclimb.datasets.review_commands import commands

from ...runtime.console import Console, Question, current_console
from ..progress import refuse
from .review import Review
from .sitting import FROM_PAGE, Sitting


def converse(review: Review, question: Question, given: str | None, yes: bool) -> None:
    """Take commands until they settle the matter. A flag's come first. Only a person who can answer gets a listener."""
    console = current_console()
    waits = console.attended and not yes
    try:
        ended = given is not None and review.obey(commands(given), "flag")
    finally:
        review.write_copy()
    if ended or not waits:
        console.tell(f"Read them here: {review.copy.as_uri()}")
    if ended:
        return
    if waits:
        _wait(review, question, console)
    else:
        review.obey(commands(console.ask(question, yes)), "flag")


def _wait(review: Review, question: Question, console: Console) -> None:
    from .listener import listening  # aiohttp is slow to import.

    sitting, opener = Sitting(review), review.copy.with_name("open.html")
    with ExitStack() as stack:
        stack.callback(sitting.write_copy)
        try:
            address = stack.enter_context(listening(sitting, opener))
        except OSError as error:
            console.tell(f"The page cannot be served ({error.strerror}), so use the commands.")
        else:
            question = replace(question, page=opener)
            console.say(f"\nReview them in your browser: {opener.as_uri()}")
            console.confide(f"  or paste this address there: {address}")
        console.tell(f"A copy to read: {review.copy.as_uri()}")
        while settled := sitting.next_question():
            try:
                if (line := console.ask(replace(question, settled=settled))) != FROM_PAGE:
                    sitting.typed(commands(line))
            except BadInput as error:
                refuse(console, error)
    if sitting.ended_in_page:
        console.say(f"In the page: {sitting.ended}")
