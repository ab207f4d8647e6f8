"""One user turn of a hand-written loop, and the spans that are inferred for it."""

from __future__ import annotations

import os
from collections.abc import Hashable

from opentelemetry.context import Context
from opentelemetry.trace import Span

from spanloom import settings
from spanloom.core.recorder import Ids, Sweep
from spanloom.instrumentation.messages import Prompt, Reply
from spanloom.instrumentation.tasks import stack
from spanloom.instrumentation.tasks.context import CALL_KEY
from spanloom.instrumentation.tasks.documents import Retrieved
from spanloom.instrumentation.tasks.history import Turn, call_mark, reply_keys, results_for, text_key, with_ids_as_asked
from spanloom.instrumentation.tasks.naming import loop_function
from spanloom.instrumentation.tasks.task import Call, ToolRequest, enclose
from spanloom.instrumentation.tasks.tool_calls import infer_tools
from spanloom.runtime import runtime
from spanloom.runtime.open_tasks import OpenTasks
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation
from spanloom.semconv.types import Status

registry: OpenTasks[Loop] = runtime.tasks
_LONGEST_CALL = 3600.0
_LONGEST_BACK_OFF = 120.0  # rate limits are counted by the minute
_NOWHERE: stack.Positions = {}
_OVERHEAD = 4096  # what an open task holds besides text
_FINAL_TOOLS = frozenset(("final_answer", "final_result", "submit", "submit_answer", "finish", "done", "answer"))


