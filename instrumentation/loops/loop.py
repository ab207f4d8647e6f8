"""One user turn of a hand-written loop, and the spans that are inferred for it."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Hashable
from time import monotonic
from typing import TYPE_CHECKING

from opentelemetry.context import Context
from opentelemetry.trace import Span

from spanloom import settings
from spanloom.core.bounded import Recent
from spanloom.core.guard import contained, lost
from spanloom.core.recorder import Ids, Sweep, sweepers
from spanloom.instrumentation import driver, tools
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.loops.history import Turn, reply_key, text_key
from spanloom.instrumentation.messages import Reply
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation

if TYPE_CHECKING:
    from spanloom.instrumentation.retrieval import Retrieval

_MAX_OPEN_BYTES = 32 * 2**20
_OVERHEAD = 4096  # what an open task holds besides text
_MAX_TWINS = 32


class Registry:
    """Every loop that may yet continue."""

    def __init__(self) -> None:
        self.linger = 2.0
        """Seconds that an answered task stays open for a further call, such as a streamed final answer."""
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self.by_reply: Recent[Hashable, list[Loop]] = Recent(10_000)
        self.waiting: dict[Loop, int] = {}  # open loops, oldest first, with the bytes that each holds
        self.held = 0
        self.postponed: deque[Callable[[], None]] = deque()

    def postpone(self, job: Callable[[], None], size: int) -> None:
        """Leave the reading of a reply to the next sweep, or to the next request that may follow from it."""
        self.postponed.append(job)
        if driver.recorder is not None:
            driver.recorder.expect(size)

    def catch_up(self) -> None:
        for _ in range(len(self.postponed)):
            with self.lock, contained:
                if self.postponed:
                    self.postponed.popleft()()

    def keep(self, loop: Loop, size: int) -> None:
        self.forget(loop)
        self.waiting[loop] = size
        self.held += size
        while self.held > _MAX_OPEN_BYTES and (oldest := next(iter(self.waiting))) is not loop:
            if oldest.expects_tools:
                lost("inferred task", "too many open")
            oldest.close()

    def forget(self, loop: Loop) -> None:
        self.held -= self.waiting.pop(loop, 0)

    def sweep(self, level: Sweep) -> None:
        self.catch_up()
        now, timeout = monotonic(), settings.current().task_timeout
        with self.lock:
            for loop in list(self.waiting):
                idle = now - loop.touched
                if loop.expects_tools or loop.busy:
                    due = level is Sweep.EXIT or idle > (timeout if not loop.busy else max(timeout, 3600))
                else:
                    due = level is not Sweep.DUE or idle > self.linger
                if due:
                    loop.close()


registry = Registry()
sweepers.append(registry.sweep)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=registry.reset)  # the parent ends its own tasks


class Loop:
    """Where a conversation stood after its last model call. It has a task span only if it may use tools."""

    task: Call | None = None
    step: Call | None = None
    span: Span | None = None  # what the next turn links to
    previous: Span | None = None
    keys: tuple[Hashable, ...] = ()  # under which the next request will look for it
    loose_key: Hashable = None
    request: Hashable = None  # the last request, and its form, to recognise one that is sent again
    form: Hashable = None
    retrievals: tuple[Retrieval, ...] = ()  # made before the first model call
    before: Loop | None = None  # the conversation that this stands in for: it was interrupted, or is read late
    after: Loop | None = None  # what the thread worked for before a call that is read late
    busy = False
    forced = False
    failed = False
    conversation: str | None = None
    text = ""
    digest = user_key = user_identity = size = last_ns = steps = 0
    touched = 0.0

    def __init__(self, ambient: Span | None, ids: Ids) -> None:
        self.ambient = ambient  # the application's own span around the loop
        self.ids = ids

    @property
    def expects_tools(self) -> bool:
        return self.step is not None

    def take_turn(self, turn: Turn) -> None:
        self.digest, self.text = turn.digest, turn.text
        self.user_key, self.user_identity = text_key(turn.text), id(turn.text)

    def task_operation(self) -> Operation:
        name = self.ids.get(A.WORKFLOW_ID)
        op = Operation(type="agent_step", name=f"invoke_agent {name}" if name else "invoke_agent", step_kind="task")
        op.operation, op.inferred = "invoke_agent", True
        return op

    def own(self, task: Call | None) -> None:
        if task is not None:
            self.task, self.span = task, task.span
            task.op.input = task.keep(self.text or None)
            self.size = _OVERHEAD + (len(self.text) if task.capture else 0)

    def resume(self, turn: Turn, now_ns: int) -> None:
        """The next request has come: the tools have run, and their step is over."""
        self.unlist()
        if self.task is not None and (run := self.task.run) is not None and run.open:
            tools.settle(run, turn.results, now_ns)
            if turn.results:
                self.last_ns = now_ns
                self._end_step()

    def began(self, call: Call) -> None:
        self.span = self.span or call.span
        if self.previous is not None:
            (self.task or call).link(self.previous.get_span_context(), "previous_task")
            self.previous = None
        if self.task is not None and not self.task.ended:
            with registry.lock:
                self.busy, self.touched = True, monotonic()
                registry.keep(self, self.size)

    def replied(self, call: Call, reply: Reply | None, end_ns: int) -> None:
        with registry.lock:
            self.busy, self.failed, self.last_ns = False, reply is None, end_ns
            self._end_step()
            if reply is not None and reply.calls and not self.forced:
                self._begin_step(call, reply)
            if self.task is not None and not self.task.ended and self.task.op.task_outcome is None:
                task, op = self.task.op, call.op
                task.status, task.error_type, task.failure_mode = op.status, op.error_type, op.failure_mode
            self.text = ""
            if reply is not None:
                self._list(reply_key(reply), call.op.response_id)

    def rest(self) -> None:
        """Wait for the next request, if there is a task to keep open."""
        if self.task is None or self.task.run is None or self.task.ended:
            self.ambient = None  # thousands of loops stay listed, and must not keep the application's spans alive
            return
        run = self.task.run
        size = self.size + len(run.answer or "") + sum([len(str(request.arguments)) for request in run.requests])
        self.wait(size + sum([len(each.text or "") for held in run.retrievals for each in held.documents]))

    def wait(self, size: int) -> None:
        with registry.lock:
            self.touched = monotonic()
            registry.keep(self, size)
            if self.task is not None and not registry.linger and not self.expects_tools:
                self.close()

    def close(self) -> None:
        registry.forget(self)
        for retrieval in self.retrievals:
            retrieval.give_up_waiting()
        self.retrievals = ()
        if self.task is not None and not self.task.ended:
            op = self.task.op
            if (self.step is not None or self.busy) and op.task_outcome is None:
                op.status, op.task_outcome = "cancelled", "abandoned"
            self._end_step(op.status == "cancelled")
            self.task.end(end_ns=max(self.last_ns, self.task.start_ns))
        self.task = None
        if not self.busy:
            self.ambient = None

    def unlist(self) -> None:
        for key in self.keys:
            if self in (twins := registry.by_reply.get(key, [])):
                twins.remove(self)
                if not twins:
                    del registry.by_reply[key]
        self.keys, self.loose_key = (), None

    def context_for(self, ambient: Span | None, context: Context) -> Context:
        """Where the next model call goes. A span that the application has opened since stays its parent."""
        assert self.task is not None
        if ambient is self.ambient:
            return Context({**context, **self.task.context})
        return Context({**context, driver.CALL_KEY: self.task})

    def _list(self, reply: int, response_id: str | None) -> None:
        self.keys = (self.digest, reply), *filter(None, (response_id, self.conversation))
        self.loose_key = self.user_key, reply
        for key in self.keys:
            twins = registry.by_reply.get(key) or registry.by_reply.put(key, [])
            twins.append(self)
            if len(twins) > _MAX_TWINS:
                del twins[0]

    def _begin_step(self, call: Call, reply: Reply) -> None:
        if self.task is None:
            self.own(driver.enclose([call], self.task_operation()))
            if self.task is not None:
                self.task.op.task_steps, self.task.op.prompt_version = 1, call.op.prompt_version
        if self.task is not None and not self.task.ended:
            self.steps += 1
            names = ", ".join(dict.fromkeys([name for _, name, _ in reply.calls][:4]))
            op = Operation(type="agent_step", name=f"step {self.steps}: {names}", step_kind="step", inferred=True)
            self.step = driver.enclose([call], op) or self.task

    def _end_step(self, cancelled: bool = False) -> None:
        step, self.step = self.step, None
        if step is None or step.run is None:
            return
        for request in step.run.requests:  # asked for, and never answered
            if request.call is not None:
                request.call.op.status = "cancelled"
                request.call.end(end_ns=self.last_ns)
        step.run.requests.clear()
        if step is not self.task:
            step.op.status = "cancelled" if cancelled else "success"
            step.end(end_ns=self.last_ns)
