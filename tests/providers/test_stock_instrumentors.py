"""The stock HTTP instrumentors' spans nest under the model span, whichever was switched on first."""

import pytest

from spanloom.semconv import attributes as A
from support import replies
from support.launch import launch
from support.provider import chat, chat_stream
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
