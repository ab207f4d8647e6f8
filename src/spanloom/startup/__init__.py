"""Puts the parts together, once in a process: provider, gate, backends, metrics, logs and the import hooks."""

import threading
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from time import monotonic
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

from spanloom import backends, settings
from spanloom.core import patching
from spanloom.core.guard import contained
from spanloom.core.recorder import Sweep
from spanloom.core.sink import Sink
from spanloom.instrumentation import libraries
from spanloom.instrumentation.plain import PlainRecorder
from spanloom.instrumentation.tasks.parenting import implied_context
from spanloom.processors import redaction
from spanloom.processors.engine import otel
from spanloom.processors.engine.sampling import recording_agent_spans
from spanloom.processors.engine.sdk_spans import DISTRO, from_readable, to_readable
from spanloom.processors.gate import EXIT_SECONDS, Gate
from spanloom.processors.recorder import GateRecorder, reseed_ids
from spanloom.runtime import runtime
from spanloom.startup import greenlets, lifecycle, signals
from spanloom.startup.own_provider import OwnProvider

STOP_SECONDS = 5.0


class _Process:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._started = False
        self._gates: list[Gate] = []  # the driver records in the last one
        self._signals: signals.Signals | None = None
        self._ending: lifecycle.Ending | None = None
        self._made: set[object] = set()  # OpenTelemetry cannot take a global provider back, so these outlast `stop`
        self._is_wired = False

    def start(self, provider: trace.TracerProvider | None = None, *, libraries_too: bool = True) -> None:
        """Start on `provider`, or on the global one, which is made if there is none."""
        with self._lock:
            if not self._started:
                for span in otel.check():
                    to_readable(from_readable(span))
            if not self._is_wired:
                self._is_wired = True
                runtime.implied_context = implied_context
                for reset in (runtime.forget_open_work, redaction.after_fork, reseed_ids):
                    runtime.forks.in_child(reset)
                redaction.prepare(at_start=True)
            if not self._started or provider is not None or (runtime.recorder is None and settings.current().enabled):
                self._started = True
                self._record_with(provider or self._global_provider())
            if settings.current().enabled:
                libraries.mute_disabled()
            if libraries_too:
                libraries.watch_imports()

    def stop(self) -> None:
        """End what is open, deliver it, and take every change to the process back."""
        with self._lock:
            self._settle(Sweep.EXIT)
            runtime.sweep(Sweep.EXIT)
            runtime.recorder = None
            for gate in self._gates:
                gate.worker.flush(STOP_SECONDS, Sweep.EXIT, ())
                gate.worker.sinks = []
            if self._signals:
                self._signals.prepare()
                self._signals.withdraw(monotonic() + STOP_SECONDS)
            if self._ending:
                self._ending.withdraw()
            patching.undo()
            runtime.adapters.clear()
            self._started, self._gates, self._signals, self._ending = False, [], None, None

    def flush(self, seconds: float) -> bool:
        self._settle(Sweep.FLUSH)
        return False not in [gate.force_flush(int(seconds * 1000)) for gate in self._gates]

    def _settle(self, level: Sweep) -> None:
        for gate in reversed(self._gates):  # the last one ends the open tasks, wherever they began
            gate.worker.settle(level)

    def _finish(self) -> None:
        self._settle(Sweep.EXIT)
        if not self._gates:
            runtime.sweep(Sweep.EXIT)
        for gate in self._gates:
            gate.close()
            if isinstance(gate.provider, OwnProvider) and not gate.is_shut_down:
                gate.shutdown()

    def _global_provider(self) -> trace.TracerProvider:
        if otel.is_placeholder(trace.get_tracer_provider()):
            trace.set_tracer_provider(OwnProvider())
        provider = trace.get_tracer_provider()
        # A test that only captures spans leaves other providers alone.
        if isinstance(provider, OwnProvider) and settings.current().exporters:
            signals.after_init(TracerProvider, Gate.install)
            otel.allow_another_provider(trace, partial(self._give_way, provider, Gate.install(provider)))
        return provider

    def _record_with(self, provider: trace.TracerProvider) -> None:
        if not isinstance(provider, TracerProvider):
            runtime.recorder = PlainRecorder(provider, lambda attributes: redaction.current().attributes(attributes))
            runtime.tasks.linger = 0  # without a gate nothing sweeps, so a task ends with its answer, or at exit
            self._finish_before_providers()
            return
        gate = Gate.install(provider)
        if settings.current().enabled:
            runtime.recorder = GateRecorder(gate)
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
                self._signals = signals.Signals(resource, self._made, self._settle)
        self._finish_before_providers()
        if self._signals:
            gate.add_stages(self._signals.stages)
        if lifecycle.is_serverless():
            runtime.tasks.linger = 0
            gate.after_root = lambda: self.flush(EXIT_SECONDS)

    def _give_way(self, ours: OwnProvider, gate: Gate) -> None:
        """The application has set a global provider, and must not lose by our having been first."""
        with contained:
            theirs = trace.get_tracer_provider()
            if isinstance(theirs, TracerProvider) and theirs is not ours:
                if gate in self._gates:
                    patching.replace(theirs, "sampler", recording_agent_spans(theirs.sampler))
                    gate.serve(theirs)
                    self._finish_before_providers()
                ours.give_way_to(theirs)

    def _finish_before_providers(self) -> None:
        with contained:
            self._ending = self._ending or lifecycle.Ending(self.flush, self._finish)
            self._ending.come_first()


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
start, stop, flush = _process.start, _process.stop, _process.flush
