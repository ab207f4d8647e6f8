"""Carries the trace context into thread pools. Asyncio tasks copy it by themselves."""

from collections.abc import Callable
from concurrent.futures.thread import ThreadPoolExecutor
from functools import partial
from time import monotonic
from typing import Any

from opentelemetry.context import Context, attach, detach, get_current

from spanloom.core.guard import contained
from spanloom.core.patching import Function, patch
from spanloom.instrumentation import driver
from spanloom.instrumentation.tasks.evidence import with_evidence
from spanloom.runtime import runtime


def install() -> None:
    patch(ThreadPoolExecutor, "submit", _carrying_context)


def _carrying_context(submit: Function) -> Function:
    def wrapper(pool: Any, work: Function, /, *args: Any, **kwargs: Any) -> Any:
        # An interpreter pool pickles its work, and a context cannot be pickled.
        if runtime.recorder is not None and type(pool).__name__ != "InterpreterPoolExecutor":
            with contained:
                work = partial(_run, with_evidence(get_current()), runtime.tasks.latest.get(), monotonic(), work)
        return submit(pool, work, *args, **kwargs)

    return wrapper


def _run(context: Context, loop: Any, queued: float, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    waited = monotonic() - queued
    call = driver.call_in(context)
    if call and call.task and call.task.root:
        task = call.task.root.op
        task.queue_time = (task.queue_time or 0) + waited
    token, loop_token = attach(context), runtime.tasks.latest.set(loop)
    try:
        return work(*args, **kwargs)
    finally:
        driver.restore(loop_token)
        detach(token)
