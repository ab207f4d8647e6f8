"""Keeps a row for each conversation, as its tasks and what is said of it come and go."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from spanloom.workbench.store.connection import Connection, Row
from spanloom.workbench.store.results import Judgement, prevailing, result_of

LONG = 1000
"""Tasks in a conversation, from which new ones are added to its row, since reading them all again takes ever longer."""
_COLUMNS = (
    *("session", "owner", "tenant", "shared", "user", "start_ns", "end_ns", "dated_ns", "tasks"),
    *("result", "judged_by", "risk", "reasons"),
)
_OF_SESSIONS = "session IN :sessions AND owner = :owner"


class Share(NamedTuple):
    """Tasks of a session that have one tenant and one result."""

    session: str
    tenant: str
    result: Any
    judged_by: str
    user: str | None
    start_ns: int
    end_ns: int
    dated_ns: int
    tasks: int


Shares = Mapping[str, list[Share]]


def shares_of(db: Connection, tasks: Collection[int]) -> Shares:
    """By session."""
    return _shares(db, "id IN :tasks", tasks=list(tasks)) if tasks else {}


def _shares(db: Connection, where: str, /, **values: Any) -> Shares:
    sql = f"""SELECT session, coalesce(tenant, ''), result, judged_by, min(tasks.user), min(start_ns), max(end_ns),
        max(dated_ns), count(*) FROM tasks WHERE {where} GROUP BY 1, 2, 3, 4"""
    found: dict[str, list[Share]] = {}
    for row in db.rows(sql, **values):
        if row[0] is not None:
            found.setdefault(row[0], []).append(Share(*row))
    return found


def follow(db: Connection, owner: str, before: Shares, after: Shares) -> None:
    """Given some tasks as they were and as they are now."""
    if not (before or after):
        return
    grown = {}
    columns = ", ".join(f"c.{name}" for name in Share._fields)
    sql = f"SELECT {columns} FROM conversations c WHERE {_OF_SESSIONS} AND shared = 0 AND c.tasks >= :long"
    for whole in map(Share._make, db.rows(sql, sessions=sorted(after), owner=owner, long=LONG)):
        old, new = before.get(whole.session, []), after[whole.session]
        if _counts(old) <= _counts(new) and all(share.tenant in ("", whole.tenant) for share in new):
            grown[whole.session] = [whole._replace(tasks=whole.tasks - sum(share.tasks for share in old)), *new]
    refresh(db, owner, before.keys() | after.keys(), grown)


def _counts(shares: Iterable[Share]) -> Counter[object]:
    """None of these falls unless a task has gone, or has lost its result."""
    counts = Counter[object]()
    for share in shares:
        counts.update({None: share.tasks, (share.result, share.judged_by): share.tasks if share.result else 0})
    return counts


def refresh(db: Connection, owner: str, sessions: Collection[str], known: Shares | None = None) -> None:
    """Call it in the transaction that changed them. A risk stays until it is worked out again, or there is a result."""
    values, known = {"sessions": sorted(sessions), "owner": owner}, known or {}
    shares = {**known, **_shares(db, _OF_SESSIONS, sessions=sorted({*sessions} - known.keys()), owner=owner)}
    said: defaultdict[tuple[str, str], list[Judgement]] = defaultdict(list)
    sql = f"SELECT session, tenant, source, score, label, outcome FROM outcomes WHERE {_OF_SESSIONS}"
    for session, tenant, source, *verdict in db.rows(sql, **values):
        if result := result_of(*verdict):
            said[session, tenant].append(Judgement(result, source, True))
    sql = f"SELECT session, tenant, risk, reasons FROM conversations WHERE {_OF_SESSIONS}"
    risks = {row[:2]: row[2:] for row in db.rows(sql, **values)}
    db.execute(f"DELETE FROM conversations WHERE {_OF_SESSIONS}", **values)
    rows = []
    for session, of_session in shares.items():
        tenants = {share.tenant for share in of_session}
        # A task that names no tenant, as before a sign-in, goes with the others, unless several tenants use the id.
        shared = len(tenants - {""}) > 1
        for tenant in tenants if shared else [max(tenants)]:
            own = [share for share in of_session if share.tenant == tenant or not shared]
            judgements = said[session, tenant] + (said[session, ""] if tenant and not shared else []) + _of_tasks(own)
            risk = (None, None) if judgements else risks.get((session, tenant), (None, None))
            rows.append((session, owner, tenant, int(shared), *_extent(own), *prevailing(judgements), *risk))
    if rows:
        db.insert("conversations", _COLUMNS, rows)


def _of_tasks(shares: list[Share]) -> list[Judgement]:
    """The judge reads a sample of tasks. That it liked an early turn does not say how the conversation ended."""
    end_ns = max(share.end_ns for share in shares)
    return [
        Judgement(share.result, share.judged_by)
        for share in shares
        if share.result and ((share.result, share.judged_by) != ("success", "model") or share.end_ns == end_ns)
    ]


def _extent(shares: list[Share]) -> Row:
    _, _, _, _, users, starts, ends, dates, counts = zip(*shares, strict=True)
    return min(filter(None, users), default=None), min(starts), max(ends), max(dates), sum(counts)
