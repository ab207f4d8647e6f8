"""The addresses of the pages."""

from pathlib import Path

from starlette.responses import Response

from spanloom.workbench.access.routes import Route
from spanloom.workbench.pages import analysis, insights, listing, search_box, session, task

_STATIC = {"style.css": "text/css", "keys.js": "text/javascript", "icon.svg": "image/svg+xml"}


def _static(name: str) -> Route:
    file = Path(__file__).parent / "static" / name
    return Route("GET", f"/static/{name}", "public", lambda _: Response(file.read_bytes(), media_type=_STATIC[name]))


_PAGES = {
    "/": analysis.overview_page,
    "/findings": analysis.findings_page,
    "/errors": insights.errors_page,
    "/patterns": insights.patterns_page,
    "/tokens": insights.tokens_page,
    "/stats": analysis.stats_page,
    "/explain": analysis.explain_page,
    "/compare": analysis.compare_page,
    "/find": search_box.find,
    "/sessions": session.session_list,
    "/sessions/one": session.session_by_id,
    "/tasks": listing.task_list,
    "/tasks.csv": listing.tasks_as_csv,
    "/tasks.json": listing.tasks_as_json,
    "/tasks/{ref}": task.task_page,
    "/tasks/{ref}/spans/{span}": task.span_details,
    "/tasks/{ref}/export": task.export,
    "/tasks/{ref}/session": session.session_page,
}
ROUTES = [
    *(Route("GET", path, "read", handler) for path, handler in _PAGES.items()),
    Route("POST", "/tasks/{ref}/share", "read", task.share),
    *map(_static, _STATIC),
]
