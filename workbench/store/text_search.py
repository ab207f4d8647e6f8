"""Finds the tasks that have some words, each of which may be in another piece of a task.

The index gives all that have a word, in a time that grows with their number. So where a word is common, it is quicker
to look through tasks in the order in which they are wanted.
"""

from collections.abc import Collection, Iterator, Sequence

import orjson

from spanloom.workbench.store.connection import Connection
from spanloom.workbench.store.measures import listed
from spanloom.workbench.store.words import Term, terms_of

LARGE = 10_000
"""Tasks in a store, up to which the index is quick for any word."""
SAMPLE, MOST_READ = 250, 5000  # tasks that are looked through at first, and in all
MAX_USES = 1_000_000  # of a word, that are fetched from the index
_COMMON, _RARE = 0.25, 0.01  # shares of tasks


def shortcuts(db: Connection, text: str) -> Iterator[str | None]:
    """What to look up in the index, and look through the tasks of: nothing, and then the rarest of several words."""
    yield None
    typed = {term: word for word in text.split() for term in terms_of(word)}
    if len(typed) > 1:
        share, rarest = min((share, typed[term]) for term, share in _shares(db, typed).items())
        if share < _COMMON:
            yield rarest


def first_among(db: Connection, tasks: Sequence[int], terms: list[Term], count: int) -> list[int] | None:
    """The first `count` of these tasks that have every term. None if they are too rare to be found so."""
    found: list[int] = []
    read = 0
    while len(found) < count:
        if read >= len(tasks) or len(found) < read * _RARE:
            return None
        step = tasks[read : read + max(SAMPLE, read // 2)]
        left: Collection[int] = step
        for term in terms:
            left = _having(db, left, term)
        found += [task for task in step if task in left]
        read += len(step)
    return found[:count]


def divide(db: Connection, terms: list[Term]) -> tuple[set[int] | None, list[Term]]:
    """The tasks of any tenant that have the rarer terms, if there are such terms; and the terms that are left."""
    shares = _shares(db, terms)
    holders: set[int] | None = None if terms else set()
    common = []
    for term in sorted(terms, key=shares.__getitem__):
        if holders is not None and len(holders) <= SAMPLE:
            holders = _having(db, holders, term)
        elif shares[term] < _COMMON and len(found := _holders(db, term)) <= MAX_USES:
            holders = set(found) if holders is None else holders.intersection(found)
        else:
            common.append(term)
    return holders, common


def _shares(db: Connection, terms: Collection[Term]) -> dict[Term, float]:
    """Of the newest tasks, that have each. In a small store, every term counts as rare."""
    newest = f"SELECT id FROM tasks WHERE (SELECT last_task FROM state) > {LARGE} ORDER BY id DESC LIMIT {SAMPLE}"
    sample = [task for (task,) in db.rows(newest)]
    return {term: len(_having(db, sample, term)) / max(1, len(sample)) for term in terms}


def _holders(db: Connection, term: Term) -> list[int]:
    """Each as often as it has a piece with the term."""
    sql = f"SELECT {listed('holder')} FROM ({db.holders_with('term')} LIMIT {MAX_USES + 1}) holders"
    return _numbers(db.value(sql, term=db.spelled(term)) or "")


def _having(db: Connection, tasks: Collection[int], term: Term) -> set[int]:
    has = db.piece_has("uses.piece", "term")
    sql = f"SELECT {listed('holder')} FROM uses WHERE holder IN :tasks GROUP BY uses.piece HAVING {has}"
    rows = db.rows(sql, tasks=list(tasks), term=db.spelled(term)) if tasks else ()
    return set(_numbers(",".join(holders for (holders,) in rows)))


def _numbers(text: str) -> list[int]:
    return list(orjson.loads(f"[{text}]"))
