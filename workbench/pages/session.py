"""The timeline of the session that a task belongs to."""

from dataclasses import dataclass

from starlette.responses import Response

from spanloom.workbench.access.routes import WebRequest
from spanloom.workbench.pages.conversation import exchange
from spanloom.workbench.pages.render import render
from spanloom.workbench.pages.wanted import page_number
from spanloom.workbench.store.core import NotFound, Store
from spanloom.workbench.store.model import Summary
from spanloom.workbench.store.queries import conversations

_PAGE = 25


@dataclass(frozen=True)
class Entry:
    task: Summary
    idle: float | None  # seconds since the task before it ended
    question: str | None
    answer: str | None


def session_page(call: WebRequest) -> Response:
    current = call.store.locate(call.params["ref"])
    if not (conversation := conversations.of_task(call.store, current)):
        raise NotFound("this task has no session id")
    tasks = conversations.tasks_of(call.store, conversation)
    place = next((at for at, task in enumerate(tasks) if task.id == current.id), 0)
    pages = -(-len(tasks) // _PAGE)
    page = min(page_number(call), pages) if call.query.get("page") else place // _PAGE + 1
    entries = []
    for at in range((page - 1) * _PAGE, min(page * _PAGE, len(tasks))):
        task = tasks[at]
        idle = (task.start_ns - tasks[at - 1].end_ns) / 1e9 if at else None
        entries.append(Entry(task, idle, *(exchange(call.store.view(task.id)) if task.has_content else (None, None))))
    return render(call, "session.html", current=current, tasks=tasks, entries=entries, page=page, pages=pages)


def neighbours(store: Store, task: Summary) -> dict[str, Summary]:
    """The tasks before and after it in its session."""
    sides = (("Previous", False), ("Next", True)) if task.session else ()
    return {name: found for name, later in sides if (found := conversations.neighbour(store, task, later))}
