"""AutoGen's AgentChat. Its spans of agents and tools are borrowed, and a team, which has none, is given one."""

import os
from contextlib import nullcontext
from typing import Any

from opentelemetry.context import create_key, get_value, set_value
from opentelemetry.trace import INVALID_SPAN

from spanloom.core.patching import Function, patch, when_imported
from spanloom.instrumentation import agents, driver, events, tools
from spanloom.instrumentation.hooks import Hook, Watch, watch, watch_family
from spanloom.instrumentation.memory import use_memory
from spanloom.semconv.types import MEMORY_READ

_SCOPE = "autogen-core"
_IN_TEAM = create_key("spanloom-autogen-team")


def install() -> None:
    for module, then in _PARTS.items():
        when_imported(module, then, key=__name__)


class _Team(agents.Run):
    def __init__(self, team: Any, *, task: Any = None, **_: Any) -> None:
        super().__init__(agents.workflow(team.name), team, _text(task))
        self.context = set_value(_IN_TEAM, self, self.context)

    def saw(self, item: Any) -> None:
        if hasattr(item, "stop_reason"):  # the result, after which its reader may stop
            self.last = item

    def finish(self, result: Any, error: BaseException | None) -> None:
        done = self.last is not None
        if done and isinstance(error, GeneratorExit):
            error = None
        self.end(_text(self.last.messages) if done and error is None else None, error)


def _watch_runtime(module: Any) -> None:
    """A runtime that was started before the team's run does not have its context."""
    for envelope in (module.SendMessageEnvelope, module.PublishMessageEnvelope, module.ResponseMessageEnvelope):
        watch(envelope, "__init__", _posted)
    for method in ("_process_send", "_process_publish", "_process_response"):
        watch(module.SingleThreadedAgentRuntime, method, _delivered)
    watch(module.SingleThreadedAgentRuntime, "__init__", _made)


def _made(runtime: Any, *, tracer_provider: Any = None, **_: Any) -> Hook:
    _result, error = yield None
    if error is None and tracer_provider is None and "AUTOGEN_DISABLE_RUNTIME_TRACING" not in os.environ:
        runtime._tracer_helper.spanloom_unasked = True


def _quiet_in_a_team(trace_block: Function) -> Function:
    """A runtime has several spans for each message. They go, unless the application has said that it wants them."""

    def wrapper(helper: Any, *args: Any, **kwargs: Any) -> Any:
        if hasattr(helper, "spanloom_unasked") and get_value(_IN_TEAM):
            return nullcontext(INVALID_SPAN)
        return trace_block(helper, *args, **kwargs)

    return wrapper


def _posted(envelope: Any, **_: Any) -> None:
    team: Any = get_value(_IN_TEAM)
    if team is not None and not team.call.ended:
        envelope.spanloom_team = team


def _delivered(_: Any, envelope: Any) -> Hook:
    if (team := vars(envelope).get("spanloom_team")) is not None:
        yield team.context


class _Agent(agents.Run):
    def __init__(self, agent: Any, messages: Any) -> None:
        op = agents.agent(agent.name)
        op.lender = _SCOPE
        super().__init__(op, agent, _text(messages))

    def saw(self, item: Any) -> None:
        if hasattr(item, "chat_message"):  # the response, after which its reader may stop
            self.finish(item, None)

    def finish(self, result: Any, error: BaseException | None) -> None:
        message = getattr(result, "chat_message", None)
        if type(message).__name__ == "HandoffMessage":
            events.handoff(result.chat_message.source, result.chat_message.target, self.context)
        self.end(_text(message), error)


def _agent(agent: Any, messages: Any, *_: Any, **__: Any) -> Watch | None:
    return None if agents.is_running(agent) else _Agent(agent, messages)


class _Tool(Watch):
    def __init__(self, tool: Any, args: Any) -> None:
        given = args.model_dump(exclude_unset=True) if hasattr(args, "model_dump") else args
        self._call, self._last = tools.start_tool(tool.name, given, lender=_SCOPE), None
        self._call.owner, self.context = tool, self._call.context

    def saw(self, item: Any) -> None:
        self._last = item

    def finish(self, result: Any, error: BaseException | None) -> None:
        result = self._last if result is None else result
        tools.end_tool(self._call, _text(result.messages) if hasattr(result, "stop_reason") else result, error)


def _tool(tool: Any, args: Any, *_: Any, **__: Any) -> Watch | None:
    return None if getattr(driver.current_call(), "owner", None) is tool else _Tool(tool, args)


def _text(said: Any) -> Any:
    """Of a task, a message, or the last of several."""
    if isinstance(said, list | tuple):
        said = said[-1] if said else None
    return getattr(said, "content", said)


def _remember(memory: Any, operation: str, read: Function, query: Any = None) -> Hook | None:
    if (outer := driver.current_call()) is not None and outer.op.memory_store is not None:
        return None
    return use_memory(operation, type(memory).__name__, lambda result: map(_record, read(result)), query)


def _record(memory: Any) -> tuple[Any, Any]:
    return (memory.metadata or {}).get("id", ""), memory.content


_MEMORY: dict[str, Function] = {
    "add": lambda memory, content, *_, **__: _remember(memory, "create_memory", lambda _: [content]),
    "query": lambda memory, query="", *_, **__: _remember(memory, MEMORY_READ, lambda it: it.results, _text(query)),
    "update_context": lambda memory, *_, **__: _remember(memory, MEMORY_READ, lambda it: it.memories.results),
    "clear": lambda memory: _remember(memory, "delete_memory", lambda _: []),
}
_AGENT: dict[str, Function] = {"on_messages": _agent, "on_messages_stream": _agent}
_TOOL: dict[str, Function] = {"run": _tool, "run_stream": _tool}
_PARTS: dict[str, Function] = {
    "autogen_core._single_threaded_agent_runtime": _watch_runtime,
    "autogen_core._telemetry._tracing": lambda module: patch(module.TraceHelper, "trace_block", _quiet_in_a_team),
    "autogen_core.tools._base": lambda module: watch_family(module.BaseTool, _TOOL),
    "autogen_core.memory._base_memory": lambda module: watch_family(module.Memory, _MEMORY),
    "autogen_agentchat.agents._base_chat_agent": lambda module: watch_family(module.BaseChatAgent, _AGENT),
    "autogen_agentchat.teams._group_chat._base_group_chat": (
        lambda module: watch(module.BaseGroupChat, "run_stream", _Team)
    ),
}
