"""The gate's redaction stage."""

from collections.abc import Mapping
from typing import Any

from spanloom.core.bounded import Recent, weigh
from spanloom.processors.redaction.active import current
from spanloom.processors.redaction.redactor import Redactor
from spanloom.semconv.record import Link, Scope, ScopeAttributes, SpanRecord

_MAX_SCOPES, _MAX_RESOURCES = 256, 4
_MAX_SCOPE_BYTES = 1024


class Redact:
    """Redacts all of a record but `content`, which is redacted when it is rendered."""

    def __init__(self) -> None:
        self._redactor: Redactor | None = None
        self._resources: Recent[int, tuple[Mapping[str, Any], Mapping[str, Any]]] = Recent(_MAX_RESOURCES)
        self._scopes: dict[Scope, Scope] = {}

    def __call__(self, record: SpanRecord, /) -> None:
        redactor = current()
        if redactor is not self._redactor or len(self._scopes) > _MAX_SCOPES:
            self._redactor, self._resources, self._scopes = redactor, Recent(_MAX_RESOURCES), {}
        label, attributes = redactor.label, redactor.attributes
        record.name = label(record.name)
        record.attributes = attributes(record.attributes)
        if record.events:
            record.events = tuple(
                it._replace(name=label(it.name), attributes=attributes(it.attributes)) for it in record.events
            )
        if record.links:
            record.links = tuple(_link(link, redactor) for link in record.links)
        if record.status_message:
            record.status_message = redactor.text(record.status_message)
        if record.trace_state:
            record.trace_state = _trace_state(record.trace_state, redactor)
        if (scope := self._scopes.get(record.scope)) is None:
            scope = _scope(record.scope, redactor)
            if weigh(record.scope) <= _MAX_SCOPE_BYTES:
                self._scopes[record.scope] = scope
        record.scope = scope
        if (resource := self._resources.get(id(record.resource))) is None:
            # Holding the original keeps its id from being used again.
            resource = self._resources.put(id(record.resource), (record.resource, attributes(record.resource)))
        record.resource = resource[1]


def _scope(scope: Scope, redactor: Redactor) -> Scope:
    name, version, schema_url = (redactor.label(part or "") for part in scope[:3])
    return Scope(name, version, schema_url, scope.attributes and ScopeAttributes(redactor.attributes(scope.attributes)))


def _link(link: Link, redactor: Redactor) -> Link:
    state = link.trace_state and _trace_state(link.trace_state, redactor)
    return link._replace(attributes=redactor.attributes(link.attributes), trace_state=state)


def _trace_state(header: str, redactor: Redactor) -> str:
    """Half a member would be of no use to its vendor, and a marker may not be valid there."""
    return ",".join(member for member in header.split(",") if redactor.label(member) == member)
