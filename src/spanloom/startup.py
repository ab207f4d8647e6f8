"""Puts the parts together, once in a process: provider, gate, backends, metrics, logs and the import hooks."""

import atexit
import os
import threading
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.sampling import DEFAULT_ON

from spanloom import backends, lifecycle, settings, signals
from spanloom.core.guard import contained, warn_once
from spanloom.core.recorder import Sweep, sweep
from spanloom.core.sink import Sink
from spanloom.instrumentation import driver, greenlets, libraries, loops
from spanloom.instrumentation.patching import Function, patch
from spanloom.instrumentation.plain import PlainRecorder
from spanloom.processors import correlate, redaction
from spanloom.processors.engine.sampling import RecordingAgentSpans, configured_sampler
from spanloom.processors.engine.sdk_spans import DISTRO
from spanloom.processors.gate import EXIT_SECONDS, Gate
from spanloom.processors.recorder import GateRecorder, PrivateIdGenerator

_lock = threading.RLock()
_gate: Gate | None = None


def start(provider: trace.TracerProvider | None = None, *, libraries_too: bool = True) -> None:
    """Start Spanloom on `provider`, or on the global one, which is made if there is none. It is never replaced."""
    if not settings.current().enabled:
        return
    with _lock:
        if driver.recorder is None or provider is not None:
            _record_with(provider or trace.get_tracer_provider())
        if libraries_too:
            libraries.watch_imports()


def flush(seconds: float) -> bool:
    return _gate is None or _gate.force_flush(int(seconds * 1000))


def _shutdown() -> None:
    if _gate is not None:
        _gate.shutdown()


def _record_with(provider: trace.TracerProvider) -> None:
    global _gate
    if isinstance(provider, trace.ProxyTracerProvider):
        provider = _new_provider()
        trace.set_tracer_provider(provider)
        if settings.current().exporters:  # a test that only captures spans leaves other providers alone
            _welcome_other_providers()
    if not isinstance(provider, TracerProvider):
        driver.recorder = PlainRecorder(provider, lambda attributes: redaction.current().attributes(attributes))
        loops.registry.linger = 0  # without a gate nothing sweeps, so a task ends with its answer, or at exit
        atexit.register(sweep, Sweep.EXIT)
        return
    gate = Gate.install(provider)
    driver.recorder = GateRecorder(gate)
    gate.worker.sweeps = True
    if gate is _gate:
        return
    first, _gate = _gate is None, gate
    if not gate.has_processors:  # a provider that the application or another distro set up keeps its own exporters
        gate.worker.sinks += _sinks(settings.current().exporters)
        gate.watch_processors(partial(_yield_to, gate))
    with contained:
        others: Any = _signals(provider) if first else None
        if others is not None:
            gate.worker.stages += others.stages
            gate.companions.append(others)
    with contained:
        if first:
            lifecycle.install(flush, _shutdown)
        if lifecycle.is_serverless():
            loops.registry.linger = 0
            gate.after_root = lambda: flush(EXIT_SECONDS)


def _welcome_other_providers() -> None:
    """An application that sets up tracing for itself finds the global provider taken, and must not lose by that."""
    adopted = False

    def gating(init: Function) -> Function:
        def wrapper(provider: TracerProvider, *args: Any, **kwargs: Any) -> None:
            init(provider, *args, **kwargs)
            with contained:
                Gate.install(provider)

        return wrapper

    def sharing(set_provider: Function) -> Function:
        def wrapper(provider: trace.TracerProvider, *args: Any, **kwargs: Any) -> Any:
            nonlocal adopted
            with contained:
                # As in OpenTelemetry, only the first one counts: a second would get every span again.
                if _gate is not None and isinstance(provider, TracerProvider) and not adopted:
                    adopted = True
                    return _adopt(_gate, provider)
            return set_provider(provider, *args, **kwargs)

        return wrapper

    patch(TracerProvider, "__init__", gating)
    patch(trace, "_set_tracer_provider", sharing, optional=True)


def _adopt(gate: Gate, theirs: TracerProvider) -> None:
    """Make the global provider do what the one that the application meant to set would have done."""
    ours: Any = trace.get_tracer_provider()
    if theirs is not ours:
        ours._update_resource(theirs.resource)
        sampler = theirs.sampler if theirs.sampler is DEFAULT_ON else RecordingAgentSpans(theirs.sampler)
        for holder in (ours, *ours._tracers.values()):  # the launcher's instrumentors have their tracers by now
            holder.sampler = sampler
        Gate.install(ours)
        other = Gate.install(theirs)
        gate.share_with(other)
        other.watch_processors(partial(_yield_to, gate))


def _yield_to(gate: Gate, processor: object) -> None:
    """Where the application's own OTLP exporter goes, ours must not send the same spans again."""
    exporter: Any = getattr(processor, "span_exporter", None)
    if type(exporter).__module__.startswith("opentelemetry.exporter.otlp."):
        gate.worker.sinks = [sink for sink in gate.worker.sinks if not backends.sends_to(sink, exporter._endpoint)]


def _signals(provider: TracerProvider) -> signals.Signals:
    greenlets.prepare(PeriodicExportingMetricReader)
    return signals.start(provider.resource.merge(Resource(DISTRO)), correlate.ids_for)


def _new_provider() -> TracerProvider:
    # The gate cuts long values, after redaction. The SDK would cut them before, and could halve a secret.
    uncut = SpanLimits(max_attribute_length=SpanLimits.UNSET, max_span_attribute_length=SpanLimits.UNSET)
    generator = _plugin("opentelemetry_id_generator", "OTEL_PYTHON_ID_GENERATOR") or PrivateIdGenerator
    return TracerProvider(
        sampler=configured_sampler(),
        resource=Resource.create(DISTRO),
        active_span_processor=Gate(),
        id_generator=generator(),
        span_limits=uncut,
        shutdown_on_exit=False,  # `lifecycle` does it, within a deadline
    )


def _plugin(group: str, variable: str) -> Any:
    if not (name := os.environ.get(variable, "").strip()):
        return None
    if found := entry_points(group=group, name=name):
        return found[name].load()
    warn_once(variable, "%s names %r, which is not installed", variable, name)
    return None


def _sinks(names: Sequence[str]) -> list[Sink]:
    sinks = backends.build_sinks([name for name in names if name not in ("local", "none")])
    if "local" in names:
        with contained:  # the one step up the layers: the workbench's file is a backend like any other
            sinks.append(import_module("spanloom.workbench.intake.local").LocalSink(settings.current().db))
    return sinks
