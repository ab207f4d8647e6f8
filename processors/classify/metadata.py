"""Puts others' metadata under our attribute names."""

import math
import re
from typing import Any

from spanloom.core.frozen import dumps, parsed
from spanloom.core.keys import keyed_hash, query_fingerprint, tool_fingerprint
from spanloom.processors.classify import tables as T
from spanloom.semconv import attributes as A
from spanloom.semconv import providers
from spanloom.semconv.record import SpanRecord
from spanloom.semconv.types import SpanType

_COUNTS = (A.INPUT_TOKENS, A.OUTPUT_TOKENS, A.CACHE_READ_TOKENS, A.CACHE_WRITE_TOKENS, A.REASONING_TOKENS)
_MAX_DOCUMENTS = 200
# OpenInference has no attribute for it, but keeps the raw reply. Quotes within the reply's text are escaped.
_RESPONSE_ID = re.compile(r'"id": ?"((?:chatcmpl-|cmpl-|resp_|msg_)[\w-]{1,120})"')


def normalise(attributes: dict[str, Any], kind: SpanType) -> None:
    for theirs, ours in T.RENAMES.items():
        if theirs in attributes and (value := attributes.pop(theirs)) not in (None, "", "None"):
            attributes.setdefault(ours, value)
    for name, fields in T.LIFTED.items():
        if isinstance(blob := parsed(attributes.get(name)), dict):
            for field, ours in fields.items():
                if isinstance(value := blob.get(field), str | int | float) and value != "":
                    attributes.setdefault(ours, str(value) if ours in A.IDENTITIES else value)
    if session := attributes.get(A.SESSION_ID) or attributes.get(A.CONVERSATION_ID):
        attributes[A.SESSION_ID] = attributes[A.CONVERSATION_ID] = session
    if isinstance(provider := attributes.get(A.PROVIDER), str):
        attributes[A.PROVIDER] = providers.canonical(provider.lower())
    for name in T.TOTALS:
        attributes.pop(name, None)
    if kind == "llm_call":
        _model_call(attributes)
    else:
        attributes.update({total: attributes[name] for name, total in T.AGGREGATED.items() if name in attributes})
        remove_usage(attributes)


def remove_usage(attributes: dict[str, Any]) -> None:
    for name in [name for name in attributes if name.startswith(T.USAGE_PREFIXES)]:
        del attributes[name]


def _model_call(attributes: dict[str, Any]) -> None:
    if A.RESPONSE_MODEL in attributes:
        attributes.setdefault(A.REQUEST_MODEL, attributes[A.RESPONSE_MODEL])
    if isinstance(reason := attributes.get(A.FINISH_REASONS), str):
        attributes[A.FINISH_REASONS] = (reason,)
    if isinstance(reply := attributes.get("output.value"), str) and (found := _RESPONSE_ID.search(reply)):
        attributes.setdefault(A.RESPONSE_ID, found[1])
    for name in (*_COUNTS, A.COST):
        if name in attributes and (amount := _number(attributes.pop(name))) is not None and amount >= 0:
            attributes[name] = amount if name == A.COST else int(amount)


def describe(record: SpanRecord, kind: SpanType) -> None:
    """Derive what stays when the content is gone: names, fingerprints and the list of documents."""
    attributes, content = record.attributes, record.content
    entity = attributes.get("traceloop.entity.name") or record.name
    if kind == "tool_call":
        name = attributes.setdefault(A.TOOL_NAME, str(entity).removeprefix("execute_tool "))
        if record.name.startswith("anthropic."):  # its tool runner's `anthropic.custom_tool_use NAME`
            record.name = f"execute_tool {name}"
        if A.TOOL_ARGUMENTS in content:
            attributes.setdefault(A.FINGERPRINT, tool_fingerprint(name, parsed(content[A.TOOL_ARGUMENTS])))
    elif kind == "rag_query":
        if isinstance(query := content.get(A.QUERY), str):
            attributes.setdefault(A.FINGERPRINT, query_fingerprint(query))
        if isinstance(documents := parsed(content.get(A.DOCUMENT_TEXTS)), list):
            rows = [_row(each, rank) for rank, each in enumerate(documents[:_MAX_DOCUMENTS], 1) if type(each) is dict]
            attributes.setdefault(A.DOCUMENTS, dumps(rows).decode())
            attributes.setdefault(A.RESULT_ITEMS, len(documents))
    elif kind == "agent_step":
        step = attributes.setdefault(A.STEP_KIND, T.STEP_KINDS.get(str(attributes.get(A.OPERATION)), "step"))
        if step in ("agent", "workflow") and attributes.keys() & {T.OPENINFERENCE_KIND, T.TRACELOOP_KIND}:
            attributes.setdefault(A.AGENT_NAME if step == "agent" else A.WORKFLOW_NAME, entity)


def _row(document: dict[str, Any], rank: int) -> dict[str, Any]:
    key, about = document.get("id"), parsed(document.get("metadata"))
    row = {"id": keyed_hash(str(document.get("content") or "")) if key is None else str(key), "rank": rank}
    if (score := _number(document.get("score"))) is not None:
        row["score"] = score
    if isinstance(about, dict) and isinstance(about.get("source"), str):
        row["source"] = about["source"]
    return row


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
