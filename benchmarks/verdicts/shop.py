"""Releases of the example shop's agent, beside kinds of change that the simulated ones lack."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random

from benchmarks.verdicts.truth import Case
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.analysis.timeline import DAY
from spanloom.workbench.example.shop import Setup
from spanloom.workbench.example.traffic import traffic

DAYS, TASKS_A_DAY = 5, 250
ROLLOUTS = ("cut-over", "steady ramp", "half of the turns", "rolled back")
SECONDS = ("drift", "growing incident", "two incidents", "new tenant", "second release", "two more releases")
_ALL_CALLS = ("tokens", "cost", "latency", "steps", "trajectory", "repeats", "faithfulness", "success")
_FAILING = ("completion", "tool_failures", "call_failures", "call_seconds")


def _times(name: str, factor: float) -> Callable[[Setup, float], None]:
    return lambda setup, size: setattr(setup, name, getattr(setup, name) * factor**size)


def _plus(name: str, step: float) -> Callable[[Setup, float], None]:
    return lambda setup, size: setattr(setup, name, getattr(setup, name) + step * size)


def _slow_tool(setup: Setup, size: float) -> None:
    setup.tools["track_parcel"].seconds += 3 * size


def _failing_tool(setup: Setup, size: float) -> None:
    setup.tools["track_parcel"].failure_rate += 0.45 * size


# What a release can do: what carries it, the row that shows it, those that follow, and how it alters a task.
HARMS: dict[str, tuple[str, str, tuple[str, ...], Callable[[Setup, float], None]]] = {
    "searches again": ("prompt", "tokens", _ALL_CALLS + _FAILING, _plus("search_again", 0.6)),
    "longer prompt": ("prompt", "tokens", ("cost", "latency"), _times("prompt_size", 1.7)),
    "worse answers": ("prompt", "faithfulness", ("success",), _plus("quality", -0.2)),
    "dearer model": ("model", "cost", (), _times("price", 1.4)),
    "slower model": ("model", "latency", ("call_seconds",), _times("model_delay", 1.6)),
    "slower tool": ("tool", "latency", ("call_seconds",), _slow_tool),
    "failing tool": ("tool", "completion", _ALL_CALLS + _FAILING, _failing_tool),
}
NAMES = {
    "prompt": ("v6", "next"),
    "model": ("gpt-4o-mini-2024-07-18", "next"),
    "tool": ("track_parcel@1", "track_parcel@next"),
}


def _release(setup: Setup, carrier: str) -> None:
    if carrier == "tool":
        setup.tools["track_parcel"].version = "next"
    else:
        setattr(setup, f"{carrier}_version", "next")


def case(seed: str) -> Case:
    rng = Random(seed)
    rollout, second, harm = map(rng.choice, (ROLLOUTS, SECONDS, list(HARMS)))
    carrier, metric, also, alter = HARMS[harm]
    others = rng.sample([each for each in (*NAMES, "agent") if each != carrier], 2)
    size, start = rng.choice((0, rng.uniform(1, 1.3))), rng.uniform(2, 2.6)
    epoch, near = (20_000 + rng.randrange(7)) * DAY, start + rng.choice((-1, 1)) * rng.uniform(0.8, 1.3)
    spells = [rng.uniform(0, DAYS - 0.4) for _ in range(2)]

    def change(setup: Setup, draw: Random) -> None:
        day = (setup.time_ns - epoch) / DAY
        shares = {"steady ramp": (day - start) / 1.5, "half of the turns": 0.5, "rolled back": day < start + 1.5}
        lot = draw.random() if rollout == "half of the turns" else Random(setup.session).random()
        if day > start and lot < shares.get(rollout, 1):
            _release(setup, carrier)
            alter(setup, size)
        if second == "drift":
            alter(setup, 0.7 * day / DAYS)
        elif second == "growing incident" and abs(day - near) < 0.6:
            alter(setup, 1 - abs(day - near) / 0.6)
        elif second == "two incidents" and any(0 < day - spell < 0.4 for spell in spells):
            alter(setup, 1)
        elif second == "new tenant" and day > near and Random(setup.user).random() < 0.4:
            setup.tenant = "initech"
        elif second.endswith(("release", "releases")) and day > near:
            _release(setup, others[0])
            alter(setup, 0.7)
        if second == "two more releases" and draw.random() < day / DAYS:
            _release(setup, others[1])

    def spans() -> Iterator[SpanRecord]:
        for task in traffic(epoch, epoch + DAYS * DAY, TASKS_A_DAY, rng, change):
            yield from task

    harmless = Case((rollout, second, harm), NAMES[carrier], epoch + int(start * DAY), spans, disturbed=metric)
    return replace(harmless, metric=metric, also=also) if size else harmless
