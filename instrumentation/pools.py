"""Carries the trace context into thread pools. Asyncio tasks copy it by themselves."""

from collections.abc import Callable
from concurrent.futures.thread import ThreadPoolExecutor
from functools import partial
from time import time_ns
from typing import Any

from opentelemetry.context import Context, attach, detach, get_current

from spanloom.core.guard import contained
from spanloom.core.patching import Function, patch, when_imported
from spanloom.instrumentation import driver
from spanloom.instrumentation.tasks.evidence import PoolJob
from spanloom.runtime import runtime


def install() -> None:
    patch(ThreadPoolExecutor, "submit", _carrying_context)
    when_imported("multiprocessing.pool", _patch_older_pool, key=__name__)


def _patch_older_pool(module: Any) -> None:
    for method in ("apply_async", "_map_async", "imap", "imap_unordered"):
        patch(module.ThreadPool, method, _carrying_context)


def _carrying_context(submit: Function) -> Function:
    def wrapper(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        # An interpreter pool pickles its work, and a context cannot be pickled.
        if args and runtime.recorder is not None and type(pool).__name__ != "InterpreterPoolExecutor":
            with contained:
                args = partial(_run, get_current(), PoolJob(), runtime.tasks.latest.get(), args[0]), *args[1:]
        return submit(pool, *args, **kwargs)

    return wrapper


def _run(context: Context, job: PoolJob, loop: Any, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    call = driver.call_in(context)
    if call and call.task and call.task.root:
        task = call.task.root.op
        task.queue_time = (task.queue_time or 0) + max(time_ns() - job.queued_ns, 0) / 1e9
    token, loop_token = attach(context), runtime.tasks.latest.set(loop)
    try:
        with job:
            return work(*args, **kwargs)
    finally:
        driver.restore(loop_token)
        detach(token)
