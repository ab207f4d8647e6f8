"""CrewAI: flows, crews, agents, tools, knowledge and memory."""

import sys
from typing import Any

from spanloom.core.patching import when_imported
from spanloom.instrumentation import agents, stores, tools
from spanloom.instrumentation.agents import Run
from spanloom.instrumentation.hooks import Begin, Hook, watch, watch_family
from spanloom.instrumentation.memory import use_memory
from spanloom.instrumentation.retrieval import Document, retrieve
from spanloom.semconv.types import MEMORY_READ

_ROLE = "_spanloom_role"


def install() -> None:
    crewai: Any = sys.modules["crewai"]
    for name in ("kickoff", "akickoff"):
        watch(crewai.Crew, name, _crew, optional=name == "akickoff")
    for name in ("kickoff_async", "resume_async"):
        watch(crewai.Flow, name, _flow, optional=name == "resume_async")
    base = sys.modules["crewai.agents.agent_builder.base_agent"].BaseAgent
    watch_family(base, _AGENTS)
    watch(crewai.Agent, "kickoff", _agent_alone, follow=True)  # in an event loop it returns a coroutine
    watch(crewai.Agent, "kickoff_async", _agent_alone)
    watch_family(sys.modules["crewai.tools.base_tool"].BaseTool, _TOOLS)
    for name in ("invoke", "ainvoke"):
        watch(sys.modules["crewai.tools.structured_tool"].CrewStructuredTool, name, _structured_tool)
    for name in ("query", "aquery"):
        watch(crewai.Knowledge, name, _knowledge, optional=name == "aquery")
    when_imported("crewai.memory.unified_memory", _watch_memory, key=install)


def _watch_memory(module: Any) -> None:
    watch(module.Memory, "recall", _recall)
    watch(module.Memory, "_encode_batch", _remember)


def _raw(output: Any) -> Any:
    return output.raw if type(output).__module__.startswith("crewai.") and hasattr(output, "raw") else output


def _crew(crew: Any, inputs: Any = None, *_: Any, **__: Any) -> Run | None:
    if getattr(crew, "stream", False):  # whoever reads the stream starts it again, with `stream` off
        return None
    return Run(agents.workflow(crew.name or "crew"), crew, inputs, _raw)


class _FlowRun(Run):
    def finish(self, result: Any, error: BaseException | None) -> None:
        if "HumanFeedbackPending" in (type(result).__name__, type(error).__name__):
            self.call.op.status, result, error = "pending", None, None
        super().finish(result, error)


def _flow(flow: Any, inputs: Any = None, *_: Any, **__: Any) -> Run | None:
    kind = type(flow)
    is_internal = kind.__module__.startswith(("crewai.agents.", "crewai.memory.", "crewai.experimental."))
    if is_internal or getattr(flow, "stream", False) or agents.is_running(flow):
        return None
    return _FlowRun(agents.workflow(flow.name or kind.__name__), flow, inputs, _raw)


def _role(agent: Any) -> str:
    """As it was written: the crew's inputs, which are filled into it, are content."""
    private = agent.__pydantic_private__
    return " ".join((private.get(_ROLE) or private.get("_original_role") or agent.role).split())


def _copy(agent: Any) -> Hook:
    """A copy takes the filled role for its original."""
    copy, _ = yield None
    if copy is not None:
        copy.__pydantic_private__[_ROLE] = _role(agent)


def _agent_on_task(agent: Any, task: Any, *_: Any, **__: Any) -> Run | None:
    return None if agents.is_running(task) else Run(agents.agent(_role(agent)), task, task.description, _raw)


def _agent_alone(agent: Any, messages: Any, *_: Any, **__: Any) -> Run | None:
    # It may pass the messages on to a copy of itself.
    return None if agents.is_running(messages) else Run(agents.agent(_role(agent)), messages, messages, _raw)


def _run_tool(tool: Any, arguments: Any) -> Hook:
    """Under the name by which the model knows it."""
    sanitize = getattr(sys.modules["crewai.utilities.string_utils"], "sanitize_tool_name", str)
    return tools.run_tool(sanitize(tool.name), arguments)


def _tool(tool: Any, /, *args: Any, **kwargs: Any) -> Hook:
    return _run_tool(tool, {"args": args, **kwargs} if args else kwargs)


def _structured_tool(tool: Any, input: Any, *_: Any, **__: Any) -> Hook:
    return _run_tool(tool, input)


def _knowledge(knowledge: Any, query: Any, results_limit: Any = 5, *_: Any, **__: Any) -> Hook:
    # A collection is named after its agent's filled role, so its name is left out.
    text = query if isinstance(query, str) else " ".join(query)
    return retrieve("knowledge", text, results_limit, lambda found: map(_document, found))


def _document(found: Any) -> Document:
    return Document(found.get("id"), found.get("score"), stores.source_in(found.get("metadata")), found.get("content"))


def _recall(_: Any, query: Any, *__: Any, **___: Any) -> Hook:
    return use_memory(MEMORY_READ, "crewai", lambda found: [(it.record.id, it.record.content) for it in found], query)


def _remember(*_: Any, **__: Any) -> Hook:
    return use_memory("create_memory", "crewai", lambda records: [(each.id, each.content) for each in records])


_AGENTS: dict[str, Begin] = {"execute_task": _agent_on_task, "aexecute_task": _agent_on_task, "copy": _copy}
_TOOLS = dict.fromkeys(("run", "arun"), _tool)
