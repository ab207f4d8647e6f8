"""The pages of errors, patterns and tokens."""

from typing import Any

from starlette.responses import Response

from spanloom.workbench.access.routes import WebRequest
from spanloom.workbench.analysis.errors import error_groups
from spanloom.workbench.pages.render import render_filtered
from spanloom.workbench.pages.wanted import page_number
from spanloom.workbench.store.search import Filter

_PAGE = 50


def errors_page(call: WebRequest) -> Response:
    def values(wanted: Filter) -> dict[str, Any]:
        page = page_number(call)
        groups = error_groups(call.store, wanted, page * _PAGE + 1, content=True)[(page - 1) * _PAGE :]
        paging = {"page": page, "is_more": len(groups) > _PAGE}
        return {"groups": groups[:_PAGE], "tasks": groups or call.store.find(wanted, limit=1), **paging}

    return render_filtered(call, "errors.html", values)
