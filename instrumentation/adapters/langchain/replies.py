"""What a LangChain model answered, for calls that no SDK's adapter reports."""

from typing import Any

from spanloom.instrumentation.adapters.langchain.messages import parts
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats import fields
from spanloom.instrumentation.messages import Reply, output_message
from spanloom.semconv.operation import Operation

Choice = tuple[Any, dict[str, Any]]
"""A message, and what the provider said about it."""
_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_OWN_ID_PREFIXES = ("lc_", "run-")


def choices_in(result: Any) -> list[Choice]:
    """From a `ChatResult`, or an `LLMResult`, which has a list for each prompt."""
    rows = [row if isinstance(row, list) else [row] for row in result.generations]
    return [
        (getattr(each, "message", None) or {"role": "assistant", "content": each.text}, each.generation_info or {})
        for row in rows
        for each in row
    ]


def has_output(chunk: Any) -> bool:
    message = getattr(chunk, "message", None)
    return message is not None and bool(getattr(message, "tool_call_chunks", None) or parts(message))


def fill_reply(call: Call, choices: list[Choice], summary: dict[str, Any]) -> Reply | None:
    if not choices:
        return None
    op = call.op
    details = [{**summary, **getattr(message, "response_metadata", {}), **info} for message, info in choices]
    reasons = [_first(each, *_FINISH_KEYS) for each in details]
    contents = [parts(message) for message, _ in choices]
    fields.finished(op, reasons)
    op.response_model = _first(details[0], "model_name", "model", "model_id")
    identity = _first(details[0], "id") or getattr(choices[0][0], "id", None)
    op.response_id = identity if identity and not identity.startswith(_OWN_ID_PREFIXES) else None
    _fill_usage(op, getattr(choices[0][0], "usage_metadata", None), details[0])  # every choice repeats the total
    reply = Reply.of(contents[0])
    fields.drop_placeholder_usage(op, reply)
    if call.capture:
        # Many models state no reason at all; only a call that broke off is marked as cut.
        usual = None if op.status != "success" else "tool_call" if reply.calls else "stop"
        said = [output_message(each, why or usual) for each, why in zip(contents, reasons, strict=True) if each or why]
        op.output_messages = call.keep(said or None)
    return reply


def unbill(op: Operation) -> None:
    """A reply from LangChain's cache repeats the usage of the call that filled it."""
    op.input_tokens = op.output_tokens = 0
    op.cache_read_tokens = op.cache_write_tokens = op.reasoning_tokens = op.response_id = None
    op.audio_input_tokens = op.audio_output_tokens = None
    op.cost, op.response_cached = 0.0, True


def _fill_usage(op: Operation, usage: Any, details: dict[str, Any]) -> None:
    if not usage:  # older integrations pass the provider's own counts on
        raw = details.get("token_usage") or details.get("usage")
        if isinstance(raw, dict):
            op.input_tokens = _count(raw, "prompt_tokens", "input_tokens")
            op.output_tokens = _count(raw, "completion_tokens", "output_tokens")
        return
    inputs, outputs = usage.get("input_token_details") or {}, usage.get("output_token_details") or {}
    op.input_tokens, op.output_tokens = _count(usage, "input_tokens"), _count(usage, "output_tokens")
    op.cache_read_tokens, op.cache_write_tokens = _count(inputs, "cache_read"), _count(inputs, "cache_creation")
    op.reasoning_tokens = _count(outputs, "reasoning")
    op.audio_input_tokens, op.audio_output_tokens = _count(inputs, "audio") or None, _count(outputs, "audio") or None
    op.service_tier = _first(details, "service_tier")


def _count(counts: dict[str, Any], *names: str) -> int | None:
    return next((counts[name] for name in names if type(counts.get(name)) is int), None)


def _first(details: dict[str, Any], *names: str) -> str | None:
    return next((str.__str__(value) for name in names if (value := details.get(name)) and isinstance(value, str)), None)
