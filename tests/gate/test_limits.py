import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import spanloom
from spanloom.processors.limits import cut
from spanloom.processors.long_prompts import without_oldest
from support.clients import MODEL, openai_client
from support.provider import chat

long_text = st.builds(lambda piece, times: piece * times, st.text('a中😀"\\\n\x01', max_size=4), st.integers(0, 900))
values = st.recursive(
    st.none() | st.integers(-(2**53), 2**53) | long_text,
    lambda inner: st.lists(inner, max_size=12) | st.dictionaries(long_text, inner, max_size=12),
    max_leaves=30,
)


@given(st.lists(values, max_size=5) | st.dictionaries(long_text, values, max_size=5), st.integers(32, 4000))
def test_cut_json_fits_and_stays_valid(value, limit):
    text = json.dumps(value, ensure_ascii=False)
    short = cut(text, limit)
    assert len(short.encode()) <= limit
    assert type(json.loads(short)) is type(value)
    assert (short == text) == (len(text.encode()) <= limit)


@given(long_text, st.integers(32, 2000))
def test_cut_text_fits_and_is_a_prefix(text, limit):
    short = cut(text, limit)
    assert len(short.encode()) <= limit
    assert text.startswith(short.partition("…")[0])


def message(text):
    return {"role": "user", "parts": [{"type": "text", "content": text}]}


def test_only_the_longest_message_is_shortened():
    messages = [message("short"), message("long " * 10_000), message("medium " * 100)]
    first, second, third = json.loads(short := cut(json.dumps(messages), 10_000))
    assert (first, third) == (messages[0], messages[2])
    assert second["parts"][0]["content"].endswith(" more]")
    assert len(short) > 9000


def test_a_long_history_keeps_its_start_and_end():
    messages = [message(f"turn {number}") for number in range(5000)]
    kept = json.loads(cut(json.dumps(messages), 10_000))
    assert (kept[0], kept[-1]) == (messages[0], messages[-1])
    assert 100 < len(kept) < 200


@pytest.mark.parametrize(
    ("steps", "last", "kept"),
    [(3, 900, [0, 1, 2]), (30, 900, [23, 24, 25, 26, 27, 28, 29]), (30, 6000, [27, 28, 29]), (30, 20_000, [29])],
)
def test_a_long_prompt_loses_its_oldest_turns(spans, provider, configure, steps, last, kept):
    configure(snapshot_rate=1, max_content_bytes=10_000)
    messages = [{"role": "system", "content": "Rules. " * 200}, {"role": "user", "content": "Audit the books"}]
    for step in range(steps):
        call = {"id": f"c{step}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": f"c{step}", "content": "é " * ((last if step == 29 else 900) // 3)}
        messages += [{"role": "assistant", "tool_calls": [call]}, result]
    provider.queue(chat("Done."))
    openai_client(provider).chat.completions.create(model=MODEL, messages=messages)
    found = spans.of_type("llm_call")[0].attributes
    text = found["gen_ai.input.messages"]
    system, question, *rest = [each["parts"][0] for each in json.loads(text)]
    assert (system["content"], question["content"]) == (messages[0]["content"], "Audit the books")
    assert [part["id"] for part in rest] == [f"c{step}" for step in kept for _ in "ab"]
    assert found.get("spanloom.omitted_messages", 0) == 2 * (steps - len(kept))
    assert found.get("spanloom.truncated", False) is (steps > 3)
    assert len(text.encode()) <= 10_000 and ("more]" in text) is (last > 10_000)


@pytest.mark.parametrize(
    ("roles", "large", "kept"),
    [
        ("user assistant assistant tool tool", 4, [0, 1, 2, 3, 4]),
        ("user assistant assistant tool tool assistant tool", 1, [0, 5, 6]),
        ("system user assistant tool system", 3, [0, 1, 2, 3, 4]),
        ("user assistant user user", 2, [2, 3]),
    ],
)
def test_the_current_turn_is_cut_and_not_dropped(roles, large, kept):
    messages = [{"role": role, "at": at, "text": "x" * 2000 * (at == large)} for at, role in enumerate(roles.split())]
    text, omitted = without_oldest(json.dumps(messages), 1000)
    assert ([each["at"] for each in json.loads(text)], omitted) == (kept, len(messages) - len(kept))


def test_escapes_do_not_waste_the_limit():
    assert 9000 < len(cut(json.dumps(["1,lamp,2\n" * 10_000]), 10_000).encode()) <= 10_000


def test_a_secret_at_the_cut_is_redacted_first(spans, configure):
    configure(snapshot_rate=1, max_content_bytes=256)
    for padding in range(190, 256, 5):
        with spanloom.get_tracer().span("x", input_snapshot="." * padding + " someone@example.com " + "." * 300):
            pass
    assert "some" not in repr(spans.all())
    assert all(span.attributes["spanloom.truncated"] for span in spans.all())
