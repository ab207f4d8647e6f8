"""Every name of OpenTelemetry's that is private, or that differs between the releases from 1.39 on.

`check` says whether the installed release still has them, before anything is wired to it.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Mapping
from copy import copy
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from opentelemetry import context, metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, MetricReader, MetricsData
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import (
    ReadableSpan,
    SpanLimits,
    SpanProcessor,
    SynchronousMultiSpanProcessor,
    TracerProvider,
    sampling,
)

from spanloom.core.patching import Function, patch, replace

if TYPE_CHECKING:
    from opentelemetry import logs as logs
    from opentelemetry.sdk import logs as sdk_logs
else:
    _LOGS = "logs" if find_spec("opentelemetry.logs") else "_logs"  # public since 1.46, where the old name warns
    logs, sdk_logs = import_module(f"opentelemetry.{_LOGS}"), import_module(f"opentelemetry.sdk.{_LOGS}")

__all__ = ["logs", "sdk_logs"]

SUPPRESS_KEY = context._SUPPRESS_INSTRUMENTATION_KEY
HAS_RANDOM_FLAG = hasattr(trace.TraceFlags, "RANDOM_TRACE_ID")
_PROCESSOR_METHODS = tuple(
    name for name in ("on_start", "_on_ending", "on_end", "force_flush", "shutdown") if hasattr(SpanProcessor, name)
)


def check() -> list[ReadableSpan]:
    """Try this file on providers of its own, and raise if it fails. Returns the spans that they made."""
    nothing, reader = Resource.get_empty(), InMemoryMetricReader()
    for api in (trace, metrics, logs):
        _once_for(api)

    meters = MeterProvider([reader], nothing, shutdown_on_exit=False)
    for each in readers_of(meters):
        change_collected(each, lambda data: data)
        temporality_of(each)
    resource_of(meters)

    loggers = sdk_logs.LoggerProvider(nothing, shutdown_on_exit=False)
    log_processors(loggers)
    change_emitted(loggers, lambda record: None)

    tracers = TracerProvider(sampling.ALWAYS_ON, nothing, shutdown_on_exit=False)
    span, behind = tracers.get_tracer("spanloom").start_span("check"), Processors.of(tracers)
    front, ended = SynchronousMultiSpanProcessor(), list[ReadableSpan]()
    vars(front)["on_end"] = ended.append
    behind.listed()
    behind.put_behind(front)
    take_limits(tracers)
    if span.is_recording():
        attach_note(span, {})
        span.end()
        if [note_on(each) for each in ended] != [{}]:
            raise RuntimeError("spans would not pass the gate")
    return ended


def configure_from_file() -> None:
    import_module("opentelemetry.sdk._configuration")._OTelSDKConfigurator().configure()


# Global providers


def _once_for(api: Any) -> tuple[dict[str, Any], str, Any]:
    kind = {trace: "tracer", metrics: "meter", logs: "logger"}[api]
    home, name = inspect.unwrap(getattr(api, f"set_{kind}_provider")).__globals__, f"_{kind.upper()}_PROVIDER_SET_ONCE"
    return home, name, type(home[name])()


def allow_another_provider(api: Any, then: Callable[[], None]) -> None:
    """Let the global provider of `trace`, `metrics` or `logs` be set once more, and call `then` when it is."""
    home, name, once = _once_for(api)
    do_once = once.do_once

    def do_once_and_tell(function: Callable[[], None]) -> bool:
        if done := bool(do_once(function)):
            then()
        return done

    once.do_once = do_once_and_tell
    home[name] = once


def is_placeholder(provider: object) -> bool:
    """True for the API's stand-in, which is there until someone sets a provider."""
    return "Proxy" in type(provider).__name__ and type(provider).__module__.startswith("opentelemetry.")


def otlp_endpoint(holder: object) -> str | None:
    """Where a span processor or a metric reader sends, if it does so with a stock OTLP exporter."""
    exporter: Any = getattr(holder, "span_exporter", None) or getattr(holder, "_exporter", None)
    return str(exporter._endpoint) if type(exporter).__module__.startswith("opentelemetry.exporter.otlp.") else None


