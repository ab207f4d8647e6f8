"""Personal values that recur in a conversation, and the memory of what has been redacted."""

import json
import re
import tracemalloc
from collections import Counter
from contextlib import nullcontext, suppress
from itertools import count

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spanloom
from spanloom.core import guard
from spanloom.core.frozen import Frozen
from spanloom.processors import conversations, histories, redaction, repeats
from spanloom.processors.redaction import Redactor
from spanloom.processors.render import Render
from spanloom.semconv import attributes as A
from spanloom.semconv.record import Scope, SpanRecord
from support.clients import function_tools, openai_client
from support.provider import ToolCall, chat, error
from support.shared import DATA, needs_data

MARKER = "[REDACTED:personal_data]"
LONG = "and so on " * 120
traces = count(1)
AS_RECORDED = {"our own": lambda messages: Frozen(messages, list), "as text": json.dumps, "as a list": list}


@pytest.fixture(autouse=True)
def default_rules():
    yield
    redaction.reset()


def rendered(render, content, ids=(), trace=None, name=A.INPUT_MESSAGES):
    record = SpanRecord(trace or next(traces), 1, 0, "x", 0, 0, dict(ids), {}, Scope(""), content={name: content})
    render(record)
    return record.content[name].text


def said(*texts):
    return [{"role": "user", "content": text} for text in texts]


