"""Adds what follows from a span's own attributes: cost, output speed, missing usage and the failure mode."""

import re
from typing import Any

from spanloom.core.frozen import parsed
from spanloom.processors import prices
from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, SpanRecord
from spanloom.semconv.types import FailureMode

_COUNTS = (
    A.INPUT_TOKENS,
    A.OUTPUT_TOKENS,
    A.CACHE_READ_TOKENS,
    A.CACHE_WRITE_TOKENS,
    A.CACHE_WRITE_1H_TOKENS,
    A.REASONING_TOKENS,
)
# By words in the error's type or code; the first match wins.
_MODE_OF_ERROR: tuple[tuple[FailureMode, re.Pattern[str]], ...] = (
    ("safety", re.compile(r"content_?filter|content_policy|guardrail|tripwire|safety", re.I)),
    ("permission", re.compile(r"permission|forbidden|unauthori[sz]ed|authentication|access_?denied", re.I)),
    ("format", re.compile(r"OutputParser|LengthFinishReason|JSONDecode|ModelBehavior|json_validate", re.I)),
    ("argument", re.compile(r"Validation|ToolInvocation|invalid_params|tool_use_failed|argument", re.I)),
)
_MODE_OF_TYPE: dict[Any, FailureMode] = {"llm_call": "provider", "tool_call": "tool", "rag_query": "retrieval"}


class Derive:
    def __call__(self, record: SpanRecord) -> None:
        attributes = record.attributes
        kind = attributes.get(A.SPAN_TYPE)
        if kind == "llm_call":
            _usage(record, attributes)
        if record.status_code == ERROR and A.FAILURE_MODE not in attributes and (mode := _mode(kind, attributes)):
            attributes[A.FAILURE_MODE] = mode


def _usage(record: SpanRecord, attributes: dict[str, Any]) -> None:
    get = attributes.get
    if not get(A.INPUT_TOKENS):  # no call has no input: a provider's zero says that it did not count
        if record.status_code != ERROR:
            attributes[A.USAGE_MISSING] = True
        return
    tokens = tuple([count if type(count := get(name)) is int else 0 for name in _COUNTS])
    if A.OUTPUT_TOKENS not in attributes and get(A.OPERATION) != "embeddings":
        attributes[A.USAGE_MISSING] = True  # half a count would give half a cost
        return
    if A.COST not in attributes:
        cost = _cost(record, get(A.RESPONSE_MODEL), tokens)
        if cost is None:
            cost = _cost(record, get(A.REQUEST_MODEL), tokens)
        if cost is not None and record.native and A.SIDE_CALLS in attributes:
            rows = parsed(attributes[A.SIDE_CALLS])
            more = [_cost(record, model, (*(count or 0 for count in counts), 0, 0)) for model, *counts in rows]
            cost = None if None in more else round(cost + sum(filter(None, more)), 12)
        if cost is not None:
            attributes[A.COST] = cost
    if tokens[1] and record.native:
        # Hidden reasoning comes before the first token, so with it the whole call is generation time.
        seconds = record.seconds - (0 if tokens[5] else get(A.TIME_TO_FIRST_TOKEN, 0))
        if seconds > 0:
            attributes[A.TOKENS_PER_SECOND] = round(tokens[1] / seconds, 1)


def _cost(record: SpanRecord, model: object, tokens: tuple[int, ...]) -> float | None:
    if type(model) is not str:
        return None
    provider, tier = str(record.attributes.get(A.PROVIDER, "")), record.attributes.get(A.SERVICE_TIER)
    return prices.cost(provider, model, tier if type(tier) is str else None, record.start_ns, tokens)


def _mode(kind: object, attributes: dict[str, Any]) -> FailureMode | None:
    if kind not in ("llm_call", "tool_call", "rag_query") and A.TASK not in attributes:
        return None
    if attributes.get(A.HTTP_STATUS) in (401, 403):
        return "permission"
    words = f"{attributes.get(A.ERROR_TYPE, '')} {attributes.get(A.ERROR_CODE, '')}"
    mode = next((mode for mode, pattern in _MODE_OF_ERROR if pattern.search(words)), None)
    if mode == "argument" and kind != "tool_call" and "Validation" in words:
        return "format"  # it was the reply that did not fit its schema
    return mode or _MODE_OF_TYPE.get(kind)
