"""A release of OpenTelemetry that we do not fit costs the traces, and nothing else."""

import subprocess
import sys

import pytest

from support.receiver import Receiver

CHANGES = {
    "an import": "del context._SUPPRESS_INSTRUMENTATION_KEY",
    "a name": "sdk.TracerProvider._span_limits = property(None, lambda *_: None)",
    "a behaviour": "sdk.Span.end = lambda span, end_time=None: None",
}
APP = """
import os
from opentelemetry import context
from opentelemetry.sdk import trace as sdk
{change}
import spanloom
from opentelemetry.instrumentation.auto_instrumentation import initialize
{start}
print(spanloom.tool("look_up")(lambda order: order)("private"), spanloom.flush())
print(os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"])
"""


@pytest.mark.parametrize(
    ("change", "start"), [*((each, "initialize()") for each in CHANGES), ("an import", "spanloom.instrument()")]
)
def test_the_application_runs_with_one_warning_and_no_content(change, start):
    source = APP.format(change=CHANGES[change], start=start)
    if change == "an import":  # the launcher's own modules have it by now
        source = "import opentelemetry.instrumentation.utils\n" + source
    with Receiver() as receiver:
        env = {**receiver.env, "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY"}
        done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, env=env, check=True)
    assert done.stdout.split() == ["private", "False", "NO_CONTENT"]
    (warning,) = done.stderr.splitlines()
    assert warning.startswith("spanloom: cannot start on OpenTelemetry 1.")
    assert receiver.requests == []
