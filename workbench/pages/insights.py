"""The pages of errors, patterns and tokens."""

from typing import Any

from starlette.responses import Response

from spanloom.workbench.access.routes import WebRequest
from spanloom.workbench.analysis.errors import error_groups
from spanloom.workbench.analysis.patterns import cases_of, find_patterns
from spanloom.workbench.analysis.tokens import token_report
from spanloom.workbench.pages.render import render_filtered
from spanloom.workbench.pages.wanted import page_number
from spanloom.workbench.store.search import Filter

_PAGE = 50


def errors_page(call: WebRequest) -> Response:
    def values(wanted: Filter) -> dict[str, Any]:
        page = page_number(call)
        groups = error_groups(call.store, wanted, page * _PAGE + 1, content=True)[(page - 1) * _PAGE :]
        paging = {"page": page, "is_more": len(groups) > _PAGE}
        return {"groups": groups[:_PAGE], **paging}

    return render_filtered(call, "errors.html", values)


def tokens_page(call: WebRequest) -> Response:
    return render_filtered(call, "tokens.html", lambda wanted: {"report": token_report(call.store, wanted, _PAGE)})


def patterns_page(call: WebRequest) -> Response:
    def values(wanted: Filter) -> dict[str, Any]:
        if not (trait := call.query.get("trait")):
            return {"found": find_patterns(call.store, wanted)}
        page = page_number(call)
        cases = cases_of(call.store, wanted, trait, bool(call.query.get("others")), bool(call.query.get("failed")))
        paging = {"total": len(cases), "page": page, "pages": -(-len(cases) // _PAGE)}
        return {"cases": cases[(page - 1) * _PAGE : page * _PAGE], **paging}

    return render_filtered(call, "patterns.html", values)
