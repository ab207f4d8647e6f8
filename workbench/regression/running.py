"""Runs the agent on one case, and scores the run from its spans."""

import asyncio
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.context import Context

from spanloom import policy
from spanloom.api.span import Span
from spanloom.core.errors import UserError
from spanloom.instrumentation import driver
from spanloom.instrumentation.graphs.state import task_output
from spanloom.processors import redaction
from spanloom.testing import CapturedSpans, capture_spans
from spanloom.workbench.datasets.cases import Case
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.evaluation.scores import FAIL, Result
from spanloom.workbench.regression.replay import MissingRecording, Player, Rules, replaying, tools
from spanloom.workbench.store.model import Task, tree
from spanloom.workbench.store.summarize import summarize

Evaluate = Callable[[Task, Expected], list[Result]]
_CAPTURE_ALL = {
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
class Run:
    problems: list[str] = field(default_factory=list)
    refused: bool = False  # replay stopped it, so it says nothing of the agent
    measures: dict[str, float] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        return not self.problems


@contextmanager
def capturing() -> Iterator[CapturedSpans]:
    if policy.current().forbids_content:
        raise UserError("the policy file cannot be used, so content cannot be redacted; see `spanloom doctor`")
    with capture_spans(**_CAPTURE_ALL) as spans:
        yield spans


def run_case(agent: Any, case: Case, rules: Rules, evaluate: Evaluate, spans: CapturedSpans) -> Run:
    call = _bound(agent, case)
    player, problems = Player(case.recorded, rules), []
    spans.clear()
    started = time.perf_counter()
    # A trace of its own, whatever span a test has open.
    with driver.Attached(Context()), replaying(player):
        fields: dict[str, Any] = {"operation": "invoke_agent", "step_kind": "task"}
        root = Span(f"regress {case.id}", "agent_step", case.input, **fields)
        try:
            with root:
                tools.require_decorated(player)
                root.output_snapshot = _answer(call())
        except (Exception, SystemExit, MissingRecording, BaseExceptionGroup, asyncio.CancelledError) as error:
            problems.append(redaction.current().text(f"the agent raised {type(error).__name__}: {error}")[:1000])
    seconds = time.perf_counter() - started
    if player.refusals:
        return Run(list(dict.fromkeys(player.refusals)), refused=True)
    records = [record for record in spans.all() if f"{record.trace_id:032x}" == root.trace_id]
    if not records:
        raise UserError("the run left no spans; unset OTEL_TRACES_SAMPLER, so that every trace is kept")
    return _scored(summarize(tree(records))[0], case, evaluate, problems, seconds)


def _scored(task: Task, case: Case, evaluate: Evaluate, problems: list[str], seconds: float) -> Run:
    summary = task.summary
    if summary.status == "failed" and not problems:
        problems.append(f"the task failed ({summary.outcome or summary.error_type})")
    results = evaluate(task, case.expected)
    for result in results:
        name = f"{result.name} (by a model)" if result.source == "model" else result.name
        if result.label == FAIL:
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
    return Run(
        problems,
        measures={name: value for name, value in measures.items() if value is not None},
        scores={result.name: result.score for result in results if result.score is not None},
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


def _answer(returned: Any) -> Any:
    if inspect.isawaitable(returned) or inspect.isasyncgen(returned):
        returned = asyncio.run(_awaited(returned))
    if inspect.isgenerator(returned):
        returned = _joined(list(returned))
    return task_output(getattr(returned, "final_output", returned))


async def _awaited(pending: Any) -> Any:
    result = await pending if inspect.isawaitable(pending) else pending
    return _joined([item async for item in result]) if inspect.isasyncgen(result) else result


def _joined(items: list[Any]) -> Any:
    """Pieces of text; of any other stream, the model's last reply is the answer."""
    return "".join(items) if all(isinstance(item, str) for item in items) else None
