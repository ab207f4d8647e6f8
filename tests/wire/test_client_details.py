"""What is particular to one HTTP client, or to an SDK above it."""

import asyncio
import gc
import gzip
import io
import json
import tracemalloc
import warnings
import zlib
from dataclasses import replace
from itertools import islice

import aiohttp
import boto3
import httpx
import pytest
import requests
import urllib3
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from langchain_openai import ChatOpenAI

from spanloom.core.request_keys import RequestKeys
from spanloom.instrumentation.http import received
from spanloom.instrumentation.http.bodies import read_body
from spanloom.instrumentation.http.clients.httpx import _form
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from support import replies
from support.clients import HI, MODEL, http, openai_client
from support.http_clients import CLIENTS
from support.launch import launch
from support.provider import Reply, chat, chat_stream, error, message, sse
from support.receiver import Receiver

ASK = {"model": MODEL, "messages": HI}
STREAM = {**ASK, "stream": True}
CONVERSE = {"modelId": replies.BEDROCK_MODEL, "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}


@pytest.fixture
def url(provider):
    return f"{provider.url}/v1/chat/completions"


def tokens(spans):
    return [span.attributes.get(A.OUTPUT_TOKENS) for span in spans.of_type("llm_call")]


def aws(provider, service="bedrock-runtime", attempts=1):
    options = {"endpoint_url": provider.url, "config": Config(retries={"total_max_attempts": attempts})}
    return boto3.client(service, "us-east-1", aws_access_key_id="id", aws_secret_access_key="secret", **options)


@pytest.mark.parametrize("name", ["async httpx", "async httpx2", "aiohttp"])
def test_cancelled_while_waiting(spans, provider, url, name):
    provider.queue(Reply(chat(), delay=30))

    async def main():
        async with CLIENTS[name]() as post:
            call = asyncio.create_task(post(url, ASK))
            while not provider.requests:
                await asyncio.sleep(0.005)
            call.cancel()
            await call

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert [span.attributes[A.STATUS] for span in spans.all()] == ["cancelled"]


async def by_lines(response):
    assert isinstance(response.content, aiohttp.StreamReader)
    return b"".join([line async for line in response.content])


async def by_chunks(response):
    return b"".join([data async for data, _ in response.content.iter_chunks()])


async def by_size(response):
    return b"".join([data async for data in response.content.iter_chunked(7)])


@pytest.mark.parametrize("read", [by_lines, by_chunks, by_size])
@pytest.mark.parametrize("way", ["post", "request", "no session"])
def test_aiohttp_s_ways(spans, provider, url, way, read):
    provider.queue(reply := chat_stream())

    async def main():
        async with aiohttp.ClientSession(provider.url) as session:
            send = {
                "post": lambda: session.post("/v1/chat/completions", json=STREAM),
                "request": lambda: session.request(method="post", url="/v1/chat/completions", json=STREAM),
                "no session": lambda: aiohttp.request("POST", url, json=STREAM),
            }
            async with send[way]() as response:
                return await read(response)

    assert asyncio.run(main()).decode() == "".join(reply.body)
    assert tokens(spans) == [5]


def test_aiohttp_s_options(spans, provider, url):
    packed = Reply(gzip.compress(json.dumps(chat()).encode()), headers={"content-encoding": "gzip"})
    provider.queue(packed, error(429))

    async def main():
        async with aiohttp.ClientSession(auto_decompress=False, raise_for_status=True) as session:
            assert await (await session.post(url, json=ASK)).read() == packed.body
            unstarted = asyncio.create_task(session.post(url, json=ASK))
            unstarted.cancel()
            await session.post(url, json=ASK)

    with warnings.catch_warnings(record=True) as said:
        with pytest.raises(aiohttp.ClientResponseError):
            asyncio.run(main())
        gc.collect()
    assert not [each for each in said if "never awaited" in str(each.message)]
    first, second = (span.attributes for span in spans.all())
    assert (first[A.STATUS], first[A.OUTPUT_TOKENS]) == ("success", 5)
    assert (second[A.ERROR_TYPE], second[A.HTTP_STATUS]) == ("ClientResponseError", 429)


REQUESTS = {
    "json": lambda url: requests.post(url, json=STREAM).text,
    "text": lambda url: requests.post(url, json.dumps(STREAM)).text,
    "lines": lambda url: list(requests.post(url, json=STREAM, stream=True).iter_lines(decode_unicode=True)),
    "prepared": lambda url: requests.Session().send(requests.Request("POST", url, json=STREAM).prepare()).text,
    "raw": lambda url: requests.post(url, json=STREAM, stream=True).raw.read(),
    "raw lines": lambda url: list(requests.post(url, json=STREAM, stream=True).raw),
    "readline": lambda url: list(iter(requests.post(url, json=STREAM, stream=True).raw.readline, b"")),
    "chunked": lambda url: list(requests.post(url, json=STREAM, stream=True).raw.read_chunked()),
    "odd headers": lambda url: requests.post(url, json=STREAM, headers={"User-Agent": None, "x-a": b"b"}).text,
    "as a file": lambda url: io.BufferedReader(requests.post(url, json=STREAM, stream=True).raw).read(10**6),
}


@pytest.mark.parametrize("way", REQUESTS)
def test_requests_ways(spans, provider, url, way):
    provider.queue(chat_stream())
    assert "[DONE]" in str(REQUESTS[way](url))
    assert tokens(spans) == [5]


@pytest.mark.parametrize(
    "given", [{"params": {"key": "zebrafish"}}, {"auth": lambda it: it.headers.update(key="zebrafish") or it}]
)
def test_a_key_that_requests_adds_and_a_stream_quotes(spans, configure, provider, url, monkeypatch, given):
    configure(snapshot_rate=1)
    monkeypatch.setattr(runtime, "request_keys", RequestKeys())
    provider.queue(sse([{"error": {"message": "No budget for zebrafish"}}]))
    requests.post(url, json=STREAM, **given)
    assert spans.all()[0].status_message.startswith("No budget for [REDACTED")


def test_a_peek_and_then_the_rest(spans, provider, url):
    provider.queue(reply := chat())
    response = requests.post(url, json=ASK, stream=True)
    assert json.loads(next(response.iter_content(16)) + next(response.raw) + response.content) == reply
    assert tokens(spans) == [5]


def test_a_hook_that_raises_for_the_status(spans, provider, url):
    provider.default = error(429)
    with pytest.raises(requests.HTTPError):
        requests.post(url, json=ASK, hooks={"response": lambda response, **_: response.raise_for_status()})
    with pytest.raises(httpx.HTTPStatusError):
        httpx.Client(event_hooks={"response": [httpx.Response.raise_for_status]}, verify=False).post(url, json=ASK)
    assert [span.attributes[A.HTTP_STATUS] for span in spans.all()] == [429, 429]


def test_aiohttp_is_left_its_iterators(spans, provider, url):
    async def main():
        async with aiohttp.ClientSession(json_serialize=lambda body: json.dumps(body, default=list)) as session:
            await (await session.post(url, json={**ASK, "messages": iter(HI)}, headers=iter([("x-a", "b")]))).read()

    provider.queue(chat())
    asyncio.run(main())
    assert (provider.requests[0].json, provider.requests[0].headers["x-a"], tokens(spans)) == (ASK, "b", [5])


def raw_from_httpx(url):
    with httpx.stream("POST", url, json=STREAM) as response:
        return b"".join(response.iter_raw())


@pytest.mark.parametrize("read", [raw_from_httpx, REQUESTS["raw"]])
@pytest.mark.parametrize(
    ("encoding", "pack"), [("identity", bytes), ("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_a_proxy_that_passes_the_bytes_on_undecoded(spans, provider, url, read, encoding, pack):
    data = pack("".join(chat_stream().body).encode())
    provider.queue(Reply([data[:99], data[99:]], headers={"content-encoding": encoding}))
    assert read(url) == data
    assert tokens(spans) == [5]


@pytest.mark.parametrize(
    ("encoding", "data"), [("br", b"\x8b\x02\x80"), ("gzip", gzip.compress(b"{" * 2**22))], ids=["br", "bomb"]
)
def test_undecoded_bytes_that_cannot_be_read(spans, provider, url, monkeypatch, encoding, data):
    monkeypatch.setattr(received, "MOST_KEPT", 2**20)
    provider.queue(Reply(data, headers={"content-encoding": encoding}))
    assert REQUESTS["raw"](url) == data
    assert (spans.all()[0].attributes[A.STATUS], spans.all()[0].attributes[A.UNREAD]) == ("success", ("response",))


def test_a_response_of_requests_keeps_its_kind_and_closes_when_dropped(spans, provider, url):
    provider.queue(replace(chat_stream(), chunk_delay=30))
    gc.disable()
    try:
        response = requests.post(url, json=STREAM, stream=True)
        assert isinstance(response.raw, urllib3.HTTPResponse)
        del response
        assert [span.attributes[A.STATUS] for span in spans.all()] == ["cancelled"]
    finally:
        gc.enable()


@pytest.mark.parametrize("post", [lambda url, body: httpx.post(url, content=body), requests.post])
def test_a_body_that_is_an_iterator_is_not_consumed(spans, provider, url, post):
    class Body:
        len = len(data := json.dumps(ASK).encode())

        def __iter__(self):
            reads.append(1)
            yield self.data

    reads = []
    provider.queue(chat())
    post(url, Body())
    assert (reads, spans.all()[0].attributes[A.UNREAD]) == ([1], ("request",))


def test_a_form_s_files_are_a_type_and_a_size():
    given = {"data": {"model": "whisper-1"}, "files": {"file": ("a.wav", b"\r\n--\r\n\r\n" * 9, "audio/wav")}}
    prepared = requests.Request("POST", "http://127.0.0.1", **given).prepare()
    expected = {"model": "whisper-1", "file": {"mime_type": "audio/wav", "size": 72}}
    assert read_body(prepared.body, prepared.headers) == expected
    assert _form(httpx.Request("POST", "http://127.0.0.1", **given).stream) == expected


@pytest.mark.parametrize("piece", [b'data: {"choices": [{"delta": {"content": "%b"}}]}\n\n', b"data: %b", b"{%b"])
def test_an_endless_stream_takes_bounded_memory(spans, monkeypatch, piece):
    monkeypatch.setattr(received, "MOST_KEPT", 2**20)
    pieces = (piece % (b"%d " % number * 2000) for number in range(3000))
    with httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, content=pieces))) as client:
        tracemalloc.start()
        with client.stream("POST", "http://127.0.0.1/v1/chat/completions", json=STREAM) as response:
            size = sum(map(len, islice(chunks := response.iter_bytes(), 2999)))
            held, peak = tracemalloc.get_traced_memory()
            list(chunks)
        tracemalloc.stop()
    assert held < 3 * 2**20 and peak < size / 2  # parsing a batch takes room for a moment
    assert spans.all()[0].attributes[A.UNREAD] == ("response",)


@pytest.mark.parametrize("framework", [False, True])
def test_an_sdk_and_two_clients_count_once(spans, provider, framework):
    class ThroughRequests(http.BaseTransport):
        def handle_request(self, request):
            reply = requests.post(str(request.url), data=request.content)
            return http.Response(reply.status_code, content=reply.content, headers=dict(reply.headers))

    provider.queue(error(500), chat())
    client = openai_client(provider, max_retries=1, http_client=http.Client(transport=ThroughRequests()))
    if framework:
        ChatOpenAI(model=MODEL, api_key="test", root_client=client, client=client.chat.completions).invoke("Hi")
    else:
        client.chat.completions.create(**ASK)
    assert (tokens(spans), spans.all()[0].attributes[A.RETRIES]) == ([5], 1)


def test_a_call_made_by_a_client_s_hook_is_one_of_its_own(spans, provider):
    provider.default = chat()
    check = {"request": [lambda _: openai_client(provider).chat.completions.create(model="guard", messages=HI)]}
    openai_client(provider, http_client=http.Client(event_hooks=check, verify=False)).chat.completions.create(**ASK)
    assert sorted(span.name for span in spans.all()) == [f"chat {MODEL}", "chat guard"]


def test_a_model_behind_an_application_s_own_chat_endpoint(spans, provider, url):
    def endpoint(request):
        return httpx.Response(200, json={"answer": httpx.post(url, json=ASK).json()["choices"][0]["message"]})

    provider.queue(chat())
    httpx.Client(transport=httpx.MockTransport(endpoint)).post("http://127.0.0.1/api/chat", json=ASK)
    assert [span.attributes[A.PROVIDER] for span in spans.all()] == ["openai"]


def test_a_redirect_is_one_call(spans, provider, url):
    provider.queue(*[Reply(status=307, headers={"location": "/eu/v1/chat/completions"}), chat()] * 2)
    requests.post(url, json=ASK)
    httpx.post(url, json=ASK, follow_redirects=True)
    assert tokens(spans) == [5, 5]


def test_boto3_s_retries_are_one_span_with_its_exception(spans, provider, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda _: None)
    provider.default = Reply({"message": "Slow down"}, 429, headers={"x-amzn-errortype": "ThrottlingException"})
    client = aws(provider, attempts=3)
    with pytest.raises(client.exceptions.ThrottlingException):
        client.converse(**CONVERSE)
    provider.queue(provider.default, replies.converse_stream())
    list(client.converse_stream(**CONVERSE)["stream"])
    failed, good = (span.attributes for span in spans.of_type("llm_call"))
    assert (failed[A.ERROR_TYPE], failed[A.HTTP_STATUS], failed[A.RETRIES]) == ("ThrottlingException", 429, 2)
    assert (good[A.STATUS], good[A.RETRIES], good[A.OUTPUT_TOKENS], A.HTTP_STATUS in good) == ("success", 1, 5, False)


def test_a_signed_request_stays_valid(spans, provider):
    provider.queue(replies.converse())
    aws(provider).converse(**CONVERSE)
    (got,) = provider.requests
    names = got.headers["authorization"].partition("SignedHeaders=")[2].partition(",")[0].split(";")
    again = AWSRequest("POST", provider.url + got.path, {name: got.headers[name] for name in names}, got.body)
    again.context["timestamp"] = got.headers["x-amz-date"]
    signer = SigV4Auth(Credentials("id", "secret"), "bedrock", "us-east-1")
    signature = signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again)
    assert got.headers["authorization"].endswith(signature)
    assert tokens(spans) == [5]


