"""The Datadog preset against Datadog's own test agent, where `ddapm-test-agent` is on the PATH."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from urllib.request import urlopen

import pytest

AGENT = shutil.which("ddapm-test-agent")


@pytest.fixture
def agent(tmp_path):
    with ExitStack() as held:
        ports = [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)]
    options = [
        f"--{name}={port}" for name, port in zip(("otlp-http-port", "otlp-grpc-port", "port"), ports, strict=True)
    ]
    command = [AGENT, "--host=127.0.0.1", "--disable-llmobs-data-forwarding", *options]
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, cwd=tmp_path, env={"HOME": str(tmp_path)}, **quiet) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", ports[0])):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{ports[0]}"
        finally:
            process.kill()


@pytest.mark.skipif(not AGENT, reason="ddapm-test-agent is not installed")
def test_traces_and_delta_metrics_arrive(agent, spawn):
    script = """
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o-mini",
                      "gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 20}
        trace.get_tracer("app").start_span("chat gpt-4o-mini", attributes=attributes).end()
    """
    process = spawn(script, {"OTEL_TRACES_EXPORTER": "datadog", "SPANLOOM_DATADOG_ENDPOINT": agent, "DD_API_KEY": "k"})
    assert process.communicate(timeout=90) == ("", "")

    def read(what):
        with urlopen(f"{agent}/test/session/{what}") as reply:
            return json.load(reply)

    (span,) = read("traces")[0]["resource_spans"][0]["scope_spans"][0]["spans"]
    attributes = {pair["key"]: pair["value"] for pair in span["attributes"]}
    assert attributes["gen_ai.usage.total_tokens"] == {"int_value": "120"}
    assert attributes["openinference.span.kind"] == {"string_value": "LLM"}
    metrics = json.dumps(read("metrics"))
    assert "AGGREGATION_TEMPORALITY_DELTA" in metrics
    assert "AGGREGATION_TEMPORALITY_CUMULATIVE" not in metrics
