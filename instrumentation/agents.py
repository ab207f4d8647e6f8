"""Agents, chains and graphs: the outermost is the task."""

from collections.abc import Callable
from functools import partial
from time import time_ns
from typing import Any

from opentelemetry.context import Context, get_current

from spanloom.core.frozen import dumps
from spanloom.core.guard import contained
from spanloom.core.recorder import Ids
from spanloom.instrumentation import borrowed, driver, events
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.hooks import Watch
from spanloom.instrumentation.tasks.adoption import Begun, adopt
from spanloom.instrumentation.tasks.sessions import InferredSession
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation


def start_task(op: Operation, context: Context, ids: Ids, given: Any) -> Call:
    """`driver.start` for a run that is `given` an input, which adopts the retrievals that made that input."""
    spans = borrowed.opening(op, context) if runtime.tasks.waiting else None
    begun = Begun(spans, partial(driver.start, op, context)) if spans else None
    call = adopt(op, context, ids, given, given, begun) or driver.start(op, context, ids=ids)
    if call.task is not None and call.task.root is call and A.SESSION_ID not in call.ids:
        with contained:
            call.task.conversation = InferredSession(given, call.ids)
    return call


def agent(name: str) -> Operation:
    return Operation(
        type="agent_step", name=f"invoke_agent {name}", operation="invoke_agent", step_kind="agent", agent_name=name
    )


def workflow(name: str) -> Operation:
    op = Operation(type="agent_step", name=f"invoke_workflow {name}", operation="invoke_workflow")
    op.step_kind, op.workflow_name = "workflow", name
    return op


class Run(Watch):
    """One run of an agent or workflow, for a hook to return. In a workflow, agents may take turns."""

    def __init__(
        self,
        op: Operation,
        subject: object,
        given: Any,
        read: Callable[[Any], Any] | None = None,
        ids: Ids | None = None,
    ) -> None:
        """`subject` is the library's object. `read` finds the output in the result, or in a generator's last item."""
        self.subject, self._read = subject, read
        self.last: Any = None
        self._turn: Call | None = None
        self.call = call = start_task(op, get_current(), ids or {}, given)
        call.owner, op.input = self, call.keep(given)
        self.context = call.context

    def saw(self, item: Any) -> None:
        self.last = item

    def finish(self, result: Any, error: BaseException | None) -> None:
        output = self.last if result is None else result
        if error is None and output is not None and self._read is not None:
            result, output = output, None
            with contained:
                output = self._read(result)
        self.end(output if error is None else None, error)

    def end(self, output: Any, error: BaseException | None = None) -> None:
        """To end one that was paused or blocked, set `call.op.status` first."""
        call, self.subject, self.last = self.call, None, None
        if call.ended:
            return
        with contained:
            call.op.output = call.keep(output)
            if output is not None and (task := call.task) is not None and task.root is call:
                # The last model call may have been a helper's, and a tool's result may be the output.
                answer = output if isinstance(output, str) else dumps(output).decode()
                if answer != task.answer:
                    task.answer, task.answered_ns = answer, time_ns()
        if self._turn is not None:
            self._turn.op.status = call.op.status
            self._turn.end(error)
        call.end(error)

    def turn(self, name: str | None = None) -> Context:
        """The context of the agent whose turn it is. Another name than the last is a handoff."""
        last = self._turn
        if name is not None and (last is None or last.op.agent_name != name):
            if last is not None:
                last.end()
                events.handoff(last.op.agent_name or "", name, self.context)
            self._turn = driver.start(agent(name), self.context)
        return self.context if self._turn is None else self._turn.context


def current_run() -> Run | None:
    """The innermost run that has not ended."""
    call = driver.current_call()
    while call is not None and not isinstance(call.owner, Run):
        call = call.parent
    return None if call is None else call.owner


def is_running(subject: object) -> bool:
    """True where one entry point of a library calls another, or itself, within the same run."""
    call = driver.current_call()
    return call is not None and isinstance(call.owner, Run) and call.owner.subject is subject
