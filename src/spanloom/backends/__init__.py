"""Backends by name: where spans, metrics and logs go once they have passed the gate."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from spanloom.backends.destination import OTLP_PROTOCOLS, Destination, Signal, otlp, split_url, variable
from spanloom.backends.outbox import Outbox
from spanloom.backends.sinks import ExporterSink, OtlpSink, load_exporter
from spanloom.backends.vendors import VENDORS
from spanloom.core.errors import UserError
from spanloom.core.guard import warn_once
from spanloom.core.sink import Sink

OWN_NAMES = frozenset({*OTLP_PROTOCOLS, *VENDORS, "tree", "local", "none"})


def destination_of(name: str, signal: Signal) -> Destination | None:
    """Where a backend takes a signal over OTLP; None if it does not. Wrong settings raise UserError."""
    if name in OTLP_PROTOCOLS:
        return otlp(name, signal)
    if name in VENDORS and signal in VENDORS[name].signals:
        return VENDORS[name].destination(signal)
    return None


def build_sinks(names: Iterable[str]) -> list[Sink]:
    """A sink for each name but `local` and `none`. Those that cannot start share one `tree` in their place."""
    wanted = [name for name in dict.fromkeys(names) if name not in ("local", "none")]
    sinks: list[Sink] = []
    needs_tree = "tree" in wanted
    for name in wanted:
        try:
            if name != "tree":
                sinks.append(_sink(name))
        except UserError as error:
            warn_once(("backend", name), "%s cannot start: %s; spans are printed here instead", name, error)
            needs_tree = True
    guesses = [sink for sink in sinks if isinstance(sink, OtlpSink) and sink.outbox.destination.guessed]
    if needs_tree or guesses:
        from spanloom.backends.tree import TreeSink

        tree = TreeSink()
        for sink in guesses:
            sink.fall_back_to(None if needs_tree else tree)
        if needs_tree:
            sinks.append(tree)
    return sinks


def _sink(name: str) -> Sink:
    if not (to := destination_of(name, "traces")):
        return ExporterSink(name, load_exporter(name))
    if name not in VENDORS:
        return OtlpSink(to)
    from spanloom.backends.mappings import MAPPINGS, translate

    return OtlpSink(to, partial(translate, MAPPINGS[name]))


def destinations(signal: Signal, trace_backends: Iterable[str]) -> list[Destination]:
    """Where metrics or logs go: to the backends that their own variable names, or else along with the traces."""
    chosen = variable(f"OTEL_{signal.upper()}_EXPORTER").lower()
    own_endpoint = variable(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT")
    found = []
    for name in dict.fromkeys(map(str.strip, chosen.split(",")) if chosen else trace_backends):
        try:
            to = destination_of(name, signal)
        except UserError as error:
            warn_once(("backend", name), "%s cannot take %s: %s", name, signal, error)
            continue
        # Whoever names an endpoint for traces alone has nothing at the default one.
        if to and (chosen or not (to.guessed and variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))):
            found.append(replace(to, optional=not (chosen or own_endpoint)))
    return found


def outboxes(signal: Signal, trace_backends: Iterable[str]) -> list[Outbox]:
    return [Outbox(to) for to in destinations(signal, trace_backends)]


def sends_to(outlet: Sink | Outbox, endpoint: str) -> bool:
    """Whether this is the plain `otlp` sink or outbox, and has that endpoint's receiver or else no configured one."""

    def receiver(url: str) -> tuple[object, object]:
        parts = split_url(url)
        return (parts.hostname or "").replace("127.0.0.1", "localhost"), 4317 if parts.port == 4318 else parts.port

    outbox = outlet.outbox if isinstance(outlet, OtlpSink) else outlet
    if not isinstance(outbox, Outbox) or (to := outbox.destination).backend not in OTLP_PROTOCOLS:
        return False
    return to.guessed or receiver(to.url) == receiver(endpoint)
