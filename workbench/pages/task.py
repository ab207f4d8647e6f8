"""The page of one task, the details of one span, and the ways in which a task leaves."""

from typing import Any

import orjson
from starlette.responses import RedirectResponse, Response

from spanloom.semconv import attributes as A
from spanloom.workbench.access.routes import WebRequest
from spanloom.workbench.analysis.findings import TaskFinding, findings_of
from spanloom.workbench.evaluation.exchange import exchange
from spanloom.workbench.pages import conversation, evidence, session
from spanloom.workbench.pages.json_text import as_text
from spanloom.workbench.pages.render import download, render, url
from spanloom.workbench.pages.wanted import page_number
from spanloom.workbench.pages.waterfall import row_of, subtree, waterfall
from spanloom.workbench.store.core import NotFound
from spanloom.workbench.store.listing import as_trace
from spanloom.workbench.store.model import StoredSpan, Task

_SPAN_HELPERS: dict[str, Any] = {
    "turns_in": conversation.turns_in,
    "as_text": as_text,
    "LINKS": evidence.LINKS,
}


def task_page(call: WebRequest) -> Response:
    ref, span_id = call.params["ref"], call.query.get("span", "")
    found = call.store.matching(ref)
    if len(found) > 1:
        found = [each for each in call.store.holding(ref, span_id) if each in found] or found
    if len(found) > 1:
        return RedirectResponse(url("/tasks", trace=ref.partition(".")[0]), 303)
    if not found:
        raise NotFound(f"no task has the trace id {ref}; it may not have arrived yet, or was deleted or not sampled")
    task = call.store.view(found[0].id)
    findings = findings_of(call.store, task.summary)
    return render(
        call,
        "task.html",
        task=task.summary,
        here=f"/tasks/{task.summary.ref}",
        findings=findings,
        turns=conversation.turns(task),
        lines=exchange(task),
        answer=evidence.answer(task),
        retrievals=task.of("rag_query"),
        documents=evidence.documents,
        evaluations=task.evaluations[::-1],
        ties=evidence.ties(call.store, task),
        neighbours=session.neighbours(call.store, task.summary),
        awaited=[span for span in task.of("approval") if span.status == "pending"],
        **_spans(call, task, findings),
        **_SPAN_HELPERS,
    )


def _spans(call: WebRequest, task: Task, findings: list[TaskFinding]) -> dict[str, Any]:
    by_id = {span.id: row_of(span) for span in task.spans}
    # The gravest finding of a span names it.
    flagged = {by_id[each]: finding for finding in reversed(findings) for each in finding.span_ids if each in by_id}
    troubled = {span for span in task.spans if span.status != "success"} | flagged.keys()
    top = by_id.get(call.query.get("under", ""))
    shown = subtree(task.spans, top) if top else task.spans
    asked = by_id.get(call.query.get("span", ""))
    chosen = asked or top or _first_to_see(task, findings, by_id)
    page = page_number(call) if call.query.get("page") else None
    only = troubled if call.query.get("show") == "problems" else None
    rows = waterfall(shown, page, chosen, only)
    return {"by_id": by_id, "flagged": flagged, "troubled": troubled, "top": top, "span": chosen, "waterfall": rows}


def _first_to_see(task: Task, findings: list[TaskFinding], by_id: dict[str, StoredSpan]) -> StoredSpan:
    blamed = [by_id[each] for finding in findings[:1] for each in finding.span_ids if each in by_id]
    failed = [span for span in blamed if span.status == "failed" or span.text(A.ERROR_TYPE)]
    return (failed or blamed or [task.root or task.spans[0]])[0]


def span_details(call: WebRequest) -> Response:
    """The panel beside the waterfall, for the script to swap in."""
    task = call.store.locate(call.params["ref"])
    span = call.store.view_span(task, call.params["span"])
    return render(call, "span.html", task=task, here=f"/tasks/{task.ref}", span=span, **_SPAN_HELPERS)


def export(call: WebRequest) -> Response:
    task = call.store.view(call.store.locate(call.params["ref"]).id, "export")
    body = orjson.dumps(as_trace([task], task.spans), option=orjson.OPT_INDENT_2)
    return download(body, f"{task.summary.trace_id}.json", "application/json")


def share(call: WebRequest) -> Response:
    task = call.store.locate(call.params["ref"])
    call.store.audit("share", task.trace_id, task.owner)
    return RedirectResponse(url(f"/tasks/{task.ref}", shared=1), 303)
