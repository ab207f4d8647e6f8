"""Names the kind of a failure from its error."""

import re
from typing import Any

from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR, SpanRecord
from spanloom.semconv.types import FailureMode

# By words in the error's type or code; the first match wins.
MODE_OF_ERROR: tuple[tuple[FailureMode, re.Pattern[str]], ...] = (
    ("safety", re.compile(r"content_?filter|content_policy|guardrail|tripwire|safety", re.I)),
    ("permission", re.compile(r"permission|forbidden|unauthori[sz]ed|authentication|access_?denied", re.I)),
    ("format", re.compile(r"OutputParser|LengthFinishReason|JSONDecode|ModelBehavior|json_validate", re.I)),
    ("argument", re.compile(r"Validation|ToolInvocation|invalid_params|tool_use_failed|argument", re.I)),
)
MODE_OF_TYPE: dict[Any, FailureMode] = {"llm_call": "provider", "tool_call": "tool", "rag_query": "retrieval"}


def name_failure_mode(record: SpanRecord) -> None:
    attributes = record.attributes
    if record.status_code == ERROR and A.FAILURE_MODE not in attributes and (mode := _mode(attributes)):
        attributes[A.FAILURE_MODE] = mode


def _mode(attributes: dict[str, Any]) -> FailureMode | None:
    kind = attributes.get(A.SPAN_TYPE)
    if kind not in ("llm_call", "tool_call", "rag_query") and A.TASK not in attributes:
        return None
    if attributes.get(A.HTTP_STATUS) in (401, 403):
        return "permission"
    words = f"{attributes.get(A.ERROR_TYPE, '')} {attributes.get(A.ERROR_CODE, '')}"
    mode = next((mode for mode, pattern in MODE_OF_ERROR if pattern.search(words)), None)
    if mode == "argument" and kind != "tool_call" and "Validation" in words:
        return "format"  # it was the reply that did not fit its schema
    if kind == "tool_call" and attributes.get(A.ERROR_PARTY) == "call":
        return mode or "argument"
    return mode or MODE_OF_TYPE.get(kind)
