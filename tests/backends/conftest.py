import itertools
import os
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from spanloom.backends import build_sinks
from spanloom.backends.destination import DEFAULT_ENDPOINTS
from spanloom.core import guard
from spanloom.semconv.record import Scope, SpanRecord
from support.receiver import Receiver

_PREFIXES = ("OTEL_", "LANGFUSE_", "LANGSMITH_", "LANGCHAIN_", "PHOENIX_", "DD_", "SPANLOOM_DATADOG")
RESOURCE = {"service.name": "shop"}


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    """No backend's variables, and no memory of earlier losses."""
    for name in [name for name in os.environ if name.startswith(_PREFIXES)]:
        monkeypatch.delenv(name)
    guard.losses.clear()


@pytest.fixture
def env(monkeypatch):
    def set_all(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_all


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(Receiver(*args, **options))


@pytest.fixture
def default_endpoint(serve, monkeypatch):
    """A port of ours in place of the default ones. Nothing listens on it yet."""
    receiver = serve("grpc", listening=False)
    for protocol in DEFAULT_ENDPOINTS:
        monkeypatch.setitem(DEFAULT_ENDPOINTS, protocol, receiver.url)
    return receiver


@pytest.fixture
def start(env, serve):
    """Builds the sinks of these names under these variables."""
    started = []

    def build(*names, **variables):
        env(**variables)
        sinks = build_sinks(names)
        started.extend(sinks)
        return sinks[0] if len(sinks) == 1 else sinks

    yield build
    for sink in started:
        sink.close(time.monotonic())


@pytest.fixture
def span():
    ids = itertools.count(1000)

    def make(name="span", attributes=(), *, parent=None, seconds=0.5, **fields):
        number = next(ids)
        start = 1_800_000_000 * 10**9 + number
        trace_id, parent_id = (parent.trace_id, parent.span_id) if parent else (number, 0)
        end = start + int(seconds * 1e9)
        return SpanRecord(
            trace_id, number, parent_id, name, start, end, dict(attributes), RESOURCE, Scope("t"), **fields
        )

    return make


@pytest.fixture
def warnings(caplog):
    return lambda: [record.getMessage() for record in caplog.records if record.levelname != "DEBUG"]


@pytest.fixture
def soon():
    """A deadline that only a broken delivery meets."""
    return lambda: time.monotonic() + 30


@pytest.fixture(scope="session")
def tls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


@pytest.fixture
def trust(tls):
    """The variables with which a client trusts that certificate, and shows it too."""
    files = {"CERTIFICATE": tls[0], "CLIENT_CERTIFICATE": tls[0], "CLIENT_KEY": tls[1]}
    return {f"OTEL_EXPORTER_OTLP_{name}": path for name, path in files.items()}


@pytest.fixture
def session(tmp_path, monkeypatch):
    """The variables that choose a credential provider, whose session signs each request."""
    (tmp_path / "signing.py").write_text(
        "import requests\n"
        "def session():\n"
        "    made = requests.Session()\n"
        "    made.headers['x-signature'] = 'signed'\n"
        "    return made\n"
    )
    (info := tmp_path / "signing-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: signing\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[opentelemetry_otlp_credential_provider]\nsigning = signing:session\n")
    monkeypatch.syspath_prepend(tmp_path)
    return {"OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER": "signing"}


_PRELUDE = """\
import os, signal, sys, time
from opentelemetry import trace
def work(name):
    trace.get_tracer("app").start_span(str(name)).end()
def deliver():
    assert trace.get_tracer_provider().force_flush()
"""


@pytest.fixture
def spawn(tmp_path):
    """Starts `app.py` under the real launcher. The script has `work(name)`, which makes a span, and `deliver()`."""
    processes = []

    def start(script, variables, command=("python", "app.py"), **options):
        (tmp_path / "app.py").write_text(_PRELUDE + textwrap.dedent(script))
        programs = Path(sys.executable).parent
        processes.append(
            subprocess.Popen(
                [programs / "opentelemetry-instrument", programs / command[0], *command[1:]],
                env={**os.environ, "SPANLOOM_HASH_KEY": "test", **variables},
                cwd=tmp_path,
                text=True,
                **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
                start_new_session=True,
                **options,
            )
        )
        return processes[-1]

    yield start
    for process in processes:
        with process:
            if process.poll() is None:
                os.killpg(process.pid, 9)
