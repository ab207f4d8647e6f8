"""Each framing gives the same events, however the network cuts its bytes; and routes."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanloom.instrumentation.formats.base import WireFormat
from spanloom.instrumentation.http.framing import framing_for
from spanloom.instrumentation.http.routing import Router
from spanloom.semconv import attributes as A
from support.clients import HI
from support.provider import chat_stream
from support.replies import gemini_stream
from support.wire import send

FRAMINGS = {
    "events": lambda texts: "".join(f"data: {text}\r\n\r\n" for text in texts),
    "lines": "\n".join,
    "array": lambda texts: "[" + "\n,\r\n".join(texts) + "]",
}
events = st.lists(st.dictionaries(st.just("n"), st.text('{}[]",\n中', max_size=9)), min_size=1, max_size=5)


@given(st.sampled_from(sorted(FRAMINGS)), events, st.integers(1, 40))
def test_any_cut_gives_the_same_events(name, sent, step):
    data = FRAMINGS[name]([json.dumps(each, ensure_ascii=False) for each in sent]).encode()
    framing = framing_for(data[:1], json_lines=True)
    got = [event for at in range(0, len(data), step) for event in framing.feed(data[at : at + step])]
    assert got + framing.flush() == sent


class Example(WireFormat):
    routes = ("POST /models/{model}:generate", "POST /model/{model}/converse", "GET /jobs/{id}", "POST /api/chat")


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("POST /v1/models/a/models/b-1.5:generate", {"model": "b-1.5"}),
        ("POST /model/arn%3Aaws%3Aprofile/us.nova%3A0/converse", {"model": "arn:aws:profile/us.nova:0"}),
        ("GET /v1/jobs/7", {"id": "7"}),
        ("POST /gateway/api/chat/", {}),
        ("GET /api/chat", None),
        ("POST /myapi/chat", None),
        ("GET /jobs/7/items", None),
    ],
)
def test_routes(line, named):
    assert [found for _, found in Router([Example()]).find(*line.split())] == ([] if named is None else [named])


def test_the_model_can_stand_in_the_path(spans):
    url = "https://shop.openai.azure.com/openai/deployments/mini/chat/completions"
    send(url, {"messages": HI, "stream": True}, chat_stream())
    (span,) = spans.all()
    assert (span.name, span.attributes["gen_ai.provider.name"]) == ("chat mini", "azure.ai.openai")
    assert span.attributes["gen_ai.usage.input_tokens"] == 12


@pytest.mark.parametrize("ending", ["", "\n", "\r\n\r\n"])
def test_a_stream_that_ends_in_a_bare_error(spans, ending):
    reply, failure = gemini_stream("One two"), {"error": {"code": 503, "message": "Busy", "status": "UNAVAILABLE"}}
    reply = replace(reply, body=[reply.body[0], json.dumps(failure, indent=2) + ending])
    send("http://127.0.0.1/v1/models/m:streamGenerateContent", {"contents": [{"parts": [{"text": "Hi"}]}]}, reply)
    (span,) = spans.all()
    assert (span.attributes[A.STATUS], span.attributes[A.ERROR_CODE]) == ("failed", "UNAVAILABLE")
