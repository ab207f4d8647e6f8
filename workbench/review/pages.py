"""The queue, and the page on which a task is reviewed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from starlette.responses import RedirectResponse, Response

from spanloom.core.errors import UserError
from spanloom.core.frozen import dumps, parsed
from spanloom.workbench.access.routes import WebRequest
from spanloom.workbench.analysis import risk
from spanloom.workbench.analysis.findings import findings_of
from spanloom.workbench.datasets import collection
from spanloom.workbench.datasets.extraction import withheld
from spanloom.workbench.datasets.history import as_text
from spanloom.workbench.evaluation import online, reading
from spanloom.workbench.evaluation.expectations import LISTS, Expected, as_typed
from spanloom.workbench.evaluation.seals import sealed_text
from spanloom.workbench.listings import about
from spanloom.workbench.pages.conversation import turns
from spanloom.workbench.pages.render import render, url
from spanloom.workbench.pages.session import conversation_of
from spanloom.workbench.review import labels, queue
from spanloom.workbench.store.connection import StoreError
from spanloom.workbench.store.core import EVERYTHING, NotFound
from spanloom.workbench.store.model import Summary
from spanloom.workbench.store.queries import reviews
from spanloom.workbench.store.queries.cases import likeliest_dataset

_PAGE = 50
_FINDINGS = 5
_FIELDS = ("label", "mode", "revision", "behaviour", "answer", *LISTS, "in_order", "max_calls", "max_steps")
_FIELDS += ("add", "dataset", "offered")


def show_queue(call: WebRequest) -> Response:
    reviewed, typed = "reviewed" in call.query, call.query.get("page", "")
    total = reviews.count(call.store, EVERYTHING, reviewed)
    pages = max(1, -(-total // _PAGE))
    page = min(max(int(typed), 1), pages) if typed.isdecimal() and len(typed) < 10 else 1
    entries = queue.entries(call.store, reviewed=reviewed, limit=_PAGE, offset=(page - 1) * _PAGE)
    abouts = about(call.store, [entry.summary for entry in entries])
    values = {"entries": entries, "total": total, "reviewed": reviewed, "page": page, "pages": pages}
    return render(
        call, "queue.html", 200, **values, abouts=abouts, risk_notes=risk.notes(call.store), saved=_saved(call)
    )


def show_task(call: WebRequest) -> Response:
    summary = call.store.locate(call.params["ref"])
    review = labels.current(call.store, summary.id)
    form: dict[str, Any] = {"label": review.label, "mode": review.failure_mode, "revision": review.revision}
    form |= _typed(review.expected)
    form["dataset"], form["add"] = likeliest_dataset(call.store, summary) or ("regressions", False)
    form["offered"] = form["dataset"]
    if draft := parsed(reviews.draft(call.store, summary.id)):
        form = draft | {"is_draft": True}
    return _task_page(call, summary, form)


def _typed(expected: Expected) -> dict[str, Any]:
    """As the form's fields hold it."""
    form: dict[str, Any] = {name: "\n".join(map(as_typed, getattr(expected, name))) for name in LISTS}
    form["max_calls"] = "\n".join(f"{name}={most}" for name, most in expected.max_calls.items())
    form["answer"] = None if expected.answer is None else as_text(expected.answer)
    return form | {"behaviour": expected.behaviour, "max_steps": expected.max_steps, "in_order": expected.in_order}


def save_draft(call: WebRequest) -> Response:
    summary, form = call.store.locate(call.params["ref"]), call.form
    typed = {name: sealed_text(form[name]) for name in _FIELDS if name in form}
    with call.store.transaction():
        # The last draft may arrive after the review that it became.
        if "discard" in form or not _is_saved(call, summary):
            reviews.keep_draft(call.store, summary.id, None if "discard" in form else dumps(typed).decode())
    return RedirectResponse(f"/review/{summary.ref}", 303) if "discard" in form else Response(status_code=204)


def _is_saved(call: WebRequest, summary: Summary) -> bool:
    """Whether this reviewer has just saved this very form, as with a double click."""
    try:
        review = _review(call.form)
    except UserError:
        return False
    again = replace(review, expected=review.expected.sealed(), reviewer=call.store.actor, revision=review.revision + 1)
    return labels.current(call.store, summary.id) == again


