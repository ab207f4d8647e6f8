"""Anything in a body may be missing, null or of another type. No format may raise on that."""

import json

import pytest
from httpx import Headers

from spanloom.instrumentation import driver
from spanloom.instrumentation.formats.base import WireRequest, WireResponse
from spanloom.instrumentation.formats.table import FORMATS
from spanloom.instrumentation.http.framing import framing_for
from spanloom.instrumentation.http.routing import Router
from spanloom.semconv.operation import Operation
from support.apis import APIS, OTHER_CALLS, TOOLS
from support.provider import Reply, ToolCall, _encoded

ODD = (None, 7, "text", True, [], [None], ["text"], [[]], [{}], {}, {"unknown": {}})
CALL = ToolCall("weather", {"city": "Oslo"})


def variants(value):
    """The value with each of its parts, in turn, replaced by each odd one."""
    yield from ODD
    if isinstance(value, dict):
        yield from ({**value, key: odd} for key, item in value.items() for odd in variants(item))
    elif isinstance(value, list):
        yield from ([*value[:at], odd, *value[at + 1 :]] for at, item in enumerate(value) for odd in variants(item))


def objects(value):
    return [each for each in variants(value) if isinstance(each, dict)]


def reader(url, body):
    """The format that takes a request, and a function that gives the request with another body."""

    def request_with(other):
        return WireRequest(url, named, Headers(), other)

    for wire, named in Router(FORMATS).find("POST", url):  # noqa: B007
        if wire.accepts(request_with(body)):
            return wire, request_with
    raise AssertionError(f"no format takes {url}")


def read_all(wire, request_with, bodies, sound_body, answers):
    call = driver.start(Operation(type="llm_call", name="odd"))
    assert call.capture
    for request in map(request_with, bodies):
        for ask in (wire.accepts, wire.is_certain, wire.streams, wire.ids, wire.stands_alone, wire.query):
            ask(request)
        call.op, prompt = wire.read_request(request)
        wire.keep_content(call, request)
        wire.read_reply(call, request, WireResponse(200, Headers(), answers[0], 0))
        for kept in (call.op.input_messages, call.op.tool_definitions):
            assert kept is None or isinstance(kept.thaw(), list)
        assert prompt is None or isinstance(prompt.dialect.convert(prompt.messages), list)
    for answer in answers:
        call.op, response = wire.read_request(request_with(sound_body))[0], WireResponse(200, Headers(), answer, 0)
        wire.is_reply(response)
        wire.error_code(response)
        wire.read_reply(call, request_with(sound_body), response)
        assert all(type(count) in (int, type(None)) for count in (call.op.input_tokens, call.op.output_tokens))
    call.end()


def events_in(reply):
    data = b"".join(map(_encoded, reply.body))
    framing = framing_for(data[:1], json_lines=True)
    return framing.feed(data) + framing.flush()


def assembled(wire, events):
    assembler = wire.assembler()
    assembler.feed(events)
    assert assembler.complete in (True, False) and assembler.has_output in (True, False)
    body = assembler.body()
    assert body == assembler.body()
    return body


def assembled_variants(wire, reply):
    events = json.loads(json.dumps(events_in(reply)))
    return [
        assembled(wire, [*events[:at], odd, *events[at + 1 :]]) for at, it in enumerate(events) for odd in objects(it)
    ]


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
def test_a_conversation(spans, configure, api):
    configure(snapshot_rate=1)
    body, reply = api.request(["Hi", [CALL], [(CALL, "dry")]], TOOLS[:1]), api.whole("Hi", tool_calls=[CALL])
    reply = reply.body if isinstance(reply, Reply) else reply
    wire, request_with = reader(api.url.format(model=api.model), body)
    answers = [reply, *objects(reply), *assembled_variants(wire, api.streamed("Hi", tool_calls=[CALL]))]
    read_all(wire, request_with, objects(body), body, answers)


@pytest.mark.parametrize("name", OTHER_CALLS)
def test_any_other_call(spans, configure, name):
    configure(snapshot_rate=1)
    url, body, reply = OTHER_CALLS[name]
    wire, request_with = reader(url, body)
    reply = reply.body if isinstance(reply, Reply) and isinstance(reply.body, dict) else reply
    answers = [reply, *objects(reply)] if isinstance(reply, dict) else assembled_variants(wire, reply)
    read_all(wire, request_with, objects(body), body, answers)
