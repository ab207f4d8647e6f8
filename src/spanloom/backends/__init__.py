"""Backends by name: where spans, metrics and logs go once they have passed the gate."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from spanloom.backends.destination import OTLP_PROTOCOLS, Destination, Signal, otlp, variable
from spanloom.backends.outbox import Outbox
from spanloom.backends.sinks import OtlpSink
from spanloom.core.errors import UserError
from spanloom.core.guard import warn_once
from spanloom.core.sink import Sink

OWN_NAMES = frozenset({*OTLP_PROTOCOLS, "tree", "local", "none"})


def destination(name: str, signal: Signal) -> Destination | None:
    return otlp(name, signal) if name in OTLP_PROTOCOLS else None


def build_sinks(names: Iterable[str]) -> list[Sink]:
    from spanloom.backends.tree import TreeSink

    sinks: list[Sink] = []
    for name in names:
        if name == "tree":
            sinks.append(TreeSink())
        elif to := destination(name, "traces"):
            sinks.append(OtlpSink(to, fallback=TreeSink() if to.guessed else None))
    return sinks


def outboxes(signal: Signal, trace_backends: Iterable[str]) -> list[Outbox]:
    return [Outbox(replace(to, optional=True)) for name in trace_backends if (to := destination(name, signal))]
