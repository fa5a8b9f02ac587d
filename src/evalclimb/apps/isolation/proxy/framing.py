"""How a stream's events are written: as server-sent events, or in the binary frames of AWS."""

import base64
import json
import struct
import zlib
from collections.abc import Iterator

from evalclimb.core.records import Json
from evalclimb.core.text import to_json

SERVER_SENT, AWS_FRAMES = "text/event-stream", "application/vnd.amazon.eventstream"
_PRELUDE, _CHECKSUM, _TEXT = 12, 4, 7
"""The bytes before a frame's headers and after its payload, and the type of a header whose value is text."""


def server_sent(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {to_json(event)}\n\n".encode()


def aws_frame(event: Json, wrapped: bool) -> bytes:
    """One frame. InvokeModel's events are `wrapped` in a chunk, and Converse's have their type as their only key."""
    if "error" in event:
        headers, payload = {":message-type": "exception", ":exception-type": "internalServerException"}, event["error"]
    else:
        event = {"chunk": {"bytes": base64.b64encode(to_json(event).encode()).decode()}} if wrapped else event
        ((kind, payload),) = event.items()
        headers = {":message-type": "event", ":event-type": kind}
    head = b"".join(
        struct.pack(f"!B{len(name)}sBH", len(name), name.encode(), _TEXT, len(value)) + value.encode()
        for name, value in (headers | {":content-type": "application/json"}).items()
    )
    body = head + to_json(payload).encode()
    lengths = struct.pack("!II", _PRELUDE + len(body) + _CHECKSUM, len(head))
    frame = lengths + struct.pack("!I", zlib.crc32(lengths)) + body
    return frame + struct.pack("!I", zlib.crc32(frame))


class AwsFrames:
    """Splits a Bedrock stream into its events. Unlike botocore's reader, it keeps each frame's bytes to pass on."""

    def __init__(self) -> None:
        self.rest = bytearray()

    def feed(self, chunk: bytes) -> Iterator[tuple[bytes, Json]]:
        self.rest += chunk
        while len(self.rest) >= _PRELUDE and len(self.rest) >= (size := int.from_bytes(self.rest[:4])):
            frame = bytes(self.rest[:size])
            if zlib.crc32(frame[:-_CHECKSUM]) != int.from_bytes(frame[-_CHECKSUM:]) or size < _PRELUDE:
                raise ValueError("a frame is damaged")
            del self.rest[:size]
            yield frame, _event(frame)


def _event(frame: bytes) -> Json:
    at, end, headers = _PRELUDE, _PRELUDE + int.from_bytes(frame[4:8]), dict[str, str]()
    while at < end and frame[(name_end := at + 1 + frame[at])] == _TEXT:
        value_end = name_end + 3 + int.from_bytes(frame[name_end + 1 : name_end + 3])
        headers[frame[at + 1 : name_end].decode()], at = frame[name_end + 3 : value_end].decode(), value_end
    payload: Json = json.loads(frame[end:-_CHECKSUM] or b"{}")
    if kind := headers.get(":exception-type") or headers.get(":error-code"):
        return {"error": {"type": kind, "message": payload.get("message") or headers.get(":error-message", "")}}
    kind = headers.get(":event-type", "")
    return {**json.loads(base64.b64decode(payload["bytes"]))} if kind == "chunk" else {kind: payload}
