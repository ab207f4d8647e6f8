"""A task as the rest of the workbench sees it: a summary, and its spans as a tree."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from spanloom.core.frozen import parsed
from spanloom.processors.classify.duplicates import copies
from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, SpanRecord
from spanloom.semconv.types import AIDS, SPAN_TYPES, STATUSES, SpanType, Status
from spanloom.workbench.store.alignment import Alignment, is_aside, is_cut_from
from spanloom.workbench.store.results import ResultName

Parse = Callable[[Any], Any]
DEFAULT_TENANT = "default"
"""Owns what arrives without a token."""
_MAX_NUMBER = 1e12  # far above any real count, and low enough that sums fit in 64 bits
_MIN_NUMBER = 1e-100  # PostgreSQL refuses a square that is too small to hold
_CALLEE: dict[str, tuple[str, ...]] = {
    "llm_call": (A.REQUEST_MODEL, A.RESPONSE_MODEL),
    "tool_call": (A.TOOL_NAME,),
    "rag_query": (A.DATA_SOURCE,),
}


@dataclass(slots=True, kw_only=True)
class Summary:
    """A row of `tasks`. None means unknown. Duplicate spans and evaluators' calls never count."""

    id: int = 0
    owner: str = ""  # the tenant of the token that sent it
    trace_id: str
    span_id: str | None  # the span that stands for the whole task, if one does
    start_ns: int
    end_ns: int
    seconds: float
    name: str
    status: Status
    outcome: str | None
    result: ResultName | None = None  # None where nobody has said
    judged_by: str | None = None  # the source of the result
    failure_mode: str | None
    error_type: str | None
    workflow: str | None
    session: str | None
    user: str | None
    tenant: str | None  # the owner; in the default tenant, what the spans say
    agent: str | None
    prompt_version: str | None
    agent_version: str | None
    model: str | None  # the one that was asked for most
    service: str | None
    environment: str | None
    input_tokens: int | None
    output_tokens: int | None
    tokens: int | None
    cache_read_tokens: int | None
    cost: float | None
    unmetered_calls: int  # model calls that did not fail and are missing from `tokens`
    unpriced_calls: int  # and from `cost`
    spans: int  # without evaluations, so it changes only if the task itself does
    steps: int  # model calls, embeddings aside
    model_failures: int
    tool_calls: int
    tool_failures: int
    retrievals: int
    empty_retrievals: int
    documents: int | None
    documents_in_prompt: int | None
    documents_cited: int | None
    repeated_calls: int  # tool calls and retrievals whose fingerprint an earlier one had
    security_events: int
    model_seconds: float  # these three never overlap: model time wins over retrieval, and that over tool time
    retrieval_seconds: float
    tool_seconds: float
    queue_seconds: float | None
    evaluation_seconds: float | None
    first_token_seconds: float | None
    lowest_score: float | None  # of a judge, a person or the application
    failed_checks: int | None  # of the evaluators that are code; None if none has run
    trajectory_score: float | None = None
    findings: int = 0
    root_cause: str | None = None
    has_content: bool = False
    change: int = 0
    changed_ns: int = 0
    dated_ns: int = 0  # retention counts from this

    @property
    def ref(self) -> str:
        """Names this task even where its trace holds several."""
        return f"{self.trace_id}.{self.id}"


def has_failed(summary: Summary) -> bool:
    """`measures.FAILED`, for a task in hand."""
    return summary.status == "failed" or summary.result == "failure"


def state_of(summary: Summary) -> str:
    """A word for lists. A task that ran to its end has completed; only a verdict makes it a success."""
    if has_failed(summary):
        return "failed"
    return summary.status if summary.status != "success" else "succeeded" if summary.result else "completed"


@dataclass(slots=True)
class Conversation:
    """A row of `conversations`: the tasks that share a session id."""

    session: str
    owner: str
    tenant: str | None
    shared: int  # whether other tenants of its owner use the same id
    user: str | None  # one of them, if there are several
    start_ns: int
    end_ns: int
    tasks: int
    result: ResultName | None
    judged_by: str | None
    risk: float | None
    reasons: list[str]  # for the risk

    @property
    def key(self) -> tuple[str, str, str]:
        return self.session, self.owner, self.tenant or ""


