"""Chains: the outermost one, and those inside it that somebody named. The rest is plumbing."""

import sys
import weakref
from collections.abc import Awaitable
from functools import partial
from types import FrameType
from typing import Any

from opentelemetry.context import Context, attach, get_current

from spanloom.core.guard import contained
from spanloom.core.patching import Function, patch
from spanloom.instrumentation import driver
from spanloom.instrumentation.adapters.langchain import turns
from spanloom.instrumentation.agents import start_task
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.graphs import runs, state
from spanloom.instrumentation.graphs.runs import RUN_KEY, OpenRun, open_runs
from spanloom.instrumentation.hooks import Watch, watch, watch_family
from spanloom.semconv.operation import Operation

_FORMATTERS = frozenset({"BasePromptTemplate", "BaseLLMOutputParser", "RunnablePassthrough", "RunnablePick"})
_LIBRARY_NAMES = frozenset({"load_history", "insert_history", "check_sync_or_async", "format_inputs", "Prompt"})
_OTHER_TRACERS = ("opentelemetry.", "openinference.", "wrapt.", "ddtrace.", "sentry_sdk.")
_MAX_NAMED_STEPS = 4


def patch_managers(module: Any) -> None:
    patch(module.CallbackManager, "on_chain_start", partial(_starting, _register))
    patch(module.AsyncCallbackManager, "on_chain_start", partial(_starting, _register_awaited))
    for run_manager in (module.CallbackManagerForChainRun, module.AsyncCallbackManagerForChainRun):
        watch(run_manager, "on_chain_end", _ended, at_call=True)
        watch(run_manager, "on_chain_error", _failed, at_call=True)


def patch_config(module: Any) -> None:
    watch(module, "_set_config_context", _make_current)


def patch_classic_chains(module: Any) -> None:
    watch_family(module.Chain, dict.fromkeys(("_call", "_acall"), _ClassicBody))


