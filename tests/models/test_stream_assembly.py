"""However a stream is cut into network chunks, it gives the span of the plain call."""

import itertools
import json

import anthropic
import openai
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spanloom.instrumentation.formats.openai_chat import ChatAssembler
from spanloom.instrumentation.http import sse
from support.clients import CLAUDE, HI, MODEL, http
from support.provider import ToolCall, chat, chat_stream, message, message_stream, response, response_stream

texts = st.lists(
    st.sampled_from(["a", " ", "\n", "\n\n", '"', "\\", "中文", "😀", "data: ", '"}', "[DONE]", "é"]), min_size=1
)
texts = texts.map("".join)
calls = st.lists(st.builds(ToolCall, st.just("tool"), st.dictionaries(texts, texts, max_size=2)), max_size=2)
APIS = [
    (chat, chat_stream, lambda o, a, **more: o.chat.completions.create(model=MODEL, messages=HI, **more)),
    (response, response_stream, lambda o, a, **more: o.responses.create(model=MODEL, input="Hi", **more)),
    (message, message_stream, lambda o, a, **more: a.messages.create(model=CLAUDE, messages=HI, max_tokens=9, **more)),
]


def in_wire_form(piece, compact):
    """As providers write it: without spaces, and in UTF-8."""
    head, _, data = piece.partition("data: ")
    if not compact or data[0] != "{":
        return piece
    return f"{head}data: {json.dumps(json.loads(data), separators=(',', ':'), ensure_ascii=False)}\n\n"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=120)
@given(st.sampled_from(APIS), texts, calls, st.lists(st.integers(1, 900), min_size=1), st.booleans(), st.booleans())
def test_streamed_equals_plain(spans, configure, api, text, tool_calls, sizes, crlf, compact):
    configure(snapshot_rate=1, infer_tasks=False)
    whole, streamed, call = api
    data = "".join(in_wire_form(piece, compact) for piece in streamed(text, tool_calls=tool_calls).body).encode()
    data = data.replace(b"\n", b"\r\n") if crlf else data
    cuts = itertools.takewhile(lambda at: at < len(data), itertools.accumulate(itertools.cycle(sizes)))
    chunks = [data[start:end] for start, end in itertools.pairwise([0, *cuts, len(data)])]
    replies = [
        http.Response(200, json=whole(text, tool_calls=tool_calls)),
        http.Response(200, content=iter(chunks)),
    ]
    mock = http.Client(transport=http.MockTransport(lambda request: replies.pop(0)))
    clients = openai.OpenAI(api_key="k", http_client=mock), anthropic.Anthropic(api_key="k", http_client=mock)
    spans.clear()

    call(*clients)
    list(call(*clients, stream=True))

    plain, assembled = (span.attributes for span in spans.all())
    of_the_moment = {"gen_ai.response.id", "spanloom.response.tokens_per_second", "spanloom.request.repeated"}
    for name in plain.keys() - of_the_moment:
        assert assembled[name] == plain[name]


def wire(event, compact=True):
    return (
        b"data: %b\n\n" % json.dumps(event, separators=(",", ":") if compact else None, ensure_ascii=compact).encode()
    )


deltas = st.one_of(
    st.fixed_dictionaries({"content": texts}),
    st.fixed_dictionaries({"content": texts}),
    st.fixed_dictionaries({"reasoning": texts}),
    st.fixed_dictionaries({"content": st.just("a"), "reasoning": st.just("a")}),
    st.fixed_dictionaries({"tool_calls": texts.map(lambda text: [{"index": 0, "function": {"arguments": text}}])}),
)


@given(st.lists(st.tuples(deltas, st.integers(0, 1), st.integers(1, 12)), min_size=1), st.booleans(), st.booleans())
def test_merging_runs_of_deltas_changes_nothing(runs, padded, compact):
    chunks = [
        {"id": "c" * 80, "choices": [{"index": index, "delta": delta, "finish_reason": None}]}
        | ({"obfuscation": "x" * number} if padded else {})
        for delta, index, times in runs
        for number in range(times)
    ]
    merged, one_by_one = ChatAssembler(), ChatAssembler()
    merged.feed(sse.events(b"".join(wire(chunk, compact) for chunk in chunks)))
    one_by_one.feed(chunks)
    first, second = ([choice["message"] for choice in each.body()["choices"]] for each in (merged, one_by_one))
    assert first == second


@pytest.mark.parametrize("keys", [("type", "delta", "sequence_number"), ("type", "sequence_number", "delta")])
def test_a_run_of_deltas_is_parsed_as_one(keys):
    events = ({"type": "text.delta", "delta": f'{number}"}}', "sequence_number": number} for number in range(300))
    block = b"".join(wire({key: event[key] for key in keys}) for event in events)
    assert ["".join(event["delta"] for event in sse.events(block)), len(sse.events(block))] == [
        "".join(f'{number}"}}' for number in range(300)),
        2,
    ]
