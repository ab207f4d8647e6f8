"""Measures whether `explain` names the right cause, how often anomalies cry wolf, and the trajectory score.

    python -m benchmarks.diagnosis                        # seeded regressions and unchanged days; about a minute
    python -m benchmarks.diagnosis --runs FILE            # AUC on tau-bench retail runs (JSON lines: reward, traj)
    python -m benchmarks.diagnosis --db build/bench/workbench.db   # speed, on the file of benchmarks.workbench

The rules were tuned on seeds below 100. The default seed was not used for that.
"""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from spanloom.runtime import runtime
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.analysis.anomalies import anomalies
from spanloom.workbench.analysis.compare import compare
from spanloom.workbench.analysis.explain import explain
from spanloom.workbench.analysis.findings import findings, patterns
from spanloom.workbench.analysis.intervals import percentile, rate_interval
from spanloom.workbench.analysis.overview import overview
from spanloom.workbench.analysis.stats import stats
from spanloom.workbench.analysis.timeline import DAY, HOUR
from spanloom.workbench.example.shop import SEARCH, TENANTS, WORKFLOWS, Setup
from spanloom.workbench.example.traffic import traffic
from spanloom.workbench.store.core import Store
from spanloom.workbench.store.database import open_store
from spanloom.workbench.store.search import Filter

EPOCH = 20_000 * DAY
TASKS_A_DAY = 300
# What goes wrong: the metric that shows it, and how a size from 0 (small) to 1 (large) alters a task.
HARMS: dict[str, tuple[str, Callable[[Setup, float, str], None]]] = {
    "searches again": ("tokens", lambda s, x, _: setattr(s, "search_again", 0.35 + 0.6 * x)),
    "more steps": ("tokens", lambda s, x, _: setattr(s, "extra_step", 0.4 + 0.25 * x)),
    "longer prompts": ("tokens", lambda s, x, _: setattr(s, "prompt_size", s.prompt_size * (1.5 + 1.5 * x))),
    "longer replies": ("cost", lambda s, x, _: setattr(s, "reply_size", 3 + 3 * x)),
    "higher price": ("cost", lambda s, x, _: setattr(s, "price", 1.3 + 2 * x)),
    "slow model": ("latency", lambda s, x, _: setattr(s, "model_delay", s.model_delay * (1.3 + x))),
    "model errors": ("failures", lambda s, x, _: setattr(s, "model_failure_rate", 0.04 + 0.08 * x)),
    "worse answers": ("faithfulness", lambda s, x, _: setattr(s, "quality", 0.78 - 0.25 * x)),
    "large results": ("tokens", lambda s, x, tool: setattr(s.tools[tool], "result_bytes", 6000 + 10_000 * x)),
    "slow tool": ("latency", lambda s, x, tool: setattr(s.tools[tool], "seconds", 2 + 4 * x)),
    "tool errors": ("failures", lambda s, x, tool: setattr(s.tools[tool], "failure_rate", 0.35 + 0.35 * x)),
}
OF_TOOLS = ("large results", "slow tool", "tool errors")
KINDS = [
    *(("prompt_version", harm) for harm in ("searches again", "more steps", "longer prompts", "worse answers")),
    *(("model", harm) for harm in ("longer replies", "higher price", "slow model", "model errors", "worse answers")),
    *(("tool", harm) for harm in OF_TOOLS),
    *(("tenant", harm) for harm in ("longer prompts", "more steps", "model errors")),
    ("tool, same version", "slow tool"),
    ("model, same version", "slow model"),
    ("workflow", "longer prompts"),
    ("agent_version", "more steps"),
    ("tenant", "volume"),
]
RELEASES = ("prompt_version", "model", "tool", "agent_version")


def release(setup: Setup, dimension: str, tool: str) -> None:
    if dimension == "tool":
        setup.tools[tool].version = "next"
    else:
        setattr(setup, "model_version" if dimension == "model" else dimension, "next")


