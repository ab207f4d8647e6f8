"""python stock.py APP [INSTRUMENTOR ...] runs an application on the stock SDK, as a service without Spanloom would."""

import logging
import runpy
import sys
from importlib.metadata import entry_points

from opentelemetry import _logs, metrics, trace
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk._logs import LoggerProvider, LoggingHandler
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

trace.set_tracer_provider(tracers := TracerProvider())
tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())]))
_logs.set_logger_provider(loggers := LoggerProvider())
loggers.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
logging.basicConfig(level="DEBUG", handlers=[LoggingHandler()])
for name in sys.argv[2:]:
    for point in entry_points(group="opentelemetry_instrumentor", name=name):  # two vendors may use one name
        point.load()().instrument()
runpy.run_path(sys.argv[1], run_name="__main__")
