"""A week of generated traffic from a shop's support agent, with a few things going wrong in it."""

import time
from collections import Counter
from random import Random

from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.analysis.timeline import DAY, HOUR
from spanloom.workbench.example.shop import EXCHANGE, MANUALS, Setup
from spanloom.workbench.example.traffic import traffic
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.model import DEFAULT_TENANT
from spanloom.workbench.store.queries.conversations import Remark, add_remarks

_PAGES = "".join(
    f"\n\nPage {page}. " + "Unplug the kettle and let it cool before you clean it. " * 12 for page in range(220)
)
_ONE_END = 1_798_898_400 * 10**9
"""Traffic depends on the hour. The week is made for this one and then moved, so that it always tells the same story."""


def generate(store: Store, tasks_a_day: int = 300, end_ns: int | None = None, seed: int = 1) -> int:
    """Store the seven days up to `end_ns`, or now, and count their tasks. Their environment is `generated`."""
    end = end_ns or _ONE_END
    pastes = [_PAGES]

    def story(setup: Setup, rng: Random) -> None:
        ago, lot = end - setup.time_ns, rng.random()
        setup.guarded = setup.tenant == "initech"
        if lot < 0.05:
            setup.workflow, setup.script = "manuals", MANUALS
        elif lot < 0.07 and ago > HOUR:
            setup.workflow, setup.script = "exchanges", EXCHANGE[0]
        elif pastes and ago < 5 * DAY and setup.workflow == "questions":  # someone pastes a whole manual
            setup.pasted, setup.said = pastes.pop(), []
            setup.session += "-manual"
        if ago < 2 * DAY:  # a prompt that makes the agent search again
            setup.prompt_version, setup.search_again = "v7", 0.5
        if ago < 4 * DAY:  # a release that does no harm
            setup.tools["get_order"].version = "3"
        if ago < 1 * DAY:  # and one that does
            setup.tools["track_parcel"].version, setup.tools["track_parcel"].failure_rate = "2", 0.6
        if 3 * DAY < ago < 3 * DAY + 9 * HOUR:  # a slow spell at the provider
            setup.model_delay *= 3
        if 6 * HOUR < ago < 18 * HOUR and setup.tenant == "globex":
            setup.injection_rate = 0.6

    tasks = list(traffic(end - 7 * DAY, end, tasks_a_day, Random(seed), story, content=True))
    offset = (end_ns or time.time_ns()) - end
    for start in range(0, len(tasks), 200):
        store.add(_moved(record, offset) for task in tasks[start : start + 200] for record in task)
    turns = Counter((task[0].attributes[A.SESSION_ID], task[0].attributes[A.TENANT_ID]) for task in tasks)
    closed = {key: count == len(EXCHANGE) for key, count in turns.items() if key[0].startswith("exchange")}
    remarks = {
        key: Remark("outcome", "application", outcome="un" * (not done) + "resolved") for key, done in closed.items()
    }
    add_remarks(store, [((session, DEFAULT_TENANT, tenant), remark) for (session, tenant), remark in remarks.items()])
    return len(tasks)


def _moved(record: SpanRecord, by_ns: int) -> SpanRecord:
    record.start_ns, record.end_ns = record.start_ns + by_ns, record.end_ns + by_ns
    record.events = tuple(event._replace(time_ns=event.time_ns + by_ns) for event in record.events)
    return record
