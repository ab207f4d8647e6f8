import json
import os
import subprocess
import sys

import pytest

from spanloom.instrumentation.libraries import LIBRARIES


@pytest.fixture
def doctor(tmp_path):
    def run(*options, traced=(), **variables):
        skipped = ",".join(library.name for library in LIBRARIES if library.name not in traced)
        variables = {"XDG_STATE_HOME": str(tmp_path), "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": skipped, **variables}
        command = [sys.executable, "-m", "spanloom.cli", "doctor", *options]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)
        assert not done.stderr
        return done.returncode, {it["name"]: it for it in json.loads(done.stdout)} if options else done.stdout

    return run


def test_a_healthy_set_up(doctor, serve):
    jaeger = serve("grpc", signals=["traces"])
    status, checks = doctor("--json", traced=["openai"], SPANLOOM_SNAPSHOT_RATE="0.1", **jaeger.env)
    assert status == 0
    statuses = {name: checks[name]["status"] for name in ("openai", "anthropic", "otlp traces", "otlp metrics")}
    assert statuses == {"openai": "ok", "anthropic": "note", "otlp traces": "ok", "otlp metrics": "note"}
    assert checks["boto3"]["detail"].endswith("model calls traced")
    assert checks["content"]["detail"] == "inputs and outputs, redacted, for 10% of traces"
    assert jaeger.spans == []


def test_each_problem_has_its_fix(doctor, serve, tmp_path):
    (tmp_path / "policy.toml").write_text("\n[redaction\n")
    status, checks = doctor(
        "--json",
        OTEL_TRACES_EXPORTER="otlp,langsmith,langfuse,zipkn",
        LANGSMITH_API_KEY="secret-key",
        LANGSMITH_ENDPOINT=serve(status=403).url,
        SPANLOOM_SNAPSHOT_RATE="ten",
        SPANLOOM_POLICY=str(tmp_path / "policy.toml"),
        **serve(listening=False).env,
    )
    problems = {name: f"{it['detail']} {it['fix']}" for name, it in checks.items() if it["status"] == "problem"}
    causes = {
        "policy": "line 2",
        "langfuse": "LANGFUSE_PUBLIC_KEY",
        "zipkn": "OTEL_TRACES_EXPORTER",
        "otlp traces": "OTEL_EXPORTER_OTLP_ENDPOINT",
        "langsmith traces": "LANGSMITH_API_KEY",
        "value": "SPANLOOM_SNAPSHOT_RATE",
    }
    assert (status, set(problems)) == (1, set(causes))
    assert all(cause in problems[name] for name, cause in causes.items()), problems
    assert "secret-key" not in str(checks)


def test_a_web_page_is_no_backend(doctor, serve):
    page = serve()
    page.reply = b"<html>Sign in</html>"
    status, checks = doctor("--json", **page.env)
    assert (status, checks["otlp traces"]["status"]) == (1, "problem")
    assert "HTTP 200 with a web page" in checks["otlp traces"]["detail"]
    assert "OTEL_EXPORTER_OTLP_ENDPOINT" in checks["otlp traces"]["fix"]


def test_the_report_as_text(doctor):
    status, text = doctor(OTEL_TRACES_EXPORTER="tree")
    assert status == 0
    assert [line for line in text.splitlines() if line[0] != " "] == ["Traced", "Captured", "Backends", "Settings"]
    assert "  ok      content: none;" in text


def test_what_will_be_missing(doctor, tmp_path):
    def install(name, *lines, source=None):
        (info := tmp_path / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text("\n".join((f"Name: {name}", "Version: 1.0", *lines)))
        if source:
            (info / "entry_points.txt").write_text(f"[opentelemetry_instrumentor]\n{name} = {name}:It")
            (tmp_path / f"{name}.py").write_text(f"import logging\nclass It:\n def instrument(self, **_): {source}")

    install("outdated", 'Requires-Dist: openai<1; extra == "instruments"', source="pass")
    install("idle", 'Requires-Dist: absent_library; extra == "instruments"', source="pass")
    install("broken", source="from json import renamed")
    install("quiet", source="logging.getLogger('quiet').error('could not patch')")
    install("sound", source="pass")
    install("troupe", "Summary: A multi-agent framework", "Requires-Dist: troupe_parts")
    install("troupe_parts", "Summary: Parts of LLM agents")
    install("langchain_troupe", "Summary: An LLM for LangChain")
    status, checks = doctor("--json", OTEL_TRACES_EXPORTER="tree", PYTHONPATH=str(tmp_path))
    expected = {"outdated": "problem", "idle": "note", "broken": "problem", "quiet": "problem", "sound": "ok"}
    assert (status, {name: checks[f"{name} instrumentor"]["status"] for name in expected}) == (1, expected)
    assert "openai<1" in checks["outdated instrumentor"]["detail"]
    untraced = checks["other AI libraries"]["detail"].partition(":")[0].split(", ")
    assert [name for name in untraced if "troupe" in name] == ["troupe"]
