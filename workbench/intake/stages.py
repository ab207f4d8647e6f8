"""The SDK's stages, once for each tenant: what they remember of one tenant's spans must not touch another's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from spanloom.core.bounded import Budgeted
from spanloom.core.frozen import dumps
from spanloom.core.sink import Stage
from spanloom.processors import pipeline
from spanloom.processors.tool_risk import ToolRisk
from spanloom.semconv.record import SpanRecord

MAX_BYTES = 112 * 2**20
_EMPTY_BYTES = 2**15
_SPAN_BYTES = 2**10
_MAX_METADATA_BYTES = 12 * 2**20  # where the stages' own bounds hold one tenant


@dataclass
class _Tenant:
    stages: list[Stage] = field(default_factory=pipeline.intake_stages)
    metadata_bytes: int = _EMPTY_BYTES
    """The most that the stages can hold of ids, names and resources, from what has passed through them."""

    @property
    def size(self) -> int:
        """A stage that remembers content knows its own size."""
        return self.metadata_bytes + sum(getattr(stage, "size", 0) for stage in self.stages)

    def run(self, records: Sequence[SpanRecord]) -> list[SpanRecord]:
        shared = {id(each): each for record in records for each in (record.resource, record.scope)}
        more = _SPAN_BYTES * len(records) + 2 * sum(map(len, map(dumps, shared.values())))  # as sent, and redacted
        self.metadata_bytes = min(self.metadata_bytes + more, _MAX_METADATA_BYTES)
        return pipeline.run(self.stages, list(records))


class Stages:
    """For one thread at a time. Past `max_bytes`, it forgets the tenant that has been silent longest."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._tenants: Budgeted[str, _Tenant] = Budgeted(max_bytes)

    def run(self, name: str, records: Sequence[SpanRecord], side_effects: Iterable[str] = ()) -> list[SpanRecord]:
        """Classify, price, redact and cut a tenant's records, which it may change. `side_effects` names tools."""
        tenant = self._tenants.get(name) or _Tenant()
        risk = next(stage for stage in tenant.stages if isinstance(stage, ToolRisk))
        for tool in side_effects:
            risk.note_side_effect(tool)
        passed = tenant.run(records)
        self._tenants.put(name, tenant, tenant.size)
        return passed
