"""Releases in six days of simulated conversations."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any

from benchmarks.verdicts.truth import Case
from spanloom.semconv import attributes as A
from spanloom.semconv.operation import Operation, encode
from spanloom.semconv.record import Scope, SpanRecord
from spanloom.workbench.analysis.timeline import DAY

EPOCH, DAYS = 20_000 * DAY, 6
ROLLOUTS = ("cut-over", "staged", "canary", "by tenant")
SECONDS = (
    *("incident before", "incident after", "incident across", "incident to the end", "incident of one tenant"),
    *("version before", "version after", "version staged", "version at once", "tenant mix", "workflow mix"),
)
TURNS = {"one turn": 1, "some turns": 2, "many turns": 6}
TAILS = ("light tails", "heavy tails")
# For each harm: the row that shows it, and those that follow from it.
HARMS = {
    "tokens": ("tokens", ("cost",)),
    "seconds": ("latency", ("call_seconds",)),
    "failures": ("completion", ("tool_failures", "call_failures", "trajectory")),
}
NAMES = {"prompt": ("v1", "v2"), "model": ("small", "large"), "tool": ("lookup@1", "lookup@2")}
_TENANTS, _WORKFLOWS = (1.0, 0.7, 1.4, 2.5), (1.0, 0.5, 2.0)  # how large their tasks are


@dataclass
class Turn:
    day: float
    tenant: int
    workflow: int
    tokens: float
    seconds: float
    failures: float
    new: set[str] = field(default_factory=set)

    def suffer(self, harm: str, factor: float) -> None:
        setattr(self, harm, getattr(self, harm) * factor)


class Release:
    def __init__(self, seed: str, conversations: int = 900, **chosen: Any) -> None:
        """What is not `chosen` is drawn."""
        rng = self.rng = Random(seed)
        self.conversations = conversations
        self.rollout, self.second, self.turns, self.tails = map(rng.choice, (ROLLOUTS, SECONDS, list(TURNS), TAILS))
        self.carrier, self.other = rng.sample(list(NAMES), 2)
        self.harm, self.start = rng.choice(list(HARMS)), rng.uniform(2.5, 3.5)
        vars(self).update(chosen)
        size = rng.uniform(6, 10) if self.harm == "failures" else rng.uniform(1.5, 2)
        self.factor = chosen.get("factor", rng.choice((1, 1, 1, size, size, 1 / size)))
        # The second change moves the same metric, either way, and by as much or more.
        self.disturbance = rng.uniform(4, 8) if self.harm == "failures" else rng.uniform(1.4, 3)
        if self.second.startswith("version") and self.harm != "failures" and rng.random() < 0.5:
            self.disturbance **= -1
        gap, length = rng.uniform(1, 1.5), rng.uniform(0.2, 1)
        self.window = {
            "before": (self.start - gap - length / 2, self.start - gap + length / 2),
            "across": (self.start - length / 2, self.start + length),
            "to the end": (self.start + gap, DAYS),
        }.get(self.second.partition(" ")[2], (self.start + gap - 0.8, self.start + gap - 0.8 + length))
        self.other_start = self.start + {"version before": -gap, "version after": gap}.get(self.second, -0.5)

    def case(self) -> Case:
        metric, also = HARMS[self.harm]
        traits = self.rollout, self.second, self.turns, self.tails, self.carrier, self.harm
        case = Case(traits, NAMES[self.carrier], EPOCH + int(self.start * DAY), self.spans, disturbed=metric)
        if self.factor != 1:
            case = replace(case, metric=metric, verdict="worse" if self.factor > 1 else "better", also=also)
        return replace(case, entangled=self.other) if self.second == "version at once" else case

    def is_released(self, turn: Turn, lot: float) -> bool:
        since = turn.day - self.start
        if self.rollout == "by tenant":
            return since > 0.4 * turn.tenant
        return since > 0 and lot < {"cut-over": 1, "canary": 0.3, "staged": 0.2 + 0.4 * int(since)}[self.rollout]

    def alter(self, turn: Turn, lots: tuple[float, float]) -> None:
        if released := self.is_released(turn, lots[0]):
            turn.new.add(self.carrier)
        if self.harm == "failures" and self.factor < 1:  # a fix needs something to mend
            turn.suffer(self.harm, 1 if released else 1 / self.factor)
        elif released:
            turn.suffer(self.harm, self.factor)
        if self.second.startswith("version"):
            share = {"version at once": released, "version staged": (turn.day - self.other_start) / 2}
            if hit := lots[1] < share.get(self.second, turn.day > self.other_start):
                turn.new.add(self.other)
        else:
            hit = self.second.startswith("incident") and self.window[0] < turn.day < self.window[1]
            hit = hit and (turn.tenant == 0 or not self.second.endswith("tenant"))
        if hit and self.harm == "failures":
            turn.failures += (1 - turn.failures) * 0.05 * self.disturbance
        elif hit:
            turn.suffer(self.harm, self.disturbance)

    def spans(self) -> Iterator[SpanRecord]:
        rng = self.rng
        days = [rng.lognormvariate(0, 0.03) for _ in range(DAYS + 1)]
        for number in range(self.conversations):
            day, lots = rng.uniform(0, DAYS), (rng.random(), rng.random())
            late = day > self.start
            (tenant,) = rng.choices(range(4), (4, 3, 2, 8 if late and self.second == "tenant mix" else 1))
            (workflow,) = rng.choices(range(3), (3, 3, 8 if late and self.second == "workflow mix" else 1))
            size = _TENANTS[tenant] * _WORKFLOWS[workflow] * days[int(day)]
            tokens, seconds = (size * rng.lognormvariate(0, 0.35) for _ in range(2))
            seconds *= 1 + 0.1 * math.sin(2 * math.pi * day)
            failures = 0.04 * math.sqrt(size) * rng.choice((0.5, 1.5))
            for at in range(1 + int(rng.expovariate(1) * (TURNS[self.turns] - 1) + 0.5)):
                noise = [self.noise() for _ in range(2)]
                turn = Turn(day + at / 1000, tenant, workflow, tokens * noise[0], seconds * noise[1], failures)
                turn.tokens *= 1 + at / 10  # the history grows
                self.alter(turn, lots)
                yield from _spans(turn, f"conversation-{number}", rng)

    def noise(self) -> float:
        return self.rng.lognormvariate(0, 0.3) if self.tails == "light tails" else 1 + self.rng.paretovariate(1.5) / 3


def _spans(turn: Turn, session: str, rng: Random) -> Iterator[SpanRecord]:
    trace_id, start = rng.getrandbits(128), EPOCH + int(turn.day * DAY)
    prompt, model, tool = (names[carrier in turn.new] for carrier, names in NAMES.items())
    ids = {A.SESSION_ID: session, A.TENANT_ID: f"t{turn.tenant}", A.WORKFLOW_ID: f"w{turn.workflow}"}
    ids[A.PROMPT_VERSION] = prompt
    status = "failed" if rng.random() < turn.failures else "success"

    def span(number: int, begin: float, end: float, **fields: Any) -> SpanRecord:
        attributes = encode(Operation(name=fields["type"], extra=ids, **fields))[0]
        times = (start + int(share * turn.seconds * 1e9) for share in (begin, end))
        return SpanRecord(trace_id, number, int(number > 1), fields["type"], *times, attributes, {}, Scope("spanloom"))

    usage = {"input_tokens": int(1000 * turn.tokens), "output_tokens": 20, "cost": turn.tokens / 1000}
    yield span(1, 0, 1, type="agent_step", task=True, status=status)
    yield span(2, 0, 0.8, type="llm_call", operation="chat", request_model=model, **usage)
    yield span(3, 0.8, 1, type="tool_call", tool_name="lookup", tool_version=tool[-1], status=status)


def case(seed: str) -> Case:
    return Release(seed).case()
