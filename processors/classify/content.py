"""Gathers the known content of another instrumentation's span in `record.content`, one copy of each."""

import re
from typing import Any

from spanloom.core.frozen import parsed
from spanloom.processors.classify import dialects, shapes
from spanloom.processors.classify import tables as T
from spanloom.processors.classify.labels import Writer, is_content
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.semconv.types import SpanType

_INDEXED = re.compile(rf"({'|'.join(map(re.escape, T.INDEXED))})\.(\d.*)", re.DOTALL)


def absorb_events(record: SpanRecord) -> None:
    """Take the events that carry messages or documents off the span."""
    lists: dict[str, list[Any]] = {}
    for name, _, fields, _ in record.events:
        if name in T.MESSAGE_EVENTS:
            lists.setdefault(A.INPUT_MESSAGES, []).append(shapes.message(fields, T.MESSAGE_EVENTS[name]))
        elif name == T.CHOICE_EVENT:
            lists.setdefault(A.OUTPUT_MESSAGES, []).append(shapes.choice(fields))
        elif name in T.DOCUMENT_EVENTS:
            lists.setdefault(A.DOCUMENT_TEXTS, []).append(shapes.document(fields))
        elif name in T.ATTRIBUTE_EVENTS:
            record.attributes = {**fields, **record.attributes}
    record.attributes = {**lists, **record.attributes}
    record.events = tuple(event for event in record.events if event.name not in T.CONTENT_EVENTS)


def move_known(record: SpanRecord) -> None:
    """Move the content that is already under our names."""
    for name in A.CONTENT.intersection(record.attributes):
        record.content[name] = record.attributes.pop(name)


def move_all(record: SpanRecord, kind: SpanType) -> None:
    attributes, content = record.attributes, record.content
    move_known(record)
    _gather_indexed(attributes, content)
    dialects.gather(attributes, content, kind)
    for theirs, ours in T.CONTENT_RENAMES.items():
        if theirs in attributes:
            content.setdefault(ours, attributes.pop(theirs))
    for general, specific in T.SPECIFIC.get(kind, {}).items():
        if general in content and (specific in content or kind == "tool_call" or specific == A.QUERY):
            content.setdefault(specific, content.pop(general))
    if T.TRACELOOP_KIND in attributes and kind in T.SPECIFIC:
        _open_envelopes(content, kind)
    match parsed(content.get(A.TOOL_RESULT)):  # LangChain's ToolMessage, whose fresh ids would hide equal results
        case {"type": "tool", "data": {"content": result, "tool_call_id": _}}:
            content[A.TOOL_RESULT] = result


def _gather_indexed(attributes: dict[str, Any], content: dict[str, Any]) -> None:
    lists: dict[str, dict[str, Any]] = {}
    for found in filter(None, map(_INDEXED.match, list(attributes))):
        lists.setdefault(found[1], {})[found[2]] = attributes.pop(found[0])
    for theirs, fields in lists.items():
        if (ours := T.INDEXED[theirs]) not in content:
            built = map(shapes.BUILDERS[ours], shapes.items(fields))
            if listed := [each for each in built if each is not None]:
                content[ours] = listed


def _open_envelopes(content: dict[str, Any], kind: SpanType) -> None:
    for name, (mark, key) in T.ENVELOPES.items():
        if isinstance(envelope := parsed(content.get(name)), dict) and mark in envelope:
            content[name] = envelope.get(key) or envelope[mark]
    found = parsed(content.get(A.OUTPUT)) if kind == "rag_query" else None
    if isinstance(found, dict) and isinstance(documents := found.get("documents"), list):
        content[A.DOCUMENT_TEXTS] = [shapes.document(each) for each in documents if isinstance(each, dict)]
        del content[A.OUTPUT]


def is_private(name: str, value: Any, writer: Writer = Writer.UNKNOWN) -> bool:
    """Whether an attribute of another instrumentation's agent span is content, and no label of ours."""
    return name in A.CONTENT if name in A.REGISTRY else is_content(name, value, writer)
