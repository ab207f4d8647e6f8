"""Turns a filter into a condition in SQL."""

from collections.abc import Callable
from typing import Any, NamedTuple

from spanloom.workbench.store.connection import Connection, label
from spanloom.workbench.store.measures import ONLY, TAINTED, TAINTED_READ
from spanloom.workbench.store.search import Filter, alias
from spanloom.workbench.store.words import Term, terms_of

COMMON = 30_000
"""Uses of a word, above which it is quicker to go through tasks in their order than to fetch all that have it."""
_CALLED = "EXISTS (SELECT 1 FROM calls c WHERE c.task = tasks.id AND {})".format
_BY_VALUE = {
    **{name: f"tasks.{name} = :{name}" for name in ("prompt_version", "agent_version", "service")},
    **{name: f"tasks.{name} = :{name}" for name in ("status", "failure_mode")},
    **{name: f"tasks.{name} IN (:{name}, :{name}_alias)" for name in ("workflow", "session", "user", "tenant")},
    "version": "(:version IN (tasks.prompt_version, tasks.agent_version) OR " + _CALLED("c.version = :version") + ")",
    "model": _CALLED("c.kind = 'model' AND (c.name = :model OR c.version = :model AND c.version != '')"),
    "tool": _CALLED("c.kind = 'tool' AND c.name = :tool"),
}


class Condition(NamedTuple):
    """On the table `tasks`, under that name."""

    sql: str
    values: dict[str, Any]
    is_costly: bool = False  # for each task that it is tried on


def condition(db: Connection, wanted: Filter) -> Condition:
    terms: list[str] = []
    values: dict[str, Any] = {}
    for name, sql in _BY_VALUE.items():
        if value := getattr(wanted, name):
            terms.append(sql)
            values[name] = label(value)
            if f":{name}_alias" in sql:
                values[f"{name}_alias"] = alias(value)
    if wanted.trace:
        terms.append("tasks.trace_id BETWEEN :trace AND :trace_end")
        values |= {"trace": wanted.trace.lower(), "trace_end": wanted.trace.lower() + "g"}
    for name, sign in (("since", ">="), ("until", "<")):
        if (time_ns := getattr(wanted, name)) is not None:
            terms.append(f"tasks.start_ns {sign} :{name}")
            values[name] = time_ns
    if wanted.only:
        terms.append(ONLY[wanted.only])
    if wanted.finding or wanted.subject:
        terms.append(_with_finding(wanted, values))
    common = _containing(db, wanted.text, terms.append, values) if wanted.text else False
    return Condition(" AND ".join(terms) or "1 = 1", values, common)


def _with_finding(wanted: Filter, values: dict[str, Any]) -> str:
    values |= {"finding": wanted.finding, "about": wanted.subject and label(wanted.subject)}
    stored = "SELECT 1 FROM findings g WHERE g.task = tasks.id AND g.kind = coalesce(:finding, g.kind)"
    read = f"SELECT 1 FROM memories r {TAINTED_READ} AND r.task = tasks.id"
    rows, subject = (read, "r.store") if wanted.finding == TAINTED else (stored, "g.subject")
    return f"EXISTS ({rows} AND {subject} = coalesce(:about, {subject}))"


def _containing(db: Connection, text: str, require: Callable[[str], None], values: dict[str, Any]) -> bool:
    """Each term may be anywhere in the task. Says whether any is common."""
    terms = terms_of(text)
    holders: set[int] | None = None if terms else set()
    common = []
    for term in terms:
        if len(found := holders_of(db, term, COMMON + 1)) > COMMON:
            common.append(term)
        else:
            holders = set(found) if holders is None else holders.intersection(found)
    if holders is not None:
        require("tasks.id IN :holders")
        values["holders"] = sorted(holders)
    for number, term in enumerate(common):
        has = db.piece_has("u.piece", f"term_{number}")
        require(f"(SELECT 1 FROM uses u WHERE u.holder = tasks.id AND {has} LIMIT 1) IS NOT NULL")
        values[f"term_{number}"] = db.spelled(term)
    return bool(common)


def holders_of(db: Connection, term: Term, limit: int) -> list[int]:
    """Of every tenant, and perhaps several times each."""
    return [
        holder for (holder,) in db.rows(f"{db.holders_with('term')} LIMIT :most", term=db.spelled(term), most=limit)
    ]
