"""A review that waits in a thread or on a terminal, and the browser tabs in which a user works on it."""

import json
import os
import pty
import re
import signal
import subprocess
import threading
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from queue import Queue

from playwright.sync_api import expect

from evalclimb.core.errors import Unfinished
from evalclimb.datasets.draft import Draft
from evalclimb.tasks.interview.case_review import CaseReview
from evalclimb.tasks.interview.reviewing.converse import converse
from evalclimb.tasks.runtime.console import Console, Question, use_console
from support import browser as checks
from support.evals import COMMAND
from support.interview import LEAVE

PATIENCE = 120
expect.set_options(timeout=PATIENCE * 250)


def address_in(opener):
    return re.search(r'href="([^"]+)"', opener.read_text())[1]


class _Prompt(Console):
    attended = True

    def __init__(self):
        self.asked, self.told = Queue(), []

    def say(self, text):
        self.told.append(text)

    def answer(self, question):
        self.asked.put((question, typed := Future()))
        done, _ = wait([typed, question.settled], return_when=FIRST_COMPLETED)
        if (line := done.pop().result()) is LEAVE:
            raise Unfinished("interrupted")
        return line


class Waiting:
    """A review of cases that waits in a thread. `draft` is what it last saved, read back from JSON."""

    def __init__(self, folder, draft):
        self.console, self.draft, self.approved, self.failure = _Prompt(), draft, False, None
        self.review = CaseReview(folder / "review.html", "app", draft, self._save)
        self.thread = threading.Thread(target=self._run, daemon=True)

    def _save(self, draft, approved):
        if self.failure:
            raise self.failure
        self.draft = Draft.model_validate(json.loads(json.dumps(draft.model_dump(mode="json"))))
        self.approved = approved

    def _run(self):
        with use_console(self.console), suppress(Unfinished):
            converse(self.review, Question("Approve?", "--review", "approve"), None, False)
        self.console.asked.put((None, None))

    def __enter__(self):
        self.thread.start()
        self.question, self._typed = self.console.asked.get(timeout=PATIENCE)
        self.address = address_in(self.question.page)
        return self

    def type(self, line):
        """Answer at the prompt, and wait until the review has dealt with it."""
        self._typed.set_result(line)
        self.question, self._typed = self.console.asked.get(timeout=PATIENCE)

    def __exit__(self, *error):
        if self._typed:
            self.type(LEAVE)
        self.thread.join(PATIENCE)


class AtTerminal:
    """The real command on a pseudo-terminal."""

    def __init__(self, *arguments, cwd):
        self._keys, theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.process = subprocess.Popen([COMMAND, *arguments], cwd=cwd, env=os.environ | {"COLUMNS": "200"}, **streams)
        os.close(theirs)
        self.screen, self._read = "", 0
        threading.Thread(target=self._drain, daemon=True).start()

    def _drain(self):
        with suppress(OSError):
            while more := os.read(self._keys, 65536):
                self.screen += more.decode(errors="replace")

    def sees(self, pattern):
        """Wait for the next text that matches."""
        deadline = time.monotonic() + PATIENCE
        while not (found := re.compile(pattern).search(self.screen, self._read)):
            assert time.monotonic() < deadline, self.screen
            time.sleep(0.05)
        self._read = found.end()
        return found

    def address(self):
        return self.sees(r"(http://127\.0\.0\.1:\d+/[\w-]{43}/)")[1]

    def type(self, keys):
        os.write(self._keys, keys.encode())

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(PATIENCE)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.process.poll() is None:
            self.interrupt()
        os.close(self._keys)


@contextmanager
def tab(browser, address, **options):
    """A tab on the review. It leaves a page when asked whether to, and fails on a script error or another dialog."""
    context, faults = browser.new_context(**options), []
    page = context.new_page()
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: (dialog.type == "beforeunload" or faults.append(dialog.message), dialog.accept()))
    page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    page.goto(address)
    expect(page.locator("#status")).to_have_text("All changes are saved.")
    try:
        yield page
    finally:
        context.close()
    assert not faults


def row(page, number):
    return page.locator(f"li.case[data-number='{number}']")


def saved(page):
    expect(page.locator("#status")).to_have_text("All changes are saved.")


def check_looks(page, shows):
    """What `check_page` asks of a file, for a live page: text as text, named controls, contrast and a phone's width."""
    checks._check_text(page, shows)
    checks._check_keyboard(page)
    checks._check_contrast(page)
    checks._check_phone(page)
