"""Each message once, and a task's own question and answer, from spans that are written by hand."""

import json

import pytest

from spanloom.processors.limits import cut
from spanloom.semconv import attributes as A
from spanloom.workbench.evaluation.exchange import exchange
from spanloom.workbench.pages.json_text import as_text
from spanloom.workbench.pages.markdown import rendered
from spanloom.workbench.store.model import tree
from spanloom.workbench.store.summarize import summarize
from support.pages import text
from support.workbench import refund_task, span

IMAGE = {"type": "blob", "modality": "image", "mime_type": "image/png"}


def says(role, *parts):
    return {"role": role, "parts": [{"type": "text", "content": it} if isinstance(it, str) else it for it in parts]}


def script(*lines):
    """`u:` and `a:` begin the user's and the assistant's lines."""
    return [says({"u": "user", "a": "assistant", "s": "system"}[line[0]], line[2:]) for line in lines]


def task_of(*calls, **fields):
    """Each call is a prompt and its reply, which is empty if it failed."""
    root = span("agent_step", "invoke_agent shop", end=999, task=True, **fields)
    spans = [
        span("llm_call", "chat", root, at + 1, at + 1.5, input_messages=sent, output_messages=json.dumps(reply))
        for at, (prompt, reply) in enumerate(calls)
        for sent in [prompt if isinstance(prompt, str) else json.dumps(prompt)]
    ]
    return summarize(tree([root, *spans]))[0]


def said(task):
    return [{"role": each.role, "parts": each.parts} for each in task.conversation()]


@pytest.mark.parametrize("window", [1, 2, 3, 4, 99])
@pytest.mark.parametrize("again", ["yes", IMAGE])
def test_a_window_of_history_loses_nothing(window, again):
    talk = script("u:Cancel both")
    for _ in range(3):
        talk += [says("assistant", "Sure?"), says("user", again)]
    talk += script("a:Done")
    calls = [(script("s:Be kind") + talk[:at][-window:], [talk[at]]) for at in range(1, len(talk), 2)]
    calls.insert(2, (calls[2][0], []))  # and one is tried twice
    assert said(task_of(*calls)) == script("s:Be kind") + talk


@pytest.mark.parametrize("limit", [2**14, 2**12])
@pytest.mark.parametrize("ids", [True, False])
def test_prompts_that_are_cut_differently_repeat_nothing(limit, ids):
    talk, calls = script("s:" + "Rules. " * 300, "u:Audit"), []
    for step in range(30):
        known_by = {"id": f"call_{step}"} if ids else {}
        reply = says("assistant", {"type": "tool_call", "name": "read", "arguments": {"page": step}} | known_by)
        calls.append((cut(json.dumps(talk), limit), [reply]))
        talk += [reply, says("tool", {"type": "tool_call_response", "response": f"page {step:03} " * 200} | known_by)]
    assert [each["role"] for each in said(task_of(*calls))] == [each["role"] for each in talk[:-1]]


def test_a_history_that_is_redacted_later_or_summarised():
    first, hidden = script("u:I am Mei Lin", "a:Hello", "u:Go on"), script("u:I am [REDACTED:name]")
    calls = [(first[:1], first[1:2]), (hidden + first[1:], script("a:Fine"))]
    calls.append((script("u:Summary: a greeting", "a:Fine", "u:Bye"), script("a:Bye")))
    assert said(task_of(*calls)) == first + script("a:Fine", "u:Summary: a greeting", "u:Bye", "a:Bye")


GUARD, GRADER = (script("u:Is this safe? Hi"), script("a:SAFE")), (script("u:Grade: Hello"), script('a:{"score": 1}'))


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"input": "Hi", "output": "Hello"},
        {"input": '{"question": "Hi", "user": "mei"}', "output": '{"question": "Hi", "generation": "Hello"}'},
        {"input": '{"messages": [["user", "Earlier"], ["ai", "Yes?"], {"type": "human", "content": "Hi"}]}'},
        {"input_messages": json.dumps(script("u:Hi")), "output_messages": json.dumps(script("a:Hello"))},
    ],
)
def test_a_guard_and_a_grader_are_not_the_conversation(fields):
    task = task_of(GUARD, (script("s:Be kind", "u:Hi"), script("a:Hello")), GRADER, **fields)
    assert exchange(task) == [("user", "Hi"), ("assistant", "Hello")]


