"""One subprocess: its tasks, subagents and tools."""

from time import time_ns
from typing import Any

from opentelemetry.context import Context, get_current

from spanloom.instrumentation import agents, driver, failures, tools
from spanloom.instrumentation.adapters.claude_agent_sdk.calls import Ledger, Thread
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.formats.anthropic_messages import DIALECT
from spanloom.instrumentation.formats.base import Json
from spanloom.instrumentation.formats.fields import as_dict, dicts
from spanloom.instrumentation.messages import text_in
from spanloom.semconv import attributes as A


class Session:
    """A task lasts from a prompt to its result, or to a later result if subagents still work in the background."""

    hides_stream = False

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._threads: dict[str | None, Thread] = {}  # by the tool call that started a subagent
        self._tools: dict[str, Call] = {}
        self._caller = get_current()
        self._queued: Json | None = None
        self._has_begun = False

    def ask(self, message: Json) -> agents.Run:
        self._caller = get_current()
        if None not in self._threads:
            self._start(message)
        elif self._has_begun:  # the subprocess takes it up after the present one
            self._queued = message
        return self._threads[None].run

    def _start(self, message: Json | None) -> None:
        with driver.Attached(self._caller):
            run = agents.Run(agents.agent("claude"), self, message and text_in(DIALECT.parts(message)))
        self._threads[None], self._queued, self._has_begun = Thread(run, self._ledger, message), None, False

    def context_of(self, tool_id: Any) -> Context | None:
        call = self._tools.get(tool_id)
        return call.context if call else self._threads[None].run.context if self._threads else None

    def read(self, frame: Json) -> None:
        kind = frame.get("subtype") if frame.get("type") == "system" else frame.get("type")
        if kind == "init":
            self._begin(frame)
        if (thread := self._threads.get(frame.get("parent_tool_use_id")) or self._threads.get(None)) is None:
            return
        match kind:
            case "status" if frame.get("status") == "requesting":
                thread.asked_ns = time_ns()
            case "stream_event":
                thread.streamed(frame["event"])
            case "assistant":
                thread.said(frame)
                for block in dicts(frame["message"].get("content")):
                    if block.get("type") == "tool_use":
                        self._start_tool(block, thread)
            case "user":
                thread.heard(frame["message"])
                self._end_tools(frame)
            case "task_started" if frame.get("subagent_type") and frame.get("tool_use_id"):
                with driver.Attached(self.context_of(frame["tool_use_id"]) or thread.run.context):
                    run = agents.Run(agents.agent(frame["subagent_type"]), self, frame.get("prompt"))
                self._threads[frame["tool_use_id"]] = Thread(run, self._ledger, None)
            case "task_notification" if (id_ := frame.get("tool_use_id")) and id_ in self._threads:
                if id_ not in self._tools or frame.get("status") != "completed":  # or the tool's result tells more
                    self._end(self._threads.pop(id_), frame.get("summary"), frame.get("status"))
            case "result" if len(self._threads) == 1 or frame.get("is_error"):
                self._result(frame, thread)

    def _begin(self, frame: Json) -> None:
        if None not in self._threads:
            self._start(self._queued)
        self._has_begun, self._ledger.model = True, frame.get("model") or self._ledger.model
        thread = self._threads[None]
        call, thread.asked_ns = thread.run.call, time_ns()
        if session := frame.get("session_id"):
            call.ids = driver.with_found(call.ids, {A.SESSION_ID: str(session)})
            thread.run.context = call.context

    def _start_tool(self, block: Json, thread: Thread) -> None:
        name = str(block.get("name"))
        name = name.split("__", 2)[-1] if name.startswith("mcp__") else name
        self._tools[block["id"]] = tools.start_tool(
            name, block.get("input"), thread.run.context, tool_call_id=block["id"]
        )

    def _end_tools(self, frame: Json) -> None:
        decisions = {
            each.get("id"): each.get("permission_decision") or {} for each in dicts(frame.get("tool_result_meta"))
        }
        for part in DIALECT.parts(frame["message"]):
            if part["type"] == "tool_call_response" and (call := self._tools.pop(part["id"], None)) is not None:
                if decisions.get(part["id"], {}).get("decision") == "reject":
                    call.op.status = "blocked"
                report = as_dict(frame.get("tool_use_result"))
                if report.get("status") == "completed" and (thread := self._threads.pop(part["id"], None)):
                    thread.concluded(report)
                    self._end(thread, text_in(DIALECT.parts(report)), "completed")
                tools.end_tool(call, part["response"], is_error="is_error" in part)

    def _result(self, frame: Json, thread: Thread) -> None:
        thread.settle()
        self._ledger.account_for(frame.get("modelUsage") or {}, thread.run)
        del self._threads[None]
        self.close(GeneratorExit())
        reason = str(frame.get("terminal_reason") or frame.get("subtype"))
        ending = "stopped" if reason.startswith("aborted") else reason if frame.get("is_error") else "completed"
        self._end(thread, frame.get("structured_output") or frame.get("result"), ending)

    def _end(self, thread: Thread, said: Any, ending: Any) -> None:
        thread.settle()
        op = thread.run.call.op
        if ending == "stopped":
            op.status = "cancelled"
        elif ending != "completed":
            op.status, op.error_type = "failed", str(ending)
            failures.keep_message(op, str(said or ""))
        thread.run.end(said if ending == "completed" else None)

    def close(self, error: BaseException) -> None:
        """Nothing more will be heard of what is open."""
        while self._tools:
            tools.end_tool(self._tools.popitem()[1], None, GeneratorExit())
        while self._threads:
            thread = self._threads.popitem()[1]
            thread.settle()
            thread.run.end(None, error)
