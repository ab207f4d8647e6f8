"""Strands Agents. Its spans of agents, swarms, graphs and tools are borrowed."""

from typing import Any

from spanloom.core.keys import keyed_hash
from spanloom.core.patching import Function, when_imported
from spanloom.instrumentation import agents, approvals, events, tools
from spanloom.instrumentation.hooks import Watch, watch
from spanloom.semconv import attributes as A

_SCOPE = "strands.telemetry.tracer"


def install() -> None:
    for module, then in _PARTS.items():
        when_imported(f"strands.{module}", then, key=__name__)


class _Agent(agents.Run):
    def __init__(self, agent: Any, messages: Any, *_: Any, **__: Any) -> None:
        op = agents.agent(agent.name)
        op.lender = _SCOPE
        super().__init__(op, agent, _text(messages[-1]) if messages else None, ids=_ids(agent, agent._session_manager))
        paused = agent._interrupt_state
        for each in paused.context.get("responses", ()) if paused.activated else ():
            if asked := paused.interrupts.get(each["interruptResponse"]["interruptId"]):
                decision = approvals.decision_in(asked.response)
                events.approval(asked.name, keyed_hash(asked.id), decision, self.context, detail=asked.response)

    def saw(self, event: Any) -> None:
        self.last = event.get("stop", self.last)

    def finish(self, result: Any, error: BaseException | None) -> None:
        call, output = self.call, None
        if error is None and self.last is not None:
            reason, message, _, _, interrupts, structured, *_ = self.last
            if reason in _STOPS:
                call.op.status = _STOPS[reason]
            else:
                output = _text(message) if structured is None else structured
            for each in interrupts or ():
                events.approval(each.name, keyed_hash(each.id), None, self.context, detail=each.reason)
        self.end(output, error)


class _Team(agents.Run):
    """A swarm or a graph. A swarm keeps a node's exception to itself."""

    def __init__(self, team: Any, *_: Any, **__: Any) -> None:
        kind = type(team).__name__.lower()
        op = agents.workflow(kind if team.id.startswith("default_") else team.id)
        op.lender = _SCOPE
        super().__init__(op, team, team.state.task, ids=_ids(team, team.session_manager))
        self._hands_off = hasattr(team.state, "completion_status")

    def saw(self, event: Any) -> None:
        if self._hands_off and event.get("type") == "multiagent_handoff":
            events.handoff(event["from_node_ids"][0], event["to_node_ids"][0], self.context)

    def finish(self, result: Any, error: BaseException | None) -> None:
        team: Any = self.subject
        op, status = self.call.op, (team.state.completion_status if self._hands_off else team.state.status).value
        if status == "interrupted":
            op.status = "pending"
        elif status == "failed" and error is None:
            op.status, op.error_type = "failed", "_OTHER"
        self.end(None, error)


class _Tool(Watch):
    def __init__(self, ctx: Any, *_: Any, **__: Any) -> None:
        use = ctx.tool_use
        self._call = tools.start_tool(use["name"], use.get("input"), tool_call_id=use["toolUseId"], lender=_SCOPE)
        self.context = self._call.context

    def saw(self, event: Any) -> None:
        """Its reader may stop at either of these."""
        if type(event).__name__ == "ToolResultEvent":
            result = event.tool_result
            is_error = result.get("status") == "error"
            tools.end_tool(self._call, _text(result) or result.get("content"), event.exception, is_error=is_error)
        elif type(event).__name__ == "ToolInterruptEvent":
            self._call.op.status = "pending"
            tools.end_tool(self._call)

    def finish(self, result: Any, error: BaseException | None) -> None:
        if type(error).__name__ == "InterruptException":
            self._call.op.status, error = "pending", None
        tools.end_tool(self._call, None, error)


def _ids(owner: Any, sessions: Any) -> dict[str, str]:
    found = {A.SESSION_ID: getattr(sessions, "session_id", None), **(owner.trace_attributes or {})}
    return {name: str(value) for name, value in found.items() if name in A.IDENTITIES and value}


def _text(message: Any) -> str | None:
    return "\n".join(block["text"] for block in message.get("content") or () if "text" in block) or None


_STOPS: dict[str, Any] = {
    **dict.fromkeys(("interrupt", "checkpoint"), "pending"),
    **dict.fromkeys(("guardrail_intervened", "content_filtered"), "blocked"),
    "cancelled": "cancelled",
}
_PARTS: dict[str, Function] = {
    "agent.agent": lambda module: watch(module.Agent, "_run_loop", _Agent),
    "multiagent.swarm": lambda module: watch(module.Swarm, "_execute_swarm", _Team),
    "multiagent.graph": lambda module: watch(module.Graph, "_execute_graph", _Team),
    "tools.executors._executor": lambda module: watch(module, "_run_tool", _Tool),
}
