"""Reduces a task's spans to the rows that lists and statistics read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from spanloom.processors.classify.tables import AGGREGATED
from spanloom.semconv import attributes as A
from spanloom.semconv.types import Status
from spanloom.workbench.store.grouping import Part, part_of
from spanloom.workbench.store.model import StoredSpan, Summary, Task, counted_by_type
from spanloom.workbench.store.results import Judgement, prevailing, result_of

Row = dict[str, Any]
_SEARCHED = (A.ERROR_TYPE, A.ERROR_CODE, A.INTENT, A.TOOL_NAME, A.RESPONSE_MODEL, A.SECURITY_KIND, A.EVALUATION_LABEL)
_MAX_WORDS, _MAX_LETTERS = 500, 1000
_CLOCKS_DIFFER_NS = 3600 * 10**9


def summarize(spans: list[StoredSpan]) -> tuple[Task, dict[str, list[Row]]]:
    """The task that a tree of spans makes, and its rows of `calls` and `scores`."""
    own = [span for span in spans if not span.evaluates]
    work = [span for span in own if part_of(span) >= Part.WORK] or spans
    by_type = counted_by_type(own)
    models, tools, retrievals = by_type["llm_call"], by_type["tool_call"], by_type["rag_query"]
    steps = [call for call in models if call.is_chat]
    answered = [call for call in models if call.status != "failed"]
    evaluations = [span for span in spans if span.type == "evaluation"]
    verdicts = _standing(evaluations)

    tops = _tops(work)
    root = _root(tops)
    named = root or tops[0]
    sources = [named, *steps, *work, *own]  # where to look for ids, best first
    # With no agent span, the application's own span around the calls names the task, and can fail it.
    ended = None if root else _ended_root(own, tops)
    around = (_around(tops) if part_of(named) < Part.AGENT else None) or ended
    status = root.status if root else _status_without_root(tops, bool(ended))
    broken = [around] if around and around.status == "failed" else []
    status = "failed" if broken else status
    # The span that ended last explains a failure best; a parent often only repeats what its child raised.
    failures = sorted((s for s in work if s.status == "failed"), key=lambda s: -s.end_ns) if status == "failed" else []
    failures += broken
    start_ns, end_ns = min(s.record.start_ns for s in work), max(s.record.end_ns for s in work)
    model_ns, waiting_ns = _covered(models), _covered(models + retrievals)
    input_tokens, output_tokens = (  # a hosted agent shows no model calls, only their total
        _count(models, key) if models else _count(tops, AGGREGATED[key]) for key in (A.INPUT_TOKENS, A.OUTPUT_TOKENS)
    )
    repeats = _repeats(tools, retrievals)
    scores = _scores(verdicts)
    checks = [row["label"] for row in scores if _is_check(row)]
    result, judged_by = prevailing(_judgements(verdicts, named))
    asked_for = Counter(name for call in steps or models if (name := _model(call)))
    summary = Summary(
        trace_id=f"{named.record.trace_id:032x}",
        span_id=root.id if root else None,
        start_ns=start_ns,
        end_ns=end_ns,
        seconds=(end_ns - start_ns) / 1e9,
        name=around.name if around and not root and (ended or named.type != "agent_step") else named.name,
        status=status,
        outcome=_first([*verdicts, named], A.TASK_OUTCOME),
        result=result,
        judged_by=judged_by,
        failure_mode=_first([*verdicts, named, *failures] if root else verdicts + failures, A.FAILURE_MODE),
        error_type=_first(failures, A.ERROR_TYPE),
        workflow=_id(sources, A.WORKFLOW_ID) or _first([named], A.WORKFLOW_NAME) or _first([named], A.AGENT_NAME),
        session=_session(sources),
        user=_id(sources, A.USER_ID),
        tenant=_id(sources, A.TENANT_ID),
        agent=_first(sources, A.AGENT_NAME),
        prompt_version=_id(sources, A.PROMPT_VERSION),
        agent_version=_id(sources, A.AGENT_VERSION),
        model=max(asked_for, key=asked_for.__getitem__, default=None),
        service=_id([named], "service.name"),
        environment=_id([named], "deployment.environment.name"),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        tokens=_sum((input_tokens, output_tokens)),
        cache_read_tokens=_count(models, A.CACHE_READ_TOKENS),
        cost=_total(models, A.COST),
        unmetered_calls=sum(c.number(A.INPUT_TOKENS) is None and c.number(A.OUTPUT_TOKENS) is None for c in answered),
        unpriced_calls=_unpriced(models),
        spans=len(own),
        steps=len(steps),
        model_failures=len(models) - len(answered),
        tool_calls=len(tools),
        tool_failures=sum(call.status == "failed" for call in tools),
        retrievals=len(retrievals),
        empty_retrievals=sum(query.number(A.RESULT_ITEMS) == 0 for query in retrievals),
        documents=_count(retrievals, A.RESULT_ITEMS),
        documents_in_prompt=_count(retrievals, A.DOCUMENTS_IN_PROMPT),
        documents_cited=_count(retrievals, A.DOCUMENTS_CITED),
        repeated_calls=sum(call.parent not in repeats for call in repeats),  # a search inside a repeated tool is one
        security_events=len(by_type["security_event"]),
        model_seconds=model_ns / 1e9,
        retrieval_seconds=(waiting_ns - model_ns) / 1e9,
        tool_seconds=(_covered(models + retrievals + tools) - waiting_ns) / 1e9,
        queue_seconds=_total(own, A.QUEUE_TIME),
        evaluation_seconds=_covered(evaluations) / 1e9 if evaluations else None,
        first_token_seconds=_total(steps[:1], A.TIME_TO_FIRST_TOKEN),
        lowest_score=min((r["score"] for r in scores if r["score"] is not None and not _is_check(r)), default=None),
        failed_checks=checks.count("fail") if checks else None,
    )
    return Task(summary, spans), {"calls": _calls(by_type, repeats), "scores": scores}


def labels(task: Task) -> list[str]:
    """What a text search finds where there is no content: its ids, and its names, which other tasks share."""
    summary = task.summary
    names = {summary.workflow, summary.tenant, summary.outcome, summary.prompt_version}
    for span in task.spans:
        names.add(span.name)
        names.update([span.text(key) for key in _SEARCHED if key in span.attributes])
    texts = ([summary.session, summary.user], sorted(filter(None, names))[:_MAX_WORDS])
    return [text for each in texts if (text := " ".join([word[:_MAX_LETTERS] for word in each if word]))]


def dated_ns(task: Task, dates: Mapping[int, int]) -> int:
    """When it ended, for retention, given the earlier of each span's end and arrival. No odd span can put that off."""
    own = [span for span in task.spans if not span.evaluates] or task.spans
    past = [span for span in own if span.end_ns - dates[span.record.span_id] < _CLOCKS_DIFFER_NS] or own
    median = sorted(dates[span.record.span_id] for span in past)[len(past) // 2]
    if (root := task.root) and root in past:
        is_outvoted = len(past) > 2 and not root.start_ns <= median <= root.end_ns
        return median if is_outvoted else dates[root.record.span_id]
    return median


def _tops(work: list[StoredSpan]) -> list[StoredSpan]:
    """The work that is not inside other work."""
    members, inside = set(work), set()
    stack = [child for span in work for child in span.children]
    while stack:
        inside.add(span := stack.pop())
        if span not in members:
            stack += span.children
    return [span for span in work if span not in inside]


def _root(tops: list[StoredSpan]) -> StoredSpan | None:
    marked = [span for span in tops if part_of(span) == Part.TASK]
    agents = marked or [span for span in tops if part_of(span) == Part.AGENT]
    agents = [span for span in agents if not _lacks_ancestor(span)] or agents  # the others hang from a lost span
    if len(agents) == 1 and (marked or len(tops) == 1 or not _lacks_ancestor(agents[0])):
        return agents[0]
    if len(tops) == 1 and (tops[0].type == "llm_call" or not _lacks_ancestor(tops[0])):
        return tops[0]
    return None


def _around(tops: list[StoredSpan]) -> StoredSpan | None:
    """The nearest span that they are all inside."""
    above, span = set(), tops[0].parent
    while span:
        above.add(span)
        span = span.parent
    span = tops[-1].parent  # in depth-first order, what holds the first and the last holds the rest
    while span and span not in above:
        span = span.parent
    return span


def _lacks_ancestor(span: StoredSpan) -> bool:
    while span.parent:
        span = span.parent
    return not span.record.is_local_root


def _ended_root(spans: list[StoredSpan], tops: list[StoredSpan]) -> StoredSpan | None:
    """The trace's root, if it outlasted work that a lost span cuts off from it."""
    if not _lacks_ancestor(tops[-1]):
        return None
    end_ns, work = max(span.end_ns for span in tops), set(tops)
    roots = (span for span in spans if span.record.is_local_root and not span.parent and span not in work)
    return next((span for span in roots if span.end_ns >= end_ns), None)


def _status_without_root(tops: list[StoredSpan], ended: bool) -> Status:
    if any(span.type == "error" for span in tops):
        return "failed"
    if not ended and any(span.type != "llm_call" for span in tops) and _lacks_ancestor(tops[-1]):
        return "pending"  # the span that says how it ended is sent last
    return max(tops, key=lambda span: span.end_ns).status


def _first(spans: Iterable[StoredSpan], key: str) -> str | None:
    for span in spans:
        if key in span.attributes and (text := span.text(key)):
            return text
    return None


def _id(spans: Sequence[StoredSpan], key: str) -> str | None:
    declared = spans[0].record.resource.get(key)
    return _first(spans, key) or (declared if isinstance(declared, str) else None)


def _session(spans: Sequence[StoredSpan]) -> str | None:
    """One that was given comes before one that the SDK inferred."""
    given = [span for span in spans if A.SESSION_INFERRED not in span.attributes] or spans
    return _id(given, A.SESSION_ID) or _first(spans, A.CONVERSATION_ID) or _first(spans, A.SESSION_ID)


def _sum(values: Iterable[Any]) -> Any:
    known = [value for value in values if value is not None and value >= 0]
    return sum(known) if known else None


def _total(spans: Iterable[StoredSpan], key: str) -> Any:
    return _sum([span.number(key) for span in spans if key in span.attributes])


def _count(spans: Iterable[StoredSpan], key: str) -> Any:
    """A whole number, though a sender may write it as 12.0."""
    return None if (total := _total(spans, key)) is None else round(total)


def _unpriced(calls: Iterable[StoredSpan]) -> int:
    answered = (call for call in calls if call.status != "failed")
    return sum(call.number(A.COST) is None or call.attributes.get(A.COST_PARTIAL) is True for call in answered)


def _covered(spans: Iterable[StoredSpan]) -> int:
    """Nanoseconds in which at least one of the spans was open."""
    total = reached = 0
    for start, end in sorted([(span.record.start_ns, span.record.end_ns) for span in spans]):
        if end > reached:
            total += end - max(start, reached)
            reached = end
    return total


def _model(call: StoredSpan) -> str | None:
    return call.text(A.REQUEST_MODEL) or call.text(A.RESPONSE_MODEL)


def _repeats(*kinds: list[StoredSpan]) -> set[StoredSpan]:
    """Calls that ask what an earlier one had already been answered. A retry after a failure is not one."""
    repeats = set()
    for calls in kinds:
        answered = set()
        for call in calls:
            if fingerprint := call.text(A.FINGERPRINT):
                question = (call.name, fingerprint)
                if question in answered:
                    repeats.add(call)
                elif call.status == "success":
                    answered.add(question)
    return repeats


def _calls(by_type: defaultdict[str, list[StoredSpan]], repeats: set[StoredSpan]) -> list[Row]:
    groups: defaultdict[tuple[str, str, str], list[StoredSpan]] = defaultdict(list)
    for call in by_type["llm_call"]:
        groups["model", call.callee, call.text(A.RESPONSE_MODEL) or ""].append(call)
    for call in by_type["tool_call"]:
        groups["tool", call.callee, call.text(A.TOOL_VERSION) or ""].append(call)
    for call in by_type["rag_query"]:
        groups["retrieval", call.callee, ""].append(call)
    for event in by_type["security_event"]:
        groups["security", event.text(A.SECURITY_KIND) or event.name, event.text(A.SECURITY_RULE) or ""].append(event)
    rows = []
    for (kind, name, version), calls in groups.items():
        metered = calls if kind == "model" else ()
        durations = [round(call.record.seconds, 6) for call in calls]
        rows.append(
            {
                "kind": kind,
                "name": name,
                "version": version,
                "calls": len(calls),
                "failures": sum(call.status == "failed" for call in calls),
                "repeats": len(repeats.intersection(calls)),
                "input_tokens": _count(metered, A.INPUT_TOKENS),
                "output_tokens": _count(metered, A.OUTPUT_TOKENS),
                "cache_read_tokens": _count(metered, A.CACHE_READ_TOKENS),
                "cost": _total(metered, A.COST),
                "unpriced_calls": _unpriced(metered),
                "result_size": _sum(_result_size(call) for call in calls) if kind == "tool" else None,
                "seconds": sum(durations),
                "durations": str(durations),
            }
        )
    return rows


def _result_size(call: StoredSpan) -> Any:
    results = [child for child in call.children if child.type == "tool_result"]
    return _count(results or [call], A.RESULT_SIZE)


def _is_check(row: Row) -> bool:
    """Its label counts, not its number: a check that passed may measure low, as in citing one document of five."""
    return row["source"] == "code" and row["label"] is not None


def _question(verdict: StoredSpan) -> tuple[str, str]:
    return verdict.text(A.EVALUATION_NAME) or verdict.name, verdict.text(A.EVALUATION_SOURCE) or ""


def _standing(evaluations: list[StoredSpan]) -> list[StoredSpan]:
    """The newest verdict of each name and source on each span: people's first, then the newest first."""
    newest = {(_question(span), span.record.parent_id): span for span in sorted(evaluations, key=lambda s: s.end_ns)}
    return sorted(newest.values(), key=lambda span: (span.text(A.EVALUATION_SOURCE) != "human", -span.end_ns))


def _judgements(standing: list[StoredSpan], named: StoredSpan) -> Iterator[Judgement]:
    for verdict in standing:
        said = verdict.number(A.EVALUATION_SCORE), verdict.text(A.EVALUATION_LABEL), verdict.text(A.TASK_OUTCOME)
        if result := result_of(*said):
            yield Judgement(result, _question(verdict)[1])
    # What `task_outcome()` declared stands until another outcome is posted. It is a success unless it says otherwise.
    if (declared := named.text(A.TASK_OUTCOME)) and not _first(standing, A.TASK_OUTCOME):
        if named.text(A.ERROR_TYPE) == "outcome" or result_of(None, None, declared) == "failure":
            yield Judgement("failure", "application")
        elif named.status == "success":
            yield Judgement("success", "application")


def _scores(standing: list[StoredSpan]) -> list[Row]:
    """One row for each name and source. Verdicts on several spans are averaged."""
    by_question: defaultdict[tuple[str, str], list[StoredSpan]] = defaultdict(list)
    for verdict in standing:
        by_question[_question(verdict)].append(verdict)
    rows = []
    for (name, source), verdicts in by_question.items():
        scored = [verdict for verdict in verdicts if verdict.number(A.EVALUATION_SCORE) is not None]
        scored.sort(key=lambda verdict: verdict.number(A.EVALUATION_SCORE))
        score = fmean(verdict.number(A.EVALUATION_SCORE) for verdict in scored) if scored else None
        label = _first(scored + verdicts, A.EVALUATION_LABEL)
        rows.append({"name": name, "source": source, "score": score, "label": label})
    return rows
