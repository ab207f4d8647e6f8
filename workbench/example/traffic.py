"""When tasks arrive, for whom, and how the agent is set up at that moment."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random

from spanloom.semconv.record import ERROR, SpanRecord
from spanloom.workbench.analysis.timeline import DAY, HOUR, SECOND
from spanloom.workbench.example.agent import play
from spanloom.workbench.example.shop import EXCHANGE, TENANTS, WORKFLOWS, Setup

Change = Callable[[Setup, Random], None]
_BUSIEST = 1.7
_FOLLOW_UPS = 0.25


def _load(time_ns: int) -> float:
    """Arrivals relative to the mean: most in the afternoon, few at night, and fewer at weekends."""
    weekend = (time_ns // DAY + 3) % 7 >= 5
    return (1 + 0.7 * math.cos(2 * math.pi * (time_ns % DAY - 14 * HOUR) / DAY)) * (0.85 if weekend else 1)


def traffic(
    since: int, until: int, tasks_a_day: float, rng: Random, change: Change | None = None, content: bool = False
) -> Iterator[list[SpanRecord]]:
    """The spans of each task, in order of time. `change` may alter a task's setup before it runs."""
    now, previous = since, None
    while (now := now + int(rng.expovariate(tasks_a_day * _BUSIEST / DAY))) < until:
        if rng.random() * _BUSIEST > (load := _load(now)):
            continue
        # Tenants keep their own hours, so the mix changes through the day.
        shares = [
            t.share * (1 + 0.5 * math.cos(2 * math.pi * (now / HOUR - t.peak_hour) / 24)) for t in TENANTS.values()
        ]
        (tenant,) = rng.choices(list(TENANTS), shares)
        (workflow,) = rng.choices(list(WORKFLOWS), [each.share for each in WORKFLOWS.values()])
        setup = Setup(now, tenant, workflow, f"session-{rng.getrandbits(32):08x}", f"customer-{rng.randrange(900)}")
        if previous and rng.random() < _FOLLOW_UPS:
            setup.tenant, setup.session, setup.user = previous.tenant, previous.session, previous.user
            setup.said = previous.said
        # The provider is slower when busy, and no two days are quite alike.
        day = Random(now // DAY)
        setup.model_delay = (0.85 + 0.15 * load) * day.lognormvariate(0, 0.04)
        setup.prompt_size = day.lognormvariate(0, 0.02)
        if change:
            change(setup, rng)
        if setup.script is EXCHANGE[0]:
            yield from _exchange(setup, rng, content)
        else:
            yield play(previous := setup, rng, content)


def _exchange(setup: Setup, rng: Random, content: bool) -> Iterator[list[SpanRecord]]:
    """A customer who is asked to confirm each step, by an agent that remembers three messages."""
    setup = replace(setup, session=f"exchange-{rng.getrandbits(32):08x}", said=[], window=3)
    setup.order = f"A-{rng.randrange(1000, 9999)}"
    for setup.script in EXCHANGE:
        yield (spans := play(setup, rng, content))
        if spans[0].status_code == ERROR:
            return
        setup.time_ns = spans[0].end_ns + rng.randrange(5, 40) * SECOND
