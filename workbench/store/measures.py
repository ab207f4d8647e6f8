"""The one definition in SQL of each figure and condition of a task. Other packages know them by name."""

from spanloom.workbench.store.model import FAILED_OUTCOMES, LOW_SCORE

FAILED = f"(tasks.status = 'failed' OR tasks.outcome IS NOT NULL AND lower(tasks.outcome) IN {FAILED_OUTCOMES})"
SUCCEEDED = f"(tasks.status = 'success' AND NOT {FAILED})"
ENDED = "tasks.status != 'pending'"
# An evaluator that names its verdict is believed; a bare number is held to the pass mark.
LOW = f"(lower(s.label) = 'fail' OR s.score < {LOW_SCORE} AND (s.label IS NULL OR s.source <> 'code'))"
"""Of the row `s` of `scores`."""
ONLY = {
    "failed": FAILED,
    "findings": "tasks.findings > 0",
    "tool_failures": "tasks.tool_failures > 0",
    "security": "tasks.security_events > 0",
}
"""What the overview counts, so that a number there leads to exactly those tasks."""
TAINTED = "tainted_memory"
TAINTED_READ = f"""CROSS JOIN tasks w ON w.id = (
        SELECT m.task FROM memories m CROSS JOIN tasks writer ON writer.id = m.task
        WHERE m.written = 1 AND m.version = r.version AND m.time_ns <= r.time_ns
            AND m.owner = r.owner AND writer.tenant IS NOT DISTINCT FROM tasks.tenant
        ORDER BY m.time_ns DESC LIMIT 1
    )
    WHERE r.written = 0 AND w.id != r.task
        AND ({FAILED.replace("tasks.", "w.")} OR w.security_events > 0 OR w.lowest_score < {LOW_SCORE})"""
"""Of the row `r` of `memories`. Its writer `w` can be flagged after the read, so this finding is never stored."""
ERROR_GROUPS = """SELECT *, first_value(fingerprint) OVER (
        PARTITION BY kind, name, error_type, code, party, coalesce(pattern, fingerprint) ORDER BY first_ns, fingerprint
    ) AS leader FROM (
        SELECT fingerprint, min(kind) AS kind, min(name) AS name, min(error_type) AS error_type, min(code) AS code,
            min(party) AS party, min(pattern) AS pattern, min(start_ns) AS first_ns
        FROM errors GROUP BY fingerprint
    ) alike"""
"""Each fingerprint, and the oldest that is known to say the same: senders with different keys hash a text apart."""
CALL_VERSION = """CASE WHEN own.kind = 'model' AND own.version = '' AND own.failures > 0 THEN coalesce((
    SELECT c.version FROM calls c
    WHERE c.task BETWEEN own.task - 20 AND own.task AND c.kind = 'model' AND c.name = own.name AND c.version != ''
    ORDER BY c.task DESC LIMIT 1
), '') ELSE own.version END"""
"""Of the row `own` of `calls`. No model answered a call that failed, so it goes to the one that last did."""
OF_TASKS = ("workflow", "tenant", "prompt_version", "agent_version", "service")
OF_CALLS = ("model", "tool")
SCORE = "score "
"""Followed by an evaluation's name, it names the measure that is that evaluation's score."""


def _rate(condition: str, known: str | None = None) -> str:
    hit = f"CAST(({condition}) AS INTEGER)"
    return f"CASE WHEN {known} THEN {hit} END" if known else hit


_MEASURES = {
    "tokens": "tasks.tokens",
    "cost": "tasks.cost",
    "latency": "tasks.seconds",
    "steps": "tasks.steps",
    "success": _rate(SUCCEEDED, ENDED),
    "failures": _rate(FAILED, ENDED),
    "tool_failures": _rate(ONLY["tool_failures"]),
    "security": _rate(ONLY["security"]),
    "score": "tasks.lowest_score",
    "checks": _rate("tasks.failed_checks > 0"),
    "trajectory": "tasks.trajectory_score",
    "unmetered": _rate("tasks.unmetered_calls > 0"),
    "unpriced": _rate("tasks.unpriced_calls > 0"),
    "repeats": _rate(
        "tasks.findings > 0 AND EXISTS (SELECT 1 FROM findings f WHERE f.task = tasks.id AND f.kind = 'repeated_call')"
    ),
}


def measure(name: str) -> str:
    """Its value for a row of `tasks`; NULL where unknown. The query must be given `values_for(name)`."""
    if name.startswith(SCORE):
        return "(SELECT avg(s.score) FROM scores s WHERE s.task = tasks.id AND s.name = :score)"
    return _MEASURES[name]


def values_for(name: str) -> dict[str, str]:
    return {"score": name.removeprefix(SCORE)}


def total(sql: str, only: str | None = None) -> str:
    return f"coalesce(sum(CAST({sql} AS DOUBLE PRECISION)){f' FILTER (WHERE {only})' if only else ''}, 0.0)"


def sums(*names: str) -> str:
    """Three columns for each measure: how many tasks have it, its total, and the total of its squares."""
    return ", ".join(
        f"count({sql}), {total(sql)}, {total(f'CAST({sql} AS DOUBLE PRECISION) * ({sql})')}"
        for sql in map(measure, names)
    )


def listed(sql: str, only: str | None = None) -> str:
    """The values of a group, with commas between."""
    return f"string_agg(CAST({sql} AS TEXT), ','){f' FILTER (WHERE {only})' if only else ''}"
