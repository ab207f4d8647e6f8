"""The task list and its export."""

from collections.abc import Iterable

import orjson
from starlette.responses import Response

from spanloom.workbench.access.routes import Refusal, WebRequest
from spanloom.workbench.listings import about
from spanloom.workbench.pages.render import download, render_filtered
from spanloom.workbench.pages.wanted import page_number
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.csv_export import to_csv
from spanloom.workbench.store.listing import COLUMNS, as_row
from spanloom.workbench.store.model import Summary
from spanloom.workbench.store.queries import findings
from spanloom.workbench.store.search import Filter

_PAGE = 50
_MAX_EXPORT = 10_000


def task_list(call: WebRequest) -> Response:
    def values(wanted: Filter) -> dict[str, object]:
        page, sort = page_number(call), call.query.get("sort", "").lower() or "time"
        tasks, total, is_more = call.store.page(wanted, sort, _PAGE, (page - 1) * _PAGE)
        paging = {
            "total": total,
            "is_more": is_more,
            "page": page,
            "pages": -(-(total + is_more) // _PAGE),
            "sort": sort,
        }
        return {"tasks": tasks, "abouts": about(call.store, tasks), "gravest": gravest(call.store, tasks), **paging}

    return render_filtered(call, "tasks.html", values, is_list=True)


def gravest(store: Store, tasks: list[Summary]) -> dict[int, tuple[str, str]]:
    """The kind and subject of each task's first finding."""
    return findings.gravest(store, [task.id for task in tasks])


def tasks_as_csv(call: WebRequest) -> Response:
    return download(to_csv(_exported(call, "CSV"), COLUMNS).encode("utf-8-sig"), "tasks.csv", "text/csv")


def tasks_as_json(call: WebRequest) -> Response:
    return download(orjson.dumps(list(_exported(call, "JSON"))), "tasks.json", "application/json")


def _exported(call: WebRequest, form: str) -> Iterable[dict[str, object]]:
    tasks = call.store.find(Filter.parse(call.query), call.query.get("sort") or "time", _MAX_EXPORT + 1)
    if len(tasks) > _MAX_EXPORT:
        advice = f"narrow the filter, or run `spanloom traces --limit 0 --{form.lower()}`"
        raise Refusal(413, f"a page exports up to {_MAX_EXPORT:,} tasks; {advice}")
    call.store.audit_export(tasks, form)
    return map(as_row, tasks)