def test_a_name_goes_from_the_first_span_that_shows_it_under_a_key(spans, configure, provider):
    configure(snapshot_rate=1)
    provider.queue(chat(tool_calls=[ToolCall("find", {"last_name": "Okafor"})]), chat("Is 12 Oak St right, Ms Okafor?"))
    create = openai_client(provider).chat.completions.create
    messages, tools = said("I am Okafor"), [{"type": "function", "function": {"name": "find"}}]
    asked = create(model="m", messages=messages, tools=tools).choices[0].message
    result = {"street": "12 Oak Street", "items": [{"name": "Desk Lamp", "price": 19.5}]}
    messages += [asked, {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": json.dumps(result)}]
    create(model="m", messages=messages, tools=tools)
    everything = str([span.attributes for span in spans.all()])
    assert "Okafor" not in everything and "Oak" not in everything
    assert f"Is {MARKER} right, Ms {MARKER}?" in everything and "Desk Lamp" in everything


@pytest.mark.parametrize("options", [{"side_effect": True}, {"capture_output": False}])
def test_values_are_learnt_from_a_result_that_is_not_shown(spans, configure, options):
    configure(snapshot_rate=1, capture_output=options.get("capture_output", True))
    with spanloom.get_tracer().span("task", "agent_step"):
        spanloom.tool("chart", side_effect=options.get("side_effect"))(lambda: {"surname": "Okafor", "ward": "East"})()
        spanloom.tool("mail")(lambda text: None)("Dear Ms Okafor")
    everything = str([span.attributes for span in spans.all()])
    assert f"Dear Ms {MARKER}" in everything and "East" not in everything


def turn(provider, history, question, *replies, window=100):
    """Of an agent that keeps only questions and answers."""
    provider.queue(*replies)
    history += said(question)
    messages, create = history[-window:], openai_client(provider).chat.completions.create
    while (reply := create(model="m", messages=messages, tools=function_tools("find")).choices[0].message).tool_calls:
        messages += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": '{"surname":"Okafor"}'}]
    history.append({"role": "assistant", "content": reply.content})


FIND = chat(tool_calls=[ToolCall("find", {})])


@pytest.mark.parametrize(
    "answers", [["Hello Ms Okafor.", "Yes.", "No.", "Bye."], ["I have found your account.", "Bye, Ms Okafor."]]
)
def test_values_pass_to_later_turns_without_a_session_id(spans, configure, provider, answers):
    configure(snapshot_rate=1)
    history = []
    turn(provider, history, "Who am I?", FIND, chat(answers[0]))
    for number, answer in enumerate(answers[1:]):
        turn(provider, history, f"And {number}?", chat(answer), window=6)
    last = str(spans.of_type("llm_call")[-1].attributes)
    assert f"Ms {MARKER}" in last and "Okafor" not in str([span.attributes for span in spans.all()])


@pytest.mark.parametrize("session", ["s-1", None])
@pytest.mark.parametrize("options", [{"snapshot_rate": 0.5}, {"snapshot_on_failure": True}])
def test_values_are_learnt_from_turns_that_are_not_captured(spans, configure, provider, options, session):
    configure(**options)
    for number in range(40 if "snapshot_rate" in options else 1):
        with spanloom.context(session_id=f"{session}-{number}") if session else nullcontext():
            turn(provider, history := [], f"Who is number {number}?", FIND, chat("Hello Ms Okafor."))
            with suppress(openai.BadRequestError):
                turn(provider, history, "Thanks", error(400))
    everything = str([span.attributes for span in spans.all()])
    assert f"Ms {MARKER}" in everything and "Okafor" not in everything
    assert not any(A.TOOL_RESULT in span.attributes for span in spans.all() if A.SNAPSHOT not in span.attributes)


def test_a_forgotten_conversation_learns_again_from_a_summarised_result(spans, configure, provider, monkeypatch):
    configure(snapshot_rate=1)
    spanloom.tool("refund", side_effect=True)(lambda: None)()
    call = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    messages = [*said(LONG), {"role": "assistant", "tool_calls": [call]}]
    messages += [{"role": "tool", "tool_call_id": "c1", "content": '{"surname": "Okafor"}'}, *said("I am Okafor")]
    monkeypatch.setattr(conversations.Conversations, "known", forgetful(conversations.Conversations.known))
    for _ in range(2):
        provider.queue(chat("Done."))
        with spanloom.context(session_id="s-1"):
            openai_client(provider).chat.completions.create(model="m", messages=messages)
    prompts = [span.attributes[A.INPUT_MESSAGES] for span in spans.of_type("llm_call")]
    assert [f"I am {MARKER}" in each and "spanloom.summary" in each for each in prompts] == [True, True]


def forgetful(known):
    return lambda _, *arguments: known(conversations.Conversations(), *arguments)


ANN = {A.TENANT_ID: "t-1", A.SESSION_ID: "s-1"}


@pytest.mark.parametrize(
    ("first", "then", "same_trace", "is_shared"),
    [
        (ANN, ANN, False, True),
        ({}, {}, True, True),
        ({}, ANN, True, True),
        (ANN, {}, True, True),
        ({}, {}, False, False),
        (ANN, ANN | {A.SESSION_ID: "s-2"}, False, False),
        (ANN, ANN | {A.SESSION_ID: "s-2"}, True, False),
        (ANN, ANN | {A.TENANT_ID: "t-2"}, False, False),
        ({A.TENANT_ID: "t-1"}, {A.TENANT_ID: "t-2"}, True, False),
        ({A.USER_ID: "ann"}, {A.USER_ID: "bob"}, True, False),
    ],
)
@pytest.mark.parametrize("form", AS_RECORDED.values(), ids=AS_RECORDED)
def test_values_stay_in_their_conversation(first, then, same_trace, is_shared, form):
    render = Render()
    rendered(render, {"last_name": "Okafor"}, first, -1, A.TOOL_RESULT)
    assert "Okafor" not in rendered(render, form(said("Who is Okafor?")), first, -1)
    text = rendered(render, form(said("Who is Okafor?")), then, -1 if same_trace else -2)
    assert json.loads(text) == said(f"Who is {MARKER if is_shared else 'Okafor'}?")


def test_a_session_that_only_the_root_names():
    render = Render()
    rendered(render, {"last_name": "Okafor"}, trace=-1, name=A.TOOL_RESULT)
    render(SpanRecord(-1, 2, 0, "root", 0, 0, ANN, {}, Scope("")))
    assert rendered(render, "Okafor", ANN) == MARKER


turns = st.sampled_from(
    ["I am Okafor", '{"last_name": "Okafor"}', "to 12 Oak St", '{"street": "12 Oak St"}', "a@example.com", "é" * 3000]
)


@given(st.lists(st.tuples(turns, st.booleans()), min_size=1, max_size=8), st.sampled_from(sorted(AS_RECORDED)))
def test_a_growing_history_gives_what_it_would_give_alone(steps, form):
    render, alone, messages = Render(), Redactor(), []
    for text, is_sent in steps:
        messages += said(text)
        if is_sent:
            assert json.loads(rendered(render, AS_RECORDED[form](messages), ANN)) == json.loads(alone.json(messages))


@pytest.mark.parametrize("form", AS_RECORDED.values(), ids=AS_RECORDED)
def test_a_message_is_redacted_once_until_the_rules_change(form):
    seen, render, messages = Counter(), Render(), said(LONG)
    redaction.add_redactor(lambda text: seen.update([text]) or text)
    for text in ("about TKT-1", '{"last_name": "Okafor"}', "from Okafor", "thanks"):
        messages += said(text)
        rendered(render, form(messages), ANN)
    assert (seen["about TKT-1"], seen["from Okafor"]) == (1, 1)
    redaction.add_rule("ticket", r"TKT-\d")
    assert json.loads(rendered(render, form(messages + said("bye")), ANN))[1]["content"] == "about [REDACTED:ticket]"


def test_conversations_share_the_work_on_their_prompt_but_not_their_values():
    seen, render, system = Counter(), Render(), {"role": "system", "content": f"Ask for Okafor. {LONG}"}
    redaction.add_redactor(lambda text: seen.update([text]) or text)
    questions = ["Hi", '{"last_name": "Okafor"}', "Hello"]
    shown = [rendered(render, Frozen([system, *said(f"An example, {LONG}", each)], list)) for each in questions]
    assert ["Okafor" in each for each in shown] == [True, False, True]
    assert (seen[system["content"]], seen[f"An example, {LONG}"]) == (1, 1)


@pytest.mark.parametrize("has_clock", [False, True])
def test_messages_that_have_only_moved_are_not_redacted_again(has_clock):
    seen, render, history = Counter(), Render(), []
    redaction.add_redactor(lambda text: seen.update([text]) or text)
    for number in range(12):
        history += said(f"{number} {LONG}")
        messages = [{"role": "system", "content": f"It is {number**3 * has_clock}. {LONG}"}, *history[-5:]]
        assert json.loads(rendered(render, Frozen(messages, list), ANN)) == messages
    assert {seen[each["content"]] for each in history} == {1}


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=6), max_size=8))
def test_any_order_of_the_same_messages_comes_out_whole(requests):
    render, kinds = Render(), [*said("ok", LONG, f"{LONG} 2"), {"role": "system", "content": LONG}]
    kinds += [{"role": "tool", "content": kinds[:2]}, {"role": "tool", "content": [kinds[0], kinds[1], kinds[0]]}]
    for request in requests:
        messages = [kinds[kind] for kind in request]
        assert json.loads(rendered(render, Frozen(messages, list), ANN)) == messages


