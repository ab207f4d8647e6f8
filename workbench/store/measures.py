"""The one definition in SQL of each figure and condition of a task. Other packages know them by name."""

from spanloom.semconv.types import STATUSES
from spanloom.workbench.store.results import LOW_SCORE

NONE = "(none)"
"""In a filter, it stands for a value that is absent."""
FAILED = "(tasks.status = 'failed' OR tasks.result IS NOT NULL AND tasks.result = 'failure')"
COMPLETED = "tasks.status = 'success'"
ENDED = "tasks.status NOT IN ('pending', 'unknown')"
"""In a way that is known."""
STATES = {status: f"tasks.status = '{status}' AND NOT {FAILED}" for status in STATUSES} | {"failed": FAILED}
"""What `status` means in a filter. Each task is in one."""
MEMBER = """tasks.session = c.session AND tasks.owner = c.owner
    AND (c.shared = 0 OR c.tenant = coalesce(tasks.tenant, ''))"""
"""That the task is in the row `c` of `conversations`."""
SAID_OF = "o.session = c.session AND o.owner = c.owner AND (o.tenant = c.tenant OR o.tenant = '' AND c.shared = 0)"
"""That the row `o` of `outcomes` is about `c`."""
_OF_CONVERSATION = (
    f"CASE WHEN tasks.session IS NULL THEN {{}} ELSE (SELECT {{}} FROM conversations c WHERE {MEMBER}) END"
)
RESULT = _OF_CONVERSATION.format("tasks.result", "c.result")
"""That of the task's conversation. A task with no session is a conversation of its own, here and in the next."""
CONVERSATION = _OF_CONVERSATION.format("CAST(tasks.id AS TEXT)", "c.owner || '/' || c.tenant || '/' || c.session")
RISK, REASONS = (
    _OF_CONVERSATION.format(f"(SELECT {name} FROM risks WHERE task = tasks.id)", f"c.{name}")
    for name in ("risk", "reasons")
)
RESULTS = {"success": "{} = 'success'", "failure": "{} = 'failure'", "judged": "{} IS NOT NULL", NONE: "{} IS NULL"}
# An evaluator that names its verdict is believed; a bare number is held to the pass mark.
LOW = f"(lower(s.label) = 'fail' OR s.score < {LOW_SCORE} AND (s.label IS NULL OR s.source <> 'code'))"
"""Of the row `s` of `scores`."""
ONLY = {
    "failed": FAILED,
    "findings": "tasks.findings > 0",
    "tool_failures": "tasks.tool_failures > 0",
    "security": "tasks.security_events > 0",
    "completed": COMPLETED,
    "root_cause": "tasks.root_cause IS NOT NULL",
}
"""What the pages count, so that a number there leads to exactly those tasks."""
TAINTED = "tainted_memory"
TAINTED_READ = f"""CROSS JOIN tasks w ON w.id = (
        SELECT m.task FROM memories m CROSS JOIN tasks writer ON writer.id = m.task
        WHERE m.written = 1 AND m.version = r.version AND m.time_ns <= r.time_ns
            AND m.owner = r.owner AND writer.tenant IS NOT DISTINCT FROM tasks.tenant
        ORDER BY m.time_ns DESC LIMIT 1
    )
    WHERE r.written = 0 AND w.id != r.task
        AND ({FAILED.replace("tasks.", "w.")} OR w.security_events > 0)"""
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
    "success": _rate(f"{RESULT} = 'success'"),
    "completion": _rate(COMPLETED, ENDED),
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
        return f"""coalesce((SELECT avg(s.score) FROM scores s WHERE s.task = tasks.id AND s.name = :score), (
            SELECT avg(o.score) FROM conversations c CROSS JOIN outcomes o ON {SAID_OF}
            WHERE {MEMBER} AND o.name = :score))"""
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