class Loop:
    """Where a conversation stood after its last model call. It has a task span only if it may use tools."""

    root: Call | None = None  # the task's span
    step: Call | None = None
    span: Span | None = None  # what the next turn links to
    previous: Span | None = None
    keys: tuple[Hashable, ...] = ()  # under which the next request will look for it
    _answered: tuple[Hashable, ...] = ()  # those that the last request used, and a retry will use again
    asked: tuple[int, ...] = ()  # those of them that stand for a tool and its arguments
    tools: tuple[str, ...] = ()  # the names of those tools
    request: Hashable = None  # the last request, and its form, to recognise one that is sent again
    form: Hashable = None
    retrievals: tuple[Retrieved, ...] = ()  # made before the first model call
    before: Loop | None = None  # the conversation that this stands in for: it was interrupted, or is read late
    after: Loop | None = None  # what the thread worked for before a call that is read late
    outer: Loop | None = None  # the open task that this call interrupted, as a judge or a router does
    callers: stack.Positions = _NOWHERE  # where the application stood when it got a reply
    asker: stack.Worker = 0  # and who got it
    busy = False  # a model call is under way, so no sweep may end the task
    forced = False  # the request forced one tool, which is how structured output is often asked for
    expects_tools = False
    gave_ids = False  # the last reply's tool calls had them
    failed = False
    conversation: str | None = None
    text = session = ""
    digest = user_key = user_identity = ambient_id = last_ns = steps = _size = 0
    strays = 0  # the registry's count when the last reply came
    touched = 0.0

    def __init__(self, ambient: Span | None, ids: Ids) -> None:
        self.ambient = ambient  # the application's own span around the loop
        self.ids = ids
        if ambient is not None:
            self.ambient_id = ambient.get_span_context().span_id

    @property
    def requests(self) -> list[ToolRequest]:
        return self.step.task.requests if self.step is not None and self.step.task is not None else []

    def reply_marks(self) -> set[int]:
        """What only code that has received the last reply would hold."""
        marks = {call_mark(request.id, request.arguments) for request in self.requests}
        if self.root is not None and self.root.task is not None and (answer := self.root.task.answer):
            marks.add(text_key(answer.strip()))
        return marks

    def request_marks(self) -> set[int]:
        """What may tell this conversation from another that got the same reply."""
        return {self.user_key, *map(text_key, self.ids.values())}

    def take_turn(self, turn: Turn) -> None:
        self.digest, self.text = turn.digest, turn.text
        self.user_key, self.user_identity = text_key(turn.text), id(turn.text)

    def task_operation(self) -> Operation:
        origin = loop_function()
        name = self.ids.get(A.WORKFLOW_ID) or (origin and origin.name)
        op = Operation(type="agent_step", name=f"invoke_agent {name}" if name else "invoke_agent", step_kind="task")
        op.operation, op.inferred, op.extra = "invoke_agent", True, origin and origin.attributes
        return op

    def own(self, root: Call | None) -> None:
        if root is not None:
            self.root, self.span = root, root.span
            root.op.input = root.keep(self.text or None)
            self._size = len(root.op.input.data) if root.op.input else 0
            if root.task is not None:
                root.task.grown, root.task.session = self.weigh, self._session()

    def _session(self) -> str:
        self.session = self.session or f"inferred-{os.urandom(8).hex()}"
        return self.session

    def resume(self, turn: Turn, prompt: Prompt, now_ns: int) -> None:
        """The next request has come: the tools have run, and their step is over."""
        self._answered = self.keys
        registry.unlist(self)
        if self.root is not None and (task := self.root.task) is not None and turn.results:
            self.last_ns = now_ns
            results = with_ids_as_asked(results_for(len(task.requests), turn, prompt), turn, task.requests)
            infer_tools(task, results, now_ns, may_wait=True)
            self._end_step()

    def began(self, call: Call) -> None:
        self.span, call.op.inferred_session = self.span or call.span, self._session()
        if self.previous is not None:
            (self.root or call).link(self.previous.get_span_context(), "previous_task")
            self.previous = None
        if self.root is not None and self not in registry.waiting:  # its first reply may never come
            with registry.lock:
                registry.keep(self, self._weight())

    def replied(self, call: Call, reply: Reply | None, end_ns: int) -> None:
        with registry.lock:
            self.failed, self.last_ns, self.strays = reply is None, end_ns, registry.strays
            if self.step is not None:
                self._end_step()
            if reply is not None and reply.calls:
                self._begin_step(call)
            if self.root is not None and self.root.op.task_outcome is None:
                task, op = self.root.op, call.op
                task.status, task.error_type, task.failure_mode = op.status, op.error_type, op.failure_mode
            self.text = ""
            calls = reply.calls if reply is not None else ()
            if self.root is not None and not (calls and self.callers):  # a further step is asked for in the same place
                self.callers, self.asker = stack.positions(), stack.worker()
            if reply is not None:
                self.asked = tuple([call_mark(name, arguments) for _, name, arguments in calls[-16:]]) if calls else ()
                self.gave_ids = bool(calls and calls[-1][0])
                keys: list[Hashable] = [key for key in (call.op.response_id, self.conversation, *self.asked) if key]
                for key in reply_keys(reply):
                    # The second is for an application that trims its history, or rewrites its system prompt.
                    keys += (self.digest, key), ("loose", self.user_key, key)
                self.keys, self._answered = tuple(keys), ()
            elif self.root is not None:
                self.keys = tuple(dict.fromkeys((*self._answered, self.request)))
            registry.enlist(self)

    def rest(self) -> None:
        """Wait for the next request, if there is a task to keep open."""
        if self.root is None:
            self.busy = False
            self.ambient = None  # thousands of loops stay listed, and must not keep the application's spans alive
        else:
            self.wait()

    def wait(self) -> None:
        with registry.lock:
            self.busy = False
            registry.keep(self, self._weight())
            if self.root is not None and not registry.linger and not self.expects_tools:
                self.close()

    def weigh(self) -> None:
        """It holds more than when it began to wait."""
        with registry.lock:
            if self in registry.waiting:
                registry.keep(self, self._weight())

    def _weight(self) -> int:
        size = _OVERHEAD + self._size + sum(map(len, self.ids.values()))
        if self.root is not None and self.root.task is not None:
            return size + self.root.task.size
        return size + sum([retrieval.size for retrieval in self.retrievals])

    @property
    def unfinished(self) -> bool:
        return self.expects_tools or self.busy

    def is_due(self, level: Sweep, idle: float) -> bool:
        timeout = settings.current().task_timeout
        if self.unfinished:
            return idle > (max(timeout, _LONGEST_CALL) if self.busy else timeout)
        return level is not Sweep.DUE or idle > (min(timeout, _LONGEST_BACK_OFF) if self.failed else registry.linger)

    def outlived(self, error_type: str | None) -> None:
        """The application's span is ending, so a task that was answered inside it, or broke off, is over."""
        if self.expects_tools and error_type and self.root is not None:
            op = self.root.op
            op.status, op.error_type, op.failure_mode = "failed", error_type, "tool"
            self.expects_tools = False
        if not self.unfinished:
            self.close()

    def close(self) -> None:
        registry.forget(self)
        for retrieval in self.retrievals:
            retrieval.give_up_waiting()
        self.retrievals = ()
        root, self.root, self.outer = self.root, None, None
        if root is not None:
            runtime.catch_up()  # its inferred tools are its answer's evidence
            if self.unfinished and root.op.task_outcome is None and (error_type := self._fatal_error()):
                root.op.status, root.op.error_type, root.op.failure_mode = "failed", error_type, "tool"
            elif self.expects_tools and root.op.task_outcome is None and self.strays != registry.strays:
                root.op.status = "unknown"  # one of those requests may have been its next
            elif self.unfinished and root.op.task_outcome is None:
                root.op.status, root.op.task_outcome = "cancelled", "abandoned"
            self._end_step(root.op.status if root.op.status in ("cancelled", "unknown") else "success")
            root.end(end_ns=max(self.last_ns, root.start_ns))
        self.ambient, self.callers = None, _NOWHERE

    def _fatal_error(self) -> str | None:
        """The exception of a tool after which the loop never came back."""
        return next(filter(None, (request.raised for request in self.requests)), None)

    def context_for(self, ambient: Span | None, context: Context) -> Context:
        """Where the next model call goes. A span that the application has opened since stays its parent."""
        assert self.root is not None
        if ambient is self.ambient:
            return Context({**context, **self.root.context}) if context else self.root.context
        return Context({**context, CALL_KEY: self.root})

    def _begin_step(self, call: Call) -> None:
        if self.root is None and call.task is None:
            self.own(enclose([call], self.task_operation(), call.parent_context, call.ids))
            if self.root is not None:
                self.root.op.task_steps, self.root.op.prompt_version = 1, call.op.prompt_version
        if self.root is not None:
            self.steps += 1
            self.tools = call.op.requested_tools or ()
            names = dict.fromkeys(self.tools[:4])
            self.expects_tools = not self.forced and _FINAL_TOOLS.isdisjoint(names)
            name = f"step {self.steps}: {', '.join(names)}"
            op = Operation(type="agent_step", name=name, step_kind="step", inferred=True)
            self.step = enclose([call], op, call.parent_context, call.ids) or self.root

    def _end_step(self, status: Status = "success") -> None:
        step, self.step, self.expects_tools = self.step, None, False
        if step is None or step.task is None:
            return
        step.task.drop_requests(self.last_ns)
        if step.op.step_kind == "step":
            step.op.status = status
            step.end(end_ns=self.last_ns)
