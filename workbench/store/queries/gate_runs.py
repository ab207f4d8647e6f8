"""The gate's runs that were kept, each with a report for every case."""

from collections.abc import Iterable
from typing import NamedTuple

from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries.cases import Dataset
from spanloom.workbench.store.queries.deletion import note_deletion

KEPT = 50  # for each dataset


class GateRun(NamedTuple):
    run: str
    time_ns: int
    actor: str
    passed: int
    summary: str


class GateResult(NamedTuple):
    name: str
    task: int | None
    verdict: str
    report: str | None  # JSON; None once content has expired


def add(store: Store, dataset: Dataset, run: GateRun, results: Iterable[GateResult]) -> None:
    with store.transaction():
        store.put("gate_runs", owner=dataset.tenant, dataset=dataset.name, **run._asdict())
        for result in results:
            store.put("gate_results", owner=dataset.tenant, run=run.run, **result._asdict())
        if old := [each.run for each in of_dataset(store, dataset)[KEPT:]]:
            for table in ("gate_results", "gate_runs"):
                sql = f"DELETE FROM {table} WHERE run IN :runs AND owner = :owner"
                store.connection.execute(sql, runs=old, owner=store.owner(dataset.tenant))
            note_deletion(store)


def of_dataset(store: Store, dataset: Dataset) -> list[GateRun]:
    """The newest first."""
    sql = f"""SELECT {", ".join(GateRun._fields)} FROM gate_runs WHERE dataset = :name AND owner = :owner
        ORDER BY time_ns DESC"""
    return [GateRun(*row) for row in store.select(sql, name=dataset.name, owner=dataset.tenant)]


def results(store: Store, dataset: Dataset, run: str) -> list[GateResult]:
    sql = f"SELECT {', '.join(GateResult._fields)} FROM gate_results WHERE run = :run AND owner = :owner ORDER BY name"
    return [GateResult(*row) for row in store.select(sql, run=run, owner=dataset.tenant)]


def forget_case(store: Store, dataset: Dataset, name: str) -> None:
    runs = "SELECT run FROM gate_runs WHERE dataset = :dataset AND owner = :owner"
    sql = f"DELETE FROM gate_results WHERE name = :name AND owner = :owner AND run IN ({runs})"
    store.connection.execute(sql, name=name, dataset=dataset.name, owner=store.owner(dataset.tenant))
