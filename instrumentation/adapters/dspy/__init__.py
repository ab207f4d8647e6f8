"""DSPy: programs, tools and retrievers."""

import sys
from typing import Any

from spanloom.core.patching import when_imported
from spanloom.instrumentation import agents, libraries, tools
from spanloom.instrumentation.adapters.dspy import sockets
from spanloom.instrumentation.agents import Run
from spanloom.instrumentation.hooks import Hook, watch
from spanloom.instrumentation.retrieval import Document, retrieve

_ENDINGS = ("submit", "finish")


def install() -> None:
    dspy: Any = sys.modules["dspy"]
    for name in ("__call__", "acall"):
        watch(dspy.Module, name, _module)
        watch(dspy.Tool, name, _tool)
    for retriever in (dspy.Retrieve, dspy.Embeddings, dspy.ColBERTv2):
        watch(retriever, "__call__", _retriever)
    if libraries.is_enabled("models"):
        when_imported("dspy._vendor.lm15.transports", sockets.install, key=install)


def _module(module: Any, /, *args: Any, **kwargs: Any) -> Run | None:
    """One with tools is an agent. Within a program, DSPy's other modules are no more than their model calls."""
    kind, is_agent = type(module), bool(vars(module).get("tools"))
    if not is_agent and kind.__module__.startswith("dspy.") and agents.current_run() is not None:
        return None
    op = (agents.agent if is_agent else agents.workflow)(kind.__name__)
    return Run(op, module, {"args": args, **kwargs} if args else kwargs, _outputs)


def _outputs(result: Any) -> Any:
    if not isinstance(result, sys.modules["dspy"].Example):
        return result
    working = ("history", "trajectory", "plan", "reasoning", "termination_reason")
    fields = {name: value for name, value in result.items() if name not in working}
    return next(iter(fields.values())) if len(fields) == 1 else fields


def _tool(tool: Any, /, **arguments: Any) -> Hook | None:
    if tool.name in _ENDINGS and getattr(tool.func, "__module__", "").startswith("dspy."):
        tools.not_a_tool(tool.name)
        return None
    return tools.run_tool(tool.name, arguments)


def _retriever(retriever: Any, query: Any = None, *_: Any, k: Any = None, **__: Any) -> Hook:
    return retrieve(type(retriever).__name__, query, k or vars(retriever).get("k"), _documents)


def _documents(found: Any) -> list[Document]:
    passages = getattr(found, "passages", found)
    if not isinstance(passages, list):
        return []
    ids, scores = (getattr(found, name, None) or [None] * len(passages) for name in ("indices", "scores"))
    return [
        Document(each.get("pid"), each.get("score"), None, each.get("long_text"))
        if isinstance(each, dict)
        else Document(key, score, None, each)
        for key, score, each in zip(ids, scores, passages, strict=False)
    ]
