"""The stock HTTP instrumentors' spans nest under the model span, whichever was switched on first."""

from importlib import import_module

import pytest
import requests

from spanloom.core.request_keys import RequestKeys
from spanloom.runtime import runtime
from spanloom.semconv import attributes as A
from support import replies
from support.clients import HI
from support.launch import launch
from support.provider import chat, chat_stream, error
from support.receiver import Receiver

APP = """
import asyncio, sys
import aiohttp, boto3, httpx, requests

if sys.argv[2] == "later":
    from opentelemetry.instrumentation.aiohttp_client import AioHttpClientInstrumentor
    from opentelemetry.instrumentation.botocore import BotocoreInstrumentor
    from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
    from opentelemetry.instrumentation.requests import RequestsInstrumentor

    for each in (AioHttpClientInstrumentor, BotocoreInstrumentor, HTTPXClientInstrumentor, RequestsInstrumentor):
        each().instrument()

def ask(model, stream):
    return {"model": model, "messages": [{"role": "user", "content": "Hi"}], "stream": stream}

async def main(stream):
    async with httpx.AsyncClient() as client, aiohttp.ClientSession() as session:
        await client.post(url, json=ask("async-httpx", stream))
        await (await session.post(url, json=ask("aiohttp", stream))).read()

url = sys.argv[1] + "/v1/chat/completions"
for stream in (False, True):
    httpx.post(url, json=ask("httpx", stream))
    requests.post(url, json=ask("requests", stream), stream=stream).content
    asyncio.run(main(stream))

keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
bedrock = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=sys.argv[1], **keys)
converse = {"modelId": "amazon.nova-lite-v1:0", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
bedrock.converse(**converse)
list(bedrock.converse_stream(**converse)["stream"])
"""


def answer(request):
    if "/converse" in request.path:
        return replies.converse_stream() if request.path.endswith("stream") else replies.converse()
    return chat_stream() if request.json["stream"] else chat()


@pytest.mark.parametrize("when", ["at launch", "later"])
def test_each_request_is_a_child_of_its_call(tmp_path, provider, when):
    provider.default = answer
    off = "aiohttp-client,botocore,httpx,requests,urllib3" if when == "later" else ""
    with Receiver() as receiver:
        launch(tmp_path, APP, provider.url, when, env=receiver.env | {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": off})
    calls = [span for span in receiver.spans if span.attributes[A.SPAN_TYPE] == "llm_call"]
    assert [span.attributes.get(A.OUTPUT_TOKENS) for span in calls] == [5] * 10
    assert sum(A.OUTPUT_TOKENS in span.attributes for span in receiver.spans) == 10
    by_id = {span.span_id: span for span in receiver.spans}
    for call in calls:
        if call.attributes[A.PROVIDER] == "aws.bedrock":  # botocore's stands around the retries, and is a model span
            assert by_id[call.parent_id].attributes[A.DUPLICATE]
        else:
            assert [span.name for span in receiver.spans if span.parent_id == call.span_id] == ["POST"]
    assert all("traceparent" in request.headers for request in provider.requests[:8])


@pytest.mark.parametrize(
    "given", [{"params": {"key": "zebrafish"}}, {"auth": lambda it: it.headers.update(key="zebrafish") or it}]
)
def test_a_key_that_requests_adds_after_the_span_has_begun(spans, configure, provider, monkeypatch, given):
    import_module("opentelemetry.instrumentation.requests")
    configure(snapshot_rate=1)
    monkeypatch.setattr(runtime, "request_keys", RequestKeys())
    provider.queue(error(401, "Who is zebrafish?"))
    requests.post(f"{provider.url}/chat/completions", json={"model": "m", "messages": HI}, headers={"a": None}, **given)
    assert [span.status_message[:16] for span in spans.all()] == ["Who is [REDACTED"]
