"""Finds the anomalies and error groups that nobody has been told of, and words them from metadata alone."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256

import orjson

from spanloom.core.errors import UserError
from spanloom.core.guard import contained
from spanloom.workbench.analysis.anomalies import JOINED_WITHIN, Anomaly, anomalies
from spanloom.workbench.analysis.dimensions import VERSIONED
from spanloom.workbench.analysis.errors import ErrorGroup, error_groups
from spanloom.workbench.analysis.explain import explain
from spanloom.workbench.analysis.timeline import DAY, HOUR
from spanloom.workbench.analysis.versions import choose, versions
from spanloom.workbench.foreground import foreground
from spanloom.workbench.store.connection import StoreError
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import DEFAULT_TENANT
from spanloom.workbench.store.queries import notices
from spanloom.workbench.store.search import Filter
from spanloom.workbench.store.times import counted, format_time

_AT_FAULT = {
    "call": "the call was at fault, so look at what the agent asks for",
    "service": "the service was at fault, not the call",
    None: "the error does not say whether the call or the service was at fault",
}


@dataclass(frozen=True)
class Notice:
    lines: list[str]  # plain text, the headline first
    path: str
    query: dict[str, str]


class Lookout:
    def __init__(self) -> None:
        self._cursor, self._hour = 0, 0

    def __call__(self, store: Store) -> None:
        """Queue a notice for whatever is new. What is over a day old is not, so an import raises no flood."""
        now, change = time.time_ns(), store.last_change()
        # A task from a sender whose clock is far ahead would mark all the time until then as told.
        recent = Filter(since=(now - DAY) // HOUR * HOUR, until=now + HOUR)
        # Each hour every tenant is looked at, for the groups that were held back.
        for tenant in notices.tenants_changed(store, self._cursor if now // HOUR == self._hour else 0):
            foreground.give_way()
            for anomaly in sorted(anomalies(tenant, recent), key=lambda each: each.since):
                _tell_anomaly(tenant, anomaly, now)
            _tell_errors(tenant, recent, now)
        self._cursor, self._hour = change, now // HOUR


def _tell_anomaly(store: Store, anomaly: Anomaly, now: int) -> None:
    """Its bounds move as tasks arrive. So it is known by its metric, and by how far that has been unusual."""
    subject = f"anomaly {anomaly.metric}"

    def told_until() -> int:
        return notices.noted(store, [subject]).get(subject, 0)

    if anomaly.until <= (told := told_until()):
        return
    notice = _of_anomaly(store, anomaly) if anomaly.since > told + JOINED_WITHIN else None
    with store.transaction():
        if told_until() == told:
            notices.note(store, subject, anomaly.until)
            if notice:
                _queue(store, f"{subject} {anomaly.since}", now, notice)


def _tell_errors(store: Store, recent: Filter, now: int) -> None:
    """Groups that differ only in their text share a notice, and wait for the next hour if this one has had one."""
    groups = {f"error {g.fingerprint}": g for g in error_groups(store, recent) if g.first_seen_ns >= recent.period[0]}
    alike: defaultdict[str, dict[str, ErrorGroup]] = defaultdict(dict)
    for subject in groups.keys() - notices.noted(store, groups).keys():
        group = groups[subject]
        key = [group.kind, group.name, group.error_type, group.code, group.party, now // HOUR]
        alike[f"errors {sha256(orjson.dumps(key)).hexdigest()[:32]}"][subject] = group
    for subject in sorted(alike.keys() - notices.noted(store, alike).keys()):
        notice = _of_errors(store, list(alike[subject].values()))
        with store.transaction():
            if not notices.noted(store, [subject, *alike[subject]]):
                _queue(store, subject, now, notice)
                for each in alike[subject]:
                    notices.note(store, each, now)


def _queue(store: Store, subject: str, now: int, notice: Notice) -> None:
    if store.tenant and store.tenant != DEFAULT_TENANT:
        lines = [f"{store.tenant}: {notice.lines[0]}", *notice.lines[1:]]
        notice = Notice(lines, notice.path, notice.query | {"tenant": store.tenant})
    notices.note(store, subject, now, orjson.dumps(notice).decode())


def _of_anomaly(store: Store, anomaly: Anomaly) -> Notice:
    period, why = Filter(since=anomaly.since, until=anomaly.until), []
    with contained:  # the alarm matters more than its cause
        why = _why(store, period, anomaly.explained_by)
    end = "on" if anomaly.ongoing else f"to {format_time(anomaly.until)}"
    extent = f"From {format_time(anomaly.since)} {end}, in {counted(anomaly.tasks, 'task')}."
    lines = [f"Anomaly in {anomaly.message}", extent, *why]
    return Notice(lines, "/explain", {"metric": anomaly.explained_by} | period.query)


def _why(store: Store, period: Filter, metric: str) -> list[str]:
    try:
        causes = explain(store, period, metric).causes
    except StoreError:
        return []
    except UserError as error:
        return [f"It cannot be explained: {error}."]
    if not causes:
        return ["No version, model, tool or tenant stands out."]
    doubt = "" if causes[0].certain else "; it may be chance"
    return [f"Likely cause: {causes[0].message}{doubt}.", *(each.message for each in causes[0].evidence[:2])]


def _of_errors(store: Store, groups: list[ErrorGroup]) -> Notice:
    first = min(groups, key=lambda group: group.first_seen_ns)
    callers = Filter.parse({first.kind: first.name})  # there is no filter for a retrieval's source
    what = " ".join(name for name in (first.error_type, first.code) if name and name != "_OTHER")
    lines = [
        f"{f'{len(groups)} new errors' if groups[1:] else 'New error'} in {first.kind} {first.name}"
        + f": {what}" * bool(what),
        f"{counted(sum(group.count for group in groups), 'failed call')} since {format_time(first.first_seen_ns)}.",
        f"Likely cause: {_AT_FAULT[first.party]}.",
        *_releases_before(store, callers, first),
    ]
    return Notice(lines, "/errors", callers.query if groups[1:] else {"error": first.fingerprint})


def _releases_before(store: Store, callers: Filter, group: ErrorGroup) -> Iterator[str]:
    """Versions that arrived in the day before it, unless the one that they replace has the error too."""
    seen, failing = group.first_seen_ns, replace(callers, error=group.fingerprint)
    for by in VERSIONED:
        with suppress(UserError):  # nothing of that kind was replaced
            old, new, _ = choose(store, replace(callers, since=seen - 2 * DAY, until=seen + 1), [], by)
            is_in_old = any(each.name == old.name for each in versions(store, failing, by))
            if seen - new.since < DAY and new.since > old.since and not is_in_old:
                yield f"The {by.replace('_', ' ')} went from {old.name} to {new.name} at {format_time(new.since)}."
