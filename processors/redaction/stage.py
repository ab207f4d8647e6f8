"""The gate's redaction stage."""

from collections.abc import Mapping
from typing import Any

from spanloom.processors.redaction.active import current
from spanloom.processors.redaction.redactor import Redactor
from spanloom.semconv.record import Event, Link, Scope, SpanRecord

_MAX_SHARED = 256


class Redact:
    """Redacts all of a record but `content`, which is redacted when it is rendered."""

    def __init__(self) -> None:
        self._redactor: Redactor | None = None
        self._resources: dict[int, tuple[Mapping[str, Any], Mapping[str, Any]]] = {}
        self._scopes: dict[Scope, Scope] = {}

    def __call__(self, record: SpanRecord, /) -> None:
        redactor = current()
        if redactor is not self._redactor or len(self._resources) + len(self._scopes) > _MAX_SHARED:
            self._redactor, self._resources, self._scopes = redactor, {}, {}
        label, attributes = redactor.label, redactor.attributes
        record.name = label(record.name)
        record.attributes = attributes(record.attributes)
        if record.events:
            record.events = tuple(Event(label(name), time, attributes(each)) for name, time, each in record.events)
        if record.links:
            record.links = tuple(Link(trace, span, attributes(each)) for trace, span, each in record.links)
        if record.status_message:
            record.status_message = redactor.text(record.status_message)
        if record.trace_state:
            # Half a member would be of no use to its vendor, and a marker may not be valid there.
            record.trace_state = ",".join(each for each in record.trace_state.split(",") if label(each) == each)
        if (scope := self._scopes.get(record.scope)) is None:
            scope = self._scopes[record.scope] = Scope(*(label(part or "") for part in record.scope))
        record.scope = scope
        if (resource := self._resources.get(id(record.resource))) is None:
            # Holding the original keeps its id from being used again.
            resource = self._resources[id(record.resource)] = record.resource, attributes(record.resource)
        record.resource = resource[1]
