"""Keeps a run of the gate in the store, beside its dataset."""

import secrets
import time

from spanloom.core.frozen import dumps
from spanloom.workbench.datasets import collection
from spanloom.workbench.regression.reports import Report
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries import cases, gate_runs
from spanloom.workbench.store.queries.cases import Dataset
from spanloom.workbench.store.queries.gate_runs import GateResult, GateRun

_SHOWN = ("question", "answer", "calls", "earlier", "problems")


def keep(store: Store, dataset: Dataset, report: Report, agent: str) -> str:
    """The run's id. Each result goes with its case, so one that was removed or erased meanwhile has none."""
    summary = dumps({"headline": report.headline, "agent": agent}).decode()
    run = GateRun(secrets.token_hex(4), time.time_ns(), store.actor, int(report.passed), summary)
    with store.transaction():
        tasks, results = {collection.id_in(row): row.task for row in cases.rows(store, dataset)}, []
        for outcome in (each for each in report.outcomes if each.case.id in tasks):
            whole = outcome.as_json()
            shown = dumps({name: whole[name] for name in _SHOWN} | {"tally": outcome.tally}).decode()
            results.append(GateResult(outcome.case.id, tasks[outcome.case.id], outcome.verdict, shown))
        gate_runs.add(store, dataset, run, results)
    return run.run
