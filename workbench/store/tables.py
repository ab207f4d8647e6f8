"""The tables of the current format, for the code that treats them alike. A test compares it with the schema."""

from typing import Literal, NamedTuple


class Table(NamedTuple):
    key: tuple[str, ...]
    goes_with: Literal["spans", "task", "session"] | None = None
    """`spans`: rebuilt whenever its task changes. `task`, `session`: kept until that is deleted."""
    content: str | None = None  # the column that is emptied when content expires
    owned: bool = True  # by the tenant in its `owner` column


TABLES = {
    "state": Table((), owned=False),
    "spans": Table(("id",)),
    "layouts": Table(("id",)),
    "pieces": Table(("id",), owned=False),  # these two are reached only from a tenant's spans and tasks
    "uses": Table(("holder", "piece"), owned=False),
    "waiting": Table(("trace_id", "owner")),
    "side_effects": Table(("owner", "tool")),
    "tasks": Table(("id",)),
    "calls": Table(("task", "kind", "name", "version"), "spans"),
    "scores": Table(("task", "name", "source"), "spans"),
    "findings": Table(("task", "rank"), "spans"),
    "memories": Table(("task", "version", "written"), "spans"),
    "errors": Table(("task", "kind", "name", "fingerprint"), "spans", "pattern"),
    "inputs": Table(("task", "model", "cause"), "spans"),
    "paths": Table(("task",), "spans"),
    "totals": Table(("width_ns", "start_ns", "owner")),
    "conversations": Table(("session", "owner", "tenant"), "session"),
    "risks": Table(("task",), "spans"),
    "risk_models": Table(("owner",)),
    "outcomes": Table(("session", "owner", "tenant", "name", "source"), "session", "comment"),
    "evaluated": Table(("task", "source"), "task"),
    "cursors": Table(("owner", "job")),
    "judge_spend": Table(("owner", "day")),
    "reviews": Table(("task", "revision"), "task", "expected"),
    "drafts": Table(("task", "reviewer"), "task", "form"),
    "cases": Table(("task", "dataset"), "task", "line"),
    "imported_cases": Table(("owner", "dataset", "name")),
    "gate_runs": Table(("owner", "run")),
    "gate_results": Table(("owner", "run", "name"), "task", "report"),
    "notices": Table(("owner", "subject")),
    "tokens": Table(("name",), owned=False),
    "sign_ins": Table(("digest",), owned=False),
    "retention": Table(("tenant",), owned=False),
    "audit": Table(("id",)),
}


def going_with(*what: str) -> dict[str, Table]:
    return {name: table for name, table in TABLES.items() if table.goes_with in what}
