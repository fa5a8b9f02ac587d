"""A trial's whole transcript: what the app sent to its model and got back, with each message once and no thinking."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

from evalclimb.core.fingerprint import fingerprint
from evalclimb.core.json_values import as_object, texts_in
from evalclimb.core.messages.content import is_encrypted, listed, pieces, plain
from evalclimb.core.messages.scenarios import as_messages
from evalclimb.core.messages.thinking import THINKING_BLOCKS, without_thinking
from evalclimb.core.records import Answer, Call, Case, Input, Json
from evalclimb.core.text import as_text

ASIDE = "aside"
"""True in the reply to a call that is no turn of a conversation, such as an embedding."""
_REPLY_KEYS = ("answer", "response", "reply", "result", "output")


class Message(NamedTuple):
    role: str
    content: list[Json]
    """Blocks of the Messages API. Tool definitions are one block, `{"type": "tools", "tools": [...]}`."""
    conversation: int = 0
    """Calls that do not follow on from each other are numbered from 1. It is 0 where no call was seen."""
    reply: bool = False
    """The app's model wrote it during this trial."""

    @property
    def text(self) -> str:
        return plain(self.content)

    @property
    def said(self) -> str:
        """The text of its text blocks, without its tool calls and files."""
        return "".join(as_text(block.get("text", "")) for block in self.content if block.get("type") == "text")


class Exchange(NamedTuple):
    """One call, and what it adds to the calls before it."""

    call: Call
    conversation: int
    setup: list[str]
    """Which of `system` and `tools` the request is the first of its conversation to have in this form."""
    messages: list[Json]


def is_messages(given: object) -> bool:
    turns = cast("list[object]", given) if isinstance(given, list) else []
    return bool(turns) and all(isinstance(turn, dict) and "role" in turn and "content" in turn for turn in turns)


def user_turns(given: Input) -> list[str]:
    """A multi-turn case's `turns`: what the user says, one after another."""
    turns = given.get("turns") if isinstance(given, dict) else None
    said = cast("list[Any]", turns) if isinstance(turns, list) else []
    return said if all(isinstance(turn, str) for turn in said) else []


def with_attached(messages: list[Json], attached: Sequence[Json]) -> list[Json]:
    """The messages with a case's attachments in the last one from the user: after its tool results, before its text."""
    if not attached:
        return messages
    at = max((number for number, one in enumerate(messages) if one["role"] == "user"), default=None)
    if at is None:
        return [{"role": "user", "content": list(attached)}, *messages]
    own = _blocks(messages[at]["content"])
    results = sum(block.get("type") == "tool_result" for block in own)
    content = [*own[:results], *attached, *own[results:]]
    return [*messages[:at], {"role": "user", "content": content}, *messages[at + 1 :]]


def case_turns(given: Input) -> tuple[list[Json], Input | None]:
    """The messages of an input that is a conversation, and whatever else the input holds."""
    if is_messages(given):
        return cast("list[Json]", given), None
    if isinstance(given, dict):
        turns = [{"role": "user", "content": text} for text in user_turns(given)]
        key = "messages" if is_messages(given.get("messages")) else "turns" if turns else None
        if key:
            rest = {name: value for name, value in given.items() if name != key}
            return given[key] if key == "messages" else turns, rest or None
    return [], given


def message_of(raw: Json, conversation: int = 0, reply: bool = False) -> Message:
    """A message of a request, a reply or a case, as blocks and without thinking of either kind."""
    role, blocks = str(raw.get("role", "user")), _blocks(raw.get("content"))
    if calls := raw.get("tool_calls"):  # As OpenAI's chat format has them.
        blocks = [*blocks, {"type": "text", "text": as_text({"tool_calls": calls})}]
    kept: list[Json] = []
    for block in blocks:
        if block.get("type") == "text" and role == "assistant":
            block = {**block, "text": without_thinking(as_text(block.get("text", "")))}
        if block.get("type") not in THINKING_BLOCKS and block.get("text") != "":
            kept.append({key: value for key, value in block.items() if key != "cache_control"})
    return Message(role, kept, conversation, reply)


