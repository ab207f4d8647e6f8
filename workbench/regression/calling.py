"""Calls an agent of any kind, and waits for its answer no longer than is allowed."""

import asyncio
import inspect
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from copy import deepcopy
from typing import Any

from spanloom.core.errors import UserError
from spanloom.instrumentation.graphs.state import task_output
from spanloom.workbench.datasets.cases import Case, Json
from spanloom.workbench.datasets.history import in_shape_of
from spanloom.workbench.regression.deadline import Overdue, within
from spanloom.workbench.regression.replay.interception import GATE_THREAD

_CONVERSATIONS = ("history", "messages", "chat_history", "message_history", "conversation", "msgs")
_OF_MESSAGES = re.compile(r"[\w.]*(?:[lL]ist|Sequence|Iterable)\[[\w.]*(?:[dD]ict|Mapping|Message)")
# Not the policy's loop: uvloop swallows what a signal handler raises, and so the timeout.
_PlainLoop = getattr(asyncio, "ProactorEventLoop", asyncio.SelectorEventLoop)


def bound(agent: Any, case: Case, given: Any, history: list[Json], session: str) -> Callable[[], Any]:
    given, history = deepcopy((given, history))  # an agent may append to them
    if not callable(agent) or hasattr(agent, "get_graph"):
        if not hasattr(agent, "invoke"):
            raise UserError(f"the agent is a {type(agent).__name__}; name a function, or something with `invoke`")
        # A graph's lone user message is recorded as its text.
        if isinstance(given, str) and "messages" in getattr(agent, "channels", ()):
            given = {"messages": [*history, {"role": "user", "content": given}]}
        elif key := case.source.get("input_key"):  # of the export that the case came from
            given = {key: given}
        return lambda: agent.invoke(given)
    signature = inspect.signature(agent)
    names = signature.parameters.keys()
    spread = isinstance(given, dict) and given.keys() <= names and (len(names) > 1 or "messages" in given)
    first, earlier = _takes_messages(signature), in_shape_of(case.source.get("api"), history)
    if first and isinstance(given, str):
        given = [*earlier, {"role": "user", "content": given}]
    args, kwargs = ((), dict(given)) if spread else ((given,), {})
    if name := _takes_history(signature):
        kwargs.setdefault(name, earlier)
    if "session_id" in names and (case.turns or signature.parameters["session_id"].default is signature.empty):
        kwargs.setdefault("session_id", session)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise UserError(f"the agent cannot be called with the input of case {case.id}: {error}") from None
    return lambda: agent(*args, **kwargs)


def hears_history(agent: Any) -> bool:
    if not callable(agent) or hasattr(agent, "get_graph"):
        return "messages" in getattr(agent, "channels", ())
    return _takes_messages(signature := inspect.signature(agent)) or bool(_takes_history(signature))


def _takes_messages(signature: inspect.Signature) -> bool:
    """Whether the first parameter is the whole conversation, by its annotation or else by its name."""
    for first in list(signature.parameters.values())[:1]:
        kind = first.annotation if isinstance(first.annotation, str) else inspect.formatannotation(first.annotation)
        if _OF_MESSAGES.match(kind):
            return True
        return first.name in _CONVERSATIONS and "str" not in re.sub(r"\[.*\]", "", kind).split()
    return False


def _takes_history(signature: inspect.Signature) -> str | None:
    """A later parameter, for the messages before the input."""
    return next((name for name in _CONVERSATIONS if name in list(signature.parameters)[1:]), None)


class OnThisThread:
    """All runs share one event loop: an agent's client keeps connections that belong to it."""

    def __init__(self) -> None:
        self._runner = asyncio.Runner(loop_factory=_PlainLoop)

    def answer(self, call: Callable[[], Any], timeout: float) -> Any:
        with within(timeout):
            return _answer(call(), self._finish)

    def _finish(self, pending: Any) -> Any:
        earlier = asyncio.all_tasks(loop := self._runner.get_loop())
        try:
            return self._runner.run(_awaited(pending), context=copy_context())
        except Overdue:
            for task in asyncio.all_tasks(loop) - earlier:  # or they would go on during the next run
                task.cancel()
            raise

    def close(self) -> None:
        self._runner.close()


class InThreads:
    """For runs at the same time. One that is overdue is left behind, where replay refuses all that it calls."""

    def __init__(self) -> None:
        self._loop = _PlainLoop()
        threading.Thread(target=self._serve, name=f"{GATE_THREAD}-loop", daemon=True).start()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()

    def answer(self, call: Callable[[], Any], timeout: float) -> Any:
        outcome: Future[Any] = Future()
        on_loop: list[Future[Any]] = []

        async def guarded(pending: Any) -> Any:
            try:
                return await _awaited(pending)
            except SystemExit as error:  # it would stop the loop, and every other run with it
                outcome.set_exception(error)

        def finish(pending: Any) -> Any:
            on_loop.append(asyncio.run_coroutine_threadsafe(guarded(pending), self._loop))
            return on_loop[0].result()

        def work() -> None:
            try:
                answer = _answer(call(), finish)
                if not outcome.done():
                    outcome.set_result(answer)
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=copy_context().run, args=(work,), name=GATE_THREAD, daemon=True).start()
        if not wait([outcome], timeout or None).done:
            for future in on_loop:
                future.cancel()
            raise Overdue
        return outcome.result()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)


Caller = OnThisThread | InThreads


def _answer(returned: Any, finish: Callable[[Any], Any]) -> Any:
    if inspect.isawaitable(returned) or inspect.isasyncgen(returned):
        returned = finish(returned)
    if inspect.isgenerator(returned):
        returned = _joined(list(returned))
    return task_output(getattr(returned, "final_output", returned))


async def _awaited(pending: Any) -> Any:
    result = await pending if inspect.isawaitable(pending) else pending
    return _joined([item async for item in result]) if inspect.isasyncgen(result) else result


def _joined(items: list[Any]) -> Any:
    """Pieces of text; of any other stream, the model's last reply is the answer."""
    return "".join(items) if all(isinstance(item, str) for item in items) else None
