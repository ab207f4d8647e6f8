"""Evaluates stored tasks: as they arrive, in the server, or on request."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, cast

import orjson

from spanloom.processors.snapshots import in_sample
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.evaluation import recording
from spanloom.workbench.evaluation.evaluators import Evaluators
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.evaluation.judge import judge
from spanloom.workbench.evaluation.judge_endpoint import JudgeEndpoint
from spanloom.workbench.evaluation.scores import Result, Source
from spanloom.workbench.foreground import foreground
from spanloom.workbench.store.core import NotFound, Store
from spanloom.workbench.store.model import Summary, Task
from spanloom.workbench.store.queries import evaluations, reviews

QUIET_SECONDS = 2.0
"""A task's last spans may come in the next batch."""
BATCH = 25  # tasks in a transaction
_JUDGE_WITHIN_NS = 86400 * 10**9  # a new judge must not spend its days on the store's history


class Evaluated(NamedTuple):
    task: Task
    results: list[Result]
    seconds: float = 0


@dataclass(frozen=True)
class Pass:
    """One kind of evaluation."""

    source: Source
    wants: Callable[[Summary], bool]
    evaluate: Callable[[Task, Expected], list[Result]]

    def run(self, store: Store, summaries: Sequence[Summary]) -> list[Evaluated]:
        done = []
        for summary in filter(self.wants, summaries):
            foreground.give_way()
            try:
                task = store.task(summary.id, content=True)
            except NotFound:  # erased since
                continue
            started = time.monotonic()
            results = self.evaluate(task, expected_of(store, task))
            done.append(Evaluated(task, results, time.monotonic() - started))
        if done:
            foreground.give_way()
            _keep(store, self.source, done)
        return done


def by_code(evaluators: Evaluators) -> Pass:
    return Pass("code", _has_arrived, evaluators)


def by_judge(endpoint: JudgeEndpoint, store: Store) -> Pass:
    def wants(summary: Summary) -> bool:
        return _has_arrived(summary) and in_sample(int(summary.trace_id, 16), endpoint.rate)

    def evaluate(task: Task, expected: Expected) -> list[Result]:
        if task.summary.has_content:
            store.audit("share", f"{task.summary.trace_id} for the judge", task.summary.owner)
        return judge(endpoint, store, task, expected)

    return Pass("model", wants, evaluate)


def _has_arrived(summary: Summary) -> bool:
    return summary.status != "pending" or summary.span_id is not None


def expected_of(store: Store, task: Task) -> Expected:
    """What the application declared, and over that what a reviewer wrote."""
    review = reviews.standing(store, task.summary.id)
    return Expected.declared_in(task) | Expected.parse(orjson.loads((review and review.expected) or "{}"))


def standing(task: Task) -> list[Result]:
    """The newest result for each name and source."""
    newest = {}
    for span in sorted(task.evaluations, key=lambda span: span.end_ns):
        name = span.text(A.EVALUATION_NAME) or span.name
        source = cast(Source, span.text(A.EVALUATION_SOURCE) or "")
        said = span.number(A.EVALUATION_SCORE), span.text(A.EVALUATION_LABEL), span.text(A.EVALUATION_EXPLANATION)
        newest[name, source] = Result(name, source, *said)
    return list(newest.values())


def skipped(store: Store, task_id: int) -> list[Result]:
    found = evaluations.skipped(store, task_id).items()
    return [Result(name, cast(Source, by), explanation=why) for by, reasons in found for name, why in reasons.items()]


def _keep(store: Store, source: Source, done: list[Evaluated]) -> None:
    with store.transaction():
        spans: defaultdict[str, list[SpanRecord]] = defaultdict(list)
        for task, results, seconds in done:
            if not (still := store.summary(task.summary.id)):
                continue
            known = {(each.name, each.source, each.score, each.label) for each in standing(task)}
            scored = [each for each in results if each.score is not None]
            news = [each for each in scored if (each.name, source, each.score, each.label) not in known]
            if not still.has_content:  # an explanation is content, and would pass for a snapshot
                news = [replace(each, explanation=None) for each in news]
            spans[task.summary.owner] += recording.spans_for(task, news, seconds)
            reasons = {each.name: each.explanation for each in results if each.score is None}
            evaluations.mark_done(store, task.summary, source, reasons)
        for owner, records in spans.items():
            recording.record(store, records, owner)


@cache
def _configured() -> Evaluators:
    return Evaluators()


def evaluate_new(store: Store) -> None:
    """The server's job for the evaluators that are code."""
    _follow(store, by_code(_configured()), BATCH)


def judge_new(store: Store) -> None:
    """The server's job for the judge. It is apart, so that a slow model holds nothing else up."""
    if endpoint := JudgeEndpoint.from_env():
        sample = by_judge(endpoint, store)

        def is_recent(summary: Summary) -> bool:
            return summary.end_ns > time.time_ns() - _JUDGE_WITHIN_NS and sample.wants(summary)

        _follow(store, replace(sample, wants=is_recent), 1)


def _follow(store: Store, kind: Pass, batch: int) -> None:
    cursor = evaluations.cursor(store, kind.source)
    while changed := store.changed(cursor, QUIET_SECONDS):
        foreground.give_way()
        due = evaluations.due(store, list(filter(kind.wants, changed)), kind.source)
        for start in range(0, len(due), batch):
            kind.run(store, due[start : start + batch])
        cursor = changed[-1].change
        evaluations.move_cursor(store, kind.source, cursor)
