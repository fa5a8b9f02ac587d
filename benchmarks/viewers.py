"""One run of 1,000 GSM8K problems, in a report and in Inspect's viewer: the time to find and read its failures.

    python benchmarks/viewers.py example_model_solutions.jsonl PEERS_FOLDER/python/bin/inspect

The file is in openai/grade-school-math. Both tools grade the same recorded answers. Inspect's server is up before the
clock starts, and its filters are pasted in whole, so neither start-up nor typing counts against it.
"""

import argparse
import json
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from playwright.sync_api import Page, sync_playwright

CASES, STEPS, TRIES = 1000, 20, 5
WORD = "pencils"
EVAL = 'cases: cases.jsonl\napp: {recorded: cases.jsonl}\ngrader: {type: number, after: "A:"}\n'
INSPECT_TASK = Path(__file__).with_name("runner") / "peers" / "inspect_recorded.py"
# Only letters are compared, since Inspect draws an answer as Markdown.
SHOWS = """([where, text]) => {
    const letters = (words) => words.replace(/[^a-z]/gi, "");
    return letters(document.querySelector(where)?.innerText ?? "").includes(letters(text).slice(-60));
}"""


class Problem(NamedTuple):
    id: str
    input: str
    expected: str
    output: str
    right: bool


class Report:
    """The controls of evalclimb's report."""

    transcript, next_key = "#case-body", "j"

    def __init__(self, page: Page, address: str) -> None:
        self.page, self.address = page, address

    def wait_for_count(self, cases: int) -> None:
        self.page.locator("#case-count", has_text=f"{cases:,} ").wait_for()

    def show_failures(self) -> None:
        self.page.get_by_role("link", name="Failing").first.click()

    def search_failures(self, word: str) -> None:
        self.page.get_by_role("searchbox").fill(word)

    def close_case(self) -> None:
        self.page.keyboard.press("Escape")


class InspectViewer(Report):
    """The same controls in Inspect's viewer."""

    transcript, next_key = "body", "ArrowRight"

    def wait_for_count(self, cases: int) -> None:
        self.page.get_by_role("status").filter(has_text=f"{cases} rows").wait_for(state="attached")

    def show_failures(self) -> None:
        self.page.get_by_role("textbox").fill('match == "I"')

    def search_failures(self, word: str) -> None:
        self.page.get_by_role("textbox").fill(f'match == "I" and input_contains("{word}")')

    def close_case(self) -> None:
        self.page.get_by_role("link", name="Back").click()


def read_problems(path: Path) -> list[Problem]:
    problems = []
    for number, row in enumerate(map(json.loads, path.read_text().splitlines()[-CASES:])):
        answer, expected = row["175b_verification"], row["ground_truth"].rsplit("A: ", 1)[1]
        problems.append(Problem(f"q{number:04}", row["question"], expected, answer["solution"], answer["is_correct"]))
    return problems


def steps(viewer: Report, failures: list[Problem]) -> dict[str, Callable[[], None]]:
    """What a reader does, in order. Each step ends when the page shows what was asked for."""
    page = viewer.page

    def open_run() -> None:
        page.goto(viewer.address, wait_until="commit")
        viewer.wait_for_count(CASES)

    def list_failures() -> None:
        viewer.show_failures()
        viewer.wait_for_count(len(failures))

    def search() -> None:
        viewer.search_failures(WORD)
        viewer.wait_for_count(sum(WORD in problem.input for problem in failures))

    def read_first() -> None:
        page.get_by_text(failures[0].id, exact=True).first.click()
        page.wait_for_function(SHOWS, arg=[viewer.transcript, failures[0].output])

    def read_on() -> None:
        for problem in failures[1 : STEPS + 1]:
            page.keyboard.press(viewer.next_key)
            page.wait_for_function(SHOWS, arg=[viewer.transcript, problem.output])

    def go_back() -> None:
        viewer.close_case()
        viewer.wait_for_count(len(failures))

    return {
        "Open the run": open_run,
        "List the failures": list_failures,
        "Open the first failure": read_first,
        f"Step through {STEPS} more": read_on,
        "Return to the list": go_back,
        "Find the failures with a word": search,
    }


@contextmanager
def inspect_viewer(inspect: Path, folder: Path) -> Iterator[str]:
    shutil.copy(INSPECT_TASK, folder)
    subprocess.run([inspect, "eval", INSPECT_TASK.name, "--display", "none"], cwd=folder, check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([inspect, "view", "--port", str(port)], cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/#/logs/{next(folder.glob('logs/*.eval')).name}"
        finally:
            server.terminate()


def write_report(folder: Path) -> str:
    (folder / "eval.yaml").write_text(EVAL)
    command = [Path(sys.executable).with_name("evalclimb"), "baseline", "eval.yaml", "--json"]
    result = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE)
    return (folder / json.loads(result.stdout)["report"]).as_uri()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("solutions", type=Path)
    parser.add_argument("inspect", type=Path)
    arguments = parser.parse_args()
    problems = read_problems(arguments.solutions)
    failures = [problem for problem in problems if not problem.right]
    seconds: dict[str, dict[type, list[float]]] = {}
    with TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder = Path(scratch)
        (folder / "cases.jsonl").write_text("".join(json.dumps(one._asdict()) + "\n" for one in problems))
        ours, browser = write_report(folder), playwright.chromium.launch(executable_path=shutil.which("chromium"))
        with inspect_viewer(arguments.inspect.absolute(), folder) as theirs:
            for kind, address in [(Report, ours), (InspectViewer, theirs)] * TRIES:
                page = browser.new_page(viewport={"width": 1440, "height": 900})
                for name, step in steps(kind(page, address), failures).items():
                    start = time.perf_counter()
                    step()
                    seconds.setdefault(name, {}).setdefault(kind, []).append(time.perf_counter() - start)
                page.close()
    print("| Median seconds | evalclimb | Inspect |\n|---|---|---|")
    for name, tools in seconds.items():
        print(f"| {name} | {' | '.join(f'{median(tries):.2f}' for tries in tools.values())} |")


if __name__ == "__main__":
    main()
