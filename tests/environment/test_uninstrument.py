"""`uninstrument()` leaves the process as `instrument()` found it, and Spanloom can start again."""

import json
import os
import subprocess
import sys

import pytest

from support.provider import Provider, ToolCall, chat
from support.receiver import Receiver

pytestmark = pytest.mark.end_to_end

PRELUDE = """
import json, logging, os, signal, sys, threading, time
import openai
import spanloom
from opentelemetry import metrics, trace

client = openai.OpenAI(base_url=os.environ["PROVIDER"] + "/v1", api_key="test")

def ask(model, **options):
    client.chat.completions.create(model=model, messages=[{"role": "user", "content": "Hello"}], **options)
"""


def played(source, *replies, warnings=0, **env):
    with Receiver() as receiver, Provider(*replies) as provider:
        env = {**os.environ, **receiver.env, "PROVIDER": provider.url, **env}
        done = subprocess.run([sys.executable, "-c", PRELUDE + source], env=env, capture_output=True, text=True)
    assert done.returncode == 0 and len(done.stderr.splitlines()) <= warnings, done.stderr
    return receiver, json.loads(done.stdout or "null")


def test_every_function_and_thread_is_as_before():
    source = """
import aiohttp, anthropic, agents, botocore.client, concurrent.futures.thread, httpx, langchain_core.tools
import langchain_core.language_models, langgraph.pregel, mcp, opentelemetry.sdk.trace, requests

def functions():
    modules = [module for name, module in list(sys.modules.items()) if not name.startswith("spanloom")]
    classes = [it for module in modules for it in list(vars(module).values()) if issubclass(type(it), type)]
    return {
        (owner, name): value
        for owner in modules + classes if type(owner).__hash__
        for name, value in list(vars(owner).items())
        if type(value).__name__ in ("function", "classmethod", "staticmethod", "builtin_function_or_method")
    }

def changed():
    return [f"{it.__name__}.{name}" for (it, name), value in before.items() if vars(it).get(name) is not value]

ask("warm-up")
before, threads = functions(), threading.active_count()
spanloom.instrument()
ask("traced")
logging.getLogger("app").info("a line")
patched = changed()
spanloom.uninstrument()
deadline = time.monotonic() + 30
while threading.active_count() > threads and time.monotonic() < deadline:
    time.sleep(0.01)
added = [name for (_, name), it in functions().items() if hasattr(getattr(it, "__func__", it), "__spanloom__")]
print(json.dumps([patched, changed(), added, threading.active_count() - threads, signal.getsignal(15) == 0]))
"""
    _, (patched, *after) = played(source, chat("1"), chat("2"), SPANLOOM_EXPORT_LOGS="true")
    assert {"os._exit", "Logger.callHandlers", "ThreadPoolExecutor.submit", "TracerProvider.__init__"} <= set(patched)
    assert after == [[], [], 0, True]


def test_only_calls_in_between_are_traced_and_counted_once():
    source = """
tracer, jobs = trace.get_tracer("app"), metrics.get_meter("app").create_counter("jobs")
def work(name):
    ask(name)
    tracer.start_span("app " + name).end()
    jobs.add(1, {"name": name})
spanloom.uninstrument()
for name in ("first", "second"):
    spanloom.instrument()
    work(name)
    spanloom.uninstrument()
    work("between")
spanloom.uninstrument()
os._exit(0)
"""
    receiver, _ = played(source, *[chat("Hi")] * 4)
    assert sorted(span.name for span in receiver.spans) == ["app first", "app second", "chat first", "chat second"]
    assert b"jobs" in receiver.raw and b"between" not in receiver.raw


def test_a_task_that_is_open_is_delivered_and_a_later_import_is_not_patched():
    source = """
spanloom.instrument()
ask("traced", tools=[{"type": "function", "function": {"name": "look_up"}}])
spanloom.uninstrument()
from langchain_core.callbacks.manager import CallbackManager
print(json.dumps(hasattr(CallbackManager.on_chain_start, "__spanloom__")), flush=True)
os._exit(0)
"""
    receiver, is_patched = played(source, chat(tool_calls=[ToolCall("look_up", {})]))
    assert {"invoke_agent ask", "chat traced"} <= {span.name for span in receiver.spans} and is_patched is False


def test_the_application_s_providers_go_on_without_the_gate():
    source = """
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

trace.set_tracer_provider(provider := TracerProvider(span_limits=SpanLimits(max_span_attribute_length=20)))
provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
spanloom.instrument()
tracer = trace.get_tracer("app")
ask("traced")
tracer.start_span("mail", attributes={"to": "someone@example.com, and more"}).end()
spanloom.uninstrument()
tracer.start_span("mail", attributes={"to": "someone@example.com, and more"}).end()
metrics.get_meter("app").create_counter("jobs").add(1)
scopes = [scope.scope.name for group in reader.get_metrics_data().resource_metrics for scope in group.scope_metrics]
print(json.dumps([[span.attributes["to"] for span in exporter.get_finished_spans() if span.name == "mail"], scopes]))
"""
    _, seen = played(source, chat("Hi"), warnings=2)  # about the values that are cut
    assert seen == [["[REDACTED:email], an", "someone@example.com,"], ["app"]]


def test_a_provider_that_is_set_afterwards_takes_over():
    source = """
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

spanloom.instrument()
tracer = trace.get_tracer("app")
spanloom.uninstrument()
trace.set_tracer_provider(provider := TracerProvider())
metrics.set_meter_provider(meters := MeterProvider())
provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
tracer.start_span("to someone@example.com").end()
print(json.dumps([[span.name for span in exporter.get_finished_spans()], metrics.get_meter_provider() is meters]))
"""
    receiver, seen = played(source)
    assert seen == [["to someone@example.com"], True] and not receiver.spans
