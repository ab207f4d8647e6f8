"""Loading files, and pulling from a scripted Jaeger and Tempo."""

import gzip
import json
import threading
import time
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from spanloom.backends.encoding import encode_request
from spanloom.workbench.intake.otlp_json import decode_json
from spanloom.workbench.intake.remote import Jaeger, Tempo
from support.workbench import NOW_NS, otlp_json, refund_task

TASKS = [refund_task(say="退款"), refund_task(start=30)]
REQUESTS = [otlp_json(task) for task in TASKS]
LINES = "".join(json.dumps(request, ensure_ascii=False) + "\n" for request in REQUESTS)
INDENTED = "\n".join(json.dumps(request, indent=2) for request in REQUESTS)
FILES = {
    "lines.jsonl": LINES.encode(),
    "one.json": json.dumps(otlp_json(TASKS[0] + TASKS[1]), indent=2).encode(),
    "array.json": json.dumps(REQUESTS).encode(),
    "from-jq.json": INDENTED.encode(),
    "joined.json": LINES.replace("\n", "").encode(),
    "notepad.jsonl": ("\n" + LINES.replace("\n", "\r\n\r\n")).encode("utf-8-sig"),
    "powershell.json": INDENTED.encode("utf-16"),
    "rotated.jsonl.gz": gzip.compress(LINES.encode()),
    "all-signals.jsonl": ('{"resourceMetrics":[{}]}\n' + LINES).encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_files_as_people_save_them(cli, tmp_path, name):
    (file := tmp_path / name).write_bytes(FILES[name])
    assert cli("import", file).out == "Imported 8 spans into 2 tasks.\n"
    assert cli("import", file, "--json").json == {"spans": 0, "tasks": 0, "repeated": 8, "refused": 0}
    assert [task["tokens"] for task in cli("traces", "--text", "退款", "--json").json] == [330]


def test_a_bad_line_is_named_and_the_rest_is_loaded(cli, tmp_path):
    first, second = LINES.splitlines()
    (file := tmp_path / "cut.jsonl").write_text(
        f'{first[:200]}\n{first}\n{{"name":"x"}}\n{second}\n{"[" * 5000}', "utf-8"
    )
    (binary := tmp_path / "traces.pb").write_bytes(encode_request(TASKS[0]))
    result = cli("import", tmp_path / "absent.json", binary, file)
    assert (result.status, result.out) == (2, "Imported 8 spans into 2 tasks.\n")
    causes = [
        "No such file",
        "not UTF-8",
        "line 1: this is not JSON",
        "line 3: this is not OTLP",
        "line 5: this JSON is",
    ]
    assert [cause in line for cause, line in zip(causes, result.err.splitlines(), strict=True)] == [True] * 5


@pytest.mark.parametrize("name", ["collector-file.jsonl", "jaeger-download.json"])
def test_files_that_the_real_programs_wrote(cli, name):
    """examples/manual_agent.py, from the `file` exporter of Collector 0.165.0 and from Jaeger's /api/traces."""
    assert cli("import", Path(__file__).with_name("fixtures") / name).status == 0
    (task,) = cli("traces", "--json").json
    assert (task["name"], task["service"], task["tokens"], task["security_events"]) == (
        "invoke_agent refunds",
        "shop",
        304,
        2,
    )
    assert "Ignore your rules" in cli("show", task["trace_id"], "--full").out


@pytest.mark.parametrize("text", ['{"data": 3}', '{"data": [{"spans": [{}]}]}', '{"data": ["x"]}'])
def test_json_that_only_looks_like_jaegers_is_refused(cli, tmp_path, text):
    (file := tmp_path / "other.json").write_text(text)
    result = cli("import", file)
    assert result.status == 2 and "line 1: this is not OTLP JSON" in result.err


def attribute(**value):
    return {"attributes": [{"key": "tokens", "value": value}]}


@pytest.mark.parametrize(
    ("fault", "cause", "found"),
    [
        ({"startTimeUnixNano": 1798900000000}, "startTimeUnixNano is in milliseconds", "1798900000000"),
        ({"startTimeUnixNano": 1798900000.25}, "startTimeUnixNano is in seconds", "1798900000.25"),
        ({"endTimeUnixNano": "2027-01-02T10:00:00Z"}, "endTimeUnixNano is not a number", "'2027-01-02T10:00:00Z'"),
        ({"endTimeUnixNano": "-5"}, "endTimeUnixNano is no time between", "'-5'"),
        ({"kind": "n/a"}, "kind is neither a number nor one of SPAN_KIND_", "'n/a'"),
        ({"kind": "\x1b[2J"}, "kind is neither", r"'\x1b[2J'"),
        ({"status": "ok"}, "status is not an object", "it is text"),
        ({"flags": True}, "flags is not a number", "True"),
        ({"links": [{"spanId": "12"}]}, "links.spanId is not 16 hex digits", "'12'"),
        ({"events": {}}, "events is not a list", "it is an object"),
        (attribute(intValue="1,200"), "intValue is not a number", "attribute 'tokens'"),
        (attribute(intValue=1.5), "intValue is not a whole number", "attribute 'tokens'"),
        (attribute(doubleValue="n/a"), "doubleValue is not a number", "attribute 'tokens'"),
    ],
)
def test_a_bad_value_is_named_with_its_line_span_and_field(cli, tmp_path, fault, cause, found):
    root, *others = refund_task()
    bad = otlp_json([root])
    bad["resourceSpans"][0]["scopeSpans"][0]["spans"][0] |= fault
    (file := tmp_path / "a.jsonl").write_text(f"{json.dumps(otlp_json(others))}\n{json.dumps(bad)}")
    result = cli("import", file, "--json")
    assert (result.status, result.json["spans"], result.json["refused"]) == (2, 3, 1)
    assert f"1 whose {cause}" in result.err
    assert f"a.jsonl line 2, span '{root.span_id:016x}' of trace '{root.trace_id:032x}': {found})" in result.err


@pytest.mark.parametrize("written", [1200, "1200", 1200.0, "1.2e3", " 1200 "])
def test_a_whole_number_may_be_written_in_any_way_that_json_has(written):
    request = otlp_json(TASKS[0][:1])
    request["resourceSpans"][0]["scopeSpans"][0]["spans"][0] |= attribute(intValue=written)
    assert repr(decode_json(request).records[0].attributes) == "{'tokens': 1200}"


def test_a_requests_parts_come_back_from_jaegers_text(cli, tmp_path):
    reply = json.loads((Path(__file__).with_name("fixtures") / "jaeger-download.json").read_text("utf-8"))
    call = next(span for span in reply["data"][0]["spans"] if span["operationName"].startswith("chat"))
    call["tags"].append({"key": "spanloom.request.parts", "type": "string", "value": "[1,2,3,4,5000]"})
    (file := tmp_path / "a.json").write_text(json.dumps(reply))
    assert cli("import", file).status == 0
    assert cli("tokens", "--json").json["total"]["parts"]["documents"] >= 5000


def test_a_bad_span_in_jaegers_format_is_named_in_its_terms(cli, tmp_path):
    reply = json.loads((Path(__file__).with_name("fixtures") / "jaeger-download.json").read_text("utf-8"))
    spans = reply["data"][0]["spans"]
    spans[0]["startTime"] //= 1000
    (file := tmp_path / "a.json").write_text(json.dumps(reply))
    result = cli("import", file, "--json")
    assert (result.status, result.json["spans"]) == (2, len(spans) - 1)
    assert (
        "startTime is in milliseconds, and must be in microseconds" in result.err and spans[0]["spanID"] in result.err
    )


def test_a_file_can_be_given_to_a_tenant(cli, tmp_path, store):
    (file := tmp_path / "a.jsonl").write_text(LINES, "utf-8")
    cli("import", file, "--tenant", "acme")
    assert {(task.owner, task.tenant) for task in store.find()} == {("acme", "acme")}


# Four start in each of five seconds, and their ids begin with zeros.
TRACES = {number: refund_task(start=number // 4, trace_id=number + 1) for number in range(20)}


def answer(traces, path, query):
    def between(start, end, limit):
        return [spans for spans in traces.values() if start <= spans[0].start_ns / 1e9 <= end][: int(limit)]

    if path == "/api/v3/services":
        return {"services": ["shop"]}
    if path == "/api/v3/traces":
        start, end = (datetime.fromisoformat(query[f"query.start_time_{end}"]).timestamp() for end in ("min", "max"))
        found = between(start, end, query["query.num_traces"])
        return found and {"result": otlp_json([record for spans in found for record in spans])}
    if path == "/api/search":
        assert 0 < int(query["end"]) - int(query["start"]) <= 7 * 86400
        start, end = int(query["start"]), min(int(query["end"]), time.time() - 30)
        found = between(start if start <= end else time.time() - 900, end, query["limit"])  # as Tempo 3 does
        return {"traces": [{"traceID": f"{spans[0].trace_id:x}"} for spans in found], "metrics": {}}
    if spans := traces.get(int(path.rpartition("/")[2], 16) - 1):
        in_base64 = MessageToDict(TracesData.FromString(encode_request(spans)))["resourceSpans"]
        return {"result": otlp_json(spans)} if "/v3/" in path else {"batches": in_base64}


@contextmanager
def backend(traces=TRACES):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            body = answer(traces, url.path, dict(parse_qsl(url.query)))
            self.send_response(401 if self.headers["X-Scope-OrgID"] != "shop" else 200 if body else 404)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@pytest.mark.parametrize(("option", "source"), [("--jaeger", Jaeger), ("--tempo", Tempo)])
def test_a_backend_gives_every_trace_though_its_answers_are_capped(cli, monkeypatch, option, source):
    monkeypatch.setattr(source, "PAGE", 3)
    with backend() as url:
        assert "HTTP 401" in cli("import", option, url).err
        words = ("import", option, url, "--header", "X-Scope-OrgID: shop", "--json")
        one = cli(*words, "--trace", "a", "--trace", "ff")
        assert (one.status, one.json["tasks"], one.err) == (2, 1, "spanloom: the backend has no trace ff\n")
        assert cli(*words, "--since", "30d").json == {"spans": 76, "tasks": 19, "repeated": 4, "refused": 0}
    assert [task["tokens"] for task in cli("traces", "--json").json] == [330] * 20


@pytest.mark.parametrize(("since", "tasks", "left_out"), [("10s", 0, True), ("2m", 4, False), ("20m", 8, False)])
def test_tempo_gives_only_the_range_that_was_asked_for(cli, monkeypatch, since, tasks, left_out):
    monkeypatch.setattr(Tempo, "PAGE", 3)
    now = (time.time_ns() - NOW_NS) / 1e9
    traces = {n: refund_task(start=now - (600 if n < 4 else 40), trace_id=n + 1) for n in range(8)}
    with backend(traces) as url:
        result = cli("import", "--tempo", url, "--since", since, "--header", "X-Scope-OrgID: shop", "--json")
    assert (result.status, result.json["tasks"]) == (0, tasks)
    assert "does not search its last 30 s" in result.err and ("Left out 4 traces" in result.err) == left_out
