"""Turns a filter into a condition in SQL."""

from collections.abc import Callable
from typing import Any, NamedTuple

from spanloom.workbench.store import text_search
from spanloom.workbench.store.connection import Connection, label
from spanloom.workbench.store.measures import (
    ERROR_GROUPS,
    NONE,
    OF_CALLS,
    ONLY,
    RESULT,
    RESULTS,
    STATES,
    TAINTED,
    TAINTED_READ,
)
from spanloom.workbench.store.search import Filter, alias
from spanloom.workbench.store.totals import Select
from spanloom.workbench.store.words import terms_of

_IDS = ("workflow", "session", "user", "tenant")  # these may be stored as pseudonyms
_COLUMNS = (*_IDS, "prompt_version", "agent_version", "service")
_CALLED = "EXISTS (SELECT 1 FROM calls c WHERE c.task = tasks.id AND {})".format
_WITH_ERROR = f"""tasks.id IN (SELECT task FROM errors WHERE fingerprint IN (
    SELECT fingerprint FROM ({ERROR_GROUPS}) g WHERE :error IN (leader, fingerprint)))"""


class Condition(NamedTuple):
    """On the table `tasks`, under that name."""

    sql: str
    values: dict[str, Any]
    is_costly: bool = False  # for each task that it is tried on
    of_own: dict[str, str] | None = None
    """By kind of call: that the filter still holds if the model or tool of the row `own` of `calls` is put in it."""


class _Place(NamedTuple):
    """Where the values of a filter are stored."""

    table: str
    column: str
    only: str = "1 = 1"


_CALLEES = {kind: _Place("calls", "name", f"kind = '{kind}'") for kind in OF_CALLS}
_ANSWERED_AS = _Place("calls", "version", "kind = 'model' AND version != ''")
_VERSIONS = {
    **{f"tasks.{name} = :version": _Place("tasks", name) for name in ("prompt_version", "agent_version")},
    **{kind: _Place("calls", "version", f"kind = '{kind}' AND version != ''") for kind in OF_CALLS},
}


def condition(db: Connection, select: Select, wanted: Filter) -> Condition:
    """`select` sees the tenant's rows alone."""
    terms: list[str] = []
    values: dict[str, Any] = {}
    for name in _COLUMNS:
        if (typed := getattr(wanted, name)) == NONE:
            terms.append(f"tasks.{name} IS NULL")
        elif typed:
            terms.append(_equal(select, name, typed, values))
    of_own = _calling(select, wanted, terms.append, values)
    if wanted.status:
        terms.append(STATES[wanted.status])
    if wanted.result:
        terms.append(RESULTS[wanted.result].format(f"({RESULT})"))
    if wanted.failure_mode:
        terms.append("tasks.failure_mode " + ("IS NULL" if wanted.failure_mode == NONE else "= :failure_mode"))
        values["failure_mode"] = wanted.failure_mode
    if wanted.error:
        terms.append(_WITH_ERROR)
        values["error"] = label(wanted.error.lower())
    if wanted.prefix_break:
        terms.append("tasks.id IN (SELECT task FROM inputs WHERE cause != '' AND cause = :prefix_break)")
        values["prefix_break"] = wanted.prefix_break
    if wanted.trace:
        terms.append("tasks.trace_id BETWEEN :trace AND :trace_end")
        values |= {"trace": wanted.trace.lower(), "trace_end": wanted.trace.lower() + "g"}
    for name, sign in (("since", ">="), ("until", "<")):
        if (time_ns := getattr(wanted, name)) is not None:
            terms.append(f"tasks.start_ns {sign} :{name}")
            values[name] = time_ns
    terms += [ONLY[name] for name in wanted.all_only]
    if wanted.finding or wanted.subject:
        terms.append(_with_finding(wanted, values))
    common = _containing(db, wanted.text, terms.append, values) if wanted.text else False
    return Condition(" AND ".join(terms) or "1 = 1", values, common, of_own)


def _has(select: Select, place: _Place, value: str, **values: Any) -> bool:
    # With a plain `=`, PostgreSQL scans the table for a common value, which is slow if that is only in new rows.
    found = f"t.{place.column} BETWEEN :sought AND :sought ORDER BY t.{place.column} LIMIT 1"
    return bool(select(f"SELECT 1 FROM {place.table} t WHERE {place.only} AND {found}", sought=value, **values))


