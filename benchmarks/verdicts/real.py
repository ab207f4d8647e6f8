"""Real conversations, dealt at random to two versions, with and without an effect put in."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from random import Random

from benchmarks.verdicts.truth import Case
from spanloom.semconv import attributes as A
from spanloom.semconv.record import SpanRecord
from spanloom.workbench.analysis.timeline import DAY

EPOCH = 20_000 * DAY
FACTORS = (1, 1, 1, 1.4, 1.6, 0.6)  # on the new version's input tokens


def conversations(spans: list[SpanRecord], solved: list[bool]) -> list[list[SpanRecord]]:
    """Each has its reward as the outcome of its last task."""
    found = defaultdict(list)
    for span in spans:
        found[span.attributes[A.SESSION_ID]].append(span)
    for session, own in found.items():
        last = max((span for span in own if not span.parent_id), key=lambda span: span.start_ns)
        last.attributes[A.TASK_OUTCOME] = "success" if solved[int(session)] else "failure"
    return list(found.values())


def case(seed: str, runs: list[list[SpanRecord]]) -> Case:
    rng = Random(seed)
    rollout, factor = rng.choice(("cut-over", "side by side")), rng.choice(FACTORS)

    def spans() -> Iterator[SpanRecord]:
        for at, run in enumerate(rng.sample(runs, len(runs))):
            is_new = 2 * at >= len(runs) if rollout == "cut-over" else rng.random() < 0.5
            shift = EPOCH + 2 * DAY * at // len(runs) - min(span.start_ns for span in run)
            for span in run:
                attributes = span.attributes | {A.PROMPT_VERSION: "v2" if is_new else "v1"}
                if is_new and A.INPUT_TOKENS in attributes:
                    attributes[A.INPUT_TOKENS] = round(attributes[A.INPUT_TOKENS] * factor)
                yield replace(span, start_ns=span.start_ns + shift, end_ns=span.end_ns + shift, attributes=attributes)

    start = EPOCH + DAY if rollout == "cut-over" else None
    harmless = Case((rollout, f"tokens x{factor}"), ("v1", "v2"), start, spans)
    return harmless if factor == 1 else replace(harmless, metric="tokens", verdict="worse" if factor > 1 else "better")
