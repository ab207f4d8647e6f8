"""One file for each backend: the same durable delivery, and the attributes that the vendor reads."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from generator.ottl import (
    attribute,
    copy,
    default,
    delete,
    delete_matching,
    either,
    group,
    is_one_of,
    literal,
    lookup,
    where,
)
from spanloom.backends.mappings import MAPPINGS, TOTAL_TOKENS, VendorMapping
from spanloom.semconv import attributes as A


class Backend(NamedTuple):
    summary: str
    endpoint: str
    headers: Mapping[str, str] = {}
    signals: tuple[str, ...] = ("traces",)


BACKENDS = {
    "jaeger": Backend("Jaeger, over OTLP/HTTP.", "${env:JAEGER_OTLP_ENDPOINT}"),
    "tempo": Backend(
        "Grafana Tempo, over OTLP/HTTP. Raise its max_attribute_bytes, or it cuts snapshots short.",
        "${env:TEMPO_OTLP_ENDPOINT}",
        {"X-Scope-OrgID": "${env:TEMPO_TENANT:-single-tenant}", "Authorization": "${env:TEMPO_AUTHORIZATION:-}"},
    ),
    "datadog": Backend(
        "Datadog APM and LLM Observability, through Datadog's OTLP intake.",
        "${env:SPANLOOM_DATADOG_ENDPOINT:-https://otlp.${env:DD_SITE:-datadoghq.com}}",
        {"dd-api-key": "${env:DD_API_KEY}", "dd-otlp-source": "llmobs", "compute_stats": "true"},
    ),
    "langfuse": Backend(
        "Langfuse. LANGFUSE_AUTH is `PUBLIC_KEY:SECRET_KEY` in base64.",
        "${env:LANGFUSE_BASE_URL:-https://cloud.langfuse.com}/api/public/otel",
        {"Authorization": "Basic ${env:LANGFUSE_AUTH}", "x-langfuse-ingestion-version": "4"},
    ),
    "langsmith": Backend(
        "LangSmith.",
        "${env:LANGSMITH_ENDPOINT:-https://api.smith.langchain.com}/otel",
        {"x-api-key": "${env:LANGSMITH_API_KEY}", "Langsmith-Project": "${env:LANGSMITH_PROJECT:-default}"},
    ),
    "otlp": Backend(
        "Any backend that takes traces and logs over OTLP/HTTP.",
        "${env:SPANLOOM_OTLP_ENDPOINT}",
        {"Authorization": "${env:SPANLOOM_OTLP_AUTHORIZATION:-}"},
        ("traces", "logs"),
    ),
    "workbench": Backend(
        "The workbench, `spanloom serve`.",
        "${env:SPANLOOM_WORKBENCH_ENDPOINT:-http://127.0.0.1:4319}",
        {"Authorization": "Bearer ${env:SPANLOOM_WORKBENCH_TOKEN:-}"},
    ),
    "tenant": Backend(
        "One tenant's own backend. features/tenant.yaml feeds it.",
        "${env:SPANLOOM_TENANT_ENDPOINT}",
        {"Authorization": "${env:SPANLOOM_TENANT_AUTHORIZATION:-}"},
        (),
    ),
}

_DELIVERY = {
    "timeout": "30s",
    "retry_on_failure": {"initial_interval": "1s", "max_elapsed_time": 0},  # until the queue is full
    "sending_queue": {
        "storage": "file_storage",
        "sizer": "bytes",
        "queue_size": "${env:SPANLOOM_QUEUE_BYTES:-1000000000}",
        "batch": {"sizer": "bytes", "min_size": 1_000_000, "max_size": 4_000_000, "flush_timeout": "200ms"},
    },
}
_OPERATION = attribute(A.OPERATION)


def _kind(mapping: VendorMapping) -> Iterator[str]:
    kind, is_duplicate = attribute(mapping.kind_key), f"{attribute(A.DUPLICATE)} == true"
    yield delete(mapping.kind_key, is_duplicate)
    yield where(f'set(span.cache["type"], {attribute(A.SPAN_TYPE)})', f"{attribute(A.SPAN_TYPE)} != nil")
    yield where('set(span.cache["type"], "custom")', either([is_duplicate, 'span.cache["type"] == nil']))
    yield from lookup(kind, _OPERATION, dict(mapping.operation_kinds), f"not {is_duplicate}")
    yield from lookup(kind, 'span.cache["type"]', dict(mapping.kinds))


def _total_tokens() -> Iterator[str]:
    total, sent, received = map(attribute, (TOTAL_TOKENS, A.INPUT_TOKENS, A.OUTPUT_TOKENS))
    yield default(total, f"{sent} + {received}", f"IsInt({sent})", f"IsInt({received})")
    yield default(total, sent, f'{_OPERATION} == "embeddings"', f"IsInt({sent})")


def _fill(target: str, template: Mapping[str, Any]) -> Iterator[str]:
    for name, source in template.items():
        field = f"{target}[{literal(name)}]"
        yield from [copy(field, attribute(source))] if isinstance(source, str) else _fill(field, source)


def _copies(copies: Mapping[str, tuple[str, ...]], *conditions: str) -> Iterator[str]:
    for target, sources in copies.items():
        yield from (copy(attribute(target), attribute(source), *conditions) for source in sources)


def _hide(mapping: VendorMapping) -> Iterator[str]:
    for ours, theirs in mapping.lists.items():
        pattern = rf"^{re.escape(ours)}(\.\d)"
        yield f'replace_all_patterns(span.attributes, "key", {literal(pattern)}, {literal(theirs + "${1}")})'
    spared = {name: f"span.cache[{literal(name)}]" for name in mapping.spared}
    yield from (copy(aside, attribute(name)) for name, aside in spared.items())
    yield delete_matching("span.attributes", mapping.hidden)
    yield from (copy(attribute(name), aside) for name, aside in spared.items())


def _first_token(key: str) -> Iterator[str]:
    wait = 'span.cache["wait"]'
    yield from (copy(wait, attribute(name)) for name in (A.TIME_TO_FIRST_TOKEN, A.TIME_TO_FIRST_CHUNK))
    moment = f'span.start_time + Duration(Format("%fs", [{wait}]))'
    within = f"IsDouble({wait}) and {wait} >= 0 and {wait} <= Seconds(span.end_time - span.start_time)"
    yield default(attribute(key), f'FormatTime({moment}, "%Y-%m-%dT%H:%M:%S.%fZ")', within)


def _translation(mapping: VendorMapping) -> Iterator[str]:
    """`spanloom.backends.mappings.translate`, in OTTL."""
    yield from _kind(mapping)
    if mapping.hidden_operations:
        yield delete(A.OPERATION, is_one_of(_OPERATION, mapping.hidden_operations))
    if mapping.total_tokens:
        yield from _total_tokens()
    yield from _copies(mapping.copies)
    yield from _copies(mapping.together, either(f"{attribute(target)} != nil" for target in mapping.together))
    for target, template in mapping.objects.items():
        draft = f"span.cache[{literal(target)}]"
        yield from _fill(draft, template)
        yield default(attribute(target), f"String({draft})", f"{draft} != nil")
    for ours, theirs in mapping.renames.items():
        yield from (copy(attribute(theirs), attribute(ours)), delete(ours))
    if mapping.hidden:
        yield from _hide(mapping)
    if mapping.first_token_key:
        yield from _first_token(mapping.first_token_key)
    if mapping.unset_ok:
        yield "set(span.status.code, STATUS_CODE_UNSET) where span.status.code == STATUS_CODE_OK"


def config(name: str) -> dict[str, Any]:
    backend, exporter = BACKENDS[name], f"otlp_http/{name}"
    headers = {"headers": backend.headers} if backend.headers else {}
    result: dict[str, Any] = {"exporters": {exporter: {"endpoint": backend.endpoint, **headers, **_DELIVERY}}}
    if name in MAPPINGS:
        statements = [group("span", list(_translation(MAPPINGS[name])))]
        result["processors"] = {f"transform/{name}": {"error_mode": "ignore", "trace_statements": statements}}
    processors = result.get("processors", ())
    pipelines = {
        f"{signal}/{name}": {"receivers": ["forward/kept"], "processors": list(processors), "exporters": [exporter]}
        for signal in backend.signals
    }
    return {**result, "service": {"pipelines": pipelines}} if pipelines else result
