"""Puts others' metadata under our attribute names."""

import math
import re
from typing import Any

from spanloom.core.frozen import dumps, parsed
from spanloom.core.keys import keyed_hash, query_fingerprint, tool_fingerprint
from spanloom.core.labels import locator
from spanloom.processors.classify import tables as T
from spanloom.processors.classify.labels import WITHHELD
from spanloom.semconv import attributes as A
from spanloom.semconv import providers
from spanloom.semconv.record import ERROR, SpanRecord
from spanloom.semconv.types import SpanType

_USAGE_PREFIXES = (*T.USAGE_PREFIXES, "spanloom.usage.", A.COST_PARTIAL)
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
        attributes[A.PROVIDER] = providers.canonical(re.sub(T.API_SUFFIX, "", provider.lower()))
    totals = [_number(attributes.pop(name)) for name in T.TOTALS if name in attributes]
    if kind == "llm_call":
        _model_call(attributes)
        _add_what_was_left_out(attributes, totals)
    else:
        attributes.update({total: attributes[name] for name, total in T.AGGREGATED.items() if name in attributes})
        remove_usage(attributes)


def read_bare_names(record: SpanRecord) -> None:
    """Of Claude Code. Later releases also write the conventions' names, which win."""
    attributes = record.attributes
    if (operation := T.CLAUDE_CODE_SPANS.get(record.name)) is None:
        return
    attributes.setdefault(A.OPERATION, operation)
    found = {ours: attributes.pop(theirs) for theirs, ours in T.CLAUDE_CODE_NAMES.items() if theirs in attributes}
    if A.INPUT_TOKENS in found:
        parts = (A.INPUT_TOKENS, A.CACHE_READ_TOKENS, A.CACHE_WRITE_TOKENS)
        found[A.INPUT_TOKENS] = sum(_number(found.get(name)) or 0 for name in parts)
    record.attributes = {**found, **attributes}


def remove_usage(attributes: dict[str, Any]) -> None:
    for name in [name for name in attributes if name.startswith(_USAGE_PREFIXES)]:
        del attributes[name]


def _model_call(attributes: dict[str, Any]) -> None:
    if A.RESPONSE_MODEL in attributes:
        attributes.setdefault(A.REQUEST_MODEL, attributes[A.RESPONSE_MODEL])
    if isinstance(reason := attributes.get(A.FINISH_REASONS), str) and reason != WITHHELD:
        attributes[A.FINISH_REASONS] = (reason,)
    if isinstance(reply := attributes.get("output.value"), str) and (found := _RESPONSE_ID.search(reply)):
        attributes.setdefault(A.RESPONSE_ID, found[1])
    for name in (*A.COUNTS, A.COST):
        if name in attributes and (amount := _number(attributes.pop(name))) is not None and amount >= 0:
            attributes[name] = amount if name == A.COST else int(amount)


def _add_what_was_left_out(attributes: dict[str, Any], totals: list[float | None]) -> None:
    """Anthropic's API leaves the cache out of the input, and Gemini's the reasoning out of the output.

    A producer that copies such counts gives itself away by its total, or by a part that is larger than its whole.
    """
    given, produced, read, written, reasoning = (attributes.get(name, 0) for name in A.COUNTS[:5])
    for whole, part in ((A.INPUT_TOKENS, read + written), (A.OUTPUT_TOKENS, reasoning)):
        if part and whole in attributes and (part > attributes[whole] or given + produced + part in totals):
            attributes[whole] += part
            totals = []


def describe(record: SpanRecord, kind: SpanType) -> None:
    """Derive what stays when the content is gone: names, fingerprints and the list of documents."""
    attributes, content = record.attributes, record.content
    entity = attributes.get("traceloop.entity.name") or record.name
    if kind == "llm_call":
        _status_from_reasons(record)
    elif kind == "tool_call":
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


def _status_from_reasons(record: SpanRecord) -> None:
    attributes = record.attributes
    reasons = attributes.get(A.FINISH_REASONS)
    if attributes.get(A.STATUS) == "success" and isinstance(reasons, list | tuple):
        status = attributes[A.STATUS] = providers.status_of(map(str, reasons))
        if status == "failed":
            record.status_code, attributes[A.ERROR_TYPE] = ERROR, "provider_error"


def _row(document: dict[str, Any], rank: int) -> dict[str, Any]:
    key, about = document.get("id"), parsed(document.get("metadata"))
    row = {"id": keyed_hash(str(document.get("content") or "")) if key is None else locator(key), "rank": rank}
    if (score := _number(document.get("score"))) is not None:
        row["score"] = score
    if isinstance(about, dict) and isinstance(about.get("source"), str):
        row["source"] = locator(about["source"])
    return row


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None
