"""Turns a filter into a condition in SQL."""

from collections.abc import Callable
from typing import Any, NamedTuple

from spanloom.workbench.store import text_search
from spanloom.workbench.store.connection import Connection, label
from spanloom.workbench.store.measures import ERROR_GROUPS, ONLY, TAINTED, TAINTED_READ
from spanloom.workbench.store.search import Filter, alias
from spanloom.workbench.store.words import terms_of

_CALLED = "EXISTS (SELECT 1 FROM calls c WHERE c.task = tasks.id AND {})".format
_BY_VALUE = {
    **{name: f"tasks.{name} = :{name}" for name in ("prompt_version", "agent_version", "service")},
    **{name: f"tasks.{name} = :{name}" for name in ("status", "failure_mode")},
    **{name: f"tasks.{name} IN (:{name}, :{name}_alias)" for name in ("workflow", "session", "user", "tenant")},
    "model": _CALLED("c.kind = 'model' AND (c.name = :model OR c.version = :model AND c.version != '')"),
    "tool": _CALLED("c.kind = 'tool' AND c.name = :tool"),
    "error": f"""tasks.id IN (SELECT task FROM errors WHERE fingerprint IN (
        SELECT fingerprint FROM ({ERROR_GROUPS}) g WHERE :error IN (leader, fingerprint)))""",
}

_VERSIONS = {  # each kind's condition, and an indexed query for its first value from the wanted one on
    "tasks.prompt_version = :version": "SELECT min(prompt_version) FROM tasks WHERE prompt_version >= :version",
    "tasks.agent_version = :version": "SELECT min(agent_version) FROM tasks WHERE agent_version >= :version",
    _CALLED("c.version = :version"): "SELECT min(version) FROM calls WHERE version != '' AND version >= :version",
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
    if wanted.version:  # no index serves an OR of all the kinds, so those that lack it are left out
        values["version"] = version = label(wanted.version)
        kinds = [sql for sql, first in _VERSIONS.items() if db.value(first, version=version) == version]
        terms.append(f"({' OR '.join(kinds) or '1 = 0'})")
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
    """Says whether any term is common."""
    holders, common = text_search.divide(db, terms_of(text))
    if holders is not None:
        require("tasks.id IN :holders")
        values["holders"] = sorted(holders)
    for number, term in enumerate(common):
        has = db.piece_has("u.piece", f"term_{number}")
        require(f"(SELECT 1 FROM uses u WHERE u.holder = tasks.id AND {has} LIMIT 1) IS NOT NULL")
        values[f"term_{number}"] = db.spelled(term)
    return bool(common)
