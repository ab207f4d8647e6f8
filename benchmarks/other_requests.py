"""CPU added to a request that is no model call, on each HTTP client: `python -m benchmarks.other_requests`.

One process alternates between rounds with and without the patches. Each client sends a small POST to a transport in
the process, under a current span as in a web service. A figure is the median difference of neighbouring rounds.
"""

import asyncio
import gc
import statistics
import time
from collections.abc import Callable
from functools import partial

import aiohttp
import boto3
import httpx
import httpx2
import requests
from botocore.awsrequest import AWSResponse
from opentelemetry import trace

import spanloom
from spanloom.core import patching
from spanloom.instrumentation import libraries

URL, BODY = "http://127.0.0.1/api/chat/rooms/1234?expand=members", {"topic": "Refunds"}
ROUNDS, WARM_UP, REQUESTS = 300, 10, 20
Send = Callable[[], object]


def completed(coroutine) -> None:
    """No transport here waits, so the event loop's own cost can be left out."""
    try:
        coroutine.send(None)
    except StopIteration:
        return
    raise RuntimeError("the request was suspended")


def on_httpx(module, asynchronous: bool) -> Send:
    transport = module.MockTransport(lambda _: module.Response(200))
    post = partial((module.AsyncClient if asynchronous else module.Client)(transport=transport).post, URL, json=BODY)
    return (lambda: completed(post())) if asynchronous else post


def on_aiohttp() -> Send:
    async def answer(*args: object, **kwargs: object) -> None:
        """It has no transport to swap, so this stands for all beneath `post`."""

    session = aiohttp.ClientSession()
    session._request = answer
    session.detach()
    return lambda: completed(session.post(URL, json=BODY))


def on_requests() -> Send:
    class Adapter(requests.adapters.BaseAdapter):
        def send(self, request, **kwargs):
            response = requests.Response()
            response.status_code, response._content, response.request = 200, b"", request
            return response

    session = requests.Session()
    session.trust_env = False
    session.mount("http://", Adapter())
    return partial(session.post, URL, json=BODY)


def on_botocore() -> Send:
    def send(request):
        response = AWSResponse(request.url, 200, {}, None)
        response._content = b"{}"
        return response

    keys = {"aws_access_key_id": "bench", "aws_secret_access_key": "bench", "endpoint_url": "http://127.0.0.1"}
    client = boto3.client("dynamodb", "us-east-1", **keys)
    client._endpoint.http_session.send = send
    return partial(client.get_item, TableName="orders", Key={"id": {"S": "1234"}})


def microseconds(send: Send, patched: bool) -> float:
    patching.undo()
    if patched:
        libraries.watch_imports()
    times = []
    for _ in range(WARM_UP + REQUESTS):
        started = time.thread_time_ns()
        send()
        times.append(time.thread_time_ns() - started)
    return statistics.median(times[WARM_UP:]) / 1000


async def main() -> None:
    clients = {
        **{module.__name__: on_httpx(module, False) for module in (httpx, httpx2)},
        **{f"{module.__name__}, async": on_httpx(module, True) for module in (httpx, httpx2)},
        "aiohttp": on_aiohttp(),
        "requests": on_requests(),
        "botocore": on_botocore(),
    }
    spanloom.instrument(exporters="tree")
    gc.freeze()
    print("| Client | µs, untraced | µs added |\n|---|--:|--:|")
    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 1, is_remote=True))):
        for name, send in clients.items():
            pairs = [(microseconds(send, False), microseconds(send, True)) for _ in range(ROUNDS)]
            added = statistics.median(traced - plain for plain, traced in pairs)
            print(f"| {name} | {statistics.median(plain for plain, _ in pairs):.0f} | {added:.1f} |")


if __name__ == "__main__":
    asyncio.run(main())
