import json

from hypothesis import given
from hypothesis import strategies as st

import spanloom
from spanloom.processors.limits import cut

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


def test_a_secret_at_the_cut_is_redacted_first(spans, configure):
    configure(snapshot_rate=1, max_content_bytes=256)
    for padding in range(190, 256, 5):
        with spanloom.get_tracer().span("x", input_snapshot="." * padding + " someone@example.com " + "." * 300):
            pass
    assert "some" not in repr(spans.all())
    assert all(span.attributes["spanloom.truncated"] for span in spans.all())
