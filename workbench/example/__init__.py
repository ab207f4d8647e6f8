"""A week of generated traffic from a shop's support agent, with a few things going wrong in it."""

import time
from random import Random

from spanloom.workbench.analysis.timeline import DAY, HOUR
from spanloom.workbench.example.shop import Setup
from spanloom.workbench.example.traffic import traffic
from spanloom.workbench.store.core import Store


def generate(store: Store, tasks_a_day: int = 300, end_ns: int | None = None, seed: int = 1) -> int:
    """Store the seven days up to `end_ns`, or now, and count their tasks. Their environment is `generated`."""
    end = end_ns or time.time_ns()

    def story(setup: Setup, rng: Random) -> None:
        ago = end - setup.time_ns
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
    for start in range(0, len(tasks), 200):
        store.add(record for task in tasks[start : start + 200] for record in task)
    return len(tasks)
