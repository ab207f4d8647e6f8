"""`spanloom import` from a real Jaeger: through its API, and from the JSON that its page downloads."""

import json
import subprocess
import sys

import pytest
from collector.programs import ROOT, Jaeger, get, until

from support.launch import launch


@pytest.mark.parametrize("example", ["support_agent.py", "graph_agent.py"])
def test_traces_come_back_from_jaeger_as_they_went_in(start, tmp_path, example):
    def spanloom(db, *words):
        command = [sys.executable, "-m", "spanloom.cli", *words, "--json", "--db", tmp_path / db]
        return json.loads(subprocess.check_output(command))

    def stored(db):
        """Without what Jaeger's own format lacks: nanoseconds, and the attributes of links."""
        tasks = spanloom(db, "traces")
        spans = [span for task in tasks for span in spanloom(db, "show", task["trace_id"])["spans"]]
        for span in spans:
            span["events"] = [(event["name"], event["attributes"]) for event in span["events"]]
            span["links"] = [link["span_id"] for link in span["links"]]
            span["start_ns"] //= 1000
            span["attributes"].pop("@jaeger@warnings", None)  # on a span that takes no time
            del span["end_ns"]
        facts = [[task[key] for key in ("name", "status", "tokens", "cost", "findings")] for task in tasks]
        return facts, {span["span_id"]: span for span in spans}

    jaeger = start(Jaeger)
    env = {
        "OTEL_TRACES_EXPORTER": "otlp,local",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{jaeger.otlp_url}/v1/traces",
        "OTEL_SERVICE_NAME": "shop",
        "SPANLOOM_DB": tmp_path / "sent.db",
        "SPANLOOM_SNAPSHOT_RATE": 1,
    }
    launch(tmp_path, ROOT / "examples" / example, env=env)
    facts, spans = stored("sent.db")
    assert len(spans) > 10

    def download():
        text = get(f"{jaeger.api}/traces?service=shop")
        return sum(len(trace["spans"]) for trace in json.loads(text)["data"] or ()) == len(spans) and text

    (tmp_path / "download.json").write_text(until(download), "utf-8")
    for db, source in (("api.db", f"--jaeger={jaeger.api}"), ("page.db", tmp_path / "download.json")):
        assert spanloom(db, "import", source)["tasks"] == len(facts)
        same_facts, same_spans = stored(db)
        assert same_facts == facts
        for key, span in spans.items():
            assert same_spans[key] == span, db
