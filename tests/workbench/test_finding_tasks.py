"""`spanloom traces` and `spanloom show`."""

import csv
import io
import json

import pytest

from spanloom.workbench.intake.ingest import ingest
from spanloom.workbench.store.csv_export import to_csv
from spanloom.workbench.store.times import format_time, parse_time
from support.workbench import NOW_NS, refund_task, span

A_ID, B_ID, C_ID = (int(digits.ljust(32, "0"), 16) for digits in ("aa01", "aa02", "cc"))


@pytest.fixture(autouse=True)
def tasks(store):
    first = refund_task(trace_id=A_ID, say="100% 退款", user_id="mei@example.com", session_id="s1", prompt_version="v6")
    second = refund_task(start=100, trace_id=B_ID, status="failed", tenant_id="acme", workflow_id="orders")
    escaped = json.dumps([{"role": "user", "parts": [{"type": "text", "content": 'say "café"\nthen \x1b[2Jstop'}]}])
    lone = span("llm_call", "=chat 模型\x1b[2J", None, 200, 260, C_ID, request_model="local", input_messages=escaped)
    second.append(span("tool_call", "refund", second[0], 109, 110, tool_version="3", error_type="Timeout"))
    second.append(span("llm_call", "chat", second[0], 109, 110, input_tokens=1, output_tokens=1, cost=0.5))
    ingest(store, [*first, *second, lone])


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ((), "CBA"),
        (("--limit", "2"), "CB"),
        (("--sort", "cost"), "BAC"),
        (("--sort", "tokens"), "BAC"),
        (("--sort", "duration"), "CBA"),
        (("--trace", "AA"), "BA"),
        (("--workflow", "orders"), "B"),
        (("--session", "s1"), "A"),
        (("--user", "mei@example.com"), "A"),
        (("--tenant", "acme"), "B"),
        (("--version", "v6"), "A"),
        (("--version", "3"), "B"),
        (("--model", "local"), "C"),
        (("--tool", "get_order", "--status", "success"), "A"),
        (("--text", "timeout"), "B"),
        (("--text", "退款 100%"), "A"),
        (("--text", 'SAY "café"'), "C"),
        (("--text", "1%退"), ""),
        (("--text", "' OR 1 --"), ""),
        (("--since", format_time(NOW_NS + 100 * 10**9), "--until", format_time(NOW_NS + 200 * 10**9)), "B"),
        (("--since", "10m"), ""),
    ],
)
def test_filters_and_sorts(cli, words, expected):
    names = {A_ID: "A", B_ID: "B", C_ID: "C"}
    assert "".join(names[int(task["trace_id"], 16)] for task in cli("traces", *words, "--json").json) == expected


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("traces", "--since", "01/02/2027"), "is not a time"),
        (("traces", "--since", "1h", "--until", "2h"), "later than"),
        (("traces", "--status", "ok"), "choose from success"),
        (("show", "xyz"), "is not a trace id"),
        (("show", "aa"), "give more digits"),
        (("show", "dd"), "no trace has the id"),
    ],
)
def test_bad_options_name_their_cause(cli, words, cause):
    result = cli(*words)
    assert result.status == 2 and cause in result.err


def test_times_are_utc_unless_they_say():
    assert parse_time("2027-01-02") == parse_time("2027-01-02T08:00+08:00") == 1798848000 * 10**9


def test_text_stays_text_in_a_terminal(cli):
    listing, shown = cli("traces").out, cli("show", "cc", "--full").out
    assert "\x1b" not in listing + shown
    assert "=chat 模型\\x1b[2J" in listing and "    then \\x1b[2Jstop" in shown


def test_text_stays_text_in_a_spreadsheet(cli):
    row = next(csv.DictReader(io.StringIO(cli("traces", "--csv").out)))
    assert (row["name"][:6], row["cost"]) == ("'=chat", "")
    cells = ["=1+1", " +1", "-1", "@a", "\t=1", "＝1", "a;=1", -1]
    lines = to_csv([{"x": cell} for cell in cells], ["x"]).splitlines()[1:]
    assert lines == [*(f'"\'{cell}"' for cell in cells[:-2]), '"a;=1"', "-1"]


def test_show_prints_the_tree_and_only_content_is_audited(cli):
    assert "退款" not in cli("show", "aa01", "--no-content").out
    assert "FAILED" in cli("show", "aa02").out
    assert cli("audit", "--json").json == []
    shown = cli("show", "aa01").out
    assert "├─ execute_tool get_order" in shown and "100% 退款" in shown
    cli("traces", "--csv")
    log = [(entry["action"], entry["subject"]) for entry in cli("audit", "--json").json]
    assert log == [("export", "3 tasks as CSV"), ("view", f"{A_ID:032x}")]
    assert len(cli("show", "aa01", "--json").json["spans"]) == 4


def test_show_also_prints_a_trace_that_is_no_task(cli, store):
    store.add([request := span("custom", "GET /health")])
    assert "GET /health" in cli("show", f"{request.trace_id:032x}").out


def test_json_is_an_export_once_it_is_more_than_a_page(store, cli):
    store.add([record for _ in range(51) for record in refund_task(status="failed")])
    with store.transaction():  # a look-up does not wait for a writer
        page = cli("traces", "--json")
    assert len(page.json) == 50 and "--limit 0 lists all" in page.err
    assert cli("audit", "--json").json == []
    cli("traces", "--json", "--limit", "0", "--trace", page.json[0]["trace_id"])
    cli("review", "list", "--json")
    assert [entry["subject"] for entry in cli("audit", "--json").json] == ["52 tasks as JSON", "1 task as JSON"]
