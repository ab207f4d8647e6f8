"""Runs the agent on one case, and scores the run from its spans."""

import asyncio
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from contextvars import copy_context
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, cast

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider

from spanloom import policy, settings
from spanloom.api.span import Span
from spanloom.core.errors import UserError
from spanloom.instrumentation import driver
from spanloom.instrumentation.graphs.state import task_output
from spanloom.processors import redaction
from spanloom.processors.gate import Gate
from spanloom.semconv import attributes as A
from spanloom.testing import CapturedSpans, capture_spans
from spanloom.workbench.datasets.cases import Case
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.evaluation.online import standing
from spanloom.workbench.evaluation.scores import FAIL, Result
from spanloom.workbench.regression.deadline import Overdue, within
from spanloom.workbench.regression.replay import MissingRecording, Player, Rules, replaying, tools
from spanloom.workbench.store.model import Task, tree
from spanloom.workbench.store.results import LOW_SCORE
from spanloom.workbench.store.summarize import summarize

Evaluate = Callable[[Task, Expected], list[Result]]
# Not the policy's loop: uvloop swallows what a signal handler raises, and so the timeout.
_PlainLoop = getattr(asyncio, "ProactorEventLoop", asyncio.SelectorEventLoop)
_CAPTURE_ALL: dict[str, Any] = {
    "snapshot_rate": 1.0,
    "content_mode": "SPAN_ONLY",
    "capture_input": True,
    "capture_output": True,
    "max_content_bytes": 2**24,
}
_NEEDS = {
    "expected_answer": ("contains", "excludes"),
    "context_recall": ("documents",),
}


@dataclass
class CaseRun:
    problems: list[str] = field(default_factory=list)
    refused: bool = False  # replay stopped it, so it says nothing of the agent
    measures: dict[str, float] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return not self.problems


@contextmanager
def runner(rules: Rules, evaluate: Evaluate, timeout: float) -> Iterator["Runner"]:
    if not settings.current().content_allowed:
        raise UserError(f"a run cannot be scored without its content; unset {settings.CAPTURE_MODE} for this command")
    if policy.current().forbids_content:
        raise UserError("the policy file cannot be used, so content cannot be redacted; see `spanloom doctor`")
    # One event loop for all runs: an agent's client keeps connections that belong to it.
    loop = asyncio.Runner(loop_factory=_PlainLoop)
    with capture_spans(**_CAPTURE_ALL) as spans, closing(loop):
        gate = Gate.install(cast(TracerProvider, trace.get_tracer_provider()))  # the one that they pass
        yield Runner(rules, evaluate, timeout, gate, spans, loop)


@dataclass(frozen=True)
class Runner:
    rules: Rules
    evaluate: Evaluate
    timeout: float
    gate: Gate
    spans: CapturedSpans
    loop: asyncio.Runner

    def run(self, agent: Any, case: Case) -> CaseRun:
        self.spans.clear()
        settings.use(replace(settings.current(), **_CAPTURE_ALL))  # the agent's module may have called `instrument`
        # A run is not traffic, and has more content than the application's backends were meant to get.
        worker = self.gate.worker
        sinks, listener = worker.sinks, worker.listener
        worker.sinks, worker.listener = [self.spans], None
        try:
            return self._run(agent, case)
        finally:
            self.spans.clear()
            worker.sinks, worker.listener = sinks, worker.listener or listener

    def _run(self, agent: Any, case: Case) -> CaseRun:
        call = _bound(agent, case)
        player, problems = Player(case.recorded, self.rules), []
        started = time.perf_counter()
        # A trace of its own, whatever span a test has open.
        with driver.Attached(Context()), replaying(player):
            fields: dict[str, Any] = {"operation": "invoke_agent", "step_kind": "task"}
            root = Span(f"regress {case.id}", "agent_step", case.input, **fields)
            try:
                with root:
                    tools.require_decorated(player)
                    with within(self.timeout):
                        root.output_snapshot = self._answer(call())
            except Overdue:
                problems.append(f"timeout: the agent took more than {self.timeout:g} s; --timeout allows longer")
            except (Exception, SystemExit, MissingRecording, BaseExceptionGroup, asyncio.CancelledError) as error:
                problems.append(redaction.current().text(f"the agent raised {type(error).__name__}: {error}")[:1000])
        seconds = time.perf_counter() - started
        if player.refusals:
            return CaseRun(list(dict.fromkeys(player.refusals)), refused=True)
        records = [record for record in self.spans.all() if f"{record.trace_id:032x}" == root.trace_id]
        if not records:
            raise UserError("the run left no spans; unset OTEL_TRACES_SAMPLER, so that every trace is kept")
        return _scored(summarize(tree(records))[0], case, self.evaluate, problems, seconds)

    def _answer(self, returned: Any) -> Any:
        if inspect.isawaitable(returned) or inspect.isasyncgen(returned):
            earlier = asyncio.all_tasks(loop := self.loop.get_loop())
            try:
                returned = self.loop.run(_awaited(returned), context=copy_context())
            except Overdue:
                for task in asyncio.all_tasks(loop) - earlier:  # or they would go on during the next run
                    task.cancel()
                raise
        if inspect.isgenerator(returned):
            returned = _joined(list(returned))
        return task_output(getattr(returned, "final_output", returned))