def new_instance_id() -> Resource:
    return Resource({"service.instance.id": str(uuid4())})


# Spans


class Processors:
    """The SDK's list of span processors, called as `kind` defines it, whatever has been put in front since."""

    def __init__(self, holder: Any, kind: Any) -> None:
        self.holder = holder
        self.listed: Callable[[], tuple[SpanProcessor, ...]] = partial(getattr, holder, "_span_processors")
        self.add, self.on_start, self.on_end, self.force_flush, self.shutdown = (
            getattr(kind, name).__get__(holder)
            for name in ("add_span_processor", "on_start", "on_end", "force_flush", "shutdown")
        )
        self.on_ending = kind._on_ending.__get__(holder) if hasattr(kind, "_on_ending") else lambda span: None

    @classmethod
    def of(cls, provider: TracerProvider) -> "Processors":
        return cls(provider._active_span_processor, type(provider._active_span_processor))

    def put_behind(self, front: Any) -> None:
        """Tracers that exist hold this very object, so it is rewired, not replaced."""
        methods = {name: getattr(front, name) for name in (*_PROCESSOR_METHODS, "add_span_processor")}
        for name, value in {**methods, "gate": front}.items():
            replace(self.holder, name, value)


class CallsOnEnding:
    """Gives the SDK's hook for a span that is about to end a public name."""

    def _on_ending(self, span: Any) -> None:
        self.on_ending(span)

    def on_ending(self, span: Any) -> None:
        raise NotImplementedError


def take_limits(provider: TracerProvider) -> SpanLimits:
    """The provider's limits. Its tracers from now on leave long values whole: a cut could halve a secret."""
    limits = provider._span_limits
    replace(provider, "_span_limits", uncut := copy(limits))
    replace(uncut, "max_attribute_length", None)
    replace(uncut, "max_span_attribute_length", None)
    return limits


def stock_sampler(name: str) -> sampling.Sampler | None:
    """The SDK's sampler of this name, with its argument from the environment."""
    return sampling._get_from_env_or_default() if name.lower() in sampling._KNOWN_SAMPLERS else None


def has_random_ids(generator: Any) -> bool:
    return HAS_RANDOM_FLAG and bool(generator.is_trace_id_random())


def attach_note(span: Any, note: Mapping[str, Any]) -> None:
    """Keep attributes beside an open span. Its attributes are the one object that it shares with its ended copy."""
    span._attributes.spanloom_note = note


def restart(span: Any, context: trace.SpanContext, start_ns: int) -> None:
    """Change the trace and the start of an open span."""
    if span.is_recording():
        span._context, span._start_time = context, start_ns


def note_on(span: ReadableSpan) -> Any:
    return getattr(span._attributes, "spanloom_note", None)


def unread_fields(span: ReadableSpan) -> dict[str, Any]:
    """The arguments of `ReadableSpan` that no stage reads, and OTLP does not carry."""
    fields = {"instrumentation_info": span._instrumentation_info, "_type": getattr(span, "_type", None)}
    return {name: value for name, value in fields.items() if value is not None}


# Metrics


def readers_of(provider: MeterProvider) -> list[MetricReader]:
    return list(provider._measurement_consumer._reader_storages)


def resource_of(provider: MeterProvider) -> Resource:
    return provider._sdk_config.resource


def temporality_of(reader: MetricReader) -> Mapping[type, Any]:
    return reader._preferred_temporality or {}


def change_collected(reader: Any, change: Callable[[MetricsData | None], MetricsData | None]) -> None:
    """Pass what a reader collects through `change`, in place of any that was given before."""
    collect = getattr(reader._collect, "unchanged", reader._collect)

    def collect_and_change(*args: Any, **kwargs: Any) -> MetricsData | None:
        return change(collect(*args, **kwargs))

    vars(collect_and_change)["unchanged"] = collect
    replace(reader, "_collect", collect_and_change)


def add_reader(provider: Any, reader: MetricReader) -> None:
    if hasattr(provider, "add_metric_reader"):
        provider.add_metric_reader(reader)
    else:  # before 1.43
        _renew_storage(provider, reader)
        reader._set_collect_callback(provider._measurement_consumer.collect)
        provider._sdk_config.metric_readers = readers_of(provider)


