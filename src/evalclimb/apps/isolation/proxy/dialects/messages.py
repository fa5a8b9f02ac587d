"""The Messages API as Bedrock's InvokeModel, Vertex and Foundry serve it."""

from collections.abc import Iterable, Mapping

from evalclimb.apps.isolation.proxy.dialects.dialect import Dialect, Stage
from evalclimb.apps.isolation.proxy.framing import server_sent
from evalclimb.core.records import Json
from evalclimb.core.settings.app import ApiSettings
from evalclimb.providers.streams import MessageStream, event_stream

_OF_THE_CLOUD = ("anthropic_version", "anthropic_beta", "stream", "model")


class Messages(Dialect):
    converses = True

    def request(self, own: Json) -> Json:
        return {name: value for name, value in own.items() if name not in _OF_THE_CLOUD}

    def message(self, reply: Json, headers: Mapping[str, str]) -> Json:
        return reply

    def gathered(self, events: list[Json]) -> Json:
        stream = MessageStream()
        list(stream.feed(b"".join(map(server_sent, events))))
        return stream.message()

    def stage(self, event: Json) -> Stage:
        kind = event.get("type")
        return "ending" if kind == "message_stop" else "opening" if kind in ("message_start", "ping") else "content"

    def overridden(self, own: Json, api: ApiSettings, before: Json, after: Json) -> Json:
        return self.request(after) | {name: own[name] for name in _OF_THE_CLOUD if name in own}

    def reply(self, message: Json, own: Json) -> Json:
        return message

    def events(self, message: Json, own: Json) -> Iterable[Json]:
        return (event for _, event in MessageStream().feed(event_stream(message)))

    def error_event(self, error: Json) -> Json:
        return {"type": "error", "error": error}
