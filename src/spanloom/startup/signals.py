"""Sets up metrics and logs beside the traces, or joins the providers that exist."""

import atexit
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource

from spanloom import backends, settings
from spanloom.backends.destination import Signal, number, variable
from spanloom.backends.logs import OutboxProcessor
from spanloom.backends.metrics import OutboxExporter
from spanloom.backends.outbox import Outbox
from spanloom.core.guard import contained, lost, warn_once
from spanloom.core.patching import Function, patch
from spanloom.core.recorder import Sweep
from spanloom.core.sink import Stage
from spanloom.processors.engine import otel
from spanloom.processors.engine.otel import logs, sdk_logs
from spanloom.processors.engine.worker import GRACE, side_by_side
from spanloom.processors.logs import bridge
from spanloom.processors.logs import gate as log_gate
from spanloom.processors.logs.events import Events
from spanloom.processors.metrics import join as meters
from spanloom.processors.metrics.stage import SpanMetrics
from spanloom.runtime import runtime


class Signals:
    """Deadlines are on the `time.monotonic` clock. Flush and close the gate first, so that its last spans count."""

    def __init__(self, resource: Resource, made: set[object], settle: Callable[[Sweep], None]) -> None:
        """`made` holds the providers that Spanloom has made in this process, and `settle` passes on waiting spans."""
        self._made, self._settle = made, settle
        self._outboxes: list[Outbox] = []
        self._installed_readers: list[MetricReader] = []
        self._own_readers: dict[MetricReader, Outbox] = {}
        self._log_processors: list[Any] = []
        self._set_later: list[MeterProvider] = []
        self._totals = SpanMetrics()
        self._meters = self._start_metrics(resource)
        self._loggers = self._start_logs(resource)
        self.stages: list[Stage] = [self._totals, Events(self._loggers)]
        # A provider that the application builds for itself is redacted too.
        after_init(MeterProvider, lambda provider: meters.join(provider, None))
        after_init(sdk_logs.LoggerProvider, log_gate.join)

    def _start_metrics(self, resource: Resource) -> MeterProvider:
        provider = metrics.get_meter_provider()
        if not isinstance(provider, MeterProvider):
            vacant = otel.is_placeholder(provider)
            self._made.add(provider := MeterProvider((), _of_this_process(resource), shutdown_on_exit=False))
            runtime.forks.in_child(partial(otel.forget_parent, provider))
            if vacant:
                metrics.set_meter_provider(provider)
        if metrics.get_meter_provider() in self._made:
            otel.allow_another_provider(metrics, self._join_later_meters)
        for reader in () if otel.readers_of(provider) else self._readers():
            otel.add_reader(provider, reader)
        meters.join(provider, self._totals)
        return provider

    def _join_later_meters(self) -> None:
        """The application's own global provider gets our metrics, and we stop sending them where it does."""
        with contained:
            if isinstance(theirs := metrics.get_meter_provider(), MeterProvider) and theirs is not self._meters:
                meters.join(theirs, self._totals)
                self._set_later.append(theirs)
                atexit.register(self._settle, Sweep.EXIT)  # to run before its last collection
                endpoints = list(filter(None, map(otel.otlp_endpoint, otel.readers_of(theirs))))
                for reader, outbox in self._own_readers.items():
                    if any(backends.sends_to(outbox, endpoint) for endpoint in endpoints):
                        meters.tap(self._meters, reader, None)

    def _readers(self) -> list[MetricReader]:
        def periodic(exporter: Any) -> MetricReader:
            interval, timeout = (
                number(60_000, "OTEL_METRIC_EXPORT_INTERVAL"),
                number(30_000, "OTEL_METRIC_EXPORT_TIMEOUT"),
            )
            return PeriodicExportingMetricReader(exporter, interval, timeout)

        self._installed_readers = [it if isinstance(it, MetricReader) else periodic(it) for it in _installed("metrics")]
        self._own_readers = {periodic(OutboxExporter(outbox)): outbox for outbox in self._open("metrics")}
        return [*self._own_readers, *self._installed_readers]

    def _start_logs(self, resource: Resource) -> sdk_logs.LoggerProvider:
        provider = logs.get_logger_provider()
        if not isinstance(provider, sdk_logs.LoggerProvider):
            vacant = otel.is_placeholder(provider)
            self._made.add(provider := sdk_logs.LoggerProvider(resource, shutdown_on_exit=False))
            if vacant:
                logs.set_logger_provider(provider)
                otel.allow_another_provider(logs, lambda: None)
        is_ours = provider in self._made
        log_gate.join(provider)
        if not otel.log_processors(provider):
            self._log_processors += map(OutboxProcessor, self._open("logs"))
            self._log_processors += map(otel.batch_log_processor, _installed("logs"))
        for processor in self._log_processors:
            provider.add_log_record_processor(processor)
        # Only on our provider does the variable show the user's wish: the stock distro sets it for everyone.
        named = is_ours and variable("OTEL_LOGS_EXPORTER").lower() not in ("", "none")
        is_wanted = settings.current().export_logs or (named and not variable("SPANLOOM_EXPORT_LOGS"))
        bridge.install(provider if is_wanted else None)
        return provider

    def _open(self, signal: Signal) -> list[Outbox]:
        config = settings.current()  # with no backend for traces, the other signals go where they would without us
        outboxes = backends.outboxes(signal, config.exporters if config.enabled else settings.Settings.exporters)
        self._outboxes += outboxes
        return outboxes

    def _pushing_readers(self) -> list[MetricReader]:
        """A pull reader, such as Prometheus's, would keep an extra collection and serve each series twice."""
        readers = [reader for provider in (self._meters, *self._set_later) for reader in otel.readers_of(provider)]
        return [reader for reader in readers if isinstance(reader, PeriodicExportingMetricReader)]

    def prepare(self) -> None:
        """Load what is needed to send the last metrics and logs, before the deadline is set."""
        for outbox in self._outboxes:
            outbox.prepare()

    def flush(self, deadline: float) -> bool:
        """Deliver the metrics and logs so far, and say whether that worked."""
        done = _call([*(reader.collect for reader in self._pushing_readers()), self._loggers.force_flush], deadline)
        return all([done, *(outbox.flush(deadline) for outbox in self._outboxes)])

    def close(self, deadline: float) -> None:
        """What belongs to the application is only flushed; it shuts that down itself."""
        ours = self._installed_readers
        last_calls = [reader.shutdown if reader in ours else reader.collect for reader in self._pushing_readers()]
        last_logs = partial(otel.shut_down, self._loggers) if self._loggers in self._made else self._loggers.force_flush
        if not _call([*last_calls, last_logs], deadline):
            lost("metrics or logs", "not ready before exit")
        for outbox in self._outboxes:  # each has its own thread, so one that hangs holds up no other's data
            outbox.close(deadline)

    def withdraw(self, deadline: float) -> None:
        """Deliver what is left, and take our readers and processors out of the providers."""
        if metrics.get_meter_provider() in self._made:
            otel.allow_another_provider(metrics, lambda: None)
        atexit.unregister(self._settle)
        for processor in self._log_processors:
            otel.remove_log_processor(self._loggers, processor)
        readers = (*self._own_readers, *self._installed_readers)  # each collects once more as it is shut down
        jobs = [partial(otel.remove_reader, self._meters, reader) for reader in readers]
        side_by_side([*jobs, *(processor.shutdown for processor in self._log_processors)], deadline - GRACE)
        for outbox in self._outboxes:
            outbox.close(deadline)


