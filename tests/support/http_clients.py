"""Each HTTP client behind one face: `async with CLIENTS[name]() as post: reply = await post(url, data)`."""

import json
from collections.abc import Callable
from contextlib import asynccontextmanager
from functools import cache, partial
from inspect import isawaitable
from typing import Any, NamedTuple

import aiohttp
import botocore.session
import httpx
import httpx2
import requests
from botocore.awsrequest import AWSRequest


class Opened(NamedTuple):
    """A response whose body has not been read."""

    response: Any
    pieces: Any
    whole: Callable
    closer: Callable

    async def next(self):
        """None at the end."""
        return await anext(self.pieces, None) if hasattr(self.pieces, "__anext__") else next(self.pieces, None)

    async def rest(self):
        pieces = []
        while (piece := await self.next()) is not None:
            pieces.append(piece)
        return pieces

    async def read(self):
        return await _result(self.whole())

    async def close(self):
        await _result(self.closer())


async def _result(value):
    return await value if isawaitable(value) else value


def _bytes(data):
    return json.dumps(data).encode() if isinstance(data, dict) else data


@asynccontextmanager
async def _httpx(module):
    async def post(url, data, headers=None):
        response = client.send(client.build_request("POST", url, content=_bytes(data), headers=headers), stream=True)
        return Opened(response, response.iter_bytes(), lambda: response.read(), lambda: response.close())

    with module.Client(verify=False) as client:
        yield post


@asynccontextmanager
async def _async_httpx(module):
    async def post(url, data, headers=None):
        request = client.build_request("POST", url, content=_bytes(data), headers=headers)
        response = await client.send(request, stream=True)
        return Opened(response, response.aiter_bytes(), lambda: response.aread(), lambda: response.aclose())

    async with module.AsyncClient(verify=False) as client:
        yield post


@asynccontextmanager
async def _aiohttp():
    async def post(url, data, headers=None):
        response = await session.post(url, data=_bytes(data), headers=headers)
        return Opened(response, response.content.iter_any(), response.read, response.close)

    async with aiohttp.ClientSession() as session:
        yield post


@asynccontextmanager
async def _requests():
    async def post(url, data, headers=None):
        response = session.post(url, data=_bytes(data), headers=headers, stream=True)
        return Opened(response, response.iter_content(2**16), lambda: response.content, response.close)

    with requests.Session() as session:
        yield post


@cache
def _aws_endpoint():
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "endpoint_url": "http://127.0.0.1"}
    return botocore.session.get_session().create_client("bedrock-runtime", "us-east-1", **keys)._endpoint


@asynccontextmanager
async def _botocore():
    """Beneath its operations, so that it can be sent anything."""

    async def post(url, data, headers=None):
        response = _aws_endpoint()._send(AWSRequest("POST", url, headers, _bytes(data), stream_output=True).prepare())
        raw = response.raw
        return Opened(response, raw.stream(decode_content=True), partial(raw.read, decode_content=True), raw.close)

    yield post


CLIENTS = {
    "httpx": partial(_httpx, httpx),
    "async httpx": partial(_async_httpx, httpx),
    "httpx2": partial(_httpx, httpx2),
    "async httpx2": partial(_async_httpx, httpx2),
    "aiohttp": _aiohttp,
    "requests": _requests,
    "botocore": _botocore,
}
