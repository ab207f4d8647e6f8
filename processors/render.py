"""Turns content into redacted text."""

from functools import partial

from spanloom import policy
from spanloom.core.frozen import Frozen, Unshown, as_bytes
from spanloom.processors import redaction
from spanloom.processors.conversations import Conversations
from spanloom.processors.histories import Histories
from spanloom.processors.redaction import Redacted, Redactor
from spanloom.processors.redaction.recurrence import Value
from spanloom.processors.repeats import Repeats
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord


class Render:
    """All of a span's content is read first: a name in the prompt may be known only from the reply's tool call."""

    def __init__(self) -> None:
        self._conversations = Conversations()
        self._histories = Histories()
        self._repeats: Repeats | None = None
        self._policy: policy.Policy | None = None

    @property
    def size(self) -> int:
        """About how many bytes it remembers."""
        return self._conversations.size + self._histories.size + (self._repeats.size if self._repeats else 0)

    def __call__(self, record: SpanRecord) -> None:
        if not record.content:
            if self._conversations.has_values and not record.native:
                self._conversations.key_of(record)  # this may be the one span that names the session
            return
        content, record.content = record.content, {}  # if anything below fails, no text is left on the record
        repeats, conversation = self._memory(), self._conversations.key_of(record)
        conversations, redactor = self._conversations, repeats.redactor
        unshown = [content.pop(name) for name, value in tuple(content.items()) if type(value) is Unshown]

        def hidden_in(messages: bytes) -> set[Value]:
            """Converting them has set their risky results aside."""
            return _taken_from(unshown, redactor) | conversations.in_replies(conversation, messages)

        done, pending, values = {}, {}, _taken_from(unshown, redactor)
        for name, value in content.items():
            if type(value) is Redacted:
                done[name] = value
            elif name == A.TOOL_DEFINITIONS:
                done[name] = Redacted(repeats.definitions(value if type(value) is Frozen else Frozen(value)))
            else:
                if type(value) is not Frozen:
                    found, pending[name] = repeats.by_item(as_bytes(value), not isinstance(value, str))
                elif name in (A.INPUT_MESSAGES, A.SYSTEM_INSTRUCTIONS):
                    runs = self._histories.runs(value, record if name == A.INPUT_MESSAGES else None)
                    found, pending[name] = repeats.history(conversation, value, runs, hidden_in)
                elif name == A.OUTPUT_MESSAGES:
                    found, pending[name] = repeats.once(value, partial(conversations.note_reply, conversation))
                else:
                    found, pending[name] = repeats.once(value)
                values |= found
        known = conversations.known(conversation, values, record.inferred_session) if redactor.follows_values else None
        for name, finish in pending.items():
            done[name] = Redacted(finish(known))
        record.content = done

    def _memory(self) -> Repeats:
        """A new one whenever the rules change, or what the policy says of tools."""
        redactor, rules = redaction.current(), policy.current()
        if self._repeats is None or self._repeats.redactor is not redactor or self._policy is not rules:
            self._repeats, self._policy = Repeats(redactor), rules
        return self._repeats


def _taken_from(unshown: list[Unshown], redactor: Redactor) -> set[Value]:
    values: set[Value] = set()
    for each in unshown:
        while each.values:
            values |= redactor.values_in(as_bytes(each.values.pop()))
    return values
