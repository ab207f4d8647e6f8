"""The datasets in the store. Each belongs to one tenant."""

import re
from collections.abc import Mapping
from typing import Any

from spanloom.core.errors import UserError
from spanloom.core.frozen import parsed
from spanloom.processors import redaction
from spanloom.workbench.datasets.cases import Case
from spanloom.workbench.datasets.extraction import case_of, withheld
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.evaluation.online import expected_of
from spanloom.workbench.store.core import NotFound, Store
from spanloom.workbench.store.model import Summary
from spanloom.workbench.store.queries import cases, reviews
from spanloom.workbench.store.queries.cases import Dataset
from spanloom.workbench.store.times import counted


def redacted(expected: Expected) -> Expected:
    return Expected.parse(parsed(redaction.current().json(expected.as_json())))


def add(
    store: Store,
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
    with store.transaction():
        task = store.view(summary.id, "export")
        review = reviews.standing(store, summary.id)
        earlier = cases_of(store, summary).get(name)
        wanted = expected_of(store, task)
        if expected is not None:
            wanted = (wanted | earlier.expected if earlier else wanted) | expected
        verdict = {"label": review.label, "failure_mode": review.failure_mode} if review else {}
        case = case_of(task, redacted(wanted), verdict)
        _supply(case, results or {}, earlier)
        Case.parse(case.line())  # what could not be read back is not stored
        cases.save(store, name, summary.id, case.line(), review.revision if review else None)
    return case


def cases_of(store: Store, summary: Summary) -> dict[str, Case]:
    """A task's cases, by dataset."""
    return {name: Case.parse(line) for name, line in cases.of_task(store, summary.id).items()}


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


def remove(store: Store, name: str, summary: Summary) -> None:
    if not cases.remove(store, name, summary):
        raise NotFound(f"{summary.trace_id} is not in a dataset called {name}")


def listing(store: Store) -> list[Dataset]:
    return cases.datasets(store)


def find(store: Store, name: str, tenant: str | None = None) -> Dataset:
    known = [each for each in listing(store) if tenant in (None, each.tenant)]
    found = [each for each in known if each.name == name]
    if not found:
        others = f"; there is {', '.join(sorted({each.name for each in known}))}" if known else ""
        raise NotFound(f"no dataset is called {name}{others}")
    if len(found) > 1:
        raise UserError(f"{name} is in the tenants {', '.join(each.tenant for each in found)}; name one with --tenant")
    return found[0]


def export(store: Store, dataset: Dataset) -> list[str]:
    """The cases in the order in which they were added, so that a new one is a new last line."""
    lines = cases.lines(store, dataset)
    store.audit("export", f"{counted(len(lines), 'case')} of the dataset {dataset.name}", dataset.tenant)
    return lines
