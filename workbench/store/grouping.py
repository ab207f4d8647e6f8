"""Decides which spans of a trace make up which task. The answer depends on the spans, never on their order."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum

from spanloom.semconv import attributes as A
from spanloom.workbench.store.model import StoredSpan

_INNER_STEPS = ("node", "step", "plan", "answer")


class Part(IntEnum):
    """The part that a span can play in a task. These numbers are stored."""

    CONTEXT = 0  # HTTP, databases and the like: never a task alone
    EVALUATION = 1
    WORK = 2
    AGENT = 3  # a task if nothing turns out to be above it
    TASK = 4


def part_of(span: StoredSpan) -> Part:
    if span.type == "evaluation":
        return Part.EVALUATION
    if span.attributes.get(A.TASK) is True:
        return Part.TASK
    if span.type == "agent_step" and span.attributes.get(A.STEP_KIND) not in _INNER_STEPS:
        return Part.AGENT
    return Part.WORK if span.type != "custom" or A.OPERATION in span.attributes else Part.CONTEXT


@dataclass(slots=True, eq=False)
class Member:
    """As much of a span as grouping needs."""

    row: int
    span_id: str
    parent_id: str | None
    part: int
    remote_parent: bool
    start_ns: int
    task: int | None = None


def group(nodes: Collection[Member]) -> list[list[Member]]:
    """Each outermost agent span with all that is under it. Spans that belong to no task are left out.

    Up to one such span, the trace is one task. With several, work outside them all is a further task.
    """
    tasks, rest, works = _outermost(nodes)
    if len(tasks) <= 1:
        return [list(nodes)] if tasks or works else []
    tasks.sort(key=lambda task: (task[0].start_ns, task[0].span_id))
    if works:
        return [*tasks, rest]
    tasks[-1] += rest  # feedback on the trace as a whole is about its last answer
    return tasks


def _outermost(nodes: Collection[Member]) -> tuple[list[list[Member]], list[Member], bool]:
    """The tasks, the work and evaluations outside them, and whether any of that is work."""
    known = {node.span_id for node in nodes}
    below: dict[str | None, list[Member]] = {}
    for node in nodes:
        below.setdefault(node.parent_id if node.parent_id in known else None, []).append(node)

    def subtree(top: Member) -> list[Member]:
        found = [top]
        for node in found:
            found += below.pop(node.span_id, ())
        return found

    tasks, rest, works = [], [], False
    stack = [(top, top.parent_id is None or top.remote_parent) for top in below.pop(None, ())]
    while stack:
        node, ancestors_known = stack.pop()
        if node.part == Part.TASK or (node.part == Part.AGENT and ancestors_known):
            tasks.append(subtree(node))
        elif node.part == Part.CONTEXT:
            stack += [(child, ancestors_known) for child in below.pop(node.span_id, ())]
        elif node.part == Part.EVALUATION:
            rest += subtree(node)
        else:
            rest.append(node)
            works = True
            stack += [(child, False) for child in below.pop(node.span_id, ())]
    circular = [node for children in below.values() for node in children]
    return tasks, rest + circular, works or any(node.part >= Part.WORK for node in circular)