def _blocks(content: Any) -> list[Json]:
    blocks = listed(content) if content not in (None, "") else ()
    return [cast("Json", x) if isinstance(x, dict) else {"type": "text", "text": as_text(x)} for x in blocks]


def _identity(raw: Json) -> tuple[str, ...]:
    """A key that is equal for a reply and the form in which an app sends it back, as without its citations."""
    one = message_of(raw)
    if one.role == "assistant":
        uses = ((block.get("name"), block.get("input")) for block in one.content if "input" in block)
        return one.role, "".join(one.said.split()), *map(fingerprint, uses)
    return one.role, *(x.strip() if isinstance(x, str) else fingerprint(x.source) for x in pieces(one.content))


def exchanges(calls: Sequence[Call]) -> Iterator[Exchange]:
    """Each call with the messages that are new in it.

    A request goes on with the conversation whose reply it holds. What follows its last assistant message is new. What
    comes before is history, however the app has trimmed it, and is new only if no earlier call held it.
    """
    if len(calls) == 1:  # Most trials, and nothing to compare.
        yield Exchange(calls[0], 1, _setup(calls[0].request, {}), _messages(calls[0].request))
        return
    identities: dict[int, tuple[str, ...]] = {}  # By id, since requests share the objects that they repeat.
    seen: set[tuple[str, ...]] = set()
    replies: dict[tuple[str, ...], int] = {}
    latest: dict[int, Json] = {}
    for call in calls:
        request, raw = call.request, listed(call.request.get("messages", ()))
        messages = _messages(request)
        for one, message in zip(raw, messages, strict=True):
            if id(one) not in identities:
                identities[id(one)] = _identity(message)
        keys = [identities[id(one)] for one in raw]
        history = max((number + 1 for number, key in enumerate(keys) if key[0] == "assistant"), default=0)
        conversation = next((replies[key] for key in reversed(keys) if key in replies), len(latest) + 1)
        before = latest.get(conversation, {})
        # An app may send a question with its documents, and keep only the question in the history.
        asked = "".join(text for one in listed(before.get("messages", ()))[-1:] for text in identities[id(one)][1:])
        new = [
            message
            for number, (message, key) in enumerate(zip(messages, keys, strict=True))
            if number >= history or not (key in seen or (key[0] == "user" and _within(key[1:], asked)))
        ]
        yield Exchange(call, conversation, _setup(request, before), new)
        reply = _identity({"role": "assistant", "content": call.response.get("content")})
        seen.update(keys, [reply])
        replies[reply], latest[conversation] = conversation, request


def _messages(request: Json) -> list[Json]:
    """A request's messages as objects. A request that the API refused is stored too, and can have any shape."""
    return [cast("Json", x) if isinstance(x, dict) else {"content": x} for x in listed(request.get("messages", ()))]


def _setup(request: Json, before: Json) -> list[str]:
    return [name for name in ("system", "tools") if request.get(name) and request[name] != before.get(name)]


def _within(texts: Sequence[str], asked: str) -> bool:
    return bool(asked) and all(text in asked for text in texts)


def seen_messages(answer: Answer) -> list[Message]:
    """The messages of the app's calls. A call that got no reply had no part in the answer."""
    found: list[Message] = []
    thought: dict[str, str] = {}
    turns = [call for call in answer.calls if call.response and not call.response.get(ASIDE)]
    for call, number, setup, messages in exchanges(turns):
        sent = {"system": call.request.get("system"), "tools": [{"type": "tools", "tools": call.request.get("tools")}]}
        for raw in (*({"role": "system", "content": sent[name]} for name in setup), *messages):
            found.append(_replaced(message_of(raw, number), thought))
        found.append(message_of({"role": "assistant", "content": call.response.get("content")}, number, reply=True))
        if (said := without_thinking(call.text)) != call.text:  # A later request may quote the reply as it came.
            thought[call.text.strip()] = said
    return [message for message in found if message.content]


