"""The OpenAI Agents SDK. Its run loop is watched directly, so its own tracing may be on, off or replaced."""

import sys
from typing import Any

from spanloom.core.guard import warn_once
from spanloom.instrumentation.adapters.openai_agents import runs, spans, tools, traces
from spanloom.instrumentation.hooks import watch


def install() -> None:
    if not hasattr(sys.modules.get("agents.run"), "AgentRunner"):
        return  # many applications have a package of their own called `agents`
    if not hasattr(sys.modules.get("agents.run_internal.tool_execution"), "_FunctionToolBatchExecutor"):
        warn_once("agents", "this version of openai-agents is not supported; its tasks are inferred from model calls")
        return
    agents: Any = sys.modules["agents"]
    run, internal = agents.run, agents.run_internal
    # Beneath `run`, which clears the frames of some exceptions so that they hold no private data.
    watch(run.AgentRunner, "_run_impl" if hasattr(run.AgentRunner, "_run_impl") else "run", runs.run)
    watch(run, "start_streaming", runs.stream)
    watch(run, "run_single_turn", runs.turn)
    watch(internal.run_loop, "run_single_turn_streamed", runs.turn)
    for module in (run, internal.run_loop):
        watch(module, "resolve_interrupted_turn", runs.turn)
    watch(agents.RunContextWrapper, "get_approval_status", runs.approval_status)

    watch(agents.tracing.provider.DefaultTraceProvider, "create_trace", traces.created)
    for kind in (agents.tracing.traces.TraceImpl, agents.tracing.traces.NoOpTrace):
        watch(kind, "__enter__", traces.entered)
        watch(kind, "__exit__", traces.left)
    watch(agents.tracing.provider.DefaultTraceProvider, "create_span", spans.created)
    for kind in (agents.tracing.spans.SpanImpl, agents.tracing.spans.NoOpSpan):
        watch(kind, "start", spans.started)
        watch(kind, "set_error", spans.marked)
        watch(kind, "__exit__", spans.left)
        watch(kind, "finish", spans.finished)

    watch(internal.tool_execution._FunctionToolBatchExecutor, "_execute_single_tool_body", tools.function_tool)
    watch(internal.tool_actions, "with_tool_function_span", tools.local_tool)
    watch(agents.tool, "maybe_invoke_function_tool_failure_error_function", tools.handled_error)
    watch(agents.ToolTimeoutError, "__init__", tools.timed_out)
    for guardrail, source in (
        (agents.InputGuardrail, "user_input"),
        (agents.OutputGuardrail, "output"),
        (agents.ToolInputGuardrail, "output"),
        (agents.ToolOutputGuardrail, "tool_result"),
    ):
        watch(guardrail, "run", tools.guardrail(source))
