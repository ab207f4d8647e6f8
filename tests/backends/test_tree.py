import json
import time
from dataclasses import replace

import pytest

from spanloom import settings
from spanloom.backends import tree
from spanloom.semconv import attributes as A
from spanloom.semconv.record import ERROR

CALL = {A.SPAN_TYPE: "llm_call", A.INPUT_TOKENS: 1200, A.OUTPUT_TOKENS: 30, A.COST: 0.0002}


@pytest.fixture
def printed(capsys):
    def read(wait=False):
        deadline = time.monotonic() + 20
        while not (text := capsys.readouterr().err) and wait and time.monotonic() < deadline:
            time.sleep(0.02)
        return text

    return read


def test_a_task_is_one_tree(start, span, printed):
    task = span("invoke_agent refunds", {A.TASK: True, A.SESSION_ID: "s1"}, seconds=2.5)
    question = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "退款\n?"}]}])
    request = json.dumps([{"parts": [{"type": "tool_call", "name": "refund", "arguments": {"id": 7}}]}])
    first = span("chat m", CALL | {A.INPUT_MESSAGES: question, A.OUTPUT_MESSAGES: request}, parent=task)
    copy = span("chat m", CALL | {A.DUPLICATE: True}, parent=first)
    failure = {A.INFERRED: True, A.ERROR_TYPE: "Timeout"}
    tool = span("execute_tool refund", failure, parent=task, seconds=0.004, status_code=ERROR)
    last = span("chat m", {A.SPAN_TYPE: "llm_call", A.USAGE_MISSING: True}, parent=task)
    sink = start("tree")
    result = span("tool_result", {A.SPAN_TYPE: "tool_result"}, parent=tool, seconds=0, status_code=ERROR)
    sink.accept([copy, first, last, result, tool])
    assert printed() == ""
    sink.accept([task])
    assert printed().splitlines() == [
        f"trace {task.trace_id:032x}  session s1",
        "invoke_agent refunds  2.50 s",
        "├─ chat m  500 ms  1,200 in  30 out  $0.000200",
        "│  │  > 退款\\n?",
        '│  │  < refund({"id":7})',
        "│  └─ chat m  500 ms  (duplicate)",
        "├─ execute_tool refund  4.0 ms  FAILED Timeout  (inferred)",
        "│  └─ tool_result  FAILED",
        "└─ chat m  500 ms  (usage unknown)",
        "total: 2 model calls  1,200 in (1 of 2)  30 out (1 of 2)  $0.000200 (1 of 2)  1 failed span",
        "",
    ]


def test_a_partial_cost_is_a_lower_bound(start, span, printed):
    call = {A.SPAN_TYPE: "llm_call", A.COST: 0.5}
    task = span("task", {A.TASK: True})
    start("tree").accept([span("a", call, parent=task), span("b", call | {A.COST_PARTIAL: True}, parent=task), task])
    assert printed().splitlines()[2:5] == [
        "├─ a  500 ms  $0.500000",
        "└─ b  500 ms  at least $0.500000",
        "total: 2 model calls  at least $1.000000",
    ]


def test_text_stays_text_and_short(start, span, printed):
    start("tree").accept([span("a\x1b[2J\ud800", {A.INPUT: "\r\u202e" + "x" * 10**6, A.USER_ID: "u\nforged"})])
    text = printed()
    assert len(text) < 400
    assert len(text.splitlines()) == 4
    assert text.replace("\n", "").isprintable()


def test_a_task_that_comes_after_its_web_span_is_waited_for(start, span, printed):
    web = span("POST /chat")
    task = span("invoke_agent loop", {A.TASK: True}, parent=web)
    sink = start("tree")
    sink.accept([span("chat m", parent=task), web])
    assert printed() == ""
    sink.accept([task])
    assert printed().splitlines()[1:4] == ["POST /chat  500 ms", "└─ invoke_agent loop  500 ms", "   └─ chat m  500 ms"]


def test_a_task_inside_a_lasting_span_is_printed_without_it(start, span, printed, monkeypatch):
    monkeypatch.setattr(tree, "GRACE", 0)
    worker = span("worker")
    done, running = span("done", {A.TASK: True}, parent=worker), span("running", {A.TASK: True}, parent=worker)
    sink = start("tree")
    sink.accept([span("early", parent=running), span("call", parent=done), done])
    assert printed(wait=True).splitlines()[1:] == ["done  500 ms", "└─ call  500 ms", ""]
    sink.accept([running, worker])
    assert printed().splitlines()[1:] == ["worker  500 ms", "└─ running  500 ms", "   └─ early  500 ms", ""]


def test_spans_whose_root_never_comes_are_printed(start, span, printed, monkeypatch):
    monkeypatch.setattr(tree, "GRACE", 0)
    monkeypatch.setattr(settings, "_current", settings.Settings(task_timeout=0.1))
    start("tree").accept([span("orphan", parent=span())])
    assert "orphan" in printed(wait=True)


def test_a_late_child_does_not_wait(start, span, printed):
    sink, root = start("tree"), span()
    sink.accept([root])
    sink.accept([span("late score", parent=root)])
    assert "late score" in printed()


def test_memory_is_bounded_and_nothing_is_lost(start, span, printed, soon, monkeypatch):
    monkeypatch.setattr(tree, "MAX_HELD", 50)
    sink = start("tree")
    for _ in range(500):
        sink.accept([span("orphan", parent=span())])
    assert printed().count("orphan") == 450
    sink.close(soon())
    assert printed().count("orphan") == 50


def test_deep_and_cyclic_traces(start, span, printed):
    chain = [span("link")]
    for _ in range(3000):
        chain.append(span("link", parent=chain[-1]))
    start("tree").accept([replace(chain[0], parent_id=chain[-1].span_id), *chain[1:]])
    lines = printed().splitlines()
    assert sum("link" in line for line in lines) == 3001
    assert max(map(len, lines)) < 200


def test_another_library_s_failure_and_whole_run_read_plainly(span):
    run = [{"role": role, "parts": [{"type": "text", "content": role}]} for role in ("user", "assistant")]
    attributes = {A.ERROR_TYPE: "KeyError", A.INPUT_MESSAGES: json.dumps(run)}
    record = replace(span("agent"), attributes=attributes, status_code=ERROR, status_message="KeyError: 'x'")
    assert "FAILED KeyError 'x'\n   > user\n" in tree.render([record])
