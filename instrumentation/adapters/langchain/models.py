"""Chat and completion models of any provider."""

from collections.abc import Sequence
from time import time_ns
from typing import Any

from opentelemetry.context import Context, get_current

from spanloom.core.recorder import Ids
from spanloom.instrumentation.adapters.langchain import replies, turns
from spanloom.instrumentation.adapters.langchain.layers import Layer, current_layer, model_name
from spanloom.instrumentation.adapters.langchain.messages import DIALECT, role
from spanloom.instrumentation.adapters.langchain.requests import fill_request
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.graphs import runs
from spanloom.instrumentation.graphs.state import text_of
from spanloom.instrumentation.hooks import Watch, watch, watch_family
from spanloom.instrumentation.messages import Prompt, Reply
from spanloom.instrumentation.versions import prompt_version
from spanloom.semconv.operation import Operation


def patch_chat_models(module: Any) -> None:
    base = module.BaseChatModel
    for name in ("_generate_with_cache", "_agenerate_with_cache"):
        watch(base, name, _generate)
    for name in ("stream", "astream"):
        watch(base, name, _stream)
    for name in ("_iter_v2_events", "_aiter_v2_events"):
        watch(base, name, _stream_events, optional=True)


def patch_caches(module: Any) -> None:
    watch_family(module.BaseCache, dict.fromkeys(("lookup", "alookup"), _CacheLookup))


def patch_completion_models(module: Any) -> None:
    for name in ("_generate_helper", "_agenerate_helper"):
        watch(module.BaseLLM, name, _complete)
    for name in ("stream", "astream"):
        watch(module.BaseLLM, name, _stream)


def patch_managers(module: Any) -> None:
    for run_manager in (module.CallbackManagerForLLMRun, module.AsyncCallbackManagerForLLMRun):
        watch(run_manager, "on_llm_new_token", _token, at_call=True)
        watch(run_manager, "on_stream_event", _event, at_call=True, optional=True)
        watch(run_manager, "on_llm_end", _ended, at_call=True)
        watch(run_manager, "on_llm_error", _broke_off, at_call=True)


class _Generation(Layer):
    cached = False
    streamed: Any = None  # LangChain's own sum of a stream's chunks
    events: Any = None  # or its accumulator of a stream of events
    first_chunk_ns = first_token_ns = 0

    def __init__(self, llm: Any, messages: Sequence[Any], kwargs: dict[str, Any], context: Context, ids: Ids) -> None:
        self.llm, self.messages, self.kwargs = llm, messages, kwargs
        operation = "chat" if hasattr(type(llm), "_generate_with_cache") else "text_completion"
        name = model_name(llm, kwargs)
        op = Operation(type="llm_call", name=f"{operation} {name or type(llm).__name__}", operation=operation)
        op.client, op.request_model = True, name
        prompt = None
        if operation == "chat":
            prompt = Prompt(messages, DIALECT, kwargs.get("tools"), forced=_forces_a_tool(kwargs.get("tool_choice")))
            if messages and role(messages[0]) == "system":
                op.prompt_version = prompt_version(text_of(messages[0].content))
        self.start(op, prompt, context, ids)

    def saw_chunk(self, has_output: bool) -> None:
        now = time_ns()
        self.first_chunk_ns = self.first_chunk_ns or now
        if has_output:
            self.first_token_ns = now

    def fill(self, call: Call, result: Any) -> Reply | None:
        op = call.op
        fill_request(call, self.llm, self.messages, self.kwargs)
        if self.first_chunk_ns and not self.cached:
            op.stream, op.time_to_first_chunk = True, (self.first_chunk_ns - call.start_ns) / 1e9
            if self.first_token_ns:
                op.time_to_first_token = (self.first_token_ns - call.start_ns) / 1e9
        if self.events is not None:
            message = self.events.output_message
            return replies.fill_reply(call, [(message, {})] if message is not None else [], {})
        result = result or self.streamed
        reply = replies.fill_reply(call, replies.choices_in(result), result.llm_output or {}) if result else None
        if self.cached:
            replies.unbill(op)
        return reply


def _forces_a_tool(choice: Any) -> bool:
    if isinstance(choice, dict):
        return "function" in choice or "name" in choice
    return isinstance(choice, str) and choice not in ("auto", "any", "none", "required")


def _generate(llm: Any, /, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> _Generation:
    ids = runs.ids_of(run_manager.metadata) if run_manager else {}
    generation = _Generation(llm, messages, {**kwargs, "stop": stop}, runs.context_of(run_manager), ids)
    turns.note(generation.model.call, getattr(run_manager, "run_id", None))
    return generation


def _stream(llm: Any, /, input: Any, config: Any = None, **kwargs: Any) -> _Generation | None:
    try:
        prompt = llm._convert_input(input)
    except (ValueError, TypeError, NotImplementedError):
        return None  # LangChain is about to raise the same
    config = runs.full_config(config)
    ids = runs.ids_of(config.get("metadata"), config)
    parent_run_id = getattr(config.get("callbacks"), "parent_run_id", None)
    generation = _Generation(llm, prompt.to_messages(), kwargs, runs.context_under(parent_run_id), ids)
    turns.note(generation.model.call, parent_run_id)
    return generation


def _stream_events(llm: Any, /, messages: Any, *, stream: Any, **kwargs: Any) -> _Generation | None:
    if isinstance(outer := current_layer(), _Generation) and outer.llm is llm:
        return None
    generation = _generate(llm, messages, **kwargs)
    generation.events = stream
    return generation


def _complete(llm: Any, /, prompts: Any, stop: Any, run_managers: Any, *_: Any, **kwargs: Any) -> _Generation:
    messages = [{"role": "user", "content": prompt} for prompt in prompts]
    return _generate(llm, messages, stop, run_managers[0] if run_managers else None, **kwargs)


class _CacheLookup(Watch):
    def __init__(self, *_: Any, **__: Any) -> None:
        self.context = get_current()

    def finish(self, result: Any, error: BaseException | None) -> None:
        if isinstance(result, list) and (layer := current_layer()) is not None:
            layer.cached = True


def _token(_manager: Any, /, token: Any, *, chunk: Any = None, **_: Any) -> None:
    if isinstance(layer := current_layer(), _Generation) and not layer.first_token_ns:
        layer.saw_chunk(bool(token) or replies.has_output(chunk))


def _event(_manager: Any, /, event: Any, **_: Any) -> None:
    if not isinstance(layer := current_layer(), _Generation):
        return
    if not layer.first_token_ns:
        layer.saw_chunk(event.get("event") == "content-block-delta")
    if layer.events is not None and layer.events.done:  # its reader stops here, and never exhausts the generator
        layer.conclude(None, None)


def _ended(manager: Any, /, response: Any, **_: Any) -> None:
    turns.hand_outwards(manager)
    if (layer := current_layer()) is not None:
        layer.streamed = response


def _broke_off(manager: Any, /, error: Any, *, response: Any = None, **_: Any) -> None:
    _ended(manager, response)