class StoredSpan:
    """A record and its place in the tree. Attributes are whatever the sender wrote: read them by type."""

    __slots__ = ("attributes", "children", "depth", "duplicate", "evaluates", "parent", "record", "status", "type")

    def __init__(self, record: SpanRecord) -> None:
        self.record = record
        self.attributes = record.attributes
        kind: Any = record.attributes.get(A.SPAN_TYPE)
        self.type: SpanType = kind if kind in SPAN_TYPES else "custom"
        status: Any = record.attributes.get(A.STATUS)
        if status not in STATUSES:  # the SDK gives none to an inferred span whose end it lost
            unset = "unknown" if A.INFERRED in self.attributes else "success"
            status = "failed" if record.status_code == ERROR else unset
        self.status: Status = status
        self.parent: StoredSpan | None = None
        self.children: list[StoredSpan] = []
        self.depth = 0
        self.duplicate = bool(record.attributes.get(A.DUPLICATE))
        self.evaluates = self.type == "evaluation"
        """True for an evaluation and for what is under one, such as a judge's model call."""

    @property
    def id(self) -> str:
        return f"{self.record.span_id:016x}"

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def start_ns(self) -> int:
        return self.record.start_ns

    @property
    def end_ns(self) -> int:
        return self.record.end_ns

    @property
    def seconds(self) -> float:
        return self.record.seconds

    @property
    def counts(self) -> bool:
        """Whether this is the task's own work, seen once."""
        return not (self.evaluates or self.duplicate)

    @property
    def callee(self) -> str:
        """The model, tool or source that it called."""
        return next(filter(None, map(self.text, _CALLEE.get(self.type, ()))), self.name)

    @property
    def is_chat(self) -> bool:
        """Whether this is a model call that answers, and so a step. An embedding or an image is none."""
        return self.type == "llm_call" and self.attributes.get(A.OPERATION) not in AIDS

    @property
    def error_message(self) -> str:
        """Only while its task is being summarised; empty without content."""
        return str(self.record.content.get(A.EXCEPTION_MESSAGE, ""))

    def text(self, key: str) -> str | None:
        value = self.attributes.get(key)
        return str(value) if type(value) in (str, int) and value != "" else None

    def number(self, key: str) -> Any:
        """An int or a float; None if the value is absent or is no usable number."""
        value: Any = self.attributes.get(key)
        if type(value) not in (int, float) or not (size := math.fabs(value)) < _MAX_NUMBER:
            return None
        return 0.0 if 0 < size < _MIN_NUMBER else value

    def objects(self, key: str, parse: Parse = parsed) -> list[dict[str, Any]]:
        """The objects in a JSON list, such as messages or documents; empty if it is absent or was cut."""
        value = parse(self.attributes.get(key))
        return [item for item in value if isinstance(item, dict)] if isinstance(value, list | tuple) else []


def tree(records: Iterable[SpanRecord]) -> list[StoredSpan]:
    """Spans depth first, siblings by start time. One whose parent is missing, or is its own descendant, is a root."""
    spans = {r.span_id: StoredSpan(r) for r in sorted(records, key=lambda r: (r.start_ns, -r.end_ns, r.span_id))}
    below: dict[int, list[StoredSpan]] = {}
    for span in spans.values():
        below.setdefault(span.record.parent_id, []).append(span)
    roots = [span for span in spans.values() if span.record.parent_id not in spans]
    ordered: dict[StoredSpan, None] = {}
    for root in (*roots, *spans.values()):
        stack = [] if root in ordered else [root]
        while stack:
            span = stack.pop()
            ordered[span] = None
            span.children = [child for child in below.get(span.record.span_id, ()) if child not in ordered]
            for child in reversed(span.children):
                child.parent, child.depth = span, span.depth + 1
                child.evaluates |= span.evaluates
                stack.append(child)
    # Two layers' spans of one call may come in different requests, as a client's and a proxy's do.
    for span_id in copies([span.record for span in ordered]):
        spans[span_id].duplicate = True
    return list(ordered)


