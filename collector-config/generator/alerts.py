"""Prometheus's alert rules. monitoring/alerts_test.yaml shows when each one fires."""

from functools import partial
from typing import Any

from generator.promql import growth

_recent = partial(growth, window="10m")
_FAILED = 'spanloom_status="failed"'
_SERVICE = "service_name"
_MODEL, _TOOL = f"{_SERVICE}, gen_ai_request_model", f"{_SERVICE}, gen_ai_tool_name"
_PERCENT = "{{ $value | humanizePercentage }} of {{ $labels.service_name }}'s"


def _rule(name: str, expression: str, wait: str, severity: str, summary: str) -> dict[str, Any]:
    return {
        "alert": name,
        "expr": expression,
        "for": wait,
        "labels": {"severity": severity},
        "annotations": {"summary": summary},
    }


def _share(part: str, whole: str, least: int, threshold: float) -> str:
    """It needs some traffic first, so that one failure on a quiet night wakes nobody."""
    return f"{part}\n/ ({whole} >= {least})\n> {threshold}"


def _failing(metric: str, by: str, least: int, threshold: float) -> str:
    return _share(_recent(metric, _FAILED, by=by), _recent(metric, by=by), least, threshold)


def _agents() -> list[dict[str, Any]]:
    latency = _recent("gen_ai_client_operation_duration_seconds_bucket", by=f"le, {_MODEL}")
    spent = growth("spanloom_llm_cost_total", by=_SERVICE, window="1h")
    day_before = growth("spanloom_llm_cost_total", by=_SERVICE, window="1d", before="1h")
    repeats = _recent("spanloom_repeated_calls_total", 'spanloom_span_type="tool_call"', by=_SERVICE)
    return [
        _rule(
            "ModelCallsFailing",
            _failing("spanloom_llm_calls_total", _MODEL, 20, 0.05),
            "5m",
            "critical",
            _PERCENT + " calls to {{ $labels.gen_ai_request_model }} fail",
        ),
        _rule(
            "ToolFailing",
            _failing("spanloom_tool_calls_total", _TOOL, 20, 0.1),
            "5m",
            "warning",
            _PERCENT + " calls to {{ $labels.gen_ai_tool_name }} fail",
        ),
        _rule(
            "TasksFailing",
            _failing("spanloom_tasks_total", _SERVICE, 10, 0.1),
            "5m",
            "critical",
            _PERCENT + " tasks fail",
        ),
        _rule(
            "ModelCallsSlow",
            f"histogram_quantile(0.95, {latency})\n> 30",
            "10m",
            "warning",
            "P95 latency of {{ $labels.gen_ai_request_model }} in {{ $labels.service_name }} is above 30 s",
        ),
        _rule(
            "CostSpike",
            # A service of short processes has no series at all while it is idle.
            f"{spent} > 5\nunless {spent}\n<= 3 * {day_before} / 24",
            "10m",
            "warning",
            "{{ $labels.service_name }} spent over three times its usual cost in the last hour",
        ),
        _rule(
            "AgentLooping",
            _share(repeats, _recent("spanloom_tool_calls_total", by=_SERVICE), 20, 0.3),
            "5m",
            "warning",
            _PERCENT + " tool calls repeat an earlier one of their trace",
        ),
        _rule(
            "SecurityEvent",
            _recent("spanloom_security_events_total", by=f"{_SERVICE}, spanloom_security_kind") + " > 0",
            "0m",
            "critical",
            "Security event in {{ $labels.service_name }}: {{ $labels.spanloom_security_kind }}",
        ),
    ]


def _collectors() -> list[dict[str, Any]]:
    losses = (_recent(f"otelcol_exporter_{step}_failed_spans", by="instance, exporter") for step in ("send", "enqueue"))
    return [
        _rule(
            "CollectorQueueFilling",
            "max by (instance, exporter) (otelcol_exporter_queue_size / otelcol_exporter_queue_capacity) > 0.5",
            "5m",
            "warning",
            "The queue of {{ $labels.exporter }} on {{ $labels.instance }} is over half full",
        ),
        _rule(
            "CollectorLosingSpans",
            "\nor ".join(f"{each} > 0" for each in losses),
            "0m",
            "critical",
            "{{ $labels.exporter }} on {{ $labels.instance }} could not deliver spans",
        ),
    ]


def rules() -> dict[str, Any]:
    groups = {"spanloom-agents": _agents(), "spanloom-collectors": _collectors()}
    return {"groups": [{"name": name, "rules": listed} for name, listed in groups.items()]}
