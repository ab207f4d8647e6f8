"""Decides which of the open tasks some work belongs to. In doubt, it belongs to none.

The thread's last task says only where to look first. Evidence is what the application declared around the work, or the
model's reply in its hands. The arguments that it runs with only narrow the choice.
"""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from time import time_ns
from types import FrameType
from typing import Any

from opentelemetry.context import Context

from spanloom.core.frozen import dumps
from spanloom.core.recorder import TRACE_KEY, Ids
from spanloom.instrumentation.tasks import stack
from spanloom.instrumentation.tasks.custody import leads_to
from spanloom.instrumentation.tasks.loop import Loop, registry
from spanloom.instrumentation.tasks.ownership import ambient_in, conflict, own_loop, person, same_person
from spanloom.instrumentation.tasks.waiters import frames_of, tasks_awaiting
from spanloom.runtime import runtime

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

    def carries_out(self, agreement: Mapping[Loop, bool | None], call_id: str | None = None) -> Loop | None:
        """Of the tasks that asked for a tool, the one that it runs for, given whose arguments `agree`."""
        loop = self._likeliest(agreement) if agreement else None
        if loop is None or loop not in agreement:
            return None
        has_id = call_id and any(request.id == call_id for request in loop.requests)
        return loop if has_id or self._is_tied_to(loop) else None

    def _likeliest(self, agreement: Mapping[Loop, bool | None]) -> Loop | None:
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

    def _is_tied_to(self, loop: Loop) -> bool:
        is_own = loop is self._own and person(loop.ids).keys() >= person(self._ids).keys()
        if self._declared([loop]) or leads_to(loop, stack.frames(), is_own):
            return True
        if (job := _running_job()) is not None and loop in job.serves:
            return True
        return any(leads_to(loop, frames, is_own) for frames in self._waiting(loop))

    def _waiting(self, loop: Loop | None = None) -> Iterator[list[FrameType]]:
        """The stacks of the code that started this work, or awaits it."""
        here, job = stack.worker(), _running_job()
        workers = list(tasks_awaiting(here))
        # What its submitter has asked the model since has nothing to do with a job.
        if job is not None and (loop is None or all(each.asked_ns <= job.queued_ns for each in loop.requests)):
            workers += [job.submitter, *tasks_awaiting(job.submitter)]
        if self._own is not None and not isinstance(self._own.asker, int):
            workers.append(self._own.asker)
        return (frames_of(each) for each in dict.fromkeys(workers) if each != here)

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
        if (job := _running_job()) is not None:
            yield from job.in_hand
        for frames in self._waiting():
            yield from (stack.marks_in(frame) for frame in frames if not stack.is_messenger(frame))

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


class PoolJob:
    """Work that is given to a pool, whose thread will not see the submitter's frames. `with job:` goes around it."""

    in_hand: Sequence[set[int]] = ()
    serves: Sequence[Loop] = ()

    def __init__(self) -> None:
        if (loop := own_loop({}, with_task=True)) is not None and loop.step is not None:
            outer = _running_job()  # a pool's job may share its work out again
            self.in_hand = [*map(stack.marks_in, islice(stack.frames(), _MAX_HELPERS))]
            self.in_hand += outer.in_hand[:_MAX_HELPERS] if outer is not None else ()
            if leads_to(loop, stack.frames(), True) or (outer is not None and loop in outer.serves):
                self.serves = (loop,)
        self.submitter, self.queued_ns = stack.worker(), time_ns()

    def __enter__(self) -> None:
        runtime.jobs[threading.get_ident()] = self

    def __exit__(self, *_: object) -> None:
        runtime.jobs.pop(threading.get_ident(), None)


def _running_job() -> PoolJob | None:
    """Not from the context, which `asyncio.to_thread` swaps. gevent may replace `get_ident` after this is imported."""
    return runtime.jobs.get(threading.get_ident())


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