def remove_reader(provider: Any, reader: MetricReader) -> None:
    """It is shut down first, while it can still collect. The SDK would do that afterwards."""
    reader.shutdown()
    if hasattr(provider, "remove_metric_reader"):
        vars(reader)["shutdown"] = lambda: None
        provider.remove_metric_reader(reader)
    else:
        consumer = provider._measurement_consumer
        consumer._reader_storages = {it: kept for it, kept in consumer._reader_storages.items() if it is not reader}
        provider._sdk_config.metric_readers = readers_of(provider)


def _renew_storage(provider: Any, reader: MetricReader) -> None:
    consumer = provider._measurement_consumer
    if hasattr(consumer, "add_metric_reader"):
        consumer.add_metric_reader(reader)
    else:
        storage = sys.modules[type(consumer).__module__].MetricReaderStorage
        preferences = reader._instrument_class_temporality, reader._instrument_class_aggregation
        consumer._reader_storages = {**consumer._reader_storages, reader: storage(provider._sdk_config, *preferences)}


def forget_parent(provider: MeterProvider) -> None:
    """In a forked child, drop the instruments' inherited totals, which the parent reports, and locks it may hold."""
    provider._measurement_consumer._lock = threading.Lock()
    provider._sdk_config.resource = resource_of(provider).merge(new_instance_id())
    for reader in readers_of(provider):
        _renew_storage(provider, reader)
        if hasattr(reader, "_export_lock"):
            reader._export_lock = threading.Lock()


# Logs


def keep_log_attributes_uncut() -> None:
    """The SDK cuts a record's values as it makes the record, and a cut before redaction could halve a secret."""

    def keeping(cut: Function) -> Function:
        def keep_and_cut(item: Any) -> None:
            uncut = item.log_record.attributes
            cut(item)
            item.log_record.attributes.spanloom_uncut = uncut

        return keep_and_cut

    patch(sdk_logs.ReadWriteLogRecord, "__post_init__", keeping)


def uncut_attributes(item: "sdk_logs.ReadWriteLogRecord") -> Any:
    return getattr(item.log_record.attributes, "spanloom_uncut", item.log_record.attributes) or {}


def shut_down(provider: "sdk_logs.LoggerProvider", timeout_millis: int) -> None:
    takes_timeout = "timeout_millis" in inspect.signature(provider.shutdown).parameters
    provider.shutdown(*[timeout_millis] * takes_timeout)


def batch_log_processor(exporter: Any) -> Any:
    return import_module(f"{sdk_logs.__name__}.export").BatchLogRecordProcessor(exporter)


def log_processors(provider: "sdk_logs.LoggerProvider") -> tuple[Any, ...]:
    return tuple(provider._multi_log_record_processor._log_record_processors)


def remove_log_processor(provider: "sdk_logs.LoggerProvider", processor: object) -> None:
    kept = tuple(each for each in log_processors(provider) if each is not processor)
    provider._multi_log_record_processor._log_record_processors = kept


def change_emitted(provider: "sdk_logs.LoggerProvider", change: Callable[[Any], Any]) -> None:
    """Pass each record through `change` before all of a provider's processors. None drops the record."""
    processors: Any = provider._multi_log_record_processor
    forward = type(processors).on_emit.__get__(processors)

    def on_emit(log_record: Any) -> None:
        if (changed := change(log_record)) is not None:
            forward(changed)

    replace(processors, "on_emit", on_emit)


def exception_of(record: "logs.LogRecord") -> BaseException | None:
    return getattr(record, "exception", None)  # since 1.42


def log_encoder() -> Any:
    name = "log_encoder" if logs.__name__.endswith(".logs") else "_log_encoder"
    return import_module(f"opentelemetry.exporter.otlp.proto.common.{name}")


def is_log_handler(handler: object) -> bool:
    """Whether a handler of the standard library's sends its records to OpenTelemetry."""
    return hasattr(handler, "_logger_provider")
