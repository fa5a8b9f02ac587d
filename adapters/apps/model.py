"""An app that is a prompt and a model."""

from ...core.protocols import Model
from ...core.records import Answer, AppInput, Call, Eval, Json, Variant
from ...core.requests import apply, cached
from .files import name_in
from .prompting import Prompt


class ModelApp:
    def __init__(self, eval: Eval, variant: Variant) -> None:
        app = eval.settings.app
        system, user = (
            variant.files.get(name_in(eval, name), "").removeprefix("\ufeff") if name else None
            for name in (app.system_prompt, app.user_prompt)
        )
        self.prompt = Prompt(system or "", user)
        self._cache = True if variant.api.cache is None else variant.api.cache
        shape = {"output_config": {"format": {"type": "json_schema", "schema": app.output_schema}}}
        self._request = apply(variant.api, shape if app.output_schema else {})

    async def answer(self, given: AppInput, model: Model) -> Answer:
        extra, messages, _ = self.prompt.conversation(given.input)
        call = await model.send({**self._request, **self._system(given, extra), "messages": messages})
        return _answer(call)

    async def close(self) -> None:
        return

    def _system(self, given: AppInput, extra: list[str]) -> Json:
        template = self.prompt.system
        text = template.fill(self.prompt.values(given.input)) if template.names else template.text
        blocks = [{"type": "text", "text": text}] if text.strip() else []
        if blocks and self._cache:
            blocks = cached(blocks, self._cache)
        blocks += [{"type": "text", "text": more} for more in extra if more.strip()]
        return {"system": blocks} if blocks else {}


def _answer(call: Call) -> Answer:
    status = call.status
    if status == "truncated":
        return Answer(call.text, status, "The reply was cut off. Raise `max_tokens`.", "app")
    if status == "error":
        return Answer(call.text, status, f"The reply stopped on `{call.response.get('stop_reason')}`.", "provider")
    return Answer(call.text, status)
