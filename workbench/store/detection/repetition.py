"""Finds work that a task did over again: equal calls, reworded searches and loops."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby

from spanloom.semconv import attributes as A
from spanloom.workbench.store.detection.kinds import Sign
from spanloom.workbench.store.model import StoredSpan

_MANY = 3
_LONGEST_CYCLE = 6
_STUCK = 6  # equal calls in a row
_SEARCH = re.compile(r"search|retriev|query|look_?up", re.I)
_CORPUS = re.compile(
    r"knowledge|(?<![a-z])(kb|rag)(?![a-z])|doc(?!tor|k)|article|faq|help|wiki|web|internet|google|tavily|duckduckgo"
    r"|vector|semantic|manual|polic(y|ies)|corpus|^(search|retrieve|retriever)(_?tool)?$",
    re.I,
)


@dataclass(slots=True)
class Action:
    """A tool call with the retrievals that it made, or a retrieval that stands alone."""

    span: StoredSpan
    name: str
    retrievals: list[StoredSpan] = field(default_factory=list)

    @property
    def is_search(self) -> bool:
        return bool(self.retrievals) or _searches_text(self.name)

    @property
    def documents(self) -> set[str]:
        return {str(row["id"]) for each in self.retrievals for row in each.objects(A.DOCUMENTS) if "id" in row}


@lru_cache(1024)
def _searches_text(tool: str) -> bool:
    """`search_knowledge_base` does. `search_orders` does not: three of those are about three orders."""
    return bool(_SEARCH.search(tool) and _CORPUS.search(tool))


def actions_in(spans: list[StoredSpan]) -> list[Action]:
    """By start time, from spans in depth-first order."""
    actions = []
    inside: dict[StoredSpan | None, Action | None] = {}
    in_retrieval: set[StoredSpan | None] = set()
    for span in spans:
        action = inside.get(span.parent)
        if span.parent in in_retrieval:
            in_retrieval.add(span)
        elif span.counts:
            if span.type == "agent_step":
                action = None  # an agent that runs as a tool acts for itself
            elif span.type == "tool_call" or (span.type == "rag_query" and action is None):
                actions.append(action := Action(span, span.callee))
            if span.type == "rag_query" and action:
                action.retrievals.append(span)
                in_retrieval.add(span)
        inside[span] = action
    return sorted(actions, key=lambda action: action.span.start_ns)


def repeats(actions: list[Action]) -> Iterator[Sign]:
    """It takes equal arguments, or the same documents. Searches that merely follow one another may be research."""
    answered = [action for action in actions if action.span.status == "success"]
    if len({action.name for action in answered}) == len(answered):
        return
    equal, reworded = list(_equal(answered)), list(_overlapping(answered))
    groups: defaultdict[str, dict[StoredSpan, None]] = defaultdict(dict)
    wasted: defaultdict[str, set[StoredSpan]] = defaultdict(set)
    for first, again in (*equal, *reworded):
        groups[first.name] |= {first.span: None, again.span: None}
        wasted[first.name].add(again.span)
    same = {again.span for _, again in equal}
    for name, spans in groups.items():
        if wasted[name] <= same and len(wasted[name]) == len(spans) - 1:
            message = f"{name} was called {len(spans)} times with the same arguments"
        elif wasted[name] <= same:
            message = f"{len(wasted[name])} calls of {name} had the same arguments as an earlier one"
        else:
            message = f"{name} was searched {len(spans)} times, with the query reworded"
        yield Sign("repeated_call", name, message, sorted(spans, key=lambda s: s.start_ns), len(wasted[name]))


def _equal(actions: list[Action]) -> Iterator[tuple[Action, Action]]:
    """Reading again after a write, or polling until the result changes, is no repeat."""
    seen: dict[tuple[str, str, object], Action] = {}
    written: dict[tuple[str, str, object], Action] = {}
    for action in actions:
        writes = action.span.attributes.get(A.TOOL_SIDE_EFFECT) is True
        if writes:
            seen.clear()
        if fingerprint := action.span.text(A.FINGERPRINT):
            size = next(
                (child.number(A.RESULT_SIZE) for child in action.span.children if child.type == "tool_result"), 0
            )
            key = action.name, fingerprint, None if writes or action.is_search else size
            if (first := (written if writes else seen).setdefault(key, action)) is not action:
                yield first, action


def _overlapping(actions: list[Action]) -> Iterator[tuple[Action, Action]]:
    """Searches of which more than half the documents had come back before."""
    found_by: defaultdict[str, dict[str, Action]] = defaultdict(dict)
    for action in actions:
        documents, known = action.documents, found_by[action.name]
        old = sorted(key for key in documents if key in known)
        if len(old) * 2 > len(documents):
            yield known[old[0]], action
        for key in documents:
            known.setdefault(key, action)


def loops(actions: list[Action], handoffs: list[StoredSpan]) -> Iterator[Sign]:
    calls = [(each.name, each.span.text(A.FINGERPRINT) or each.span.id) for each in actions]
    if cycle := _cycle(calls):
        start, end, period = cycle
        names = " > ".join(name for name, _ in calls[start : start + period])
        spans = [action.span for action in actions[start:end]]
        yield Sign("loop", names, f"{names} ran {(end - start) // period} times over with the same arguments", spans)
    moves = [(span.text(A.STAGE_FROM) or span.id, span.text(A.STAGE_TO) or span.id) for span in handoffs]
    # A supervisor and its worker hand over often; they are stuck only if no new call is made meanwhile.
    if cycle := _cycle(moves):
        start, end, period = cycle
        began, ended = handoffs[start].start_ns, handoffs[end - 1].start_ns
        meanwhile = {call for call, each in zip(calls, actions, strict=True) if began <= each.span.start_ns <= ended}
        if len(meanwhile) <= period:
            names = " > ".join(source for source, _ in moves[start : start + period])
            message = f"{names} handed the task round {(end - start) // period} times"
            yield Sign("loop", names, message, handoffs[start:end])


def _cycle(steps: list[tuple[str, str]]) -> tuple[int, int, int] | None:
    """The start, end and period of the first stretch that goes round three times."""
    if len(steps) < _STUCK or len(set(steps)) == len(steps):
        return None
    for period in range(1, _LONGEST_CYCLE + 1):
        start = 0
        for same, group in groupby(old == new for old, new in zip(steps, steps[period:], strict=False)):
            length = sum(1 for _ in group)
            if same and length + period >= max(_MANY * period, _STUCK):
                return start, start + length + period, period
            start += length
    return None
