"""Decides how far the text on another instrumentation's span is doubted."""

import re

from spanloom.processors.classify import authors
from spanloom.processors.classify import tables as T
from spanloom.processors.classify.kinds import is_ordinary
from spanloom.processors.classify.labels import Writer
from spanloom.semconv.record import SpanRecord

_AGENT_SCOPE = re.compile(T.AGENT_SCOPE)


def writer_of(record: SpanRecord, is_agent: bool) -> Writer | None:
    """None for a span that keeps all that it has."""
    author, scope = record.author, record.scope.name
    if is_agent and authors.is_ai_library(author, scope):
        return Writer.LIBRARY
    if is_ordinary(record.attributes):
        return Writer.UNKNOWN if is_agent else None
    if is_agent:
        is_library = author == "library" or (author is None and T.INSTRUMENTATION in scope)
        return Writer.LIBRARY if is_library else Writer.UNKNOWN
    if author == "application":
        return Writer.APPLICATION if record.in_agent_scope and record.in_agent_work else None
    if author == "library":
        is_stranger = record.in_agent_work and not scope.startswith(T.STOCK_INSTRUMENTATION)
        return Writer.LIBRARY if record.in_agent_scope or is_stranger else None
    return Writer.UNKNOWN if record.in_agent_scope or _AGENT_SCOPE.search(scope) else None
