"""How often the judge's labels agree with those of reviewers."""

from collections import Counter, defaultdict
from typing import NamedTuple

from spanloom.workbench.store.core import Store
from spanloom.workbench.store.queries import reviews
from spanloom.workbench.store.search import Filter


class Agreement(NamedTuple):
    name: str
    tasks: int
    agreement: float
    kappa: float | None  # Cohen's: 0 is what chance gives. None if both sides only ever gave one and the same label
    wrongly_passed: int
    wrongly_failed: int


def agreements(store: Store, wanted: Filter) -> list[Agreement]:
    tables: defaultdict[str, Counter[tuple[bool, bool]]] = defaultdict(Counter)
    for name, by_judge, by_person, count in reviews.beside_judge(store, wanted):
        tables[name][by_judge == "pass", by_person == "pass"] += count
    return [_of(name, table) for name, table in sorted(tables.items())]


def _of(name: str, table: Counter[tuple[bool, bool]]) -> Agreement:
    total, both = table.total(), table[True, True]
    agreed = (both + table[False, False]) / total
    judge, person = (both + table[True, False]) / total, (both + table[False, True]) / total
    chance = judge * person + (1 - judge) * (1 - person)
    kappa = round((agreed - chance) / (1 - chance), 3) if chance < 1 else None
    return Agreement(name, total, round(agreed, 3), kappa, table[True, False], table[False, True])
