"""What a LangChain model was asked, for calls that no SDK's adapter reports."""

from collections.abc import Sequence
from typing import Any

from spanloom.instrumentation.adapters.langchain.layers import provider_name
from spanloom.instrumentation.adapters.langchain.messages import DIALECT
from spanloom.instrumentation.adapters.langchain.tools import definition_of
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.messages import tool_definitions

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
    for field, kind, names in _PARAMETERS:
        value = next((given[name] for name in names if type(given.get(name)) in (int, float)), None)
        if value is not None:
            setattr(op, field, kind(value))
    if stop := kwargs.get("stop") or vars(llm).get("stop") or given.get("stop_sequences"):
        op.stop_sequences = (stop,) if isinstance(stop, str) else tuple(map(str, stop))
    if isinstance(effort := given.get("reasoning_effort"), str):
        op.reasoning_level = effort
    if isinstance(form := given.get("response_format"), dict | type):
        op.output_type = "text" if form == {"type": "text"} else "json"
    op.provider = provider_name(str(llm._get_ls_params().get("ls_provider") or type(llm).__name__))
    if call.capture:
        op.input_messages = call.keep(messages, DIALECT.convert)
        if tools := kwargs.get("tools"):
            definitions = [definition_of(tool) if hasattr(tool, "args_schema") else tool for tool in tools]
            op.tool_definitions = call.keep(definitions, tool_definitions)
