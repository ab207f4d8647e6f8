"""What the SDK says of a request's parts, its repeats and its errors while content is off."""

import json
from contextlib import nullcontext
from uuid import uuid4

import openai
import pytest

import spanloom
from spanloom.backends.encoding import encode_request
from spanloom.processors import prefixes
from spanloom.semconv import attributes as A
from support.clients import CLAUDE, MODEL, anthropic_client, function_tools, openai_client
from support.provider import ToolCall, Usage, chat, error, message, response


def said(role, tokens):
    """A message of about that many tokens, which no other test has sent."""
    return {"role": role, "content": (uuid4().hex + " zebra" * tokens)[: int(tokens * 4.5)]}


@pytest.fixture
def ask(spans, provider):
    """Sends a request, billed at 4.5 bytes a token, and gives its span's attributes."""
    client = openai_client(provider)

    def send(messages, **options):
        provider.queue(chat("Yes.", usage=Usage(int(len(json.dumps([messages, options])) / 4.5))))
        client.chat.completions.create(model=MODEL, messages=messages, **options)
        return spans.of_type("llm_call")[-1].attributes

    return send


def about(*values):
    return pytest.approx(values if values[1:] else values[0], rel=0.08, abs=25)


def test_parts_and_the_repeat_of_a_tool_loop(ask, spans):
    tools = [{"type": "function", "function": {"name": "find", "description": "zebra " * 150}}]
    messages = [said("system", 1000), said("user", 100)]
    first = ask(messages, tools=tools)
    call = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
    messages += [{"role": "assistant", "tool_calls": [call]}, said("tool", 500) | {"tool_call_id": "c1"}]
    second = ask(messages, tools=tools)
    assert first[A.REQUEST_PARTS] == about(1000, 215, 100, 0, 0)
    assert second[A.REQUEST_PARTS] == about(1000, 215, 110, 500, 0)
    assert sum(second[A.REQUEST_PARTS]) == pytest.approx(second[A.INPUT_TOKENS], abs=3)
    assert A.REQUEST_REPEATED not in first and A.PREFIX_BREAK not in second
    assert second[A.REQUEST_REPEATED] == first[A.INPUT_TOKENS]
    assert b"zebra" not in encode_request(spans.all())
    assert not any(span.request for span in spans.all())


def clock(messages):
    return [{"role": "system", "content": messages[0]["content"].replace("09:30", "09:31")}, *messages[1:]]


@pytest.mark.parametrize(
    ("change", "tools", "cause", "repeated", "lost"),
    [
        (list, "ab", None, 2640, None),
        (list, "ba", "tools", 0, 2640),
        (clock, "ab", "system", 40, 2600),
        (lambda messages: [messages[0], *messages[3:]], "ab", "history", 1040, 1200),
        (lambda messages: [*messages[:4], said("assistant", 8), *messages[5:]], "ab", "history", 1640, 620),
    ],
    ids=["nothing", "order of tools", "clock", "window", "cleared message"],
)
def test_what_broke_the_prefix(ask, change, tools, cause, repeated, lost):
    system = said("system", 1000)
    system["content"] = f"{system['content'][:2000]} It is 09:30. {system['content'][2000:]}"
    turns = [said(("user", "assistant")[at % 2], 400 if at == 3 else 200) for at in range(9)]
    ask([system, *turns[:7]], tools=function_tools(*"ab"))
    found = ask(change([system, *turns]), tools=function_tools(*tools))
    assert found.get(A.PREFIX_BREAK) == cause
    assert found[A.REQUEST_REPEATED] == about(repeated)
    assert found.get(A.PREFIX_LOST) == (lost and about(lost))


def test_conversations_side_by_side_share_only_their_prompt(ask):
    system = {"role": "system", "content": "Be a zebra. " * 375}
    ours, theirs = [system, said("user", 100)], [system, said("user", 700)]
    first, other = ask(ours), ask(theirs)
    second = ask([*ours, said("assistant", 50), said("user", 50)])
    assert other[A.REQUEST_REPEATED] == about(1000) and A.PREFIX_BREAK not in other
    assert second[A.REQUEST_REPEATED] == first[A.INPUT_TOKENS]


def test_the_work_does_not_grow_with_the_history(ask, monkeypatch):
    measured, measure = [], prefixes.measure
    monkeypatch.setattr(prefixes, "measure", lambda *given: measured.extend(given[1]) or measure(*given))
    messages = [said("system", 50), *(said(("user", "assistant")[at % 2], 50) for at in range(201))]
    ask(messages)
    measured.clear()
    ask([*messages, said("assistant", 50), said("user", 50)])
    assert len(measured) == 6