def test_a_question_that_a_guard_saw_first_is_still_the_agents():
    calls = [(script("s:Safe?", "u:Hi"), script("a:yes")), (script("s:Be kind", "u:Hi"), script("a:Hello"))]
    assert said(task_of(*calls)) == [message for call in calls for side in call for message in side]


def test_an_agent_may_itself_answer_yes_and_a_user_may_speak_within_a_task():
    assert exchange(task_of((script("u:Open?"), script("a:Yes")))) == [("user", "Open?"), ("assistant", "Yes")]
    talk = [*script("u:Cancel it", "a:Sure?", "u:yes", "a:A photo?"), *[says("user", IMAGE)] * 2, *script("a:Yes")]
    lines = exchange(task_of(*[(talk[:at][-3:], [talk[at]]) for at in (1, 3, 6)], input="Cancel it"))
    assert [line.text for line in lines] == ["Cancel it", "Sure?", "yes", "A photo?", "[image]", "[image]", "Yes"]
    chain = [(script("u:Rewrite: Open?"), script("a:opening hours")), (script("u:9 to 5. Open?"), script("a:Yes"))]
    assert exchange(task_of(*chain, input="Open?")) == [("user", "Open?"), ("assistant", "Yes")]


def test_numbers_are_shown_as_they_were_sent(client, store):
    sent = '{"version": 10.10, "id": 1000000000000000000000001, "n": [1e3, -0], "none": {}, "x": "\\u6c34 [,]"}'
    assert as_text(sent, indent=False) == sent.replace("\\u6c34", "水") and json.loads(as_text(sent)) == json.loads(
        sent
    )
    spans = refund_task()
    spans[1].attributes[A.OUTPUT_MESSAGES] = (
        f'[{{"role":"assistant","parts":[{{"type":"tool_call","name":"f","arguments":{sent}}}]}}]'
    )
    store.add(spans)
    assert as_text(sent, indent=False) in text(client, f"/tasks/{store.find()[0].ref}")


def test_a_hand_made_tool_result_shows_its_output(client, store):
    spans = refund_task()
    store.add([*spans, result := span("tool_result", "tool_result get_order", spans[2], 4, 5, output="It shipped")])
    assert "It shipped" in text(client, f"/tasks/{store.find()[0].ref}?span={result.span_id:016x}")


def test_markdown_makes_no_link_image_or_markup_of_its_own():
    source = (
        "**a** <b>x</b> [b](http://e.test/?q=<i>) ![<u>](http://e.test/i.png) <http://e.test>\n\n[c]: http://e.test/c"
    )
    first, rest = rendered(source + "\n\n|h|\n|-:|\n|1|", 20)
    assert "<strong>a</strong>" in first and "e.test/i.png" in first and "e.test/c" in rest and "<td>1</td>" in rest
    assert not any(mark in first + rest for mark in ("<a", "<img", "<b>", "<i>", "<u>", "style="))
    assert rendered("> " * 200 + "deep", 20) is None


@pytest.mark.parametrize(
    ("question", "sent"), [("Why?", "u:Why?"), ("Where is my blue kettle?", "u:For acme: Where is my blue kettle?")]
)
def test_the_question_is_found_under_any_argument_name(store, cli, question, sent):
    arguments = json.dumps({"q": question, "rules": "Be brief. " * 9, "shop": "acme", "retries": 2})
    task = task_of((script(sent), script("a:Soon.")), input=arguments, extra={A.SESSION_ID: "s1"})
    store.add(each.record for each in task.spans)
    assert exchange(task)[0].text == cli("sessions", "--content", "--json").json[0]["about"] == question
