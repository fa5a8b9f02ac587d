"""What stays fixed through a climb, and the choice of its next step.

Proposals and triages are saved in the climb's history as they are made. The search is a pure function of those and of
stored trials. So replaying the history resumes a killed run, and grades every variant again after a fix to the eval.
"""

from collections.abc import Sequence

from evalclimb.climb.history import Proposed, Triaged
from evalclimb.climb.search.design import Rules
from evalclimb.climb.search.search import Judgement, Search
from evalclimb.climb.state import ClimbState, SearchStep
from evalclimb.climb.surfaces import planner_of, read_references, surfaces_of
from evalclimb.core.records import Split, Trial
from evalclimb.core.results import Level
from evalclimb.core.text import plural

from ..runtime.run import OpenRun, Ref, run_by_id
from .trial_source import StoredTrials

OUT_OF_BUDGET = "The budget had only enough left for the verdict."
_VERDICT_HEADROOM = 1.25
"""Fresh trials may cost more than the search's did."""


class Climb:
    """A climb's splits, rules and history. What its rounds have come to is in a `ClimbState`."""

    def __init__(self, run: OpenRun) -> None:
        eval, baseline, splits = run.eval, run.subject.baseline, run.store.notes.splits(run.id).read()
        self.run, self.settings = run, eval.settings.hillclimb
        self.splits: list[Split] = [splits[case.id] for case in eval.cases]
        self.surfaces, self.planner = surfaces_of(eval, baseline), planner_of(eval, baseline)
        self.references = read_references(eval)
        self.history = run.store.notes.history(run.id).read()
        self.source = StoredTrials(run.executor)
        self.search = self._new_search()
        """The search where the last step left it. `search_at` gives it for a state."""
        self._steps: Sequence[SearchStep] | None = ()
        """The steps that the search has taken. None when it was stopped in the middle of one."""
        self.most_rounds = self.settings.rounds or self.search.rounds

    def _new_search(self) -> Search:
        eval, climb = self.run.eval, self.settings
        rules = Rules(climb.goal, eval.settings.repeats, climb.min_gain, climb.margin, eval.settings.seed)
        return Search(self.source, self.run.subject.baseline.id, eval.cases, self.splits, rules)

    def begin(self) -> Level:
        """Run the baseline on the train and test cases."""
        if self._steps != ():
            self.search = self._new_search()
        self._steps = None
        level = self.search.start()
        self._steps = (self.run.subject.baseline.id,)
        return level

    def search_at(self, state: ClimbState) -> Search:
        """The search after the state's steps. Steps that it has to take again use stored trials, and cost nothing."""
        steps = state.search_steps
        if not self._steps or steps[: len(self._steps)] != self._steps:
            self.begin()
        taken, self._steps = len(self._steps or ()), None
        for step in steps[taken:]:
            _ = self.search.attempt(step) if isinstance(step, str) else self.search.set_aside(step)
        self._steps = steps
        return self.search

    def race(self, state: ClimbState, variant: str) -> Judgement:
        """Race a variant against the best one. The variant is then the next of the search's steps."""
        search, self._steps = self.search_at(state), None
        self.source.label = f"round {len(state.rounds) + 1}"
        with self.source.before_each(lambda: self.keep_back(state.best, variant)):
            judged = search.attempt(variant)
        self._steps = (*state.search_steps, variant)
        return judged

    def setting_aside(self, state: ClimbState) -> ClimbState:
        """Tell the search which failures are not the app's fault. That also ends a stall."""
        numbers = tuple(number for number, case in enumerate(self.run.eval.cases) if case.id in state.aside)
        return state.changed(search_steps=(*state.search_steps, numbers))

    def keep_back(self, *candidates: str) -> None:
        """Hold back what the verdict would cost for the dearest of these variants. With none, hold back nothing."""
        if budget := self.run.context.budget:
            costs = self.source.mean_by_variant(lambda trial: (trial.cost_usd or 0) + trial.judge_usd)
            final = max((costs.get(variant, 0) for variant in candidates), default=0)
            each = (costs.get(self.run.subject.baseline.id, 0) + final) / 2
            budget.keep_back = self.search.verdict_trials * each * _VERDICT_HEADROOM if candidates else 0

    def record(self, *events: Proposed | Triaged) -> None:
        self.history.events.extend(events)
        self.run.store.notes.history(self.run.id).write(self.history)

    def recorded(self, state: ClimbState) -> Proposed | Triaged | None:
        """The next event, if the history holds one that the state has not played yet."""
        return next(iter(self.history.events[state.played :]), None)

    def trials(self, variant: str, split: Split) -> list[Trial]:
        used = self.run.executor.used.items()
        return [trial for slot, trial in used if trial.variant == variant and self.splits[slot.case] == split]

    def hand_on(self, state: ClimbState) -> Ref[ClimbState]:
        """End a task with this state, having worked out what comes next. That calls no model."""
        return self.run.ref(state if state.stopped else self._with_next_step(state))

    def _with_next_step(self, state: ClimbState) -> ClimbState:
        if event := self.recorded(state):
            return state.changed(move=None, triage_next=isinstance(event, Triaged))
        search, left, move = self.search_at(state), self.most_rounds - len(state.told), None
        no_more = state.no_more_proposals or search.finished or self._nothing_to_show(state)
        if left > 0 and not search.finished:
            api = self.run.executor.variant(state.best).api
            move = self.planner.next(api, state.tried, bool(no_more) or left == 1)
            move = move or self.planner.next(api, state.tried, bool(no_more))
        if move is None:
            aside = ", not counting triage" if len(state.rounds) > len(state.told) else ""
            used = f"The limit of {plural(self.most_rounds, 'round')} is reached{aside}." if left <= 0 else None
            return state.changed(stopped=no_more or used or "No cheaper or faster setting is left to try.")
        stalled = move.phase == "prompt" and search.stalled
        last = [event for event in self.history.triages if not event.audit][-1:]
        if stalled and not state.out_of_ideas and any(e.incumbent == state.best and not e.fixed for e in last):
            return self._with_next_step(self.setting_aside(state))  # The same failures would get the same findings.
        return state.changed(move=move, triage_next=stalled or state.out_of_ideas or not self.history.events)

    def _nothing_to_show(self, state: ClimbState) -> str | None:
        """Under a cost or latency goal, where the search goes on at any score, the prompt rounds are for quality."""
        if self.settings.goal == "quality" or any((one.score or 0) < 1 for one in self.trials(state.best, "test")):
            return None
        return "No setting is left to try, and every test case passes, so no patch could show a gain on them."


def climb_by_id(run_id: str) -> Climb:
    return run_by_id(run_id).once(Climb)
