"""The tools. Each gives what the command of its name prints with `--json`, and its docstring is its description."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

from pydantic import Field

from spanloom.core.errors import UserError
from spanloom.workbench.analysis import anomalies, findings, risk
from spanloom.workbench.analysis import compare as comparing
from spanloom.workbench.analysis import explain as explaining
from spanloom.workbench.analysis import stats as measuring
from spanloom.workbench.analysis.errors import error_groups, quoting
from spanloom.workbench.analysis.patterns import find_patterns
from spanloom.workbench.analysis.timeline import timeline
from spanloom.workbench.analysis.tokens import token_report
from spanloom.workbench.listings import listed_conversations
from spanloom.workbench.store.core import NotFound, Store
from spanloom.workbench.store.listing import as_row, as_trace
from spanloom.workbench.store.model import Task
from spanloom.workbench.store.queries import conversations
from spanloom.workbench.store.search import Filter

Limit = Annotated[int, Field(ge=1, le=50)]  # more would be an export, and would not fit a model's context
Content = Annotated[bool, Field(description="Include captured text. It is private, and reading it is audited")]


def traces(store: Store, wanted: Filter, sort: str = "time", limit: Limit = 10) -> Any:
    """Find tasks: single runs of an agent. Sort by time, cost, tokens, duration, score or trajectory."""
    return [as_row(task) for task in store.find(wanted, sort, limit)]


def show(store: Store, wanted: Filter, ref: str, span_id: str = "", content: Content = False) -> Any:
    """Read a task's spans, given its `ref` or trace id. With `span_id`, only that span."""
    summary = store.locate(ref, wanted.tenant)
    task: Task = store.view(summary.id) if content else store.task(summary.id)
    if not (spans := [span for span in task.spans if span_id.lower() in ("", span.id)]):
        raise NotFound("the task has no such span")
    return as_trace([task], spans)


def sessions(
    store: Store,
    wanted: Filter,
    sort: Literal["time", "risk", "tasks"] = "time",
    limit: Limit = 20,
    content: Content = False,
) -> Any:
    """List conversations, each with its result if it was judged, or else its risk of having failed and the reasons."""
    found = conversations.find(store, wanted, sort, limit)
    return [row.as_row() for row in listed_conversations(store, found, described=content, content=content)]


def risk_quality(store: Store) -> Any:
    """Say how far the risks of conversations can be trusted, or why there are none."""
    return risk.notes(store)


def stats(store: Store, wanted: Filter, by: str = "", sort: str = "tasks", limit: Limit = 10) -> Any:
    """Measure success, completion, cost and latency, and list anomalies. `by` groups, such as by model or tool."""
    found, line = measuring.stats(store, wanted, by or None, sort), timeline(store, wanted)
    figures = asdict(found) if found else {"total": None, "groups": []}
    figures["groups"] = figures["groups"][:limit]
    return figures | {"anomalies": anomalies.anomalies_in(line), "silent_since": line.silent_since}


def diagnose(store: Store, wanted: Filter, limit: Limit = 20, content: Content = False) -> Any:
    """List what went wrong in the newest tasks, such as loops and failing tools, each with a next step."""
    found = findings.findings(store, wanted, wanted.finding, limit)
    return quoting(store, found) if content else found


def errors(store: Store, wanted: Filter, limit: Limit = 20, content: Content = False) -> Any:
    """Group failed calls by what they say, with whether the call or the service was at fault. Their text is content."""
    return error_groups(store, wanted, limit, content)


def patterns(store: Store, wanted: Filter, limit: Limit = 20) -> Any:
    """Say what failing conversations have in common. Empty if nothing stands out from chance, or none is judged."""
    return find_patterns(store, wanted, limit).patterns


def tokens(store: Store, wanted: Filter, limit: Limit = 20) -> Any:
    """Say where input tokens go, how many repeat, what broke the cached prefix and what caching would save."""
    return token_report(store, wanted, limit)


def explain(store: Store, wanted: Filter, metric: str = "", baseline_since: str = "", baseline_until: str = "") -> Any:
    """Say why a metric, such as tokens, cost, latency or failures, has moved. `since` starts the later period."""
    baseline = Filter.parse({"since": baseline_since, "until": baseline_until})
    return explaining.explain(store, wanted, metric or None, baseline)


def compare(store: Store, wanted: Filter, baseline: str = "", candidate: str = "", by: str = "") -> Any:
    """Compare two versions of a prompt, agent, model or tool; by default the newest with the one before it."""
    if baseline and not candidate:
        raise UserError("name the candidate too, or leave the baseline out")
    return comparing.compare(store, wanted, baseline or None, candidate or None, by or None)


ANSWERS = (traces, show, sessions, risk_quality, stats, diagnose, errors, patterns, tokens, explain, compare)
OF_RISK = (sessions, risk_quality)
