"""The SDK's metrics, under the same names and labels, for agents that do not run the SDK."""

from collections.abc import Iterator
from typing import Any

from generator.ottl import NOT_GATED, attribute, is_one_of, literal
from spanloom.processors.metrics import table
from spanloom.semconv import attributes as A
from spanloom.semconv.types import SPAN_TYPES

_TYPE = attribute(A.SPAN_TYPE)
# The other subjects need the SDK's memory of a trace, or are about the SDK itself.
_SUBJECTS = {
    **{name: f"{_TYPE} == {literal(name)}" for name in SPAN_TYPES},
    table.UNPRICED: f'{_TYPE} == "llm_call" and {attribute(A.COST)} == nil and {attribute(A.INPUT_TOKENS)} != nil',
    table.FAILURE: f'{attribute(A.FAILURE_MODE)} != nil and {_TYPE} != "agent_step" and {_TYPE} != "error"',
}


def _definition(metric: table.Metric, source: str, labels: list[dict[str, Any]]) -> dict[str, Any]:
    conditions = [NOT_GATED, _SUBJECTS[metric.subject], f"{attribute(A.DUPLICATE)} != true"]
    for name, wanted in metric.when.items():
        conditions.append(
            f"{attribute(name)} != true" if wanted is False else f"{attribute(name)} == {literal(wanted)}"
        )
    if source == table.ONE:
        value = "1"
    elif source == table.SECONDS:
        value = "Seconds(span.end_time - span.start_time)"
        conditions.append("span.end_time >= span.start_time")
    else:
        value = f"Double({attribute(source)})"
        conditions.append(f"{attribute(source)} {'!= nil' if source == A.EVALUATION_SCORE else '>= 0'}")
    return {
        "name": metric.name,
        "description": metric.meaning,
        "unit": metric.unit,
        "include_resource_attributes": [{"key": "service.name"}],
        "attributes": [*({"key": name, "optional": True} for name in metric.labels), *labels],
        "conditions": [" and ".join(conditions)],
        metric.kind.replace("counter", "sum"): (
            {"value": value, "buckets": list(metric.buckets)} if metric.buckets else {"value": value, "monotonic": True}
        ),
    }


def _definitions() -> Iterator[dict[str, Any]]:
    for metric in table.METRICS:
        if metric.subject not in _SUBJECTS:
            continue
        if isinstance(metric.value, str):
            yield _definition(metric, metric.value, [])
        else:
            for token_type, source in metric.value.items():
                yield _definition(metric, source, [{"key": table.TOKEN_TYPE, "default_value": token_type}])


def connector() -> dict[str, Any]:
    return {"error_mode": "silent", "spans": list(_definitions())}


def without_copies() -> dict[str, Any]:
    """Drops what other instrumentations report under a name that the gateway derives, so that a call counts once."""
    names = dict.fromkeys(each["name"] for each in _definitions())
    return {"metric_conditions": [f"{NOT_GATED} and {is_one_of('metric.name', names)}"]}
