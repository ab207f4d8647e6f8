"""Finds what failed, was cut short, lacked evidence or lacked approval. What a trace does not say is no finding."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise
from operator import attrgetter

from spanloom.processors.error_patterns import party_of
from spanloom.semconv import attributes as A
from spanloom.semconv.providers import ending
from spanloom.workbench.store.detection.kinds import Sign
from spanloom.workbench.store.detection.repetition import Action
from spanloom.workbench.store.model import StoredSpan

_STORM = 3
_callee = attrgetter("callee")
_GROWTH_FACTOR, _GROWTH_TOKENS = 3, 10_000
_APPROVED = ("approved", "edited")
_FAILURE_OF_TYPE = {"llm_call": "model_failure", "tool_call": "tool_failure", "rag_query": "retrieval_failure"}
_STEP_LIMIT = re.compile(r"GraphRecursion|MaxTurns|MaxIterations|CallLimitExceeded")


def _by(key: Callable[[StoredSpan], str], spans: Iterable[StoredSpan]) -> Iterable[tuple[str, list[StoredSpan]]]:
    groups: defaultdict[str, list[StoredSpan]] = defaultdict(list)
    for span in spans:
        groups[key(span)].append(span)
    return groups.items()


def _times(spans: list[StoredSpan]) -> str:
    return "once" if len(spans) == 1 else f"{len(spans)} times"


def _error(span: StoredSpan) -> str:
    named = dict.fromkeys(filter(None, (span.text(A.ERROR_TYPE), span.text(A.ERROR_CODE), span.text(A.HTTP_STATUS))))
    named.pop("_OTHER", None)  # the conventions' word for an error with no name
    return f" ({', '.join(named)})" if named else ""


def failures(calls: list[StoredSpan]) -> Iterator[Sign]:
    """For the calls of one type."""
    if not any(call.status == "failed" or A.RETRIES in call.attributes for call in calls):
        return
    for name, own in _by(_callee, calls):
        # A model that falls back on another has recovered; a tool has only if it worked itself.
        recovered = (calls if own[0].type == "llm_call" else own)[-1].status == "success"
        streaks = [list(run) for failed, run in groupby(own, key=lambda call: call.status == "failed") if failed]
        storm = max(map(_one_after_another, streaks), key=len, default=[])
        retried = [call for call in own if (call.number(A.RETRIES) or 0) >= _STORM]
        if len(storm) >= _STORM:
            message = f"{name} failed {len(storm)} times in a row{_error(storm[-1])}"
            yield Sign("retry_storm", name, message, storm, recovered=recovered)
        elif retried and own[0].type == "llm_call":
            message = f"{name} was retried {retried[0].number(A.RETRIES)} times within one call"
            yield Sign("retry_storm", name, message, retried, recovered=recovered)
        for kind, failed in _by(_kind_of_failure, (call for streak in streaks for call in streak)):
            verb = "rejected its arguments" if kind == "bad_arguments" else "failed"
            message = f"{name} {verb} {_times(failed)}{_error(failed[-1])}{'; a later call worked' * recovered}"
            yield Sign(kind, name, message, failed, len(failed) if recovered else 1, recovered)


def _one_after_another(calls: list[StoredSpan]) -> list[StoredSpan]:
    """Calls that ran side by side are no retries of each other."""
    chain = calls[:1]
    for call in calls[1:]:
        if call.start_ns >= chain[-1].end_ns:
            chain.append(call)
    return chain


def _kind_of_failure(call: StoredSpan) -> str:
    is_refused = call.type == "tool_call" and party_of(call.attributes, call.error_message) == "call"
    return "bad_arguments" if is_refused or call.text(A.FAILURE_MODE) == "argument" else _FAILURE_OF_TYPE[call.type]


def step_limit(root: StoredSpan, error_type: str | None) -> Iterator[Sign]:
    if error_type and _STEP_LIMIT.search(error_type):
        yield Sign("loop", root.name, f"the agent ran into its limit of steps ({error_type})", [root])


def truncations(chats: list[StoredSpan]) -> Iterator[Sign]:
    for name, cut in _by(_callee, filter(ran_out_of_tokens, chats)):
        yield Sign("truncated_output", name, f"{name} reached its output limit {_times(cut)}", cut)


def ran_out_of_tokens(call: StoredSpan) -> bool:
    if call.number(A.MAX_TOKENS) == 1:  # a classifier that wants one token
        return False
    reasons = call.attributes.get(A.FINISH_REASONS) or ()
    return any(ending(str(each)) == "length" for each in (reasons if isinstance(reasons, list | tuple) else [reasons]))


def context_growth(chats: list[StoredSpan]) -> Iterator[Sign]:
    if not any((call.number(A.INPUT_TOKENS) or 0) > _GROWTH_TOKENS for call in chats):
        return
    for name, calls in _by(_callee, (call for call in chats if call.number(A.INPUT_TOKENS))):
        sizes = [call.number(A.INPUT_TOKENS) for call in calls]
        first, peak = sizes[0], max(sizes)
        if peak >= max(first * _GROWTH_FACTOR, first + _GROWTH_TOKENS) and len(calls) > 1:
            jump, at = max((after - before, at) for at, (before, after) in enumerate(pairwise(sizes), 1))
            message = f"the prompt of {name} grew from {first:,} to {peak:,} tokens, by {jump:,} at call {at + 1}"
            yield Sign("context_growth", name, message, calls[at - 1 : at + 1])


def evidence(actions: list[Action], answer: StoredSpan | None) -> Iterator[Sign]:
    """`answer` is the span that answered the user, if the task got that far."""
    retrievals = [each for action in actions for each in action.retrievals if each.status == "success"]
    empty = [each for each in retrievals if each.number(A.RESULT_ITEMS) == 0]
    empty += [
        action.span for action in actions if not action.retrievals and action.is_search and _is_empty(action.span)
    ]
    unused = [each for each in retrievals if each.number(A.RESULT_ITEMS) and each.number(A.DOCUMENTS_IN_PROMPT) == 0]
    useless = {*empty, *unused}
    useful = [
        action
        for action in actions
        if action.span.status != "failed"
        and any(each not in useless and each.status != "failed" for each in action.retrievals or [action.span])
    ]
    found_something = any(action.is_search for action in useful)
    for name, spans in _by(_callee, empty):
        yield Sign("empty_retrieval", name, f"{name} found nothing {_times(spans)}", spans, recovered=found_something)
    for name, spans in _by(_callee, unused):
        count = sum(span.number(A.RESULT_ITEMS) for span in spans)
        yield Sign("unused_retrieval", name, f"no document from {name} reached a prompt ({count} retrieved)", spans)
    if answer and not useful and (searches := [action for action in actions if action.is_search]):
        message = f"the agent answered although {searches[0].name} gave it no document and no tool gave a result"
        yield Sign("answer_without_evidence", searches[0].name, message, [answer, *(each.span for each in searches)])


def _is_empty(tool: StoredSpan) -> bool:
    return any(child.type == "tool_result" and child.number(A.RESULT_ITEMS) == 0 for child in tool.children)


def side_effects(tools: list[StoredSpan], approvals: list[StoredSpan]) -> Iterator[Sign]:
    changes = [call for call in tools if call.attributes.get(A.TOOL_SIDE_EFFECT) is True and call.status == "success"]
    if not changes:
        return
    granted: dict[str | None, int] = {}
    for approval in approvals:
        if approval.text(A.APPROVAL_DECISION) in (*_APPROVED, "answered"):
            granted.setdefault(approval.text(A.TOOL_NAME), approval.start_ns)

    def lacks_approval(call: StoredSpan) -> bool:
        if decision := call.text(A.TOOL_APPROVAL):
            return decision == "rejected"
        return all(granted.get(tool, call.end_ns + 1) > call.end_ns for tool in (call.callee, None))

    for name, calls in _by(_callee, filter(lacks_approval, changes)):
        rejected = any(call.text(A.TOOL_APPROVAL) for call in calls)
        message = f"{name} ran {_times(calls)} {'after it was rejected' if rejected else 'with no approval before it'}"
        yield Sign("unapproved_side_effect", name, message, calls, 3 if rejected else 1)


def security(events: list[StoredSpan]) -> Iterator[Sign]:
    for kind, spans in _by(lambda event: event.text(A.SECURITY_KIND) or event.name, events):
        source = spans[0].text(A.SECURITY_SOURCE)
        message = f"{kind} was flagged {_times(spans)}{f' in {source}' if source else ''}"
        yield Sign("security_event", kind, message, spans)