@pytest.mark.parametrize("clears", [False, True])
def test_a_long_loop_hands_over_only_its_new_messages(ask, monkeypatch, clears):
    kept, measure = [], prefixes.MeasureRequest._measure
    monkeypatch.setattr(
        prefixes.MeasureRequest, "_measure", lambda *given: kept.append(len(given[2].messages)) or measure(*given)
    )

    @spanloom.agent
    def loop():
        messages = [said("system", 1000), said("user", 100)]
        for turn in range(10):
            messages += [said("assistant", 50), said("tool", 200) | {"tool_call_id": f"c{turn}"}]
            if clears and turn == 9:
                messages[3] = messages[3] | {"content": "Cleared."}
            yield ask(messages)

    *_, before, last = loop()
    assert kept[-2:] == [3, 22 if clears else 3]
    assert last[A.REQUEST_PARTS] == about(1050, 0, 660, 1900 if clears else 2100, 0)
    assert last.get(A.PREFIX_BREAK) == ("history" if clears else None)
    assert last[A.REQUEST_REPEATED] == (about(1210) if clears else before[A.INPUT_TOKENS])


def test_an_edit_of_a_long_loops_first_message_is_seen(ask):
    @spanloom.agent
    def loop():
        messages = [said("system", 1000), {"role": "user", "content": "Budget left: 99"}]
        for turn in range(10):
            messages += [said("assistant", 50), said("tool", 200) | {"tool_call_id": f"c{turn}"}]
            if turn == 9:
                messages[1] = {"role": "user", "content": "Budget left: 42"}
            yield ask(messages)

    *_, last = loop()
    assert (last[A.PREFIX_BREAK], last[A.REQUEST_REPEATED]) == ("history", about(1000))


def test_a_moving_cache_marker_breaks_nothing(spans, provider):
    def turn(each, marked):
        block = {"type": "text", "text": each["content"]} | ({"cache_control": {"type": "ephemeral"}} if marked else {})
        return {"role": each["role"], "content": [block]}

    turns, system = [said(("user", "assistant")[at % 2], 100) for at in range(3)], said("system", 1000)["content"]
    for length, tokens in ((1, 1100), (3, 1300)):
        provider.queue(message("Yes.", usage=Usage(tokens)))
        messages = [turn(each, at == length - 1) for at, each in enumerate(turns[:length])]
        anthropic_client(provider).messages.create(model=CLAUDE, max_tokens=9, system=system, messages=messages)
    found = spans.of_type("llm_call")[-1].attributes
    assert (found[A.REQUEST_PARTS], found[A.REQUEST_REPEATED]) == (about(1000, 0, 300, 0, 0), 1100)


def test_a_history_that_the_provider_keeps(spans, provider):
    provider.queue(response("Yes.", usage=Usage(5000)))
    request = {"instructions": said("system", 200)["content"], "input": [said("user", 100)]}
    openai_client(provider).responses.create(model=MODEL, previous_response_id="resp_1", **request)
    assert spans.of_type("llm_call")[0].attributes[A.REQUEST_PARTS] == about(200, 0, 4800, 0, 0)


def test_retrieved_documents_are_told_from_the_question(ask):
    texts = [said("user", 300)["content"] for _ in range(3)]

    @spanloom.agent
    def rag():
        spanloom.retriever("kb")(lambda query: texts)("zebras")
        return ask([said("system", 100), {"role": "user", "content": "\n".join([*texts[:2], "Why? " * 45])}])

    assert rag()[A.REQUEST_PARTS] == about(100, 0, 55, 0, 600)


@pytest.mark.parametrize("raises", [True, False])
def test_an_error_has_the_same_hash_with_content_and_without(spans, configure, raises):
    @spanloom.tool
    def find(text):
        if raises:
            raise LookupError(text)
        return {"error": text}

    for rate, text in ((0, "zebra 12 not found"), (1, "zebra 345 not found"), (0, "connection refused")):
        configure(snapshot_rate=rate)
        with pytest.raises(LookupError) if raises else nullcontext():
            find(text)
        spans.all()
    off, on, other = spans.of_type("tool_call")
    assert off.attributes[A.ERROR_FINGERPRINT] == on.attributes[A.ERROR_FINGERPRINT]
    assert off.attributes[A.ERROR_FINGERPRINT] != other.attributes[A.ERROR_FINGERPRINT]
    blamed = [(each.attributes[A.ERROR_PARTY], each.attributes[A.FAILURE_MODE]) for each in (off, other)]
    assert blamed == [("call", "argument"), ("service", "tool")]
    assert b"zebra" not in encode_request([off]) and off.unsent_error is None


def test_errors_of_a_model_and_of_a_tool_that_ran_out_of_view(spans, provider):
    provider.queue(chat(tool_calls=[ToolCall("find", id="c1")]), error(503, "zebra is overloaded"))
    create, messages = openai_client(provider).chat.completions.create, [said("user", 9)]
    reply = create(model=MODEL, messages=messages, tools=function_tools("find")).choices[0].message
    messages += [reply, {"role": "tool", "tool_call_id": "c1", "content": "Error: zebra not found"}]
    with pytest.raises(openai.InternalServerError):
        create(model=MODEL, messages=messages, tools=function_tools("find"))
    failed = [spans.of_type(kind)[-1].attributes for kind in ("tool_call", "llm_call")]
    assert [(each[A.ERROR_PARTY], len(each[A.ERROR_FINGERPRINT])) for each in failed] == [("call", 16), ("service", 16)]
    assert b"zebra" not in encode_request(spans.all())