@dataclass
class Regression:
    """One cause, and two harmless releases that start at the same moment."""

    carrier: str
    harm: str
    rng: Random

    def __post_init__(self) -> None:
        rng, tools = self.rng, [SEARCH, "get_order", "track_parcel"]
        self.dimension = self.carrier.partition(",")[0]
        self.size, self.rollout = rng.random(), rng.choice((0.4, 0.7, 1, 1))
        self.tool = tools.pop(rng.randrange(3))
        self.segment = rng.choice(list(WORKFLOWS if self.carrier == "workflow" else TENANTS))
        self.metric = HARMS[self.harm][0] if self.harm in HARMS else "tokens"
        # A harmless tool goes to everyone. So may another release, unless that leaves nothing to tell the two apart.
        everyone = self.rollout == 1 or self.carrier not in RELEASES
        distinct = self.dimension in ("tool", "tenant") or not everyone
        other = rng.choice([each for each in RELEASES if each not in (self.dimension, "tool")])
        self.distractors = [("tool", rng.choice(tools), 1), (other, "", rng.choice((0.3, 0.6, 1 if distinct else 0.5)))]

    def __call__(self, setup: Setup, rng: Random) -> None:
        for dimension, tool, rollout in self.distractors:
            if rng.random() < rollout:
                release(setup, dimension, tool)
        if self.carrier in RELEASES:
            if rng.random() >= self.rollout:
                return
            release(setup, self.carrier, self.tool)
        elif self.carrier in ("tenant", "workflow") and getattr(setup, self.carrier) != self.segment:
            return
        if self.harm in HARMS:
            HARMS[self.harm][1](setup, self.size, self.tool)

    def tasks(self, since: int, until: int) -> Iterator[list[SpanRecord]]:
        yield from traffic(since, until, TASKS_A_DAY, self.rng, self)

        def surge(setup: Setup, rng: Random) -> None:
            self(setup, rng)
            setup.tenant = self.segment

        if self.harm == "volume":
            yield from traffic(since, until, TASKS_A_DAY * (0.6 + self.size), self.rng, surge)

    def is_named_by(self, cause: Any) -> bool:
        if (self.carrier, self.tool, cause.dimension) == ("tool, same version", SEARCH, "retrieval"):
            return True  # that tool's time is all in its retrieval
        name = {"tool": self.tool, "tenant": self.segment, "workflow": self.segment}.get(self.dimension)
        new = self.carrier not in RELEASES or "next" in (cause.name, cause.version)
        return cause.dimension == self.dimension and name in (None, cause.name) and new


@contextmanager
def filled(path: Path, tasks: Iterable[list[SpanRecord]]) -> Iterator[Store]:
    with open_store(path, create=True) as store:
        store.add(span for task in tasks for span in task)
        yield store


def share(hits: int, count: int) -> str:
    interval = rate_interval(hits, count)
    return f"{hits} of {count} ({interval.value:.1%}; 95% interval {interval.low:.1%} to {interval.high:.1%})"


def measure_causes(folder: Path, seed: int, rounds: int) -> None:
    """Each round has two ordinary days, followed in turn by a day of each regression."""
    right: Counter[str] = Counter()
    sizes = []
    for number in range(rounds):
        rng = Random(f"causes {seed} {number}")
        start = EPOCH + rng.randrange(1000 * 24) * HOUR
        onset = start + 2 * DAY
        with filled(history := folder / f"history-{number}.db", traffic(start, onset, TASKS_A_DAY, rng)):
            pass
        for carrier, harm in KINDS:
            regression = Regression(carrier, harm, Random(rng.random()))
            with filled(shutil.copy(history, folder / "case.db"), regression.tasks(onset, onset + DAY)) as store:
                found, given = (explain(store, Filter(since=since), regression.metric) for since in (None, onset))
                right["flagged"] += any(anomaly.until > onset for anomaly in anomalies(store, Filter()))
            if given.mean.unit not in ("rate", "score") and harm != "volume":
                sizes.append(given.mean.after / given.mean.before - 1)
            for how, explanation in (("found", found), ("given", given)):
                if explanation.causes and regression.is_named_by(explanation.causes[0]):
                    right[how] += 1
                else:
                    named = explanation.causes[0].message if explanation.causes else "nothing"
                    print(f"  missed ({how}): {carrier}, {harm}, {given.mean.change}; named {named}")
    count = rounds * len(KINDS)
    print(f"first cause right, with the periods found by `explain`: {share(right['found'], count)}")
    print(f"first cause right, with the periods given: {share(right['given'], count)}")
    print(f"flagged as an anomaly within a day: {share(right['flagged'], count)}")
    moved = f"{min(sizes):+.0%} to {max(sizes):+.0%}, median {statistics.median(sizes):+.0%}"
    print(f"tokens, cost and latency moved by {moved}")


def measure_false_alarms(folder: Path, seed: int, days: int, tasks_a_day: int) -> None:
    """At the end of each unchanged day, with the week before it as history: is any metric flagged in that day?"""
    rng = Random(f"calm {seed}")
    start = EPOCH + rng.randrange(1000 * 24) * HOUR
    alarms = causes = certain = 0

    def harmless(setup: Setup, _: Random) -> None:
        setup.prompt_version = f"v{(setup.time_ns - start) // (5 * DAY)}"

    with filled(folder / "calm.db", traffic(start, start + (days + 3) * DAY, tasks_a_day, rng, harmless)) as store:
        for since in range(start + 3 * DAY, start + (days + 3) * DAY, DAY):
            day = Filter(since=since, until=since + DAY)
            alarms += bool(anomalies(store, day))
            named = [cause for cause in explain(store, day).causes if cause.how != "volume"]
            causes += bool(named)
            certain += any(cause.certain for cause in named)
    print(f"unchanged days with an anomaly: {share(alarms, days)}")
    print(f"unchanged days for which `explain` names a cause other than volume: {share(causes, days)}")
    print(f"  and does not say that it may be chance: {share(certain, days)}")