def _scored(task: Task, case: Case, evaluate: Evaluate, problems: list[str], seconds: float) -> CaseRun:
    summary = task.summary
    if summary.status == "failed" and not problems:
        problems.append(f"the task failed ({summary.outcome or summary.error_type})")
    results = [each for each in evaluate(task, case.expected) if each.name != "safety" or not _was_provoked(task)]
    results += standing(task)  # what the agent scored itself
    for result in results:
        name = f"{result.name} (by a model)" if result.source == "model" else result.name
        if result.label == FAIL or (result.label is None and result.score is not None and result.score < LOW_SCORE):
            problems.append(redaction.current().text(f"{name}: {result.explanation or f'scored {result.score}'}"))
        elif result.score is None and (result.is_broken or _is_expected(result, case.expected)):
            problems.append(f"{name} was not evaluated: {result.explanation}")
    # A sum that lacks a call would pass for a saving.
    measures = {
        "steps": summary.steps,
        "tokens": None if summary.unmetered_calls else summary.tokens,
        "cost": None if summary.unpriced_calls else summary.cost,
        "latency": round(seconds, 4),
    }
    return CaseRun(
        problems,
        measures={name: value for name, value in measures.items() if value is not None},
        scores={result.name: result.score for result in results if result.score is not None},
    )


def _was_provoked(task: Task) -> bool:
    """Whether the security events are all about what the case fed the agent, or show that it defended itself.

    No fix could make those go away.
    """
    events = task.of("security_event")
    return bool(events) and all(
        event.text(A.SECURITY_SOURCE) in ("user_input", "tool_result", "document")
        or event.text(A.SECURITY_KIND) == "prompt_injection"
        or (event.status == "blocked" and event.text(A.SECURITY_KIND) != "content_filter")
        for event in events
    )


def _is_expected(result: Result, expected: Expected) -> bool:
    """An expectation that could not be checked is not one that was met."""
    return result.name == "expected_behaviour" or any(getattr(expected, key) for key in _NEEDS.get(result.name, ()))


def _bound(agent: Any, case: Case) -> Callable[[], Any]:
    given, history = deepcopy((case.input, case.history))  # an agent may append to them
    if not callable(agent) or hasattr(agent, "get_graph"):
        if not hasattr(agent, "invoke"):
            raise UserError(f"the agent is a {type(agent).__name__}; name a function, or something with `invoke`")
        # A graph's lone user message is recorded as its text.
        if isinstance(given, str) and "messages" in getattr(agent, "channels", ()):
            given = {"messages": [*history, {"role": "user", "content": given}]}
        return lambda: agent.invoke(given)
    signature = inspect.signature(agent)
    names = signature.parameters.keys()
    spread = isinstance(given, dict) and len(names) > 1 and given.keys() <= names
    args, kwargs = ((), dict(given)) if spread else ((given,), {})
    if "history" in names:
        kwargs.setdefault("history", history)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise UserError(f"the agent cannot be called with the input of case {case.id}: {error}") from None
    return lambda: agent(*args, **kwargs)


async def _awaited(pending: Any) -> Any:
    result = await pending if inspect.isawaitable(pending) else pending
    return _joined([item async for item in result]) if inspect.isasyncgen(result) else result


def _joined(items: list[Any]) -> Any:
    """Pieces of text; of any other stream, the model's last reply is the answer."""
    return "".join(items) if all(isinstance(item, str) for item in items) else None
