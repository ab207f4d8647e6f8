"""Turns content into redacted text."""

from spanloom import policy
from spanloom.core.frozen import Frozen, Unshown, as_bytes
from spanloom.processors import redaction
from spanloom.processors.conversations import Conversations
from spanloom.processors.histories import Histories
from spanloom.processors.redaction import Redacted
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
        done, pending, unshown = {}, {}, []
        values: set[Value] = set()
        for name, value in content.items():
            if type(value) is Redacted:
                done[name] = value
            elif type(value) is Unshown:
                unshown.append(value)
            elif name == A.TOOL_DEFINITIONS:
                done[name] = Redacted(repeats.definitions(value if type(value) is Frozen else Frozen(value)))
            else:
                if type(value) is not Frozen:
                    found, pending[name] = repeats.by_item(as_bytes(value), not isinstance(value, str))
                elif name == A.INPUT_MESSAGES:
                    found, pending[name] = repeats.history(conversation, value, self._histories.runs(value, record))
                else:
                    found, pending[name] = repeats.once(value)
                values |= found
        for each in unshown:  # converting a history has added to them
            for value in each.values:
                values |= repeats.redactor.values_in(as_bytes(value))
        known = self._conversations.known(conversation, values) if repeats.redactor.follows_values else None
        for name, finish in pending.items():
            done[name] = Redacted(finish(known))
        record.content = done

    def _memory(self) -> Repeats:
        """A new one whenever the rules change, or what the policy says of tools."""
        redactor, rules = redaction.current(), policy.current()
        if self._repeats is None or self._repeats.redactor is not redactor or self._policy is not rules:
            self._repeats, self._policy = Repeats(redactor), rules
        return self._repeats
