"""From OTLP JSON with nothing but the GenAI conventions' attributes to a dataset, by the commands alone."""

import itertools
import json
import re

import pytest

from spanloom.workbench.evaluation import reading
from support.scoring import said
from support.workbench import NOW_NS

_ids = itertools.count(1)


def span(trace, name, parent, start, end, failed=False, **attributes):
    """Whole numbers alternate between the two ways that JSON may spell them."""
    spell = str if (number := next(_ids)) % 2 else int
    attributes["operation__name"] = name.split()[0]
    return {
        "traceId": trace * 32,
        "spanId": f"{number:016x}",
        "parentSpanId": parent["spanId"] if parent else "",
        "name": name,
        "startTimeUnixNano": spell(NOW_NS + start * 10**9),
        "endTimeUnixNano": spell(NOW_NS + end * 10**9),
        "status": {"code": 2 * failed},
        "attributes": [
            {
                "key": f"gen_ai.{key.replace('__', '.')}",
                "value": {"intValue": spell(value)} if isinstance(value, int) else {"stringValue": value},
            }
            for key, value in attributes.items()
        ],
    }


def task(trace, version, lookups, failed=False, start=0):
    spans = [root := span(trace, "invoke_agent orders", None, start, start + 9, failed, prompt__version=version)]
    chat = {"request__model": "gpt-4o-mini", "usage__input_tokens": 100, "usage__output_tokens": 10}
    for at in range(start, start + 2 * lookups, 2):
        spans.append(span(trace, "chat", root, at, at + 1, input__messages=said("user", "Where is 7?"), **chat))
        tool = {"tool__name": "look_up", "tool__call__arguments": '{"id": 7}', "tool__call__result": "Leeds"}
        spans.append(
            span(trace, "execute_tool", root, at + 1, at + 2, failed and at == start + 2 * lookups - 2, **tool)
        )
    return spans


def post(client, *spans):
    assert client.post("/v1/traces", json={"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).json() == {}


def test_a_failed_task_that_comes_in_pieces_ends_as_a_case(client, cli):
    root, *children = task("a", "v1", 4, failed=True)
    for child in children[::-1] * 2:
        post(client, child)
    assert [(row["status"], row["tokens"]) for row in cli("traces", "--json").json] == [("pending", 440)]
    lines = dict(re.findall(r"(Tasks|Tokens) +(.*)", cli("stats").out))
    assert lines == {"Tasks": "1 (1 pending), 4.0 steps each", "Tokens": "440, 440 per task"}
    post(client, root)
    assert [(row["trace_id"], row["status"]) for row in cli("traces", "--json").json] == [("a" * 32, "failed")]
    assert [(row["kind"], row["trace_id"], row["message"]) for row in cli("diagnose", "--json").json] == [
        ("tool_failure", "a" * 32, "look_up failed once"),
        ("repeated_call", "a" * 32, "look_up was called 3 times with the same arguments"),
    ]
    assert cli("dataset", "add", "orders", "a" * 32).status == 0
    assert json.loads(cli("dataset", "export", "orders").out)["input"] == "Where is 7?"


def test_two_runs_are_worded_as_two_runs(client, cli):
    post(client, *task("a", "v1", 3), *task("b", "v2", 1, start=600))
    assert cli("compare").out.startswith("One task is too few to tell v2 from v1.\n  v1: 1 task,")
    (cause,) = cli("explain", "--json").json["causes"]
    assert (cause["name"], cause["change"]) == ("v2", "-67%")
    assert cause["next_step"].startswith("Compare")  # not how to mend the repeats, which have gone


def test_an_agents_own_total_counts_only_where_it_shows_no_model_calls(client, cli):
    post(client, root := span("a", "invoke_agent", None, 0, 9, usage__input_tokens=500, usage__output_tokens=50))
    assert [(row["tokens"], row["steps"]) for row in cli("traces", "--json").json] == [(550, 0)]
    post(client, span("b", "invoke_agent", None, 600, 609, usage__input_tokens=1000, usage__output_tokens=100))
    assert cli("explain").out.startswith("Tokens per task rose 100%")
    post(client, span("a", "chat", root, 0, 1, usage__input_tokens=400, usage__output_tokens=40))
    assert [row["tokens"] for row in cli("traces", "--json").json] == [1100, 440]


def test_a_task_whose_only_content_is_an_error_says_how_to_capture_more(client):
    post(client, span("a", "invoke_agent", None, 0, 9) | {"status": {"code": 2, "message": "boom"}})
    assert "SPANLOOM_SNAPSHOT_ON_FAILURE" in client.get(f"/tasks/{'a' * 32}", follow_redirects=True).text


@pytest.mark.parametrize("holder", ["invoke_agent", "chat"])
@pytest.mark.parametrize("shape", ["parts", "content"])
def test_messages_make_a_case_wherever_they_stand(client, cli, store, holder, shape):
    def messages(*turns):
        parts = [{"role": role, "parts": [{"type": "text", "content": text}]} for role, text in turns]
        return json.dumps(parts if shape == "parts" else [{"role": role, "content": text} for role, text in turns])

    asked = messages(("user", "Hi"), ("assistant", "Hello"), ("user", "Where is 7?"))
    content = {holder: {"input__messages": asked, "output__messages": messages(("assistant", "Lost"))}}
    root = span("a", "invoke_agent", None, 0, 9, True, **content.get("invoke_agent", {}))
    post(client, root, span("a", "chat", root, 0, 1, **content.get("chat", {})))
    case = cli("dataset", "add", "orders", "a" * 32, "--json").json
    assert (case["input"], [turn["content"] for turn in case["history"]]) == ("Where is 7?", ["Hi", "Hello"])
    task = store.task(store.find()[0].id, content=True)
    assert reading.answer(task) == "Lost"
    assert [message.text for message in task.conversation()] == ["Hi", "Hello", "Where is 7?", "Lost"]
