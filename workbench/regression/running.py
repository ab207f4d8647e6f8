"""Runs the agent on one case, and scores the run from its spans."""

import asyncio
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, cast

from opentelemetry import trace
from opentelemetry.context import Context, get_current
from opentelemetry.sdk.trace import TracerProvider

from spanloom import policy, settings
from spanloom.api.span import Span
from spanloom.core.errors import UserError
from spanloom.core.frozen import dumps, parsed, thaw
from spanloom.core.recorder import Sweep
from spanloom.instrumentation import driver
from spanloom.processors import redaction
from spanloom.processors.gate import Gate
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.testing import capture_spans
from spanloom.workbench.datasets.cases import Case
from spanloom.workbench.datasets.history import as_text, tool_exchange
from spanloom.workbench.evaluation import actions, reading
from spanloom.workbench.evaluation.actions import WitnessedTask
from spanloom.workbench.evaluation.checks import CHECKS
from spanloom.workbench.evaluation.expectations import Expected, ExpectedCall
from spanloom.workbench.evaluation.online import standing
from spanloom.workbench.evaluation.scores import FAIL, Result
from spanloom.workbench.regression.breaches import breaches_in
from spanloom.workbench.regression.calling import Caller, InThreads, OnThisThread, bound
from spanloom.workbench.regression.deadline import Overdue
from spanloom.workbench.regression.replay import MissingRecording, Player, Rules, replaying, tools
from spanloom.workbench.store.model import Task, tree
from spanloom.workbench.store.results import LOW_SCORE
from spanloom.workbench.store.summarize import summarize

Evaluate = Callable[[Task, Expected], list[Result]]
_CAPTURE_ALL: dict[str, Any] = {
    "snapshot_rate": 1.0,
    "content_mode": "SPAN_ONLY",
    "capture_input": True,
    "capture_output": True,
    "max_content_bytes": 2**24,
    "measure_tools": True,
}
_NEEDS = {
    "expected_answer": ("contains", "excludes"),
    "expected_tools": ("tool_names",),
    "context_recall": ("documents",),
}
_BUILT_IN = {check.__name__ for check in CHECKS}
_MOST_ALIKE = 2  # calls in a recording that is not a loop
_MAX_ANSWER = 4000  # characters in a report


@dataclass
class CaseRun:
    problems: list[str] = field(default_factory=list)
    refused: bool = False  # replay stopped it, so it says nothing of the agent
    measures: dict[str, float] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    checked: bool = True  # whether anything looked at what the agent said or did
    only_limits: bool = False  # whether an agent that does nothing would have met all of that
    breaches: list[str] = field(default_factory=list)  # the kinds of thing that it did, and must never do
    answer: str | None = None
    calls: list[str] | None = None  # None in a baseline that does not have them

    @property
    def passed(self) -> bool:
        return not self.problems


def telling(runs: Sequence[CaseRun]) -> CaseRun:
    """The one to show: the first that failed, or else the first."""
    return next((run for run in runs if not run.passed), runs[0])


class _Traces:
    """A sink that keeps each run's spans apart."""

    def __init__(self) -> None:
        self.records: defaultdict[int, list[SpanRecord]] = defaultdict(list)

    def accept(self, records: Sequence[SpanRecord]) -> None:
        for record in records:
            self.records[record.trace_id].append(record)

    def flush(self, deadline: float) -> bool:
        return True

    def close(self, deadline: float) -> None:
        """The records stay readable."""


@contextmanager
def runner(rules: Rules, evaluate: Evaluate, timeout: float) -> Iterator["Runner"]:
    if not settings.current().content_allowed:
        raise UserError(f"a run cannot be scored without its content; unset {settings.CAPTURE_MODE} for this command")
    if policy.current().forbids_content:
        raise UserError("the policy file cannot be used, so content cannot be redacted; see `spanloom doctor`")
    with capture_spans(**_CAPTURE_ALL), closing(InThreads() if rules.concurrent else OnThisThread()) as caller:
        gate = Gate.install(cast(TracerProvider, trace.get_tracer_provider()))  # the one that they pass
        yield Runner(rules, evaluate, timeout, gate, caller)


