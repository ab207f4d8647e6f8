"""What a LangChain model was asked, for calls that no SDK's adapter reports."""

from collections.abc import Sequence
from typing import Any

from spanloom.instrumentation.adapters.langchain.messages import DIALECT
from spanloom.instrumentation.adapters.langchain.tools import definition_of
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats.fields import structured_output
from spanloom.instrumentation.messages import tool_definitions
from spanloom.semconv import providers

# Only these are read, since a model's other fields hold keys. Each row: our field, its type, the providers' names.
_PARAMETERS: tuple[tuple[str, type, tuple[str, ...]], ...] = (
    ("temperature", float, ("temperature",)),
    ("top_p", float, ("top_p",)),
    ("top_k", int, ("top_k",)),
    ("max_tokens", int, ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "num_predict")),
    ("frequency_penalty", float, ("frequency_penalty",)),
    ("presence_penalty", float, ("presence_penalty",)),
    ("seed", int, ("seed", "random_seed")),
    ("choice_count", int, ("n",)),
)


def fill_request(call: Call, llm: Any, messages: Sequence[Any], kwargs: dict[str, Any]) -> None:
    op = call.op
    given = {**vars(llm), **(vars(llm).get("model_kwargs") or {}), **kwargs}
    for field, number, names in _PARAMETERS:
        value = next((given[name] for name in names if type(given.get(name)) in (int, float)), None)
        if value is not None:
            setattr(op, field, number(value))
    if stop := kwargs.get("stop") or vars(llm).get("stop") or given.get("stop_sequences"):
        op.stop_sequences = (stop,) if isinstance(stop, str) else tuple(map(str, stop))
    if isinstance(effort := given.get("reasoning_effort"), str):
        op.reasoning_level = effort
    kind, schema = _output_format(given)
    structured_output(op, kind, schema)
    op.full_output_schema = call.keep(schema)
    op.provider = providers.canonical(str(llm._get_ls_params().get("ls_provider") or type(llm).__name__))
    if call.capture:
        op.input_messages = call.keep(messages, DIALECT.convert)
        if tools := kwargs.get("tools"):
            definitions = [definition_of(tool) if hasattr(tool, "args_schema") else tool for tool in tools]
            op.tool_definitions = call.keep(definitions, tool_definitions)


def _output_format(given: dict[str, Any]) -> tuple[Any, Any]:
    """The kind of output that was asked for, and its schema, in the OpenAI, Gemini or Ollama form."""
    match given:
        case {"response_format": {"json_schema": {"schema": dict(schema)}}}:
            return "json_schema", schema
        case {"response_format": {"type": kind}}:
            return kind, None
        case {"response_json_schema": dict(schema)} | {"response_schema": dict(schema)} | {"format": dict(schema)}:
            return "json_schema", schema
        case {"response_mime_type": "application/json"} | {"format": "json"}:
            return "json_object", None
    return None, None
