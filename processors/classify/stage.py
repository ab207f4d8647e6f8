"""The gate's first stage."""

from collections.abc import Container
from typing import Any

from spanloom.core.same_call import BORROWED
from spanloom.processors.classify import content, metadata
from spanloom.processors.classify import tables as T
from spanloom.processors.classify.duplicates import Layers, demote
from spanloom.processors.classify.kinds import is_agent_span, kind_of, set_status
from spanloom.processors.classify.labels import Writer
from spanloom.processors.classify.withhold import withhold_additions, withhold_attributes, withhold_names
from spanloom.processors.classify.writers import writer_of
from spanloom.runtime.traces import TraceNotes
from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, SpanRecord
from spanloom.semconv.types import SPAN_TYPES, SpanType


class Classify:
    """Types a span, renames its attributes and moves its content to `record.content`. A second pass changes nothing.

    Give it spans in the order in which they ended. `traced` names the adapters that are at work in this process,
    and `notes` holds what was noted as its spans started.
    With `keep_names`, for spans whose sender has decided what may leave, names and labels are not doubted.
    """

    def __init__(self, traced: Container[str] = (), notes: TraceNotes | None = None, keep_names: bool = False) -> None:
        notes = notes or TraceNotes()
        self._layers, self._ancestry = Layers(notes, traced), notes.ancestry
        self._taken_over, self._keep_names = notes.taken_over, keep_names

    def __call__(self, record: SpanRecord, /) -> None:
        if record.native:
            if record.library_keys or record.author:
                withhold_additions(record)
            if self._ancestry:  # only where another instrumentation is at work
                self._place_native(record)
            return
        if ours := self._taken_over.get(record.span_id) or self._taken_over.get(record.parent_id):
            record.trace_id, record.parent_id, record.remote_parent = ours.trace_id, ours.span_id, False
        attributes = record.attributes
        declared = attributes.get(A.SPAN_TYPE)
        if declared in SPAN_TYPES and record.scope.name == "spanloom":
            content.move_known(record)
            self._layers.note(record, declared)
        elif is_agent_span(record):
            self._adopt(record, declared if declared in SPAN_TYPES else None)
        else:
            attributes[A.SPAN_TYPE] = "custom"
            attributes.setdefault(A.STATUS, "failed" if record.status_code == ERROR else "success")
            self._layers.note(record, "custom")
            if not self._keep_names:
                self._withhold(record, writer_of(record, is_agent=False))

    def _withhold(self, record: SpanRecord, writer: Writer | None) -> None:
        if writer is not None:
            record.in_agent_work |= writer is not Writer.APPLICATION
            withhold_attributes(record, writer)
            if not self._keep_names:
                withhold_names(record, writer)

    def _adopt(self, record: SpanRecord, declared: SpanType | None) -> None:
        writer = writer_of(record, is_agent=True)
        given = _take_loan(record) if BORROWED in record.attributes else None
        if record.events:
            content.absorb_events(record)
        if record.scope.name.startswith(T.CLAUDE_CODE):
            metadata.read_bare_names(record)
        kind = record.attributes[A.SPAN_TYPE] = declared or _set_operation(record)
        set_status(record)
        metadata.normalise(record.attributes, kind)
        content.move_all(record, kind)
        metadata.describe(record, kind)
        self._withhold(record, writer)
        if given is not None:
            record.name = given[0]
            record.attributes.update(given[1])
        if declared is not None:
            return
        if (kind == "llm_call" and record.span_id in self._taken_over) or self._layers.is_copy(record, kind):
            demote(record)
        elif kind == "agent_step" and self._outermost(record):
            record.attributes[A.TASK] = True

    def _place_native(self, record: SpanRecord) -> None:
        self._layers.note(record, record.attributes[A.SPAN_TYPE])
        if A.TASK in record.attributes and (above := self._ancestry.get(record.span_id)) and above.in_task:
            del record.attributes[A.TASK]

    def _outermost(self, record: SpanRecord) -> bool:
        above = self._ancestry.get(record.span_id)
        return not record.parent_id or (above is not None and not above.in_task)


def _take_loan(record: SpanRecord) -> tuple[str, dict[str, Any]] | None:
    """The names that an adapter has read from the library's objects, which need no doubting."""
    attributes = record.attributes
    if not (ended := attributes.pop(BORROWED)):  # the library ended it first: a stream was dropped unfinished
        if record.status_code != ERROR:
            attributes[A.STATUS] = "cancelled"
        return None
    record.inferred_session = ended if isinstance(ended, str) else None
    raised = [event for event in record.events if event.name == A.EXCEPTION_EVENT]
    for event in raised[1:]:  # the library has recorded it too
        if event.attributes.get(A.EXCEPTION_TYPE) == raised[0].attributes.get(A.EXCEPTION_TYPE):
            record.events = tuple(each for each in record.events if each is not event)
    own = (A.TOOL_NAME,) if A.TOOL_NAME in attributes else T.GIVEN_NAMES
    return record.name, {name: attributes[name] for name in own if record.name.endswith(f" {attributes.get(name)}")}


def _set_operation(record: SpanRecord) -> SpanType:
    attributes = record.attributes
    kind, operation = kind_of(attributes)
    if kind == "custom" and attributes.keys().isdisjoint(T.KINDS):
        # The first conventions had no operation name, and OpenLLMetry gives none to a vector store.
        if A.DOCUMENT_TEXTS in attributes:
            kind, operation = "rag_query", "retrieval"
        elif A.REQUEST_MODEL in attributes and "gen_ai.system" in attributes:
            kind, operation = "llm_call", "chat"
    if operation:
        attributes[A.OPERATION] = operation
    return kind
