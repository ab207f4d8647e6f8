"""The search box. An id can be of several kinds at once, and each is offered."""

import re

from starlette.responses import RedirectResponse, Response

from spanloom.workbench.access.routes import WebRequest
from spanloom.workbench.listings import listed_conversations
from spanloom.workbench.pages.render import render, url
from spanloom.workbench.store.queries import conversations
from spanloom.workbench.store.search import Filter

_KINDS = ("user", "session", "trace", "workflow", "tenant", "text")
_SHOWN = 10


def find(call: WebRequest) -> Response:
    store, typed = call.store, call.query.get("q", "").strip()
    if not typed:
        return RedirectResponse("/tasks", 303)
    if re.fullmatch(r"[0-9a-fA-F]{6,32}\.\d+", typed) and store.matching(typed):
        return RedirectResponse(f"/tasks/{typed}", 303)
    kinds = [kind for kind in _KINDS if kind != "trace" or re.fullmatch("[0-9a-fA-F]{6,32}", typed)]
    filters = {kind: Filter.parse({kind: typed}) for kind in kinds}
    matches = {kind: found for kind, each in filters.items() if (found := store.page(each, "time", 1, 0)).total}
    ids = [kind for kind in matches if kind != "text"]
    # A text search finds ids and names too; it is news only if it finds more than they do.
    if (
        len(ids) == 1
        and "text" in matches
        and matches["text"][1:] == matches[ids[0]][1:]
        and not matches["text"].is_more
    ):
        del matches["text"]
    named = {
        kind: conversations.find(store, filters[kind], limit=_SHOWN) for kind in ids if kind in ("user", "session")
    }
    if len(matches) > 1:
        rows = {kind: listed_conversations(store, found) for kind, found in named.items()}
        totals = {kind: conversations.count(store, filters[kind]) for kind in named}
        return render(call, "find.html", typed=typed, matches=matches, rows=rows, totals=totals)
    kind = next(iter(matches), "text")
    if kind == "session" and len(named[kind]) == 1:
        return RedirectResponse(url("/sessions/one", id=named[kind][0].session), 303)
    if kind == "trace":
        return RedirectResponse(f"/tasks/{typed}", 303)
    return RedirectResponse(url("/sessions" if named.get(kind) else "/tasks", {kind: typed}), 303)