@pytest.mark.parametrize("read", [lambda body: body.read(), lambda body: b"".join(body.iter_chunks(9)), json.load])
def test_boto3_s_streaming_body(spans, provider, read):
    provider.queue(replies.invoke(message()))
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": HI})
    assert "end_turn" in str(read(aws(provider).invoke_model(modelId="anthropic.claude-3-haiku", body=body)["body"]))
    assert tokens(spans) == [5]


def test_another_aws_service_is_left_alone(spans, provider):
    provider.queue(Reply(b"<InitiateMultipartUploadResult/>"))
    aws(provider, "s3").create_multipart_upload(Bucket="logs", Key="v1/chat/completions")
    assert not spans.all()


APP = """
import os, sys, httpx, openai
ask = {"model": "bare", "messages": [{"role": "user", "content": "Hi"}]}
httpx.post(sys.argv[1] + "/chat/completions", json=ask)
openai.OpenAI(base_url=sys.argv[1], api_key="k").chat.completions.create(**ask | {"model": "sdk"})
"""


@pytest.mark.parametrize(
    ("disabled", "names"),
    [("openai", ["chat bare"]), ("httpx,requests", ["chat bare", "chat sdk"]), ("spanloom_models", [])],
)
def test_switching_off(tmp_path, provider, disabled, names):
    provider.default = chat()
    with Receiver() as receiver:
        launch(tmp_path, APP, provider.url, env=receiver.env | {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": disabled})
    assert sorted(span.name for span in receiver.spans) == names


def test_a_stream_that_is_open_at_a_fork_and_at_exit_is_reported_once(tmp_path, provider, url):
    script = f"""
    import os, sys, requests
    print([name for name in ("aiohttp", "botocore", "httpx", "httpx2", "openai") if name in sys.modules], flush=True)
    kept = requests.post(sys.argv[1], json={STREAM}, stream=True)
    if os.fork():
        os.wait()
    """
    provider.queue(chat_stream())
    with Receiver() as receiver:
        assert launch(tmp_path, script, url, env=receiver.env).stdout == "[]\n"
    assert [span.attributes[A.STATUS] for span in receiver.spans] == ["cancelled"]
