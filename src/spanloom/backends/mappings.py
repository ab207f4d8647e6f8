"""The attributes that each vendor needs to show a span's type, session, user, input, output, tokens and cost.

These are plain tables, because the Collector's per-vendor rules are generated from them too.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from spanloom.core.frozen import dumps
from spanloom.semconv import attributes as A
from spanloom.semconv.record import OK, UNSET, SpanRecord
from spanloom.semconv.types import SPAN_TYPES

TOTAL_TOKENS = "gen_ai.usage.total_tokens"
_CACHE_CREATION_TOKENS = "gen_ai.usage.cache_creation.input_tokens"
_INPUTS = (A.INPUT, A.QUERY, A.MEMORY_QUERY)
_OUTPUTS = (A.OUTPUT, A.DOCUMENT_TEXTS, A.DOCUMENTS, A.MEMORY_RECORDS, A.EVALUATION_EXPLANATION)


@dataclass(frozen=True)
class VendorMapping:
    """Applied in the order of the fields. An attribute that the span already has is kept."""

    kind_key: str
    kinds: Mapping[str, str]
    """The vendor's kind for each span type. A duplicate call counts as `custom`."""
    operation_kinds: Mapping[str, str]
    """Kinds by operation name, which win over those by type."""
    hidden_operations: tuple[str, ...] = ()
    """Operation names that are left out, because the vendor would prefer them to the kind and not know them."""
    total_tokens: bool = False
    """Whether TOTAL_TOKENS is added, as the sum of input and output."""
    copies: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Each target takes the first of its sources that is present."""
    together: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Further copies, made if the span has one of their targets, because the vendor then looks no further."""
    objects: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Each target is a JSON object, whose leaves name their source attributes."""
    renames: Mapping[str, str] = field(default_factory=dict)
    """From our name to the vendor's, where both together would be counted twice."""
    hidden: str = ""
    """A pattern for the keys that are left out, because the vendor would misread them."""
    spared: tuple[str, ...] = ()
    """The exceptions to `hidden`."""
    lists: Mapping[str, str] = field(default_factory=dict)
    """New names for the flattened lists among the hidden keys, which have the form `name.0.field`."""
    first_token_key: str = ""
    """Takes the time of the first token, in ISO 8601."""
    unset_ok: bool = False
    """Whether status OK becomes UNSET."""


_METADATA = {
    "span_type": A.SPAN_TYPE,
    "status": A.STATUS,
    "user_id": A.USER_ID,
    "workflow_id": A.WORKFLOW_ID,
    "tenant_id": A.TENANT_ID,
    "prompt_version": A.PROMPT_VERSION,
    "prompt_name": "gen_ai.prompt.name",
    "agent_version": A.AGENT_VERSION,
    "inferred": A.INFERRED,
    "cost_partial": A.COST_PARTIAL,
}
_OPENINFERENCE_KINDS: dict[str, str] = {
    **dict.fromkeys(SPAN_TYPES, "CHAIN"),
    "llm_call": "LLM",
    "tool_call": "TOOL",
    "rag_query": "RETRIEVER",
    "security_event": "GUARDRAIL",
    "evaluation": "EVALUATOR",
}
_OPENINFERENCE_OPERATIONS = {"embeddings": "EMBEDDING", "invoke_agent": "AGENT"}
_OPENINFERENCE_TOKENS = {
    "llm.token_count.prompt_details.cache_read": (A.CACHE_READ_TOKENS,),
    "llm.token_count.prompt_details.cache_write": (A.CACHE_WRITE_TOKENS,),
    "llm.token_count.completion_details.reasoning": (A.REASONING_TOKENS,),
}
_VALUES = {"input.value": (*_INPUTS, A.TOOL_ARGUMENTS), "output.value": (*_OUTPUTS, A.TOOL_RESULT)}
_LANGFUSE_USAGE = (
    *(A.INPUT_TOKENS, A.OUTPUT_TOKENS, A.CACHE_READ_TOKENS, _CACHE_CREATION_TOKENS, A.REASONING_TOKENS, TOTAL_TOKENS),
    *(f"gen_ai.usage.{name}" for name in ("cost", "prompt_tokens", "completion_tokens")),
    *(f"llm.token_count.{name}" for name in ("prompt", "completion", "total")),
    *_OPENINFERENCE_TOKENS,
)