def _call(methods: list[Callable[..., object]], deadline: float) -> bool:
    """The SDK's methods take a timeout, but many ignore it."""
    timeout = max(1, int((deadline - time.monotonic()) * 1000))
    # The gate waits for this call in the same way, so the grace is kept for sending, and for reporting a loss.
    return side_by_side([partial(method, timeout_millis=timeout) for method in methods], deadline - GRACE)


def _installed(signal: Signal) -> Iterator[Any]:
    """The exporters and readers of other packages that the signal's variable names."""
    setting = f"OTEL_{signal.upper()}_EXPORTER"
    for name in dict.fromkeys(name.strip().lower() for name in variable(setting).split(",")):
        if not name or name in backends.OWN_NAMES:
            continue
        if not (found := entry_points(group=f"opentelemetry_{signal}_exporter", name=name)):
            warn_once((setting, name), "%s names %r, which is not installed", setting, name)
            continue
        try:
            yield found[name].load()()
        except Exception as error:  # such as Prometheus's port, taken by another worker
            warn_once((setting, name), "the %s exporter %r cannot start: %s", signal, name, error)


def _of_this_process(resource: Resource) -> Resource:
    """Workers that shared an instance id would overwrite each other's series. The SDK renews it only after a fork."""
    own = otel.new_instance_id()
    return resource.merge(own) if "--multiprocessing-fork" in sys.orig_argv else own.merge(resource)


def after_init(kind: Any, then: Callable[[Any], object]) -> None:
    """Not a hook, which would miss a provider that is made while instrumentation is suppressed, as Logfire's are."""

    def wrap(original: Function) -> Function:
        def init(instance: object, /, *args: Any, **kwargs: Any) -> None:
            original(instance, *args, **kwargs)
            with contained:
                if runtime.recorder is not None:
                    then(instance)

        return init

    patch(kind, "__init__", wrap)
