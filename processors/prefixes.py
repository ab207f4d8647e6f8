"""Splits a model call's input tokens into parts, and says how many repeat the request before it.

A conversation resends its history, so only the messages from the last reply on are measured. The request before is
found by the two messages that it ended with; failing that, by its session or trace; failing that, by its prompt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import add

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


@dataclass(slots=True)
class _Request:
    tools: int  # marks
    system: int
    billed: int
    start_ns: int
    # The messages after the system prompt. Later requests add to the two lists, of which `length` items are these.
    length: int
    marks: list[int]
    tokens: list[int]
    sizes: list[int]


class MeasureRequest:
    """It measures the request that an adapter has handed over, or else the content of another library's span."""

    def __init__(self) -> None:
        self._earlier: Budgeted[int, _Request] = Budgeted(_MAX_BYTES)
        self._retrieved: Budgeted[int, Probes] = Budgeted(_MAX_BYTES // 8)  # by another library, for each trace

    def __call__(self, record: SpanRecord) -> None:
        if (sent := record.request) is not None:
            record.request = None
        elif not record.content or A.REQUEST_PARTS in record.attributes:
            return
        elif A.DOCUMENT_TEXTS in record.content and not record.native:
            self._note_documents(record)
        elif record.attributes.get(A.SPAN_TYPE) == "llm_call":
            sent = sent_in(record)
        if sent and record.flags & 1 and record.status_code != ERROR and A.DUPLICATE not in record.attributes:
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

        first, reply = 0, len(messages)
        while first < reply and role(messages[first]) in ("system", "developer"):
            first += 1
        while reply > first and role(messages[reply - 1]) != "assistant":
            reply -= 1
        while reply > first and role(messages[reply - 1]) == "assistant":
            reply -= 1  # to where the last reply begins, and so where the request before this one ended
        head, tools = [0] * 5, 0
        if sent.tools:
            tools, head[TOOLS] = measure_tools(sent.tools)
        instructions = [sent.system, *messages[:first]] if sent.system else messages[:first]
        system = hash(tuple(measure(sent, instructions, head, probes)[0]))
        messages, old = messages[first:], sent.omitted or reply - first

        model, session = str(get(A.RESPONSE_MODEL) or get(A.REQUEST_MODEL)), str(get(A.SESSION_ID, ""))
        by_session = hash((model, session or record.trace_id, sent.version))
        by_prompt = hash((model, tools, sent.version))
        now = _Request(tools, system, billed, record.start_ns, sent.omitted + len(messages), [], [], [0] * 5)
        before, same = None, 0
        if sent.history is not None:
            before, sent.history.measured = sent.history.measured, None
        if sent.omitted:
            if before is None or before.length != old:  # two calls of the task overlapped
                return
            _go_on(now, before, sent, probes)
            same = old
        elif old:
            opening, *ending = measure(sent, [messages[0], *messages[max(0, old - 2) : old]])[0]
            before = memory.get(hash((model, session, *ending)))
            if before and before.length == old and before.marks[0] == opening and _go_on(now, before, sent, probes):
                same = old
            before = before or memory.get(by_session)
        follows = before is not None
        before = before or memory.get(by_prompt)
        if not same:
            now.marks, now.tokens = measure(sent, messages, now.sizes, probes)
            same = _in_common(before, now) if before else 0

        if sent.history is not None:
            sent.history.measured = now
        size = _ENTRY_BYTES + _MESSAGE_BYTES * now.length
        memory.put(hash((model, session, *now.marks[-2:])), now, size)
        memory.put(by_prompt, now, size)
        if session or record.parent_id:
            memory.put(by_session, now, size)

        fixed, total = sum(head), sum(head) + sum(now.sizes)
        if sent.continues and billed > total:  # the rest is the history that the provider keeps
            head[HISTORY] += billed - total
            fixed, total = sum(head), billed
        scale = billed / total if billed and total else 1.0
        attributes[A.REQUEST_PARTS] = tuple(map(round, map(scale.__mul__, map(add, head, now.sizes))))
        if before is None:
            return
        broke = None
        if before.tools != tools:
            broke = "tools"
        elif before.system != system:
            broke = "system"
        elif follows and same < before.length:
            broke = "history"
        elif record.start_ns - before.start_ns > CACHE_SECONDS * 10**9:
            broke = "pause"
        if is_whole := follows and broke in (None, "pause") and 0 < before.billed < billed:
            attributes[A.REQUEST_REPEATED] = before.billed
            if not broke:
                return
        alike = fixed + sum(now.tokens[:same])
        intact = 0 if broke == "tools" else head[TOOLS] if broke == "system" else alike
        if not is_whole:
            attributes[A.REQUEST_REPEATED] = round(intact * scale)
        # Without a version, another system prompt at the start of a conversation may be another agent's.
        if broke and (broke != "system" or follows or sent.version):
            resent = fixed + sum(now.tokens[:old]) if follows else alike
            attributes[A.PREFIX_BREAK] = broke
            attributes[A.PREFIX_LOST] = round(max(0, resent - (0 if broke == "pause" else intact)) * scale)


def _probes(documents: Sequence[object]) -> Probes:
    found = ((probe_of(text), tokens_in(text)) for text in documents[:_MAX_DOCUMENTS] if type(text) is str)
    return [(probe, tokens) for probe, tokens in found if len(probe) >= _SHORTEST_PROBE]


def _go_on(now: _Request, before: _Request, sent: PromptView, probes: Probes) -> bool:
    """Measure only the new messages. False if the old ones look changed: the bill grew much less than they did."""
    sizes, old = before.sizes.copy(), before.length
    marks, tokens = measure(sent, sent.messages[old - now.length :], sizes, probes)
    # A mock's or a gateway's count may not be credible.
    grown = now.billed and now.billed - before.billed
    if not sent.omitted and grown and grown < sum(tokens) / 2 and before.billed > sum(before.sizes) / 2:
        return False
    is_branch = len(before.marks) > old  # the conversation has gone on from there before
    now.marks, now.tokens = (before.marks[:old], before.tokens[:old]) if is_branch else (before.marks, before.tokens)
    now.marks += marks
    now.tokens += tokens
    now.sizes = sizes
    return True


def _in_common(old: _Request, new: _Request) -> int:
    same, most = 0, min(old.length, new.length)
    while same < most and old.marks[same] == new.marks[same]:
        same += 1
    return same
