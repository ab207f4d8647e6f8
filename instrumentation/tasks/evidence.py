"""Decides which of the open tasks some work belongs to. In doubt, it belongs to none.

The thread's last task says only where to look first. Evidence is what the application declared around the work, the
arguments that it runs with, or the model's reply in its hands.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, cast

from opentelemetry.context import Context, create_key

from spanloom.core.frozen import dumps
from spanloom.core.recorder import TRACE_KEY, Ids
from spanloom.instrumentation.tasks import stack
from spanloom.instrumentation.tasks.loop import Loop, registry
from spanloom.instrumentation.tasks.ownership import ambient_in, conflict, own_loop, person, same_person

_SUBMITTER_KEY = create_key("spanloom-submitter")
_MAX_HELPERS = 6  # functions between a loop and the line that speaks of it
_SCALARS = (str, int, float, bool)


class RunningCode:
    """Code that is running outside any task. Use it under the registry's lock."""

    def __init__(self, context: Context, ids: Ids) -> None:
        self._context, self._ambient, self._ids = context, ambient_in(context), ids
        self._own = own_loop(ids, with_task=True)

    def candidates(self, *keys: int) -> list[Loop]:
        """The tasks worth a look: the thread's last, the most recent, and those that are listed under `keys`."""
        return self._possible([self._own, *registry.recent()], keys)

    def carries_out(self, agreement: Mapping[Loop, bool | None]) -> Loop | None:
        """Of the tasks that asked for a tool, the one that it runs for, given whose arguments `agree`."""
        if agreeing := [loop for loop, agrees in agreement.items() if agrees]:
            if len(agreeing) < len(registry.waiting):  # an older task may have asked for the very same
                alike = self._possible([], [key for loop in agreeing for key in loop.asked])
                agreeing += [loop for loop in alike if loop not in agreement and loop.step is not None]
            return self._choose(self._declared(agreeing) or agreeing, self._in_hand(), proven=True)
        if declared := self._declared(list(agreement)):
            return self._choose(declared, self._in_hand(), proven=True)
        # A loop may convert or bound the arguments. But a worker with several jobs open may hold another's reply.
        own = self._own
        is_only_job = own is not None and not any(loop is not own and loop.asker == own.asker for loop in agreement)
        possible = [loop for loop, agrees in agreement.items() if agrees is None or (loop is own and is_only_job)]
        return self._choose(possible, self._in_hand())

    def is_tied_to(self, loop: Loop) -> bool:
        """Whether more than arguments say so, where a task is somebody's. Other people search for the same words."""
        if loop is self._own or not person(loop.ids) or self._declared([loop]):
            return True
        return self._choose([loop], self._in_hand()) is loop

    def speaks_of(self, loops: list[Loop]) -> Loop | None:
        """The task that a log record, a score or the like is about."""
        if not loops:
            return None
        if declared := self._declared(loops):
            return self._own if self._own in declared else self._choose(declared, self._in_hand(), proven=True)
        callers = list(islice(stack.frames(), _MAX_HELPERS))
        for caller in callers:
            # A function that has gone back to an earlier line may still hold the reply to its last job.
            current = [loop for loop in loops if (stack.progress(caller, loop.callers) or 0) >= 0]
            in_hand = stack.marks_in(caller)
            if any(loop.reply_marks() & in_hand for loop in current):
                found = self._choose(current, [in_hand])
                # An outer function may have called this one for somebody else.
                return found if found and (caller is callers[0] or not person(found.ids)) else None
        # A second run of a function can look like the first, so this is not enough where a task is somebody's.
        own = self._own
        if own is None or own not in loops or own.expects_tools or person(own.ids):
            return None
        moves = (stack.progress(caller, own.callers) for caller in callers)
        return own if next((move for move in moves if move is not None), 0) > 0 else None

    def _in_hand(self) -> Iterator[set[int]]:
        """What each caller holds, outwards; then what the code held that gave this work to a pool, or awaits it."""
        yield from map(stack.marks_in, stack.frames())
        yield from cast(list[set[int]], self._context.get(_SUBMITTER_KEY, ()))
        if self._own is not None:
            yield from map(stack.marks_in, stack.awaiting(self._own.asker))

    def _possible(self, loops: list[Loop | None], keys: Iterable[int]) -> list[Loop]:
        loops += [loop for key in keys for loop in registry.by_reply.get(key, ())]
        return [
            loop
            for loop in dict.fromkeys(loops)
            if loop and loop.root and loop.ambient is self._ambient and not conflict(loop.ids, self._ids)
        ]

    def _declared(self, loops: list[Loop]) -> list[Loop]:
        """Those that the application has tied to this work: by user or session, or by a span or trace around both."""
        if known := [loop for loop in loops if same_person(loop.ids, self._ids)]:
            return known
        if self._ambient is not None:
            inside = registry.under(self._ambient.get_span_context().span_id)
        elif pinned := self._context.get(TRACE_KEY):
            inside = [loop for loop in self.candidates() if loop.root and loop.root.context.get(TRACE_KEY) is pinned]
        else:
            return []
        # A span around a whole batch says nothing of whose work this is.
        people = {frozenset(person(loop.ids).items()) for loop in inside}
        return [loop for loop in loops if loop in inside] if len(people) == 1 else []

    def _choose(self, loops: list[Loop], hands: Iterable[set[int]], proven: bool = False) -> Loop | None:
        """The one of which the code holds most. That must include its reply, unless one of them is `proven`."""
        if not loops or (proven and len(loops) == 1):
            return loops[0] if loops else None
        replies, in_hand = {loop: loop.reply_marks() for loop in loops}, set()
        marks = {loop: replies[loop] | loop.request_marks() for loop in loops}
        best = loops if proven else []
        for hand in hands:
            in_hand |= hand
            held = {loop: marks[loop] & in_hand for loop in loops if proven or replies[loop] & in_hand}
            everything = set().union(*held.values())
            best = [loop for loop in held if held[loop] == everything]
            if held and len(best) < 2:
                return best[0] if best else None
        # Conversations that are the same in every word and id have nothing that could cross over.
        own = self._own
        alike = own in best and all((marks[loop], loop.digest) == (marks[own], own.digest) for loop in best)
        return own if alike else None


def with_evidence(context: Context) -> Context:
    """The context for work that is given to a pool, whose thread will not see the submitter's frames."""
    if (loop := own_loop({}, with_task=True)) is None or loop.step is None:
        return context
    return Context({**context, _SUBMITTER_KEY: list(map(stack.marks_in, islice(stack.frames(), _MAX_HELPERS)))})


def agree(asked: Any, given: Any) -> bool | None:
    """Whether a tool runs with just the arguments that a model asked for, by whatever names. None if it may be.

    A further argument proves nothing: it may be the loop's connection, or another customer.
    """
    if not asked or given is None:
        return None
    named = given if isinstance(given, Mapping) else {None: given}
    values = [_plain(value) for value in list(named.values()) if type(value) in (*_SCALARS, dict)]
    if _plain(asked) in values:
        return len(named) == 1 or None
    if not isinstance(asked, dict):
        return None
    if any(name in named and _plain(named[name]) != _plain(value) for name, value in asked.items()):
        return False
    has_all = all(name in named or _plain(value) in values for name, value in asked.items())
    return (has_all and len(named) == len(asked)) or None


def _plain(value: Any) -> bytes:
    """Equal for values that differ only as validation leaves them: in type, letter case or padding."""
    return dumps(value, sort_keys=True).strip(b'" ').lower().removesuffix(b".0")