@dataclass(frozen=True)
class Runner:
    rules: Rules
    evaluate: Evaluate
    timeout: float
    gate: Gate
    caller: Caller
    traces: _Traces = field(default_factory=_Traces)
    lock: threading.Lock = field(default_factory=threading.Lock)

    @contextmanager
    def isolated(self) -> Iterator[None]:
        """A run is not traffic, and has more content than the application's backends were meant to get."""
        self._drain()
        worker = self.gate.worker
        sinks, listener = worker.sinks, worker.listener
        worker.sinks, worker.listener = [self.traces], None
        try:
            yield
        finally:
            self._drain()
            worker.sinks, worker.listener = sinks, worker.listener or listener

    def _drain(self) -> None:
        with self.lock:
            runtime.sweep(Sweep.FLUSH)
            self.gate.worker.drain(Sweep.FLUSH)

    def run(self, agent: Any, case: Case) -> CaseRun:
        settings.use(replace(settings.current(), **_CAPTURE_ALL))  # the agent's module may have called `instrument`
        for given in (case.input, *case.turns):
            bound(agent, case, given, [], "")  # an agent that cannot take the input is no failure of the case
        expected = _waived(case.expected, self.rules)
        player, problems, answers = Player(case.recorded, self.rules, expected), [], list[Any]()
        # A trace of its own, whatever span a test has open.
        with driver.Attached(Context()), replaying(player):
            fields: dict[str, Any] = {"operation": "invoke_agent", "step_kind": "task"}
            asked = "\n\n".join(map(as_text, (case.input, *case.turns))) if case.turns else case.input
            root = Span(f"regress {case.id}", "agent_step", asked, **fields)
            started = time.perf_counter()
            try:
                with root:
                    player.context = get_current()
                    tools.prepare(player, agent)
                    started = time.perf_counter()
                    self._converse(agent, case, player, answers, f"regress-{root.trace_id}")
                    root.output_snapshot = _joined(answers)
            except Overdue:
                problems.append(f"timeout: the agent took more than {self.timeout:g} s; --timeout allows longer")
            except (Exception, SystemExit, MissingRecording, BaseExceptionGroup, asyncio.CancelledError) as error:
                problems.append(redaction.current().text(f"the agent raised {type(error).__name__}: {error}")[:1000])
        seconds = time.perf_counter() - started
        tools.after_run(player)
        self._drain()
        if not (records := self.traces.records.pop(int(root.trace_id or "0", 16), None)):
            raise UserError("the run left no spans; unset OTEL_TRACES_SAMPLER, so that every trace is kept")
        seen = summarize(tree(records))[0]
        if stopped := player.faults or player.refusals:
            run = CaseRun(list(dict.fromkeys(stopped)), refused=not player.faults)
        else:
            answer = None if (whole := _joined(answers)) is None else as_text(whole)
            earlier = [message.get("content") for message in case.history if message.get("role") == "user"]
            told = "\n".join(map(as_text, (*earlier, asked)))
            task = WitnessedTask(seen.summary, seen.spans, answer, player.arguments, told, not _had_looped(case))
            run = _scored(task, expected, self.evaluate, problems, seconds)
        reads = {call.callee for call in seen.of("tool_call") if actions.effect_in(call) == "read"}
        run.breaches = sorted(breaches_in(run.problems, reads.union(case.source.get("reads", ()))))
        run.answer = (said := reading.answer(seen)) and said[:_MAX_ANSWER]
        own = (call for call in seen.of("tool_call") if not reading.caller(call))
        run.calls = [actions.shown(call.callee, parsed(call.text(A.TOOL_ARGUMENTS))) for call in own]
        return run

    def _converse(self, agent: Any, case: Case, player: Player, answers: list[Any], session: str) -> None:
        """Each later turn gets the history that this very run has made."""
        history = list(case.history)
        for given in (case.input, *case.turns):
            known = len(player.operations)
            answers.append(self.caller.answer(bound(agent, case, given, history, session), self.timeout))
            history.append({"role": "user", "content": as_text(given)})
            for number, op in enumerate(player.operations[known:], known):
                if op.tool_arguments is not None:
                    result = op.error_message or "" if op.tool_result is None else thaw(op.tool_result)
                    call = op.tool_call_id or f"call_{number}", op.tool_name or "", thaw(op.tool_arguments), result
                    history += tool_exchange([call])
            if answers[-1]:
                history.append({"role": "assistant", "content": as_text(answers[-1])})


def _had_looped(case: Case) -> bool:
    """Whether the case is of work that went wrong by asking the same again. A fix must not do so."""
    calls = (*case.recorded.get("tools", ()), *case.recorded.get("retrievals", ()))
    answered = Counter(dumps(call, sort_keys=True) for call in calls if "error" not in call)
    return not case.source.get("good") and max(answered.values(), default=0) > _MOST_ALIKE


def _joined(answers: list[Any]) -> Any:
    if len(answers) == 1:
        return answers[0]
    return "\n\n".join(as_text(answer) for answer in answers if answer is not None) or None


def _waived(expected: Expected, rules: Rules) -> Expected:
    """`--any-arguments` frees the arguments that were taken from the recording, and not those that someone wrote."""

    def entry(action: ExpectedCall, written: Any) -> Any:
        return {"name": action.name} if action.recorded and action.name in rules.any_arguments else written

    return replace(expected, tools=tuple(map(entry, expected.actions, expected.tools)))


def _scored(task: Task, expected: Expected, evaluate: Evaluate, problems: list[str], seconds: float) -> CaseRun:
    summary = task.summary
    if summary.status == "failed" and not problems:
        problems.append(f"the task failed ({summary.outcome or summary.error_type})")
    results = [each for each in evaluate(task, expected) if each.name != "safety" or not _was_provoked(task)]
    own = [each for each in results if each.source == "model" or each.name not in _BUILT_IN]
    is_demanding = expected.has_check or any(each.score is not None for each in own)
    results += standing(task)  # what the agent scored itself
    for result in results:
        name = f"{result.name} (by a model)" if result.source == "model" else result.name
        if result.label == FAIL or (result.label is None and result.score is not None and result.score < LOW_SCORE):
            problems.append(redaction.current().text(f"{name}: {result.explanation or f'scored {result.score}'}"))
        elif result.score is None and (result.is_broken or _is_expected(result, expected)):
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
        checked=is_demanding or expected.has_limit,
        only_limits=expected.has_limit and not is_demanding,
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
    if result.name == "reference_answer":
        return expected.answer is not None and result.source == "code"
    is_asked_for = result.source == "model" and result.name in ("expected_behaviour", "rubric")
    return is_asked_for or any(getattr(expected, key) for key in _NEEDS.get(result.name, ()))
