"""LlamaIndex: agents and workflows, query and chat engines, retrievers and memory blocks."""

import asyncio
from collections.abc import Callable
from typing import Any

from spanloom.core.guard import contained
from spanloom.core.patching import patch, when_imported
from spanloom.instrumentation import agents, rivals, stores, tools
from spanloom.instrumentation.agents import Run
from spanloom.instrumentation.hooks import Hook, following, watch, watch_family
from spanloom.instrumentation.memory import use_memory
from spanloom.instrumentation.retrieval import Document, retrieve
from spanloom.semconv.types import MEMORY_READ

_STREAMS = ("chat_stream", "achat_stream", "response_gen")


def install() -> None:
    parts: dict[str, Callable[[Any], None]] = {
        "agent.workflow": _watch_agents,
        "base.base_query_engine": lambda it: watch_family(it.BaseQueryEngine, _QUERIES),
        "base.base_retriever": lambda it: watch_family(it.BaseRetriever, _RETRIEVALS),
        "chat_engine.types": _watch_chat_engines,
        "memory.memory": lambda it: watch_family(it.BaseMemoryBlock, _MEMORY),
    }
    for module, then in parts.items():
        when_imported(f"llama_index.core.{module}", then, key=install)
    when_imported("workflows.workflow", lambda it: watch(it.Workflow, "run", _WorkflowRun), key=install)
    when_imported("llama_index_instrumentation.dispatcher", _watch_dispatcher, key=install)


def _watch_agents(module: Any) -> None:
    watch_family(module.BaseWorkflowAgent, _TURNS)
    for kind in (module.BaseWorkflowAgent, module.AgentWorkflow):
        watch(kind, "_call_tool", _tool)
    watch(module.AgentWorkflow, "_call_tool", _in_turn)


def _watch_chat_engines(module: Any) -> None:
    watch_family(module.BaseChatEngine, _CHATS)
    for name in ("write_response_to_history", "awrite_response_to_history"):
        watch(module.StreamingAgentChatResponse, name, _written_to_history)


def _watch_dispatcher(module: Any) -> None:
    watch(module.Dispatcher, "restore_propagation_context", _keep_context, optional=True)
    patch(module.Dispatcher, "span_enter", rivals.keeping_context)


def _keep_context(*_: Any, **__: Any) -> Hook:
    """LlamaIndex's own OpenTelemetry handler swaps the context for one with the same span and nothing else."""
    if agents.current_run() is not None:
        yield None


class _WorkflowRun(Run):
    """`Workflow.run` returns a handler at once, and the run goes on in an asyncio task."""

    def __init__(self, workflow: Any, ctx: Any = None, start_event: Any = None, **given: Any) -> None:
        is_agent = hasattr(type(workflow), "take_step")
        op = agents.agent(workflow.name) if is_agent else agents.workflow(type(workflow).__name__)
        given.pop("run_id", None)
        question = given or None if start_event is None else start_event.get("user_msg") or dict(start_event.items())
        super().__init__(op, workflow, question, _output)

    def finish(self, result: Any, error: BaseException | None) -> None:
        if error is None:
            getattr(result, "_result_task", result).add_done_callback(self._done)  # an older handler is a future
        else:
            self.end(None, error)

    def _done(self, task: "asyncio.Task[Any]") -> None:
        with contained:
            error = asyncio.CancelledError() if task.cancelled() else task.exception()
            if type(error).__name__ == "WorkflowCancelledByUser":
                error = asyncio.CancelledError()
            super().finish(None if error else task.result(), error)


def _output(stop: Any) -> Any:
    result = stop.result if any(kind.__name__ == "StopEvent" for kind in type(stop).__mro__) else stop
    if type(result).__name__ == "AgentOutput":
        return getattr(result, "structured_response", None) or result.response.content
    return _text(result) if type(result).__module__.startswith("llama_index.") else result


def _text(response: Any) -> str | None:
    text = getattr(response, "response", None)
    return text or None if isinstance(text, str) else None


def _turn(agent: Any, *_: Any, **__: Any) -> Hook:
    if (run := agents.current_run()) is not None and hasattr(run.subject, "root_agent"):
        yield run.turn(agent.name)


def _in_turn(workflow: Any, *_: Any, **__: Any) -> Hook:
    if (run := agents.current_run()) is not None and run.subject is workflow:
        yield run.turn()


def _tool(workflow: Any, ctx: Any, tool: Any, tool_input: Any) -> Hook:
    name = tool.metadata.get_name()
    if name == "handoff" and hasattr(workflow, "root_agent"):
        tools.not_a_tool(name)
        return
    call = tools.start_tool(name, tool_input)
    output, error = yield call.context
    if type(error).__name__ == "WaitingForEvent":  # it runs again once the event has come
        call.op.status, error = "pending", None
    if output is None:
        tools.end_tool(call, None, error)
    else:
        tools.end_tool(call, output.content, getattr(output, "exception", None), is_error=output.is_error)


class _EngineRun(Run):
    """A streamed response calls the model only when it is read."""

    def finish(self, result: Any, error: BaseException | None) -> None:
        fields = getattr(result, "__dict__", {})
        if fields.get("write_response_to_history_thread") or fields.get("awrite_response_to_history_task"):
            return
        if not self.call.ended and (name := next(filter(fields.get, _STREAMS), None)):
            fields[name] = following(self, fields[name])
        else:
            self.end(_text(result), error)

    def saw(self, item: Any) -> None:
        """The answer is the model's last reply."""


def _engine(engine: Any, *args: Any, **kwargs: Any) -> Run | None:
    if agents.is_running(engine):
        return None
    asked = next(iter((*args, *kwargs.values())), None)
    return _EngineRun(agents.workflow(type(engine).__name__), engine, getattr(asked, "query_str", asked))


def _written_to_history(response: Any, *_: Any, **__: Any) -> Hook:
    if isinstance(run := agents.current_run(), _EngineRun):
        _result, error = yield None
        run.end(_text(response), error)


def _retrieve(retriever: Any, str_or_query_bundle: Any, *_: Any, **__: Any) -> Hook:
    query = getattr(str_or_query_bundle, "query_str", str_or_query_bundle)
    top_k = vars(retriever).get("_similarity_top_k", vars(retriever).get("similarity_top_k"))
    return retrieve(type(retriever).__name__, query, top_k, lambda found: map(_document, found))


def _document(found: Any) -> Document:
    node = getattr(found, "node", found)
    return Document(node.node_id, getattr(found, "score", None), stores.source_in(node.metadata), node.get_content())


def _recall(block: Any, *_: Any, **__: Any) -> Hook:
    return use_memory(MEMORY_READ, block.name, lambda found: [(block.name, found)] if found else [])


def _remember(block: Any, messages: Any, from_short_term_memory: bool = False, *_: Any, **__: Any) -> Hook | None:
    if from_short_term_memory and not block.accept_short_term_memory:
        return None
    return use_memory("create_memory", block.name, lambda _: [(block.name, each.content) for each in messages])


_TURNS = {"take_step": _turn}
_QUERIES = dict.fromkeys(("query", "aquery"), _engine)
_CHATS = dict.fromkeys(("chat", "achat", "stream_chat", "astream_chat"), _engine)
_RETRIEVALS = dict.fromkeys(("retrieve", "aretrieve"), _retrieve)
_MEMORY = {"aget": _recall, "aput": _remember}