def save_review(call: WebRequest) -> Response:
    summary, form = call.store.locate(call.params["ref"]), call.form
    named = form.get("dataset", "").strip()
    dataset = named if form.get("add") or (named and named != form.get("offered", named)) else None
    following = reviews.next_waiting(call.store, summary)  # a review takes away the risk that gave it its place
    try:
        if dataset == "":
            raise UserError("name the dataset")
        with call.store.transaction():
            if not _is_saved(call, summary):
                labels.save(call.store, summary, _review(form), dataset)
            elif dataset:
                collection.add(call.store, dataset, summary)
            reviews.keep_draft(call.store, summary.id, None)
    except (StoreError, NotFound):
        raise
    except labels.Conflict as conflict:
        # Having been shown the other review, this reviewer may replace it.
        seen = {"revision": labels.current(call.store, summary.id).revision}
        problem = f"Not saved: {conflict}. Their review is shown below; save again to replace it."
        return _task_page(call, summary, form | seen, problem, 409)
    except UserError as error:
        return _task_page(call, summary, form, f"Not saved: {error}.", 400)
    return RedirectResponse(url(f"/review/{following.ref}" if following else "/review", saved=summary.ref), 303)


def label_conversation(call: WebRequest) -> Response:
    with call.store.transaction():
        task, form = call.store.locate(call.params["ref"]), call.form
        labels.save_conversation(
            call.store, conversation_of(call.store, task), form.get("label", ""), form.get("comment", "")
        )
    return RedirectResponse(f"/tasks/{task.ref}/session", 303)


def _review(form: Mapping[str, Any]) -> labels.Review:
    expected: dict[str, Any] = {name: form.get(name, "").splitlines() for name in (*LISTS, "max_calls")}
    expected |= {"answer": parsed(form.get("answer", "")), "in_order": bool(form.get("in_order")) or None}
    expected |= {"behaviour": form.get("behaviour", "").replace("\r\n", "\n"), "max_steps": _whole(form, "max_steps")}
    revision = _whole(form, "revision") or 0
    return labels.Review(form.get("label", ""), form.get("mode") or None, Expected.parse(expected), revision=revision)


def _whole(form: Mapping[str, str], name: str) -> int | None:
    if (text := form.get(name, "").strip()) and not (text.isdecimal() and len(text) < 10):
        raise UserError(f"{name.replace('_', ' ')} must be a whole number")
    return int(text) if text else None


def _task_page(
    call: WebRequest, summary: Summary, form: Mapping[str, Any], problem: str | None = None, status: int = 200
) -> Response:
    task = call.store.view(summary.id)
    results = [each for each in online.standing(task) if (each.name, each.source) != ("review", "human")]
    scored = {(each.name, each.source) for each in results}
    return render(
        call,
        "review.html",
        status,
        entry=queue.entry(call.store, summary),
        revisions=[(each, when, _typed(each.expected)) for each, when in labels.history(call.store, summary.id)],
        turns=turns(task),
        findings=findings_of(call.store, summary)[:_FINDINGS],
        can_be_case=reading.question(task) is not None,
        results=sorted(results, key=lambda each: (each.label != "fail", each.name)),
        skipped=[each for each in online.skipped(call.store, summary.id) if (each.name, each.source) not in scored],
        datasets=sorted({each.name for each in collection.listing(call.store)}),
        following=reviews.next_waiting(call.store, summary),
        form={name: value for name, value in form.items() if value is not None},
        lists=LISTS,
        problem=problem,
        saved=_saved(call),
    )


def _saved(call: WebRequest) -> dict[str, Any] | None:
    """What became of the task that was reviewed just before."""
    if not (ref := call.query.get("saved")) or len(found := call.store.matching(ref)) != 1:
        return None
    cases = collection.cases_of(call.store, found[0])
    gaps = {(name, each["name"]) for name, case in cases.items() for each in withheld(case.recorded)}
    return {"task": found[0], "datasets": list(cases), "gaps": sorted(gaps)}