def replayed(runs: list[dict[str, Any]]) -> list[SpanRecord]:
    """Sends each run's requests through the real openai SDK, to a transport that gives the recorded replies."""
    from spanloom.core.recorder import Sweep
    from spanloom.testing import capture_spans

    with capture_spans() as spans:
        import httpx2
        import openai

        def reply(request: httpx2.Request) -> httpx2.Response:
            body = json.loads(request.content)
            message = runs[int(body["metadata"]["session_id"])]["traj"][len(body["messages"])]
            choice = {
                "index": 0,
                "message": message,
                "finish_reason": "tool_calls" if message.get("tool_calls") else "stop",
            }
            # The runs record no usage, so a token is taken for four bytes.
            usage = {"prompt_tokens": len(request.content) // 4, "completion_tokens": len(json.dumps(message)) // 4}
            return httpx2.Response(200, json={"model": "gpt-4o", "choices": [choice], "usage": usage})

        client = openai.OpenAI(api_key="replay", http_client=httpx2.Client(transport=httpx2.MockTransport(reply)))
        for number, run in enumerate(runs):
            history = [{key: value for key, value in each.items() if value is not None} for each in run["traj"]]
            for at in (at for at, message in enumerate(history) if message["role"] == "assistant"):
                sent = {"messages": history[:at], "metadata": {"session_id": str(number)}}
                client.chat.completions.create(model="gpt-4o", messages=[], extra_body=sent)
        runtime.sweep(Sweep.EXIT)
        return spans.all()


def auc(scored: list[tuple[float, bool]]) -> float:
    """The chance that a run that passed scores above one that failed; a tie counts half."""
    passed, failed = ([score for score, good in scored if good == wanted] for wanted in (True, False))
    return statistics.fmean((high > low) + (high == low) / 2 for high in passed for low in failed)


def measure_trajectory(folder: Path, path: Path) -> None:
    runs = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    scores: defaultdict[str | None, list[float]] = defaultdict(list)
    with filled(folder / "runs.db", [replayed(runs)]) as store:
        for task in store.find(limit=-1):
            scores[task.session].append(task.trajectory_score)
        kinds = dict(Counter(found.kind for found in findings(store, Filter())))
    # Each turn of a conversation is a task. A run is as good as its worst.
    scored = [(min(scores[str(number)]), run["reward"] == 1) for number, run in enumerate(runs)]
    rng = Random(0)
    resampled = sorted(auc(rng.choices(scored, k=len(scored))) for _ in range(1000))
    low, high = percentile(resampled, 0.025), percentile(resampled, 0.975)
    print(f"trajectory score against reward: AUC {auc(scored):.2f} (95% bootstrap interval {low:.2f} to {high:.2f})")
    for name, wanted in (("passed", True), ("failed", False)):
        group = [score for score, good in scored if good == wanted]
        print(f"  {len(group)} {name}, of which {sum(score < 1 for score in group)} have a finding")
    print(f"  findings in {sum(map(len, scores.values()))} tasks: {kinds}")


def measure_speed(path: Path) -> None:
    everything = Filter()
    with open_store(path) as store:
        questions: dict[str, Callable[[], object]] = {
            "overview": lambda: overview(store, everything),
            "patterns": lambda: patterns(store, everything),
            "stats": lambda: stats(store, everything),
            "stats --by tenant": lambda: stats(store, everything, "tenant"),
            "stats --by tool": lambda: stats(store, everything, "tool"),
            "explain": lambda: explain(store, everything),
            "compare": lambda: compare(store, everything),
        }
        print(f"{store.count():,} tasks; CPU time, median of 3:")
        for name, question in questions.items():
            times = []
            for _ in range(3):
                started = time.process_time()
                question()
                times.append(time.process_time() - started)
            print(f"  {statistics.median(times) * 1000:5.0f} ms  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5, help=f"of {len(KINDS)} regressions each")
    parser.add_argument("--days", type=int, default=120, help="unchanged days")
    parser.add_argument("--rate", type=int, default=TASKS_A_DAY, help="tasks on each of those days")
    parser.add_argument("--runs", type=Path)
    parser.add_argument("--db", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.runs:
            measure_trajectory(Path(folder), args.runs)
        if args.db:
            measure_speed(args.db)
        if args.rounds and not (args.runs or args.db):
            measure_causes(Path(folder), args.seed, args.rounds)
        if args.days and not (args.runs or args.db):
            measure_false_alarms(Path(folder), args.seed, args.days, args.rate)


if __name__ == "__main__":
    main()
