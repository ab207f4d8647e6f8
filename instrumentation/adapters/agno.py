"""Agno: agents, teams and workflows, tools, confirmations, knowledge and user memories."""

import sys
from functools import partial
from inspect import isasyncgen, isgenerator
from typing import Any

from spanloom.core.frozen import dumps
from spanloom.core.keys import keyed_hash
from spanloom.core.patching import when_imported
from spanloom.instrumentation import agents, driver, events, stores, tools
from spanloom.instrumentation.agents import Run
from spanloom.instrumentation.hooks import Hook, Watch, following, watch
from spanloom.instrumentation.memory import use_memory
from spanloom.instrumentation.retrieval import Document, retrieve
from spanloom.semconv import attributes as A
from spanloom.semconv.types import MEMORY_READ, Status

_STATUSES: dict[str, Status] = {"PAUSED": "pending", "CANCELLED": "cancelled", "ERROR": "failed"}


def install() -> None:
    runs, executions = _styles("run", "continue_run"), _styles("execute", "continue_execute")
    for module, kind, hooks in (
        ("agent._run", None, {**dict.fromkeys(runs, _run), "flush_in_flight_messages_on_error": _run_raised}),
        ("team._run", None, {**dict.fromkeys(runs, _run), "flush_in_flight_messages_on_error_team": _run_raised}),
        ("workflow.workflow", "Workflow", dict.fromkeys(executions, _run)),
        ("tools.function", "FunctionCall", {"execute": _ToolRun, "aexecute": _ToolRun}),
        ("tools.function", None, {"log_exception": _tool_raised}),
        ("knowledge.knowledge", "Knowledge", {"search": _search, "asearch": _search}),
        ("memory.manager", "MemoryManager", {"get_user_memories": _recall, "aget_user_memories": _recall}),
        ("memory.manager", "MemoryManager", {"add_user_memory": _remember}),
    ):
        when_imported(f"agno.{module}", partial(_watch_all, kind, hooks), key=(kind, *hooks))


def _styles(*verbs: str) -> list[str]:
    return [f"_{a}{verb}{stream}" for verb in verbs for a in ("", "a") for stream in ("", "_stream")]


def _watch_all(kind: str | None, hooks: dict[str, Any], module: Any) -> None:
    for name, hook in hooks.items():
        watch(getattr(module, kind) if kind else module, name, hook)


def _of_type(suffix: str, values: Any) -> Any:
    return next((value for value in values if type(value).__name__.endswith(suffix)), None)


def _run(*args: Any, **kwargs: Any) -> Run | None:
    values = (*args, *kwargs.values())
    subject = args[0] if args else kwargs.get("agent") or kwargs["team"]
    if agents.is_running(subject):
        return None
    return _AgnoRun(subject, _of_type("RunOutput", values), _of_type("RunContext", values), kwargs.get("requirements"))


class _AgnoRun(Run):
    """Agno raises nothing: a run's record says how it ended."""

    def __init__(self, subject: Any, record: Any, context: Any, requirements: Any) -> None:
        is_agent = not (hasattr(subject, "members") or hasattr(subject, "steps"))
        op = (agents.agent if is_agent else agents.workflow)(subject.name or type(subject).__name__)
        found = {A.SESSION_ID: context.session_id, A.USER_ID: context.user_id} if context else {}
        ids = {**driver.correlation_ids(getattr(context, "metadata", None)), **{k: v for k, v in found.items() if v}}
        given = getattr(record, "input", None)
        super().__init__(op, subject, getattr(given, "input_content", given), ids=ids)
        self._record = record
        self.raised: BaseException | None = None
        # A run that is continued by its id has yet to load its record.
        for tool in getattr(record, "tools", None) or [each.tool_execution for each in requirements or ()]:
            if getattr(tool, "confirmed", None) is not None and tool.result is None:
                self._approval(tool, "approved" if tool.confirmed else "rejected")

    def _approval(self, tool: Any, decision: str | None) -> None:
        key = keyed_hash(dumps((self.call.ids.get(A.SESSION_ID), tool.tool_call_id, tool.tool_name, tool.tool_args)))
        detail = tool.tool_args if decision is None else tool.confirmation_note
        events.approval(tool.tool_name, key, decision, self.context, tool=tool.tool_name, detail=detail)
        if decision == "rejected" and self.call.task is not None:
            self.call.task.approvals.pop(tool.tool_name, None)  # no call follows that it could belong to

    def finish(self, result: Any, error: BaseException | None) -> None:
        op = self.call.op
        record = _of_type("RunOutput", (result, self.last, self._record))
        status = getattr(record, "status", None)
        if status == "COMPLETED":  # also where the caller stopped reading at the last event
            error = None if isinstance(error, GeneratorExit) else error
        elif error is None and type(self.raised).__name__ in ("InputCheckError", "OutputCheckError"):
            op.status = "blocked"
            events.security_event("guardrail", self.context, blocked=True)
        elif error is None or status == "PAUSED":
            op.status, error = _STATUSES.get(getattr(status, "value", ""), "success"), self.raised
        if op.status == "pending":
            for tool in getattr(record, "tools", None) or ():
                if tool.requires_confirmation and tool.confirmed is None:
                    self._approval(tool, None)
        self.raised = None
        self.end(getattr(record, "content", None) if op.status == "success" and error is None else None, error)


def _run_raised(*_: Any, **__: Any) -> None:
    if isinstance(run := agents.current_run(), _AgnoRun):
        run.raised = sys.exception()


class _ToolRun(Watch):
    """A tool may be a generator, as the one that delegates to a team's member is."""

    def __init__(self, asked: Any) -> None:
        self._asked = asked
        self._texts: list[str] | None = None
        self._call = tools.start_tool(asked.function.name, asked.arguments, tool_call_id=asked.call_id)
        self.context = self._call.context

    def saw(self, item: Any) -> None:
        if self._texts is not None and isinstance(item, str):
            self._texts.append(item)

    def finish(self, result: Any, error: BaseException | None) -> None:
        if result is None:
            tools.end_tool(self._call, "".join(self._texts or ()) or None, error)
        elif isgenerator(result.result) or isasyncgen(result.result):
            self._texts, made = [], result.result
            result.result = following(self, made)
            if self._asked.result is made:
                self._asked.result = result.result
        else:
            tools.end_tool(self._call, result.error or result.result, is_error=result.status == "failure")


def _tool_raised(error: Any = None, *_: Any, **__: Any) -> None:
    """Only its text is kept in the result. The exceptions of a tool's hooks are logged too, and fail nothing."""
    call, caught = driver.current_call(), getattr(error, "__traceback__", None)
    if call and call.op.type == "tool_call" and caught and caught.tb_frame.f_code.co_name.endswith("execute"):
        call.fail(error)


def _search(knowledge: Any, query: Any, max_results: Any = None, *_: Any, **__: Any) -> Hook:
    source = knowledge.name or "knowledge"
    return retrieve(source, query, max_results or knowledge.max_results, lambda found: map(_document, found))


def _document(found: Any) -> Document:
    about = found.meta_data or {}
    score = about.get("similarity_score") if found.reranking_score is None else found.reranking_score
    return Document(found.id, score, stores.source_in(about) or found.name, found.content)


def _recall(*_: Any, **__: Any) -> Hook:
    return use_memory(MEMORY_READ, "agno", lambda found: [(each.memory_id, each.memory) for each in found or ()])


def _remember(_: Any, memory: Any, *__: Any, **___: Any) -> Hook:
    return use_memory("upsert_memory", "agno", lambda key: [(key, memory.memory)] if key else [])
