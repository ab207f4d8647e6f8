"""Puts a task, inferred or real, around the retrievals that the application made for it just before."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any, NamedTuple

from opentelemetry.context import Context

from spanloom.core.frozen import dumps
from spanloom.core.recorder import Ids, ids_in
from spanloom.instrumentation.tasks import stack
from spanloom.instrumentation.tasks.context import with_found
from spanloom.instrumentation.tasks.documents import Retrieved
from spanloom.instrumentation.tasks.loop import Loop, registry
from spanloom.instrumentation.tasks.ownership import (
    ambient_in,
    conflict,
    declared,
    may_infer,
    person,
    same_person,
)
from spanloom.instrumentation.tasks.task import Call, enclose
from spanloom.runtime import runtime
from spanloom.semconv.operation import Operation

_MAX_WAITING = 8


class _Tie(IntEnum):
    """How a retrieval's query is tied to a task's question."""

    NONE = 0
    ASKED = 1  # its words are in the question
    IN_HAND = 2  # and the code holds the very object that was searched for, not another user's equal one


class Begun(NamedTuple):
    """A task around which libraries have started spans already."""

    spans: list[Any]  # innermost first
    start: Callable[..., Call]  # takes `ids`


def offer(retrieval: Retrieved) -> bool:
    """Hold a retrieval that has no task for a moment, if it may: the next task may turn out to use it."""
    context = retrieval.call.parent_context
    ambient = ambient_in(context)
    if not may_infer(ambient, context):
        return False
    with registry.lock:
        holder = registry.latest.get()
        if holder is None or not 0 < len(holder.retrievals) < _MAX_WAITING or holder.ambient is not ambient:
            earlier, holder = holder, Loop(ambient, retrieval.call.ids)
            holder.before = earlier and (earlier.before or earlier)
            registry.latest.set(holder)
        holder.retrievals += (retrieval,)
        retrieval.grown = holder.weigh
        holder.wait()
    return True


def adopt(
    op: Operation, context: Context, ids: Ids, given: Any, question: Any, begun: Begun | None = None
) -> Call | None:
    """Start a task, if a retrieval's documents are in what it is `given` or its query is in the `question`."""
    if not registry.waiting:
        return None
    if begun is None:
        around = ambient.get_span_context().span_id if (ambient := ambient_in(context)) is not None else 0
    else:
        around = parent.span_id if (parent := begun.spans[-1].parent) is not None else 0
    with registry.lock:
        near = registry.under(around) if around else [registry.latest.get()]
        holders = [holder for holder in near if holder and holder.retrievals and holder.ambient_id == around]
        if not holders:
            return None
        known = with_found(ids_in(context), ids)
        used, call = _used(_finished(holders, known), given, question, known, bool(around)), None
        if used and begun is None:
            call = enclose([each.call for each in used], op, context, _all_ids(known, used))
        elif used and begun is not None:
            call = _take_in([each.call for each in used], begun.start(ids=_all_ids(known, used)), begun.spans)
        if call is not None and call.task is not None:
            for retrieval in used:
                call.task.adopt(retrieval)
        for holder in holders:  # what is left waits for a later call, such as the one after a query's rewriting
            holder.retrievals = tuple(
                each for each in holder.retrievals if each.call.task is None and not each.call.ended
            )
            if not holder.retrievals:
                holder.close()
    return call


def _take_in(children: list[Call], call: Call, spans: list[Any]) -> Call:
    assert runtime.recorder is not None
    opening = spans if call.span in spans else [call.span, *spans]
    runtime.recorder.take_in([child.span for child in children], call.span, opening)
    call.start_ns = children[0].start_ns
    for child in children:
        child.parent, child.task = call, call.task
    return call


def _finished(holders: Iterable[Loop], ids: Ids) -> list[Retrieved]:
    found = [each for holder in holders for each in holder.retrievals if each.end_ns and not each.call.ended]
    found = [each for each in found if not conflict(declared(each.call.ids), declared(ids))]
    return sorted(found, key=lambda each: each.call.start_ns)


def _all_ids(known: Ids, used: list[Retrieved]) -> Ids:
    """The task's own ids come first, then those of its retrievals, then the environment's."""
    return with_found(known, {name: id_ for each in used for name, id_ in declared(each.call.ids).items()})


def _used(near: list[Retrieved], given: Any, question: Any, ids: Ids, in_one_span: bool) -> list[Retrieved]:
    """Those that were made for the task. Others only resemble them: many people find the same documents."""
    prompt = dumps(given)
    # This user's own retrieval may have run on another thread, which would show that one here is not.
    ties = _ties([*near, *_finished(registry.recent(), ids)], question)
    found = {
        each: {each.documents[n].id for n in each.documents_in(prompt)} for each in ties if ties[each] or each in near
    }
    used = []
    for each in near:
        if not (ties[each] or found[each]):
            continue
        rivals = [
            other
            for other in found
            if other is not each and (ties[other] > ties[each] or (ties[other] == ties[each] and other in near))
        ]
        if same_person(each.call.ids, ids) or (in_one_span and person(each.call.ids) == person(ids)):
            is_own = True
        elif found[each].difference(*[found[other] for other in rivals]):
            is_own = bool(ties[each]) or not (each.contested or person(each.call.ids))
        else:
            is_own = ties[each] is _Tie.IN_HAND and not any(_same_search(each, other) for other in rivals)
        if is_own:
            used.append(each)
        each.contested = not is_own
    # A query is embedded just before it is searched for.
    queries = {each.query for each in used if each.documents}
    embedded = {each.query: each for each in near if each.call.op.type == "llm_call" and each.query in queries}
    return [each for each in near if each in used or each in embedded.values()]


def _ties(retrievals: list[Retrieved], question: Any) -> dict[Retrieved, _Tie]:
    text = dumps(question)
    asked = [each for each in retrievals if each.query and dumps(each.query)[1:-1] in text]
    in_hand = stack.held([each.query for each in asked])
    ties = {each: _Tie.IN_HAND if id(each.query) in in_hand else _Tie.ASKED for each in asked}
    return dict.fromkeys(retrievals, _Tie.NONE) | ties


def _same_search(one: Retrieved, other: Retrieved) -> bool:
    return (one.call.op.name, one.query) == (other.call.op.name, other.query)
