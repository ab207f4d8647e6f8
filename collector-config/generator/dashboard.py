"""The Grafana dashboard."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from generator.promql import growth

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_VARIABLES = {"service": "service_name", "workflow": "spanloom_workflow_id", "tenant": "spanloom_tenant_id"}
_WINDOW = "$__rate_interval"
# PromQL has no duration as a number before Prometheus 2.54, so this takes the time a window ago from the time now.
_WINDOW_SECONDS = f"scalar(floor(vector(time())) - max_over_time(vector(time())[1s:1s] offset {_WINDOW}))"
_EXEMPLARS = "Click a dot to open its trace."
_CALLS, _MODEL, _TOOL = "spanloom_llm_calls_total", "gen_ai_request_model", "gen_ai_tool_name"
_SERVICE = "service_name"
_SUCCESS = 'spanloom_status="success"'
_WIDTH, _HEIGHT = 24, 8


class Query(NamedTuple):
    expression: str
    legend: str
    exemplars: bool = False


class Panel(NamedTuple):
    title: str
    description: str
    unit: str
    queries: list[Query]
    right_unit: str = ""
    """Gives the second query an axis of its own."""


def _count(metric: str, by: str, *matchers: str) -> str:
    chosen = (f'{label}=~"${name}"' for name, label in _VARIABLES.items())
    return growth(metric, *chosen, *matchers, by=by, window=_WINDOW)


def _legend(by: str, words: str) -> str:
    return " ".join([*("{{" + label + "}}" for label in by.split(", ") if label), *words.split()])


def _rate(metric: str, by: str, words: str = "", seconds: int = 1) -> Query:
    return Query(f"{_count(metric, by)} * {seconds} / {_WINDOW_SECONDS}", _legend(by, words))


def _share(metric: str, by: str, part: list[str], whole: list[str], words: str = "") -> Query:
    everything = _count(metric, by, *whole)
    return Query(f"({_count(metric, by, *part)} or 0 * {everything}) / {everything}", _legend(by, words))


def _quantile(metric: str, by: str, share: float = 0.95, words: str = "") -> Query:
    return Query(f"histogram_quantile({share}, {_count(f'{metric}_bucket', f'le, {by}')})", _legend(by, words), True)


def _incomplete(metric: str, words: str) -> Query:
    calls = _count(_CALLS, "")
    return Query(f"({_count(f'spanloom_llm_calls_{metric}_total', '')} or 0 * {calls}) / {calls}", words)


# fmt: off
_SECTIONS: dict[str, list[list[Panel]]] = {
    "The five core metrics": [
        [
            Panel("Model calls and failure rate", "Calls a second, and on the right the share that failed.", "reqps",
                  [_rate(_CALLS, _MODEL), _share(_CALLS, _MODEL, ['spanloom_status="failed"'], [], "failed")],
                  "percentunit"),
            Panel("Model latency", "Each dot is a real call: click it to open its trace.", "s",
                  [_quantile("gen_ai_client_operation_duration_seconds", _MODEL, share, f"P{share * 100:.0f}")
                   for share in (0.5, 0.95)]),
            Panel("Tokens and cost",
                  "Tokens a second, and on the right US dollars an hour. The cost is a lower bound while there are "
                  "calls that it understates.",
                  "short",
                  [_rate("gen_ai_client_token_usage_sum", "gen_ai_token_type", "tokens"),
                   _rate("spanloom_llm_cost_total", "", "cost an hour", 3600)],
                  "currencyUSD"),
        ],
        [
            Panel("Tool success rate", "Of the calls that succeeded or failed.", "percentunit",
                  [_share("spanloom_tool_calls_total", _TOOL, [_SUCCESS], ['spanloom_status=~"success|failed"'])]),
            Panel("Task completion rate", "Tasks that ran to their end. Those that paused for a human are left out.",
                  "percentunit",
                  [_share("spanloom_tasks_total", _SERVICE, [_SUCCESS, 'spanloom_task_outcome!="abandoned"'],
                          ['spanloom_status!="pending"'])]),
            Panel("Calls that the cost understates", "Above zero, the cost is a lower bound.", "percentunit",
                  [_incomplete("without_usage", "no usage"), _incomplete("without_price", "no price"),
                   _incomplete("with_partial_cost", "partly priced")]),
        ],
    ],
    "Where the time goes": [
        [
            Panel("Task duration, P95", _EXEMPLARS, "s", [_quantile("spanloom_task_duration_seconds", _SERVICE)]),
            Panel("Tool duration, P95", _EXEMPLARS, "s", [_quantile("gen_ai_execute_tool_duration_seconds", _TOOL)]),
            Panel("Retrieval duration, P95", _EXEMPLARS, "s",
                  [_quantile("spanloom_retrieval_duration_seconds", "gen_ai_data_source_id")]),
        ],
    ],
    "What goes wrong": [
        [
            Panel("Failures by mode", "Counted on the span where they began.", "ops",
                  [_rate("spanloom_failures_total", "spanloom_failure_mode")]),
            Panel("Repeated calls",
                  "Tool calls and queries that equal an earlier one of their trace: the sign of a loop.", "ops",
                  [_rate("spanloom_repeated_calls_total", f"spanloom_span_type, {_TOOL}")]),
            Panel("Model calls in a task, P95", _EXEMPLARS, "short", [_quantile("spanloom_task_steps", _SERVICE)]),
        ],
        [
            Panel("Security events", "By kind.", "ops",
                  [_rate("spanloom_security_events_total", "spanloom_security_kind")]),
            Panel("Approvals", "Pauses for a human, and their decisions.", "ops",
                  [_rate("spanloom_approvals_total", "spanloom_status, spanloom_approval_decision")]),
        ],
    ],
    "The Collectors": [
        [
            Panel("Spans received", "Before sampling.", "ops",
                  [Query(f"sum by (instance) (rate(otelcol_receiver_accepted_spans[{_WINDOW}]))", "{{instance}}")]),
            Panel("Queue in use", "A full queue refuses new spans.", "percentunit",
                  [Query("max by (exporter) (otelcol_exporter_queue_size / otelcol_exporter_queue_capacity)",
                         "{{exporter}}")]),
        ],
    ],
}
# fmt: on


def _chart(panel: Panel, place: dict[str, int]) -> dict[str, Any]:
    axis = [{"id": "unit", "value": panel.right_unit}, {"id": "custom.axisPlacement", "value": "right"}]
    overrides = [{"matcher": {"id": "byFrameRefID", "options": "B"}, "properties": axis}] if panel.right_unit else []
    return {
        "type": "timeseries",
        "title": panel.title,
        "description": panel.description,
        "datasource": _SOURCE,
        "gridPos": place,
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0}, "overrides": overrides},
        "targets": [
            {"refId": letter, "expr": query.expression, "legendFormat": query.legend, "exemplar": query.exemplars}
            for letter, query in zip("ABC", panel.queries, strict=False)
        ],
    }


def _panels() -> Iterator[dict[str, Any]]:
    top = 0
    for title, rows in _SECTIONS.items():
        yield {"type": "row", "title": title, "gridPos": {"x": 0, "y": top, "w": _WIDTH, "h": 1}}
        top += 1
        for row in rows:
            width = _WIDTH // len(row)
            for column, panel in enumerate(row):
                yield _chart(panel, {"x": column * width, "y": top, "w": width, "h": _HEIGHT})
            top += _HEIGHT


def _variable(name: str, label: str) -> dict[str, Any]:
    return {
        "name": name,
        "label": name.title(),
        "type": "query",
        "datasource": _SOURCE,
        "query": f"label_values({_CALLS}, {label})",
        "refresh": 2,
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }


def dashboard() -> dict[str, Any]:
    source = {"name": "datasource", "label": "Prometheus", "type": "datasource", "query": "prometheus"}
    return {
        "uid": "spanloom",
        "title": "Spanloom agents",
        "tags": ["spanloom"],
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-3h", "to": "now"},
        "graphTooltip": 1,
        "templating": {"list": [source, *(_variable(name, label) for name, label in _VARIABLES.items())]},
        "panels": [{"id": number, **panel} for number, panel in enumerate(_panels(), 1)],
    }
