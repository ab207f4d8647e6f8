"""LangChain's runs: which span a run belongs under, which ids it carries, and how it ended."""

import sys
from collections.abc import Sequence
from time import time_ns
from typing import Any, NamedTuple

from opentelemetry.context import Context, create_key, get_current

from spanloom.core.bounded import Recent
from spanloom.core.frozen import dumps
from spanloom.core.recorder import Ids
from spanloom.instrumentation import driver
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.graphs.state import answer_in
from spanloom.semconv import attributes as A

RUN_KEY = create_key("spanloom-langchain-run")
"""The id of the innermost chain run that a context belongs to."""


class OpenRun(NamedTuple):
    context: Context  # where its children go
    call: Call | None  # None for plumbing
    holder: object  # a weak reference that drops this entry if the run is abandoned


open_runs: dict[Any, OpenRun] = {}
"""Chain runs in progress, by LangChain's run id."""
askers: Recent[str, str] = Recent(20_000)
"""The innermost tool or node that raised each interrupt."""


def context_under(parent_run_id: Any) -> Context:
    """The context for a run's child: the ambient one if that is inside the run, since it may hold a user's span.

    A batch, a streamed pipeline and a plain thread all run a child while something else is current.
    """
    ambient = get_current()
    run = open_runs.get(parent_run_id) if parent_run_id is not None else None
    if run is None:
        return ambient
    inside = ambient.get(RUN_KEY) is run.context.get(RUN_KEY) and driver.CALL_KEY in ambient
    return ambient if inside or driver.CALL_KEY not in run.context else run.context


def context_of(callbacks: Any) -> Context:
    """`callbacks` is what a config holds: a manager, a list of handlers or None."""
    return context_under(getattr(callbacks, "parent_run_id", None))


def full_config(config: Any) -> dict[str, Any]:
    """A call's config over the one that it inherits from the runnable around it."""
    inherited = sys.modules["langchain_core.runnables.config"].var_child_runnable_config.get()
    given = {key: value for key, value in config.items() if value is not None} if isinstance(config, dict) else {}
    return {**inherited, **given} if inherited else given


def ids_of(metadata: Any, config: Any = None) -> Ids:
    """The correlation ids in a run's metadata and `configurable`. A thread is a session unless one is named."""
    found = {**(config.get("configurable") or config), **(metadata or {})} if isinstance(config, dict) else metadata
    if not found:
        return {}
    ids = driver.correlation_ids(found)
    thread = found.get("thread_id")
    return ids if thread in (None, "") else {A.SESSION_ID: str(thread), **ids}


def note_answer(call: Call, output: Any) -> None:
    """A task's answer is what it returns. Its last model call may have been a grader's, or a request for a tool."""
    task = call.task
    if task is None or task.root is not call or not call.op.task_steps:
        return
    if (answer := answer_in(output)) and answer != task.answer:
        task.answer, task.answered_ns = answer, time_ns()


def real_error(call: Call, error: BaseException | None) -> BaseException | None:
    """LangGraph pauses and jumps by raising. Such an exception sets the call's status, and is no error."""
    if error is None:
        return None
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if "GraphBubbleUp" not in kinds:
        return error
    if "ParentCommand" not in kinds:
        call.op.status = "pending"
    for interrupt in interrupts_in(error):
        if interrupt_id(interrupt) not in askers:
            askers.put(interrupt_id(interrupt), call.op.tool_name or call.op.name)
    return None


def interrupts_in(error: BaseException | None) -> Sequence[Any]:
    paused = any(kind.__name__ == "GraphInterrupt" for kind in type(error).__mro__)
    return error.args[0] if paused and error is not None and error.args else ()


def interrupt_id(interrupt: Any) -> str:
    return str(getattr(interrupt, "id", None) or interrupt.interrupt_id)


def approval_key(tool: str, arguments: Any) -> str:
    """Under which a decision waits in `Task.approvals`: two calls of one tool may be decided differently."""
    return tool + dumps(arguments, sort_keys=True).decode()
