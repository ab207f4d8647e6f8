"""The way of a span through the gate, in one list."""

from collections.abc import Sequence

from spanloom.core.guard import contained, lost
from spanloom.core.recorder import Sweep
from spanloom.core.sink import Stage
from spanloom.processors.classify import Classify
from spanloom.processors.correlate import AddClaimedIds, Correlate, add_inferred_session
from spanloom.processors.errors import DescribeError
from spanloom.processors.exceptions import WithholdExceptionText
from spanloom.processors.failure_modes import name_failure_mode
from spanloom.processors.limits import Limit
from spanloom.processors.prefixes import MeasureRequest
from spanloom.processors.redaction import Redact
from spanloom.processors.render import Render
from spanloom.processors.security import SecurityEvents
from spanloom.processors.snapshots import DecideSnapshot
from spanloom.processors.tool_risk import ToolRisk
from spanloom.processors.usage import settle_usage
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord


def default_stages() -> list[Stage]:
    return [
        Classify(runtime.adapters, runtime.traces),
        Correlate(),
        WithholdExceptionText(),
        DescribeError(),
        settle_usage,
        name_failure_mode,
        MeasureRequest(),
        SecurityEvents(),
        ToolRisk(),
        DecideSnapshot(),
        AddClaimedIds(),
        Render(),
        Redact(),
        add_inferred_session,
        Limit(),
    ]


def intake_stages() -> list[Stage]:
    """For spans that arrive over OTLP. Their sender has decided on content, so what it sent is kept, redacted."""
    return [
        Classify(keep_names=True),
        DescribeError(),
        settle_usage,
        name_failure_mode,
        MeasureRequest(),
        ToolRisk(),
        Render(),
        Redact(),
        Limit(),
    ]


def run(stages: Sequence[Stage], records: list[SpanRecord], level: Sweep | None = None) -> list[SpanRecord]:
    """Pass records through the stages. With a `level`, stages also give up what they have held back."""
    for stage in stages:
        passed: list[SpanRecord] = []
        pending = iter(records)
        while True:  # one guard for the batch, entered again only after a fault
            with contained:
                for record in pending:
                    if (result := stage(record)) is None:
                        passed.append(record)
                    else:
                        passed += result
                break
            passed.append(_stripped(record))
        if level is not None and hasattr(stage, "release"):
            with contained:
                passed += stage.release(level)
        records = passed
    return records


def _stripped(record: SpanRecord) -> SpanRecord:
    """A stage failed, so nothing that could be text is trusted. The span keeps its place, times and counts."""
    lost("span text", "a stage failed")
    kept = {name: value for name, value in record.attributes.items() if name in A.STRUCTURAL}
    record.attributes = {**kept, A.TRUNCATED: True}
    record.name = str(kept.get(A.SPAN_TYPE, "span"))
    record.content, record.events, record.links, record.status_message, record.trace_state = {}, (), (), "", ""
    record.resource, record.request = {}, None
    return record
