"""Microsoft's Agent Framework. Its spans of agents, workflows and tools are borrowed."""

import weakref
from typing import Any

from spanloom.core.guard import contained, warn_once
from spanloom.core.patching import Function, when_imported
from spanloom.instrumentation import agents, approvals, events, tools
from spanloom.instrumentation.hooks import Hook, watch
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A

_SCOPE = "agent_framework"
_streams: weakref.WeakKeyDictionary[Any, agents.Run] = weakref.WeakKeyDictionary()


def install() -> None:
    for module, then in _PARTS.items():
        when_imported(f"agent_framework.{module}", then, key=__name__)


def _watch_agents(module: Any) -> None:
    if not hasattr(module.ResponseStream, "with_pull_context_manager"):
        warn_once(_SCOPE, "this version of agent-framework is not supported; its tasks are inferred from model calls")
        return
    watch(module.RawAgent, "run", _Agent, follow=True)
    watch(module.ResponseStream, "close", _closing, optional=True)


class _Agent(agents.Run):
    def __init__(self, agent: Any, messages: Any = None, *, session: Any = None, **_: Any) -> None:
        given = list(messages) if isinstance(messages, list | tuple) else [messages]
        op = agents.agent(agent.name or "agent")
        op.lender = _SCOPE
        # A workflow makes up a session for each of its agents.
        ids = {A.SESSION_ID: str(session.session_id)} if session is not None and not agents.current_run() else {}
        super().__init__(op, agent, getattr(given[-1], "text", given[-1]) if given else None, ids=ids)
        for content in [content for each in given for content in getattr(each, "contents", [each])]:
            if getattr(content, "type", None) == "function_approval_response":
                call = content.function_call
                approvals.decide(call.name, call.call_id, call.arguments, content.approved, self.call)

    def finish(self, result: Any, error: BaseException | None) -> None:
        if hasattr(result, "with_cleanup_hook"):  # a stream, none of which has run yet
            stream, _streams[result] = weakref.ref(result), self
            result.with_pull_context_manager(self.call.current).with_cleanup_hook(lambda: self._drained(stream()))
            weakref.finalize(result, runtime.postpone, lambda: self.end(None, GeneratorExit()), 0, True).atexit = False
        else:
            self._ended([] if result is None else result.messages, error)

    def _drained(self, stream: Any) -> None:
        with contained:
            self._ended(stream.updates, stream._stream_error)

    def _ended(self, said: Any, error: BaseException | None) -> None:
        """Its answer is the model's last, which the task knows already."""
        for content in [content for each in said for content in each.contents]:
            if content.type == "function_approval_request":
                call = content.function_call
                approvals.ask(self.call, call.name, call.call_id, call.arguments)
        self.end(None, error)


def _closing(stream: Any, *_: Any, **__: Any) -> None:
    if not stream._consumed and (run := _streams.get(stream)) is not None:
        run.end(None, GeneratorExit())


class _Workflow(agents.Run):
    def __init__(self, runner: Any) -> None:
        name = runner._workflow_name
        op = agents.workflow("workflow" if not name or name.startswith("WorkflowBuilder-") else name)
        op.lender = _SCOPE
        super().__init__(op, runner, None)

    def saw(self, event: Any) -> None:
        if event.type == "handoff_sent":
            events.handoff(event.data.source, event.data.target, self.context)
            with self.call.current():
                tools.not_a_tool(f"handoff_to_{event.data.target}")
        # A conversation that waits for its user's next message has answered.
        elif event.type == "request_info" and type(event.data).__name__ != "HandoffAgentUserRequest":
            self.call.op.status = "pending"


def _tool(tool: Any, call_kwargs: Any) -> Hook:
    arguments = {name: value for name, value in call_kwargs.items() if name != tool._context_parameter_name}
    call = tools.start_tool(tool.name, arguments, lender=_SCOPE)
    result, error = yield call.context
    if type(error).__name__ == "UserInputRequiredException":
        call.op.status, error = "pending", None
    if isinstance(result, list) and result and all(type(each).__name__ == "Content" for each in result):
        result = "\n".join(each.text or "" for each in result)
    tools.end_tool(call, result, error)


_PARTS: dict[str, Function] = {
    "_agents": _watch_agents,
    "_tools": lambda module: watch(module.FunctionTool, "_invoke_function", _tool),
    "_workflows._runner": lambda module: watch(
        getattr(module, "RunnerImpl", module), "run_until_convergence", _Workflow
    ),
}
