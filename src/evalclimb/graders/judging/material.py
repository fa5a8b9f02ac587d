"""What a judge is shown of a trial: named blocks that no text can close, with real images and documents in them."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from evalclimb.apps.attachments import Unsendable, attachment_blocks, measure, why_unsendable
from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.messages.content import Media, pieces, plain
from evalclimb.core.messages.scenarios import ENDINGS, app_fields, scenario_of
from evalclimb.core.messages.transcript import Message, case_turns, message_of
from evalclimb.core.records import Case, Conversation, Json
from evalclimb.core.text import as_text

_ROLES = ("system", "user", "assistant", "tool")
_LONG = 400
"""A passage of this many characters is given once, and pointed to after that."""
_PLAYED = (
    "The app did not see this scenario. A simulated user played it, and the app knew only what that user told it in "
    "the blocks named `conversation`, which hold all that the two said to each other."
)
_WHOLE_CONVERSATION = (
    "The conversation ended because {}. What the user thought of it proves nothing. The app's answer is all that it "
    "said and did in the conversation, and the block `answer` is only its last reply."
)
_LAST_REPLY = "The answers below are two replies to the last of these messages."


class _Note(NamedTuple):
    """Our own words within a block."""

    text: str


_Piece = str | Media | _Note


class Material:
    def __init__(self) -> None:
        self._blocks: list[tuple[str, list[_Piece]]] = []
        self._texts: dict[str, tuple[str, str]] = {}
        """By its first characters, the last long text that began so, and the name of its block."""
        self._files: dict[str, str] = {}
        self.missing: str | None = None
        """Why a part of the case could not be shown."""

    def add(self, name: str, content: Any, whole: bool = True) -> None:
        """Quote a text or a list of blocks. Unless `whole`, what an earlier block holds is pointed to."""
        self._blocks.append((name, [x for piece in pieces(content) for x in self._shown(name, piece, whole)]))

    def add_input(self, case: Case, judge: str, transcript: Sequence[Message]) -> None:
        """The case's input and attachments. A conversation that the transcript holds is not given a second time."""
        turns, rest = case_turns(case.input)
        messages = [message_of(turn) for turn in turns]
        sent = "\n".join(one.text for one in transcript) if turns else ""
        if rest is not None:
            self.add("input", as_text(rest))
        if sent and all(one.text in sent for one in messages):
            note = _Note("The input is a conversation. All its turns are in the transcript.")
            self._blocks.append(("input-turns", [note]))
        else:
            for number, one in enumerate(messages, 1):
                self.add(f"input-turn-{number}-{one.role if one.role in _ROLES else 'other'}", one.content)
        self._add_attachments(case, judge)

    def add_conversation(self, case: Case, judge: str, held: Conversation, to_compare: bool = False) -> None:
        """In place of the input, for a case that was played. The last reply is left out if it is `to_compare`."""
        self.add("scenario", as_text(scenario_of(case.input)))
        self._blocks.append(("about-the-scenario", [_Note(_PLAYED)]))
        if fields := app_fields(case.input):
            self.add("input", as_text(fields))
        self._add_attachments(case, judge)
        for number, one in enumerate(held.messages[:-1] if to_compare else held.messages, 1):
            self.add(f"conversation-{number}-{'user' if one['role'] == 'user' else 'app'}", one["content"])
        ending = _LAST_REPLY if to_compare else _WHOLE_CONVERSATION.format(ENDINGS[held.ended])
        self._blocks.append(("end-of-the-conversation", [_Note(ending)]))

    def _add_attachments(self, case: Case, judge: str) -> None:
        if case.attachments:
            self.missing = why_unsendable(case, judge)
            self.add("input-attachments", attachment_blocks(case.input, case.attachments, judge))

    def add_transcript(self, messages: Sequence[Message], answer: str | None = None) -> None:
        """Each message under a number that says where it stands. The reply that is `answer` is only pointed to."""
        calls = defaultdict[object, int](lambda: len(calls) + 1)
        several = len({one.conversation for one in messages}) > 1
        last = max((n for n, one in enumerate(messages, 1) if one.reply and one.said.strip() == answer), default=0)
        for number, one in enumerate(messages, 1):
            place = f"transcript-{number}" + f"-conversation-{one.conversation}" * several
            for kind, run in groupby(one.content, lambda block, one=one: _kind(one, block, calls)):
                blocks = list(run)
                if number == last and plain(blocks).strip() == answer:
                    self._blocks.append((f"{place}-{kind}", [_Note("This reply is the answer, which is given below.")]))
                else:
                    self.add(f"{place}-{kind}", blocks, whole=False)

    def _shown(self, name: str, piece: str | Media, whole: bool) -> Iterator[_Piece]:
        if isinstance(piece, Media):
            yield self._file(name, piece, whole)
            return
        if len(piece) >= _LONG:
            earlier, place = self._texts.get(piece[:_LONG], ("", ""))
            self._texts[piece[:_LONG]] = (earlier, place) if piece == earlier else (piece, name)
            if not whole and piece == earlier:
                yield _Note(f"The same text as in {place}.")
                return
            if not whole and (length := _shared_start(piece, earlier)) >= _LONG:
                yield _Note(f"The first {length:,} characters are as in {place}. It goes on:")
                piece = piece[length:]
        yield piece

    def _file(self, name: str, media: Media, whole: bool) -> _Piece:
        key = fingerprint(media.source)
        if not whole and key in self._files:
            return _Note(f"The same {media.block['type']} as in {self._files[key]}.")
        try:
            if media.embedded:  # The app may have written it, and must not be able to spoil the request.
                measure(media)
        except Unsendable as why:
            return _Note(f"A file in base64 stood here. It cannot be shown: it {why}.")
        self._files.setdefault(key, name)
        return media

    def content(self, question: str) -> str | list[Json]:
        """The blocks and then the question, as a message's content. The tags carry a hash of all the texts."""
        code = fingerprint(sorted(x for _, block in self._blocks for x in block if isinstance(x, str)))
        parts: list[str | Media] = []
        for name, block in self._blocks:
            quoted = (f"<note-{code}>{x.text}</note-{code}>" if isinstance(x, _Note) else x for x in block)
            parts += [f"<{name}-{code}>\n", *quoted, f"\n</{name}-{code}>\n\n"]
        content: list[Json] = []
        for is_text, run in groupby([*parts, question], lambda part: isinstance(part, str)):
            if not is_text:
                content += [part.block for part in run if isinstance(part, Media)]
            elif (text := "".join(map(str, run))).strip():  # The API refuses a blank block.
                content.append({"type": "text", "text": text})
        return content if len(content) > 1 else content[0]["text"]


def _shared_start(text: str, earlier: str) -> int:
    """How far two texts agree, up to the end of a line or, where lines are long, of a word."""
    length = bisect(range(1, len(text) + 1), False, key=lambda end: not earlier.startswith(text[:end]))
    if length == len(earlier):
        return length
    near = max(length - _LONG, 0)
    return text.rfind("\n", near, length) + 1 or text.rfind(" ", near, length) + 1


def _kind(message: Message, block: Json, calls: defaultdict[object, int]) -> str:
    """A block's name. It holds no word of the app's, which could pass for ours."""
    kind = str(block.get("type"))
    if kind.endswith("tool_use"):
        return f"tool-call-{calls[str(block.get('id'))]}"
    if "tool_use_id" in block:
        return f"tool-{'error' if block.get('is_error') else 'result'}-{calls[str(block['tool_use_id'])]}"
    if kind == "tools":
        return "tool-definitions"
    return "reply" if message.reply else message.role if message.role in _ROLES else "other"
