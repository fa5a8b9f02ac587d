"""An app that is Claude Code itself, with the project's instructions, skills and plugins."""

import json
import os
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from evalclimb.apps.claude_code.agent import CONFIG, MEMORY_FILES, rule
from evalclimb.apps.claude_code.project import AgentProject
from evalclimb.apps.conversation.dialogue import Dialogue
from evalclimb.apps.isolation.environment import joined
from evalclimb.apps.isolation.hosting import AppHost, Lease
from evalclimb.apps.isolation.processes import Launch
from evalclimb.apps.isolation.workspaces.snapshot import Snapshot
from evalclimb.apps.isolation.workspaces.variant_files import VariantFiles
from evalclimb.apps.isolation.workspaces.workspace import Workspace, attached_at
from evalclimb.apps.metered import with_calls
from evalclimb.apps.skills import SKILL_FILE, skill_name
from evalclimb.core.errors import BadInput
from evalclimb.core.eval import Eval
from evalclimb.core.messages.transcript import case_turns, message_of
from evalclimb.core.protocols import Model
from evalclimb.core.records import Answer, AppInput, Case, Input, Json, Variant
from evalclimb.core.text import as_text, to_json
from evalclimb.providers import has_prefix


class ClaudeCodeApp:
    def __init__(self, eval: Eval, variant: Variant) -> None:
        self._eval, self._project = eval, AgentProject(eval)
        own = self._project.settings.model
        self._model = variant.api.model or own
        # On its own model, a subagent or skill that names another one keeps it.
        is_own = self._model == own and not has_prefix(own)
        overrides = variant.api.model_copy(update={"model": None}) if is_own else variant.api
        self._host = AppHost(eval, variant, [], overrides, self._lay_out)

    async def answer(self, given: AppInput, model: Model) -> Answer:
        turns = prompts_of(given.input) or []
        turns[0] = _naming_attachments(turns[0], given)
        async with self._host.lease(given.files, model, given.attachments) as lease:
            answer = await self._run_turns(lease, turns)
        return replace(_with_relative_paths(with_calls(answer, lease.session), lease), files=lease.files)

    async def converse(self, given: AppInput, model: Model, dialogue: Dialogue) -> Answer:
        """Each turn continues the session that the first one began, in the same workspace."""
        async with self._host.lease(given.files, model, given.attachments) as lease:

            async def turn(said: list[Json]) -> Answer:
                text, since, is_first = said[-1]["content"], len(lease.session.calls), len(said) == 1
                if is_first:
                    text = _naming_attachments(f"{as_text(given.input)}\n\n{text}" if given.input else text, given)
                answer = await self._run(lease, text, [] if is_first else ["--continue"])
                return _with_relative_paths(with_calls(answer, lease.session, since), lease)

            answer = await dialogue.run(turn)
        return replace(answer, files=lease.files)

    async def close(self) -> None:
        await self._host.close()

    async def _run_turns(self, lease: Lease, turns: list[str]) -> Answer:
        answer, began = Answer(""), time.perf_counter()
        for number, text in enumerate(turns):
            session = ["--continue"] if number else [] if turns[1:] else ["--no-session-persistence"]
            if (answer := await self._run(lease, text, session)).status != "ok":
                break
        self._host.pool.note_call(time.perf_counter() - began)
        return answer

    async def _run(self, lease: Lease, text: str, options: list[str]) -> Answer:
        return self._project.agent.answer_of(await lease.worker.run(self._launch(lease.workspace, options), text))

    def _launch(self, workspace: Workspace, options: list[str]) -> Launch:
        project, files = self._project, self._host.files
        allowed = ["Skill", rule("Edit", workspace.home), *project.settings.allowed_tools]
        argv = [*project.agent.command(self._model, workspace.top, allowed), "--setting-sources=user,project", *options]
        for option, paths in (("--plugin-dir", project.plugins), ("--mcp-config", project.mcp)):
            argv += (f"{option}={there}" for path in paths if (there := files.relocate(path, workspace)).exists())
        launch = files.launch(argv, workspace)
        env = project.agent.environment(self._model, workspace.top, launch.env)
        named = {name: launch.env[name] for name in self._eval.settings.app.env}
        return replace(launch, env=env | workspace.environment | named)

    def _lay_out(self, eval: Eval, variant: Variant, snapshot: Snapshot) -> VariantFiles:
        """The variant's files, with the agent's folder to start in, and the skills of its new home."""
        files = VariantFiles(eval, variant, snapshot)
        blueprint, top = files.blueprint, files.name_of(snapshot.root)
        paths = [joined(snapshot.root, os.path.relpath(x, top)) for x in blueprint.files if x.endswith(SKILL_FILE)]
        editable = {joined(snapshot.home, name) for name in variant.files}
        # What stands beside the project is linked above it, where the agent would take it for instructions.
        links = {name: target for name, target in blueprint.links.items() if name not in MEMORY_FILES}
        for folder in self._project.skills_to_install(paths, editable):
            text = blueprint.files[files.name_of(folder / SKILL_FILE)].read_text("utf-8", "replace")
            name = skill_name(text, folder.name)
            links[f"{CONFIG}/skills/{name.replace('/', '-').lstrip('.')}"] = Path("../..", files.name_of(folder))
        files.blueprint = replace(blueprint, home=files.name_of(self._project.start), links=links)
        return files


def _naming_attachments(text: str, given: AppInput) -> str:
    unnamed = [name for name in map(attached_at, given.attachments) if name not in text]
    return f"{text}\n\nAttached, in the working directory: {', '.join(unnamed)}" if unnamed else text


def _with_relative_paths(answer: Answer, lease: Lease) -> Answer:
    """Its tools take absolute paths, which differ from one workspace to the next."""
    home = f"{lease.workspace.home}/"
    calls = json.loads(to_json(answer.tool_calls).replace(to_json(home)[1:-1], ""))
    return replace(answer, output=answer.output.replace(home, ""), tool_calls=tuple(calls))


def prompts_of(given: Input) -> list[str] | None:
    """What the user types, turn by turn. None for a conversation that holds anything but the user's text."""
    turns, rest = case_turns(given)
    messages = [message_of(turn) for turn in turns]
    if any(one.role != "user" or any(block.get("type") != "text" for block in one.content) for one in messages):
        return None
    first, *later = [one.said for one in messages] or [""]
    return ["\n\n".join(filter(None, ("" if rest is None else as_text(rest), first))), *later]


def check_cases(cases: Iterable[Case]) -> None:
    for case in cases:
        if prompts_of(case.input) is None:
            raise BadInput(
                f"Case `{case.id}` holds messages that are not the user's text, which Claude Code cannot be given. "
                'Write its input as text, or as `{"turns": ["...", "..."]}`, and its files as `attachments`.'
            )
