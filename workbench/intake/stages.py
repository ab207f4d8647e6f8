"""The SDK's stages, once for each tenant: what they remember of one tenant's spans must not touch another's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from spanloom.core.frozen import dumps
from spanloom.core.sink import Stage
from spanloom.processors import pipeline
from spanloom.semconv.record import SpanRecord

MAX_BYTES = 112 * 2**20
_EMPTY_BYTES = 2**15
_FULL_BYTES = 28 * 2**20  # where the stages' own bounds hold one tenant
_SPAN_BYTES = 2**10


@dataclass
class _Tenant:
    stages: list[Stage] = field(default_factory=pipeline.intake_stages)
    size: int = _EMPTY_BYTES
    """The most that the stages can hold, from what has passed through them."""


class Stages:
    """For one thread at a time. Past `max_bytes`, it forgets the tenant that has been silent longest."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._tenants: dict[str, _Tenant] = {}
        self._room = max_bytes

    def run(self, name: str, records: Sequence[SpanRecord]) -> list[SpanRecord]:
        """Classify, price, redact and cut a tenant's records, which it may change."""
        if tenant := self._tenants.pop(name, None):
            self._room += tenant.size
        else:
            tenant = _Tenant()
        if tenant.size < _FULL_BYTES:
            tenant.size = min(tenant.size + _size(records), _FULL_BYTES)
        self._room -= tenant.size
        while self._room < 0 and self._tenants:
            self._room += self._tenants.pop(next(iter(self._tenants))).size
        self._tenants[name] = tenant
        return pipeline.run(tenant.stages, list(records))


def _size(records: Sequence[SpanRecord]) -> int:
    """Text may be remembered both as it came and redacted."""
    shared = {id(each): each for record in records for each in (record.resource, record.scope)}
    texts = chain(shared.values(), ((record.attributes, record.events) for record in records))
    return _SPAN_BYTES * len(records) + 2 * sum(map(len, map(dumps, texts)))
