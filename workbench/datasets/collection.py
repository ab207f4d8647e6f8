"""The datasets in the store. Each belongs to one tenant."""

import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from spanloom.core.errors import UserError
from spanloom.core.frozen import parsed
from spanloom.processors import redaction
from spanloom.workbench.datasets.cases import Case
from spanloom.workbench.datasets.extraction import case_of, withheld
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.evaluation.online import expected_of
from spanloom.workbench.store.model import Summary
from spanloom.workbench.store.scope import NotFound, Scope
from spanloom.workbench.store.times import counted


class Dataset(NamedTuple):
    name: str
    tenant: str
    cases: int
    expired: int  # cases whose content retention has deleted


def redacted(expected: Expected) -> Expected:
    return Expected.parse(parsed(redaction.current().json(expected.as_json())))


def add(
    scope: Scope,
    name: str,
    summary: Summary,
    expected: Expected | None = None,
    results: Mapping[str, Any] | None = None,
) -> Case:
    """Add a task's case, or change it.

    `expected` is laid over what the case has; without it, the case takes the review's expectations.
    `results` stand in for those that were withheld, by tool.
    """
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise UserError(f"{name!r} cannot name a dataset; use up to 100 letters, digits, dots, dashes and underscores")
    with scope.transaction():
        task = scope.view(summary.id, "export")
        review = scope.query("SELECT label, failure_mode FROM reviews WHERE task = ?", (summary.id,)).fetchall()
        earlier = cases_of(scope, summary).get(name)
        wanted = expected_of(scope, task)
        if expected is not None:
            wanted = (wanted | earlier.expected if earlier else wanted) | expected
        case = case_of(task, redacted(wanted), dict(review[0]) if review else {})
        _supply(case, results or {}, earlier)
        Case.parse(case.line())  # what could not be read back is not stored
        first: dict[str, Any] = {} if earlier else {"added_ns": time.time_ns()}
        scope.put("cases", task=summary.id, dataset=name, line=case.line(), **first)
    return case


def cases_of(scope: Scope, summary: Summary) -> dict[str, Case]:
    """A task's cases, by dataset."""
    sql = "SELECT dataset, line FROM cases WHERE task = ? AND line IS NOT NULL"
    return {name: Case.parse(line) for name, line in scope.query(sql, (summary.id,)).fetchall()}


def _supply(case: Case, results: Mapping[str, Any], earlier: Case | None) -> None:
    lacking = list(withheld(case.recorded))
    if unknown := results.keys() - {call["name"] for call in lacking}:
        raise UserError(f"no result of {', '.join(sorted(unknown))} is missing from this case")
    supplied = earlier.recorded.get("tools", ()) if earlier else ()
    known = {call["name"]: call["result"] for call in supplied if "withheld" in call and "result" in call}
    known |= parsed(redaction.current().json(results))
    for call in lacking:
        if call["name"] in known:
            call["result"] = known[call["name"]]


def remove(scope: Scope, name: str, summary: Summary) -> None:
    if not scope.delete("cases", task=summary.id, dataset=name):
        raise NotFound(f"{summary.trace_id} is not in a dataset called {name}")


def listing(scope: Scope) -> list[Dataset]:
    sql = "SELECT dataset, owner, count(line), count(*) - count(line) FROM cases GROUP BY 1, 2 ORDER BY 1, 2"
    return [Dataset(*row) for row in scope.query(sql)]


def find(scope: Scope, name: str, tenant: str | None = None) -> Dataset:
    known = [each for each in listing(scope) if tenant in (None, each.tenant)]
    found = [each for each in known if each.name == name]
    if not found:
        others = f"; there is {', '.join(sorted({each.name for each in known}))}" if known else ""
        raise NotFound(f"no dataset is called {name}{others}")
    if len(found) > 1:
        raise UserError(f"{name} is in the tenants {', '.join(each.tenant for each in found)}; name one with --tenant")
    return found[0]


def export(scope: Scope, dataset: Dataset) -> list[str]:
    """The cases in the order in which they were added, so that a new one is a new last line."""
    sql = "SELECT line FROM cases WHERE dataset = ? AND owner = ? AND line IS NOT NULL ORDER BY added_ns, task"
    lines = [row[0] for row in scope.query(sql, dataset[:2])]
    scope.audit("export", f"{counted(len(lines), 'case')} of the dataset {dataset.name}", dataset.tenant)
    return lines