def test_instructions_are_redacted_once():
    seen, render, parts = Counter(), Render(), [{"type": "text", "content": LONG}]
    redaction.add_redactor(lambda text: seen.update([text]) or text)
    for _ in range(3):
        assert json.loads(rendered(render, Frozen(parts), name=A.SYSTEM_INSTRUCTIONS)) == parts
    assert seen[LONG] == 1


def test_an_edited_message_is_a_new_one():
    render, messages = Render(), said(LONG, f"{LONG} to nobody {LONG}")
    rendered(render, Frozen(messages, list), ANN)
    messages[1]["content"] = f"{LONG} a@mail.co {LONG}"
    assert "[REDACTED:email]" in rendered(render, Frozen(messages + said("more"), list), ANN)


def test_messages_inside_a_message_are_not_cut_from_their_key():
    messages = [{"role": "system", "secret": said(LONG, "two")}, {"role": "tool", "secret": said(LONG, "two")}]
    shown = json.loads(rendered(Render(), Frozen(messages)))
    assert [each["secret"] for each in shown] == ["[REDACTED:sensitive_key]"] * 2


@pytest.mark.parametrize("form", AS_RECORDED.values(), ids=AS_RECORDED)
def test_a_failure_is_not_remembered(form):
    is_down, render = [False], Render()
    redaction.add_redactor(lambda text: 1 / 0 if is_down[0] else text)
    rendered(render, form(said(LONG)), ANN)
    is_down[0] = True
    assert "[REDACTED:failed]" in json.loads(rendered(render, form(said(LONG, "two")), ANN))
    is_down[0] = False
    assert json.loads(rendered(render, form(said(LONG, "two", "three")), ANN)) == said(LONG, "two", "three")
    guard.recent_faults.clear()


def test_a_list_inside_an_item_is_not_cut_from_its_key():
    documents = [{"id": 1, "secret": [{"id": "one"}, {"id": "two"}]}, {"id": 2}]
    text = rendered(Render(), json.dumps(documents), name=A.DOCUMENT_TEXTS)
    assert json.loads(text) == [{"id": 1, "secret": "[REDACTED:sensitive_key]"}, {"id": 2}]


def test_memory_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(conversations, "MAX_BYTES", 2**17)
    monkeypatch.setattr(repeats, "MAX_BYTES", 2**16)
    monkeypatch.setattr(histories, "MAX_BYTES", 2**16)
    render = Render()
    rendered(render, said('{"street": "1 Oak Street"}'))
    tracemalloc.start()
    for number in range(300):
        messages = said(f'{{"street": "{number} Oak Street", "dob": "1984-03-07"}}', f"{number} " + "word " * 400)
        rendered(render, (AS_RECORDED["our own"] if number % 2 else list)(messages), trace=number + 1)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert render.size <= 2 * 2**17 and held < 3 * 2**17


@needs_data
def test_in_real_runs_people_go_and_products_stay():
    def under(keys, text):
        return re.findall(rf'"(?:{keys})\\*": ?\\*"?([^\\",}}]+)', text)

    render = Render()
    for line in (DATA / "retail-runs.jsonl").read_text(encoding="utf-8").splitlines():
        run, session = json.loads(line)["traj"], {A.SESSION_ID: str(next(traces))}
        for end in range(2, len(run) + 1):
            shown = rendered(render, Frozen(run[:end], list), session)
        original = json.dumps(run, ensure_ascii=False)
        for value in under("last_name|address1|zip", original):
            assert not re.search(rf"(?i)(?<![a-z\d]){re.escape(value)}(?![a-z\d])", shown), value
        kept = "name|order_id|item_id|product_id|price|amount|id|tool_call_id|color"
        assert under(kept, shown) == under(kept, original)
        assert re.findall(r"#W\d+|\$[\d.]+", shown) == re.findall(r"#W\d+|\$[\d.]+", original)