def counted_by_type(spans: Iterable[StoredSpan]) -> defaultdict[str, list[StoredSpan]]:
    """The spans that count, by start time."""
    found: defaultdict[str, list[StoredSpan]] = defaultdict(list)
    for span in sorted(spans, key=lambda span: span.record.start_ns):
        if span.counts:
            found[span.type].append(span)
    return found


def is_ours(record: SpanRecord) -> bool:
    return record.scope.name == "spanloom"


@dataclass(slots=True)
class Message:
    role: str
    parts: list[dict[str, Any]]
    span: StoredSpan = field(compare=False)  # the model call that first sent or returned it

    @property
    def text(self) -> str:
        return "\n".join(str(part.get("content", "")) for part in self.parts if part.get("type") == "text")


@dataclass(slots=True)
class Task:
    summary: Summary
    spans: list[StoredSpan]
    """Depth first. In a trace with one task, this includes the spans around it, such as the HTTP request."""

    @property
    def root(self) -> StoredSpan | None:
        return next((span for span in self.spans if span.id == self.summary.span_id), None)

    @property
    def evaluations(self) -> list[StoredSpan]:
        return [span for span in self.spans if span.type == "evaluation"]

    def of(self, *types: SpanType) -> list[StoredSpan]:
        """The spans of these types that count, by start time."""
        return sorted((s for s in self.spans if s.type in types and s.counts), key=lambda s: s.record.start_ns)

    def with_messages(self, calls: list[StoredSpan]) -> list[StoredSpan]:
        """These model calls; or the agent's span, where only that holds messages."""
        silent = not any(A.INPUT_MESSAGES in call.attributes or A.OUTPUT_MESSAGES in call.attributes for call in calls)
        return [root] if silent and (root := self.root) and root.objects(A.INPUT_MESSAGES) else calls

    def conversation(self, parse: Parse = parsed) -> list[Message]:
        """What was said, without the history that each model call repeats. Empty without content."""
        said: list[Message] = []
        alignment = Alignment()
        for call in self.with_messages(self.of("llm_call")):
            instructions = call.objects(A.SYSTEM_INSTRUCTIONS)
            sent = [Message("system", instructions, call)] if instructions else []
            sent += messages_of(call, A.INPUT_MESSAGES, parse)
            is_new = iter(alignment.prompt(_spoken(sent)))
            for message in sent:
                parts = [part for part in message.parts if is_aside(part) or next(is_new)]
                if not all(map(is_aside, parts)):
                    said.append(Message(message.role, parts, call))
            said += (replies := messages_of(call, A.OUTPUT_MESSAGES, parse))
            alignment.reply(_spoken(replies))
        self._restore_results(said)
        return said

    def _restore_results(self, said: list[Message]) -> None:
        """A long prompt is cut to fit, but each tool's span has its own result whole."""
        results = defaultdict(list)
        for call in self.of("tool_call"):
            results[call.text(A.TOOL_CALL_ID)].append(str(call.attributes.get(A.TOOL_RESULT, "")))
        for part in (part for message in said for part in message.parts):
            if isinstance(short := part.get("response"), str):
                part["response"] = next((it for it in results[str(part.get("id"))] if is_cut_from(short, it)), short)


def _spoken(messages: list[Message]) -> list[tuple[str, dict[str, Any]]]:
    return [(message.role, part) for message in messages for part in message.parts if not is_aside(part)]


def messages_of(call: StoredSpan, key: str, parse: Parse = parsed) -> list[Message]:
    return [
        Message(str(message.get("role", "")), [part for part in parts if isinstance(part, dict)], call)
        for message in call.objects(key, parse)
        if isinstance(parts := _parts(message), list)
    ]


def _parts(message: dict[str, Any]) -> Any:
    """Spans written by hand often have a provider's `content` in place of the conventions' parts."""
    if "parts" not in message and isinstance(text := message.get("content"), str):
        return [{"type": "text", "content": text}]
    return message.get("parts")