def _starting(register: Function, original: Function) -> Function:
    def wrapper(manager: Any, serialized: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        started = original(manager, serialized, inputs, *args, **kwargs)
        if not driver.is_active():
            return started
        # The callback is told only a name; the runnable itself is the caller.
        caller = sys._getframe(1)
        while caller.f_back is not None and caller.f_globals.get("__name__", "").startswith(_OTHER_TRACERS):
            caller = caller.f_back
        return register(started, caller, inputs, kwargs.get("name"))

    return wrapper


async def _register_awaited(started: Awaitable[Any], *details: Any) -> Any:
    return _register(await started, *details)


def _register(run_manager: Any, caller: FrameType, inputs: Any, name: str | None) -> Any:
    with contained:
        run_id, call = run_manager.run_id, None
        context = runs.context_under(run_manager.parent_run_id)
        if not caller.f_globals.get("__name__", "").startswith("langgraph."):  # those have their own adapter
            call = _start(run_manager, caller.f_locals, inputs, name, context)
            context = Context({**(call.context if call else context), RUN_KEY: run_id})
        open_runs[run_id] = OpenRun(context, call, weakref.ref(run_manager, partial(_abandoned, run_id)))
    return run_manager


def _start(run_manager: Any, scope: Any, inputs: Any, name: str | None, context: Context) -> Call | None:
    runnable = scope.get("self")
    runnable = getattr(runnable, "_agent_executor", runnable)  # a streamed AgentExecutor runs in an iterator
    kinds = _kinds(runnable)
    name = str(name or type(runnable).__name__)
    wrapped = _wrapped(runnable)
    unnamed = name.startswith("Runnable") or name in _LIBRARY_NAMES or (wrapped and name == wrapped.get_name())
    parent = driver.call_in(context)
    if kinds & _FORMATTERS or (parent is not None and (unnamed or name == parent.op.name)):
        return None
    if unnamed and ("tools" in scope.get("kwargs", ()) or _is_one_turn(runnable)):
        return None  # of a hand-written loop, whose task is inferred
    if name == type(runnable).__name__ == "RunnableSequence":
        name = _describe(runnable) or name
    if "AgentExecutor" in kinds:
        op = Operation(type="agent_step", name=f"invoke_agent {name}", step_kind="agent", agent_name=name)
        op.operation = "invoke_agent"
    elif parent is None:
        op = Operation(type="agent_step", name=f"invoke_workflow {name}", step_kind="workflow", workflow_name=name)
        op.operation = "invoke_workflow"
    else:
        op = Operation(type="agent_step", name=name, step_kind="step")
    ids = runs.ids_of(run_manager.metadata, scope.get("config"))
    call = start_task(op, context, ids, _first_input(scope, inputs))
    if call.capture:
        op.input = call.keep(state.task_input(inputs))
    return call


def _first_input(scope: Any, reported: Any) -> Any:
    """A stream reports its input only at its end, but has read the first piece by now."""
    first = scope.get("final_input", reported)
    return first._value if type(first).__name__ == "_ChunkAccumulator" else first


def _kinds(runnable: Any) -> set[str]:
    return {kind.__name__ for kind in type(runnable).__mro__}


def _wrapped(runnable: Any) -> Any:
    """What a binding, a retry or a set of fallbacks runs first. It goes by that one's name."""
    kinds = _kinds(runnable)
    if "RunnableWithFallbacks" in kinds:
        return runnable.runnable
    return runnable.bound if "RunnableBindingBase" in kinds else None


def _is_one_turn(runnable: Any) -> bool:
    """Whether it only formats a prompt and calls a model that is offered tools."""
    if type(runnable).__name__ == "RunnableSequence":
        return all(_kinds(step) & _FORMATTERS for step in runnable.steps[:-1]) and _is_one_turn(runnable.last)
    if (wrapped := _wrapped(runnable)) is None:
        return False
    return "tools" in vars(runnable).get("kwargs", ()) or _is_one_turn(wrapped)


def _describe(runnable: Any) -> str:
    """A pipeline that has no name, as it was written: `ChatPromptTemplate | ChatOpenAI`."""
    names = [step.get_name().partition("<")[0] for step in runnable.steps]
    return " | ".join([name for name in names if not name.startswith(("Runnable", "_"))][:_MAX_NAMED_STEPS])


def _ended(run_manager: Any, outputs: Any, **kwargs: Any) -> None:
    turns.hand_outwards(run_manager)
    _end(run_manager.run_id, outputs, None, kwargs.get("inputs"))


def _failed(run_manager: Any, error: BaseException, **kwargs: Any) -> None:
    turns.hand_outwards(run_manager)
    _end(run_manager.run_id, None, error, kwargs.get("inputs"))


def _abandoned(run_id: Any, _: object) -> None:
    with contained:
        _end(run_id, None, GeneratorExit(), None)


def _end(run_id: Any, outputs: Any, error: BaseException | None, streamed_inputs: Any) -> None:
    run = open_runs.pop(run_id, None)
    if run is None or (call := run.call) is None:
        return
    if error is None:
        runs.note_answer(call, outputs)
    if call.capture:
        call.op.output = call.keep(state.task_output(outputs))
        call.op.input = call.keep(state.task_input(streamed_inputs)) or call.op.input
    if error is not None and type(error).__name__ == "OutputParserException":
        call.op.failure_mode = "format"
    call.end(runs.real_error(call, error))


def _make_current(config: Any) -> None:
    # LangChain calls this in a copy of the context that it discards afterwards, so there is nothing to detach.
    context = runs.context_of(config.get("callbacks"))
    if context is not get_current():
        attach(context)


class _ClassicBody(Watch):
    """Makes a classic `Chain` current while its body runs; it sets no config context."""

    def __init__(self, _chain: Any, /, *_: Any, run_manager: Any = None, **__: Any) -> None:
        self.context = runs.context_under(getattr(run_manager, "run_id", None))

    def finish(self, result: Any, error: BaseException | None) -> None:
        pass
