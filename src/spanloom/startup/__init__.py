"""Puts the parts together, once in a process: provider, gate, backends, metrics, logs and the import hooks."""

import atexit
import threading
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

from spanloom import backends, settings
from spanloom.core.guard import contained
from spanloom.core.recorder import Sweep, sweep
from spanloom.core.sink import Sink
from spanloom.instrumentation import driver, libraries, tasks
from spanloom.instrumentation.plain import PlainRecorder
from spanloom.processors import correlate, redaction
from spanloom.processors.engine import otel
from spanloom.processors.engine.sampling import recording_agent_spans
from spanloom.processors.engine.sdk_spans import DISTRO, from_readable, to_readable
from spanloom.processors.gate import EXIT_SECONDS, Gate
from spanloom.processors.recorder import GateRecorder
from spanloom.startup import greenlets, lifecycle, signals
from spanloom.startup.own_provider import OwnProvider


class _Process:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._started = False
        self._gates: list[Gate] = []  # the driver records in the last one
        self._signals: signals.Signals | None = None

    def start(self, provider: trace.TracerProvider | None = None, *, libraries_too: bool = True) -> None:
        """Start on `provider`, or on the global one, which is made if there is none."""
        with self._lock:
            if not self._started:
                for span in otel.check():
                    to_readable(from_readable(span))
                redaction.prepare(at_start=True)
            if not self._started or provider is not None:
                self._started = True
                self._record_with(provider or self._global_provider())
            if libraries_too:
                libraries.watch_imports()

    def flush(self, seconds: float) -> bool:
        self._settle(Sweep.FLUSH)
        return False not in [gate.force_flush(int(seconds * 1000)) for gate in self._gates]

    def _settle(self, level: Sweep) -> None:
        for gate in reversed(self._gates):  # the last one ends the open tasks, wherever they began
            gate.worker.settle(level)

    def _finish(self) -> None:
        self._settle(Sweep.EXIT)
        for gate in self._gates:
            gate.close()
            if isinstance(gate.provider, OwnProvider) and not gate.is_shut_down:
                gate.shutdown()

    def _global_provider(self) -> trace.TracerProvider:
        if not otel.is_placeholder(trace.get_tracer_provider()):
            return trace.get_tracer_provider()
        gate = Gate.install(ours := OwnProvider())
        trace.set_tracer_provider(ours)
        if settings.current().exporters:  # a test that only captures spans leaves other providers alone
            signals.after_init(TracerProvider, Gate.install)
            otel.allow_another_provider(trace, partial(self._give_way, ours, gate))
        return ours

    def _record_with(self, provider: trace.TracerProvider) -> None:
        if not isinstance(provider, TracerProvider):
            driver.recorder = PlainRecorder(provider, lambda attributes: redaction.current().attributes(attributes))
            tasks.registry.linger = 0  # without a gate nothing sweeps, so a task ends with its answer, or at exit
            atexit.register(sweep, Sweep.EXIT)
            return
        gate = Gate.install(provider)
        if settings.current().enabled:
            driver.recorder = GateRecorder(gate)
        if gate not in self._gates:
            self._connect(gate)
        self._gates = [*(each for each in self._gates if each is not gate), gate]
        for each in self._gates:
            each.worker.sweeps = each is gate
            each.companions = [self._signals] if each is gate and self._signals else []

    def _connect(self, gate: Gate) -> None:
        if not gate.processors():  # a provider that the application or another distro set up keeps its own exporters
            gate.worker.sinks += _sinks(settings.current().exporters)
            gate.watch_processors(partial(_yield_to, gate))
        if not self._gates:
            with contained:
                greenlets.prepare(PeriodicExportingMetricReader)
                resource = gate.provider.resource.merge(Resource(DISTRO))
                self._signals = signals.Signals(resource, correlate.ids_for, self._settle)
        self._finish_before_providers()
        if self._signals:
            gate.add_stages(self._signals.stages)
        if lifecycle.is_serverless():
            tasks.registry.linger = 0
            gate.after_root = lambda: self.flush(EXIT_SECONDS)

    def _give_way(self, ours: OwnProvider, gate: Gate) -> None:
        """The application has set a global provider, and must not lose by our having been first."""
        with contained:
            theirs = trace.get_tracer_provider()
            if isinstance(theirs, TracerProvider) and theirs is not ours:
                theirs.sampler = recording_agent_spans(theirs.sampler)
                gate.serve(theirs)
                ours.give_way_to(theirs)
                self._finish_before_providers()

    def _finish_before_providers(self) -> None:
        """Exit hooks run latest first. After a provider's own, traces and metrics would each wait for the backend."""
        with contained:
            lifecycle.install(self.flush, self._finish)


def _yield_to(gate: Gate, processor: Any) -> None:
    """Where the application's own OTLP exporter goes, ours must not send the same spans again."""
    if endpoint := otel.otlp_endpoint(processor):
        gate.worker.sinks = [sink for sink in gate.worker.sinks if not backends.sends_to(sink, endpoint)]


def _sinks(names: Sequence[str]) -> list[Sink]:
    sinks = backends.build_sinks(names)
    if "local" in names:
        with contained:  # the one step up the layers: the workbench's file is a backend like any other
            sinks.append(import_module("spanloom.workbench.intake.local").LocalSink(settings.current().db))
    return sinks


_process = _Process()
start, flush = _process.start, _process.flush
