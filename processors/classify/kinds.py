"""Tells what a span is: whether it is an agent's, its type, and how it ended."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from spanloom.processors.classify import authors
from spanloom.processors.classify import tables as T
from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, UNSET, SpanRecord
from spanloom.semconv.types import SpanType, Status

_AMBIENT, _ORDINARY = frozenset(T.AMBIENT), frozenset(T.ORDINARY)
_MAX_REMEMBERED = 2048  # characters


def is_agent_span(record: SpanRecord) -> bool:
    """Whether a span belongs to a model, tool or agent, so that its free text may quote the conversation."""
    attributes = record.attributes
    if record.native or record.content or authors.is_ai_library(record.author, record.scope.name):
        return True
    if attributes.get(A.SPAN_TYPE, "custom") != "custom" or A.DUPLICATE in attributes:
        return True
    if attributes.get(A.SNAPSHOT) in ("rate", "policy", "failure") and not is_ordinary(attributes):
        return True  # a gate found content on it, which may stand under any name
    return names_agent_work(attributes) or any(event.name in T.CONTENT_EVENTS for event in record.events)


def names_agent_work(names: Iterable[str]) -> bool:
    joined = "\0".join(names)  # spans of one kind have the same names, so they are read once
    return _names_agent_work(joined) if len(joined) <= _MAX_REMEMBERED else _names_agent_work.__wrapped__(joined)


@lru_cache(maxsize=1024)
def _names_agent_work(joined: str) -> bool:
    return any(name.startswith(T.NAMESPACES) and name not in _AMBIENT for name in joined.split("\0"))


def is_ordinary(names: Iterable[str]) -> bool:
    """Whether these are the attributes of a request, a query or a message."""
    return not _ORDINARY.isdisjoint(names)


def kind_of(attributes: Mapping[str, Any]) -> tuple[SpanType, str | None]:
    """The type and the operation that a span's attributes declare."""
    for name, kinds in T.KINDS.items():
        if isinstance(value := attributes.get(name), str) and value in kinds:
            return kinds[value]
    return "custom", None


def set_status(record: SpanRecord) -> None:
    """Only a failure is OTel's ERROR, and success is UNSET."""
    attributes = record.attributes
    status: Status = "pending" if T.DEFERRAL in attributes else "success"
    if record.status_code == ERROR or A.ERROR_TYPE in attributes:
        raised = (each.attributes.get(A.EXCEPTION_TYPE) for each in record.events if each.name == A.EXCEPTION_EVENT)
        error = attributes.get(A.ERROR_TYPE) or str(next(raised, None) or "_OTHER").rpartition(".")[2]
        status = T.NOT_FAILURES.get(str(error).rpartition(".")[2], "failed")
        attributes[A.ERROR_TYPE] = error
    if attributes.setdefault(A.STATUS, status) == "failed":
        record.status_code = ERROR
    else:
        record.status_code, record.status_message = UNSET, ""
        attributes.pop(A.ERROR_TYPE, None)
