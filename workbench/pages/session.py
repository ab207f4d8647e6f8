"""The list of conversations, and the page of one."""

from dataclasses import dataclass

from starlette.responses import RedirectResponse, Response

from spanloom.workbench.access.routes import WebRequest
from spanloom.workbench.analysis import risk
from spanloom.workbench.evaluation.exchange import Line, exchange
from spanloom.workbench.listings import about, listed_conversations
from spanloom.workbench.pages.render import render, render_filtered, url
from spanloom.workbench.pages.wanted import page_number
from spanloom.workbench.store.core import NotFound, Store
from spanloom.workbench.store.model import Conversation, Summary
from spanloom.workbench.store.queries import conversations
from spanloom.workbench.store.search import Filter

_TASKS_A_PAGE, _CONVERSATIONS_A_PAGE = 25, 50


@dataclass(frozen=True)
class SessionEntry:
    task: Summary
    idle: float | None  # seconds since the task before it ended
    lines: list[Line]


def session_list(call: WebRequest) -> Response:
    def values(wanted: Filter) -> dict[str, object]:
        page, sort, size = page_number(call), call.query.get("sort", "").lower() or "time", _CONVERSATIONS_A_PAGE
        found = conversations.find(call.store, wanted, sort, size, (page - 1) * size)
        total = len(found) if page == 1 and len(found) < size else conversations.count(call.store, wanted)
        return {
            "rows": listed_conversations(call.store, found),
            "risk_notes": risk.notes(call.store),
            "success": conversations.success(call.store, wanted),
            **{"total": total, "page": page, "pages": -(-total // size), "sort": sort},
        }

    return render_filtered(call, "sessions.html", values)


def session_by_id(call: WebRequest) -> Response:
    session, tenant = call.query.get("id", ""), call.query.get("tenant")
    if len(conversations.named(call.store, session, tenant)) > 1:
        return RedirectResponse(url("/sessions", session=session, tenant=tenant), 303)
    return _page(call, conversations.locate(call.store, session, tenant), None)


def session_page(call: WebRequest) -> Response:
    current = call.store.locate(call.params["ref"])
    return _page(call, conversation_of(call.store, current), current)


def conversation_of(store: Store, task: Summary) -> Conversation:
    if not (conversation := conversations.of_task(store, task)):
        raise NotFound("this task has no session id")
    return conversation


def _page(call: WebRequest, conversation: Conversation, current: Summary | None) -> Response:
    store = call.store
    if not (tasks := conversations.tasks_of(store, conversation)):
        raise NotFound("this conversation has just been deleted")
    place = next((at for at, task in enumerate(tasks) if current and task.id == current.id), 0)
    pages = -(-len(tasks) // _TASKS_A_PAGE)
    page = min(page_number(call), pages) if call.query.get("page") else place // _TASKS_A_PAGE + 1
    entries = []
    for at in range((page - 1) * _TASKS_A_PAGE, min(page * _TASKS_A_PAGE, len(tasks))):
        task = tasks[at]
        idle = (task.start_ns - tasks[at - 1].end_ns) / 1e9 if at else None
        entries.append(SessionEntry(task, idle, exchange(store.view(task.id)) if task.has_content else []))
    remarks = conversations.remarks(store, conversation)
    if any(remark.comment for remark in remarks):
        store.audit("view", f"comments on the conversation of {tasks[0].trace_id}", conversation.owner)
    return render(
        call,
        "session.html",
        conversation=conversation,
        current=tasks[place],
        tasks=tasks,
        entries=entries,
        abouts=about(store, [entry.task for entry in entries], content=False),
        remarks=remarks,
        page=page,
        pages=pages,
    )


def neighbours(store: Store, task: Summary) -> dict[str, Summary]:
    """The tasks before and after it in its session."""
    sides = (("Previous", False), ("Next", True)) if task.session else ()
    return {name: found for name, later in sides if (found := conversations.neighbour(store, task, later))}
