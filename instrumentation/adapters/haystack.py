"""Haystack: pipelines, agents, tools and retrievers."""

import sys
from collections.abc import Mapping
from typing import Any

from spanloom.core.patching import when_imported
from spanloom.instrumentation import agents, stores, tools
from spanloom.instrumentation.agents import Run
from spanloom.instrumentation.hooks import Hook, watch, watch_family
from spanloom.instrumentation.retrieval import Document, retrieve

_RUNS = ("run", "run_async")


def install() -> None:
    watch(sys.modules["haystack.core.component.component"].ComponentMeta, "__call__", _new_component)
    when_imported(
        "haystack.core.pipeline.base", lambda module: watch_family(module.PipelineBase, _PIPELINES), key=install
    )
    when_imported("haystack.components.agents.agent", _watch_agents, key=install)
    when_imported("haystack.tools.tool", lambda module: watch_family(module.Tool, _TOOLS), key=install)


def _watch_agents(module: Any) -> None:
    for name in _RUNS:
        watch(module.Agent, name, _agent)


def _new_component(kind: Any, /, *_: Any, **__: Any) -> None:
    """Retrievers have no base class, and each store's package brings its own."""
    if any(base.__name__.endswith("Retriever") for base in kind.__mro__):
        for name in _RUNS:
            watch(kind, name, _retriever, optional=True)


class _PipelineRun(Run):
    @staticmethod
    def begin(pipeline: Any, data: Any = None, *_: Any, **__: Any) -> Run | None:
        if agents.is_running(pipeline):
            return None
        name = pipeline.metadata.get("name")
        return _PipelineRun(agents.workflow(name if isinstance(name, str) else "Pipeline"), pipeline, data)

    def finish(self, result: Any, error: BaseException | None) -> None:
        """Its result is every component's, so the answer is the model's last reply."""
        kind = type(error).__name__
        if kind == "BreakpointException":
            self.call.op.status, error = "pending", None
        self.end(None, error.__cause__ or error if error and kind == "PipelineRuntimeError" else error)


def _name(component: Any) -> str:
    """Components are named by the pipeline that they are added to."""
    return str(getattr(component, "__component_name__", None) or type(component).__name__)


def _agent(agent: Any, messages: Any = None, *_: Any, **__: Any) -> Run:
    asked = messages[-1].text if isinstance(messages, list) and messages else None
    return Run(
        agents.agent(_name(agent)), agent, asked, lambda result: getattr(result.get("last_message"), "text", None)
    )


def _tool(tool: Any, /, **arguments: Any) -> Hook:
    return tools.run_tool(tool.name, arguments, sys.modules["haystack.tools.errors"].ToolInvocationError)


def _retriever(retriever: Any, /, *args: Any, **kwargs: Any) -> Hook:
    query = args[0] if args else kwargs.get("query", kwargs.get("query_embedding"))
    top_k = kwargs.get("top_k") or getattr(retriever, "top_k", None)
    return retrieve(_name(retriever), query, top_k, _documents)


def _documents(result: Any) -> list[Document]:
    found = result.get("documents") or () if isinstance(result, Mapping) else ()
    return [Document(it.id, it.score, stores.source_in(it.meta), it.content) for it in found if hasattr(it, "meta")]


_PIPELINES = dict.fromkeys((*_RUNS, "run_async_generator"), _PipelineRun.begin)
_TOOLS = dict.fromkeys(("invoke", "invoke_async"), _tool)
