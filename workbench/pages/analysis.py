"""The pages about many tasks: overview, findings, stats, explain and compare."""

from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from spanloom.core.errors import UserError
from spanloom.workbench.access.routes import WebRequest
from spanloom.workbench.analysis.compare import compare
from spanloom.workbench.analysis.dimensions import DIMENSIONS, VERSIONED
from spanloom.workbench.analysis.errors import quoting
from spanloom.workbench.analysis.explain import explain
from spanloom.workbench.analysis.findings import findings, patterns
from spanloom.workbench.analysis.metrics import METRICS, metric_named
from spanloom.workbench.analysis.overview import overview
from spanloom.workbench.analysis.stats import SORTS, VERSIONS, stats
from spanloom.workbench.listings import about
from spanloom.workbench.pages.charts import PLOTS, chart
from spanloom.workbench.pages.listing import gravest
from spanloom.workbench.pages.render import render_filtered
from spanloom.workbench.pages.wanted import page_number
from spanloom.workbench.store.connection import StoreError
from spanloom.workbench.store.queries.samples import score_names
from spanloom.workbench.store.search import Filter

_LATEST = _GROUPS = 100


def overview_page(call: WebRequest) -> Response:
    def values(wanted: Filter) -> dict[str, Any]:
        if not (found := overview(call.store, wanted)):
            return {"overview": None}
        failures = call.store.find(wanted.narrowed("failed"), limit=min(6, found.total.failed))
        return {
            "overview": found,
            "charts": [chart(plot, found.series, found.anomalies) for plot in PLOTS],
            "patterns": patterns(call.store, wanted, limit=6),
            "failures": failures,
            "abouts": about(call.store, failures),
            "gravest": gravest(call.store, failures),
        }

    return render_filtered(call, "overview.html", values)


def findings_page(call: WebRequest) -> Response:
    def values(wanted: Filter) -> dict[str, Any]:
        kind = call.query.get("kind") or None
        return {
            "patterns": patterns(call.store, wanted, kind, 30),
            "findings": quoting(call.store, findings(call.store, wanted, kind, _LATEST)),
        }

    return render_filtered(call, "findings.html", values)


def stats_page(call: WebRequest) -> Response:
    def values(wanted: Filter) -> dict[str, Any]:
        sort, page = call.query.get("sort") or "tasks", page_number(call)
        found = stats(call.store, wanted, call.query.get("by") or "workflow", sort)
        groups = found.groups if found else []
        paging = {"page": page, "pages": -(-len(groups) // _GROUPS), "sort": sort}
        return {"stats": found, "groups": groups[(page - 1) * _GROUPS : page * _GROUPS], **paging}

    return render_filtered(call, "stats.html", values, dimensions=DIMENSIONS, sorts=SORTS, versions=VERSIONS)


def explain_page(call: WebRequest) -> Response:
    def values(wanted: Filter) -> dict[str, Any]:
        baseline = Filter.parse({edge: call.query.get(f"baseline_{edge}") for edge in ("since", "until")})
        name = metric_named(call.store, typed).name if (typed := call.query.get("metric")) else None
        return _answer(lambda: explain(call.store, wanted, name, baseline))

    return render_filtered(call, "explain.html", values, metrics=[*METRICS, *score_names(call.store)])


def compare_page(call: WebRequest) -> Response:
    def values(wanted: Filter) -> dict[str, Any]:
        old, new, by = (call.query.get(name, "").strip() or None for name in ("baseline", "candidate", "by"))
        if old and not new:
            raise UserError("name the candidate too, or leave the baseline empty")
        return _answer(lambda: compare(call.store, wanted, old, new, by))

    return render_filtered(call, "compare.html", values, dimensions=VERSIONED)


def _answer(ask: Callable[[], object]) -> dict[str, Any]:
    """Too few tasks or versions is no mistake of the reader's, and is not shown as one."""
    try:
        return {"found": ask()}
    except StoreError:
        raise
    except UserError as lack:
        return {"lack": str(lack)}
