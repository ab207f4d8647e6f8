"""The datasets, a dataset's cases, and two of the gate's runs side by side."""

import json
from typing import Any
from urllib.parse import quote

from starlette.responses import RedirectResponse, Response

from spanloom.core.errors import UserError
from spanloom.core.frozen import parsed
from spanloom.core.keys import version_hash
from spanloom.workbench.access.routes import WebRequest
from spanloom.workbench.datasets import collection
from spanloom.workbench.datasets.cases import Case
from spanloom.workbench.datasets.history import as_text
from spanloom.workbench.evaluation.expectations import Expected
from spanloom.workbench.pages.render import download, render, url
from spanloom.workbench.regression.comparison import BLOCKING
from spanloom.workbench.review import labels
from spanloom.workbench.store.connection import StoreError
from spanloom.workbench.store.core import NotFound
from spanloom.workbench.store.queries import cases, gate_runs
from spanloom.workbench.store.queries.cases import Dataset

_PAGE = 50


def show_datasets(call: WebRequest) -> Response:
    return render(call, "datasets.html", datasets=collection.listing(call.store))


def export_dataset(call: WebRequest) -> Response:
    dataset = _dataset(call)
    lines = "".join(f"{line}\n" for line in collection.export(call.store, dataset))
    return download(lines.encode(), f"{quote(dataset.name)}.jsonl", "application/jsonl")


def show_cases(call: WebRequest, typed: dict[str, str] | None = None, problem: str | None = None) -> Response:
    rows = cases.rows(call.store, dataset := _dataset(call))
    shown, paging = _page_of(call, rows)
    call.store.audit("view", f"the cases of the dataset {dataset.name}", dataset.tenant)
    values = {"cases": [_shown(call, row) for row in shown], "typed": typed or {}, "problem": problem}
    has_runs = bool(gate_runs.of_dataset(call.store, dataset))
    return render(call, "cases.html", 400 if problem else 200, dataset=dataset, has_runs=has_runs, **values, **paging)


def _shown(call: WebRequest, row: cases.Row) -> dict[str, Any]:
    case = Case.parse(row.line)
    task = None if row.task is None else call.store.summary(row.task)
    reviewed = labels.current(call.store, task.id).expected if task else Expected()
    return {
        "case": case,
        "task": task,
        "inputs": list(map(as_text, (case.input, *case.turns))),
        "expected": json.dumps(case.expected.as_json(), indent=2, ensure_ascii=False),
        "version": version_hash(row.line.encode()),
        "no_longer_good": collection.is_no_longer_good(call.store, row),
        "lacks": list(reviewed.minus(case.expected).as_json()),
    }


def change_case(call: WebRequest) -> Response:
    dataset, form = _dataset(call), call.form
    key = form.get("case", "")
    try:
        with call.store.transaction():
            row = collection.case_row(call.store, dataset, key)
            if "remove" in form:
                collection.remove(call.store, dataset.name, key, dataset.tenant)
            elif (expected := _expected(form.get("expected", ""))) != Case.parse(row.line).expected:
                if form.get("version") != version_hash(row.line.encode()):
                    raise UserError("the case has changed since you opened it; save again to replace that")
                collection.set_expected(call.store, dataset, row, expected)
    except (StoreError, NotFound):
        raise
    except UserError as error:
        return show_cases(call, {key: form.get("expected", "")}, f"Not saved: {error}.")
    if dataset.name not in {each.name for each in collection.listing(call.store) if each.tenant == dataset.tenant}:
        return RedirectResponse("/datasets", 303)
    return RedirectResponse(url(f"/datasets/{quote(dataset.name)}/cases", call.query), 303)


def _expected(text: str) -> Expected:
    try:
        return Expected.parse(json.loads(text.strip() or "{}"))
    except json.JSONDecodeError as error:
        raise UserError(f"it is not JSON ({error.msg}, in line {error.lineno})") from None
    except RecursionError:
        raise UserError("it is nested too deeply") from None


def show_runs(call: WebRequest) -> Response:
    dataset = _dataset(call)
    runs = {run.run: run for run in gate_runs.of_dataset(call.store, dataset)}
    now = call.query.get("run") or next(iter(runs), "")
    if now not in runs or ((asked := call.query.get("beside")) and asked not in runs):
        raise NotFound(f"{dataset.name} has no such run; `spanloom regress {dataset.name} --keep` keeps one")
    before = asked or next((key for key, run in runs.items() if run.time_ns < runs[now].time_ns), None)
    earlier = {each.name: each for each in gate_runs.results(call.store, dataset, before)} if before else {}
    pairs = [(earlier.get(each.name), each) for each in gate_runs.results(call.store, dataset, now)]
    pairs.sort(key=lambda pair: (not pair[0] or pair[0].verdict == pair[1].verdict, pair[1].verdict not in BLOCKING))
    shown, paging = _page_of(call, pairs)
    call.store.audit("view", f"runs of the dataset {dataset.name}", dataset.tenant)
    values = {"runs": runs, "now": now, "before": before, "pairs": shown, "parsed": parsed, "blocking": BLOCKING}
    return render(call, "runs.html", 200, dataset=dataset, **values, **paging)


def _dataset(call: WebRequest) -> Dataset:
    return collection.find(call.store, call.params["name"], call.query.get("tenant"))


def _page_of(call: WebRequest, items: list[Any]) -> tuple[list[Any], dict[str, int]]:
    pages, typed = max(1, -(-len(items) // _PAGE)), call.query.get("page", "")
    page = min(max(int(typed), 1), pages) if typed.isdecimal() and len(typed) < 10 else 1
    return items[(page - 1) * _PAGE : page * _PAGE], {"page": page, "pages": pages}
