"""Moves all that is not known or shaped to be metadata into `record.content`."""

from typing import Any

from spanloom.processors.classify import labels
from spanloom.processors.classify import tables as T
from spanloom.processors.classify.content import is_private
from spanloom.processors.classify.labels import WITHHELD, Writer
from spanloom.semconv import attributes as A
from spanloom.semconv.record import Event, ScopeAttributes, SpanRecord

_LABELS = frozenset(A.REGISTRY) - A.CONTENT


def withhold_attributes(record: SpanRecord, writer: Writer) -> None:
    _move(record.attributes, "", record.content, writer)
    _move_from_parts(record, writer)
    if record.scope.attributes:  # they configure a tracer, and its vendor's exporter may read them
        kept = ScopeAttributes(record.scope.attributes)
        _move(kept, f"{T.WITHHELD_PREFIX}scope.", record.content, Writer.UNKNOWN)
        record.scope = record.scope._replace(attributes=kept)


def withhold_names(record: SpanRecord, writer: Writer) -> None:
    """Names and labels feed metrics and indexes, so in a snapshot their text stands under other keys."""
    attributes, content = record.attributes, record.content
    # A prompt of one word has the shape of a name. It gives itself away by standing among the content too.
    said = filter(labels.says_content, content.keys() - {T.FILLED_NAME})
    texts = [content[name] for name in said if isinstance(content[name], str)]
    for fields in (attributes, *(it.attributes for it in record.events), *(it.attributes for it in record.links)):
        _hide_labels(fields, content, writer, texts)
    if writer is Writer.LIBRARY and record.scope.name.startswith(T.NAMED_BY_APPLICATION):
        writer = Writer.UNKNOWN
    if not labels.is_plain_name(record.name, writer) or _quotes(record.name, texts):
        name, record.name = record.name, _conventional_name(attributes)
        if name != record.name:
            content[T.WITHHELD_NAME] = name
    record.events = tuple(_named_plainly(event, content, writer) for event in record.events)


def withhold_additions(record: SpanRecord) -> None:
    """For a span of ours on which an AI library has written."""
    added = {name: record.attributes.pop(name) for name in record.library_keys if name in record.attributes}
    _move(added, "", record.content, Writer.LIBRARY)
    _hide_labels(added, record.content, Writer.LIBRARY, [])
    record.attributes.update(added)
    if record.author is not None:
        _move_from_parts(record, Writer.LIBRARY)
        record.events = tuple(_named_plainly(event, record.content, Writer.LIBRARY) for event in record.events)


def _move_from_parts(record: SpanRecord, writer: Writer) -> None:
    for event in record.events:
        _move(event.attributes, f"{event.name if labels.is_key(event.name) else 'event'}.", record.content, writer)
    for link in record.links:
        _move(link.attributes, f"{T.WITHHELD_PREFIX}link.", record.content, writer)


def _hide_labels(fields: dict[str, Any], content: dict[str, Any], writer: Writer, texts: list[str]) -> None:
    for name in _LABELS.intersection(fields):
        value = fields[name]
        if labels.is_content(name, value, writer) or (name in T.GIVEN_NAMES and _quotes(str(value), texts)):
            _hold(content, T.WITHHELD_PREFIX + name, value)
            fields[name] = WITHHELD


def _move(fields: dict[str, Any], prefix: str, content: dict[str, Any], writer: Writer) -> None:
    for name, value in list(fields.items()):
        # The gate has one rule for exceptions' messages, whoever recorded them.
        if is_private(name, value, writer) and not (prefix and name == A.EXCEPTION_MESSAGE):
            del fields[name]
            if not labels.is_key(name):
                content.setdefault(f"{T.WITHHELD_PREFIX}attributes", {})[name] = value
            elif name not in T.DISCARDED:
                _hold(content, prefix + name, value)


def _hold(content: dict[str, Any], name: str, value: Any) -> None:
    content[f"{name}.{len(content)}" if name in content else name] = value


def _quotes(name: str, texts: list[str]) -> bool:
    return any(len(text) >= max(labels.SHORTEST_QUOTE, len(name) / 2) and text in name for text in texts)


def _conventional_name(attributes: dict[str, Any]) -> str:
    operation = attributes.get(A.OPERATION, WITHHELD)
    subject = attributes.get(T.SUBJECTS.get(attributes[A.SPAN_TYPE], ""), WITHHELD)
    return str(operation) if WITHHELD in (operation, subject) else f"{operation} {subject}"


def _named_plainly(event: Event, content: dict[str, Any], writer: Writer) -> Event:
    if labels.is_plain_name(event.name, writer):
        return event
    _hold(content, f"{T.WITHHELD_PREFIX}event", event.name)
    return event._replace(name=WITHHELD)
