"""The one way in for spans from outside: the SDK's own stages, then the store."""

from collections.abc import Iterator, Sequence

from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.intake.stages import Stages
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import DEFAULT_TENANT
from spanloom.workbench.store.queries import side_effects
from spanloom.workbench.store.writer import Receipt

_STEP = 2000  # spans in a transaction, so that other writers get their turn


def ingest(
    store: Store, records: Sequence[SpanRecord], owner: str | None = None, stages: Stages | None = None
) -> Receipt:
    """Classify, price, redact and store records, which it may change. When it returns, they are durable.

    With the same `stages` for each batch, what a tenant has sent before is not redacted again.
    """
    receipt, stages, tenant = Receipt(), stages or Stages(), store.tenant or owner or DEFAULT_TENANT
    by_end = sorted(records, key=lambda record: record.end_ns)  # as the stages see them in an application
    for start in range(0, len(by_end), _STEP):
        known = side_effects.tools(store, tenant)
        passed = stages.run(tenant, by_end[start : start + _STEP], known)
        side_effects.add(store, tenant, {*_with_side_effect(passed)} - known)
        receipt.add(store.add(passed, owner))
    return receipt


def _with_side_effect(records: Sequence[SpanRecord]) -> Iterator[str]:
    for record in records:
        if (
            record.attributes.get(A.TOOL_SIDE_EFFECT) is True
            and type(name := record.attributes.get(A.TOOL_NAME)) is str
        ):
            yield name
