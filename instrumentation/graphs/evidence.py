"""Starts a framework's task around the retrievals that the application made for it just before."""

from typing import Any

from opentelemetry.context import Context

from spanloom.core.frozen import dumps
from spanloom.core.recorder import SPAN_KEY, Ids, ids_in
from spanloom.instrumentation import driver, loops
from spanloom.instrumentation.driver import Call
from spanloom.instrumentation.retrieval import Retrieval
from spanloom.semconv.operation import Operation


def start_with_evidence(op: Operation, context: Context, ids: Ids, given: Any) -> Call:
    """`driver.start` for a chain, graph or agent. Retrievals whose documents are in its input become its children."""
    holder = loops.latest.get()
    if holder is not None and holder.retrievals and holder.ambient is context.get(SPAN_KEY):
        known = {**ids, **ids_in(context)}
        with loops.registry.lock:
            used = _used(holder, known, dumps(given))
            if used and (call := driver.enclose([each.call for each in used], op)) and call.run:
                holder.retrievals = tuple(each for each in holder.retrievals if each not in used)
                call.parent_context, call.ids = context, {**call.ids, **known}
                for retrieval in used:
                    retrieval.call.ids = call.ids
                    call.run.hold(retrieval)
                return call
    return driver.start(op, context, ids=ids)


def _used(holder: loops.Loop, ids: Ids, given: bytes) -> list[Retrieval]:
    if loops.conflict(holder.ids, ids):
        return []
    used = [each for each in holder.retrievals if each.end_ns and not each.call.ended and _is_in(given, each)]
    # With no span around them, each began a trace of its own, and the task can join only one.
    return [each for each in used if _trace_id(each) == _trace_id(used[-1])]


def _is_in(given: bytes, retrieval: Retrieval) -> bool:
    if not retrieval.documents:
        return bool(retrieval.query) and dumps(retrieval.query) in given
    found = retrieval.look_in(given)
    retrieval.forget_prompts()  # an input is not yet a prompt
    return found


def _trace_id(retrieval: Retrieval) -> int:
    return retrieval.call.span.get_span_context().trace_id