def stated_messages(case: Case, answer: Answer, attached: Sequence[Json]) -> list[Message]:
    """The transcript of a trial of which no call was seen: the case, with its attachments, and the answer."""
    if answer.conversation:
        said = with_attached(as_messages(answer.conversation)[:1], attached) + as_messages(answer.conversation)[1:]
        return [message_of(one, reply=one["role"] == "assistant") for one in said]
    turns, rest = case_turns(case.input)
    first: list[Json] = [] if rest is None else [{"role": "user", "content": as_text(rest)}]
    given, later = (turns[:1], turns[1:]) if user_turns(case.input) else (turns, [])
    uses = [{"type": "tool_use", **call} for call in answer.tool_calls]
    reply = message_of({"role": "assistant", "content": [*uses, answer.output]}, reply=True)
    return [*map(message_of, (*with_attached([*first, *given], attached), *later)), reply]


def _replaced(message: Message, texts: dict[str, str]) -> Message:
    def within(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: within(part) for key, part in cast("Json", value).items()}
        if isinstance(value, list):
            return [within(part) for part in listed(value)]
        for old, new in texts.items() if isinstance(value, str) else ():
            value = value.replace(old, new)
        return value

    return message._replace(content=within(message.content)) if texts else message


def unseen(messages: Sequence[Message], answer: Answer) -> str | None:
    """Why these messages of the app's calls may lack something that the answer rests on. None when they are whole."""
    if not messages:
        return "no call of the app to a model was seen"
    if any(is_encrypted(message.content) for message in messages):
        return "what the provider's own tools found, as in a web search, is encrypted"
    if not _comes_from([message.said for message in messages if message.reply], without_thinking(answer.output)):
        return "the answer is not the reply to any call of the app that was seen"
    return None


def _comes_from(replies: Sequence[str], output: str) -> bool:
    """Whether these replies hold the output or most of it. An app may add its sources, or wrap a reply in JSON."""
    written = ["".join(reply.split()) for reply in replies]
    fields = as_object(output) or {}
    main = next((fields[key] for key in _REPLY_KEYS if key in fields), fields)
    parts = ("".join(text.split()) for text in (output, max(texts_in(main), key=len, default=output)))
    return any(
        part in "".join(written) or any(reply in part and 2 * len(reply) > len(part) for reply in written)
        for part in parts
    )


_WITHHELD = "(text withheld)"
_SHORTEST_WITHHELD = 30
"""A reply of fewer characters, such as a label, could stand in a document by chance."""


def background(case: Case, messages: Sequence[Message], answer: Answer) -> list[Message]:
    """What the app's model had to go on, without the answer, its drafts, or anything that came after it.

    Replies to a case's earlier turns stay, as do tool calls that got a result.
    """
    output = without_thinking(answer.output).strip()
    start = _last_turn(case, messages)
    written = [
        n for n, one in enumerate(messages) if n >= start and one.reply and output and one.said.strip() == output
    ]
    before = messages[: written[-1]] if written else messages
    answered = {block.get("tool_use_id") for one in before for block in one.content} - {None}
    first = next((n for n, one in enumerate(before) if n >= start and one.reply), len(before))
    kept, drafts = list(before[:first]), dict[str, str]()
    withheld = {output: _WITHHELD} if len(output) >= _SHORTEST_WITHHELD else {}
    for one in before[first:]:
        if one.role == "assistant":
            if len(draft := one.said.strip()) >= _SHORTEST_WITHHELD:
                drafts |= (withheld if draft in output or output in draft else {}) | {draft: _WITHHELD}
            used = [block for block in one.content if block.get("id") in answered or "tool_use_id" in block]
            one = _replaced(one._replace(content=used), withheld)
        kept.append(_replaced(one, drafts))
    return [message for message in kept if message.content]


def _last_turn(case: Case, messages: Sequence[Message]) -> int:
    """Where the last of a case's `turns` was sent. What the app's model wrote before that answers an earlier one."""
    turns = user_turns(case.input)
    waiting = 0
    for number, one in enumerate(messages if turns[1:] else ()):
        if one.role == "user" and turns[waiting] in one.said:
            waiting += 1
            if waiting == len(turns):
                return number
    return 0