MAPPINGS = {
    "langfuse": VendorMapping(
        "langfuse.observation.type",
        {
            **dict.fromkeys(SPAN_TYPES, "span"),
            **dict.fromkeys(("tool_result", "stage_transition", "checkpoint", "error"), "event"),
            "llm_call": "generation",
            "tool_call": "tool",
            "agent_step": "chain",
            "rag_query": "retriever",
            "security_event": "guardrail",
            "evaluation": "evaluator",
        },
        {"embeddings": "embedding", "invoke_agent": "agent"},
        copies={
            "langfuse.observation.input": (*_INPUTS, "gen_ai.prompt"),
            "langfuse.observation.output": (*_OUTPUTS, "gen_ai.completion"),
            "langfuse.version": (A.AGENT_VERSION,),
            "gen_ai.usage.cost": (A.COST,),
            **{f"langfuse.observation.metadata.{name}": (key,) for name, key in _METADATA.items()},
        },
        together={
            "langfuse.observation.input": (A.INPUT_MESSAGES, A.TOOL_ARGUMENTS),
            "langfuse.observation.output": (A.OUTPUT_MESSAGES, A.TOOL_RESULT),
        },
        renames={A.CACHE_WRITE_TOKENS: _CACHE_CREATION_TOKENS},
        lists={"gen_ai.prompt": "llm.input_messages", "gen_ai.completion": "llm.output_messages"},
        # It shows any prompt or completion key in place of the messages, and adds any unknown count to the total.
        hidden=r"^(?:gen_ai\.(?:prompt|completion|usage\.)|llm\.token_count\.)",
        spared=_LANGFUSE_USAGE,
        first_token_key="langfuse.observation.completion_start_time",
    ),
    "langsmith": VendorMapping(
        "langsmith.span.kind",
        {
            **dict.fromkeys(SPAN_TYPES, "chain"),
            "llm_call": "llm",
            "tool_call": "tool",
            "tool_result": "tool",
            "rag_query": "retriever",
        },
        {"embeddings": "embedding"},
        total_tokens=True,
        copies={
            **_VALUES,
            "gen_ai.usage.details.reasoning_tokens": (A.REASONING_TOKENS,),
            "langsmith.metadata.thread_id": (A.SESSION_ID,),
            "langsmith.metadata.ls_provider": (A.PROVIDER,),
            "langsmith.metadata.ls_model_name": (A.RESPONSE_MODEL, A.REQUEST_MODEL),
            **{f"langsmith.metadata.{name}": (key,) for name, key in _METADATA.items()},
        },
        objects={
            "langsmith.usage_metadata": {
                "input_tokens": A.INPUT_TOKENS,
                "output_tokens": A.OUTPUT_TOKENS,
                "total_tokens": TOTAL_TOKENS,
                "total_cost": A.COST,
                "input_token_details": {"cache_read": A.CACHE_READ_TOKENS, "cache_creation": A.CACHE_WRITE_TOKENS},
                "output_token_details": {"reasoning": A.REASONING_TOKENS},
            }
        },
        hidden=r"^gen_ai\.prompt\.\D",  # it reads messages from under this name
    ),
    "phoenix": VendorMapping(
        "openinference.span.kind",
        _OPENINFERENCE_KINDS,
        _OPENINFERENCE_OPERATIONS,
        copies={
            "input.value": (*_VALUES["input.value"], A.INPUT_MESSAGES),
            "output.value": (*_VALUES["output.value"], A.OUTPUT_MESSAGES),
            "llm.cost.total": (A.COST,),
            **_OPENINFERENCE_TOKENS,
        },
        objects={"metadata": _METADATA},
    ),
    "datadog": VendorMapping(
        "openinference.span.kind",
        # Without a kind, web and database spans stay in APM and out of the agent's trace.
        {span_type: kind for span_type, kind in _OPENINFERENCE_KINDS.items() if span_type != "custom"},
        _OPENINFERENCE_OPERATIONS,
        hidden_operations=("retrieval",),
        total_tokens=True,
        copies={**_VALUES, **_OPENINFERENCE_TOKENS, "gen_ai.cost.estimated_total": (A.COST,)},
        objects={"_dd.ml_obs.metadata": _METADATA},
        unset_ok=True,
    ),
}


def _filled(template: Mapping[str, Any], attributes: Mapping[str, Any]) -> dict[str, Any]:
    values = {
        name: attributes.get(source) if isinstance(source, str) else _filled(source, attributes) or None
        for name, source in template.items()
    }
    return {name: value for name, value in values.items() if value is not None}


def _copy(copies: Mapping[str, tuple[str, ...]], attributes: dict[str, Any]) -> None:
    for target, sources in copies.items():
        for source in sources:
            if source in attributes:
                attributes.setdefault(target, attributes[source])
                break


def _hide(key: str, lists: Mapping[str, str], attributes: dict[str, Any]) -> None:
    value = attributes.pop(key)
    if (item := re.fullmatch(r"(.+?)(\.\d.*)", key)) and item[1] in lists:
        attributes[lists[item[1]] + item[2]] = value


def translate(mapping: VendorMapping, record: SpanRecord) -> SpanRecord:
    """A copy of the record for one vendor."""
    attributes = dict(record.attributes)
    operation = str(attributes.get(A.OPERATION))
    if attributes.get(A.DUPLICATE):
        attributes.pop(mapping.kind_key, None)
        kind = mapping.kinds.get("custom")
    else:
        kind = mapping.operation_kinds.get(operation) or mapping.kinds.get(attributes.get(A.SPAN_TYPE, "custom"))
    if kind:
        attributes.setdefault(mapping.kind_key, kind)
    if operation in mapping.hidden_operations:
        del attributes[A.OPERATION]
    if mapping.total_tokens:
        counts = [count for key in (A.INPUT_TOKENS, A.OUTPUT_TOKENS) if type(count := attributes.get(key)) is int]
        if len(counts) == 2 or (counts and operation == "embeddings"):
            attributes.setdefault(TOTAL_TOKENS, sum(counts))
    _copy(mapping.copies, attributes)
    if not attributes.keys().isdisjoint(mapping.together):
        _copy(mapping.together, attributes)
    for target, template in mapping.objects.items():
        if target not in attributes and (value := _filled(template, attributes)):
            attributes[target] = dumps(value).decode()
    for ours, theirs in mapping.renames.items():
        if ours in attributes:
            attributes.setdefault(theirs, attributes.pop(ours))
    if mapping.hidden:
        for key in list(filter(re.compile(mapping.hidden).match, attributes)):
            if key not in mapping.spared:
                _hide(key, mapping.lists, attributes)
    wait = attributes.get(A.TIME_TO_FIRST_TOKEN, attributes.get(A.TIME_TO_FIRST_CHUNK))
    if mapping.first_token_key and isinstance(wait, float) and 0 <= wait <= record.seconds:
        moment = datetime.fromtimestamp(record.start_ns / 1e9 + wait, UTC)
        attributes.setdefault(mapping.first_token_key, moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ"))
    status = UNSET if mapping.unset_ok and record.status_code == OK else record.status_code
    return replace(record, attributes=attributes, status_code=status)
