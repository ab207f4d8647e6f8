"""Interrupts and breakpoints, as approvals and checkpoints."""

from datetime import datetime
from typing import Any, NamedTuple

from spanloom.core import labels
from spanloom.core.bounded import Recent
from spanloom.instrumentation import approvals, events
from spanloom.instrumentation.adapters.langgraph import decisions
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.graphs import runs
from spanloom.instrumentation.graphs.state import plain_value

_breakpoints: Recent[tuple[int, str], tuple[str, str]] = Recent(20_000)
"""The name and approval id of the breakpoint at which a checkpointer's thread waits."""


class _Saved(NamedTuple):
    """What a run that is resumed found in its checkpoint."""

    interrupts: dict[str, tuple[str, Any]]  # by id: the task that raised it, and its value
    checkpoint_id: str
    saved_ns: int
    edited: bool
    failed: bool


class Pauses:
    """The pause that a run resumes, and the one at which it ends."""

    def __init__(self, call: Call, loop: Any) -> None:
        self._call, self._loop, self._input = call, loop, loop.input
        self._raised: dict[str, tuple[str, Any]] = {}  # by id: the node that raised it, and its value
        self._last_step: tuple[int, list[str]] = -1, []  # its number and its nodes
        self._stopped: list[str] = []  # nodes whose subgraph stopped at a breakpoint
        self._refused: set[str] = set()  # tasks that were resumed with anything but consent
        self._unanswered: set[str] = set()  # interrupts that are raised again, and whose wait goes on
        self._saved: list[_Saved] = []
        self._thread = id(loop.checkpointer), str(loop.config["configurable"].get("thread_id"))
        if loop.checkpointer and (loop.input is None or type(loop.input).__name__ == "Command"):
            self._saved.append(_read_checkpoint(loop))
        elif loop.checkpointer:
            _breakpoints.pop(self._thread, None)

    def resume(self) -> None:
        """Record the decisions. It waits for the first node, by when LangGraph has accepted them."""
        try:
            saved = self._saved.pop()  # parallel nodes race for it
        except IndexError:
            return
        given = getattr(self._input, "resume", None)
        by_id = "__pregel_resume_map" in self._loop.config["configurable"]
        for key, (task_id, value) in saved.interrupts.items():
            if given is not None and (not by_id or key in given):
                self._decide(key, task_id, value, given[key] if by_id else given, saved)
            else:
                self._unanswered.add(key)
        if not saved.interrupts:
            self._leave_breakpoint(saved)

    def node_ended(self, task: Any, error: BaseException | None) -> None:
        if self._last_step[0] != self._loop.step:
            self._last_step = self._loop.step, []
        self._last_step[1].append(task.name)
        if task.id in self._refused and self._call.task is not None:
            self._call.task.approvals.pop(None, None)  # it says nothing about the tools of later nodes
        for interrupt in runs.interrupts_in(error):
            self._raised.setdefault(runs.interrupt_id(interrupt), (task.name, interrupt.value))
        if type(error).__name__ == "GraphInterrupt" and not runs.interrupts_in(error):
            self._stopped.append(task.name)

    def record(self) -> bool:
        """Record the pause at which the run ends, and say whether there is one."""
        loop, context = self._loop, self._call.context
        if loop.status == "done":
            self.resume()  # a breakpoint after the last node leaves none to run
        names = []
        for key, (node, value) in self._raised.items():
            questions = decisions.questions_in(value)
            for n, question in enumerate(questions):
                names.append(_name(question) or runs.askers.get(key, node))
                if key not in self._unanswered:
                    detail = plain_value(question.detail)
                    events.approval(names[-1], _part_id(key, n, questions), None, context, detail=detail)
        if not names and (name := self._breakpoint()):
            names.append(name)
            events.approval(*_breakpoints.put(self._thread, (name, loop.checkpoint["id"])), None, context)
        if loop.status == "draining":
            names.append("drain")
        if names and loop.checkpointer:
            events.checkpoint(names[0], loop.checkpoint["id"], context)
        return bool(names)

    def _decide(self, key: str, task_id: str, value: Any, given: Any, saved: _Saved) -> None:
        loop = self._loop
        asker = runs.askers.pop(key, None) or getattr(loop.tasks.get(task_id), "name", "interrupt")
        questions = decisions.questions_in(value)
        for n, (question, answer) in enumerate(zip(questions, decisions.answers_in(given, questions), strict=True)):
            decision = approvals.decision_in(answer)
            if question.tool is None and decision in ("rejected", "answered"):
                self._refused.add(task_id)
            events.approval(
                _name(question) or asker,
                _part_id(key, n, questions),
                decision,
                self._call.context,
                approver=decisions.approver_in(answer, given, loop.config.get("metadata"), loop.config["configurable"]),
                tool=question.tool and runs.approval_key(*decisions.decided_call(question, answer)),
                detail=plain_value(answer),
                paused_ns=saved.saved_ns,
            )

    def _breakpoint(self) -> str | None:
        loop = self._loop
        if loop.status == "interrupt_before":
            return _marked([task.name for task in loop.tasks.values()], loop.interrupt_before)
        if loop.status == "interrupt_after":
            return _marked(self._last_step[1], loop.interrupt_after)
        return ", ".join(self._stopped) or None

    def _leave_breakpoint(self, saved: _Saved) -> None:
        loop = self._loop
        known = _breakpoints.pop(self._thread, None)
        if known is None and not saved.failed and loop.tasks:  # another process paused
            name = _marked([task.name for task in loop.tasks.values()], loop.interrupt_before or ())
            name = name or (loop.interrupt_after and "breakpoint")
            known = (name, saved.checkpoint_id) if name else None
        if known is not None:
            edited = saved.edited or getattr(self._input, "update", None)
            approver = decisions.approver_in(loop.config.get("metadata"), loop.config["configurable"])
            decision = "edited" if edited else "approved"
            events.approval(*known, decision, self._call.context, approver=approver, paused_ns=saved.saved_ns)


def _name(question: decisions.Question) -> str | None:
    return question.tool and labels.tool_name(question.tool, None)


def _marked(nodes: list[str], marked: Any) -> str:
    return ", ".join(dict.fromkeys([name for name in nodes if marked == "*" or name in marked]))


def _part_id(key: str, n: int, questions: list[decisions.Question]) -> str:
    return key if len(questions) == 1 else f"{key}.{n + 1}"


def _read_checkpoint(loop: Any) -> _Saved:
    writes = loop.checkpoint_pending_writes
    pending = loop._pending_interrupts() if hasattr(loop, "_pending_interrupts") else None  # answered ones linger
    interrupts = {
        runs.interrupt_id(interrupt): (task_id, interrupt.value)
        for task_id, channel, raised in writes
        if channel == "__interrupt__"
        for interrupt in (raised if isinstance(raised, list | tuple) else (raised,))
        if pending is None or runs.interrupt_id(interrupt) in pending
    }
    failed = any(channel == "__error__" for _, channel, _ in writes)
    if loop.checkpoint_metadata.get("source") == "update" and loop.prev_checkpoint_config:
        # `update_state` saved a newer checkpoint, whose time is not that of the pause.
        return _Saved(interrupts, loop.prev_checkpoint_config["configurable"]["checkpoint_id"], 0, True, failed)
    saved_ns = int(datetime.fromisoformat(loop.checkpoint["ts"]).timestamp() * 1e9)
    return _Saved(interrupts, loop.checkpoint["id"], saved_ns, False, failed)
