"""CPU added by each way of using the SDK, at its usual size and at ten times that: `python -m benchmarks.interfaces`.

One process alternates between traced and untraced rounds, and exports over OTLP to a receiver in another. All threads
and the flush count. Cost should grow no faster than the input.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # for the scripted replies

from opentelemetry import metrics, trace

import spanloom
from benchmarks.overhead import workloads
from benchmarks.overhead.channel import Child
from benchmarks.overhead.workloads import MODEL, Scene, Steps
from spanloom import settings
from spanloom.runtime import runtime

ROUNDS = 5
tracer = spanloom.get_tracer()


def forever(step: Callable[[], object]) -> Steps:
    while True:
        yield step


def manual_span(scene: Scene, scale: int) -> Steps:
    def step(text: str) -> None:
        with tracer.span("work", input_snapshot=text) as span:
            span.output_snapshot = text

    while True:
        yield partial(step, scene.prose.text(1000 * scale))


def manual_tool(scene: Scene, scale: int) -> Steps:
    rows = [{"id": number, "text": scene.prose.text(100)} for number in range(10 * scale)]
    return forever(partial(spanloom.tool("look_up")(lambda order: rows), "A-1042"))


def rag(scene: Scene, scale: int) -> Steps:
    client = scene.openai()

    @spanloom.agent
    def answer(documents: list[str]) -> None:
        found = search("refunds", documents)
        client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": "\n".join(found)}])

    search = spanloom.retriever("kb")(lambda query, documents: documents)
    while True:
        scene.will_say(scene.build.chat, scene.prose.text(400))
        yield partial(answer, [scene.prose.text(1000) for _ in range(10 * scale)])


def plain_tool(scene: Scene, scale: int) -> Steps:
    """A loop's turn, whose function is found and measured. Less the row above, it is what that costs."""
    found = json.dumps({"text": scene.prose.text(500)})
    return workloads.tool_loop(scene, turns=20 * scale, tools={"search": lambda query: found})


def long_chat(scene: Scene, scale: int) -> Steps:
    return workloads.chat(scene, earlier=20 * scale)


def stream(scene: Scene, scale: int, api: str) -> Steps:
    client = scene.openai()
    create = client.responses.create if api == "responses" else client.chat.completions.create
    request = {"input" if api == "responses" else "messages": scene.messages(), "model": MODEL, "stream": True}
    while True:
        build = scene.build.response_stream if api == "responses" else scene.build.chat_stream
        scene.will_say(build, scene.prose.words(300 * scale))
        yield lambda: sum(1 for _ in create(**request))


def loop_turn(scene: Scene, scale: int) -> Steps:
    return workloads.tool_loop(scene, turns=20 * scale)


# What is timed, and the steps in a round at each of the two sizes.
CASES: dict[str, tuple[Callable[[Scene, int], Steps], int, int]] = {
    "`tracer.span` with 1 kB in and out": (manual_span, 2000, 500),
    "`@tool` that returns 10 rows": (manual_tool, 2000, 500),
    "`@agent` with 10 documents and a model call": (rag, 200, 30),
    "Chat of 60 kB": (long_chat, 150, 20),
    "Chat stream of 300 chunks": (partial(stream, api="chat"), 40, 6),
    "Responses stream of 300 events": (partial(stream, api="responses"), 30, 4),
    "A turn of a 20-turn loop": (loop_turn, 200, 200),
    "The same with a measured plain tool": (plain_tool, 200, 200),
}


def round_of(steps: Steps, count: int) -> float:
    """Microseconds of CPU for a step, less the time that this thread takes to prepare it."""
    preparing, started = 0, time.process_time_ns()
    for _ in range(count):
        before = time.thread_time_ns()
        (step,) = islice(steps, 1)
        preparing += time.thread_time_ns() - before
        step()
    if runtime.recorder is not None:
        spanloom.flush()
    return (time.process_time_ns() - started - preparing) / count / 1000


def added(steps: Steps, count: int) -> Iterator[float]:
    recorder = runtime.recorder
    round_of(steps, count)
    for _ in range(ROUNDS):
        runtime.recorder = None
        untraced = round_of(steps, count)
        runtime.recorder = recorder
        yield round_of(steps, count) - untraced


def main() -> None:
    with closing(Child("receiver", [sys.executable], "receiver", os.environ)) as receiver:
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{receiver.call('listen', 'http/protobuf')}"
        os.environ["OTEL_EXPORTER_OTLP_HEADERS"] = "worker=interfaces"
        spanloom.instrument()
        print("| µs added | Content off | Ten times | Content on | Ten times |\n|---|--:|--:|--:|--:|")
        for title, (case, *counts) in CASES.items():
            cells = []
            for rate in (0.0, 1.0):
                settings.use(replace(settings.current(), snapshot_rate=rate))
                for scale, count in zip((1, 10), counts, strict=True):
                    cells.append(f"{statistics.median(added(case(Scene(), scale), count)):,.0f}")
            print(f"| {title} | {' | '.join(cells)} |", flush=True)
        for provider in (trace.get_tracer_provider(), metrics.get_meter_provider()):
            provider.shutdown()  # while the receiver is still there


if __name__ == "__main__":
    main()
