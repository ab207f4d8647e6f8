"""Keeps a row for each conversation, as its tasks and what is said of it come and go."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from spanloom.workbench.store.connection import Connection, Row
from spanloom.workbench.store.results import Judgement, prevailing, result_of

_COLUMNS = (
    *("session", "owner", "tenant", "shared", "user", "start_ns", "end_ns", "dated_ns", "tasks"),
    *("result", "judged_by", "risk", "reasons"),
)
_OF_SESSIONS = "session IN :sessions AND owner = :owner"


class _Share(NamedTuple):
    """The tasks of a session that have one tenant and one result."""

    session: str
    tenant: str
    result: Any
    judged_by: str
    user: str | None
    start_ns: int
    end_ns: int
    dated_ns: int
    tasks: int


def sessions_of(db: Connection, tasks: Collection[int]) -> set[str]:
    found = db.rows("SELECT session FROM tasks WHERE id IN :tasks", tasks=list(tasks)) if tasks else ()
    return {session for (session,) in found if session is not None}


def refresh(db: Connection, owner: str, sessions: Collection[str]) -> None:
    """Call it in the transaction that changed them. A risk stays until it is worked out again."""
    if not sessions:
        return
    values = {"sessions": sorted(sessions), "owner": owner}
    shares: defaultdict[str, list[_Share]] = defaultdict(list)
    sql = f"""SELECT session, coalesce(tenant, ''), result, judged_by, min(tasks.user), min(start_ns), max(end_ns),
        max(dated_ns), count(*) FROM tasks WHERE {_OF_SESSIONS} GROUP BY 1, 2, 3, 4"""
    for row in db.rows(sql, **values):
        shares[row[0]].append(_Share(*row))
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
            judgements = said[session, tenant] + (said[session, ""] if tenant and not shared else [])
            judgements += [Judgement(share.result, share.judged_by) for share in own if share.result]
            risk = risks.get((session, tenant), (None, None))
            rows.append((session, owner, tenant, int(shared), *_extent(own), *prevailing(judgements), *risk))
    if rows:
        db.insert("conversations", _COLUMNS, rows)


def _extent(shares: list[_Share]) -> Row:
    _, _, _, _, users, starts, ends, dates, counts = zip(*shares, strict=True)
    return min(filter(None, users), default=None), min(starts), max(ends), max(dates), sum(counts)
