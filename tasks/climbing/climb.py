"""What stays fixed through a climb, and the choice of its next step.

Proposals and triages are saved in the climb's history as they are made. The search is a pure function of those and of
stored trials. So replaying the history resumes a killed run, and grades every variant again after a fix to the eval.
"""

import asyncio
import threading
from collections.abc import Sequence

import numpy as np

from evalclimb.climb.history import Event, Opened, Proposed, Triaged
from evalclimb.climb.moves import Move
from evalclimb.climb.search.design import Rules
from evalclimb.climb.search.opening import Opening
from evalclimb.climb.search.search import Judgement, Search
from evalclimb.climb.state import ClimbState, Raced, SearchStep, SetAside
from evalclimb.climb.surfaces import planner_of, read_references, surfaces_of
from evalclimb.climb.targets import require_metrics, with_targets
from evalclimb.core.errors import BudgetSpent, Outage
from evalclimb.core.records import Split, Trial
from evalclimb.core.results import Level
from evalclimb.core.text import plural

from ...storage.runs import save_splits
from ...storage.trials import judged_inputs
from ..runtime.run import OpenRun, Ref, run_by_id
from .trial_source import StoredTrials

OUT_OF_BUDGET = "The budget had only enough left for the verdict."
_VERDICT_HEADROOM = 1.25
"""Fresh trials may cost more than the search's did."""
_NEXT = {Proposed: "round", Triaged: "triage", Opened: "opening"}