def _spelling(select: Select, typed: str, *places: _Place) -> str:
    """As it is stored. Letter case counts only where it tells two stored values apart."""
    is_stored = any(_has(select, place, typed) for place in places)
    return typed if is_stored else _in_any_case(select, typed, *places) or typed


def _in_any_case(select: Select, typed: str, *places: _Place) -> str | None:
    for table, column, only in places:
        sql = f"SELECT min(t.{column}) FROM {table} t WHERE {only} AND lower(t.{column}) IN (lower(:typed), :folded)"
        if found := select(sql, typed=typed, folded=typed.lower())[0][0]:
            return str(found)
    return None


def _equal(select: Select, name: str, typed: str, values: dict[str, Any]) -> str:
    place, values[name] = _Place("tasks", name), label(typed)
    is_stored = _has(select, place, values[name])
    # A person's id may be stored in both forms, as when a rule came later. Looking for others is slow, and needless.
    if name in ("session", "user") or (name in _IDS and not is_stored):
        for pseudonym in dict.fromkeys((alias(typed), alias(typed.lower()))):
            if _has(select, place, pseudonym):
                values[f"{name}_alias"] = pseudonym
                return f"tasks.{name} IN (:{name}, :{name}_alias)"
    if not is_stored:
        values[name] = _in_any_case(select, values[name], place)
    return f"tasks.{name} = :{name}" if values[name] else "1 = 0"


def _calling(select: Select, wanted: Filter, require: Callable[[str], None], values: dict[str, Any]) -> dict[str, str]:
    """Adds the model, tool and version, and returns `Condition.of_own`."""
    named = {}  # by kind, the condition on a row of `calls`, whose name is left open
    for kind, place in _CALLEES.items():
        if typed := getattr(wanted, kind):
            values[kind] = name = _spelling(select, label(typed), place, *[_ANSWERED_AS] * (kind == "model"))
            column = "version" if kind == "model" and not _has(select, place, name) else "name"
            named[kind] = f"{{0}}.kind = '{kind}' AND {{0}}.{column} = :{kind}"
            require(_CALLED(named[kind].format("c")))
    of_own = {kind: named.get(kind, "1 = 1").format("own") for kind in OF_CALLS}
    if not wanted.version:
        return of_own
    values["version"] = version = _spelling(select, label(wanted.version), *_VERSIONS.values())
    # No index serves an OR of all the kinds, so those that lack the version are left out.
    kinds = {key: key for key, place in _VERSIONS.items() if _has(select, place, version)}
    for kind in kinds.keys() & set(OF_CALLS):
        kinds[kind] = _CALLED(f"c.kind = '{kind}' AND c.version = :version")
    # Beside a model or tool, it is that one's version if it has such, and never another's of the same kind.
    of_named = [
        _CALLED(f"{sql.format('c')} AND c.version = :version")
        for sql in named.values()
        if _has(select, _Place("calls", "version", f"version != '' AND {sql.format('t')}"), version, **values)
    ]
    require(_any(of_named or [sql for kind, sql in kinds.items() if kind not in named]))
    for kind in OF_CALLS:
        having = f"SELECT name FROM calls WHERE kind = '{kind}' AND version != '' AND version = :version"
        otherwise = _any([sql for other, sql in kinds.items() if other != kind])
        of_own[kind] += f" AND CASE WHEN own.name IN ({having}) THEN own.version = :version ELSE {otherwise} END"
    return of_own


def _any(terms: list[str]) -> str:
    return f"({' OR '.join(terms) or '1 = 0'})"


def _with_finding(wanted: Filter, values: dict[str, Any]) -> str:
    about = "" if wanted.subject == NONE else wanted.subject and label(wanted.subject)
    values |= {"finding": wanted.finding, "about": about}
    stored = "SELECT 1 FROM findings g WHERE g.task = tasks.id AND g.kind = coalesce(:finding, g.kind)"
    stored += " AND g.rank = 0" * ("root_cause" in wanted.all_only)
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
