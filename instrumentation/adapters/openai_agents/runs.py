"""Runs, the agents that take turns in them, handoffs, and approvals."""

import sys
from typing import Any

from opentelemetry.context import Context, create_key, get_value, set_value

from spanloom.core.frozen import dumps
from spanloom.core.keys import keyed_hash
from spanloom.core.recorder import DECLINED
from spanloom.instrumentation import driver, events
from spanloom.instrumentation.adapters.openai_agents import traces
from spanloom.instrumentation.agents import start_task
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.graphs.runtime import ids_in_runtime
from spanloom.instrumentation.hooks import Hook
from spanloom.semconv.operation import Operation

_RUN_KEY = create_key("spanloom-agents-run")


class AgentRun:
    """One call of the runner. A lone agent is one span; agents that can hand off are spans in a workflow."""

    def __init__(self, agent: Any, given: Any, state: Any, options: dict[str, Any]) -> None:
        self.nested = current_run() is not None
        agent = getattr(state, "_current_agent", None) or agent
        trace = traces.current_trace()
        workflow, ids = traces.workflow_and_ids(options, trace)
        own = options.get("context_wrapper") or getattr(state, "_context", None) or options.get("context")
        ids = {
            **ids_in_runtime(own.context if isinstance(own, sys.modules["agents"].RunContextWrapper) else own),
            **ids,
            **(DECLINED if traces.declines_content(options) else {}),
        }
        if agent.handoffs:
            name = workflow or agent.name
            op = Operation(type="agent_step", name=f"invoke_workflow {name}", operation="invoke_workflow")
            op.step_kind, op.workflow_name = "workflow", name
        else:
            op = _agent_operation(agent)
        self.call = start_task(
            op, set_value(_RUN_KEY, self, traces.context_in(trace)), ids, given if state is None else None
        )
        op.input = self.call.keep(given if state is None else None)
        self.agent: Call | None = None if agent.handoffs else self.call
        self.blocked = False
        paused = getattr(getattr(state, "_current_step", None), "interruptions", ())
        self.undecided = {} if self.nested else {item.call_id: item for item in paused}

    def context_of(self, agent: Any) -> Context:
        if self.agent is None:
            self.agent = driver.start(_agent_operation(agent), self.call.context)
        return self.agent.context

    def hand_off(self, source: Any, target: Any) -> None:
        if self.agent is not None and self.agent is not self.call:
            self.agent.end()
        self.agent = None
        events.handoff(source.name, target.name, self.call.context)

    def end(self, result: Any, error: BaseException | None) -> None:
        call = self.call
        output = None
        if self.blocked or traces.is_tripwire(error):
            call.op.status, error = "blocked", None
        elif error is None and result.interruptions:
            call.op.status = "pending"
            for item in () if self.nested else result.interruptions:
                events.approval(item.name, _approval_id(item), None, call.context, detail=item.arguments)
        elif error is None:
            output = result.final_output
            call.op.output = call.keep(output)
        if call.task is not None and call.task.root is call:
            # The last model call may have been a guardrail's, and a tool's result may be the final output.
            call.task.answer = output if output is None or isinstance(output, str) else dumps(output).decode()
        if self.agent is not None and self.agent is not call:
            self.agent.op.status = call.op.status
            self.agent.end(error)
        call.end(error)


def current_run() -> AgentRun | None:
    found = get_value(_RUN_KEY)
    return found if isinstance(found, AgentRun) and not found.call.ended else None


def run(_: Any, starting_agent: Any, input: Any, *__: Any, **options: Any) -> Hook:
    state = input if type(input).__name__ == "RunState" else None
    running = AgentRun(starting_agent, input, state, options)
    running.end(*(yield running.call.context))


def stream(starting_input: Any, streamed_result: Any, starting_agent: Any, **options: Any) -> Hook:
    state = options.get("run_state") if options.get("is_resumed_state") else None
    running = AgentRun(starting_agent, starting_input, state, options)
    _, error = yield running.call.context
    running.end(streamed_result, error or _unraised_error(streamed_result))


def _unraised_error(streamed: Any) -> BaseException | None:
    """The loop just stops at the turn limit; the exception is made later, for whoever reads the stream."""
    if streamed.max_turns is not None and streamed.current_turn > streamed.max_turns and streamed.final_output is None:
        error: BaseException = sys.modules["agents"].MaxTurnsExceeded(f"Max turns ({streamed.max_turns}) exceeded")
        return error
    return None


def turn(*args: Any, bindings: Any = None, agent: Any = None, **_: Any) -> Hook:
    if (running := current_run()) is None:
        return
    given = agent or bindings or args[1]
    agent = getattr(given, "public_agent", given)  # older versions pass the agent itself
    step, error = yield running.context_of(agent)
    if error is not None:
        return
    if task := running.call.task:
        # To the model a handoff is a tool call, for which a tool span would otherwise be inferred.
        handoffs = {item.raw_item.call_id for item in step.new_step_items if item.type == "handoff_call_item"}
        for request in [request for request in task.requests if request.id in handoffs]:
            task.take(request)
    if (target := getattr(step.next_step, "new_agent", None)) is not None:
        running.hand_off(agent, target)


def approval_status(_: Any, tool_name: Any = None, call_id: Any = None, **__: Any) -> Hook:
    """Reading a decision changes the SDK's state, so it is taken from the SDK's own first reading."""
    if (running := current_run()) is None or call_id not in running.undecided:
        return
    approved, _ = yield None
    if approved is not None and (item := running.undecided.pop(call_id, None)):
        decision = "approved" if approved else "rejected"
        events.approval(item.name, _approval_id(item), decision, tool=item.name)
        if not approved and running.call.task is not None:
            running.call.task.approvals.pop(item.name, None)  # no call follows that it could belong to


def _approval_id(item: Any) -> str:
    # Some providers number tool calls from zero in every reply.
    return keyed_hash(dumps((item.call_id, item.name, item.arguments)))


def _agent_operation(agent: Any) -> Operation:
    name = str(agent.name)
    return Operation(
        type="agent_step", name=f"invoke_agent {name}", operation="invoke_agent", step_kind="agent", agent_name=name
    )