class Climb:
    """A climb's splits, rules and history. What its rounds have come to is in a `ClimbState`."""

    def __init__(self, run: OpenRun) -> None:
        eval, baseline = run.eval, run.subject.baseline
        self.run, self.settings = run, eval.settings.hillclimb
        self.history, self._writing = run.store.notes.history(run.id).read(), threading.Lock()
        first = self.history.first_splits(run.store.notes.splits(run.id).read())
        self._first_splits: list[Split] = [first[case.id] for case in eval.cases]
        self.splits = list(self._first_splits)
        """Each case's split, with the cases that have been opened so far."""
        self.surfaces, self.planner = surfaces_of(eval, baseline), planner_of(eval, baseline)
        self.references = read_references(eval)
        self.rules = self._rules()
        self.source = StoredTrials(run.executor, self.rules.metric)
        self.proposing: list[asyncio.Task[None]] = []
        """The proposals that are being written."""
        self.search = self._new_search()
        """The search where the last step left it. `search_at` gives it for a state."""
        self._steps: Sequence[SearchStep] | None = None
        """The steps that the search has taken. None before its start, and when it was stopped in the middle of one."""
        self.most_rounds = self.search.rounds

    def _rules(self) -> Rules:
        eval, climb = self.run.eval, self.settings
        repeats, seed = eval.settings.repeats, eval.settings.seed
        rules = Rules(climb.goal, repeats, climb.min_gain, climb.margin, seed, climb.most_at_once, rounds=climb.rounds)
        return with_targets(rules, climb, self.run.executor.grader)

    def _new_search(self) -> Search:
        return Search(self.source, self.run.subject.baseline.id, self.run.eval.cases, self._first_splits, self.rules)

    def begin(self) -> Level:
        """Run the baseline on the train and test cases, and the result of the climb that this one continues."""
        self.search, self._steps = self._new_search(), None
        level = self.search.start(lambda: require_metrics(self.rules, list(self.run.executor.used.values())))
        if earlier := self.history.earlier:
            self.search.go_on_from(earlier.result.final_variant, earlier.ending.gates, earlier.ending.most_held)
        self._steps = ()
        return level

    def search_at(self, state: ClimbState) -> Search:
        """The search after the state's steps. Steps that it has to take again use stored trials, and cost nothing."""
        steps = state.search_steps
        if self._steps is None or steps[: len(self._steps)] != self._steps:
            self.begin()
        taken, self._steps = len(self._steps or ()), None
        for step in steps[taken:]:
            match step:
                case Raced():
                    self.search.race(step.variants)
                case SetAside():
                    self.search.set_aside(step.cases)
                case Opening():
                    self.search.open(step)
        self._steps = steps
        return self.search

    def race(self, state: ClimbState, step: Raced) -> list[Judgement]:
        """Race variants against the best one. That is then the next of the search's steps."""
        search, self._steps = self.search_at(state), None
        self.source.label = f"round {len(state.rounds) + 1}"
        with self.source.before_each(lambda: self.keep_back(state.best, *step.variants)):
            judged = search.race(step.variants)
        self._steps = (*state.search_steps, step)
        return judged

    def setting_aside(self, state: ClimbState) -> ClimbState:
        """Tell the search which failures are not the app's fault. That also ends a stall."""
        cases = self.run.eval.cases
        return state.after_step(SetAside(tuple(number for number, case in enumerate(cases) if case.id in state.aside)))

    def opening(self, state: ClimbState) -> Opening | None:
        """The cases to open before the next round, if any."""
        search = self.search_at(state)
        if self.rounds_left(state) <= 0 or state.no_more_proposals or not search.opening():
            return None
        used = self.run.once(_judged_before)
        return search.opening(np.array([case.input_key in used for case in self.run.eval.cases]))

    def move(self, event: Opened) -> Opening:
        """Give the event's cases their new split, here and in the store, which must know before anyone reads them."""
        cases, moved = self.run.eval.cases, set(event.cases)
        numbers = tuple(
            n for n, case in enumerate(cases) if case.id in moved and self.splits[n] in (event.was, event.now)
        )
        save_splits(self.run.store, {cases[number].input_key: event.now for number in numbers})
        for number in numbers:
            self.splits[number] = event.now
        names = (case.id for case in self.run.eval.cases)
        self.run.store.notes.splits(self.run.id).write(dict(zip(names, self.splits, strict=True)))
        return Opening(numbers, event.was, event.now)

    def shown(self, until: Proposed) -> set[str]:
        train = [case.id for case, split in zip(self.run.eval.cases, self.splits, strict=True) if split == "train"]
        return self.history.shown(train, until)

    def keep_back(self, *candidates: str) -> None:
        """Hold back what the verdict would cost for the dearest of these variants. With none, hold back nothing."""
        if budget := self.run.context.budget:
            costs = self.source.mean_by_variant(
                lambda trial: (trial.cost_usd or 0) + trial.judge_usd + (trial.user_usd or 0)
            )
            final = max((costs.get(variant, 0) for variant in candidates), default=0)
            each = (costs.get(self.run.subject.baseline.id, 0) + final) / 2
            budget.keep_back = self.search.verdict_trials * each * _VERDICT_HEADROOM if candidates else 0

    def record(self, *events: Event) -> None:
        with self._writing:
            self.history.events.extend(events)
            self.run.store.notes.history(self.run.id).write(self.history)

    def recorded(self, state: ClimbState) -> Event | None:
        """The next event, if the history holds one that the state has not played yet."""
        return next(iter(self.history.events[state.played :]), None)

    def add_ahead(self, event: Proposed) -> None:
        """Save a finished proposal. Any thread may call this."""
        self.history.ahead.append(event)
        self.record()

    @property
    def has_proposals_ahead(self) -> bool:
        return bool(self.proposing or self.history.ahead)

    def await_proposals(self, asked_ahead: bool = False) -> None:
        """Wait for those being written.

        An outage or a spent budget is passed over if it is old news, or if some were made. The next call will meet it.
        """

        async def outcomes() -> list[BaseException | None]:
            return await asyncio.gather(*self.proposing, return_exceptions=True)

        errors, self.proposing = list(filter(None, self.run.context.wait(outcomes))), []
        for error in errors:
            self.run.context.provider_failed |= isinstance(error, Outage)
            if not ((asked_ahead or self.history.ahead) and isinstance(error, Outage | BudgetSpent)):
                raise error

    def take_ahead(self) -> list[Proposed]:
        """Make the finished proposals the next events of the history."""
        batch, self.history.ahead = self.history.ahead, []
        for event in batch[1:]:
            event.follows = True
        self.record(*batch)
        return batch

    def trials(self, variant: str, split: Split) -> list[Trial]:
        used = self.run.executor.used.items()
        return [trial for slot, trial in used if trial.variant == variant and self.splits[slot.case] == split]

    def fails(self, trial: Trial) -> bool:
        """Whether the trial has no grade, or falls short on the target. It cannot on one that does not apply to it."""
        value = trial.counted_for(self.rules.metric)
        return trial.score is None or (value is not None and value < 1)

    def hand_on(self, state: ClimbState) -> Ref[ClimbState]:
        """End a task with this state, having worked out what comes next. That calls no model."""
        return self.run.ref(state if state.stopped else self._with_next_step(state))

    def rounds_left(self, state: ClimbState) -> int:
        return self.most_rounds - (len(state.told) - state.earlier_patches) - len(state.waiting)

    def next_move(self, state: ClimbState) -> Move | None:
        """What a further round would try. None when there is to be none."""
        left = self.rounds_left(state)
        if left <= 0 or self.search_at(state).finished:
            return None
        api, done = self.run.executor.variant(state.best).api, bool(self._why_no_proposals(state))
        return self.planner.next(api, state.tried, done or left == 1) or self.planner.next(api, state.tried, done)

    def _why_no_proposals(self, state: ClimbState) -> str | None:
        search = self.search_at(state)
        return state.no_more_proposals or search.finished or search.pace.stopped_paying or self._nothing_to_show(state)

    def _with_next_step(self, state: ClimbState) -> ClimbState:
        if state.waiting:
            return state.changed(move=None, next="round")
        if event := self.recorded(state):
            return state.changed(move=None, next=_NEXT[type(event)])
        if self.opening(state):
            return state.changed(move=None, next="opening")
        search, move = self.search_at(state), self.next_move(state)
        if move is None and self.has_proposals_ahead:
            return state.changed(move=None, next="round")
        unseen = self.settings.triage_model and state.triaged != state.best
        if move is None and search.pace.stopped_paying and unseen and not search.finished:
            return state.changed(move=None, next="triage")  # The eval may be at fault.
        if move is None:
            aside = ", not counting triage" if len(state.rounds) > len(state.told) else ""
            limit = plural(self.most_rounds, "further round" if self.history.earlier else "round")
            used = f"The limit of {limit} is reached{aside}."
            other = used if self.rounds_left(state) <= 0 else "No cheaper or faster setting is left to try."
            return state.changed(stopped=self._why_no_proposals(state) or other)
        stalled = move.phase == "prompt" and search.stalled
        last = [event for event in self.history.triages if not event.audit][-1:]
        if stalled and not state.out_of_ideas and any(e.incumbent == state.best and not e.fixed for e in last):
            return self._with_next_step(self.setting_aside(state))  # The same failures would get the same findings.
        triage = stalled or state.out_of_ideas or state.before_round_one
        return state.changed(move=move, next="triage" if triage else "round")

    def _nothing_to_show(self, state: ClimbState) -> str | None:
        """Under a cost or latency goal, where the search goes on at any score, the prompt rounds are for quality."""
        if self.settings.goal == "quality" or any(map(self.fails, self.trials(state.best, "test"))):
            return None
        return "No setting is left to try, and every test case passes, so no patch could show a gain on them."


def _judged_before(run: OpenRun) -> set[str]:
    return judged_inputs(run.store)


def climb_by_id(run_id: str) -> Climb:
    return run_by_id(run_id).once(Climb)
