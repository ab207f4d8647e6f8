"""Splits a model call's input tokens into parts, and says how many repeat the request before it.

A conversation resends its history, so only the messages from the last reply on are measured. The request before is
found by the two messages that it ended with; failing that, by its session or trace; failing that, by its prompt.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from spanloom import settings
from spanloom.core.bounded import Budgeted
from spanloom.core.frozen import parsed, thaw
from spanloom.core.prompts import PromptView, probe_of
from spanloom.processors.request_parts import HISTORY, TOOLS, Probes, measure, measure_tools, sent_in, tokens_in
from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, SpanRecord

CACHE_SECONDS = 300
_MAX_BYTES = 4 * 2**20
_ENTRY_BYTES, _MESSAGE_BYTES = 512, 80
_MAX_DOCUMENTS, _SHORTEST_PROBE = 64, 16


class _Messages(NamedTuple):
    """The messages after the system prompt. Later requests add to the lists, of which `length` items are these."""

    length: int
    marks: list[int]
    ends: list[int]  # the tokens up to the end of each
    sizes: list[int]


class _Earlier(NamedTuple):
    tools: int
    system: int
    history: _Messages
    billed: int
    start_ns: int


class MeasureRequest:
    """With `from_content`, it also measures a call that no adapter has handed over."""

    def __init__(self, from_content: bool = False) -> None:
        self._from_content = from_content
        self._earlier: Budgeted[Hashable, _Earlier] = Budgeted(_MAX_BYTES)
        self._retrieved: Budgeted[int, Probes] = Budgeted(_MAX_BYTES // 8)  # by another library, for each trace

    def __call__(self, record: SpanRecord) -> None:
        sent, attributes = record.request, record.attributes
        if sent is not None:
            record.request = None
        elif (
            not record.content
            or A.REQUEST_PARTS in attributes
            or not (self._from_content or settings.current().measure_requests)
        ):
            return
        elif A.DOCUMENT_TEXTS in record.content and not record.native:
            self._note_documents(record)
        elif attributes.get(A.SPAN_TYPE) == "llm_call":
            sent = sent_in(record)
        if sent and record.flags & 1 and record.status_code != ERROR and A.DUPLICATE not in attributes:
            self._measure(record, sent)

    def _note_documents(self, record: SpanRecord) -> None:
        found = parsed(thaw(record.content[A.DOCUMENT_TEXTS]))
        texts = [each.get("content") for each in found if type(each) is dict] if type(found) is list else []
        probes = [*{*_probes(texts), *(self._retrieved.get(record.trace_id) or ())}][:_MAX_DOCUMENTS]
        self._retrieved.put(record.trace_id, probes, _ENTRY_BYTES * (1 + len(probes)))

    def _measure(self, record: SpanRecord, sent: PromptView) -> None:
        attributes, messages, role = record.attributes, sent.messages, sent.role
        get, memory = attributes.get, self._earlier
        billed = billed if type(billed := get(A.INPUT_TOKENS)) is int else 0
        probes = _probes(sent.documents) if sent.documents else self._retrieved.get(record.trace_id) or ()

        head, first, end = [0] * 5, 0, len(messages)
        tools, head[TOOLS] = measure_tools(sent.tools)
        system = measure(sent, sent.system, head, probes) if sent.system else 0
        while first < end and role(messages[first]) in ("system", "developer"):
            system = hash((system, measure(sent, messages[first], head, probes)))
            first += 1
        reply = end  # where the last reply begins, and so where the request before this one ended
        while reply > first and role(messages[reply - 1]) != "assistant":
            reply -= 1
        while reply > first and role(messages[reply - 1]) == "assistant":
            reply -= 1

        model, session = str(get(A.RESPONSE_MODEL) or get(A.REQUEST_MODEL)), get(A.SESSION_ID)
        by_session = hash((model, str(session or record.trace_id), sent.version))
        by_prompt = hash((model, tools, sent.version))
        scope, before, history = hash((model, str(session))), None, None
        if reply > first:
            ending = [measure(sent, each, [0] * 5) for each in messages[max(first, reply - 2) : reply]]
            if (before := memory.get((scope, *ending))) and before.history.length == reply - first:
                history = _continued(before, sent, first, probes, billed)
            before = before or memory.get(by_session)
        follows = before is not None
        if (before := before or memory.get(by_prompt)) and history:
            same = before.history.length
        else:
            history = _extended(_Messages(0, [], [], [0] * 5), sent, first, probes)
            same = _in_common(before.history, history) if before else 0

        now = _Earlier(tools, system, history, billed, record.start_ns)
        size = _ENTRY_BYTES + _MESSAGE_BYTES * history.length
        memory.put((scope, *history.marks[-2:]), now, size)
        memory.put(by_prompt, now, size)
        if session or record.parent_id:
            memory.put(by_session, now, size)

        sizes = [one + other for one, other in zip(head, history.sizes, strict=True)]
        hidden = max(0, billed - sum(sizes)) if sent.continues else 0
        sizes[HISTORY] += hidden
        scale = billed / total if billed and (total := sum(sizes)) else 1
        attributes[A.REQUEST_PARTS] = tuple([round(each * scale) for each in sizes])
        if before is None:
            return
        fixed = sum(head) + hidden
        repeated = fixed + (history.ends[same - 1] if same else 0)
        resent = fixed + (history.ends[reply - first - 1] if follows else repeated - fixed)
        broke = None
        if before.tools != tools:
            broke, repeated = "tools", 0
        elif before.system != system:
            # Without a version, another system prompt at the start of a conversation may be another agent's.
            broke, repeated = "system" if follows or sent.version else None, head[TOOLS]
        elif follows and same < before.history.length:
            broke = "history"
        elif record.start_ns - before.start_ns > CACHE_SECONDS * 10**9:
            broke = "pause"
        is_whole = follows and broke in (None, "pause") and 0 < before.billed < billed
        attributes[A.REQUEST_REPEATED] = before.billed if is_whole else round(repeated * scale)
        if broke:
            attributes[A.PREFIX_BREAK] = broke
            attributes[A.PREFIX_LOST] = round(max(0, resent - (0 if broke == "pause" else repeated)) * scale)


def _probes(documents: Sequence[object]) -> Probes:
    found = ((probe_of(text), tokens_in(text)) for text in documents[:_MAX_DOCUMENTS] if type(text) is str)
    return [(probe, tokens) for probe, tokens in found if len(probe) >= _SHORTEST_PROBE]


def _continued(before: _Earlier, sent: PromptView, first: int, probes: Probes, billed: int) -> _Messages | None:
    """None if the old messages look changed: the first is another, or the bill grew much less than they did."""
    old = before.history
    if old.length > 2 and measure(sent, sent.messages[first], [0] * 5) != old.marks[0]:
        return None
    new = _extended(old, sent, first, probes)
    is_credible = billed and before.billed > old.ends[old.length - 1] / 2  # a mock's or a gateway's count may not be
    grown = billed - before.billed if is_credible else 0
    return None if grown and grown < (new.ends[-1] - new.ends[old.length - 1]) / 2 else new


def _extended(old: _Messages, sent: PromptView, first: int, probes: Probes) -> _Messages:
    length, marks, ends, sizes = old
    if len(marks) > length:  # the conversation has gone on from there before
        marks, ends = marks[:length], ends[:length]
    sizes = sizes.copy()
    for message in sent.messages[first + length :]:
        marks.append(measure(sent, message, sizes, probes))
        ends.append(sum(sizes))
    return _Messages(len(marks), marks, ends, sizes)


def _in_common(old: _Messages, new: _Messages) -> int:
    most = min(old.length, new.length)
    return next((at for at in range(most) if old.marks[at] != new.marks[at]), most)
