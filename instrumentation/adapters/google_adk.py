"""Google's Agent Development Kit. Its spans of invocations, agents and tools are borrowed."""

from typing import Any

from opentelemetry.context import Context, create_key, get_value, set_value

from spanloom.core.guard import contained
from spanloom.core.patching import Function, patch, when_imported
from spanloom.core.recorder import Ids
from spanloom.instrumentation import agents, approvals, driver, events, failures, tools
from spanloom.instrumentation.hooks import Hook, watch, watch_family
from spanloom.instrumentation.memory import use_memory
from spanloom.instrumentation.wrapping import wrapped
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation
from spanloom.semconv.types import MEMORY_READ

_SCOPE = "gcp.vertex.agent"
_NEXT = create_key("spanloom-adk-next")


def install() -> None:
    """Its modules load on demand."""
    for module, then in _PARTS.items():
        when_imported(f"google.adk.{module}", then, key=__name__)


def _watch_tools(caller: Any) -> None:
    watch(caller, "_call_tool_async", _tool)
    watch(caller, "apply_confirmation_gate", _confirmation)


def _invoked(runner: Any, *, user_id: Any = None, session_id: Any = None, new_message: Any = None, **_: Any) -> Hook:
    found = {name: str(id_) for name, id_ in ((A.USER_ID, user_id), (A.SESSION_ID, session_id)) if id_}
    ids = {} if agents.current_run() else found  # an agent that serves as a tool has a session that is made up
    yield set_value(_NEXT, [lambda _: _Invocation(agents.workflow(runner.agent.name), runner, new_message, ids)])


def _agent_invoked(agent: Any, *_: Any, **__: Any) -> Hook:
    yield set_value(_NEXT, [lambda _: _Run(agents.agent(agent.name), agent)])


def _inside_span(stream_in_scope: Function) -> Function:
    """A run makes its span, and passes a context with that to its first stream."""

    def wrapper(otel_context: Context, agen: Any) -> Any:
        with contained:
            waiting: Any = get_value(_NEXT, otel_context)
            if waiting:
                with driver.Attached(otel_context):
                    agen = wrapped(lambda stream: stream, waiting.pop(), follow=True)(agen)
        return stream_in_scope(otel_context, agen)

    return wrapper


class _Run(agents.Run):
    def __init__(self, op: Operation, subject: Any, message: Any = None, ids: Ids | None = None) -> None:
        op.lender = _SCOPE
        super().__init__(op, subject, _text(message), ids=ids)
        self._answer: str | None = None

    def saw(self, event: Any) -> None:
        self.last = event
        if event.is_final_response():
            self._answer = _text(event.content) or self._answer

    def finish(self, result: Any, error: BaseException | None) -> None:
        last = self.last
        if error and failures.is_cancellation(error) and last and (last.is_final_response() or _target(last)):
            error = None  # readers stop there
        self.end(None if error else self._answer, error)


class _Invocation(_Run):
    def saw(self, event: Any) -> None:
        super().saw(event)
        if target := _target(event):
            events.handoff(event.author, target, self.context)
        for call in () if event.partial else event.get_function_calls():
            if call.name == "adk_request_confirmation":
                asked = call.args["originalFunctionCall"]
                approvals.ask(self.call, asked["name"], asked.get("id"), asked.get("args") or {})
            elif call.name.startswith("adk_request_"):  # for credentials or input
                self.call.op.status = "pending"


def _target(event: Any) -> Any:
    return not event.partial and event.actions.transfer_to_agent


def _text(content: Any) -> str | None:
    return (
        "".join(part.text for part in getattr(content, "parts", None) or () if part.text and not part.thought) or None
    )


def _tool(tool: Any, args: Any, tool_context: Any) -> Hook:
    call = tools.start_tool(tool.name, args, tool_call_id=tool_context.function_call_id, lender=_SCOPE)
    result, error = yield call.context
    if error is None and tool_context.function_call_id in tool_context.actions.requested_tool_confirmations:
        call.op.status = "pending"
    tools.end_tool(call, result, error)


def _confirmation(tool: Any, args: Any, tool_context: Any) -> Hook:
    """It runs within the tool's span, and its refusal stands for the result."""
    call_id, answer = tool_context.function_call_id, tool_context.tool_confirmation
    if answer is not None:
        approvals.decide(tool.name, call_id, args, answer.confirmed)
    refusal, _ = yield None
    if refusal is not None:
        call = tools.start_tool(tool.name, args, tool_call_id=call_id, lender=_SCOPE)
        call.op.status = "pending" if answer is None else "blocked"
        tools.end_tool(call)


def _search(service: Any, *, query: Any = None, **_: Any) -> Hook:
    def found(response: Any) -> list[tuple[Any, Any]]:
        return [(each.id, _text(each.content)) for each in response.memories]

    return use_memory(MEMORY_READ, type(service).__name__, found, query)


def _add(service: Any, session: Any = None, *, events: Any = (), memories: Any = (), **_: Any) -> Hook | None:
    if (outer := driver.current_call()) is not None and outer.op.operation == "upsert_memory":
        return None
    given = session.events if session is not None else [*events, *memories]
    texts = [(each.id, text) for each in given if (text := _text(each.content))]
    return use_memory("upsert_memory", type(service).__name__, lambda _: texts)


def _delete(service: Any, *, memory_id: Any = None, **_: Any) -> Hook:
    return use_memory("delete_memory", type(service).__name__, lambda _: [(memory_id, None)] if memory_id else [])


_MEMORY: dict[str, Any] = {
    "search_memory": _search,
    **dict.fromkeys(("add_session_to_memory", "add_events_to_memory", "add_memory"), _add),
    "delete_memory": _delete,
}
_PARTS: dict[str, Function] = {
    "runners": lambda module: watch(module.Runner, "run_async", _invoked),
    "agents.base_agent": lambda module: watch(module.BaseAgent, "run_async", _agent_invoked),
    "telemetry._instrumentation": lambda module: patch(module, "stream_in_scope", _inside_span),
    "flows.llm_flows.tools._caller": _watch_tools,
    "memory.base_memory_service": lambda module: watch_family(module.BaseMemoryService, _MEMORY),
}
